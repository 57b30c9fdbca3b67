"""Truncated draws, their log masses and the derivatives of both, against mpmath.

The reference works from each law's cumulative hazard, and differentiates F(x) = (1 - u) F(low) + u F(high) by hand.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipjax import families

FAMILIES = {
    "normal": families.Normal(),
    "Cauchy": families.Cauchy(),
    "Laplace": families.Laplace(),
    "logistic": families.Logistic(),
    "log-exponential": families.LogExponential(),
    "Gumbel": families.Gumbel(),
    "exponential": families.Exponential(),
    "t4": families.StudentT(4),
}
NOISE = np.array([2.0**-24, 2.0**-7, 0.25, 0.5, 0.75, 1 - 2.0**-24])
# Gumbel's law shares all its code with its mirror image, so one precision of each is enough by default.
SLOW = {("Gumbel", "float64"), ("log-exponential", "float32")}
every_law = pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(*case, marks=[pytest.mark.slow] if case in SLOW else [])
        for case in itertools.product(FAMILIES, ["float32", "float64"])
    ],
)


def tolerance(name, dtype):
    """Differences of tabulated log odds are taken over widths of 0.005 or 0.0002, so Student's t keeps fewer digits."""
    if name == "t4":
        return {"float32": 2e-3, "float64": 1e-6}[dtype]
    return {"float32": 1e-4, "float64": 1e-9}[dtype]


def decayed(x):
    return mp.exp(-x) if x < 1e30 else mp.mpf(0)


def spent(x):
    return -mp.expm1(-x) if x < 1000 else mp.mpf(1)


def symmetric(density, tail, from_tail):
    """The cumulative hazard, its inverse and the hazard, from the upper tail at z ≥ 0."""
    return (
        lambda z: -mp.log(tail(z)) if z > 0 else -mp.log1p(-tail(-z)),
        lambda h: from_tail(mp.exp(-h)) if h > mp.ln2 else -from_tail(spent(h)),
        lambda z: density(abs(z)) / (tail(z) if z > 0 else 1 - tail(-z)),
    )


def normal_from_tail(p):
    z = mp.sqrt(-2 * mp.log(2 * p)) if p < 0.5 else mp.mpf(0)
    for _ in range(50):
        tail = mp.ncdf(-z)
        step = mp.log(tail / p) * tail / mp.npdf(z)
        z += step
        if abs(step) < 1e-28:
            return z
    raise ArithmeticError("Newton's method did not converge")


def t4_tail(z):
    root = mp.sqrt(4 + z * z)
    gap = 4 / (root * (root + z))
    return gap**2 * (3 - gap) / 4


def t4_from_tail(p):
    root = mp.sqrt(4 * p * (1 - p))
    return 2 * mp.sqrt(abs(mp.cos(mp.acos(min(root, 1)) / 3) / root - 1))


HAZARDS = {
    "normal": symmetric(mp.npdf, lambda z: mp.ncdf(-z), normal_from_tail),
    "Cauchy": symmetric(
        lambda z: 1 / (mp.pi * (1 + z * z)), lambda z: mp.atan2(1, z) / mp.pi, lambda p: mp.cot(mp.pi * p)
    ),
    "Laplace": symmetric(lambda z: mp.exp(-z) / 2, lambda z: mp.exp(-z) / 2, lambda p: -mp.log(2 * p)),
    "logistic": symmetric(
        lambda z: mp.sech(z / 2) ** 2 / 4, lambda z: 1 / (1 + mp.exp(z)), lambda p: mp.log(1 / p - 1)
    ),
    "t4": symmetric(lambda z: 12 / mp.sqrt(4 + z * z) ** 5, t4_tail, t4_from_tail),
    "log-exponential": (mp.exp, mp.log, mp.exp),
    "exponential": (lambda z: max(z, 0), lambda h: h, lambda z: mp.mpf(z >= 0)),
}


