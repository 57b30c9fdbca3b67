"""Linear models by formula."""

import abc
import math
from typing import Any

import numpy as np

from ipjax.core.problem import Problem
from ipjax.everyday import formulas
from ipjax.everyday.formulas.frames import ModelFrame
from ipjax.everyday.result import Comparison
from ipjax.everyday.samples import Samples
from ipjax.models.linear import draws, factoring, streaming
from ipjax.models.linear.designs import Designs, check_added
from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array
from ipjax.posteriors import Posterior
from ipjax.problems.linear import LinearProblem

_MOST_BUILT_CELLS = 50  # of a grouping that both models hold; with more, nobody reads their coefficients
_MOST_HELD = 2**23  # numbers in the designs, 64 MB; larger ones pass through in blocks of rows


class RowComparison(Comparison):
    """Of a table's rows, whose design is part of the problem. Its one group is the response."""

    @abc.abstractmethod
    def of_first(self, count: int) -> tuple[Problem, Array]:
        """The problem and the data that the first rows alone would give."""


class SolvedComparison(RowComparison):
    """Of a `LinearProblem`."""

    problem: LinearProblem

    def null_prior_draws(self, count: int) -> dict[str, Array] | None:
        if [span.added for span in self.problem.designs.spans] != [0, 1]:
            return None
        generator = np.random.default_rng(np.asarray(self.key_data))
        return {self.problem.scale_name: self.constraint.b * draws.base_prior(generator, count, 1)}

    def provenance(self) -> list[tuple[str, str]]:
        (name, size), *rest = super().provenance()
        return [(name, size.removesuffix(" about 0") + " about the fit that both models share"), *rest]


class LinearComparison(SolvedComparison):
    """For large designs, `problem` and `data` are in rotated coordinates, with one more row than there are columns."""

    frame: ModelFrame = field(static=True, kw_only=True)

    shared_fields = (*Comparison.shared_fields, "frame")

    def effects_of(self, parameters: dict[str, Array]) -> dict[str, Array]:
        """The alternative's coefficients: every parameter but the last, which is the residual scale."""
        return dict(list(parameters.items())[:-1])

    def posterior(self) -> Posterior:
        """Without the column that stands in for a large grouping."""
        found = super().posterior()
        found.draws.pop(streaming.CELLS, None)
        return found

    @property
    def main_parameter(self) -> str:
        """Coefficients have different units, so a plot shows one: the first that the null lacks, if there is one."""
        null, alternative = self.problem.designs.spans
        return next((name for name in alternative.names if name not in null.names), self.problem.scale_name)

    def prior_draws(self, parameter: str | None, count: int) -> dict[str, Array] | None:
        return self.problem.prior_draws(parameter or self.main_parameter, self.constraint, self.key_data, count)

    def null_value_of(self, parameter: str | None) -> float | None:
        null, alternative = self.problem.designs.spans
        return 0.0 if parameter in alternative.names and parameter not in null.names else None

    def of_first(self, count: int) -> tuple[Problem, Array]:
        return _problem_of(self.frame, count)

    def sample_lines(self) -> list[tuple[str, str]]:
        rows = "row with a missing value" if self.dropped == 1 else "rows with missing values"
        size = f"n = {self.problem.designs.rows}" + f"; {self.dropped} {rows} dropped" * bool(self.dropped)
        lines = [("Data", size), *self.frame.notes]
        if (grouping := _large_grouping(self.frame, _MOST_BUILT_CELLS)) is not None:
            lines.append(
                ("Note", f"both models fit a mean for each {formulas.spelling(grouping)}; these are not shown")
            )
        return lines


def _large_grouping(frame: ModelFrame, most: int) -> formulas.Term | None:
    """A term of both models with more than `most` cells, such as C(subject). It is fitted by subtracting means."""
    found = None
    for design, other in zip(frame.designs, frame.designs[::-1], strict=True):
        if len(design.names) <= most:
            continue
        term = design.only(block.term for block in other.blocks).largest_grouping()
        if term and (cells := math.prod(design.cells(term)[1])) > most:
            found, most = term, cells
    return found


def _problem_of(frame: ModelFrame, count: int) -> tuple[LinearProblem, np.ndarray]:
    """For the first rows."""
    response, designs = frame.response.columns(slice(count), False)[:, 0], frame.designs
    # A level that has not yet appeared would be a column of zeros, but is simply no cell.
    grouping = _large_grouping(frame, _MOST_BUILT_CELLS if count == designs[0].rows else 1)
    weights = None if frame.weights is None else frame.weights[:count]
    cells = None
    if grouping is not None:
        cells = designs[0].cells(grouping)[0][:count]
        # With the grouping coded first, no other term's columns span any part of it.
        designs = tuple(
            formulas.Design.of([grouping, *formula.terms], design.values, design.rows).beside(grouping)
            for formula, design in zip(frame.formulas, designs, strict=True)
        )
    widths = [len(design.names) for design in designs]
    check_added([widths[0] - widths[1], widths[1] - widths[0]])
    for role, width in zip(factoring.ROLES, widths, strict=True):
        factoring.check_width(width, role)
        factoring.check_size(count, width, role)

    if cells is None and count * sum(widths) <= _MOST_HELD:
        root_weights = None if weights is None else np.sqrt(weights)
        null, alternative = ((design.names, design.matrix(slice(count))) for design in designs)
        factored, basis, ones = factoring.factor(null, alternative, root_weights)
        reduced = Designs.of(factored, basis, root_weights, ones)
    else:
        sources = [streaming.Source(design.names, design.matrix) for design in designs]
        factored, response = streaming.factor(sources, response, weights, cells)
        reduced = Designs.of(factored, np.eye(len(response), len(factored.triangle)))
    null_words, alternative_words = (formula.text.strip() for formula in frame.formulas)
    return LinearProblem.of(reduced, null_words, alternative_words, weighted=weights is not None), response


def lm(
    null_formula: str, alternative_formula: str, data: Any, *, weights: Any = None, **keywords: Any
) -> LinearComparison:
    """Compare two normal linear models, nested or not, such as "y ~ x1" and "y ~ x1 + C(group)".

    Args:
        null_formula, alternative_formula: formulas (docs/formulas.md) with the same response.
        data: a pandas or polars frame, or a dict of columns. A row with a missing value in a column
            that either formula uses is dropped from both, and counted.
        weights: a column's name, or a number for each row, whose error then has variance σ² /
            weight.
        keywords: `constraint=`, which must be a `Ball`, and those of `bayes_factor`.

    >>> table = {"x": [1, 2, 3, 4, 5, 6], "y": [0.1, 1.3, 1.7, 3.4, 3.9, 5.2]}
    >>> print(f"{ipjax.lm('y ~ 1', 'y ~ x', table).bf10:.0f}")
    153
    """
    frame = formulas.model_frame([null_formula, alternative_formula], data, weights)
    frame.require_comparable()
    problem, response = _problem_of(frame, len(frame.numeric_response()))
    return LinearComparison.of(problem, Samples([response], dropped=frame.dropped), keywords, frame=frame)
