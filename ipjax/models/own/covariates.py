"""Users' models with covariates. A training sample's design is a set of rows, at which each model reads its own."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import linalg

from ipjax import data as checked
from ipjax.constraints import Box
from ipjax.core.constraint import Constraint, Sampler
from ipjax.core.covariates import Origin, Proposal, TransitionDensity, WithCovariates
from ipjax.core.model import Model
from ipjax.core.values import Data, Fit, Observed, Theta
from ipjax.models.own.base import OwnModel
from ipjax.models.own.functions import FunctionModel, lane_keys, model_from_functions
from ipjax.models.training_sets import FullRankRows, full_rank_rows
from ipjax.numerics.fingerprints import Fingerprinted, retraced, scalar_function
from ipjax.numerics.lanes import once
from ipjax.numerics.mixtures import Mixture
from ipjax.numerics.modules import field, replace
from ipjax.numerics.packing import take
from ipjax.numerics.tracing import Array, PyTree, as_finite, concretely, is_traced, precisely, whole_number
from ipjax.numerics.truncated import Truncation

_STEPS = 2.0 ** -np.arange(-2, 30, 1.5)  # the multiples of a Newton step that are tried
_RATE = 0.25  # of the proposal's `Mixture`
_TRIED_DESIGNS = 64


class Held(NamedTuple):
    leaves: tuple[Array, ...]  # of the user's covariates, as floats
    rows: FullRankRows | None  # unless the user's own function draws them


def _or_impossible(log_density: Array, theta: Theta) -> Array:
    """A proposal may leave the parameters' range, where a density is undefined. A chain's own NaN stays."""
    return jnp.where((log_density > -1e30) | jnp.isnan(theta.loc).any(0), log_density, -1e30)


class CovariateModel(FunctionModel, WithCovariates):
    """Its functions take the covariates as an argument, so new values of the same shape compile nothing."""

    covariates: Held = field(kw_only=True)
    structure: Any = field(static=True)
    dtypes: tuple[Any, ...] = field(static=True)  # a float's is None, and follows the run
    observations: int = field(static=True)
    simulated: int = field(static=True)  # the other model's training size
    pick: Fingerprinted | None = field(static=True)
    density: Fingerprinted | None = field(static=True)  # the user's `log_posterior`

    def at(self, rows: Any = slice(None)) -> PyTree:
        """The covariates, as the user gave them."""
        leaves = (jnp.asarray(leaf)[rows] for leaf in self.covariates.leaves)
        typed = [leaf.astype(dtype or leaf.dtype) for leaf, dtype in zip(leaves, self.dtypes, strict=True)]
        return jax.tree.unflatten(self.structure, typed)

    @property
    def has_posterior_density(self) -> bool:
        return bool(self.prior or self.density)

    def rounding_risk(self, largest: Array) -> Array:
        return 2  # users solve in their own coordinates, which may be ill-conditioned

    def as_of_now(self, observations: int | None) -> Self:
        return retraced(self)

    def beside(self, other: "CovariateModel") -> Self:
        """Ready to simulate the other model's training samples."""
        if self.observations != other.observations:
            counts = f"{self.observations} and {other.observations}"
            raise ValueError(f"both models' covariates must have the same rows, but they have {counts}")
        *examples, covariates = self.simulate.examples
        simulate = Fingerprinted(self.simulate.function, "simulate", *examples, _example(covariates, other.size))
        if getattr(simulate.output, "shape", None) != (other.size,):
            raise ValueError(
                "wrong shape: simulate must return a value for each row of the covariates that it is given, but for "
                f"{other.size} rows it returned {simulate.output}"
            )
        return replace(self, simulate=simulate, simulated=other.size)

    def check_set(self, constraint: Constraint) -> None:
        if self.simulated != self.size and not constraint.is_product:
            raise ValueError(f"training samples of two sizes need a Box or Unconstrained(), not a {constraint.name}")

    def draw_design(self, u: Array) -> Array:
        if self.covariates.rows is not None:
            return self.covariates.rows.draw(u).rows
        assert self.pick is not None
        return jax.vmap(self.pick, out_axes=1)(lane_keys(u[:2]))

    def restrict(self, constraint: Constraint, theta: Theta, design: Array) -> Truncation:
        def draw(lanes: tuple[Array, Array], within: Constraint, u: Array, axis: int | None) -> Array:
            def one(key: Array, values: Array, rows: Array, within: Constraint) -> Array:
                return jnp.asarray(self.simulate(key, self.layout.tree(values), within, self.at(rows)), values.dtype)

            return once(jax.vmap(one, (0, 1, 1, axis), 1)(lane_keys(u), lanes[0], lanes[1].astype(int), within))

        lanes = theta.loc, design.astype(theta.loc.dtype)
        sampler = Sampler(len(design), lanes, lambda lanes, center, b, u: draw(lanes, Box(b, center), u, 0))
        return constraint.by_rejection(sampler) or Truncation(lambda u: draw(lanes, constraint, u, None), None)

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        def one(key: Array, x: Array, rows: Array) -> Array:
            return self.layout.flat(self.draw(key, x, self.at(rows))).astype(x.dtype)

        return self.theta(once(jax.vmap(one, (0, 1, 1), 1)(lane_keys(u), x, design)) if self.names else x[:0])

    def _log_likelihood(self, y: Array, values: Array) -> Array:
        return self.likelihood(y, self.layout.tree(values), self.at()).astype(y.dtype)

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        assert data.sample is not None
        return jax.vmap(functools.partial(self._log_likelihood, data.sample.values), 1)(theta.loc)

    def log_posterior(self, values: Array, x: Array, design: Array) -> Array:
        def one(values: Array, x: Array, rows: Array) -> Array:
            assert self.density is not None
            return self.density(self.layout.tree(values), x, self.at(rows)).astype(x.dtype)

        return jax.vmap(one, 1)(values, x, design)

    def observe(self, raw: Any) -> Observed:
        if (count := checked.as_values(raw).shape[-1]) != self.observations:
            raise ValueError(f"the covariates have {self.observations} rows, but the data have {count} observations")
        return super().observe(raw)

    def at_rows(self, rows: np.ndarray) -> FunctionModel:
        """The model without covariates whose training samples all have this design."""
        with concretely(), jax.enable_x64():
            own = jax.tree.map(np.asarray, self.at(rows))
        functions = self.simulate, self.draw, self.likelihood, self.prior
        start = self.layout.tree(np.array(self.initial))
        return _with_design(own, len(rows), start, *(one and one.function for one in functions))


