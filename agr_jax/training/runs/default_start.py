"""From settings and a corpus to a run of the default model that is ready to fit."""

from dataclasses import replace

import numpy as np

from agr_jax.config import Config
from agr_jax.core.errors import AgrError
from agr_jax.core.text.hub import Unreachable
from agr_jax.data.corpus import Corpus, facts_of
from agr_jax.inference.protocol import Documents
from agr_jax.inference.spans import shapes_of
from agr_jax.models.default.fitting.marks import taught_by_marks
from agr_jax.models.default.fitting.rows import Rows
from agr_jax.models.default.fitting.start import for_texts, with_model
from agr_jax.nn.transformer.encoder import Transformer
from agr_jax.nn.transformer.pretrained import Pretrained
from agr_jax.store.folder import RunFolder
from agr_jax.training import dataset
from agr_jax.training.for_targets import with_competition, with_sparsities
from agr_jax.training.runs.agent_from import source_of_default
from agr_jax.training.runs.default_run import DefaultRun
from agr_jax.training.runs.loader import require_same_data
from agr_jax.training.settling import marked_share

_DEV_TOKENS = 200_000  # By default, the dev texts are capped at about this many tokens.
_DEV_OF_LABELS = 6000  # Multi-label data may have up to this many dev rows by default.
# With at most this many training rows, the final fit also takes dev rows that we split off.
_MOST_REFITTED = 30_000
_SENTENCES_OF_A_PAGE = 3  # If a pair's text has this many sentences on average, its rationale is whole ones.
_SAMPLED = 200  # The sentences are counted in about this many texts.


def _mean_sentences(corpus: Corpus) -> float:
    shapes = shapes_of(Documents(corpus.train[:: -(-len(corpus.train) // _SAMPLED)]))
    return float(np.mean([len(np.unique(each.sentences)) for each in shapes]))


def ready_default_run(folder: RunFolder, config: Config, corpus: Corpus) -> DefaultRun:
    lengths = np.array([len(each.tokens) for each in corpus.train])
    if config.supervise:
        config = config.with_defaults({"sparsity": marked_share(corpus, lengths)})
    if config.decode == "share" and (corpus.targets[0].name or config.competition):
        config = with_competition(config, corpus, lengths)
    if corpus.paired and not config.supervise and _mean_sentences(corpus) >= _SENTENCES_OF_A_PAGE:
        config = config.with_defaults({"unit": "sentence"})
    most = min(
        _DEV_OF_LABELS if corpus.multi_label else config.dev_examples, _DEV_TOKENS // (1 + lengths.mean())
    )
    config = config.with_defaults({"dev_examples": max(int(most), 100)})
    facts = facts_of(corpus, marks_hash=dataset.marks_digest(corpus) if config.supervise else "")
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
        config, source, inherited = source_of_default(config, facts)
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
    rows = taught_by_marks(rows) if config.supervise and not is_finished else rows
    return DefaultRun(folder, config, facts, rows, start, inherited)
