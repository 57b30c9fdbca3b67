"""The data's default posterior where it has no closed form: nested quadrature about a mode, refined until it is met.

`Quadrature` serves any model with at most two parameters. `NumericalPosterior` fills it in for a location and a scale.
"""

import abc
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core.capabilities import DataPosterior, Equivariant
from ipjax.core.constraint import Constraint
from ipjax.core.values import BATCH, Data, Fit, Nodes, Sample, Theta
from ipjax.numerics import quadrature, splines
from ipjax.numerics.packing import in_chunks
from ipjax.numerics.tracing import Array, is_traced

NODES = 8192
_BREAKS = 64  # observations at which the location's range is cut, since a density may have a kink or a spike at each
_MOST_NANOSECONDS = 14e9  # nominal, for each of a data set's rules beyond the first


class _Rule(NamedTuple):
    points: int  # nodes along each axis; odd, so that every other node is a coarser rule
    reach: float  # in widths of the posterior
    panels: bool = False


_NEAR, _WIDE, _PANELS = _Rule(25, 14), _Rule(65, 60), _Rule(161, 0, panels=True)
_QUANTILES = 16  # more cuts, for a larger sample, whose far clusters may hold other modes


class Quadrature(DataPosterior):
    """Its parameters have an inner and an outer coordinate, each on the whole real line."""

    @property
    def data_noise(self) -> int:
        return 1

    @property
    @abc.abstractmethod
    def free(self) -> tuple[bool, bool]:
        """Whether the inner coordinate is, and the outer."""

    @abc.abstractmethod
    def mode(self, data: Data) -> Array:
        """Inner, outer, and anything more that the widths need. It need not be precise or differentiable."""

    @abc.abstractmethod
    def outer_width(self, data: Data, mode: Array) -> Array:
        """About the posterior's standard deviation."""

    @abc.abstractmethod
    def inner_peak(self, data: Data, mode: Array, outer: Array) -> tuple[Array, Array]:
        """The centre and the width of the inner coordinate, given the outer."""

    @abc.abstractmethod
    def log_joint(self, data: Data, inner: Array, outer: Array) -> Array:
        """The likelihood times the prior density of the coordinates."""

    @abc.abstractmethod
    def node_values(self, inner: Array, outer: Array) -> list[Array]:
        """The two numbers that `Nodes` holds for each point."""

    @property
    def evaluation_nanoseconds(self) -> float:
        """For one observation's log-density, with its share of the work around it."""
        return 7

    def kinks(self, values: Array) -> Array:
        """The inner coordinate at which each observation may give the posterior a kink or a spike."""
        return values

    @property
    def landmarks(self) -> list[Array]:
        """Locations, besides the observations, where the posterior may have a kink or a peak."""
        return []

    @property
    def multimodal(self) -> bool:
        """Whether a rule round one mode could miss another, with no sign in its error."""
        return False

    @property
    def _panel_rule(self) -> tuple[int, float]:
        """With no outer coordinate, a panel can afford to resolve peaks far narrower than itself."""
        return (33, 2.6) if self.free[1] else (257, 3.2)

    def fit(self, data: Data, tolerance: float) -> Fit:
        """Try finer rules until the error is within the tolerance, and keep each data set's best."""
        assert data.sample is not None
        length, free = data.sample.values.shape[-1], sum(self.free)
        rules = [_WIDE, _PANELS] if length <= 2048 or free < 2 else [_NEAR, _WIDE, _PANELS]
        most = _MOST_NANOSECONDS / self.evaluation_nanoseconds / length
        rules = [rules[0], *(rule for rule in rules[1:] if self._cost(rule, length) <= most)]
        if self.multimodal:
            rules = rules[-1:]
        mode = in_chunks(type(self).mode, (self, data), 200 * length)

        def fitted(rule: _Rule) -> Fit:
            one_row = self._cost(rule, length) // (rule.points if self.free[1] else 1) * min(length, BATCH)
            return in_chunks(_FITS[rule], (self, data, mode), 64 * (self._cost(rule, length) + one_row + NODES))

        if is_traced(self, data):
            return fitted(_PANELS if length <= _BREAKS else rules[0])
        best = fitted(rules[0])
        for rule in rules[1:]:
            if ((best.error <= tolerance) | ~np.isfinite(data.sample.values).all(-1)).all():
                break
            finer = fitted(rule)
            # A rule that is further from a finer one than their errors allow has missed something.
            unexplained = np.abs(best.log_marginal - finer.log_marginal) - finer.error
            best = best._replace(
                error=np.where(np.isfinite(unexplained), np.maximum(best.error, unexplained), best.error)
            )
            better = ~(best.error <= finer.error) & np.isfinite(finer.error)
            best = jax.tree.map(lambda new, old, better=better: np.where(better, new.T, old.T).T, finer, best)
        return best

    def _cost(self, rule: _Rule, length: int) -> int:
        locations = (min(length, _BREAKS + _QUANTILES) + 6) * self._panel_rule[0] if rule.panels else rule.points
        return (locations if self.free[0] else 1) * (rule.points if self.free[1] else 1)


