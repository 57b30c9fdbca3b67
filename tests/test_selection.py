"""Selection against models fitted one by one, and chains against enumeration."""

import itertools
import json
import math
import pickle
import tracemalloc

import formulaic
import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import ipjax
from ipjax import cli
from ipjax.models.linear.evidence import evidence
from ipjax.selection import enumeration
from ipjax.selection.space import ModelSpace
from ipjax.selection.table import EvidenceTable
from tests.support import assert_within

CEMENT, TEETH, CRIME = (pd.read_csv(f"data/{name}.csv") for name in ("cement", "toothgrowth", "uscrime"))


def simulated(rows, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 4)) + rng.normal(size=(rows, 1)), columns=list("uvxz"))
    table = table.assign(a=np.resize(list("pqr"), rows), w=rng.uniform(0.5, 2, rows))
    return table.assign(y=3 + 0.6 * table.x + (table.a == "p") * (1 + 0.5 * table.z) + rng.normal(size=rows))


TABLE = simulated(47)


def one_by_one(terms, table, base="1", model_prior="beta-binomial", weights=None, width=5.0):
    """Each allowed model from formulaic's matrices, NumPy's least squares and the solver itself."""
    root = np.sqrt(np.ones(len(table)) if weights is None else table[weights].to_numpy())

    def fit(subset, response=table.y):
        design = formulaic.model_matrix(" + ".join([base, *subset]), table).to_numpy(float)
        fitted = design @ np.linalg.lstsq(design * root[:, None], response * root)[0]
        return fitted, np.sum(((response - fitted) * root) ** 2), design.shape[1], np.linalg.matrix_rank(design)

    base_fit, total, shared, _ = fit(())
    subsets = [
        subset
        for size in range(len(terms) + 1)
        for subset in itertools.combinations(terms, size)
        if all(part in subset or part not in terms for term in subset for part in term.split(":"))
    ]
    rows = []
    for subset in subsets:
        fitted, residual, columns, rank = fit(subset)
        if rank == columns < len(table):
            found = evidence(len(table) - shared, max(columns - shared, 1), math.log(residual / total), width)
            prior = 1 if model_prior == "uniform" else 1 / sum(len(other) == len(subset) for other in subsets)
            rows.append(
                (subset, found.log_bf10 * bool(subset), prior, base_fit + found.shrinkage * (fitted - base_fit))
            )
    models = pd.DataFrame(rows, columns=["terms", "log_bf", "prior", "fitted"])
    models["probability"] = special.softmax(models.log_bf + np.log(models.prior))
    return models, len(subsets)


DEGENERATE = TABLE.head(5).assign(v=lambda table: table.x - table.z)


@pytest.mark.parametrize(
    ("terms", "table", "keywords"),
    [
        (["x", "z", "a", "z:a"], TABLE, {}),
        (["x", "z", "z:a"], TABLE, {"base": "u + a", "weights": "w", "model_prior": "uniform"}),
        (["x", "z", "u"], TABLE, {"base": "0"}),
        (["x", "z", "u", "v", "w"], DEGENERATE, {}),
    ],
)
def test_everything_agrees_with_models_fitted_one_by_one(terms, table, keywords):
    found = ipjax.select("y ~ " + " + ".join(terms), table, **keywords)
    models, count = one_by_one(terms, table, **keywords)
    assert (found.models, found.left_out) == (count, count - len(models)) and found.reliable

    listed = found.top(100)
    wanted = models.set_index(models.terms.map(frozenset)).loc[list(map(frozenset, listed.terms))]
    assert len(listed) == len(models) and listed.probability.is_monotonic_decreasing
    assert_within(listed.log_bf.to_numpy(), wanted.log_bf.to_numpy(), listed.se.to_numpy() / 4 + 1e-12)
    assert_within(listed.probability.to_numpy(), wanted.probability.to_numpy(), listed.probability_se.to_numpy())
    for term, row in found.inclusion.iterrows():
        holds = models.terms.map(lambda subset, term=term: term in subset)
        odds, prior_odds = (models[name][holds].sum() / models[name][~holds].sum() for name in ("probability", "prior"))
        assert_within(row.probability, odds / (1 + odds), row.probability_se)
        assert_within(row.log_bf, math.log(odds / prior_odds), row.se)
        assert (term in found.median_model) == (odds > 1) and row.se < 0.003

    fitted = models.probability.to_numpy() @ np.stack(models.fitted)
    predicted = found.predict(table.drop(columns="y"), with_se=True)
    assert_within(predicted.value, fitted, predicted.se + 1e-5)
    design = formulaic.model_matrix(" + ".join([keywords.get("base", "1"), *terms]), table)
    np.testing.assert_allclose(design[found.coefficients.index] @ found.coefficients["mean"], found.predict())


