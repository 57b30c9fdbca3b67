"""Default calls against independently computed values, and the diagnostics against runs that are known to be bad."""

import math
import warnings

import numpy as np
import pytest

import ipjax
from ipjax import Box, SpreadBox, Summary, Unconstrained, UnreliableWarning, problems
from tests.support import CASES, DARWIN, arguments, assert_agree, assert_within

pytestmark = pytest.mark.filterwarnings("ignore::ipjax.OutsideBoxWarning")

# Each new number of groups, and each problem's derivative, is another compilation.
SLOW_VALUES = {"toothgrowth by supplement", "chickwts", "6 groups, 30 sd apart", "10 groups, 5 sd apart", "20 groups"}
SLOW_VALUES |= {"newcomb, Cauchy", "darwin, Cauchy, b=1000", "darwin, Cauchy, box off the null"}
SLOW_VALUES |= {"table 3, m=40, s=1.2, b=5s", "table 3, m=40, s=1.3, b=10s", "figure 4, third mean 2"}
QUICK_DERIVATIVES = {"table 2, mean square 50, mean 0, b=10", "box 10,000 sd wide"}
QUICK_DERIVATIVES |= {"table 2, mean square 1, mean 0.8, b=10", "darwin, box off the null"}
SLOPED = {name for name, case in CASES.items() if "derivative_error" in case}
SAMPLE = arguments("normal_vs_laplace_location n=12")[1]


def marked(names, slow):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in sorted(names)]


@pytest.mark.parametrize("name", marked(CASES, SLOW_VALUES))
def test_value(name):
    case, result = CASES[name], ipjax.bayes_factor(*arguments(name))
    assert result.reliable
    assert result.se <= (0.02 if case["hard"] else 0.003)
    assert_within(result.log_bf10, case["log_bf10"], math.hypot(result.se, case["error"], 1e-6 * case["log_bf10"]))


@pytest.mark.parametrize("name", marked(SLOPED, SLOPED - QUICK_DERIVATIVES))
def test_derivative(name):
    case, result = CASES[name], ipjax.sensitivity.derivative(*arguments(name))
    assert result.reliable
    assert result.derivative_se <= (0.05 if case["hard"] else 0.01)
    error = math.hypot(result.derivative_se, case["derivative_error"])
    assert_within(result.dlog_bf10_dlog_b, case["dlog_bf10_dlog_b"], error)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "sets"),
    [
        (problems.normal_vs_laplace_location(), Box([1.0, 2.5, 8.0], center=0.0)),
        (problems.normal_vs_laplace_scale(), SpreadBox([2.0, 6.0, 40.0], floor=[1.0, 0.3, 0.01])),
    ],
    ids=["location", "scale"],
)
def test_the_constrained_chain_approaches_the_exact_value_as_the_set_grows(problem, sets):
    exact = ipjax.bayes_factor(problem, SAMPLE)
    chain = ipjax.bayes_factor(problem, SAMPLE, sets, estimator="bridge", target_se=0.004)
    closed = ipjax.bayes_factor(problem, SAMPLE, sets)
    assert (exact.estimator, chain.estimator, closed.estimator) == ("exact", "bridge", "closed-form")
    assert_agree(chain, closed)
    gaps = np.abs(chain.log_bf10 - exact.log_bf10)
    assert gaps[0] > 10 * chain.se[0]
    assert gaps[0] > gaps[1] and gaps[0] > gaps[2]
    assert_agree(chain[-1], exact)


@pytest.mark.parametrize(
    ("problem", "constraint", "advice"),
    [
        (problems.normal_vs_laplace_location(), Unconstrained(), r"in a Box\(b\)"),
        (problems.normal_vs_laplace_scale(), Box(10.0), r"SpreadBox\(b, floor\)"),
        pytest.param(problems.normal_mean(0.0), Unconstrained(), r"in a Box\(b\)", marks=pytest.mark.slow),
        pytest.param(problems.normal_vs_laplace_location_scale(), Box(10.0), "SpreadBox", marks=pytest.mark.slow),
    ],
    ids=["location", "scale", "normal mean", "location and scale"],
)
def test_a_chain_that_cannot_settle_names_the_constraint_that_would_help(problem, constraint, advice):
    with pytest.warns(UnreliableWarning, match=f"not settling.*{advice}"):
        result = ipjax.bayes_factor(problem, SAMPLE, constraint, estimator="bridge")
    assert not result.reliable
    assert not result.diagnostics.settled
    assert "UNRELIABLE" in repr(result)


@pytest.mark.slow
def test_the_ergodic_estimator_is_marked_unreliable_on_twenty_groups():
    with pytest.warns(UnreliableWarning, match="a few draws carry the estimate"):
        result = ipjax.bayes_factor(*arguments("20 groups"), estimator="ergodic")
    assert not result.reliable


def test_a_wide_location_chain_with_a_short_burn_in_is_marked_unreliable():
    with pytest.warns(UnreliableWarning, match="burn-in is too short"):
        result = ipjax.bayes_factor(problems.normal_vs_laplace_location(), SAMPLE, Box(300.0), chains=4096, steps=64)
    assert not result.reliable
    assert result.diagnostics.rhat > 1.01


def test_a_row_that_does_not_settle_spoils_no_other():
    problem, work = problems.normal_vs_laplace_location(), {"chains": 4096, "steps": 256}
    with pytest.warns(UnreliableWarning, match=r"1 of 3 .* at \(1,\)"):
        batch = ipjax.bayes_factor(problem, SAMPLE, Box([3.0, 300.0, 4.0]), **work)
    assert batch.reliable.tolist() == [True, False, True]
    assert batch.log_bf10[0] == pytest.approx(ipjax.bayes_factor(problem, SAMPLE, Box(3.0), **work).log_bf10, abs=1e-6)


@pytest.mark.slow
def test_a_row_that_the_chain_does_not_reach_spoils_no_other():
    problem, work = problems.normal_mean(0.0), {"chains": 4096, "steps": 256}
    with pytest.warns(UnreliableWarning, match="1 of 2 .* did not reach"):
        batch = ipjax.bayes_factor(problem, Summary(10, 0.0, [1.0, 1e-6]), Box(10.0), **work)
    assert batch.reliable.tolist() == [True, False]
    assert_agree(batch[0], ipjax.bayes_factor(problem, Summary(10, 0.0, 1.0), Box(10.0)))


def test_a_box_that_leaves_out_observations_warns_and_says_what_would_hold_them():
    with pytest.warns(ipjax.OutsideBoxWarning, match="in 1 of 2 rows; b = 75 would hold them") as caught:
        ipjax.bayes_factor(problems.normal_mean(0.0), DARWIN, Box([70.0, 80.0]))
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        ipjax.bayes_factor(problems.normal_mean(0.0), DARWIN, Box(75.0))
        assert ipjax.bayes_factor(*arguments("newcomb")).constraint.b == pytest.approx(77.02)
