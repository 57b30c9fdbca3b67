"""One resumable simulation. Its state after a given number of steps is the same however it got there."""

import collections
import dataclasses
import hashlib
import threading
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ipjax.estimators.ensemble import BLOCK
from ipjax.estimators.row import DataArrays
from ipjax.numerics.packing import Layout, concatenate, take
from ipjax.numerics.tracing import PyTree
from ipjax.run import batch, placement
from ipjax.run.batch import Dual, Prior, Static

_SPAN_TRANSITIONS = 2**23  # of one setting between two checkpoints, reports of progress, or chances to interrupt
_SPAN_SECONDS = 2.0  # nominal, which ends a costly model's span sooner


class Stage(NamedTuple):
    """A simulation at some number of steps."""

    state: Dual
    prior: Prior


class Store:
    """Stages by simulation and step, forgetting the least recently used beyond a size in bytes."""

    def __init__(self, capacity: float = 2**27, takes_chunks: bool = True) -> None:
        self.takes_chunks = takes_chunks  # False where each setting must be found again by itself
        self.capacity, self._size, self._lock = capacity, 0, threading.Lock()
        self.stages: collections.OrderedDict[tuple[str, int], Stage] = collections.OrderedDict()
        self.simulations: dict[tuple[str, int], Simulation] = {}

    def latest(self, simulation: "Simulation", steps: int) -> tuple[int, Stage | None]:
        """The furthest stage that is not beyond `steps`."""
        with self._lock:
            if (simulation.name, steps) not in self.stages:
                steps = max((at for name, at in self.stages if name == simulation.name and at < steps), default=0)
            if not steps:
                return 0, None
            self.stages.move_to_end((simulation.name, steps))
            return steps, self.stages[simulation.name, steps]

    def keep(self, simulation: "Simulation", steps: int, stage: Stage) -> None:
        with self._lock:
            self._size += _bytes(stage) - _bytes(self.stages.get((simulation.name, steps)))
            self.stages[simulation.name, steps] = stage
            self.simulations[simulation.name, steps] = (
                dataclasses.replace(simulation, arrays=DataArrays()) if any(simulation.arrays) else simulation
            )
            while self._size > self.capacity and len(self.stages) > 1:
                oldest, forgotten = self.stages.popitem(last=False)
                self._size -= _bytes(forgotten)
                del self.simulations[oldest]

    def passing(self, simulation: "Simulation", steps: int, state: Dual) -> None:
        """A state on the way to a stage."""

    def remember(self, name: Callable[[], str], compute: Callable[[], np.ndarray]) -> np.ndarray:
        """The result of a piece of integration."""
        return compute()


def _bytes(tree: PyTree) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def digest(*trees: PyTree) -> str:
    """A name for some arrays and plain values, the same in every process."""
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(trees):
        hashed.update(np.asarray(leaf).tobytes() if hasattr(leaf, "dtype") else repr(leaf).encode())
    return hashed.hexdigest()[:32]


def stored_signature(layout: Layout) -> str:
    """As format 1 spells it, in the names of stored pieces."""
    return layout.signature.replace(" relayed=", " pooled=False, relayed=").replace(" statistics=", " means=")


@dataclasses.dataclass
class Simulation:
    """Of one setting or, where the arrays have a leading axis, of a chunk of them at once."""

    static: Static
    packed: np.ndarray  # a `Setting`
    arrays: DataArrays
    key: np.ndarray
    burn_in: int
    middle: int
    step_seconds: float = 0.0

    def __post_init__(self) -> None:
        estimator, layout, direction, _ = self.static
        variant = estimator.variant + " vectorised" * estimator.vectorised  # its sums round differently
        method = estimator.name, estimator.replicates, estimator.lanes, estimator.refinement, variant
        parts = self.packed, self.arrays, self.key, self.burn_in, self.middle
        self.name = digest(stored_signature(layout), method, direction, *parts)

    def _axes(self, *axes: int | None) -> tuple | None:
        return axes if self.packed.ndim > 1 else None

    def start(self) -> Dual:
        everyone = np.arange(self.static.estimator.replicates)
        return batch.start(self.static, self.packed, self.arrays, self.key, everyone, axes=self._axes(0, 0, 0, None))

    def advance(self, state: Dual, start: int, stop: int) -> Dual:
        estimator, axes = self.static.estimator, self._axes(0, 0, 0, None, 0, None)
        span = np.array([start, stop, self.burn_in, self.middle], np.int32)
        parts = placement.parts(estimator.replicates, threaded=estimator.threaded and axes is None)

        def run(which: np.ndarray) -> Dual:
            part = state if len(parts) == 1 else take(state, slice(which[0], which[-1] + 1))
            return batch.advance(self.static, self.packed, self.arrays, self.key, which, part, span, axes=axes)

        return concatenate(placement.each(run, parts))

    def stage_of(self, state: Dual) -> Stage:
        estimator, summary = self.static.estimator, batch.totals_of(state)
        if estimator.tabulates:
            summary = batch.compress(self.static, self.packed, summary, axes=self._axes(0, 0))
        moments = np.asarray(state.value.moments, float)
        with np.errstate(all="ignore"):
            if self.packed.ndim == 1:
                return Stage(state, Prior(summary, *batch.mixing_of(estimator, moments)))
            each = [batch.mixing_of(estimator, moments[i] if moments.ndim else None) for i in range(len(self.packed))]
        return Stage(state, Prior(summary, *np.array(each).T))

    def reach(self, steps: int, store: Store, report: Callable[[float], object]) -> Stage:
        """`report` is told each fraction of the work as it is done."""
        done, stage = store.latest(self, steps)
        report(done / steps if steps else 1)
        if stage is not None and done == steps:
            return stage
        state = self.start() if stage is None else stage.state
        longest = min(_SPAN_TRANSITIONS / self.static.estimator.chains, _SPAN_SECONDS / max(self.step_seconds, 1e-9))
        span = max(int(longest) // BLOCK, 1) * BLOCK
        while done < steps:
            stop = min((done // span + 1) * span, steps)
            state = self.advance(state, done, stop)
            report((stop - done) / steps)
            done = stop
            if done < steps:
                store.passing(self, done, state)
        stage = self.stage_of(state)
        store.keep(self, steps, stage)
        return stage
