"""A formula builds the model that it says. Most checks are on design matrices."""

import decimal
import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import ipjax
from ipjax.everyday import formulas

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": RNG.normal(size=48),
        "x": RNG.uniform(1, 9, 48),
        "z": RNG.normal(size=48),
        "k": RNG.integers(1, 7, 48),
        "a": np.tile(["p", "q"], 24),
        "b": np.repeat(["u", "v", "w"], 16),
        "c": np.tile(np.repeat(["hi", "lo"], 4), 6),
    }
)
X, Y, Z, K = (TABLE[name].to_numpy(float) for name in "xyzk")


def built(formula, data=TABLE, **keywords):
    (design,) = formulas.model_frame([formula], data, **keywords).designs
    return pd.DataFrame(design.matrix(), columns=design.names)


def assert_as_formulaic(formula):
    got, wanted = built(formula), formulaic.model_matrix(formula, TABLE, context={}).rhs
    assert sorted(got.columns) == sorted(wanted.columns)
    np.testing.assert_allclose(got[wanted.columns], wanted.to_numpy(float), atol=1e-12)


@pytest.mark.parametrize(
    "terms",
    [
        *("1", "x + z", "0 + x", "-1 + a + b", "a*b*x", "a:b", "x:a", "a/b", "b %in% a", "(a + b + x)^2", ". - k"),
        *("a*b - a:b", "C(k)", "C(k, Treatment(reference=3))", "C(b, Sum)*a", "C(b, contr.helmert)", "C(b, Diff)"),
        *("C(b, contr.poly)", "C(b, contr.treatment('v'))", "C(b, levels=['w', 'u', 'v'])", "0 + C(b, Sum)"),
        *("C(b, [[1, 0], [0, 1], [-1, -2]])", "C(b, {'trend': [-1, 0, 1]})", "I(x**2) + np.log(x) + log10(x)"),
        *("scale(x) + center(z) + standardize(k)", "poly(x, 3):a", "poly(x, degree=2, raw=True)", "bs(x, df=5)"),
        *("bs(x, knots=[3, 6], degree=2)", "bs(x, df=5, include_intercept=True)", "cr(x, df=4, constraints='center')"),
        *("Q('x') + {x * z}", "I(a == 'p') + I((x > 3) & (z < 0))", "np.where(x > 4, x, 0)", "I(x - np.mean(x))"),
    ],
)
def test_designs_and_names_are_formulaics(terms):
    assert_as_formulaic(f"y ~ {terms}")


PRODUCTS = st.lists(st.sampled_from(["a", "b", "c", "x", "z"]), min_size=1, max_size=3, unique=True)


@settings(max_examples=40)
@given(st.lists(st.tuples(PRODUCTS, st.sampled_from(":*")), min_size=1, max_size=3), st.booleans())
def test_any_sum_of_products_has_full_rank_and_spans_its_cells(products, intercept):
    formula = f"y ~ {int(intercept)} + " + " + ".join(sign.join(factors) for factors, sign in products)
    got = built(formula).to_numpy()
    cells = formulaic.model_matrix(formula, TABLE, ensure_full_rank=False).rhs.to_numpy(float)
    assume(got.shape[1] <= 24)
    assert np.linalg.matrix_rank(got) == got.shape[1] == np.linalg.matrix_rank(np.hstack([got, cells]))
    assert np.linalg.matrix_rank(cells) == got.shape[1]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "Int16", "float16", "float32"])
def test_small_numbers_do_not_overflow(dtype):
    table = pd.DataFrame({"y": [1.0, 2, 4], "u": [100, 120, 7], "v": [90, 110, 127]}).astype({"u": dtype, "v": dtype})
    u, v = np.array([100.0, 120, 7]), np.array([90.0, 110, 127])
    got = built("y ~ 0 + I(u**7) + I(u - v) + I(u**-1) + u:v", table)
    np.testing.assert_allclose(got.T, [u**7, u - v, 1 / u, u * v], rtol=1e-15)


@pytest.mark.parametrize(
    ("term", "wanted"),
    [
        ("I(k^2)", K**2),
        ("I(2*k^2 + 1)", 2 * K**2 + 1),
        ("I(-k^0.5)", -np.sqrt(K)),
        ("log(k^2, 10)", np.log10(K**2)),
        ("exp10(z)", 10**Z),
        ("I(k %% 2)", K % 2),
        ("I((x > 3) + (z > 0))", 1.0 * (X > 3) + (Z > 0)),
        ("I((x - x.mean()) / x.std())", (X - X.mean()) / X.std(ddof=1)),
        ("I(b != 'u')", TABLE.b != "u"),
    ],
)
def test_arithmetic(term, wanted):
    np.testing.assert_allclose(built(f"y ~ 0 + {term}").iloc[:, 0], wanted, rtol=1e-13)


