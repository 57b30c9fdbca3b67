"""The file that holds integral priors: the problem by name, the settings, and the state of each simulation."""

import contextlib
import os
from collections.abc import Callable, Iterator

import jax
import numpy as np

from ipjax import problems, storage
from ipjax.constraints import Ball, Box, SpreadBox, Unconstrained
from ipjax.core.constraint import Constraint
from ipjax.core.problem import Problem
from ipjax.estimators.choice import BY_NAME
from ipjax.estimators.row import DataArrays, Kernel, Setting
from ipjax.numerics.devices import chunk_size
from ipjax.numerics.packing import pack
from ipjax.options import Options, key_data
from ipjax.run.batch import Dual, Static
from ipjax.run.simulation import Simulation, Store

_KIND = "priors"
_SIZES = "replicates", "lanes", "refinement"
_CONSTRAINTS: dict[str, Callable[..., Constraint]] = {
    kind.__name__: kind for kind in (Unconstrained, Box, SpreadBox, Ball)
}


def write(path: str | os.PathLike, problem: Problem, constraint: Constraint, options: Options, store: Store) -> None:
    if problem.recipe is None or type(constraint) not in _CONSTRAINTS.values():
        raise ValueError(
            "only priors of built-in problems and constraints can be saved, because a file holds no code, such as "
            "a Region's predicate; checkpoint= keeps any simulation"
        )
    arrays = storage.named_leaves(problem.arguments, "problem") | storage.named_leaves(constraint, "constraint")
    stages = []
    for index, ((name, steps), stage) in enumerate(store.stages.items()):
        run = store.simulations[name, steps]
        parts = {"setting": run.packed, "key": run.key, "state": stage.state.value}
        arrays |= storage.named_leaves(parts, f"stage{index}")
        stages.append(
            {
                "estimator": run.static.estimator.name,
                **{field: getattr(run.static.estimator, field) for field in _SIZES},
                "burn_in": run.burn_in,
                "middle": run.middle,
                "steps": steps,
            }
        )
    goal = options.goal()
    effort = {"target_se": goal.se if goal.insist else None, "chains": goal.chains, "steps": goal.steps}
    header = {
        "problem": problem.recipe[0],
        "settings": dict(problem.recipe[1]),
        "constraint": type(constraint).__name__,
        "options": {**effort, "estimator": options.estimator},
        "stages": stages,
    }
    storage.write(path, _KIND, header, {**arrays, "key": key_data(options.key)})


class PriorFile:
    """What `write` wrote."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path, (self.header, self.arrays) = path, storage.read(path, _KIND)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError) as error:
            cause = f"it lacks or misnames {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{self.path} is damaged: {cause}") from None

    def _part(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): value for name, value in self.arrays.items() if name.startswith(prefix)}

    def settings(self) -> tuple[Problem, Constraint, Options]:
        with self._reading():
            problem = problems.BUILT_IN[self.header["problem"]](**self.header["settings"], **self._part("problem."))
            constraint = _CONSTRAINTS[self.header["constraint"]](**self._part("constraint."))
            return problem, constraint, Options(key=self.arrays["key"], **self.header["options"])

    def restore(self, kernel: Kernel, store: Store) -> None:
        """Put every simulation in the store. `kernel` is any one of the priors', with a leading axis of one."""
        layout = pack(Setting(kernel, np.zeros(1), None))[0]
        with self._reading():
            for index, about in enumerate(self.header["stages"]):
                stage, sizes = self._part(f"stage{index}."), {name: about[name] for name in _SIZES}
                static = Static(BY_NAME[about["estimator"]](**sizes, vectorised=chunk_size(1) > 1), layout, None)
                run = Simulation(
                    static, stage["setting"], DataArrays(), stage["key"], about["burn_in"], about["middle"]
                )
                with jax.enable_x64(stage["setting"].dtype == np.float64):
                    state = storage.filled_like(run.start().value, self.arrays, f"stage{index}.state")
                    store.keep(run, about["steps"], run.stage_of(Dual(state)))
