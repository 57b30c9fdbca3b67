"""Point nulls and pairs of families, from Cano, Salmerón and Robert (2008). Their priors have closed forms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ipjax import families
from ipjax.core.pair import Pair
from ipjax.core.problem import Problem
from ipjax.families import Family, Lifetime, as_family, spelling_of
from ipjax.models.about_point import AboutPoint
from ipjax.models.location_scale import CensoredModel, LocationScaleModel
from ipjax.models.shapes import counts, lifetimes
from ipjax.models.shapes.family import ShapeFamily
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array, as_finite
from ipjax.problems.recipes import built_in
from ipjax.problems.shape_pairs import ShapeProblem
from ipjax.wording import Wording

# In the order in which they serve as the base of a table: those with no shape come first.
SHAPE_FAMILIES: tuple[ShapeFamily, ...] = (
    lifetimes.Gamma("exponential", fixed_shape=0.0),
    lifetimes.LogNormal("log-normal"),
    lifetimes.Weibull("Weibull"),
    lifetimes.LogLogistic("log-logistic"),
    lifetimes.Gamma("gamma"),
    counts.NegativeBinomial("Poisson", fixed_shape=counts.POISSON_SHAPE),
    counts.NegativeBinomial("geometric", fixed_shape=0.0),
    counts.NegativeBinomial("negative binomial"),
)
_BY_SPELLING = {spelling_of(family): family for family in SHAPE_FAMILIES}
_BY_SPELLING |= dict.fromkeys(("negbin", "nbinom"), SHAPE_FAMILIES[-1])


def _real_line(family: str | Family) -> Family:
    found = as_family(family)
    if isinstance(found, Lifetime):
        raise ValueError(
            f"{found} has a free shape and scale; compare it with another lifetime family in location_scale_pair"
        )
    return found


@built_in
def point_null(family: str | Family, location: Any = 0.0, scale: Any = 1.0) -> Problem:
    """Is the location `location`, when the scale is known? (2008, section 3.1)

    Args:
        family: a name, such as "Laplace", or an object from `ipjax.families`.
        location: the null value.
        scale: the known scale.

    >>> ipjax.problems.point_null("Laplace", location=2.0, scale=0.5).describe().alternative
    'the location is not 2'
    """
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
    null, alternative = (LocationScaleModel(size, loc, scale, family, on_logs) for family in families)
    pair = Pair(null, alternative)
    needs: Any = "spread" if scale is None else "box"
    # Scale models give a value's sign different chances, unless both have the same mass below their location.
    same_marginals = loc is None or np.ptp([family.mass_below_zero for family in families]) < 1e-12
    return Problem(
        pair,
        wording,
        needs,
        scale if loc is None else loc,
        loc,
        scale,
        pair,
        reciprocal=bool(same_marginals),
        has_effect=False,
    )


def _which(null: Any, alternative: Any, assumptions: str) -> Wording:
    return Wording(
        f"the data are {null}", f"the data are {alternative}", f"independent observations with {assumptions}"
    )


@built_in
def location_pair(null: str | Family, alternative: str | Family, scale: Any = 1.0) -> Problem:
    """Which of two families, each with an unknown location and this scale? (2008, section 3.2)

    Args:
        null, alternative: names of families for values of either sign, or objects from `ipjax.families`.
        scale: the known scale of both.

    >>> ipjax.problems.location_pair("normal", "t4", scale=2.0).describe().alternative
    'the data are Student t (4 df)'
    """
    both = [_real_line(null), _real_line(alternative)]
    wording = _which(both[0], both[1], "unknown location and scale {value}")
    return _reciprocal(both, None, as_finite(scale, "the scale", positive=True), wording)


@built_in
def scale_pair(null: str | Family, alternative: str | Family, location: Any = 0.0) -> Problem:
    """Which of two families, each with an unknown scale and this location? (2008, section 3.3)

    Args:
        null, alternative: names of families for values of either sign, or objects from `ipjax.families`.
        location: the known location of both.

    >>> ipjax.problems.scale_pair("normal", "logistic", location=1.0).describe().alternative
    'the data are logistic'
    """
    both = [_real_line(null), _real_line(alternative)]
    wording = _which(both[0], both[1], "unknown scale and location {value}")
    return _reciprocal(both, as_finite(location, "the location"), None, wording)


@built_in
def location_scale_pair(null: str | Family | Lifetime, alternative: str | Family | Lifetime) -> Problem:
    """Which of two families, each with unknown location and scale? (2008, section 3.4)

    Two lifetime families, such as "Weibull" and "log-normal", are compared on the logs of the data, and a
    constraint is then on the log scale too.

    Args:
        null, alternative: names of families, or objects from `ipjax.families`.

    >>> ipjax.problems.location_scale_pair("Weibull", "log-normal").describe().alternative
    'the data are log-normal'
    """
    first, second = as_family(null), as_family(alternative)
    if isinstance(first, Lifetime) and isinstance(second, Lifetime):
        wording = _which(first, second, "unknown shape and scale")
        return _reciprocal([first.of_logs, second.of_logs], None, None, wording, on_logs=True)
    if isinstance(first, Lifetime) or isinstance(second, Lifetime):
        raise ValueError(f"{first} and {second} do not form a pair: both or neither must be a lifetime family")
    return _reciprocal([first, second], None, None, _which(first, second, "unknown location and scale"))


def censored_pair(null: Any, alternative: Any) -> Problem:
    """`location_scale_pair` for data that may be `Censored`."""
    problem = location_scale_pair(null, alternative)
    pair = Pair(CensoredModel(**vars(problem.pair.null)), CensoredModel(**vars(problem.pair.alternative)))
    return replace(problem, pair=pair, exact=pair, recipe=None, arguments=None)


def _named(family: Any) -> ShapeFamily | Family | Lifetime:
    if isinstance(family, ShapeFamily):
        return family
    if isinstance(family, str | families.Exponential) and spelling_of(family) in _BY_SPELLING:
        return _BY_SPELLING[spelling_of(family)]
    found = as_family(family, map(str, SHAPE_FAMILIES))
    return next((one for one in SHAPE_FAMILIES if one.on_logs and as_family(one.name) == found), found)


def of_one_kind(given: Sequence[Any]) -> list[ShapeFamily | Family | Lifetime]:
    """The families named, if their densities are of the same kind of data."""
    found = [_named(one) for one in given]
    kinds = {
        "values of either sign" if isinstance(one, Family) else getattr(one, "kind", "lifetimes"): one
        for one in reversed(found)
    }
    if len(kinds) > 1:
        uses = ", and ".join(f"{family} is for {kind}" for kind, family in reversed(kinds.items()))
        cause = "a probability cannot be compared with a density" if "counts" in kinds else "they share no parameter"
        raise ValueError(f"these do not form a pair or a table, as {cause}: {uses}")
    own = [one for one in found if isinstance(one, Lifetime)]
    if own and (shaped := [one for one in found if isinstance(one, ShapeFamily) and not one.on_logs]):
        raise ValueError(f"your own {own[0]} family has no prior against the {shaped[0]}; use model_from_density")
    return found


def family_pair(null: Any, alternative: Any) -> Problem:
    """Which of two families do the data follow, with every parameter unknown? The data may be `Censored`.

    Families for lifetimes or for counts have their priors solved for (docs/families.md), and take no constraint. The
    other families have the priors of `location_scale_pair`.

    Args:
        null, alternative: two of "exponential", "gamma", "Weibull", "log-normal" and "log-logistic"; two of "Poisson",
            "geometric" and "negative binomial"; or two families of `location_scale_pair`.

    >>> problem = ipjax.problems.family_pair("Poisson", "negative binomial")
    >>> print(f"{ipjax.bayes_factor(problem, [0, 0, 1, 0, 7, 2, 0, 12, 3, 0]).log_bf10:.2f}")
    12.97
    """
    first, second = of_one_kind([null, alternative])
    if not isinstance(first, ShapeFamily) or not isinstance(second, ShapeFamily):
        return censored_pair(null, alternative)
    return ShapeProblem.of(first, second, _which(first, second, "unknown parameters"))


def normal_mean_known_variance(mu0: Any = 0.0, sigma: Any = 1.0) -> Problem:
    """Is the mean of normal data `mu0`, when their standard deviation is `sigma`? (2008, section 3.1)

    Args:
        mu0: the null value.
        sigma: the known standard deviation.

    >>> ipjax.problems.normal_mean_known_variance(100.0, sigma=15.0).describe().alternative
    'the mean is not 100'
    """
    return point_null("normal", mu0, sigma)


def normal_vs_laplace_location() -> Problem:
    """N(θ, 1) against the density exp(-|x - λ|) / 2 (2008, section 3.5.1).

    >>> ipjax.problems.normal_vs_laplace_location().describe().assumptions
    'independent observations with unknown location and scale 1'
    """
    return location_pair("normal", "Laplace")


def normal_vs_laplace_scale() -> Problem:
    """N(0, σ²) against Laplace(0, σ) (2008, section 3.5.2).

    >>> ipjax.problems.normal_vs_laplace_scale().describe().assumptions
    'independent observations with unknown scale and location 0'
    """
    return scale_pair("normal", "Laplace")


def normal_vs_log_exponential() -> Problem:
    """N(θ, 1) against the model in which exp(x) is exponential (2008, section 3.5.3).

    >>> ipjax.problems.normal_vs_log_exponential().describe().alternative
    'the data are log-exponential'
    """
    return location_pair("normal", "log-exponential")


def normal_vs_laplace_location_scale() -> Problem:
    """N(μ, σ²) against Laplace(μ, σ) (2008, section 3.4).

    >>> ipjax.problems.normal_vs_laplace_location_scale().describe().assumptions
    'independent observations with unknown location and scale'
    """
    return location_scale_pair("normal", "Laplace")
