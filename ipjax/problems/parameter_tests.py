"""Tests of a parameter, from Cano and Salmerón (2013), and their one-sided forms."""

import operator
from typing import Any

import numpy as np

from ipjax import families
from ipjax.core.pair import Pair
from ipjax.core.problem import Problem
from ipjax.models.cauchy import CauchyScaleModel
from ipjax.models.exponential import ExponentialModel
from ipjax.models.gamma_scale import GammaScale
from ipjax.models.location_scale import LocationScaleModel
from ipjax.models.normal import NormalModel
from ipjax.models.sided import SidedNormalModel
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import as_finite
from ipjax.problems.recipes import built_in
from ipjax.wording import Wording

MOST_GROUPS = 40
_NORMAL = "independent normal observations"
_SIDES = {"greater": (1, "above"), "less": (-1, "below")}


def _check_alternative(alternative: str, *others: str) -> None:
    choices = "two-sided", *_SIDES, *others
    if alternative not in choices:
        raise ValueError(f"alternative must be one of {', '.join(map(repr, choices))}, not {alternative!r}")


@built_in
def normal_mean(mu0: Any = 0.0, alternative: str = "two-sided") -> Problem:
    """Is the mean of normal data `mu0`? The variance is unknown (2013, section 4.1).

    Beyond the paper, `alternative` may be "greater" or "less", or "directional" for mean ≤ mu0 against mean > mu0.
    Each is a pair of models with its own integral priors.

    Args:
        mu0: the null value. An array is a batch of problems.
        alternative: "two-sided", or one of those.

    >>> ipjax.problems.normal_mean(2.0, "greater").describe().alternative
    'the mean is above 2'
    """
    _check_alternative(alternative, "directional")
    mu0, words = as_finite(mu0, "the null mean"), ["", "not "]
    models = [NormalModel(size=2, groups=0, mean=mu0), NormalModel(size=2, groups=1)]
    if alternative != "two-sided":
        side, word = _SIDES.get(alternative, _SIDES["greater"])
        models[1], words[1] = SidedNormalModel(size=2, groups=1, mean=mu0, side=side), word + " "
    if alternative == "directional":
        models[0], words[0] = SidedNormalModel(size=2, groups=1, mean=mu0, side=-1), "at most "
    null, other = (f"the mean is {word}{{value}}" for word in words)
    wording = Wording(null, other, f"{_NORMAL} with unknown variance")
    return Problem(Pair(models[0], models[1]), wording, needs="box", value=mu0, center=mu0)


@built_in
def two_sample_means(alternative: str = "two-sided") -> Problem:
    """ANOVA with two groups, in which "greater" or "less" restricts the first mean against the second.

    Args:
        alternative: "two-sided", "greater" or "less".

    >>> ipjax.problems.two_sample_means("less").describe().alternative
    'the first mean is below the second'
    """
    _check_alternative(alternative)
    problem = one_way_anova(2)
    if alternative == "two-sided":
        return problem
    side, word = _SIDES[alternative]
    pair = replace(problem.pair, alternative=SidedNormalModel(size=3, groups=2, side=side))
    return replace(
        problem, pair=pair, wording=problem.wording._replace(alternative=f"the first mean is {word} the second")
    )


@built_in
def normal_variance(sigma0: Any = 1.0) -> Problem:
    """Is the standard deviation of normal data at most `sigma0`, or above it? (2013, section 4.2)

    Args:
        sigma0: the boundary. An array is a batch of problems.

    >>> ipjax.problems.normal_variance(2.0).describe().null
    'the standard deviation is at most 2'
    """
    sigma0 = as_finite(sigma0, "sigma0", positive=True)
    pair = Pair(
        NormalModel(size=3, groups=1, scale=GammaScale(2, "below", sigma0)),
        NormalModel(size=3, groups=1, scale=GammaScale(2, "above", sigma0)),
    )
    subject = "the standard deviation is"
    wording = Wording(subject + " at most {value}", subject + " above {value}", f"{_NORMAL} with unknown mean")
    return Problem(pair, wording, needs="box", value=sigma0, unit=sigma0)


@built_in
def one_way_anova(groups: int) -> Problem:
    """Do `groups` normal populations with a common variance have equal means? (2013, section 4.4)

    Args:
        groups: from 2 to 40. The data are a list with a sample or a `Summary` for each.

    >>> ipjax.problems.one_way_anova(3).describe().null
    'the group means are equal'
    """
    try:
        groups = operator.index(groups)
    except TypeError:
        raise ValueError(f"groups must be a whole number, the count of groups, not {groups!r}") from None
    if not 2 <= groups <= MOST_GROUPS:
        raise ValueError(f"ANOVA needs at least two groups and takes at most {MOST_GROUPS}, not {groups}")
    pair = Pair(NormalModel(groups + 1, groups=1), NormalModel(groups + 1, groups=groups), random_design=True)
    wording = Wording("the group means are equal", "the group means differ", f"{_NORMAL} with a common variance")
    return Problem(pair, wording, needs="box")


@built_in
def cauchy_location(theta0: Any = 0.0) -> Problem:
    """Is the location of Cauchy data `theta0`? The scale is unknown (2013, section 4.3).

    Args:
        theta0: the null value. An array is a batch of problems.

    >>> ipjax.problems.cauchy_location(33.0).describe().null
    'the location is 33'
    """
    theta0, cauchy = as_finite(theta0, "theta0"), families.Cauchy()
    pair = Pair(CauchyScaleModel(2, theta0, None, cauchy), LocationScaleModel(2, None, None, cauchy))
    assumptions = "independent Cauchy observations with unknown scale"
    wording = Wording("the location is {value}", "the location is not {value}", assumptions)
    return Problem(pair, wording, needs="box", value=theta0, center=theta0)


@built_in
def exponential_mean(theta0: Any = 1.0) -> Problem:
    """Is the mean of exponential data below `theta0`, or above it? (2013, section 2)

    Args:
        theta0: the boundary. An array is a batch of problems.

    >>> ipjax.problems.exponential_mean(50.0).describe().alternative
    'the mean is above 50'
    """
    theta0, zero = as_finite(theta0, "theta0", positive=True), np.float64(0)
    pair = Pair(
        ExponentialModel(1, GammaScale(1, "below", theta0), zero),
        ExponentialModel(1, GammaScale(1, "above", theta0), zero),
    )
    wording = Wording("the mean is below {value}", "the mean is above {value}", "independent exponential observations")
    return Problem(pair, wording, needs="nothing", value=theta0, center=zero, unit=theta0)
