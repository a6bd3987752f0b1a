"""Write one self-contained HTML page for a run, or for a sweep. It loads nothing from the network."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from agr_jax.cli import reading_flags
from agr_jax.cli.data_flags import COLUMNS
from agr_jax.cli.flags import Flag, Flags
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.data.formats.files import input_file, read_inputs
from agr_jax.evaluation.test_sets import load_examples
from agr_jax.inference.explainer import Explainer
from agr_jax.store.model_folder import located
from agr_jax.store.sweep_folders import member_folders
from agr_jax.web.report.page import TEXTS_A_RUN, TEXTS_A_SWEEP, Request, default_path, html_path, write
from agr_jax.web.report.run_page import run_page
from agr_jax.web.report.sweep_page import sweep_page

_MOST_HELP = f"Most texts shown. Default: {TEXTS_A_RUN} for a run, {TEXTS_A_SWEEP} for a sweep."
FLAGS = [
    *reading_flags.MODEL,
    *reading_flags.TEST_SET,
    *COLUMNS,
    Flag("workdir", "", "A run folder, or a sweep's folder. Required."),
    Flag("output", "", "The page to write. Default: report.html in a run folder, or here."),
    Flag("input_file", "", "Show these texts, in place of the test set's."),
    Flag("max_texts", None, _MOST_HELP, int, (1,)),
]


def run(flags: Flags) -> None:
    outside = reading_flags.is_outside(flags)
    if outside and not (flags.input_file or flags.test_file):
        raise AgrError("--model has no texts of its own. Give --input_file, or --test_file for scores too.")
    folder = located("." if outside else flags.folder())
    # A page quotes users' texts, so by default it is not written into a model folder.
    is_saved = not outside and folder.exists() and folder.description().packing is not None
    output = html_path(flags.output or default_path(Path() if is_saved or folder.address else folder.path))
    members = [] if outside or folder.exists() else member_folders(folder.path)
    for path in filter(None, (flags.input_file, flags.test_file)):
        input_file(path)
    open_run = partial(reading_flags.open_run, flags)
    opened = None if members else open_run()

    def inputs(explainer: Explainer) -> Iterable[Document]:
        return read_inputs(flags.input_file, reading_flags.input_spec(explainer, flags))

    def named_examples() -> Iterator[Document]:
        explainer = opened or open_run(members[0])
        yield from load_examples(explainer, flags.test_file) if flags.test_file else ()
        yield from inputs(explainer) if flags.input_file else ()

    reading_flags.require_columns(flags, named_examples)
    most = flags.max_texts or (TEXTS_A_SWEEP if members else TEXTS_A_RUN)
    request = Request(most, flags.test_file, inputs if flags.input_file else None)
    if opened:
        with reading_flags.showing_calls(opened):
            page = run_page(opened, request)
    else:
        changes = flags.sparsity is not None or flags.checkpoint != "last"
        rescore = changes or any(flags[name] for name in ("test_file", "decode", "unit", "target"))
        calibrate = flags.calibrate if "calibrate" in flags.given else None
        page = sweep_page(members, open_run, request, rescore, calibrate)
    write(output, page)