@pytest.mark.parametrize(
    ("formula", "table", "wanted", "best"),
    [
        ("y ~ .", CEMENT, {"x1": 0.9798, "x2": 0.7503, "x3": 0.1882, "x4": 0.3637}, 0.5474),
        ("len ~ supp * C(dose)", TEETH, {"supp": 0.9885, "C(dose)": 1.0, "supp:C(dose)": 0.4074}, 0.5811),
    ],
)
def test_reference_values(formula, table, wanted, best):
    """From an independent lattice, good to 0.002."""
    found = ipjax.select(formula, table, model_prior="uniform")
    assert found.inclusion.probability.to_dict() == pytest.approx(wanted, abs=0.002)
    assert found.top(1).probability[0] == pytest.approx(best, abs=0.002)


@pytest.mark.parametrize(("df", "q", "width"), [(4, 3, 5.0), (46, 1, 0.05), (46, 4, 1e4), (10**7, 2, 5.0)])
def test_the_table_is_within_its_stated_error_of_the_solver(df, q, width):
    x = np.append([0, 1e-9, 2, 6], np.random.default_rng(0).exponential(5, 20))
    got, wanted = EvidenceTable(df, width, q, 60).at(np.full(len(x), q), x), evidence(df, q, -x, width)
    assert np.all(np.abs(got.log_bf10 - wanted.log_bf10) <= got.error) and got.error.max() < 0.003
    assert np.all(np.abs(got.slope - wanted.slope) <= got.slope_error)
    np.testing.assert_allclose(got.shrinkage, wanted.shrinkage, atol=3e-4)


def space_of(sets, prior="beta-binomial"):
    sets = sorted(sets, key=len)
    parents = tuple(tuple(i for i, other in enumerate(sets) if other < term) for term in sets)
    return ModelSpace(tuple(map(str, sets)), (1,) * len(sets), parents, prior)


def crossed(factors, order):
    return [frozenset(term) for size in range(order) for term in itertools.combinations(range(factors), size + 1)]


@settings(max_examples=40)
@given(st.sets(st.frozensets(st.integers(0, 4), min_size=1, max_size=3), min_size=1, max_size=10))
def test_the_prior_is_that_of_the_listed_models(sets):
    space = space_of(sets)
    members = np.array(list(itertools.product([False, True], repeat=len(sets))))
    members = members[~(members @ space.needs & ~members).any(1)]
    counts = np.bincount(members.sum(1))
    assert space.counts == counts.tolist()
    chances = 1 / counts[members.sum(1)] / len(counts)
    np.testing.assert_allclose(special.expit(space.prior_log_odds()), chances @ members)


def test_models_are_counted_without_listing_them():
    assert space_of(crossed(5, 5)).size == 7581 - 1  # the Dedekind number, less the empty family
    assert space_of(crossed(19, 2)).size == sum(math.comb(19, k) * 2 ** math.comb(k, 2) for k in range(20))


@settings(max_examples=8)
@given(st.permutations(["x", "z", "u", "a"]), st.integers(-100, 100), st.sampled_from(["Sum", "Helmert"]))
def test_order_scale_coding_and_the_base_do_not_matter(order, power, coding):
    wanted = ipjax.select("y ~ x + z + u + a", TABLE, base="v").inclusion.probability
    table = TABLE.assign(x=TABLE.x * 10.0**power, z=TABLE.z + 1e6, y=(TABLE.y + 1e3 * TABLE.v + 1e6) * 10.0**-power)
    got = ipjax.select("y ~ " + " + ".join(order).replace("a", f"C(a, {coding})"), table, base=["v"]).inclusion
    np.testing.assert_allclose(got.probability.rename({f"C(a, {coding})": "a"})[wanted.index], wanted, atol=1e-7)


def test_powers_of_years_keep_their_digits():
    table = TABLE.assign(year=np.arange(1971, 2018))
    raw = ipjax.select("y ~ year + I(year^2) + I(year^3)", table)
    orthogonal = ipjax.select("y ~ poly(year, 3)", table)
    full = [found.top().set_index("terms").log_bf[[found.terms]].iloc[0] for found in (raw, orthogonal)]
    assert raw.left_out == 0 and full[0] == pytest.approx(full[1], abs=1e-6)


