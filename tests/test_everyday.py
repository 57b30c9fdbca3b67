"""The tests by name. A comparison at four standard errors fails by chance about once in 10,000 seeds."""

import json
import math
from decimal import Decimal
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import polars as pl
import pytest

import ipjax
from scripts import compiled_chains

DATA = Path(__file__).parents[1] / "data"
X = np.array([0.9, 1.7, -0.4, 2.2, 1.1, 0.3, 1.6, 0.8])
NEAR_ZERO = np.array([-1.1, 0.9, 0.4, -0.2, 1.3, -0.7, 0.5, -0.3])
GROUPS = [X, NEAR_ZERO[:6]]
NAN = math.nan
slow = pytest.mark.slow


def assert_same(first, second):
    """The same question with the same key differs only by rounding."""
    assert first.log_bf10 == pytest.approx(second.log_bf10, abs=1e-4)


def errors_apart(first, second):
    return abs(first.log_bf10 - second.log_bf10) / math.hypot(first.se, second.se)


@pytest.mark.slow
def test_greater_and_less_follow_the_data_and_swap_under_negation():
    greater, less = (ipjax.ttest(NEAR_ZERO, alternative=side) for side in ("greater", "less"))
    assert greater.log_bf10 - less.log_bf10 > 10 * math.hypot(greater.se, less.se)
    assert errors_apart(ipjax.ttest(-NEAR_ZERO, alternative="less"), greater) < 4
    assert errors_apart(ipjax.ttest(-NEAR_ZERO, alternative="greater"), less) < 4


def test_data_far_on_the_wrong_side_give_a_finite_factor():
    result = ipjax.ttest([-3, -1] * 30, alternative="greater")
    assert 0 < result.bf10 < 1 and 0 < result.se < 0.02 and result.reliable


@pytest.mark.parametrize(
    ("name", "data", "alternative", "mirror"),
    [
        ("normal_mean_greater", X, "greater", 1),
        pytest.param("normal_mean_greater", -X, "greater", 1, marks=slow),
        pytest.param("normal_mean_direction", NEAR_ZERO, "directional", 1, marks=slow),
        pytest.param("normal_mean_direction", X, "directional", 1, marks=slow),
        pytest.param("two_sample_greater", GROUPS, "greater", 1, marks=slow),
        pytest.param("two_sample_greater", GROUPS, "less", -1, marks=slow),
        pytest.param("one_way_anova", GROUPS, "two-sided", 1, marks=slow),
    ],
)
def test_agreement_with_the_brute_force_chain(name, data, alternative, mirror):
    samples = data if isinstance(data, list) else [data]
    result = ipjax.ttest(*samples, alternative=alternative)
    mirrored = [mirror * sample for sample in data] if isinstance(data, list) else mirror * data
    chain = compiled_chains.run(name, mirrored, b=float(result.constraint.b), transitions=6_000_000)
    print(f"{result.log_bf10:.4f} against {chain.log_bf10:.4f} ± {chain.se:.4f}: {errors_apart(result, chain):.2f}")
    assert result.reliable and chain.se < 0.02
    assert errors_apart(result, chain) < 4


def brute_force_effect(name, groups, box, batches=25, steps=200_000):
    """Each batch's posterior mean and 95% limits, from the brute-force chain's prior draws weighted by likelihood."""
    problem = compiled_chains.PROBLEMS[name]
    (sample0, posterior0, _, _), (sample1, posterior1, log_likelihood, reduce) = problem.null, problem.alternative

    @numba.njit
    def walk(rng, x, limits, statistics, steps):
        theta0, theta1, kept = np.zeros(x.size + 1), np.zeros(x.size + 1), np.empty((2, steps))
        for step in range(steps):
            posterior0(rng, x, theta0)
            sample0(rng, theta0, limits, x)
            posterior1(rng, x, theta1)
            sample1(rng, theta1, limits, x)
            kept[0, step], kept[1, step] = theta1[1] - theta1[2], log_likelihood(theta1, statistics)
        return kept

    rng, limits, found = np.random.default_rng(0), (float(box.center - box.b), float(box.center + box.b), 0.0), []
    x, statistics = rng.uniform(*limits[:2], len(groups) + 1), reduce(list(map(compiled_chains.as_group, groups)))
    for _ in range(batches + 1):
        effect, log_weights = walk(rng, x, limits, statistics, steps)
        weights = np.exp(log_weights - log_weights.max())
        ends = np.quantile(effect, [0.025, 0.975], weights=weights, method="inverted_cdf")
        found.append([np.average(effect, weights=weights), *ends])
    return np.array(found[1:])  # the first is burn-in


