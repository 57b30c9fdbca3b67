"""Data as users give them, checked and reduced in float64."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ipjax.numerics.modules import Module
from ipjax.numerics.tracing import Array, PyTree, as_real, common_shape, is_traced, namespace

MOST_OBSERVATIONS = 10**12
_NEGLIGIBLE = 1e-12  # of the spread: it moves no t statistic of 1e12 values by more than 1e-6
_ROUNDING = 2 * np.finfo(float).eps


class Summary(Module):
    """A sample by its sufficient statistics. Arrays are a batch of samples.

    Args:
        n: the number of observations.
        mean: their mean.
        sd: their standard deviation, with n - 1. Some problems need none.

    >>> print(ipjax.ttest(ipjax.Summary(n=15, mean=20.9, sd=37.7)).n)
    15.0
    """

    n: Array
    mean: Array
    sd: Array  # or None

    def __init__(self, n: Any, mean: Any, sd: Any = None) -> None:
        self.n, self.mean = as_real(n, "n"), as_real(mean, "the mean")
        sd = None if sd is None else as_real(sd, "sd")
        shape = batch_shape(n=np.shape(self.n), mean=np.shape(self.mean), sd=np.shape(sd))
        if sd is not None and not is_traced(self.n, sd) and np.any(self.n == 1):
            sd = np.where(self.n == 1, 0, sd)[()]  # libraries give NaN as the sd of a single value
        self.sd = sd
        if not shape:
            self.check()

    def check(self) -> None:
        """A batch is checked where it is used, so that a faulty row spoils only itself."""
        xp, n = namespace(self), self.n
        whole = (n >= 1) & (n <= float(MOST_OBSERVATIONS)) & (xp.floor(n) == n)
        refuse(~whole, f"n must be positive, a whole number, and at most {MOST_OBSERVATIONS:.0e}")
        refuse(~xp.isfinite(self.mean), "the mean must be finite")
        if self.sd is not None:
            refuse(~xp.isfinite(self.sd), "sd must be finite")
            refuse(self.sd < 0, "sd must not be negative")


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


@functools.lru_cache(maxsize=256)  # a call asks many times, and NumPy takes microseconds over each
def batch_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values()) if any(shapes.values()) else ()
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
    if is_traced(values) or not np.isfinite(values).all():
        xp = namespace(values)
        for kind, found in ("missing values (NaN)", xp.isnan(values)), ("infinite values", xp.isinf(values)):
            where = f", the first at index {found.argmax()}" if xp is np and values.ndim == 1 else ""
            refuse(found.any(-1), f"the data hold {kind}{where}")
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
        if is_traced(data) or any(map(np.ndim, jax.tree.leaves(data))):
            data.check()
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
        data.check()
        return data
    spread = spread_of(data)
    return Summary(spread.n, spread.mean, spread.rms * np.sqrt(spread.n / max(spread.n - 1, 1)))


def stack_groups(groups: list[Spread]) -> Spread:
    """The groups' statistics side by side, along a last axis."""
    shapes = {f"group {i}": common_shape(group) for i, group in enumerate(groups)}
    shape = batch_shape(**shapes)

    def stacked(*values: Array) -> Array:
        xp = namespace(values)  # so that a trace still knows the counts
        if not shape:
            return xp.asarray(values)
        spread = [xp.broadcast_to(value, shape) for value in values]
        return spread[0][..., None] if len(spread) == 1 else xp.stack(spread, -1)  # a view, since a batch may be huge

    return Spread(*map(stacked, *groups))


def pool(groups: Spread) -> tuple[Spread, Array]:
    """All the stacked groups as one sample, and the root mean square within groups."""
    if groups.n.shape[-1] == 1:
        return Spread(*(field[..., 0] for field in groups)), groups.rms[..., 0]
    n = groups.n.sum(-1)
    shares = groups.n / n[..., None]
    mean = groups.mean[..., 0] + (shares * groups.mean_from(groups.mean[..., :1])).sum(-1)
    within, between = root_mean_square(groups.rms, shares), root_mean_square(groups.mean_from(mean[..., None]), shares)
    rms = namespace(groups).hypot(within, between)
    remainder = _unless_negligible((shares * groups.mean_from(mean[..., None])).sum(-1), within)
    return Spread(n, mean, rms, groups.lowest.min(-1), groups.highest.max(-1), remainder), within


class Faults:
    """Why some rows of a batch have no answer. One row's fault must not cost the others theirs."""

    def __init__(self) -> None:
        self.masks: dict[str, Array] = {}

    @property
    def messages(self) -> tuple[str, ...]:
        return tuple(self.masks)

    def note(self, faulty: Array, message: str) -> None:
        self.masks[message] = self.masks.get(message, False) | faulty

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Here `refuse` notes a fault instead of raising, unless it is known to be every row's."""
        token = _COLLECTING.set(self)
        try:
            yield
        finally:
            _COLLECTING.reset(token)

    @contextlib.contextmanager
    def part(self, shape: tuple[int, ...], index: tuple) -> Iterator["Faults"]:
        """Those of a slice of the batch. What is noted there is noted here too."""
        own = Faults()
        own.masks = {message: np.broadcast_to(mask, shape)[index] for message, mask in self.masks.items()}
        yield own
        for message, mask in own.masks.items():
            whole = np.zeros(shape, bool)
            whole[index] = mask
            self.note(whole, message)

    def codes(self, shape: tuple[int, ...]) -> Array:
        """For each row, the place of its first fault among the `messages`, counted from 1; 0 for none."""
        codes = np.zeros(shape, np.int8)
        for code, mask in reversed(list(enumerate(self.masks.values(), 1))):
            codes = namespace(mask, codes).where(mask, np.int8(code), codes)
        return codes[()]

    def voided(self, values: PyTree, codes: Array) -> PyTree:
        """NaN in the faulty rows."""
        if not self.masks:
            return values
        return jax.tree.map(lambda leaf: namespace(leaf, codes).where(codes > 0, np.nan, leaf)[()], values)


_COLLECTING: contextvars.ContextVar[Faults | None] = contextvars.ContextVar("faults", default=None)


def refuse(faulty: Array, message: str) -> None:
    """Raise for faulty data or, where `Faults` are being collected, spoil only the faulty rows."""
    faults, traced = _COLLECTING.get(), is_traced(faulty)
    if faults is not None and (traced or (np.ndim(faulty) and np.count_nonzero(faulty))):
        faults.note(faulty, message)
    elif not traced and np.count_nonzero(faulty):
        where = f" (data set {tuple(np.argwhere(faulty)[0].tolist())} of the batch)" if np.ndim(faulty) else ""
        raise ValueError(message + where)


def is_constant(rms: Array, magnitude: Array) -> Array:
    """Whether a spread is no more than the rounding of numbers of this magnitude."""
    return rms <= _ROUNDING * magnitude