def exact(name, loc, scale, low, high, noise=NOISE):
    """A row for each noise: the draw and its slopes in loc, scale, low, high and noise. Then the log mass's row."""
    if name == "Gumbel":
        rows = exact("log-exponential", -loc, scale, -high, -low, 1 - noise)[:, [0, 1, 2, 4, 3, 5]]
        return np.vstack([rows[:-1] * [-1, 1, -1, 1, 1, 1], rows[-1] * [1, -1, 1, -1, -1, 1]])
    cumulative, inverse, hazard = HAZARDS[name]
    a, b = (low - loc) / scale, (high - loc) / scale
    start, at_a, at_b = cumulative(a), hazard(a), hazard(b)
    span = cumulative(b) - start
    kept, lost, rows = spent(span), decayed(span), []
    for u in map(mp.mpf, noise):
        left = 1 - u * kept
        z = inverse(start - mp.log1p(-u * kept))
        density = hazard(z) * left
        da, db = (1 - u) * at_a / density, u * at_b * lost / density
        rows.append([loc + scale * z, 1 - da - db, z - a * da - b * db, da, db, scale * kept / density])
    da, db = -at_a / kept / scale, at_b * lost / kept / scale
    rows.append([mp.log(kept) - start, -da - db, -a * da - b * db, da, db, 0])
    return np.array([[float(value) for value in row] for row in rows])


def intervals(name):
    """Rows of (loc, scale, low, high), all exact in float32."""
    rows = [(loc, 10.0**power, -1, 1) for power in range(-12, 13, 3) for loc in (0, 0.3, -1, 1.5)]
    rows += [(z * scale, scale, -1, 1) for scale in (30, 1e3, 1e6, 1e12) for z in (-3, 0.7, 40)]
    # Either side of each switch of branch, and on it.
    starts = [-5, -1.01, -1, -0.99, 0, 0.5, 3, 7.99, 8, 8.01, 29.9, 30, 30.1, 40, 1e3, 1e5]
    widths = [7e-6, 2e-4, 2.3e-4, 0.99e-3, 1.01e-3, 4.8e-3, 5.1e-3, 0.099, 0.101, 2, 8, 1e3]
    for index, (start, width) in enumerate(itertools.product(starts, widths)):
        rows.append((-start, 1, 0, width) if index % 2 else (start, 1, -width, 0))
    rows = np.array(rows, np.float32).astype(float)
    return rows[rows[:, 0] < rows[:, 3]] if name == "exponential" else rows


@functools.cache
def reference(name):
    with mp.workdps(60):
        return np.array([exact(name, *map(mp.mpf, row)) for row in intervals(name)])


def outputs(name, parameters, u):
    draw, log_mass = FAMILIES[name].truncated(*parameters)
    return jnp.concatenate([draw(u), log_mass[None]])


@functools.cache
def forward(name):
    def along(parameters, u, direction):
        return jax.jvp(lambda p: outputs(name, p, u), (parameters,), (direction,))

    return jax.jit(along)


def evaluate(name, dtype, rows, u=NOISE, direction=0.0):
    """Padded to one shape, so that each law compiles once."""
    padded = np.resize(rows, (272, 4))
    direction = np.resize(np.broadcast_to(direction, np.shape(rows)), (272, 4))
    with jax.enable_x64(dtype == "float64"):
        found = forward(name)(*(np.asarray(part, dtype) for part in (padded.T, u[:, None], direction.T)))
    assert found[0].dtype == dtype
    return [np.asarray(part, float).T[: len(rows)] for part in found]


def assert_within(error, allowed, rows, label):
    ratio = np.nan_to_num(np.abs(error) / allowed, nan=np.inf)
    worst = np.unravel_index(ratio.argmax(), ratio.shape)
    assert ratio.max() <= 1, f"{label}: {ratio.max():.3g} times the bound at {rows[worst[0]]}, output {worst[1:]}"


def scales_of_error(name, dtype):
    """The law's interquartile range, and how far rounding the inputs and the result could move each output."""
    rows, truth, eps = intervals(name), reference(name), float(np.finfo(dtype).eps)
    spread = truth[:, 4, :1] - truth[:, 2, :1]
    with np.errstate(invalid="ignore", over="ignore"):
        moved = np.abs(truth[..., 0]) + np.abs(truth[..., 1:5] * rows[:, None]).sum(-1)
    return spread, eps * (8 * moved + truth[..., 5])


def representable(name):
    """exp(-exp(z)) soon has no logarithm in floating point."""
    return reference(name)[:, -1, 0] > -1e30


