"""Priors that are solved for, against settled chains, which share only the models with them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ipjax
from ipjax import Box, Summary, problems
from ipjax.numerics import noise
from tests.support import assert_agree, assert_within

pytestmark = pytest.mark.filterwarnings("ignore::ipjax.OutsideBoxWarning")
MEAN, CAUCHY = problems.normal_mean(0.0), problems.cauchy_location(0.0)
VARIANCE = problems.normal_variance(1.0)
HEAVY = np.random.default_rng(0).standard_cauchy(25)


def by_chains(problem, data, box, target_se=0.002):
    result = ipjax.integral_priors(problem, box, key=1, target_se=target_se).bayes_factor(data)
    assert not result.effort.solved
    return result


@pytest.mark.parametrize(
    ("data", "box"),
    [
        (Summary(2, 3.0, 1.0), Box(20.0)),
        (Summary(1000, 0.05, 1.0), Box(1500.0)),
        (Summary(30, 0.4, 1.0), Box(5.0, 5.0)),
        (Summary(30, 10.0, 1.0), Box(5.0, 10.0)),
        (Summary(30, 0.3, 1.0), Box(0.1)),
    ],
    ids=["two values", "deep", "null on the edge", "null outside", "narrow"],
)
def test_the_normal_mean(data, box):
    solved = ipjax.bayes_factor(MEAN, data, box)
    assert solved.effort.solved and "prior solved" in repr(solved)
    assert_agree(solved, by_chains(MEAN, data, box))


@pytest.mark.parametrize("shift", [0.0, 1e4])
def test_the_cauchy_location(shift):
    solved = ipjax.bayes_factor(CAUCHY, HEAVY + shift, target_se=0.004)
    assert solved.effort.solved
    assert_agree(solved, by_chains(CAUCHY, HEAVY + shift, solved.constraint, 0.004))


@pytest.mark.parametrize(
    ("data", "box"),
    [(Summary(30, 0.0, 10.0), Box(50.0)), (Summary(1000, 0.0, 1.02), Box(5.0)), (Summary(8, 1.0, 0.3), Box(1.5, 0.0))],
    ids=["far above", "many values", "below and off centre"],
)
def test_the_variance(data, box):
    solved = ipjax.bayes_factor(VARIANCE, data, box)
    assert solved.effort.chains == 0 and solved.reliable and solved.se < 0.0025
    assert_agree(solved, ipjax.bayes_factor(VARIANCE, data, box, chains=1024, steps=6000))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ipjax.UnreliableWarning")
@pytest.mark.parametrize("room", [0.0, 1.0, 3.0])
def test_data_at_the_edge_of_a_box_do_not_feel_how_far_its_other_edge_is(room):
    near, far = (ipjax.bayes_factor(VARIANCE, Summary(30, 0.0, 1.0), Box(b, b - room)) for b in (10.0, 100.0))
    assert_agree(near, far)
    too_far = ipjax.bayes_factor(VARIANCE, Summary(30, 0.0, 1.0), Box(1000.0, 1000.0 - room))
    assert_within(too_far.log_bf10, near.log_bf10, too_far.se)


def test_a_box_too_wide_for_the_nodes_goes_to_the_chains_and_the_curve_does_not_jump():
    narrower, wider = (ipjax.bayes_factor(MEAN, Summary(10, 0.4, 1.0), Box(b)) for b in (4e3, 8e3))
    assert narrower.effort.solved and not wider.effort.solved
    assert_agree(narrower, wider)


@pytest.mark.slow
@pytest.mark.parametrize("b", [5.0, 300.0, 4000.0])
def test_the_nodes_error_is_inside_the_standard_error(b):
    data = Summary(1000, 0.02, 1.0)
    usual = [ipjax.bayes_factor(MEAN, data, Box(b), key=key, target_se=0.001).log_bf10 for key in range(200)]
    finer = ipjax.bayes_factor(MEAN, data, Box(b), target_se=2e-5)
    assert_within(np.mean(usual), finer.log_bf10, np.hypot(1e-4, np.std(usual) / 200**0.5))


@pytest.mark.slow
@pytest.mark.parametrize("work", [{}, {"chains": 4096, "steps": 512}])
def test_the_cauchy_derivative_in_a_box_off_the_null(work):
    slope = ipjax.sensitivity.derivative(CAUCHY, HEAVY, Box(6.0, 3.0), **work)
    change = ipjax.bayes_factor(CAUCHY, HEAVY, Box(6 * np.exp([0.04, -0.04]), 3.0), key=1).difference(0, 1)
    assert slope.reliable and slope.derivative_se < 0.01
    assert_within(slope.dlog_bf10_dlog_b, change.value / 0.08, np.hypot(slope.derivative_se, change.se / 0.08))


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 2, 8, 16]))
def test_the_first_blocks_of_a_nested_lattice_are_evenly_spread(seed, blocks):
    shift = np.random.default_rng(seed).integers(0, 2**32, 5, dtype=np.uint32)
    u = np.hstack([noise.nested_uniforms(shift, np.int32(block), 64, np.dtype("f4")) for block in range(blocks)])
    assert ((u > 0) & (u < 1)).all()
    assert np.diff(np.sort(u), axis=1).max() <= 2 / u.shape[1] + 1e-6  # folding at most doubles a gap


@pytest.mark.slow
@pytest.mark.parametrize("problem", [MEAN, CAUCHY], ids=["normal", "Cauchy"])
def test_a_set_that_is_no_product_agrees_with_the_papers_estimator(problem):
    y, spread = HEAVY[:5], ipjax.SpreadBox(6.0, floor=1.0)
    solved = ipjax.bayes_factor(problem, y, spread, target_se=0.005)
    assert_agree(solved, ipjax.bayes_factor(problem, y, spread, key=1, estimator="ergodic", target_se=0.01))