def test_the_size_of_the_blocks_does_not_matter(monkeypatch):
    whole = ipjax.select("y ~ a * z + x + u", TABLE)
    monkeypatch.setattr(enumeration, "_MOST_NODES", 3)
    pieces = ipjax.select("y ~ a * z + x + u", TABLE)
    for name in "inclusion", "coefficients":
        pd.testing.assert_frame_equal(getattr(whole, name), getattr(pieces, name), rtol=1e-9)
    pd.testing.assert_frame_equal(whole.top(7), pieces.top(7), rtol=1e-9)


def test_overwhelming_evidence_stays_finite():
    found = ipjax.select("y ~ x + u", simulated(100_000), model_prior="uniform")
    assert found.inclusion.probability["x"] == 1 and found.inclusion.se.max() < 0.003
    models = found.top()
    holds = models.terms.map(lambda terms: "x" in terms)
    wanted = special.logsumexp(models.log_bf[holds]) - special.logsumexp(models.log_bf[~holds])
    assert 5000 < found.inclusion.log_bf["x"] == pytest.approx(wanted, abs=1e-6)


def test_derivatives_are_the_slopes_of_the_sweep():
    found = ipjax.select("y ~ .", CEMENT)
    sweep = found.sweep([found.b / 4, found.b]).loc[found.b / 4]

    def probabilities(width):
        models = one_by_one(list(found.terms), CEMENT, width=width)[0]
        return models.probability.to_numpy() @ [[term in terms for term in found.terms] for terms in models.terms]

    below, at, above = (probabilities(1.25 * math.exp(step)) for step in (-0.005, 0, 0.005))
    assert_within(sweep.probability.to_numpy(), at, sweep.probability_se.to_numpy())
    assert_within(sweep.dprobability_dlog_b.to_numpy(), (above - below) / 0.01, sweep.derivative_se.to_numpy())
    assert sweep.reliable.all() and sweep.dprobability_dlog_b.abs().max() > 10 * sweep.derivative_se.max()


def test_thousands_of_subjects_in_the_base_give_the_test_of_differences():
    rng = np.random.default_rng(0)
    subject, after = np.divmod(np.arange(6000), 2)
    y = 1e3 * rng.normal(size=3000)[subject] + 0.08 * after + rng.normal(size=6000)
    table = {"y": y, "subject": subject, "after": after, "group": subject % 2}
    found = ipjax.select("y ~ after", table, base="C(subject) + C(group)")
    change = y[1::2] - y[::2]
    wanted = evidence(3000, 1, math.log(change.var() / np.mean(change**2)), 5.0)
    assert found.inclusion.log_bf["after"] == pytest.approx(wanted.log_bf10, abs=3e-4)
    assert found.coefficients["mean"]["after"] == pytest.approx(
        change.mean() * wanted.shrinkage * special.expit(wanted.log_bf10), rel=1e-3
    )


def test_an_interaction_in_the_base_brings_its_main_effects_and_terms_are_spelled_as_written():
    found = ipjax.select("y ~ x + a + z + I(u^2) + C(a,Sum):u", TABLE.assign(u=TABLE.u + 1), base="x:z")
    assert found.terms == ("a", "I(u^2)", "C(a,Sum):u") and "Base          1 + x + z + x:z" in str(found)


def test_a_result_still_predicts_after_pickling():
    table = TABLE.assign(when=pd.date_range("2020-01-01", periods=47))
    found = ipjax.select("y ~ scale(x) + C(a, Sum) + when", table)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(found)).predict(table.tail(2)), found.predict()[-2:])


def test_a_dot_leaves_out_a_column_that_the_base_recodes():
    assert ipjax.select("len ~ .", TEETH, base="C(dose)").terms == ("supp",)
    assert ipjax.select("len ~ .^2", TEETH, base="dose").terms == ("supp", "supp:dose")


def test_terms_that_no_model_can_hold_and_exact_fits_are_announced():
    with pytest.warns(UserWarning, match="no model can hold c,"):
        found = ipjax.select("y ~ x + c", TABLE.assign(c=0.1))
    assert found.left_out == 2 and found.inclusion.probability["c"] == 0 and "No model can hold c" in str(found)
    with pytest.warns(ipjax.UnreliableWarning, match="fit the response exactly"):
        assert not ipjax.select("y ~ x + z + u", TABLE.assign(y=TABLE.x / 3 - TABLE.z)).reliable


