"""The experiments against what the papers print and say."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from experiments import NAMES, output
from experiments.__main__ import main

PAGE = Path(__file__).parents[1] / "docs" / "papers.md"
PAPER_NOISE = 0.01  # in a probability


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiments")
    main(["--output", str(folder)])
    return folder


@pytest.fixture(scope="module")
def numbers(folder):
    return {name: pd.read_csv(folder / f"{name}.csv") for name in NAMES}


def test_an_unknown_name_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["table_9"])
    assert "no experiment is named table_9" in capsys.readouterr().err


def test_refreshing_the_page_replaces_only_the_one_table(tmp_path):
    page = Path(shutil.copy(PAGE, tmp_path))
    table = pd.DataFrame({"n": [5], "value": ["new"]})
    for _ in range(2):
        output.refresh_page(output.Output(table, table), "table_3", page)
    before, after = PAGE.read_text(encoding="utf-8"), page.read_text(encoding="utf-8")
    assert after.count("| 5 | new |") == 1
    assert after.split("<!-- table_3")[0] == before.split("<!-- table_3")[0]
    assert after.split("<!-- /table_3")[1] == before.split("<!-- /table_3")[1]


@pytest.mark.slow
class TestAllExperiments:
    def test_the_page_has_a_place_for_every_output(self, folder):
        text = PAGE.read_text(encoding="utf-8")
        for name in NAMES:
            table, figure = (folder / f"{name}.md").exists(), (folder / f"{name}.png").exists()
            assert table or figure
            assert table == (f"<!-- {name} -->" in text)
            assert figure == (f"figures/{name}.png" in text)

    @pytest.mark.parametrize("name", NAMES)
    def test_is_finite_and_reliable(self, numbers, name):
        assert np.isfinite(numbers[name].select_dtypes("number")).all(axis=None)
        assert np.all(numbers[name].get("reliable", 1) == 1)

    def test_table_1(self, numbers):
        table = numbers["table_1"]
        # An error of 0.01 in a probability of one half is 4% in the odds. Three decimals are printed.
        np.testing.assert_allclose(table.ours, table.printed, rtol=4 * PAPER_NOISE, atol=0.0005)
        np.testing.assert_allclose(table.moreno, table.printed_moreno, rtol=0.0003, atol=0.0005)

    def test_table_2(self, numbers):
        table = numbers["table_2"]
        assert len(table) == 68
        np.testing.assert_allclose(table.ours, table.printed, rtol=0, atol=PAPER_NOISE + 0.0005)
        np.testing.assert_allclose(table.intrinsic, table.printed_intrinsic, rtol=0, atol=0.0005)

    def test_table_3(self, numbers):
        table = numbers["table_3"]
        np.testing.assert_allclose(table.ours, table.printed, rtol=0, atol=PAPER_NOISE + 0.005)  # two decimals

    def test_table_4_has_the_printed_pattern(self, numbers):
        bf01 = numbers["table_4"].pivot(index="location", columns="b", values="ours")
        assert (np.diff(bf01, axis=0) < 0).all()
        assert (bf01.loc[0] > 1).all() and (bf01.loc[3] < 0.1).all()
        assert (bf01.max(axis=1) / bf01.min(axis=1) < 1.1).all()

    @pytest.mark.parametrize(("name", "sign"), [("figure_1", 1), ("figure_2", -1)])
    def test_the_exponential_priors_are_monotone(self, numbers, name, sign):
        prior = numbers[name][::3]  # bins far enough apart for the trend to exceed their noise
        assert (sign * np.diff(prior.density) > 0).all()

    def test_figure_3_the_methods_nearly_agree_and_ours_is_smoother(self, numbers):
        for _, curve in numbers["figure_3"].groupby("n"):
            assert (np.diff(curve.ours) > 0).all()
            assert (curve.ours - curve.empirical).abs().mean() < 0.05
            assert np.abs(np.diff(curve.ours, 3)).mean() < np.abs(np.diff(curve.empirical, 3)).mean()

    def test_figure_4_is_symmetric_and_falls_away_from_zero(self, numbers):
        curve = numbers["figure_4"]
        ours, se = curve.ours.to_numpy(), curve.se.to_numpy()
        assert (np.diff(ours[curve.third_mean >= 0]) < 0).all()
        assert (np.abs(ours - ours[::-1]) < 4 * (se + se[::-1])).all()

    def test_random_walks_have_the_steps_that_theory_gives(self, numbers):
        walks = numbers["random_walks"]
        assert (walks["mean"].abs() < 4 * walks.mean_se).all()
        assert ((walks.variance - walks.theory).abs() < 4 * walks.variance_se).all()

    def test_the_unconstrained_chain_fails_and_says_so(self, numbers):
        runs = dict(list(numbers["unconstrained"].groupby("constraint")))
        free, boxed = runs["no constraint"], runs["b = 10"]
        assert np.ptp(free.prob_null) > 0.5 and not free.settled.any()
        assert abs(boxed.prob_null.mean() - 0.395) < PAPER_NOISE and boxed.prob_null.std() < PAPER_NOISE

    def test_sensitivity_slopes_add_up_to_the_curves(self, numbers):
        for _, curve in numbers["sensitivity"].groupby("problem"):
            log_b, values, se = np.log(curve.b), curve.log_bf10.to_numpy(), curve.se.to_numpy()
            error = se[0] + se[-1] + np.trapezoid(curve.slope_se, log_b)
            assert abs(np.trapezoid(curve.slope, log_b) - (values[-1] - values[0])) < 4 * error

    def test_the_shape_matters_less_as_the_set_grows(self, numbers):
        for _, curves in numbers["shapes"].groupby("problem"):
            gaps = np.ptp(curves.pivot(index="b", columns="set", values="log_bf10").to_numpy(), axis=1)
            assert gaps[-1] < min(0.05, gaps[:3].max())

    def test_consistency(self, numbers):
        null, alternative = (rows for _, rows in numbers["consistency"].groupby("effect"))
        rate = stats.linregress(np.log(null.n), null.log_bf10_median).slope
        assert rate == pytest.approx(-0.5, abs=0.02)
        assert (np.diff(alternative.log_bf10_median) > 0).all()
        for rows in null, alternative:
            assert rows.decisive.iloc[-1] > 0.95 and rows.misleading.iloc[-1] < 0.001
            assert (rows.misleading < 0.1).all()
