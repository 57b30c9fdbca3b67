"""The integral priors of a reduced pair of linear models, solved on a lattice. They depend on q alone.

By symmetry only the length r of a training sample matters, so the chain is a Markov kernel on one
line. Here the ball has radius 1, a sample has d = q + 1 values, u = r / σ, ξ = ‖μ‖ / σ, and F(a, k)
= ₀F₁(; a; k² / 4):

    (ξ, log σ) given r  ∝  u ξ^(q-1) exp(-(u² + ξ²) / 2) F(q/2 + 1, u ξ)
    log r given (ξ, σ)  ∝  u^d exp(-(u² + ξ²) / 2) F(d/2, u ξ),  for r ≤ 1

The null's steps are the second line at ξ = 0, read in both directions. The stationary law of the
kernel, discretised by the trapezoid rule (Nyström's method), gives both priors. Far below the ball
they fall as a power of the scale.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ipjax.numerics.tracing import Array, namespace

_ABOVE = 8.0  # in log scale above the ball, where the null's prior is its limit σ^-d to within 1e-6
_SQUARINGS = 11  # 2,048 transitions; far more than the slowest chain, q = 1, needs


class LogDensity(NamedTuple):
    """A piecewise cubic on evenly spaced knots, continued as a straight line at both ends."""

    start: float
    step: float
    coefficients: np.ndarray  # (4, pieces), lowest power first

    @staticmethod
    def through(knots: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> "LogDensity":
        step = float(knots[1] - knots[0])
        rise, tangent = np.diff(values), slopes * step
        square, cube = 3 * rise - 2 * tangent[:-1] - tangent[1:], tangent[:-1] + tangent[1:] - 2 * rise
        inner = np.stack([values[:-1], tangent[:-1], square, cube])
        first, last = [values[0] - tangent[0], tangent[0], 0, 0], [values[-1], tangent[-1], 0, 0]
        return LogDensity(float(knots[0]) - step, step, np.column_stack([first, inner, last]))

    def with_slope(self, x: Array) -> tuple[Array, Array]:
        xp, position = namespace(x), (x - self.start) / self.step
        piece = xp.fmin(xp.fmax(position, 0), self.coefficients.shape[1] - 1).astype(int)
        (c0, c1, c2, c3), t = xp.asarray(self.coefficients, x.dtype).take(piece, 1), position - piece
        return c0 + t * (c1 + t * (c2 + t * c3)), (c1 + t * (2 * c2 + 3 * t * c3)) / self.step


class NullPriorOnGrid(NamedTuple):
    null_scale: LogDensity  # of log(σ √d) under the null's integral prior
    sample_length: LogDensity  # of log r ≤ 0 for the null's training samples


def _log_bessel(a: float) -> Callable[[np.ndarray], np.ndarray]:
    """log F(a, k) - k as a function of log k, from a table that errs by less than 1e-5."""
    from scipy import special

    log_k = np.linspace(-14, 19, int(3000 * a**0.5) + 4000)
    small, large = np.split(np.exp(log_k), [np.searchsorted(log_k, math.log(30))])
    series = np.log(special.hyp0f1(a, small**2 / 4)) - small
    scaled = np.log(special.ive(a - 1, large)) + math.lgamma(a) + (1 - a) * np.log(large / 2)
    values = np.concatenate([series, scaled])
    return lambda x: np.interp(x, log_k, values)


def _log_chi(d: int, log_u: np.ndarray) -> np.ndarray:
    """The log density of the logarithm of a χ variable."""
    return d * log_u - np.exp(2 * log_u) / 2 - (d / 2 - 1) * math.log(2) - math.lgamma(d / 2)


def _softplus_rule(low: float, high: float, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on (0, high): evenly spaced above 1, and geometrically down to e^low."""
    y = np.arange(low, high + step, step)
    return np.logaddexp(0, y), step * np.exp(-np.logaddexp(0, -y))


