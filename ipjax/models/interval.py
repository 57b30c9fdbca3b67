"""Normal models whose mean, or difference of two means, lies within an interval or outside it."""

from typing import Self

import jax
import jax.numpy as jnp

from ipjax.core.constraint import Frame
from ipjax.models.contrast import ContrastModel
from ipjax.numerics import special
from ipjax.numerics.lanes import larger, once
from ipjax.numerics.modules import field, replace
from ipjax.numerics.tracing import Array
from ipjax.numerics.truncated import truncated_normal

_NARROW = 0.3  # of the density's own scale; across less, two terms of a series beat a difference of two tails


class IntervalNormalModel(ContrastModel):
    """|contrast| is at most `margin` if `within`, and otherwise above it."""

    margin: Array = None
    within: bool = field(static=True, default=True)

    @property
    def _sign(self) -> int:
        return 1 if self.within else -1

    def in_frame(self, frame: Frame) -> Self:
        return replace(super().in_frame(frame), margin=frame.length(self.margin))

    def nearest(self, contrast: Array) -> Array:
        beyond = jnp.abs(contrast) > self.margin
        return jnp.where(beyond == self.within, jnp.where(contrast < 0, -self.margin, self.margin), contrast)

    def arc(self, center: Array, width: Array) -> Array:
        ends = (center - self.margin) * (center + self.margin)
        return once(jnp.arctan2(2 * self.margin * width, self._sign * (width**2 + ends)))

    def cauchy_draw(self, u: Array, center: Array, width: Array) -> tuple[Array, Array]:
        """The angle turns upward from one end. Outside, it passes through infinity to reach the other."""
        edge, arc = -self._sign * self.margin, self.arc(center, width)
        gap, sine, cosine = edge - center, once(jnp.sin(u * arc)), once(jnp.cos(u * arc))
        run, least = width * cosine - gap * sine, jnp.finfo(u.dtype).eps * width
        # Rounding could carry the angle past the pole, and an inside draw to the wrong side of it.
        run = once(larger(jnp.abs(run), least) * jnp.where((run < 0) & (not self.within), -1, 1))
        radius = jnp.hypot(width, gap)
        from_edge, from_center = edge + radius**2 * sine / run, center + width * (width * sine + gap * cosine) / run
        contrast = jnp.where(arc > 2, from_center, from_edge)  # each keeps its digits where most draws fall
        return self.nearest(contrast), radius / jnp.abs(run)

    def _tails(self, distance: Array, sd: Array) -> tuple[Array, Array]:
        """The mild log mass beyond the nearer end, and the log of the farther end's tail over the nearer end's."""
        near, far = self._sign * (distance - self.margin) / sd, (distance + self.margin) / sd
        fall = jnp.where(near > 0, 2 * distance * self.margin / sd**2, far**2 / 2)  # (far² - max(near, 0)²) / 2
        log_near = special.log_scaled_normal_tail(near)
        return log_near, special.log_scaled_normal_tail(far) - log_near - fall

    def log_mild_mass(self, mean: Array, sd: Array) -> Array:
        log_near, log_ratio = self._tails(jnp.abs(mean), sd)
        if not self.within:
            return log_near + jax.nn.softplus(log_ratio)
        narrow = 2 * self.margin / sd * (1 + jnp.abs(mean) / sd) < _NARROW
        half, middle = self.margin / sd, jnp.where(narrow, jnp.abs(mean) / sd, 0)
        fall = jnp.where(middle > half, half * (middle - half / 2), middle**2 / 2)
        series = jnp.log(2 * half) - special.LOG_SQRT_2PI - fall + half**2 * (middle**2 - 1) / 6
        return jnp.where(narrow, series, log_near + special.log1mexp(jnp.where(narrow, 1, -log_ratio)))

    def normal_draw(self, u: Array, mean: Array, sd: Array) -> tuple[Array, Array]:
        """Outside, the choice of a side is frozen, and its weight carries the derivative."""
        if self.within:
            return truncated_normal(mean, sd, -self.margin, self.margin).draw(u), 0.0
        log_odds = jnp.where(mean < 0, -1, 1) * self._tails(jnp.where(mean < 0, -mean, mean), sd)[1]
        lower = jax.lax.stop_gradient(jax.nn.sigmoid(log_odds))
        side, eps = jnp.where(u < lower, -1, 1), jnp.finfo(u.dtype).eps
        outward = jnp.clip(jnp.abs(u - lower) / jnp.where(u < lower, lower, 1 - lower), eps, 1 - eps)
        tail = truncated_normal(side * mean, sd, self.margin, larger(side * mean, self.margin) + 12 * sd)
        log_share = jax.nn.log_sigmoid(-side * log_odds)
        return side * tail.draw(outward), log_share - jax.lax.stop_gradient(log_share)
