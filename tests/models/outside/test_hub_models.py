"""Hugging Face models, set beside transformers. All but the slow tests' are tiny, with random weights."""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

import agr_jax
from agr_jax.models.outside import through_transformers
from agr_jax.models.outside.hub_classifier import hub_classifier
from agr_jax.models.outside.language_model import LanguageModel
from tests.nn.models import PIECES, write_sentence_model, write_tokenizer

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
    if family in ("bert", "electra"):
        special["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), chat_template=template, **special
    )
    tokenizer.save_pretrained(folder)
    return f"hf:{folder}", model, tokenizer


def logits(model, tokenizer, text):
    with torch.inference_mode():
        return model(tokenizer(text, return_tensors="pt")["input_ids"]).logits[0]


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *(
            (family, {})
            for family in ("bert", "distilbert", "roberta", "xlm-roberta", "electra", "mpnet", "gpt2")
        ),
        ("modernbert", {"classifier_pooling": "mean"}),
        ("llama", {}),
        pytest.param("modernbert", {"classifier_bias": True, "norm_bias": True}, marks=pytest.mark.slow),
        pytest.param("qwen3", {"num_key_value_heads": 1, "pad_token_id": 3}, marks=pytest.mark.slow),
    ],
)
def test_a_classifier_agrees_with_transformers(family, changes, tmp_path, monkeypatch):
    name, model, tokenizer = saved(tmp_path, family, **changes)
    if family not in ("electra", "gpt2"):
        monkeypatch.delattr(through_transformers, "loaded")
    classify, classes = hub_classifier(name.removeprefix("hf:"))
    theirs = np.array([logits(model, tokenizer, text).softmax(0) for text in TEXTS])
    assert classify(TEXTS) == pytest.approx(theirs, abs=1e-4) and theirs.std(axis=0).max() > 0.01
    assert classes == [*NAMES.values()]
    long = "thin " * 400
    assert np.abs(np.diff(classify([long + "golden " * 30, long + "dull " * 30]), axis=0)).max() > 1e-4


def test_a_classifier_is_not_read_as_the_sentence_model_that_it_came_from(tmp_path):
    write_sentence_model(tmp_path, {"pooling_mode": "cls", "include_prompt": False}, "very dull: ")
    _, model, tokenizer = saved(tmp_path, "bert")
    theirs = logits(model, tokenizer, TEXTS[0]).softmax(0).numpy()
    assert hub_classifier(str(tmp_path))[0](TEXTS[:1])[0] == pytest.approx(theirs, abs=1e-4)


def test_a_models_labels_in_another_order_keep_their_columns(tmp_path):
    name, model, tokenizer = saved(tmp_path, "bert")
    (found,) = agr_jax.explain(name, TEXTS[:1], classes=["Fair", "Fine", "Poor"], calls=10)
    assert found.label == NAMES[logits(model, tokenizer, TEXTS[0]).argmax().item()].title()


@pytest.mark.parametrize("family", ["bert", "electra"])
def test_a_quantized_classifier_is_refused(family, tmp_path):
    name, *_ = saved(tmp_path, family)
    weights = load_file(file := tmp_path / "model.safetensors")
    save_file(weights | {key: np.int8(50 * x) for key, x in weights.items() if "query.weight" in key}, file)
    with pytest.raises(agr_jax.AgrError, match="is quantized"):
        agr_jax.explain(name, TEXTS)


def test_one_label_of_a_multi_label_model_is_explained(tmp_path):
    name, model, tokenizer = saved(tmp_path, "bert", problem_type="multi_label_classification")
    (found,) = agr_jax.explain(name, TEXTS[:1], label="Fair", calls=10)
    assert found.label == "fair"
    assert found.probability == pytest.approx(
        logits(model, tokenizer, TEXTS[0])[1].sigmoid().item(), abs=1e-4
    )
    with pytest.raises(agr_jax.AgrError, match="Choose from 'poor'"):
        agr_jax.explain(name, TEXTS, label="superb")


@pytest.mark.parametrize(
    "config, how", [({"problem_type": "multi_label_classification"}, {}), ({}, {"multi_label": True})]
)
def test_a_multi_label_model_has_a_rationale_for_each_label_that_is_present(tmp_path, config, how):
    name, model, tokenizer = saved(tmp_path, "bert", **config)
    (found,) = agr_jax.explain(name, TEXTS[:1], calls=30, **how)
    theirs = zip(NAMES.values(), logits(model, tokenizer, TEXTS[0]).sigmoid().tolist(), strict=True)
    present = {label: pytest.approx(chance, abs=1e-4) for label, chance in theirs if chance > 0.5}
    assert present and {label: own.probability for label, own in found.targets.items()} == present


ENTAILMENT = {0: "contradiction", 1: "neutral", 2: "entailment"}


def of_pair(model, tokenizer, first, second):
    with torch.inference_mode():
        return model(**tokenizer([first], [second], return_tensors="pt")).logits[0]


