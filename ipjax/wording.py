"""Hypotheses, evidence and large numbers in words."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_STRENGTHS = (100, "extreme"), (30, "very strong"), (10, "strong"), (3, "moderate"), (1, "weak")


class Wording(NamedTuple):
    """The hypotheses in words. In a problem, {value} stands for its value."""

    null: str
    alternative: str
    assumptions: str


def literal(text: str) -> str:
    """Users' words, safe inside a `Wording`."""
    return text.replace("{", "{{").replace("}", "}}")


def format_from_log(log_value: float) -> str:
    """Four digits of exp(log_value), however large or small it is."""
    if not math.isfinite(log_value):
        return "undefined"
    if abs(log_value) < 9:
        return f"{math.exp(log_value):.4g}"
    exponent, fraction = divmod(log_value / math.log(10), 1)
    mantissa, carry = f"{10**fraction:.3e}".split("e")
    return f"{mantissa}e{int(exponent) + int(carry):+03d}"


def in_turn(values: Any) -> str:
    """One number, or a batch of them, which must not read as an interval."""
    values = np.ravel(values)
    if len(values) == 1:
        return f"{values[0]:.15g}"
    if len(values) > 4:
        return f"each of {len(values):,} values in turn ({span_of(values)})"
    return "in turn " + " and ".join(f"{value:.15g}" for value in values)


def span_of(values: Any, scale: Any = math.inf) -> str:
    """To six digits, and more where it takes them to resolve a ten-thousandth of `scale`."""
    low, high = np.min(values), np.max(values)
    ratio = max(abs(low), abs(high)) / np.min(scale) if np.min(scale) > 0 else 0
    digits = min(5 + int(math.log10(ratio)), 17) if 100 <= ratio < math.inf else 6
    return f"{low:.{digits}g}" if low == high else f"{low:.{digits}g} to {high:.{digits}g}"


def strength(log_bf10: float) -> str:
    """Jeffreys's grades, in the words of Lee and Wagenmakers (2013)."""
    return next(word for least, word in _STRENGTHS if abs(log_bf10) >= math.log(least))


def method_in_words(training_samples: str, estimator: str) -> str:
    """A paper's sentence on the priors, their training samples, and the software."""
    from importlib import metadata

    return (
        f"The priors were integral priors (Cano, Salmerón and Robert, 2008; Cano and Salmerón, 2013) with "
        f'{training_samples}, computed by ipjax {metadata.version("ipjax")} with its "{estimator}" estimator.'
    )


def table_of(rows: list[tuple[str, str]]) -> str:
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"{label:<{width}}  {text}" for label, text in rows)


def aligned(rows: Sequence[Sequence[str]], left: int | None = None) -> str:
    """A table whose column number `left` is flush left, and the others flush right."""
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    lines = (
        [cell.ljust(widths[j]) if j == left else cell.rjust(widths[j]) for j, cell in enumerate(row)] for row in rows
    )
    return "\n".join("  ".join(line).rstrip() for line in lines)
