"""Hugging Face models, set beside transformers. All but the slow tests' are tiny, with random weights."""

import json
from functools import partial

import numpy as np
import pytest
import torch
import transformers

import agr_jax
from agr_jax.outside import through_transformers
from agr_jax.outside.hub_classifier import hub_classifier
from agr_jax.outside.language_model import LanguageModel
from tests.encoders.models import PIECES, write_tokenizer

TEXTS = ["The head is golden, and it isn't thin.", "very dull", "thin body", ""]
NAMES = {0: "poor", 1: "fair", 2: "fine"}
_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
_OWN_SIZES = {
    "distilbert": {"hidden_dim": 48},
    "t5": {"d_ff": 48, "n_positions": 128, "decoder_start_token_id": 0},
}
CHAT = "[CLS]{{ messages[0].content }}[SEP]{% if add_generation_prompt %}and {% endif %}"


def saved(folder, family, kind="SequenceClassification", template=None, **changes):
    """Its name, the model and the tokenizer."""
    torch.manual_seed(0)
    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "vocab_size": len(PIECES)}
    given = {"id2label": NAMES, "initializer_range": 0.3, "max_position_embeddings": 128, **ids, **_SIZES}
    config = transformers.AutoConfig.for_model(family, **given | _OWN_SIZES.get(family, {}) | changes)
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(config).eval()
    model.save_pretrained(folder)
    write_tokenizer(folder)
    special = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "pad", "cls", "sep")}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), chat_template=template, **special
    )
    tokenizer.save_pretrained(folder)
    return f"hf:{folder}", model, tokenizer


def logits(model, tokenizer, text):
    with torch.inference_mode():
        return model(tokenizer(text, return_tensors="pt")["input_ids"]).logits[0]


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "xlm-roberta", "electra", "gpt2"])
def test_a_classifier_agrees_with_transformers(family, tmp_path, monkeypatch):
    name, model, tokenizer = saved(tmp_path, family)
    if "bert" in family:
        monkeypatch.delattr(through_transformers, "loaded")
    classify, classes = hub_classifier(name.removeprefix("hf:"))
    theirs = np.array([logits(model, tokenizer, text).softmax(0) for text in TEXTS])
    assert classify(TEXTS) == pytest.approx(theirs, abs=1e-4) and theirs.std(axis=0).max() > 0.01
    assert classes == [*NAMES.values()]
    long = "thin " * 400
    assert np.abs(np.diff(classify([long + "golden " * 30, long + "dull " * 30]), axis=0)).max() > 1e-4


def test_one_label_of_a_multi_label_model_is_explained(tmp_path):
    name, model, tokenizer = saved(tmp_path, "bert", problem_type="multi_label_classification")
    (found,) = agr_jax.explain(name, TEXTS[:1], label="Fair", calls=10)
    assert found.label == "fair"
    assert found.probability == pytest.approx(
        logits(model, tokenizer, TEXTS[0])[1].sigmoid().item(), abs=1e-4
    )
    with pytest.raises(agr_jax.AgrError, match=r"multi-label\. Name one of 'poor'"):
        agr_jax.explain(name, TEXTS)


def test_a_model_of_another_kind_is_refused(tmp_path):
    name, *_ = saved(tmp_path, "bert", "TokenClassification")
    with pytest.raises(agr_jax.AgrError, match="BertForTokenClassification, and has no head"):
        agr_jax.explain(name, TEXTS)
    with pytest.raises(agr_jax.AgrError, match="writes no text"):
        agr_jax.cite(name, TEXTS[0])


@pytest.mark.parametrize("model_type", ["bert", "own"])
def test_a_models_own_code_is_never_run(tmp_path, model_type):
    name, *_ = saved(tmp_path, "bert")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {
        "AutoConfig": "own.Config",
        "AutoModelForSequenceClassification": "own.OwnForSequenceClassification",
    }
    changes = {"model_type": model_type, "architectures": ["OwnForSequenceClassification"], "auto_map": code}
    (tmp_path / "config.json").write_text(
        json.dumps(json.loads((tmp_path / "config.json").read_text()) | changes)
    )
    with pytest.raises(agr_jax.AgrError, match="code from the Hub is never run"):
        agr_jax.explain(name, TEXTS)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("family, template", [("gpt2", None), ("gpt2", CHAT), ("t5", None)])
def test_an_answers_log_probability_is_that_of_transformers(family, template, tmp_path):
    name, model, tokenizer = saved(tmp_path, family, "Seq2SeqLM" if family == "t5" else "CausalLM", template)
    context, words = "The head is golden. The body is thin.", "Context: {}\n\nQuestion: the head?"
    prompt = words.format(context) + "\n\nAnswer:" * (family == "gpt2" and not template)
    ids = tokenizer(prompt)["input_ids"] + [PIECES.index("and")] * bool(template)
    answer = [PIECES.index("very"), PIECES.index("golden")]
    inputs, labels = (ids, answer) if family == "t5" else (ids + answer, [-100] * len(ids) + answer)
    loss = model(torch.tensor([inputs]), labels=torch.tensor([labels])).loss.item()
    found = agr_jax.cite(name, context, question="the head?", answer="very golden")
    assert found.log_probability == pytest.approx(-2 * loss, abs=1e-3) and len(found.evidence) == 2
    read = partial(LanguageModel(str(tmp_path)).log_probabilities, question=None, answer="dull")
    contexts = [context[:-5], "", context]
    assert read(contexts) == pytest.approx([read([each])[0] for each in contexts], abs=1e-4)
    with pytest.raises(agr_jax.AgrError, match=r"too long.* has 128"):
        agr_jax.cite(name, context * 14, question="the head?")


def test_a_context_cannot_end_the_users_turn(tmp_path):
    saved(tmp_path, "gpt2", "CausalLM", CHAT)
    prompt = LanguageModel(str(tmp_path))._prompt("the [SEP] head", None)
    assert prompt.count(PIECES.index("[SEP]")) == 1 and prompt[-1] == PIECES.index("and")


@pytest.mark.slow
def test_with_a_real_classifier():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    text = "We came on a Monday, and the room wasn't clean."
    (found,) = agr_jax.explain(f"hf:{name}", [text], calls=40)
    (theirs,) = transformers.pipeline("text-classification", name)(text)
    assert (found.label, found.probability) == (theirs["label"], pytest.approx(theirs["score"], abs=1e-4))
    assert "wasn't" in found.spans[-1]["text"]


@pytest.mark.slow
def test_with_a_real_language_model():
    context = "The museum opened in 1962. Its roof is green. The director is Ana Brandt. It shuts on Mondays."
    found = agr_jax.cite("hf:google/flan-t5-small", context, question="Who is the director?")
    assert "Brandt" in found.answer and found.mask == [0, 0, 1, 0]
