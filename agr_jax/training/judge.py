"""The judge: a full-text classifier that no generator is trained against, shared by all runs on one data set.

It is trained as a run of its own in the cache folder, so it is locked and resumes like any other.
"""

import hashlib
import logging
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import jax

from agr_jax.config import Config
from agr_jax.data.cache import cache_dir
from agr_jax.errors import AgrError
from agr_jax.methods.agent import JUDGE
from agr_jax.store.folder import RunFolder
from agr_jax.training import devices
from agr_jax.training.dataset import suited_batch_size
from agr_jax.training.loop import train_together
from agr_jax.training.run import Run
from agr_jax.types import Params

log = logging.getLogger("agr_jax")

_RECIPE = 1  # raise it when the judge's training changes, so that cached ones are not used


def _judge_config(run: Run) -> Config:
    """Its stage and keys differ from an agent's at any seed, and so do the weights that it starts from."""
    config = run.config
    return Config(
        seed=2**31 - 1,
        agent_steps=config.agent_steps,
        hidden_size=config.hidden_size,
        batch_size=devices.fitting_batch_size(suited_batch_size(run.data.train)),
        eval_every=config.eval_every,
    )


def _cached_folder(run: Run, config: Config) -> Path | None:
    """None where the cache cannot be written, or may not be the same on every host."""
    data = run.data
    key = (
        _RECIPE,
        data.facts.fingerprint,
        data.vocabulary.fingerprint,
        data.facts.sizes,
        run.config.max_length,
    )
    digest = hashlib.sha256(repr((*key, config.agent_steps, config.hidden_size)).encode()).hexdigest()
    path = cache_dir() / "judges" / digest[:32]
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError:
        return None
    return path if jax.process_count() == 1 else None


def _opened(folder: RunFolder, config: Config, run: Run) -> Run:
    try:
        return Run(folder, config, JUDGE, run.data)
    except AgrError:
        if jax.process_count() > 1:
            raise
    log.warning("The judge in %s is damaged, so it is trained again.", folder.path)
    shutil.rmtree(folder.checkpoints.directory)
    return Run(folder, config, JUDGE, run.data)


def _trained(folder: RunFolder, config: Config, run: Run) -> Params:
    with folder.writing(), ExitStack() as stack:
        with devices.all_hosts_or_none():
            stack.enter_context(devices.writer_only(folder.locked(wait=True)))
            judge = _opened(folder, config, run)
        if not judge.finished:
            log.info("Training the judge, once for all runs on this data.")
            train_together([judge])
    if judge.error:
        raise judge.error
    return judge.model() or {}


def attach_judge(run: Run) -> None:
    """Gives the run its judge, and keeps a copy in the run folder, which then needs no cache."""
    config, own_folder = _judge_config(run), run.folder.path / ".judge"
    params = None
    if not devices.on_any_host(devices.is_writer() and run.folder.has_judge()):
        params = _trained(RunFolder(_cached_folder(run, config) or own_folder), config, run)
    with devices.all_hosts_or_none():
        if params and devices.is_writer():
            run.folder.write_judge(params)
            shutil.rmtree(own_folder, ignore_errors=True)
        weights = run.folder.read_judge() if devices.is_writer() else {}
        run.judge = run.reader(JUDGE, config.replace(eval_every=None), weights)
