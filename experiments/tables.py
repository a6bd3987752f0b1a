"""Prints a table of docs/results.md with every column: `python -m experiments.tables NAME`."""

import argparse

from experiments.common.results import Results
from experiments.paper.cells import PaperRuns
from experiments.paper.summaries import IN_FULL

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=IN_FULL)
    print(IN_FULL[parser.parse_args().name](PaperRuns(Results.of("paper.runs"))))
