"""Intervals, and their maps to the real line."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ipjax.numerics import special
from ipjax.numerics.tracing import Array, namespace


class Range(NamedTuple):
    low: float
    high: float

    @staticmethod
    def of(bounds: object, name: str) -> "Range":
        try:
            low, high = bounds  # type: ignore[misc]
            found = Range(-math.inf if low is None else float(low), math.inf if high is None else float(high))  # type: ignore[has-type]
        except (TypeError, ValueError):
            raise ValueError(
                f"{name} must be an interval (low, high), with None for no bound, not {bounds!r}"
            ) from None
        if not found.low < found.high:
            raise ValueError(f"{name} must be an interval with low < high, not {bounds!r}")
        return found

    @property
    def whole(self) -> bool:
        return math.isinf(self.low) and math.isinf(self.high)

    def natural(self, t: Array) -> tuple[Array, Array]:
        """The value at a point of the real line, and the log of its derivative."""
        if self.whole:
            return t, jnp.zeros_like(t)
        if math.isinf(self.high):
            return self.low + jnp.exp(t), t
        if math.isinf(self.low):
            return self.high - jnp.exp(-t), -t
        width = self.high - self.low
        return self.low + width * jax.nn.sigmoid(t), math.log(width) + special.logistic_log_density(t)

    def unbounded(self, value: Array) -> Array:
        """The inverse of `natural`: the log or the logit."""
        log = namespace(value).log
        above = 0 if math.isinf(self.low) else log(value - self.low)
        below = 0 if math.isinf(self.high) else log(self.high - value)
        return value if self.whole else above - below

    def within(self, value: Array) -> Array:
        """`unbounded`, from no nearer to a bound than floating point tells apart from it."""
        limits = jnp.finfo(value.dtype)
        low, high = (
            end + side * (4 * limits.eps * abs(end) + limits.tiny**0.4) if math.isfinite(end) else end
            for end, side in zip(self, (1, -1), strict=True)
        )
        return self.unbounded(jnp.clip(value, low, high))


REAL_LINE = Range(-math.inf, math.inf)
