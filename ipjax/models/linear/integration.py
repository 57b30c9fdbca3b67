"""Quadrature on a line for a batch of peaked integrands, in NumPy or JAX. Nodes lie along the last axis.

Each rule comes with the nested rule of half as many nodes, whose different answer measures the
error.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ipjax.numerics.tracing import Array, is_traced, namespace

_SCAN = np.linspace(0, 1, 33)
# Below the peak's logarithm: 6e-9, which leaves room for a rough guide to be off by 100 times.
_NEGLIGIBLE = 19.0


class Rule(NamedTuple):
    nodes: Array
    log_spacing: Array  # the log Jacobian at each node
    weights: np.ndarray  # (nodes, 2): of the rule, and of its nested half


def frozen(value: Array) -> Array:
    """Where the nodes lie does not change an integral, so it needs no derivative."""
    return jax.lax.stop_gradient(value) if is_traced(value) else value


def _nested(weights_of: Callable[[int], np.ndarray], intervals: int) -> np.ndarray:
    weights = np.zeros((intervals + 1, 2))
    weights[:, 0], weights[::2, 1] = weights_of(intervals), weights_of(intervals // 2)
    return weights


@functools.cache
def _clenshaw_curtis(intervals: int) -> tuple[np.ndarray, np.ndarray]:
    """On [0, 1]."""

    def weights_of(count: int) -> np.ndarray:
        orders = np.arange(count + 1)
        moments = np.zeros(count + 1)
        moments[::2] = 1 / (1 - orders[::2] ** 2)
        return np.linalg.solve(np.cos(np.outer(orders, orders) * np.pi / count), moments)

    return np.sin(np.linspace(0, np.pi / 2, intervals + 1)) ** 2, _nested(weights_of, intervals)


@functools.cache
def _trapezoid(intervals: int) -> tuple[np.ndarray, np.ndarray]:
    """On [0, 1], for an integrand that vanishes at both ends."""
    return np.linspace(0, 1, intervals + 1), _nested(lambda count: np.full(count + 1, 1 / count), intervals)


def _stretched(scale: Array, low: Array, high: Array, unit_rule: tuple[np.ndarray, np.ndarray]) -> Rule:
    xp, (fractions, weights) = namespace(scale, low, high), unit_rule
    tau = low + (high - low) * fractions
    nodes = scale * xp.sinh(tau)
    return Rule(nodes, xp.log((high - low) * scale * xp.cosh(tau)), weights)


def whole_line(scale: Array, below: Array, above: Array, intervals: int) -> Rule:
    """For a peak of this scale at 0 that is negligible outside [-below, above]: evenly spaced in asinh(x / scale)."""
    xp = namespace(scale, below, above)
    return _stretched(scale, -xp.arcsinh(below / scale), xp.arcsinh(above / scale), _trapezoid(intervals))


def up_to(guide: Callable[[Array], Array], scale: Array, below: float, edge: Array, intervals: int) -> Rule:
    """For an integrand on [-below, edge] with no feature narrower than `scale` at 0, and wider ones further out.

    `guide` is its logarithm, roughly. Two scans narrow the range to where it matters. The last node
    is the range's upper end; if that is still the edge, it moves with the edge under
    differentiation.
    """
    xp = namespace(scale, edge)
    top = xp.arcsinh(edge / scale)
    low, high, at_edge = -xp.arcsinh(below / scale), frozen(top), True
    for _ in range(2):
        step, tau = (high - low) * _SCAN[1], low + (high - low) * _SCAN
        values = frozen(guide(scale * xp.sinh(tau))) + xp.log(xp.cosh(tau))
        matters = values > values.max(-1, keepdims=True) - _NEGLIGIBLE - 1e-6 * abs(values)
        first = xp.argmax(matters, -1, keepdims=True)
        last = xp.argmax(matters[..., ::-1], -1, keepdims=True)
        low, high = low + step * xp.maximum(first - 1, 0), high - step * xp.maximum(last - 1, 0)
        at_edge = at_edge & (last <= 1)
    return _stretched(scale, low, xp.where(at_edge, top, high), _clenshaw_curtis(intervals))
