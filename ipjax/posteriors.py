"""The alternative's parameters given the data, under its integral prior."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from ipjax import inference, quality
from ipjax.announcements import warn
from ipjax.core.capabilities import DataPosterior
from ipjax.core.constraint import Constraint
from ipjax.core.covariates import TransitionDensity
from ipjax.core.problem import Problem, SolvedProblem
from ipjax.estimators.averages import Idle
from ipjax.numerics.packing import as_rows, take
from ipjax.numerics.tracing import Array, PyTree, concretely, is_traced
from ipjax.options import Options
from ipjax.run import adaptive, draws
from ipjax.run.batch import Static
from ipjax.run.job import Rows


class Interval(NamedTuple):
    """A posterior mean, with its Monte Carlo standard error, and an equal-tailed credible interval.

    For a batch, every field but `level` is an array of the batch's shape.
    """

    mean: Array
    se: Array
    low: Array
    high: Array
    level: float
    limits_se: Array  # the larger of the two limits' standard errors

    def in_words(self) -> tuple[str, str]:
        """The mean and the interval, to three digits of the interval's width."""
        digits = max(0, 2 - int(np.floor(np.log10(self.high - self.low)))) if self.high > self.low else 3
        mean, low, high = (
            np.format_float_positional(v, digits, unique=False, trim="-") for v in (self.mean, self.low, self.high)
        )
        return mean, f"{100 * self.level:g}% credible interval {low} to {high}"

    def __str__(self) -> str:
        if np.ndim(self.mean):
            return repr(self)
        mean, interval = self.in_words()
        return f"posterior mean {mean} (standard error {self.se:.1g}), {interval}"


class Posterior(NamedTuple):
    """Weighted draws of the alternative's parameters, from `ipjax.posterior` or a test's `posterior()`.

    Attributes:
        draws: by name, each of shape (replicates, points).
        weights: of the same shape. They sum to 1.

    >>> found = ipjax.ttest([0.9, 1.7, -0.4, 2.2, 1.1, 0.3, 1.6, 0.8]).posterior()
    >>> print(f"{found.weights[found.draws['mu'] > 1].sum():.1f}")
    0.4
    """

    draws: dict[str, np.ndarray]
    weights: np.ndarray

    def summary(self, quantity: str | np.ndarray, level: float = 0.95) -> Interval:
        """The posterior mean and credible interval.

        Args:
            quantity: a parameter's name, or any array computed from the draws.
            level: the interval's probability.

        >>> found = ipjax.ttest([0.9, 1.7, -0.4, 2.2, 1.1, 0.3, 1.6, 0.8]).posterior()
        >>> print(f"{found.summary(found.draws['sigma'] ** 2, level=0.9).low:.1f}")
        0.4
        """
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, not {level}")
        if isinstance(quantity, str) and quantity not in self.draws:
            raise ValueError(f"there is no parameter {quantity!r}; there are {', '.join(self.draws)}")
        values, weights = self.draws[quantity] if isinstance(quantity, str) else quantity, self.weights
        tails, order = np.array([1 - level, 1 + level]) / 2, np.argsort(values, axis=None)
        cumulative = np.cumsum(weights.ravel()[order])

        def quantiles(at: np.ndarray) -> np.ndarray:
            return values.ravel()[order.take(np.searchsorted(cumulative, at), mode="clip")]

        def error(centred: np.ndarray) -> np.ndarray:
            return quality.spread_se(len(weights) * (weights * centred).sum(-1))

        mean, limits = (weights * values).sum(), quantiles(tails)
        slack = error((values <= limits[:, None, None]) - tails[:, None, None])
        limits_se = (quantiles(tails + 2 * slack) - quantiles(tails - 2 * slack)).max() / 4
        return Interval(
            float(mean), float(error(values - mean)), float(limits[0]), float(limits[1]), level, float(limits_se)
        )


def posterior(problem: Problem, data: Any, constraint: Constraint | None = None, *, key: Any = None) -> Posterior:
    """Weighted draws of the alternative's parameters given one data set, under its integral prior.

    Args:
        problem, data, constraint, key: as in `bayes_factor`, with no batch.

    >>> found = ipjax.posterior(ipjax.problems.normal_mean(0.0), [0.9, 1.7, -0.4, 2.2, 1.1, 0.3, 1.6, 0.8])
    >>> print(f"{found.summary('mu').mean:.1f}")
    0.9
    """
    task = _task(problem, data, constraint, key)
    if shape := task.inputs.shape:
        raise ValueError(f"a posterior needs one data set and one constraint set, not a batch of shape {shape}")
    if isinstance(problem, SolvedProblem):
        return _weighted(*problem.solved_posterior(task.observed, task.inputs.constraint, task.inputs.keys))
    return _drawn(task, draws.posterior)[0]


def brief_posteriors(problem: Problem, data: Any, constraint: Constraint, key: Any) -> list[Posterior]:
    """One for each row of a batch with no faulty row. Each has fewer draws, and so larger errors, than `posterior`."""
    return _drawn(_task(problem, data, constraint, key), draws.brief_posterior)


def _task(problem: Problem, data: Any, constraint: Constraint | None, key: Any) -> inference.Task:
    task = inference.Task.of(inference.Request(problem, data, constraint, Options(key=key, target_se=0.01)))
    if is_traced(task.inputs):
        raise ValueError("posterior draws are not available under jit, vmap or grad")
    if not (isinstance(problem, SolvedProblem) or any(map(problem.pair.both_have, (DataPosterior, TransitionDensity)))):
        raise ValueError(
            "a model from plain functions has no weighted posterior; use model_from_density for that or, with "
            "covariates, give log_posterior"
        )
    if task.why_not_recurrent is not None:
        raise ValueError(
            f"the chain has no stationary law in this set, so there is no posterior; {task.why_not_recurrent}"
        )
    return task


def _drawn(task: inference.Task, draw: Callable[..., PyTree]) -> list[Posterior]:
    shape, found = task.inputs.shape, []
    frames, orders = as_rows(task.observed.frame, shape), as_rows(task.observed.order, shape, event_rank=1)
    with concretely(), task.running(task.job(task.inputs)) as (run, rows):
        static, priors = Static(run.estimator, rows.layout, None), {}
        # Rows that share a chain, and need it to the same depth, share its table.
        depths = np.broadcast_to(run.estimator.depth(rows.kernel.pair, rows.shortfalls), len(rows.matrix))
        for place, (chain, depth) in enumerate(zip(rows.chains(), depths, strict=True)):
            own, name = rows.take(np.array([place])), place if run.estimator.sees_data else (chain.tobytes(), depth)
            if run.estimator.keeps_draws:
                theta, log_weights = draws.kept(adaptive.Group(run, own))
            else:
                if name not in priors:
                    priors[name] = _prior(run, own)
                arrays = take(own.arrays, own.data_set[0])
                theta, log_weights = draw(static, own.matrix[0].astype(run.dtype), arrays, priors[name], own.keys[0])
            theta = jax.tree.map(lambda leaf: np.asarray(leaf, float), theta).in_frame(take(frames, place).inverse())
            if orders is not None:
                theta = theta._replace(loc=theta.loc[np.argsort(orders[place])])
            found.append(_weighted(task.inputs.problem.pair.alternative.parameters(theta), log_weights))
    return found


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
