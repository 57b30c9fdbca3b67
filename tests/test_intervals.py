"""The interval null."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ipjax
from ipjax.cli import arguments
from ipjax.models.interval import IntervalNormalModel
from ipjax.problems import normal_mean_interval, two_sample_interval
from tests import plain_chains
from tests.support import DARWIN, assert_agree, assert_within


@pytest.mark.parametrize(
    ("margin", "data", "b", "reference"),
    [(10, ipjax.Summary(15, 20.933, 37.744), 200, -0.0264), (0.2, ipjax.Summary(400, 0.03, 1), 5, -9.8403)],
)
def test_values_from_independent_long_chains(margin, data, b, reference):
    result = ipjax.bayes_factor(normal_mean_interval(-margin, margin), data, ipjax.Box(b))
    assert result.reliable and result.se < 0.003
    assert_within(result.log_bf10, reference, np.hypot(result.se, 0.001))


def test_a_vanishing_interval_is_the_point_null():
    narrow = ipjax.bayes_factor(normal_mean_interval(-1e-7, 1e-7), DARWIN)
    assert_agree(narrow, ipjax.bayes_factor(ipjax.problems.normal_mean(0.0), DARWIN))


def test_the_default_box_is_centred_on_the_interval_and_reaches_past_it():
    result = ipjax.bayes_factor(normal_mean_interval(-1000, 3000), DARWIN + 1000)
    assert (result.constraint.center, result.constraint.b) == (1000, 4000)
    assert result.reliable and result.log_bf10 < -30 and "within [-1000, 3000]" in str(result)


@pytest.mark.parametrize("ends", [(1, 1), (2, 1), (0, np.inf), (np.nan, 1)])
def test_a_faulty_interval_is_refused(ends):
    with pytest.raises(ValueError, match="the interval's"):
        normal_mean_interval(*ends)


@given(st.floats(-8, 8), st.floats(-7, 1.5), st.booleans())
def test_the_chance_of_the_set(mean, log_margin, within):
    margin = np.exp(log_margin)
    model = IntervalNormalModel(size=2, groups=1, mean=0.0, margin=np.float32(margin), within=within)
    near, far = stats.norm.sf(np.array([abs(mean) - margin if within else margin - abs(mean), abs(mean) + margin]))
    distance = max(abs(mean) - margin if within else margin - abs(mean), 0)
    wanted = np.log(near - far if within else near + far) + distance**2 / 2
    assert model.log_mild_mass(np.float32(mean), np.float32(1)) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.slow
def test_two_samples_agree_with_a_plain_chain():
    groups = [np.array([1.9, 0.4, 2.6, 1.2]), np.array([0.3, -0.8, 1.1])]
    result = ipjax.bayes_factor(two_sample_interval(-0.2, 1.4), groups, ipjax.Box(2.5, 0.5))
    wanted, se = plain_chains.interval([groups[0] - 0.6, groups[1]], -0.8, 0.8, result.constraint, steps=20_000)
    assert result.reliable and se < 0.005
    assert_within(result.log_bf10, wanted, np.hypot(result.se, se))


@pytest.mark.slow
def test_the_derivative_in_an_end_matches_differences():
    def estimate(high, **keywords):
        return ipjax.bayes_factor(normal_mean_interval(-10.0, high), DARWIN, ipjax.Box(200.0, 0.0), **keywords)

    slope = jax.grad(lambda high, key: estimate(high, key=key, target_se=0.01).log_bf10)
    slopes = jax.jit(jax.vmap(slope, (None, 0)))(10.0, jax.random.split(jax.random.key(0), 16))
    below, above = estimate(8.0, target_se=0.001), estimate(12.0, target_se=0.001)
    se = np.hypot(slopes.std(ddof=1) / 4, np.hypot(below.se, above.se) / 4)
    assert se < 0.002
    assert_within(slopes.mean(), (above.log_bf10 - below.log_bf10) / 4, se)


def test_the_named_test_is_the_problem_for_one_sample_and_for_pairs():
    wanted = ipjax.bayes_factor(normal_mean_interval(-10, 10), DARWIN)
    one, pairs = (
        ipjax.ttest(DARWIN, interval=(-10, 10)),
        ipjax.ttest(2 * DARWIN, DARWIN, paired=True, interval=[-10, 10]),
    )
    assert one.log_bf10 == pairs.log_bf10 == wanted.log_bf10
    assert "the mean difference, x minus y, is within [-10, 10]" in pairs.sentence()
    assert one.effects() == ipjax.ttest(DARWIN).effects()  # H1 alone would rule out the values in the interval
    away = ipjax.ttest(DARWIN + 100, interval=(90, 110))
    assert away.effect_size().mean == pytest.approx(one.effect_size().mean) and "interval's middle" in away.sentence()


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"interval": 1.0}, "a pair"),
        ({"interval": (0, np.inf)}, "directional"),
        ({"interval": (-1, 1), "mu": 2}, "not both"),
        ({"interval": (-1, 1), "alternative": "less"}, "both sides"),
    ],
)
def test_the_named_test_refuses_what_has_no_meaning(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        ipjax.ttest(DARWIN, **keywords)


@pytest.mark.parametrize("typed", ["--interval -1e-1 -.05", "--interval=-0.1,-0.05", "--interval −0.1, −0.05"])
def test_negative_ends_in_the_shell(typed):
    for line in f"ttest {typed} x.csv", f"ttest x.csv {typed} --json":
        assert arguments.parse(line.split()).interval == [-0.1, -0.05]
