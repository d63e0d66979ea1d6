"""Starts workers: compiles the image if need be, runs the self-test, and keeps every worker until it is reaped."""

import asyncio
import logging
import os
import stat
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from codemode_sandbox import wire
from codemode_sandbox.contents import image_version
from codemode_sandbox.models import EngineMode, SandboxError
from codemode_sandbox.process import WorkerProcess, compile_image

logger = logging.getLogger(__name__)

# A worker starts in a fraction of a second, and in several seconds on a machine that is overloaded.
_START_SECONDS = 20.0
_START_ATTEMPTS = 2


class _SelfTestFailed(SandboxError):
    """A worker could not load the compiled image, or could not run a script on it."""


class WorkerLauncher:
    """Starts the workers of one sandbox."""

    def __init__(
        self, cache_folder: Path, memory_mb: int, mounts: Sequence[Path], on_end: Callable[[WorkerProcess], None]
    ) -> None:
        """`mounts` are the folders that scripts may import from. `on_end` is told of each worker that ends."""
        self.mode: EngineMode = "native"
        self._cache_folder = cache_folder
        self._memory_mb = memory_mb
        self._mounts = mounts
        self._on_end = on_end
        self._live_workers: set[WorkerProcess] = set()
        self._exits: set[asyncio.Future[int]] = set()
        """For each worker that has been killed, a future that is done once its process is reaped."""

    @property
    def process_count(self) -> int:
        """How many workers have a process, which one that was killed has until it is reaped."""
        return len(self._live_workers) + len(self._exits)

    async def start_first(self) -> WorkerProcess:
        """Start a worker, and find out whether this machine may run compiled code."""
        _make_private(self._cache_folder)
        self.mode = "native"
        try:
            return await self._start(verify=True)
        except _SelfTestFailed as error:
            logger.warning("Trying WebAssembly's interpreter, which is as isolated but slower. %s", error)
            self.mode = "interpreter"
            return await self._start(verify=True)

    async def start_another(self) -> WorkerProcess:
        try:
            return await self._start(verify=False)
        except _SelfTestFailed:
            # The first worker passed, so this one was probably killed, or the compiled file was damaged since.
            return await self._start(verify=True)

    def kill_all(self, cause: str) -> list[asyncio.Future[int]]:
        """Kill every worker, and return futures that are done once all their processes are reaped."""
        for worker in list(self._live_workers):
            worker.fail(cause)
        return list(self._exits)

    async def _start(self, *, verify: bool) -> WorkerProcess:
        """Start a worker, compiling the image first if need be. `verify` has it check the compiled file's checksum."""
        worker = await self._start_if_compiled(verify=verify)
        if worker is None:
            logger.info("Compiling the sandbox, once for this machine")
            _make_private(self._cache_folder)
            await compile_image(self._image_arguments())
            worker = await self._start_if_compiled(verify=verify)
        if worker is None:
            folder = self._cache_folder
            raise _SelfTestFailed(f"The sandbox was compiled into {folder}, but cannot be loaded from there.")
        return worker

    async def _start_if_compiled(self, *, verify: bool) -> WorkerProcess | None:
        """Return a worker that is ready, or None if the compiled file is missing, damaged or for another processor."""
        # These are the arguments of `worker.main`.
        arguments = [*self._image_arguments(), str(self._memory_mb), "verify" if verify else ""]
        arguments += map(str, self._mounts)
        for _ in range(_START_ATTEMPTS):
            worker = WorkerProcess(arguments, self._on_worker_end)
            self._live_workers.add(worker)
            try:
                async with asyncio.timeout(_START_SECONDS):
                    kind, cause = await worker.connect()
            except TimeoutError:
                # Lateness is no failed self-test, and no reason for the interpreter: the machine may have slept.
                worker.kill()
                continue
            if kind == wire.READY and worker.alive:
                return worker
            worker.kill()
            if kind == wire.UNCOMPILED:
                return None
            raise _SelfTestFailed(f"The sandbox failed its self-test: {cause.decode(errors='replace')}")
        raise SandboxError(f"The sandbox did not start within {_START_SECONDS:g} s. The machine may be overloaded.")

    def _image_arguments(self) -> list[str]:
        return [str(self._cache_folder), image_version(), self.mode]

    def _on_worker_end(self, worker: WorkerProcess) -> None:
        self._live_workers.discard(worker)
        self._on_end(worker)
        self._exits.add(worker.reaped)
        worker.reaped.add_done_callback(self._exits.discard)


def _make_private(folder: Path) -> None:
    """Create the cache folder for this user alone. Whoever can write to it can run code as this user."""
    try:
        missing = [path for path in (folder, *folder.parents) if not path.is_dir()]
        for path in reversed(missing):
            path.mkdir(mode=0o700, exist_ok=True)
        if sys.platform != "win32":
            status = folder.stat()
            if status.st_uid != os.getuid():
                raise SandboxError(f"The sandbox's cache folder {folder} belongs to another user. Choose another.")
            if stat.S_IMODE(status.st_mode) & 0o077:
                folder.chmod(0o700)
    except OSError as error:
        raise SandboxError(f"The sandbox's cache folder {folder} cannot be used: {error.strerror}.") from error
