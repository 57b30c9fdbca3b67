import collections

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ipjax
from ipjax.models import training_sets
from ipjax.models.design_matrix import design_matrix
from ipjax.numerics import least_squares
from ipjax.problems import linear_models
from tests import plain_chains
from tests.support import DARWIN, PLANTS, assert_agree, assert_within

STACKLOSS, CEMENT = pd.read_csv("data/stackloss.csv"), pd.read_csv("data/cement.csv")
X, Z = np.array([-1.5, -0.7, 0.1, 0.1, 0.9, 1.6]), np.array([1.0, 0.0, 0.0, 0.0, 1.0, 2.0])
Y = np.array([-0.9, 0.6, -0.4, 1.1, 0.7, 2.2])


def with_intercept(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


SMALL = {
    "slope": (np.ones((6, 1)), with_intercept(X)),
    "not nested": (with_intercept(X), with_intercept(Z)),
    "nested": (with_intercept(X), with_intercept(X, Z)),
    "empty null": (np.empty((6, 0)), np.column_stack([X, Z])),
    "null through the origin": (X[:, None], with_intercept(X)),
    "larger null": (with_intercept(X), np.ones((6, 1))),
}


def small_cases(*quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in SMALL]


def regression(rows, predictors):
    rng = np.random.default_rng(0)
    design = with_intercept(rng.normal(size=(rows, predictors)))
    return design, design @ rng.normal(0, 0.3, predictors + 1) + rng.normal(size=rows)


def chosen_sets(sets, count=2**16):
    return np.sort(np.asarray(sets.rows(jax.random.uniform(jax.random.key(0), (count,)))).T, axis=1)


@pytest.mark.parametrize("name", small_cases("slope", "not nested"))
def test_agrees_with_a_plain_chain(name):
    result = ipjax.bayes_factor(linear_models(*SMALL[name]), Y, ipjax.Box(3.0, 0.5), target_se=0.005)
    wanted, se = plain_chains.linear(SMALL[name], Y, -2.5, 3.5)
    assert result.reliable and se < 0.03
    assert_within(result.log_bf10, wanted, np.hypot(result.se, se))


@pytest.mark.slow
def test_balanced_anova():
    groups = np.eye(3).repeat(10, axis=0)
    result = ipjax.bayes_factor(linear_models(np.ones(30), groups), np.concatenate(PLANTS))
    assert_agree(result, ipjax.bayes_factor(ipjax.problems.one_way_anova(3), PLANTS, key=1))


@pytest.mark.slow
def test_anova_with_rare_training_sets():
    rng = np.random.default_rng(0)
    groups = list(rng.normal(size=(20, 10)) + rng.normal(0, 0.5, (20, 1)))
    problem = linear_models(np.ones(200), np.eye(20).repeat(10, axis=0))
    result = ipjax.bayes_factor(problem, np.concatenate(groups), target_se=0.02)
    assert_agree(result, ipjax.bayes_factor(ipjax.problems.one_way_anova(20), groups, key=1, target_se=0.02))


def test_empty_design_against_an_intercept_is_the_normal_mean_for_each_of_a_batch():
    responses = DARWIN + np.array([[0.0], [-20.0], [60.0]])
    result = ipjax.bayes_factor(linear_models(np.empty((15, 0)), np.ones(15)), responses)
    assert result.shape == (3,) and np.all(result.constraint.center == 0)
    assert_agree(result, ipjax.bayes_factor(ipjax.problems.normal_mean(), responses, key=1))


@pytest.mark.slow
def test_real_regressions_are_reliable():
    for result in (
        ipjax.lm("stack.loss ~ 1", "stack.loss ~ .", STACKLOSS),
        ipjax.lm("y ~ x1 + x2", "y ~ x1 + x4", CEMENT),
    ):
        assert result.reliable and result.se <= 0.02


@pytest.mark.slow
@pytest.mark.parametrize("signal", [1, 100])
def test_the_relay_agrees_with_the_table_where_the_chain_seldom_goes(signal):
    design, y = regression(20, 3)
    problem, y = linear_models(np.ones(20), design), y + signal * design[:, 1]
    table, relay = (
        ipjax.bayes_factor(problem, y, ipjax.Box(25 * y.std()), estimator=name, target_se=0.015)
        for name in ("two-sided", "bridge")
    )
    assert_agree(table, relay)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "center"), [("slope", 0.5), ("not nested", 0.5), ("null through the origin", 0.0)])
def test_derivative_matches_finite_differences(name, center):
    problem, boxes = linear_models(*SMALL[name]), ipjax.Box(3 * np.exp([0.1, -0.1]), center)
    slope = ipjax.sensitivity.derivative(problem, Y, ipjax.Box(3.0, center), target_se=0.003)
    change = ipjax.bayes_factor(problem, Y, boxes, key=1, target_se=0.003).difference(0, 1)
    assert slope.reliable
    assert_within(slope.dlog_bf10_dlog_b, change.value / 0.2, np.hypot(slope.derivative_se, change.se / 0.2))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ipjax.UnreliableWarning")
