"""What version 0.1.0 stored opens, whole. The figures are what that version gave."""

import json
import math
import pathlib
import shutil

import numpy as np
import pytest

import ipjax
from ipjax import Box, problems
from ipjax.run import batch
from tests.support import DARWIN, PLANTS, assert_within

STORED, slow = pathlib.Path(__file__).parent / "stored", pytest.mark.slow
MEAN, DIRECTIONAL = problems.normal_mean(0.0), problems.normal_mean(0.0, "directional")
# As stored. The last bits of np.geomspace(80, 8000, 100) depend on the processor.
WIDTHS = [80, *(10**power for power in np.linspace(math.log10(80), math.log10(8000), 100)[1:-1].tolist()), 8000]


@pytest.fixture
def starts(monkeypatch):
    """The first step of every piece of simulation."""
    seen, advance = [], batch.advance

    def recording(*arguments, **axes):
        seen.append((arguments[0].estimator.name, int(arguments[-1][0])))
        return advance(*arguments, **axes)

    monkeypatch.setattr(batch, "advance", recording)
    return seen


@pytest.mark.parametrize(
    ("name", "data", "log_bf10"),
    [
        ("anova", PLANTS, 0.68762),
        ("exponential", abs(DARWIN), 0.22556),
        pytest.param("cauchy", DARWIN, 3.82885, marks=slow),
        pytest.param("variance", DARWIN, 1.19660, marks=slow),
        pytest.param("directional", DARWIN, 3.10608, marks=slow),
        pytest.param("unequal_variances", PLANTS[:2], -0.90421, marks=slow),
    ],
)
def test_priors_of_each_kind_load_and_are_not_simulated_again(name, data, log_bf10, starts):
    priors = ipjax.load_priors(STORED / f"{name}_version_1.npz")
    result = priors.bayes_factor(data)
    assert priors.settled and result.reliable
    assert all(estimator == "bridge" for estimator, _ in starts)  # which has no table to store
    assert_within(result.log_bf10, log_bf10, result.se)


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "log_bf10", "fresh_starts"),
    [
        ("chains", (MEAN, DARWIN), {"chains": 4096, "steps": 5000}, [0.23279] * 2, False),
        ("sweep", (MEAN, DARWIN, Box(WIDTHS)), {}, [0.20550, 0.27389], True),
        ("anova", (problems.one_way_anova(3), PLANTS), {"target_se": 0.005}, [0.68464] * 2, False),
        pytest.param(
            "bridge",
            (DIRECTIONAL, DARWIN, Box([100.0, 200.0])),
            {"target_se": 0.005},
            [3.14357, 3.10608],
            True,
            marks=slow,
        ),
    ],
)
def test_a_half_finished_checkpoint_is_resumed(name, arguments, keywords, log_bf10, fresh_starts, tmp_path, starts):
    folder = shutil.copytree(STORED / f"{name}_checkpoint_version_1", tmp_path / "run")
    stages = {path: path.stat().st_mtime_ns for path in folder.glob("stage-*")}
    result = ipjax.bayes_factor(*arguments, checkpoint=folder, **keywords)
    assert np.all(result.reliable)
    assert_within(np.ravel(result.log_bf10)[[0, -1]], log_bf10, np.ravel(result.se)[[0, -1]])
    assert {path: path.stat().st_mtime_ns for path in stages} == stages
    assert fresh_starts or all(start > 0 for _, start in starts)


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "log_bf10", "se"),
    [
        ("variance", (problems.normal_variance(30.0), DARWIN), {}, 1.17227, 0.0019),
        ("equal_variances", (problems.equal_variances(), PLANTS[:2]), {"target_se": 0.005}, -1.37501, 0.0039),
    ],
)
def test_chains_in_a_checkpoint_are_accepted_for_a_solved_prior(name, arguments, keywords, log_bf10, se, tmp_path):
    folder = shutil.copytree(STORED / f"{name}_checkpoint_version_1", tmp_path / "run")
    pieces = set(folder.iterdir())
    result = ipjax.bayes_factor(*arguments, checkpoint=folder, **keywords)
    assert result.reliable and result.effort.chains == 0 and pieces <= set(folder.iterdir())
    assert_within(result.log_bf10, log_bf10, np.hypot(result.se, se))


def test_a_stored_checkpoint_still_refuses_other_data(tmp_path):
    folder = shutil.copytree(STORED / "anova_checkpoint_version_1", tmp_path / "run")
    with pytest.raises(ValueError, match="different settings"):
        ipjax.bayes_factor(problems.one_way_anova(3), [g[1:] for g in PLANTS], target_se=0.005, checkpoint=folder)


def test_one_whose_digest_had_lost_digits_is_taken_once_on_trust(tmp_path):
    folder = shutil.copytree(STORED / "anova_checkpoint_version_1", tmp_path / "run")
    settings = {"problem": problems.one_way_anova(3), "target_se": 0.005, "checkpoint": folder}
    result = ipjax.bayes_factor(data=[group + 1e9 for group in PLANTS], **settings)
    assert_within(result.log_bf10, 0.68464, result.se)
    assert json.loads(np.load(folder / "settings.npz")["header"].item())["lossless"]
    with pytest.raises(ValueError, match="different settings"):
        ipjax.bayes_factor(data=[group[1:] + 1e9 for group in PLANTS], **settings)