class NumericalPosterior(Quadrature, Equivariant):
    loc: Array | None  # its fixed value, or None if it is free
    scale: Array | None

    @abc.abstractmethod
    def log_posterior(self, data: Data, theta: Theta) -> Array:
        """Unnormalised, in location and log scale."""

    @property
    def free(self) -> tuple[bool, bool]:
        return self.loc is None, self.scale is None

    def mode(self, data: Data) -> Array:
        return _mode(self, data)

    def outer_width(self, data: Data, mode: Array) -> Array:
        return 0.7 * jax.lax.stop_gradient(data.counts[0]) ** -0.5

    def inner_peak(self, data: Data, mode: Array, outer: Array) -> tuple[Array, Array]:
        return mode[0], jax.lax.stop_gradient(data.counts[0]) ** -0.5 * jnp.exp(outer)

    def log_joint(self, data: Data, inner: Array, outer: Array) -> Array:
        return self.log_posterior(data, self.at(inner, outer))

    def node_values(self, inner: Array, outer: Array) -> list[Array]:
        theta = self.at(inner, outer)
        return [theta.loc[0], theta.scale]

    def at(self, loc: Array, log_scale: Array) -> Theta:
        loc, scale = jnp.broadcast_arrays(loc, jnp.exp(log_scale))
        loc = loc if self.loc is None else jnp.full_like(loc, self.loc)
        return Theta(loc[None], scale if self.scale is None else jnp.full_like(scale, self.scale))

    def data_scale(self, data: Data, nodes: Nodes | None) -> Array:
        assert nodes is not None
        return nodes.modal_scale

    def data_posterior(self, u: Array, data: Data, nodes: Nodes | None, toward: Constraint) -> tuple[Theta, Array]:
        loc, scale, log_weight = pick(nodes, u[0])
        scale = scale if self.scale is None else jnp.full_like(u[0], self.scale)
        return Theta(loc[None] if self.loc is None else jnp.full_like(u[:1], self.loc), scale), log_weight


def pick(nodes: Nodes | None, u: Array) -> list[Array]:
    """The two parameters and the log weight of a node at random."""
    assert nodes is not None
    index = jnp.minimum((u * NODES).astype(jnp.int32), NODES - 1)
    return [splines.lookup(field, index).astype(u.dtype) for field in nodes[:3]]


def _mode(model: NumericalPosterior, data: Data) -> Array:
    """(location, log scale), by L-BFGS."""
    import optax

    model, data = jax.lax.stop_gradient((model, data))
    assert data.sample is not None
    (values, weights), n = data.sample, data.counts[0]
    mean = (values * weights).sum() / n
    offsets = values - (mean if model.loc is None else model.loc)
    # The median and its deviation suit heavy tails, and the extremes suit very light ones.
    scales = jnp.stack([1.0, jnp.sqrt((offsets**2 * weights).sum() / n), jnp.abs(offsets).max()])
    locs, log_scales = jnp.meshgrid(jnp.stack([0.0, mean, values.min(), values.max()]), jnp.log(scales + 1e-30))
    starts = model.at(locs.ravel(), log_scales.ravel())
    best = jnp.nanargmax(model.log_posterior(data, starts))
    origin = jnp.stack([starts.loc[0, best], jnp.log(starts.scale[best])])
    units = jnp.stack([starts.scale[best], 1.0])

    def objective(step: Array) -> Array:
        return -model.log_posterior(data, model.at(*(origin + units * step)[:, None]))[0] / n

    solver = optax.lbfgs(memory_size=4, linesearch=optax.scale_by_backtracking_linesearch(30, store_grad=True))

    def improve(carry: tuple) -> tuple:
        step, state, _, count = carry
        value, gradient = optax.value_and_grad_from_state(objective)(step, state=state)
        update, state = solver.update(gradient, state, step, value=value, grad=gradient, value_fn=objective)
        gain = n * (value - optax.tree.get(state, "value"))
        return jnp.where(gain > 0, step + update, step), state, gain, count + 1

    first = jnp.zeros(2), solver.init(jnp.zeros(2)), jnp.inf, 0
    step = jax.lax.while_loop(lambda carry: (carry[2] > 1e-6) & (carry[3] < 100), improve, first)[0]
    return origin + units * step


def _stretched(count: int, reach: Array) -> tuple[Array, Array]:
    """Nodes that are even within three widths of the mode, and ever sparser beyond."""
    limit = jnp.arcsinh(reach / 3)
    t = limit * np.linspace(-1, 1, count)
    return 3 * jnp.sinh(t), 6 * limit / (count - 1) * jnp.cosh(t)


