"""Sets of rows on which a design has full rank are drawn uniformly."""

import collections
import itertools

import jax
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

import ipjax
from ipjax.models.training_sets import FullRankRows, rows_of

NOISE = np.random.default_rng(0).random((3, 2**13)).astype(np.float32)
DRAW = jax.jit(FullRankRows.draw)


def assert_uniform(rows, design, trials=None):
    sets = itertools.combinations(range(len(design)), rows.size)
    sets = [one for one in sets if np.linalg.matrix_rank(design[list(one)]) == design.shape[1]]
    chances = np.array([1.0 if trials is None else trials[list(one)].prod() for one in sets])
    counts = collections.Counter(map(tuple, np.sort(DRAW(rows, NOISE).rows.T, axis=1).tolist()))
    assert set(counts) <= set(sets)
    expected = chances / chances.sum() * NOISE.shape[1]
    assert len(sets) == 1 or stats.chisquare([counts[one] for one in sets], expected).pvalue > 1e-4


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-1, 2)), min_size=8, max_size=8))
def test_every_set_of_full_rank_is_equally_likely(pairs):
    design = np.column_stack([np.ones(8), pairs])
    assume(np.linalg.matrix_rank(design) == 3)
    assert_uniform(ipjax.full_rank_rows(design), design)


def test_a_row_counts_once_for_each_trial():
    design, trials = np.array([[1.0, 0], [1, 0], [1, 1], [1, 2]]), np.array([1.0, 5, 2, 9])
    assert_uniform(rows_of(("a", "b"), design, "null", trials=trials), design, trials)


def test_a_larger_set_has_distinct_rows():
    design = np.eye(2)[[0, 0, 0, 0, 1, 1]]
    assert_uniform(ipjax.full_rank_rows(design, size=3), design)


def test_weighted_sets_estimate_a_mean_over_the_sets_of_full_rank():
    design, trials = np.column_stack([np.ones(7), np.arange(7) == 2, [0, 0, 1, 2, 3, 3, 5]]), np.arange(1.0, 8)
    rows, log_factors = rows_of(("a", "b", "c"), design, "null", trials=trials), -abs(design[:, 2] - 2)
    chosen, log_weights = jax.jit(FullRankRows.weighted)(rows, trials, np.tile(log_factors, (2**13, 1)), NOISE)
    terms = DRAW(rows, NOISE).tries * np.exp(log_weights + log_factors[chosen.rows].sum(0))
    sets = np.array(list(itertools.combinations(range(7), 3)))
    sets = sets[np.linalg.matrix_rank(design[sets]) == 3]
    exact = np.average(np.exp(log_factors[sets].sum(1)), weights=trials[sets].prod(1))
    assert abs(terms.mean() - exact) < 4 * np.hypot(terms.std(), exact) / len(terms) ** 0.5


def test_rare_levels_cost_no_rejections():
    levels = np.repeat(np.arange(12), [1, 1, 2, *[300] * 9])
    assert ipjax.full_rank_rows(np.column_stack([np.ones(len(levels)), np.eye(12)[levels, 1:]])).tries == 2


@pytest.mark.parametrize(
    ("design", "size", "message"),
    [
        ([[1, 2], [2, 4], [3, 6]], None, "collinear"),
        ([[1, 2], [2, np.nan]], None, "missing or infinite"),
        (np.eye(3), 2, "size must be a whole number from 3"),
        (np.eye(3), 4, "too few rows"),
        (np.eye(101), None, "the limit is 100"),
    ],
)
def test_designs_with_no_such_set_are_refused(design, size, message):
    with pytest.raises(ValueError, match=message):
        ipjax.full_rank_rows(design, size)
