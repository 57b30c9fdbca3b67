"""Time ipjax against baselines measured in the same run, and print one Markdown table of the ratios.

Use a quiet machine. The baselines need Numba; the peers, pingouin and R's BayesFactor, are skipped when absent.
"""

import argparse
import importlib.metadata
import os
import platform
import re
import sys
import time
from pathlib import Path

import jax
from benchmarks import (
    batches,
    binomial,
    chains,
    everyday,
    features,
    files,
    linear,
    own_models,
    processes,
    scaling,
    selection,
    sets,
    traced,
)
from benchmarks.rows import HEADER
from benchmarks.timing import Effort

SECTIONS = {
    "throughput": chains.throughput,
    "throughput-2008": chains.throughput_2008,
    "throughput-sided": chains.throughput_sided,
    "accuracy": chains.accuracy,
    "sweeps": batches.sweeps,
    "sets": sets.sets,
    "batches": batches.batches,
    "largest-batch": traced.largest_batch,
    "traced": traced.traced,
    "first-traced": traced.first_traced_calls,
    "everyday": everyday.everyday,
    "regressions": linear.regressions,
    "binomial": binomial.binomial,
    "selection": selection.selection,
    "own-models": own_models.own_models,
    "features": features.features,
    "startup": processes.startup,
    "files": files.long_files,
    "scaling": scaling.scaling,
    "endurance": processes.endurance,
}


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    devices = f"JAX on {jax.device_count()} × {jax.devices()[0].device_kind}"
    return f"{named[1] if named else platform.machine()}, {cores} cores, {platform.system()}; {devices}"


def versions() -> str:
    found = [f"Python {platform.python_version()}"]
    for name in "ipjax", "jax", "numpy", "numba", "pingouin":
        try:
            found.append(f"{name} {importlib.metadata.version(name)}")
        except importlib.metadata.PackageNotFoundError:
            found.append(f"no {name}")
    return ", ".join([*found, everyday.r_version() or "no BayesFactor"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=SECTIONS, default=SECTIONS, metavar="SECTION", help=", ".join(SECTIONS)
    )
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to check that the sections run")
    options = parser.parse_args()

    print(f"Hardware: {hardware()}.\n\nVersions: {versions()}.\n")
    if options.quick:
        print("A quick run: the sizes are not those in the labels, and the figures mean nothing.\n")
    print(HEADER, flush=True)
    seconds = {}
    for name in options.only:
        started = time.perf_counter()
        for row in SECTIONS[name](Effort(options.quick)):
            print(row.line(name), flush=True)
        seconds[name] = time.perf_counter() - started
    print("\nSeconds taken:", ", ".join(f"{name} {taken:.0f}" for name, taken in seconds.items()), file=sys.stderr)


if __name__ == "__main__":
    main()
