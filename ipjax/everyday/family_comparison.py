"""Which family of distributions do the data follow?"""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ipjax import columns
from ipjax.everyday.result import Comparison
from ipjax.everyday.samples import Samples, column, numbers_in, require_aligned, separate
from ipjax.models.censoring import Censored
from ipjax.numerics.tracing import Array, is_traced
from ipjax.problems import family_pairs
from ipjax.problems.shape_pairs import ShapeProblem
from ipjax.wording import aligned, format_from_log, method_in_words, table_of

if TYPE_CHECKING:
    import pandas as pd

_FLAGS = dict.fromkeys(["1", "true", "t", "yes", "y"], 1.0) | dict.fromkeys(["0", "false", "f", "no", "n"], 0.0)
# The first that is listed is a table's base. The negative binomial holds both other count families, and its prior
# differs greatly between its pairs with them, so a table with either as its base could reverse a direct test.
_BASES = "exponential", "log-normal", "Weibull", "negative binomial"
_FOR_CHAINS = "constraint", "chains", "steps", "estimator"


class FamilyComparison(Comparison):
    """Of two families, whose data may be `Censored`."""

    def sample_lines(self) -> list[tuple[str, str]]:
        (name, size), *rest = super().sample_lines()
        if isinstance(self.data, Censored) and not self.shape:
            size = size.replace(f"{self.n:.0f}", f"{self.n:.0f}, of which {self.data.censored.sum()} censored", 1)
        return [(name, size), *rest]

    def training_samples_in_words(self) -> str:
        if isinstance(self.problem, ShapeProblem) and self.problem.families[0].kind == "counts":
            return "training samples of two counts that share out twice the data's mean, which goes beyond those papers"
        return super().training_samples_in_words()

    def prior_draws(self, parameter: str | None, count: int) -> dict[str, Array] | None:
        if not isinstance(self.problem, ShapeProblem):
            return super().prior_draws(parameter, count)
        found = self.problem.prior_quantiles(self.problem.observe(self.data), count)
        return found if found and parameter in (None, *found) else None


@dataclasses.dataclass(frozen=True, repr=False)
class FamilyTable:
    """Three or more families, best first. Each was compared with one base, so the Bayes factors agree with each other.

    Attributes:
        families: their names.
        log_bf, se: the natural log of each one's Bayes factor against the best, and its error.
        probability, probability_se: each one's posterior probability at equal prior ones, and its error.
        base: the family that the others were compared with.
        pairs: those comparisons, by the other family's name.

    >>> table = ipjax.compare_families([0, 0, 1, 0, 7, 2, 0, 12, 3, 0], ["Poisson", "geometric", "negative binomial"])
    >>> table.families, table.base
    (('negative binomial', 'geometric', 'Poisson'), 'negative binomial')
    """

    families: tuple[str, ...]
    log_bf: np.ndarray
    se: np.ndarray
    probability: np.ndarray
    probability_se: np.ndarray
    base: str
    pairs: dict[str, Comparison]

    @classmethod
    def of(cls, base: str, pairs: dict[str, Comparison]) -> "FamilyTable":
        names = np.array([base, *pairs])
        log_bf, se = np.array([(0, 0), *((pair.log_bf10, pair.se) for pair in pairs.values())]).T
        order = np.argsort(-log_bf, kind="stable")
        log_bf, se = log_bf[order] - log_bf[order[0]], se[order]
        probability = np.exp(log_bf) / np.exp(log_bf).sum()
        probability_se = probability * np.linalg.norm((np.eye(len(se)) - probability) * se, axis=1)
        against_best = np.append(0, np.hypot(se[1:], se[0]))
        return cls(tuple(names[order].tolist()), log_bf, against_best, probability, probability_se, base, pairs)

    @property
    def reliable(self) -> bool:
        """Whether every comparison is."""
        return all(pair.reliable for pair in self.pairs.values())

    @property
    def _first_pair(self) -> Comparison:
        return next(iter(self.pairs.values()))

    def _columns(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name).tolist() for name in ("log_bf", "se", "probability", "probability_se")}
        return {"family": list(self.families), **numbers}

    def to_frame(self) -> "pd.DataFrame":
        """A line for each family, best first."""
        import pandas as pd

        return pd.DataFrame(self._columns()).set_index("family")

    def to_dict(self) -> dict[str, Any]:
        """Plain Python values."""
        named, shared = self._columns(), self._first_pair.to_dict()
        rows = [dict(zip(named, row, strict=True)) for row in zip(*named.values(), strict=True)]
        about = {name: shared[name] for name in ("n", "dropped", "constraint")}
        return {"families": rows, "base": self.base, "reliable": self.reliable, **about}

    def _spoken_probabilities(self) -> list[str]:
        return [format_from_log(log_bf + np.log(self.probability[0])) for log_bf in self.log_bf]

    def sentence(self) -> str:
        """The finding as a paper would report it, with the method and the error."""
        pair, ranked = self._first_pair, zip(self.families, self._spoken_probabilities(), strict=True)
        return (
            f"At equal prior probabilities, the data ({pair.sample_lines()[0][1]}) gave the families these posterior "
            f"ones: {', '.join(f'{name} {probability}' for name, probability in ranked)}. Each was compared with "
            f"the {self.base}, and the numerical standard error of a natural log Bayes factor was at most "
            f"{self.se.max():.2g}.{' This table is UNRELIABLE.' * (not self.reliable)} "
            + method_in_words(pair.training_samples_in_words(), pair.estimator)
        )

    def __repr__(self) -> str:
        rows = [("family", "BF against the best", "log BF", "se", "probability")]
        lines = zip(self.families, self.log_bf, self.se, self._spoken_probabilities(), strict=True)
        for name, log_bf, se, probability in lines:
            rows.append((name, format_from_log(log_bf), f"{log_bf:.4f}", f"{se:.2g}", probability))
        priors = f"equal for the families; for each one's parameters, from its pair with the {self.base}"
        complaints = [f"{name}: {cause}" for name, pair in self.pairs.items() for cause in pair.complaints()]
        about = [*self._first_pair.sample_lines(), ("Priors", priors), self._first_pair.provenance()[0]]
        about.append(("Reliable", "yes" if self.reliable else "NO: " + "; ".join(complaints)))
        return f"{table_of(about)}\n\n{aligned(rows, left=0)}"