@pytest.mark.parametrize(("left", "wanted"), [("y - z", Y - Z), ("y^2", Y**2), ("y / x", Y / X), ("-y", -Y)])
def test_the_left_side_is_arithmetic(left, wanted):
    np.testing.assert_allclose(formulas.model_frame([f"{left} ~ k"], TABLE).numeric_response(), wanted)


@pytest.mark.parametrize("left", ["log(`stack.loss`)", "log(stack.loss)", "scale(stack.loss)", "Q('stack.loss')"])
def test_a_dot_leaves_out_the_response(left):
    assert list(built(f"{left} ~ .", pd.read_csv("data/stackloss.csv"))) == [
        *("Intercept", "Air.Flow", "Water.Temp", "Acid.Conc.")
    ]


def test_a_dot_takes_columns_named_by_numbers_and_leaves_out_the_weights():
    table = pd.DataFrame({"y": Y, 2023: X, "w": K})
    assert list(built("y ~ .", table, weights="w")) == ["Intercept", "2023"]


@pytest.mark.parametrize("name", ["C", "I", "class", "lambda", "log", "np", "None", "Acid.Conc.", "1st", "größe", "आय"])
def test_any_word_can_name_a_column(name):
    got = built(f"y ~ {name} + log({name}) + I({name}^2) + C(a)", {"y": Y, name: X, "a": TABLE.a})
    np.testing.assert_allclose(got.iloc[:, 1:4].T, [X, np.log(X), X**2])


@pytest.mark.parametrize("name", ["x [kg]", "body weight", "IL-1", "a/b", "2023", "it's", "rate (%)", "x^2"])
def test_other_names_work_in_backticks_and_the_message_shows_them(name):
    table = {"y": Y, name: X, "IL": Z, "a": Z, "b": K, "x": K}
    np.testing.assert_allclose(built(f"y ~ `{name}` + log(`{name}`)", table).iloc[:, 1:].T, [X, np.log(X)])
    with pytest.raises(ValueError) as refusal:
        built(f"y ~ {name}", table)
    assert f"`{name}`" in str(refusal.value)


def test_a_response_with_a_unit_works_in_backticks_and_the_message_shows_them():
    table = {"y [kg]": Y, "x": X}
    np.testing.assert_array_equal(formulas.model_frame(["`y [kg]` ~ x"], table).numeric_response(), Y)
    with pytest.raises(ValueError, match=r"`y \[kg\]`"):
        built("y [kg] ~ x", table)


def test_a_column_named_intercept_stands_beside_the_constant():
    got = built("y ~ Intercept", {"y": Y, "Intercept": X})
    assert list(got) == ["Intercept", "`Intercept`"]
    np.testing.assert_array_equal(got.T, [np.ones(48), X])


@pytest.mark.parametrize("dtype", ["string", object, "category"])
@pytest.mark.parametrize("levels", [["1", "3", "9"], ["a", "b", "None"]])
def test_text_is_labels(dtype, levels):
    got = built("y ~ 0 + g", pd.DataFrame({"y": Y, "g": pd.Series(levels * 16, dtype=dtype)}))
    assert sorted(got) == sorted(f"g[{level}]" for level in levels) and list(got.sum()) == [16] * 3


def test_labels_are_stripped_and_blank_ones_are_missing():
    frame = formulas.model_frame(["y ~ g"], {"y": Y[:6], "g": ["a", "a ", "", "b", None, " b"]})
    assert frame.dropped == 2 and frame.designs[0].matrix()[:, 1].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("column", [[decimal.Decimal(int(k)) for k in K], [f"{k:.0f}%" for k in K], pl.Series(K)])
def test_decimals_and_percentages_are_numbers(column):
    np.testing.assert_array_equal(built("y ~ x", {"y": Y, "x": column})["x"], K)


def test_a_date_is_time_elapsed_in_a_stated_unit():
    dates = pd.Timestamp("2020-03-01") + pd.to_timedelta(K, "D")
    frame = formulas.model_frame(["y ~ when"], pd.DataFrame({"y": Y, "when": dates}))
    np.testing.assert_array_equal(frame.designs[0].matrix()[:, 1], K - 1)
    assert frame.notes == (("Units", "when is in days since 2020-03-02"),)
    new, _ = frame.new_rows(frame.designs[0], {"when": pd.to_datetime(["2020-04-01 06:00", "2020-04-01 12:00"])})
    np.testing.assert_allclose(new.matrix()[:, 1], [30.25, 30.5])


