"""Sets of rows on which two designs have full rank are drawn uniformly."""

import collections

import jax
import numpy as np
import pytest
from scipy import stats

from ipjax.models import training_sets
from tests import plain_chains


def basis_of(design):
    return np.linalg.qr(design)[0] * len(design) ** 0.5


def sets_of(designs, size):
    return training_sets.TrainingSets([basis_of(design) for design in designs], np.hstack(designs), size)


def chosen_sets(sets, count=2**16):
    return np.sort(np.asarray(sets.rows(jax.random.uniform(jax.random.key(0), (count,)))).T, axis=1)


def assert_uniform(sets, designs):
    counts = collections.Counter(map(tuple, sets))
    assert set(counts) == set(map(tuple, plain_chains.full_rank_sets(designs)))
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_listed_sets_weigh_repeated_rows():
    """In groups of 2, 3 and 7, the group that gives two rows is chosen in proportion to its size less one."""
    labels = np.repeat(np.arange(3), [2, 3, 7])
    sets = sets_of([np.eye(3)[labels]], 4)
    doubled = labels[chosen_sets(sets)].sum(1) - 3
    assert sets.complete
    assert stats.chisquare(np.bincount(doubled), np.array([1, 2, 6]) / 9 * len(doubled)).pvalue > 1e-3


def test_fresh_sets_are_uniform(monkeypatch):
    monkeypatch.setattr(training_sets, "_MOST_LISTED", 0)
    design = np.column_stack([np.ones(9), np.random.default_rng(0).normal(size=(9, 2))])
    sets = sets_of([design], 4)
    assert sets.sets is None
    assert_uniform(chosen_sets(sets), [design])


def test_walks_are_uniform_over_the_sets_of_full_rank():
    designs = [np.eye(3)[[0, 0, 0, 0, 1, 1, 2, 2]], np.eye(3)[[0, 1, 2, 2, 0, 2, 1, 2]]]
    walks = training_sets.walked_sets(np.random.default_rng(0), list(map(basis_of, designs)), 4, 2**16)
    assert_uniform(np.sort(walks[::32], axis=1), designs)


def test_designs_with_no_set_in_common_are_refused():
    with pytest.raises(ValueError, match="found no 4 rows"):
        sets_of([np.eye(6)[:, :3], np.eye(6)[:, 3:]], 4)
