"""The Markov chain itself, for your own `scan` and `vmap`: pure functions of a key, in the data's units.

It is the transition that `bayes_factor` runs. Every draw is a smooth map of the key's noise wherever the models' and
the set's are, so `jax.jvp` through a `scan` is right.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ipjax.core import transition
from ipjax.core.constraint import Constraint, Frame
from ipjax.core.pair import Pair
from ipjax.core.problem import Problem, as_problem
from ipjax.core.values import Theta
from ipjax.data import batch_shape
from ipjax.estimators.row import Kernel
from ipjax.numerics import noise
from ipjax.numerics.devices import with_automatic_sharding
from ipjax.numerics.packing import as_rows
from ipjax.numerics.tracing import Array, PyTree, is_traced, standard_settings
from ipjax.options import key_data

__all__ = ["State", "Transition", "init", "step"]


class State(NamedTuple):
    """Where a chain is: the null's parameters, kept relative to the set so that float32 holds their digits.

    >>> problem, box = ipjax.problems.normal_mean(0.0), ipjax.Box(200.0)
    >>> states = ipjax.chain.init(jax.random.split(jax.random.key(0), 8), problem, box)
    >>> {len(leaf) for leaf in jax.tree.leaves(states)}
    {8}
    """

    theta: Theta
    frame: Frame


class Transition(NamedTuple):
    """θ₀ → x → θ₁ → x′ → θ₀′. Parameters are by name, as in `IntegralPriors.draws`.

    >>> problem, box = ipjax.problems.normal_mean(0.0), ipjax.Box(200.0)
    >>> state = ipjax.chain.init(jax.random.key(0), problem, box)
    >>> step = ipjax.chain.step(jax.random.key(1), state, problem, box)[1]
    >>> bool(abs(step.x).max() <= 200)
    True
    """

    null: dict[str, Array]  # θ₀′
    alternative: dict[str, Array]  # θ₁
    x: Array  # drawn under the null, with its values along the last axis
    x_back: Array  # drawn under the alternative


def in_users_units(pair: Pair, frame: Frame, step: transition.Step) -> Transition:
    null = pair.null.parameters(step.theta0.in_frame(frame.inverse()))
    alternative = pair.alternative.parameters(step.theta1.in_frame(frame.inverse()))
    return Transition(null, alternative, *jax.tree.map(lambda x: frame.origin + frame.unit * x, (step.x, step.x_back)))


@standard_settings()
def _for_each_chain(function: Callable, key: Any, state: State | None, problem: Problem, constraint: Any) -> PyTree:
    """Map `function(key, state, kernel, frame)` over the batch of keys, states, problems and sets."""
    problem, words = as_problem(problem).as_of_now(None), key_data(key, batch=True)
    constraint = problem.complete(constraint, None)
    if not is_traced(words, state, problem, constraint):
        constraint.check(problem.pair.null.size)
    frame = problem.chain_frame(constraint, Frame(np.float64(0), np.float64(1)))
    kernel = Kernel(problem.pair.given(None), constraint).in_frame(frame)
    shared = None if problem.pair.covariates is None else problem.pair  # such a pair is no batch, and has no units
    *fixed, shared = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), (kernel, frame, shared))
    own = () if state is None else state.frame.unit.shape
    shape = batch_shape(key=words.shape[:-1], state=own, problem=problem.shape, constraint=constraint.shape)

    def one(words: Array, state: State | None, kernel: Kernel, frame: Frame) -> PyTree:
        return function(words, state, Kernel(shared or kernel.pair, kernel.constraint), frame)

    if not shape:
        return one(words, state, *fixed)

    def mapped(words: Array, state: State | None, fixed: list) -> PyTree:
        state = jax.tree.map(lambda leaf: as_rows(leaf, shape, leaf.ndim - len(own)), state)
        found = jax.vmap(one)(as_rows(words, shape, 1), state, *as_rows(fixed, shape))
        return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), found)

    return with_automatic_sharding(mapped)(words, state, fixed)


def _uniforms(words: Array, count: int) -> Array:
    """For one lane."""
    return noise.from_key(jax.random.wrap_key_data(words, impl="threefry2x32"), count, jnp.zeros(1))


@jax.jit
def _init(words: Array, _: None, kernel: Kernel, frame: Frame) -> State:
    place, spread = 2 * _uniforms(words, 2) - 1
    return State(kernel.pair.null.start(place, spread - 1, kernel.constraint), frame)


@jax.jit
def _step(words: Array, state: State, kernel: Kernel, frame: Frame) -> tuple[State, Transition]:
    origin, unit = state.frame  # the set may have changed since the last step
    theta = state.theta.in_frame(Frame((frame.origin - origin) / unit, frame.unit / unit))
    step = transition.transition(*kernel, theta, _uniforms(words, sum(transition.noise_sizes(kernel.pair))))
    return State(step.theta0, frame), jax.tree.map(lambda leaf: leaf[..., 0], in_users_units(kernel.pair, frame, step))


def init(key: Any, problem: Problem, constraint: Constraint | None = None) -> State:
    """A chain's first state, dispersed over the set. Discard the first few dozen steps from it.

    Args:
        key: a JAX key.
        problem: from `ipjax.problems`.
        constraint: the set of training samples. With no centre it is about the null value, or about 0.

    Arrays in any of them are a batch of chains, and broadcast.

    >>> state = ipjax.chain.init(jax.random.key(0), ipjax.problems.normal_mean(0.0), ipjax.Box(200.0))
    """
    return _for_each_chain(_init, key, None, problem, constraint)


def step(key: Any, state: State, problem: Problem, constraint: Constraint | None = None) -> tuple[State, Transition]:
    """One transition, and what was drawn in it.

    Args:
        key: a fresh JAX key.
        state: from `init`, or the last step.
        problem, constraint: as in `init`. The set may change from one step to the next.

    >>> problem, box = ipjax.problems.normal_mean(0.0), ipjax.Box(200.0)
    >>> state = ipjax.chain.init(jax.random.key(0), problem, box)
    >>> state, step = ipjax.chain.step(jax.random.key(1), state, problem, box)
    >>> sorted(step.alternative), step.x.shape
    (['mu', 'sigma'], (2,))
    """
    return _for_each_chain(_step, key, state, problem, constraint)