def _scale_rule(d: int, lowest: float, fineness: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights in log σ. Above the ball only a plain exponential tail is left, so they thin out."""
    step = min(0.3, 0.55 / math.sqrt(d)) / math.sqrt(fineness)
    y = np.arange(lowest, 3.3, step)
    stretch = np.exp(2 * y - 4)
    return y + stretch, step * (1 + 2 * stretch)


class HalfSteps:
    """The two log densities above, normalised, in dξ d log u and in d log u."""

    def __init__(self, q: int) -> None:
        self.q, self.d = q, q + 1
        self.posterior_bessel, self.sample_bessel = _log_bessel(q / 2 + 1), _log_bessel(self.d / 2)
        log_power = (1 - self.d / 2) * math.log(2)
        log_gammas = math.lgamma(self.d / 2) - math.lgamma(q / 2) - math.lgamma(q / 2 + 1)
        self.log_posterior_constant = log_power + log_gammas + math.log(2 / math.pi)
        self.log_sample_constant = log_power - math.lgamma(self.d / 2)

    def log_densities(self, xi: np.ndarray, log_u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_k, shared = np.log(xi) + log_u, -((np.exp(log_u) - xi) ** 2) / 2
        log_factor = (self.q - 1) * np.log(xi) + self.log_posterior_constant
        return (
            shared + self.posterior_bessel(log_k) + log_u + log_factor,
            shared + self.sample_bessel(log_k) + (self.d * log_u + self.log_sample_constant),
        )


def _short_moves(steps: HalfSteps, least_xi: float) -> tuple[np.ndarray, np.ndarray]:
    """For ξ above this, r moves by less than the nodes' spacing. A few such moves in log r, and their probabilities.

    At each node of a Gauss rule in 1 / ξ, two moves match the mean and variance.
    """
    nodes, weights = np.polynomial.legendre.leggauss(3)
    xi, xi_weights = 2 * least_xi / (1 + nodes[:, None]), 2 * least_xi * weights / (1 + nodes) ** 2
    spacing = 0.5 / xi
    log_u = np.log(xi) + spacing * np.arange(-30, 31)
    posterior, sample = (_exp(log_density) * spacing for log_density in steps.log_densities(xi, log_u))
    means = [np.average(log_u, 1, density, keepdims=True) for density in (posterior, sample)]
    variance = np.average((log_u - means[0]) ** 2, 1, posterior) + np.average((log_u - means[1]) ** 2, 1, sample)
    moves = means[1] - means[0] + np.sqrt(variance)[:, None] * [-1, 1]
    return moves.ravel(), np.repeat(xi_weights * posterior.sum(1) / 2, 2)


def _long_moves(
    steps: HalfSteps, log_r: np.ndarray, weights: np.ndarray, xi_rule: tuple[np.ndarray, np.ndarray], fineness: float
) -> np.ndarray:
    """The probabilities of r → (μ, σ) → r′ between the nodes, for the other ξ."""
    from scipy.special import chndtr

    (all_xi, xi_weights), d = xi_rule, steps.d
    kernel = np.zeros((len(log_r), len(log_r)))
    scale_rule = _scale_rule(d, log_r.min() - math.log(all_xi[-1]), fineness)
    for log_scale, scale_weight in zip(*scale_rule, strict=True):
        radius = math.exp(-log_scale)
        xi = all_xi[all_xi < radius + math.sqrt(d) + 7, None]
        near = slice(np.count_nonzero(log_r - log_scale > math.log(all_xi[-1] + 7)), None)
        log_posterior, log_sample = steps.log_densities(xi, log_r[near] - log_scale)

        mass, cut = np.ones_like(xi), radius < np.sqrt(xi**2 + d) + 6
        mass[cut] = chndtr(radius**2, d, xi[cut] ** 2)
        # A small mass lies against the ball's edge, where the nodes are dense and the χ² routine is not accurate.
        largest = log_sample.max(1, keepdims=True)
        sample = _exp(log_sample - largest) * weights[near]
        on_nodes = sample.sum(1, keepdims=True)
        sample *= np.where(mass < 1e-3, 1 / on_nodes, _exp(largest) / np.maximum(mass, 1e-3))
        posterior = _exp(log_posterior) * (scale_weight * xi_weights[: len(xi), None])
        kernel[near, near] += posterior.T @ sample
    return kernel


def _through_alternative(
    q: int, log_r: np.ndarray, weights: np.ndarray, fineness: float
) -> tuple[np.ndarray, np.ndarray]:
    """The values of log r′ that the nodes reach, and the probabilities, (nodes, values). What is left stays put."""
    steps, xi_step = HalfSteps(q), 0.8 / fineness**0.25
    xi_rule = _softplus_rule(-14 / q, 2 / weights.max() + math.sqrt(q) + 4, xi_step)
    moves, chances = _short_moves(steps, xi_rule[0][-1] + xi_step / 2)
    kernel = _long_moves(steps, log_r, weights, xi_rule, fineness)
    kernel += np.diag(1 - kernel.sum(1) - chances.sum())
    reached = np.minimum(log_r + np.append(0, moves)[:, None], 0).ravel()
    return reached, np.hstack([kernel, np.kron(chances, np.eye(len(log_r)))])


def _knots(low: float, high: float, d: int) -> np.ndarray:
    """The priors' features are about 1 / √d wide, so interpolation errs by less than 1e-5."""
    return np.linspace(low, high, int(10 * math.sqrt(d) * (high - low)))


def _exp(x: np.ndarray) -> np.ndarray:
    """Kept away from subnormal numbers, whose products are very slow."""
    return np.exp(np.maximum(x, -300))


def _mixture(log_terms: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of each row's sum, and its derivative."""
    largest = log_terms.max(1)
    terms = _exp(log_terms - largest[:, None])
    return largest + np.log(terms.sum(1)), (terms * slopes).sum(1) / terms.sum(1)


@functools.cache
def solved_prior(q: int, fineness: float) -> NullPriorOnGrid:
    """Both priors for q added columns. Doubling `fineness` halves the lattice's spacing and makes it deeper."""
    d = q + 1
    # The power law holds below `depth`, and the lattice's lower end disturbs it up to `margin` above that end.
    # Both follow the rates at which the disturbances were seen to die away, about d and 1.6 √q.
    depth, margin = (1.3 + 11 / d) * fineness**0.25, (0.5 + 6 / q**0.5) * fineness**0.25
    unit = 0.45 / math.sqrt(d + 1)
    distance, weights = _softplus_rule(-12 - math.log(d) / 2, (depth + margin) / unit, 0.5 / fineness)
    log_r, weights = -unit * distance, unit * weights

    log_scale, scale_weights = _scale_rule(d, log_r.min() - math.log(math.sqrt(d) + 5), fineness)
    log_chi = _log_chi(d, log_r - log_scale[:, None])
    log_mass = np.logaddexp.reduce(log_chi + np.log(weights), 1)
    to_sample = _exp(log_chi - log_mass[:, None]) * weights
    reached, outward = _through_alternative(q, log_r, weights, fineness)
    to_scale = _exp(_log_chi(d, reached[:, None] - log_scale)) * scale_weights

    # Products of positive matrices keep tiny probabilities accurate, which a linear solver would not.
    transition = outward @ to_scale @ to_sample
    for _ in range(_SQUARINGS):
        transition /= transition.sum(1, keepdims=True)
        transition = transition @ transition
    returned = transition[0] @ outward

    knots = _knots(-depth, 0, d)
    log_u = knots[:, None] - log_scale
    log_terms = _log_chi(d, log_u) + np.log(returned @ to_scale) - log_mass
    length_values, length_slopes = _mixture(log_terms, d - np.exp(2 * log_u))
    sample_length = LogDensity.through(knots, length_values, length_slopes)

    knots = _knots(-depth, _ABOVE, d)
    log_u = reached - knots[:, None] + math.log(d) / 2
    values, slopes = _mixture(_log_chi(d, log_u) + np.log(returned), np.exp(2 * log_u) - d)
    # One power for both, or a very wide ball would drift toward either model.
    slopes[0] = length_slopes[0]
    return NullPriorOnGrid(LogDensity.through(knots, values, slopes), sample_length)
