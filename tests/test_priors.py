"""Integral priors as objects, and the files that hold them."""

import json
import pathlib

import jax
import numpy as np
import pytest
from scipy import integrate, stats

import ipjax
from ipjax import Box, SpreadBox, Summary, families, problems
from ipjax.run import batch
from tests.support import CASES, DARWIN, PLANTS, arguments, assert_agree, assert_within

pytestmark = pytest.mark.filterwarnings("ignore::ipjax.OutsideBoxWarning")
STORED = pathlib.Path(__file__).parent / "stored" / "normal_mean_version_1.npz"
TABLE_2 = "table 2, mean square 1, mean 0.8, b=10"
SAMPLE = Summary(10, 0.4, 1.2)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def priors():
    return ipjax.integral_priors(problems.normal_mean(0.0), Box(10.0))


def forbid_simulation(monkeypatch):
    monkeypatch.setattr(batch, "advance", lambda *_, **__: pytest.fail("the chain ran again"))


def test_one_simulation_serves_many_data_sets(priors, monkeypatch):
    cases = [case for name, case in CASES.items() if name.startswith("table 2") and name.endswith("b=10")]
    forbid_simulation(monkeypatch)
    result = priors.bayes_factor(Summary(*np.array([list(case["data"].values()) for case in cases]).T))
    assert result.reliable.tolist() == [True] * 3
    assert_within(result.log_bf10, [case["log_bf10"] for case in cases], np.hypot(result.se, 0.0005))


def test_the_priors_serve_traced_data(priors):
    assert_agree(jax.jit(priors.bayes_factor)(SAMPLE), priors.bayes_factor(SAMPLE))


def test_averaging_the_likelihood_over_draws_gives_the_bayes_factor(priors):
    null, alternative = priors.draws(65_536)
    assert priors.settled
    assert (set(null), set(alternative)) == ({"sigma"}, {"mu", "sigma"})

    def marginal(mu, sigma):
        squares = (SAMPLE.n - 1) * SAMPLE.sd**2 + SAMPLE.n * (SAMPLE.mean - mu) ** 2
        likelihood = np.exp(-SAMPLE.n * np.log(sigma) - squares / (2 * sigma**2))
        each = likelihood.reshape(-1, 32).mean(0)  # successive draws come from different replicates
        return np.log(each.mean()), stats.sem(each) / each.mean()

    (log0, se0), (log1, se1) = marginal(0, null["sigma"]), marginal(alternative["mu"], alternative["sigma"])
    assert se0 + se1 < 0.06
    assert_within(log1 - log0, priors.bayes_factor(SAMPLE).log_bf10, se0 + se1)


def test_a_marginal_density_matches_its_closed_form():
    # In a box, the location pair's priors are the default ones times the chance of the box.
    pair, edges = ipjax.integral_priors(problems.normal_vs_laplace_location(), Box(2.0, 5.0)), np.linspace(1, 9, 9)
    for model, law in ("null", stats.norm), ("alternative", stats.laplace):
        found = pair.marginal(model, "location", edges)
        wanted = [integrate.quad(lambda t, f=law.cdf: (f(7 - t) - f(3 - t)) / 4, a, a + 1)[0] for a in edges[:-1]]
        assert found.se.max() < 0.002
        assert_within(found.density, wanted, found.se)
    default = pair.marginal("null", "location")
    assert default.density @ np.diff(default.edges) == pytest.approx(0.9, abs=1e-3)


def test_a_batch_of_boxes_about_the_null_rescales_one_prior(priors):
    batch = ipjax.integral_priors(problems.normal_mean(3.0), Box([[10.0], [40.0]]))
    one, both = priors.draws(1e3).alternative, batch.draws(1000).alternative
    assert both["mu"].shape == (2, 1, 1000)
    np.testing.assert_allclose(both["sigma"][:, 0], [one["sigma"], 4 * one["sigma"]])
    np.testing.assert_allclose(both["mu"][1, 0], 3 + 4 * one["mu"], atol=1e-9)
    assert batch.bayes_factor(Summary(10, [3.0, 3.5, 4.0], 2.0)).shape == (2, 3)


def test_a_batch_of_centres_holds_a_prior_for_each():
    problem, boxes = problems.normal_mean(0.0), Box(10.0, [0.0, 5.0])
    batch, alone = ipjax.integral_priors(problem, boxes), ipjax.integral_priors(problem, Box(10.0, 5.0))
    np.testing.assert_array_equal(batch.draws(100).null["sigma"][1], alone.draws(100).null["sigma"])
    assert_agree(batch.bayes_factor(SAMPLE), ipjax.bayes_factor(problem, SAMPLE, boxes, key=1))


def test_a_trace_shows_a_scale_pair_wandering_down_in_a_box():
    wandering = ipjax.integral_priors(problems.normal_vs_laplace_location_scale(), Box(5.0))
    log_scale = np.log(wandering.trace(60.0, chains=256).null["scale"])
    assert log_scale.shape == (256, 60)
    assert np.median(log_scale[:, -1]) < np.median(log_scale[:, 0]) - 5
    assert not wandering.settled and "SpreadBox" in wandering.why_not_recurrent


