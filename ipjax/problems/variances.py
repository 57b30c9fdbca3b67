"""Two normal groups whose variances may differ. Both problems go beyond the papers."""

from ipjax.constraints import SpreadBox
from ipjax.core.constraint import Constraint
from ipjax.core.pair import Pair
from ipjax.core.problem import Problem
from ipjax.core.values import Observed
from ipjax.models.common_mean import CommonMean
from ipjax.models.two_variances import CommonVariance, FreeGroups
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import namespace
from ipjax.problems.recipes import built_in
from ipjax.wording import Wording

_FLOOR = 0.1  # of the smaller standard deviation
_ANY_SET = SpreadBox(1.0, 0.5)


class _Floored(Problem):
    """Its default box also keeps each group's two training values apart."""

    def complete(self, constraint: Constraint | None, observed: Observed | None) -> Constraint:
        if constraint is not None:
            return super().complete(constraint, observed)
        if observed is None:
            raise ValueError("with no data there is no default constraint: pass SpreadBox(b=..., floor=...)")
        counts, means, _ = observed.data
        sd = means[..., 2:] * namespace(counts).sqrt(counts / (counts - 1))
        return replace(
            _ANY_SET, **vars(super().complete(None, observed)), floor=_FLOOR * sd.min(-1) * observed.frame.unit
        )


@built_in
def equal_variances() -> Problem:
    """Do two normal groups, each with its own mean, have the same variance?

    >>> ipjax.problems.equal_variances().describe().alternative
    'the variances differ'
    """
    assumptions = "independent normal observations, with a mean for each group"
    wording = Wording("the variances are equal", "the variances differ", assumptions)
    return Problem(Pair(CommonVariance(4), FreeGroups(4), relayed=True), wording, needs="box")


@built_in
def unequal_variance_means() -> Problem:
    """Do two normal groups, each with its own variance, have the same mean?

    A box alone does not confine this chain. The default `SpreadBox` keeps each group's two training values at least
    a tenth of the smaller standard deviation apart.

    >>> ipjax.problems.unequal_variance_means().describe().null
    'the group means are equal'
    """
    assumptions = "independent normal observations with unequal variances, one for each group"
    wording = Wording("the group means are equal", "the group means differ", assumptions)
    return _Floored(Pair(CommonMean(4), FreeGroups(4)), wording, needs="spread")
