import random
from itertools import pairwise, product

import numpy as np
import pytest

from agr_jax.core.documents import Document
from agr_jax.core.facts import Target
from agr_jax.core.text.texts import EncodedTexts
from agr_jax.core.text.vocabulary import RESERVED, Vocabulary
from agr_jax.models.players import section_cues
from agr_jax.models.players.section_chain import _marginals
from agr_jax.models.players.sections import Sections

NO_WORDS = Vocabulary(RESERVED, None, 2)
TOPICS = {"a": ("carpet", "filthy", "spotless"), "b": ("clerk", "rude", "kind")}
FILLERS = "it rained all through the spring .", "my aunt booked it for us .", "parking is on a side road ."


def encoded(texts, labels):
    return EncodedTexts.encode([*map(Document.of, texts)], NO_WORDS, np.array(labels))


def reviews(count, silence):
    """Synthetic. The labels agree in 85%, and each sentence is left out of a share of the texts."""
    draw, texts, labels = random.Random(0), [], []
    for _ in range(count):
        mood = draw.randrange(2)
        labels.append([mood, mood ^ (draw.random() < 0.15)])
        own = [
            f"the {noun} was really so {verdicts[label]} ."
            for (noun, *verdicts), label in zip(TOPICS.values(), labels[-1], strict=True)
        ]
        said = ["we came .", *(each for each in (*own, *FILLERS) if draw.random() >= silence)]
        texts.append(" ".join(draw.sample(said, len(said))))
    return encoded(texts, labels)


def fitted(texts):
    return Sections.fit(texts, [Target(name, ("no", "yes")) for name in TOPICS], NO_WORDS, 300)


def test_the_marginals_are_those_of_every_path_summed():
    draw = np.random.default_rng(0)
    claims, entering, order = draw.normal(size=(6, 3)), draw.random((6, 3)), draw.random((3, 3))
    expected = np.zeros((6, 3))
    for path in product(range(3), repeat=4):  # the last two tokens are padding
        switches = [order[i, j] * entering[t, j] for t, (i, j) in enumerate(pairwise(path), 1) if i != j]
        expected[range(4), path] += np.exp(claims[range(4), path].sum()) * np.prod(switches)
    entering[0] = 0  # or the state before the text would count too
    found = _marginals(claims[None], entering[None], order, np.float32([[1, 1, 1, 1, 0, 0]]))
    assert found[0] == pytest.approx(expected / expected[0].sum(), abs=1e-5)


@pytest.mark.parametrize(("silence", "trust"), [(0, 1), (0.6, 0)])
def test_the_chain_is_trusted_only_where_texts_speak_of_every_target(silence, trust):
    sections = fitted(reviews(1500, silence))
    assert (sections.trust, sections.cues is None) == (trust, bool(trust))
    text = "my aunt booked it too . the clerk was really so rude . the carpet was really so filthy ."
    log_odds = sections.with_log_odds(encoded([text], [[0, 0]])).sections
    by_sentence = np.stack([each.mean(axis=0) for each in np.split(log_odds, [6, 13])])
    assert by_sentence.argmax(axis=0).tolist() == [2, 1]


def test_a_cue_is_for_the_label_that_it_tells_of_beyond_the_others():
    texts = reviews(3000, 0)
    texts = EncodedTexts(**vars(texts) | {"tokens": texts.form_ids + 1})
    cues, company = section_cues.fit(texts, (2, 2), np.zeros((len(texts.forms) + 1, 2)))
    of = {form: place for place, form in enumerate(texts.forms, 1)}
    assert cues[of["filthy"]] == pytest.approx([1, 0], abs=0.1)
    assert cues[of["rude"]] == pytest.approx([0, 1], abs=0.1)  # though it tells the first label in 85%
    assert cues[of["clerk"], 1] == 0 and company[of["clerk"], 1] > 0.3 > company[of["aunt"], 1]


def test_a_names_word_stays_a_cue_however_many_rows_there_are():
    texts = reviews(6000, 0)
    texts = EncodedTexts(**vars(texts) | {"tokens": texts.form_ids + 1})
    named = np.float32([[form == "carpet", False] for form in ["", *texts.forms]])
    assert section_cues.fit(texts, (2, 2), named)[0][named > 0] == pytest.approx([0.5], abs=0.05)


def test_a_name_brings_its_stem_and_its_neighbours_but_not_what_all_names_share():
    words = ["clean", "tidy", "score", "staff", "unknown"]
    vectors = np.float32([[0, 0, 0], [0, 0, 0], [1, 0, 0], [1, 0.1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]])
    known = Vocabulary([*RESERVED, *words[:4], "cleanliness"], vectors, 7)
    names = ["Cleanliness_score", "staff score"]
    assert section_cues.like_names(words, names, NO_WORDS).T.tolist() == [[1, 0, 0, 0, 0], [0, 0, 0, 1, 0]]
    assert section_cues.like_names(words, names, known)[:, 0] == pytest.approx([1, 0.95, 0, 0, 0], abs=0.05)


def test_nearness_falls_with_distance_and_stops_at_a_sentence_or_a_text():
    texts = encoded(["a b x c . d", "", "x e"], [[0]] * 3)
    texts = EncodedTexts(**vars(texts) | {"tokens": texts.form_ids})
    found = section_cues.nearness(texts, np.float32([[form == "x"] for form in texts.forms]))
    assert found[:, 0] == pytest.approx([0.81, 0.9, 1, 0.9, 0.81, 0, 1, 0.9])


def test_packed_texts_have_only_their_own_tokens():
    texts = encoded(["a b", "c", "d e f"], [[0]] * 3).take(np.array([2, 0])).packed()
    assert ([texts.forms[each] for each in texts.form_ids], texts.starts.tolist()) == ([*"defab"], [0, 3])
