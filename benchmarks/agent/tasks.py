"""The task file."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, StrictInt, ValidationError, constr

from mcp_codemode import CodemodeError

Phrase = constr(strict=True, strip_whitespace=True, min_length=1) | StrictInt | StrictFloat


class BenchmarkError(CodemodeError):
    """A task cannot be read, or cannot be attempted."""


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ExpectedCall(_Model):
    tool: str = Field(pattern=r".\..")
    arguments: dict[str, Any] = {}


class Task(_Model):
    id: str = Field(min_length=1)
    prompt: str = Field(min_length=1)
    answer: list[Phrase] = []
    wrong: list[Phrase] = []
    calls: list[ExpectedCall] = []
    only: list[str] = []
    setup: str = ""
    config: Path | None = None


class _TaskFile(_Model):
    version: Literal[1]
    config: Path | None = None
    tasks: list[Task] = Field(min_length=1)


def read_tasks(path: Path, config: Path | None = None) -> list[Task]:
    """The file's tasks, each with its `config` settled. The argument takes the place of any that the file names."""
    try:
        file = _TaskFile.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise BenchmarkError(f"Cannot read the task file {path}: {error}") from None
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, e['loc'])) or 'the file'}: {e['msg']}" for e in error.errors()[:10]]
        raise BenchmarkError("\n  ".join([f"{path} is not a task file of version 1:", *problems])) from None
    uses = Counter(task.id for task in file.tasks)
    tasks = []
    for task in file.tasks:
        named = task.config or file.config
        if uses[task.id] > 1:
            raise BenchmarkError(f"{path}: two tasks have the id {task.id!r}. Rename one.")
        if not task.answer and not task.calls:
            raise BenchmarkError(f'{path}: task {task.id!r} has nothing to judge. Give it "answer" or "calls".')
        if not config and not named:
            raise BenchmarkError(f'{path}: task {task.id!r} has no config. Add "config" to the file, or pass --config.')
        tasks.append(task.model_copy(update={"config": config or path.parent / named}))
    return tasks
