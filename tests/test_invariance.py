"""What must not change the evidence.

Both calls of a comparison share a key, so most differences are rounding alone, and the checks allow one standard
error where they allow four for independent runs.
"""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ipjax
from ipjax import Box, Summary, problems
from tests.support import assert_agree

# Each makes a problem and its data from standard normal values, in units that have this origin and size.
MAKERS = {
    "mean": lambda z, origin, unit: (problems.normal_mean(origin), origin + unit * z),
    "variance": lambda z, origin, unit: (problems.normal_variance(unit), origin + unit * z),
    "anova": lambda z, origin, unit: (problems.one_way_anova(3), [origin + unit * z[i::3] for i in range(3)]),
    "cauchy": lambda z, origin, unit: (problems.cauchy_location(origin), origin + unit * z),
    "exponential": lambda z, _, unit: (problems.exponential_mean(unit), unit * np.abs(z)),
    "known variance": lambda z, origin, unit: (problems.normal_mean_known_variance(origin, unit), origin + unit * z),
    "families": lambda z, origin, unit: (problems.normal_vs_laplace_location_scale(), origin + unit * z),
}
few = settings(max_examples=6)


def kinds(*names, slow=("cauchy", "exponential")):
    return pytest.mark.parametrize("kind", [pytest.param(n, marks=[pytest.mark.slow] * (n in slow)) for n in names])


@st.composite
def samples(draw):
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    return generator.normal(draw(st.floats(-2, 2)), draw(st.floats(0.5, 2)), draw(st.integers(6, 16)))


def run(problem, data, box=None, **keywords):
    return ipjax.bayes_factor(problem, data, box, target_se=0.005, **keywords)


def assert_same(first, second):
    assert first.reliable and second.reliable
    assert abs(first.log_bf10 - second.log_bf10) <= max(first.se, second.se, 1e-5)


@kinds(*MAKERS)
@few
@given(z=samples(), power=st.sampled_from([-9, 9]) | st.floats(-9, 9))
def test_a_change_of_units(kind, z, power):
    assert_same(run(*MAKERS[kind](z, 0.0, 1.0)), run(*MAKERS[kind](z, 0.0, 10.0**power)))


@kinds(*(name for name in MAKERS if name != "exponential"))
@few
@given(z=samples(), shift=st.sampled_from([-1e9, 1e9]))
def test_a_shift_of_the_data_and_the_null(kind, z, shift):
    z = (z + shift) - shift  # the digits that survive the shift
    assert_same(run(*MAKERS[kind](z, 0.0, 1.0)), run(*MAKERS[kind](z, shift, 1.0)))


@kinds(*MAKERS)
@few
@given(z=samples(), random=st.randoms(use_true_random=False))
def test_the_order_of_rows_and_groups(kind, z, random):
    def shuffled(items):
        return [shuffled(item) if np.ndim(item) else item for item in random.sample(list(items), len(items))]

    problem, data = MAKERS[kind](z, 0.0, 1.0)
    assert_same(run(problem, data), run(problem, shuffled(data)))


@kinds("mean", "variance", "anova", "exponential", "known variance")
@few
@given(z=samples())
def test_summaries_in_place_of_raw_data(kind, z):
    def summary(values):
        return Summary(len(values), values.mean(), values.std(ddof=1))

    problem, data = MAKERS[kind](z, 0.0, 1.0)
    raw = run(problem, data)
    assert_same(raw, run(problem, list(map(summary, data)) if kind == "anova" else summary(data), raw.constraint))


@kinds("mean", "variance", "anova", "cauchy", "exponential", slow=("variance", "anova", "cauchy", "exponential"))
@few
@given(z=samples())
def test_float64_in_place_of_float32(kind, z):
    single = run(*MAKERS[kind](z, 0.0, 1.0))
    with jax.enable_x64():
        assert_agree(single, run(*MAKERS[kind](z, 0.0, 1.0)))


@pytest.mark.parametrize(
    ("problem", "data_at", "box", "path"),
    [
        (problems.normal_mean(0.0), lambda t: Summary(10, 0.4 * t, t), Box(1.0), np.geomspace(0.3, 1e-6, 60)),
        (problems.normal_mean(0.0), lambda t: Summary(5, t, 1.0), None, np.geomspace(10, 1e6, 60)),
        (problems.normal_variance(1.0), lambda t: Summary(5, 0.0, t), Box(6.0, 0.0), np.geomspace(0.8, 1.25, 24)),
    ],
    ids=["into splitting and float64", "away from the null", "across the boundary"],
)
def test_single_calls_lie_on_a_smooth_curve(problem, data_at, box, path):
    results = [run(problem, data_at(t), box) for t in path]
    values, variances = np.array([(result.log_bf10, result.se**2) for result in results]).T
    assert all(result.reliable for result in results)
    # A fourth difference takes out the curve and leaves a jump. The bound is for independent errors.
    assert np.all(np.abs(np.diff(values, 4)) <= 4 * np.convolve(variances, [1, 16, 36, 16, 1], "valid") ** 0.5)


def smls(count):
    """The pattern of NIST's SmLs07 to SmLs09: nine groups near 1e12, a tenth apart."""
    return [1e12 + np.array([mean, *[mean - 0.1, mean + 0.1] * count]) for mean in [0.4, *[0.3, 0.5] * 4]]


@pytest.mark.parametrize(
    "test",
    [
        lambda groups, origin: ipjax.ttest(groups[0], mu=origin + 0.375),
        lambda groups, origin: ipjax.ttest(*groups[:2]),
        lambda groups, origin: ipjax.anova(*groups[:3]),
        lambda groups, origin: ipjax.bayes_factor(problems.normal_mean_known_variance(origin + 0.375, 0.1), groups[0]),
        *(
            pytest.param(test, marks=pytest.mark.slow)
            for test in (
                lambda groups, origin: ipjax.anova(*groups, target_se=0.01),
                lambda groups, origin: ipjax.ttest(*groups[:2], mu=0.07),
                lambda groups, origin: ipjax.ttest(*groups[:2], equal_var=False, target_se=0.01),
            )
        ),
    ],
)
def test_data_far_from_zero_keep_their_digits(test):
    far, near = test(smls(1000), 1e12), test([group - 1e12 for group in smls(1000)], 0.0)
    assert abs(far.log_bf10 - near.log_bf10) < 1e-6 + near.se / 4  # the random numbers are shared
