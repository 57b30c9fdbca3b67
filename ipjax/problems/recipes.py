"""How a saved file names a built-in problem."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, ParamSpec

from ipjax import families
from ipjax.core.problem import Problem
from ipjax.families import Family, Lifetime
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import as_real

BUILT_IN: dict[str, Callable[..., Problem]] = {}
_SETTINGS = "family", "null", "alternative", "groups"  # every other argument is a number
_P = ParamSpec("_P")


def _spelling(setting: Any) -> str | int | None:
    """A setting as a file can hold it; None for a user's own family."""
    if isinstance(setting, families.StudentT):
        return f"t{float(setting.df)!r}"
    if isinstance(setting, Family | Lifetime):
        own = type(setting.of_logs if isinstance(setting, Lifetime) else setting).__module__ != families.__name__
        return None if own else str(setting)
    return setting if isinstance(setting, str) else operator.index(setting)


def built_in(make: Callable[_P, Problem]) -> Callable[_P, Problem]:
    """Record the call in the problem, so that saved priors can name it and need hold no code."""
    signature = inspect.signature(make)

    @functools.wraps(make)
    def recording(*arguments: _P.args, **keywords: _P.kwargs) -> Problem:
        problem, given = make(*arguments, **keywords), signature.bind(*arguments, **keywords).arguments
        settings = {name: _spelling(given[name]) for name in _SETTINGS if name in given}
        if None in settings.values():
            return problem
        numbers = {name: as_real(value, name) for name, value in given.items() if name not in _SETTINGS}
        return replace(problem, recipe=(make.__name__, tuple(settings.items())), arguments=numbers)

    BUILT_IN[make.__name__] = recording
    return recording
