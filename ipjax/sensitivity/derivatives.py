"""Derivatives of the estimate with respect to the constraint set, by forward-mode automatic differentiation."""

from typing import Any, ClassVar, TypeVar

import numpy as np

from ipjax import inference, quality
from ipjax.announcements import announce
from ipjax.core.constraint import Constraint, as_constraint
from ipjax.core.problem import Problem, as_problem
from ipjax.estimators.goal import SLOPE_FACTOR
from ipjax.estimators.row import Direction
from ipjax.numerics.tracing import Array
from ipjax.options import Options
from ipjax.results import Result
from ipjax.set_lists import Sets, for_each_set

LARGEST_DERIVATIVE_SE = SLOPE_FACTOR * quality.LARGEST_SE
_S = TypeVar("_S", bound="_Sloped")


class _Sloped(Result):
    slope: Array  # in log b or log floor, or in the centre measured in half-widths
    slope_se: Array

    names: ClassVar[tuple[str, ...]]  # the derivative that `derivative_se` belongs to comes first
    label: ClassVar[str]

    def _probability_slope(self, prior_odds: Any) -> Array:
        return -self.prob_null(prior_odds) * (1 - self.prob_null(prior_odds))

    def columns(self) -> dict[str, Array]:
        return super().columns() | {name: np.asarray(getattr(self, name)) for name in (*self.names, "derivative_se")}

    def complaints(self) -> list[str]:
        noisy = f"the derivative's standard error is above {LARGEST_DERIVATIVE_SE:g}; set a smaller target_se"
        return super().complaints() + ([] if self.slope_se <= LARGEST_DERIVATIVE_SE else [noisy])

    def findings(self) -> list[tuple[str, str]]:
        values, se = getattr(self, self.names[0]), getattr(self, "derivative_se")  # noqa: B009
        text = (
            f"{np.min(values):.4g} to {np.max(values):.4g}, standard error at most"
            if self.shape
            else f"{values:.4g}, standard error"
        )
        return [*super().findings(), (self.label, f"{text} {np.max(se):.2g}")]


class Derivative(_Sloped):
    """A Bayes factor with its derivative in the half-width.

    >>> problem, data = ipjax.problems.normal_mean(0.0), ipjax.Summary(15, 20.9, 37.7)
    >>> found = ipjax.sensitivity.derivative(problem, data)
    >>> bool(found.dlog_bf10_db == found.dlog_bf10_dlog_b / found.constraint.b)
    True
    """

    names = "dlog_bf10_dlog_b", "dlog_bf10_db"
    label = "d log BF10 / d log b"

    @property
    def dlog_bf10_dlog_b(self) -> Array:
        return self.slope

    @property
    def derivative_se(self) -> Array:
        """The standard error of `dlog_bf10_dlog_b`. Divide it by b for that of `dlog_bf10_db`."""
        return self.slope_se

    @property
    def dlog_bf10_db(self) -> Array:
        return self.slope / self.constraint.b

    def dprob_null_db(self, prior_odds: Any = 1.0) -> Array:
        return self._probability_slope(prior_odds) * self.dlog_bf10_db

    def dprob_null_db_se(self, prior_odds: Any = 1.0) -> Array:
        """At most this; the slope's error and the probability's are added as if they always agreed in sign."""
        return -self._probability_slope(prior_odds) * (self.slope_se + abs(self.slope) * self.se) / self.constraint.b


class CenterDerivative(_Sloped):
    """A Bayes factor with its derivative in the set's centre.

    >>> problem, data = ipjax.problems.normal_mean_known_variance(0.0, 1.0), ipjax.Summary(15, 0.6)
    >>> found = ipjax.sensitivity.center_derivative(problem, data, ipjax.Box(2.0))
    >>> bool(found.derivative_se < 0.01)
    True
    """

    names = ("dlog_bf10_dcenter",)
    label = "d log BF10 / d center"

    @property
    def dlog_bf10_dcenter(self) -> Array:
        return self.slope / self.constraint.b

    @property
    def derivative_se(self) -> Array:
        """The standard error of `dlog_bf10_dcenter`."""
        return self.slope_se / self.constraint.b

    def dprob_null_dcenter(self, prior_odds: Any = 1.0) -> Array:
        return self._probability_slope(prior_odds) * self.dlog_bf10_dcenter


