"""The links of binomial regression, safe far out in the tails, and the mode of its penalised likelihood."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import linalg, special

from ipjax.numerics.tracing import Array

_STEPS = 2.0 ** -np.arange(-1, 5)  # the multiples of a scoring step that are tried


class Link(NamedTuple):
    """Functions of the linear predictor η, whose probability is t."""

    probability: Callable[[Array], Array]
    logs: Callable[[Array], tuple[Array, Array]]  # of t and of 1 - t
    log_slope: Callable[[Array], Array]  # log dt/dη
    inverse: Callable[[Array, Array], Array]  # η from w, which is 1 - t where the second argument holds, and else t
    symmetric: bool

    def log_jeffreys(self, eta: Array) -> Array:
        """Of one trial: (dt/dη) / √(t (1 - t))."""
        return self.log_slope(eta) - sum(self.logs(eta)) / 2


def _logistic_logs(eta: Array) -> tuple[Array, Array]:
    rest = jnp.log(1 + jnp.exp(-jnp.minimum(abs(eta), 40)))  # log1p and subnormal numbers are slow
    return jnp.minimum(eta, 0) - rest, jnp.minimum(-eta, 0) - rest


def _normal_logs(eta: Array) -> tuple[Array, Array]:
    z = abs(eta)
    tail, series = special.erfc(z * 0.5**0.5) / 2, 1 - (1 - (3 - 15 / z**2) / z**2) / z**2
    small = jnp.where(z < 12, jnp.log(tail), jnp.log(series / z) - (z * z + math.log(2 * math.pi)) / 2)
    return jnp.where(eta < 0, small, jnp.log1p(-tail)), jnp.where(eta < 0, jnp.log1p(-tail), small)


def _hazard(eta: Array) -> Array:
    return jnp.exp(jnp.minimum(eta, 40))


LINKS = {
    "logit": Link(
        jax.nn.sigmoid,
        _logistic_logs,
        lambda eta: sum(_logistic_logs(eta)),
        lambda w, upper: jnp.where(upper, -1, 1) * jnp.log(w / (1 - w)),
        symmetric=True,
    ),
    "probit": Link(
        lambda eta: special.erfc(-eta * 0.5**0.5) / 2,
        _normal_logs,
        lambda eta: -(eta * eta + math.log(2 * math.pi)) / 2,
        lambda w, upper: jnp.where(upper, -1, 1) * special.ndtri(w),
        symmetric=True,
    ),
    "cloglog": Link(
        lambda eta: -jnp.expm1(-_hazard(eta)),
        lambda eta: (jnp.where(eta < -30, eta, jnp.log(-jnp.expm1(-_hazard(eta)))), -_hazard(eta)),
        lambda eta: jnp.minimum(eta, 40) - _hazard(eta),
        lambda w, upper: jnp.log(-jnp.where(upper, jnp.log(w), jnp.log1p(-w))),
        symmetric=False,
    ),
}


def log_terms(logs: tuple[Array, Array], successes: Array, trials: Array) -> Array:
    """Each row's log-likelihood, from `Link.logs`."""
    return successes * logs[0] + (trials - successes) * logs[1]


class Mode(NamedTuple):
    """Of the likelihood with Firth's penalty, which is finite for separated data too."""

    place: Array
    root: Array  # the lower Cholesky factor of the information there
    inverse_root: Array
    outward: Array  # the scoring step of the likelihood alone, which points along any separation
    variances: Array  # of each row's η
    leverages: Array


def penalised_mode(link: Link, basis: Array, successes: Array, trials: Array) -> Mode:
    """Fisher scoring, with half a success and half a failure added to each row in proportion to its leverage."""

    def climb(state: tuple[Array, Array, Mode, Array]) -> tuple[Array, Array, Mode, Array]:
        count, _, _, place = state
        eta = place @ basis
        (success, failure), slope = link.logs(eta), link.log_slope(eta)
        up, down = jnp.exp(slope - success), jnp.exp(slope - failure)
        weights = trials * up * down
        root = jnp.linalg.cholesky((basis * weights) @ basis.T)
        inverse = linalg.solve_triangular(root, jnp.eye(len(root), dtype=root.dtype), lower=True)
        variances = ((inverse @ basis) ** 2).sum(0)
        leverages = weights * variances
        scores = jnp.stack([successes * up - (trials - successes) * down, leverages * (up - down) / 2], 1)
        outward, inward = (inverse @ (basis @ scores)).T @ inverse
        tried = place + jnp.asarray(_STEPS, place.dtype)[:, None] * (outward + inward)
        heights = log_terms(link.logs(tried @ basis), successes + leverages / 2, trials + leverages).sum(1)
        distance = ((root.T @ (outward + inward)) ** 2).sum()
        return (
            count + 1,
            distance,
            Mode(place, root, inverse, outward, variances, leverages),
            tried[jnp.argmax(heights)],
        )

    zero, by_row = jnp.zeros_like(basis[:, 0]), jnp.zeros_like(basis[0])
    start = 0, zero[0] + 1, Mode(zero, jnp.diag(zero), jnp.diag(zero), zero, by_row, by_row), zero
    return jax.lax.while_loop(lambda state: (state[0] < 100) & (state[1] > 1e-4), climb, start)[2]