def test_lm_gives_dates_and_integers_the_answer_of_floats_and_prints_the_unit():
    income = np.linspace(20_000, 90_000, 48).astype(np.int32)
    table = pd.DataFrame({"y": Y, "when": pd.Timestamp("2020-03-01") + pd.to_timedelta(K, "D"), "inc": income})
    got = ipjax.lm("y ~ inc", "y ~ inc + I(inc^2) + when", table)
    wanted = ipjax.lm("y ~ u", "y ~ u + v + k", {"y": Y, "u": income / 1e4, "v": (income / 1e4) ** 2, "k": K})
    assert got.log_bf10 == pytest.approx(wanted.log_bf10, abs=1e-8) and "when is in days since 2020-03-02" in str(got)


def test_dates_in_one_sum_share_a_unit_and_an_origin():
    start = pd.Timestamp("2020-03-01") + pd.to_timedelta(K, "h")
    table = pd.DataFrame({"y": Y, "start": start, "end": start + pd.to_timedelta(100 * X, "h")})
    np.testing.assert_allclose(built("y ~ 0 + I(end - start)", table).iloc[:, 0], 100 * X / 24, rtol=1e-9)


@pytest.mark.parametrize(
    "term",
    [
        *("open('probe', 'w')", "np.save('probe', x)", "I(x.to_csv('probe'))", "I(x).tofile('probe')", "{x[0]}"),
        *("I((lambda: x)())", "I([v for v in x])", "I(x if 1 else z)", "I(np)", "scale(x, _state={})", "I(*x)"),
        *("I(f'{x}')", "sqrt(x, z)", "I(x * 9**9**9**9)", "poly(x, 10**9)", "bs(x, df=10**9)", "I('a' * 10**10 + x)"),
    ],
)
def test_a_formula_is_never_run(term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"cannot (read|evaluate)"):
        built(f"y ~ x + {term}")
    assert not list(tmp_path.iterdir())


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"xzab.10()+-*/:^~,`'{}|=", "C(", "I(", "log(", "poly(", "bs(", "Sum", "2"]), max_size=8)
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_text_gives_finite_columns_or_a_value_error(pieces):
    try:
        assert np.isfinite(built("y ~ " + " ".join(pieces)).to_numpy()).all()
    except ValueError as error:
        assert str(error).startswith(("cannot read", "cannot evaluate"))


@pytest.mark.parametrize(
    ("alternative", "message"),
    [
        ("y ~ x + x^2", r"write I\(x\*\*2\)"),
        ("y ~ a:log(x)**3", r"write I\(log\(x\)\*\*3\)"),
        ("y ~ x + x*x", r"I\(x\*\*2\)"),
        ("y ~ x:z:x", r"I\(x\*\*2\)"),
        ("y ~ x - z", r"removes z.*I\(a - b\)"),
        ("y ~ 1/x", r"I\(1 / x\)"),
        ("y ~ 2*x", r"inside I\(\)"),
        ("y ~ . - typo", "'typo' is not in the table"),
        ("y ~ X", "did you mean x"),
        ("y ~ x + y", "response y is also among the terms"),
        ("y ~ x + (1|b)", r"put C\(b\) in both models"),
        ("log(x) ~ z", "same response"),
        ("~ x", "response ~ terms"),
        ("y ~ x +* (", "cannot read"),
        ("y ~ log(z)", r"cannot evaluate log\(z\): it is undefined at position"),
        ("y ~ I(log(z) > 0)", "undefined at position"),
        ("y ~ log(a)", "these are labels"),
        ("y ~ poly(k, 6)", "below the 6 distinct values"),
        ("y ~ C(b, Treatment('t'))", r"'t' is not among the levels \(u, v, w\)"),
        ("y ~ C(b, levels=['u', 'v'])", "'w' is not among the levels"),
        ("y ~ x + z + I(x + z)", r"'I\(x \+ z\)' is a linear combination of 'x', 'z'"),
    ],
)
def test_faulty_formulas_are_refused(alternative, message):
    with pytest.raises(ValueError, match=message):
        ipjax.lm("y ~ 1", alternative, TABLE)


@pytest.mark.parametrize(("left", "message"), [("C(k)", "one column of numbers"), ("a", "the column 'a'")])
def test_a_response_of_labels_is_refused(left, message):
    with pytest.raises(ValueError, match=message):
        ipjax.lm(f"{left} ~ 1", f"{left} ~ x", TABLE)


def test_an_empty_cell_is_named():
    with pytest.raises(ValueError, match="a:b has an empty cell: no row has a = p and b = v"):
        ipjax.lm("y ~ a + b", "y ~ a * b", TABLE.query("not (a == 'p' and b == 'v')"))


def test_a_factor_with_one_level_is_announced():
    table = TABLE.query("a == 'p'")
    with pytest.warns(UserWarning, match="a has only one level, 'p'"):
        assert list(built("y ~ x * a", table)) == ["Intercept", "x"]
        with pytest.raises(ValueError, match="same model: a has only one level"):
            ipjax.lm("y ~ x", "y ~ x + a", table)


