"""`compare_families` for lifetimes and counts, with censoring and in tables, against `plain_families.py`."""

import io
import json
import math
import pathlib

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import ipjax
from ipjax import Censored, cli, compare_families, problems

CASES = json.loads((pathlib.Path(__file__).parent / "family_cases.json").read_text())
LIFETIMES = ["exponential", "gamma", "Weibull", "log-normal", "log-logistic"]
COUNTS = ["Poisson", "geometric", "negative binomial"]
REFERENCE = {(*case["families"], case["label"]): case for case in CASES}
HOURS, CENSORED = (np.array(REFERENCE["gamma", "Weibull", "censored"][name]) for name in ("data", "censored"))


def agrees(log_bf10, se, *name):
    return abs(log_bf10 - REFERENCE[name]["log_bf10"]) <= 4 * math.hypot(se, REFERENCE[name]["error"])


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * ("normal" in name)) for name in REFERENCE if "t4" not in name],
    ids=", ".join,
)
def test_every_pair_agrees_with_an_independent_value(name):
    result = compare_families(REFERENCE[name]["data"], *name[:2], censored=REFERENCE[name]["censored"])
    assert result.reliable and result.se <= 0.002
    assert agrees(result.log_bf10, result.se, *name)


def test_two_fixed_shapes_match_their_closed_form_in_a_large_sample():
    y = np.random.default_rng(0).poisson(40.0, 100_000)
    n, total = len(y), y.sum()
    poisson = special.gammaln(total) - total * np.log(n) - special.gammaln(y + 1).sum()
    result = compare_families(y, "Poisson", "geometric")
    assert result.log_bf10 == pytest.approx(special.betaln(total, n) - poisson, abs=1e-6)


def test_binned_values_give_the_answer_of_all_of_them():
    """The log-normal's marginal has a closed form, and the Weibull's is one integral."""
    z, n = np.log(np.random.default_rng(0).gamma(2.0, size=20_000)), 20_000
    z, log_scales = z - z.mean(), np.arange(-0.6, -0.2, 0.002)
    sums = np.array([special.logsumexp(z / scale) for scale in np.exp(log_scales)])
    weibull = special.logsumexp((1 - n) * log_scales - n * sums) + special.gammaln(n) + np.log(0.002)
    normal = special.gammaln((n - 1) / 2) - (n - 1) / 2 * np.log(np.pi * z @ z) - np.log(4 * n) / 2
    result = ipjax.bayes_factor(problems.family_pair("Weibull", "log-normal"), np.exp(z))
    assert abs(result.log_bf10 - (normal - weibull)) <= 4 * result.se <= 0.008


@given(
    st.permutations(LIFETIMES),
    st.lists(st.integers(-50, 50), min_size=3, max_size=12, unique=True),
    st.floats(-6, 0),
    st.integers(-100, 100),
    st.integers(2, 12),
)
def test_units_and_order_change_nothing(families, logs, spread, unit, events):
    y, flags = np.exp(np.array(logs) * 10**spread), np.arange(len(logs)) >= events
    first = compare_families(y, *families[:2], censored=flags)
    second = compare_families(y[::-1] * 10.0**unit, *families[1::-1], event=~flags[::-1])
    assert first.reliable and first.se <= 0.002
    assert abs(first.log_bf10 + second.log_bf10) <= first.se + second.se + 1e-6


def test_the_error_covers_a_kink_far_from_the_peak():
    data, problem = Censored([1, 1 + 1e-9, 1 + 2e-9, 1e200], [0, 0, 0, 1]), problems.family_pair("gamma", "log-normal")
    result, finer = (ipjax.bayes_factor(problem, data, target_se=se) for se in (None, 3e-4))
    assert abs(result.log_bf10 - finer.log_bf10) <= result.se + finer.se


