"""From settings and a corpus to an agent's run that is ready to fit."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import jax
import numpy as np

from agr_jax.agent.fitting.rows import Rows
from agr_jax.agent.pieces import with_characters
from agr_jax.config import Config
from agr_jax.config.for_targets import with_sparsities
from agr_jax.config.settling import marked_share
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.data.corpus import Corpus
from agr_jax.encoders.transformer import defaults
from agr_jax.encoders.transformer.encoder import Transformer
from agr_jax.encoders.transformer.pieces import Splitter
from agr_jax.encoders.transformer.pretrained import Pretrained
from agr_jax.methods import agent_alone
from agr_jax.runs.agent_from import source_of_agent
from agr_jax.runs.agent_run import AgentRun
from agr_jax.runs.loader import require_same_data
from agr_jax.store.folder import RunFolder
from agr_jax.text.hub import Unreachable
from agr_jax.training import dataset

log = logging.getLogger("agr_jax")

_WINDOW, _WINDOW_OF_PAIRS = 256, 112  # pieces
_DEV_TOKENS, _DEV_OF_LABELS, _MOST_REFITTED = 200_000, 6000, 30_000  # the last two are rows
_FOREIGN = 1.7  # pieces for each word; English has about 1.15
_MULTILINGUAL = 100_000  # pieces in a vocabulary
_SAMPLED = 20_000


def checked_agent(config: Config) -> Config:
    if not config.pretrained_model:
        raise AgrError(
            f"--method=agent reads with a pretrained model, and --encoder={config.encoder} is none. "
            "Give --encoder=hf:MODEL, or --method=agr."
        )
    if jax.process_count() > 1:
        raise AgrError("--method=agent is fitted on one host. Run it there, or give --method=agr.")
    return config


def with_model(config: Config, corpus: Corpus) -> Config:
    config = config.with_defaults({"encoder": agent_alone.FOR_PAIRS} if corpus.paired else {})
    found = defaults.of_model(config)
    window = config.window or min(found.window, _WINDOW_OF_PAIRS if corpus.paired else _WINDOW)
    return found.replace(window=window, encoder=config.encoder)  # type: ignore[no-any-return]


def for_texts(start: Pretrained, config: Config, train: Sequence[Document]) -> dict[str, Any]:
    some = train[:: -(-len(train) // _SAMPLED)]
    _say_if_foreign(config, start.splitter, some[:: -(-len(some) // 300)])
    texts = chain.from_iterable((each.text, each.query or "") for each in some)
    tokenizer = with_characters(start.tokenizer.tobytes(), start.splitter, texts)
    return replace(start, tokenizer=np.frombuffer(tokenizer, np.uint8)).arrays()


def _say_if_foreign(config: Config, splitter: Splitter, documents: Sequence[Document]) -> None:
    words = [token for each in documents for token in each.tokens[:100] if token[0].isalpha()]
    pieces = np.concatenate([np.zeros(0, int), *splitter.encode_all(words)])
    is_foreign = len(pieces) + 4 * np.sum(pieces == splitter.unknown) > _FOREIGN * len(words)
    if splitter.size < _MULTILINGUAL and (is_foreign or _is_unspaced(words)):
        log.warning(
            "%s hardly knows the words of these texts, so the n-grams carry the labels. "
            "For a language other than English, --encoder=%s would do better.",
            config.encoder,
            agent_alone.FOR_OTHER_LANGUAGES,
        )


def _is_unspaced(words: Sequence[str]) -> bool:
    """Such scripts have a token for each character, which is at most a piece."""
    return 2 * sum(len(word) <= 2 and word > "\u0dff" for word in words) > len(words)


def ready_agent(folder: RunFolder, config: Config, corpus: Corpus) -> AgentRun:
    lengths = np.array([len(each.tokens) for each in corpus.train])
    if config.supervise:
        config = config.with_defaults({"sparsity": marked_share(corpus, lengths)})
    most = min(
        _DEV_OF_LABELS if corpus.multi_label else config.dev_examples, _DEV_TOKENS // (1 + lengths.mean())
    )
    config = config.with_defaults({"dev_examples": max(int(most), 100)})
    facts = dataset.facts_of(corpus, marks_hash=dataset.marks_digest(corpus) if config.supervise else "")
    facts = replace(facts, sizes=with_sparsities(config, facts))
    if folder.exists():
        remedy = "Restore them, or choose another --workdir."
        require_same_data(facts.fingerprint, "", folder, remedy)
        if facts.marks_hash != folder.description().facts.marks_hash:
            raise AgrError(
                f"The training rationales differ from those that supervised {folder.path}. {remedy}"
            )
    source, inherited, start = None, None, None
    is_finished = folder.exists() and folder.arrays("agent").exists()
    if config.agent_from and not is_finished:
        config, source, inherited = source_of_agent(config, facts)
    try:
        config = with_model(config, corpus)
        if not is_finished:
            given = Pretrained(**source.arrays["encoder"]) if source else Transformer.fetch(config)
            start = for_texts(given, config, corpus.train)
    except Unreachable as error:
        raise AgrError(f"{error} To train offline, with no pretrained model, give --method=agr.") from None
    dev = dataset.some_dev(corpus, config.dev_examples)
    refits = corpus.dev_is_spare and len(corpus.train) <= _MOST_REFITTED
    rows = Rows.of(corpus.train, dev, facts.weighed(config.class_weight), bool(config.class_weight), refits)
    return AgentRun(folder, config, facts, rows, start, inherited)
