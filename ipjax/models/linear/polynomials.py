"""Raw powers of a column far from zero, such as a year or Unix time.

Rounding t³ can erase all that it adds to 1, t and t². So where a design holds a constant, t, and
its powers from 2 up to k, those are computed afresh as powers of t - t₀, which span the same space.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

_NARROW = 0.5  # a range over the distance from zero; powers of a wider column keep most of their digits
_ROUNDINGS = 4 * np.finfo(float).eps  # for each factor of a power


class Polynomial(NamedTuple):
    columns: list[int]  # of the powers 0, 1, 2, ...
    constant: float
    origin: float


def find(sample: np.ndarray, blocks: Callable[[], Iterable[np.ndarray]]) -> list[Polynomial]:
    """In a design, of which `sample` is some rows and `blocks()` gives all."""
    first, ranges = sample[0], np.ptp(sample, axis=0)

    def power_of(j: int, power: int, candidates: np.ndarray, factor: Callable[[int], float]) -> int | None:
        def holds(k: int, values: np.ndarray) -> bool:
            wanted = factor(k) * values[:, j] ** power
            return np.allclose(values[:, k], wanted, rtol=power * _ROUNDINGS, atol=0)

        likely = (k for k in np.flatnonzero(candidates).tolist() if holds(k, sample))
        verified = (k for k in likely if all(holds(k, block) for block in blocks()))
        return next(verified, None)

    found, taken = [], set[int]()
    narrow = np.flatnonzero((ranges > 0) & (ranges < _NARROW * abs(first)))
    for j in narrow[np.argsort(ranges[narrow] / abs(first[narrow]))]:  # a column comes before its powers
        columns, power = [j], first[j]
        with np.errstate(over="ignore"):
            while j not in taken:
                power = power * first[j]
                k = power_of(j, len(columns) + 1, abs(first - power) < 1e-12 * abs(power), lambda _: 1.0)
                if k is None or k in columns:
                    break
                columns.append(k)
        constant = power_of(j, 0, (ranges == 0) & (first != 0), lambda k: first[k]) if columns[1:] else None
        if constant is not None and taken.isdisjoint(columns):
            taken.update(columns)
            found.append(Polynomial([constant, *columns], first[constant], first[j]))
    return found


def recentred(values: np.ndarray, polynomials: list[Polynomial]) -> np.ndarray:
    values = values.copy() if polynomials else values
    for polynomial in polynomials:
        for power, column in enumerate(polynomial.columns[2:], 2):
            values[:, column] = (values[:, polynomial.columns[1]] - polynomial.origin) ** power
    return values


def raw_coefficients(coefficients: np.ndarray, polynomials: list[Polynomial]) -> np.ndarray:
    """From those of the recentred columns, along the first axis."""
    raw = coefficients.copy() if polynomials else coefficients
    for polynomial in polynomials:
        for power, column in enumerate(polynomial.columns[2:], 2):
            for lower, target in enumerate(polynomial.columns[:power]):
                factor = math.comb(power, lower) * (-polynomial.origin) ** (power - lower)
                part = factor * coefficients[column]
                raw[target] += part if lower else part / polynomial.constant
    return raw
