"""Point nulls and pairs of families, from Cano, Salmerón and Robert (2008). Their priors have closed forms."""

from typing import Any

import numpy as np

from ipjax import families
from ipjax.core.pair import Pair
from ipjax.core.problem import Problem
from ipjax.families import Family, Lifetime, as_family
from ipjax.models.about_point import AboutPoint
from ipjax.models.location_scale import LocationScaleModel
from ipjax.numerics.tracing import Array, as_finite
from ipjax.problems.recipes import built_in
from ipjax.wording import Wording


def _real_line(family: str | Family) -> Family:
    found = as_family(family)
    if isinstance(found, Lifetime):
        raise ValueError(
            f"{found} has a free shape and scale; compare it with another lifetime family in location_scale_pair"
        )
    return found


@built_in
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
    """Which of two families, each with an unknown location and this scale? (2008, section 3.2)"""
    both = [_real_line(null), _real_line(alternative)]
    wording = _which(both[0], both[1], "unknown location and scale {value}")
    return _reciprocal(both, None, as_finite(scale, "the scale", positive=True), wording)


@built_in
def scale_pair(null: str | Family, alternative: str | Family, location: Any = 0.0) -> Problem:
    """Which of two families, each with an unknown scale and this location? (2008, section 3.3)"""
    both = [_real_line(null), _real_line(alternative)]
    wording = _which(both[0], both[1], "unknown scale and location {value}")
    return _reciprocal(both, as_finite(location, "the location"), None, wording)


@built_in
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
