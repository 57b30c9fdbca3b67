"""Models from plain functions of a PRNG key. Their noise is the key."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.constraints import Box
from ipjax.core.constraint import Constraint, Sampler
from ipjax.core.model import closed_form_fit
from ipjax.core.values import Data, Fit, Nodes, Theta
from ipjax.models.own.base import OwnModel
from ipjax.numerics.fingerprints import Fingerprinted, scalar_function
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import field, replace
from ipjax.numerics.tracing import Array, as_finite, whole_number
from ipjax.numerics.truncated import Truncation

_KEY_NOISE = 2


def _keys(u: Array) -> Array:
    """One key for each lane, from the bits that float32 and float64 noise share."""
    return jax.random.wrap_key_data(jnp.floor(u * 2**23).astype(jnp.uint32).T, impl="threefry2x32")


class FunctionModel(OwnModel):
    initial: tuple[float, ...] = field(static=True)
    simulate: Fingerprinted = field(static=True)
    draw: Fingerprinted = field(static=True)
    likelihood: Fingerprinted = field(static=True)
    marginal: Fingerprinted | None = field(static=True)
    prior: Fingerprinted | None = field(static=True)

    @property
    def estimators(self) -> tuple[str, ...]:
        return ("ergodic",) if self.marginal is None else ("rao-blackwell", "ergodic")

    @property
    def nanoseconds(self) -> float:
        return 40 * self.size

    @property
    def sample_noise(self) -> int:
        return _KEY_NOISE

    @property
    def posterior_noise(self) -> int:
        return _KEY_NOISE

    @property
    def data_noise(self) -> int:
        return 0

    def resized(self, size: int) -> Self:
        if size != self.size:
            raise ValueError(
                f"both models need training samples of one size, but one has {self.size} and the pair {size}"
            )
        return self

    def as_of_now(self, observations: int | None) -> Self:
        """A function of a sample may read other values at other lengths, as when it slices its covariates."""
        lengths = {self.size} if observations is None else {self.size, observations, self.size + observations}
        samples = [jax.ShapeDtypeStruct((length,), float) for length in sorted(lengths)]
        theta, model = self.likelihood.examples[1], super().as_of_now(observations)
        likelihood = self.likelihood.retraced(*((y, theta) for y in samples if y.size in (self.size, observations)))
        marginal = self.marginal and self.marginal.retraced(*((y,) for y in samples))
        return replace(model, likelihood=likelihood, marginal=marginal)

    def _named(self, values: Array) -> dict[str, Array]:
        return dict(zip(self.names, values, strict=False))

    def start(self, loc: Array, log_scale: Array, constraint: Constraint) -> Theta:
        return self.theta(jnp.asarray(self.initial, loc.dtype)[:, None] + jnp.zeros_like(loc))

    def restrict(self, constraint: Constraint, theta: Theta, design: Array) -> Truncation:
        """`simulate` may know only boxes, so a set that can reject from one gives it that."""

        def draw(values: Array, within: Constraint, u: Array, axis: int | None) -> Array:
            def one(key: Array, values: Array, within: Constraint) -> Array:
                return jnp.asarray(self.simulate(key, self._named(values), within), values.dtype)

            return once(jax.vmap(one, (0, 1, axis), 1)(_keys(u), values, within))

        sampler = Sampler(self.size, theta.loc, lambda values, center, b, u: draw(values, Box(b, center), u, 0))
        return constraint.by_rejection(sampler) or Truncation(lambda u: draw(theta.loc, constraint, u, None), None)

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        if not self.names:
            return self.theta(x[:0])
        drawn = jax.vmap(self.draw, (0, 1))(_keys(u), x)
        return self.theta(once(jnp.stack([drawn[name] for name in self.names]).astype(x.dtype)))

    def log_density(self, x: Array, theta: Theta, design: Array) -> Array:
        return jax.vmap(lambda x, values: self.likelihood(x, self._named(values)), 1)(x, theta.loc)

    def log_prior(self, values: Array) -> Array | None:
        return None if self.prior is None else jax.vmap(lambda one: self.prior(self._named(one)), 1)(values)  # type: ignore[misc]

    def log_marginal(self, x: Array, design: Array) -> Array:
        assert self.marginal is not None
        return jax.vmap(self.marginal, 1)(x)

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        assert data.sample is not None
        y = data.sample.values
        return jax.vmap(lambda values: self.likelihood(y, self._named(values)), 1)(theta.loc).astype(y.dtype)

    def log_predictive_ratio(
        self, u: Array, x: Array, design: Array, data: Data, nodes: Nodes | None, toward: Constraint
    ) -> Array:
        assert data.sample is not None and self.marginal is not None
        y = data.sample.values
        joint = self.log_marginal(jnp.concatenate([jnp.broadcast_to(y[:, None], (len(y), x.shape[1])), x]), design)
        return joint - self.marginal(y) - self.log_marginal(x, design)

    @closed_form_fit
    def fit(self, data: Data) -> Fit:
        assert data.sample is not None
        return Fit(
            jnp.zeros(()) if self.marginal is None else self.marginal(data.sample.values), jnp.zeros(()), jnp.ones(())
        )

    def data_posterior(self, u: Array, data: Data, nodes: Nodes | None, toward: Constraint) -> tuple[Theta, Array]:
        raise NotImplementedError("`estimators` offers nothing that needs this")


def model_from_functions(
    simulate: Callable[..., Array],
    posterior: Callable[..., dict[str, Array]],
    log_likelihood: Callable[..., Array],
    *,
    size: int,
    initial: dict[str, Any],
    log_marginal: Callable[..., Array] | None = None,
    log_prior: Callable[..., Array] | None = None,
) -> FunctionModel:
    """A model from JAX functions. Parameters `theta` are a dict of numbers, like `initial`, where the chains start.

    Args:
        simulate: `(key, theta, box)` to a training sample of `size` values, truncated to the box. `box.sample`
            makes such draws safely and differentiably.
        posterior: `(key, x)` to a draw of theta from the default posterior of a training sample.
        log_likelihood: `(y, theta)` to the log-density of a sample of any length.
        log_marginal: `(y)` to its log-density under the default prior. It switches on an estimator whose variance
            does not grow with the data's size.
        log_prior: `(theta)` to the log default prior, with which `check_model` tests `posterior`.
    """
    size = whole_number(size, "size", 1, 2**16)
    if not isinstance(initial, dict):
        raise TypeError(f"initial must be a dict from the parameters' names to numbers, not {initial!r}")
    theta = {name: as_finite(value, f"the initial {name}") for name, value in initial.items()}
    if any(np.ndim(value) for value in theta.values()):
        raise ValueError("wrong shape: each parameter must be one number; give a vector's parts their own names")
    key, x, y = jax.eval_shape(jax.random.key, 0), np.zeros(size), np.zeros(size + 5)
    simulating = Fingerprinted(simulate, "simulate", key, theta, Box(1.0, 0.0))
    if getattr(simulating.output, "shape", None) != (size,):
        raise ValueError(
            f"wrong shape: simulate must return an array of shape ({size},), but it returned {simulating.output}"
        )
    drawing = Fingerprinted(posterior, "posterior", key, x)
    if not isinstance(drawing.output, dict) or {
        name: getattr(v, "shape", None) for name, v in drawing.output.items()
    } != dict.fromkeys(theta, ()):
        raise ValueError(
            f"wrong shape: posterior must return a dict of one number for each of {list(theta)}, "
            f"but it returned {drawing.output}"
        )
    return FunctionModel(
        size,
        tuple(theta),
        tuple(map(float, theta.values())),
        simulating,
        drawing,
        scalar_function(log_likelihood, "log_likelihood", y, theta),
        None if log_marginal is None else scalar_function(log_marginal, "log_marginal", y),
        None if log_prior is None else scalar_function(log_prior, "log_prior", theta),
    )
