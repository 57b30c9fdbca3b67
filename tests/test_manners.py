"""ipjax as a guest in someone's JAX program."""

import contextlib
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ipjax
from ipjax import Box, SpreadBox, Summary, problems
from tests.support import DARWIN, PLANTS, assert_agree, assert_within

PROBLEM = problems.normal_mean(0.0)
WORK = {"key": jax.random.key(5), "chains": 4096, "steps": 256}
WIDTHS = np.array([90.0, 200.0])

GUEST = """
import sys, jax, numpy
before = dict(jax.config.values), numpy.geterr(), numpy.random.get_state()[1].tolist()
import ipjax
assert not jax._src.xla_bridge.backends_are_initialized()
problem = ipjax.problems.normal_mean(0.0)
print(ipjax.bayes_factor(problem, [1.0, 2.0, 4.0]), ipjax.ttest([1.0, 2.0, 4.0]))
assert before == (dict(jax.config.values), numpy.geterr(), numpy.random.get_state()[1].tolist())
assert not sys.modules.keys() & {"pandas", "matplotlib", "xarray"}
print(repr(float(ipjax.bayes_factor(problem, [1.0, 2.0, 5.0]).log_bf10)))
"""


def test_a_fresh_process_keeps_its_settings_and_gives_the_answer_of_a_used_one():
    output = subprocess.run([sys.executable, "-c", GUEST], check=True, stdout=subprocess.PIPE, text=True).stdout
    ipjax.bayes_factor(PROBLEM, DARWIN, target_se=0.001)
    assert float(output.split()[-1]) == ipjax.bayes_factor(PROBLEM, [1.0, 2.0, 5.0]).log_bf10


def test_a_call_that_needs_float64_leaves_the_settings_alone():
    before = dict(jax.config.values)
    result = ipjax.bayes_factor(PROBLEM, [100.0, 100.001, 99.999])
    assert dict(jax.config.values) == before
    assert type(result.log_bf10) is type(result.se) is np.float64


def test_a_run_that_continues_an_earlier_one_equals_a_fresh_one(tmp_path):
    loose, tight = (ipjax.bayes_factor(PROBLEM, DARWIN, key=11, target_se=se) for se in (0.002, 0.001))
    assert tight.effort.transitions > loose.effort.transitions
    for se, earlier in (0.001, tight), (0.002, loose):
        fresh = ipjax.bayes_factor(PROBLEM, DARWIN, key=11, target_se=se, checkpoint=tmp_path / str(se))
        again = ipjax.bayes_factor(PROBLEM, DARWIN, key=11, target_se=se)
        assert fresh.to_dict() == again.to_dict() == earlier.to_dict()


def test_the_recorded_key_repeats_a_call_and_another_key_does_not():
    first = ipjax.bayes_factor(PROBLEM, DARWIN, key=jax.random.key(7))
    for same in first.key, jax.random.PRNGKey(7), 7:
        assert ipjax.bayes_factor(PROBLEM, DARWIN, first.constraint, key=same).log_bf10 == first.log_bf10
    assert ipjax.bayes_factor(PROBLEM, DARWIN, key=8).log_bf10 != first.log_bf10


def log_bf10(b, problem=PROBLEM, data=DARWIN):
    """The box is off the null, so that the chain itself depends on b."""
    return ipjax.bayes_factor(problem, data, Box(b, 5.0), **WORK).log_bf10


def assert_equal_slopes(slopes, wanted):
    """The random numbers are shared, so only rounding differs: far less than the standard error."""
    assert np.all(np.abs(np.asarray(slopes) * wanted.constraint.b - wanted.slope) < wanted.derivative_se / 20)


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
def test_jit_of_vmap_of_grad_equals_the_derivative(x64):
    with jax.enable_x64(x64):
        wanted = ipjax.sensitivity.derivative(PROBLEM, DARWIN, Box(WIDTHS, 5.0), **WORK)
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(log_bf10)))(WIDTHS)
    assert values.dtype == slopes.dtype == (np.float64 if x64 else np.float32)
    assert np.all(np.abs(np.asarray(values) - wanted.log_bf10) < wanted.se / 20)
    assert_equal_slopes(slopes, wanted)


