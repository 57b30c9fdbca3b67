"""From a formula and a table to the terms that may be added, and the triangle that decides among them."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ipjax.everyday import formulas
from ipjax.everyday.formulas import Design, Formula, ModelFrame, Term, spelling
from ipjax.everyday.formulas.designs import parts_of
from ipjax.everyday.formulas.factors import Factor
from ipjax.models.linear.evidence import MOST_ADDED
from ipjax.selection.posterior import Triangle
from ipjax.selection.space import MOST_TERMS, ModelSpace

MOST_BASE_COLUMNS = 5_000  # beside those of its largest grouping
_MOST_NAMED_CELLS = 200  # a larger grouping is a nuisance, such as subjects, and gets no coefficients
_CHUNK = 2**20  # numbers of the design that are built at once
_ROUNDING = 4 * np.finfo(float).eps  # of a column, relative to its length about 0
_COLLINEAR = 1e-9  # a column's distance from a span, relative to its length about its mean
_EXACT = 1e-13  # the same for the response


def _r_of(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _parsed(formula: str, base: Any, data: Any, weights: Any) -> tuple[Formula, Formula]:
    """A dot in the formula leaves out a column that the base holds in another form, as in C(subject)."""
    names, taken = formulas.column_names(data), [weights] if isinstance(weights, str) else []
    response = formulas.parse(formula, names, taken=taken).response
    text = " + ".join(base or "1") if isinstance(base, list | tuple) else base
    shared = formulas.parse(text, names, taken=[*taken, *(response.columns if response else ())], two_sided=False)
    factors = {factor for term in shared.terms for factor in term}
    recoded = {column for factor in factors for column in factor.columns if Factor.of_column(column) not in factors}
    return formulas.parse(formula, names, taken=[*taken, *sorted(recoded)]), shared


def _with_base(formula: Formula, base: Formula) -> tuple[Formula, list[Term]]:
    """One formula with the base's terms first, and those terms. An interaction there brings in its parents."""
    if base.response not in (None, formula.response):
        raise ValueError(f"the base {base.text!r} has another response than the formula")
    if any(formula.response in term for term in base.terms):
        raise ValueError(f"the base {base.text!r} holds the response")
    listed = {frozenset(term): term for term in (*base.terms, *formula.terms) if term}
    held = [term for term in listed.values() if any(set(term) <= set(own) for own in base.terms)]
    kept = [()] * (() in base.terms and () in formula.terms) + sorted(held, key=len)
    added = [term for term in formula.terms if term and term not in held]
    return dataclasses.replace(formula, terms=(*kept, *added), nested=base.nested + formula.nested), kept


def _space(design: Design, kept: list[Term], prior: str) -> ModelSpace:
    widths: dict[Term, int] = {}
    for block in design.blocks:
        if block.term not in kept and block.names:  # a factor with one level has no column
            widths[block.term] = widths.get(block.term, 0) + len(block.names)
    if not widths:
        raise ValueError("there is nothing to select: the formula adds no term to the base")
    if len(widths) > MOST_TERMS or sum(widths.values()) > MOST_ADDED:
        widest = max(widths, key=widths.__getitem__)
        advice = f"; {spelling(widest)} alone has {widths[widest]:,}, and could go in base=" * (widths[widest] > 20)
        raise ValueError(
            f"the formula adds {len(widths):,} terms with {sum(widths.values()):,} columns, and the limits are "
            f"{MOST_TERMS} and {MOST_ADDED}{advice}"
        )
    # Each term is coded once, so it must not lean on a term that a model may leave out.
    owners: dict[frozenset, Term] = {}
    for term in (*kept, *widths):
        for part in parts_of(term, design.values):
            owner = owners.setdefault(part, term)
            if owner in widths and not set(owner) <= set(term):
                shared = spelling(tuple(factor for factor in term if factor in part)) if part else "an intercept"
                raise ValueError(f"{spelling(owner)} and {spelling(term)} both contain {shared}; add it to the formula")
    sets = [frozenset(term) for term in widths]
    parents = tuple(tuple(i for i, other in enumerate(sets) if other < term) for term in sets)
    return ModelSpace(tuple(map(spelling, widths)), tuple(widths.values()), parents, prior)


