"""What needs a new process: starting up, and peak memory."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.rows import Row, cost, duration, memory, skipped, verdict
from benchmarks.timing import Effort, Timing

SCRIPTS = Path(__file__).resolve().parents[1]
# A child's peak memory starts from its parent's, so a small process stands between this one and the one measured.
_LAUNCHER = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
output = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=True).stdout
seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9, output]))
"""


class Child(NamedTuple):
    seconds: float  # from start to finish
    gigabytes: float
    output: str

    @property
    def timing(self) -> Timing:
        """What a probe measured of itself."""
        return Timing(*json.loads(self.output))


def launch(*command: object, cache: str | None = None) -> Child:
    """With `cache`, compiled programs are kept in that folder, and in no other."""
    environment = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # this process may hold the same GPU
    if cache is not None:
        environment |= {"JAX_COMPILATION_CACHE_DIR": cache, "XDG_CACHE_HOME": cache}
        environment.pop("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", None)  # the command sets its own
    arguments = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    done = subprocess.run(arguments, cwd=SCRIPTS, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return Child(*json.loads(done.stdout))


def probe(name: str, *arguments: float | str, cache: str | None = None) -> Child:
    return launch(sys.executable, "-m", "benchmarks.probes", name, json.dumps(arguments), cache=cache)


def cold(name: str, effort: Effort, *arguments: str) -> Timing:
    seconds = []
    for _ in range(effort.repeats(3)):
        with tempfile.TemporaryDirectory() as empty:
            seconds.append(probe(name, *arguments, cache=empty).timing.seconds)
    return Timing(statistics.median(seconds))


def startup(effort: Effort) -> Iterator[Row]:
    baseline = cold("plain_compilation", effort).seconds
    yield cost("The first call in a new process", cold("first_call", effort), "compiling plain JAX", baseline, 3)

    work, program = "`ipjax ttest data/darwin.csv`", shutil.which("ipjax", path=Path(sys.executable).parent)
    if program is None:
        yield skipped(work, "the command is not installed beside this Python")
        return
    commands = (program, "ttest", SCRIPTS.parent / "data" / "darwin.csv"), (sys.executable, "-c", "import jax, pandas")
    with tempfile.TemporaryDirectory() as cache:
        first = launch(*commands[0], cache=cache)
        # In turns, so that a change in the machine's load falls on both.
        turns = [[launch(*command, cache=cache) for command in commands] for _ in range(effort.repeats(5))]
    warm, imports = (statistics.median(child.seconds for child in each) for each in zip(*turns, strict=True))
    yield cost(f"{work}, cold", Timing(first.seconds), "`import jax, pandas`", imports, None)
    yield cost(f"{work}, warm cache", Timing(warm), "`import jax, pandas`", imports, 2)
    yield memory(f"{work}, cold", first.gigabytes)
    yield memory(f"{work}, warm cache", turns[0][0].gigabytes)


def endurance(effort: Effort) -> Iterator[Row]:
    work, chains = "1e9 transitions", 16384
    steps = -(-effort.size(10**9, 10**7) // chains)
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:  # both must compile
        short, long = probe("chain", chains, steps // 10, cache=first), probe("chain", chains, steps, cache=second)
    yield Row(work, duration(long.timing.seconds), target="finite and reliable", verdict=verdict(long.timing.sound))
    yield memory(work, long.gigabytes, 1)
    ratio = long.gigabytes / short.gigabytes
    sizes = f"{long.gigabytes:.2f} GB", f"a tenth of the steps: {short.gigabytes:.2f} GB"
    yield Row("Memory is flat in steps", *sizes, f"{ratio:.2f}× the memory", "≤ 1.1", verdict(ratio <= 1.1))
