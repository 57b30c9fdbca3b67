"""A problem: a pair of models, with the words and defaults that a user meets."""

import abc
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ipjax.constraints import Box, Unconstrained
from ipjax.core.constraint import Constraint, Frame, as_constraint, default_half_width
from ipjax.core.pair import Pair
from ipjax.core.values import Observed
from ipjax.data import batch_shape, refuse, spread_of
from ipjax.numerics.forks import refuse_forked_process
from ipjax.numerics.modules import Module, field, replace
from ipjax.numerics.tracing import Array, common_shape, is_traced
from ipjax.wording import Wording, in_turn


class Problem(Module):
    """Two models to compare, with the hypotheses in words and the default constraint. It is a pytree.

    `ipjax.problems` has the built-in ones, and `ipjax.problems.pair` makes one from two `Model`s. Arrays among a
    problem's numbers, such as its null value, are a batch of problems.

    >>> problem = ipjax.problems.normal_mean([0.0, 20.0])
    >>> problem.shape, problem.describe().null
    ((2,), 'the mean is in turn 0 and 20')
    """

    pair: Pair
    wording: Wording = field(static=True)
    needs: Literal["nothing", "box", "spread"] = field(static=True)  # the least constraint that makes it settle
    value: Array | None = None  # the number that the hypotheses speak of
    center: Array | None = None  # a location that the problem fixes
    unit: Array | None = None  # a scale that the problem fixes
    exact: Pair | None = None  # models whose marginals give the unconstrained Bayes factor, where it has a closed form
    reciprocal: bool = field(static=True, default=False)  # in any set, the priors are πᴺ(θ) P(θ)
    has_effect: bool = field(static=True, default=True)  # the hypotheses are about a parameter, not a family
    recipe: tuple[str, tuple] | None = field(static=True, default=None)  # a built-in's name and fixed settings
    arguments: dict[str, Array] | None = None  # and its numbers, so that a file can name it
    shift: Array | None = None  # for two groups: the null's difference of means, which is taken from the first

    @property
    def shape(self) -> tuple[int, ...]:
        batch = self if self.pair.covariates is None else replace(self, pair=self.pair.given(None))
        return common_shape(batch)

    @property
    def why_no_set(self) -> str | None:
        """For a problem that takes no constraint at all."""
        return None

    @property
    def has_default_box(self) -> bool:
        return self.needs != "nothing" and self.exact is None

    def observe(self, raw: Any) -> Observed:
        null, alternative = self.pair.null, self.pair.alternative
        if self.shift is not None:
            raw = [spread_of(raw[0]).less(self.shift), *raw[1:]]
        return alternative.check(null.check(alternative.observe(raw)))

    def as_of_now(self, observed: Observed | None) -> Self:
        """See `Model.as_of_now`."""
        sample = observed and observed.data.sample
        observations = None if sample is None else sample.values.shape[-1]
        pair, exact = (one and one.as_of_now(observations) for one in (self.pair, self.exact))
        return replace(self, pair=pair, exact=exact)

    def spoken_value(self) -> str:
        return "the null value" if self.value is None or is_traced(self.value) else in_turn(self.value)

    def describe(self) -> Wording:
        value = self.spoken_value()
        return Wording(*(text.format(value=value) for text in self.wording))

    def why_not_recurrent(self, constraint: Constraint) -> str | None:
        """Which constraint would make the chain settle, if this one does not."""
        if self.needs == "spread" and constraint.least_spread is None:
            return "its scale wanders toward zero unless the spread has a floor: use SpreadBox(b, floor)"
        if self.needs == "box" and not constraint.bounded:
            return "hold the training samples in a Box(b)"
        return None

    def _is_centered(self, constraint: Constraint) -> bool:
        """Whether any location that the problem fixes is known to be the set's centre."""
        if self.center is None or constraint.center is self.center:
            return True
        if is_traced(self.center, constraint.center) or constraint.center is None:
            return False
        batch_shape(problem=np.shape(self.center), constraint=np.shape(constraint.center))
        return bool(np.all(self.center == constraint.center))

    def jumps(self, constraint: Constraint, observed: Observed, in_center: bool) -> str | None:
        """Why the chain's draws cannot be differentiated, if they cannot."""
        rescales = self.unit is None and self.pair.standardised and self._is_centered(constraint)
        rescales &= not (in_center and self.center is not None)
        return constraint.why_not_smooth(self.pair.null.size, rescales)

    def chain_frame(self, constraint: Constraint, otherwise: Frame) -> Frame:
        """The origin and unit in which the chain runs: the set's centre and half-width, where it has them."""
        if not self.pair.standardised:
            return Frame(np.float64(0), np.float64(1))
        if constraint.bounded:
            return Frame(constraint.center, constraint.b)
        origin = otherwise.origin if self.center is None else self.center
        return Frame(origin, otherwise.unit if self.unit is None else self.unit)

    def complete(self, constraint: Constraint | None, observed: Observed | None) -> Constraint:
        """The constraint to use, with its defaults filled in."""
        center = self.center if self.center is not None else observed.spread.mean if observed else np.float64(0)
        if constraint is not None:
            if as_constraint(constraint).bounded and constraint.center is None:
                constraint = replace(constraint, center=center)
            return constraint.suited_to(self.pair.sample_kind(self._is_centered(constraint)))
        if not self.has_default_box:
            return Unconstrained()
        if observed is None:
            raise ValueError("this problem needs a box, and with no data there is no default: pass Box(b=...)")
        refuse(observed.spread.n < 2, "the default box needs at least two observations")
        return replace(_ANY_BOX, b=default_half_width(observed.spread, center), center=center)


class Solution(NamedTuple):
    """Arrays of the batch's shape. The errors are those of the quadrature."""

    log_bf10: Array
    error: Array
    slope: Array | None = None  # d log BF10 / d log b
    slope_error: Array | None = None


class SolvedProblem(Problem):
    """A problem that solves its own integral equations, so that by default no chain is run."""

    @abc.abstractmethod
    def solve(self, observed: Observed, constraint: Constraint, tolerance: float, slope: bool) -> Solution:
        """Aim at an error of `tolerance`. Concrete input gives NumPy float64; traced input must be differentiable."""

    @abc.abstractmethod
    def solved_posterior(
        self, observed: Observed, constraint: Constraint, key: Array
    ) -> tuple[dict[str, Array], Array]:
        """For one data set: the alternative's parameters by name and their log weights, each (replicates, points)."""


def as_problem(problem: Any) -> Problem:
    """The first step of every call that computes."""
    refuse_forked_process()
    if not isinstance(problem, Problem):
        raise TypeError(f"the problem must be one like ipjax.problems.normal_mean(0.0), not {problem!r}")
    return problem


_ANY_BOX = Box(1.0, None)
