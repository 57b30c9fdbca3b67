"""A folder from which a killed run resumes.

A run's decisions depend only on its settings and on what it has computed, so replaying it over the stored pieces
gives the same numbers. The processes of a distributed run must all do the same work, so they use only the pieces
that all of them have.
"""

import os
import pathlib
from collections.abc import Callable

import numpy as np

from ipjax import storage
from ipjax.numerics.tracing import PyTree
from ipjax.run import placement
from ipjax.run.compiled import Dual
from ipjax.run.groups import Run
from ipjax.run.simulation import Simulation, Stage, Store, digest

_KIND = "checkpoint"


class Checkpoints(Store):
    def __init__(self, folder: str | os.PathLike, run: Run, subject: PyTree) -> None:
        """`subject` holds the standardised problem, data and constraint."""
        super().__init__()
        self.folder = pathlib.Path(folder)
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"the checkpoint {self.folder} is a file; it must be a folder")
        settings = {
            "key": digest(run.key),
            "effort or estimator": digest(run.method.estimator, run.goal),
            "derivative": digest(str(run.direction)),
            "precision": str(run.dtype),
            "problem, data or constraint": digest(subject),
        }
        manifest = self.folder / "settings.npz"
        if manifest.exists():
            stored = storage.read(manifest, _KIND)[0].get("settings", {})
            changed = [name for name in settings if stored.get(name) != settings[name]]
            if changed:
                raise ValueError(
                    f"the checkpoint {self.folder} belongs to a run with different settings ({'; '.join(changed)}); "
                    "use those settings, or another folder"
                )
        else:
            self.folder.mkdir(parents=True, exist_ok=True)
            storage.write(manifest, _KIND, {"settings": settings}, {})

    def _stored(self, simulation: Simulation, kind: str) -> dict[int, pathlib.Path]:
        return {int(path.stem.rpartition("-")[2]): path for path in self.folder.glob(f"{kind}-{simulation.name}-*.npz")}

    def _write(self, simulation: Simulation, kind: str, steps: int, state: Dual) -> None:
        earlier = self._stored(simulation, "passing")
        storage.write(
            self.folder / f"{kind}-{simulation.name}-{steps}.npz", _KIND, {}, storage.named_leaves(state, "state")
        )
        for at, path in earlier.items():
            if at < steps:
                path.unlink(missing_ok=True)

    def latest(self, simulation: Simulation, steps: int) -> tuple[int, Stage | None]:
        done, stage = super().latest(simulation, steps)
        stored = self._stored(simulation, "passing") | self._stored(simulation, "stage")
        furthest, disputed = steps, True
        while disputed:
            furthest, most = placement.across_processes(max((at for at in stored if done < at <= furthest), default=0))
            disputed = furthest != most
        if not furthest:
            return done, stage
        state = storage.filled_like(simulation.start(), storage.read(stored[furthest], _KIND)[1], "state")
        return furthest, simulation.stage_of(state)

    def keep(self, simulation: Simulation, steps: int, stage: Stage) -> None:
        self._write(simulation, "stage", steps, stage.state)
        super().keep(simulation, steps, stage)

    def passing(self, simulation: Simulation, steps: int, state: Dual) -> None:
        self._write(simulation, "passing", steps, state)

    def remember(self, name: Callable[[], str], compute: Callable[[], np.ndarray]) -> np.ndarray:
        path = self.folder / f"sums-{name()}.npz"
        if all(placement.across_processes(path.exists())):
            return storage.read(path, _KIND)[1]["sums"]
        sums = compute()
        storage.write(path, _KIND, {}, {"sums": sums})
        return sums
