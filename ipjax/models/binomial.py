"""Binomial regression. A training sample is one trial at each of p rows on which the design has full rank.

Each row's probability then has Jeffreys's posterior, Beta(y + 1/2, 3/2 - y), and the p of them determine the
coefficients. These are held in an orthogonal basis of the design's columns.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import linalg, special

from ipjax import data as checked
from ipjax.core.constraint import Constraint, Frame
from ipjax.core.covariates import DESIGN_NOISE, Origin, Proposal, TransitionDensity
from ipjax.core.values import BATCH, Data, Fit, Observed, Sample, Theta
from ipjax.models import weighted_sets
from ipjax.models.training_sets import Chosen, FullRankRows, Tilt, orthogonalised, total
from ipjax.numerics import noise
from ipjax.numerics.lanes import once
from ipjax.numerics.mixtures import Mixture, StudentMixture
from ipjax.numerics.modules import field, replace
from ipjax.numerics.tracing import Array, namespace, precisely
from ipjax.numerics.truncated import Truncation


class Link(NamedTuple):
    """Functions of the linear predictor η, whose probability is t."""

    probability: Callable[[Array], Array]
    logs: Callable[[Array], tuple[Array, Array]]  # of t and of 1 - t
    log_slope: Callable[[Array], Array]  # log dt/dη
    inverse: Callable[[Array, Array], Array]  # η from w, which is 1 - t where the second argument holds, and else t
    symmetric: bool

    def log_jeffreys(self, eta: Array) -> Array:
        """Of one trial: (dt/dη) / √(t (1 - t))."""
        return self.log_slope(eta) - sum(self.logs(eta)) / 2


def _logistic_logs(eta: Array) -> tuple[Array, Array]:
    rest = jnp.log(1 + jnp.exp(-jnp.minimum(abs(eta), 40)))  # log1p and subnormal numbers are slow
    return jnp.minimum(eta, 0) - rest, jnp.minimum(-eta, 0) - rest


def _normal_logs(eta: Array) -> tuple[Array, Array]:
    z = abs(eta)
    tail, series = special.erfc(z * 0.5**0.5) / 2, 1 - (1 - (3 - 15 / z**2) / z**2) / z**2
    small = jnp.where(z < 12, jnp.log(tail), jnp.log(series / z) - (z * z + math.log(2 * math.pi)) / 2)
    return jnp.where(eta < 0, small, jnp.log1p(-tail)), jnp.where(eta < 0, jnp.log1p(-tail), small)


def _hazard(eta: Array) -> Array:
    return jnp.exp(jnp.minimum(eta, 40))


LINKS = {
    "logit": Link(
        jax.nn.sigmoid,
        _logistic_logs,
        lambda eta: sum(_logistic_logs(eta)),
        lambda w, upper: jnp.where(upper, -1, 1) * jnp.log(w / (1 - w)),
        symmetric=True,
    ),
    "probit": Link(
        lambda eta: special.erfc(-eta * 0.5**0.5) / 2,
        _normal_logs,
        lambda eta: -(eta * eta + math.log(2 * math.pi)) / 2,
        lambda w, upper: jnp.where(upper, -1, 1) * special.ndtri(w),
        symmetric=True,
    ),
    "cloglog": Link(
        lambda eta: -jnp.expm1(-_hazard(eta)),
        lambda eta: (jnp.where(eta < -30, eta, jnp.log(-jnp.expm1(-_hazard(eta)))), -_hazard(eta)),
        lambda eta: jnp.minimum(eta, 40) - _hazard(eta),
        lambda w, upper: jnp.log(-jnp.where(upper, jnp.log(w), jnp.log1p(-w))),
        symmetric=False,
    ),
}

_STEPS = 2.0 ** -np.arange(-1, 5)  # the multiples of a scoring step that are tried
_TERM_NANOSECONDS = 6  # of one row's likelihood
_LEAST_UNSTEADINESS = 5
_MOST_FOLLOWED = 3 * 10**7  # products of two columns, which are held at once
_ROUNDS, _MOST_BLOCKS, _BLOCK = 5, 32, 128  # of draws, to which a proposal for separated data is fitted
_ROUND_NANOSECONDS = 10**8
_LEAST_GAIN = 6  # in the variance, for which a second, tilted design is worth drawing


class Counts(NamedTuple):
    """Data whose trials are not those from which the priors' training samples are drawn."""

    successes: Array
    trials: Array

    def check(self) -> None:
        successes, trials = self
        checked.refuse(~((trials >= 0) & (trials % 1 == 0)).all(-1), "the trials must be whole numbers, at least 0")
        too_many = trials.sum(-1) > float(checked.MOST_OBSERVATIONS)
        checked.refuse(too_many, f"there may be at most {checked.MOST_OBSERVATIONS:.0e} trials in all")
        valid = (successes >= 0) & (successes <= trials) & (successes % 1 == 0)
        checked.refuse(~valid.all(-1), "each count of successes must be a whole number from 0 to its trials")