@pytest.mark.slow
def test_plain_grad_and_jvp_equal_the_derivative():
    wanted = ipjax.sensitivity.derivative(PROBLEM, DARWIN, Box(90.0, 5.0), **WORK)
    assert_equal_slopes([jax.grad(log_bf10)(90.0), jax.jvp(log_bf10, (90.0,), (1.0,))[1]], wanted)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "data", "b"),
    [
        (problems.normal_variance(0.5), PLANTS[0], 2.0),
        (problems.one_way_anova(3), PLANTS, 2.0),
        (problems.cauchy_location(0.0), DARWIN, 100.0),
    ],
    ids=["variance", "anova", "cauchy"],
)
def test_grad_equals_the_derivative_in_other_problems(problem, data, b):
    wanted = ipjax.sensitivity.derivative(problem, data, Box(b, 5.0), **WORK)
    assert_equal_slopes(jax.grad(log_bf10)(b, problem, data), wanted)


def test_whole_results_pass_through_jit_and_vmap_and_invalid_data_spoil_no_other_row():
    batch = np.stack([DARWIN, np.ones(15), DARWIN - 20, np.where(DARWIN > 70, np.nan, DARWIN)])
    result = jax.jit(jax.vmap(lambda data: ipjax.bayes_factor(PROBLEM, data)))(batch)
    assert result.reliable.tolist() == [True, False, True, False]
    assert_agree(result[::2], ipjax.bayes_factor(PROBLEM, batch[::2]))
    assert "2 of 4 rows" in repr(result)
    assert "unreliable" not in repr(result[0]).lower()


@pytest.mark.slow
def test_the_gradient_in_the_data_matches_finite_differences():
    def of(mean):
        return ipjax.bayes_factor(PROBLEM, Summary(10, mean, 1.0), Box(5.0), **WORK)

    change = of(np.array([0.51, 0.49])).difference(0, 1)
    assert_within(jax.grad(lambda mean: of(mean).log_bf10)(0.5), change.value / 0.02, change.se / 0.02)


def test_a_concrete_call_inside_a_trace_is_computed_in_full():
    wanted = ipjax.bayes_factor(PROBLEM, DARWIN).log_bf10
    assert jax.jit(lambda x: x * ipjax.bayes_factor(PROBLEM, DARWIN).log_bf10)(1.0) == np.float32(wanted)


@contextlib.contextmanager
def compilations():
    """Counts lowerings, which happen whether or not the compilation cache then has the program."""
    seen = []

    def listen(event, _seconds, **about):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(about)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_new_data_of_any_length_and_new_boxes_keys_and_targets_do_not_recompile():
    ipjax.bayes_factor(PROBLEM, DARWIN)
    with compilations() as seen:
        ipjax.bayes_factor(PROBLEM, DARWIN[:9] + 1)
        ipjax.bayes_factor(PROBLEM, Summary(1000, 0.1, 2.0), Box(300.0))
        ipjax.bayes_factor(problems.normal_mean(3.0), DARWIN, Box(123.0, 7.0), key=2, target_se=0.005)
    assert not seen
    with compilations() as seen:
        jax.jit(lambda x: jnp.sin(x))(1.0)
    assert len(seen) == 1  # the counter does count