def test_draws_from_a_chain_that_cannot_settle_warn():
    with pytest.warns(ipjax.UnreliableWarning, match="not from a prior.*Box"):
        ipjax.integral_priors(problems.normal_vs_laplace_location()).draws(10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.draws(0), "count must be a whole number"),
        (lambda p: p.trace(10, chains=10**6), "chains must be a whole number"),
        (lambda p: p.marginal("H0", "sigma"), "'null' or 'alternative'"),
        (lambda p: p.marginal("null", "mu", count=10), "no parameter 'mu'; it has sigma"),
        (lambda p: p.marginal("null", "sigma", [2, 1], count=10), "increasing"),
        (lambda p: ipjax.integral_priors(p.problem), r"pass Box\(b="),
        (lambda p: ipjax.integral_priors(p.problem, Box([1, 2])).marginal("null", "sigma"), "not a batch"),
        (lambda p: ipjax.integral_priors(p.problem, Box(1, np.arange(2000))), "at most 1024"),
    ],
)
def test_bad_requests_are_refused(priors, call, message):
    with pytest.raises(ValueError, match=message):
        call(priors)


@pytest.mark.parametrize(
    ("problem", "constraint", "data"),
    [
        (problems.normal_mean(0.1), Box([10.0, 12.0], [0.0, 1.0]), SAMPLE),
        (problems.normal_mean(0.0), Box(1e6), SAMPLE),  # deeper than the priors were simulated, and in float64
        (problems.one_way_anova(3), Box(4.0, 5.0), PLANTS),
        (problems.exponential_mean(0.5), None, Summary(10, 0.7)),
        (problems.normal_vs_laplace_scale(), SpreadBox(100.0, 1.0), DARWIN),
        (problems.location_scale_pair("Weibull", "log-normal"), None, np.abs(DARWIN)),
        slow(problems.point_null(families.StudentT(5), 1.0, 30.0), None, DARWIN),
        slow(problems.normal_variance(1.1), Box(6.0), SAMPLE),
        slow(problems.cauchy_location(0.0), Box(100.0), DARWIN),
        slow(problems.two_sample_means("greater"), Box(4.0, 5.0), PLANTS[:2]),
    ],
)
def test_loaded_priors_give_the_same_numbers_without_simulating(problem, constraint, data, tmp_path, monkeypatch):
    made = ipjax.integral_priors(problem, constraint, key=jax.random.key(3), target_se=0.01)
    before = made.bayes_factor(data)
    made.save(tmp_path / "priors")
    forbid_simulation(monkeypatch)
    loaded = ipjax.load_priors(tmp_path / "priors")
    assert loaded.bayes_factor(data).to_dict() == before.to_dict()
    assert repr(loaded) == repr(made)
    assert [path.name for path in tmp_path.iterdir()] == ["priors"]


def test_loaded_priors_give_the_same_draws(tmp_path, monkeypatch):
    made = ipjax.integral_priors(problems.normal_vs_laplace_location(), Box(2.0))
    before = made.draws(10).null["location"]
    made.save(tmp_path / "priors")
    forbid_simulation(monkeypatch)
    np.testing.assert_array_equal(ipjax.load_priors(tmp_path / "priors").draws(10).null["location"], before)


def test_a_version_1_file_still_opens_and_is_used(monkeypatch):
    forbid_simulation(monkeypatch)
    result = ipjax.load_priors(STORED).bayes_factor(arguments(TABLE_2)[1])
    assert result.reliable
    assert_within(result.log_bf10, CASES[TABLE_2]["log_bf10"], result.se)


def test_a_users_own_family_cannot_be_saved(tmp_path):
    class Own(families.Laplace):
        pass

    with pytest.raises(ValueError, match="holds no code"):
        ipjax.integral_priors(problems.location_pair("normal", Own()), Box(2.0)).save(tmp_path / "priors")


def test_a_failed_save_leaves_the_old_file_whole(priors, tmp_path, monkeypatch):
    def full(file, **_):
        file.write(b"half")
        raise OSError("no space left")

    (tmp_path / "priors").write_text("old")
    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(OSError, match="no space"):
        priors.save(tmp_path / "priors")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(FileNotFoundError, match="does not exist"):
        priors.save(tmp_path / "missing" / "priors")


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"version": 2}, {}, "format version 2"),
        ({"format": "ipjax checkpoint"}, {}, "not an ipjax priors file"),
        ({"problem": "unknown"}, {}, "damaged.*unknown"),
        ({"stages": [{}]}, {}, "damaged"),
        ({}, {"constraint.b": np.float64(-1)}, "damaged.*positive"),
        ({}, {"stage0.state.weight": np.ones(3)}, "damaged.*wrong shape"),
        ({}, {"extra": np.array([{}], object)}, "damaged"),  # it would need pickle
    ],
)
def test_altered_files_are_refused(header, arrays, message, tmp_path):
    with np.load(STORED) as stored:
        text = json.dumps(json.loads(stored["header"].item()) | header)
        np.savez(tmp_path / "altered.npz", **{**stored, **arrays, "header": text})
    with pytest.raises(ValueError, match=message):
        ipjax.load_priors(tmp_path / "altered.npz")


def test_foreign_and_cut_files_are_refused(tmp_path):
    np.save(tmp_path / "array.npy", np.ones(3))
    np.savez(tmp_path / "arrays.npz", x=np.ones(3))
    for name, content in {"empty": b"", "text": b"x,y\n1,2\n", "cut": STORED.read_bytes()[:-500]}.items():
        (tmp_path / name).write_bytes(content)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="is damaged, or is not an ipjax priors file"):
            ipjax.load_priors(path)


def test_a_flipped_byte_is_refused_or_harmless(tmp_path):
    whole, path, refused = STORED.read_bytes(), tmp_path / "flipped", 0
    wanted = ipjax.load_priors(STORED).bayes_factor(SAMPLE).log_bf10
    for position in [*range(0, 200, 3), *range(0, len(whole), 997), *range(len(whole) - 200, len(whole), 3)]:
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0xFF]) + whole[position + 1 :])
        try:
            loaded = ipjax.load_priors(path)
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
        else:
            assert loaded.bayes_factor(SAMPLE).log_bf10 == wanted
    assert refused > 100
