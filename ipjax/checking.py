"""Tests of a user's model against itself.

A sampler agrees with a density p if, for a shift δ, the flow of a Metropolis move from each region to its shifted copy
equals the flow back. That needs no normalising constant and no derivative, and its terms are bounded.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.constraints import Box
from ipjax.constraints.mapped_box import MappedBox
from ipjax.core.constraint import Constraint, as_constraint
from ipjax.core.covariates import DESIGN_NOISE
from ipjax.core.model import Model
from ipjax.core.problem import Problem
from ipjax.models.own.base import OwnModel
from ipjax.models.own.covariates import CovariateModel, with_covariates
from ipjax.models.own.densities import DensityModel
from ipjax.models.own.functions import MarginalFunctionModel, as_own_model
from ipjax.models.own.gridded import GriddedModel
from ipjax.numerics import noise
from ipjax.numerics.forks import refuse_forked_process
from ipjax.numerics.modules import replace
from ipjax.numerics.tracing import Array, is_traced
from ipjax.options import key_data
from ipjax.progress import showing_progress

_SIGMAS = 5.5  # a correct model fails by chance less than once in 100,000 checks
_SAMPLES = 3
_LARGEST_LOG_TOTAL = 0.05  # it allows for the quadrature of a density with a jump


class ModelError(ValueError):
    """A model failed `check_model`. The message has a line for each mistake.

    >>> issubclass(ipjax.ModelError, ValueError)
    True
    """


def _imbalance(draws: np.ndarray, log_density: Callable[[Array], Array], step: float | None = None) -> float:
    """The largest standardised difference between a flow and its reverse."""
    here, worst = log_density(draws), 0.0
    quartiles = np.quantile(draws, [0.25, 0.5, 0.75], axis=1)
    for row, width in enumerate(quartiles[2] - quartiles[0]):
        shift = np.eye(len(draws))[row, :, None] * (step or width / 2)
        up, down = (np.nan_to_num(np.exp(np.minimum(log_density(draws + s) - here, 0))) for s in (shift, -shift))
        for cut in (*quartiles[:, :, None], np.inf):
            terms = up * (draws <= cut) - down * (draws - shift <= cut)
            worst = max(worst, (np.abs(terms.mean(1)) / (terms.std(1) / len(up) ** 0.5 + 1e-4)).max())
    return worst


def _faults(model: OwnModel, box: Constraint, key: Array, count: int) -> Iterator[str]:
    sample, posterior = jax.jit(type(model).sample), jax.jit(type(model).sample_posterior)
    log_density = jax.jit(lambda x, values: model.log_density(x, model.theta(values), None))
    ends = box.center - box.b, box.center + box.b
    low, high = map(float, model.limits(box) if isinstance(model, GriddedModel) else ends)
    slack = 1e-9 * (high - low)
    small = f"; a training sample of {model.size} may be too small for a proper posterior"
    start = jax.jit(model.start)(jnp.linspace(-0.5, 0.5, _SAMPLES), jnp.zeros(_SAMPLES), box)

    for index, keys in enumerate(jax.random.split(key, (_SAMPLES, 2))):
        theta = jax.tree.map(lambda leaf, index=index: jnp.repeat(leaf[..., index, None], count, -1), start)
        x, values = np.asarray(sample(model, keys[0], theta, box)), model.values(theta)
        whole = (x % 1 == 0).all()
        if not np.isfinite(x).all():
            yield "the simulated training samples are not finite" + small * isinstance(model, GriddedModel)
            return
        if (outside := ((x < low - slack) | (x > high + slack)).mean()) > 0:
            yield f"draws fall outside the constraint ({outside:.2%} of the values): they must be truncated to the box"
        elif not whole and ((x <= low) | (x >= high)).mean() > 1e-3:
            yield "draws pile up on the box's edge: they must be truncated to it, not clipped"
        else:

            def inside(at: Array, values: Array = values) -> Array:
                return np.where(((low <= at) & (at <= high)).all(0), log_density(at, values), -np.inf)

            if _imbalance(x, inside, 1 if whole else None) > _SIGMAS:
                yield "the simulated samples disagree with the likelihood, or a CDF or quantile with its density"
        if not model.names:
            continue

        given = np.repeat(x[:, :1], count, 1)
        drawn = np.asarray(model.values(posterior(model, keys[1], given)))
        if not np.isfinite(drawn).all() or (np.ptp(drawn, axis=1) == 0).any():
            yield "the posterior's draws are not finite, or never vary" + small
        elif isinstance(model, GriddedModel) and jax.jit(model.is_improper)(given[:, :1]):
            yield "the posterior's density does not fall away" + small
        elif model.log_prior(drawn[:, :1]) is not None:
            log_posterior = jax.jit(lambda at, given: log_density(given, at) + model.log_prior(at))
            if _imbalance(drawn, lambda at, given=given, at_=log_posterior: np.asarray(at_(at, given))) > _SIGMAS:  # type: ignore[misc]
                yield "the posterior sampler disagrees with the likelihood and the prior" + small * (
                    model.size < len(model.names)
                )
        if isinstance(model, DensityModel) and np.isfinite(drawn).all():
            log_total = jax.jit(DensityModel.log_total)(model, np.median(drawn, 1), x[0, 0])
            if abs(log_total) > _LARGEST_LOG_TOTAL:
                yield "the density does not integrate to 1: it needs its constant, any Jacobian, and the right support"
        if isinstance(model, MarginalFunctionModel) and np.isfinite(drawn).all():
            # The density of a second sample given the first is the posterior mean of its likelihood.
            predictive = model.log_marginal(np.concatenate([x[:, :1], x[:, 1:2]]), None) - model.log_marginal(
                x[:, :1], None
            )
            ratios = np.exp(log_density(np.repeat(x[:, 1:2], count, 1), drawn) - predictive)
            if not abs(ratios.mean() - 1) <= _SIGMAS * ratios.std() / count**0.5 + 0.01:
                yield "log_marginal disagrees with the likelihood and the posterior sampler"


def _is_normalised(draws: np.ndarray, log_density: Callable[[Array], Array], key: Array) -> bool:
    """Whether the density's integral over an ellipsoid is the share of the draws that lie in it."""
    (size, count), center = draws.shape, np.median(draws, 1, keepdims=True)
    distances = (abs(draws - center) / np.median(abs(draws - center), 1, keepdims=True)).max(0)
    root = np.linalg.cholesky(np.atleast_2d(np.cov(draws[:, distances <= np.quantile(distances, 0.9)])))
    root = root * np.quantile(np.linalg.norm(np.linalg.solve(root, draws - center), axis=0), 0.25)
    z = np.asarray(jax.random.normal(key, (size + 2, count)))  # less two coordinates, a sphere's point fills a ball
    log_volume = np.log(np.diag(root)).sum() + size / 2 * math.log(math.pi) - math.lgamma(size / 2 + 1)
    ratios = 4 * np.nan_to_num(np.exp(log_density(center + root @ (z / np.linalg.norm(z, axis=0))[:size]) + log_volume))
    return bool(abs(ratios.mean() - 1) <= _SIGMAS * ((ratios.var() + 3) / count) ** 0.5)


