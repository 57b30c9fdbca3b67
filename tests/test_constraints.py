"""Constrained training samples and their log P(θ), against SciPy's distributions and plain quadrature.

Noise is a fixed grid, so nothing here can fail by chance.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from ipjax import Box, SpreadBox, Summary, Unconstrained, families
from ipjax.core.constraint import Frame, Law

LAWS = {"normal": stats.norm, "Laplace": stats.laplace, "Cauchy": stats.cauchy, "Gumbel": stats.gumbel_r}
CENTER, B, FLOOR = 0.5, 2.0, 0.25
LOW, HIGH = CENTER - B, CENTER + B
# Ordinary; nearly flat; a scale far below the floor, also at an edge; a location outside the box on either side.
THETAS = np.array([(0.3, 1), (40, 1e3), (0.55, 0.05), (1.0, 0.01), (2.45, 0.05), (4, 0.7), (-3, 0.5), (-1.5, 0.02)])
U = (np.arange(64) + 0.5) / 64
every_law = pytest.mark.parametrize("name", LAWS)


def run(constraint, name, size, noise):
    """Draws of shape (thetas, size, points) and log masses, in float32 as the chain makes them."""

    @jax.jit
    def restricted(constraint, loc, scale, u):
        draw, log_mass = constraint.restrict(Law(families.as_family(name), size, loc[None], scale))
        return draw(u), log_mass

    points = noise.shape[1]
    loc, scale = np.repeat(THETAS, points, 0).T
    x, log_mass = (np.asarray(part, float) for part in restricted(constraint, loc, scale, np.tile(noise, len(THETAS))))
    return x.reshape(size, -1, points).swapaxes(0, 1), log_mass[::points]


def log_between(law, low, high):
    """From the tail that holds the digits."""
    upper = np.asarray(low > law.median())
    with np.errstate(all="ignore"):
        big, small = (
            np.where(upper, law.logsf(low), law.logcdf(high)),
            np.where(upper, law.logsf(high), law.logcdf(low)),
        )
        return np.where((high > low) & (big > -np.inf), big + np.log(-np.expm1(small - big)), -np.inf)


@every_law
def test_box(name):
    noise = np.stack([U, U[::-1]])
    for theta, x, log_mass in zip(THETAS, *run(Box(B, CENTER), name, 2, noise), strict=True):
        law = LAWS[name](*theta)
        expected = log_between(law, LOW, HIGH)
        assert log_mass == pytest.approx(2 * expected, rel=1e-5, abs=1e-5)
        np.testing.assert_allclose(np.exp(log_between(law, LOW, x) - expected), noise, atol=1e-4)


def test_box_with_a_location_for_each_value():
    loc = np.array([[-1.0], [0.0], [5.0]])
    restrict = jax.jit(lambda loc: Box(B, CENTER).restrict(Law(families.Normal(), 3, loc, np.ones(1))).log_mass)
    assert restrict(loc)[0] == pytest.approx(log_between(stats.norm(loc), LOW, HIGH).sum(), rel=1e-5)


def test_unconstrained():
    x, log_mass = run(Unconstrained(), "Gumbel", 1, U[None])
    assert not log_mass.any()
    np.testing.assert_allclose(stats.gumbel_r.cdf(x[:, 0], *THETAS.T[..., None]), np.tile(U, (len(x), 1)), atol=1e-4)


@every_law
def test_spread_box_of_one_value(name):
    for theta, (x,), log_mass in zip(THETAS, *run(SpreadBox(B, FLOOR, CENTER), name, 1, U[None]), strict=True):
        law = LAWS[name](*theta)

        def log_below(x, law=law):
            return np.logaddexp(
                log_between(law, LOW, np.minimum(x, CENTER - FLOOR)), log_between(law, CENTER + FLOOR, x)
            )

        assert ((np.abs(x - CENTER) >= FLOOR) & (np.abs(x - CENTER) <= B)).all()
        assert log_mass == pytest.approx(log_below(HIGH), rel=1e-5, abs=1e-5)
        np.testing.assert_allclose(np.exp(log_below(x) - log_below(HIGH)), U, atol=1e-4)


def test_spread_box_of_one_exponential_value():
    """The half of the box below the location is empty."""
    law = Law(families.Exponential(), 1, np.zeros((1, 1)), np.ones(1))

    def restricted(box):
        draw, log_mass = box.restrict(law)
        return draw(U[None]), log_mass

    x, log_mass = jax.jit(restricted)(SpreadBox(B, FLOOR, 0))
    assert log_mass[0] == pytest.approx(np.log(np.exp(-FLOOR) - np.exp(-B)), abs=1e-6)
    np.testing.assert_allclose(x[0], FLOOR + stats.truncexpon(B - FLOOR).ppf(U), atol=1e-5)


@pytest.mark.parametrize("name", ["normal", *(pytest.param(name, marks=pytest.mark.slow) for name in list(LAWS)[1:])])
def test_spread_box_of_two_values(name):
    """The smaller value is inverted numerically. 0.002 is the default standard error of a log Bayes factor."""
    noise = np.stack([np.concatenate([U / 2, 0.5 + U / 2]), np.tile(U[np.arange(64) * 27 % 64], 2)])
    grid, step = np.linspace(LOW, HIGH - FLOOR, 100_001, retstep=True)
    middles, errors = grid[1:] - step / 2, []
    for theta, x, log_mass in zip(THETAS, *run(SpreadBox(B, FLOOR, CENTER), name, 2, noise), strict=True):
        law, (smaller, larger) = LAWS[name](*theta), np.sort(x, 0)
        assert ((smaller >= LOW) & (larger <= HIGH) & (larger - smaller >= FLOOR - 1e-6)).all()
        assert ((x[0] > x[1]) == (noise[0] > 0.5)).all()
        with np.errstate(over="ignore"):
            log_totals = np.logaddexp.accumulate(law.logpdf(middles) + log_between(law, middles + FLOOR, HIGH))
        first = np.interp(smaller, grid, np.append(0, np.exp(log_totals - log_totals[-1])))
        second = np.exp(log_between(law, smaller + FLOOR, larger) - log_between(law, smaller + FLOOR, HIGH))
        mass_error = abs(log_mass - log_totals[-1] - np.log(2 * step))
        errors.append([mass_error, np.abs(first - np.tile(U, 2)).max(), np.abs(second - noise[1]).max()])
    np.testing.assert_array_less(errors, 0.002)


@pytest.mark.slow
@every_law
def test_spread_box_derivatives_match_differences(name):
    def outputs(parameters):
        loc, scale, b, floor = parameters
        law = Law(families.as_family(name), 2, loc[None, None], scale[None])
        draw, log_mass = SpreadBox(b, floor, CENTER).restrict(law)
        return jnp.append(draw(np.array([[0.2], [0.6]])), log_mass)

    with jax.enable_x64():
        value, slopes = jax.jit(outputs), jax.jit(jax.jacfwd(outputs))
        for theta in THETAS:
            at = np.array([*theta, B, FLOOR])
            differences = [(value(at + step) - value(at - step)) / 2e-7 for step in 1e-7 * np.eye(4)]
            np.testing.assert_allclose(slopes(at).T, differences, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("size", "rows"), [(3, 1), (2, 2)])
def test_spread_box_refuses_other_samples(size, rows):
    with pytest.raises(ValueError, match="one or two values"):
        SpreadBox(B, FLOOR, CENTER).restrict(Law(families.Normal(), size, np.zeros((rows, 1)), np.ones(1)))


def test_in_frame():
    box = SpreadBox(B, FLOOR, CENTER).in_frame(Frame(np.float64(1.5), np.float64(0.5)))
    assert (box.b, box.floor, box.center) == (4, 0.5, -2)


def test_box_around_data():
    y = np.array([1.0, 2, 4, 9, 3, 5])
    summaries = [Summary(3, part.mean(), part.std(ddof=1)) for part in (y[:3], y[3:])]
    for data in y, list(y), Summary(6, y.mean(), y.std(ddof=1)), [y[:2], y[2:]], summaries:
        box = Box.around(data)
        assert (box.center, box.b) == pytest.approx((y.mean(), 5 * y.std(ddof=1)), rel=1e-14)
    assert Box.around(np.stack([y, 2 * y])).b == pytest.approx(5 * y.std(ddof=1) * np.array([1, 2]))


def test_box_around_holds_an_outlier():
    box = Box.around(np.append(np.linspace(-1, 1, 99), 1000))
    assert box.center + box.b == pytest.approx(1000)


@pytest.mark.parametrize(("data", "message"), [([1.0], "two obs"), ([2, 2, 2], "constant"), ([], "empty")])
def test_box_around_refuses(data, message):
    with pytest.raises(ValueError, match=message):
        Box.around(data)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        *((Box, (b,), "half-width") for b in (0, -1, np.inf, np.nan, "wide", None, [1, 0])),
        *((SpreadBox, (1, floor), "floor") for floor in (0, -1, np.nan, 1, 2, [0.5, 3])),
        (Box, (1, np.inf), "center"),
        (Box, ([1, 2], [1, 2, 3]), "broadcast"),
        (SpreadBox, ([1, 2], [0.1, 0.2, 0.3]), "broadcast"),
    ],
)
def test_bad_arguments(kind, arguments, message):
    with pytest.raises(ValueError, match=message):
        kind(*arguments)
