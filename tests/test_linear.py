"""Linear models, from designs and from formulas."""

import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

import ipjax
from ipjax.everyday import regression
from ipjax.everyday.accumulation import accumulate
from ipjax.everyday.densities import densities
from ipjax.models.linear.evidence import evidence
from ipjax.problems import linear_models
from tests import plain_chains
from tests.support import assert_agree, assert_within

X, Z = np.array([-1.5, -0.7, 0.1, 0.1, 0.9, 1.6]), np.array([1.0, 0.0, 0.0, 0.0, 1.0, 2.0])
Y = np.array([-0.9, 0.6, -0.4, 1.1, 0.7, 2.2])


def table(name):
    return pd.read_csv(f"data/{name}.csv")


def with_intercept(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def simulated(rows, predictors, seed=0):
    rng = np.random.default_rng(seed)
    design = with_intercept(rng.normal(size=(rows, predictors)))
    return design, design @ rng.normal(0, 0.3, predictors + 1) + rng.normal(size=rows)


def reduced_case(df, q, r2):
    """A problem with no base, and a response with s₀ = 1 whose fit lies along the first column."""
    y = np.zeros(df)
    y[0], y[-1] = (df * r2) ** 0.5, (df * (1 - r2)) ** 0.5
    return linear_models(np.empty((df, 0)), np.eye(df, q)), y


def assert_same(first, second):
    assert first.reliable and second.reliable and abs(first.log_bf10 - second.log_bf10) < 1e-6


@pytest.mark.parametrize(
    ("name", "null", "alternative", "log_bf10"),
    [
        ("stackloss", "stack.loss ~ 1", "stack.loss ~ .", 15.4765),
        ("stackloss", "stack.loss ~ . - Acid.Conc.", "stack.loss ~ .", -1.3158),
        ("cement", "y ~ x1 + x2", "y ~ x1 + x4", -1.1326),
        ("cement", "y ~ x3", "y ~ x1 + x2", 14.5435),
        ("toothgrowth", "len ~ supp + C(dose)", "len ~ supp * C(dose)", -0.3134),
        ("chickwts", "weight ~ 1", "weight ~ 0 + feed", 16.2807),
    ],
)
def test_real_data_agree_with_an_independent_lattice_and_swapping_changes_the_sign(name, null, alternative, log_bf10):
    result, swapped = ipjax.lm(null, alternative, table(name)), ipjax.lm(alternative, null, table(name))
    assert result.reliable and result.se < 0.002 and abs(result.log_bf10 - log_bf10) < 0.002
    assert swapped.log_bf10 == pytest.approx(-result.log_bf10, abs=1e-10)


@given(st.integers(0, 10**6), st.integers(0, 3), st.integers(0, 2), st.integers(1, 3), st.floats(-100, 100))
def test_recoding_the_columns_and_adding_the_base_to_the_response_change_nothing(seed, p, q0, q1, log_unit):
    rng = np.random.default_rng(seed)
    design, y = simulated(20, p + q0 + q1, seed)
    base, null, alternative = np.split(design[:, : p + q0 + q1], [p, p + q0], axis=1)
    designs = np.hstack([base, null]), np.hstack([base, alternative])
    mixed = [one @ rng.normal(size=[one.shape[1]] * 2) * np.exp(rng.normal(0, 10, one.shape[1])) for one in designs]
    moved = np.exp(log_unit) * (y + base @ rng.normal(0, 1e4, p))
    assert_same(ipjax.bayes_factor(linear_models(*designs), y), ipjax.bayes_factor(linear_models(*mixed), moved))


@pytest.mark.parametrize(
    ("name", "formula", "q", "certified_r2"),
    [
        ("longley", "TOTEMP ~ .", 6, 0.995479004577296),
        ("filip", "y ~ " + " + ".join(f"I(x**{power})" for power in range(1, 11)), 10, 0.996727416185620),
    ],
)
def test_the_hard_regressions_of_nist(name, formula, q, certified_r2):
    result = ipjax.lm(formula.split("~")[0] + "~ 1", formula, table(name))
    assert result.reliable and result.se < 0.002
    assert abs(result.log_bf10 - evidence(result.n - 1, q, np.log1p(-certified_r2), 5).log_bf10) < 1e-5


@pytest.mark.parametrize("most_held", [1, 1000])
@pytest.mark.parametrize(("start", "step", "degree"), [(1990, 1, 3), (1990, 1, 7), (1.7e9, 60, 2), (-1.7e12, 1000, 4)])
def test_polynomials_in_years_or_unix_time_equal_centred_ones(start, step, degree, most_held, monkeypatch):
    monkeypatch.setattr(regression, "_MOST_HELD", most_held)
    index = np.arange(40.0)
    y = np.sin(index / 6) + np.random.default_rng(0).normal(0, 0.3, 40)
    formulas = ("y ~ " + " + ".join(f"I(t**{k})" for k in range(top, 0, -1)) for top in (degree - 1, degree))
    null, alternative = formulas
    raw, centred = (ipjax.lm(null, alternative, {"y": y, "t": t}) for t in (start + step * index, index - 20))
    assert_same(raw, centred)
    assert raw.se < 0.002


def test_the_coefficients_of_a_polynomial_in_years_are_those_of_its_raw_powers():
    years = np.arange(1990.0, 2020)
    design, y = np.vander(years, 4) * [1, 1, 1, 2], np.sin(years / 5) + np.random.default_rng(0).normal(0, 0.1, 30)
    posterior = ipjax.posterior(linear_models(design, np.column_stack([design, years % 2])), y)
    fitted = np.polynomial.Polynomial.fit(years, y, 3)(years)
    assert abs(design @ [posterior.summary(f"column {j}").mean for j in range(4)] - fitted).max() < 0.05


def test_the_error_covers_the_rounding_of_nearly_collinear_columns():
    hour = np.random.default_rng(0).uniform(0, 3600, 200).round()
    y = np.sin(hour / 1000) + np.random.default_rng(1).normal(0, 0.3, 200)
    raw, centred = (
        ipjax.bayes_factor(linear_models(np.vander(t, 2), np.vander(t, 3) * [0.3, 1, 1]), y)
        for t in (1.7e9 + hour, hour)
    )
    assert 1e-5 < abs(raw.log_bf10 - centred.log_bf10) < raw.se


def test_a_batch_of_responses_and_of_balls_equals_single_calls():
    problem, b = linear_models(with_intercept(X), with_intercept(Z)), np.array([1.5, 4, 30])
    responses = np.stack([Y, Y[::-1] * 1.2])
    batch = ipjax.sensitivity.derivative(problem, responses[:, None], ipjax.Ball(b))
    assert batch.shape == (2, 3)
    assert_same(batch[1, 2], ipjax.bayes_factor(problem, responses[1], ipjax.Ball(30.0)))
    above, below = (ipjax.bayes_factor(problem, responses[:, None], ipjax.Ball(b * np.exp(h))) for h in (1e-3, -1e-3))
    assert_within(batch.dlog_bf10_dlog_b, (above.log_bf10 - below.log_bf10) / 2e-3, batch.derivative_se)


def test_weights_are_precisions_and_a_weight_of_zero_leaves_a_row_out():
    design, y = simulated(15, 2)
    weights = np.append(0, np.random.default_rng(1).uniform(0.2, 5, 14))
    root = weights[1:, None] ** 0.5
    scaled = ipjax.bayes_factor(linear_models(design[1:, :2] * root, design[1:] * root), y[1:] * root[:, 0])
    assert_same(scaled, ipjax.bayes_factor(linear_models(design[:, :2], design, weights), y))
    result = ipjax.lm("y ~ a", "y ~ .", {"y": y, "a": design[:, 1], "b": design[:, 2], "w": 7 * weights}, weights="w")
    assert_same(scaled, result)
    assert result.n == 14 and "inverse proportion to the weights" in str(result)


def repeated_measures(subjects, each):
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(subjects), each)
    x, treated = rng.normal(size=len(subject)), np.tile(np.arange(each) % 2, subjects)
    y = 1e3 + 30 * rng.normal(size=subjects)[subject] + 0.3 * treated + x + rng.normal(size=len(x))
    return pd.DataFrame({"y": y, "subject": subject, "x": x, "treated": treated, "w": rng.uniform(1, 3, len(x))})


