"""Estimators that start from the data's default posterior, and weight it by the integral prior over the default one:

    m(y) / mᴺ(y) = E[π(θ) / πᴺ(θ)],   θ ~ πᴺ(· | y)

The two-sided estimator tabulates that ratio for the null. The alternative's is one half-transition away, which
`overlap` or `two_proposals` integrates.
"""

import abc
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.constraints import Unconstrained
from ipjax.core.capabilities import DataPosterior
from ipjax.core.pair import Pair
from ipjax.core.values import Nodes, Theta
from ipjax.estimators import overlap, splitting, two_proposals
from ipjax.estimators.base import DEFAULT_SE, LANES, Estimator
from ipjax.estimators.ensemble import BLOCK
from ipjax.estimators.row import DataArrays, IntegrationNoise, Kernel, Row, Setting
from ipjax.estimators.sums import Sums
from ipjax.estimators.table import Grid, Table, edge_error
from ipjax.numerics import noise
from ipjax.numerics.lanes import once
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array, PyTree, namespace

POINTS = 64  # of the integration in one block, for each half of each replicate
_FIRST_COUNTER = np.uint32(2**31)  # the chain's noise uses the counters below


class Integrating(Estimator):
    """Integrates over the posterior on nested lattices."""

    @abc.abstractmethod
    def noise_size(self, pair: Pair) -> int: ...

    @abc.abstractmethod
    def null_log_weights(self, row: Row, arrays: DataArrays, table: PyTree, u: Array) -> Array:
        """Their mean estimates m₀ / m₀ᴺ, from one replicate's table."""

    @abc.abstractmethod
    def alternative_draws(self, row: Row, arrays: DataArrays, table: PyTree, u: Array) -> tuple[Theta, Array]:
        """Likewise for the alternative, with the draws that are weighted."""

    def evaluate(self, row: Row, arrays: DataArrays, table: Table | None, key: Array, blocks: Array) -> Sums:
        """The blocks from `first` to `stop`, of which `nested` make a lattice, with axes (replicates, halves, models).

        A replicate's halves are independent, so their difference shows how much of the error is the integration's.
        """
        first, stop, nested = blocks

        def one_block(block: Array, total: Sums) -> Sums:
            def replicate(ratio: Array | None, shifts: Array) -> Sums:
                halves = [noise.nested_uniforms(shift, block % nested, POINTS, row.counts.dtype) for shift in shifts]
                given = row, arrays, table and replace(table, ratio=ratio), once(jnp.concatenate(halves, 1))
                null, (_, alternative) = self.null_log_weights(*given), self.alternative_draws(*given)
                return Sums.of(null.reshape(2, POINTS), alternative.reshape(2, POINTS))

            counter = _FIRST_COUNTER + jnp.asarray(block // nested).astype(jnp.uint32)
            shifts = noise.shifts(key, counter, 2 * self.replicates, self.noise_size(row.pair))
            return total.merge(jax.vmap(replicate)(table and table.ratio, shifts.reshape(self.replicates, 2, -1)))

        empty = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (self.replicates, 2, 2)), Sums.empty())
        return jax.lax.fori_loop(first, stop, one_block, empty)

    def usual_blocks(self, pair: Pair, se: float) -> float:
        return (2 if pair.null.size == 1 else 16) * (DEFAULT_SE / se) ** 2

    def block_seconds(self, kernel: Kernel) -> float:
        return 1e-9 * (10 + 2 * kernel.nanoseconds) * self.points(1)

    def points(self, blocks: Array) -> Array:
        return 2.0 * POINTS * self.replicates * blocks


class ClosedForm(Integrating):
    """Where both models give a training sample the same default marginal, π(θ) = πᴺ(θ) P(θ), and no chain is run."""

    name = "closed-form"
    simulates, runs_chains = False, False

    def noise_size(self, pair: Pair) -> int:
        return pair.data_noise

    def log_prior(self, model: DataPosterior, theta: Theta, row: Row, u: Array) -> Array:
        """Over the default prior. `u` is the noise beyond the posterior's."""
        return model.restrict(row.constraint, theta, None).log_mass

    def _draws(
        self, model: DataPosterior, nodes: Nodes | None, row: Row, arrays: DataArrays, u: Array
    ) -> tuple[Theta, Array]:
        theta, log_weight = model.data_posterior(u[: model.data_noise], row.data(arrays), nodes, row.constraint)
        return theta, log_weight + self.log_prior(model, theta, row, u[row.pair.data_noise :])

    def null_log_weights(self, row: Row, arrays: DataArrays, table: None, u: Array) -> Array:
        null, _ = row.pair.having(DataPosterior)
        _, log_weights = self._draws(null, arrays.null_nodes, row, arrays, u)
        return log_weights

    def alternative_draws(self, row: Row, arrays: DataArrays, table: None, u: Array) -> tuple[Theta, Array]:
        _, alternative = row.pair.having(DataPosterior)
        return self._draws(alternative, arrays.alternative_nodes, row, arrays, u)

    def step_seconds(self, kernel: Kernel, splits: bool, observations: int) -> float:
        return 0.0


