"""The result of an everyday test: a Bayes factor that also remembers its data, so it can describe and plot them."""

import inspect
from typing import Any, Self

import numpy as np

from ipjax import inference, posteriors
from ipjax.core.problem import Problem
from ipjax.data import Summary
from ipjax.everyday.samples import Samples, as_data
from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array
from ipjax.priors import integral_priors
from ipjax.results import Result


class Comparison(Result):
    problem: Problem
    groups: list[Any]  # the samples analysed; for paired data, the differences
    sequence: Array | None  # the group of each observation, in the table's order
    shift: Array  # subtracted from the first of two groups, for a null difference other than zero
    dropped: Array  # missing values, or pairs with one
    magnitude: Array  # of the values that paired differences came from, which sets their rounding
    labels: tuple[str, ...] = field(static=True)
    paired: bool = field(static=True)
    chosen_box: bool = field(static=True)  # False if the constraint is the default

    shared_fields = (
        *Result.shared_fields,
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

    @classmethod
    def of(cls, problem: Problem, samples: Samples, keywords: dict[str, Any], shift: Array = 0.0, **own: Any) -> Self:
        """`keywords` are `constraint=` and those of `bayes_factor`; `own` are a subclass's fields."""
        constraint = keywords.pop("constraint", None)
        if inspect.isfunction(constraint):  # of the default set, for a caller that has not seen the data
            constraint = constraint(problem.complete(None, problem.observe(as_data(samples.groups))))
        result = inference.bayes_factor(problem, as_data(samples.groups), constraint, **keywords)
        chosen = constraint is not None
        return cls(**vars(result), **vars(samples), problem=problem, shift=shift, chosen_box=chosen, **own)

    @property
    def data(self) -> Any:
        """As `bayes_factor` takes them, with `problem` and `constraint`."""
        return as_data(self.groups)

    @property
    def _one_data_set(self) -> bool:
        shapes = [
            np.shape(g.n + g.mean + (0 if g.sd is None else g.sd)) if isinstance(g, Summary) else g.shape[:-1]
            for g in self.groups
        ]
        return not self.shape and not any(shapes) and not self.problem.shape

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

    def posterior(self) -> posteriors.Posterior:
        """Weighted draws of the alternative's parameters, under its integral prior."""
        self.require_single("a posterior")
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
        priors = integral_priors(self.problem, self.constraint, key=self.key_data, target_se=0.01)
        return self.unshifted(priors.draws(count).alternative)

    def unshifted(self, parameters: dict[str, Array]) -> dict[str, Array]:
        """Draws for the first group as the user gave it."""
        return parameters | {"mu1": parameters["mu1"] + self.shift} if np.any(self.shift) else parameters

    def effects(self, level: float = 0.95) -> dict[str, posteriors.Interval]:
        """Each effect's posterior mean and credible interval, if the alternative is true."""
        if not self.problem.has_effect:
            return {}
        posterior = self.posterior()
        return {name: posterior.summary(values, level) for name, values in self.effects_of(posterior.draws).items()}

    def _described_effects(self) -> dict[str, posteriors.Interval]:
        return self.effects() if self._one_data_set and self.reliable else {}

    def columns(self) -> dict[str, Array]:
        return super().columns() | {"dropped": np.broadcast_to(self.dropped, self.shape)}

    def to_dict(self) -> dict[str, Any]:
        effects = {name: interval._asdict() for name, interval in self._described_effects().items()}
        return super().to_dict() | {"groups": list(self.labels), "paired": self.paired, "effects": effects}

    def sample_lines(self) -> list[tuple[str, str]]:
        text = "a batch" if self.shape else f"n = {self.n:.0f}" + " pairs" * self.paired
        if len(self.groups) > 1 and self._one_data_set:
            sizes = (group.n if isinstance(group, Summary) else len(group) for group in self.groups)
            text += " in groups " + ", ".join(
                f"{label} ({size:.0f})" for label, size in zip(self.labels, sizes, strict=True)
            )
        if self.dropped:
            what = ("incomplete pair" if self.paired else "missing value") + "s" * int(self.dropped != 1)
            text += f"; {self.dropped} {what} dropped"
        return [("Data", text)]

    def findings(self) -> list[tuple[str, str]]:
        effects = [("Effect under H1", f"{name}: {interval}") for name, interval in self._described_effects().items()]
        return [*super().findings(), *effects]


class VarianceComparison(Comparison):
    """Of two groups' variances."""

    def effects_of(self, parameters: dict[str, Array]) -> dict[str, Array]:
        return {
            "standard deviation of {} over that of {}".format(*self.labels): parameters["sigma1"] / parameters["sigma2"]
        }

    @property
    def null_effect(self) -> float:
        return 1.0
