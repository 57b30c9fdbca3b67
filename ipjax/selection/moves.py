"""One chain over the models, by tempered Gibbs sampling.

A step finds the odds of every term's inclusion given the others, and then flips one term. With p
that conditional probability, a term enters at the rate (p + ε) / (1 - p) and leaves at the rate
(p + ε) / p. These rates satisfy detailed balance, so a state counts with its holding time, one over
their sum. Terms that are in leave often, which lets collinear terms replace each other, and terms
with no support are seldom tried. This is Zanella and Roberts's weighted tempered Gibbs sampler.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.numerics.tracing import Array
from ipjax.selection import sweeps
from ipjax.selection.sweeps import Swept, Target, Widths
from ipjax.selection.table import Cells

BLOCK = 256  # steps between fresh sweeps, which cost about as much as 100 steps
_EXPLORATION = 2.0  # ε times the number of terms: new terms are tried as often as two terms that are in leave


class Sums(NamedTuple):
    """Over one chain's steps in one block, each weighted by its holding time."""

    time: Array
    log_sides: Array  # (2, terms): the logs of the summed conditional probabilities of out and in
    members: Array
    slope: Array
    members_slope: Array
    error: Array
    slope_error: Array
    coefficients: Array


class Visits(NamedTuple):
    """One chain's steps."""

    members: Array  # packed into bytes
    time: Array
    log_mass: Array
    log_frequency: Array  # up to a constant, of the model among the steps of a chain with no term barred


class Faults(NamedTuple):
    unsolved_columns: Array  # for each step, a neighbour whose evidence is not in the table; 0 if there is none
    unsolved_x: Array
    collinear: Array
    perfect: Array
    rounding: Array  # of x, between the updated matrix and a fresh one


def _drawn(rates: Array, u: Array) -> Array:
    cumulative = jnp.cumsum(rates)
    return jnp.argmax((rates > 0) & (cumulative >= u * cumulative[-1] * (1 - 1e-12)))  # the sums round differently


def _step(
    target: Target, cells: Cells, widths: Widths, barred: Array, swept: Swept, inputs: tuple[Array, Array]
) -> tuple[Swept, dict]:
    members, (u, slot) = swept.members, inputs
    here = cells.at((members * np.array(widths)).sum(), sweeps.x_of(target, swept.residual))
    near = sweeps.neighbours(target, swept, widths)
    log_mass = here.log_bf10 + target.log_prior[members.sum()]
    log_ratio = cells.log_bf10_at(near.columns, near.x) + target.log_prior[near.size] - log_mass
    unsolved = jnp.isnan(log_ratio)
    allowed = near.allowed & ~unsolved
    log_ratio = jnp.where(allowed, log_ratio, -jnp.inf)

    def rates_among(able: Array) -> tuple[Array, Array]:
        """Both are a + b · (the odds of flipping), in units of exp(shift) so that they cannot overflow."""
        shift = jnp.maximum(jnp.where(able, log_ratio, 0).max(), 0)
        odds, one = jnp.exp(log_ratio - shift), jnp.exp(-shift)
        return jnp.where(able, _EXPLORATION / len(widths) * (odds + one) + jnp.where(members, one, odds), 0), shift

    (rates, shift), (free_rates, free_shift) = rates_among(allowed & ~barred), rates_among(allowed)
    can_move, total = rates.any(), rates.sum()
    term = jnp.where(can_move, _drawn(rates, u), -1)
    missing = jnp.argmax(jnp.where(unsolved, near.columns + near.x / 100, 0))
    record = {
        "members": members,
        "log_time": -jnp.log(jnp.where(can_move, total, 1)) - shift,
        "log_frequency": log_mass + jnp.log(jnp.where(allowed.any(), free_rates.sum(), 1)) + free_shift,
        "log_mass": log_mass,
        "log_odds": jnp.where(members, -log_ratio, log_ratio),
        "evidence": here,
        "fitted": swept.fitted,
        "unsolved": (near.columns[missing] * unsolved[missing], near.x[missing]),
        "refused": (near.collinear.any(), near.perfect.any()),
    }
    return swept.flipped(term, slot, widths), record


def _block(
    key: Array, members: Array, barred: Array, target: Target, cells: Cells, widths: Widths
) -> tuple[Array, Sums, Visits, Faults]:
    def some_steps(swept: Swept, u: Array) -> tuple[Swept, dict]:
        swept, steps = jax.lax.scan(
            functools.partial(_step, target, cells, widths, barred), swept, (u, jnp.arange(len(u)))
        )
        return swept.settled(), steps

    u = jax.random.uniform(key, (BLOCK,)).reshape(-1, sweeps.delay_for(widths))
    swept, steps = jax.lax.scan(some_steps, Swept.of(target, members, widths), u)
    steps = jax.tree.map(lambda part: part.reshape(BLOCK, *part.shape[2:]), steps)

    time, inside, found = jnp.exp(steps["log_time"]), steps["members"], steps["evidence"]
    log_odds = steps["log_odds"]
    log_sides = jnp.minimum(jnp.stack([-log_odds, log_odds]), 0) + steps["log_time"][:, None]
    sums = Sums(
        time=time.sum(),
        log_sides=jax.nn.logsumexp(log_sides, 1, b=1 / (1 + jnp.exp(-jnp.abs(log_odds)))),
        members=time @ inside,
        slope=time @ found.slope,
        members_slope=(time * found.slope) @ inside,
        error=time @ found.error,
        slope_error=time @ found.slope_error,
        coefficients=(time * found.shrinkage) @ jnp.where(sweeps.in_columns(inside, widths), steps["fitted"], 0),
    )
    fresh = sweeps.residual_share(target, swept.members, widths)
    rounding = jnp.abs(sweeps.x_of(target, swept.residual) - sweeps.x_of(target, fresh))
    faults = Faults._make([*steps["unsolved"], *(flags.any() for flags in steps["refused"]), rounding])
    visits = Visits(jnp.packbits(inside, axis=1), time, steps["log_mass"], steps["log_frequency"])
    return swept.members, sums, visits, faults


@functools.partial(jax.jit, static_argnames="widths")
def advance(
    key: Array, number: Array, members: Array, barred: Array, target: Target, cells: Cells, widths: Widths
) -> tuple[Array, Sums, Visits, Faults]:
    """The block of steps with this number, for every chain.

    `key` is two words. `members` and `barred`, the terms that may not enter, have a row for each chain.
    """
    keys = jax.random.split(
        jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), number), len(members)
    )
    return jax.vmap(functools.partial(_block, target=target, cells=cells, widths=widths))(keys, members, barred)
