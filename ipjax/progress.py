"""Progress bars on standard error, for calls that turn out to be long."""

import contextlib
import contextvars
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

_QUIET_SECONDS = 2.0
_TICK_SECONDS = 0.5
_COMPILATION = "/jax/core/compile/"  # how JAX's events for tracing, lowering and compiling begin


class Progress:
    """One bar, reused for each phase. By default it shows only in a terminal or a notebook, and only after a wait.

    A thread keeps its clock going between reports of work, and labels it "compiling" while JAX is.
    """

    def __init__(self, wanted: bool | None) -> None:
        watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self._wanted = watched if wanted is None else wanted
        self._due = time.monotonic() + (_QUIET_SECONDS if wanted is None else 0)
        self._phase, self._total, self._done, self._compilations = "preparing", 0, 0.0, 0
        self._bar: Any = None
        self._lock, self._closed = threading.RLock(), threading.Event()
        if self._wanted:
            jax.monitoring.register_scalar_listener(self._began)
            jax.monitoring.register_event_duration_secs_listener(self._ended)
            threading.Thread(target=self._tick, name="ipjax-progress", daemon=True).start()

    def _began(self, event: str, *_: Any, **__: Any) -> None:
        self._compilations += event.startswith(_COMPILATION)

    def _ended(self, event: str, *_: Any, **__: Any) -> None:
        self._compilations = max(self._compilations - event.startswith(_COMPILATION), 0)

    def _tick(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            self._show(redraw=True)

    def _show(self, redraw: bool = False) -> None:
        with self._lock:
            if self._closed.is_set() or time.monotonic() < self._due:
                return
            label, done = "compiling" if self._compilations else self._phase, min(self._done, self._total)
            layout = "{l_bar}{bar}| {elapsed}<{remaining}" if done else "{desc}: {elapsed}"
            if self._bar is None:
                from tqdm import tqdm

                self._bar = tqdm(total=self._total, initial=done, desc=label, leave=False, bar_format=layout)
                return
            changed, self._bar.desc, self._bar.bar_format = label != self._bar.desc, label, layout
            self._bar.update(done - self._bar.n)
            if redraw or changed:
                self._bar.refresh()

    def __call__(self, phase: str, total: int) -> Callable[[float], object]:
        """Begin a phase, and return the function that is told of work as it is done."""
        with self._lock:
            self._clear()
            self._phase, self._total, self._done = phase, total, 0.0
        return self._report

    def _report(self, amount: float) -> None:
        if self._wanted:
            with self._lock:
                self._done += amount
                self._show()

    def _clear(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def close(self) -> None:
        with self._lock:
            if self._wanted and not self._closed.is_set():
                # Another library may have cleared all of JAX's listeners.
                with contextlib.suppress(AssertionError, ValueError):
                    jax.monitoring.unregister_scalar_listener(self._began)
                    jax.monitoring.unregister_event_duration_listener(self._ended)
            self._closed.set()
            self._clear()


_OPEN: contextvars.ContextVar[Progress | None] = contextvars.ContextVar("progress", default=None)


@contextlib.contextmanager
def showing_progress(wanted: bool | None = None) -> Iterator[Progress]:
    """The stages of a call share the outermost bar."""
    if (outer := _OPEN.get()) is not None:
        yield outer
        return
    token = _OPEN.set(progress := Progress(wanted))
    try:
        yield progress
    finally:
        _OPEN.reset(token)
        progress.close()
