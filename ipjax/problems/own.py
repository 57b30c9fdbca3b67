"""Problems from users' own models."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ipjax import data as checked
from ipjax.constraints import Box
from ipjax.core.constraint import Constraint
from ipjax.core.model import Model
from ipjax.core.pair import Pair
from ipjax.core.problem import Problem
from ipjax.core.transition import noise_sizes, transition
from ipjax.core.values import Observed, Theta
from ipjax.models.own.base import OwnModel
from ipjax.models.own.covariates import matched, with_covariates
from ipjax.models.own.default_sets import confining_set
from ipjax.models.own.functions import FunctionModel, as_own_model
from ipjax.models.own.standard import StandardModel
from ipjax.numerics import noise
from ipjax.numerics.modules import field, replace
from ipjax.numerics.tracing import Array, as_finite, is_traced, namespace, precisely
from ipjax.wording import Wording, literal

_LANES, _NUDGE = 8192, 0.005


class OwnProblem(Problem):
    on_logs: bool = field(static=True, default=False)

    def observe(self, raw: Any) -> Observed:
        if self.on_logs:
            raw = checked.as_values(raw)
            checked.refuse((raw <= 0).any(-1), "this problem takes logs, so it needs positive data")
            raw = namespace(raw).log(raw)
        return super().observe(raw)

    def complete(self, constraint: Constraint | None, observed: Observed | None) -> Constraint:
        if constraint is None and observed is not None and self.has_default_box:
            spread = observed.spread
            checked.refuse(checked.is_constant(spread.rms, abs(spread.mean)), "the data are constant, so pass a Box")
            constraint = confining_set(self.pair, observed) if self.center is None else None
        completed = super().complete(constraint, observed)
        for model in self.pair.having(OwnModel):
            model.check_set(completed)
        return completed

    def jumps(self, constraint: Constraint, observed: Observed, in_center: bool) -> str | None:
        models = self.pair.null, self.pair.alternative
        if any(getattr(model, "discrete", False) for model in models):
            return "the data are discrete, so the Bayes factor changes with b in steps; sweep b to see them"
        if any(isinstance(model, FunctionModel) for model in models):
            # Any box that the chain feels will show a jump, and under a trace the caller's is not at hand.
            box = Box(1.0, 0.0)
            if not is_traced(observed, self):
                mean, rms = np.ravel(observed.spread.mean)[0], np.ravel(observed.spread.rms)[0]
                box = Box(3 * rms or 1.0, mean)
            if precisely(_has_jumps, self.pair, box):
                return (
                    "a model's draws jump as the box changes, as with rejection sampling or discrete values; "
                    "draw with box.sample or an inverse CDF, or sweep b"
                )
        return super().jumps(constraint, observed, in_center)


@jax.jit
def _has_jumps(pair: Pair, box: Box) -> Array:
    """Whether a small change of b moves some training samples far more than their derivatives say, or moves none."""
    u = noise.from_key(jax.random.key(0), 6 * sum(noise_sizes(pair)), jnp.zeros(_LANES)).reshape(6, -1, _LANES)

    def samples(b: Array) -> Array:
        def move(theta: Theta, u: Array) -> tuple[Theta, Array]:
            step = transition(pair, replace(box, b=b), theta, u)
            return step.theta0, step.x_back

        return jax.lax.scan(move, pair.null.start(jnp.linspace(-1, 1, _LANES), jnp.zeros(_LANES), box), u)[1]

    along = functools.partial(jax.jvp, samples, tangents=(box.b,))
    (before, after), slopes = jax.vmap(lambda b: along(primals=(b,)))(box.b * jnp.array([1, 1 + _NUDGE]))
    unexplained = jnp.abs(after - before) > 0.02 * box.b + 10 * _NUDGE * jnp.abs(slopes).max(0)
    return (unexplained.any((0, 1)).sum() > 8) | ~(jnp.abs(slopes) > 0).any()


def _slides_to_zero(models: list[OwnModel]) -> bool:
    """Two scale models, or two location-scale models, are not confined by a box."""
    if not all(isinstance(model, StandardModel) and model.unrestricted and "scale" in model.names for model in models):
        return False
    return len({model.fixed for model in models}) == 1  # type: ignore[attr-defined]


def pair(
    null: Model | OwnModel,
    alternative: Model | OwnModel,
    *,
    center: Any = None,
    size: int | None = None,
    on_logs: bool = False,
    names: tuple[str, str] = ("the null model", "the alternative model"),
) -> Problem:
    """Compare two models of your own, in any mix: each is a `Model`, or from one of the `model_from_` functions.

    Args:
        null, alternative: the two models.
        center: a location that the null fixes, on which the default box is then centred. A family's is found.
        size: of a training sample; by default, the least that both models need.
        on_logs: the models describe the logs of the data, and the constraint is on the log scale too.
        names: the two hypotheses in words.

    >>> null, alternative = ipjax.model_from_family("t4", location=0), ipjax.model_from_family("t4")
    >>> problem = ipjax.problems.pair(null, alternative, names=("the location is 0", "it is not"))
    """
    null, alternative = (as_own_model(with_covariates(model)) for model in (null, alternative))
    least = max(null.size, alternative.size)
    if size is not None and not (isinstance(size, int) and size >= least):
        raise ValueError(f"a training sample of size {size!r} is too small for a proper posterior: it needs {least}")
    models = matched(null, alternative, size) or [model.resized(size or least) for model in (null, alternative)]
    if len({getattr(model, "discrete", False) for model in models if not isinstance(model, FunctionModel)}) > 1:
        raise ValueError("a discrete model cannot be compared with a continuous one")
    if center is None and isinstance(null, StandardModel):
        center = null.fixed[0]
    first, second = (literal(str(name)) for name in names)
    return OwnProblem(
        Pair(models[0], models[1], standardised=False),
        Wording(first, second, "your own models" + ", for the logs of the data" * on_logs),
        needs="spread" if _slides_to_zero(models) else "box",
        center=None if center is None else as_finite(center, "center"),
        has_effect=False,
        on_logs=bool(on_logs),
    )