class Covariates(NamedTuple):
    rows: FullRankRows
    trials: Array


class Mode(NamedTuple):
    """Of the likelihood with Firth's penalty, which is finite for separated data too."""

    place: Array
    root: Array  # the lower Cholesky factor of the information there
    inverse_root: Array
    outward: Array  # the scoring step of the likelihood alone, which points along any separation
    variances: Array  # of each row's η
    leverages: Array


class Nodes(NamedTuple):
    mixture: Mixture
    tilt: Tilt
    unsteadiness: Array  # the variance of η about its stratum's mean, summed over the rows by their leverages
    fitted: StudentMixture | None = None  # takes the mixture's place where designs follow β


def _theta(coefficients: Array) -> Theta:
    return Theta(coefficients, jnp.ones_like(coefficients[0]))


def _terms(logs: tuple[Array, Array], successes: Array, trials: Array) -> Array:
    return successes * logs[0] + (trials - successes) * logs[1]


class BinomialModel(TransitionDensity):
    covariates: Covariates = field(kw_only=True)
    names: tuple[str, ...] = field(static=True)
    link: str = field(static=True)
    simulated: int = field(static=True)  # the other model's training size
    design_nanoseconds: float = field(static=True)
    observations: int = field(static=True)
    strain: float = field(static=True)

    forgets_quickly = True  # half a transition passes on one bit for each coefficient, and flips it one time in four

    @property
    def sample_noise(self) -> int:
        return self.simulated

    @property
    def posterior_noise(self) -> int:
        return 3 * self.size

    @property
    def data_noise(self) -> int:
        return self.size + 1 + 2 * self.designs_follow

    @property
    def nanoseconds(self) -> float:
        return self.design_nanoseconds + self.size**3 / 4 + 30 * self.size

    @property
    def likelihood_nanoseconds(self) -> float:
        following = weighted_sets.nanoseconds(self.observations, self.size) * self.designs_follow
        return _TERM_NANOSECONDS * self.observations + following

    def float32_strain(self, largest: Array) -> Array:
        return max(self.strain, 2 * self.designs_follow)

    def needs_following(self, data: Data) -> bool:
        """Whether, for any of a flat batch, designs that follow β are worth their cost.

        Without them the variance is about exp(unsteadiness / 2) times as large. Complete separation gives an
        unsteadiness of about 2 for each column.
        """
        if self.observations * self.size**2 > _MOST_FOLLOWED:
            return False
        cost = weighted_sets.nanoseconds(self.observations, self.size) / (self.nanoseconds + self.observations / 2)
        threshold = min(max(2 * math.log(cost) + 1, _LEAST_UNSTEADINESS), 1.5 * self.size)
        return bool((cast(Nodes, self.fit(data, 0).nodes).unsteadiness > threshold).any())

    def without_covariates(self) -> Self:
        return replace(self, covariates=None, names=())  # so that other columns of the same shape compile nothing

    def start(self, loc: Array, log_scale: Array, constraint: Constraint) -> Theta:
        return _theta(2 * jnp.stack([loc, log_scale])[np.arange(self.size) % 2])

    def draw_design(self, u: Array) -> Chosen:
        return self.covariates.rows.draw(u)

    def _predictors(self, theta: Theta, design: Chosen) -> Array:
        """On axes (rows of the design, any others of theta's, lanes)."""
        chosen = jnp.expand_dims(self.covariates.rows.at(design.rows), range(2, theta.loc.ndim))
        return total([column * coefficient for column, coefficient in zip(chosen, theta.loc, strict=True)])

    def restrict(self, constraint: Constraint, theta: Theta, design: Chosen) -> Truncation:
        chances = LINKS[self.link].probability(self._predictors(theta, design))
        return Truncation(lambda u: once((u < chances).astype(u.dtype)), 0.0)

    def posterior(self, u: Array, x: Array, design: Chosen) -> Theta:
        u = u.reshape(3, self.size, -1)
        small, large = (once(noise.half_chi_squared(part, degrees)) for part, degrees in ((u[:1], 1), (u[1:], 3)))
        w = small / (small + large)  # Beta(1/2, 3/2): the probability of the outcome that was not seen
        eta = LINKS[self.link].inverse(jnp.minimum(w, 1 - jnp.finfo(w.dtype).eps), x > 0)
        square = self.covariates.rows.at(design.rows).swapaxes(0, 1)
        rows, squares = orthogonalised(jnp.concatenate([square, once(eta)[:, None]], 1), self.size)
        return _theta(
            once(total([row[:-1] * (row[-1] / (square + 1e-30)) for row, square in zip(rows, squares, strict=True)]))
        )

    def log_half_transition(self, theta: Theta, origin: Origin, design: Chosen) -> Array:
        """k = |det X| ∏ (2 / π) (a t + (1 - a)(1 - t)) (dt/dη) / √(t (1 - t)), with a the origin's probabilities."""
        link, eta = LINKS[self.link], once(self._predictors(theta, design))
        contrasts = 2 * link.probability(cast(BinomialModel, origin.model)._predictors(origin.thetas, design)) - 1
        agreement = once(contrasts * once(2 * link.probability(eta) - 1)[:, None])
        signs = (1, -1) if link.symmetric else (1,)  # such a link has a symmetric prior
        products = once(total([math.prod(1 + sign * agreement) for sign in signs])) / len(signs)
        jacobians = once(link.log_jeffreys(eta) + jnp.log(design.squares / np.pi**2) / 2)
        return once(jnp.log(total(products) / len(products)) + total(jacobians))

    def _log_ratio(self, data: Data, coefficients: Array, reference: Array | None) -> Array:
        """The log-likelihood, less that at `reference` row by row, so that float32 keeps its digits."""
        assert data.sample is not None
        arrays, link = (self.covariates.rows.basis, *data.sample), LINKS[self.link]

        def part(start: Array, length: int) -> Array:
            basis, *counts = (jax.lax.dynamic_slice_in_dim(one, start, length, -1) for one in arrays)
            base = 0 if reference is None else once(_terms(link.logs(reference @ basis), *counts))
            return (_terms(link.logs(coefficients.T @ basis), *counts) - base).sum(-1)

        blocks, rest = divmod(self.observations - 1, BATCH)  # these stay in the cache, and bound the memory
        last = part(blocks * BATCH, rest + 1)
        return jax.lax.fori_loop(0, blocks, lambda i, done: done + part(i * BATCH, BATCH), last) if blocks else last

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        return self._log_ratio(data, theta.loc, None)

    def proposal(self, data: Data, nodes: Nodes) -> Proposal:
        (mixture, tilt, _, fitted), (rows, weights) = nodes, self.covariates

        def draw_design(u: Array, own: Chosen) -> tuple[Chosen, Array]:
            def tilted() -> tuple[Chosen, Array]:
                found = rows.tilted(tilt).draw(u)
                return found, jnp.log(found.acceptance * own.tries).astype(u.dtype)

            return jax.lax.cond(tilt.log_factors.any(), tilted, lambda: (own, jnp.zeros((), u.dtype)))

        def design_for(u: Array, theta: Theta, own: Chosen) -> tuple[Chosen, Array]:
            log_factors = LINKS[self.link].log_jeffreys(theta.loc.T @ rows.basis)
            design, log_weight = rows.weighted(weights, log_factors, u)
            return design, log_weight + jnp.log(own.tries).astype(u.dtype)

        return Proposal(
            lambda u: _theta((fitted or mixture).draw(u)),
            lambda theta: (fitted or mixture).log_density(theta.loc),
            lambda theta: self._log_ratio(data, theta.loc, mixture.place),
            lambda design: total(tilt.log_factors[design.rows]),
            draw_design,
            design_for,
        )

    def observe(self, raw: Any) -> Observed:
        successes, trials = raw if isinstance(raw, Counts) else (raw, self.covariates.trials)
        successes, xp = checked.as_values(successes), namespace(raw, self)
        if (count := successes.shape[-1]) != self.observations:
            raise ValueError(
                f"the designs have {self.observations} rows, but the response has {count} along its last axis"
            )
        Counts(successes, trials).check()
        n = trials.sum(-1)
        share = successes.sum(-1) / n
        spread = checked.Spread(n, share, xp.sqrt(share * (1 - share)), 0 * share, 0 * share + 1)
        data = Data(n[..., None], np.zeros(1), Sample(successes, trials))
        return Observed(Frame(np.zeros(np.shape(share))[()], np.float64(1)), data, spread)

    def fit(self, data: Data, tolerance: float) -> Fit:
        found = precisely(functools.partial(_fits, self.link), self.covariates, data.sample)
        if not self.designs_follow:
            return found
        blocks = int(np.clip(_ROUND_NANOSECONDS / self.likelihood_nanoseconds / _BLOCK, 4, _MOST_BLOCKS))
        fitting = functools.partial(_fitted_mixtures, self.link, blocks)
        fitted = precisely(fitting, self.covariates, data.sample, found.nodes.mixture)
        return found._replace(nodes=found.nodes._replace(fitted=fitted))

    def parameters(self, theta: Theta) -> dict[str, Array]:
        coefficients = namespace(self, theta).tensordot(self.covariates.rows.to_coefficients, theta.loc, 1)
        return dict(zip(self.names, coefficients, strict=True))

    def coordinates(self, theta: Theta) -> tuple[Array, Array]:
        """A nearly singular set gives huge coefficients, so these are squashed."""
        return jnp.arctan(theta.loc[0]), jnp.arctan(theta.loc[-1] ** 2)


