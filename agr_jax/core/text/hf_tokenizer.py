"""A model's tokenizer: its tokenizer.json, or the same settings made from the files of older models."""

import json
from pathlib import Path
from typing import Any

from agr_jax.core.errors import AgrError
from agr_jax.core.text import hub

Settings = dict[str, Any]

_BERT_SPECIAL = {"unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "pad": "[PAD]", "mask": "[MASK]"}
_ROBERTA_SPECIAL = {"unk": "<unk>", "cls": "<s>", "sep": "</s>", "pad": "<pad>", "mask": "<mask>"}
_WORD_PIECE_CLASSES = ("Bert", "DistilBert", "Electra", "MPNet", "MobileBert")
_BYTE_LEVEL_CLASSES = ("Roberta", "GPT2", "Bart")
# tokenizer_config.json's names for the settings of BERT's normalizer.
_NORMALIZER_NAMES = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def built(settings: Settings) -> Any:
    """A tokenizer that neither pads nor cuts. Use only what tokenizers 0.2x and 1.x share: no offsets."""
    import tokenizers

    text = json.dumps(settings | {"padding": None, "truncation": None})
    try:
        made: Any = tokenizers.Tokenizer.from_str(text)
        # From 1.0 on, only a compiled one encodes.
        return made.compile() if hasattr(made, "compile") else made
    except hub.WRONG_CALL:
        raise
    except Exception as error:  # the library raises nothing narrower
        raise AgrError(
            f"tokenizers {tokenizers.__version__} does not take the model's tokenizer.json or vocabulary "
            f"({error!s:.200}). Try another version of tokenizers, or download the model again."
        ) from None


def special_ids(settings: Settings) -> dict[str, int]:
    return {each["content"]: each["id"] for each in settings.get("added_tokens", ()) if each["special"]}


def vocabulary(settings: Settings) -> dict[str, int]:
    pieces = settings["model"]["vocab"]
    # A unigram model lists (piece, score).
    return pieces if isinstance(pieces, dict) else {piece: index for index, (piece, _) in enumerate(pieces)}


def read_settings(files: hub.ModelFiles, arguments: Settings | None = None) -> Settings:
    """The tokenizer's settings in the form of tokenizer.json. `arguments` override tokenizer_config.json."""
    if path := files.find("tokenizer.json", has_substitute=True):
        settings, stated = hub.read_json(path), files.find("tokenizer_config.json", has_substitute=True)
        config = (hub.read_json(stated) if stated else {}) | (arguments or {})
        # Where the two files disagree, transformers goes by the config for BERT's tokenizers.
        normalizer = settings.get("normalizer") or {}
        is_bert = normalizer.get("type") == "BertNormalizer"
        if is_bert and not _other_class(files, config, _WORD_PIECE_CLASSES):
            normalizer |= _of_normalizer(config)
        return settings  # type: ignore[no-any-return]
    config = files.settings("special_tokens_map.json") | files.settings("tokenizer_config.json")
    config |= arguments or {}
    if path := files.find("vocab.txt", has_substitute=True):
        _require_class(files, config, _WORD_PIECE_CLASSES)
        parts, special = _word_piece(path, config)
    elif (path := files.find("vocab.json")) and (merges := files.find("merges.txt")):
        _require_class(files, config, _BYTE_LEVEL_CLASSES)
        parts, special = _byte_level(path, merges, config)
    else:
        raise _needs_saving(files, "Nor has it a vocab.txt, or a vocab.json with merges.txt.")
    added = _added_tokens(parts["model"]["vocab"], special, config, files.settings("added_tokens.json"))
    return {"version": "1.0", "added_tokens": added, **parts}


def _needs_saving(files: hub.ModelFiles, cause: str) -> AgrError:
    remedy = "Save the model and its fast tokenizer with the transformers library, and name that folder."
    return files.missing("tokenizer.json", f"{cause} {remedy}")


def _other_class(files: hub.ModelFiles, config: Settings, known: tuple[str, ...]) -> str:
    """The tokenizer's class, if the model names one that is not among the known."""
    name = config.get("tokenizer_class") or files.settings("config.json").get("tokenizer_class") or ""
    return "" if name.removesuffix("Fast").removesuffix("Tokenizer") in known else name


def _of_normalizer(config: Settings) -> Settings:
    return {ours: config[name] for name, ours in _NORMALIZER_NAMES.items() if name in config}


def _require_class(files: hub.ModelFiles, config: Settings, known: tuple[str, ...]) -> None:
    """Refuses other tokenizer classes, whose files have the same names but which split differently."""
    if name := _other_class(files, config, known):
        raise _needs_saving(files, f"Its {name} cannot be made from the vocabulary alone.")


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text("utf-8").removesuffix("\n").split("\n")
    except UnicodeError as error:
        raise hub.damaged(path, error) from None


def _spelling(token: str | Settings) -> str:
    return token if isinstance(token, str) else token["content"]


def _special(usual: dict[str, str], config: Settings) -> dict[str, str]:
    return {role: _spelling(config.get(f"{role}_token") or piece) for role, piece in usual.items()}


def _framing(kind: str, pieces: dict[str, int], special: dict[str, str]) -> Settings | None:
    """None for a model such as GPT-2, which has no pieces to put around a text."""
    ends = {
        role: [special[role], pieces[special[role]]] for role in ("cls", "sep") if special[role] in pieces
    }
    return {"type": kind, **ends} if len(ends) == 2 else None


def _word_piece(path: Path, config: Settings) -> tuple[Settings, dict[str, str]]:
    pieces = {piece: index for index, piece in enumerate(_lines(path))}
    special = _special(_BERT_SPECIAL, config)
    if special["unk"] not in pieces:
        raise hub.damaged(path, f"it has no {special['unk']}")
    normalizer = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    normalizer |= _of_normalizer(config)
    model = {"unk_token": special["unk"], "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {
        "normalizer": {"type": "BertNormalizer", **normalizer},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "vocab": pieces, **model},
        "post_processor": _framing("BertProcessing", pieces, special),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }, special


def _byte_level(path: Path, merges: Path, config: Settings) -> tuple[Settings, dict[str, str]]:
    pieces, special = hub.read_json(path), _special(_ROBERTA_SPECIAL, config)
    spaces = {"add_prefix_space": bool(config.get("add_prefix_space")), "trim_offsets": True}
    pairs = [line for line in _lines(merges) if line and not line.startswith("#version")]
    framing = _framing("RobertaProcessing", pieces, special)
    return {
        "pre_tokenizer": {"type": "ByteLevel", "use_regex": True, **spaces},
        "model": {"type": "BPE", "vocab": pieces, "merges": pairs},
        "post_processor": framing and framing | spaces,
        "decoder": {"type": "ByteLevel", "use_regex": True, **spaces},
    }, special


def _added_tokens(
    pieces: dict[str, int], special: dict[str, str], config: Settings, added: dict[str, int]
) -> list[Settings]:
    """The added tokens, which are matched whole before the text is split."""
    described = {int(index): each for index, each in config.get("added_tokens_decoder", {}).items()}
    names = {*special.values(), *map(_spelling, config.get("additional_special_tokens") or ())}
    known = {pieces[name]: name for name in names & pieces.keys()} | {index: n for n, index in added.items()}
    tokens = {index: {"content": name, "special": name in names} for index, name in known.items()} | described
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "special": False}
    return [
        {"id": index, **plain, "normalized": not each.get("special"), **each}
        for index, each in sorted(tokens.items())
    ]
