"""One resumable simulation. Its state after a given number of steps is the same however it got there."""

import collections
import dataclasses
import hashlib
import threading
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ipjax.estimators import diagnostics, ensemble
from ipjax.estimators.row import Bulk
from ipjax.numerics.packing import concatenate, take
from ipjax.numerics.tracing import Array, PyTree
from ipjax.run import compiled, placement
from ipjax.run.compiled import Dual, Form

_SPAN_TRANSITIONS = 2**23  # between two checkpoints, reports of progress, or chances to interrupt


class Stage(NamedTuple):
    """A simulation at some number of steps."""

    state: Dual
    table: Dual  # the data-free prior, where the estimator has one
    rhat: Array
    drift: Array


class Store:
    """Stages by simulation and step, forgetting the least recently used beyond a size in bytes."""

    def __init__(self, capacity: float = 2**27) -> None:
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
                dataclasses.replace(simulation, bulk=Bulk()) if any(simulation.bulk) else simulation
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
        hashed.update(leaf.tobytes() if isinstance(leaf, np.ndarray | np.generic) else repr(leaf).encode())
    return hashed.hexdigest()[:32]


@dataclasses.dataclass
class Simulation:
    form: Form
    packed: np.ndarray  # a `Setting`
    bulk: Bulk
    key: np.ndarray
    burn_in: int
    middle: int

    def __post_init__(self) -> None:
        parts = self.form.method, self.form.direction, self.packed, self.bulk, self.key, self.burn_in, self.middle
        self.name = digest(self.form.layout.signature, *parts)

    def start(self) -> Dual:
        return compiled.start(self.form, self.packed, self.bulk, self.key, np.arange(self.form.method.replicates))

    def _advance(self, state: Dual, start: int, stop: int) -> Dual:
        span = np.array([start, stop, self.burn_in, self.middle], np.int32)

        def run(which: np.ndarray) -> Dual:
            part = take(state, slice(which[0], which[-1] + 1))
            return compiled.advance(self.form, self.packed, self.bulk, self.key, which, part, span)

        method = self.form.method  # with few lanes, waking a thread takes longer than the work
        return concatenate(
            placement.each(run, placement.parts(method.replicates, threaded=method.table != "integrated"))
        )

    def stage_of(self, state: Dual) -> Stage:
        table: Dual = None, None
        if self.form.method.estimator == "two-sided":
            bins = tuple(None if part is None else part.total for part in state)
            table = compiled.compress(self.form, self.packed, bins)
        if self.form.method.solved:
            return Stage(state, table, np.float64(1), np.float64(0))
        with np.errstate(all="ignore"):
            return Stage(state, table, *diagnostics.mixing(state[0].moments.astype(float)))

    def reach(self, steps: int, store: Store, report: Callable[[float], object]) -> Stage:
        """`report` is told each fraction of the work as it is done."""
        done, stage = store.latest(self, steps)
        report(done / steps)
        if stage is not None and done == steps:
            return stage
        state = self.start() if stage is None else stage.state
        chains = self.form.method.chains
        span = max(_SPAN_TRANSITIONS // chains // ensemble.BLOCK, 1) * ensemble.BLOCK
        while done < steps:
            stop = min((done // span + 1) * span, steps)
            state = self._advance(state, done, stop)
            report((stop - done) / steps)
            done = stop
            if done < steps:
                store.passing(self, done, state)
        stage = self.stage_of(state)
        store.keep(self, steps, stage)
        return stage
