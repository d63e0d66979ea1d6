"""A run's time allowance."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Stopwatch:
    def __init__(self) -> None:
        self._spent = 0.0
        self._since: float | None = None

    @property
    def elapsed(self) -> float:
        return self._spent + (0.0 if self._since is None else time.monotonic() - self._since)

    def set(self, *, running: bool) -> None:
        now = time.monotonic()
        if self._since is not None:
            self._spent += now - self._since
        self._since = now if running else None


class Clock:
    """Counts from the moment that the script starts.

    With one limit, it stands still while a person is being asked. A job has two, which nothing pauses: `seconds` for
    all of it, and `computing_seconds` for the time in which the script is not waiting.
    """

    def __init__(self, seconds: float, *, computing_seconds: float | None = None) -> None:
        self.seconds = seconds
        self.computing_seconds = computing_seconds
        self.is_waiting = False
        self._whole, self._computing = _Stopwatch(), _Stopwatch()
        self._started = False
        self._pauses = 0

    @property
    def elapsed(self) -> float:
        return self._whole.elapsed

    @property
    def remaining(self) -> float:
        return max(0.0, self.seconds - self.elapsed)

    @property
    def computing_remaining(self) -> float:
        if self.computing_seconds is None:
            return self.remaining
        return max(0.0, self.computing_seconds - self._computing.elapsed)

    def start(self) -> None:
        self._started = True
        self._settle()
        self.set_waiting(False)

    def set_waiting(self, waiting: bool) -> None:
        self.is_waiting = waiting
        self._computing.set(running=not waiting)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pauses may nest and overlap."""
        self._pauses += 1
        self._settle()
        try:
            yield
        finally:
            self._pauses -= 1
            self._settle()

    def _settle(self) -> None:
        is_paused = self._pauses > 0 and self.computing_seconds is None
        self._whole.set(running=self._started and not is_paused)
