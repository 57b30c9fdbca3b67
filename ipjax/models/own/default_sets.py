"""The default set for users' models whose chain a plain box would not confine."""

import jax
import numpy as np

from ipjax.constraints import SpreadBox
from ipjax.constraints.mapped_box import MappedBox
from ipjax.core.constraint import Constraint, default_half_width
from ipjax.core.pair import Pair
from ipjax.core.values import Observed
from ipjax.data import Spread, refuse
from ipjax.models.own.densities import DensityModel
from ipjax.models.own.gridded import GriddedModel
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array, namespace, precisely

_FLOOR = 0.02  # of the half-width, and so about a tenth of the data's standard deviation
_ANY_SPREAD_BOX = SpreadBox(1.0, _FLOOR, 0.0)


@jax.jit
def _piles_up(model: GriddedModel) -> Array:
    """For each bound of the support, whether the default marginal has infinite mass there, as a scale model's has."""
    z = np.array([-12.0, -24, 12, 24]) + np.linspace(0, 1, model.size)[:, None]
    x, log_slope = model.support.natural(z)
    near, nearer = (model.log_marginal(x, None) + log_slope.sum(0)).reshape(2, 2).T
    return (near - nearer < 1) & np.isfinite(model.support)  # a density 1 / |z| falls by 0.7, and 1 / z² by 1.4


def confining_set(pair: Pair, observed: Observed) -> Constraint | None:
    """The default rule on the real line to which the support maps, or None where a plain box serves.

    Two models with two parameters each can both shrink onto one value, so their samples get a floor on the spread.
    """
    null, alternative = pair.having(GriddedModel)
    if not pair.both_have(GriddedModel) or null.discrete or not (null.names and alternative.names):
        return None
    floored = len(null.names) == len(alternative.names) == null.size == 2
    mapped = pair.both_have(DensityModel) and null.support == alternative.support and not null.support.whole
    if mapped and len(null.names) == len(alternative.names) == 1:
        mapped = (precisely(_piles_up, null) & precisely(_piles_up, alternative)).any()
    if not mapped:
        b = default_half_width(observed.spread, observed.spread.mean)
        return replace(_ANY_SPREAD_BOX, b=b, floor=_FLOOR * b, center=observed.spread.mean) if floored else None
    assert observed.data.sample is not None
    xp = namespace(observed)
    with np.errstate(all="ignore"):
        z = null.support.unbounded(observed.data.sample.values)
        usable = xp.isfinite(z)  # an observation may lie on a bound
        n = usable.sum(-1)
        center = xp.where(usable, z, 0).sum(-1) / n
        z = xp.where(usable, z, center[..., None])
        spread = Spread(n, center, z.std(-1) * (z.shape[-1] / n) ** 0.5, z.min(-1), z.max(-1))
        b = default_half_width(spread, center)
    refuse(~(b > 0), "fewer than two different values are inside the support, so pass a Box")
    return MappedBox(b, center, _FLOOR * b if floored else None, null.support)