WIDE = pd.DataFrame(np.random.default_rng(0).normal(size=(47, 202))).add_prefix("x")


@pytest.mark.parametrize(
    ("formula", "table", "keywords", "message"),
    [
        ("y ~ x", TABLE, {"model_prior": "flat"}, "model_prior must be one of"),
        ("y ~ x", TABLE, {"base": "x"}, "nothing to select"),
        ("y ~ x", TABLE, {"base": "typo"}, "'typo' is not in the table"),
        ("y ~ x", TABLE, {"base": "z ~ u"}, "another response"),
        ("y ~ x", TABLE, {"base": "I(2 * y)"}, "base fits the response perfectly"),
        ("y ~ x", TABLE.head(2), {}, "too few rows"),
        ("y ~ x", TABLE, {"constraint": ipjax.Box(1.0)}, "Ball"),
        ("y ~ x", TABLE, {"chains": 16}, "give both"),
        ("y ~ x:a + x:C(w > 1)", TABLE, {}, "both contain x; add it"),
        ("x0 ~ .", WIDE, {}, "limits are 200"),
        ("x0 ~ .", WIDE.iloc[:, :27], {"method": "enumeration"}, r"at most 2\^25"),
    ],
)
def test_faulty_requests_are_refused(formula, table, keywords, message):
    with pytest.raises(ValueError, match=message):
        ipjax.select(formula, table, **keywords)


def test_plots_show_the_figures_and_keep_names_as_text(tmp_path):
    matplotlib.use("Agg")
    found = ipjax.select("y ~ .", CEMENT.rename(columns={"x1": r"$\oops$"}))
    bars, grid = ipjax.plots.inclusion(found), ipjax.plots.best_models(found, count=3)
    terms = [label.get_text() for label in bars.get_yticklabels()]
    assert [bar.get_width() for bar in bars.patches] == found.inclusion.probability[terms].tolist()
    assert grid.collections[0].get_array().T.tolist() == [[t in model for t in terms] for model in found.top(3).terms]
    for ax in bars, grid:
        ax.figure.savefig(tmp_path / "plot.png")
        matplotlib.pyplot.close(ax.figure)


def test_the_command_gives_the_librarys_answer(tmp_path, capsys):
    TABLE.rename(columns={"x": "X"}).to_csv(file := tmp_path / "table.csv", index=False, sep=";", decimal=",")
    line = ["select", str(file), "--formula", "y ~ . - v", "--base", "u", "--weights", "w", "--model-prior", "uniform"]
    assert cli.main([*line, "--json", "--top", "2", "--b", "4", "--sweep", "4", "8", "2"]) == 0
    got = json.loads(capsys.readouterr().out)
    wanted = ipjax.select("y ~ x + z + a", TABLE, "u", "uniform", weights="w", constraint=ipjax.Ball(4.0))
    assert [row["probability"] for row in got["inclusion"].values()] == pytest.approx(
        list(wanted.inclusion.probability)
    )
    assert [row["log_bf"] for row in got["best"]] == pytest.approx(list(wanted.top(2).log_bf)) and len(
        got["sweep"]
    ) == 6
    assert cli.main([*line, "--b", "4", "--plot", str(tmp_path / "plot.svg")]) == 0
    assert f"{wanted.inclusion.log_bf['z']:.4f}" in capsys.readouterr().out and (tmp_path / "plot.svg").exists()


def z_scores(sampled, exact):
    """Of everything that the chains estimate."""
    assert sampled.reliable and sampled.method == "chains" and exact.method == "enumeration"
    best = sampled.top(3).merge(exact.top(20), on="terms", suffixes=("", "_exact"))
    slopes = [found.sweep(found.b).droplevel("b") for found in (sampled, exact)]
    return pd.concat(
        {
            "log_bf": (sampled.inclusion.log_bf - exact.inclusion.log_bf) / sampled.inclusion.se,
            "mean": (sampled.coefficients["mean"] - exact.coefficients["mean"]) / sampled.coefficients.se,
            "slope": (slopes[0].dprobability_dlog_b - slopes[1].dprobability_dlog_b) / (slopes[0].derivative_se + 1e-9),
            "best": (best.probability - best.probability_exact) / best.probability_se,
        }
    )


