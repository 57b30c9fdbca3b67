"""Equal proportions in k groups: the binomial regression of a constant against one column for each group.

Its integral priors have closed forms. Under the null p has Jeffreys's prior. Under the alternative, given such a p,
each group's proportion is Beta(3/2, 1/2) with probability p, and otherwise Beta(1/2, 3/2). So for sᵢ successes in nᵢ
trials, with m the marginal under Jeffreys's prior and c = 2p - 1,

    BF10 = ∏ m(sᵢ, nᵢ) / m(Σ sᵢ, Σ nᵢ) · E[∏ (1 + c dᵢ)],   dᵢ = (2 sᵢ - nᵢ) / (nᵢ + 1).

The last factor is a polynomial of degree k in c, which Gauss-Chebyshev quadrature integrates exactly.
"""

import functools
import math
from typing import Any

import numpy as np

from ipjax.core.constraint import Constraint
from ipjax.core.problem import Solution, SolvedProblem
from ipjax.core.values import Observed
from ipjax.data import refuse
from ipjax.models.training_sets import MOST_ROWS
from ipjax.numerics.tracing import Array, namespace
from ipjax.problems.binomial import BinomialProblem, binomial_pair
from ipjax.wording import Wording

_TABULATED = 100  # beyond this, Stirling's series is within 3e-9
_DRAWS = 32, 2048  # replicates, and points in each


def _stirling_rest(count: Array, offset: float) -> Array:
    """log Γ(x + offset) - x log x + x for whole x, which keeps its digits where x is huge. The offset is 1/2 or 1."""
    xp = namespace(count)
    table = xp.asarray([math.lgamma(x + offset) - x * math.log(max(x, 1)) + x for x in range(_TABULATED)])
    x = xp.maximum(count, _TABULATED)
    series = math.log(2 * math.pi) / 2 + (offset - 0.5) * xp.log(x) + (offset**2 - offset + 1 / 6) / (2 * x)
    return xp.where(count < _TABULATED, table.take(xp.minimum(count, _TABULATED).astype(int), mode="clip"), series)


def _log_marginal_rest(successes: Array, trials: Array) -> Array:
    """log m less the maximum of the log-likelihood."""
    rest = _stirling_rest(successes, 0.5) + _stirling_rest(trials - successes, 0.5) - _stirling_rest(trials, 1.0)
    return rest - math.log(math.pi)


def _half_deviance(counts: Array, trials: Array) -> tuple[Array, Array]:
    """Σ O log(O / E) - (O - E) over one outcome's cells, and the size of the terms whose rounding it holds."""
    xp = namespace(counts, trials)
    expected = trials * (counts.sum(-1) / trials.sum(-1))[..., None]
    gaps = counts - expected
    logs = counts * xp.log1p(xp.where(counts > 0, gaps, 0) / xp.where(counts > 0, expected, 1))
    return (logs - gaps).sum(-1), (abs(logs) + abs(gaps)).sum(-1)


def _mixture(successes: Array, trials: Array) -> tuple[np.ndarray, Array, Array]:
    """The nodes c, the contrasts d, and on a first axis each node's log ∏ (1 + c dᵢ)."""
    xp, count = namespace(successes, trials), successes.shape[-1] // 2 + 1
    nodes, contrasts = np.cos(np.pi * (np.arange(count) + 0.5) / count), (2 * successes - trials) / (trials + 1)
    return nodes, contrasts, xp.stack([xp.log1p(node * contrasts).sum(-1) for node in nodes.tolist()])


class ProportionsProblem(BinomialProblem, SolvedProblem):
    """Its data are `Counts`, and its parameters are the groups' log odds."""

    def observe(self, raw: Any) -> Observed:
        observed = super().observe(raw)
        assert observed.data.sample is not None
        refuse((observed.data.sample.weights < 1).any(-1), "a group is empty: each needs at least one trial")
        return observed

    def solve(self, observed: Observed, constraint: Constraint, tolerance: float, slope: bool) -> Solution:
        assert observed.data.sample is not None
        xp = namespace(observed)
        successes, trials = xp.broadcast_arrays(*observed.data.sample)
        (first, size), (second, other) = (_half_deviance(counts, trials) for counts in (successes, trials - successes))
        rest = _log_marginal_rest(successes, trials).sum(-1) - _log_marginal_rest(successes.sum(-1), trials.sum(-1))
        logs = _mixture(successes, trials)[2]
        log_bf10 = first + second + rest + logs.max(0) + xp.log(xp.exp(logs - logs.max(0)).mean(0))
        return Solution(log_bf10, 1e-8 + 4 * np.finfo(log_bf10.dtype).eps * (size + other + abs(rest) + len(logs)))

    def solved_posterior(
        self, observed: Observed, constraint: Constraint, key: Array
    ) -> tuple[dict[str, Array], Array]:
        assert observed.data.sample is not None
        (successes, trials), generator = observed.data.sample, np.random.default_rng(np.asarray(key))
        nodes, contrasts, logs = _mixture(successes, trials)
        weights = np.exp(logs - logs.max())
        c = generator.choice(nodes, (*_DRAWS, 1), p=weights / weights.sum())
        seen = generator.random((*_DRAWS, len(trials))) < (1 + c) * (1 + contrasts) / (2 + 2 * c * contrasts)
        odds = generator.gamma(successes + seen + 0.5) / generator.gamma(trials - successes - seen + 1.5)
        return dict(zip(_names(len(trials)), np.moveaxis(np.log(odds), -1, 0), strict=True)), np.zeros(_DRAWS)


def _names(groups: int) -> tuple[str, ...]:
    return tuple(f"logit{i + 1}" for i in range(groups))


@functools.lru_cache(16)
def equal_proportions(groups: int) -> ProportionsProblem:
    """The priors do not depend on the groups' trials."""
    if not 2 <= groups <= MOST_ROWS:
        raise ValueError(f"this test needs from 2 to {MOST_ROWS} groups, not {groups:,}")
    pair = binomial_pair([(("logit",), np.ones((groups, 1))), (_names(groups), np.eye(groups))], None, "logit")
    wording = Wording("the proportions are equal", "the proportions differ", "independent binomial counts")
    return ProportionsProblem(pair, wording, "nothing")
