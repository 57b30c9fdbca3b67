"""The host's side of the compiled chains over models."""

from typing import Any, NamedTuple

import jax
import numpy as np

from ipjax.numerics.tracing import precisely
from ipjax.selection import moves, sweeps
from ipjax.selection.moves import Faults, Sums, Visits
from ipjax.selection.posterior import Triangle
from ipjax.selection.space import ModelSpace
from ipjax.selection.sweeps import Target
from ipjax.selection.table import EvidenceTable

_AHEAD = 2  # columns on each side of those that a chain asked for, whose evidence is solved with them


class Block(NamedTuple):
    members: np.ndarray  # at its end
    sums: Sums
    visits: Visits
    faults: Faults


class Ensemble:
    """Runs any chains on one posterior, a block at a time, and solves the evidence that they reach."""

    def __init__(self, space: ModelSpace, triangle: Triangle, table: EvidenceTable, key: np.ndarray) -> None:
        self.space, self.table, self.key = space, table, key
        self.target, self.lengths = Target.of(space, triangle)
        self.blocks_run = 0
        self.collinear = self.perfect = False
        self.cells: Any = None

    def _solve(self, columns: np.ndarray, x: np.ndarray) -> None:
        nearby = np.clip(columns[:, None] + np.arange(-_AHEAD, _AHEAD + 1), 0, len(self.table.cells.error) - 1)
        self.table.solve(nearby.ravel(), np.repeat(x, nearby.shape[1]))
        with jax.enable_x64():
            self.cells = jax.tree.map(jax.numpy.array, self.table.cells)

    def started(self, members: np.ndarray) -> np.ndarray:
        residuals = np.array([sweeps.residual_share(self.target, start, self.space.widths) for start in members])
        self._solve(members @ np.array(self.space.widths), sweeps.x_of(self.target, residuals))
        return members

    def block(self, members: np.ndarray, barred: np.ndarray | None = None) -> Block:
        """If it meets a model whose evidence is not solved yet, that is solved and the block is run again."""
        self.blocks_run += 1
        barred = np.zeros_like(members) if barred is None else barred
        while True:
            arguments = self.key, self.blocks_run, members, barred, self.target, self.cells
            block = Block(*precisely(lambda *given: moves.advance(*given, self.space.widths), *arguments))
            if not (unsolved := block.faults.unsolved_columns > 0).any():
                break
            before = np.isnan(self.table.cells.log_bf10[0]).sum()
            self._solve(block.faults.unsolved_columns[unsolved], block.faults.unsolved_x[unsolved])
            if np.isnan(self.table.cells.log_bf10[0]).sum() == before:
                break
        if unsolved.any() or not np.isfinite(block.sums.time).all():
            raise FloatingPointError(
                "rounding broke the chains, because some columns are nearly collinear; centre them, "
                "use poly() for powers, or leave one out"
            )
        self.collinear |= bool(block.faults.collinear.any())
        self.perfect |= bool(block.faults.perfect.any())
        return block
