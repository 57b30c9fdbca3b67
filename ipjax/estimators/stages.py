"""The stages of the pipeline as pure functions: simulate, compress, evaluate."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.estimators import ensemble, two_sided
from ipjax.estimators.averages import Average, Bridge, Ergodic, Idle, RaoBlackwell
from ipjax.estimators.relay import Relay
from ipjax.estimators.row import Bulk, Kernel, Row, data_of
from ipjax.estimators.sums import Sums
from ipjax.estimators.table import Grid, Table, Tabulation
from ipjax.models.protocol import Charted
from ipjax.numerics import noise
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array

Estimator = Literal["exact", "closed-form", "two-sided", "bridge", "rao-blackwell", "ergodic", "idle"]
AVERAGES: dict[str, type[Average]] = {"ergodic": Ergodic, "rao-blackwell": RaoBlackwell, "bridge": Bridge, "idle": Idle}
CHAINLESS = "exact", "closed-form"
POINTS = 256  # integration points in one block, for each replicate
_FIRST_COUNTER = np.uint32(2**31)  # the chain's noise uses the counters below


class Method(NamedTuple):
    """All that decides the compiled code, apart from the problem's structure."""

    estimator: Estimator
    replicates: int
    lanes: int
    refinement: int = 1

    @property
    def chains(self) -> int:
        return self.replicates * self.lanes


def tally_for(method: Method, kernel: Kernel, depth: Array, row: Any, bulk: Bulk) -> ensemble.Tally:
    if method.estimator == "bridge" and kernel.pair.relayed:
        return Relay(row, bulk)
    if method.estimator in AVERAGES:
        return AVERAGES[method.estimator](row, bulk)
    null = kernel.pair.null
    assert isinstance(null, Charted) and null.chart is not None
    return Tabulation(Grid(null.chart, method.refinement, jax.lax.stop_gradient(null.bulk()), depth))


def compress(method: Method, kernel: Kernel, depth: Array, bins: Array) -> Table:
    tally = tally_for(method, kernel, depth, None, Bulk())
    assert isinstance(tally, Tabulation) and isinstance(kernel.pair.null, Charted)
    return Table.from_tally(kernel.pair.null, tally.grid, bins)


def evaluate(method: Method, row: Row, bulk: Bulk, table: Table | None, key: Array, half: Array, blocks: Array) -> Sums:
    """One of two independent halves of the integration; their difference shows how much of the error is its own."""
    sizes, everyone = two_sided.noise_sizes(row.pair), np.arange(method.replicates)

    def replicate(ratio: Array | None, shift: Array, which: Array) -> Sums:
        u = noise.uniforms(shift, POINTS, row.counts.dtype)
        u = row.pair.own_designs(u, slice(-1, None), which, method.replicates)
        return two_sided.terms(row, bulk, None if table is None else replace(table, ratio=ratio), u)

    def one_block(block: Array, total: Sums) -> Sums:
        counter = _FIRST_COUNTER + jnp.asarray(2 * block + half).astype(jnp.uint32)
        shifts = noise.shifts(key, counter, method.replicates, sum(sizes))
        return total.merge(jax.vmap(replicate)(None if table is None else table.ratio, shifts, everyone))

    empty = jax.vmap(lambda _: Sums.empty())(everyone)
    return jax.lax.fori_loop(0, blocks, one_block, empty)


def covered(row: Row, bulk: Bulk, table: Table | None) -> Array:
    """1 if the table is sound where the data read it."""
    if table is None:
        return jnp.ones(())
    assert isinstance(row.pair.null, Charted)
    log_scale = jnp.log(row.pair.null.data_scale(data_of(row, bulk), bulk.null_nodes) / row.box.unit)
    return table.covers(jnp.minimum(log_scale, table.grid.bulk) if table.grid.chart.bounded else log_scale)