@pytest.mark.slow
def test_raw_data_of_a_similar_length_do_not_recompile():
    ipjax.bayes_factor(problems.cauchy_location(0.0), DARWIN)
    with compilations() as seen:
        ipjax.bayes_factor(problems.cauchy_location(1.0), DARWIN[:12], Box(300.0))
    assert not seen


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"problem": "normal_mean"}, TypeError, "the problem must be"),
        ({"data": [1.0]}, ValueError, "at least (two|2)"),
        ({"data": []}, ValueError, "empty"),
        ({"data": [2.0, 2.0, 2.0]}, ValueError, "constant"),
        ({"data": [1.0, np.inf]}, ValueError, "infinite"),
        ({"data": [1.0, np.nan]}, ValueError, "missing"),
        ({"data": ["1", "tall"]}, ValueError, "real numbers"),
        ({"data": Summary(10, 1.0)}, ValueError, "standard deviation"),
        ({"data": Summary(10, np.zeros(3), 1.0), "constraint": Box([9, 10])}, ValueError, "do not broadcast"),
        ({"constraint": 10.0}, TypeError, "must be a Box"),
        ({"constraint": Box(1e40)}, ValueError, "too wide"),
        ({"constraint": Box(np.ones(0))}, ValueError, "from 1 to"),
        ({"constraint": Box(np.full((5000, 1), 99), np.zeros(5000))}, ValueError, "20,000,000 rows"),
        ({"problem": problems.one_way_anova(3), "data": PLANTS[:2]}, ValueError, "3"),
        ({"problem": problems.one_way_anova(3), "data": PLANTS, "constraint": Box(1e6)}, ValueError, "too wide"),
        ({"seed": 1}, TypeError, "unknown keyword 'seed'"),
        ({"key": 1.5}, TypeError, "key must be"),
        ({"key": jax.random.split(jax.random.key(0)), "constraint": Box([99] * 3)}, ValueError, "do not broadcast"),
        ({"target_se": 0}, ValueError, "positive"),
        ({"target_se": 1e-9}, ValueError, "at least 1e-05"),
        ({"chains": 64}, ValueError, "both"),
        ({"chains": 64, "steps": 64, "target_se": 0.01}, ValueError, "not both"),
        ({"chains": 1, "steps": 64}, ValueError, "chains must be a whole number"),
        ({"chains": 64, "steps": 2.5}, ValueError, "steps must be a whole number"),
        ({"chains": 2**22, "steps": 2**30}, ValueError, "chains times steps"),
        ({"estimator": "best"}, ValueError, "estimator must be one of"),
        ({"estimator": "two-sided", "constraint": ipjax.Unconstrained()}, ValueError, "a chain that settles"),
    ],
)
def test_bad_arguments_name_their_cause(change, error, message):
    with pytest.raises(error, match=message):
        ipjax.bayes_factor(**{"problem": PROBLEM, "data": DARWIN} | change)


def test_derivatives_that_would_be_wrong_are_refused():
    with pytest.raises(ValueError, match="no box to vary"):
        ipjax.sensitivity.derivative(problems.exponential_mean(1.0), [1.0, 2.0])
    with pytest.raises(ValueError, match="jumps across the gap"):
        ipjax.sensitivity.derivative(problems.normal_vs_laplace_scale(), DARWIN, SpreadBox(99, 1), estimator="bridge")


def test_impossible_data_give_no_answer_under_a_trace():
    call = jax.jit(lambda y: ipjax.bayes_factor(problems.exponential_mean(1.0), y, chains=1024, steps=64))
    result = call(np.array([[1.0, 2, 3], [-5, 1, 10]]))
    assert result.reliable.tolist() == [True, False] and np.isnan(result.log_bf10[1])


FORKED = """
import multiprocessing, ipjax

def call(_):
    return ipjax.ttest([1.0, 2.0, 4.0]).log_bf10

call(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map_async(call, [0]).get(60)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_worker_fails_at_once_and_names_spawn():
    done = subprocess.run([sys.executable, "-c", FORKED], capture_output=True, text=True, timeout=300)
    assert "RuntimeError" in done.stderr and '"spawn"' in done.stderr.splitlines()[-1]


def test_a_batch_of_null_values_is_not_printed_as_an_interval():
    assert "the mean is in turn -10 and 10" in repr(ipjax.ttest(DARWIN, mu=[-10, 10]))
