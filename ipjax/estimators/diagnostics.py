"""From the replicates' sums to an estimate, its standard error, and the evidence that it can be trusted."""

from typing import NamedTuple

import jax
import numpy as np

from ipjax.estimators.sums import Sums
from ipjax.numerics.tracing import Array, namespace
from ipjax.quality import Diagnostics, Effort, spread_se

_DRIFT_SIGMAS = 4.5  # by chance, about one run in 2,000 exceeds this in one of the five tests
_DRIFT_TOLERANCE = 0.02  # of a standard deviation; smaller drifts barely move a ratio of marginals
_DEEP_TOLERANCE = 0.1  # of the mass in the deepest strata


class Estimate(NamedTuple):
    """Of one quantity, for each row."""

    value: Array
    deviations: Array  # (..., replicates): jackknife pseudo-values, less their mean
    error: Array  # of approximations that all replicates share

    @property
    def se(self) -> Array:
        return namespace(self).hypot(spread_se(self.deviations), self.error)

    def widened(self, error: float) -> "Estimate":
        """With one more error, which cancels between nearby rows as the replicates' noise does."""
        if not error:
            return self
        spread = spread_se(self.deviations)[..., None] + 1e-12
        return self._replace(
            deviations=self.deviations * ((1 + (error / spread) ** 2) ** 0.5).astype(self.deviations.dtype)
        )


class Outcome(NamedTuple):
    log_ratio: Estimate
    slope: Estimate | None
    diagnostics: Diagnostics
    effort: Effort

    @staticmethod
    def exact(shape: tuple, value: Array, error: Array, slope: Array = None, slope_error: Array = None) -> "Outcome":
        """Of a quadrature."""
        zero, one, endless = (np.broadcast_to(number, shape)[()] for number in (0.0, 1.0, np.inf))
        checks = Diagnostics(
            rhat=one, drift=zero, ess=endless, tail_weight=zero, effective_replicates=endless, unresolved=zero
        )
        sloped = None if slope is None else Estimate(slope, zero[..., None], slope_error)
        return Outcome(Estimate(value, zero[..., None], error), sloped, checks, Effort(*[zero] * len(Effort._fields)))

    def placed_at(self, index: np.ndarray, count: int) -> "Outcome":
        """As those rows of a longer batch. The others are NaN, and took no effort."""

        def placed(leaf: np.ndarray, filler: float = np.nan) -> np.ndarray:
            whole = np.full((count, *leaf.shape[1:]), filler, leaf.dtype)
            whole[index] = leaf
            return whole

        return jax.tree.map(placed, self)._replace(effort=Effort(*(placed(leaf, 0) for leaf in self.effort)))


class Pooled(NamedTuple):
    """Each replicate's sums, with axes (rows, replicates, models)."""

    sums: Sums
    slopes: Array | None  # of the logs of the totals
    covered: Array  # 1 where the table is sound for the row's data
    integration_variances: Array  # (value and slope, rows): the part of the variance that is not the chains'

    @staticmethod
    def of_sums(sums: Sums, tangent: Sums | None) -> "Pooled":
        return Pooled(sums, tangent and tangent.total, 1, np.zeros((2, len(sums.total))))

    @staticmethod
    def of_integrals(integrals: Array, sloped: bool) -> "Pooled":
        """From axes (rows, pieces, fields, replicates, halves, models). The fields are `Sums`, slope and coverage."""
        xp = namespace(integrals)
        total, squares, largest, slope, covered = integrals.transpose(2, 0, 1, 3, 4, 5)
        top = largest.max((1, 3), keepdims=True)
        weights = xp.exp(total - top)
        mass, squares, top = weights.sum((1, 3)), xp.exp(squares - 2 * top).sum((1, 3)), top[:, 0, :, 0]
        sums = Sums(top + xp.log(mass), 2 * top + xp.log(squares), top)
        share = weights * (shares(sums.total)[0] / mass)[:, None, :, None]
        variances, slopes = [_between_halves(share)], None
        if sloped:
            slopes = (weights * slope).sum((1, 3)) / mass
            variances.append(_between_halves(share * (slope - (share * slope).sum((1, 2, 3), keepdims=True))))
        return Pooled(sums, slopes, covered[:, 0, 0, 0, 0], variances)


