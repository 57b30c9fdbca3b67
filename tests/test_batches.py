"""A batch is one computation: traced or not, in any chunks, and whatever one row holds."""

import functools
import subprocess
import sys
import warnings

import jax
import numpy as np
import pytest

import ipjax
from ipjax import Box, Summary, problems
from ipjax.numerics.tracing import standard_settings
from ipjax.run import adaptive, batch, budget, slices
from tests.support import CASES, DARWIN, PLANTS, arguments, assert_agree, assert_within

pytestmark = pytest.mark.filterwarnings("ignore::ipjax.OutsideBoxWarning")
MEAN, KEYS, slow = problems.normal_mean(0.0), jax.random.split(jax.random.key(0), 3), pytest.mark.slow
SAMPLES = np.random.default_rng(0).normal(0.3, 1, (400, 30))


def assert_same(first, second):
    """The random numbers are shared, so only rounding differs: far less than the standard error."""
    assert np.all(abs(first.log_bf10 - second.log_bf10) < second.se / 20)


def test_keys_broadcast_like_any_other_batch():
    result = ipjax.bayes_factor(MEAN, DARWIN, Box([[200.0], [210.0]]), key=KEYS)
    assert result.shape == (2, 3)
    assert len(set(result.log_bf10[0])) == 3
    assert_same(result[1, 2], ipjax.bayes_factor(MEAN, DARWIN, Box(210.0), key=result[1, 2].key))


def test_each_key_has_its_own_interpolated_sweep():
    boxes = Box(np.geomspace(100, 400, 60))
    result = ipjax.bayes_factor(MEAN, DARWIN, boxes, key=KEYS[:, None])
    assert_same(result[1], ipjax.bayes_factor(MEAN, DARWIN, boxes, key=KEYS[1]))


def test_a_traced_call_takes_the_route_of_an_untraced_one():
    traced = jax.jit(jax.vmap(lambda y, key: ipjax.bayes_factor(MEAN, y, key=key)))(SAMPLES[:3], KEYS)
    untraced = ipjax.bayes_factor(MEAN, SAMPLES[:3], key=KEYS)
    assert traced.effort.solved.all() and not traced.effort.chains.any()
    assert_agree(traced, untraced)
    assert_same(traced[0], ipjax.bayes_factor(MEAN, SAMPLES[0], key=KEYS[0]))


@slow
@pytest.mark.parametrize(("box", "spread"), [(Box(6.0), 0.0), (Box(6.0), 2.0), (Box(6.0), 8.5)])
def test_the_callers_vmap_over_many_data_sets_agrees_with_untraced_calls(box, spread):
    """Small effects are interpolated. Scales far below the box's are beyond the solved table."""
    samples = SAMPLES * np.exp(-spread * np.linspace(0, 1, len(SAMPLES)))[:, None]
    samples[::2] *= 0.1 if spread else 1
    samples[::2] += 0.5 * bool(spread)
    samples[7, 3] = np.nan
    traced = jax.jit(jax.vmap(lambda y: ipjax.bayes_factor(MEAN, y, box, target_se=0.002)))(samples)
    assert np.flatnonzero(~traced.reliable).tolist() == [7] and "missing" in traced[7].complaints()[0]
    assert (np.ptp(np.delete(traced.diagnostics.ess, 7)) == 0) == (not spread)
    assert traced.effort.solved[0] == (spread < 8)
    assert_agree(traced[::57], ipjax.bayes_factor(MEAN, samples[::57], box, key=1))


@slow
@pytest.mark.parametrize("name", ["box 10,000 sd wide", "darwin, Cauchy", "plantgrowth", "variance, b=2s", "aircondit"])
def test_traced_calls_match_the_reference(name):
    problem, data, box = arguments(name)
    result = jax.jit(lambda data: ipjax.bayes_factor(problem, data, box))(data)
    assert result.reliable and result.se < 0.005
    assert_within(result.log_bf10, CASES[name]["log_bf10"], np.hypot(result.se, CASES[name]["error"]))


