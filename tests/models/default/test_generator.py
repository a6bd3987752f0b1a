"""The default model's generator: selecting first with it, and how the agent teaches it."""

import pickle
import random
from dataclasses import replace

import numpy as np
import pytest

import agr_jax
from agr_jax.api.model import Rationalizer
from agr_jax.core.documents import Document
from agr_jax.inference.protocol import Documents
from agr_jax.inference.spans import by_evidence, shapes_of
from agr_jax.methods.agr import AgrSettings
from agr_jax.models.default import generator
from agr_jax.models.default.fitting import guidance, lessons
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.generator import WordGenerator
from tests.training.runs import several

FILLERS = ["the", "head", "is", "and", "very", "body"]


def planted(count, seed=0, lengths=(8, 16), cues=("golden", "murky", "dull")):
    """Synthetic texts in which one word, at a random place, is the label."""
    draw, texts = random.Random(seed), []
    labels = draw.choices(cues, k=count)
    for label in labels:
        words = draw.choices(FILLERS, k=draw.randint(*lengths))
        words[draw.randrange(len(words))] = label
        texts.append(" ".join(words))
    return texts, labels


def share_with_the_cue(model, texts, labels, **how):
    records = model.explain(texts, **how)
    return np.mean([each.mask[each.tokens.index(cue)] for each, cue in zip(records, labels, strict=True)])


def _lessons(agent, count):
    documents = [replace(Document.of(text), label=label) for text, label in zip(*planted(count), strict=True)]
    rows = Rows.of(documents, [], agent.targets, False, False)
    return lessons.lessons_of(agent, rows, rows.lengths, np.inf, 0, {})


@pytest.fixture(scope="module")
def selecting_run(shared_run, tiny_model):
    def flags(folder):
        rows = ({"text": text, "label": label} for text, label in zip(*planted(300), strict=True))
        file = several.written(folder / "planted.csv", rows)
        return f"--train_file={file}", f"--encoder={tiny_model}", "--sparsity=0.2"

    return shared_run("selecting", flags)


@pytest.fixture(scope="module")
def selecting(selecting_run):
    return agr_jax.load(selecting_run)


def test_a_share_gets_the_default_model_which_finds_the_cue(selecting):
    texts, labels = planted(300, seed=1)
    found = selecting.evaluate(texts, labels)
    assert (found["method"], found["decode"]) == ("agent", "share")
    assert found["accuracy"] > 0.9 and share_with_the_cue(selecting, texts, labels) > 0.9
    assert found["sparsity"] == pytest.approx(0.2, abs=0.03)
    assert found["mask_probe"] < found["length_probe"] + 0.08
    assert selecting.evaluate(texts, labels, sparsity=0.45)["sparsity"] == pytest.approx(0.45, abs=0.03)


def test_given_the_mask_no_hidden_word_has_any_effect(selecting):
    texts, labels = planted(40, seed=2)
    records = selecting.explain(texts)
    masks, chances = [each.mask for each in records], selecting.predict_proba(texts)
    assert chances.max(axis=1) == pytest.approx([each.probability for each in records], abs=1e-5)
    other = {"golden": "murky", "murky": "dull", "dull": "golden"}
    changed = [
        " ".join(
            token if is_shown else other[label]
            for token, is_shown in zip(each.tokens, each.mask, strict=True)
        )
        for each, label in zip(records, labels, strict=True)
    ]
    assert selecting.predict_proba(changed, masks) == pytest.approx(chances, abs=1e-5)
    # The changed words would decide the label, if they were read.
    assert selecting.predict_proba(changed, [[1] * len(mask) for mask in masks]) != pytest.approx(
        chances, abs=0.1
    )


def test_the_size_of_a_rationale_follows_the_length_and_not_the_words(selecting):
    texts = [" ".join(["golden"] * cues + ["the"] * (30 - cues)) for cues in (0, 1, 15, 30)]
    sizes = [sum(each.mask) for each in selecting.explain(texts)]
    assert max(sizes) - min(sizes) <= 1 < min(sizes)


def test_selecting_first_reads_each_text_once_and_then_its_rationale(selecting, readings):
    records = selecting.explain(planted(50, seed=3, lengths=(20, 40))[0])
    whole, *others = (each.pieces for each in readings)
    assert sum(len(each.tokens) for each in records) == whole and sum(others) <= 0.2 * whole


def test_a_long_text_s_selection_follows_the_ngrams_but_not_the_verdict_or_a_trend(selecting):
    ngrams, first = selecting._explainer.scorer.parts["ngrams"], np.zeros(2, int)
    texts = [" ".join(["the head is"] * 10 + [cue, "and very", "murky"]) for cue in ("golden", "dull")]
    for sizes in ngrams.sizes(Documents([*map(Document.of, texts)]), first):
        assert {*np.argsort(sizes)[-2:]} == {30, 33}  # Both cues are heavy, whichever of them wins.
    sizes, trend = 1.0 * (np.arange(101) == 50), np.linspace(2, -2, 101)
    found = generator._with_ngrams(trend, sizes, rows=1000)
    assert found.argmax() == 50 and np.ptp(np.delete(found, 50)) < 1e-9
    assert generator._with_ngrams(trend, sizes, rows=10)[50] < found[50] / 10
    assert np.array_equal(generator._with_ngrams(trend[:40], sizes[:40], rows=1000), trend[:40])