def test_a_table_ranks_by_each_family_s_pair_with_the_base():
    table = compare_families(HOURS, LIFETIMES[::-1], censored=CENSORED)
    frame = table.to_frame()
    assert table.families == ("exponential", "Weibull", "gamma", "log-normal", "log-logistic") and table.reliable
    assert all(agrees(*frame.loc[name, ["log_bf", "se"]], table.base, name, "censored") for name in LIFETIMES[1:])
    assert_allclose(frame.probability, special.softmax(frame.log_bf))
    assert "5 censored" in repr(table) and "5 censored" in table.sentence()


def test_a_table_of_families_with_flat_priors_agrees_with_every_pair():
    frame = compare_families(HOURS, *LIFETIMES[2:], censored=CENSORED).to_frame()
    for first, second in LIFETIMES[2:4], LIFETIMES[3:], LIFETIMES[2::2]:
        assert agrees(frame.log_bf[second] - frame.log_bf[first], frame.se.max(), first, second, "censored")


@pytest.mark.slow
def test_a_table_of_censored_values_of_either_sign_agrees_with_the_pairs():
    frame = compare_families(Censored(HOURS, CENSORED), np.array(["normal", "Cauchy", "Laplace"])).to_frame()
    assert all(agrees(*frame.loc[name, ["log_bf", "se"]], "normal", name, "censored") for name in ("Laplace", "Cauchy"))


def test_other_tests_refuse_censored_values():
    for call in ipjax.ttest, lambda data: ipjax.bayes_factor(problems.exponential_mean(1.0), data):
        with pytest.raises(ValueError, match="only compare_families"):
            call(Censored(HOURS, CENSORED))


@pytest.mark.parametrize("words", [(1, 0), (True, False), ("yes", "No"), ("TRUE", "false"), (1.0, 0.0)])
def test_flags_by_name_in_any_spelling_and_with_gaps(words):
    died = [words[flag] for flag in CENSORED]
    frame = pd.DataFrame({"t": [*HOURS, None, 4], "died": [*died, words[0], None]})
    result = compare_families("t", "gamma", "Weibull", event="died", data=frame)
    assert agrees(result.log_bf10, result.se, "gamma", "Weibull", "censored") and result.dropped == 2


def test_a_batch_spoils_only_its_faulty_rows_and_a_trace_gives_the_same():
    problem, flags = problems.family_pair("gamma", "Weibull"), np.array([CENSORED, np.ones(12), CENSORED])
    values = np.array([HOURS, HOURS, -HOURS], float)
    with pytest.warns(ipjax.UnreliableWarning):
        batch = ipjax.bayes_factor(problem, Censored(values, flags))
    traced = jax.jit(jax.vmap(lambda *row: ipjax.bayes_factor(problem, Censored(*row))))(values, flags)
    for result in batch, traced:
        assert agrees(result.log_bf10[0], result.se[0], "gamma", "Weibull", "censored")
        assert np.isnan(result.log_bf10[1:]).all() and result.reliable.tolist() == [True, False, False]
    assert "uncensored" in batch[1].complaints()[0] and "positive" in batch[2].complaints()[0]
    with pytest.raises(ValueError, match="no derivative in the data"):
        jax.grad(lambda y: ipjax.bayes_factor(problem, y).log_bf10)(values[0])


def test_the_posterior_of_a_censored_exponential_mean_is_inverse_gamma():
    found = compare_families(HOURS, "Weibull", "exponential", censored=CENSORED).posterior().summary("mean")
    law = stats.invgamma((1 - CENSORED).sum(), scale=HOURS.sum())
    assert abs(found.mean - law.mean()) <= 4 * found.se
    assert_allclose([found.low, found.high], law.interval(0.95), atol=4 * found.limits_se)


def test_the_plotted_prior_is_the_law_of_a_ratio_of_gaps():
    """Against the exponential, the log-normal's scale is an exponential pair's gap over a normal pair's."""
    result = compare_families(HOURS, "exponential", "log-normal")
    ratios = abs(stats.logistic.rvs(size=20_000, random_state=0) / stats.norm.rvs(0, 2**0.5, 20_000, random_state=1))
    assert stats.kstest(ratios, result.prior_draws(None, 100_000)["scale"]).pvalue > 1e-4
    assert result.prior_draws("location", 10) is None


