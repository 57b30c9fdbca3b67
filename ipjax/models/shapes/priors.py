"""The integral priors of two families' shapes, solved on a lattice.

The chain is s₀ → x → s₁ → x′ → s₀′. The shared scale or mean never enters it. If v is the stationary law of the
training samples that a model receives from the other, its prior is

    π(s) = πᴺ(s) Σₓ f(x | s) v(x) / mᴺ(x).

A family with a fixed shape always sends the same law, so the other's prior is proper. Two families with free shapes
make a random walk with no drift in the log of the gap, so v exists but has infinite mass. The lattice then ends far
from any data, where both families are location-scale ones with equal marginals, so that its ends change nothing.
"""

import functools
from collections.abc import Callable, Hashable

import numpy as np

from ipjax.models.shapes.family import ShapeFamily

_SHAPES = -100.0, 45.0  # the lattice's ends, beyond the shapes that any training sample supports


def _normalised(log_masses: np.ndarray, axis: int) -> np.ndarray:
    masses = np.exp(log_masses - log_masses.max(axis, keepdims=True))
    masses[masses < 1e-100] = 0  # products that underflow are slow
    return masses / masses.sum(axis, keepdims=True)


@functools.lru_cache(maxsize=256)
def log_priors(
    null: ShapeFamily, alternative: ShapeFamily, design: Hashable, step: float
) -> list[Callable[[np.ndarray], np.ndarray]]:
    """The log-density of each family's shape. The two have equal masses, finite or not."""
    from scipy.special import logsumexp

    x, weights = null.training_nodes(design, step)
    log_marginals, returned = [], []
    for family in null, alternative:
        shapes = np.arange(*_SHAPES, step) if family.fixed_shape is None else np.array([family.fixed_shape])
        log_law = family.log_training_law(design, x, shapes[:, None])
        log_joint = log_law + family.log_default_prior(design, shapes)[:, None] + np.log(step)
        log_marginals.append(logsumexp(log_joint, 0))
        returned.append((_normalised(log_joint, 0).T, log_law + np.log(weights)))

    if null.fixed_shape is None and alternative.fixed_shape is None:
        by_null, by_alternative = (posterior @ _normalised(log_law, 1) for posterior, log_law in returned)
        received = np.linalg.solve((np.eye(len(x)) - by_null @ by_alternative + 1 / len(x)).T, np.ones(len(x)))
        log_received = [np.log(received), np.log(received @ by_null)]
    else:
        (sent,) = returned[null.fixed_shape is None][1]
        log_received = [sent - logsumexp(sent)] * 2

    def log_prior(family: ShapeFamily, log_ratio: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        mixed = np.logaddexp.reduce(family.log_training_law(design, x, shapes[:, None]) + log_ratio, 1)
        return family.log_default_prior(design, shapes) + mixed

    parts = zip((null, alternative), log_received, log_marginals, strict=True)
    return [functools.partial(log_prior, family, law - marginal) for family, law, marginal in parts]
