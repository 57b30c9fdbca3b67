"""Models from densities and from other libraries' distributions, against independent values."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy import special, stats
from scipy import stats as scipy_stats
from scipy.special import gammaln

import ipjax
from ipjax import Box, model_from_density
from ipjax.numerics import densities
from ipjax.numerics.fingerprints import Fingerprinted
from ipjax.problems import pair
from ipjax.progress import showing_progress
from scripts import density_models, density_references
from scripts.density_models import COUNTS, HOURS, POSITIVE
from tests import own_models as own
from tests.support import assert_within

log_marginal = jax.jit(lambda model, x: model.log_marginal(x, None))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "data", "value", "error"),
    [  # from scripts/density_references.py
        (density_models.gamma_against_log_normal, HOURS, -0.3337, 0.0019),
        (density_models.poisson_against_negative_binomial, COUNTS, 4.3149, 0),
    ],
    ids=["gamma", "negative binomial"],
)
def test_two_parameters_match_an_independent_chain_at_the_default_effort(build, data, value, error):
    result = ipjax.bayes_factor(build(), data)
    assert result.reliable and result.se <= 0.02
    assert_within(result.log_bf10, value, np.hypot(result.se, error))


@pytest.mark.parametrize(
    "highest", [12, pytest.param(400, marks=pytest.mark.slow)], ids=["every count", "grouped counts"]
)
def test_poisson_against_geometric_matches_the_chain_solved_on_its_finite_states(highest):
    y, models = np.array([0, 1, 3, 2, 7, 1, 0, 4.0]), (density_references.poisson(), density_references.geometric())
    result = ipjax.bayes_factor(own.poisson_against_geometric(), y, Box.between(0, highest), target_se=0.005)
    assert result.reliable
    assert_within(result.log_bf10, density_references.solved_counts(y, highest, 1, *models), result.se)


def test_counts_are_checked():
    problem, y = own.poisson_against_geometric(), np.array(COUNTS)
    with pytest.raises(ValueError, match="discrete"):
        ipjax.sensitivity.derivative(problem, y)
    with pytest.raises(ValueError, match="whole numbers"):
        ipjax.bayes_factor(problem, y + 0.5)
    with pytest.raises(ValueError, match="support"):
        ipjax.bayes_factor(problem, -y)


@pytest.fixture(scope="module")
def cauchy():
    return own.from_density("Cauchy").pair.alternative


@given(log_gap=st.floats(-25, 25), offset=st.floats(-1e5, 1e5))
def test_the_grids_follow_a_posterior_with_two_modes_in_any_units(cauchy, log_gap, offset):
    """Two values of any location-scale family have the marginal 1 / (2 |x₁ - x₂|)."""
    with jax.enable_x64():
        found = log_marginal(cauchy, np.exp(log_gap) * np.array([[offset], [offset + 1]]))
    assert float(found[0]) == pytest.approx(-np.log(2) - log_gap, abs=0.005)


def scale_model(log_density, log_prior=lambda theta: -jnp.log(theta["scale"]), **keywords):
    return model_from_density(log_density, log_prior, {"scale": POSITIVE}, **keywords)


@pytest.fixture(scope="module")
def poisson():
    return own.poisson_against_geometric().pair.null.resized(2)


@given(counts=st.lists(st.integers(0, 10**6), min_size=2, max_size=2))
def test_the_grids_follow_a_narrow_posterior_between_two_values(poisson, counts):
    x = np.array(counts, float)
    with jax.enable_x64():
        found, total = float(log_marginal(poisson, x[:, None])[0]), x.sum() + 0.5
    assert found == pytest.approx(gammaln(total) - total * np.log(2) - gammaln(x + 1).sum(), abs=1e-3)


def test_a_heavy_tailed_peak_is_found_in_a_wide_interval():
    modes = np.linspace(-900, 900, 181)
    ends = jnp.full(181, 1000.0)
    found = jax.jit(lambda: densities.between(lambda x: stats.cauchy.logpdf(x, modes), -ends, ends, 1).log_mass)()
    wanted = np.log(scipy_stats.cauchy.cdf(1000, modes) - scipy_stats.cauchy.cdf(-1000, modes))
    assert np.quantile(abs(found - wanted), 0.9) < 0.01


def test_a_slope_that_overflows_far_from_the_mass_leaves_the_derivative_finite():
    log_density = densities.with_finite_slopes(lambda x, shape: -(x**shape))
    slope = jax.jit(jax.jacfwd(lambda x: jax.nn.logsumexp(log_density(x, jnp.array([2.0, 127.0])))))
    assert slope(2.0) == pytest.approx(-4)


def normal_density(x, theta):
    return stats.norm.logpdf(x, 0, theta["scale"])


def test_an_improper_posterior_is_refused():
    """The square of the scale overflows, which cuts its flat tail short."""
    flat = scale_model(normal_density, lambda theta: 0 * theta["scale"])
    with pytest.raises(ValueError, match=r"posterior of scale .* is improper"):
        ipjax.bayes_factor(pair(flat, scale_model(normal_density)), [0.3, -1.0, 2.0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((normal_density, lambda theta: 0 * theta["scale"]), "too small"),
        ((lambda x, theta: normal_density(x, theta) + 0.1,), "does not integrate to 1"),
    ],
)
def test_check_model_names_a_densitys_mistakes(arguments, message):
    with pytest.raises(ipjax.ModelError, match=message):
        ipjax.check_model(scale_model(*arguments), Box(2.0))


def test_the_default_set_confines_the_pair():
    def default(problem):
        return problem.complete(None, problem.observe(HOURS))

    logs = np.log(HOURS)
    found = default(density_models.gamma_against_log_normal())
    assert (found.b, found.center, found.floor) == pytest.approx((5 * logs.std(ddof=1), logs.mean(), found.b / 50))
    assert "log scale" in str(found.with_values(b=3.0))
    with pytest.raises(ValueError, match="positive"):
        found.with_values(b=-3.0)
    assert type(default(pair(ipjax.model_from_family("normal"), ipjax.model_from_family("t4")))) is ipjax.SpreadBox
    assert type(default(density_models.poisson_against_negative_binomial())) is Box


@pytest.fixture(scope="module")
def dist():
    return pytest.importorskip("numpyro.distributions", exc_type=ImportError)


def test_numpyro_gives_a_family(dist):
    family, z = ipjax.model_from_family(dist.Logistic(0.0, 1.0)).family, np.linspace(-3, 3, 5)
    found = jax.jit(lambda: (family.log_density(z), family.quantile(scipy_stats.logistic.cdf(z))))()
    np.testing.assert_allclose(found, (scipy_stats.logistic.logpdf(z), z), atol=1e-5)
    with pytest.raises(ValueError, match="whole real line"):
        ipjax.model_from_family(dist.Exponential(1.0))


def test_numpyro_gives_a_density_with_its_support(dist):
    counts = scale_model(lambda theta: dist.Poisson(theta["scale"]))
    assert counts.discrete and counts.support == (0, np.inf)
    waits = scale_model(lambda theta: dist.Exponential(1 / theta["scale"]))
    assert not waits.discrete and waits.support == (0, np.inf)
    x = np.array([[1e-6, 1.0, 1e6]])
    np.testing.assert_allclose(log_marginal(waits, x), -np.log(x[0]), atol=1e-3)


def test_scipy_is_refused_with_the_way_out():
    with pytest.raises(TypeError, match=r"jax\.scipy\.stats"):
        ipjax.model_from_family(scipy_stats.norm())
    with pytest.raises(ValueError, match="log_density failed"):
        scale_model(lambda x, theta: scipy_stats.expon.logpdf(x, scale=theta["scale"]))


def test_a_functions_price_grows_with_its_work():
    def price(function):
        return Fingerprinted(function, "f", np.float64(1)).nanoseconds

    def looping(length):
        return lambda x: jax.lax.fori_loop(0, length, lambda _, value: jnp.exp(-value), x)

    assert price(lambda x: special.gammainc(2.0, x)) > 100 * price(jnp.exp) > 0
    assert price(looping(1000)) == pytest.approx(100 * price(looping(10)))
    assert price(lambda x: jnp.exp(x * np.arange(1000)).sum()) > 1000 * price(jnp.exp)


def test_compilation_shows_as_progress(capsys):
    shown, deadline = [], time.monotonic() + 60

    def wait_for_the_bar(x):
        while "compiling" not in "".join(shown) and time.monotonic() < deadline:
            time.sleep(0.05)
            shown.append(capsys.readouterr().err)
        return x

    with showing_progress(True):
        jax.jit(wait_for_the_bar)(1.0)
    assert "compiling" in "".join(shown)
