"""Binomial regression and equal proportions, against closed forms and plain chains."""

import json
import pathlib

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import ipjax
from ipjax.cli import main
from ipjax.everyday.accumulation import accumulate
from ipjax.problems import binomial_models
from scripts import plain_regressions
from tests.test_manners import compilations

FILE = pathlib.Path(__file__).parents[1] / "data" / "birthwt.csv"
BIRTHS = pd.read_csv(FILE)
SMOKING = binomial_models(np.ones(189), np.column_stack([np.ones(189), BIRTHS.smoke]))


def closed_form(successes, trials):
    """log BF10 for equal proportions, by summing over the number of successes in the training sample."""
    with mpmath.workdps(40):
        half, groups = mpmath.mpf(1) / 2, len(trials)
        by_count = np.array([mpmath.mpf(1)])
        for s, n in zip(map(int, successes), map(int, trials), strict=True):
            given_x = [mpmath.beta(s + x + half, n - s + 3 * half - x) * 2 / mpmath.pi for x in (0, 1)]
            by_count = np.convolve(by_count, given_x)
        alternative = sum(m * mpmath.beta(j + half, groups - j + half) for j, m in enumerate(by_count))
        s, n = int(sum(successes)), int(sum(trials))
        return float(mpmath.log(alternative / mpmath.beta(s + half, n - s + half)))


def assert_agrees(result, value, error=0.0):
    assert np.all(result.reliable) and np.all(abs(result.log_bf10 - value) <= 4 * np.hypot(result.se, error))


def by_smoking(y):
    return closed_form(np.bincount(BIRTHS.smoke, y), np.bincount(BIRTHS.smoke))


@pytest.fixture(scope="module")
def smoking():
    return ipjax.glm("low ~ 1", "low ~ smoke", BIRTHS)


def test_two_proportions_match_their_closed_form(smoking):
    assert_agrees(smoking, by_smoking(BIRTHS.low))
    assert smoking.se <= 0.002


def test_separated_and_constant_responses_have_finite_answers_and_a_faulty_one_spoils_only_itself():
    responses = [BIRTHS.smoke, BIRTHS.low * BIRTHS.smoke, 0 * BIRTHS.low]
    with pytest.warns(ipjax.UnreliableWarning, match="whole number from 0 to its trials"):
        found = ipjax.bayes_factor(SMOKING, [*responses, 2 * BIRTHS.low], target_se=0.01)
    assert_agrees(found[:3], [by_smoking(y) for y in responses])
    assert np.isnan(found.log_bf10[3])


def test_effects_are_coefficients_and_odds_ratios(smoking):
    effects = smoking.effects()
    exact = ipjax.proportion_test([30, 29], [74, 115]).effects()["odds ratio of group 1 to group 2"]
    ratio = effects["odds ratio of smoke"]
    assert list(effects) == ["Intercept", "smoke", "odds ratio of smoke"]
    assert ratio.mean == pytest.approx(np.exp(effects["smoke"].mean))
    assert abs(ratio.mean - exact.mean) < 4 * np.hypot(ratio.se, exact.se)
    assert abs(ratio.high - exact.high) < 4 * np.hypot(ratio.limits_se, exact.limits_se)


def test_other_columns_of_the_same_shape_compile_nothing(smoking):
    smoking.effects()
    with compilations() as seen:
        for column in "ht", "age":
            assert "odds ratio" in str(ipjax.glm("ui ~ 1", f"ui ~ {column}", BIRTHS))
    assert seen == []


@pytest.mark.parametrize(
    ("response", "success", "said", "sign"),
    [
        (BIRTHS.low == 1, None, "y = 1", 1),
        (BIRTHS.low + 1, None, "y = 2", 1),
        (BIRTHS.low.map({0: "no", 1: "yes"}), None, "y = yes", 1),
        (BIRTHS.low.map({0: "normal", 1: "low"}), None, "y = normal", -1),
        (BIRTHS.low.map({0: "normal", 1: "low"}), "low", "y = low", 1),
    ],
)
def test_the_printout_says_which_label_is_the_success(smoking, response, success, said, sign):
    found = ipjax.glm("y ~ 1", "y ~ smoke", BIRTHS.assign(y=response), success=success)
    assert_agrees(found, smoking.log_bf10, smoking.se)
    assert found.success == said and np.sign(found.effects()["smoke"].mean) == sign


