"""Two normal values in a box, at least a floor apart.

Their gap and their midpoint are independent, and the gap's density in the set is log-concave with no feature finer
than the scale. One polynomial therefore holds it, at a tenth of the cost of `separated.apart`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev, legendre

from ipjax.numerics.lanes import once
from ipjax.numerics.roots import increasing_root
from ipjax.numerics.special import LOG_SQRT_2PI
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import Truncation, truncated_normal

_FALL = 13  # gaps whose log density is this far below its peak are left out
_NODES, _WEIGHTS = legendre.leggauss(16)
_TO_CDF = chebyshev.chebint(np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1)), lbnd=-1)


def _series(coefficients: Array, t: Array) -> Array:
    """Chebyshev's, by Clenshaw's recurrence."""
    last, before = jnp.zeros_like(t), jnp.zeros_like(t)
    for j in range(len(coefficients) - 1, 0, -1):
        last, before = coefficients[j] + 2 * t * last - before, last
    return coefficients[0] + t * last - before


def normal_pair_apart(loc: Array, scale: Array, center: Array, b: Array, floor: Array) -> Truncation:
    """`loc` and `scale` have one axis, of lanes. A draw takes noise of shape (2, lanes)."""

    def midpoint(gap: Array) -> Truncation:
        room = jnp.maximum(b - gap / 2, 1e-6 * b)
        return truncated_normal(loc - center, scale * 0.5**0.5, -room, room)

    # From the floor, the log density falls at least as fast as (2 slope z + z²) / 4, with z in units of the scale.
    slope = (floor + jnp.maximum(2 * (jnp.abs(loc - center) - b) + floor, 0)) / scale
    reach = once(jnp.minimum(scale * 4 * _FALL / (slope + jnp.sqrt(slope**2 + 4 * _FALL)), 2 * b - floor))
    gaps = once(floor + reach * ((_NODES[:, None] + 1) / 2).astype(reach.dtype))
    log_heights = once(midpoint(gaps).log_mass - (gaps / scale) ** 2 / 4)
    top = jax.lax.stop_gradient(log_heights[0])
    heights = once(jnp.exp(jnp.minimum(log_heights - top, 5)))
    area = (_WEIGHTS[:, None].astype(reach.dtype) * heights).sum(0)

    def draw(u: Array) -> Array:
        cdf = jnp.matmul(_TO_CDF.astype(reach.dtype), heights / area, precision="highest")
        # The noise's sign says which value comes first, and its size gives the gap.
        t = increasing_root(lambda t, cdf, u: _series(cdf, t) - u, 1.0, cdf, jnp.abs(2 * u[0] - 1))
        gap = once(floor + reach * (t + 1) / 2)
        middle, half = once(center + midpoint(gap).draw(u[1])), jnp.where(u[0] < 0.5, -gap, gap) / 2
        return jnp.stack([middle - half, middle + half])

    return Truncation(draw, top + jnp.log(area * reach / (scale * 2**0.5)) - LOG_SQRT_2PI)