class DensityCovariateModel(CovariateModel, TransitionDensity):
    """With `log_posterior`, its half transition has a density given the training sample."""

    @property
    def data_noise(self) -> int:
        return len(self.names) + 1

    @property
    def likelihood_nanoseconds(self) -> float:
        return 10 * self.observations

    def log_half_transition(self, theta: Theta, origin: Origin, design: Array) -> Array:
        if not self.names:
            return jnp.zeros_like(theta.scale)
        return _or_impossible(self.log_posterior(theta.loc, origin.x, design), theta)

    def proposal(self, data: Data, nodes: Mixture) -> Proposal:
        if not self.names:
            return Proposal.at_point()

        def log_likelihood(theta: Theta) -> Array:
            height = self.log_likelihood(data, self.theta(nodes.place[:, None]))
            return _or_impossible(self.log_likelihood(data, theta) - height, theta)

        return Proposal(lambda u: self.theta(nodes.draw(u)), lambda one: nodes.log_density(one.loc), log_likelihood)

    def fit(self, data: Data, tolerance: float) -> Fit:
        assert data.sample is not None
        return precisely(_fits, self, data.sample.values)


def _about_mode(log_likelihood: Callable[[Array], Array], gradient: Callable[[Array], Array], start: Array) -> Mixture:
    """By Newton's method, which stops within half a standard deviation, so that it ends where no maximum exists."""

    def climb(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        count, _, place, _ = state
        slope, curvature = jnp.nan_to_num(gradient(place)), jax.jacfwd(gradient)(place)
        scales = jnp.sqrt(abs(jnp.diag(curvature)))
        scales = jnp.where(jnp.isfinite(scales) & (scales > 0), scales, 1)
        values, vectors = jnp.linalg.eigh(jnp.nan_to_num(curvature / scales / scales[:, None], posinf=0, neginf=0))
        values = jnp.where(abs(values) > 100 * jnp.finfo(values.dtype).eps, abs(values), 1)
        root = jnp.linalg.cholesky((vectors * values) @ vectors.T) * scales[:, None]
        step = linalg.cho_solve((root, True), slope)
        tried = place + jnp.asarray([0, 1, *_STEPS], step.dtype)[:, None] * step
        best = jnp.argmax(jnp.nan_to_num(jax.vmap(log_likelihood)(tried), nan=-jnp.inf))
        near = slope @ step < 0.25
        return count + 1, (best > 0) & ~near, tried[jnp.where(near, jnp.minimum(best, 1), best)], root

    first = 0, True, start, jnp.eye(len(start), dtype=start.dtype)
    _, _, place, root = jax.lax.while_loop(lambda state: state[1] & (state[0] < 200), climb, first)
    return Mixture(place, root, linalg.solve_triangular(root, first[3], lower=True), 0 * place, 0 * place[0] + _RATE)


@jax.jit
def _fits(model: DensityCovariateModel, samples: Array) -> Fit:
    def one(y: Array) -> Fit:
        log_likelihood, start = functools.partial(model._log_likelihood, y), jnp.asarray(model.initial, y.dtype)
        gradient = (jax.grad if model.likelihood.has_reverse_mode else jax.jacfwd)(log_likelihood)
        mixture = _about_mode(log_likelihood, gradient, start) if model.names else None
        return Fit(log_likelihood(start if mixture is None else mixture.place), 0 * y[0], 0 * y[0] + 1, mixture)  # type: ignore[arg-type]

    return jax.lax.map(one, samples)


def _example(covariates: PyTree, rows: int) -> PyTree:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((rows, *leaf.shape[1:]), leaf.dtype), covariates)


