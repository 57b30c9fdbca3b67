"""JAX's threads do not survive a fork, so the child of a process that has computed with it would wait for ever."""

import os
import threading

_forked_after_use = threading.Event()


def _note_fork() -> None:
    from jax._src import xla_bridge  # JAX has no public way to ask without starting a backend

    if xla_bridge._backends:
        _forked_after_use.set()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def refuse_forked_process() -> None:
    if _forked_after_use.is_set():
        raise RuntimeError(
            "this process was forked from one that had already used JAX, which cannot run in it; start workers with "
            'multiprocessing.get_context("spawn"), or pass a whole batch to one call'
        )
