"""The results of tests of means, which have a standardised effect."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ipjax import problems
from ipjax.everyday.result import Comparison, default_set
from ipjax.everyday.samples import sample_size
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array
from ipjax.posteriors import Interval


class MeanComparison(Comparison):
    """What `ttest` and `anova` return."""

    @property
    def effect_size_name(self) -> str:
        return "share of variance between groups" if len(self.groups) > 2 else "standardised effect d"

    def _effect_size_of(self, parameters: dict[str, Array]) -> dict[str, Array]:
        if len(self.groups) > 2:
            sizes = [sample_size(group) for group in self.groups]
            means = [parameters[f"mu{i + 1}"] - parameters["mu1"] for i in range(len(sizes))]
            overall = sum(size * mean for size, mean in zip(sizes, means, strict=True)) / self.n
            between = sum(
                n * ((mean - overall) / parameters["sigma"]) ** 2 for n, mean in zip(sizes, means, strict=True)
            )
            return {self.effect_size_name: between / (self.n + between)}
        (effect,) = self.effects_of(parameters).values()
        if "sigma" in parameters:
            scale = parameters["sigma"]
        else:
            scale = np.hypot(parameters["sigma1"], parameters["sigma2"]) / math.sqrt(2)
        return {self.effect_size_name: (effect - (0 if self.problem.value is None else self.problem.value)) / scale}

    def estimates_of(self, parameters: dict[str, Array]) -> dict[str, Array]:
        return self.effects_of(parameters) | self._effect_size_of(parameters)

    def effect_size(self, level: float = 0.95) -> Interval:
        """The standardised effect's posterior mean and credible interval, if the alternative is true.

        For one mean or two it is Cohen's d: the mean, or the difference, less its null value, over σ. For pairs, σ is
        that of the differences; for unequal variances, √((σ₁² + σ₂²) / 2). For more groups it is η² = B / (B + σ²),
        where B is the variance of the groups' means, weighted by their sizes.

        Args:
            level: the interval's probability.

        >>> print(f"{ipjax.ttest(ipjax.Summary(1000, 5.0, 10.0)).effect_size().mean:.2f}")
        0.50
        """
        undefined = Interval(*np.full((6, *self.shape), np.nan))._replace(level=level)
        return self._summaries(MeanComparison._effect_size_of, level).get(self.effect_size_name, undefined)

    def to_dict(self) -> dict[str, Any]:
        fields = super().to_dict()
        return fields | {"effect_size": fields["effects"].pop(self.effect_size_name, None)}


class IntervalComparison(MeanComparison):
    """Of a mean, or a difference, within an interval against outside it.

    H1 rules out the very values that data within the interval point to. So the effects are those of the ordinary
    test in its default box, against 0 if the interval holds it, and otherwise against the interval's middle.
    """

    condition = "with no restriction"

    @property
    def interval(self) -> tuple[Array, Array]:
        assert self.problem.value is not None
        return self.problem.value - self.problem.unit, self.problem.value + self.problem.unit

    @property
    def null_effect(self) -> None:
        return None

    def swapped(self) -> Self:
        """For the null's posterior: a pair's integral priors do not depend on which model is called the null."""
        pair = self.problem.pair
        return replace(
            self, problem=replace(self.problem, pair=replace(pair, null=pair.alternative, alternative=pair.null))
        )

    @property
    def _no_effect(self) -> Array:
        low, high = self.interval
        return np.where((low <= 0) & (high >= 0), 0.0, np.asarray(self.problem.value))[()]

    def further_sentences(self) -> list[str]:
        found = super().further_sentences()
        return found + ["Here d was measured from the interval's middle."] * bool(found and self._no_effect)

    def _summaries(self, quantities: Callable[[Any, dict], dict[str, Array]], level: float) -> dict[str, Interval]:
        value = self._no_effect
        if len(self.groups) == 1:
            point, shift = problems.normal_mean(value), self.shift
        else:
            point, shift = replace(problems.two_sample_means(), shift=value, value=value), value
        own = {"problem": point, "shift": shift, "constraint": default_set(point, self.data)}
        return MeanComparison(**vars(self) | own)._summaries(quantities, level)
