"""Solving for a null's prior that has one parameter, in place of running chains until they settle on it.

Single transitions start from the table's nodes, and where they land gives the chain's transfer matrix, whose
stationary law is the prior (Nyström's method). No step waits for another, so there is no burn-in, all of a
replicate's transitions share one lattice, and they go to the scales that matter. The nodes are a trapezoid rule for a
smooth kernel, whose error is within `TwoSided.error`.
"""

import abc

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core import transition
from ipjax.core.pair import Pair
from ipjax.estimators.ensemble import BLOCK, Ensemble, Span
from ipjax.estimators.histogram import Histogram
from ipjax.estimators.row import DataArrays, Kernel, Setting
from ipjax.estimators.table import Grid, Table
from ipjax.estimators.two_sided import TwoSided
from ipjax.numerics import noise, splines
from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array, namespace

DEEPEST = 8  # in log scale below the prior's typical one; further down, the nodes are too sparse for the rule
_SLOTS = 2048  # equal shares of the transitions, dealt to the nodes
_DOUBLINGS = 8  # the chain forgets any start well within 2**this steps


def _spacings(grid: Grid) -> Array:
    return jnp.gradient(grid.nodes())


def _sources(grid: Grid) -> Array:
    """Each slot's node. The shares fall more slowly than the prior does, down to the data's scale."""
    offset = grid.nodes() - grid.typical
    log_share = 0.12 * offset - 0.8 * jax.nn.softplus(1 - offset - grid.depth) - 1.1 * jax.nn.softplus(2 * offset)
    share = _spacings(grid) * jnp.exp(log_share)
    ends = jnp.cumsum(1 + share * ((_SLOTS - grid.knots) / share.sum()))
    return (np.arange(_SLOTS)[:, None] + 0.5 > ends[:-1]).sum(1, dtype=jnp.int32)


def stationary_density(grid: Grid, moves: Array) -> Array:
    """At the nodes, for each replicate.

    The pooled matrix is solved, and a replicate gets the first-order change that its own moves make, which leaves no
    bias from solving with few. Powers of a positive matrix keep the digits of small probabilities.
    """
    sent = moves.sum(2, keepdims=True)
    usual = jnp.maximum(sent.mean(0), 1e-9)
    powers = [moves.mean(0) / usual]
    for _ in range(_DOUBLINGS):
        square = powers[-1] @ powers[-1]
        powers.append(square / jnp.maximum(square.sum(1, keepdims=True), 1e-9))
    prior = powers.pop()[jnp.argmax(usual)]
    change = (prior[:, None] / usual * (moves - sent * powers[0])).sum(1)
    for power in powers:
        change += change @ power
    return (prior + change) / _spacings(grid)


class Transfer(TwoSided):
    """The two-sided estimator with a solved table. Its total is each replicate's moves from node to node."""

    runs_chains = False

    @abc.abstractmethod
    def moves(self, kernel: Kernel, grid: Grid, key: Array, which: Array, block: Array) -> Array:
        """One block's density of moves, with axes (replicates, source, destination)."""

    def start(self, setting: Setting, arrays: DataArrays, key: Array, which: Array) -> Ensemble:
        knots = self.grid(setting).knots
        return Ensemble(None, None, jnp.zeros((len(which), knots, knots)), None)

    def advance(
        self, setting: Setting, arrays: DataArrays, key: Array, which: Array, state: Ensemble, span: Span
    ) -> Ensemble:
        grid = self.grid(setting)

        def add(block: Array, total: Array) -> Array:
            return total + self.moves(setting.kernel, grid, key, which, block) * _spacings(grid)

        return state._replace(total=jax.lax.fori_loop(span.start // BLOCK, span.stop // BLOCK, add, state.total))

    def compress(self, setting: Setting, total: Array) -> Table:
        grid = self.grid(setting)
        return Table.from_nodes(grid, stationary_density(grid, total)[..., None])

    def depth(self, pair: Pair, shortfall: Array) -> Array:
        """Rounded, so that similar data share a simulation."""
        xp = namespace(shortfall)
        return 2 * xp.ceil(xp.maximum(shortfall, 1) / 2)

    def burn_in(self, depth: Array) -> int:
        return 0


class SampledTransfer(Transfer):
    """From plain transitions, for any models."""

    variant = "sampled"

    def moves(self, kernel: Kernel, grid: Grid, key: Array, which: Array, block: Array) -> Array:
        pair, sources, nodes = kernel.pair, _sources(grid), grid.nodes()
        histogram = Histogram(grid, 128 * self.refinement, pages=grid.knots, dense=self.vectorised)
        shifts = noise.shifts(key, block, self.replicates, 1 + sum(transition.noise_sizes(pair)))[which]

        def move(counts: Array, shift: Array, number: Array) -> Array:
            u = noise.nested_uniforms(shift, number, self.lanes, counts.dtype)
            node = splines.lookup(sources, jnp.minimum((u[0] * _SLOTS).astype(jnp.int32), _SLOTS - 1))
            theta0 = jax.tree.map(once, pair.tabulated_null.at(0.0, splines.lookup(nodes, node)))
            parts = transition.split_noise(pair, u[1:])
            if kernel.constraint.is_product and not pair.random_design:  # so the values of a sample are exchangeable
                parts = parts._replace(x=noise.in_order(parts.x), x_back=noise.in_order(parts.x_back))
            u = jnp.concatenate(parts)
            return histogram.add(counts, kernel, transition.transition(*kernel, theta0, u), u, 1.0, page=node)

        counts = jnp.tile(histogram.empty(), (len(which), 1))
        counts = jax.lax.fori_loop(0, BLOCK, lambda at, now: jax.vmap(move, (0, 0, None))(now, shifts, at), counts)
        return histogram.smoothed(pair.tabulated_null, counts).swapaxes(1, 2)

    def usual_transitions(self, pair: Pair, depth: Array) -> Array:
        return 2.5e5 * namespace(depth).exp(0.35 * (depth - 2))


class IntegratedTransfer(Transfer):
    """For a null that can integrate both training samples out, so that one θ₁ links every node to every other."""

    variant, threaded = "integrated", False
    convergence = 1  # a lattice in two dimensions

    def moves(self, kernel: Kernel, grid: Grid, key: Array, which: Array, block: Array) -> Array:
        def one(shift: Array) -> Array:
            u = noise.nested_uniforms(shift, block, BLOCK * self.lanes, grid.depth.dtype)
            return kernel.pair.tabulated_null.transfer_density(
                kernel.constraint, grid.nodes(), grid.typical, grid.depth, u
            )

        return jax.vmap(one)(noise.shifts(key, block // noise.NESTED, self.replicates, 2)[which])

    def usual_transitions(self, pair: Pair, depth: Array) -> Array:
        return 1024 * 2 ** namespace(depth).minimum(depth / 2, 3)

    def step_seconds(self, kernel: Kernel, splits: bool, observations: int) -> float:
        return 120e-9 * self.chains
