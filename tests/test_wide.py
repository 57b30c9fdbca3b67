"""Wide tables: each column's answer is that of a call with the column alone."""

import csv
import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ipjax
from ipjax import cli
from ipjax.cli.wide import as_text
from ipjax.data import spread_of
from ipjax.everyday.samples import Ragged
from ipjax.numerics.leja import LejaBasis
from ipjax.run import adaptive
from tests.support import assert_agree, assert_within

pytestmark = pytest.mark.filterwarnings("ignore::ipjax.UnreliableWarning")
RANDOM = np.random.default_rng(0)
GROUP = np.array(list("ab" * 8))
WIDE = pd.DataFrame(RANDOM.normal(0.4, 1, (16, 3)), columns=["=1+1", "SEPT2", "gene"])
WIDE.loc[[1, 4, 6], "SEPT2"] = np.nan


@pytest.mark.parametrize(
    "test",
    [
        lambda table: ipjax.ttest(table, mu=0.1),
        lambda table: ipjax.ttest(table[:8], table[8:].reset_index(drop=True), paired=True),
        lambda table: ipjax.ttest(table[:9], table[9:], mu=0.3),
        lambda table: ipjax.ttest(table, by=GROUP, order=["b", "a"]),
        lambda table: ipjax.anova(table, by=list("abcabcabcabcabca")),
    ],
)
def test_each_column_is_tested_as_if_alone(test):
    batch = test(WIDE.assign(constant=2.5))
    assert batch.names == (*WIDE, "constant") and batch.reliable.tolist() == [True, True, True, False]
    assert "constant" in batch["constant"].complaints()[0]
    alone, row = test(WIDE.SEPT2), batch["SEPT2"]
    assert_agree(row, alone)
    assert (row.n, row.dropped, row.constraint.b) == pytest.approx((alone.n, alone.dropped, alone.constraint.b))
    effects = [*batch.effects().values(), batch.effect_size()]
    for effect, wanted in zip(effects, [*alone.effects().values(), alone.effect_size()], strict=True):
        assert_within(effect.mean[1], wanted.mean, np.hypot(effect.se[1], wanted.se))
        assert np.isnan(effect.mean[3])


@pytest.mark.parametrize(("sizes", "missing"), [((20, 20), 0.05), pytest.param((6, 25), 0.1, marks=pytest.mark.slow)])
def test_thousands_of_columns_with_gaps_are_interpolated_from_few(sizes, missing, monkeypatch):
    generator, evaluated, evaluate = np.random.default_rng(1), [], adaptive.Group.evaluate
    groups = [generator.normal(size=(2000, size)) for size in sizes]
    groups[0][:100] += generator.uniform(-6, 6, (100, 1))
    groups = [np.where(generator.random(group.shape) < missing, np.nan, group) for group in groups]
    monkeypatch.setattr(
        adaptive.Group, "evaluate", lambda own, plan: (evaluated.append(own.count), evaluate(own, plan))[1]
    )
    batch = ipjax.ttest(*groups, target_se=0.002)
    assert sum(evaluated) < 400 and batch.se.max() <= 0.002
    some = np.r_[0:2000:250, np.argsort(batch.log_bf10)[-8:], np.argsort(batch.n)[:7]]  # too few to interpolate
    assert_agree(batch[some], ipjax.ttest(*(group[some] for group in groups)))


@given(st.integers(0, 2**32))
def test_leja_points_find_a_polynomial_from_few_values(seed):
    """The second axis has two values, and the third is nearly a copy of the first."""
    x, y, noise = np.random.default_rng(seed).uniform(-1, 1, (3, 400))
    points, values = np.array([x, y > 0, x + noise / 10]), x**4 + x * (y > 0) - noise
    basis = LejaBasis(points, 100)
    for _ in range(6):
        basis.refine(values[basis.nodes], 1e-6, 6)
    assert_allclose(basis.interpolant(values[basis.nodes]), values, atol=1e-6)


def test_every_way_to_give_the_columns():
    wanted, table = ipjax.ttest(WIDE, by=GROUP), WIDE.assign(g=GROUP)
    first, second = WIDE[GROUP == "a"], WIDE[GROUP == "b"]
    for found in (
        ipjax.ttest(table, by="g"),
        ipjax.ttest(list(WIDE), by="g", data=table),
        ipjax.ttest(pl.DataFrame(table.to_dict("list")), by="g"),
        ipjax.ttest(first, second.iloc[:, ::-1]),
        ipjax.ttest(first.T, second.T, axis=1),
        ipjax.ttest(first.to_numpy(), second.to_numpy(), axis=0),
        ipjax.ttest(WIDE.to_numpy().T, by=GROUP),
    ):
        assert_allclose(found.log_bf10, wanted.log_bf10, atol=1e-5)
        assert found.names in ((), wanted.names)


