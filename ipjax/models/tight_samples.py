"""Training samples that lean toward rows with similar responses.

With many predictors such samples are very rare, yet they carry much of a marginal. Each value is therefore chosen
among a few candidate rows, and the choice is undone by a weight.
"""

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.models.training_sets import scrambled
from ipjax.numerics.lanes import once
from ipjax.numerics.tracing import Array

CANDIDATES = 4
_PULLS = np.array([0.0, 1.0, 4.0, 16.0])  # a mixture, whose member with no pull bounds the weights


def more_noise(u: Array, design: Array) -> tuple[Array, Array]:
    """Random words of shape (candidates, size, lanes), and uniforms with two more in the first axis."""
    seed = scrambled((u * 2.0**32).astype(jnp.uint32) ^ scrambled((design * 2.0**32).astype(jnp.uint32)))
    steps = np.arange(1, 2 * CANDIDATES + 3, dtype=np.uint32)[:, None, None]
    words = scrambled(seed + steps * np.uint32(0x9E3779B9))
    return words[:CANDIDATES], once(((words[CANDIDATES:] >> 9).astype(u.dtype) + 0.5) * 2.0**-23)


def _pick(log_chances: Array, u: Array) -> Array:
    """A mask along the first axis."""
    chances = jnp.exp(log_chances)
    place = sum(sum(chances[: k + 1]) < u for k in range(CANDIDATES - 1))
    return np.arange(CANDIDATES).reshape(-1, *[1] * u.ndim) == place


def choose(rows: Array, x: Array, log_mass: Array, row_count: int, u: Array) -> tuple[Array, Array, Array]:
    """Values, rows and a log weight with mean P(θ), from candidates drawn with replacement and their masses."""
    size, (values, base) = x.shape[1], jax.lax.stop_gradient((x, once(jnp.maximum(log_mass, -1e6))))
    anchor = (_pick(jax.nn.log_softmax(base[:, 0], 0), u[0, 0]) * values[:, 0]).sum(0)
    variance = once(((values - values.mean((0, 1))) ** 2).mean((0, 1))) + 1e-20
    distance = once(jnp.minimum((values - anchor) ** 2 / (2 * variance), 20) * (np.arange(size) > 0)[:, None])
    log_chances = once(jax.nn.log_softmax(base - _PULLS.astype(x.dtype)[:, None, None, None] * distance, 1))
    pull = np.arange(len(_PULLS))[:, None, None, None] == (u[1, 0] * len(_PULLS)).astype(jnp.int32)
    chosen = once(_pick(once((pull * log_chances).sum(0)), u[0]).astype(x.dtype))
    log_chance = jax.nn.logsumexp((chosen * log_chances).sum((1, 2)), 0) - float(np.log(len(_PULLS)))

    rows = once((chosen * rows).sum(0))
    distinct = (rows[:, None] == rows).sum((0, 1)) == size
    log_share = float(np.log(CANDIDATES * (1 - np.arange(size) / row_count)).sum())
    log_weight = (chosen * log_mass).sum((0, 1)) - log_chance - log_share
    return once((chosen * x).sum(0)), rows, jnp.where(distinct, log_weight, -jnp.inf)
