"""The result of an everyday test: a Bayes factor that also remembers its data, so it can describe and plot them."""

import collections
import inspect
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import numpy as np

from ipjax import inference, posteriors
from ipjax.announcements import announce
from ipjax.core.problem import Problem, SolvedProblem
from ipjax.data import Faults, Summary
from ipjax.everyday.named_rows import NamedRows
from ipjax.everyday.samples import Ragged, Samples, as_data, sample_size
from ipjax.numerics.modules import field, replace
from ipjax.numerics.tracing import Array, namespace
from ipjax.options import Options
from ipjax.posteriors import Interval, Posterior
from ipjax.priors import IntegralPriors, integral_priors
from ipjax.results import Result
from ipjax.set_lists import for_each_set

if TYPE_CHECKING:
    import pandas as pd

_MOST_IN_FULL = 16  # rows of a batch that each get a whole posterior
_ROWS_AT_ONCE = 512
_MOST_IN_SENTENCE = 4  # effects


class Comparison(NamedRows):
    """What `ttest` and the other named tests return: a `Result` with effects, which `ipjax.plots` can draw.

    Attributes:
        problem, data: as `bayes_factor` takes them.
        labels: of the groups.
        dropped: the count of missing values, or of pairs with one.
        names: of a wide table's columns. A name is an index too.

    >>> result = ipjax.ttest({"left": [0.9, 1.7, None, 2.2, 1.1], "right": [-1.1, 0.9, 0.4, -0.2, 1.3]})
    >>> result.names, result.dropped.tolist(), float(result["left"].n)
    (('left', 'right'), [1, 0], 4.0)
    """

    problem: Problem
    groups: list[Any]  # the samples analysed; for paired data, the differences
    sequence: Array | None  # the group of each observation, in the table's order
    shift: Array  # subtracted from the first of two groups, for a null difference other than zero
    dropped: Array
    magnitude: Array  # of the values that paired differences came from, which sets their rounding
    labels: tuple[str, ...] = field(static=True)
    paired: bool = field(static=True)
    chosen_box: bool = field(static=True)  # False if the constraint is the default

    shared_fields = (
        *NamedRows.shared_fields,
        "problem",
        "groups",
        "sequence",
        "shift",
        "dropped",
        "magnitude",
        "labels",
        "paired",
        "chosen_box",
    )
    sample_fields: ClassVar[tuple[str, ...]] = ("groups",)  # those that hold samples, which an index picks from
    condition: ClassVar[str] = "under H1"  # of the effects

    @classmethod
    def of(cls, problem: Problem, samples: Samples, keywords: dict[str, Any], shift: Array = 0.0, **own: Any) -> Self:
        """`keywords` are `constraint=` and those of `bayes_factor`; `own` are a subclass's fields."""
        constraint, data, fields = keywords.pop("constraint", None), as_data(samples.groups), dict(vars(samples))
        if inspect.isfunction(constraint):  # of the default set, for a caller that has not seen the data
            constraint = constraint(default_set(problem, data))

        def estimate(one: Any, keywords: dict[str, Any]) -> Result:
            return inference.solve(inference.Request(problem, data, one, Options.of(keywords)))[0]

        result = _with_causes(for_each_set(estimate, constraint, keywords), fields.pop("causes"))
        fields["place"] = np.broadcast_to(np.arange(len(samples.names)), result.shape) if samples.names else None
        chosen = constraint is not None
        return announce(cls(**vars(result), **fields, problem=problem, shift=shift, chosen_box=chosen, **own))

    def _rows(self, at: tuple[Array, ...]) -> Self:
        def pick(leaf: Array, own_axes: int = 0) -> Array:
            if np.ndim(leaf) <= own_axes:
                return leaf
            return namespace(leaf).broadcast_to(leaf, self.shape + leaf.shape[leaf.ndim - own_axes :])[at]

        def pick_sample(sample: Any) -> Any:
            return jax.tree.map(lambda leaf: pick(leaf, int(not isinstance(sample, Summary))), sample)

        own = {name: pick(getattr(self, name)) for name in ("shift", "dropped", "magnitude")}
        own |= {name: type(held := getattr(self, name))(map(pick_sample, held)) for name in self.sample_fields}
        if self.problem.shape:
            own["problem"] = jax.tree.map(pick, self.problem)
            own["wording"] = own["problem"].describe()
        rows = replace(super()._rows(at), **own)
        return rows if rows.shape else rows._without_missing()

    def training_samples_in_words(self) -> str:
        if self.constraint.shape and not self.chosen_box:
            return f"training samples in each test's default {self.constraint.name}"
        return super().training_samples_in_words()

    def _without_missing(self) -> Self:
        """One row of a `Ragged` batch, as a single call would hold it."""
        groups, sequence = list(self.groups), self.sequence
        for place, group in enumerate(self.groups):
            if isinstance(group, Ragged):
                missing = np.isnan(group.values)
                groups[place] = group.values[~missing]
                if sequence is not None:
                    sequence = np.delete(sequence, np.flatnonzero(sequence == place)[missing])
        return replace(self, groups=groups, sequence=sequence)

    @property
    def data(self) -> Any:
        """As `bayes_factor` takes them, with `problem` and `constraint`."""
        return as_data(self.groups)

    @property
    def _one_data_set(self) -> bool:
        return not self.shape and not self.problem.shape

    def require_single(self, purpose: str) -> None:
        if not self._one_data_set:
            raise ValueError(f"{purpose} needs one data set and one constraint set, not a batch")

    def effects_of(self, parameters: dict[str, Array]) -> dict[str, Array]:
        """The quantities of interest by name, from draws of the alternative's parameters; none for two families."""
        if len(self.groups) == 2:
            return {f"mean of {self.labels[0]} minus {self.labels[1]}": parameters["mu1"] - parameters["mu2"]}
        if len(self.groups) > 2:
            return {f"mean of {label}": parameters[f"mu{i + 1}"] for i, label in enumerate(self.labels)}
        if not self.problem.has_effect:
            return {}
        name = "sigma" if self.problem.center is None else next(iter(parameters))
        words = {"mu": "mean difference" if self.paired else "mean", "sigma": "standard deviation", "theta": "mean"}
        return {words.get(name, name): parameters[name]}

    @property
    def null_effect(self) -> float | None:
        """The value that the null gives a lone effect."""
        if not self.problem.has_effect or len(self.groups) > 2:
            return None
        return 0.0 if self.problem.value is None else float(self.problem.value)

    def null_value_of(self, parameter: str | None) -> float | None:
        """For a plot of this parameter, or of the effect."""
        return self.null_effect if parameter is None else None

    def posterior(self) -> Posterior:
        """Weighted draws of the alternative's parameters, under its integral prior.

        >>> sorted(ipjax.ttest(ipjax.Summary(15, 20.9, 37.7)).posterior().draws)
        ['mu', 'sigma']
        """
        self.require_single("a posterior")
        if self.fault:
            raise ValueError(f"this row has no posterior: {self.complaints()[0]}")
        found = posteriors.posterior(self.problem, self.data, self.constraint, key=self.key_data)
        return found._replace(draws=self.unshifted(found.draws))

    @property
    def main_parameter(self) -> str | None:
        """The parameter that a plot shows in place of the effects, if those cannot share an axis."""
        return None

    def prior_draws(self, parameter: str | None, count: int) -> dict[str, Array] | None:
        """Of the alternative's parameters, or at least of the one named; None if its prior is improper."""
        if self.problem.why_not_recurrent(self.constraint) is not None:
            return None
        return self.unshifted(self.priors().draws(count).alternative)

    def null_prior_draws(self, count: int) -> dict[str, Array] | None:
        """Of the null's parameters, if it only fixes the effect that a plot shows. A common mean is of both groups."""
        draws = self.priors().draws(count).null
        return draws | {"mu": draws["mu"] + self.shift / 2} if "mu" in draws else draws

    def priors(self) -> IntegralPriors:
        return integral_priors(self.problem, self.constraint, key=self.key_data, target_se=0.01)

    def unshifted(self, parameters: dict[str, Array]) -> dict[str, Array]:
        """Draws for the first group as the user gave it."""
        return _moved(parameters, self.shift)

    def effects(self, level: float = 0.95) -> dict[str, Interval]:
        """Each effect's posterior mean and credible interval, if the alternative is true.

        Args:
            level: the intervals' probability.

        Returns:
            An `Interval` for each effect. For a batch its fields are arrays, with NaN for a row that has no answer.

        >>> effect = ipjax.ttest(ipjax.Summary(100, 5.0, 1.0)).effects(level=0.9)["mean"]
        >>> print(f"{effect.low:.1f} to {effect.high:.1f}")
        4.8 to 5.2
        """
        return self._summaries(type(self).effects_of, level)

    @property
    def effect_size_name(self) -> str | None:
        return None

    def estimates_of(self, parameters: dict[str, Array]) -> dict[str, Array]:
        """The effects, and any other quantity that a printout shows beside them."""
        return self.effects_of(parameters)

    def _summaries(self, quantities: Callable[[Any, dict], dict[str, Array]], level: float) -> dict[str, Interval]:
        if not self.problem.has_effect:
            return {}
        if not self.shape:
            posterior = self.posterior()
            return {name: posterior.summary(draws, level) for name, draws in quantities(self, posterior.draws).items()}
        found: dict[str, np.ndarray] = collections.defaultdict(lambda: np.full((6, math.prod(self.shape)), np.nan))
        for places, rows, each in self._posteriors():
            draws = jax.tree.map(lambda *leaves: np.moveaxis(np.array(leaves), 0, -1), *(one.draws for one in each))
            for name, values in quantities(rows, draws).items():
                found[name][:, places] = np.transpose(
                    [one.summary(values[..., i], level) for i, one in enumerate(each)]
                )
        return {name: Interval(*rows.reshape(6, *self.shape))._replace(level=level) for name, rows in found.items()}

    def _posteriors(self) -> Iterator[tuple[np.ndarray, Self, list[Posterior]]]:
        """The rows that have an answer, some at a time: their flat places, the rows, and their posteriors."""
        answered = np.isfinite(np.ravel(self.log_bf10))
        if answered.sum() <= _MOST_IN_FULL or isinstance(self.problem, SolvedProblem):
            for place in np.flatnonzero(answered):
                row = self[np.unravel_index(place, self.shape)]
                yield np.array([place]), row, [row.posterior()]
            return
        sets = np.asarray(self.constraint.labels).ravel() if self._labels() else np.zeros(len(answered))
        for label in np.unique(sets[answered]):
            members = np.flatnonzero(answered & (sets == label))
            for places in np.array_split(members, -(-len(members) // _ROWS_AT_ONCE)):
                rows = self[np.unravel_index(places, self.shape)]
                each = posteriors.brief_posteriors(rows.problem, rows.data, rows.constraint, rows.key_data)
                shifts = np.broadcast_to(rows.shift, len(each))
                yield (
                    places,
                    rows,
                    [one._replace(draws=_moved(one.draws, by)) for one, by in zip(each, shifts, strict=True)],
                )

    def _described_effects(self) -> dict[str, Interval]:
        return self._summaries(type(self).estimates_of, 0.95) if self._one_data_set and self.reliable else {}

    def columns(self) -> dict[str, Array]:
        return super().columns() | {"dropped": np.broadcast_to(self.dropped, self.shape)}

    def effect_columns(self) -> dict[str, np.ndarray]:
        """Each effect's posterior mean, that mean's standard error and the 95% limits, as flat columns."""
        found = {}
        for name, interval in self._summaries(type(self).estimates_of, 0.95).items():
            found[name] = np.ravel(interval.mean)
            found |= {f"{name}, {part}": np.ravel(getattr(interval, part)) for part in ("se", "low", "high")}
        return found

    def to_frame(self, effects: bool = False) -> "pd.DataFrame":
        """A tidy table with one line for each row of the batch. A wide table's lines have a name and a complaint.

        Args:
            effects: whether to add the posterior mean, its standard error and the 95% limits of each effect.

        >>> result = ipjax.ttest({"left": [0.9, 1.7, 2.2, 1.1], "right": [-1.1, 0.9, 0.4, -0.2]})
        >>> result.to_frame(effects=True).set_index("column")["mean"].round().tolist()[0]
        1.0
        """
        import pandas as pd

        frame, added = super().to_frame(), self.effect_columns() if effects else {}
        if self.names:
            frame = frame.drop(columns=[f"dim_{len(self.shape) - 1}"], errors="ignore")
            added["complaint"] = self.complaints_by_row().ravel()
        return pd.concat([frame, pd.DataFrame(added)], axis=1)

    def to_dict(self) -> dict[str, Any]:
        effects = {name: interval._asdict() for name, interval in self._described_effects().items()}
        return super().to_dict() | {"groups": list(self.labels), "paired": self.paired, "effects": effects}

    def sample_lines(self) -> list[tuple[str, str]]:
        if self.shape:
            text = f"{len(np.unique(self.place)):,} columns" if self.names else "a batch"
        else:
            text = f"n = {self.n:.0f}" + " pairs" * self.paired
        if len(self.groups) > 1 and self._one_data_set:
            sizes = map(sample_size, self.groups)
            text += " in groups " + ", ".join(
                f"{label} ({size:.0f})" for label, size in zip(self.labels, sizes, strict=True)
            )
        if dropped := int(np.sum(self.dropped)):
            text += (
                f"; {dropped:,} {'incomplete pair' if self.paired else 'missing value'}{'s' * (dropped != 1)} dropped"
            )
        return [("Data", text)]

    def findings(self) -> list[tuple[str, str]]:
        effects = [(f"Effect {self.condition}", f"{name}: {one}") for name, one in self._described_effects().items()]
        return [*super().findings(), *effects, *self._column_lines()]

    def further_sentences(self) -> list[str]:
        effects = self._described_effects()
        if self.main_parameter is not None:  # of a regression, the coefficients that the null lacks
            effects = {f"coefficient of {name}": one for name, one in effects.items() if self.null_value_of(name) == 0}
        if len(effects) > _MOST_IN_SENTENCE:  # only what stands for them all
            effects = {name: one for name, one in effects.items() if name == self.effect_size_name}
        parts = ["the {} was {} ({})".format(name, *interval.in_words()) for name, interval in effects.items()]
        return [f"As posterior means {self.condition}, {'; '.join(parts)}."] * bool(parts)


def default_set(problem: Problem, data: Any) -> Any:
    """A batch's faulty rows are left for the test to report."""
    with Faults().collecting(), np.errstate(all="ignore"):
        return problem.complete(None, problem.observe(data))


def _with_causes(result: Result, causes: np.ndarray | None) -> Result:
    """For rows that were refused as they were read, which the models saw only as empty."""
    if causes is None:
        return result
    messages, codes = np.unique(np.append(causes, ""), return_inverse=True)
    codes = codes[:-1].reshape(causes.shape)
    fault = np.where(codes > 0, codes + len(result.faults), result.fault)
    return replace(result, fault=fault, faults=(*result.faults, *messages[1:]))


def _moved(parameters: dict[str, Array], shift: Array) -> dict[str, Array]:
    return parameters | {"mu1": parameters["mu1"] + shift} if np.any(shift) else parameters


class VarianceComparison(Comparison):
    """Of two groups' variances."""

    def effects_of(self, parameters: dict[str, Array]) -> dict[str, Array]:
        return {
            "standard deviation of {} over that of {}".format(*self.labels): parameters["sigma1"] / parameters["sigma2"]
        }

    @property
    def null_effect(self) -> float:
        return 1.0
