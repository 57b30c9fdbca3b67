"""The alternative's parameters given the data, under its integral prior."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from ipjax import inference, quality
from ipjax.announcements import warn
from ipjax.core.capabilities import DataPosterior
from ipjax.core.constraint import Constraint
from ipjax.core.problem import Problem, SolvedProblem
from ipjax.estimators.averages import Idle
from ipjax.numerics.packing import take
from ipjax.numerics.tracing import PyTree, concretely, is_traced
from ipjax.options import Options
from ipjax.run import adaptive, draws
from ipjax.run.batch import Static
from ipjax.run.job import Rows


class Interval(NamedTuple):
    """A posterior mean, with its Monte Carlo standard error, and an equal-tailed credible interval."""

    mean: float
    se: float
    low: float
    high: float
    level: float
    limits_se: float  # the larger of the two limits' standard errors

    def __str__(self) -> str:
        digits = max(0, 2 - int(np.floor(np.log10(self.high - self.low)))) if self.high > self.low else 3
        mean, low, high = (
            np.format_float_positional(v, digits, unique=False, trim="-") for v in (self.mean, self.low, self.high)
        )
        interval = f"{100 * self.level:g}% credible interval {low} to {high}"
        return f"posterior mean {mean} (standard error {self.se:.1g}), {interval}"


class Posterior(NamedTuple):
    """Weighted draws by name, each of shape (replicates, points). The weights sum to 1."""

    draws: dict[str, np.ndarray]
    weights: np.ndarray

    def summary(self, quantity: str | np.ndarray, level: float = 0.95) -> Interval:
        """Of a parameter, or of any array computed from the draws."""
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, not {level}")
        if isinstance(quantity, str) and quantity not in self.draws:
            raise ValueError(f"there is no parameter {quantity!r}; there are {', '.join(self.draws)}")
        values, weights = self.draws[quantity] if isinstance(quantity, str) else quantity, self.weights
        tails = np.array([1 - level, 1 + level]) / 2

        def quantiles(at: np.ndarray) -> np.ndarray:
            return np.quantile(values.ravel(), np.clip(at, 0, 1), weights=weights.ravel(), method="inverted_cdf")

        def error(centred: np.ndarray) -> np.ndarray:
            return quality.spread_se(len(weights) * (weights * centred).sum(-1))

        mean, limits = (weights * values).sum(), quantiles(tails)
        slack = error((values <= limits[:, None, None]) - tails[:, None, None])
        limits_se = np.ptp(quantiles(np.stack([tails - 2 * slack, tails + 2 * slack])), axis=0).max() / 4
        return Interval(
            float(mean), float(error(values - mean)), float(limits[0]), float(limits[1]), level, float(limits_se)
        )


def posterior(problem: Problem, data: Any, constraint: Constraint | None = None, *, key: Any = None) -> Posterior:
    """Draws for one data set and one constraint set."""
    task = inference.Task.of(inference.Request(problem, data, constraint, Options(key=key, target_se=0.01)))
    if shape := task.inputs.shape:
        raise ValueError(f"a posterior needs one data set and one constraint set, not a batch of shape {shape}")
    if is_traced(task.inputs):
        raise ValueError("posterior draws are not available under jit, vmap or grad")
    if not problem.pair.both_have(DataPosterior):
        raise ValueError("a model from plain functions has no weighted posterior; use model_from_density for that")
    if task.why_not_recurrent is not None:
        raise ValueError(
            f"the chain has no stationary law in this set, so there is no posterior; {task.why_not_recurrent}"
        )
    if isinstance(problem, SolvedProblem):
        named, log_weights = problem.solved_posterior(task.observed, task.inputs.constraint, task.inputs.keys)
        return _weighted(named, log_weights)
    with concretely(), task.running(task.job(task.inputs)) as (run, rows):
        static, row = Static(run.estimator, rows.layout, None), rows.matrix[0].astype(run.dtype)
        theta, log_weights = draws.posterior(static, row, take(rows.arrays, 0), _prior(run, rows), rows.keys[0])

    theta = jax.tree.map(lambda leaf: np.asarray(leaf, float), theta).in_frame(task.observed.frame.inverse())
    if task.observed.order is not None:
        theta = theta._replace(loc=theta.loc[np.argsort(task.observed.order)])
    return _weighted(problem.pair.alternative.parameters(theta), log_weights)


def _weighted(named: dict[str, np.ndarray], log_weights: np.ndarray) -> Posterior:
    weights = np.exp(np.asarray(log_weights, float) - np.asarray(log_weights).max())
    if not weights.sum() ** 2 / (weights**2).sum() >= quality.LEAST_ESS:
        warn(
            "the posterior is unreliable: a few draws carry it; try a box nearer to the data", quality.UnreliableWarning
        )
    return Posterior(named, weights / weights.sum())


def _prior(run: adaptive.Run, rows: Rows) -> PyTree:
    """As `draws.posterior` takes it."""
    if run.estimator.sees_data:
        idle = dataclasses.replace(run, estimator=Idle(**dataclasses.asdict(run.estimator)))
        _, _, stage = adaptive.Group(idle, rows).settled()
        return stage.state.value.theta0
    if not run.estimator.simulates:
        return None
    group = adaptive.Group(run, rows)
    _, plan = adaptive.pursue(group)
    return group.simulate(plan)[0].summary.value
