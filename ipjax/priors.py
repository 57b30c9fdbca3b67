"""Integral priors as objects: simulated once with no data, then used for any number of data sets."""

import math
import os
from typing import Any, NamedTuple

import jax
import numpy as np

from ipjax import chain, inference, prior_files, quality
from ipjax.announcements import announce, warn
from ipjax.core.constraint import Constraint, Frame
from ipjax.core.problem import Problem, as_problem
from ipjax.estimators import choice
from ipjax.estimators.averages import Idle
from ipjax.estimators.base import DEFAULT_SE
from ipjax.estimators.row import DataArrays, Kernel
from ipjax.numerics.packing import as_rows, pack, take
from ipjax.numerics.tracing import as_finite, concretely, is_traced, whole_number
from ipjax.options import Options, key_data
from ipjax.progress import showing_progress
from ipjax.results import Result
from ipjax.run import adaptive, budget, draws
from ipjax.run.checkpoints import Checkpoints, is_redescribed
from ipjax.run.job import Rows, kernel_in
from ipjax.run.simulation import Simulation, Stage, Store, digest
from ipjax.wording import table_of

MOST_SETS = 1024
MOST_DRAWS = 10**8
_THINNING = 4


class Draws(NamedTuple):
    """Each model's free parameters, by name, in the data's units."""

    null: dict[str, np.ndarray]
    alternative: dict[str, np.ndarray]


class Marginal(NamedTuple):
    """A prior's mean density over each bin. Mass outside the bins is left out, not spread over them."""

    x: np.ndarray  # the bins' middles
    density: np.ndarray
    se: np.ndarray
    edges: np.ndarray


