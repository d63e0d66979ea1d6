"""The pool of workers. A run waits for a worker that is about to be free, and below its limit for no other."""

import asyncio
import contextlib
import logging
import os
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from codemode_sandbox import wire
from codemode_sandbox.contents import LIBRARY_FOLDER, is_readable_folder, packages_in
from codemode_sandbox.launcher import WorkerLauncher
from codemode_sandbox.models import EngineMode, Failure, Job, Outcome, SandboxError
from codemode_sandbox.process import WorkerProcess
from codemode_sandbox.run import SandboxRun

logger = logging.getLogger(__name__)

# With two, one makes its next instance while the other runs.
_WARM_WORKERS = 2
_RETIRE_SECONDS = 5.0
# Starting a worker costs as much as dozens of short runs, so a run this young is worth waiting for...
_YOUNG_SECONDS = 0.1
# ...unless it has been blocked this long, which leaves a processor free.
_BLOCKED_SECONDS = 0.01
_PROCESSORS = max(2, os.cpu_count() or 1)
_CLOSED = "The sandbox is closed."


class Interpreter:
    """A session's instance, whose variables last from one run to the next. A limit that kills its worker ends it."""

    def __init__(self, worker: WorkerProcess, memory_mb: int) -> None:
        self._worker = worker
        self._memory_mb = memory_mb
        self._lock = asyncio.Lock()

    @property
    def alive(self) -> bool:
        return self._worker.alive

    async def run(self, job: Job) -> Outcome:
        """Run a script, once the session's earlier ones have ended."""
        async with self._lock:
            if not self.alive:
                return Outcome(failure=Failure("crash", "The session has ended, and its variables are lost."))
            return await SandboxRun(self._worker, job, self._memory_mb).outcome(wire.SESSION_JOB)

    def close(self) -> None:
        self._worker.fail("its session was closed")


