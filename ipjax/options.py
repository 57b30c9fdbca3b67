"""The keywords that every estimating call shares, checked in one place."""

import dataclasses
import math
import numbers
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core.constraint import Constraint
from ipjax.core.problem import Problem, SolvedProblem
from ipjax.core.values import Observed
from ipjax.estimators import splitting
from ipjax.estimators.method import Estimator
from ipjax.numerics.tracing import Array, as_finite, is_traced, whole_number
from ipjax.run import budget
from ipjax.run.budget import Goal

SMALLEST_SE = 1e-5
_CHOICES = "auto", "two-sided", "bridge", "rao-blackwell", "ergodic"


def key_data(key: Any) -> Array:
    """Two 32-bit words, from a JAX key of either style or an integer seed."""
    if key is None or (isinstance(key, numbers.Integral) and not isinstance(key, bool)):
        return np.array(divmod(int(key or 0) % 2**64, 2**32), np.uint32)
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        if key.shape:
            raise ValueError(f"key must be a single key, not a batch of shape {key.shape}; use jax.vmap for many")
        if is_traced(key):
            words = jax.random.key_data(key)
            return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)
        with jax.core.eval_context():
            words = jax.random.key_data(key)
            return np.asarray(words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32))
    if getattr(key, "shape", None) == (2,) and key.dtype == np.uint32:
        return key if is_traced(key) else np.asarray(key)
    raise TypeError(f"key must be a JAX PRNG key, such as jax.random.key(1), or an integer seed, not {key!r}")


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

    def estimator_for(self, problem: Problem, constraint: Constraint, observed: Observed | None = None) -> Estimator:
        if self.estimator not in _CHOICES:
            raise ValueError(f"estimator must be one of {', '.join(_CHOICES)}, not {self.estimator!r}")
        settles = problem.remedy(constraint) is None
        tabulates = settles and problem.pair.chart is not None and constraint.has_null_mass
        if self.estimator == "two-sided" and not tabulates:
            raise ValueError("the two-sided estimator needs a null with a free scale, and a chain that settles")
        served = [name for name in problem.pair.estimators if constraint.has_mass or name != "bridge"]
        if self.estimator not in ("auto", "two-sided", *served):
            raise ValueError(f"these models do not offer what the {self.estimator} estimator needs; use {served[0]}")
        if self.estimator != "auto":
            return self.estimator  # type: ignore[return-value]
        if self.chains is None and observed is not None and isinstance(problem, SolvedProblem):
            return "solved"
        if self.chains is None and problem.exact is not None and not constraint.bounded:
            return "exact"
        if self.chains is None and problem.reciprocal and settles and constraint.has_mass:
            return "closed-form"
        if tabulates and self.chains is None and observed is not None:
            tabulates = splitting.reaches(problem.pair, constraint, observed.spread)
        return "two-sided" if tabulates else served[0]  # type: ignore[return-value]
