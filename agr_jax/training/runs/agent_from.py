"""--agent_from: what a new run takes from an earlier run or a saved model."""

from typing import Any

import jax
import numpy as np

from agr_jax.config import Config
from agr_jax.core.arrays import Params
from agr_jax.core.errors import AgrError
from agr_jax.core.facts import DataFacts
from agr_jax.core.log import log
from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.core.text.vocabulary import UNKNOWN, Vocabulary
from agr_jax.methods import agent
from agr_jax.models.default.head import KernelHead
from agr_jax.store import model_folder
from agr_jax.store.folder import RunFolder
from agr_jax.store.snapshot import Snapshot, read_snapshot
from agr_jax.training.runs.loader import require_same_data
from agr_jax.training.runs.saved_run import SavedRun

_LIKE_THIS = "Give --agent_from a run like this one."
_MOST_GROWTH = 2  # If the rows grew by at most this factor, an earlier tuned encoder is tuned only briefly.


def settings_of_source(config: Config) -> Config | None:
    """The config of --agent_from's run, or None if there is none. `_source` reports that error later."""
    source = model_folder.located(config.agent_from) if config.agent_from else None
    return source.description().config if source and source.exists() else None


def _source(config: Config) -> RunFolder:
    source = model_folder.located(config.agent_from)
    if not source.exists():
        raise AgrError(f"{source.path} is not a run folder: it has no config.json. Check --agent_from.")
    if (source.description().config.method == DEFAULT_METHOD) != (config.method == DEFAULT_METHOD):
        raise AgrError(
            f"{source.path} was trained with --method={source.description().config.method}, and the default "
            f"model and trained players cannot share an encoder. {_LIKE_THIS}"
        )
    return source


def _class_counts(facts: DataFacts) -> dict[tuple[str, str], int]:
    """The training rows of each class, by the names of its target and itself."""
    names = [(target.name, name) for target in facts.targets for name in target.classes]
    return dict(zip(names, (count for target in facts.targets for count in target.counts), strict=True))


def source_of_default(config: Config, facts: DataFacts) -> tuple[Config, Snapshot, KernelHead | None]:
    """The settings with the source's encoder; the source; and its head, if it was tuned for this task."""
    folder = _source(config)
    theirs, learned, source = folder.description().config, folder.description().facts, read_snapshot(folder)
    if "encoder" in config.given and config.encoder != theirs.encoder:
        raise AgrError(
            f"{folder.path} has --encoder={theirs.encoder}, which the run takes. Leave --encoder out."
        )
    config = config.replace(encoder=theirs.encoder, architecture=theirs.architecture)
    known, ours = _class_counts(learned), _class_counts(facts)
    is_alike = 2 * sum(ours[name] for name in ours.keys() & known) > sum(ours.values())
    if not (source.notes["step"] and is_alike and sum(ours.values()) <= _MOST_GROWTH * sum(known.values())):
        return config, source, None
    head, places = KernelHead(**source.arrays["head"]), {name: place for place, name in enumerate(known)}
    columns = np.array([places.get(name, -1) for name in ours])
    weights, bias = (np.float32(each[..., columns]) * (columns >= 0) for each in (head.weights, head.bias))
    return config, source, head._replace(weights=weights, bias=bias)


def _players(source: RunFolder) -> tuple[Params, Vocabulary, Any]:
    """The source's weights (none until its agent is trained), vocabulary and pretrained encoder, if any."""
    source.fetch()
    if source.description().packing is not None:
        saved = model_folder.read(source)
        return saved["weights"], Vocabulary(**saved["vocabulary"]), saved["arrays"].get("encoder")
    latest, file = source.checkpoints.latest(), source.arrays("encoder")
    weights = latest[1].weights() if latest and latest[1].notes["stage_index"] else {}
    return weights, source.read_vocabulary(), file.read() if file.exists() else None


def _are_equal(one: Any, other: Any) -> bool:
    alike = len({*map(jax.tree.structure, (one, other))}) == 1
    return alike and jax.tree.all(jax.tree.map(np.array_equal, one, other))


def _agent_of_another_run(run: SavedRun) -> Params:
    """All of the agent if the data is the same, and else its encoder alone."""
    source, ours = _source(run.config), run.facts
    fingerprint = source.description().facts.fingerprint
    require_same_data(fingerprint, ours.vectors_hash, source, _LIKE_THIS)
    weights, words, encoder = _players(source)
    if not _are_equal(encoder, run.data.start and run.data.start.arrays()):
        raise AgrError(f"{source.path} has another encoder. {_LIKE_THIS}")
    if not weights.keys() >= set(agent.GROUPS):
        raise AgrError(
            f"{source.path} has no pretrained agent. Give --agent_from a run that has trained one."
        )
    groups = agent.GROUPS if fingerprint == ours.fingerprint else agent.GROUPS[:1]
    fresh = agent.JUDGE.initial_params(run.config, ours.sizes)
    theirs, fresh = ({group: each[group] for group in groups} for each in (weights, fresh))
    places = words.encode(run.data.vocabulary.words)

    def fitted(new: Any, old: np.ndarray) -> np.ndarray:
        """The source's weights. Embeddings follow their words, and a new word keeps its fresh one."""
        by_word = (len(places), ours.sizes.vector_size), (len(words), ours.sizes.vector_size)
        if len(groups) == 1 and ours.sizes.learned_words and (new.shape, old.shape) == by_word:
            return np.where((places != UNKNOWN)[:, None], old[places], new)
        if new.shape != old.shape:
            raise ValueError
        return old

    try:
        return jax.tree.map(fitted, fresh, theirs)  # type: ignore[no-any-return]
    except ValueError:
        raise AgrError(f"The networks of {source.path} have other sizes. {_LIKE_THIS}") from None


def take_agent(run: SavedRun) -> None:
    """Starts a new run from the source's agent, or checks that a resumed run already has that agent."""
    model = run.weights()
    if not model:
        run.first_weights = _agent_of_another_run(run)
        run.stage_index = int(run.first_weights.keys() == {*agent.GROUPS})
        if not run.stage_index:
            log.info("%s has other data, so the agent is trained from its encoder.", run.config.agent_from)
    elif run.config.agent_from != run.folder.description().config.agent_from:
        theirs = _agent_of_another_run(run)
        if not _are_equal(theirs, {group: model[group] for group in theirs}):
            raise AgrError(
                f"The agent of {run.config.agent_from} differs from the one in {run.folder.path}. "
                "Leave --agent_from out to resume, or choose another --workdir."
            )
