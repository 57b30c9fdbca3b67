"""Coordinates in which the rows of a batch vary smoothly, and along few axes: asinh of locations, logs of the rest."""

from typing import NamedTuple

import jax
import numpy as np

from ipjax.core.capabilities import GroupMeans
from ipjax.estimators.row import Kernel, Row
from ipjax.numerics.packing import Layout, pack
from ipjax.numerics.tracing import Array, namespace
from ipjax.run.job import Rows

_LOCATIONS = "mean", "center", "origin", "statistics", "loc"  # every other number of a row is positive


def _mean(row: Row, values: Array) -> Array:
    return (row.counts * values).sum(-1) / row.counts.sum(-1)


def _default_width(row: Row) -> Array:
    """Up to a constant, the default rule's: the root mean square distance of the data from the set's centre."""
    xp, n = namespace(row), row.counts.sum(-1)
    between = _mean(row, row.statistics**2) if isinstance(row.pair.alternative, GroupMeans) else 0
    return xp.hypot(xp.sqrt(1 + between), row.box.origin) * xp.sqrt(n / xp.maximum(n - 1, 1))


def _has_groups(row: Row) -> bool:
    return isinstance(row.pair.alternative, GroupMeans) and row.counts.shape[-1] > 1


def _contrasts(row: Row, by_size: bool) -> Row:
    """Means from the last group's, which leaves one fewer. Groups in order of size keep their places across a batch."""
    xp, counts, means = namespace(row), row.counts, row.statistics
    if by_size and isinstance(row.pair.alternative, GroupMeans) and row.pair.alternative.exchangeable:
        order = xp.argsort(counts, axis=-1, stable=True)
        counts, means = (xp.take_along_axis(part, order, -1) for part in (counts, means))
    return row._replace(counts=counts, statistics=means - means[:, -1:])


def _centered(row: Row) -> Row:
    return row._replace(statistics=row.statistics - _mean(row, row.statistics)[:, None])


class Coordinates(NamedTuple):
    layout: Layout
    free: np.ndarray  # the columns that do not follow from a shared kernel
    locations: np.ndarray  # for each of those
    widths: Array  # those taken relative to the default width, which makes them constant under the default rule

    @staticmethod
    def of(rows: Rows) -> "Coordinates":
        columns: Row = rows.layout.unpack(np.arange(rows.matrix.shape[1]))
        names = np.empty(rows.matrix.shape[1], object)
        for path, own in jax.tree.leaves_with_path(columns):
            names[own] = path[-1].name
        fixed = jax.tree.leaves((columns.pair, columns.constraint)) if len(rows.kernels) == 1 else []
        free = np.setdiff1d(np.arange(len(names)), fixed)
        # In a sweep of centres it is the width itself that is constant.
        xp, row = namespace(rows.matrix), rows.layout.unpack(rows.matrix)
        own, relative = (xp.ptp(xp.log(row.box.unit / by)) for by in (1, _default_width(row)))
        widths = np.isin(names[free], ["b", "unit"]) & (relative < own)
        return Coordinates(rows.layout, free, np.isin(names[free], _LOCATIONS), widths)

    def of_rows(self, matrix: Array, by_size: bool = True) -> Array:
        """Shape (coordinates, rows). Exchangeable groups are put in order of size, unless `by_size` is false."""
        xp, row = namespace(matrix), self.layout.unpack(matrix)
        matrix, usual = pack(_contrasts(row, by_size))[1] if _has_groups(row) else matrix, _default_width(row)
        return xp.stack(
            [
                xp.arcsinh(matrix[:, column]) if located else xp.log(matrix[:, column] / xp.where(width, usual, 1))
                for column, located, width in zip(self.free, self.locations, self.widths, strict=True)
            ]
        )

    def rows_at(self, coordinates: Array, like: Rows) -> Rows:
        """From shape (rows, coordinates)."""
        xp, ones = namespace(coordinates), np.ones(len(coordinates))

        def unpacked(values: Array) -> Row:
            row = self.layout.unpack(values[:, np.searchsorted(self.free, np.arange(like.matrix.shape[1]))])
            return _centered(row) if _has_groups(row) else row

        def packed(tree: Row | Kernel) -> Array:
            return pack(jax.tree.map(lambda leaf: leaf if np.ndim(leaf) else leaf * ones, tree))[1]

        values = xp.where(self.locations, xp.sinh(coordinates), xp.exp(coordinates))
        row, kernels = (
            unpacked(values * xp.where(self.widths, _default_width(unpacked(values))[:, None], 1)),
            like.kernels,
        )
        if len(kernels) == 1:
            kernel = like.kernel_layout.unpack(kernels * ones[:, None]).in_frame(row.box.inverse())
            row = row._replace(pair=kernel.pair, constraint=kernel.constraint)
        else:
            kernels = packed(Kernel(row.pair, row.constraint).in_frame(row.box))
        shortfalls, data_set = like.shortfalls.max() * ones, like.data_set[0] * ones.astype(int)
        return like._replace(matrix=packed(row), kernels=kernels, shortfalls=shortfalls, data_set=data_set)