@pytest.mark.parametrize(
    ("y", "families", "keywords", "cause"),
    [
        ([1, 2, 4], ["Poisson", "gamma"], {}, "a probability cannot be compared with a density"),
        ([1, 2, 4], ["normal", "gamma", "Weibull"], {}, "normal is for values of either sign"),
        ([1, 2, 4], ["gama", "Weibull"], {}, "unknown family 'gama'.* gamma"),
        ([1, 2, 4], ["gamma"], {}, "two or more"),
        ([1, 2, 4], ["gamma", "Weibull", "Gamma"], {}, "different families"),
        ([1, 2.5, 4], COUNTS, {}, "whole numbers"),
        ([1, -2, 4], COUNTS, {}, "whole numbers"),
        ([0, 0, 0], COUNTS, {}, "all zero"),
        ([1, 2, 4], COUNTS, {"censored": [0, 0, 1]}, "no censored values"),
        ([1, 0, 4], LIFETIMES, {}, "positive"),
        ([2, 2, 2], LIFETIMES, {}, "constant"),
        ([2], LIFETIMES, {}, "at least two"),
        ([[1, 2, 4]] * 2, LIFETIMES, {}, "one data set"),
        ([1, 2, 4], LIFETIMES, {"event": [1, 0, 0]}, "fewer than two values are uncensored"),
        ([4, 4, 1], LIFETIMES, {"event": [1, 1, 0]}, "all equal"),
        ([4, 4, 4, 5], ["normal", "Cauchy"], {"event": [1, 1, 1, 0]}, "tie"),
        ([1, 2, 4], LIFETIMES, {"event": [1, 2, 2]}, "event column holds 2"),
        ([1, 2, 4], LIFETIMES, {"event": [1, 1]}, "shape"),
        ([1, 2, 4], LIFETIMES, {"event": [1, 1, 1], "censored": [0, 0, 0]}, "not both"),
        ([1, 2, 4], LIFETIMES[:2], {"constraint": ipjax.Box(3.0)}, "need no set"),
        ([1, 2, 4], LIFETIMES[:2], {"chains": 32, "steps": 16}, "no chain to run"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_cause(y, families, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        compare_families(y, families, **keywords)


@pytest.fixture
def run(capsys, monkeypatch):
    def run(line):
        table = "hours,lost\n" + "".join(f"{y},{flag}\n" for y, flag in zip(HOURS, CENSORED, strict=True))
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(table.encode())))
        return cli.main(["families", "-", *line.split()]), *capsys.readouterr()

    return run


def test_the_command_takes_a_pair_or_a_table(run):
    pair = json.loads(run("--censored lost --null gamma --alternative Weibull --json")[1])
    assert agrees(pair["log_bf10"], pair["se"], "gamma", "Weibull", "censored")
    rows = json.loads(run("--censored lost --families gamma,Weibull exponential --json")[1])["families"]
    assert [row["family"] for row in rows] == ["exponential", "Weibull", "gamma"]
    assert agrees(rows[2]["log_bf"], rows[2]["se"], "exponential", "gamma", "censored")
    status, _, message = run("--null gamma")
    assert status == 2 and "--alternative" in message


@pytest.mark.slow
@pytest.mark.parametrize("families", ["exponential gamma", "exponential gamma Weibull"])
def test_the_command_plots(run, tmp_path, families):
    assert run(f"--censored lost --families {families} --plot {tmp_path}/plot.png")[::2] == (0, "")
    assert (tmp_path / "plot.png").stat().st_size > 5000


@pytest.mark.parametrize("size", [2, 1000])
def test_a_table_of_large_counts_ranks_its_best_two_as_their_own_pair_does(size):
    counts = np.random.default_rng(0).negative_binomial(size, size / (size + 1000), 20)
    table = compare_families(counts, COUNTS)
    assert table.log_bf[1] == pytest.approx(compare_families(counts, *table.families[:2]).log_bf10)
    assert "share out twice the data's mean" in table.sentence()