def test_a_binary_response_and_a_likely_ratio_are_announced():
    with pytest.warns(UserWarning, match="is binary"):
        formulas.model_frame(["y ~ x"], {"y": Y > 0, "x": X}).numeric_response()
    with pytest.warns(UserWarning, match=r"their ratio is I\(x / z\)"):
        built("y ~ x/z")


def test_incomplete_rows_go_from_all_formulas_and_the_weights_before_terms_are_computed():
    table = TABLE.assign(w=K, unused=np.nan)
    table.loc[0, "x"] = table.loc[1, "w"] = np.nan
    table.loc[2, "w"] = 0
    table.loc[table.b == "w", "y"] = np.nan
    frame = formulas.model_frame(["y ~ center(z) + b", "y ~ x"], table, weights="w")
    assert frame.dropped == 18 and frame.designs[0].names == ("Intercept", "center(z)", "b[T.v]")
    np.testing.assert_array_equal(frame.weights, K[3:32])
    np.testing.assert_allclose(frame.designs[0].matrix()[:, 1], Z[3:32] - Z[3:32].mean())
    with pytest.raises(ValueError, match="must not be negative"):
        formulas.model_frame(["y ~ x"], TABLE, weights=Z)


def test_new_rows_are_coded_as_the_fitted_ones_were():
    formula = "y ~ scale(z) + poly(x, 2) * a + C(k, Sum) + cr(z, df=3):c + C(b, Treatment('v')) + I(x - mean(x))"
    frame = formulas.model_frame([formula], TABLE)
    new = TABLE.iloc[[40, 3, 5]].drop(columns="y").assign(z=[Z[40], Z[3], np.nan])
    design, complete = frame.new_rows(frame.designs[0], new)
    assert complete.tolist() == [True, True, False]
    np.testing.assert_allclose(design.matrix(), frame.designs[0].matrix()[[40, 3]], atol=1e-12)
    with pytest.raises(ValueError, match="'new' is not among the levels"):
        frame.new_rows(frame.designs[0], new.assign(b="new"))


def test_the_cells_of_the_largest_grouping_replace_its_columns():
    (design,) = formulas.model_frame(["y ~ a * b + c + x:a"], TABLE).designs
    grouping = design.largest_grouping()
    assert formulas.spelling(grouping) == "a:b"
    other = np.hstack([np.eye(6)[design.cells(grouping)[0]], design.beside(grouping).matrix()])
    assert other.shape[1] == len(design.names) == np.linalg.matrix_rank(np.hstack([other, design.matrix()]))


def test_thousands_of_levels_take_no_more_memory_than_a_few_columns():
    table = pd.DataFrame({"y": np.arange(200_000.0), "subject": np.arange(200_000) % 5000})
    tracemalloc.start()
    (design,) = formulas.model_frame(["y ~ C(subject)"], table).designs
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * table.memory_usage().sum() and len(design.names) == 5000
    assert design.matrix(slice(5001, 5003)).nonzero()[1].tolist() == [0, 1, 0, 2]


def test_a_command_reads_the_columns_that_give_the_same_model():
    names = formulas.columns_used(["log(x) ~ 1", "log(x) ~ . - k - a - b - c"], list(TABLE))
    assert list(built("log(x) ~ . - k - a - b - c", TABLE[names])) == ["Intercept", "y", "z"]
    assert formulas.columns_used(["y ~ C(a, Treatment('b'))"], list(TABLE)) == ["y", "a"]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("!x > 0", [1, 0, 0, 0]),
        ("x > 0 & z > 2", [0, 0, 1, 1]),
        ("(x > 0) & z > 2", [0, 0, 1, 1]),
        ("x > 1 & flag", [0, 0, 0, 1]),
        ("x > 2 | flag & z < 2", [0, 1, 0, 1]),
        ("~flag & (z > 2)", [1, 0, 1, 0]),
    ],
)
def test_comparisons_come_before_logic_as_in_r(condition, expected):
    data = {"y": [1.0, 2, 3, 5], "x": [-1, 1, 2, 3], "z": [3, 1, 3, 4], "flag": [False, True, False, True]}
    assert formulas.model_frame([f"y ~ 0 + I({condition})"], data).designs[0].matrix()[:, 0].tolist() == expected


def test_a_remainder_after_a_product_needs_parentheses():
    with pytest.raises(ValueError, match="R and Python"):
        formulas.parse("y ~ I(3 * k %% 2)", ["y", "k"])
    assert len(formulas.parse("y ~ I((3 * k) %% 2) + I(3 * (k %% 2))", ["y", "k"]).terms) == 3