class IntegralPriors:
    """Made by `integral_priors`. If some data need more simulation than there is, it is added and kept.

    Only the two-sided estimator has a table to keep. Under the others, each data set runs its own chains.

    >>> priors = ipjax.integral_priors(ipjax.problems.normal_mean(0.0), ipjax.Box(200.0))
    >>> priors.draws(1000).alternative["mu"].shape
    (1000,)
    """

    def __init__(self, problem: Problem, constraint: Constraint | None, options: Options) -> None:
        self.problem, self.constraint = as_problem(problem).as_of_now(None), problem.complete(constraint, None)
        self.shape = np.broadcast_shapes(problem.shape, self.constraint.shape)
        self.constraint.check(problem.pair.null.size)
        self._options, self._store, goal = options, Store(math.inf, takes_chunks=False), options.goal()
        self._box = problem.chain_frame(self.constraint, Frame(np.float64(0), np.float64(1)))
        kernel = kernel_in(self.problem, self.constraint, self._box)
        self._kernels = as_rows(kernel, self.shape if any(leaf.ndim for leaf in jax.tree.leaves(kernel)) else ())
        self._count = max((len(leaf) for leaf in jax.tree.leaves(self._kernels)), default=1)
        if self._count > MOST_SETS:
            raise ValueError(f"at most {MOST_SETS} distinct priors can be held, not {self._count}; use bayes_factor")
        self._estimator = choice.choose(problem, self.constraint, options.estimator, goal)
        if not self._estimator.tabulates:
            self._estimator = choice.sized(Idle, Kernel(problem.pair, self.constraint), goal)
        # Enough for the target on ordinary data, so that few data sets need more.
        transitions = 2**21 * (problem.pair.null.size - 1 or 1) * (DEFAULT_SE / goal.se) ** 2
        budget.refuse_hopeless(transitions, goal)
        self._least_steps = int(budget.round_up(transitions / self._estimator.chains)) * self._estimator.tabulates

    def _settled(self) -> list[tuple[Simulation, budget.Plan, Stage]]:
        goal, keys = self._options.goal()._replace(least_steps=self._least_steps), key_data(self._options.key)[None]
        (nothing, _), (layout, kernels), first = pack(()), pack(self._kernels), np.zeros(1, int)
        arrays = DataArrays(covariates=take(self.problem.pair.covariates, None))
        rows = Rows(nothing, np.zeros((1, 0)), layout, kernels, keys, np.zeros(1), arrays, first)
        with showing_progress(self._options.progress) as progress, concretely():
            allowance = budget.Allowance(goal, self._count)
            run = adaptive.Run(
                self._estimator, goal, None, not self.why_not_recurrent, self._store, progress, allowance
            )
            if (folder := self._options.checkpoint) is not None and not self._store.stages:
                subject = digest(repr(self.problem.recipe), self._kernels, arrays)
                run.store = Checkpoints(folder, run, goal, keys, subject, is_redescribed(self.problem, None))
            settled = [adaptive.Group(run, rows._replace(kernels=one[None]), depth=0).settled() for one in kernels]
        for simulation, plan, stage in settled:
            self._store.keep(simulation, int(plan.steps), stage)
        return settled

    @property
    def why_not_recurrent(self) -> str | None:
        """The constraint that would help, if the chain cannot settle in this one."""
        return self.problem.why_not_recurrent(self.constraint)

    @property
    def settled(self) -> bool:
        """Whether the chains reached a stationary law, so that their draws are the priors'."""
        return self.why_not_recurrent is None and all(stage.prior.settled for *_, stage in self._settled())

    def bayes_factor(self, data: Any, **keywords: Any) -> Result:
        """As `ipjax.bayes_factor`, with this constraint and simulation."""
        own = {**vars(self._options), "checkpoint": None}
        if keywords.keys() & {"target_se", "chains", "steps"}:
            own |= {"target_se": None, "chains": None, "steps": None}
        options, stored = Options.of(own | keywords), None
        reusable = self._estimator.tabulates and self._count == 1 and not keywords
        if reusable and is_traced(data) and not is_traced(self._kernels, options.key):
            ((_, plan, stage),) = self._settled()
            stored = stage.prior, plan.effort(self._estimator)
        # Other estimators run a chain for each data set, which is not worth keeping for ever.
        tabulates = choice.choose(self.problem, self.constraint, options.estimator, options.goal()).tabulates
        store = self._store if tabulates else None
        request = inference.Request(
            self.problem, data, self.constraint, options, None, store, self._least_steps, stored
        )
        return announce(inference.solve(request)[0])

    def _paths(self, steps: int, every: int, settled: bool) -> chain.Transition:
        """Axes (batch..., replicates, lanes, steps, a value's own). Only unsettled paths keep training samples."""
        paths = []
        for simulation, _, stage in self._settled():
            with concretely():
                theta0 = (stage.state if settled else simulation.start()).value.theta0
                shape = simulation.static, steps, every, not settled
                paths.append(
                    draws.paths(shape, simulation.packed, simulation.arrays.covariates, simulation.key, theta0)
                )
        found = jax.tree.map(lambda *leaves: np.stack(leaves, -4).astype(float), *paths)
        box = Frame(*(leaf.reshape(-1, 1, 1, 1) for leaf in as_rows(self._box, self.shape)))
        named = chain.in_users_units(self.problem.pair, box, found)
        named = jax.tree.map(lambda values: np.moveaxis(values, range(-4, 0), range(4)), named)
        return jax.tree.map(lambda values: values.reshape(self.shape + values.shape[1:]), named)

    def _stationary(self, count: int) -> chain.Transition:
        count = whole_number(count, "count", 1, MOST_DRAWS // math.prod(self.shape))
        if not self.settled:
            advice = self.why_not_recurrent or "the burn-in is too short; try a narrower box, or more steps"
            warn(f"the chain is not settling, so its draws are not from a prior: {advice}", quality.UnreliableWarning)
        return self._paths(-(-count // self._estimator.chains), _THINNING, settled=True)

    def draws(self, count: int = 10_000) -> Draws:
        """Draws from both priors, along the axis after the batch's."""
        paths, axis = self._stationary(count), len(self.shape)

        def in_turn(values: np.ndarray) -> np.ndarray:
            """So that successive draws come from different replicates."""
            flat = values.swapaxes(axis, axis + 2).reshape(*self.shape, -1, *values.shape[axis + 3 :])
            return flat.take(np.arange(int(count)), axis)

        return jax.tree.map(in_turn, Draws(paths.null, paths.alternative))

    def trace(self, steps: int, chains: int = 16) -> chain.Transition:
        """The paths of some chains from their dispersed starts, which need not settle.

        Parameters have shape (chains, steps), and the training samples one more axis.
        """
        chains = whole_number(chains, "chains", 1, self._estimator.chains)
        steps = whole_number(steps, "steps", 1, MOST_DRAWS // self._estimator.chains // math.prod(self.shape))
        paths, axis = self._paths(steps, 1, settled=False), len(self.shape)

        def by_chain(values: np.ndarray) -> np.ndarray:
            flat = values.swapaxes(axis, axis + 1).reshape(*self.shape, -1, *values.shape[axis + 2 :])
            return flat.take(np.arange(chains), axis)

        return jax.tree.map(by_chain, paths)

    def marginal(self, model: str, parameter: str, edges: Any = None, count: int = 500_000) -> Marginal:
        """The density of one parameter under the "null" or the "alternative". The default bins hold 90% of it."""
        if self.shape:
            raise ValueError("a marginal density needs a single constraint set, not a batch")
        if model not in Draws._fields:
            raise ValueError(f"model must be 'null' or 'alternative', not {model!r}")
        named = getattr(self._stationary(count), model)
        if parameter not in named:
            raise ValueError(f"the {model} has no parameter {parameter!r}; it has {', '.join(named) or 'none'}")
        values = named[parameter].reshape(self._estimator.replicates, -1)
        if edges is None:
            edges = np.linspace(np.quantile(values, 0.05), np.quantile(values, 0.95), 61)
        edges = as_finite(edges, "edges")
        if edges.ndim != 1 or len(edges) < 2 or (np.diff(edges) <= 0).any():
            raise ValueError("edges must be at least two increasing numbers")
        each = np.array([np.histogram(replicate, edges)[0] for replicate in values]) / values.shape[1] / np.diff(edges)
        return Marginal((edges[1:] + edges[:-1]) / 2, each.mean(0), quality.spread_se((each - each.mean(0)).T), edges)

    def save(self, path: str | os.PathLike) -> None:
        """Write the priors to one file, for `ipjax.load_priors`."""
        prior_files.write(path, self.problem, self.constraint, self._options, self._store)

    def __repr__(self) -> str:
        wording = self.problem.describe()
        hypotheses = f"{wording.null}, against: {wording.alternative}"
        return table_of([("Integral priors for", hypotheses), ("Constraint", str(self.constraint))])


def integral_priors(problem: Problem, constraint: Constraint | None = None, **keywords: Any) -> IntegralPriors:
    """Simulate a problem's integral priors, with no data.

    Args:
        problem, keywords: as in `bayes_factor`.
        constraint: the set of training samples. A default box needs data, so give one unless the problem needs none.

    >>> priors = ipjax.integral_priors(ipjax.problems.normal_mean(0.0), ipjax.Box(200.0))
    >>> print(f"{priors.bayes_factor(ipjax.Summary(15, 20.9, 37.7)).bf10:.0f}")
    1
    """
    priors = IntegralPriors(problem, constraint, Options.of(keywords))
    if priors._estimator.tabulates and not is_traced(priors._kernels, priors._options.key):
        priors._settled()
    return priors


def load_priors(path: str | os.PathLike) -> IntegralPriors:
    """Read what `IntegralPriors.save` wrote. What it holds is not simulated again.

    Args:
        path: the file.

    >>> import tempfile
    >>> priors = ipjax.integral_priors(ipjax.problems.normal_mean(0.0), ipjax.Box(200.0))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     priors.save(f"{folder}/priors.npz")
    ...     print(ipjax.load_priors(f"{folder}/priors.npz").constraint)
    box of half-width b = 200 about 0
    """
    stored = prior_files.PriorFile(path)
    priors = IntegralPriors(*stored.settings())
    with concretely():
        stored.restore(take(priors._kernels, np.array([0])), priors._store)
    return priors
