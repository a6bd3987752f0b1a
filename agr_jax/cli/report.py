"""Write one self-contained HTML page for a run, or for a sweep. It loads nothing from the network."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from absl import flags as absl_flags

from agr_jax.cli import outside_flags, reading_flags, shared_flags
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


def define(flags: absl_flags.FlagValues) -> None:
    reading_flags.define(flags, "A run folder, or a sweep's folder.")
    reading_flags.define_test_set(flags)
    outside_flags.define(flags)
    absl_flags.DEFINE_string(
        "output", "", "The page to write. Default: report.html in a run folder, or here.", flags
    )
    absl_flags.DEFINE_string("input_file", "", "Show these texts, in place of the test set's.", flags)
    text = f"Most texts shown. Default: {TEXTS_A_RUN} for a run, {TEXTS_A_SWEEP} for a sweep."
    absl_flags.DEFINE_integer("max_texts", None, text, 1, flag_values=flags)


def run(flags: absl_flags.FlagValues) -> None:
    is_outside = outside_flags.is_given(flags)
    if is_outside and not (flags.input_file or flags.test_file):
        raise AgrError("--model has no texts of its own. Give --input_file, or --test_file for scores too.")
    folder = located("." if is_outside else shared_flags.workdir(flags))
    # A page quotes users' texts, so by default it is not written into a model folder.
    is_saved = not is_outside and folder.exists() and folder.description().packing is not None
    output = html_path(flags.output or default_path(Path() if is_saved or folder.address else folder.path))
    members = [] if is_outside or folder.exists() else member_folders(folder.path)
    for path in filter(None, (flags.input_file, flags.test_file)):
        input_file(path)

    def inputs(explainer: Explainer) -> Iterable[Document]:
        return read_inputs(flags.input_file, reading_flags.input_spec(explainer, flags))

    opened = None if members else reading_flags.open_run(flags)

    def named_examples() -> Iterator[Document]:
        explainer = opened or reading_flags.open_run(flags, members[0])
        yield from load_examples(explainer, flags.test_file) if flags.test_file else ()
        yield from inputs(explainer) if flags.input_file else ()

    reading_flags.require_columns(flags, named_examples)
    most = flags.max_texts or (TEXTS_A_SWEEP if members else TEXTS_A_RUN)
    request = Request(most, flags.test_file, inputs if flags.input_file else None)
    if opened is None:
        rescore = flags.sparsity is not None or bool(flags.test_file) or flags.checkpoint != "last"
        rescore = rescore or bool(flags.decode or flags.unit or flags.target)
        opener = partial(reading_flags.open_run, flags)
        calibrate = None if flags["calibrate"].using_default_value else flags.calibrate
        write(output, sweep_page(members, opener, request, rescore, calibrate))
    else:
        with outside_flags.showing_progress(opened):
            page = run_page(opened, request)
        write(output, page)