def test_odd_texts_and_batches_change_no_answer(selecting):
    texts = ["", "golden", "?!", "the head is murky. " * 200, *planted(5, seed=4)[0]]
    together = selecting.explain(texts)
    assert [each.mask for each in together] == [selecting.explain([text])[0].mask for text in texts]
    assert [each.mask for each in together[:2]] == [[], [1]] and together[3].label == "murky"


def test_it_is_saved_pickled_reported_and_read_whole(agr, selecting_run, selecting, tmp_path):
    texts, labels = planted(20, seed=5)
    selecting.save(tmp_path / "model")
    for again in (agr_jax.load(tmp_path / "model"), pickle.loads(pickle.dumps(selecting))):
        assert again.explain(texts) == selecting.explain(texts)
    assert [each.label for each in selecting.explain(texts, decode="sufficient")] == labels
    assert agr("report", f"--workdir={selecting_run}", f"--output={tmp_path / 'page.html'}").code == 0
    assert "goes by those alone" in (tmp_path / "model" / "README.md").read_text()


@pytest.mark.parametrize(
    "changes",
    [{}, *(pytest.param(each, marks=pytest.mark.slow) for each in ({"causal": False}, {"policy": "random"}))],
    ids=str,
)
def test_the_reward_alone_teaches_a_generator_that_starts_from_nothing(selecting, changes):
    agent, taught = selecting._explainer, _lessons(selecting._explainer, 300)
    settings = replace(AgrSettings.of(selecting.config), **changes)
    weights = guidance.guided(agent, taught, 0 * lessons.closed_form(taught, 1), settings, 0)
    ranker = WordGenerator.of(agent.ranker.reader.encoder, {"generator": weights._asdict()}, selecting.config)
    texts, labels = planted(200, seed=6)
    logits = ranker.logits(Documents([*map(Document.of, texts)]), np.zeros(200, int))
    best = [text.split()[own.argmax()] for text, own in zip(texts, logits, strict=True)]
    assert np.mean(np.array(best) == labels) > 0.7  # A random word is right for one text in twelve.


def test_the_closed_form_is_the_same_when_it_is_summed_in_parts(selecting, monkeypatch):
    taught = _lessons(selecting._explainer, 40)
    at_once = lessons.closed_form(taught, 1)
    monkeypatch.setattr(lessons, "_AT_ONCE", 50)
    np.testing.assert_allclose(lessons.closed_form(taught, 1), at_once, atol=1e-3 * np.abs(at_once).max())


def test_equal_texts_get_the_logits_of_their_own_fits(selecting):
    head = selecting._explainer.scorer.parts["head"]
    weights, bias = (np.stack([each[0]] * 2) for each in (head.head.weights, head.head.bias))
    head = replace(head, head=head.head._replace(weights=weights, bias=bias + np.float32([[0], [1]])))
    each = [("golden", 1), ("murky", 0), ("golden", 0), ("golden", 1)]
    documents = Documents([Document((word,), fold=fold) for word, fold in each])
    sums = head.of_whole(documents)[0]
    alone = np.concatenate([head.of_sums(documents.take([row]), sums[[row]]) for row in range(4)])
    np.testing.assert_allclose(head.of_sums(documents, sums), alone, atol=1e-4)
    assert (alone[0] > alone[2]).all()


def test_the_default_s_scores_use_the_generator_and_its_evidence_does_not(model, tickets):
    texts, plain = tickets[0][:30], Rationalizer(replace(model._explainer, ranker=by_evidence))
    # The first call caches single words. The next two then read the same batches, and so round alike.
    model.explain(texts)
    for ours, theirs in zip(model.explain(texts), plain.explain(texts), strict=True):
        assert ours.evidence == theirs.evidence and ours.scores != theirs.scores


def test_marks_alone_teach_a_supervised_generator(fit):
    texts, labels = planted(100)
    texts = [f"{text} thick {text}" for text in texts]
    model = fit(texts, labels, rationales=[["thick"]] * 100, supervise=1, decode="share")
    assert share_with_the_cue(model, texts, ["thick"] * 100) > 0.9


def test_a_long_sentence_with_a_few_telling_words_outranks_a_lukewarm_one():
    page = Document.of("One two three four five six seven eight nine . Ten eleven twelve .")
    logits, (shape,) = np.array([2.0] * 3 + [-1] * 7 + [0.5] * 4), shapes_of(Documents([page]))
    scores = generator._of_a_pair(logits, np.zeros(14), shape, replace(page, query="thirteen"))
    assert logits[:10].mean() < logits[10:].mean() and scores[:10].min() > scores[10:].max()


