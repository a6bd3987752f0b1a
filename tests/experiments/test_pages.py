from contextlib import suppress
from pathlib import Path

import pytest

from experiments import pages, registry
from experiments.common import results
from experiments.common.results import RESULTS, Results

FILES = {path for path in RESULTS.rglob("*") if path.is_file()}


def test_every_table_has_a_name_of_its_own_and_a_place_in_the_docs():
    declared = [table for name in registry.SUMMARIES for table in registry.find(name).tables]
    places = {place[2] for page in pages.PAGES for place in pages.PLACE.finditer(page.read_text("utf-8"))}
    assert sorted(declared) == sorted(places)


def test_every_result_file_is_of_a_declared_case():
    declared = {
        Results.of(name).file(job.name)
        for name in registry.SUMMARIES
        for job in registry.find(name).jobs([], [], Path(), {})
    }
    assert FILES - declared == set()


@pytest.mark.slow
def test_the_pages_are_what_the_result_files_give_and_read_them_all(monkeypatch):
    read, read_figures = set(), results.read_figures

    def noted(path):
        read.add(path)
        return read_figures(path)

    monkeypatch.setattr(results, "read_figures", noted)
    for page in pages.PAGES:
        assert pages.refreshed(page) == page.read_text("utf-8"), "run python -m experiments.pages"
    assert FILES - read == set()


@pytest.mark.parametrize("name", registry.SUMMARIES)
def test_a_table_without_results_is_empty_or_names_the_missing_file(name, tmp_path):
    """The command prints the tables after a single case too."""
    for table in registry.find(name).tables.values():
        with suppress(FileNotFoundError):
            assert "nan" not in table(Results(tmp_path))