def _faults_at_rows(model: CovariateModel, box: Constraint, key: Array, count: int) -> Iterator[str]:
    """At one design that the model draws. `log_posterior` is tested there against the sampler."""
    keys = jax.random.split(key, 5)
    rows = np.asarray(jax.jit(type(model).draw_design)(model, noise.from_key(keys[0], DESIGN_NOISE, jnp.zeros(1))))
    plain = model.at_rows(rows[:, 0])
    yield from (faults := list(_faults(plain, box, keys[1], count)))
    if model.density is None or not model.names or faults:
        return
    theta = plain.start(jnp.zeros(count), None, box)
    x = np.repeat(jax.jit(type(plain).sample)(plain, keys[2], theta, box)[:, :1], count, 1)
    drawn = np.asarray(jax.jit(type(plain).sample_posterior)(plain, keys[3], x).loc)
    compiled = jax.jit(type(model).log_posterior)

    def log_posterior(at: Array) -> np.ndarray:
        return np.asarray(compiled(model, at, x, np.repeat(rows, count, 1)))

    if _imbalance(drawn, log_posterior) > _SIGMAS:
        yield "the posterior sampler disagrees with log_posterior"
    elif not _is_normalised(drawn, log_posterior, keys[4]):
        yield "log_posterior does not integrate to 1: it needs its constant, and the Jacobian of any change of variable"


def check_model(model: Model | OwnModel | Problem, box: Constraint, *, key: Any = None) -> str:
    """Test one of your own models, or both models of a pair, in a box like the one that you will use.

    Args:
        model: a model, or a problem from `problems.pair`.
        box: one set, without a batch. For another shape, the model is tested in the box that holds it.
        key: a JAX key or an integer seed. The default is fixed.

    Returns:
        A sentence on what was checked. Mistakes raise `ModelError`, which names each.

    >>> print(ipjax.check_model(ipjax.model_from_family("normal", scale=1), ipjax.Box(5.0)))
    No mistake was found in the shapes, the truncated draws or the posterior.
    """
    refuse_forked_process()
    models: dict[str, Any] = {"the model": model}
    center = 0.0
    if isinstance(model, Problem):
        models, center = {"the null": model.pair.null, "the alternative": model.pair.alternative}, model.center or 0.0
    if not as_constraint(box).bounded or box.shape or is_traced(box):
        raise TypeError("check_model needs one concrete Box")
    box, faults, notes = box if box.center is not None else replace(box, center=np.float64(center)), [], []
    for name, given in models.items():
        one = as_own_model(with_covariates(given)).as_of_now(None)
        one.check_set(box)
        plain = replace(box, floor=None) if isinstance(box, MappedBox) else Box(box.half_width(one.size), box.center)
        with jax.enable_x64(), np.errstate(all="ignore"), showing_progress() as progress:
            progress(f"checking {name}", 0)
            count = 20_000 if one.nanoseconds < 2000 else 4000
            check: Callable = _faults_at_rows if isinstance(one, CovariateModel) else _faults
            found = check(one, plain, jax.random.wrap_key_data(key_data(key), impl="threefry2x32"), count)
            faults += [f"{name}: {fault}" for fault in dict.fromkeys(found)]
            if one.names and not one.has_posterior_density:
                notes.append(f"; the posterior sampler of {name} was not tested, because it has no log_prior")
    if faults:
        raise ModelError("\n".join(faults))
    return "No mistake was found in the shapes, the truncated draws or the posterior" + "".join(notes) + "."