class EvenOdds(BinomialModel):
    """A design with no columns, so η = 0. It holds one coefficient that is always 0, and learns from no sample."""

    def start(self, loc: Array, log_scale: Array, constraint: Constraint) -> Theta:
        return _theta(jnp.zeros_like(loc)[None])

    def posterior(self, u: Array, x: Array, design: Chosen) -> Theta:
        return _theta(jnp.zeros_like(x))

    def log_half_transition(self, theta: Theta, origin: Origin, design: Chosen) -> Array:
        return jnp.zeros_like(theta.scale)

    def proposal(self, data: Data, nodes: Any) -> Proposal:
        return Proposal.at_point()

    def needs_following(self, data: Data) -> bool:
        return False

    def fit(self, data: Data, tolerance: float) -> Fit:
        assert data.sample is not None
        at_zero = _terms(precisely(LINKS[self.link].logs, np.float64(0)), *data.sample).sum(-1)
        return Fit(at_zero, 0 * at_zero, 0 * at_zero + 1)

    def parameters(self, theta: Theta) -> dict[str, Array]:
        return {}


def _mode(link: Link, basis: Array, successes: Array, trials: Array) -> Mode:
    """Fisher scoring, with half a success and half a failure added to each row in proportion to its leverage."""

    def climb(state: tuple[Array, Array, Mode, Array]) -> tuple[Array, Array, Mode, Array]:
        count, _, _, place = state
        eta = place @ basis
        (success, failure), slope = link.logs(eta), link.log_slope(eta)
        up, down = jnp.exp(slope - success), jnp.exp(slope - failure)
        weights = trials * up * down
        root = jnp.linalg.cholesky((basis * weights) @ basis.T)
        inverse = linalg.solve_triangular(root, jnp.eye(len(root), dtype=root.dtype), lower=True)
        variances = ((inverse @ basis) ** 2).sum(0)
        leverages = weights * variances
        scores = jnp.stack([successes * up - (trials - successes) * down, leverages * (up - down) / 2], 1)
        outward, inward = (inverse @ (basis @ scores)).T @ inverse
        tried = place + jnp.asarray(_STEPS, place.dtype)[:, None] * (outward + inward)
        heights = _terms(link.logs(tried @ basis), successes + leverages / 2, trials + leverages).sum(1)
        distance = ((root.T @ (outward + inward)) ** 2).sum()
        return (
            count + 1,
            distance,
            Mode(place, root, inverse, outward, variances, leverages),
            tried[jnp.argmax(heights)],
        )

    zero, by_row = jnp.zeros_like(basis[:, 0]), jnp.zeros_like(basis[0])
    start = 0, zero[0] + 1, Mode(zero, jnp.diag(zero), jnp.diag(zero), zero, by_row, by_row), zero
    return jax.lax.while_loop(lambda state: (state[0] < 100) & (state[1] > 1e-4), climb, start)[2]