@slow
def test_nested_vmaps_over_keys_boxes_and_data():
    def one(key, b, y):
        return ipjax.bayes_factor(MEAN, y, Box(b, 0.5), key=key, chains=1024, steps=64)

    inner = jax.vmap(jax.vmap(one, (0, None, None)), (None, 0, None))
    traced = jax.jit(jax.vmap(inner, (None, None, 0)))(KEYS, np.array([5.0, 7.0]), SAMPLES[:2])
    assert_same(traced, one(KEYS, np.array([[5.0], [7.0]]), SAMPLES[:2, None, None]))


@slow
@pytest.mark.parametrize(
    ("problem", "data", "b"),
    [(MEAN, DARWIN, 90.0), (problems.one_way_anova(3), PLANTS, 1.6), (problems.cauchy_location(0.0), DARWIN, 90.0)],
)
def test_second_derivatives_match_differences_of_first_ones(problem, data, b):
    def curvature(key):
        return jax.grad(
            jax.grad(lambda t: ipjax.bayes_factor(problem, data, Box(b * jax.numpy.exp(t)), key=key).log_bf10)
        )(0.0)

    found = jax.jit(jax.vmap(curvature))(jax.random.split(KEYS[0], 8))
    slopes = ipjax.sensitivity.derivative(
        problem, data, Box(b * np.exp([[0.05], [-0.05]])), key=jax.random.split(KEYS[1], 8)
    )
    wanted = (slopes.slope[0] - slopes.slope[1]) / 0.1
    error = np.hypot(np.std(found, ddof=1), np.std(wanted, ddof=1)) / 8**0.5
    assert error < 0.02
    assert_within(np.mean(found), np.mean(wanted), np.hypot(error, 0.001))  # the last is the difference's own bias


@pytest.mark.parametrize(
    "function",
    [
        lambda b: ipjax.bayes_factor(MEAN, DARWIN, Box(b, 5.0)).log_bf10,
        lambda mu: ipjax.bayes_factor(problems.normal_mean(mu), DARWIN).log_bf10,
    ],
)
def test_other_second_derivatives_are_refused_before_the_chain_is_traced(function, monkeypatch):
    monkeypatch.setattr(batch, "simulate", lambda *_: pytest.fail("the chain was traced"))
    with pytest.raises(ValueError, match="second derivatives are available only in b"):
        jax.grad(jax.grad(function))(90.0)


def test_a_faulty_row_spoils_only_itself():
    rows = np.stack([DARWIN, np.ones(15), np.where(DARWIN > 70, np.nan, DARWIN), DARWIN * 1e-40, DARWIN + np.inf])
    with pytest.warns(ipjax.UnreliableWarning, match="4 of 5") as caught:
        result = ipjax.bayes_factor(MEAN, rows, Box(200.0))
    assert [one.category for one in caught] == [ipjax.UnreliableWarning]
    assert np.isnan(result.log_bf10[1:]).all() and np.isnan(result.se[1:]).all()
    for row, cause in zip(result[1:], ["constant", "missing", "too wide", "infinite"], strict=True):
        assert cause in row.complaints()[0] and cause in repr(row)
    assert result[0].log_bf10 == ipjax.bayes_factor(MEAN, DARWIN, Box(200.0)).log_bf10


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ipjax.bayes_factor(MEAN, Summary([10, 0], 0.3, 1.0)), "n must be"),
        (lambda: ipjax.bayes_factor(MEAN, Summary(10, [0.3, np.nan], 1.0)), "mean must be finite"),
        (lambda: ipjax.sensitivity.derivative(MEAN, Summary(10, 0.3, [1.0, -1.0])), "negative"),
        (lambda: ipjax.ttest([DARWIN, DARWIN + 0.1], [DARWIN[::-1], DARWIN], paired=True), "constant"),
        (lambda: ipjax.ttest([DARWIN, DARWIN + np.inf], [DARWIN[::-1], DARWIN], paired=True), "infinite"),
        (lambda: ipjax.ttest([DARWIN, DARWIN + np.inf]), "infinite"),
        (lambda: ipjax.anova(*([group, np.ones(10)] for group in PLANTS)), "constant"),
        (lambda: ipjax.exponential_test([abs(DARWIN), DARWIN], 30.0), "negative"),
        (
            lambda: ipjax.bayes_factor(problems.linear_models(np.ones(15), np.vander(DARWIN, 2)), [DARWIN**2, DARWIN]),
            "perfectly",
        ),
        pytest.param(lambda: ipjax.cauchy_test([DARWIN, np.minimum(DARWIN, 8)]), "tie", marks=slow),
        pytest.param(lambda: ipjax.variance_test([DARWIN, DARWIN * np.nan], 30.0), "missing", marks=slow),
        pytest.param(
            lambda: ipjax.compare_families([abs(DARWIN), DARWIN], "Weibull", "log-normal"), "positive", marks=slow
        ),
    ],
)
def test_the_second_row_is_faulty(call, cause):
    with pytest.warns(ipjax.UnreliableWarning, match=f"1 of 2.*{cause}"):
        result = call()
    assert result.reliable.tolist() == [True, False] and np.isnan(result.log_bf10[1])


