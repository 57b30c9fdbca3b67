"""What an experiment returns, and how it is written."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ipjax


class Output(NamedTuple):
    numbers: pd.DataFrame  # tidy and at full precision
    table: pd.DataFrame | None = None  # for reading
    figure: Figure | None = None


def tidy(**columns: Any) -> pd.DataFrame:
    """One line for each element of the columns, broadcast together."""
    return pd.DataFrame(dict(zip(columns, map(np.ravel, np.broadcast_arrays(*columns.values())), strict=True)))


def probability_se(result: ipjax.Result) -> np.ndarray:
    """The standard error of either model's posterior probability, by the delta method."""
    return result.prob_null() * (1 - result.prob_null()) * result.se


def with_error(value: float, se: float) -> str:
    """Round to the first significant digit of the error."""
    if not 0 < se < np.inf:
        return f"{value:.4g} ± {se:g}"
    if max(abs(value), se) < 1e-4:
        return f"{value:.2e} ± {se:.0e}"
    decimals = -int(np.floor(np.log10(se)))
    return " ± ".join(f"{round(number, decimals):.{max(decimals, 0)}f}" for number in (value, se))


def side_by_side(numbers: pd.DataFrame, rows: list[str], across: str, printed: Callable[[float], str]) -> pd.DataFrame:
    """The layout of a printed table, with "printed / ours ± error" in each cell."""
    cells = [f"{printed(row.printed)} / {with_error(row.ours, row.se)}" for row in numbers.itertuples()]
    table = numbers.assign(cell=cells).pivot(index=rows, columns=across, values="cell")
    return table.rename(columns=lambda value: f"{across} = {value:g}").reset_index()


def panels(columns: int = 1, rows: int = 1, **keywords: Any) -> tuple[Figure, Any]:
    """A figure outside pyplot, so that it needs no display and no closing."""
    figure = Figure(figsize=(2 + 2.8 * columns, 0.8 + 2.3 * rows), dpi=80, layout="constrained")
    return figure, figure.subplots(rows, columns, **keywords)


def markdown(table: pd.DataFrame) -> str:
    lines = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    cells = ([f"{cell:g}" if isinstance(cell, float) else str(cell) for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def write(output: Output, name: str, folder: Path) -> None:
    output.numbers.to_csv(folder / f"{name}.csv", index=False)
    if output.table is not None:
        (folder / f"{name}.md").write_text(markdown(output.table), encoding="utf-8")
    if output.figure is not None:
        output.figure.savefig(folder / f"{name}.png")


def refresh_page(output: Output, name: str, page: Path) -> None:
    """Replace the table between the page's two markers for this experiment, and the figure beside the page."""
    if output.table is not None:
        start, end = f"<!-- {name} -->\n", f"<!-- /{name} -->"
        text = page.read_text(encoding="utf-8")
        before, after = text[: text.index(start)], text[text.index(end) :]
        page.write_text(f"{before}{start}\n{markdown(output.table)}\n{after}", encoding="utf-8")
    if output.figure is not None:
        (page.parent / "figures").mkdir(exist_ok=True)
        output.figure.savefig(page.parent / "figures" / f"{name}.png")
