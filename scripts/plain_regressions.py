"""Binomial and Poisson regressions by plain chains and draws, in NumPy and SciPy alone.

Run as a script, it prints the reference values that the tests and the calibration hold.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

LINKS = {
    "logit": (special.expit, special.logit),
    "probit": (special.ndtr, special.ndtri),
    "cloglog": (lambda eta: -np.expm1(-np.exp(np.minimum(eta, 30))), lambda t: np.log(-np.log1p(-t))),
}
_ONE, _X = np.ones(20), np.linspace(-2, 2, 20)
_Z, _RARE = np.cos(np.arange(20.0) ** 2), np.arange(20) == 7
_Y = np.array([0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1, 1, 0, 1])
# The null's design, the alternative's, and the response.
NOT_NESTED = np.column_stack([_ONE, _Z]), np.column_stack([_ONE, _X, _X**2]), _Y
SEPARATED = np.column_stack([_ONE, _Z]), np.column_stack([_ONE, _Z, _X]), (_X > 0.3).astype(int)
RARE_LEVEL = np.column_stack([_ONE, _X]), np.column_stack([_ONE, _X, _RARE]), _Y
_SCORES = np.arange(100) % 10  # these separate the response, and a fifth of the rows lie next to the boundary
_WAVES = np.cos(np.arange(100.0)[:, None] ** 2 * np.arange(1, 7) ** 0.5)
TIED = np.ones((100, 0)), np.column_stack([np.ones(100), _WAVES, _SCORES]), (_SCORES > 4).astype(int)
_DOSES = np.column_stack([np.ones(16), np.repeat([0.0, 1, 2, 3], 4)])
POISSON = _DOSES[:, :1], _DOSES, np.array([2, 1, 3, 2, 3, 2, 5, 2, 4, 6, 3, 4, 7, 4, 6, 5])
# What this module prints: log BF10 and its standard error.
REFERENCES = {
    "not nested, logit": (0.5802, 0.0036),
    "not nested, probit": (0.5253, 0.0037),
    "not nested, cloglog": (0.5357, 0.0037),
    "separated": (10.9601, 0.0057),
    "separated, with ties": (47.312, 0.063),
    "a rare level": (0.4370, 0.0028),
    "Poisson, counts up to 10": (1.9863, 0.0031),
}


def _log_bf10(
    rng: np.random.Generator, null: np.ndarray, alternative: np.ndarray, move: Callable, log_likelihood: Callable
) -> tuple[float, float]:
    """`move` goes from one model's linear predictors at some rows, through a training sample, to the other's."""
    chains, steps = 10_000, 400

    def sets(design: np.ndarray) -> np.ndarray:
        rows = rng.integers(len(design), size=(4 * 10**6, design.shape[1]))
        return rows[abs(np.linalg.det(design[rows])) > 1e-9]

    halves = [(null, alternative, sets(alternative)), (alternative, null, sets(null))]
    beta, sums = np.zeros((chains, null.shape[1])), np.zeros((2, chains))
    for step in range(-30, steps):
        for total, (source, target, pool) in zip(sums, halves, strict=True):
            rows = pool[rng.integers(len(pool), size=chains)]
            eta = move(np.einsum("cij,cj->ci", source[rows], beta))
            beta = np.linalg.solve(target[rows], eta[..., None])[..., 0]
            total += np.exp(log_likelihood(beta @ target.T)) * (step >= 0)
    shares = sums / sums.mean(1, keepdims=True)
    return np.log(sums[0].sum() / sums[1].sum()), (shares[0] - shares[1]).std() / chains**0.5


def binomial(null: np.ndarray, alternative: np.ndarray, y: np.ndarray, link: str = "logit") -> tuple[float, float]:
    rng, (probability, inverse) = np.random.default_rng(0), LINKS[link]

    def move(eta: np.ndarray) -> np.ndarray:
        seen = rng.random(eta.shape) < probability(eta)
        return inverse(np.clip(rng.beta(seen + 0.5, 1.5 - seen), 1e-300, 1 - 1e-16))

    return _log_bf10(rng, null, alternative, move, lambda eta: np.log(abs(1 - y - probability(eta)) + 1e-300).sum(1))


def against_even_odds(design: np.ndarray, y: np.ndarray, chances: np.ndarray) -> tuple[float, float]:
    """The logit's prior is then one half transition, whose rows are drawn here with these `chances`.

    Nearly all sets of distinct rows must have full rank. A set's own likelihood is integrated out, by Beta laws.
    """
    rng, (count, size), means = np.random.default_rng(0), design.shape, []
    for _ in range(200):
        rows = rng.choice(count, (20_000, size), p=chances / chances.sum())
        rows = rows[(np.diff(np.sort(rows), axis=1) > 0).all(1) & (np.ptp(design[rows, -1], axis=1) > 0)]
        eta = special.logit(rng.beta(y[rows] + 0.5, 1.5 - y[rows]))
        logs = special.log_expit((2 * y - 1) * (np.linalg.solve(design[rows], eta[..., None])[..., 0] @ design.T))
        rest = logs.sum(1) - np.take_along_axis(logs, rows, 1).sum(1)
        means.append((np.exp(rest) / (2 * chances[rows] / chances.sum()).prod(1)).sum() / 20_000)
    log_sets = np.log(np.arange(count - size + 1, count + 1)).sum()
    return np.log(np.mean(means)) - log_sets + count * np.log(2), np.std(means) / np.mean(means) / 200**0.5


def poisson(null: np.ndarray, alternative: np.ndarray, y: np.ndarray, most: int) -> tuple[float, float]:
    rng, counts = np.random.default_rng(0), np.arange(most + 1)

    def move(eta: np.ndarray) -> np.ndarray:
        cumulative = special.softmax(eta[..., None] * counts - special.gammaln(counts + 1), -1).cumsum(-1)
        return np.log(rng.gamma((cumulative < rng.random((*eta.shape, 1))).sum(-1) + 0.5))

    return _log_bf10(rng, null, alternative, move, lambda eta: (y * eta - np.exp(np.minimum(eta, 30))).sum(1))


if __name__ == "__main__":
    for link in LINKS:
        print(f"not nested, {link}", *binomial(*NOT_NESTED, link), flush=True)
    print("separated", *binomial(*SEPARATED), flush=True)
    print("a rare level", *binomial(*RARE_LEVEL), flush=True)
    print("separated, with ties", *against_even_odds(*TIED[1:], np.exp(-1.2 * abs(_SCORES - 4.5))), flush=True)
    print("Poisson, counts up to 10", *poisson(*POISSON, 10))