@every_law
def test_draws_and_log_masses(name, dtype):
    rows, truth, (spread, rounding) = intervals(name), reference(name)[..., 0], scales_of_error(name, dtype)
    found, tol, usual = evaluate(name, dtype, rows)[0], tolerance(name, dtype), representable(name)
    assert np.isfinite(found).all()
    assert ((rows[:, 2:3] <= found[:, :-1]) & (found[:, :-1] <= rows[:, 3:])).all()
    allowed = tol * spread + rounding[:, :-1] + 1e-30
    assert_within(found[:, :-1] - truth[:, :-1], allowed, rows, "draw")
    assert_within((found - truth)[usual, -1], tol + rounding[usual, -1], rows[usual], "log mass")
    assert (found[~usual, -1] < -1e29).all()


@every_law
def test_forward_derivatives(name, dtype):
    """Along steps that change the law by about its own size. A derivative may keep two digits fewer than a value."""
    usual = representable(name)
    rows, truth = intervals(name)[usual], reference(name)[usual]
    spread, rounding = (part[usual] for part in scales_of_error(name, dtype))
    size = np.hstack([np.repeat(spread, len(NOISE), 1), np.ones_like(spread)])
    edge_step = np.maximum(spread[:, 0], 1e-20)
    # A kink or a jump inside the interval leaves it after a step of the interval's width, however large the scale.
    kinked = (name in ("Laplace", "exponential")) & (rows[:, 2] <= rows[:, 0]) & (rows[:, 0] <= rows[:, 3])
    loc_step = np.where(kinked, np.minimum(rows[:, 1], rows[:, 3] - rows[:, 2]), rows[:, 1])
    for index, step in enumerate([loc_step, rows[:, 1], edge_step, edge_step]):
        found = evaluate(name, dtype, rows, direction=step[:, None] * np.eye(4)[index])[1]
        expected = truth[..., 1 + index] * step[:, None]
        assert np.isfinite(found).all(), rows[~np.isfinite(found).all(1)]
        # Where rounding moves a draw by a share of the spread, it moves the slope by that share too.
        allowed = (100 * tolerance(name, dtype) + 8 * rounding / (size + 1e-30)) * (size + np.abs(expected)) + 1e-30
        assert_within(found - expected, allowed, rows, ["loc", "scale", "low", "high"][index])


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=[] if dtype == "float32" and name in ("normal", "Cauchy") else pytest.mark.slow)
        for name in FAMILIES
        for dtype in ("float32", "float64")
    ],
)
def test_reverse_derivatives_are_finite(name, dtype):
    rows = intervals(name)[representable(name)]
    with jax.enable_x64(dtype == "float64"):
        gradient = jax.jit(jax.grad(lambda p: outputs(name, p, NOISE.astype(dtype)[:, None]).sum()))(
            rows.T.astype(dtype)
        )
    finite = np.isfinite(gradient).all(0)
    assert finite.all(), rows[~finite]


def signed_powers(low, high):
    return st.builds(lambda sign, power: sign * 10**power, st.sampled_from([-1, 0, 1]), st.floats(low, high))


@every_law
@given(
    cases=st.lists(st.tuples(signed_powers(-3, 5), st.floats(-12, 12), st.floats(-3, 3)), min_size=8, max_size=8),
    grid=st.lists(st.integers(1, 2**24 - 1), min_size=len(NOISE), max_size=len(NOISE)),
)
def test_draws_are_finite_inside_and_monotone(name, dtype, cases, grid):
    z, power, center = np.array(cases).T
    z = -np.abs(z) if name == "exponential" else z
    rows = np.column_stack([center + z * 10**power, 10**power, center - 1, center + 1]).astype(dtype).astype(float)
    found = evaluate(name, dtype, rows, np.sort(grid) / 2**24)[0]
    draws = found[:, :-1]
    assert np.isfinite(found).all()
    assert ((rows[:, 2:3] <= draws) & (draws <= rows[:, 3:])).all()
    assert (found[:, -1] <= tolerance(name, dtype)).all()
    assert (np.diff(draws) >= -2 * tolerance(name, dtype)).all()


def test_an_interval_below_an_exponential_law_has_no_mass():
    found = evaluate("exponential", "float32", np.array([[0.0, 1, -2, -1]]))[0][0]
    assert (found[:-1] == -1).all()
    assert found[-1] == -np.inf
