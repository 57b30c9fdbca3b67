"""What the code that runs a batch asks of an estimator."""

import abc
import dataclasses
from typing import ClassVar

import numpy as np

from ipjax.core.pair import Pair
from ipjax.core.problem import Problem
from ipjax.estimators import ensemble
from ipjax.estimators.ensemble import BLOCK, REPLICATES, Ensemble, Span, Tally
from ipjax.estimators.row import DataArrays, Kernel, Row, Setting
from ipjax.estimators.sums import Sums
from ipjax.numerics.tracing import Array, PyTree

DEFAULT_SE = 0.002
LANES = 128  # of a replicate on a CPU, where its arrays then stay in the first-level cache


@dataclasses.dataclass(frozen=True)
class Estimator(abc.ABC):
    """Estimates each model's marginal likelihood over its value under the default prior.

    `start` and `advance` run the chains, `compress` keeps what the rows need of them, and `evaluate` integrates that
    against one row's data. All four are pure, and act on one chain setting or one row. The other methods say what
    the work costs. Those figures are nominal, from the benchmark on 2 cores, so that no result depends on a clock.
    """

    replicates: int = REPLICATES
    lanes: int = LANES  # chains in each replicate
    refinement: int = 1  # of a table's nodes
    vectorised: bool = False  # many settings run at once, as on an accelerator

    name: ClassVar[str]
    variant: ClassVar[str] = "chains"  # with the name, what a stored simulation is known by
    simulates: ClassVar[bool] = True
    runs_chains: ClassVar[bool] = True  # False where the transitions are independent, and so need no burn-in
    tabulates: ClassVar[bool] = False  # it has `compress`
    sees_data: ClassVar[bool] = False  # it sums over the data along the chain, and has nothing left to evaluate
    reads_sample: ClassVar[bool] = False  # it evaluates the likelihood of the raw observations at every step
    keeps_draws: ClassVar[bool] = False  # its chains' paths are the alternative's latest weighted posterior draws
    corrects_default: ClassVar[bool] = True  # False if it estimates the whole marginals
    twice_differentiable: ClassVar[bool] = True  # where the chain does not move with b
    threaded: ClassVar[bool] = True  # a span of steps is worth waking a thread for
    convergence: ClassVar[float] = 2  # the work grows as this power of 1 / se

    @property
    def chains(self) -> int:
        return self.replicates * self.lanes

    @property
    def error(self) -> float:
        """Of its own approximations, in log BF10. No replicate shows it."""
        return 0.0

    def row_errors(self, rows: Row, pair: Pair, relative_scale: Array) -> Array:
        """Likewise, where that depends on the row. The pair and the data's scale are in the frame of the box."""
        return 0.0

    def models(self, problem: Problem) -> Pair:
        """Those whose default marginals are the large term of the Bayes factor."""
        return problem.pair

    def tally(self, setting: Setting, arrays: DataArrays) -> Tally:
        """What is gathered along the chains."""
        return Tally()

    def start(self, setting: Setting, arrays: DataArrays, key: Array, which: Array) -> Ensemble:
        """The first state of the replicates `which`."""
        setting = setting.given(arrays.covariates)
        return ensemble.start(setting.kernel, self.tally(setting, arrays), key, which, self.replicates, self.lanes)

    def advance(
        self, setting: Setting, arrays: DataArrays, key: Array, which: Array, state: Ensemble, span: Span
    ) -> Ensemble:
        setting = setting.given(arrays.covariates)
        return ensemble.advance(setting.kernel, self.tally(setting, arrays), key, which, self.replicates, state, span)

    def compress(self, setting: Setting, total: PyTree) -> PyTree:
        """The table, from what all the replicates gathered."""
        raise NotImplementedError

    def evaluate(self, row: Row, arrays: DataArrays, table: PyTree, key: Array, blocks: Array) -> Sums:
        raise NotImplementedError

    def covers(self, row: Row, arrays: DataArrays, table: PyTree) -> Array:
        """1 if the table is sound where the data read it."""
        return 1.0

    def depth(self, pair: Pair, shortfall: Array) -> Array:
        """How far below the prior's typical log scale to work, for data that are `shortfall` below it."""
        return 0 * shortfall

    def burn_in(self, depth: Array) -> Array:
        return 4 * BLOCK

    def usual_transitions(self, pair: Pair, depth: Array) -> Array:
        """What `DEFAULT_SE` needs on ordinary data."""
        return 3e5

    def usual_blocks(self, pair: Pair, se: float) -> float:
        """Of integration points, likewise."""
        return 1.0

    def generosity(self, pair: Pair, reusable: bool, rows: int) -> int:
        """A factor on the first round's work, where that spares many rows or later calls a second round."""
        return 1

    def step_seconds(self, kernel: Kernel, splits: bool, observations: int) -> float:
        """For one step of all the chains. An accelerator is taken to run its extra lanes for nothing."""
        return 1e-9 * kernel.nanoseconds * self.replicates * min(self.lanes, LANES)

    def block_seconds(self, kernel: Kernel) -> float:
        return 0.0

    def points(self, blocks: Array) -> Array:
        """Of the integration."""
        return np.float64(0)

    def bytes_for(self, kernel: Kernel) -> float:
        """The memory that one setting takes on an accelerator, where most of it is a table's one-hot bins."""
        return 4.0 * self.chains * (2 * 256 + 16 * kernel.pair.null.size)

    def usual_lanes(self, kernel: Kernel) -> int:
        """With a costly transition, the burn-in of many chains would be the main cost."""
        return 16 if kernel.nanoseconds > 2000 else LANES
