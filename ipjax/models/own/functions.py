"""Models from plain functions of a PRNG key. Their noise is the key."""

import collections
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.constraints import Box
from ipjax.core.capabilities import DefaultMarginal, closed_form_fit
from ipjax.core.constraint import Constraint, Sampler
from ipjax.core.model import Model
from ipjax.core.values import Data, Fit, Nodes, Theta
from ipjax.models.own.base import OwnModel
from ipjax.numerics import noise
from ipjax.numerics.fingerprints import Fingerprinted, scalar_function
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import field, replace
from ipjax.numerics.tracing import Array, PyTree, as_finite, precisely, whole_number
from ipjax.numerics.truncated import Truncation

_KEY_NOISE = 2


def lane_keys(u: Array) -> Array:
    """One key for each lane, from the bits that float32 and float64 noise share."""
    return jax.random.wrap_key_data(jnp.floor(u * 2**23).astype(jnp.uint32).T, impl="threefry2x32")


def _samples(*lengths: int | None) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct((length,), float) for length in lengths if length]


class Shapes(NamedTuple):
    """Of a pytree of parameters, which the engine holds as the rows of one array."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    @staticmethod
    def of(theta: PyTree) -> "Shapes":
        leaves, structure = jax.tree.flatten(_in_written_order(theta))
        return Shapes(structure, tuple(np.shape(leaf) for leaf in leaves))

    def flat(self, theta: PyTree) -> Array:
        if isinstance(theta, dict):  # a transformation sorts the keys
            theta = {name: theta[name] for name in self.tree(np.zeros(self.size))}
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, jax.tree.leaves(_in_written_order(theta)))])

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def tree(self, rows: Array) -> PyTree:
        """Axes after the first stay last."""
        parts = noise.split(rows, [math.prod(shape) for shape in self.shapes])
        leaves = [part.reshape(shape + part.shape[1:]) for part, shape in zip(parts, self.shapes, strict=True)]
        theta = jax.tree.unflatten(self.structure, leaves)
        return dict(theta) if isinstance(theta, collections.OrderedDict) else theta


def _in_written_order(theta: PyTree) -> PyTree:
    """The last parameter is the one that is watched for sliding toward zero."""
    return collections.OrderedDict(theta) if isinstance(theta, dict) else theta


class FunctionModel(OwnModel):
    """Its `names` are the places of the parameters' numbers."""

    layout: Shapes = field(static=True)
    initial: tuple[float, ...] = field(static=True)
    simulate: Fingerprinted = field(static=True)
    draw: Fingerprinted = field(static=True)
    likelihood: Fingerprinted = field(static=True)
    prior: Fingerprinted | None = field(static=True)

    @property
    def nanoseconds(self) -> float:
        drawing = max(40 * self.size, self.simulate.nanoseconds + self.draw.nanoseconds)
        return drawing + self.likelihood.nanoseconds / 5  # of all the data, at each step

    @property
    def sample_noise(self) -> int:
        return _KEY_NOISE

    @property
    def posterior_noise(self) -> int:
        return _KEY_NOISE

    def resized(self, size: int) -> Self:
        if size != self.size:
            raise ValueError(
                f"both models need training samples of one size, but one has {self.size} and the pair {size}"
            )
        return self

    def as_of_now(self, observations: int | None) -> Self:
        """A function of a sample may read other values at other lengths, as when it slices its covariates."""
        theta = self.likelihood.examples[-1]
        likelihood = self.likelihood.retraced(*((y, theta) for y in _samples(self.size, observations)))
        return replace(super().as_of_now(observations), likelihood=likelihood)

    def parameters(self, theta: Theta) -> PyTree:
        return self.layout.tree(theta.loc)

    def start(self, loc: Array, log_scale: Array, constraint: Constraint) -> Theta:
        return self.theta(jnp.asarray(self.initial, loc.dtype)[:, None] + jnp.zeros_like(loc))

    def restrict(self, constraint: Constraint, theta: Theta, design: Array) -> Truncation:
        """`simulate` may know only boxes, so a set that can reject from one gives it that."""

        def draw(values: Array, within: Constraint, u: Array, axis: int | None) -> Array:
            def one(key: Array, values: Array, within: Constraint) -> Array:
                return jnp.asarray(self.simulate(key, self.layout.tree(values), within), values.dtype)

            return once(jax.vmap(one, (0, 1, axis), 1)(lane_keys(u), values, within))

        sampler = Sampler(self.size, theta.loc, lambda values, center, b, u: draw(values, Box(b, center), u, 0))
        return constraint.by_rejection(sampler) or Truncation(lambda u: draw(theta.loc, constraint, u, None), None)

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        if not self.names:
            return self.theta(x[:0])
        drawn = jax.vmap(lambda key, x: self.layout.flat(self.draw(key, x)), (0, 1), 1)(lane_keys(u), x)
        return self.theta(once(drawn.astype(x.dtype)))

    def log_density(self, x: Array, theta: Theta, design: Array) -> Array:
        return jax.vmap(lambda x, values: self.likelihood(x, self.layout.tree(values)), 1)(x, theta.loc)

    def log_prior(self, values: Array) -> Array | None:
        return None if self.prior is None else jax.vmap(lambda one: self.prior(self.layout.tree(one)), 1)(values)  # type: ignore[misc]

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        assert data.sample is not None
        y = data.sample.values
        return jax.vmap(lambda values: self.likelihood(y, self.layout.tree(values)), 1)(theta.loc).astype(y.dtype)


