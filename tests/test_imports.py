"""Imports point downward, and cost or change no more than they must."""

import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "agr_jax"
# The package's `__init__` loads its public names on first use.
PARTS = sorted(
    {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    - {"__init__", "__main__"}
)


def layers():
    """Each part's row in WORKSPACE.md's table, from the top."""
    section = (ROOT / "WORKSPACE.md").read_text(encoding="utf-8").split("## Layers")[1].split("\n## ")[0]
    rows = [re.findall(r"`(\w+)/?`", line.split("|")[1]) for line in section.splitlines() if line[:1] == "|"]
    return {part: number for number, row in enumerate(rows) for part in row}


def imports(part):
    """The dotted name of everything that a part imports, inside functions too."""
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def in_a_fresh_process(code):
    finished = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_the_map_names_every_part():
    assert sorted(layers()) == PARTS


@pytest.mark.parametrize("part", PARTS)
def test_imports_point_downward(part):
    row = layers()
    used = {name.split(".")[1] for name in imports(part) if name.startswith("agr_jax.")}
    assert [other for other in used - {part, "__version__"} if row.get(other, -1) <= row[part]] == []


@pytest.mark.parametrize(
    "library, allowed",
    [
        ("absl", {"cli"}),
        ("orbax", {"store"}),
        ("jax", set(PARTS) - {"data", "inference"}),
        ("experiments", set()),
        ("data_prep", set()),
    ],
)
def test_a_library_stays_in_its_parts(library, allowed):
    assert {part for part in PARTS if library in (name.split(".")[0] for name in imports(part))} <= allowed


def test_words_and_settings_need_no_jax():
    assert "jax" not in {
        name.split(".")[0] for part in ("core/text", "core/settings") for name in imports(part)
    }


def test_no_files_import_each_other_in_a_circle():
    files = {".".join(path.relative_to(PACKAGE).with_suffix("").parts) for path in PACKAGE.rglob("*.py")}

    def file_of(name):
        inner = name.removeprefix("agr_jax.")
        found = (each + end for each in (inner, inner.rpartition(".")[0]) for end in ("", ".__init__"))
        return next((each for each in found if each in files), None)

    ours = {file: [x for x in imports(file.replace(".", "/")) if x.startswith("agr_jax.")] for file in files}
    order = [
        *TopologicalSorter({file: {*map(file_of, names)} for file, names in ours.items()}).static_order()
    ]
    assert order.index("core.errors") < order.index("cli.main")


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_rewards_and_losses_load_neither_flax_nor_orbax():
    in_a_fresh_process(
        "import sys\n"
        "from agr_jax import losses, rewards\n"
        "assert not {name.split('.')[0] for name in sys.modules} & {'flax', 'orbax'}"
    )


def test_predicting_loads_no_trainer_no_file_reader_and_no_report():
    ours = [f"agr_jax.{part}" for part in ("training", "data", "evaluation", "web", "cli")]
    in_a_fresh_process(
        "import sys, agr_jax\n"
        "model = agr_jax.load('tests/fixtures/format_3/run')\n"
        "assert model.predict(['a head']) == [each.label for each in model.explain(['a head'])]\n"
        f"loaded = {{*sys.modules}} & {{*{ours}, 'orbax', 'sklearn', 'matplotlib', 'jinja2'}}\n"
        "assert not loaded, loaded"
    )


def test_importing_changes_no_jax_setting_and_starts_no_backend():
    """The last line fails once a backend has started."""
    in_a_fresh_process(
        "import importlib, os, pkgutil, jax, agr_jax\n"
        "def settings():\n"
        "    return jax.config.values | {k: v for k, v in os.environ.items() if k[:3] in ('JAX', 'XLA')}\n"
        "before = settings()\n"
        "for module in pkgutil.walk_packages(agr_jax.__path__, 'agr_jax.'):\n"
        "    if module.name.split('.')[-1] != '__main__':\n"
        "        importlib.import_module(module.name)\n"
        "after = settings()\n"
        "assert not [k for k in after if (k in before or k.isupper()) and after[k] != before.get(k)]\n"
        "jax.config.update('jax_num_cpu_devices', 7)"
    )
