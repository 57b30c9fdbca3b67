"""Hard data under default settings. Each remedy is checked against an estimator that does not use it."""

import math

import numpy as np
import pytest

import ipjax
from ipjax import Box, Summary, problems

slow = pytest.mark.slow
CAUCHY = np.random.default_rng(0).standard_cauchy(100_000)
OFFSETS = np.random.default_rng(1).normal(size=20)


def groups(means, sizes=10):
    return [Summary(n, mean, 1.0) for mean, n in zip(means, np.broadcast_to(sizes, len(means)), strict=True)]


def assert_agree(first, second):
    assert first.reliable and second.reliable
    assert abs(first.log_bf10 - second.log_bf10) < 4 * math.hypot(first.se, second.se)


@pytest.mark.parametrize(
    ("problem", "data", "box", "steps"),
    [
        (problems.normal_mean(), Summary(2, 3.0, 1.0), Box(3000.0), 4096),
        pytest.param(problems.one_way_anova(3), groups([0, 0.5, 1]), Box(100.0), 8192, marks=slow),
        pytest.param(problems.one_way_anova(6), groups(0.6 * OFFSETS[:6]), Box(12.0), 4096, marks=slow),
    ],
)
def test_splitting_agrees_with_plain_chains(problem, data, box, steps):
    plain = ipjax.bayes_factor(problem, data, box, chains=4096 if problem.center is not None else 16384, steps=steps)
    assert_agree(ipjax.bayes_factor(problem, data, box, target_se=0.005), plain)


@slow
@pytest.mark.parametrize(
    ("problem", "data", "box"),
    [
        (problems.normal_mean(), Summary(10, 100.0, 1.0), Box(3.0)),
        (problems.normal_mean(), Summary(10, 1e5, 1.0), Box(5.0, 1e5)),
        (problems.normal_variance(), Summary(10, 0.0, 8.0), None),
        (problems.normal_variance(), Summary(10, 0.0, 0.05), Box(1.0)),
    ],
)
@pytest.mark.filterwarnings("ignore::ipjax.OutsideBoxWarning")
def test_the_table_agrees_with_the_bridge(problem, data, box):
    assert_agree(
        *(ipjax.bayes_factor(problem, data, box, estimator=name, target_se=0.005) for name in ("auto", "bridge"))
    )


def test_errors_are_honest_for_two_values_far_from_the_null():
    runs = [ipjax.ttest(Summary(2, 1e5, 1.0), key=key, target_se=0.005) for key in range(200)]
    assert 0.8 < np.std([run.log_bf10 for run in runs]) / np.mean([run.se for run in runs]) < 1.25


def test_overwhelming_evidence_prints_as_a_number():
    result = ipjax.bayes_factor(problems.normal_mean(), Summary(10**7, 1e5, 1.0))
    leading = 10**7 / 2 * math.log1p(1e10 * 10**7 / (10**7 - 1))
    assert result.reliable and abs(result.log_bf10 - leading) < 50
    assert "inf" not in str(result) and f"e+{int(result.log_bf10 / math.log(10))}" in str(result)


@slow
@pytest.mark.parametrize(
    ("problem", "data", "box"),
    [
        (problems.one_way_anova(20), groups(0.6 * OFFSETS), Box(100.0)),
        (problems.one_way_anova(20), groups(300 * OFFSETS), None),
        (problems.one_way_anova(20), groups(OFFSETS, [1, 500] * 10), None),
        (problems.normal_variance(), Summary(10, 0.0, 1e3), None),
        (problems.exponential_mean(), Summary(5, 1e-6), None),
        (problems.cauchy_location(), CAUCHY, None),
        (problems.cauchy_location(), np.append(CAUCHY[:20], 1e12), None),
        (problems.cauchy_location(), CAUCHY[:20] + 1e5, None),
    ],
)
def test_two_keys_agree_and_are_reliable(problem, data, box):
    assert_agree(*(ipjax.bayes_factor(problem, data, box, key=key) for key in (1, 2)))