def _panels(model: Quadrature, sample: Sample, mode: Array, width: Array) -> tuple[Array, Array]:
    """Nodes and weights of shape (panels, nodes), between the observations nearest to the mode, and beyond them."""
    values = model.kinks(jax.lax.stop_gradient(sample.values))
    nearest = values[jax.lax.top_k(-jnp.abs(values - mode), min(len(values), _BREAKS))[1]]
    cuts = [nearest, mode + width * np.array([-8.0, -2, 0, 2, 8]), jnp.array(jax.lax.stop_gradient(model.landmarks))]
    if len(values) > _BREAKS and model.multimodal:
        levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
        cuts.append(jnp.nanquantile(jnp.where(sample.weights > 0, values, jnp.nan), levels))
    breaks, (points, reach) = jnp.sort(jnp.concatenate(cuts))[:, None], model._panel_rule
    inner, outer, lengths = quadrature.tanh_sinh(points, reach), quadrature.exp_sinh(points), jnp.diff(breaks, axis=0)
    nodes = [breaks[:1] - width * outer.nodes, breaks[:-1] + lengths * inner.nodes, breaks[-1:] + width * outer.nodes]
    tail = width * outer.weights[None]
    return jnp.concatenate(nodes), jnp.concatenate([tail, lengths * inner.weights, tail])


def _roughness(shares: Array) -> Array:
    """The change from dropping every other node, which is the shares' amplitude at their highest frequency.

    With many kinks that can be small by chance, so a slightly lower frequency is read too.
    """
    if len(shares) == 1:
        return jnp.zeros(())
    phases = np.outer([np.pi, 0.92 * np.pi], np.arange(len(shares)))
    return jnp.hypot(np.cos(phases) @ shares, np.sin(phases) @ shares).max()


def _fit(rule: _Rule, model: Quadrature, data: Data, mode: Array) -> Fit:
    assert data.sample is not None
    sample, outer, outer_weights = data.sample, mode[1:2], jnp.ones(1)
    if model.free[1]:
        width = model.outer_width(data, mode)
        offsets, weights = _stretched(rule.points, 30 / width if rule.panels else rule.reach)
        outer, outer_weights = mode[1] + width * offsets, width * weights

    def row(outer: Array) -> tuple[Array, Array]:
        nodes, weights = mode[None, :1], jnp.ones((1, 1))
        if model.free[0]:
            center, spacing = model.inner_peak(data, mode, outer)
            if rule.panels:
                nodes, weights = _panels(model, sample, center, spacing)
            else:
                offsets, weights = _stretched(rule.points, rule.reach)
                nodes, weights = center + spacing * offsets[None], spacing * weights[None]
        log_density = model.log_joint(data, nodes.ravel(), outer).reshape(nodes.shape)
        return nodes, jnp.where(weights > 0, log_density + jnp.log(jnp.where(weights > 0, weights, 1)), -jnp.inf)

    inner, log_mass = jax.lax.map(row, outer)
    log_mass += jnp.log(outer_weights)[:, None, None]
    log_total, error, picked, log_weight = _summarise(log_mass, open_ends=not rule.panels)
    first, second = model.node_values(inner.ravel()[picked], outer[picked // inner[0].size])
    nodes = Nodes(first, second, log_weight, jnp.exp(mode[1]))
    return Fit(log_total, error, nodes.modal_scale, nodes)


def _summarise(log_mass: Array, open_ends: bool) -> tuple[Array, Array, Array, Array]:
    """From masses on (outer nodes, panels, inner nodes): the log total, its error, and `NODES` weighted picks."""
    top = jax.lax.stop_gradient(log_mass.max())
    mass = jnp.exp(log_mass - top)
    total = mass.sum()
    share = mass / total

    # Each axis is halved alone, and the mass at the ends stands for what lies beyond them.
    by_outer, by_inner = jax.lax.stop_gradient((share.sum((1, 2)), share.sum((0, 1))))
    error = _roughness(by_outer) + _roughness(by_inner)
    for part in (by_outer, by_inner) if open_ends else (by_outer,):
        error += 3 * (part[0] + part[-1]) if len(part) > 1 else 0

    # Picking nodes a little more evenly than their shares keeps the tails, which a prior may weigh heavily.
    root = jnp.sqrt(jax.lax.stop_gradient(share).ravel())
    flat = jnp.maximum(jax.lax.stop_gradient(log_mass).reshape(len(log_mass), -1), -1e30)
    chance = 0.8 * root**2 + 0.1 * root / root.sum() + 0.1 * jax.nn.softmax(flat, axis=1).ravel() / len(flat)
    picked = jnp.searchsorted(jnp.cumsum(chance), (np.arange(NODES) + 0.5) / NODES).clip(0, chance.size - 1)
    log_weight = log_mass.ravel()[picked] - jnp.log(chance[picked]) - top
    # Every outer node is picked at least once, so each can be given its exact share.
    outer, weight = picked // flat.shape[1], jnp.exp(log_weight)
    factor = share.sum((1, 2)) / jnp.maximum(
        jax.ops.segment_sum(weight, outer, len(flat)), jnp.finfo(share.dtype).tiny ** 0.4
    )
    log_weight = jnp.log(jnp.maximum(NODES * weight * factor[outer], jnp.finfo(share.dtype).tiny))
    return top + jnp.log(total), error, picked, log_weight


_FITS = {rule: functools.partial(_fit, rule) for rule in (_NEAR, _WIDE, _PANELS)}
