"""The result of a selection."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ipjax import quality
from ipjax.announcements import warn
from ipjax.everyday.formulas import spelling
from ipjax.numerics.tracing import as_finite, whole_number
from ipjax.selection import chains, report
from ipjax.selection.posterior import ChainDiagnostics, Estimate, ModelPosterior, probability_of
from ipjax.selection.regression import Regression
from ipjax.selection.search import KEPT_MODELS, Search

if TYPE_CHECKING:
    import pandas as pd

MOST_LISTED = 2**20
MOST_POINTS = 200
_LARGEST_ROUNDING = 0.01  # in a log Bayes factor


def _complaints(found: ModelPosterior) -> list[str]:
    faults, more = [], "set target_se=, or raise steps="
    if found.perfect_fits:
        faults.append("some models fit the response exactly and were left out; is the response computed from a term?")
    if (diagnostics := found.diagnostics) is not None:
        if not (diagnostics.rhat <= quality.LARGEST_RHAT and diagnostics.drift <= chains.LARGEST_DRIFT):
            faults.append(f"the chains disagree (R-hat {diagnostics.rhat:.3f}, drift {diagnostics.drift:.1f}); {more}")
        if not diagnostics.rounding <= _LARGEST_ROUNDING:
            faults.append(
                "the columns are too nearly collinear, or fit too closely, for the chains' arithmetic; "
                "use poly() for powers, or move the strongest terms to base="
            )
    if not (se := found.probability_se.max()) <= quality.LARGEST_SE:
        faults.append(f"an inclusion probability has a standard error of {se:.2g}, above {quality.LARGEST_SE}; {more}")
    return faults


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The posterior over the subsets of a formula's terms. Print it for a summary; logs are natural.

    >>> found = ipjax.select("y ~ .", pd.read_csv("data/cement.csv"))
    >>> found.models, found.top(1).terms[0]
    (16, ('x1', 'x2'))
    """

    regression: Regression
    search: Search
    b: float  # the size of the ball, in the response's units
    posterior: ModelPosterior
    prior_log_odds: Estimate

    @property
    def terms(self) -> tuple[str, ...]:
        """Those that a model may add to the base."""
        return self.search.space.terms

    @property
    def method(self) -> str:
        """Either "enumeration" or "chains"."""
        return self.search.method

    @property
    def models(self) -> int:
        """The number of subsets that hold each interaction only with the terms inside it."""
        return self.search.space.size

    @property
    def left_out(self) -> int:
        """How many of them are rank-deficient or leave no residual. After chains it is a lower bound."""
        return self.posterior.left_out

    @property
    def diagnostics(self) -> ChainDiagnostics | None:
        return self.posterior.diagnostics

    def complaints(self) -> list[str]:
        """Why the result is unreliable, and what to try; empty if it is reliable."""
        return _complaints(self.posterior)

    @property
    def reliable(self) -> bool:
        return not self.complaints()

    def _inclusion(self, found: ModelPosterior) -> dict[str, np.ndarray]:
        prior, resolved = self.prior_log_odds, found.resolved & np.isfinite(self.prior_log_odds.value)
        return {
            "probability": probability_of(found.log_odds.value),
            "log_bf": np.where(resolved, found.log_odds.value, np.nan) - prior.value,
            "se": np.where(resolved, np.hypot(found.log_odds.se, prior.se), np.nan),
            "probability_se": found.probability_se,
            "prior": probability_of(prior.value),
        }

    @functools.cached_property
    def inclusion(self) -> "pd.DataFrame":
        """For each term: its posterior `probability`, with `probability_se`, and its `prior` probability.

        `log_bf` is the log of the inclusion Bayes factor, the posterior odds over the prior odds, and
        `se` is its standard error. They are NaN for a term that no model can hold, and where chains
        were too seldom near the term's rarer side to measure it; the printout names such terms.
        """
        import pandas as pd

        return pd.DataFrame(self._inclusion(self.posterior), pd.Index(self.terms, name="term"))

    @property
    def median_model(self) -> tuple[str, ...]:
        """The terms whose probability is above 1/2. It predicts well, and need not be the best model."""
        space, likely = self.search.space, self.posterior.log_odds.value > 0
        return space.named(likely | space.needs[likely].any(0))  # noise must not part a term from its parents

    def top(self, count: int = 10) -> "pd.DataFrame":
        """The most probable models, best first; after chains, of those that they met.

        `terms` are those added to the base, `log_bf` is against the base, with its standard error
        `se`, and `probability` has `probability_se`.
        """
        import pandas as pd

        count, best = whole_number(count, "the number of models", 1, max(MOST_LISTED, self.models)), self.posterior.best
        if min(count, self.models) > MOST_LISTED:
            raise ValueError(f"at most {MOST_LISTED:,} models can be listed")
        if count > len(best.members) == KEPT_MODELS:
            best = self.search.posterior(self.b / self.regression.scale, count).best
        probability = np.exp(best.log_probability.value[:count])
        columns = {
            "terms": [self.search.space.named(members) for members in best.members[:count]],
            "log_bf": best.log_bf10.value[:count],
            "probability": probability,
            "se": best.log_bf10.se[:count],
            "probability_se": probability * best.log_probability.se[:count],
        }
        return pd.DataFrame(columns)

    @property
    def _vectors(self) -> np.ndarray:
        """The averaged coefficients and then their independent errors, as the regression takes them."""
        rows = np.vstack([self.posterior.coefficients, self.posterior.deviations])
        return np.vstack([rows.T, -np.eye(1, len(rows))])

    @functools.cached_property
    def coefficients(self) -> "pd.DataFrame":
        """Each coefficient's posterior `mean` over all the models, counting 0 where its term is out.

        `se` is the numerical error of that mean, not a posterior standard deviation, and `probability`
        is that of its term. A factor of the base with more than 200 levels is not listed.
        """
        import pandas as pd

        columns, values = self.regression.coefficients(self._vectors)
        chances = dict(zip(self.terms, probability_of(self.posterior.log_odds.value), strict=True))
        return pd.DataFrame(
            {
                "mean": values[:, 0],
                "se": np.hypot.reduce(values[:, 1:], 1),
                "probability": [chances.get(spelling(term), 1.0) for _, term in columns],
            },
            pd.Index([name for name, _ in columns], name="coefficient"),
        )

    def predict(self, data: Any = None, *, with_se: bool = False) -> Any:
        """The mean response at each row of `data`, averaged over the models; by default, at the rows analysed.

        A row with a missing value gives NaN. `with_se` gives the means and their numerical errors.
        """
        values = self.regression.fitted(self._vectors if with_se else self._vectors[:, :1], data)
        return Estimate(values[:, 0], np.hypot.reduce(values[:, 1:], 1)) if with_se else values[:, 0]

    def sweep(self, b: Any = None) -> "pd.DataFrame":
        """The inclusion table at each size of the ball, with derivatives, indexed by b and term.

        `dprobability_dlog_b` has the standard error `derivative_se`. By default b takes 9 values, from
        a quarter of this result's to 64 times it.
        """
        import pandas as pd

        sizes = self.b * 2.0 ** np.arange(-2, 7) if b is None else np.ravel(as_finite(b, "b", positive=True))
        whole_number(len(sizes), "the number of values of b", 1, MOST_POINTS)
        frames = []
        for size in sizes:
            found = self.posterior if size == self.b else self.search.posterior(size / self.regression.scale, 1)
            derivative = {"dprobability_dlog_b": found.derivative.value, "derivative_se": found.derivative.se}
            if faults := _complaints(found):
                warn(f"the selection at b = {size:.4g} is unreliable: {'; '.join(faults)}", quality.UnreliableWarning)
            frames.append(pd.DataFrame(self._inclusion(found) | derivative | {"reliable": not faults}, self.terms))
        return pd.concat(frames, keys=sizes, names=["b", "term"])

    def to_dict(self, top: int = 10) -> dict[str, Any]:
        """Plain Python values, with the `top` best models."""
        return {
            "formula": self.regression.frame.formulas[0].text,
            "base": list(self.regression.base),
            "model_prior": self.search.space.prior,
            "n": self.regression.design.rows,
            "dropped": self.regression.frame.dropped,
            "b": self.b,
            **{name: getattr(self, name) for name in ("method", "models", "left_out", "reliable")},
            "complaints": self.complaints(),
            "diagnostics": self.diagnostics and self.diagnostics._asdict(),
            "median_model": list(self.median_model),
            "inclusion": self.inclusion.to_dict("index"),
            "best": [row | {"terms": list(row["terms"])} for row in self.top(top).to_dict("records")],
            "coefficients": self.coefficients.to_dict("index"),
        }

    def summary(self, top: int = 5) -> str:
        """The printout, with the `top` best models."""
        return report.summary(self, top)

    def sentence(self) -> str:
        """The finding as a paper would report it, with the method, the ball and the error.

        >>> ipjax.select("y ~ .", pd.read_csv("data/cement.csv")).sentence()[:31]
        'Of the 16 models within y ~ . ('
        """
        return report.sentence(self)

    def __repr__(self) -> str:
        return self.summary()
