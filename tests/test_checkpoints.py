"""Killed at any moment, a run resumes to the same numbers."""

import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

import ipjax
from ipjax import Box, Summary, problems, storage
from ipjax.run import batch
from tests.support import DARWIN

PROBLEM = problems.normal_mean(0.0)
LONG = {"chains": 4096, "steps": 5000}  # three spans, so two states are stored on the way

# The process dies while its third file, the second state, is written but not yet in place.
KILLED = f"""
import itertools, os, signal, sys
import ipjax

replace, count = os.replace, itertools.count(1)

def die_on_the_third(source, target):
    if str(target).startswith(sys.argv[1]) and next(count) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target)

os.replace = die_on_the_third
ipjax.bayes_factor(ipjax.problems.normal_mean(0.0), {DARWIN.tolist()}, checkpoint=sys.argv[1], **{LONG})
"""


@pytest.fixture
def spans(monkeypatch):
    """The (start, stop) of every piece of simulation."""
    seen, advance = set(), batch.advance

    def recording(*arguments, **axes):
        seen.add(tuple(arguments[-1][:2].tolist()))
        return advance(*arguments, **axes)

    monkeypatch.setattr(batch, "advance", recording)
    return seen


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_run_resumes_where_it_was_and_gives_the_same_numbers(tmp_path, spans):
    whole = ipjax.bayes_factor(PROBLEM, DARWIN, **LONG)
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path], timeout=600).returncode == -signal.SIGKILL
    spans.clear()
    resumed = ipjax.bayes_factor(PROBLEM, DARWIN, checkpoint=tmp_path, **LONG)
    assert spans == {(2048, 4096), (4096, 5000)}
    assert resumed.to_dict() == whole.to_dict()
    assert not list(tmp_path.glob("passing-*"))


@pytest.mark.parametrize(
    ("call", "boxes"),
    [
        (ipjax.bayes_factor, Box(np.geomspace(80, 8000, 100))),
        (ipjax.sensitivity.derivative, Box(120.0, [0.0, 40.0])),
    ],
    ids=["interpolated sweep", "derivatives"],
)
def test_an_adaptive_run_interrupted_after_every_file_gives_the_same_numbers(call, boxes, tmp_path, monkeypatch):
    whole, write, resumed, interruptions = call(PROBLEM, DARWIN, boxes), storage.write, None, 0

    def write_and_stop(*arguments):
        write(*arguments)
        raise InterruptedError

    monkeypatch.setattr(storage, "write", write_and_stop)
    while resumed is None and interruptions < 100:
        try:
            resumed = call(PROBLEM, DARWIN, boxes, checkpoint=tmp_path)
        except InterruptedError:
            interruptions += 1
    assert 3 <= interruptions < 100
    assert resumed.to_dict() == whole.to_dict()


def test_priors_resume_from_a_checkpoint(tmp_path, spans):
    first = ipjax.integral_priors(PROBLEM, Box(200.0), checkpoint=tmp_path).bayes_factor(DARWIN)
    spans.clear()
    assert ipjax.integral_priors(PROBLEM, Box(200.0), checkpoint=tmp_path).bayes_factor(DARWIN).se == first.se
    assert not spans


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"key": 1}, "key"),
        ({"target_se": 0.01}, "effort or estimator"),
        ({"estimator": "ergodic"}, "effort or estimator"),
        ({"problem": problems.normal_mean(1.0)}, "problem, data or constraint"),
        ({"problem": problems.normal_mean(0.0, "greater")}, "problem, data or constraint"),
        ({"data": DARWIN[1:]}, "problem, data or constraint"),
        ({"constraint": Box(100.0)}, "problem, data or constraint"),
    ],
)
def test_different_settings_are_refused(change, named, tmp_path):
    settings = {"problem": PROBLEM, "data": DARWIN, "checkpoint": tmp_path}
    ipjax.bayes_factor(**settings)
    files = sorted(tmp_path.iterdir())
    with pytest.raises(ValueError, match=rf"different settings \({named}"):
        ipjax.bayes_factor(**settings | change)
    assert sorted(tmp_path.iterdir()) == files


def test_a_derivative_or_another_precision_is_refused(tmp_path):
    ipjax.bayes_factor(PROBLEM, DARWIN, checkpoint=tmp_path)
    with pytest.raises(ValueError, match=r"\(derivative\)"):
        ipjax.sensitivity.derivative(PROBLEM, DARWIN, checkpoint=tmp_path)
    with jax.enable_x64(), pytest.raises(ValueError, match=r"\(precision\)"):
        ipjax.bayes_factor(PROBLEM, DARWIN, checkpoint=tmp_path)


@pytest.mark.parametrize("pieces", ["stage-*", "sums-*"])
def test_a_truncated_piece_is_computed_again(pieces, tmp_path):
    whole = ipjax.bayes_factor(PROBLEM, DARWIN, checkpoint=tmp_path)
    (path,) = tmp_path.glob(pieces)
    size = path.stat().st_size
    path.write_bytes(path.read_bytes()[:1000])
    assert ipjax.bayes_factor(PROBLEM, DARWIN, checkpoint=tmp_path).to_dict() == whole.to_dict()
    assert path.stat().st_size == size


def test_a_checkpoint_needs_a_folder_and_an_untraced_call(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="must be a folder"):
        ipjax.bayes_factor(PROBLEM, DARWIN, checkpoint=tmp_path / "file")
    with pytest.raises(ValueError, match="cannot be used under jit"):
        jax.jit(lambda mean: ipjax.bayes_factor(PROBLEM, Summary(10, mean, 1.0), checkpoint=tmp_path))(0.5)


def test_progress_goes_to_standard_error_and_only_on_request(capsys):
    ipjax.bayes_factor(PROBLEM, DARWIN)
    assert capsys.readouterr() == ("", "")
    ipjax.bayes_factor(PROBLEM, DARWIN, progress=True)
    out, err = capsys.readouterr()
    assert not out and "simulating" in err and "integrating" in err
