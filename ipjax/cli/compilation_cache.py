"""The command keeps compiled programs between runs, because compilation is most of a run's time."""

import contextlib
import glob
import os
import re
import zlib
from pathlib import Path

import jax

FAULT = r"Error (reading|writing) persistent compilation cache(?: entry for '(.*?)')?"


def enable() -> None:
    """The user's own settings come first."""
    folder = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ipjax")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and os.path.isabs(folder):
        jax.config.update("jax_compilation_cache_dir", folder)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def handles(warning: str) -> bool:
    """Whether a warning is JAX's about its cache, which costs only time.

    JAX never overwrites an entry, so one that a killed run or a full disk cut short would slow every later run. It
    warns before it compiles, so an entry that is deleted here is written anew in this run.
    """
    fault = re.match(FAULT, warning)
    if fault and fault[1] == "reading" and fault[2]:
        _delete_damaged(fault[2])
    return fault is not None


def _delete_damaged(program: str) -> None:
    """The warning names the program but not the entry, so entries that zlib can vouch for are kept."""
    folder = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    for entry in Path(folder).glob(f"{glob.escape(program)}-*-cache"):
        with contextlib.suppress(OSError):
            try:
                zlib.decompress(entry.read_bytes())
            except zlib.error:
                entry.unlink()