def _pages(count, seed):
    """Synthetic pairs: the query names a thing, and the sentence on that thing has the label."""
    draw, texts, queries, labels = random.Random(seed), [], [], []
    for _ in range(count):
        looks = {thing: draw.choice(("golden", "murky")) for thing in draw.sample(["head", "body"], 2)}
        sentences = [f"the {thing} is {look} ." for thing, look in looks.items()] + ["and very thin ."] * 3
        texts.append(" ".join(draw.sample(sentences, 5)))
        queries.append(thing := draw.choice([*looks]))
        labels.append(looks[thing])
    return texts, queries, labels


@pytest.mark.parametrize("how", [{}, pytest.param({"sparsity": 0.2}, marks=pytest.mark.slow)], ids=str)
def test_a_page_s_rationale_is_the_sentence_that_settles_its_query(fit, how):
    texts, queries, labels = _pages(150, seed=0)
    model = fit(texts, labels, queries=queries, window=16, finetune="no", **how)
    assert model.config.unit == "sentence"
    texts, queries, labels = _pages(60, seed=1)
    records = model.explain(texts, queries=queries)
    wanted = [f"the {thing} is {look} ." for thing, look in zip(queries, labels, strict=True)]
    found = [
        [span["text"] for span in each.spans] == [own] for each, own in zip(records, wanted, strict=True)
    ]
    assert np.mean(found) > 0.6  # A random sentence is right for one page in five.


@pytest.mark.slow
@pytest.mark.parametrize("how", [{"finetune": "yes", "epochs": 8}, {"unit": "sentence"}], ids=str)
def test_long_texts_by_sentence_or_with_a_fine_tuned_encoder(fit, how):
    def reviews(count, seed):
        draw, (cued, labels) = random.Random(seed), planted(count, seed, (5, 7))
        texts = [[text, *(" ".join(draw.choices(FILLERS, k=6)) for _ in range(11))] for text in cued]
        return [" . ".join(draw.sample(each, len(each))) + " ." for each in texts], labels

    model, (texts, labels) = fit(*reviews(300, 0), sparsity=0.2, **how), reviews(100, 1)
    found = model.evaluate(texts, labels)
    assert found["accuracy"] > 0.7 and found["sparsity"] == pytest.approx(0.2, abs=0.03)
    assert share_with_the_cue(model, texts, labels) > 0.6  # A random fifth would get 0.2.
    if "unit" in how:
        assert all(span["text"].endswith(".") for each in model.explain(texts) for span in each.spans)


@pytest.mark.slow
def test_each_label_of_multi_label_data_selects_its_own_words(fit):
    draw, cues = random.Random(0), ("golden", "murky", "thick")
    tags = [[cue for cue in cues if draw.random() < 0.4] for _ in range(500)]
    words = [[*own, *draw.choices(FILLERS, k=10 - len(own))] for own in tags]
    texts = [" ".join(draw.sample(each, 10)) for each in words]
    model = fit(texts[:400], tags[:400], sparsity=0.1)
    assert model.evaluate(texts[400:], tags[400:])["label_f1"] > 0.85
    (record,) = model.explain(["the head is golden and the body is thick and"])
    assert {name: own.spans[0]["text"] for name, own in record.targets.items()} == {
        "golden": "golden",
        "thick": "thick",
    }


@pytest.mark.slow
def test_label_columns_select_their_own_sections_at_their_own_shares(agr, tiny_model, tmp_path):
    flags = [
        f"--{split}_file={several.written(tmp_path / f'{split}.csv', several.reviews(split, count))}"
        for split, count in (("train", 700), ("test", 100))
    ]
    flags += ["--label_column=look,nose,body", "--target_sparsity=body=0.4", "--finetune=no"]
    trained = agr("train", f"--workdir={tmp_path / 'run'}", f"--encoder={tiny_model}", *flags)
    assert trained.code == 0 and "Method: agent." in trained.err, trained.err
    found = agr_jax.load(tmp_path / "run").evaluate()["targets"]
    assert [own["sparsity"] for own in found.values()] == pytest.approx([0.2, 0.2, 0.4], abs=0.03)
    assert all(found[name]["f1"] > 2 * found[name]["f1_random"] for name in ("look", "nose"))
    agr_jax.load(tmp_path / "run").save(tmp_path / "model")
    texts = [row["text"] for row in several.reviews("test", 3)]
    assert agr_jax.load(tmp_path / "model").explain(texts) == agr_jax.load(tmp_path / "run").explain(texts)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_teaching_lowers_for_accelerators_with_no_call_to_the_host(selecting, platform, monkeypatch):
    trained, lowered = guidance._trained, []

    def lowering(params, *arguments):
        lowered.append(trained.trace(params, *arguments).lower(lowering_platforms=(platform,)).as_text())
        return params

    monkeypatch.setattr(guidance, "_trained", lowering)
    taught = _lessons(selecting._explainer, 20)
    guidance.guided(selecting._explainer, taught, lessons.closed_form(taught, 1), AgrSettings(), 0)
    assert "stablehlo.while" in lowered[0] and "callback" not in lowered[0]
