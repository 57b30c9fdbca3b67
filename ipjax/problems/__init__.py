"""The built-in problems."""

from ipjax.problems.family_pairs import (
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

__all__ = [
    "BUILT_IN",
    "MOST_GROUPS",
    "cauchy_location",
    "exponential_mean",
    "location_pair",
    "location_scale_pair",
    "normal_mean",
    "normal_mean_known_variance",
    "normal_variance",
    "normal_vs_laplace_location",
    "normal_vs_laplace_location_scale",
    "normal_vs_laplace_scale",
    "normal_vs_log_exponential",
    "one_way_anova",
    "point_null",
    "scale_pair",
    "two_sample_means",
]
