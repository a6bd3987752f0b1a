"""The page of an audit."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from agr_jax.web.report.page import TEXTS_A_RUN, render
from agr_jax.web.report.text_views import Piece


def _pieces(issue: Mapping[str, Any]) -> list[Piece]:
    text = issue["text"]
    edges = [0, *(span[end] for span in issue["spans"] for end in ("start", "end")), len(text)]
    return [Piece(text[slice(*each)], [0] * (n % 2), [], False, []) for n, each in enumerate(pairwise(edges))]


def audit_page(name: str, found: Mapping[str, Any]) -> str:
    issues = [issue | {"pieces": _pieces(issue)} for issue in found["label_issues"][:TEXTS_A_RUN]]
    groups = [group for group in found["duplicates"] if group["labels_differ"] or group["across_splits"]]
    return render("audit.html", name=name, found=found, issues=issues, groups=groups, most=TEXTS_A_RUN)
