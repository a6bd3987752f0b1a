"""Runs the models that our encoder cannot, through transformers. Code from the Hub is never run."""

import inspect
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from agr_jax.core.errors import AgrError
from agr_jax.core.extras import require_extra
from agr_jax.core.text import hub

_NO_LIMIT = 10**9  # the window of a model that states no limit
_PIECES_AT_ONCE = 4096  # the most pieces in one batch of windows


def loaded(files: hub.ModelFiles, config: dict[str, Any], kind: str) -> tuple[Any, Any]:
    """Loads the model and its tokenizer. `kind` completes the name `AutoModelFor...`, as "CausalLM" does."""
    for module in ("torch", "transformers"):
        require_extra("transformers", f"hf:{files.name}", module)
    import torch
    import transformers

    if config.get("model_type") not in transformers.CONFIG_MAPPING or (
        "auto_map" in config
        and not all(hasattr(transformers, each) for each in config.get("architectures", ()))
    ):
        raise AgrError(
            f"hf:{files.name} is of a kind that transformers {transformers.__version__} does not have, and "
            "code from the Hub is never run. Load it yourself, and give a function in its place."
        )
    files.require_floats(files.weight_files())  # transformers would drop quantized weights' scales.
    where = files.name if files.commit else str(Path(files.name).expanduser())
    how: Any = {"revision": files.commit or "main", "trust_remote_code": False}
    on_gpu = torch.cuda.is_available()
    try:
        model, notes = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
            where,
            use_safetensors=True,
            dtype="auto" if on_gpu else torch.float32,
            output_loading_info=True,
            **how,
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(where, **how)
    except (OSError, ValueError) as error:
        raise AgrError(
            f"transformers cannot load hf:{files.name}: {str(error).splitlines()[0]:.300}"
        ) from None
    if missing := sorted(notes["missing_keys"]):  # transformers would fill them with random values.
        raise AgrError(f"The weights of hf:{files.name} have no {missing[0]}. Choose a model that is whole.")
    return model.to("cuda" if on_gpu else "cpu").eval(), tokenizer


def window_of(model: Any, tokenizer: Any) -> int:
    """Returns the most pieces that the model can read at once."""
    config = model.config.get_text_config()
    limits = [getattr(config, name, None) or 0 for name in ("max_position_embeddings", "n_positions")]
    # RoBERTa, MPNet and their like number the positions from after the padding's id.
    tables = (each for name, each in model.named_modules() if name.endswith(".position_embeddings"))
    limits += [
        len(each.weight) - each.padding_idx - 1
        for each in tables
        if getattr(each, "padding_idx", None) is not None
    ]
    return min(each for each in (*limits, tokenizer.model_max_length, _NO_LIMIT) if each > 0)


def _windows(tokenizer: Any, window: int, *sides: list[str], truncation: Any = True) -> Any:
    return tokenizer(
        *([text.encode(errors="replace").decode() for text in side] for side in sides),
        truncation=truncation,
        max_length=window,
        return_overflowing_tokens=True,
        split_special_tokens=True,
    )


def _pair_windows(
    tokenizer: Any, window: int, texts: list[str], queries: list[str], text_first: bool
) -> tuple[Any, list[int]]:
    """The windows of some pairs, and for each pair the one that has most of its query's pieces."""
    cut = {}
    for query in {*queries}:  # A query takes half of the window at most.
        read = _windows(tokenizer, window // 2, [query]).encodings
        cut[query] = query if len(read) == 1 else query[: max(end for _, end in read[0].offsets)]
    sides = (texts, [cut[query] for query in queries])[:: 1 if text_first else -1]
    read = _windows(tokenizer, window, *sides, truncation="only_first" if text_first else "only_second")

    def shared(place: int) -> int:
        own = read.encodings[place]
        first, second = (
            {x for x, at in zip(own.ids, own.sequence_ids, strict=True) if at == n} for n in (0, 1)
        )
        return len(first & second)

    rows = read["overflow_to_sample_mapping"]
    return read, [max(places, key=shared) for _, places in groupby(range(len(rows)), rows.__getitem__)]


def entails(config: dict[str, Any]) -> bool:
    """Whether it is a model of entailment. That reads the text first, as the premise of the query."""
    return any("entail" in str(name).lower() for name in (config.get("id2label") or {}).values())


def classifier(files: hub.ModelFiles, config: dict[str, Any]) -> Callable[..., Any]:
    """Returns a function from texts, and any queries, to their windows' logits and each window's text."""
    model, tokenizer = loaded(files, config, "SequenceClassification")
    window = window_of(model, tokenizer)
    takes_types = "token_type_ids" in inspect.signature(model.forward).parameters
    import torch

    def of_windows(read: Any, places: Sequence[int]) -> np.ndarray:
        windows = {place: read["input_ids"][place] or [tokenizer.eos_token_id] for place in places}
        found: dict[int, list[float]] = {}
        # Not every model has a piece for padding, so a batch holds windows of one length.
        by_length = sorted(places, key=lambda row: len(windows[row]))
        for size, alike in groupby(by_length, lambda row: len(windows[row])):
            rows, step = [*alike], 1 if model.config.pad_token_id is None else max(1, _PIECES_AT_ONCE // size)
            for batch in (rows[start : start + step] for start in range(0, len(rows), step)):
                ids = torch.tensor([windows[row] for row in batch], device=model.device)
                inputs = {"attention_mask": torch.ones_like(ids)}
                if takes_types and "token_type_ids" in read:  # They tell the two sides of a pair apart.
                    types = [read["token_type_ids"][row] or [0] for row in batch]
                    inputs["token_type_ids"] = ids.new_tensor(types)
                with torch.inference_mode():
                    found.update(zip(batch, model(ids, **inputs).logits.tolist(), strict=True))
        return np.array([found[place] for place in places])

    def logits(texts: list[str], queries: list[str] | None = None) -> tuple[np.ndarray, list[int]]:
        if queries is not None:
            read, places = _pair_windows(tokenizer, window, texts, queries, entails(config))
        else:
            read = _windows(tokenizer, window, texts)
            places = [*range(len(read["input_ids"]))]
        return of_windows(read, places), [read["overflow_to_sample_mapping"][place] for place in places]

    return logits
