"""From the replicates' sums to an estimate, its standard error, and the evidence that it can be trusted."""

from typing import NamedTuple

import jax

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
        return self._replace(deviations=self.deviations * (1 + (error / spread) ** 2) ** 0.5)


class Outcome(NamedTuple):
    log_ratio: Estimate
    slope: Estimate | None
    diagnostics: Diagnostics
    effort: Effort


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


def conclude(sums: Sums, slopes: Array | None, rhat: Array, drift: Array, covered: Array, effort: Effort) -> Outcome:
    """Pool the replicates. Both marginals are unbiased sums, so their ratio has a bias of order se² only."""
    xp = namespace(sums)
    share, log_total = shares(sums.total)
    rest = xp.maximum(1 - share, 1e-7)
    slope = None
    if slopes is not None:
        pooled = (share * slopes).sum(-2, keepdims=True)
        slope = _contrast(pooled[..., 0, :], (pooled - share * slopes) / rest)

    ess = xp.exp(2 * log_total - shares(sums.squares)[1]).min(-1)
    tail_weight = xp.exp(sums.largest.max(-2) - log_total).max(-1)
    # If every weight underflowed, the sums hold only the stand-in for log 0, which is no evidence.
    log_total = xp.where(log_total > -1e29, log_total, xp.nan)
    unresolved = xp.where(covered > 0, 0.0, 1.0)
    diagnostics = Diagnostics(rhat, drift, ess, tail_weight, 1 / (share * share).sum(-2).max(-1), unresolved)
    per_row = jax.tree.map(lambda field: field + xp.zeros_like(ess), (diagnostics, effort))
    return Outcome(_contrast(log_total, xp.log(rest)), slope, *per_row)
