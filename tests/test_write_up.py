"""Sentences for a paper, and standardised effects."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ipjax
from tests.support import DARWIN, assert_within

CEMENT = pd.read_csv(Path(__file__).parents[1] / "data" / "cement.csv")


@pytest.mark.parametrize(
    "test",
    [
        lambda: ipjax.bayes_factor(ipjax.problems.normal_mean(0.0), DARWIN),
        lambda: ipjax.ttest(DARWIN[:8], DARWIN[8:]),
        lambda: ipjax.lm("y ~ x1", "y ~ x1 + x2", CEMENT),
        lambda: ipjax.correlation(CEMENT.x1, CEMENT.x2),
    ],
)
def test_a_sentence_has_the_finding_the_method_the_set_and_the_error(test):
    result = test()
    sentence, favoured = result.sentence(), f"for H{int(result.log_bf10 > 0)} ("
    figures = f"{result.log_bf10:.3f}", f"standard error {result.se:.2g}", f"b = {result.constraint.b:.6g}"
    assert [part for part in (favoured, *figures, "integral priors", ipjax.__version__) if part not in sentence] == []


def test_the_sentence_of_a_selection():
    found = ipjax.select("y ~ .", CEMENT)
    parts = "was x1 + x2 (", f"x1 {found.inclusion.probability.x1:.3f}", f"ball of size b = {found.b:.6g}", "error"
    assert [part for part in parts if part not in found.sentence()] == []


def test_a_batch_counts_its_findings_and_owns_up_to_a_faulty_row():
    with pytest.warns(ipjax.UnreliableWarning):
        batch = ipjax.ttest(np.stack([DARWIN, DARWIN + 40, DARWIN - 21, 0 * DARWIN]))
    assert "Of 4 tests, 1 gave BF10 above 3" in batch.sentence() and "1 had no reliable answer" in batch.sentence()
    assert "No Bayes factor" in batch[3].sentence() and "constant" in batch[3].sentence()


def test_in_a_large_sample_the_standardised_effects_are_the_samples():
    groups = [ipjax.Summary(40_000, mean, 2.0) for mean in (1.0, 0.0, 0.5)]
    for result, wanted in (
        (ipjax.ttest(groups[0], mu=0.4), 0.3),
        (ipjax.ttest(*groups[:2], mu=0.4), 0.3),
        (ipjax.anova(*groups), (1 / 6) / (1 / 6 + 4)),
    ):
        assert_within(result.effect_size().mean, wanted, np.hypot(result.effect_size().se, 1 / 40_000))
