"""Tells the user which rows a reader skipped or repaired, so that no row is changed in silence."""

import logging
from collections import Counter, defaultdict
from pathlib import Path

from agr_jax.core.log import log
from agr_jax.core.wording import agreeing, counted

_LINES_SHOWN = 5  # line numbers that are listed for each remark


class Notes:
    """Counts the rows of one file under each remark, and keeps the first few line numbers."""

    def __init__(self, path: Path, unit: str = "line") -> None:
        self.path, self.unit = path, unit
        self._counts: Counter[str] = Counter()
        self._lines: dict[str, list[int]] = defaultdict(list)

    def add(self, remark: str, line: int) -> None:
        self._counts[remark] += 1
        if self._counts[remark] <= _LINES_SHOWN:
            self._lines[remark].append(line)

    def summary(self) -> list[str]:
        sentences = []
        for remark, count in self._counts.items():
            lines = ", ".join(map(str, self._lines[remark])) + (", ..." if count > _LINES_SHOWN else "")
            sentences.append(f"{counted(count, 'row')} {remark} ({agreeing(count, self.unit)} {lines})")
        return sentences

    def report(self, level: int = logging.WARNING) -> None:
        for sentence in self.summary():
            log.log(level, "%s: %s", self.path, sentence)