@dataclasses.dataclass(frozen=True)
class _Columns:
    """The base's other columns, the added ones and the response, a block of rows at a time."""

    design: Design
    response: np.ndarray
    weights: np.ndarray
    cells: np.ndarray | None

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        step = max(_CHUNK // (len(self.design.names) + 1), 4 * len(self.design.names))
        for rows in (slice(start, start + step) for start in range(0, self.design.rows, step)):
            yield rows, np.column_stack([self.design.matrix(rows), self.response[rows]])

    def triangle(self) -> tuple[np.ndarray, np.ndarray]:
        """The R of the weighted columns about their cells' means, and those means."""
        count = len(self.design.names) + 1
        origin, means = np.zeros(count), np.zeros((0, count))
        if self.cells is not None:
            origin = np.append(self.design.matrix(slice(1)), self.response[0])  # so that means keep their digits
            totals = np.bincount(self.cells, self.weights)
            means = np.zeros((len(totals), count))
            for rows, block in self.blocks():
                for j, column in enumerate((block - origin).T):
                    means[:, j] += np.bincount(self.cells[rows], column * self.weights[rows], len(totals)) / totals
        triangle = np.zeros((count, count))
        for rows, block in self.blocks():
            centred = block if self.cells is None else block - origin - means[self.cells[rows]]
            triangle = _r_of(np.vstack([centred * np.sqrt(self.weights[rows, None]), triangle]))
        return triangle, means + origin


@dataclasses.dataclass(frozen=True, eq=False)
class Regression:
    frame: ModelFrame
    space: ModelSpace
    base: tuple[str, ...]
    triangle: Triangle
    scale: float  # s0, the base's residual standard deviation
    design: Design  # of the base and all the terms
    grouping: Term | None  # the base's term whose cells' means were subtracted
    # With the added coefficients in the triangle's units, and -1 after them, these two matrices give
    # the coefficients of the columns beside the grouping, and the intercepts of its cells.
    to_coefficients: np.ndarray
    to_cells: np.ndarray
    spanned: np.ndarray  # of those columns, the base's that its others span, which get no coefficient

    @classmethod
    def of(cls, formula: str, data: Any, base: str | Sequence[str], prior: str, weights: Any) -> "Regression":
        joined, kept = _with_base(*_parsed(formula, base, data, weights))
        frame = formulas.model_frame([joined], data, weights)
        (design,) = frame.designs
        space = _space(design, kept, prior)
        design.only(kept).require_filled_cells()
        grouping = design.only(kept).largest_grouping()
        others = design if grouping is None else design.beside(grouping)
        shared = len(others.names) - sum(space.widths)
        if shared > MOST_BASE_COLUMNS:
            raise ValueError(
                f"beside its largest factor the base has {shared:,} columns; the limit is {MOST_BASE_COLUMNS:,}"
            )

        row_weights = np.broadcast_to(1.0, design.rows) if frame.weights is None else frame.weights
        cells = None if grouping is None else design.cells(grouping)[0]
        whole, means = _Columns(others, frame.numeric_response(), row_weights, cells).triangle()
        centred = np.hypot.reduce(whole, 0)
        offsets = np.abs(means).max(0, initial=0) * np.sqrt(row_weights.sum())
        least = np.append(np.full(len(whole) - 1, _COLLINEAR), _EXACT) * centred + _ROUNDING * offsets

        # A base column that the others span, such as a group beside its subjects, changes no model.
        used = np.arange(len(whole))
        while len(spanned := np.flatnonzero((np.abs(whole.diagonal()) <= least[used])[:shared])):
            used, shared = np.delete(used, spanned[0]), shared - 1
            whole = _r_of(np.delete(whole, spanned[0], 1))
        df, residual = design.rows - len(means) - shared, np.hypot.reduce(whole[shared:, -1], initial=0)
        if df < 2:
            raise ValueError(
                f"too few rows: the base uses {design.rows - df} of the {design.rows}, and a term needs 2 more"
            )
        if residual <= least[-1]:
            raise ValueError("the base fits the response perfectly, so there is no variance to explain")

        added = used[shared:]
        units = np.append(np.where(centred > 0, centred, 1)[added[:-1]], residual)
        triangle = Triangle(whole[shared:, shared:] / units, np.maximum(least[added] / units, 1e-15), df)
        to_coefficients = np.zeros((len(centred), len(added)))
        to_coefficients[added] = np.diag(residual / units)
        to_coefficients[used[:shared]] = -np.linalg.solve(
            whole[:shared, :shared], whole[:shared, shared:] * (residual / units)
        )
        return cls(
            frame=frame,
            space=space,
            base=tuple(map(spelling, kept)),
            triangle=triangle,
            scale=float(residual / df**0.5),
            design=design,
            grouping=grouping,
            to_coefficients=to_coefficients[:-1],
            to_cells=-means @ to_coefficients,
            spanned=~np.isin(np.arange(len(others.names)), used),
        )

    def coefficients(self, vectors: np.ndarray) -> tuple[list[tuple[str, Term]], np.ndarray]:
        """The design's columns with their terms, and their coefficients for each column of `vectors`."""
        design, values = self.design, self.to_coefficients @ vectors
        blocks = list(design.blocks if self.grouping is None else design.beside(self.grouping).blocks)
        own = dataclasses.replace(design, blocks=tuple(block for block in design.blocks if block not in blocks))
        listed = ~self.spanned
        if self.grouping is not None and len(own.names) == len(self.to_cells) <= _MOST_NAMED_CELLS:
            rows = np.unique(design.cells(self.grouping)[0], return_index=True)[1]
            coding = np.vstack([own.matrix(slice(row, row + 1)) for row in rows])
            values = np.vstack([np.linalg.solve(coding, self.to_cells @ vectors), values])
            blocks, listed = [*own.blocks, *blocks], np.append(np.ones(len(rows), bool), listed)
        columns = [(name, block.term) for block in blocks for name in block.names]
        return list(itertools.compress(columns, listed)), values[listed]

    def fitted(self, vectors: np.ndarray, data: Any) -> np.ndarray:
        """The mean at each row of `data`, for each column of `vectors`; NaN where a value is missing."""
        design, complete = self.design, np.ones(self.design.rows, bool)
        if data is not None:
            design, complete = self.frame.new_rows(design, data)
        others = design if self.grouping is None else design.beside(self.grouping)
        values, step = np.zeros((design.rows, vectors.shape[1])), _CHUNK // len(others.names) + 1
        for rows in (slice(start, start + step) for start in range(0, design.rows, step)):
            values[rows] = others.matrix(rows) @ (self.to_coefficients @ vectors)
        if self.grouping is not None:
            values += (self.to_cells @ vectors)[design.cells(self.grouping)[0]]
        fitted = np.full((len(complete), vectors.shape[1]), np.nan)
        fitted[complete] = values
        return fitted
