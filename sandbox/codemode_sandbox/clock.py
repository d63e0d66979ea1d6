"""A run's time allowance, which stands still while a person is being asked."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    """Counts from the moment that the script starts. Pauses may nest and overlap."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._spent = 0.0
        self._started = False
        self._pauses = 0
        self._since: float | None = None

    @property
    def elapsed(self) -> float:
        return self._spent + (0.0 if self._since is None else time.monotonic() - self._since)

    @property
    def remaining(self) -> float:
        return max(0.0, self.seconds - self.elapsed)

    def start(self) -> None:
        self._started = True
        self._settle()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        self._settle()
        try:
            yield
        finally:
            self._pauses -= 1
            self._settle()

    def _settle(self) -> None:
        self._spent = self.elapsed
        self._since = time.monotonic() if self._started and not self._pauses else None
