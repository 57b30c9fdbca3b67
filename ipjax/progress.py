"""Progress bars on standard error, for calls that turn out to be long."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

_QUIET_SECONDS = 2.0


class Progress:
    """One bar, reused for each phase. By default it shows only in a terminal or a notebook, and only after a wait."""

    def __init__(self, wanted: bool | None) -> None:
        watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self._wanted = watched if wanted is None else wanted
        self._due = time.monotonic() + (_QUIET_SECONDS if wanted is None else 0)
        self._bar: Any = None
        self._lock = threading.Lock()

    def __call__(self, phase: str, total: int) -> Callable[[float], object]:
        """Begin a phase, and return the function that is told of work as it is done."""
        self.close()
        done = 0.0

        def report(amount: float) -> None:
            nonlocal done
            if self._wanted:
                with self._lock:
                    done += amount
                    if self._bar is None and time.monotonic() >= self._due:
                        from tqdm import tqdm

                        layout = "{l_bar}{bar}| {elapsed}<{remaining}"
                        self._bar = tqdm(
                            total=total, initial=min(done, total), desc=phase, leave=False, bar_format=layout
                        )
                    elif self._bar is not None:
                        self._bar.update(min(done, total) - self._bar.n)

        return report

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