def _flags(given: Any, keyword: str) -> Array:
    """1, 0 or NaN. Other codes, such as 1 and 2, mean opposite things in different programs."""
    if not isinstance(given, columns.Unread) and (is_traced(given) or np.ndim(given) != 1):
        return numbers_in(given)
    coded = columns.coded_labels(given, keyword)
    spelled = [str(level).lower().removesuffix(".0").removesuffix(",0") for level in coded.levels]
    if wrong := [level for level, text in zip(coded.levels, spelled, strict=True) if text not in _FLAGS]:
        meaning = "is censored" if keyword == "censored" else "was observed in full"
        raise ValueError(
            f"the {keyword} column holds {wrong[0]!r}, but must be 1, true or yes where a value {meaning}, "
            "and 0, false or no elsewhere"
        )
    return coded.spread(np.array([_FLAGS[text] for text in spelled]))


def _sample(data: Any, x: Any, censored: Any, event: Any) -> Samples:
    """A row with a missing value, or with no word on its censoring, is dropped."""
    if isinstance(x, Censored):
        if censored is not None or event is not None:
            raise ValueError("the values are Censored already, so leave out censored= and event=")
        return Samples([x])
    if censored is None and event is None:
        return separate([column(data, x)])
    if censored is not None and event is not None:
        raise ValueError("give the censored column or the event column, not both: each is the other's opposite")
    given = column(data, x), column(data, censored if event is None else event)
    require_aligned(*given)
    values = numbers_in(given[0])
    flags = _flags(given[1], "censored") if event is None else 1 - _flags(given[1], "event")
    if is_traced(values, flags) or np.ndim(values) != 1 or np.shape(values) != np.shape(flags):
        return Samples([Censored(values, flags)])
    kept = ~np.isnan(values) & ~np.isnan(flags)
    return Samples([Censored(values[kept], flags[kept])], dropped=int((~kept).sum()))


def _compare(null: Any, alternative: Any, samples: Samples, keywords: dict[str, Any], in_table: bool) -> Comparison:
    """Two of the Weibull, log-normal and log-logistic can be solved for, which compiles nothing, or have a chain."""
    problem, censored = family_pairs.family_pair(null, alternative), isinstance(samples.groups[0], Censored)
    if not isinstance(problem, ShapeProblem) or all(family.on_logs for family in problem.families):
        needs_chain = is_traced(samples.groups) or any(keywords.get(name) is not None for name in _FOR_CHAINS)
        if needs_chain or not isinstance(problem, ShapeProblem) or not (censored or in_table):
            problem = (family_pairs.censored_pair if censored else family_pairs.location_scale_pair)(null, alternative)
    return FamilyComparison.of(problem, samples, dict(keywords))


def compare_families(
    x: Any,
    null: Any,
    alternative: Any = None,
    *others: Any,
    censored: Any = None,
    event: Any = None,
    data: Any = None,
    **keywords: Any,
) -> Any:
    """Which family of distributions do the data follow? Every parameter is unknown (docs/families.md).

    Args:
        x: the values, or a column's name.
        null, alternative, others: two or more families of one kind, or a list of them. For lifetimes: "exponential",
            "gamma", "Weibull", "log-normal" and "log-logistic". For counts: "Poisson", "geometric" and "negative
            binomial". For values of either sign: "normal", "Laplace", "logistic", "Cauchy", "t4" (any df), "Gumbel"
            and "log-exponential".
        censored: true or 1 where a value is right-censored, so that the true one is larger; or a column's name.
        event: the opposite, in its place: true or 1 where a value was observed in full.
        data: a pandas or polars frame, or a dict of columns.
        keywords: `constraint=` and those of `bayes_factor`.

    Returns:
        A `Comparison` of two families, or a `FamilyTable` of more.

    >>> hours = [3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]
    >>> print(f"{ipjax.compare_families(hours, 'exponential', 'Weibull').bf10:.2f}")
    0.38
    """
    listed = isinstance(null, Iterable) and not isinstance(null, str)
    given = [*(null if listed else [null]), *[alternative] * (alternative is not None), *others]
    names = [str(family) for family in family_pairs.of_one_kind(given)]
    if len(names) < 2 or len(set(names)) < len(names) > 2:
        raise ValueError(f"give two or more different families, not {', '.join(names) or 'none'}")
    samples = _sample(data, x, censored, event)
    if len(names) == 2:
        return _compare(given[0], given[1], samples, keywords, in_table=False)

    if is_traced(samples.groups) or len(getattr(samples.groups[0], "shape", ())) > 1:
        raise ValueError("a table of families needs one data set, not a batch or a trace; compare each pair instead")
    rest = dict(zip(names, given, strict=True))
    base = next(name for name in (*_BASES, *names) if name in rest)
    null, pairs = rest.pop(base), {}
    for name, family in rest.items():
        pairs[name] = _compare(null, family, samples, keywords, in_table=True)
        pairs[name].require_single("a table of families")
    return FamilyTable.of(base, pairs)
