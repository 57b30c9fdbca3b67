"""The one pipeline: standardise, simulate, compress, evaluate."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax import quality
from ipjax.announcements import announce, warn_outside, warn_short
from ipjax.core.constraint import Constraint
from ipjax.core.problem import Problem, SolvedProblem, as_problem
from ipjax.core.values import Observed
from ipjax.data import Summary
from ipjax.estimators import transfer
from ipjax.estimators.diagnostics import Estimate, Outcome
from ipjax.estimators.method import CHAINLESS, Estimator, Method
from ipjax.estimators.row import Direction
from ipjax.numerics import tracing
from ipjax.numerics.packing import pack
from ipjax.numerics.tracing import Array, PyTree, is_traced, namespace
from ipjax.options import Options, key_data
from ipjax.progress import Progress
from ipjax.results import Result
from ipjax.run import budget, limits, surrogate, traced
from ipjax.run import job as jobs
from ipjax.run.checkpoints import Checkpoints
from ipjax.run.groups import Rows, Run
from ipjax.run.simulation import Store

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
    prior: PyTree = None  # a table with its diagnostics, for a traced call to use in place of a chain


class Task(NamedTuple):
    """A request, checked and with its defaults filled in."""

    request: Request
    observed: Observed
    constraint: Constraint
    estimator: Estimator
    goal: budget.Goal
    key: Array

    @staticmethod
    def of(request: Request) -> "Task":
        problem, options = as_problem(request.problem), request.options
        goal, key = options.goal()._replace(least_steps=request.least_steps), key_data(options.key)
        observed = problem.observe(request.data)
        constraint = problem.complete(request.constraint, observed)
        constraint.check(problem.pair.null.size)
        request = request._replace(problem=problem.as_of_now(observed))
        return Task(request, observed, constraint, options.estimator_for(problem, constraint, observed), goal, key)

    @property
    def traced(self) -> bool:
        return is_traced(self.request.problem, self.observed, self.constraint, self.key)

    @property
    def remedy(self) -> str | None:
        return None if self.estimator == "exact" else self.request.problem.remedy(self.constraint)

    def underivable(self) -> str | None:
        cause = None if self.estimator in CHAINLESS else self.request.problem.jumps(self.constraint, self.observed)
        return cause and f"this estimate cannot be differentiated: {cause}"

    @property
    def method(self) -> Method:
        return budget.method_for(self.estimator, self.request.problem.pair, self.goal)

    @property
    def approximation(self) -> float:
        """The error of tables and numerical samplers, which no replicate shows."""
        return math.hypot(self.method.table_error, self.request.problem.pair.sampler_error)

    def job(self) -> jobs.Job:
        tolerance = 1e-6 if self.estimator == "exact" else self.goal.se / 10  # for the default marginals' quadrature
        return jobs.standardise(self.request.problem, self.observed, self.constraint, self.estimator, tolerance)

    @contextlib.contextmanager
    def running(self, job: jobs.Job) -> Iterator[tuple[Run, Rows]]:
        """For a concrete call: the precision that it needs, its progress bar and its checkpoint."""
        request, room = self.request, self.goal.se**2 - self.request.problem.pair.sampler_error**2
        goal = self.goal._replace(se=max(room**0.5, self.goal.se / 2)) if 0 < room < self.goal.se**2 else self.goal
        limits.check_width(job)
        method, depths = self.method, np.zeros(len(job.data_set))
        if self.estimator == "two-sided" and goal.steps is None:
            depths = transfer.depth_for(job.shortfalls())
            if request.store is None:  # an `IntegralPriors` holds settled chains, from which it also gives draws
                method = transfer.method_for(method, job.kernels, depths.max())
            depths = depths if method.solved else job.depths()
        rows = Rows(*pack(job.rows), *pack(job.kernels), depths, job.bulk, job.data_set)
        x64 = tracing.x64_enabled() or bool(limits.beyond_float32(job, self.estimator).any())
        with jax.enable_x64(x64), contextlib.closing(Progress(request.options.progress)) as progress:
            run = Run(
                method, goal, self.key, request.direction, self.remedy is None, request.store or _RECENT, progress
            )
            if request.options.checkpoint is not None:
                run = checkpointed(
                    run, request.options.checkpoint, (rows.layout.signature, rows.matrix, rows.kernels, rows.bulk)
                )
            yield run, rows


def bayes_factor(problem: Problem, data: Any, constraint: Constraint | None = None, **keywords: Any) -> Result:
    """The Bayes factor of the alternative against the null, under their integral priors.

    Args:
        problem: from `ipjax.problems`.
        data: observations along the last axis or a `Summary`; for groups, a list of these. Other axes are a batch.
        constraint: the set of training samples; by default, the problem's own. Its batch broadcasts with the data's.
        key: a JAX key or an integer seed. The default is fixed, so the same call gives the same answer.
        target_se: a standard error of log BF10 that must be reached. By default, 0.002 within a few seconds.
        chains, steps: fix the work instead, with plain chains. The first quarter of the steps is burn-in.
        estimator: "auto", "two-sided", "bridge", "rao-blackwell", or the papers' "ergodic".
        progress: show a bar. By default, one appears in a terminal or a notebook after two seconds.
        checkpoint: a folder in which the run saves its state, and from which it resumes.

    Under `jit`, `vmap` and `grad` the work is fixed in advance, and nothing warns: read `reliable`.
    """
    return announce(solve(Request(problem, data, constraint, Options.of(keywords)))[0])


def checkpointed(run: Run, folder: str | os.PathLike, subject: PyTree) -> Run:
    return dataclasses.replace(run, store=Checkpoints(folder, run, subject))


def solve(request: Request) -> tuple[Result, Estimate | None]:
    """The result, and the derivative if one is asked for."""
    task = Task.of(request)
    if request.direction is not None and (fault := task.underivable()):
        raise ValueError(fault)
    if task.estimator == "solved":
        outcome = _solved(task)
    else:
        outcome = _solve_traced(task) if task.traced else _solve_concrete(task)
    (log_bf10, deviations, _), se, checks = outcome.log_ratio, outcome.log_ratio.se, outcome.diagnostics
    xp = namespace(log_bf10)
    reliable = xp.isfinite(log_bf10) & (se <= quality.LARGEST_SE) & checks.settled & checks.well_weighted
    reliable, n = reliable & (task.remedy is None), xp.broadcast_to(task.observed.spread.n, log_bf10.shape)[()]
    if task.goal.insist and not task.traced:
        warn_short(reliable & (se > task.goal.se), se, task.goal.se)
    fields = log_bf10, se, reliable, checks, outcome.effort, deviations, n, task.constraint, task.key
    return Result(*fields, task.estimator, request.problem.describe(), task.remedy), outcome.slope


def _solved(task: Task) -> Outcome:
    problem, direction = task.request.problem, task.request.direction
    assert isinstance(problem, SolvedProblem)
    if direction not in (None, "b"):
        raise ValueError(f"this problem has no derivative in the {direction}")
    found = problem.solve(task.observed, task.constraint, task.goal.se, slope=direction is not None)
    zero = namespace(found).zeros_like(found.log_bf10)[()]
    checks = quality.Diagnostics(zero + 1, zero, zero + np.inf, zero, zero + np.inf, zero)
    slope = None if direction is None else Estimate(found.slope, zero[..., None], found.slope_error)
    return Outcome(Estimate(found.log_bf10, zero[..., None], found.error), slope, checks, quality.Effort(*[zero] * 4))


def _completed(job: jobs.Job, outcome: Outcome | None, approximation: float) -> Outcome:
    """Add the large term to the simulated correction, if there is one, and restore the batch's shape."""
    xp = namespace(job.log_default_bf, job.error, outcome)
    if outcome is None:
        zero = np.zeros(len(job.data_set))
        checks = quality.Diagnostics(zero + 1, zero, zero + np.inf, zero, zero + np.inf, zero)
        outcome = Outcome(Estimate(zero, zero[:, None], zero), None, checks, quality.Effort(zero, zero, zero, zero))
    value, deviations, error = outcome.log_ratio.widened(approximation)
    log_bf10 = Estimate(job.log_default_bf + value, deviations, xp.hypot(error, job.error))
    slope = outcome.slope and outcome.slope.widened(budget.SLOPE_FACTOR * approximation)
    outcome = outcome._replace(log_ratio=log_bf10, slope=slope)
    return jax.tree.map(lambda leaf: leaf.reshape(job.shape + leaf.shape[1:])[()], outcome)