@pytest.mark.slow
def test_counts_and_long_tables_give_the_same_answer():
    table = {"x": [0, 1, 1, None], "yes": [174, 180, 0, 3], "no": [516, 264, 0, 1], "n": [690, 444, 0, 4]}
    results = [
        ipjax.glm("cbind(yes, no) ~ 1", "cbind(yes, no) ~ x", table, link="cloglog"),
        ipjax.glm("yes ~ 1", "yes ~ x", table, link="cloglog", trials="n"),
        ipjax.glm("low ~ 1", "low ~ smoke", pd.concat([BIRTHS] * 6), link="cloglog"),
    ]
    for result in results:
        assert_agrees(result, closed_form([174, 180], [690, 444]))
    assert [(result.n, result.dropped) for result in results] == [(1134, 1), (1134, 1), (1134, 0)]


@pytest.mark.filterwarnings("ignore::ipjax.UnreliableWarning")  # the work is fixed, and small
def test_evidence_accumulates_under_the_priors_of_the_whole_design():
    table = BIRTHS.sample(frac=1, random_state=0)
    path = accumulate(ipjax.glm("low ~ 1", "low ~ smoke", table), chains=4096, steps=8)
    first = table[: path.n[10]]
    assert np.isnan(path.log_bf10[0])
    assert abs(path.log_bf10[10] - ipjax.proportion_test("low", by="smoke", data=first).log_bf10) < 4 * path.se[10]


def test_the_chain_gives_the_null_jeffreys_prior():
    keys = jax.random.split(jax.random.key(0), (13, 2000))
    state = ipjax.chain.init(keys[0], SMOKING)
    _, steps = jax.lax.scan(lambda state, key: ipjax.chain.step(key, state, SMOKING), state, keys[1:])
    assert (steps.x.shape, steps.x_back.shape) == ((12, 2000, 2), (12, 2000, 1))
    assert stats.kstest(special.expit(steps.null["column 0"][-1]), stats.beta(0.5, 0.5).cdf).pvalue > 1e-3


def test_there_is_no_set_to_vary(capsys):
    with pytest.raises(ValueError, match="nothing to vary"):
        ipjax.sensitivity.report(SMOKING, BIRTHS.low)
    with pytest.raises(ValueError, match="leave the constraint out"):
        ipjax.bayes_factor(SMOKING, BIRTHS.low, ipjax.Box(1.0))
    assert main(["glm", str(FILE), "--null", "low ~ 1", "--alternative", "low ~ smoke", "--sweep"]) == 2
    assert "nothing to vary" in capsys.readouterr().err


