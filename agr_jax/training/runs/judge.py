"""Training the judge, once for all the runs on one data set.

It is a run of its own in the cache folder, so it is locked and resumes like any other.
"""

import hashlib
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import jax

from agr_jax.config import Config
from agr_jax.core.arrays import Params
from agr_jax.core.cache import cache_dir
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.methods.agent import JUDGE
from agr_jax.models.players.trained import judge_config
from agr_jax.store.folder import RunFolder
from agr_jax.training import devices
from agr_jax.training.for_data import completed, suited_batch_size
from agr_jax.training.loop import train_together
from agr_jax.training.runs.saved_run import SavedRun

_RECIPE = 1  # Raise this when the judge's training changes, so that cached judges are not used.
_STEPS_FOR_EACH = 8  # Beside a pretrained encoder, the judge takes at most this many times --agent_steps.


def _cached_folder(run: SavedRun, config: Config) -> Path | None:
    """The judge's cache folder, or None if that cannot be written or may differ between hosts."""
    data = run.data
    sizes = data.facts.sizes._replace(sparsities=())
    key = _RECIPE, data.facts.fingerprint, data.vocabulary.fingerprint, sizes, run.config.max_length
    digest = hashlib.sha256(repr((*key, config.agent_steps, config.hidden_size)).encode()).hexdigest()
    path = cache_dir() / "judges" / digest[:32]
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError:
        return None
    return path if jax.process_count() == 1 else None


def _opened(folder: RunFolder, config: Config, run: SavedRun) -> SavedRun:
    data = run.data.starting_from(None, config)
    try:
        return SavedRun(folder, config, JUDGE, data)
    except AgrError:
        if jax.process_count() > 1:
            raise
    log.warning("The judge in %s is damaged, so it is trained again.", folder.path)
    shutil.rmtree(folder.checkpoints.directory)
    return SavedRun(folder, config, JUDGE, data)


def _trained(folder: RunFolder, config: Config, run: SavedRun) -> Params:
    with folder.writing(), ExitStack() as stack:
        with devices.all_hosts_or_none():
            stack.enter_context(devices.writer_only(folder.locked(wait=True)))
            judge = _opened(folder, config, run)
        if not judge.finished:
            log.info("Training the judge, once for all runs on this data.")
            train_together([judge])
    if judge.error:
        raise judge.error
    return judge.weights() or {}


def judge_weights(run: SavedRun, shared: bool) -> Params:
    """The judge's weights, which are kept in the run's folder. A host that does not evaluate may get none.

    A new judge trains in the cache folder if it is `shared` with other runs, and otherwise in the run's.
    """
    batch_size = devices.fitting_batch_size(suited_batch_size(run.data.train.lengths))
    config = judge_config(run.config).replace(batch_size=batch_size, eval_every=run.config.eval_every)
    if run.data.start:  # A pretrained agent's --agent_steps are far too few for the judge, which is a GRU.
        plain = Config(decode=run.config.decode, vectors=run.config.vectors)
        usual = completed(plain, JUDGE, run.data.train.lengths)
        config = config.replace(agent_steps=min(usual.agent_steps, _STEPS_FOR_EACH * run.config.agent_steps))
    params, file, own_folder = None, run.folder.arrays("judge"), run.folder.path / ".judge"
    if not devices.on_any_host(devices.is_writer() and file.exists()):
        params = _trained(RunFolder((shared and _cached_folder(run, config)) or own_folder), config, run)
    with devices.all_hosts_or_none():
        if params and devices.is_writer():
            file.write(params)
            shutil.rmtree(own_folder, ignore_errors=True)
        return params or (file.read() if devices.is_writer() else {})
