"""Design analysis: what Bayes factors a study of a given size would give (Schönbrodt and Wagenmakers, 2018)."""

import dataclasses
import math
import pathlib
from typing import TYPE_CHECKING, Any

import numpy as np

from ipjax import inference
from ipjax.core.constraint import Constraint
from ipjax.core.problem import Problem, as_problem
from ipjax.models.truth import Truth
from ipjax.numerics.tracing import as_finite, whole_number
from ipjax.options import as_threshold, key_data
from ipjax.wording import Wording, format_from_log, table_of

if TYPE_CHECKING:
    import pandas as pd

MOST_SIMULATIONS = 10**7
_SIMULATION_SE = 0.01  # far below the spread of log BF10 between data sets


@dataclasses.dataclass(frozen=True, repr=False)
class DesignAnalysis:
    """What `ipjax.design_analysis` returns. Print it, or pass it to `ipjax.plots.design`.

    Attributes:
        n: the sample sizes, which are the first axis of every array.
        log_bf10, reliable: of each simulated data set.
        decisive, misleading: the chances of reaching the threshold, for the true hypothesis and for the false one.

    >>> analysis = ipjax.design_analysis(ipjax.problems.normal_mean(0.0), effect=0.5, n=[20, 40])
    >>> analysis.log_bf10.shape, analysis.to_frame()["n"].tolist()
    ((2, 2000), [20, 40])
    """

    n: np.ndarray
    log_bf10: np.ndarray  # (sizes, simulations)
    reliable: np.ndarray
    null_is_true: bool
    threshold: float
    effect: np.ndarray
    wording: Wording

    def _beyond(self, toward_null: bool) -> np.ndarray:
        return ((-self.log_bf10 if toward_null else self.log_bf10) >= math.log(self.threshold)).mean(-1)

    @property
    def decisive(self) -> np.ndarray:
        """The chance that the Bayes factor reaches the threshold in favour of the true hypothesis."""
        return self._beyond(self.null_is_true)

    @property
    def misleading(self) -> np.ndarray:
        """The chance that it does so in favour of the false one."""
        return self._beyond(not self.null_is_true)

    def _se(self, chance: np.ndarray) -> np.ndarray:
        """Binomial, with two successes and two failures added, so that a count of zero has an error too."""
        count = self.log_bf10.shape[-1] + 4
        adjusted = (chance * (count - 4) + 2) / count
        return np.sqrt(adjusted * (1 - adjusted) / count)

    @property
    def decisive_se(self) -> np.ndarray:
        return self._se(self.decisive)

    @property
    def misleading_se(self) -> np.ndarray:
        return self._se(self.misleading)

    def quantiles(self, levels: Any = (0.05, 0.25, 0.5, 0.75, 0.95)) -> np.ndarray:
        """Of log BF10, with shape (sizes, levels)."""
        return np.quantile(self.log_bf10, levels, axis=-1).T

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        names = "n", "decisive", "decisive_se", "misleading", "misleading_se"
        quantiles = dict(
            zip(("log_bf10_q05", "log_bf10_median", "log_bf10_q95"), self.quantiles([0.05, 0.5, 0.95]).T, strict=True)
        )
        return pd.DataFrame(
            {name: getattr(self, name) for name in names} | quantiles | {"reliable": self.reliable.mean(-1)}
        )

    def __repr__(self) -> str:
        truth = f"H0: {self.wording.null}" if self.null_is_true else f"H1: {self.wording.alternative}"
        lines = [
            ("Truth", f"{truth} (effect {self.effect.tolist()})"),
            ("Threshold", f"a Bayes factor of {self.threshold:g}, in {self.log_bf10.shape[-1]:,} simulations"),
        ]
        for row in zip(
            self.n,
            self.decisive,
            self.decisive_se,
            self.misleading,
            self.misleading_se,
            self.quantiles(0.5),
            strict=True,
        ):
            chances = "decisive {:.3f} ± {:.3f}, misleading {:.3f} ± {:.3f}".format(*row[1:5])
            lines.append((f"n = {row[0]}", f"{chances}, median BF10 {format_from_log(row[5])}"))
        if not self.reliable.all():
            lines.append(("UNRELIABLE", f"{(~self.reliable).sum()} of the Bayes factors"))
        return table_of(lines)


def design_analysis(
    problem: Problem,
    effect: Any,
    n: Any,
    constraint: Constraint | None = None,
    *,
    simulations: int = 2000,
    threshold: float = 10.0,
    **keywords: Any,
) -> DesignAnalysis:
    """Simulate data sets under a true effect, and find their Bayes factors.

    Args:
        problem, constraint: as in `bayes_factor`, with no batch.
        effect: the location's distance from the null value, in units of the scale, which is 1 unless the problem
            fixes it. For groups, a list of their means. For a test of a scale or an exponential mean, the true value
            over the boundary.
        n: a sample size, or several; for groups, that of each.
        simulations: how many data sets of each size.
        threshold: the Bayes factor that counts as decisive.
        keywords: those of `bayes_factor`, with a default `target_se` of 0.01.

    >>> analysis = ipjax.design_analysis(ipjax.problems.normal_mean(0.0), effect=0.5, n=[20, 50])
    >>> analysis.decisive.round(1).tolist()
    [0.2, 0.6]
    """
    effect, simulations = as_finite(effect, "effect"), whole_number(simulations, "simulations", 2, MOST_SIMULATIONS)
    sizes = [whole_number(size, "n", 1, 10**9) for size in np.ravel(n).tolist()]
    if not sizes:
        raise ValueError("n must hold at least one sample size")
    threshold = as_threshold(threshold)
    if isinstance(constraint, Constraint) and constraint.shape:
        raise ValueError("a design analysis needs a single constraint set, not a batch")
    if keywords.get("chains") is None:
        keywords.setdefault("target_se", _SIMULATION_SE)
    truth = Truth.of(as_problem(problem), effect)
    folder, results = keywords.pop("checkpoint", None), []
    for size in sizes:
        generator = np.random.default_rng([*key_data(keywords.get("key")).tolist(), size])
        checkpoint = None if folder is None else pathlib.Path(folder) / f"n-{size}"
        result = inference.bayes_factor(
            problem, truth.simulate(generator, size, simulations), constraint, checkpoint=checkpoint, **keywords
        )
        results.append((result.log_bf10, result.reliable))
    log_bf10, reliable = (np.stack(part) for part in zip(*results, strict=True))
    return DesignAnalysis(
        np.array(sizes), log_bf10, reliable, truth.is_null, float(threshold), np.asarray(effect), problem.describe()
    )