def _with_design(design: PyTree, size: int, start: PyTree, *functions: Any) -> FunctionModel:
    """From `simulate`, `posterior`, `log_likelihood` and `log_prior`. A longer sample repeats the design."""
    simulate, posterior, log_likelihood, log_prior = functions

    def rows(count: int = size) -> PyTree:
        return jax.tree.map(jnp.asarray, take(design, np.arange(count) % size))

    return model_from_functions(
        lambda key, theta, constraint: simulate(key, theta, constraint, rows()),
        lambda key, x: posterior(key, x, rows()),
        lambda y, theta: log_likelihood(y, theta, rows(len(y))),
        size=size,
        initial=start,
        log_prior=log_prior and (lambda theta: log_prior(theta, rows())),
    )


def _as_covariates(given: PyTree) -> PyTree:
    """Arrays of numbers with equally many rows. A list of numbers is one array, not a pytree."""

    def is_array(node: Any) -> bool:
        return isinstance(node, list) and not any(hasattr(part, "shape") or isinstance(part, dict) for part in node)

    def checked_leaf(leaf: Any) -> np.ndarray:
        if is_traced(values := as_finite(leaf, "the covariates")):
            raise ValueError("the covariates must be concrete: build the problem outside jit, vmap and grad")
        kind = np.asarray(leaf).dtype.kind
        if kind in "iu" and np.all(abs(values) < 2**24):  # float32 holds them exactly
            return np.asarray(values, np.int32)
        return np.asarray(values, bool if kind == "b" else float)

    covariates = jax.tree.map(checked_leaf, given, is_leaf=is_array)
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(covariates)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        shapes = jax.tree.map(np.shape, covariates)
        raise ValueError(f"each array of covariates must have a row for each observation, but the shapes are {shapes}")
    return covariates


