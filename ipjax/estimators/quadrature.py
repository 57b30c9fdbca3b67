"""Estimators for models that solve their own priors by quadrature, so that no chain is run."""

import jax.numpy as jnp

from ipjax.core.capabilities import DataPosterior, SolvedPair
from ipjax.core.pair import Pair
from ipjax.core.values import Theta
from ipjax.estimators.base import DEFAULT_SE
from ipjax.estimators.ensemble import Ensemble, Span
from ipjax.estimators.row import DataArrays, Kernel, Row, Setting
from ipjax.estimators.table import Table, edge_error, location_position
from ipjax.estimators.two_sided import ClosedForm, TwoSided
from ipjax.numerics import splines
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array


class QuadratureTable(TwoSided):
    """For the null's prior. All the replicates read one table, and differ only in their integration points."""

    variant, runs_chains = "quadrature", False

    @property
    def error(self) -> float:
        """Of the grids, as measured against finer ones."""
        return 2e-4 / self.refinement**3

    def start(self, setting: Setting, arrays: DataArrays, key: Array, which: Array) -> Ensemble:
        return Ensemble(None, None, None, None)

    def advance(
        self, setting: Setting, arrays: DataArrays, key: Array, which: Array, state: Ensemble, span: Span
    ) -> Ensemble:
        return state

    def compress(self, setting: Setting, total: None) -> Table:
        grid = self.grid(setting)
        solved = setting.kernel.pair.tabulated_null.solved_prior(grid.nodes(), self.refinement)
        basis = splines.basis(location_position(solved.means, grid.location_knots), grid.location_knots)
        table = Table.from_nodes(grid, (solved.density @ (solved.spreading @ basis.T))[None])
        ratio = jnp.broadcast_to(table.ratio, (self.replicates, *table.ratio.shape[1:]))
        return replace(table, ratio=ratio, resolved=table.resolved * solved.accurate)

    def burn_in(self, depth: Array) -> int:
        return 0

    def usual_transitions(self, pair: Pair, depth: Array) -> float:
        return 0.0

    def usual_blocks(self, pair: Pair, se: float) -> float:
        return 2 * DEFAULT_SE / se

    def step_seconds(self, kernel: Kernel, splits: bool, observations: int) -> float:
        return 0.0


class SolvedPriors(ClosedForm):
    """For both priors, which then only have to be integrated against the data."""

    name = "solved"

    @property
    def error(self) -> float:
        """Of the grids, as measured against finer ones."""
        return 5e-4 if self.refinement == 1 else 1e-4

    @staticmethod
    def _null(pair: Pair) -> SolvedPair:
        assert isinstance(pair.null, SolvedPair)
        return pair.null

    def row_errors(self, rows: Row, pair: Pair, relative_scale: Array) -> Array:
        (locations, scales), (origin, unit) = self._null(pair).locations_and_scales(rows.statistics), rows.box
        room = 1 - abs(locations - origin[:, None]) / unit[:, None]
        return edge_error(room, scales / unit[:, None], 1 + min(self.refinement, 2)).max(-1)

    def noise_size(self, pair: Pair) -> int:
        return pair.data_noise + self._null(pair).prior_noise

    def log_prior(self, model: DataPosterior, theta: Theta, row: Row, u: Array) -> Array:
        return self._null(row.pair).log_integral_prior(theta.in_frame(row.box), u, self.refinement)

    def covers(self, row: Row, arrays: DataArrays, table: None) -> Array:
        null = self._null(row.pair)
        return 1.0 * (null.locations_and_scales(row.statistics)[1].min() > null.least_scale * row.box.unit)

    def usual_blocks(self, pair: Pair, se: float) -> float:
        return DEFAULT_SE / se

    def block_seconds(self, kernel: Kernel) -> float:
        return 600e-9 * self.points(1)
