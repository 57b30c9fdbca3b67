"""Integral priors as objects: simulated once with no data, then used for any number of data sets."""

import contextlib
import math
import os
from typing import Any, NamedTuple

import jax
import numpy as np

from ipjax import inference, prior_files, quality
from ipjax.announcements import announce, warn
from ipjax.core.constraint import Constraint, Frame
from ipjax.core.problem import Problem, as_problem
from ipjax.numerics.packing import as_rows, take
from ipjax.numerics.tracing import as_finite, is_traced, whole_number
from ipjax.options import Options, key_data
from ipjax.progress import Progress
from ipjax.results import Result
from ipjax.run import adaptive, budget, draws
from ipjax.run import job as jobs
from ipjax.run.groups import Run
from ipjax.run.simulation import Simulation, Stage, Store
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
    """

    def __init__(self, problem: Problem, constraint: Constraint | None, options: Options) -> None:
        self.problem, self.constraint = as_problem(problem).as_of_now(None), problem.complete(constraint, None)
        self.shape = np.broadcast_shapes(problem.shape, self.constraint.shape)
        self.constraint.check(problem.pair.null.size)
        self._options, self._store = options, Store(math.inf)
        self._box = jobs.box_frame(problem, self.constraint, Frame(np.float64(0), np.float64(1)))
        self._kernels = jobs.kernels_for(self.problem, self.constraint, self._box, self.shape)
        self._count = max((len(leaf) for leaf in jax.tree.leaves(self._kernels)), default=1)
        if self._count > MOST_SETS:
            raise ValueError(f"at most {MOST_SETS} distinct priors can be held, not {self._count}; use bayes_factor")
        self._tabulates = options.estimator_for(problem, self.constraint) == "two-sided"
        self._method = budget.method_for("two-sided" if self._tabulates else "idle", problem.pair, options.goal())
        transitions = 2**21 * (problem.pair.null.size - 1 or 1) * (budget.DEFAULT_SE / options.goal().se) ** 2
        budget.refuse_hopeless(transitions, options.goal())
        self._least_steps = budget.round_up(transitions / self._method.chains) if self._tabulates else 0

    def _run(self, progress: Progress) -> Run:
        goal, settles = self._options.goal()._replace(least_steps=self._least_steps), self.remedy is None
        return Run(self._method, goal, key_data(self._options.key), None, settles, self._store, progress)

    def _settled(self) -> list[tuple[Simulation, Stage]]:
        with contextlib.closing(Progress(self._options.progress)) as progress, jax.core.eval_context():
            run = self._run(progress)
            if self._options.checkpoint is not None and not self._store.stages:
                run = inference.checkpointed(run, self._options.checkpoint, (repr(self.problem.recipe), self._kernels))
            settled = [adaptive.settle(run, take(self._kernels, np.array([index]))) for index in range(self._count)]
            for simulation, steps, stage in settled:
                self._store.keep(simulation, steps, stage)
            return [(simulation, stage) for simulation, _, stage in settled]

    @property
    def remedy(self) -> str | None:
        """The constraint that would help, if the chain cannot settle in this one."""
        return self.problem.remedy(self.constraint)

    @property
    def settled(self) -> bool:
        """Whether the chains reached a stationary law, so that their draws are the priors'."""
        return self.remedy is None and all(quality.has_settled(*stage[2:]) for _, stage in self._settled())

    def bayes_factor(self, data: Any, **keywords: Any) -> Result:
        """As `ipjax.bayes_factor`, with this constraint and simulation."""
        own = {**vars(self._options), "checkpoint": None}
        if keywords.keys() & {"target_se", "chains", "steps"}:
            own |= {"target_se": None, "chains": None, "steps": None}
        options, prior = Options.of(own | keywords), None
        reusable = self._tabulates and self._count == 1 and not keywords and not is_traced(self._kernels, options.key)
        if reusable and is_traced(data):
            stage = self._settled()[0][1]
            prior = stage.table[0], stage.rhat, stage.drift
        # Other estimators run a chain for each data set, which is not worth keeping for ever.
        store = self._store if options.estimator_for(self.problem, self.constraint) == "two-sided" else None
        request = inference.Request(self.problem, data, self.constraint, options, None, store, self._least_steps, prior)
        return announce(inference.solve(request)[0])

    def _paths(self, steps: int, every: int, settled: bool) -> Draws:
        """Arrays of shape (batch..., replicates, lanes, steps)."""
        paths = []
        for simulation, stage in self._settled():
            theta0 = (stage.state if settled else simulation.start())[0].theta0
            paths.append(draws.paths((simulation.form, steps, every), simulation.packed, simulation.key, theta0))
        thetas = jax.tree.map(lambda *leaves: np.stack(leaves, -4).astype(float), *paths)
        back = Frame(*(leaf.reshape(-1, 1, 1, 1) for leaf in as_rows(self._box, self.shape))).inverse()
        models = self.problem.pair.null, self.problem.pair.alternative
        named = (model.parameters(theta.in_frame(back)) for model, theta in zip(models, thetas, strict=True))
        return Draws(*({name: v.reshape(self.shape + v.shape[1:]) for name, v in part.items()} for part in named))

    def _stationary(self, count: int) -> Draws:
        count = whole_number(count, "count", 1, MOST_DRAWS // math.prod(self.shape))
        if not self.settled:
            advice = self.remedy or "the burn-in is too short; try a narrower box, or more steps"
            warn(f"the chain is not settling, so its draws are not from a prior: {advice}", quality.UnreliableWarning)
        return self._paths(-(-count // self._method.chains), _THINNING, settled=True)

    def draws(self, count: int = 10_000) -> Draws:
        """Draws from both priors, along the last axis."""
        paths, first = self._stationary(count), slice(int(count))
        return jax.tree.map(lambda v: v.swapaxes(-1, -3).reshape(*self.shape, -1)[..., first], paths)

    def trace(self, steps: int, chains: int = 16) -> Draws:
        """The paths of some chains from their dispersed starts, with shape (chains, steps). They need not settle."""
        chains = whole_number(chains, "chains", 1, self._method.chains)
        steps = whole_number(steps, "steps", 1, MOST_DRAWS // self._method.chains // math.prod(self.shape))
        paths = self._paths(steps, 1, settled=False)
        return jax.tree.map(lambda v: v.swapaxes(-2, -3).reshape(*self.shape, -1, steps)[..., :chains, :].copy(), paths)

    def marginal(self, model: str, parameter: str, edges: Any = None, count: int = 500_000) -> Marginal:
        """The density of one parameter under the "null" or the "alternative". The default bins hold 90% of it."""
        if self.shape:
            raise ValueError("a marginal density needs a single constraint set, not a batch")
        if model not in Draws._fields:
            raise ValueError(f"model must be 'null' or 'alternative', not {model!r}")
        named = getattr(self._stationary(count), model)
        if parameter not in named:
            raise ValueError(f"the {model} has no parameter {parameter!r}; it has {', '.join(named) or 'none'}")
        values = named[parameter].reshape(self._method.replicates, -1)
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
    """Simulate a problem's integral priors, with no data. The keywords are those of `bayes_factor`."""
    priors = IntegralPriors(problem, constraint, Options.of(keywords))
    if priors._tabulates and not is_traced(priors._kernels, priors._options.key):
        priors._settled()
    return priors


def load_priors(path: str | os.PathLike) -> IntegralPriors:
    """Read what `IntegralPriors.save` wrote. What it holds is not simulated again."""
    stored = prior_files.PriorFile(path)
    priors = IntegralPriors(*stored.settings())
    with jax.core.eval_context():
        stored.restore(take(priors._kernels, np.array([0])), priors._store)
    return priors
