"""What the built image holds."""

import functools
from pathlib import Path

from codemode_sandbox.models import SandboxError

FOLDER = Path(__file__).parent / "image"


@functools.cache
def available_modules() -> frozenset[str]:
    """The dotted names that a script can import."""
    try:
        return frozenset((FOLDER / "modules.txt").read_text(encoding="ascii").split())
    except OSError:
        raise SandboxError("The sandbox's image is not built. Run `python sandbox/hatch_build.py`.") from None
