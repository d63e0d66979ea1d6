"""Process-wide settings that a command makes at its start. The library makes none of them."""

import gc
import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mcp_codemode.common.errors import CodemodeError, ConfigError
from mcp_codemode.common.terminal import TextOnlyFormatter, without_controls
from mcp_codemode.telemetry.propagators import prepare_propagators


@contextmanager
def command_output() -> Iterator[None]:
    """Print in UTF-8, log to stderr, and turn a `CodemodeError` into a message and an exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    handler = logging.StreamHandler()
    handler.setFormatter(TextOnlyFormatter("%(levelname)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    prepare_propagators()
    try:
        yield
    except CodemodeError as error:
        print(without_controls(f"error: {error}"), file=sys.stderr)
        sys.exit(exit_code_of(error))


def exit_code_of(error: CodemodeError) -> int:
    return 2 if isinstance(error, ConfigError) else 1


@contextmanager
def quick_imports() -> Iterator[None]:
    """Speed up the imports that come between the launch and the first answer."""
    gc.disable()  # Imports make no garbage.
    from pydantic import BaseModel

    # The SDK defines hundreds of models, of which a gateway uses few. Each is now built on its first use.
    BaseModel.model_config["defer_build"] = True
    try:
        yield
    finally:
        del BaseModel.model_config["defer_build"]
        gc.freeze()
        # A large catalog or `gather` makes very many objects that are not garbage, so collect less often.
        gc.set_threshold(50_000)
        gc.enable()