@pytest.mark.parametrize(
    ("null", "weights"),
    [
        ("y ~ C(subject) + x", None),
        ("y ~ 0 + C(subject) + I(x**2)", "w"),
        ("y ~ 0 + C(treated) + C(subject)", None),
        ("y ~ 0 + x", "w"),
    ],
)
def test_blocks_of_rows_and_subtracted_means_give_what_whole_designs_do(null, weights, monkeypatch):
    arguments = null, "y ~ C(subject) + x + treated", repeated_measures(8, 5)
    whole = ipjax.lm(*arguments, weights=weights)
    monkeypatch.setattr(regression.streaming, "_BLOCK", 1)
    for limit in "_MOST_HELD", "_MOST_BUILT_CELLS":
        monkeypatch.setattr(regression, limit, 2)
        result = ipjax.lm(*arguments, weights=weights)
        assert_same(whole, result)
        assert len(result.data) < result.n == 40 and result.constraint.b == pytest.approx(whole.constraint.b)
        first, second = (one.posterior().summary("treated") for one in (whole, result))
        assert_within(first.mean, second.mean, np.hypot(first.se, second.se))


def test_thousands_of_subjects_take_little_memory_and_equal_the_regression_of_differences():
    data = repeated_measures(5000, 2)
    differences = data[1::2].reset_index() - data[::2].reset_index()
    wanted = ipjax.lm("y ~ 0 + x", "y ~ x", differences)
    tracemalloc.start()
    result = ipjax.lm("y ~ C(subject) + x", "y ~ C(subject) + x + treated", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(result, wanted)
    assert peak < 2e7 and list(result.effects()) == ["x", "treated"]
    with pytest.raises(ValueError, match="'older' is a linear combination of 'the means of the groups'"):
        ipjax.lm("y ~ C(subject)", "y ~ C(subject) + older", data.assign(older=0.1 * (data.subject % 3)))


def test_new_design_values_make_a_problem_of_the_same_structure():
    first, second = (linear_models(np.ones(6), with_intercept(x)) for x in (X, Z))
    assert jax.tree.structure(first) == jax.tree.structure(second)


@pytest.mark.slow
def test_traced_calls_agree_with_concrete_ones_and_compile_once_for_all_designs():
    def log_bf10(y, b, problem):
        return ipjax.bayes_factor(problem, y, ipjax.Ball(b)).log_bf10

    compiled = jax.jit(jax.vmap(jax.value_and_grad(log_bf10, (0, 1)), (0, None, None)))
    for x in X, Z:
        problem = linear_models(np.ones(6), with_intercept(x))
        values, (along_y, along_b) = compiled(jnp.asarray(np.stack([Y, 1 + 2 * x])), 3.0, problem)
        wanted = ipjax.sensitivity.derivative(problem, Y, ipjax.Ball(3.0))
        moved = [log_bf10(Y + h * np.eye(6), 3.0, problem) for h in (1e-4, -1e-4)]
        assert_within(values[0], wanted.log_bf10, wanted.se)
        assert_within(3 * along_b[0], wanted.dlog_bf10_dlog_b, wanted.derivative_se)
        assert np.allclose(along_y[0], (moved[0] - moved[1]) / 2e-4, atol=1e-3) and np.isnan(values[1])
    assert compiled._cache_size() == 1


@pytest.mark.slow
@pytest.mark.parametrize(("q", "swapped"), [(1, False), (2, True), (5, False)])
def test_the_general_engine_agrees_with_the_solved_prior(q, swapped):
    design, y = simulated(25, q + 1)
    problem = linear_models(*[design[:, :2], design][:: -1 if swapped else 1])
    chained = ipjax.bayes_factor(problem, y, chains=2048, steps=256)
    assert chained.estimator != "solved" and chained.se < 0.02
    assert_agree(chained, ipjax.bayes_factor(problem, y))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ipjax.OutsideBoxWarning")
@pytest.mark.parametrize(("df", "q", "r2", "b"), [(6, 1, 0.5, 5.0), (8, 2, 0.05, 2.0), (7, 4, 0.8, 0.7)])
def test_evidence_posteriors_and_priors_agree_with_a_plain_chain(df, q, r2, b):
    problem, y = reduced_case(df, q, r2)
    draws = plain_chains.reduced_linear(np.random.default_rng(0), q, b, 64, 10_000, 200)
    null_sd, sd, fit = draws[..., 0], draws[..., 1], (df / (q + 1)) ** 0.5 * draws[..., 2:]
    squares = np.array([np.full(sd.shape, df), y[-1] ** 2 + ((fit - y[:q]) ** 2).sum(-1)])
    log_likelihood = -df * np.log([null_sd, sd]) - squares / (2 * np.array([null_sd, sd]) ** 2)
    log_bf10, se = plain_chains.ratio_of_means(logsumexp(log_likelihood, -1).T)
    assert se < 0.03
    assert_within(ipjax.bayes_factor(problem, y, ipjax.Ball(b)).log_bf10, log_bf10, se)

    def assert_mean(posterior, drawn, plain, weights):
        found, mean = posterior.summary(drawn), np.average(plain, weights=weights)
        assert_within(found.mean, mean, np.hypot(found.se, 8 * ((plain - mean) * weights).sum(1).std() / weights.sum()))

    posterior, weights = ipjax.posterior(problem, y, ipjax.Ball(b)), np.exp(log_likelihood)
    assert_mean(posterior, "sigma", sd, weights[1])
    assert_mean(posterior, "column 0", fit[..., 0], weights[1])
    assert_mean(posterior, abs(posterior.draws[f"column {q - 1}"]), abs(fit[..., -1]), weights[1])
    swapped = ipjax.posterior(linear_models(np.eye(df, q), np.empty((df, 0))), y, ipjax.Ball(b))
    assert_mean(swapped, "sigma", null_sd, weights[0])
    prior = problem.prior_draws("column 0", ipjax.Ball(b), np.zeros(2, np.uint32), 5000)
    assert stats.ks_2samp(prior["column 0"], fit[:, ::100, 0].ravel()).pvalue > 1e-3
    assert stats.ks_2samp(prior["sigma"], sd[:, ::100].ravel()).pvalue > 1e-3


@pytest.mark.parametrize(("df", "q", "r2"), [(9, 1, 0.1), (12, 3, 0.4), (60, 20, 0.5)])
def test_the_posterior_mean_is_the_shrunken_estimate(df, q, r2):
    problem, y = reduced_case(df, q, r2)
    found = ipjax.posterior(problem, y).summary("column 0")
    assert_within(found.mean, evidence(df, q, np.log1p(-r2), 5).shrinkage * y[0], found.se)


@pytest.mark.parametrize(
    ("null", "alternative", "message"),
    [
        (np.ones(6), pd.DataFrame({"a": X, "b": Y, "c": Z, "d": X - Z}), "'d' is a linear combination of 'a', 'c'$"),
        (with_intercept(0 * X), X, "null design has collinear columns: 'column 1' is zero"),
        (with_intercept(X), with_intercept(X, X), "'column 2' is a linear combination of 'column 1'$"),
        (np.ones(6), with_intercept(1e9 + X, X), "'column 2' is a linear combination of 'column 0', 'column 1'$"),
        (np.ones(6), np.eye(6), "too few rows"),
        (with_intercept(X), np.column_stack([X + 1, X - 1]), "same column space"),
        (np.empty((6, 0)), np.empty((6, 0)), "same column space"),
        (np.ones(5), X, "same rows"),
        (np.ones(6), X * np.nan, "missing or infinite"),
        (np.ones(300), np.eye(300, 202), "adds at least 201 columns"),
    ],
)
def test_faulty_designs_are_refused(null, alternative, message):
    with pytest.raises(ValueError, match=message):
        linear_models(null, alternative)


@pytest.mark.parametrize(
    ("y", "keywords", "message"),
    [
        (0.1 + Z / 3, {}, "alternative model fits"),
        (np.zeros(6), {}, "null model fits"),
        (Y[:5], {}, "have 6 rows"),
        (Y, {"constraint": ipjax.Box(7.5, 1.0)}, r"pass ipjax.Ball\(b=7.5\)"),
        (Y, {"constraint": ipjax.Unconstrained()}, r"pass ipjax.Ball\(b=...\)"),
        (Y, {"constraint": ipjax.Ball(7.5, 1.0)}, "takes no center"),
        (Y, {"chains": 64, "steps": 64}, "not nested have no chain"),
    ],
)
def test_faulty_calls_are_refused(y, keywords, message):
    with pytest.raises(ValueError, match=message):
        ipjax.bayes_factor(linear_models(with_intercept(X), with_intercept(Z)), y, **keywords)


def test_a_design_analysis_of_linear_models_is_refused_clearly():
    with pytest.raises(ValueError, match="no single effect size"):
        ipjax.design_analysis(linear_models(np.ones(6), with_intercept(X)), effect=0.5, n=[6])


def test_lm_drops_incomplete_rows_from_both_models_and_reports_coefficients():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"dose.mg": rng.uniform(5, 9, 200), "unused": np.nan})
    data["y"] = 30 + 2 * data["dose.mg"] + rng.normal(size=200)
    data.loc[3, "dose.mg"] = data.loc[7, "y"] = np.nan
    result, kept = pickle.loads(pickle.dumps(ipjax.lm("y ~ 1", "y ~ dose.mg", data))), data.drop([3, 7])
    assert "n = 198; 2 rows with missing values dropped" in str(result) and "common variance" in str(result)
    fit, effects = stats.linregress(kept["dose.mg"], kept.y), result.effects()
    assert list(effects) == ["Intercept", "dose.mg"]
    for effect, estimate, error in zip(effects.values(), fit[1::-1], (fit.intercept_stderr, fit.stderr), strict=True):
        assert effect.mean == pytest.approx(estimate, abs=0.3 * error)
        assert effect.high - effect.low == pytest.approx(2 * 1.97 * error, rel=0.1)


