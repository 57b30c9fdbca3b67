"""True parameters from an effect size, and data sets simulated under them."""

from typing import Any, NamedTuple

import numpy as np

from ipjax.core.problem import Problem
from ipjax.core.vectorised import VectorisedModel
from ipjax.data import Summary
from ipjax.models.exponential import ExponentialModel
from ipjax.models.interval import IntervalNormalModel
from ipjax.models.linear.reduced import ReducedModel
from ipjax.models.location_scale import LocationScaleModel
from ipjax.models.normal import NormalModel
from ipjax.models.sided import SidedNormalModel
from ipjax.numerics.tracing import precisely

_MOST_RAW_VALUES = 10**8


class Truth(NamedTuple):
    model: VectorisedModel
    locs: np.ndarray  # one for each group
    scale: float
    is_null: bool

    @staticmethod
    def of(problem: Problem, effect: np.ndarray) -> "Truth":
        model, prior_shape = problem.pair.alternative, problem.pair.prior_shape
        groups, unit = getattr(model, "groups", 1), 1.0 if problem.unit is None else problem.unit
        if (
            problem.shape
            or not problem.has_effect
            or isinstance(model, ReducedModel | IntervalNormalModel)
            or not isinstance(model, NormalModel | ExponentialModel | LocationScaleModel)
        ):
            raise ValueError("this problem has no single effect size; simulate the data sets and pass them as a batch")
        if groups == 2 and not effect.ndim:
            effect = np.array([effect, 0])
        if effect.shape != ((groups,) if groups > 1 else ()):
            raise ValueError(f"effect must be {f'a list of {groups} group means' if groups > 1 else 'one number'}")
        if prior_shape is not None and prior_shape.bounded:
            if effect <= 0:
                raise ValueError("effect must be positive: it is the true value over the boundary")
            return Truth(model, np.zeros(1), float(effect * unit), bool(effect <= 1))
        contrast = effect[0] - effect[1] if groups == 2 else np.ptp(effect) if groups > 2 else effect
        # An effect on the wrong side of a one-sided test lies nearer to the null.
        is_null = contrast * model.side <= 0 if isinstance(model, SidedNormalModel) else contrast == 0
        return Truth(
            model,
            np.ravel(effect * unit + (0 if problem.center is None else problem.center)),
            float(unit),
            bool(is_null),
        )

    def simulate(self, generator: np.random.Generator, n: int, count: int) -> Any:
        """A batch of data sets, as summaries where those are sufficient."""
        model = self.model
        if isinstance(model, ExponentialModel):
            return Summary(n, generator.gamma(n, self.scale / n, count))
        if isinstance(model, LocationScaleModel) and not model.mean_suffices:
            if n * count > _MOST_RAW_VALUES:
                raise ValueError(f"n times simulations may be at most {_MOST_RAW_VALUES:.0e} for this problem")
            return self.locs[0] + self.scale * precisely(
                model.family.quantile, generator.uniform(2**-53, 1, (count, n))
            )

        def one(loc: float) -> Summary:
            variance = generator.gamma((n - 1) / 2, 2 / max(n - 1, 1), count)
            return Summary(n, generator.normal(loc, self.scale / n**0.5, count), self.scale * variance**0.5)

        return [one(loc) for loc in self.locs] if len(self.locs) > 1 else one(self.locs[0])
