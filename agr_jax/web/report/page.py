"""What all report pages share: the request for one, the rendering of its template, and its file."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from agr_jax import __version__
from agr_jax.core.addresses import require_local
from agr_jax.core.cache import atomic_write
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.log import log
from agr_jax.core.wording import counted, printable
from agr_jax.evaluation import confusions, test_sets
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.results import Result
from agr_jax.web import asset, script_hash
from agr_jax.web.report import sampling
from agr_jax.web.report.text_views import Piece

TEXTS_A_RUN = 1000  # the most texts that a run's page shows by default
TEXTS_A_SWEEP = 50  # A sweep's page shows fewer, since it repeats each text for every cell of the grid.


@dataclass(frozen=True)
class Request:
    most_texts: int = TEXTS_A_RUN
    test_file: str = ""
    inputs: Callable[[Explainer], Iterable[Document]] | None = None  # shown in place of the test texts

    def test_examples(self, explainer: Explainer) -> list[Document]:
        """Loads the test set. If it is missing and the page can do without it, this warns and gives []."""
        try:
            return test_sets.load_examples(explainer, self.test_file, to_share=True)
        except AgrError as error:
            history = explainer.history
            is_recorded = history and "test" in history.recorded
            if self.test_file or not (self.inputs or not history or history.from_lists or is_recorded):
                raise
            log.warning("%s: %s", "No test texts" if is_recorded else "No test scores", error)
            return []

    def explained_inputs(self, explainer: Explainer) -> tuple[list[Result], int]:
        """Explains the inputs that the page will show, and also returns the number of all inputs."""

        def documents() -> Iterator[Document]:
            for document in sampling.numbered(self.inputs(explainer) if self.inputs else ()):
                # A file to explain has at most one label a row, which is of no use with several targets.
                yield replace(document, label=None) if explainer.target_names else document

        places, total = sampling.by_label(documents(), self.most_texts)
        is_shown = np.isin(np.arange(total), places)
        if explainer.calibrates_on_input:  # Its threshold depends on all the inputs, so all are explained.
            return [*compress(explainer.stream(documents), is_shown)], total
        return [*explainer.stream(lambda: compress(documents(), is_shown))], total


def _as_text(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{100 * fraction:z.1f}"


def render(template: str, **context: Any) -> str:
    """Fills in a template. Values are escaped, and the page's security policy lets only filter.js run."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("agr_jax.web.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": _percent, "thousands": "{:,}".format, "signed": "{:+z.3f}".format}
    environment.filters |= {"printable": printable, "counted": counted, "worst_first": confusions.worst_first}
    environment.globals["no_label"] = confusions.NO_LABEL
    script = asset("report/templates/filter.js")
    shared = {"script": Markup(script), "script_hash": script_hash(script), "version": __version__}
    return environment.get_template(template).render(shared | context)


def _pieces(issue: Mapping[str, Any]) -> list[Piece]:
    text = issue["text"]
    edges = [0, *(span[end] for span in issue["spans"] for end in ("start", "end")), len(text)]
    return [Piece(text[slice(*each)], [0] * (n % 2), [], False, []) for n, each in enumerate(pairwise(edges))]


def audit_page(name: str, found: Mapping[str, Any]) -> str:
    issues = [issue | {"pieces": _pieces(issue)} for issue in found["label_issues"][:TEXTS_A_RUN]]
    groups = [group for group in found["duplicates"] if group["labels_differ"] or group["across_splits"]]
    return render("audit.html", name=name, found=found, issues=issues, groups=groups, most=TEXTS_A_RUN)


def html_path(path: str | os.PathLike[str]) -> Path:
    """Checks that --output names an HTML file, so that a slip in the name cannot replace somebody's data."""
    require_local(path, "--output")
    output = Path(path).expanduser()
    if output.is_dir() or output.suffix.lower() not in (".html", ".htm"):
        raise AgrError(f"--output={path} must name an HTML file, such as report.html.")
    return output


def default_path(folder: Path) -> Path:
    """Returns report.html in the folder. The user did not name it, so it may only replace agr's own page."""
    path = folder / "report.html"
    if path.is_file() and b"<footer>Made by agr_jax" not in path.read_bytes():
        raise AgrError(f"{path} is not a page that agr wrote. Move it, or choose another --output.")
    return path


def write(output: Path, page: str) -> None:
    try:
        with atomic_write(output) as file:
            file.write(page.encode())
    except OSError as error:
        raise AgrError(f"Could not write {output}: {error.strerror}. Choose another --output.") from None
    log.info("Wrote %s.", output)
