"""Lets the commands of the last release, such as `python -m experiments.audit`, run today's experiments."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location

# Each module of the last release, and the arguments of `python -m experiments` that do its work.
COMMANDS = {
    "experiments.accuracy": ["players.accuracy"],
    "experiments.agent_accuracy": ["default.accuracy"],
    "experiments.agent_evidence": ["default.evidence", "--again"],
    "experiments.agent_speed": ["speed.default", "--again"],
    "experiments.audit": ["default.audit"],
    "experiments.benchmark": ["speed.training", "--again", "--commands"],
    "experiments.columns": ["players.columns"],
    "experiments.outside_classifiers": ["outside.classifiers"],
    "experiments.outside_contexts": ["outside.contexts"],
    "experiments.outside_policy": ["outside.policy"],
    "experiments.shipping": ["default.shipping"],
}


class ReleasedCommands:
    """Tells Python that this file is each of those modules."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, __file__) if name in COMMANDS else None


def translated(module: str, arguments: list[str]) -> list[str]:
    arguments = [each.removeprefix("--setups=") for each in arguments]
    if module == "experiments.benchmark":
        arguments = [each.replace("--seeds", "--vmapped") for each in arguments]
    return COMMANDS[module] + arguments


if __name__ == "__main__":
    from experiments.__main__ import main

    assert __spec__
    main(translated(__spec__.name, sys.argv[1:]))
