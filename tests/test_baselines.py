"""The baselines against precise values. Each comparison fails by chance about once in 8,000 seeds."""

import math
from types import SimpleNamespace

import jax
import pytest

from scripts import compiled_chains, plain_jax

DARWIN = [49, -67, 8, 16, 6, 23, 28, 41, 14, 29, 56, 24, 75, 60, -48]
REFERENCE_ERROR = 0.0005
CASES = {
    "table 2": (SimpleNamespace(n=10, mean=0.6, sd=0.8432740427115678), {"b": 10.0}, 0.43),
    "table 2, tight box": (SimpleNamespace(n=10, mean=0.0, sd=7.453559924999299), {"b": 10.0}, -1.456766),
    "box off the null": (DARWIN, {"b": 120.0, "center": 40.0}, 0.252529),
    "shifted": ([value + 500 for value in DARWIN], {"b": 120.0, "center": 540.0, "mu0": 500.0}, 0.252529),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("baseline", "transitions"), [(compiled_chains, 2_000_000), (plain_jax, 256_000)])
def test_normal_mean_agrees_with_the_reference(baseline, transitions, case):
    data, keywords, expected = CASES[case]
    x64_before = jax.config.jax_enable_x64
    estimate = baseline.run("normal_mean", data, transitions=transitions, **keywords)
    assert abs(estimate.log_bf10 - expected) < 4 * math.hypot(estimate.se, REFERENCE_ERROR)
    assert estimate.se**2 * transitions < 50  # the ergodic estimator's variance per transition is near 20 here
    assert estimate.transitions == transitions
    assert jax.config.jax_enable_x64 == x64_before


@pytest.mark.parametrize(
    ("name", "keywords", "cause"),
    [("normal_mean", {}, "finite b"), ("normal_vs_laplace_scale", {"b": 100.0}, "floor")],
)
def test_a_chain_that_would_not_settle_is_refused(name, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        compiled_chains.run(name, DARWIN, **keywords)