def test_the_plots_show_the_evidence_by_row_and_only_proper_priors():
    cement = table("cement")
    result = ipjax.lm("y ~ x1", "y ~ x1 + x2", cement)
    path = accumulate(result)
    assert np.isnan(path.log_bf10[:3]).all() and path.log_bf10[-1] == result.log_bf10
    assert path.log_bf10[6] == pytest.approx(ipjax.lm("y ~ x1", "y ~ x1 + x2", cement[:7]).log_bf10)
    by_subject = [
        ipjax.lm("y ~ C(subject)", "y ~ C(subject) + treated", repeated_measures(6, 3)[:rows]) for rows in (18, 8)
    ]
    assert accumulate(by_subject[0]).log_bf10[7] == pytest.approx(by_subject[1].log_bf10)
    added, shared = densities(result), densities(result, "x1")
    assert list(added.posteriors) == ["x2"] and added.null_value == 0 and added.prior.density.min() > 0
    assert shared.prior is None and shared.null_value is None


@given(st.integers(0, 10**6), st.integers(3, 40), st.floats(-12, 2))
def test_a_correlation_is_symmetric_and_equals_the_regression(seed, n, log_noise):
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    y = 5 - x + np.exp(log_noise) * noise
    result, wanted = ipjax.correlation(x, y), ipjax.bayes_factor(linear_models(np.ones(n), with_intercept(x)), y)
    assert result.log_bf10 == ipjax.correlation(y, x).log_bf10 and result.r == pytest.approx(np.corrcoef(x, y)[0, 1])
    assert_same(result, wanted)


