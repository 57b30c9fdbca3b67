"""The one pipeline: standardise, simulate, compress, evaluate."""

import contextlib
import os
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

from ipjax import quality
from ipjax.constraints import Box, Constraint
from ipjax.data import Summary
from ipjax.estimators import budget, surrogate, traced
from ipjax.estimators import job as jobs
from ipjax.estimators.adaptive import Rows, Run
from ipjax.estimators.diagnostics import Estimate, Outcome
from ipjax.estimators.row import Direction
from ipjax.estimators.simulation import Store
from ipjax.estimators.stages import Estimator
from ipjax.models.problem import Problem
from ipjax.models.protocol import Observed
from ipjax.numerics import tracing
from ipjax.numerics.packing import pack
from ipjax.numerics.tracing import Array, is_traced, namespace
from ipjax.options import Options, key_data
from ipjax.progress import Progress
from ipjax.results import Result

# Under the default box one standardised prior serves every t-test, so recent ones are kept. A stage depends only on
# its name, so what was called before never changes an answer.
_RECENT = Store()


class Request(NamedTuple):
    problem: Problem
    data: Any
    constraint: Constraint | None
    options: Options
    direction: Direction | None = None
    store: Store | None = None
    least_steps: int = 0


def bayes_factor(problem: Problem, data: Any, constraint: Constraint | None = None, **keywords: Any) -> Result:
    """The Bayes factor of the alternative against the null, under their integral priors.

    Args:
        problem: from `ipjax.problems`.
        data: observations along the last axis or a `Summary`; for groups, a list of these. Other axes are a batch.
        constraint: the set of training samples; by default, the problem's own. Its batch broadcasts with the data's.
        key: a JAX key or an integer seed. The default is fixed, so the same call gives the same answer.
        target_se: a standard error of log BF10 that must be reached. By default, 0.002 within a few seconds.
        chains, steps: fix the work instead, with plain chains. The first quarter of the steps is burn-in.
        estimator: "auto", "two-sided", "rao-blackwell", or the papers' "ergodic".
        progress: show a bar. By default, one appears in a terminal or a notebook after two seconds.
        checkpoint: a folder in which the run saves its state, and from which it resumes.

    Under `jit`, `vmap` and `grad` the work is fixed in advance, and nothing warns: read `reliable`.
    """
    result, _ = solve(Request(problem, data, constraint, Options.of(keywords)))
    announce(result)
    return result


def solve(request: Request) -> tuple[Result, Estimate | None]:
    """The result, and the derivative if one is asked for."""
    problem, options = request.problem, request.options
    if not isinstance(problem, Problem):
        raise TypeError(f"the problem must come from ipjax.problems, as normal_mean(0.0) does, not {problem!r}")
    goal, key = options.goal()._replace(least_steps=request.least_steps), key_data(options.key)
    observed = problem.observe(request.data)
    constraint = problem.complete(request.constraint, observed)
    estimator = options.estimator_for(problem, constraint)
    if is_traced(problem, observed, constraint, key):
        outcome = _solve_traced(request, estimator, goal, key)
    else:
        if request.constraint is not None:
            _warn_outside(observed, constraint)
        with jax.core.eval_context():
            outcome = _solve_concrete(request, observed, constraint, estimator, goal, key)

    (log_bf10, deviations, _), se, checks = outcome.log_ratio, outcome.log_ratio.se, outcome.diagnostics
    xp, remedy = namespace(log_bf10), None if estimator == "exact" else problem.remedy(constraint)
    reliable = xp.isfinite(log_bf10) & (se <= quality.LARGEST_SE) & checks.settled & checks.well_weighted
    n = xp.broadcast_to(observed.spread.n, log_bf10.shape)[()]
    fields = log_bf10, se, reliable & (remedy is None), checks, outcome.effort, deviations, n, constraint, key
    return Result(*fields, estimator, problem.describe(), remedy), outcome.slope


def _tolerance(estimator: Estimator, goal: budget.Goal) -> float:
    """For the quadrature of the data's default marginals."""
    return 1e-6 if estimator == "exact" else goal.se / 10


def _completed(job: jobs.Job, outcome: Outcome | None) -> Outcome:
    """Add the large term to the simulated correction, if there is one, and restore the batch's shape."""
    xp = namespace(job.log_default_bf, job.error, outcome)
    if outcome is None:
        zero = np.zeros(len(job.data_set))
        checks = quality.Diagnostics(zero + 1, zero, zero + np.inf, zero, zero + np.inf, zero)
        outcome = Outcome(Estimate(zero, zero[:, None], zero), None, checks, quality.Effort(zero, zero, zero, zero))
    value, deviations, error = outcome.log_ratio
    outcome = outcome._replace(log_ratio=Estimate(job.log_default_bf + value, deviations, xp.hypot(error, job.error)))
    return jax.tree.map(lambda leaf: leaf.reshape(job.shape + leaf.shape[1:])[()], outcome)