def test_a_batch_with_no_valid_row():
    with pytest.warns(ipjax.UnreliableWarning, match="2 of 2.*constant"):
        assert np.isnan(ipjax.bayes_factor(MEAN, np.ones((2, 5))).log_bf10).all()


def test_a_huge_batch_in_slices_equals_a_whole_one(monkeypatch):
    data, boxes = Summary(30, SAMPLES.mean(1), np.where(np.arange(400) == 333, 0, 1.0)), Box([[5.0], [6.0]])
    with warnings.catch_warnings(action="ignore"):
        whole = ipjax.bayes_factor(MEAN, data, boxes, key=1)
        monkeypatch.setattr(slices, "_MOST_WHOLE", 500)
        monkeypatch.setattr(slices, "_SLICE", 300)
        sliced = ipjax.bayes_factor(MEAN, data, boxes)
    assert sliced.deviations.dtype == np.float16 and "constant" in sliced[1, 333].complaints()[0]
    assert_agree(sliced[:, ::50], whole[:, ::50])
    assert 0 < sliced.difference((0, 5), (1, 5)).se < sliced.se[0, 5]


MANY = """
import resource, numpy as np, ipjax
rng, count = np.random.default_rng(0), 10**7
data = ipjax.Summary(100, rng.normal(0.2, 0.1, count), np.sqrt(rng.chisquare(99, count) / 99))
result = ipjax.bayes_factor(ipjax.problems.normal_mean(0.0), data, ipjax.Box(5.0), target_se=0.005)
assert result.reliable.all()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_million_data_sets_take_under_two_gigabytes():
    kilobytes = subprocess.run([sys.executable, "-c", MANY], check=True, stdout=subprocess.PIPE, text=True).stdout
    print(f"{int(kilobytes) * 1024 / 1e9:.2f} GB")
    assert int(kilobytes) * 1024 < 2e9


def lowered_for_cuda(function, *inputs):
    return jax.jit(function).trace(*inputs).lower(lowering_platforms=("cuda",)).as_text()


@pytest.fixture
def calls(monkeypatch):
    """Every compiled call of the engine."""
    seen = []

    def recording(compiled):
        def call(*arguments, **axes):
            seen.append((compiled, arguments, axes.get("axes")))
            return compiled(*arguments, **axes)

        call.pure = compiled.pure
        return call

    for name in "start", "advance", "compress", "evaluate":
        monkeypatch.setattr(batch, name, recording(getattr(batch, name)))
    return seen


@slow
@pytest.mark.filterwarnings("ignore::ipjax.UnreliableWarning")
def test_boxes_off_the_null_take_the_same_calls_when_they_fit_one_chunk(calls, monkeypatch):
    def sweep(count):
        calls.clear()
        return ipjax.bayes_factor(MEAN, DARWIN, Box(np.linspace(100, 400, count), 5.0), chains=256, steps=32), len(
            calls
        )

    one_by_one, _ = sweep(16)
    monkeypatch.setenv("IPJAX_CHUNK", "1024")
    (few, count), (_, count_for_many) = sweep(16), sweep(1024)
    assert count == count_for_many == 4
    assert_same(few, one_by_one)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ipjax.bayes_factor(MEAN, DARWIN, Box([100.0, 150, 200], 5.0)),
        *(
            pytest.param(call, marks=slow)
            for call in (
                lambda: ipjax.sensitivity.derivative(
                    problems.normal_variance(30.0), DARWIN, Box([99, 150.0]), target_se=0.01
                ),
                lambda: ipjax.bayes_factor(problems.cauchy_location(0.0), [DARWIN, DARWIN - 9], target_se=0.01),
                lambda: ipjax.bayes_factor(MEAN, SAMPLES[:3], estimator="bridge", target_se=0.01),
            )
        ),
    ],
)
def test_an_accelerators_code_agrees_and_lowers_for_cuda_in_full_precision(call, calls, monkeypatch):
    plain = call()
    calls.clear()
    monkeypatch.setenv("IPJAX_CHUNK", "4")
    assert_agree(call(), plain)
    assert any(axes for *_, axes in calls)
    for compiled, (static, *inputs), axes in {one[0]: one for one in calls}.values():
        function = functools.partial(compiled.pure, static)
        with standard_settings():
            text = lowered_for_cuda(jax.vmap(function, axes) if axes else function, *inputs)
        assert all("HIGHEST" in line for line in text.splitlines() if "dot_general" in line)


@slow
def test_a_traced_call_lowers_for_cuda_in_full_precision_and_runs_in_chunks(monkeypatch):
    monkeypatch.setenv("IPJAX_CHUNK", "2")
    problem = problems.cauchy_location(0.0)
    function = jax.jit(jax.vmap(lambda y, key: ipjax.bayes_factor(problem, y, key=key, target_se=0.01)))
    text = lowered_for_cuda(function, SAMPLES[:3], KEYS)
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
    found = function(SAMPLES[:3], KEYS)
    monkeypatch.delenv("IPJAX_CHUNK")
    assert_agree(found, ipjax.bayes_factor(problem, SAMPLES[:3], target_se=0.01))


def test_default_work_stops_at_its_cap_but_a_target_is_pursued(monkeypatch):
    rounds, evaluate = [], adaptive.Group.evaluate
    monkeypatch.setattr(adaptive.Group, "evaluate", lambda *given: rounds.append(1) or evaluate(*given))
    monkeypatch.setattr(budget, "_CAP_SECONDS_A_ROW", 0)
    monkeypatch.setattr(budget, "_CAP_SECONDS", 0)
    hard = MEAN, Summary(3, 100.0, 1.0), Box(150.0, 100.0)
    assert ipjax.bayes_factor(*hard).se > 0.002 and len(rounds) == 1
    assert ipjax.bayes_factor(*hard, target_se=0.002).se <= 0.002


STRICT = """
import jax, numpy as np, ipjax
from jax.sharding import AxisType, PartitionSpec
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
problem, y = ipjax.problems.normal_mean(0.0), np.array(DARWIN, np.float32)