def test_the_derivative_in_a_box_off_a_models_zero_is_noisy_but_within_its_error():
    problem = linear_models(*SMALL["null through the origin"])
    slope = ipjax.sensitivity.derivative(problem, Y, ipjax.Box(3.0, 0.5))
    change = ipjax.bayes_factor(problem, Y, ipjax.Box(3 * np.exp([0.1, -0.1]), 0.5), key=1).difference(0, 1)
    assert slope.derivative_se < 0.5
    assert_within(slope.dlog_bf10_dlog_b, change.value / 0.2, np.hypot(slope.derivative_se, change.se / 0.2))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["slope", "not nested"])
def test_standard_errors_are_calibrated(name):
    results = [ipjax.bayes_factor(linear_models(*SMALL[name]), Y, key=key, target_se=0.02) for key in range(200)]
    ratio = np.std([r.log_bf10 for r in results], ddof=1) / np.mean([r.se for r in results])
    print(f"spread over mean standard error: {ratio:.2f}")
    assert 0.8 < ratio < 1.25


@pytest.mark.slow
@pytest.mark.parametrize("name", ["not nested", "null through the origin"])
def test_the_chain_is_recurrent_in_a_box(name):
    problem = linear_models(*SMALL[name])
    early, late = (ipjax.bayes_factor(problem, Y, chains=2048, steps=steps) for steps in (200, 3200))
    assert_agree(early, late)


@pytest.mark.slow
def test_recoding_the_design_and_the_response_changes_nothing():
    plain = ipjax.bayes_factor(linear_models(*SMALL["slope"]), Y, target_se=0.005)
    problem = linear_models(np.full(6, -2.0), np.column_stack([1e6 + X, 3 - X]))
    assert_agree(plain, ipjax.bayes_factor(problem, 1e9 - 1e3 * Y, key=1, target_se=0.005))


def test_equal_designs_make_equal_problems():
    first, second, other = (linear_models(np.ones(6), with_intercept(x)) for x in (X, X.copy(), Z))
    assert jax.tree.structure(first) == jax.tree.structure(second) != jax.tree.structure(other)


def test_the_default_box_is_about_zero_unless_the_null_holds_a_constant():
    dummies = np.column_stack([Z > 0, Z == 0])
    for null, center in (X, 0), (dummies, Y.mean()):
        problem = linear_models(null, with_intercept(X, Z > 0))
        assert problem.complete(None, problem.observe(Y)).center == pytest.approx(center)


def test_solvers_match_numpy():
    rng = np.random.default_rng(0)
    designs, x, offset = rng.normal(size=(5, 7, 4)), rng.normal(size=(7, 5)), rng.normal(size=(4, 5))
    with jax.enable_x64():
        for fit in (
            least_squares.by_gram_schmidt(jnp.asarray(designs.T), x),
            least_squares.Factored(designs).solve(jnp.arange(5), jnp.asarray(x)),
        ):
            center = np.asarray(fit.coefficients(0 * offset))
            moved = np.asarray(fit.coefficients(offset)) - center
            for lane, design in enumerate(designs):
                wanted, squares, _, singular_values = np.linalg.lstsq(design, x[:, lane])
                np.testing.assert_allclose(center[:, lane], wanted)
                np.testing.assert_allclose(fit.squares[lane], squares[0])
                np.testing.assert_allclose(fit.log_volume[lane], np.log(singular_values).sum())
                np.testing.assert_allclose(np.linalg.norm(design @ moved[:, lane]), np.linalg.norm(offset[:, lane]))


def test_listed_sets_weigh_repeated_rows():
    """In groups of 2, 3 and 7, the group that gives two rows is chosen in proportion to its size less one."""
    labels = np.repeat(np.arange(3), [2, 3, 7])
    sets = linear_models(np.ones(12), np.eye(3)[labels]).pair.null.designs.training
    doubled = labels[chosen_sets(sets)].sum(1) - 3
    assert sets.complete
    assert stats.chisquare(np.bincount(doubled), np.array([1, 2, 6]) / 9 * len(doubled)).pvalue > 1e-3


def test_fresh_sets_are_uniform(monkeypatch):
    monkeypatch.setattr(training_sets, "_MOST_LISTED", 0)
    design = regression(9, 2)[0]
    sets = training_sets.TrainingSets([design], design, 4)
    counts = collections.Counter(map(tuple, chosen_sets(sets)))
    assert sets.sets is None and set(counts) == set(map(tuple, plain_chains.full_rank_sets([design])))
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_walks_are_uniform_over_the_sets_of_full_rank():
    designs = [np.eye(3)[[0, 0, 0, 0, 1, 1, 2, 2]], np.eye(3)[[0, 1, 2, 2, 0, 2, 1, 2]]]
    bases = [design_matrix(design, "it").basis for design in designs]
    walks = training_sets.walked_sets(np.random.default_rng(0), bases, 4, 2**16)
    counts = collections.Counter(map(tuple, np.sort(walks[::32], axis=1)))
    assert set(counts) == set(map(tuple, plain_chains.full_rank_sets(designs)))
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("labels", [[0] * 4 + [1] * 4, [0] * 7 + [1]])
def test_a_pool_agrees_with_the_complete_list(labels, monkeypatch):
    design, y = regression(8, 1)
    design = np.column_stack([design, labels])
    listed = ipjax.bayes_factor(linear_models(np.ones(8), design), y, target_se=0.005)
    monkeypatch.setattr(training_sets, "_MOST_LISTED", 0)
    problem = linear_models(np.ones(8), 2 * design)
    assert problem.pair.pooled
    assert_agree(listed, ipjax.bayes_factor(problem, y, key=1, target_se=0.01))


