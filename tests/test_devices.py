"""Several devices, and several processes, share the work and agree with one device.

Devices are fixed when JAX starts, so each test runs this file as a program.
"""

import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import ipjax
from ipjax.run import batch

PROBLEM, DATA = ipjax.problems.normal_mean(0.0), ipjax.Summary(10, 0.4, 1.0)


def sweep(**keywords):
    return ipjax.bayes_factor(PROBLEM, DATA, ipjax.Box([5.0, 10.0]), **keywords)


CALLS = {
    "sweep": sweep,
    "uneven": lambda **more: sweep(chains=30 * 128, steps=256, **more),  # 30 replicates do not divide among 4
    "derivative": lambda **more: ipjax.sensitivity.derivative(PROBLEM, DATA, ipjax.Box(5.0, 1.0), **more),
    "bridge": lambda **more: sweep(estimator="bridge", target_se=0.01, **more),
    "traced": lambda **_: jax.jit(lambda key: sweep(key=key))(jax.random.key(0)),
}


def figures(result):
    return np.array([result.log_bf10, result.se, getattr(result, "dlog_bf10_dlog_b", result.se)]).tolist()


def work(name, folder="", address=None, process=None):
    """Print a call's figures, and the arithmetic that one device does in each compiled stage."""
    if address:
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        local = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
        jax.distributed.initialize(address, 2, int(process), **local)
    result, flops = measured(name, checkpoint=folder or None)
    print("\n" + json.dumps({"figures": figures(result), "flops": flops, "devices": jax.device_count()}))


def measured(name, **keywords):
    flops = {}

    def measuring(stage, function):
        def call(*arguments, **axes):
            if stage not in flops:
                flops[stage] = function.jitted(None).lower(*arguments).compile().cost_analysis()["flops"]
                flops[stage] *= 32 / len(arguments[4]) if stage == "advance" else 1  # threads take a part each
            return function(*arguments, **axes)

        call.pure = function.pure
        return call

    with pytest.MonkeyPatch.context() as patch:
        for stage in "advance", "evaluate":
            patch.setattr(batch, stage, measuring(stage, getattr(batch, stage)))
        return CALLS[name](**keywords), flops


def run_all(devices, *argument_lists):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
    environment["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={devices}"
    environment = {name: value for name, value in environment.items() if not name.lower().endswith("_proxy")}
    processes = [
        subprocess.Popen([sys.executable, __file__, *arguments], env=environment, stdout=subprocess.PIPE, text=True)
        for arguments in argument_lists
    ]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return [json.loads(next(line for line in output.splitlines() if line.startswith("{"))) for output in outputs]


def two_processes(folders):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return run_all(1, *(["sweep", str(folder), address, str(index)] for index, folder in enumerate(folders)))


def assert_same(found, result):
    """The random numbers are the same, so only rounding differs: far less than the standard error."""
    np.testing.assert_allclose(found["figures"], figures(result), rtol=0, atol=np.min(result.se) / 20)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return measured("sweep", checkpoint=tmp_path_factory.mktemp("alone"))  # a new folder, so that no stage is reused


def test_four_devices_share_the_work_and_agree_with_one(alone):
    (found,) = run_all(4, ["sweep"])
    assert found["devices"] == 4
    assert_same(found, alone[0])
    for stage in "advance", "evaluate":
        assert found["flops"][stage] < 0.4 * alone[1][stage]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["uneven", "derivative", "bridge", "traced"])
def test_other_calls_on_four_devices_agree_with_one(name):
    assert_same(run_all(4, [name])[0], CALLS[name]())


@pytest.mark.slow
def test_two_processes_share_the_work_and_agree_even_if_only_one_has_a_checkpoint(alone, tmp_path):
    sweep(checkpoint=tmp_path / "ahead")
    first, second = two_processes([tmp_path / "ahead", tmp_path / "behind"])
    assert first == second and first["devices"] == 2
    assert_same(first, alone[0])
    for stage in "advance", "evaluate":
        assert first["flops"][stage] < 0.7 * alone[1][stage]


@pytest.mark.slow
def test_two_processes_resume_from_one_folder(tmp_path):
    made, resumed = two_processes([tmp_path] * 2), two_processes([tmp_path] * 2)
    assert [each["figures"] for each in made + resumed] == [made[0]["figures"]] * 4
    assert not resumed[0]["flops"]


if __name__ == "__main__":
    work(*sys.argv[1:])