def _half_transition(pair: Pair) -> ModuleType:
    return overlap if overlap.serves(pair) else two_proposals


def _noise_sizes(pair: Pair) -> IntegrationNoise:
    null, sample = _half_transition(pair).noise_sizes(pair)
    return IntegrationNoise(
        null, int(pair.random_design), pair.data_noise, int(pair.tabulated_null.prior_shape.located), sample
    )


def _parts(pair: Pair, u: Array) -> IntegrationNoise:
    parts = IntegrationNoise(*noise.split(u, _noise_sizes(pair)))
    return parts._replace(design=parts.design[0] if pair.random_design else None)


class TwoSided(Integrating):
    """With a table from settled chains, which are split by scale where the data need that."""

    name, tabulates = "two-sided", True

    @property
    def error(self) -> float:
        """Of the table's bins and nodes, as measured against finer ones."""
        return 1e-4 / self.refinement**4

    def row_errors(self, rows: Row, pair: Pair, relative_scale: Array) -> Array:
        null = pair.tabulated_null
        if not null.prior_shape.located:
            return 0.0
        xp = namespace(pair, relative_scale)
        scale = xp.minimum(relative_scale, xp.exp(null.typical_log_scale()))
        return edge_error(1 - abs(rows.box.origin) / rows.box.unit, scale, self.refinement)

    def grid(self, setting: Setting) -> Grid:
        null = setting.kernel.pair.tabulated_null
        return Grid(null.prior_shape, self.refinement, jax.lax.stop_gradient(null.typical_log_scale()), setting.depth)

    def tally(self, setting: Setting, arrays: DataArrays) -> splitting.SplitChains:
        return splitting.SplitChains.on(self.grid(setting), self.vectorised)

    def compress(self, setting: Setting, total: Array) -> Table:
        histogram = self.tally(setting, DataArrays()).histogram
        return Table.from_nodes(histogram.grid, histogram.smoothed(setting.kernel.pair.tabulated_null, total))

    def noise_size(self, pair: Pair) -> int:
        return sum(_noise_sizes(pair))

    def null_log_weights(self, row: Row, arrays: DataArrays, table: Table, u: Array) -> Array:
        null, data = row.pair.tabulated_null, row.data(arrays)
        theta0, log_weight = null.data_posterior(u[: null.data_noise], data, arrays.null_nodes, Unconstrained())
        return log_weight + table.log_density(null, theta0, row.box, _parts(row.pair, u).table)

    def alternative_draws(self, row: Row, arrays: DataArrays, table: Table, u: Array) -> tuple[Theta, Array]:
        (_, model), parts = row.pair.having(DataPosterior), _parts(row.pair, u)
        theta1, log_weight = model.data_posterior(
            parts.alternative[: model.data_noise], row.data(arrays), arrays.alternative_nodes, row.constraint
        )
        return theta1, log_weight + _half_transition(row.pair).log_prior(row, arrays, table, theta1, parts)

    def covers(self, row: Row, arrays: DataArrays, table: Table) -> Array:
        log_scale = jnp.log(row.pair.tabulated_null.data_scale(row.data(arrays), arrays.null_nodes) / row.box.unit)
        return table.covers(jnp.minimum(log_scale, table.grid.typical) if table.grid.prior_shape.bounded else log_scale)

    def depth(self, pair: Pair, shortfall: Array) -> Array:
        return splitting.depth_for(pair.tabulated_null.prior_shape, shortfall)

    def burn_in(self, depth: Array) -> Array:
        """With splitting, the weights must find their levels all the way down."""
        return BLOCK * (1 + namespace(depth).ceil(depth * 0.75)).astype(np.int32)

    def usual_transitions(self, pair: Pair, depth: Array) -> Array:
        return 1.2e6 if pair.tabulated_null.prior_shape.located else 3e5

    def usual_blocks(self, pair: Pair, se: float) -> float:
        if not overlap.serves(pair):
            return super().usual_blocks(pair, se)
        return (1 if pair.null.size == 2 and overlap.gap_is_sufficient(pair) else 4) * DEFAULT_SE / se

    def generosity(self, pair: Pair, reusable: bool, rows: int) -> int:
        prior_shape = pair.tabulated_null.prior_shape
        reused = reusable and not prior_shape.bounded  # a boundary gives each default box its own prior
        return 3 if reused and prior_shape.located else 2 if reused or rows > 8 else 1

    def usual_lanes(self, kernel: Kernel) -> int:
        """A table with a location is large, so more chains share each one."""
        lanes = super().usual_lanes(kernel)
        return 4 * lanes if lanes == LANES and kernel.pair.tabulated_null.prior_shape.located else lanes

    def step_seconds(self, kernel: Kernel, splits: bool, observations: int) -> float:
        located = kernel.pair.tabulated_null.prior_shape.located
        nanoseconds = kernel.nanoseconds + 15 * located + 15 * (splits and self.runs_chains)
        return 1e-9 * nanoseconds * self.replicates * min(self.lanes, 4 * LANES if located else LANES)