def test_a_correlation_drops_incomplete_pairs_and_its_interval_is_near_fishers():
    air = table("airquality")
    result, kept = ipjax.correlation("Ozone", "Temp", data=air), air[["Ozone", "Temp"]].dropna()
    assert "n = 116 pairs; 37 incomplete pairs dropped" in str(result) and "Ozone and Temp are correlated" in str(
        result
    )
    effect, fisher = result.effects()["correlation"], stats.pearsonr(kept.Ozone, kept.Temp).confidence_interval()
    assert (effect.low, effect.high) == pytest.approx(fisher, abs=0.015)
    assert effect == ipjax.correlation("Temp", "Ozone", data=air).effects()["correlation"]
    assert accumulate(result).log_bf10[-1] == result.log_bf10 and densities(result).null_value == 0
    batch = ipjax.correlation(kept.Ozone, np.stack([kept.Temp, kept.Temp[::-1]]))
    assert batch.shape == (2,) and batch[0].log_bf10 == pytest.approx(result.log_bf10)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, 0 * X + 0.1, "second variable is constant"),
        (X, 1e3 - X / 3, "lie on a line"),
        (X, Y[:5], "same length"),
        ([1, 2, np.nan], [3, 1, 2], "at least 3 complete pairs"),
        (X, np.append(Y[1:], np.inf), "infinite"),
    ],
)
def test_faulty_correlations_are_refused(x, y, message):
    with pytest.raises(ValueError, match=message):
        ipjax.correlation(x, y)
