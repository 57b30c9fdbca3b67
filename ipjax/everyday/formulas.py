"""From two formulas and a table to a response and two design matrices, on the rows that both can use."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ipjax.everyday.samples import require_aligned

if TYPE_CHECKING:
    import pandas as pd


class Matrices(NamedTuple):
    response: np.ndarray
    designs: "list[pd.DataFrame]"
    dropped: int


def _parsed(text: str, names: list[str]) -> Any:
    import formulaic

    if not isinstance(text, str):
        raise TypeError(f"a formula must be text such as 'y ~ x', not a {type(text).__name__}")
    try:
        formula: Any = formulaic.Formula(text, _context={"__formulaic_variables_available__": names})
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise ValueError(f"cannot read the formula {text!r}: {str(error).splitlines()[0]}") from None
    if not all(isinstance(getattr(formula, side, None), formulaic.SimpleFormula) for side in ("lhs", "rhs")):
        raise ValueError(f"the formula {text!r} must have the form 'response ~ terms'")
    return formula


def columns_used(formulas: Iterable[str], names: list[str]) -> list[str]:
    """formulaic's own list cuts a name such as Air.Flow at its dot."""
    used = set()
    for text in formulas:
        formula = _parsed(text, names)
        for factor in (factor for term in (*formula.lhs, *formula.rhs) for factor in term.factors):
            if factor.eval_method.value == "python":
                used |= {name for name in names if re.search(rf"(?<![\w.]){re.escape(name)}(?![\w(])", factor.expr)}
            elif factor.eval_method.value == "lookup":
                if factor.expr not in names:
                    listing = ", ".join(map(repr, names))
                    raise ValueError(f"the column {factor.expr!r} is not in the table; the columns are {listing}")
                used.add(factor.expr)
    return [name for name in names if name in used]


def _complete_rows(data: Any, formulas: list[str], names: list[str]) -> "tuple[pd.DataFrame, int]":
    """Rows go before any term is computed, so that factor levels and centring reflect the rows that are analysed."""
    import pandas as pd

    columns = {name: data[name] for name in columns_used(formulas, names)}
    require_aligned(*columns.values())
    frame = pd.DataFrame({name: _series(values, name) for name, values in columns.items()})
    kept = frame.dropna().infer_objects()
    if kept.empty:
        raise ValueError("no rows are left: each has a missing value in a column that the formulas use")
    for name in kept.select_dtypes("category"):
        kept[name] = kept[name].cat.remove_unused_categories()
    return kept, len(frame) - len(kept)


def _series(values: Any, name: str) -> Any:
    import pandas as pd

    if np.ndim(values) != 1:
        raise ValueError(f"the column {name!r} is ambiguous, or is not one column of values")
    return values.array if isinstance(values, pd.Series) else values if np.ma.isMA(values) else list(values)


def matrices(null_formula: str, alternative_formula: str, data: Any) -> Matrices:
    import formulaic

    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise TypeError(f"data must be a data frame or a dict of columns, not a {type(data).__name__}")
    names = [name for name in (data if isinstance(data, Mapping) else data.columns) if isinstance(name, str)]
    formulas, built = [null_formula, alternative_formula], []
    frame, dropped = _complete_rows(data, formulas, names)
    for text in formulas:
        try:
            with np.errstate(all="ignore"):
                built.append(_parsed(text, names).get_model_matrix(frame, context={}, na_action="raise"))
        except (formulaic.errors.FormulaicError, ValueError) as error:
            raise ValueError(f"cannot evaluate the formula {text!r}: {error}") from None
        if built[-1].lhs.shape[1] != 1 or built[-1].lhs.columns[0].endswith("]"):
            raise ValueError(f"the response of {text!r} must be one column of numbers")
    first, second = (matrix.lhs.iloc[:, 0] for matrix in built)
    if not np.array_equal(first, second):
        raise ValueError(f"the formulas must have the same response, not {first.name!r} and {second.name!r}")
    return Matrices(first.to_numpy(float), [matrix.rhs for matrix in built], dropped)
