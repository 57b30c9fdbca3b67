"""Formulas evaluated together on the rows of a table that all of them can use."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ipjax import columns
from ipjax.announcements import warn
from ipjax.everyday.formulas.designs import Design
from ipjax.everyday.formulas.evaluation import Evaluator, States
from ipjax.everyday.formulas.factors import Factor, column_of, require_column
from ipjax.everyday.formulas.rows import Reader, Rows, column_names, reader_like
from ipjax.everyday.formulas.terms import Formula, parse
from ipjax.everyday.formulas.values import Coded, Labels, Numbers


def columns_used(formulas: Iterable[str], names: list[str]) -> list[str]:
    """Those of `names` that the formulas need, so that a command reads no others from its file."""
    used: set[str] = set()
    for formula in (parse(text, names) for text in formulas):
        used.update(formula.mentioned, *(factor.columns for term in formula.terms for factor in term))
    return [name for name in names if name in used]


@dataclasses.dataclass(frozen=True, eq=False)
class ModelFrame:
    """The response and the designs of some formulas, on the same rows."""

    formulas: tuple[Formula, ...]
    response: Coded  # numbers, several columns of them, or labels: each model says which it takes
    response_name: str
    designs: tuple[Design, ...]
    weights: np.ndarray | None
    dropped: int  # rows with a missing value
    notes: tuple[tuple[str, str], ...]  # lines for the printout, such as the unit of a date
    states: States
    readers: dict[str, Reader]  # these two let new rows be coded alike

    def numeric_response(self) -> np.ndarray:
        """The response of a normal model."""
        if not isinstance(self.response, Numbers) or self.response.values.shape[1] != 1:
            raise ValueError(f"the response {self.response_name} must be one column of numbers")
        values = self.response.values[:, 0]
        low, high = values.min(), values.max()
        if low < high and len(values) > 2 and np.all((values == low) | (values == high)):
            warn(
                f"the response {self.response_name} is binary (only {low:g} and {high:g}), but this "
                "model has normal errors; ipjax.glm, a binomial regression, suits it better",
                UserWarning,
            )
        return values

    def require_comparable(self) -> None:
        """Name the two causes of collinear or equal designs that only the terms can show."""
        for design in self.designs:
            design.require_filled_cells()
        if len({frozenset(design.names) for design in self.designs}) < len(self.designs):
            for caution in _single_levels(self.designs[0].values):
                raise ValueError(f"the two formulas give the same model: {caution}")

    def new_rows(self, design: Design, data: Any) -> tuple[Design, np.ndarray]:
        """A design on the complete rows of another table, coded as it was here; and which rows those are."""
        factors = list(dict.fromkeys(factor for block in design.blocks for factor in block.term))
        rows = Rows.read(data, factors, self.readers)
        evaluator = Evaluator(rows, self.states)
        values = {factor: evaluator.coded(factor) for factor in factors}
        for factor, value in values.items():
            if isinstance(value, Labels) and isinstance(fitted := design.values[factor], Labels):
                try:
                    values[factor] = value.relevelled(fitted.levels, fitted.contrasts)
                except ValueError as error:
                    raise ValueError(f"cannot evaluate {factor.written} on the new rows: {error}") from None
        return Design(int((~rows.missing).sum()), design.blocks, values), ~rows.missing


def _weights(given: Any, rows: Rows, role: str) -> np.ndarray:
    column = columns.as_numbers(given, role)
    if len(column.values) != len(rows.missing):
        raise ValueError(f"the {role} must be a column's name, or {len(rows.missing)} numbers: one for each row")
    for row in np.flatnonzero(column.values < 0):
        raise ValueError(
            f"{role} must not be negative, but {column.values[row]:g} is at position {row} (counting from 0)"
        )
    return column.values


def _single_levels(values: Mapping[Factor, Coded]) -> list[str]:
    return [
        f"{factor.written} has only one level, {value.levels[0]!r}, in the rows analysed, so it adds nothing"
        for factor, value in values.items()
        if isinstance(value, Labels) and len(value.levels) == 1
    ]


def _notes(formulas: Sequence[Formula], rows: Rows, values: dict[Factor, Coded]) -> list[tuple[str, str]]:
    """What the formulas do not show: the units of columns, and terms that may not be as they look."""
    cautions = _single_levels(values)
    for outer, inner in dict.fromkeys(pair for formula in formulas for pair in formula.nested):
        if isinstance(values.get(outer), Numbers) and isinstance(values.get(inner), Numbers):
            a, b = outer.written, inner.written
            cautions.append(f"{a}/{b} means the terms {a} + {a}:{b}; their ratio is I({a} / {b})")
    for caution in cautions:
        warn(caution, UserWarning)
    units = [f"{name} is in {column.unit}" for name, column in rows.meanings.items() if column.unit]
    return [("Units", unit) for unit in units] + [("Note", caution) for caution in cautions]


def model_frame(
    formulas: Sequence[str | Formula], data: Any, weights: Any = None, *, binomial: bool = False
) -> ModelFrame:
    """Evaluate formulas that have the same response.

    `data` is a pandas or polars frame, or a dict of columns. `weights` is a column's name, which a
    dot then leaves out, or a number for each row. Rows with a missing value or no weight go before
    any term is computed, so that levels and centring reflect the rows that are analysed. A
    response that is a column must be numbers, unless it is `binomial`; the weights are then its trials.
    """
    keys = column_names(data)
    taken = [require_column(weights, keys)] if isinstance(weights, str) else []
    parsed = tuple(one if isinstance(one, Formula) else parse(one, keys, taken=taken) for one in formulas)
    responses = list(dict.fromkeys(formula.response for formula in parsed if formula.response))
    predictors = list(dict.fromkeys(factor for formula in parsed for term in formula.terms for factor in term))
    weights = data[keys[weights]] if taken else weights
    plain = [column for factor in responses if (column := column_of(factor.tree)) is not None]
    readers = {} if binomial else dict.fromkeys(plain, columns.as_numbers)
    rows = Rows.read(data, responses + predictors, readers, weights)
    rows.share_clock(responses + predictors)

    weights = None if weights is None else _weights(weights, rows, "trials" if binomial else "weights")
    if weights is not None:
        rows.missing |= np.isnan(weights)
    dropped = int(rows.missing.sum())
    if weights is not None:
        rows.missing |= weights == 0
    count = len(rows.missing) - int(rows.missing.sum())
    if not count:
        empty = "".join(f"; {name!r} is empty" for name in rows.empty_columns())
        raise ValueError(f"no rows are left: each has a missing value in a column that the formulas use{empty}")

    evaluator = Evaluator(rows, {})
    response, *others = map(evaluator.coded, responses)
    for factor, other in zip(responses[1:], others, strict=True):
        if not (isinstance(response, Numbers) and np.array_equal(response.values, getattr(other, "values", ()))):
            raise ValueError(
                f"the formulas must have the same response, not {responses[0].written} and {factor.written}"
            )
    values = {factor: evaluator.coded(factor) for factor in predictors}
    notes = _notes(parsed, rows, values)
    if weightless := len(rows.missing) - count - dropped:
        which = "with no trials" if binomial else "of weight 0"
        notes.append(("Note", f"{weightless} row{'s' * (weightless > 1)} {which} left out"))
    return ModelFrame(
        formulas=parsed,
        response=response,
        response_name=responses[0].written,
        designs=tuple(Design.of(formula.terms, values, count) for formula in parsed),
        weights=None if weights is None else rows.kept(weights),
        dropped=dropped,
        notes=tuple(notes),
        states=evaluator.states,
        readers={name: reader_like(one.kind, one.unit) for name, one in rows.meanings.items()},
    )
