"""Terms coded as columns, with no column that the earlier terms already span.

A term with factors a and b spans the constant, the contrasts of a, those of b, and their products.
It contributes those parts that no earlier term has, and a part with a's contrasts is merged with
the same part without a into one indicator for each level of a. This is patsy's rule, and gives R's
coding wherever R's has full rank.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np

from ipjax.everyday.formulas.factors import Factor
from ipjax.everyday.formulas.terms import Term, spelling
from ipjax.everyday.formulas.values import Coded, Labels

MOST_COLUMNS = 10**6  # only their names are made at once; a model sets its own lower limit
MOST_CROSSED = 8  # factors of labels in one term, which has 2^8 parts

Coding = dict[Factor, bool]  # for each factor of a product, whether its coding is the reduced one


@dataclasses.dataclass(frozen=True, eq=False)
class Block:
    """All the products of one column from each factor. The first factor's varies fastest."""

    term: Term
    coding: Coding
    names: tuple[str, ...]


def parts_of(term: Term, values: Mapping[Factor, Coded]) -> list[frozenset[Factor]]:
    """The products of reduced codings that a term spans, smallest first."""
    optional = [factor for factor in term if values[factor].spans_constant]
    if len(optional) > MOST_CROSSED:
        raise ValueError(f"{spelling(term)} crosses more than {MOST_CROSSED} factors")
    needed = frozenset(term) - frozenset(optional)
    return [needed.union(some) for size in range(len(optional) + 1) for some in itertools.combinations(optional, size)]


def _merged(codings: list[Coding]) -> list[Coding]:
    for (i, short), (j, long) in itertools.combinations(enumerate(codings), 2):
        if len(long) == len(short) + 1 and short.items() <= long.items():
            (extra,) = long.keys() - short.keys()
            if long[extra]:
                return _merged([*codings[:i], *codings[i + 1 : j], long | {extra: False}, *codings[j + 1 :]])
    return codings


def _block(term: Term, coding: Coding, values: Mapping[Factor, Coded]) -> Block:
    lists = [[factor.label + name for name in values[factor].names(reduced)] for factor, reduced in coding.items()]
    if (count := math.prod(map(len, lists))) > MOST_COLUMNS:
        raise ValueError(f"{spelling(term)} has {count:,} columns; is a column of labels meant to be numbers?")
    names = (":".join(reversed(chosen)) or "Intercept" for chosen in itertools.product(*reversed(lists)))
    return Block(term, coding, tuple(names))


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """A design matrix that is built only when asked, and then for any block of rows."""

    rows: int
    blocks: tuple[Block, ...]
    values: Mapping[Factor, Coded]

    @classmethod
    def of(cls, terms: Iterable[Term], values: Mapping[Factor, Coded], rows: int) -> "Design":
        blocks: list[Block] = []
        spanned: set[frozenset[Factor]] = set()
        for term in terms:
            parts = [part for part in parts_of(term, values) if part not in spanned]
            spanned.update(parts)
            codings = [{factor: values[factor].spans_constant for factor in term if factor in part} for part in parts]
            blocks += [_block(term, coding, values) for coding in _merged(codings)]
        return cls(rows, tuple(blocks), values)

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The columns' names, which are those of the coefficients."""
        return tuple(name for block in self.blocks for name in block.names)

    def matrix(self, rows: slice = slice(None)) -> np.ndarray:
        """These rows, in float64 and in column order, as LAPACK takes them."""
        count = len(range(self.rows)[rows])
        matrix, start = np.empty((count, len(self.names)), order="F"), 0
        for block in self.blocks:
            factors = [self.values[factor].columns(rows, reduced) for factor, reduced in block.coding.items()]
            product = factors[0] if factors else 1.0
            for columns in factors[1:]:
                product = columns[:, :, None] * product[:, None, :]  # type: ignore[index]
                product = product.reshape(count, product.shape[1] * product.shape[2])
            matrix[:, start : start + len(block.names)] = product
            start += len(block.names)
        return matrix

    def only(self, terms: Iterable[Term]) -> "Design":
        """The columns of these terms, coded as they are here."""
        wanted = set(map(frozenset, terms))
        blocks = tuple(block for block in self.blocks if frozenset(block.term) in wanted)
        return dataclasses.replace(self, blocks=blocks)

    def _labels(self, term: Term) -> dict[Factor, Labels]:
        coded = {factor: self.values[factor] for factor in term}
        return {factor: one for factor, one in coded.items() if isinstance(one, Labels) and one.spans_constant}

    def cells(self, term: Term) -> tuple[np.ndarray, tuple[int, ...]]:
        """Each row's cell among the crossed labels of a term, and the number of levels of each."""
        labels = self._labels(term).values()
        shape = tuple(len(one.levels) for one in labels)
        if not shape:
            return np.zeros(self.rows, np.intp), shape
        return np.asarray(np.ravel_multi_index([one.codes for one in labels], shape)), shape

    def largest_grouping(self) -> Term | None:
        """The term of labels alone that has most cells, such as C(subject), or else the intercept.

        The design spans an indicator for each cell, so a fit can subtract the cells' means in place
        of building those columns. `beside` gives the columns that then remain.
        """
        terms = [block.term for block in self.blocks if len(self._labels(block.term)) == len(block.term)]
        return max(
            terms, key=lambda term: math.prod(len(one.levels) for one in self._labels(term).values()), default=None
        )

    def beside(self, grouping: Term) -> "Design":
        """Without the columns that the cells of `grouping` span."""
        blocks = tuple(block for block in self.blocks if not block.coding.keys() <= set(grouping))
        return dataclasses.replace(self, blocks=blocks)

    def require_filled_cells(self) -> None:
        """An empty cell makes the columns collinear, and the column that shows it is another cell's."""
        for term in dict.fromkeys(block.term for block in self.blocks if len(block.term) > 1):
            labels = self._labels(term)
            if len(labels) < 2:
                continue
            cells, shape = self.cells(term)
            empty = np.flatnonzero(np.bincount(cells, minlength=math.prod(shape)) == 0)
            if len(empty):
                places = zip(labels.items(), np.unravel_index(empty[0], shape), strict=True)
                cell = " and ".join(f"{factor.written} = {one.levels[place]}" for (factor, one), place in places)
                more = f", and {len(empty) - 1} more cells are empty" * (len(empty) > 1)
                raise ValueError(
                    f"{spelling(term)} has an empty cell: no row has {cell}{more}. Leave out that "
                    "interaction, or join the columns into one column of labels"
                )
