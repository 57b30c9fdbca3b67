"""Solving for a null's prior that has one parameter, in place of running chains until they settle on it.

Single transitions start from the table's nodes, and where they land gives the chain's transfer matrix, whose
stationary law is the prior (Nyström's method). No step waits for another, so there is no burn-in, all of a
replicate's transitions share one lattice, and they go to the scales that matter. The nodes are a trapezoid rule for a
smooth kernel, whose error is within `Method.table_error`.
"""

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core import transition
from ipjax.core.model import Charted
from ipjax.estimators import mean_transfer
from ipjax.estimators.ensemble import BLOCK, Span
from ipjax.estimators.method import Method
from ipjax.estimators.row import Kernel
from ipjax.estimators.table import Grid, Tabulation
from ipjax.numerics import noise, splines
from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array

_DEEPEST = 8  # in log scale below the bulk; further down, the nodes are too sparse for the rule
_SLOTS = 2048  # equal shares of the transitions, dealt to the nodes
_DOUBLINGS = 8  # the chain forgets any start well within 2**this steps


def method_for(method: Method, kernels: Kernel, depth: float) -> Method:
    """The same method with a solved table, where one serves."""
    chart = kernels.pair.chart
    if chart is None or chart.degrees != 2 or chart.located or chart.bounded or depth > _DEEPEST:
        return method
    if mean_transfer.serves(kernels):
        return method._replace(table="integrated", lanes=method.lanes // 32)
    return method._replace(table="sampled", lanes=min(method.lanes, 512))  # a larger lattice is slow to find


def depth_for(shortfall: np.ndarray) -> np.ndarray:
    """Rounded, so that similar data share a simulation."""
    return 2 * np.ceil(np.maximum(shortfall, 1) / 2)


def _spacings(grid: Grid) -> Array:
    return jnp.gradient(grid.nodes())


def _sources(grid: Grid) -> Array:
    """Each slot's node. The shares fall more slowly than the prior does, down to the data's scale."""
    offset = grid.nodes() - grid.bulk
    log_share = 0.12 * offset - 0.8 * jax.nn.softplus(1 - offset - grid.depth) - 1.1 * jax.nn.softplus(2 * offset)
    share = _spacings(grid) * jnp.exp(log_share)
    ends = jnp.cumsum(1 + share * ((_SLOTS - grid.knots) / share.sum()))
    return (np.arange(_SLOTS)[:, None] + 0.5 > ends[:-1]).sum(1, dtype=jnp.int32)


def _sampled(kernel: Kernel, grid: Grid, shifts: Array, lanes: int) -> Array:
    """One lattice of plain transitions, for each shift."""
    pair, constraint = kernel
    assert isinstance(pair.null, Charted)
    sources, nodes = _sources(grid), grid.nodes()

    def move(counts: Array, shift: Array, number: Array) -> Array:
        u = noise.nested_uniforms(shift, number, lanes, counts.dtype)
        node = splines.lookup(sources, jnp.minimum((u[0] * _SLOTS).astype(jnp.int32), _SLOTS - 1))
        theta0 = jax.tree.map(once, pair.null.at(0.0, splines.lookup(nodes, node)))
        parts = noise.split(u[1:], transition.noise_sizes(pair))
        if constraint.is_product and not pair.random_design:  # so the values of a sample are exchangeable
            parts[0], parts[2] = noise.in_order(parts[0]), noise.in_order(parts[2])
        u = jnp.concatenate(parts)
        step = transition.transition(pair, constraint, theta0, u)
        return Tabulation(grid).add(counts, pair, constraint, step, u, 1.0, page=node)

    counts = jnp.zeros((len(shifts), grid.knots * grid.bins))
    counts = jax.lax.fori_loop(0, BLOCK, lambda at, now: jax.vmap(move, (0, 0, None))(now, shifts, at), counts)
    return jnp.matmul(counts.reshape(-1, grid.knots, grid.bins), grid.smoother(pair.null).T, precision="highest")


def advance(method: Method, kernel: Kernel, grid: Grid, key: Array, which: Array, moves: Array, span: Span) -> Array:
    """Add whole blocks of steps to some replicates' counts of moves from node to node."""

    def one_block(block: Array) -> Array:
        if method.table == "sampled":
            shifts = noise.shifts(key, block, method.replicates, 1 + sum(transition.noise_sizes(kernel.pair)))
            return _sampled(kernel, grid, shifts[which], method.lanes)
        shifts = noise.shifts(key, block // noise.NESTED, method.replicates, 2)[which]
        u = jax.vmap(lambda shift: noise.nested_uniforms(shift, block, BLOCK * method.lanes, moves.dtype))(shifts)
        return jax.vmap(lambda u: mean_transfer.moves(kernel, grid, u))(u)

    blocks = span.start // BLOCK, span.stop // BLOCK
    return jax.lax.fori_loop(*blocks, lambda block, now: now + one_block(block) * _spacings(grid), moves)


def stationary_density(grid: Grid, moves: Array) -> Array:
    """At the nodes, for each replicate.

    The pooled matrix is solved, and a replicate gets the first-order change that its own moves make, which leaves no
    bias from solving with few. Powers of a positive matrix keep the digits of small probabilities.
    """
    sent = moves.sum(2, keepdims=True)
    usual = jnp.maximum(sent.mean(0), 1e-9)
    with jax.default_matmul_precision("highest"):
        powers = [moves.mean(0) / usual]
        for _ in range(_DOUBLINGS):
            square = powers[-1] @ powers[-1]
            powers.append(square / jnp.maximum(square.sum(1, keepdims=True), 1e-9))
        prior = powers.pop()[jnp.argmax(usual)]
        change = (prior[:, None] / usual * (moves - sent * powers[0])).sum(1)
        for power in powers:
            change += change @ power
    return (prior + change) / _spacings(grid)
