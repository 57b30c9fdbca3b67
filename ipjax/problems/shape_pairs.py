"""Pairs of families for lifetimes or for counts, whose priors are solved for. This goes beyond the papers."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from ipjax import data as checked
from ipjax.core.constraint import Constraint, Frame, as_constraint
from ipjax.core.pair import Pair
from ipjax.core.problem import Solution, SolvedProblem
from ipjax.core.values import MOST_RAW_OBSERVATIONS, Data, Observed, Sample
from ipjax.core.vectorised import VectorisedModel
from ipjax.models.censoring import values_and_events
from ipjax.models.shapes.family import Reduced, ShapeFamily
from ipjax.models.shapes.priors import log_priors
from ipjax.models.shapes.quadrature import Masses, about_peak
from ipjax.numerics.modules import field
from ipjax.numerics.tracing import Array, is_traced, namespace
from ipjax.wording import Wording

_STEPS = 0.4, 0.3, 0.2, 0.15, 0.1, 0.075, 0.05  # of every rule and lattice
_DRAWS = 16, 2048


class ShapeModel(VectorisedModel):
    """It reads the data. Its chain exists only on the lattice of `models.shapes.priors`, so it draws nothing."""

    family: ShapeFamily = field(static=True)

    def _refuse_chain(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            f"the priors of the {self.family} family are solved for, and it has no chain to run; "
            "leave out chains=, steps= and estimator="
        )

    start = posterior = log_likelihood = parameters = _refuse_chain
    posterior_noise = 1

    @property
    def on_logs(self) -> bool:
        return self.family.on_logs

    def observe(self, raw: Any) -> Observed:
        """The sample's weights are 1 for values observed in full."""
        values, events = values_and_events(raw)
        if not 2 <= (n := values.shape[-1]) <= MOST_RAW_OBSERVATIONS:
            raise ValueError(f"at least two observations are needed, and at most {MOST_RAW_OBSERVATIONS:,}, not {n:,}")
        self.family.check(values, events)
        spread, sample = checked.spread_of(values), Sample(*namespace(values, events).broadcast_arrays(values, events))
        return Observed(Frame(spread.mean, spread.rms), Data(np.full(1, float(n)), np.zeros(1), sample), spread)


class ShapeProblem(SolvedProblem):
    """Both families have the same flat prior on the log of their scale or mean, and integral priors on their shapes."""

    @classmethod
    def of(cls, null: ShapeFamily, alternative: ShapeFamily, wording: Wording) -> "ShapeProblem":
        return cls(Pair(ShapeModel(2, null), ShapeModel(2, alternative)), wording, "nothing", has_effect=False)

    @property
    def families(self) -> list[ShapeFamily]:
        return [model.family for model in self.pair.having(ShapeModel)]

    def complete(self, constraint: Constraint | None, observed: Observed | None) -> Constraint:
        if constraint is not None and as_constraint(constraint).bounded:
            raise ValueError("the priors of {} against {} need no set, and take none".format(*self.families))
        return super().complete(constraint, observed)

    def _posteriors(self, values: np.ndarray, events: np.ndarray, step: float) -> tuple[Reduced, list[Masses]]:
        data = self.families[0].reduce(values, events, step)
        priors = log_priors(*self.families, data.design, step)
        return data, [family.posterior(data, prior, step) for family, prior in zip(self.families, priors, strict=True)]

    def _refined(self, values: np.ndarray, events: np.ndarray, tolerance: float) -> tuple[float, float]:
        """The error is the range of the last three answers, as two rules can agree by chance."""
        answers = [np.nan, np.nan]
        for step in _STEPS:
            null, alternative = (masses.log_total.item() for masses in self._posteriors(values, events, step)[1])
            answers.append(alternative - null)
            if (error := np.ptp(answers[-3:])) <= tolerance:
                break
        return answers[-1], error + 1e-9 + 1e-14 * (abs(null) + abs(alternative))  # with the rounding

    def _rows(self, values: Array, events: Array, tolerance: float) -> np.ndarray:
        """log BF10 and its error, along a last axis."""
        values, events = np.asarray(values, float), np.asarray(events, bool)
        found = np.full((*values.shape[:-1], 2), np.nan)
        for row in np.ndindex(values.shape[:-1]):
            try:
                self.families[0].check(checked.as_values(values[row]), events[row])
            except ValueError:  # `observe` has noted the row's fault
                continue
            with np.errstate(all="ignore"):
                found[row] = self._refined(values[row], events[row], tolerance / 2)
        return found

    def solve(self, observed: Observed, constraint: Constraint, tolerance: float, slope: bool) -> Solution:
        """The rules adapt to each data set and need float64, so a trace calls back to the host."""
        assert observed.data.sample is not None
        if not is_traced(observed.data.sample):
            return Solution(*np.moveaxis(self._rows(*observed.data.sample, tolerance), -1, 0))

        @jax.custom_jvp
        def on_host(values: Array, events: Array) -> Array:
            like = jax.ShapeDtypeStruct((*values.shape[:-1], 2), values.dtype)
            return jax.pure_callback(
                lambda *sample: self._rows(sample[0], sample[1], tolerance).astype(like.dtype),
                like,
                values,
                events,
                vmap_method="broadcast_all",
            )

        @on_host.defjvp
        def refuse(*_: Any) -> NoReturn:
            raise ValueError("the Bayes factor of {} against {} has no derivative in the data".format(*self.families))

        log_bf10, error = jnp.moveaxis(on_host(*map(jnp.asarray, observed.data.sample)), -1, 0)
        return Solution(log_bf10, error + jnp.finfo(error.dtype).eps * abs(log_bf10))

    def solved_posterior(
        self, observed: Observed, constraint: Constraint, key: Array
    ) -> tuple[dict[str, Array], Array]:
        assert observed.data.sample is not None
        generator, family = np.random.default_rng(np.asarray(key)), self.families[1]
        with np.errstate(all="ignore"):
            data, (_, masses) = self._posteriors(*observed.data.sample, step=0.1)
            picks, shapes = masses.draw(generator, np.zeros(_DRAWS, int))
            other = family.other_parameter(generator, data, masses.nodes[0], picks, shapes)
        return (family.named_shape(shapes) if family.fixed_shape is None else {}) | other, np.zeros(_DRAWS)

    def prior_quantiles(self, observed: Observed, count: int) -> dict[str, Array]:
        """Evenly spaced ones of the alternative's shape, by name, if its prior is proper. No other prior is."""
        null, alternative = self.families
        if null.fixed_shape is None or alternative.fixed_shape is not None:
            return {}
        assert observed.data.sample is not None
        with np.errstate(all="ignore"):
            _, log_prior = log_priors(null, alternative, null.reduce(*observed.data.sample, 0.2).design, 0.2)
            masses = about_peak(lambda shapes: log_prior(shapes[0])[None], np.zeros(1), np.ones(1), 0.01)
        order = masses.nodes[0].argsort()
        shares = np.exp(masses.log_mass[0, order] - masses.log_total)
        levels = (np.arange(count) + 0.5) / count
        return alternative.named_shape(np.interp(levels, shares.cumsum() - shares / 2, masses.nodes[0, order]))
