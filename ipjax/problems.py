"""The built-in problems. The papers are Cano, Salmerón and Robert (2008) and Cano and Salmerón (2013)."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from ipjax import families
from ipjax.families import Family, Lifetime, as_family
from ipjax.models.exponential import ExponentialModel
from ipjax.models.gamma_scale import GammaScale
from ipjax.models.location_scale import AboutPoint, CauchyScaleModel, LocationScaleModel
from ipjax.models.normal import NormalModel
from ipjax.models.problem import Problem
from ipjax.models.protocol import Pair
from ipjax.models.sided import SidedNormalModel
from ipjax.numerics.tracing import Array, as_finite, as_real, replace
from ipjax.results import Wording

MOST_GROUPS = 40
BUILT_IN: dict[str, Callable[..., Problem]] = {}
_NORMAL = "independent normal observations"
_SIDES = {"greater": (1, "above"), "less": (-1, "below")}
_SETTINGS = "family", "null", "alternative", "groups"  # every other argument is a number
_P = ParamSpec("_P")


def _spelling(setting: Any) -> str | int | None:
    """A setting as a file can hold it; None for a user's own family."""
    if isinstance(setting, families.StudentT):
        return f"t{setting.df!r}"
    if isinstance(setting, Family | Lifetime):
        own = type(setting.of_logs if isinstance(setting, Lifetime) else setting).__module__ != families.__name__
        return None if own else str(setting)
    return setting if isinstance(setting, str) else operator.index(setting)


def _built_in(make: Callable[_P, Problem]) -> Callable[_P, Problem]:
    """Record the call in the problem, so that saved priors can name it and need hold no code."""
    signature = inspect.signature(make)

    @functools.wraps(make)
    def recording(*arguments: _P.args, **keywords: _P.kwargs) -> Problem:
        problem, given = make(*arguments, **keywords), signature.bind(*arguments, **keywords).arguments
        settings = {name: _spelling(given[name]) for name in _SETTINGS if name in given}
        if None in settings.values():
            return problem
        numbers = {name: as_real(value, name) for name, value in given.items() if name not in _SETTINGS}
        return replace(problem, recipe=(make.__name__, tuple(settings.items())), arguments=numbers)

    BUILT_IN[make.__name__] = recording
    return recording


def _check_alternative(alternative: str, *others: str) -> None:
    choices = "two-sided", *_SIDES, *others
    if alternative not in choices:
        raise ValueError(f"alternative must be one of {', '.join(map(repr, choices))}, not {alternative!r}")


