"""Binomial regression. A training sample is one trial at each of p rows on which the design has full rank.

Each row's probability then has Jeffreys's posterior, Beta(y + 1/2, 3/2 - y), and the p of them determine the
coefficients. These are held in an orthogonal basis of the design's columns.
"""

import functools
import math
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from ipjax import data as checked
from ipjax.core.constraint import Constraint, Frame
from ipjax.core.covariates import DESIGN_NOISE, Origin, Proposal, TransitionDensity
from ipjax.core.values import BATCH, Data, Fit, Observed, Sample, Theta
from ipjax.models.training_sets import Chosen, FullRankRows, Tilt
from ipjax.numerics import noise, separation, weighted_rows
from ipjax.numerics.gram_schmidt import orthogonalised
from ipjax.numerics.lanes import once, written_sum
from ipjax.numerics.links import LINKS, Link, log_terms, penalised_mode
from ipjax.numerics.mixtures import Mixture, StudentMixture
from ipjax.numerics.modules import field, replace
from ipjax.numerics.tracing import Array, namespace, precisely
from ipjax.numerics.truncated import Truncation

_TERM_NANOSECONDS = 6  # of one row's likelihood
_LEAST_GAIN = 6  # in the variance, for which a second, tilted design is worth drawing

# For data near separation.
_LEAST_PREDICTOR_VARIANCE = 5
_MOST_PRODUCTS = 3 * 10**7  # of two columns' values, which are held at once
_CANDIDATES = 8  # draws of β, of which one gets a design
_MOST_BLOCKS = 32  # of draws, in a round of fitting the proposal
_ROUND_NANOSECONDS = 10**8
# Nearly singular sets give completely separated data a posterior with a tail of thin ridges, which a run seldom meets
# and cannot weigh. So weights are capped, in multiples of their mean, and the loss joins the error. Drawing the sets
# first reaches that tail, with far more noise. It gave a loss in the log of 0.0001 with 4 columns, 0.003 with 5, and
# 0.005 to 0.02 with 6 or 8.
_LARGEST_WEIGHT, _MOST_CAPPED_COLUMNS = 2e4, 10
_LOSSES = (4, 6), (0, 0.01)  # by the number of columns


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


class Nodes(NamedTuple):
    mixture: Mixture
    tilt: Tilt
    predictor_variance: Array  # of η about its stratum's mean, summed over the rows by their leverages
    fitted: StudentMixture | None = None  # takes the mixture's place, with conditional designs
    log_cap: Array = None  # on the weights of its draws


def _theta(coefficients: Array) -> Theta:
    return Theta(coefficients, jnp.ones_like(coefficients[0]))


