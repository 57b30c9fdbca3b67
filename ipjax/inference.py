"""`bayes_factor`: check the arguments, choose the estimator, run the batch, and judge the result."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax import quality
from ipjax.announcements import announce, warn_outside, warn_short
from ipjax.core.approximate import approximate_models
from ipjax.core.constraint import Constraint
from ipjax.core.problem import Problem, SolvedProblem, as_problem
from ipjax.core.values import Observed
from ipjax.data import Faults
from ipjax.estimators import choice
from ipjax.estimators.base import Estimator
from ipjax.estimators.diagnostics import Estimate, Outcome
from ipjax.estimators.goal import SLOPE_FACTOR, Goal
from ipjax.estimators.row import Direction
from ipjax.numerics.derivatives import forward_mode
from ipjax.numerics.devices import with_automatic_sharding
from ipjax.numerics.tracing import Array, PyTree, concretely, is_traced, namespace, standard_settings, x64_enabled
from ipjax.options import Options, key_data
from ipjax.progress import showing_progress
from ipjax.results import Result
from ipjax.run import adaptive, budget, limits, slices, traced
from ipjax.run.checkpoints import Checkpoints, is_redescribed
from ipjax.run.job import Inputs, Job, Rows, kernel_in, standardise
from ipjax.run.simulation import Store, digest, stored_signature
from ipjax.set_lists import Sets, for_each_set

# Under the default box one standardised prior serves every t-test, so recent ones are kept. A stage depends only on
# its name, so what was called before never changes an answer.
_RECENT = Store()


class Request(NamedTuple):
    problem: Problem
    data: Any
    constraint: Constraint | None
    options: Options
    direction: Direction | None = None
    store: Store | None = None  # of an `IntegralPriors`, whose settled chains are then used
    least_steps: int = 0
    stored: PyTree = None  # its table and effort, for a traced call


class Task(NamedTuple):
    """A request, checked and with its defaults filled in."""

    request: Request
    observed: Observed
    inputs: Inputs
    estimator: Estimator
    goal: Goal
    faults: Faults
    grid_error: float  # what models with approximate draws add to the error of log BF10

    @staticmethod
    def of(request: Request) -> "Task":
        problem, options, faults = as_problem(request.problem), request.options, Faults()
        goal, keys = options.goal()._replace(least_steps=request.least_steps), key_data(options.key, batch=True)
        with faults.collecting():
            observed = problem.observe(request.data)
            constraint = problem.complete(request.constraint, observed)
        inputs = Inputs.of(problem.as_of_now(observed), observed, constraint, keys)
        if not is_traced(inputs):
            constraint.check(problem.pair.null.size)
        estimator = choice.choose(problem, constraint, options.estimator, goal)
        errors = []
        for model in approximate_models(inputs.problem.pair):
            with showing_progress(options.progress):
                errors.append(model.grid_error(constraint))
        return Task(request, observed, inputs, estimator, goal, faults, math.hypot(*errors))

    @property
    def why_not_recurrent(self) -> str | None:
        if isinstance(self.estimator, choice.Exact | choice.Solved):
            return None
        return self.inputs.problem.why_not_recurrent(self.inputs.constraint)

    def check_derivative(self, order: int, in_center: bool, only_data_move: bool = False) -> None:
        """Refuse a derivative that would be wrong. `only_data_move` says that it is in b, and rescaling applies."""
        problem, constraint, estimator = self.inputs.problem, self.inputs.constraint, self.estimator
        with showing_progress(self.request.options.progress):
            cause = estimator.simulates and problem.jumps(constraint, self.observed, in_center)
        if cause:
            raise ValueError(f"this estimate cannot be differentiated: {cause}")
        if order > 1 and not (order == 2 and only_data_move and estimator.twice_differentiable):
            raise ValueError(
                "second derivatives are available only in b, and only where the chain itself does not change with b, "
                "as in a set centred on the null; elsewhere the estimate has kinks, so take differences of first ones"
            )

    def job(self, inputs: Inputs) -> Job:
        tolerance = 1e-6 if isinstance(self.estimator, choice.Exact) else self.goal.se / 10
        with showing_progress(self.request.options.progress):
            return standardise(inputs, self.estimator, tolerance)

    def refined(self, job: Job, shortfalls: Array) -> tuple[Estimator, Estimator | None]:
        """With a table that suits these rows. Fixed work means plain chains, and stored priors hold chains too."""
        if self.goal.steps is not None or self.request.store is not None:
            return self.estimator, None
        n, bound = self.observed.spread.n, math.inf
        if self.request.constraint is None and job.arrays.null_nodes is None and not is_traced(n):
            bound = np.log(np.max(n)) / 2  # a default box is as wide as the data: at most √n root mean squares
        estimator, allowed = self.estimator, self.goal.se * (budget.SLACK if self.goal.insist else 1)
        while estimator.refinement < 4:
            if is_traced(errors := job.errors_of(estimator)) or not np.any(errors > allowed):
                break
            estimator = dataclasses.replace(estimator, refinement=2 * estimator.refinement)
        return choice.with_solved_table(estimator, job.kernels, shortfalls, bound)

    @contextlib.contextmanager
    def running(self, job: Job) -> Iterator[tuple[adaptive.Run, Rows]]:
        """For an untraced call: the precision that it needs, its progress bar and its checkpoint."""
        request, goal, rows = self.request, self.goal, job.packed()
        estimator, _ = self.refined(job, rows.shortfalls)
        large = (error for error in (estimator.error, job.error.max()) if error > budget.SLACK * goal.se)
        goal = goal.leaving_room_for(math.hypot(self.grid_error, *large))
        x64 = x64_enabled() or bool(limits.beyond_float32(job, self.estimator).any())
        with jax.enable_x64(x64), showing_progress(request.options.progress) as progress:
            store = request.store or _RECENT
            allowance = budget.Allowance(goal, len(rows.matrix), request.direction is not None)
            recurrent = not self.why_not_recurrent
            run = adaptive.Run(estimator, goal, request.direction, recurrent, store, progress, allowance)
            if request.options.checkpoint is not None:
                subject = digest(stored_signature(rows.layout), rows.matrix, rows.kernels, rows.arrays)
                redescribed = is_redescribed(request.problem, self.observed)
                store = Checkpoints(request.options.checkpoint, run, self.goal, rows.keys, subject, redescribed)
            yield dataclasses.replace(run, store=store), rows

    def completed(self, job: Job, estimator: Estimator, outcome: Outcome) -> Outcome:
        """Add the large term to the simulated correction, and the errors that no replicate shows."""
        approximation = math.hypot(estimator.error, self.grid_error)
        value, deviations, error = outcome.log_ratio.widened(approximation)
        error = (error**2 + job.error**2 + job.errors_of(estimator) ** 2) ** 0.5
        log_bf10 = Estimate(job.log_default_bf + value, deviations, error)
        return outcome._replace(
            log_ratio=log_bf10, slope=outcome.slope and outcome.slope.widened(SLOPE_FACTOR * approximation)
        )


def bayes_factor(problem: Problem, data: Any, constraint: Sets = None, **keywords: Any) -> Result:
    """The Bayes factor of the alternative against the null, under their integral priors.

    Args:
        problem: from `ipjax.problems`.
        data: observations along the last axis or a `Summary`; for groups, a list of these. Other axes are a batch.
        constraint: the set of training samples; by default, the problem's own. Its batch broadcasts with the data's.
            A list or a dict of sets, of any shapes, adds a first axis with their labels.
        key: a JAX key, a batch of them, or an integer seed. The default is fixed, so a call can be repeated.
        target_se: a standard error of log BF10 that must be reached. By default, 0.002 within a few seconds.
        chains, steps: fix the work instead, with plain chains. The first quarter of the steps is burn-in.
        estimator: "auto", "two-sided", "bridge", "rao-blackwell", or the papers' "ergodic".
        progress: show a bar. By default, one appears in a terminal or a notebook after two seconds.
        checkpoint: a folder in which the run saves its state, and from which it resumes.

    Returns:
        A `Result` with the batch's shape. A row that a single call would refuse is NaN and unreliable. Under `jit`,
        `vmap` and `grad` the work is fixed in advance, and nothing warns: read `reliable`.

    >>> y = [49, -67, 8, 16, 6, 23, 28, 41, 14, 29, 56, 24, 75, 60, -48]
    >>> print(f"{ipjax.bayes_factor(ipjax.problems.normal_mean(0.0), y).bf10:.1f}")
    1.3
    """

    def estimate(one: Constraint | None, keywords: dict[str, Any]) -> Result:
        return solve(Request(problem, data, one, Options.of(keywords)))[0]

    return announce(for_each_set(estimate, constraint, keywords))


def solve(request: Request) -> tuple[Result, Estimate | None]:
    """The result, and the derivative if one is asked for."""
    with standard_settings(), np.errstate(all="ignore"), showing_progress(request.options.progress):
        task = Task.of(request)
        in_trace, shape = is_traced(task.inputs), task.inputs.shape
        if request.direction is not None:
            task.check_derivative(1, in_center=request.direction == "center")
        if isinstance(task.estimator, choice.Solved):
            outcome = _solved(task)
        else:
            outcome = _traced(task) if in_trace else _untraced(task)

        fault, checks = task.faults.codes(shape), outcome.diagnostics
        log_bf10, se = task.faults.voided((outcome.log_ratio.value, outcome.log_ratio.se), fault)
        slope = outcome.slope and outcome.slope._replace(value=task.faults.voided(outcome.slope.value, fault))
        xp = namespace(log_bf10)
        reliable = xp.isfinite(log_bf10) & (se <= quality.LARGEST_SE) & checks.settled & checks.well_weighted
        reliable, n = reliable & (task.why_not_recurrent is None), xp.broadcast_to(task.observed.spread.n, shape)[()]
    if task.goal.insist and not in_trace:
        warn_short(reliable & (se > task.goal.se), se, task.goal.se)
    numbers = log_bf10, se, reliable, fault, checks, outcome.effort, outcome.log_ratio.deviations, n
    words = task.estimator.name, request.problem.describe(), task.why_not_recurrent, task.faults.messages
    return Result(*numbers, task.inputs.constraint, task.inputs.keys, *words), slope


def _solved(task: Task) -> Outcome:
    problem, direction, shape = task.inputs.problem, task.request.direction, task.inputs.shape
    assert isinstance(problem, SolvedProblem)
    if direction not in (None, "b"):
        raise ValueError(f"this problem has no derivative in the {direction}")
    with task.faults.collecting():
        found = problem.solve(task.observed, task.inputs.constraint, task.goal.se, slope=direction is not None)
    found = jax.tree.map(lambda leaf: namespace(leaf).broadcast_to(leaf, shape)[()], found)
    return Outcome.exact(shape, found.log_bf10, found.error, found.slope, found.slope_error)


def _in_shape(outcome: Outcome, shape: tuple[int, ...]) -> Outcome:
    return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:])[()], outcome)


def _untraced(task: Task) -> Outcome:
    def estimate(inputs: Inputs, faults: Faults) -> Outcome:
        with faults.collecting():
            job = task.job(inputs)
            if task.estimator.simulates:
                limits.check_width(job)
        shape, valid = job.shape, np.flatnonzero(faults.codes(job.shape) == 0) if faults.messages else None
        if isinstance(task.estimator, choice.Exact) or (valid is not None and not len(valid)):
            slope = None if task.request.direction is None else job.error
            return _in_shape(Outcome.exact(job.error.shape, job.log_default_bf, job.error, slope, slope), shape)
        job = job if valid is None else job.take(valid)
        with task.running(job) as (run, rows):
            outcome = task.completed(job, run.estimator, adaptive.estimate(run, rows))
        return _in_shape(outcome if valid is None else outcome.placed_at(valid, math.prod(shape)), shape)

    if task.request.constraint is not None:
        warn_outside(task.observed.spread, task.inputs.constraint)
    with concretely():  # even inside the caller's trace
        if task.request.options.checkpoint is None:
            return slices.in_slices(estimate, task.inputs, task.faults)
        return estimate(task.inputs, task.faults)


def _traced(task: Task) -> Outcome:
    request, (problem, constraint, frame, _, _) = task.request, task.inputs
    rescales = not is_traced(kernel_in(problem, constraint, problem.chain_frame(constraint, frame)))
    if request.options.checkpoint is not None:
        raise ValueError("checkpoint= cannot be used under jit, vmap or grad")

    def estimate(inputs: Inputs) -> tuple[tuple[Array, Array], Outcome]:
        job = task.job(inputs)
        if isinstance(task.estimator, choice.Exact):
            outcome = Outcome.exact(job.error.shape, job.log_default_bf, job.error)
        else:
            call = traced.Call(*task.refined(job, job.shortfalls()), task.goal, request.direction)
            outcome = task.completed(job, call.estimator, traced.estimate(call, job, request.stored))
            # A trace cannot switch to float64 as an untraced call does, so it says where float32 falls short.
            coarse = limits.beyond_float32(job, task.estimator, patience=30) & (not x64_enabled())
            unresolved = jnp.maximum(outcome.diagnostics.unresolved, 2.0 * coarse)
            outcome = outcome._replace(diagnostics=outcome.diagnostics._replace(unresolved=unresolved))
        outcome = _in_shape(jax.tree.map(lambda leaf: jnp.asarray(leaf, float), outcome), job.shape)
        return (outcome.log_ratio.value, outcome.slope and outcome.slope.value), jax.lax.stop_gradient(outcome)

    def check(order: int, changing: list[Array]) -> None:
        only_in_b = all(one is constraint.b for one in changing) and request.direction in (None, "b")
        in_center = any(one is constraint.center for one in changing)
        task.check_derivative(order + (request.direction is not None), in_center, only_in_b and rescales)

    (value, slope), outcome = forward_mode(
        with_automatic_sharding(estimate), task.inputs, task.inputs.event_ranks(), check
    )
    log_ratio = outcome.log_ratio._replace(value=value)
    return outcome._replace(log_ratio=log_ratio, slope=outcome.slope and outcome.slope._replace(value=slope))