def _solve_concrete(task: Task) -> Outcome:
    if task.request.constraint is not None:
        warn_outside(task.observed.spread, task.constraint)
    with jax.core.eval_context():  # a concrete call is computed now, even inside the caller's trace
        job = task.job()
        if task.estimator == "exact":
            return _completed(job, None, 0.0)
        with task.running(job) as (run, rows):
            return _completed(job, surrogate.estimate(run, rows), task.approximation)


def _solve_traced(task: Task) -> Outcome:
    request, estimator, goal = task.request, task.estimator, task.goal
    if request.options.checkpoint is not None:
        raise ValueError("checkpoint= cannot be used under jit, vmap or grad")

    def each_estimate(outcome: Outcome, change: Any) -> Outcome:
        return outcome._replace(log_ratio=change(outcome.log_ratio), slope=outcome.slope and change(outcome.slope))

    def run(inputs: tuple[Problem, Any, Constraint | None, Array]) -> Outcome:
        problem, data, constraint, key = inputs
        job = Task.of(request._replace(problem=problem, data=data, constraint=constraint)).job()
        outcome = None
        if estimator != "exact":
            splits = estimator == "two-sided" and goal.steps is None and request.prior is None
            depths = jax.lax.stop_gradient(job.depths()) if splits else np.zeros(1)
            depth = tracing.largest_in_batch(jnp.where(depths < 80, depths, 0).max())  # invalid data must not rule
            work = job.kernels, depth, job.rows, job.bulk
            outcome = traced.estimate(task.method, goal, request.direction, work, job.data_set, key, request.prior)
            # A trace cannot switch to float64 as a concrete call does, so it says where float32 falls short.
            blurred = limits.beyond_float32(job, estimator, patience=30) & (not tracing.x64_enabled())
            unresolved = jnp.maximum(outcome.diagnostics.unresolved, 2.0 * blurred)
            outcome = outcome._replace(diagnostics=outcome.diagnostics._replace(unresolved=unresolved))
        outcome = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), _completed(job, outcome, task.approximation))
        value = tracing.derivable_unless(outcome.log_ratio.value, task.underivable)
        frozen = jax.lax.stop_gradient(outcome)
        frozen = frozen._replace(log_ratio=frozen.log_ratio._replace(value=value))
        return each_estimate(frozen, lambda one: one._replace(deviations=jnp.moveaxis(one.deviations, -1, 0)))

    def ranks(part: Any) -> Any:
        return jax.tree.map(lambda _: 0, part) if isinstance(part, Summary) else min(np.ndim(part), 1)

    inputs = request.problem, request.data, request.constraint, task.key
    data_ranks = jax.tree.map(ranks, request.data, is_leaf=lambda part: isinstance(part, Summary))
    scalar = jax.tree.map(lambda _: 0, inputs)
    if request.direction is not None:
        inputs = jax.tree.map(lambda leaf: tracing.final(leaf) if is_traced(leaf) else leaf, inputs)
    outcome = tracing.forward_mode(run, inputs, (scalar[0], data_ranks, *scalar[2:]))
    return each_estimate(outcome, lambda one: one._replace(deviations=jnp.moveaxis(one.deviations, 0, -1)))