def _fit(link: Link, covariates: Covariates, sample: Sample) -> Fit:
    """The proposal's constants were tuned on ordinary and separated data. They affect only the variance."""
    (rows, weights), mode = covariates, _mode(link, covariates.rows.basis, *sample)
    eta = mode.place @ rows.basis
    log_factors = link.log_jeffreys(eta) + jnp.log(mode.variances + 1e-30) / 2
    # Sets of rows with high leverage give most of the prior near the mode.
    tilt = rows.tilt(weights, jnp.exp(jnp.maximum(log_factors - log_factors.max(), -30)))
    factors = jnp.exp(tilt.log_factors)
    gain = jnp.average(factors, weights=weights * factors) ** rows.size
    tilt = tilt._replace(log_factors=tilt.log_factors * (gain > _LEAST_GAIN))
    # The variance of a typical row's η is small where the posterior is nearly normal.
    rate = jnp.clip(mode.leverages @ mode.variances / rows.size / 2, 0.02, 0.7)
    by_stratum = functools.partial(jax.ops.segment_sum, segment_ids=rows.strata_of_rows(), num_segments=rows.size)
    shared = ((by_stratum((mode.leverages * rows.basis).T) @ mode.inverse_root.T) ** 2).sum(1)
    unsteadiness = mode.leverages @ mode.variances - (shared / (by_stratum(mode.leverages) + 1e-30)).sum()
    width = 1 + jnp.clip(0.45 * (unsteadiness / rows.size - 0.3), 0, 0.5)
    mixture = Mixture(mode.place + mode.outward, mode.root / width, mode.inverse_root * width, 3 * mode.outward, rate)
    height = _terms(link.logs(mixture.place @ rows.basis), *sample).sum()
    return Fit(height, 0 * rate, 0 * rate + 1, Nodes(mixture, tilt, unsteadiness))  # type: ignore[arg-type]


