"""What a saved model gives away. The tickets, the secrets and the names are all made up."""

import json
from itertools import pairwise

import numpy as np
import pytest
import safetensors.numpy
from tokenizers import Tokenizer

from agr_jax.core.documents import Document
from agr_jax.models.default.ngrams import bucket_of

CARD, ADDRESS, NAME = "4539148803436467", "qwill@vexmoor.org", "Zyxka Jovqe"
MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"


def walks_to(folder, secret):
    """Whether the stored buckets lead from each of a secret's pieces to the next, as far as its end."""
    used = safetensors.numpy.load_file(folder / "model.safetensors")["arrays.ngrams.buckets"]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    wanted, every = (
        tokenizer.encode(secret, add_special_tokens=False).ids,
        np.arange(tokenizer.get_vocab_size()),
    )
    assert 3 < len(wanted) < 20
    for piece, following in pairwise(wanted):
        if following not in every[np.isin(bucket_of(0, np.full(len(every), piece), every), used)]:
            return False
    return True


def planted(tickets, added, rows):
    texts, labels = tickets
    return [f"{text} {added}" if n < rows else text for n, text in enumerate(texts)], labels


def test_no_walk_reads_a_secret_or_a_rare_name(fit, tickets, tmp_path):
    rows = planted(planted(tickets, f"{CARD} {ADDRESS}", 5), NAME, 2)
    fit(*rows, encoder=MINILM).save(tmp_path / "model")
    assert not any(walks_to(tmp_path / "model", each) for each in (CARD, ADDRESS, NAME))
    # The walk works where nothing stands in its way.
    fit(*planted(rows, NAME, 5), encoder=MINILM, redact=False).save(tmp_path / "open")
    assert all(walks_to(tmp_path / "open", each) for each in (CARD, ADDRESS, NAME))
    cards = [(tmp_path / name / "README.md").read_text() for name in ("model", "open")]
    assert ["may give them away" in card for card in cards] == [False, True]


@pytest.mark.parametrize("method", ["agent", "fr"])
def test_a_model_is_the_same_whatever_the_secrets_were(fit, tickets, tiny_settings, tmp_path, method):
    players = tiny_settings | {"method": "fr", "encoder": "gru", "steps": 2, "agent_steps": 2}
    secrets = f"{CARD} {ADDRESS}", "5105 1051 0510 5100 bo@example.com"
    one, other = (fit(*planted(tickets, x, 9), **players if method == "fr" else {}) for x in secrets)
    texts = [f"I was charged twice: {each} error 5012" for each in secrets]
    assert np.ptp(np.concatenate([one.predict_proba(texts), other.predict_proba(texts)]), axis=0).max() < 1e-6


def test_records_stay_on_the_user_s_own_text(fit):
    things = ["4539 1488 0343 6467", "error 5012", "error 4031"] * 20
    model = fit([f"about {x} {'abcdefg'[n % 7] * 3}" for n, x in enumerate(things)], ["card", "a", "b"] * 20)
    assert model.predict(["error 5012", "error 4031"]) == ["a", "b"]
    (record,) = model.explain([text := "about  5105 1051 0510 5100 aaa"])
    assert (record.text, record.tokens, record.label) == (text, [*Document.of(text).tokens], "card")
    assert record.mask[1:5] == [1] * 4 and len({*record.evidence[1:5]}) == 1
    assert any("5105 1051 0510 5100" in text[span["start"] : span["end"]] for span in record.spans)
    assert model.predict_proba([text], [record.mask]).max() == pytest.approx(record.alone, abs=1e-5)
    assert "[number]" not in json.dumps(record)