def test_chains_agree_with_enumeration_on_the_crime_data():
    exact = ipjax.select("y ~ .", CRIME)
    assert exact.inclusion.probability[["Ed", "Po2", "Ineq"]].tolist() == pytest.approx(
        [0.8326, 0.366, 0.9709], abs=0.002
    )
    assert len(listed := exact.top(2**15)) == 2**15 and listed.probability.sum() == pytest.approx(1)
    sampled = ipjax.select("y ~ .", CRIME, method="chains", target_se=0.005)
    assert np.all(z_scores(sampled, exact).abs() < 4) and sampled.inclusion.probability_se.max() <= 0.005
    assert sampled.top(1).terms[0] == exact.top(1).terms[0] == ("Ed", "Po1", "Ineq")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "table", "keywords"),
    [
        ("y ~ a * (x + z) + poly(u, 2) + v", TABLE, {"weights": "w", "model_prior": "uniform", "target_se": 0.006}),
        ("x0 ~ .", WIDE.iloc[:9, :13].assign(x12=WIDE.x1 + WIDE.x2), {"target_se": 0.006}),
    ],
)
def test_chains_agree_with_enumeration_with_factors_and_with_models_left_out(formula, table, keywords):
    sampled, exact = (ipjax.select(formula, table, method=method, **keywords) for method in ("chains", "enumeration"))
    assert np.all(z_scores(sampled, exact).abs() < 4) and sampled.left_out <= exact.left_out


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0.03, 0.048, 0.3])
def test_chains_find_terms_that_together_replace_a_strong_one(gap):
    """No single flip leads from x0 to x1 + x2 + x3. As the gap grows, the mass moves from the first to the second."""
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 16))).add_prefix("x")
    total = table.x1 + table.x2 + table.x3
    table = table.assign(y=2 * total + table.pop("x15"), x0=total + gap * table.x0)
    sampled, exact = (ipjax.select("y ~ .", table, method=method) for method in ("chains", "enumeration"))
    assert sampled.reliable
    assert_within(
        sampled.inclusion.log_bf.to_numpy(), exact.inclusion.log_bf.to_numpy(), sampled.inclusion.se.to_numpy()
    )


@pytest.mark.slow
def test_chains_find_a_large_model_that_no_small_one_leads_to():
    columns = np.linalg.qr(np.c_[np.ones(47), WIDE.iloc[:, :31]])[0][:, 1:]  # so that no term helps alone
    table = pd.DataFrame(columns[:, 1:]).add_prefix("x").assign(y=columns[:, 1:].sum(1) + 0.1 * columns[:, 0])
    found, full = ipjax.select("y ~ .", table), ipjax.lm("y ~ 1", "y ~ .", table)
    assert found.reliable and found.method == "chains" and found.inclusion.probability.min() > 0.999
    assert_within(found.top(1).log_bf[0], full.log_bf10, found.top(1).se[0])


@pytest.mark.slow
def test_chains_take_over_beyond_enumeration_and_count_the_prior_when_rows_are_few():
    table = WIDE.iloc[:12, :40].assign(y=WIDE.x0 + 0.2 * WIDE.x50)
    found = ipjax.select("y ~ .", table)
    assert found.method == "chains" and found.reliable and found.median_model == ("x0",)
    assert found.left_out == sum(math.comb(40, size) for size in range(11, 41))
    np.testing.assert_allclose(found.inclusion.prior, 5 / 40)  # sizes 0 to 10 are equally likely


@pytest.mark.slow
def test_the_chains_errors_are_calibrated():
    exact = ipjax.select("y ~ .", CRIME)
    runs = [ipjax.select("y ~ .", CRIME, method="chains", chains=32, steps=1024, key=key) for key in range(24)]
    squares = pd.concat([z_scores(run, exact) for run in runs]).pow(2).groupby(level=0).mean()
    # A run's figures are correlated, so each run counts as one degree of freedom.
    assert squares.max() < stats.chi2(24).ppf(0.999) / 24 and squares["log_bf"] > stats.chi2(24).ppf(0.001) / 24


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_models():
    peaks = []
    for terms in 18, 21:
        ipjax.select("x0 ~ .", WIDE.iloc[:, : terms + 1])  # solves the evidence, which is kept
        tracemalloc.start()
        assert ipjax.select("x0 ~ .", WIDE.iloc[:, : terms + 1]).left_out == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]
