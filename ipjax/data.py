"""Data as users give them, checked and reduced in float64."""

from typing import Any, NamedTuple

import jax
import numpy as np

from ipjax.numerics.modules import Module
from ipjax.numerics.tracing import Array, PyTree, as_finite, as_real, is_traced, namespace

MOST_OBSERVATIONS = 10**12
_NEGLIGIBLE = 1e-12  # of the spread: it moves no t statistic of 1e12 values by more than 1e-6
_ROUNDING = 2 * np.finfo(float).eps


class Summary(Module):
    """A sample's size, mean and standard deviation (with n - 1). Arrays are a batch of samples."""

    n: Array
    mean: Array
    sd: Array | None

    def __init__(self, n: Any, mean: Any, sd: Any = None) -> None:
        self.n = as_finite(n, "n", positive=True)
        self.mean = as_finite(mean, "the mean")
        if sd is not None and not is_traced(n, sd):  # libraries give NaN as the sd of a single value
            sd = as_real(sd, "sd")
            sd = np.where(self.n == 1, 0, sd) if np.any(self.n == 1) else sd
        self.sd = None if sd is None else as_finite(sd, "sd")
        if not is_traced(self.n) and np.any((self.n % 1 != 0) | (self.n > MOST_OBSERVATIONS)):
            raise ValueError(f"n must be a whole number, and at most {MOST_OBSERVATIONS:.0e}")
        if self.sd is not None and not is_traced(self.sd) and np.any(self.sd < 0):
            raise ValueError("sd must not be negative")
        shapes = np.shape(self.n), np.shape(self.mean), np.shape(self.sd) if self.sd is not None else ()
        batch_shape(n=shapes[0], mean=shapes[1], sd=shapes[2])


class Spread(NamedTuple):
    """What the default box needs to know of all the observations together."""

    n: Array
    mean: Array
    rms: Array  # about the mean, with n
    lowest: Array  # the extremes of raw data; of summaries, the extreme group means
    highest: Array
    remainder: Array = 0.0  # what rounding took from the mean, which matters for data that sit far from zero

    def mean_from(self, origin: Array) -> Array:
        """The mean less an origin, with all its digits."""
        return (self.mean - origin) + self.remainder

    def less(self, shift: Array) -> "Spread":
        """Of the same values less a number, with no digit lost."""
        mean = self.mean - shift
        remainder = _unless_negligible(((self.mean - mean) - shift) + self.remainder, self.rms)
        return Spread(self.n, mean, self.rms, self.lowest - shift, self.highest - shift, remainder)

    def reach(self, center: Array) -> Array:
        """The half-width of the least box about `center` that holds them."""
        return namespace(self, center).maximum(self.highest - center, center - self.lowest)


def _unless_negligible(remainder: Array, rms: Array) -> Array:
    return remainder * (abs(remainder) > _NEGLIGIBLE * rms)


def batch_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"these batch shapes do not broadcast: {listed}") from None


def as_values(data: Any) -> Array:
    """Raw observations along the last axis."""
    if isinstance(data, Summary):
        raise ValueError("this problem needs the raw data: a Summary is not sufficient for it")
    values = as_real(data, "the data")
    if np.ndim(values) == 0:
        raise ValueError("the data must be an array of observations, not a single number")
    if values.shape[-1] == 0:
        raise ValueError("the data are empty: there are no observations")
    if not is_traced(values) and not np.isfinite(values).all():
        index = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
        kind = "missing values (NaN)" if np.isnan(values[index]) else "infinite values"
        raise ValueError(f"the data hold {kind}, the first at index {index if len(index) > 1 else index[0]}")
    return values


def root_mean_square(values: Array, weights: Array = None) -> Array:
    """Along the last axis, in any units: squares alone would overflow at 1e154, or at 1e19 in float32."""
    xp = namespace(values, weights)
    largest = xp.abs(values).max(-1)
    squares = (values / xp.where(largest > 0, largest, 1)[..., None]) ** 2
    mean = squares.mean(-1) if weights is None else (squares * weights).sum(-1)
    return largest * xp.sqrt(xp.where(largest > 0, mean, 1))


def spread_of(data: Any, *, needs_sd: bool = True) -> Spread:
    """One sample, raw or summarised."""
    if isinstance(data, Spread):
        return data
    if isinstance(data, Summary):
        if data.sd is None and needs_sd and (is_traced(data.n) or np.any(data.n > 1)):
            raise ValueError("this problem needs the standard deviation: give Summary(n, mean, sd)")
        sd = 0.0 if data.sd is None else data.sd
        return Spread(data.n, data.mean, sd * (1 - 1 / data.n) ** 0.5, data.mean, data.mean)
    values = as_values(data)
    # Deviations from one observation are exact for data that sit far from zero.
    deviations = values - values[..., :1]
    offset = deviations.mean(-1)
    rms = root_mean_square(deviations - offset[..., None])
    mean = values[..., 0] + offset
    remainder = _unless_negligible(offset - (mean - values[..., 0]), rms)
    return Spread(np.float64(values.shape[-1]), mean, rms, values.min(-1), values.max(-1), remainder)


def as_summary(data: Any) -> Summary:
    if isinstance(data, Summary):
        return data
    spread = spread_of(data)
    return Summary(spread.n, spread.mean, spread.rms * np.sqrt(spread.n / max(spread.n - 1, 1)))


def stack_groups(groups: list[Spread]) -> Spread:
    """The groups' statistics side by side, along a last axis."""
    xp = namespace(groups)
    shapes = {f"group {i}": np.broadcast_shapes(*map(np.shape, group)) for i, group in enumerate(groups)}
    shape = batch_shape(**shapes)
    if not shape:
        return Spread(*(xp.asarray(field) for field in zip(*groups, strict=True)))
    return Spread(*(xp.stack([xp.broadcast_to(v, shape) for v in field], -1) for field in zip(*groups, strict=True)))


def pool(groups: Spread) -> tuple[Spread, Array]:
    """All the stacked groups as one sample, and the root mean square within groups."""
    if groups.n.shape[-1] == 1:
        return Spread(*(field[..., 0] for field in groups)), groups.rms[..., 0]
    n = groups.n.sum(-1)
    shares = groups.n / n[..., None]
    mean = groups.mean[..., 0] + (shares * groups.mean_from(groups.mean[..., :1])).sum(-1)
    within, between = root_mean_square(groups.rms, shares), root_mean_square(groups.mean_from(mean[..., None]), shares)
    rms = namespace(groups).hypot(within, between)
    return Spread(n, mean, rms, groups.lowest.min(-1), groups.highest.max(-1)), within


def refuse(faulty: Array, message: str) -> None:
    """Raise if any concrete data set is faulty. Traced ones must come back as NaN: see `spoiled`."""
    if not is_traced(faulty) and np.any(faulty):
        where = f" (data set {tuple(np.argwhere(faulty)[0].tolist())} of the batch)" if np.ndim(faulty) else ""
        raise ValueError(message + where)


def spoiled(values: PyTree, faulty: Array) -> PyTree:
    """NaN in the data sets that a trace could not `refuse`. Each leaf is one axis longer than `faulty`."""
    if not is_traced(faulty):
        return values
    return jax.tree.map(lambda leaf: jax.numpy.where(faulty[..., None], np.nan, leaf), values)


def is_constant(rms: Array, magnitude: Array) -> Array:
    """Whether a spread is no more than the rounding of numbers of this magnitude."""
    return rms <= _ROUNDING * magnitude