@pytest.mark.parametrize("family", ["bert", "electra"])
@pytest.mark.parametrize("names", [{0: "relevant"}, ENTAILMENT], ids=["cross-encoder", "entailment"])
def test_a_model_of_pairs_agrees_with_transformers(family, names, tmp_path):
    name, model, tokenizer = saved(tmp_path, family, id2label=names)
    query, is_single = "very dull head", len(names) == 1
    classify, classes = hub_classifier(str(tmp_path), paired=True)
    theirs = [of_pair(model, tokenizer, *(query, text)[:: 1 if is_single else -1]) for text in TEXTS]
    theirs = np.array([torch.cat([-x, x]).sigmoid() if is_single else x.softmax(0) for x in theirs])
    assert classify(TEXTS, [query] * 4) == pytest.approx(theirs, abs=1e-4) and theirs.std(axis=0).max() > 0.01
    (found,) = agr_jax.explain(name, TEXTS[:1], queries=query, calls=10)
    assert (found.query, found.label) == (query, classes[theirs[0].argmax()])
    # Of a text that is too long it reads the part that is nearest the query, which may be too long itself.
    long = "thin body . " * 100
    ends = classify([long + "golden head .", long + "dull head .", "thin"], [query, query, query * 100])
    assert np.abs(ends[0] - ends[1]).max() > 1e-4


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


def test_the_answer_is_the_likeliest_whatever_the_models_generation_config(tmp_path):
    _, model, _ = saved(tmp_path, "gpt2", "CausalLM", CHAT)
    plain = LanguageModel(str(tmp_path)).answer(TEXTS[0], None)
    asked = {"repetition_penalty": 5.0, "no_repeat_ngram_size": 1, "do_sample": True, "num_beams": 2}
    model.generation_config.update(**asked, num_return_sequences=2)
    model.generation_config.save_pretrained(tmp_path)
    assert LanguageModel(str(tmp_path)).answer(TEXTS[0], None) == plain


@pytest.mark.parametrize(
    ("opening", "unasked"),
    [
        ("{% if enable_thinking is false %}<think></think>{% endif %}", "<think>"),
        ("<think>\n", ""),
        ("", "<think>"),
        ("", None),
    ],
)
def test_a_thinking_model_answers_without_thinking(opening, unasked, tmp_path, monkeypatch):
    _, _, tokenizer = saved(tmp_path, "gpt2", "CausalLM", CHAT + opening)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.save_pretrained(tmp_path)
    closing = tokenizer.convert_tokens_to_ids("</think>")

    def generate(_, ids, max_new_tokens, **__):
        """It thinks for longer than there is room, unless its thought is over."""
        if unasked is None:  # briefly, and about this context only
            text = "<think> very dull </think> golden" if PIECES.index("head") in ids else "thin"
        else:
            text = "golden" if ids[0, -1] == closing else unasked + " very dull" * 100
        written = tokenizer(text, add_special_tokens=False).input_ids[:max_new_tokens]
        return torch.cat([ids, torch.tensor([written])], dim=1)

    monkeypatch.setattr(transformers.GPT2LMHeadModel, "generate", generate)
    assert LanguageModel(str(tmp_path)).answer(TEXTS[0], None) == "golden"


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
def test_with_a_real_cross_encoder():
    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "How many people live in Berlin?"
    text = "Its museums are famous. Berlin has 3.5 million inhabitants. The river is the Spree."
    (found,) = agr_jax.explain(f"hf:{name}", [text], queries=query, classes=["off", "on"], unit="sentence")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    theirs = of_pair(model, transformers.AutoTokenizer.from_pretrained(name), query, text)
    assert found.label == "on" and found.probability == pytest.approx(theirs.sigmoid().item(), abs=1e-4)
    assert [span["text"] for span in found.spans] == ["Berlin has 3.5 million inhabitants."]


@pytest.mark.slow
def test_with_a_real_language_model():
    context = "The museum opened in 1962. Its roof is green. The director is Ana Brandt. It shuts on Mondays."
    found = agr_jax.cite("hf:google/flan-t5-small", context, question="Who is the director?")
    assert "Brandt" in found.answer and found.mask == [0, 0, 1, 0]


@pytest.mark.slow
def test_jax_takes_no_device_from_a_model_that_it_does_not_run(tmp_path):
    """Starting a backend fails in this process, where it would take most of a GPU's memory."""
    classifier = saved(tmp_path / "classifier", "electra")[0]
    writer = saved(tmp_path / "writer", "gpt2", "CausalLM")[0]
    program = f"""
import agr_jax
from sklearn import feature_extraction, linear_model, pipeline
texts = ["The head is golden. It is thick.", "very dull"]
fitted = pipeline.make_pipeline(feature_extraction.text.CountVectorizer(), linear_model.LogisticRegression())
for model in (fitted.fit(texts, [0, 1]), fitted.predict_proba, {classifier!r}):
    for unit in ("token", "sentence"):
        agr_jax.explain(model, texts, calls=20, unit=unit)
agr_jax.cite({writer!r}, texts[0], answer="golden")
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"JAX_PLATFORMS": "absent"}, check=True)
