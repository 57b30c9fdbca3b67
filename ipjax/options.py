"""The keywords that every estimating call shares, checked in one place."""

import contextlib
import dataclasses
import math
import numbers
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.estimators.goal import Goal
from ipjax.numerics.tracing import Array, as_finite, concretely, is_traced, whole_number
from ipjax.run import budget

SMALLEST_SE = 1e-5


def key_data(key: Any, *, batch: bool = False) -> Array:
    """Two 32-bit words along a last axis, from a JAX key of either style or an integer seed."""
    if key is None or (isinstance(key, numbers.Integral) and not isinstance(key, bool)):
        return np.array(divmod(int(key or 0) % 2**64, 2**32), np.uint32)
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        with contextlib.nullcontext() if is_traced(key) else concretely():
            words = jax.random.key_data(key)
            if words.shape[-1] != 2:
                words = jax.vmap(lambda one: jax.random.bits(one, (2,), jnp.uint32))(key.ravel()).reshape(*key.shape, 2)
    elif getattr(key, "shape", ())[-1:] == (2,) and key.dtype == np.uint32:
        words = key
    else:
        raise TypeError(f"key must be a JAX PRNG key, such as jax.random.key(1), or an integer seed, not {key!r}")
    if words.ndim > 1 and not batch:
        raise ValueError(f"here key must be a single key, not a batch of shape {words.shape[:-1]}")
    return words if is_traced(words) else np.asarray(words)


def as_threshold(threshold: float) -> float:
    if not 1 <= threshold < math.inf:
        raise ValueError(f"threshold must be a Bayes factor of at least 1, not {threshold}")
    return float(threshold)


@dataclasses.dataclass(frozen=True)
class Options:
    key: Any = None
    target_se: float | None = None
    chains: int | None = None
    steps: int | None = None
    estimator: str = "auto"
    progress: bool | None = None
    checkpoint: str | os.PathLike | None = None

    @staticmethod
    def of(keywords: dict[str, Any]) -> "Options":
        known = [field.name for field in dataclasses.fields(Options)]
        for name in keywords.keys() - known:
            raise TypeError(f"unknown keyword {name!r}; the keywords are {', '.join(known)}")
        return Options(**keywords)

    def goal(self) -> Goal:
        if (self.chains is None) != (self.steps is None):
            raise ValueError("chains= and steps= fix the work together: give both, or neither")
        if self.chains is not None:
            if self.target_se is not None:
                raise ValueError("give either target_se, or chains and steps, not both")
            chains, steps = (
                whole_number(self.chains, "chains", 2, budget.MOST_CHAINS),
                whole_number(self.steps, "steps", 2, budget.MOST_STEPS),
            )
            if chains * steps > budget.MOST_TRANSITIONS:
                raise ValueError(f"chains times steps must be at most {budget.MOST_TRANSITIONS:.0e}")
            return Goal(chains=chains, steps=steps)
        if self.target_se is None:
            return Goal()
        target = as_finite(self.target_se, "target_se", positive=True)
        if is_traced(target) or np.ndim(target) or target < SMALLEST_SE:
            raise ValueError(f"target_se must be one plain number of at least {SMALLEST_SE:g}")
        return Goal(float(target), insist=True)