def _between_halves(terms: Array) -> Array:
    """The integration's part of the variance of a contrast: a replicate's two halves share its table."""
    gaps = terms.sum(1).reshape(len(terms), -1, 4) @ np.array([1.0, -1, -1, 1])
    return (gaps * gaps).sum(1)


def mixing(moments: Array) -> tuple[Array, Array]:
    """Nested R-hat (Margossian and others), and the drift, from `Ensemble.moments`."""
    xp, replicates = namespace(moments), len(moments)
    whole = moments.sum(1)
    mean, square = whole[:, 1] / whole[:, 0], whole[:, 2] / whole[:, 0]
    # A fixed coordinate has no variance but rounding, which the floor hides.
    within = xp.abs(square - mean * mean).mean(0) + 1e-4 * (1 + square.mean(0))
    rhat = xp.sqrt(1 + mean.var(0, ddof=1) / within)[:2].max()

    halves = moments[:, :, 1:] / moments[:, :, :1]
    first, second = halves[:, :, 0], halves[:, :, 1] - 2 * mean.mean(0) * halves[:, :, 0]
    tracked = xp.concatenate([first, second[..., :2]], -1)
    sizes = [
        _DRIFT_TOLERANCE * within[:2] ** 0.5,
        _DEEP_TOLERANCE * mean.mean(0)[2:],
        3 * _DRIFT_TOLERANCE * within[:2],
    ]
    change = tracked[:, 1] - tracked[:, 0]
    # Relative to its mean, the deep mass has no scale of its own, and may be far below float32's squares.
    size = xp.concatenate(sizes)
    change = change / xp.where(size > 0, size, 1)
    allowed = xp.maximum(_DRIFT_SIGMAS * change.std(0, ddof=1) / replicates**0.5, 1)
    return rhat, (xp.abs(change.mean(0)) / allowed).max()


def shares(log_totals: Array) -> tuple[Array, Array]:
    """Each replicate's share of the pooled sum, and the log of that sum. Axes end in (replicates, models)."""
    xp = namespace(log_totals)
    top = log_totals.max(-2, keepdims=True)
    weights = xp.exp(log_totals - top)
    total = weights.sum(-2, keepdims=True)
    return weights / total, (top + xp.log(total))[..., 0, :]


def _contrast(value: Array, without_each: Array) -> Estimate:
    """The alternative less the null, with the jackknife's deviations."""
    left_out = without_each[..., 1] - without_each[..., 0]
    deviations = (left_out.shape[-1] - 1) * (left_out.mean(-1, keepdims=True) - left_out)
    difference = value[..., 1] - value[..., 0]
    return Estimate(difference, deviations, namespace(value).zeros_like(difference))


def conclude(pooled: Pooled, rhat: Array, drift: Array, effort: Effort) -> Outcome:
    """Pool the replicates. Both marginals are unbiased sums, so their ratio has a bias of order se² only."""
    sums, slopes, xp = pooled.sums, pooled.slopes, namespace(pooled.sums)
    share, log_total = shares(sums.total)
    rest = xp.maximum(1 - share, 1e-7)
    slope = None
    if slopes is not None:
        mean = (share * slopes).sum(-2, keepdims=True)
        slope = _contrast(mean[..., 0, :], (mean - share * slopes) / rest)

    ess = xp.exp(2 * log_total - shares(sums.squares)[1]).min(-1)
    tail_weight = xp.exp(sums.largest.max(-2) - log_total).max(-1)
    # If every weight underflowed, the sums hold only the stand-in for log 0, which is no evidence.
    log_total = xp.where(log_total > -1e29, log_total, xp.nan)
    unresolved = xp.where(pooled.covered > 0, 0.0, 1.0)
    diagnostics = Diagnostics(rhat, drift, ess, tail_weight, 1 / (share * share).sum(-2).max(-1), unresolved)
    per_row = jax.tree.map(lambda field: field + xp.zeros_like(ess), (diagnostics, effort))
    return Outcome(_contrast(log_total, xp.log(rest)), slope, *per_row)