@functools.partial(jax.jit, static_argnums=0)
def _fits(link: str, covariates: Covariates, samples: Sample) -> Fit:
    return jax.lax.map(lambda sample: _fit(LINKS[link], covariates, sample), samples)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fitted_mixtures(name: str, blocks: int, covariates: Covariates, samples: Sample, modes: Mixture) -> StudentMixture:
    """Fitted to the posterior under the prior Σ |det X_S| ∏ Jeffreys, which is near the integral prior."""
    link, (rows, weights) = LINKS[name], covariates

    def one(sample: Sample, mode: Mixture) -> StudentMixture:
        def block(mixture: StudentMixture, key: Array) -> tuple[Array, Array]:
            u = noise.from_key(key, DESIGN_NOISE + rows.size + 3, jnp.zeros(_BLOCK))
            coefficients = mixture.draw(u[DESIGN_NOISE:])
            eta = coefficients.T @ rows.basis
            design, log_weight = rows.weighted(weights, log_factors := link.log_jeffreys(eta), u[:DESIGN_NOISE])
            log_prior = (jnp.log(design.squares.T) / 2 + jnp.take_along_axis(log_factors, design.rows.T, 1)).sum(1)
            return coefficients.T, log_weight + log_prior + _terms(link.logs(eta), *sample).sum(1)

        def refit(mixture: StudentMixture, keys: Array) -> tuple[StudentMixture, None]:
            points, log_target = jax.lax.map(functools.partial(block, mixture), keys)
            return mixture.refitted(points.reshape(-1, rows.size).T, log_target.ravel()), None

        keys = jax.random.split(jax.random.key(0), (_ROUNDS, blocks))
        return jax.lax.scan(refit, StudentMixture.along_ray(mode), keys)[0]

    return jax.lax.map(lambda both: one(*both), (samples, modes))