class MarginalFunctionModel(FunctionModel, DefaultMarginal):
    marginal: Fingerprinted = field(static=True)

    @property
    def nanoseconds(self) -> float:
        return super().nanoseconds + self.marginal.nanoseconds / 5

    def as_of_now(self, observations: int | None) -> Self:
        samples = _samples(self.size, observations, observations and self.size + observations)
        return replace(super().as_of_now(observations), marginal=self.marginal.retraced(*((y,) for y in samples)))

    def log_marginal(self, x: Array, design: Array) -> Array:
        return jax.vmap(self.marginal, 1)(x)

    def log_predictive_ratio(
        self, u: Array, x: Array, design: Array, data: Data, nodes: Nodes | None, toward: Constraint
    ) -> Array:
        assert data.sample is not None
        y = data.sample.values
        joint = self.log_marginal(jnp.concatenate([jnp.broadcast_to(y[:, None], (len(y), x.shape[1])), x]), design)
        return joint - self.marginal(y) - self.log_marginal(x, design)

    @closed_form_fit
    def fit(self, data: Data) -> Fit:
        assert data.sample is not None
        return Fit(self.marginal(data.sample.values), jnp.zeros(()), jnp.ones(()))


def model_from_functions(
    simulate: Callable[..., Array],
    posterior: Callable[..., PyTree],
    log_likelihood: Callable[..., Array],
    *,
    size: int,
    initial: PyTree,
    log_marginal: Callable[..., Array] | None = None,
    log_prior: Callable[..., Array] | None = None,
) -> FunctionModel:
    """A `Model` from plain functions. Parameters `theta` are a pytree like `initial`, where the chains start.

    Args:
        simulate: `(key, theta, box)` to a training sample of `size` values, truncated to the box. `box.sample`
            makes such draws safely and differentiably.
        posterior: `(key, x)` to a draw of theta from the default posterior of a training sample.
        log_likelihood: `(y, theta)` to the log-density of a sample of any length.
        log_marginal: `(y)` to its log-density under the default prior. It switches on an estimator whose variance
            does not grow with the data's size.
        log_prior: `(theta)` to the log default prior, with which `check_model` tests `posterior`.
        size: of a training sample, enough for a proper posterior.

    >>> normal_mean = ipjax.model_from_functions(
    ...     lambda key, theta, box: box.sample(key, "normal", theta["mu"], 1.0, size=1),
    ...     lambda key, x: {"mu": x[0] + jax.random.normal(key)},
    ...     lambda y, theta: jax.scipy.stats.norm.logpdf(y, theta["mu"]).sum(),
    ...     size=1,
    ...     initial={"mu": 0.0},
    ... )
    """
    size = whole_number(size, "size", 1, 2**16)
    theta = jax.tree.map(lambda value: as_finite(value, "initial"), initial)
    theta = {name: theta[name] for name in initial} if isinstance(initial, dict) else theta
    layout = Shapes.of(theta)
    key, x, y = jax.eval_shape(jax.random.key, 0), np.zeros(size), np.zeros(6 * size)
    simulating = Fingerprinted(simulate, "simulate", key, theta, Box(1.0, 0.0))
    if getattr(simulating.output, "shape", None) != (size,):
        raise ValueError(
            f"wrong shape: simulate must return an array of shape ({size},), but it returned {simulating.output}"
        )
    drawing = Fingerprinted(posterior, "posterior", key, x)
    if jax.tree.map(np.shape, drawing.output) != jax.tree.map(np.shape, theta):
        raise ValueError(
            f"wrong shape: posterior must return parameters shaped like {initial!r}, but it returned {drawing.output}"
        )
    fields: list[Any] = [
        size,
        tuple(map(str, range(layout.size))),
        layout,
        tuple(precisely(layout.flat, theta).tolist()),
        simulating,
        drawing,
        scalar_function(log_likelihood, "log_likelihood", y, theta),
        None if log_prior is None else scalar_function(log_prior, "log_prior", theta),
    ]
    if log_marginal is None:
        return FunctionModel(*fields)
    fields.append(scalar_function(log_marginal, "log_marginal", y))
    return MarginalFunctionModel(*fields)


def as_own_model(model: Any) -> OwnModel:
    if isinstance(model, Model):
        functions = model.simulate, model.posterior, model.log_likelihood
        optional: dict[str, Any] = {"log_marginal": model.log_marginal, "log_prior": model.log_prior}
        return model_from_functions(*functions, size=getattr(model, "size", 0), initial=model.start(), **optional)
    if not isinstance(model, OwnModel):
        raise TypeError(f"a model must be an ipjax.Model, or from one of the model_from_ functions, not {model!r}")
    return model
