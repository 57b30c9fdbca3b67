"""Linear models by formula."""

from typing import Any

from ipjax import problems
from ipjax.everyday import formulas
from ipjax.everyday.result import Comparison
from ipjax.everyday.samples import Samples
from ipjax.numerics.modules import field, replace
from ipjax.numerics.tracing import Array
from ipjax.wording import literal


class LinearComparison(Comparison):
    """Its one group is the response."""

    notes: tuple[tuple[str, str], ...] = field(static=True, default=())  # such as the unit of a date

    shared_fields = (*Comparison.shared_fields, "notes")

    def effects_of(self, parameters: dict[str, Array]) -> dict[str, Array]:
        """The alternative's coefficients: every parameter but the last, which is the residual scale."""
        return dict(list(parameters.items())[:-1])

    @property
    def main_coefficient(self) -> str:
        """Coefficients have different units, so a plot shows one: the first that the null lacks, if there is one."""
        null, alternative = self.problem.pair.null.designs.matrices  # type: ignore[attr-defined]
        return next((name for name in alternative.names if name not in null.names), "sigma")

    def sample_lines(self) -> list[tuple[str, str]]:
        rows = "row with a missing value" if self.dropped == 1 else "rows with missing values"
        size = f"n = {len(self.groups[0])}" + f"; {self.dropped} {rows} dropped" * bool(self.dropped)
        return [("Data", size), *self.notes]


def lm(null_formula: str, alternative_formula: str, data: Any, **keywords: Any) -> LinearComparison:
    """Compare two normal linear models, nested or not, such as "y ~ x1" and "y ~ x1 + C(group)".

    The formulas (docs/formulas.md) have the same response. `data` is a pandas or polars frame, or a dict of
    columns. A row with a missing value in a column that either formula uses is dropped from both, and counted.
    The keywords are `constraint=` and those of `bayes_factor`.
    """
    import pandas as pd

    frame = formulas.model_frame([null_formula, alternative_formula], data)
    frame.require_comparable()
    response = frame.numeric_response()
    problem = problems.linear_models(*(pd.DataFrame(one.matrix(), columns=one.names) for one in frame.designs))
    wording = problem.wording._replace(
        null=literal(null_formula.strip()), alternative=literal(alternative_formula.strip())
    )
    samples = Samples([response], dropped=frame.dropped)
    return replace(LinearComparison.of(replace(problem, wording=wording), samples, keywords), notes=frame.notes)
