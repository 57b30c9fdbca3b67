"""Which family of distributions do the data follow?"""

from typing import Any

from ipjax import problems
from ipjax.everyday.result import Comparison
from ipjax.everyday.samples import column, separate


def compare_families(x: Any, null: Any, alternative: Any, *, data: Any = None, **keywords: Any) -> Comparison:
    """Which of two families, such as "Weibull" and "log-normal", do the data follow? Both parameters are unknown."""
    return Comparison.of(problems.location_scale_pair(null, alternative), separate([column(data, x)]), keywords)
