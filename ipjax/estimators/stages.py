"""The stages of the pipeline as pure functions: simulate, compress, evaluate."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core.model import Charted
from ipjax.estimators import ensemble, transfer, two_sided
from ipjax.estimators.averages import Average, Bridge, Ergodic, Idle, RaoBlackwell
from ipjax.estimators.method import Method
from ipjax.estimators.relay import Relay
from ipjax.estimators.row import Bulk, Kernel, Row, data_of
from ipjax.estimators.sums import Sums
from ipjax.estimators.table import Grid, Table, Tabulation
from ipjax.numerics import noise
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array

AVERAGES: dict[str, type[Average]] = {"ergodic": Ergodic, "rao-blackwell": RaoBlackwell, "bridge": Bridge, "idle": Idle}
POINTS = 64  # of the integration in one block, for each half of each replicate
_FIRST_COUNTER = np.uint32(2**31)  # the chain's noise uses the counters below


def tally_for(method: Method, kernel: Kernel, depth: Array, row: Any, bulk: Bulk) -> ensemble.Tally:
    if kernel.pair.relays(method.estimator):
        return Relay(row, bulk, method.replicates)
    if method.estimator in AVERAGES:
        return AVERAGES[method.estimator](row, bulk)
    null = kernel.pair.null
    assert isinstance(null, Charted) and null.chart is not None
    return Tabulation(Grid(null.chart, method.refinement, method.solved, jax.lax.stop_gradient(null.bulk()), depth))


def start(method: Method, kernel: Kernel, tally: ensemble.Tally, key: Array, which: Array) -> ensemble.Ensemble:
    if method.solved:
        assert isinstance(tally, Tabulation)
        return ensemble.Ensemble(None, None, jnp.zeros((len(which), tally.grid.knots, tally.grid.knots)), None)
    return ensemble.start(kernel, tally, key, which, method.replicates, method.lanes)


def advance(
    method: Method,
    kernel: Kernel,
    tally: ensemble.Tally,
    key: Array,
    which: Array,
    state: ensemble.Ensemble,
    span: ensemble.Span,
) -> ensemble.Ensemble:
    if method.solved:
        assert isinstance(tally, Tabulation)
        return state._replace(total=transfer.advance(method, kernel, tally.grid, key, which, state.total, span))
    return ensemble.advance(*kernel, tally, key, which, method.replicates, state, span)


def compress(method: Method, kernel: Kernel, depth: Array, total: Array) -> Table:
    tally = tally_for(method, kernel, depth, None, Bulk())
    assert isinstance(tally, Tabulation) and isinstance(kernel.pair.null, Charted)
    if method.solved:
        return Table.from_nodes(tally.grid, transfer.stationary_density(tally.grid, total)[..., None])
    return Table.from_tally(kernel.pair.null, tally.grid, total)


def evaluate(method: Method, row: Row, bulk: Bulk, table: Table | None, key: Array, blocks: Array) -> Sums:
    """The blocks from `first` to `stop`, of which `nested` make a lattice, with axes (replicates, halves, models).

    A replicate's two halves are independent, so their difference shows how much of the error is the integration's.
    """
    sizes, everyone = two_sided.noise_sizes(row.pair), np.arange(method.replicates)
    first, stop, nested = blocks
    design = slice(sizes.null, sizes.null + sizes.design)

    def one_block(block: Array, total: Sums) -> Sums:
        def replicate(ratio: Array | None, shifts: Array, which: Array) -> Sums:
            u = jnp.concatenate(
                [noise.nested_uniforms(shift, block % nested, POINTS, row.counts.dtype) for shift in shifts], 1
            )
            u = row.pair.own_designs(once(u), design, which, method.replicates)
            terms = two_sided.terms(row, bulk, None if table is None else replace(table, ratio=ratio), u)
            return Sums.of(*(part.reshape(2, POINTS) for part in terms))

        counter = _FIRST_COUNTER + jnp.asarray(block // nested).astype(jnp.uint32)
        shifts = noise.shifts(key, counter, 2 * method.replicates, sum(sizes)).reshape(method.replicates, 2, -1)
        return total.merge(jax.vmap(replicate)(None if table is None else table.ratio, shifts, everyone))

    empty = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (method.replicates, 2, 2)), Sums.empty())
    return jax.lax.fori_loop(first, stop, one_block, empty)


def covered(row: Row, bulk: Bulk, table: Table | None) -> Array:
    """1 if the table is sound where the data read it."""
    if table is None:
        return jnp.ones(())
    assert isinstance(row.pair.null, Charted)
    log_scale = jnp.log(row.pair.null.data_scale(data_of(row, bulk), bulk.null_nodes) / row.box.unit)
    return table.covers(jnp.minimum(log_scale, table.grid.bulk) if table.grid.chart.bounded else log_scale)
