from pathlib import Path
from typing import Self

from codemode_sandbox.models import Job, Outcome


class Interpreter:
    alive: bool

    async def run(self, job: Job) -> Outcome:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class Sandbox:
    def __init__(self, cache_dir: Path, *, memory_mb: int = 512) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None: ...

    async def ready(self) -> str:
        raise NotImplementedError

    async def run(self, job: Job) -> Outcome:
        raise NotImplementedError

    async def interpreter(self) -> Interpreter:
        raise NotImplementedError