@pytest.mark.parametrize(
    ("null", "alternative", "message"),
    [
        (np.ones(6), pd.DataFrame({"a": X, "b": Y, "c": Z, "d": X - Z}), "'d' is a linear combination of 'a', 'c'$"),
        (with_intercept(0 * X), X, "null design has collinear columns: 'column 1' is zero"),
        (np.ones(6), np.eye(6), "too few rows"),
        (with_intercept(X), np.column_stack([X + 1, X - 1]), "same column space"),
        (np.empty((6, 0)), np.empty((6, 0)), "same column space"),
        (np.ones(5), X, "same rows"),
        (np.ones(6), X * np.nan, "missing or infinite"),
        (np.ones(50), np.eye(50)[:, :31], "limits are 1,000,000 and 30"),
        (np.eye(6)[:, :3], np.eye(6)[:, 3:], "found no 4 rows"),
        (np.ones(40), with_intercept(np.r_[1e9, np.arange(39)]), "nearly collinear"),
    ],
)
def test_faulty_designs_are_refused(null, alternative, message):
    with pytest.raises(ValueError, match=message):
        linear_models(null, alternative)


@pytest.mark.parametrize(("y", "message"), [(0.1 + X / 3, "alternative model fits"), (Y[:5], "have 6 rows")])
def test_faulty_responses_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        ipjax.bayes_factor(linear_models(*SMALL["slope"]), y)


def test_lm_drops_incomplete_rows_from_both_models_and_reports_coefficients():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"dose.mg": rng.uniform(5, 9, 200), "unused": np.nan})
    table["y"] = 30 + 2 * table["dose.mg"] + rng.normal(size=200)
    table.loc[3, "dose.mg"] = table.loc[7, "y"] = np.nan
    result, kept = ipjax.lm("y ~ 1", "y ~ dose.mg", table, target_se=0.02), table.drop([3, 7])
    assert "n = 198; 2 rows with missing values dropped" in str(result) and "common variance" in str(result)
    fit, effects = stats.linregress(kept["dose.mg"], kept.y), result.effects()
    assert list(effects) == ["Intercept", "dose.mg"]
    for effect, estimate, error in zip(effects.values(), fit[1::-1], (fit.intercept_stderr, fit.stderr), strict=True):
        assert effect.mean == pytest.approx(estimate, abs=0.3 * error)
        assert effect.high - effect.low == pytest.approx(2 * 1.97 * error, rel=0.1)


@pytest.mark.slow
def test_splitting_on_the_fit_agrees_with_plain_chains_and_with_the_relay():
    design, y = regression(40, 6)
    problem, box = linear_models(np.ones(40), design), ipjax.Box(8 * y.std())
    split = ipjax.bayes_factor(problem, y, box, target_se=0.01)
    assert split.estimator == "two-sided"
    assert_agree(split, ipjax.bayes_factor(problem, y, box, key=1, chains=16384, steps=4096))
    assert_agree(split, ipjax.bayes_factor(problem, y, box, key=2, estimator="bridge", target_se=0.015))
    assert ipjax.bayes_factor(problem, y, ipjax.Box(100 * y.std()), target_se=0.02).estimator == "bridge"


@pytest.mark.slow
def test_ten_predictors_are_reliable_and_calibrated():
    design, y = regression(10_000, 10)
    problem = linear_models(design[:, 0], design)
    results = [ipjax.bayes_factor(problem, y, key=key, target_se=0.02) for key in range(24)]
    assert all(result.reliable and result.se <= 0.02 for result in results)
    values, errors = np.array([(result.log_bf10, result.se) for result in results]).T
    print(f"spread over mean standard error: {values.std(ddof=1) / errors.mean():.2f}")
    assert 0.001 < stats.chi2(23).cdf(23 * values.var(ddof=1) / (errors**2).mean()) < 0.999
    plain = ipjax.bayes_factor(problem, y, chains=16384, steps=6144)
    assert_within(values.mean(), plain.log_bf10, np.hypot(plain.se, errors.mean() / 24**0.5))


def test_a_design_analysis_of_linear_models_is_refused_clearly():
    with pytest.raises(ValueError, match="no single effect size"):
        ipjax.design_analysis(linear_models(*SMALL["slope"]), effect=0.5, n=[6])
