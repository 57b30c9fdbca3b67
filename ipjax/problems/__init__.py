"""The built-in problems."""

from ipjax.problems.binomial import binomial_models
from ipjax.problems.family_pairs import (
    family_pair,
    location_pair,
    location_scale_pair,
    normal_mean_known_variance,
    normal_vs_laplace_location,
    normal_vs_laplace_location_scale,
    normal_vs_laplace_scale,
    normal_vs_log_exponential,
    point_null,
    scale_pair,
)
from ipjax.problems.intervals import normal_mean_interval, two_sample_interval
from ipjax.problems.linear import linear_models
from ipjax.problems.own import pair
from ipjax.problems.parameter_tests import (
    MOST_GROUPS,
    cauchy_location,
    exponential_mean,
    normal_mean,
    normal_variance,
    one_way_anova,
    two_sample_means,
)
from ipjax.problems.recipes import BUILT_IN
from ipjax.problems.variances import equal_variances, unequal_variance_means

__all__ = [
    "BUILT_IN",
    "MOST_GROUPS",
    "binomial_models",
    "cauchy_location",
    "equal_variances",
    "exponential_mean",
    "family_pair",
    "linear_models",
    "location_pair",
    "location_scale_pair",
    "normal_mean",
    "normal_mean_interval",
    "normal_mean_known_variance",
    "normal_variance",
    "normal_vs_laplace_location",
    "normal_vs_laplace_location_scale",
    "normal_vs_laplace_scale",
    "normal_vs_log_exponential",
    "one_way_anova",
    "pair",
    "point_null",
    "scale_pair",
    "two_sample_interval",
    "two_sample_means",
    "unequal_variance_means",
]