@pytest.mark.parametrize(
    ("name", "test"),
    [
        ("normal_mean", lambda: ipjax.ttest(X)),
        pytest.param("normal_mean_greater", lambda: ipjax.ttest(NEAR_ZERO, alternative="greater"), marks=slow),
        pytest.param("one_way_anova", lambda: ipjax.ttest(*GROUPS), marks=slow),
        pytest.param("two_sample_greater", lambda: ipjax.ttest(*GROUPS, alternative="greater"), marks=slow),
        pytest.param("cauchy_location", lambda: ipjax.cauchy_test(X), marks=slow),
    ],
)
def test_effect_agrees_with_the_brute_force_chain(name, test):
    result = test()
    (effect,) = result.effects().values()
    batches = brute_force_effect(name, result.groups, result.constraint)
    error = np.hypot(batches.std(0, ddof=1) / len(batches) ** 0.5, [effect.se, effect.limits_se, effect.limits_se])
    gaps = ([effect.mean, effect.low, effect.high] - batches.mean(0)) / error
    print(effect, gaps.round(2), error.round(4))
    assert (error < 0.02 * (effect.high - effect.low)).all()
    assert (abs(gaps) < 4).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ipjax.ttest([0.1] * 6), "constant"),
        (lambda: ipjax.ttest(X + 0.1, X, paired=True), "constant"),
        (lambda: ipjax.ttest(X + 1000.1, X + 1000, paired=True), "constant"),
        (lambda: ipjax.ttest(np.float32(X + 0.1), np.float32(X), paired=True), "constant"),
        (lambda: ipjax.ttest([1, 1, 1], [2, 2]), "constant within every group"),
        (lambda: ipjax.anova([1], [2], [3], [4]), "two observations"),
        (lambda: ipjax.anova(X), "two groups"),
        (lambda: ipjax.anova(X, by=["a"] * 8), "two groups"),
        (lambda: ipjax.ttest([]), "empty"),
        (lambda: ipjax.ttest([1.0]), "two observations"),
        (lambda: ipjax.ttest([1.0, NAN]), "two observations"),
        (lambda: ipjax.ttest(X, [NAN, NAN]), "empty"),
        (lambda: ipjax.ttest([1, 2, math.inf]), "infinite value at position 2"),
        (lambda: ipjax.anova("y", by="g", data={"y": [1, NAN, math.inf], "g": list("aab")}), "position 2"),
        (lambda: ipjax.anova("y", by=["g", "h"], data={"y": X, "g": X, "h": X}), "ipjax.lm.*ipjax.select"),
        (lambda: ipjax.anova(X, by=[X > 1, X > 0]), "ipjax.lm"),
        (lambda: ipjax.anova(X, by=pd.DataFrame({"g": X, "h": X})), "ipjax.lm"),
        (lambda: ipjax.ttest(X, mu=(-10, 10)), "looks like an interval"),
        (lambda: ipjax.ttest(pd.Series(pd.to_datetime(["2020-01-01", "2020-01-05"]))), "dates"),
        (lambda: ipjax.ttest([1, 2, math.inf], [0, 3, math.inf], paired=True), "infinite"),
        (lambda: ipjax.ttest([1, "two", 3]), "two"),
        (lambda: ipjax.ttest(X, constraint=ipjax.Box(0)), "half-width"),
        (lambda: ipjax.ttest("z", data={"y": X}), "'z' is not in the table"),
        (lambda: ipjax.ttest("y"), "data="),
        (lambda: ipjax.ttest(X, X[:5], paired=True), "same length"),
        (lambda: ipjax.ttest(X, by=list("aabbccdd")), "exactly two groups"),
        (lambda: ipjax.ttest(X, by=list("aaaabbbb"), paired=True), "subject"),
        (lambda: ipjax.ttest(X, by=list("aaaabbbb"), paired=True, subject=[1, 2] * 4), "more than one value"),
        (lambda: ipjax.ttest(X, alternative="bigger"), "alternative"),
        (lambda: ipjax.variance_test(X, 0), "sigma0"),
        (lambda: ipjax.exponential_test(X, 1), "negative"),
        (lambda: ipjax.cauchy_test([2, 2, 2, 2, 3]), "tie"),
        (lambda: ipjax.compare_families(X, "normal", "Pareto"), "unknown family"),
        (lambda: ipjax.compare_families(X, "Weibull", "log-normal"), "positive"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_whole_pairs_are_dropped():
    result = ipjax.ttest([1, NAN, 3, 4, 6], [0, 2, NAN, 1, 2], paired=True)
    assert (result.n, result.dropped) == (3, 2)
    assert "n = 3 pairs; 2 incomplete pairs dropped" in str(result)
    assert_same(result, ipjax.ttest([1, 3, 4]))


@pytest.mark.parametrize(
    "make",
    [
        list,
        lambda values: np.array(values, float),
        lambda values: np.ma.masked_equal([99 if value is None else value for value in values], 99),
        pd.Series,
        lambda values: pd.Series(values, dtype="Int64"),
        lambda values: pd.Series(values, dtype="Float64"),
        lambda values: pd.Series([pd.NA if value is None else value for value in values], dtype=object),
        lambda values: pd.DataFrame({"y": values}),
        lambda values: [None if value is None else Decimal(value) for value in values],
        lambda values: pd.Series(["" if value is None else f"{value}%" for value in values], dtype="string"),
        lambda values: [np.array(value, float) for value in values],
        pl.Series,
        lambda values: pl.DataFrame({"y": values}),
    ],
)
def test_every_container_and_kind_of_missing_value(make):
    result = ipjax.ttest(make([3, None, 1, 4, -1, 5]))
    assert (result.n, result.dropped) == (5, 1)
    assert_same(result, ipjax.ttest([3, 1, 4, -1, 5]))


@pytest.mark.parametrize(
    "frame", [dict, pd.DataFrame, lambda table: pd.DataFrame(table).convert_dtypes(), pl.DataFrame]
)
def test_tables_with_text_labels(frame):
    table = frame({"Score": [*X.tolist(), *GROUPS[1].tolist(), None, 9.0], "arm": [*"aaaaaaaabbbbbbb", None]})
    result = ipjax.ttest("score", by="arm", data=table)
    assert (result.labels, result.n, result.dropped) == (("a", "b"), 14, 2)
    assert_same(result, ipjax.ttest(*GROUPS))


def test_summaries_give_the_raw_answer():
    summaries = [ipjax.Summary(len(group), group.mean(), group.std(ddof=1)) for group in GROUPS]
    assert_same(ipjax.ttest(summaries[0]), ipjax.ttest(X))
    assert_same(ipjax.ttest(*summaries), ipjax.ttest(*GROUPS))


def test_shifting_the_data_and_the_null_together_changes_nothing():
    plain, shifted = ipjax.ttest(X), ipjax.ttest(X + 100, mu=100)
    assert_same(plain, shifted)
    assert dict(plain.lines())["BF10"] == dict(shifted.lines())["BF10"]
    assert shifted.effects()["mean"].mean - 100 == pytest.approx(plain.effects()["mean"].mean, abs=1e-4)
    plain, shifted = ipjax.ttest(*GROUPS), ipjax.ttest(X + 100, GROUPS[1], mu=100)
    assert_same(plain, shifted)
    name = "mean of x minus y"
    assert shifted.effects()[name].mean - 100 == pytest.approx(plain.effects()[name].mean, abs=1e-4)


def test_renamed_groups_and_shuffled_rows():
    table = pd.read_csv(DATA / "plantgrowth.csv")
    other = table.sample(frac=1, random_state=0).replace({"ctrl": "z", "trt1": "a", "trt2": "m"})
    first, second = (ipjax.anova("weight", by="group", data=data) for data in (table, other))
    assert_same(first, second)
    effects = first.effects()
    assert effects["mean of ctrl"].mean == pytest.approx(second.effects()["mean of z"].mean, abs=1e-4)
    assert effects["mean of trt1"].mean < effects["mean of ctrl"].mean < effects["mean of trt2"].mean


def test_pairs_in_a_long_table_are_matched_by_subject():
    table = pd.read_csv(DATA / "sleep.csv")
    wide, shuffled = table.pivot(index="id", columns="drug", values="extra"), table.sample(frac=1, random_state=0)
    result = ipjax.ttest("extra", by="drug", subject="id", paired=True, order=[2, 1], data=shuffled)
    assert_same(result, ipjax.ttest(wide[2] - wide[1]))
    assert "2 minus 1" in result.wording.null


@pytest.mark.parametrize("labels", [(10, 9), ("10", "9"), ("10,5", "9,5")])
def test_numeric_labels_sort_by_value_even_as_text(labels):
    result = ipjax.ttest(np.concatenate(GROUPS), by=[labels[0]] * 8 + [labels[1]] * 6)
    assert result.labels == (str(labels[1]), str(labels[0]))


@pytest.mark.parametrize("slip", ["CTRL", "ctrl.", "ｃｔｒｌ"])
def test_labels_that_look_alike_warn(slip):
    with pytest.warns(UserWarning, match="look alike"):
        assert len(ipjax.anova(X, by=[slip] + ["ctrl"] * 3 + ["new"] * 4).labels) == 3


@pytest.mark.parametrize("label", ["$a_1", "[red]", "=1+1", "{value}", "<b>"])
def test_labels_appear_as_typed(label):
    result = ipjax.ttest(np.concatenate(GROUPS), by=[label] * 8 + ["z"] * 6, order=[label, "z"])
    assert f"the mean of {label} minus that of z is 0" in str(result)
    assert result.to_dict()["groups"] == [label, "z"]
    assert f"mean of {label.replace('<b>', '&lt;b&gt;')} minus" in result._repr_html_()


def test_the_result_labels_everything_and_converts():
    result = ipjax.ttest(X)
    for text in (
        "H0",
        "H1",
        "Assuming",
        "BF10",
        "BF01",
        "natural log",
        "P(H0 | data)",
        "credible interval",
        "half-width",
    ):
        assert text in str(result)
    fields = json.loads(json.dumps(result.to_dict()))
    assert fields["log_bf10"] == result.log_bf10 == result.to_frame()["log_bf10"].item()
    assert fields["effects"]["mean"]["low"] < X.mean() < fields["effects"]["mean"]["high"]


@slow
@pytest.mark.parametrize(
    ("test", "name", "value", "effect"),
    [
        (ipjax.variance_test, "normal_variance", {"sigma0": 0.6}, "standard deviation"),
        (ipjax.cauchy_test, "cauchy_location", {"theta0": 0.5}, "location"),
        (ipjax.exponential_test, "exponential_mean", {"theta0": 1.0}, "mean"),
    ],
)
def test_the_other_tests_agree_with_the_brute_force_chain(test, name, value, effect):
    result = test([*abs(X), NAN], **value)
    chain = compiled_chains.run(name, abs(X), b=getattr(result.constraint, "b", None), transitions=6_000_000, **value)
    print(f"{result.log_bf10:.4f} against {chain.log_bf10:.4f} ± {chain.se:.4f}: {errors_apart(result, chain):.2f}")
    assert errors_apart(result, chain) < 4
    assert result.dropped == 1 and list(result.effects()) == [effect]


def test_two_families_print_without_an_effect():
    result = ipjax.compare_families(X, "normal", "Laplace")
    assert_same(result, ipjax.bayes_factor(ipjax.problems.normal_vs_laplace_location_scale(), X))
    assert result.effects() == {} and "the data are Laplace" in str(result)


def test_columns_whose_indexes_are_out_of_step_are_refused():
    table = pd.DataFrame({"v": [1.0, 2, 4, 7, 9, 8], "g": list("aaabbb"), "id": [1, 2, 3] * 2})
    for call in (
        lambda: ipjax.ttest(table.v.sort_values(ascending=False), by=table.g),
        lambda: ipjax.ttest(table.v, by=table.g, subject=table.id[::-1], paired=True),
        lambda: ipjax.ttest(table.v[:3], table.v[1:4], paired=True),
        lambda: ipjax.lm("v ~ 1", "v ~ id", {"v": table.v[::-1], "id": table.id}),
    ):
        with pytest.raises(ValueError, match="share an index"):
            call()
    assert ipjax.ttest(table.v[:3], table.v[3:], paired=True).n == 3


def test_a_null_difference_does_not_move_the_first_groups_draws():
    result = ipjax.ttest(ipjax.Summary(400, 10.0, 1.0), ipjax.Summary(400, 2.0, 1.0), mu=7.0, target_se=0.01)
    assert result.posterior().summary("mu1").mean == pytest.approx(10, abs=0.02)
    assert next(iter(result.effects().values())).mean == pytest.approx(8, abs=0.02)
