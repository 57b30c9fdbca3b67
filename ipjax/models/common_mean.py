"""Two normal groups with one mean and two variances: the null of the Behrens-Fisher problem."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc

from ipjax.core.constraint import Constraint
from ipjax.core.values import Data, Nodes, Theta
from ipjax.models.gamma_scale import DataScale
from ipjax.models.two_variances import SCALE, FreeGroups, halves
from ipjax.numerics import noise
from ipjax.numerics.lanes import once, row_sum
from ipjax.numerics.roots import increasing_root
from ipjax.numerics.tracing import Array

_NODES = (np.arange(2048) + 0.5) / 2048


def _share_cdf(s: Array, tilt: Array, c: Array, u: Array) -> Array:
    """Less u. The density is φ(s) (1 + tilt · s / √(s² + c))."""
    return (erfc(-s * 0.5**0.5) - tilt * jnp.exp(c / 2) * erfc(jnp.sqrt((s * s + c) / 2))) / 2 - u


class _MeanGivenData:
    """The mean's posterior is a product of two t densities. A Cauchy proposal sits on each possible peak."""

    def __init__(self, data: Data) -> None:
        self.n, self.means, self.squares = (
            data.counts[:, None],
            data.statistics[:2, None],
            data.statistics[2:, None] ** 2,
        )
        n, means, squares = jax.lax.stop_gradient((self.n, self.means, self.squares))
        self.peaks = _peaks(n[:, 0], means[:, 0], squares[:, 0])
        spreads = squares + (self.peaks - means) ** 2
        curvature = (n * (2 * squares - spreads) / spreads**2).sum(0)
        self.widths = jax.lax.rsqrt(jnp.maximum(curvature, (n / spreads).sum(0) * jax.lax.rsqrt(n.sum())))
        log_masses = jnp.log(self.widths) - (n * jnp.log(spreads)).sum(0) / 2
        self.highest = self.peaks[jnp.argmax(log_masses)]
        first = jnp.clip(jax.nn.sigmoid(log_masses[0] - log_masses[1]), 0.02, 0.98)
        self.shares = jnp.stack([first, 1 - first])

    def spreads(self, mean: Array) -> Array:
        """Each group's mean square about a common mean."""
        return self.squares + (mean - self.means) ** 2

    def _log_weight(self, mean: Array) -> Array:
        """Relative to the highest peak, so that a large n loses no digits."""
        at_peak = self.spreads(self.highest)
        rise = (mean - self.highest) * (mean + self.highest - 2 * self.means) / at_peak
        log_ratio = jnp.where(rise > -0.5, jnp.log1p(jnp.maximum(rise, -0.5)), jnp.log(self.spreads(mean) / at_peak))
        peaks, widths, shares = self.peaks[:, None], self.widths[:, None], self.shares[:, None]
        proposal = row_sum(shares * widths / (widths**2 + (mean - peaks) ** 2)) / math.pi
        return -row_sum(self.n * log_ratio) / 2 - jnp.log(proposal)

    def log_normaliser(self) -> Array:
        """Its quadrature error cancels between the marginal and the weights."""
        tangents = np.tan(np.pi * (_NODES - 0.5)).astype(self.peaks.dtype)
        log_weights = self._log_weight((self.peaks[:, None] + self.widths[:, None] * tangents).ravel())
        return jax.nn.logsumexp(log_weights, b=jnp.repeat(self.shares, len(_NODES)) / len(_NODES))

    def draw(self, u: Array) -> tuple[Array, Array]:
        second = u > self.shares[0]
        within = jnp.where(second, (1 - u) / self.shares[1], u / self.shares[0])
        angle = math.pi * jnp.clip(within, 1e-6, 1 - 1e-6)
        peak, width = (jnp.where(second, pair[1], pair[0]) for pair in (self.peaks, self.widths))
        mean = once(peak - width * jnp.cos(angle) / jnp.sin(angle))
        return mean, self._log_weight(mean) - self.log_normaliser()


def _peaks(n: Array, means: Array, squares: Array) -> Array:
    """The outer roots of the cubic score, between the two means. A missing one is replaced by a turning point."""
    gap, share = means[1] - means[0], n[0] / n.sum()
    linear = (share * squares[1] + (1 - share) * squares[0]) / jnp.maximum(gap**2, 1e-12) + share
    half = jnp.sqrt(jnp.maximum((1 + share) ** 2 - 3 * linear, 0))
    turns = (1 + share + jnp.stack([-half, half])) / 3

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        t = (ends[0] + ends[1]) / 2
        past = share * t * (squares[1] + (gap * (1 - t)) ** 2) > (1 - share) * (1 - t) * (squares[0] + (gap * t) ** 2)
        return jnp.where(past, ends[0], t), jnp.where(past, t, ends[1])

    return means[0] + gap * jax.lax.fori_loop(0, 40, halve, (turns.at[0].set(0), turns.at[1].set(1)))[0]


class CommonMean(FreeGroups):
    @property
    def posterior_noise(self) -> int:
        return 3

    @property
    def data_noise(self) -> int:
        return 3

    @property
    def nanoseconds(self) -> float:
        return 600  # with the floored draws of both models

    def parameters(self, theta: Theta) -> dict[str, Array]:
        return {"mu": theta.loc[0], "sigma1": theta.scale, "sigma2": theta.second_scale}

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        # Taken alone, the variances of the two sample means are Lévy variables, and so is their sum. Only the sum
        # hears of the gap between the means; how it divides is a tilted normal variable s in disguise.
        means, totals = halves(x)
        widths = once(jnp.sqrt(totals))
        width = widths[0] + widths[1]
        variance = (width**2 + (means[0] - means[1]) ** 2) / (-2 * jnp.log(u[0]))
        c = once(4 * widths[0] * widths[1] / variance)
        s = increasing_root(_share_cdf, 6.0, (widths[0] - widths[1]) / width, c, u[1])
        log_odds = once(jnp.log(widths[0] / widths[1]) + 2 * jnp.arcsinh(s * jax.lax.rsqrt(c)))
        first, second = jax.nn.sigmoid(log_odds), jax.nn.sigmoid(-log_odds)
        mean = second * means[0] + first * means[1] + jnp.sqrt(variance * first * second) * noise.normal(u[2])
        scales = once(jnp.sqrt(2 * variance * jnp.stack([first, second])))
        return Theta(jnp.broadcast_to(once(mean), means.shape), scales[0], None, scales[1])

    def log_marginal(self, x: Array, design: Array) -> Array:
        """The free model's, times the Cauchy density of the gap between the means."""
        means, totals = halves(x)
        width = row_sum(jnp.sqrt(totals))
        return super().log_marginal(x, design) + jnp.log(width / (math.pi * (width**2 + (means[0] - means[1]) ** 2)))

    def log_data_marginal(self, data: Data) -> Array:
        mean = _MeanGivenData(data)
        scales = DataScale(SCALE, mean.n / 2, jnp.log(mean.spreads(mean.highest)))
        return scales.log_marginal().sum() + mean.log_normaliser()

    def data_posterior(self, u: Array, data: Data, nodes: Nodes | None, toward: Constraint) -> tuple[Theta, Array]:
        given = _MeanGivenData(data)
        mean, log_weight = given.draw(u[0])
        (scales, _), log_weights = DataScale(SCALE, given.n / 2, jnp.log(given.spreads(mean))).draw(u[1:])
        scales = once(scales)
        return Theta(jnp.stack([mean, mean]), scales[0], None, scales[1]), log_weight + row_sum(log_weights)
