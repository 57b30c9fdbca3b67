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
from ipjax.core.problem import Problem
from ipjax.core.values import Observed
from ipjax.estimators.goal import Goal
from ipjax.run import placement
from ipjax.run.adaptive import Run
from ipjax.run.batch import Dual
from ipjax.run.simulation import Simulation, Stage, Store, digest

_KIND = "checkpoint"
_METHOD = "effort or estimator"
_SUBJECT = "problem, data or constraint"


def is_redescribed(problem: Problem, observed: Observed | None) -> bool:
    """Whether the call holds users' own code, a shift, or means that need more digits than a float has."""
    has_remainders = observed is not None and bool(np.any(observed.spread.remainder))
    return problem.recipe is None or problem.shift is not None or has_remainders


class Checkpoints(Store):
    def __init__(
        self, folder: str | os.PathLike, run: Run, asked: Goal, keys: np.ndarray, subject: str, redescribed: bool
    ) -> None:
        """`subject` is the digest of the standardised problem, data and constraint.

        Version 0.1.0 digested users' functions, and data far from zero, with a loss, and the goal less a constant
        allowance for users' grids. So where a call is `redescribed`, those digests cannot be compared. The folder is
        taken on trust, which is safe: a piece is named by all that it depends on, and others are left alone.
        """
        super().__init__(takes_chunks=run.store.takes_chunks)
        self.folder = pathlib.Path(folder)
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"the checkpoint {self.folder} is a file; it must be a folder")
        goal = asked.se, asked.insist, asked.chains, asked.steps, asked.least_steps
        settings = {
            "key": digest(keys),
            _METHOD: digest(run.estimator.name, goal),
            "derivative": digest(str(run.direction)),
            "precision": str(run.dtype),
            _SUBJECT: subject,
        }
        manifest = self.folder / "settings.npz"
        header = storage.read(manifest, _KIND)[0] if manifest.exists() else {"settings": settings}
        trusted = (_SUBJECT, _METHOD) if redescribed and "lossless" not in header else ()
        stored = header.get("settings", {}) | {name: settings[name] for name in trusted}
        if not run.estimator.simulates and stored.get(_METHOD) == digest("bridge", goal):
            stored[_METHOD] = settings[_METHOD]  # version 0.1.0 ran chains for priors that are solved here
        if changed := [name for name in settings if stored.get(name) != settings[name]]:
            raise ValueError(
                f"the checkpoint {self.folder} belongs to a run with different settings ({'; '.join(changed)}); "
                "use those settings, or another folder"
            )
        if not manifest.exists() or header["settings"] != settings:
            self.folder.mkdir(parents=True, exist_ok=True)
            storage.write(manifest, _KIND, {"settings": settings, "lossless": True}, {})

    @staticmethod
    def _read(path: pathlib.Path) -> dict[str, np.ndarray] | None:
        """None for a piece that is missing or damaged, which is then computed again."""
        try:
            return storage.read(path, _KIND)[1]
        except (FileNotFoundError, storage.DamagedFileError):
            return None

    def _stored(self, simulation: Simulation, kind: str) -> dict[int, pathlib.Path]:
        return {int(path.stem.rpartition("-")[2]): path for path in self.folder.glob(f"{kind}-{simulation.name}-*.npz")}

    def _write(self, simulation: Simulation, kind: str, steps: int, state: Dual) -> None:
        earlier = self._stored(simulation, "passing")
        storage.write(
            self.folder / f"{kind}-{simulation.name}-{steps}.npz",
            _KIND,
            {},
            storage.named_leaves(tuple(state), "state"),
        )
        for at, path in earlier.items():
            if at < steps:
                path.unlink(missing_ok=True)

    def latest(self, simulation: Simulation, steps: int) -> tuple[int, Stage | None]:
        done, stage = super().latest(simulation, steps)
        stored = self._stored(simulation, "passing") | self._stored(simulation, "stage")
        furthest = steps
        while furthest:
            furthest, most = placement.across_processes(max((at for at in stored if done < at <= furthest), default=0))
            if furthest and furthest == most:
                arrays = self._read(stored[furthest])
                if all(placement.across_processes(arrays is not None)):
                    state = storage.filled_like(tuple(simulation.start()), arrays or {}, "state")
                    return furthest, simulation.stage_of(Dual(*state))
                furthest -= 1
        return done, stage

    def keep(self, simulation: Simulation, steps: int, stage: Stage) -> None:
        self._write(simulation, "stage", steps, stage.state)
        super().keep(simulation, steps, stage)

    def passing(self, simulation: Simulation, steps: int, state: Dual) -> None:
        self._write(simulation, "passing", steps, state)

    def remember(self, name: Callable[[], str], compute: Callable[[], np.ndarray]) -> np.ndarray:
        path = self.folder / f"sums-{name()}.npz"
        stored = self._read(path)
        if all(placement.across_processes(stored is not None)) and stored is not None:
            return stored["sums"]
        sums = compute()
        storage.write(path, _KIND, {}, {"sums": sums})
        return sums
