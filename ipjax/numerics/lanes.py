"""Helpers for arrays whose last axis holds many chains (lanes) and whose first axis is short."""

import functools
import operator

import jax.numpy as jnp

from ipjax.numerics.tracing import Array


def once(value: Array) -> Array:
    """The value itself, computed once.

    XLA's CPU backend repeats a cheap-looking producer inside each consumer, where slices then stop the loop from
    being vectorised: a transition takes ten times as long. It never repeats a division.
    """
    return value / jnp.where(jnp.isnan(value), 2, 1).astype(value.dtype)  # a plain 1 would be simplified away


def larger(first: Array, second: Array) -> Array:
    """`jnp.maximum`, for values that are differentiated.

    That function's derivative asks which argument equals the result. XLA may compute an argument twice and round it
    differently, and then neither does, and the derivative is silently zero.
    """
    return jnp.where(first < second, second, first)


def written_sum(terms: Array) -> Array:
    """The sum over the first axis, term by term. That fuses with its neighbours, which a reduction does not."""
    return functools.reduce(operator.add, terms)


def row_sum(rows: Array) -> Array:
    """The sum over the first axis, written out where it is short."""
    return rows.sum(0) if len(rows) > 6 else sum(once(rows) if len(rows) > 1 else rows)