class BinomialModel(TransitionDensity):
    covariates: Covariates = field(kw_only=True)
    names: tuple[str, ...] = field(static=True)
    link: str = field(static=True)
    simulated: int = field(static=True)  # the other model's training size
    design_nanoseconds: float = field(static=True)
    observations: int = field(static=True)
    design_rounding_risk: float = field(static=True)

    forgets_quickly = True  # half a transition passes on one bit for each coefficient, and flips it one time in four

    @property
    def sample_noise(self) -> int:
        return self.simulated

    @property
    def posterior_noise(self) -> int:
        return 3 * self.size

    @property
    def data_noise(self) -> int:
        return self.size + 1

    @property
    def nanoseconds(self) -> float:
        return self.design_nanoseconds + self.size**3 / 4 + 30 * self.size

    @property
    def _candidate_nanoseconds(self) -> float:
        density = separation.local_components(self.size) * (4 + self.size**2 / 8)
        return self.observations * (_TERM_NANOSECONDS + self.size**2 / 16) + density

    @property
    def likelihood_nanoseconds(self) -> float:
        if not self.conditional_designs:
            return _TERM_NANOSECONDS * self.observations
        return _CANDIDATES * self._candidate_nanoseconds + weighted_rows.nanoseconds(self.observations, self.size)

    def rounding_risk(self, largest: Array) -> Array:
        return max(self.design_rounding_risk, 2 * self.conditional_designs)

    def needs_conditional_designs(self, data: Data) -> bool:
        """Whether, for any of a flat batch, a design drawn to suit each β is worth its cost.

        Without that the variance is about exp(v / 2) times as large, where v is `Nodes.predictor_variance`. Complete
        separation gives a v of about 2 for each column.
        """
        if self.observations * self.size**2 > _MOST_PRODUCTS:
            return False
        cost = weighted_rows.nanoseconds(self.observations, self.size) / (self.nanoseconds + self.observations / 2)
        threshold = min(max(2 * math.log(cost) + 1, _LEAST_PREDICTOR_VARIANCE), 1.5 * self.size)
        return bool((cast(Nodes, self.fit(data, 0).nodes).predictor_variance > threshold).any())

    def without_covariates(self) -> Self:
        return replace(self, covariates=None, names=())  # so that other columns of the same shape compile nothing

    def start(self, loc: Array, log_scale: Array, constraint: Constraint) -> Theta:
        return _theta(2 * jnp.stack([loc, log_scale])[np.arange(self.size) % 2])

    def draw_design(self, u: Array) -> Chosen:
        return self.covariates.rows.draw(u)

    def _predictors(self, theta: Theta, design: Chosen) -> Array:
        """On axes (rows of the design, any others of theta's, lanes)."""
        chosen = jnp.expand_dims(self.covariates.rows.at(design.rows), range(2, theta.loc.ndim))
        return written_sum([column * coefficient for column, coefficient in zip(chosen, theta.loc, strict=True)])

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
        parts = [row[:-1] * (row[-1] / (square + 1e-30)) for row, square in zip(rows, squares, strict=True)]
        return _theta(once(written_sum(parts)))

    def log_half_transition(self, theta: Theta, origin: Origin, design: Chosen) -> Array:
        """k = |det X| ∏ (2 / π) (a t + (1 - a)(1 - t)) (dt/dη) / √(t (1 - t)), with a the origin's probabilities."""
        link, eta = LINKS[self.link], once(self._predictors(theta, design))
        contrasts = 2 * link.probability(cast(BinomialModel, origin.model)._predictors(origin.thetas, design)) - 1
        agreement = once(contrasts * once(2 * link.probability(eta) - 1)[:, None])
        signs = (1, -1) if link.symmetric else (1,)  # such a link has a symmetric prior
        products = once(written_sum([math.prod(1 + sign * agreement) for sign in signs])) / len(signs)
        jacobians = once(link.log_jeffreys(eta) + jnp.log(design.squares / np.pi**2) / 2)
        return once(jnp.log(written_sum(products) / len(products)) + written_sum(jacobians))

    def _log_ratio(self, data: Data, coefficients: Array, reference: Array | None) -> Array:
        """The log-likelihood, less that at `reference` row by row, so that float32 keeps its digits."""
        assert data.sample is not None
        arrays, link = (self.covariates.rows.basis, *data.sample), LINKS[self.link]

        def part(start: Array, length: int) -> Array:
            basis, *counts = (jax.lax.dynamic_slice_in_dim(one, start, length, -1) for one in arrays)
            base = 0 if reference is None else once(log_terms(link.logs(reference @ basis), *counts))
            return (log_terms(link.logs(coefficients.T @ basis), *counts) - base).sum(-1)

        blocks, rest = divmod(self.observations - 1, BATCH)  # these stay in the cache, and bound the memory
        last = part(blocks * BATCH, rest + 1)
        return jax.lax.fori_loop(0, blocks, lambda i, done: done + part(i * BATCH, BATCH), last) if blocks else last

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        return self._log_ratio(data, theta.loc, None)

    def proposal(self, data: Data, nodes: Nodes) -> Proposal:
        mixture, tilt, rows = nodes.mixture, nodes.tilt, self.covariates.rows

        def draw_design(u: Array, own: Chosen) -> tuple[Chosen, Array]:
            def tilted() -> tuple[Chosen, Array]:
                found = rows.tilted(tilt).draw(u)
                return found, jnp.log(found.acceptance * own.tries).astype(u.dtype)

            return jax.lax.cond(tilt.log_factors.any(), tilted, lambda: (own, jnp.zeros((), u.dtype)))

        return Proposal(
            lambda u: _theta(mixture.draw(u)),
            lambda theta: mixture.log_density(theta.loc),
            lambda theta: self._log_ratio(data, theta.loc, mixture.place),
            lambda design: written_sum(tilt.log_factors[design.rows]),
            draw_design,
        )

    def draw_with_design(self, u: Array, data: Data, nodes: Nodes, own: Chosen) -> tuple[Theta, Chosen, Array]:
        """A design costs far more than a β, so one of many candidates is kept, in proportion to its rough weight."""
        assert nodes.fitted is not None and data.sample is not None
        link, (rows, weights), lanes = LINKS[self.link], self.covariates, np.arange(u.shape[1])
        count = _CANDIDATES * (self.size + 3)
        candidates = nodes.fitted.draw(noise.hashed(noise.seed_of(u), 1, count, u.dtype).reshape(self.size + 3, -1))
        log_likelihood, log_prior = separation.approximate_posterior(link, rows.basis, weights, data.sample, candidates)
        log_weights = log_likelihood + log_prior - nodes.fitted.log_density(candidates)
        log_weights = jnp.minimum(log_weights, nodes.log_cap).reshape(_CANDIDATES, -1)
        running = jax.nn.softmax(log_weights, 0).cumsum(0)
        kept = (running[:-1] < u[DESIGN_NOISE]).sum(0) * len(lanes) + lanes
        design, log_weight = rows.weighted(weights, link.log_jeffreys(candidates[:, kept].T @ rows.basis), u)
        log_weight += jax.nn.logsumexp(log_weights, 0) - log_prior[kept] + jnp.log(own.tries / _CANDIDATES)
        height = log_terms(link.logs(nodes.mixture.place @ rows.basis), *data.sample).sum()
        return _theta(candidates[:, kept]), design, (log_weight - height).astype(u.dtype)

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
        if not self.conditional_designs:
            return found
        blocks = int(np.clip(_ROUND_NANOSECONDS / self._candidate_nanoseconds / separation.BLOCK, 4, _MOST_BLOCKS))
        fitting = functools.partial(separation.fitted_mixtures, self.link, blocks)
        rows, weights = self.covariates
        fitted, log_mean = precisely(fitting, rows.basis, weights, data.sample, found.nodes.mixture)
        separated = self._separates(fitted.centers, data)
        log_cap = log_mean + np.where(separated & (self.size <= _MOST_CAPPED_COLUMNS), math.log(_LARGEST_WEIGHT), 1e3)
        error = separated * np.interp(self.size, *_LOSSES)
        return found._replace(error=error, nodes=found.nodes._replace(fitted=fitted, log_cap=log_cap))

    def _separates(self, coefficients: Array, data: Data) -> Array:
        """For each data set, whether one of its β puts every success above η = 0 and every failure below."""
        assert data.sample is not None
        (successes, trials), basis = data.sample, self.covariates.rows.basis
        wrong = (np.where(one @ basis > 0, n - y, y) for one, y, n in zip(coefficients, successes, trials, strict=True))
        return np.array([not counts.any(1).all() for counts in wrong])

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

    def draw_with_design(self, u: Array, data: Data, nodes: Any, own: Chosen) -> tuple[Theta, Any, Array]:
        return _theta(0 * u[:1]), None, 0.0

    def needs_conditional_designs(self, data: Data) -> bool:
        return False

    def fit(self, data: Data, tolerance: float) -> Fit:
        assert data.sample is not None
        at_zero = log_terms(precisely(LINKS[self.link].logs, np.float64(0)), *data.sample).sum(-1)
        return Fit(at_zero, 0 * at_zero, 0 * at_zero + 1)

    def parameters(self, theta: Theta) -> dict[str, Array]:
        return {}


def _fit(link: Link, covariates: Covariates, sample: Sample) -> Fit:
    """The proposal's constants were tuned on ordinary and separated data. They affect only the variance."""
    (rows, weights), mode = covariates, penalised_mode(link, covariates.rows.basis, *sample)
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
    predictor_variance = mode.leverages @ mode.variances - (shared / (by_stratum(mode.leverages) + 1e-30)).sum()
    width = 1 + jnp.clip(0.45 * (predictor_variance / rows.size - 0.3), 0, 0.5)
    mixture = Mixture(mode.place + mode.outward, mode.root / width, mode.inverse_root * width, 3 * mode.outward, rate)
    height = log_terms(link.logs(mixture.place @ rows.basis), *sample).sum()
    return Fit(height, 0 * rate, 0 * rate + 1, Nodes(mixture, tilt, predictor_variance))  # type: ignore[arg-type]


@functools.partial(jax.jit, static_argnums=0)
def _fits(link: str, covariates: Covariates, samples: Sample) -> Fit:
    return jax.lax.map(lambda sample: _fit(LINKS[link], covariates, sample), samples)
