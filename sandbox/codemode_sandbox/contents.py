"""What the built image holds."""

import functools
from pathlib import Path

from codemode_sandbox.models import SandboxError

FOLDER = Path(__file__).parent / "image"


@functools.cache
def available_modules() -> frozenset[str]:
    """The dotted names that a script can import."""
    return frozenset(_read("modules.txt").split())


def image_version() -> str:
    """A digest of the image."""
    return _read("version.txt").split()[1]


def _read(name: str) -> str:
    try:
        return (FOLDER / name).read_text(encoding="ascii")
    except OSError:
        raise SandboxError(
            "The sandbox's image is missing. Reinstall or, in a checkout, run `python sandbox/hatch_build.py`."
        ) from None