class FloorDerivative(_Sloped):
    """A Bayes factor with its derivative in a `SpreadBox`'s floor.

    >>> problem, data = ipjax.problems.normal_vs_laplace_scale(), [0.9, 1.7, -0.4, 2.2, 1.1, 0.3]
    >>> found = ipjax.sensitivity.floor_derivative(problem, data, ipjax.SpreadBox(4.0, floor=0.5))
    >>> bool(found.dlog_bf10_dfloor == found.dlog_bf10_dlog_floor / 0.5)
    True
    """

    names = "dlog_bf10_dlog_floor", "dlog_bf10_dfloor"
    label = "d log BF10 / d log floor"

    @property
    def dlog_bf10_dlog_floor(self) -> Array:
        return self.slope

    @property
    def derivative_se(self) -> Array:
        """The standard error of `dlog_bf10_dlog_floor`."""
        return self.slope_se

    @property
    def dlog_bf10_dfloor(self) -> Array:
        return self.slope / self.constraint.columns()["floor"]

    def dprob_null_dfloor(self, prior_odds: Any = 1.0) -> Array:
        return self._probability_slope(prior_odds) * self.dlog_bf10_dfloor


def require_floor(constraint: Constraint) -> None:
    if constraint.least_spread is None:
        raise ValueError(f"there is no floor to vary, because the constraint is {constraint}: pass a SpreadBox")


def require_box(problem: Problem, constraint: Constraint | None) -> None:
    if why := as_problem(problem).why_no_set:
        raise ValueError(f"there is nothing to vary: {why}")
    if not (problem.has_default_box if constraint is None else as_constraint(constraint).bounded):
        raise ValueError("there is no box to vary, because the constraint is Unconstrained(): pass a Box")


def _sloped(kind: type[_S], direction: Direction, problem: Problem, data: Any, sets: Sets, keywords: dict) -> _S:
    def estimate(constraint: Constraint | None, keywords: dict) -> _S:
        require_box(problem, constraint)
        if direction == "floor":
            require_floor(problem.complete(constraint, problem.observe(data)))
        result, slope = inference.solve(inference.Request(problem, data, constraint, Options.of(keywords), direction))
        assert slope is not None
        reliable = result.reliable & (slope.se <= LARGEST_DERIVATIVE_SE)
        return kind(**{**vars(result), "reliable": reliable, "slope": slope.value, "slope_se": slope.se})

    return announce(for_each_set(estimate, sets, keywords))


def derivative(problem: Problem, data: Any, constraint: Sets = None, **keywords: Any) -> Derivative:
    """The Bayes factor and its derivative in b, for every row.

    It runs until `derivative_se` is at most 5 times the target as well. The centre and any floor stay fixed.

    Args:
        problem, data, constraint, keywords: as in `bayes_factor`.

    >>> problem, data = ipjax.problems.normal_mean(0.0), ipjax.Summary(15, 20.9, 37.7)
    >>> print(f"{ipjax.sensitivity.derivative(problem, data, ipjax.Box(100.0)).dlog_bf10_dlog_b:.1f}")
    -0.1
    """
    return _sloped(Derivative, "b", problem, data, constraint, keywords)


def center_derivative(problem: Problem, data: Any, constraint: Sets = None, **keywords: Any) -> CenterDerivative:
    """As `derivative`, with respect to the set's centre. The target applies to the change over a distance of b.

    Args:
        problem, data, constraint, keywords: as in `bayes_factor`.

    >>> problem, data = ipjax.problems.normal_mean_known_variance(0.0, 1.0), ipjax.Summary(15, 0.6)
    >>> found = ipjax.sensitivity.center_derivative(problem, data, ipjax.Box(2.0))
    >>> print(f"{found.dlog_bf10_dcenter:.2f}")
    0.03
    """
    return _sloped(CenterDerivative, "center", problem, data, constraint, keywords)


def floor_derivative(problem: Problem, data: Any, constraint: Sets = None, **keywords: Any) -> FloorDerivative:
    """As `derivative`, with respect to the log of a `SpreadBox`'s floor. b and the centre stay fixed.

    Args:
        problem, data, constraint, keywords: as in `bayes_factor`.

    >>> problem, data = ipjax.problems.normal_vs_laplace_scale(), [0.9, 1.7, -0.4, 2.2, 1.1, 0.3]
    >>> found = ipjax.sensitivity.floor_derivative(problem, data, ipjax.SpreadBox(4.0, floor=0.5))
    >>> print(f"{found.dlog_bf10_dlog_floor:.2f}")
    -0.07
    """
    return _sloped(FloorDerivative, "floor", problem, data, constraint, keywords)
