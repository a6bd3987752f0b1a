"""Fitting a run's sections, once for all the runs that share their data."""

import logging
import weakref
from dataclasses import replace
from typing import Any

from agr_jax.data.formats.streams import sha256
from agr_jax.inference.sections import Sections
from agr_jax.runs.linear_models import ensure
from agr_jax.runs.saved_run import SavedRun
from agr_jax.training import devices

log = logging.getLogger("agr_jax")

# By training texts and file. A sweep stacks only those runs whose texts are one object.
_claimed: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def attach_sections(run: SavedRun) -> None:
    """Every host trains with the claims, so all read the one file."""
    data, file = run.data, run.folder.sections
    if not run.config.competition:
        return

    def fit() -> Sections:
        log.info("Finding which parts of the texts speak of which target.")
        return Sections.fit(
            data.train, data.facts.sizes.targets or (data.facts.sizes.classes,), run.config.section_steps
        )

    with devices.all_hosts_or_none():
        if devices.is_writer():
            ensure(file, run, fit, run.config.section_steps)
    with devices.all_hosts_or_none():
        sections, made = Sections(**file.read()), _claimed.setdefault(data.train, {})
        if (key := sha256(file.path)) not in made:
            made[key] = sections.with_claims(data.train), sections.with_claims(data.dev)
    run.data = replace(data, train=made[key][0], dev=made[key][1])