def test_a_column_that_cannot_be_read_spoils_only_itself():
    table = WIDE.assign(text=["x", *range(15)], infinite=[np.inf, *range(15)], empty=np.nan)
    with pytest.warns(ipjax.UnreliableWarning, match="3 of 6 .* for 'text'"):
        frame = ipjax.ttest(table).to_frame().set_index("column")
    assert_allclose(frame.log_bf10[:3], ipjax.ttest(WIDE).log_bf10, atol=1e-5)
    assert all(word in frame.complaint[name] for name, word in [("text", "'x'"), ("infinite",) * 2, ("empty",) * 2])


@given(st.lists(st.none() | st.floats(-100, 100), min_size=1).filter(any), st.sampled_from([0, 1e12]))
def test_the_statistics_of_a_row_with_gaps_are_those_of_its_values(values, origin):
    row = np.array(values, float) + origin
    found, wanted = Ragged(row[None]).spread, spread_of(row[~np.isnan(row)])
    assert_allclose(
        [found.n, found.mean_from(origin), found.rms], [[wanted.n], [wanted.mean_from(origin)], [wanted.rms]], atol=1e-9
    )


def shell(tmp_path, capsys, table, *options):
    table.to_csv(tmp_path / "wide.csv", index=False)
    status = cli.main(["ttest", str(tmp_path / "wide.csv"), *options])
    return status, *capsys.readouterr()


def test_the_command_writes_a_table(tmp_path, capsys):
    table = WIDE.assign(id=range(16), g=GROUP, note="fine", constant=2.5)
    status, out, err = shell(tmp_path, capsys, table, "--by", "g", "--all-columns", "--effects")
    found, wanted = pd.read_csv(io.StringIO(out)), ipjax.ttest(WIDE, by=GROUP)
    assert status == 0 and "'id', 'note'" in err
    assert found.column.tolist() == ["'=1+1", "'SEPT2", "gene", "constant"]
    assert_allclose(found.log_bf10[:3], wanted.log_bf10, atol=1e-5)
    assert_allclose(found["standardised effect d"][:3], wanted.effect_size().mean, atol=1e-5)
    assert_array_equal(found[["n", "dropped", "reliable"]][:3], [[16, 0, 1], [13, 3, 1], [16, 0, 1]])
    assert np.isnan(found.log_bf10[3]) and "constant" in found.complaint[3]
    assert len(set(map(len, csv.reader(io.StringIO(out))))) == 1

    out = shell(tmp_path, capsys, table, "--by", "g", "--column", "gene", "--column", "=1+1", "--json")[1]
    assert [row["column"] for row in json.loads(out)["results"]] == ["gene", "=1+1"]


def test_labels_that_a_spreadsheet_would_change_are_marked_as_text():
    changed = ["=A1", "+x", "-x", "@SUM(1)", " =1", "\tx", "007", "1e5", "2310009E13", "1-2", "MARCH1", "1-Dec", "5%"]
    kept = ["TP53", "may", "e1", "x = 1", "2nd dose", "Größe", "MARK2", "dec_score", ""]
    assert [as_text(label) for label in changed + kept] == [f"'{label}" for label in changed] + kept


def test_short_columns_lose_nothing_and_are_never_matched_by_position():
    uneven = {"short": WIDE["gene"].to_numpy()[:9], "long": WIDE["SEPT2"].to_numpy()}
    assert ipjax.ttest(uneven).dropped.tolist() == [0, 3]
    for keywords in {"by": GROUP}, {"y": uneven, "paired": True}:
        with pytest.raises(ValueError, match="'short' is shorter than the others"):
            ipjax.ttest(uneven, **keywords)


def test_only_the_column_of_labels_itself_is_left_out():
    frame = WIDE[["gene", "SEPT2"]].assign(group=GROUP == "a")
    assert ipjax.ttest(frame, by=frame.group).names == ("gene", "SEPT2")
    found = ipjax.ttest(frame[["gene", "SEPT2"]], by=frame.gene > 0.4)
    assert found.names == ("gene", "SEPT2") and "each test's default box" in found.sentence()
