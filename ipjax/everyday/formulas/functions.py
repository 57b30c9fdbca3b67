"""All the functions that a formula may call.

Each takes `state` first: a dict in which it keeps what it learned from the data, such as a mean or
the knots of a spline, so that new rows are transformed alike.
"""

import ast
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ipjax.everyday.formulas.values import Labels, Numbers

State = dict[str, Any]
MOST_BASIS_COLUMNS = 200  # a linear model may add no more


def numeric(value: Any) -> np.ndarray:
    """As float64, so that no integer overflows."""
    if isinstance(value, Labels):
        shown = ", ".join(map(repr, value.levels[:3])) + ", ..." * (len(value.levels) > 3)
        raise ValueError(f"arithmetic needs numbers, but these are labels ({shown})")
    if isinstance(value, Numbers):
        raise ValueError("a function that gives several columns cannot be used in arithmetic")
    if not isinstance(value, np.ndarray | np.generic | int | float):
        raise ValueError(f"arithmetic needs columns or numbers, not {value!r}")
    return np.asarray(value, np.float64)


def elementwise(function: Callable[..., Any], count: int = 1) -> Callable[..., Any]:
    def call(state: State, *values: Any) -> Any:
        # NumPy would take a further argument as the array to write into.
        if len(values) != count:
            raise ValueError(f"it takes {count} argument{'s' * (count > 1)}, not {len(values)}")
        return function(*map(numeric, values))

    return call


def _summary(function: Callable[..., Any], **defaults: Any) -> Callable[..., Any]:
    def call(state: State, x: Any, **keywords: Any) -> Any:
        for unknown in keywords.keys() - defaults.keys():
            raise ValueError(f"it has no argument {unknown!r}")
        if "value" not in state:
            state["value"] = function(numeric(x), **defaults | keywords)
        return state["value"]

    return call


def _identity(state: State, x: Any) -> Any:
    return x


def _log(state: State, x: Any, base: Any = np.e) -> np.ndarray:
    return np.log(numeric(x)) / np.log(numeric(base))


def _formulaic(name: str) -> Any:
    from formulaic.transforms import TRANSFORMS

    return TRANSFORMS[name]


def _rescaling(name: str) -> Callable[..., Any]:
    def call(state: State, x: Any, *settings: Any, **keywords: Any) -> np.ndarray:
        return _formulaic(name)(numeric(x), *settings, **keywords, _state=state)

    return call


def _require_size(name: str, size: Any) -> None:
    if size is not None and (size % 1 or not 0 <= size <= MOST_BASIS_COLUMNS):
        raise ValueError(f"{name} must be a whole number up to {MOST_BASIS_COLUMNS}, not {size}")


def _poly(state: State, x: Any, degree: Any = 1, raw: bool = False) -> Numbers:
    x = numeric(x)
    _require_size("the degree", degree)
    # Beyond this degree the recurrence would scale rounding errors up into a column.
    if not state and not 0 < degree < (distinct := len(np.unique(x))):
        raise ValueError(f"the degree must be at least 1, and below the {distinct} distinct values")
    values = _formulaic("poly")(x, int(degree), raw, _state=state.setdefault("recurrence", {}))
    first = 0 if raw else 1
    return Numbers(np.asarray(values), tuple(f"[{first + j}]" for j in range(int(degree))))


def _spline(name: str) -> Callable[..., Any]:
    def call(state: State, x: Any, df: Any = None, *settings: Any, **keywords: Any) -> Numbers:
        _require_size("df", df)
        _require_size("the degree", settings[1] if name == "bs" and settings[1:] else keywords.get("degree"))
        basis = _formulaic(name)(numeric(x), df, *settings, **keywords, _state=state)
        values = np.column_stack(list(basis.values()))
        # Cubic regression splines sum to 1 in every row, unless they are constrained.
        sums_to_one = name != "bs" and state["constraints"] is None
        spans_constant = sums_to_one or basis.__formulaic_metadata__.spans_intercept
        return Numbers(values, tuple(f"[{field}]" for field in basis), spans_constant)

    return call


def _categorical(state: State, x: Labels, contrasts: Any = None, *, levels: Any = None) -> Labels:
    if state:  # new rows are coded by the levels and contrasts that were fitted
        return x
    state["fitted"] = True
    if levels is not None:
        x = x.relevelled(list(levels)).without_unused()
    if contrasts is None or len(x.levels) == 1:
        return x
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts
    from formulaic.utils.sentinels import UNSET

    if isinstance(contrasts, list | dict):
        contrasts = CustomContrasts(contrasts)
    if not isinstance(contrasts, Contrasts):
        raise ValueError("the contrasts must be a list of rows, or a name such as Sum or Treatment('a')")
    if getattr(contrasts, "base", UNSET) is not UNSET:
        contrasts = dataclasses.replace(contrasts, base=x.levels[x.place(contrasts.base)])
    coded = Labels(x.codes, x.levels, contrasts)
    coded.columns(slice(1), reduced=coded.spans_constant)  # faulty contrasts fail here, by name
    return coded


def _contrasts(name: str) -> Callable[..., Any]:
    def call(state: State, *settings: Any, **keywords: Any) -> Any:
        registry, _, member = name.partition(".")
        maker = getattr(_formulaic(registry), member) if member else _formulaic(name)
        return maker(*settings, **keywords)

    return call


def _cbind(state: State, *columns: Any) -> Numbers:
    values = np.column_stack([numeric(column) for column in columns])
    return Numbers(values, tuple(f"[{j + 1}]" for j in range(len(columns))))


OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide},
    **{ast.UAdd: np.positive, ast.USub: np.negative, ast.Invert: np.logical_not},
    **{ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or},
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal},
}
# These may also be written as np.log and so on.
NUMPY: dict[str, Callable[..., Any]] = {
    **{
        name: elementwise(getattr(np, name))
        for names in (
            ("abs", "absolute", "sign", "floor", "ceil", "sqrt", "cbrt", "square", "reciprocal"),
            ("exp", "exp2", "expm1", "log2", "log10", "log1p", "sin", "cos", "tan", "radians", "deg2rad"),
            ("arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
        )
        for name in names
    },
    **{name: elementwise(getattr(np, name), 2) for name in ("power", "minimum", "maximum", "hypot", "mod")},
    **{name: elementwise(getattr(np, name), 3) for name in ("where", "clip")},
    **{name: _summary(getattr(np, name)) for name in ("mean", "median", "min", "max")},
    "std": _summary(np.std, ddof=0),
    "log": _log,
    "round": lambda state, x, decimals=0: np.round(numeric(x), decimals),
}
CONTRASTS = {
    name: _contrasts(name)
    for name in (
        *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
        *(f"contr.{name}" for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS", "custom")),
    )
}
CATEGORICAL: dict[str, Callable[..., Any]] = dict.fromkeys(("C", "factor", "as.factor"), _categorical)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **NUMPY,
    **{f"np.{name}": function for name, function in NUMPY.items()},
    **{name: _rescaling(name) for name in ("center", "scale", "standardize")},
    **{name: _spline(name) for name in ("bs", "cr", "cs", "cc")},
    **CONTRASTS,
    **CATEGORICAL,
    "I": _identity,
    "exp10": elementwise(lambda x: 10**x),
    "sd": _summary(np.std, ddof=1),
    "poly": _poly,
    "cbind": _cbind,
}
# A column's methods, as pandas defines them, and the function that each stands for.
METHODS = {"mean": "mean", "median": "median", "min": "min", "max": "max", "std": "sd"}
CONSTANTS = {
    **{"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None},
    **{"pi": np.pi, "np.pi": np.pi, "np.e": np.e},
}