@_built_in
def normal_mean(mu0: Any = 0.0, alternative: str = "two-sided") -> Problem:
    """Is the mean of normal data `mu0`? The variance is unknown (2013, section 4.1).

    Beyond the paper, `alternative` may be "greater" or "less", or "directional" for mean ≤ mu0 against mean > mu0.
    Each is a pair of models with its own integral priors.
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


@_built_in
def two_sample_means(alternative: str = "two-sided") -> Problem:
    """ANOVA with two groups, in which "greater" or "less" restricts the first mean against the second."""
    _check_alternative(alternative)
    problem = one_way_anova(2)
    if alternative == "two-sided":
        return problem
    side, word = _SIDES[alternative]
    pair = replace(problem.pair, alternative=SidedNormalModel(size=3, groups=2, side=side))
    return replace(
        problem, pair=pair, wording=problem.wording._replace(alternative=f"the first mean is {word} the second")
    )


@_built_in
def normal_variance(sigma0: Any = 1.0) -> Problem:
    """Is the standard deviation of normal data at most `sigma0`, or above it? (2013, section 4.2)"""
    sigma0 = as_finite(sigma0, "sigma0", positive=True)
    pair = Pair(
        NormalModel(size=3, groups=1, scale=GammaScale(2, "below", sigma0)),
        NormalModel(size=3, groups=1, scale=GammaScale(2, "above", sigma0)),
    )
    subject = "the standard deviation is"
    wording = Wording(subject + " at most {value}", subject + " above {value}", f"{_NORMAL} with unknown mean")
    return Problem(pair, wording, needs="box", value=sigma0, unit=sigma0)


@_built_in
def one_way_anova(groups: int) -> Problem:
    """Do `groups` normal populations with a common variance have equal means? (2013, section 4.4)"""
    try:
        groups = operator.index(groups)
    except TypeError:
        raise ValueError(f"groups must be a whole number, the count of groups, not {groups!r}") from None
    if not 2 <= groups <= MOST_GROUPS:
        raise ValueError(f"ANOVA needs at least two groups and takes at most {MOST_GROUPS}, not {groups}")
    pair = Pair(NormalModel(groups + 1, groups=1), NormalModel(groups + 1, groups=groups), random_design=True)
    wording = Wording("the group means are equal", "the group means differ", f"{_NORMAL} with a common variance")
    return Problem(pair, wording, needs="box")


@_built_in
def cauchy_location(theta0: Any = 0.0) -> Problem:
    """Is the location of Cauchy data `theta0`? The scale is unknown (2013, section 4.3)."""
    theta0, cauchy = as_finite(theta0, "theta0"), families.Cauchy()
    pair = Pair(CauchyScaleModel(2, theta0, None, cauchy), LocationScaleModel(2, None, None, cauchy))
    assumptions = "independent Cauchy observations with unknown scale"
    wording = Wording("the location is {value}", "the location is not {value}", assumptions)
    return Problem(pair, wording, needs="box", value=theta0, center=theta0)


@_built_in
def exponential_mean(theta0: Any = 1.0) -> Problem:
    """Is the mean of exponential data below `theta0`, or above it? (2013, section 2)"""
    theta0, zero = as_finite(theta0, "theta0", positive=True), np.float64(0)
    pair = Pair(
        ExponentialModel(1, GammaScale(1, "below", theta0), zero),
        ExponentialModel(1, GammaScale(1, "above", theta0), zero),
    )
    wording = Wording("the mean is below {value}", "the mean is above {value}", "independent exponential observations")
    return Problem(pair, wording, needs="nothing", value=theta0, center=zero, unit=theta0)


def _real_line(family: str | Family) -> Family:
    found = as_family(family)
    if isinstance(found, Lifetime):
        raise ValueError(
            f"{found} has a free shape and scale; compare it with another lifetime family in location_scale_pair"
        )
    return found


@_built_in
def point_null(family: str | Family, location: Any = 0.0, scale: Any = 1.0) -> Problem:
    """Is the location `location`, when the scale is known? (2008, section 3.1)"""
    family, location, scale = (
        _real_line(family),
        as_finite(location, "the null location"),
        as_finite(scale, "the scale", positive=True),
    )
    shared: dict[str, Any] = {"family": family, "mean_suffices": isinstance(family, families.Normal)}
    null, alternative = LocationScaleModel(1, location, scale, **shared), LocationScaleModel(1, None, scale, **shared)
    subject = "the mean" if shared["mean_suffices"] else "the location"
    wording = Wording(
        subject + " is {value}", subject + " is not {value}", f"independent {family} observations with known scale"
    )
    exact = Pair(null, AboutPoint(1, None, scale, center=location, **shared))
    return Problem(
        Pair(null, alternative), wording, "nothing", value=location, center=location, unit=scale, exact=exact
    )


def _reciprocal(
    families: list[Family], loc: Array | None, scale: Array | None, wording: Wording, on_logs: bool = False
) -> Problem:
    """Two models of one kind, whose default priors are integral priors as they stand."""
    size = (loc is None) + (scale is None)
    pair = Pair(*(LocationScaleModel(size, loc, scale, family, on_logs) for family in families))
    needs: Any = "spread" if scale is None else "box"
    # Scale models give a value's sign different chances, unless both have the same mass below their location.
    same_marginals = loc is None or np.ptp([family.mass_below_zero for family in families]) < 1e-12
    return Problem(
        pair, wording, needs, scale if loc is None else loc, loc, scale, pair, reciprocal=bool(same_marginals)
    )


def _which(null: Any, alternative: Any, assumptions: str) -> Wording:
    return Wording(
        f"the data are {null}", f"the data are {alternative}", f"independent observations with {assumptions}"
    )


@_built_in
def location_pair(null: str | Family, alternative: str | Family, scale: Any = 1.0) -> Problem:
    """Which of two families, each with an unknown location and this scale? (2008, section 3.2)"""
    both = [_real_line(null), _real_line(alternative)]
    wording = _which(both[0], both[1], "unknown location and scale {value}")
    return _reciprocal(both, None, as_finite(scale, "the scale", positive=True), wording)


@_built_in
def scale_pair(null: str | Family, alternative: str | Family, location: Any = 0.0) -> Problem:
    """Which of two families, each with an unknown scale and this location? (2008, section 3.3)"""
    both = [_real_line(null), _real_line(alternative)]
    wording = _which(both[0], both[1], "unknown scale and location {value}")
    return _reciprocal(both, as_finite(location, "the location"), None, wording)


@_built_in
def location_scale_pair(null: str | Family | Lifetime, alternative: str | Family | Lifetime) -> Problem:
    """Which of two families, each with unknown location and scale? (2008, section 3.4)

    Two lifetime families, such as "Weibull" and "log-normal", are compared on the logs of the data, and a
    constraint is then on the log scale too.
    """
    first, second = as_family(null), as_family(alternative)
    if isinstance(first, Lifetime) and isinstance(second, Lifetime):
        wording = _which(first, second, "unknown shape and scale, and no censoring")
        return _reciprocal([first.of_logs, second.of_logs], None, None, wording, on_logs=True)
    if isinstance(first, Lifetime) or isinstance(second, Lifetime):
        raise ValueError(f"{first} and {second} do not form a pair: both or neither must be a lifetime family")
    return _reciprocal([first, second], None, None, _which(first, second, "unknown location and scale"))


def normal_mean_known_variance(mu0: Any = 0.0, sigma: Any = 1.0) -> Problem:
    """Is the mean of normal data `mu0`, when their standard deviation is `sigma`? (2008, section 3.1)"""
    return point_null("normal", mu0, sigma)


def normal_vs_laplace_location() -> Problem:
    """N(θ, 1) against the density exp(-|x - λ|) / 2 (2008, section 3.5.1)."""
    return location_pair("normal", "Laplace")


def normal_vs_laplace_scale() -> Problem:
    """N(0, σ²) against Laplace(0, σ) (2008, section 3.5.2)."""
    return scale_pair("normal", "Laplace")


def normal_vs_log_exponential() -> Problem:
    """N(θ, 1) against the model in which exp(x) is exponential (2008, section 3.5.3)."""
    return location_pair("normal", "log-exponential")


def normal_vs_laplace_location_scale() -> Problem:
    """N(μ, σ²) against Laplace(μ, σ) (2008, section 3.4)."""
    return location_scale_pair("normal", "Laplace")
