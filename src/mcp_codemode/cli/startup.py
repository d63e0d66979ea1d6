"""Shortens the imports that stand between launch and the handshake, which some hosts wait only three seconds for."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """This changes the whole process, so it is for the command and never for the library."""
    gc.disable()  # Imports make no garbage.
    from pydantic import BaseModel

    # The SDK defines hundreds of models, of which a gateway uses few. Each is now built on its first use.
    BaseModel.model_config["defer_build"] = True
    try:
        yield
    finally:
        del BaseModel.model_config["defer_build"]
        gc.freeze()
        gc.set_threshold(50_000)  # A large catalog or gather is very many objects, and none of them garbage either.
        gc.enable()
