"""The models among which a selection is made, and their prior probabilities.

A model is a set of terms that holds an interaction only with all the listed terms inside it. Such
sets are counted by size without listing them, so the prior is exact for any number of models.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np

MOST_TERMS = 200
MODEL_PRIORS = "beta-binomial", "uniform"
# A polynomial in the number of terms is held as one integer, with this many bits to a coefficient.
_BITS = MOST_TERMS + 1
_MOST_WORK = 3_000_000  # terms looked at while counting: a few seconds, and enough for a full 2^6 design


def _members(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


class _Counter:
    """Counts the allowed subsets of a set of terms, which is given as a bit mask.

    Either a term is out, with all that contain it, or it is in, with all that it contains. What is
    left falls into independent parts, and parts of one shape are counted once.
    """

    def __init__(self, parents: tuple[tuple[int, ...], ...]) -> None:
        self.below = [sum(1 << parent for parent in own) | 1 << term for term, own in enumerate(parents)]
        self.above = [
            sum(1 << other for other, below in enumerate(self.below) if below >> term & 1)
            for term in range(len(parents))
        ]
        self.known: dict[tuple, int] = {}
        self.work = 0

    def count(self, terms: int) -> int:
        sizes = [self._count_part(part) if part & (part - 1) else 0 for part in self._parts(terms)]
        return math.prod(filter(None, sizes)) * _free(sizes.count(0))

    def count_with(self, term: int, terms: int) -> int:
        return self.count(terms & ~self.below[term]) << _BITS * (terms & self.below[term]).bit_count()

    def _parts(self, terms: int) -> Iterator[int]:
        while terms:
            part, reached = 0, terms & -terms
            while new := reached & ~part:
                part |= new
                for term in _members(new):
                    reached |= (self.below[term] | self.above[term]) & terms
            yield part
            terms &= ~part

    def _shape(self, part: int) -> tuple:
        """Each term's parents, renumbered. The order of terms that are nobody's parent does not matter."""
        inner = {term: place for place, term in enumerate(t for t in _members(part) if self.above[t] & part != 1 << t)}
        parents = {
            term: sum(1 << inner[parent] for parent in _members(self.below[term] & part & ~(1 << term)))
            for term in _members(part)
        }
        return tuple(parents.pop(term) for term in inner), tuple(sorted(parents.values()))

    def _count_part(self, part: int) -> int:
        self.work += part.bit_count()
        if self.work > _MOST_WORK:
            raise ValueError(
                "these interactions overlap in too many ways to count the models, as the prior needs; "
                "keep fewer interactions of three or more terms, or move some terms to base="
            )
        shape = self._shape(part)
        if shape not in self.known:
            term = max(
                _members(part), key=lambda t: (self.above[t] & part).bit_count() * (self.below[t] & part).bit_count()
            )
            self.known[shape] = self.count(part & ~self.above[term]) + self.count_with(term, part)
        return self.known[shape]


@functools.cache
def _free(terms: int) -> int:
    return (1 + (1 << _BITS)) ** terms


@functools.lru_cache(16)
def _counts(parents: tuple[tuple[int, ...], ...]) -> list[list[int]]:
    """The number of models of each size: in all, and then among those with each term."""
    counter, everything = _Counter(parents), (1 << len(parents)) - 1
    packed = [counter.count(everything), *(counter.count_with(term, everything) for term in range(len(parents)))]
    return [[one >> _BITS * size & (1 << _BITS) - 1 for size in range(len(parents) + 1)] for one in packed]


@dataclasses.dataclass(frozen=True)
class ModelSpace:
    """The terms that a model may add to the base. Each comes after those that it needs."""

    terms: tuple[str, ...]
    widths: tuple[int, ...]  # the number of columns of each
    parents: tuple[tuple[int, ...], ...]  # all the terms inside each
    prior: str

    @property
    def counts(self) -> list[int]:
        """The number of models with 0, 1, 2, ... terms."""
        return _counts(self.parents)[0]

    @property
    def size(self) -> int:
        return sum(self.counts)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Each term's first column, and then the number of columns."""
        return np.cumsum([0, *self.widths])

    @functools.cached_property
    def needs(self) -> np.ndarray:
        """needs[i, j] says whether term i needs term j."""
        needs = np.zeros((len(self.terms),) * 2, bool)
        for term, parents in enumerate(self.parents):
            needs[term, list(parents)] = True
        return needs

    @functools.cached_property
    def log_prior(self) -> np.ndarray:
        """The log probability of one model of each size."""
        counts = np.array(self.counts, float)
        return -np.log(counts * len(counts) if self.prior == "beta-binomial" else np.full_like(counts, self.size))

    def prior_log_odds(self, most_terms: int = MOST_TERMS) -> np.ndarray:
        """Of each term's inclusion, among the models with at most so many terms."""
        with_term = np.array(_counts(self.parents)[1:], float)
        chances = np.exp(self.log_prior) * (np.arange(len(self.counts)) <= most_terms)
        with np.errstate(divide="ignore"):
            return np.log(with_term @ chances) - np.log((np.array(self.counts, float) - with_term) @ chances)

    def too_wide(self, columns: int) -> int:
        """At least so many models have this many columns or more."""
        least = np.cumsum([0, *sorted(self.widths)])
        return sum(count for count, width in zip(self.counts, least, strict=True) if width >= columns)

    def named(self, members: np.ndarray) -> tuple[str, ...]:
        return tuple(self.terms[term] for term in np.flatnonzero(members))