def _row_picker(draw_rows: Any, size: int, count: int) -> Fingerprinted:
    pick = Fingerprinted(draw_rows, "draw_rows", jax.eval_shape(jax.random.key, 0))
    if getattr(pick.output, "shape", None) != (size,) or pick.output.dtype.kind not in "iu":
        raise ValueError(f"wrong shape: draw_rows must return {size} integers, but it returned {pick.output}")
    with concretely():
        rows = np.asarray(jax.jit(jax.vmap(pick))(jax.random.split(jax.random.key(0), _TRIED_DESIGNS)))
    for row in rows[(rows < 0) | (rows >= count)][:1]:
        raise ValueError(f"draw_rows gave the row {row}, but the covariates have rows 0 to {count - 1}")
    return pick


def with_covariates(model: Any) -> Any:
    """A `Model` that has covariates, in the engine's form. Anything else is left as it is."""
    if not isinstance(model, Model) or model.covariates is None:
        return model
    covariates, size = _as_covariates(model.covariates), whole_number(getattr(model, "size", 0), "size", 1, 2**16)
    leaves, structure = jax.tree.flatten(covariates)
    count, rows = len(leaves[0]), model.draw_rows
    if rows is None:
        if not isinstance(covariates, np.ndarray):
            raise ValueError(
                "unless the covariates are one matrix, give draw_rows, such as ipjax.full_rank_rows(design)"
            )
        rows = full_rank_rows(model.covariates, size)
    if isinstance(rows, FullRankRows) and (rows.size, len(rows.order)) != (size, count):
        raise ValueError(
            f"draw_rows gives {rows.size} of {len(rows.order)} rows, but the model needs {size} of {count}"
        )
    pick = None if isinstance(rows, FullRankRows) else _row_picker(rows, size, count)

    functions = model.simulate, model.posterior, model.log_likelihood, model.log_prior
    plain = _with_design(take(covariates, np.arange(size) % count), size, model.start(), *functions)  # checks shapes
    (key, theta, box), x, some = plain.simulate.examples, np.zeros(size), _example(covariates, size)
    kind = DensityCovariateModel if model.log_posterior or not plain.names else CovariateModel
    return kind(
        *(size, plain.names, plain.layout, plain.initial),
        simulate=Fingerprinted(model.simulate, "simulate", key, theta, box, some),
        draw=Fingerprinted(model.posterior, "posterior", key, x, some),
        likelihood=scalar_function(
            model.log_likelihood, "log_likelihood", np.zeros(count), theta, _example(covariates, count)
        ),
        prior=model.log_prior and scalar_function(model.log_prior, "log_prior", theta, some),
        density=model.log_posterior and scalar_function(model.log_posterior, "log_posterior", theta, x, some),
        covariates=Held(tuple(leaf.astype(float) for leaf in leaves), rows if isinstance(rows, FullRankRows) else None),
        structure=structure,
        dtypes=tuple(None if leaf.dtype.kind == "f" else leaf.dtype for leaf in leaves),
        observations=count,
        simulated=size,
        pick=pick,
    )


def matched(null: OwnModel, alternative: OwnModel, size: int | None) -> list[OwnModel] | None:
    """Two models that each keep their own training size; None if neither has covariates."""
    if not (isinstance(null, CovariateModel) or isinstance(alternative, CovariateModel)):
        return None
    if not (isinstance(null, CovariateModel) and isinstance(alternative, CovariateModel)):
        raise ValueError("both models need covariates, or neither; a column of ones serves a model that uses none")
    if size is not None:
        raise ValueError("a model with covariates has its own training size, so set its size and leave size= out")
    return [null.beside(alternative), alternative.beside(null)]