def test_the_shell_gives_what_python_gives(smoking, capsys):
    assert main(["glm", str(FILE), "--null", "low ~ 1", "--alternative", "low ~ smoke", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["log_bf10"], found["success"]) == (smoking.log_bf10, "low = 1")
    assert main(["glm", str(FILE), "--null", "low ~ 1", "--alternative", "low ~ smoke", "--trials", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["log_bf10"] == smoking.log_bf10


@pytest.mark.parametrize(
    ("null", "alternative", "keywords", "message"),
    [
        ("race ~ 1", "race ~ age", {}, "has 3 values"),
        ("low ~ 1", "low ~ age", {"link": "log"}, "link must be one of"),
        ("low ~ 1", "low ~ age", {"family": "poisson"}, "family must be 'binomial'"),
        ("low ~ 1", "low ~ age", {"success": "yes"}, "success must be a value of low"),
        ("race ~ 1", "race ~ age", {"trials": 2}, "more successes than trials"),
        ("I(low / 2) ~ 1", "I(low / 2) ~ age", {"trials": 2}, r"I\(share \* n\)"),
        ("cbind(0 * low, 0 * low) ~ 1", "cbind(0 * low, 0 * low) ~ age", {}, "none has any trials"),
        ("low + 1 ~ 1", "low + 1 ~ age", {}, "cbind"),
        ("low ~ age", "low ~ I(2 * age)", {}, "the same model"),
        ("low ~ 1", "low ~ age + I(2 * age)", {}, "collinear"),
        ("low ~ 1", "low ~ C(bwt)", {}, "the limit is 100"),
    ],
)
def test_bad_input_is_named(null, alternative, keywords, message):
    with pytest.raises(ValueError, match=message):
        ipjax.glm(null, alternative, BIRTHS, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["not nested, logit", "separated", "a rare level"])
def test_regressions_agree_with_plain_chains(name):
    cases = {"separated": plain_regressions.SEPARATED, "a rare level": plain_regressions.RARE_LEVEL}
    *designs, y = cases.get(name, plain_regressions.NOT_NESTED)
    found = ipjax.bayes_factor(binomial_models(*designs), y, target_se=0.005)
    assert_agrees(found, *plain_regressions.REFERENCES[name])


@pytest.mark.slow
def test_separation_by_a_predictor_with_ties_is_reliable():
    *designs, y = plain_regressions.TIED
    found = ipjax.bayes_factor(binomial_models(*designs), y)
    assert_agrees(found, *plain_regressions.REFERENCES["separated, with ties"])


@pytest.mark.slow
def test_a_design_with_no_columns_says_even_odds_and_a_long_response_is_summed_in_blocks():
    """One step from even odds gives Jeffreys's prior."""
    problem = binomial_models(np.ones((2268, 0)), np.ones(2268), link="probit")
    exact = special.betaln(708.5, 1560.5) - np.log(np.pi) + 2268 * np.log(2)
    assert_agrees(ipjax.bayes_factor(problem, np.tile(BIRTHS.low, 12), target_se=0.01), exact)


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.integers(1, 9)), min_size=2, max_size=6))
def test_the_test_of_proportions_is_exact(groups):
    trials = [first * 10**power for _, power, first in groups]
    successes = [round(share * n) for (share, *_), n in zip(groups, trials, strict=True)]
    assert_agrees(ipjax.proportion_test(successes, trials), closed_form(successes, trials))


def test_proportions_come_as_counts_or_tables():
    labelled = BIRTHS.assign(low=BIRTHS.low.map({0: "no", 1: "yes"}))
    counts = BIRTHS.groupby(["smoke", "race"]).low.agg(["sum", "size"]).reset_index()
    for result in (
        ipjax.proportion_test([23, 11, 25], [96, 26, 67]),
        ipjax.proportion_test([[23, 73], [11, 15], [25, 42]]),
        ipjax.proportion_test([[23, 11, 25], [73, 15, 42]]),
        ipjax.proportion_test(pd.DataFrame({"n_low": [23, 11, 25], "n_normal": [73, 15, 42]})),
        ipjax.proportion_test(pd.crosstab(labelled.race, labelled.low)),
        ipjax.proportion_test(pd.crosstab(BIRTHS.low, BIRTHS.race)),
        ipjax.proportion_test("low", by="race", data=labelled),
        ipjax.proportion_test("sum", "size", by="race", data=counts),
    ):
        assert_agrees(result, closed_form([23, 11, 25], [96, 26, 67]))
        assert 0.2 < next(iter(result.effects().values())).mean < 0.3


def test_proportions_may_be_a_batch_or_traced():
    successes, trials = np.array([[29, 30], [2_900_000, 3_010_000]]), np.array([[115, 74], [10**7, 10**7]])
    exact = [closed_form(*one) for one in zip(successes, trials, strict=True)]
    assert_agrees(ipjax.proportion_test(successes, trials), exact)
    value, se = jax.jit(lambda *counts: ((r := ipjax.proportion_test(*counts)).log_bf10, r.se))(successes, trials)
    assert np.all(abs(value - np.array(exact)) <= 4 * se)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([3, 12], [10, 10]), "from 0 to its trials"),
        (([0.3, 0.5], [10, 10]), "whole number"),
        (([3, 0], [10, 0]), "a group is empty"),
        ((3, 10), "from 2 to 100 groups"),
        (([3, 4, 5], [10, 10]), "do not broadcast"),
        (([3, 4],), "give successes and trials"),
        ((pd.DataFrame({"cured": [3, 4], "n": [10, 10]}),), "looks like a total"),
        ((pd.DataFrame({"n_cured": [3, 4], "n_trials": [10, 10]}),), "'n_trials' looks like a total"),
    ],
)
def test_bad_counts_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ipjax.proportion_test(*arguments)
