"""The lines of the benchmark's table."""

from typing import NamedTuple

from benchmarks.timing import Timing

HEADER = "| Section | Work | ipjax | Baseline | Ratio | Target | Verdict |\n" + "| --- " * 7 + "|"


class Row(NamedTuple):
    work: str
    ours: str = ""
    baseline: str = ""
    ratio: str = ""
    target: str = ""
    verdict: str = ""

    def line(self, section: str) -> str:
        return f"| {' | '.join((section, *self))} |"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    size, unit = next((pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= pair[0]), (1e-9, "ns"))
    return f"{number(seconds / size)} {unit}"


def verdict(met: bool, sound: bool = True) -> str:
    """A fast answer counts for nothing if it is unreliable or short of its accuracy."""
    return "**missed**: unreliable or inaccurate" if not sound else "met" if met else "**missed**"


def speedup(work: str, ours: Timing, name: str, seconds: float, least: float | None) -> Row:
    """The target, if there is one, is to be at least so many times as fast as the baseline."""
    ratio, times = seconds / ours.seconds, (duration(ours.seconds), f"{name}: {duration(seconds)}")
    row = Row(work, *times, f"{number(ratio)}× as fast")
    return row if least is None else row._replace(target=f"≥ {least:,g}", verdict=verdict(ratio >= least, ours.sound))


def cost(work: str, ours: Timing, name: str, seconds: float, most: float | None) -> Row:
    """The target, if there is one, is to take at most so many times as long as the baseline."""
    ratio = ours.seconds / seconds
    row = Row(work, duration(ours.seconds), f"{name}: {duration(seconds)}", f"{number(ratio)}× the time")
    return row if most is None else row._replace(target=f"≤ {most:g}", verdict=verdict(ratio <= most, ours.sound))


def memory(work: str, gigabytes: float, most: float | None = None) -> Row:
    row = Row(f"{work}: peak memory", f"{gigabytes:.2f} GB")
    return row if most is None else row._replace(target=f"< {most:g} GB", verdict=verdict(gigabytes < most))


def skipped(work: str, reason: str) -> Row:
    return Row(work, verdict=f"skipped: {reason}")