class Sandbox:
    """Runs scripts. Entering returns at once; the image is compiled and workers are started in the background."""

    def __init__(
        self, cache_dir: Path, *, memory_mb: int = 512, packages: Sequence[Path] = (), max_workers: int | None = None
    ) -> None:
        """Scripts can read all that is in the folders of `packages`, and import from them.

        `max_workers` bounds the processes, warm ones and sessions' included. Past it, a run waits for one to be free.
        """
        mounts = [LIBRARY_FOLDER]
        mounts += [folder.absolute() for folder in packages if is_readable_folder(folder)]
        self.packages = packages_in(mounts)
        """The top-level names of the libraries, of what they depend on, and of the user's packages."""
        self._memory_mb = memory_mb
        self._max_workers = max_workers
        self._launcher = WorkerLauncher(cache_dir.absolute() / "sandbox", memory_mb, mounts, self._on_worker_end)
        self._is_open = False

        self._idle: deque[WorkerProcess] = deque()
        self._runs: set[SandboxRun] = set()
        self._waiters: deque[asyncio.Future[WorkerProcess]] = deque()
        self._first_start: asyncio.Task[None] | None = None
        self._later_starts: set[asyncio.Task[None]] = set()
        self._growth_timer: asyncio.Handle | None = None
        self._retirement_timer: asyncio.Handle | None = None
        self._fewest_idle = 0
        """The lowest number of idle workers since the retirement timer was set. That many were never needed."""

    async def __aenter__(self) -> Self:
        self._is_open = True
        self._ensure_first_start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_open = False
        starts: list[asyncio.Future[Any]] = list(self._later_starts)
        if self._first_start:
            starts.append(self._first_start)
        for pending in (*starts, self._growth_timer, self._retirement_timer):
            if pending:
                pending.cancel()
        self._fail_waiters(SandboxError(_CLOSED))
        exits = self._launcher.kill_all("the gateway is closing")
        await asyncio.wait([*starts, *exits])

    async def ready(self) -> EngineMode:
        """Wait until scripts can run. Return "native", or "interpreter" where compiled code may not run."""
        if not self._is_open:
            raise SandboxError(_CLOSED)
        first_start = self._ensure_first_start()
        if not first_start.done():
            await asyncio.wait([first_start])  # Awaiting the task itself would cancel it along with this caller.
        if first_start.cancelled():
            raise SandboxError(_CLOSED)
        first_start.result()
        return self._launcher.mode

    async def run(self, job: Job) -> Outcome:
        """Run a script in a fresh instance. Its failure is part of the outcome. Cancelling stops it."""
        worker = await self._acquire()
        run = SandboxRun(worker, job, self._memory_mb)
        self._runs.add(run)
        try:
            return await run.outcome(wire.JOB)
        finally:
            self._runs.remove(run)
            self._release(worker)

    async def interpreter(self) -> Interpreter:
        """Take a worker out of the pool, for a session."""
        interpreter = Interpreter(await self._acquire(), self._memory_mb)
        self._grow()
        return interpreter

    def _ensure_first_start(self) -> asyncio.Task[None]:
        """Return the task that starts the first worker. One that failed is retried, since its cause may have passed."""
        if self._first_start is None or (self._first_start.done() and self._first_start.exception()):
            self._first_start = asyncio.create_task(self._add_first_worker())
            self._first_start.add_done_callback(_mark_exception_retrieved)
        return self._first_start

    async def _add_first_worker(self) -> None:
        self._release(await self._launcher.start_first())

    async def _add_worker(self) -> None:
        try:
            worker = await self._launcher.start_another()
        except SandboxError as error:
            logger.warning("%s", error)
            self._fail_waiters(error)
            return
        finally:
            self._later_starts.discard(asyncio.current_task())
        self._release(worker)

    async def _acquire(self) -> WorkerProcess:
        while not self._idle:
            await self.ready()
            if self._idle:
                break
            worker = await self._wait_for_worker()
            if worker.alive:
                return worker
        worker = self._idle.popleft()
        self._fewest_idle = min(self._fewest_idle, len(self._idle))
        return worker

    async def _wait_for_worker(self) -> WorkerProcess:
        waiter: asyncio.Future[WorkerProcess] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._grow()
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter.cancelled():
                with contextlib.suppress(ValueError):
                    self._waiters.remove(waiter)
            elif not waiter.exception():  # A worker arrived together with the cancellation.
                self._release(waiter.result())
            raise

    def _release(self, worker: WorkerProcess) -> None:
        """Hand a worker to the run that has waited longest, or else keep it idle. Replace one that is dead."""
        while self._waiters and self._waiters[0].done():
            self._waiters.popleft()
        if worker.alive:
            if self._waiters:
                self._waiters.popleft().set_result(worker)
                return
            self._idle.append(worker)
            self._schedule_retirement()
        self._grow()

    def _grow(self) -> None:
        """Keep the warm workers, and start more while runs wait and processors are free."""
        if self._growth_timer:
            self._growth_timer.cancel()
        if not self._is_open:
            return
        wanted = _WARM_WORKERS - len(self._idle) - len(self._runs)
        if self._waiters:
            now = time.monotonic()
            free_processors = _PROCESSORS - sum(_is_likely_to_end_soon(run, now) for run in self._runs)
            wanted = max(wanted, min(len(self._waiters), free_processors))
            self._growth_timer = asyncio.get_running_loop().call_later(_BLOCKED_SECONDS, self._grow)
        if self._max_workers is not None:
            # A worker that is starting may be counted twice. That only puts off the next start until it is ready.
            wanted = min(wanted, self._max_workers - self._launcher.process_count)
        for _ in range(wanted - len(self._later_starts)):
            self._later_starts.add(asyncio.create_task(self._add_worker()))

    def _fail_waiters(self, error: SandboxError) -> None:
        while self._waiters:
            waiter = self._waiters.popleft()
            if not waiter.done():
                waiter.set_exception(error)

    def _schedule_retirement(self) -> None:
        if len(self._idle) > _WARM_WORKERS and not self._retirement_timer:
            self._fewest_idle = len(self._idle)
            self._retirement_timer = asyncio.get_running_loop().call_later(_RETIRE_SECONDS, self._retire_unused)

    def _retire_unused(self) -> None:
        self._retirement_timer = None
        unused_count = min(self._fewest_idle, len(self._idle))
        for _ in range(unused_count - _WARM_WORKERS):
            self._idle[-1].kill()  # `_on_worker_end` removes it from the queue.
        self._schedule_retirement()

    def _on_worker_end(self, worker: WorkerProcess) -> None:
        if worker in self._idle:
            self._idle.remove(worker)


def _is_likely_to_end_soon(run: SandboxRun, now: float) -> bool:
    if now - run.started >= _YOUNG_SECONDS:
        return False
    return run.blocked_since is None or now - run.blocked_since < _BLOCKED_SECONDS


def _mark_exception_retrieved(task: asyncio.Task[None]) -> None:
    """Keep asyncio from logging a failed start. `ready` raises the error to whoever needs the sandbox."""
    if not task.cancelled():
        task.exception()
