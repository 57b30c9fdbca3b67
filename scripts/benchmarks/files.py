"""Reading a long CSV file against `pandas.read_csv`, each in a new process that has imported both libraries."""

import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.processes import launch
from benchmarks.rows import Row, cost, verdict
from benchmarks.timing import Effort, Timing

_TIMED = """
import sys, time, pandas
from ipjax.tables import read_table
started = time.perf_counter()
{}
print(time.perf_counter() - started)
"""
_PANDAS = "pandas.read_csv(sys.argv[1])"
_OURS = """
table = read_table(sys.argv[1])
table.numbers("y"), [table.column(name).labels() for name in table.columns if name != "y"]
"""


def _write(path: Path, rows: int, grouped: bool) -> None:
    """About 9.5 bytes a row either way."""
    generator = np.random.default_rng(0)
    labels = {"g": generator.choice(["a", "b"], rows)} if grouped else {}
    frame = pd.DataFrame({**labels, "y": generator.normal(size=rows).round(4 if grouped else 6)})
    frame.to_csv(path, index=False)


def long_files(effort: Effort) -> Iterator[Row]:
    for work, grouped in ("A CSV of 1e7 numbers", False), ("A CSV of 1e7 numbers and their labels", True):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "long.csv"
            _write(path, effort.size(10**7, 2 * 10**5), grouped)
            # In turns, so that a change in the machine's load falls on both.
            turns = [
                [launch(sys.executable, "-c", _TIMED.format(code), path) for code in (_OURS, _PANDAS)]
                for _ in range(effort.repeats(3))
            ]
        ours, theirs = (statistics.median(float(child.output) for child in each) for each in zip(*turns, strict=True))
        yield cost(work, Timing(ours), "`pandas.read_csv`", theirs, 3)
        ours, theirs = (child.gigabytes for child in turns[0])
        sizes, ratio = (f"{ours:.2f} GB", f"`pandas.read_csv`: {theirs:.2f} GB"), ours / theirs
        yield Row(f"{work}: peak memory", *sizes, f"{ratio:.2f}× the memory", "≤ 3", verdict(ratio <= 3))
