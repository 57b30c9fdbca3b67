"""What the command writes: text, JSON and the plot file."""

import functools
import io
import json
import math
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ipjax import plots, sensitivity
from ipjax.cli.command import Columns
from ipjax.everyday.result import Comparison
from ipjax.sensitivity import Report
from ipjax.wording import aligned, format_from_log, table_of


def _sweep_table(report: Report) -> str:
    sweep = report.sweep
    rows = [("b", "BF10", "log BF10", "se", "d log BF10 / d log b", "se", "reliable")]
    for b, log_bf10, se, slope, slope_se, reliable in zip(
        sweep.constraint.b, sweep.log_bf10, sweep.se, sweep.slope, sweep.derivative_se, sweep.reliable, strict=True
    ):
        figures = f"{log_bf10:.4f}", f"{se:.4f}", f"{slope:.4f}", f"{slope_se:.4f}"
        rows.append((f"{b:.5g}", format_from_log(log_bf10), *figures, "yes" if reliable else "NO"))
    return aligned(rows)


def as_text(result: Comparison, columns: Columns, report: Report | None) -> str:
    names = columns["columns"]
    roles = "".join(f", {role} {name}" for role, name in columns.items() if role != "columns")
    text = table_of([("Column" + "s" * (len(names) > 1), ", ".join(names) + roles), *result.lines()])
    return text if report is None else f"{text}\n\n{report}\n\n{_sweep_table(report)}"


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {name: _finite(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_finite(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(fields: dict[str, Any]) -> str:
    return json.dumps(_finite(fields), indent=2, allow_nan=False)


def present(
    result: Comparison, columns: Columns, given: Namespace
) -> tuple[str | dict[str, Any], Callable[[str], None]]:
    """The `Presenter` of one Bayes factor."""
    report = None
    if given.sweep is not None:
        sweep = {"b_range": given.sweep or None, "points": given.points, "constraint": result.constraint}
        report = sensitivity.report(result.problem, result.data, **sweep, key=given.seed, target_se=given.target_se)
    save = functools.partial(save_plot, result=result, report=report)
    if not given.json:
        return as_text(result, columns, report), save
    swept = {} if report is None else {"sweep": report.sweep.to_dict() | {"depends_on_b": report.depends_on_b}}
    return columns | result.to_dict() | swept, save


def write(text: str) -> bool:
    """Print, and say whether anyone was still reading."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(text, flush=True)
    except OSError as error:
        with open(os.devnull, "w") as nowhere:  # or Python's own flush at exit would fail again
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return False
        raise
    return True


def check_plot_path(name: str, source: str) -> None:
    from matplotlib.backend_bases import FigureCanvasBase

    path, kinds = Path(name), FigureCanvasBase.get_supported_filetypes()
    if os.path.exists(name) and os.path.exists(source) and path.samefile(source):
        raise ValueError(f"--plot {name!r} would overwrite the input file")
    if path.is_dir():
        raise ValueError(f"--plot {name!r} is a folder, not a file")
    if path.suffix[1:].lower() not in kinds:
        raise ValueError(f"--plot {name!r} must end in one of .{', .'.join(kinds)}")
    if not path.parent.is_dir():
        raise ValueError(f"--plot {name!r}: there is no folder {str(path.parent)!r}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(f"--plot {name!r} cannot be written: permission denied")


def save_plot(name: str, result: Comparison, report: Report | None) -> None:
    """Prior and posterior, the evidence as it accumulates and, where there is a box, the evidence against b."""
    from matplotlib.figure import Figure  # not pyplot, which would look for a display

    boxed = result.constraint.bounded
    count = 2 + boxed
    figure = Figure(figsize=(5.6 * count, 4.6 if report is None else 5.6), layout="constrained")
    grid = figure.add_gridspec(2, count, height_ratios=(3, 2))
    plots.prior_posterior(result, figure.add_subplot(grid[:, 0]))
    plots.sequential(result, figure.add_subplot(grid[:, 1]))
    if report is not None:
        top = figure.add_subplot(grid[0, -1])
        plots.sensitivity(report, (top, figure.add_subplot(grid[1, -1], sharex=top)))
    elif boxed:
        plots.robustness(result, figure.add_subplot(grid[:, -1]))
    figure.savefig(name)