def value(y, b=np.float32(200)):
    return ipjax.bayes_factor(problem, y, ipjax.Box(b)).log_bf10

def step(key):
    box = ipjax.Box(200.0)
    return ipjax.chain.step(key, ipjax.chain.init(key, problem, box), problem, box)[1].x

with jax.disable_jit():
    print(value(y), jax.value_and_grad(value, 1)(y, np.float32(200))[0])
for kind in AxisType.Auto, AxisType.Explicit:
    with jax.set_mesh(jax.make_mesh((2,), ("rows",), axis_types=(kind,))):
        rows, keys = jax.device_put((np.stack([y, y]), jax.random.split(jax.random.key(0))), PartitionSpec("rows"))
        print(value(y), *np.asarray(jax.jit(jax.vmap(value))(rows)), *np.asarray(jax.jit(value)(rows)))
        assert np.isfinite(np.asarray(jax.jit(jax.vmap(step))(keys))).all()
        assert jax.eval_shape(jax.vmap(jax.grad(lambda b: value(y, b))), rows[:, 0]).shape == (2,)
""".replace("DARWIN", str(DARWIN.tolist()))


@slow
def test_strict_promotion_disabled_jit_and_the_callers_mesh(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    output = subprocess.run([sys.executable, "-c", STRICT], check=True, stdout=subprocess.PIPE, text=True).stdout
    wanted, found = ipjax.bayes_factor(MEAN, DARWIN, Box(200.0)), np.array(output.split(), float)
    assert len(found) == 12
    assert_within(found, wanted.log_bf10, wanted.se)
