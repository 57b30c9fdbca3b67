"""Any two normal linear models. This goes beyond the papers."""

import functools
from typing import Any

import numpy as np

from ipjax.core.model import Pair
from ipjax.core.problem import Problem
from ipjax.models.design_matrix import DesignMatrix, design_matrix
from ipjax.models.linear import Designs, LinearModel
from ipjax.wording import Wording, literal


@functools.lru_cache(8)
def _pair(designs: Designs) -> Pair:
    """Finding the training sets can take seconds, so equal designs do it once."""
    models = LinearModel.of(designs, 0), LinearModel.of(designs, 1)
    return Pair(*models, random_design=True, pooled=not designs.training.complete, relayed=True)


def _in_words(matrix: DesignMatrix) -> str:
    if matrix.rank == matrix.has_intercept:
        return "the mean is constant" if matrix.rank else "the mean is 0"
    return "the mean is linear in " + literal(", ".join(matrix.names))


def linear_models(null_design: Any, alternative_design: Any) -> Problem:
    """Which of two normal linear models, nested or not, does a response follow? The data are the response.

    Each design is an array or a data frame with a row for each observation; no intercept is added. A design with no
    columns says that the mean is 0. A training sample is the response at one more row than the larger design has
    columns, drawn uniformly among the sets of rows on which both designs have full rank.
    """
    null = design_matrix(null_design, "the null design")
    alternative = design_matrix(alternative_design, "the alternative design")
    if len(null.basis) != len(alternative.basis):
        raise ValueError(
            f"the designs must have the same rows, but they have {len(null.basis)} and {len(alternative.basis)}"
        )
    if null.rank == alternative.rank and null.spans(alternative):
        raise ValueError("the two designs span the same column space, so they are the same model")
    assumptions = "independent normal errors with a common variance"
    wording = Wording(_in_words(null), _in_words(alternative), assumptions)
    return Problem(
        _pair(Designs(null, alternative)), wording, "box", center=None if null.has_intercept else np.float64(0)
    )