def _solve_concrete(
    request: Request, observed: Observed, constraint: Constraint, estimator: Estimator, goal: budget.Goal, key: Array
) -> Outcome:
    problem, options = request.problem, request.options
    job = jobs.standardise(problem, observed, constraint, estimator, _tolerance(estimator, goal))
    if estimator == "exact":
        return _completed(job, None)
    jobs.check_width(job)
    splits = estimator == "two-sided" and goal.steps is None
    depths = job.depths() if splits else np.zeros(len(job.data_set))
    rows = Rows(*pack(job.rows), *pack(job.kernels), depths, job.bulk, job.data_set)
    method, store = budget.method_for(estimator, problem.pair, goal), request.store or _RECENT
    with jax.enable_x64(jax.config.jax_enable_x64 or jobs.needs_float64(job, estimator)):
        if options.checkpoint is not None:
            from ipjax.checkpoints import Checkpoints

            store = Checkpoints(options.checkpoint, (method, goal, request.direction, key), rows)
        with contextlib.closing(Progress(options.progress)) as progress:
            run = Run(method, goal, key, request.direction, problem.remedy(constraint) is None, store, progress)
            return _completed(job, surrogate.estimate(run, rows))


def _solve_traced(request: Request, estimator: Estimator, goal: budget.Goal, key: Array) -> Outcome:
    if request.options.checkpoint is not None:
        raise ValueError("checkpoint= cannot be used under jit, vmap or grad")

    def run(inputs: tuple[Problem, Any, Constraint | None, Array]) -> Outcome:
        problem, data, constraint, key = inputs
        observed = problem.observe(data)
        constraint = problem.complete(constraint, observed)
        job = jobs.standardise(problem, observed, constraint, estimator, _tolerance(estimator, goal))
        outcome = None
        if estimator != "exact":
            depth = job.depths().max() if estimator == "two-sided" and goal.steps is None else np.float64(0)
            if is_traced(depth):
                depth = jax.lax.stop_gradient(depth)
                depth = tracing.largest_in_batch(jax.numpy.where(depth < 80, depth, 0))  # one bad row must not rule
            method = budget.method_for(estimator, problem.pair, goal)
            outcome = traced.estimate(method, goal, job.kernels, depth, job.rows, job.bulk, job.data_set, key)
        outcome = jax.tree.map(lambda leaf: jax.numpy.asarray(leaf, float), _completed(job, outcome))
        value, frozen = outcome.log_ratio.value, jax.lax.stop_gradient(outcome)
        deviations = jax.numpy.moveaxis(frozen.log_ratio.deviations, -1, 0)
        return frozen._replace(log_ratio=Estimate(value, deviations, frozen.log_ratio.error))

    def ranks(part: Any) -> Any:
        return jax.tree.map(lambda _: 0, part) if isinstance(part, Summary) else min(np.ndim(part), 1)

    inputs = request.problem, request.data, request.constraint, key
    data_ranks = jax.tree.map(ranks, request.data, is_leaf=lambda part: isinstance(part, Summary))
    scalar = jax.tree.map(lambda _: 0, inputs)
    outcome = tracing.forward_mode(run, inputs, (scalar[0], data_ranks, *scalar[2:]))
    deviations = jax.numpy.moveaxis(outcome.log_ratio.deviations, 0, -1)
    return outcome._replace(log_ratio=outcome.log_ratio._replace(deviations=deviations))


def _warn(message: str, category: type[Warning]) -> None:
    """Attributed to the first caller outside this package."""
    import inspect

    package, frame, level = os.path.dirname(__file__), inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def _warn_outside(observed: Observed, constraint: Constraint) -> None:
    if isinstance(constraint, Box):
        reach = np.maximum(observed.spread.highest - constraint.center, constraint.center - observed.spread.lowest)
        outside = reach > constraint.b * (1 + 1e-12)
        if outside.any():
            which = f" in {outside.sum()} of {outside.size} rows" if outside.ndim else ""
            enough = np.broadcast_to(reach, outside.shape)[outside].max()
            _warn(
                f"the box leaves out observations{which}; b = {enough:.6g} would hold them", quality.OutsideBoxWarning
            )


def announce(result: Result) -> None:
    """Warn of unreliable rows, with the first one's cause."""
    if not is_traced(result.reliable) and not result.reliable.all():
        subject, first = "the Bayes factor is unreliable", result
        if result.shape:
            index = tuple(np.argwhere(~result.reliable)[0].tolist())
            subject = f"{(~result.reliable).sum()} of {result.reliable.size} Bayes factors are unreliable; at {index}"
            first = result[index]
        _warn(f"{subject}: {'; '.join(first.complaints())}", quality.UnreliableWarning)
