"""What the built image holds, and the folders of packages beside it."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

from codemode_sandbox.libraries import LIBRARIES
from codemode_sandbox.models import SandboxError

FOLDER = Path(__file__).parent / "image"
LIBRARY_FOLDER = FOLDER / "lib"


@functools.cache
def available_modules() -> frozenset[str]:
    """The dotted names of the standard library that a script can import, and the libraries' top-level ones."""
    return frozenset([*_read("modules.txt").split(), *LIBRARIES])


def is_readable_folder(path: Path) -> bool:
    return os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK)


def packages_in(folders: Iterable[Path]) -> frozenset[str]:
    """The top-level names that these folders offer to `import`, whether or not they would load."""
    names = set()
    for folder in filter(is_readable_folder, folders):
        for path in folder.iterdir():
            if path.is_dir():
                names.add(path.name)
            elif path.suffix in (".py", ".pyc", ".so", ".pyd"):
                names.add(path.name.partition(".")[0])
    # pip puts programs in `bin`.
    return frozenset(filter(str.isidentifier, names - {"bin", "__pycache__", "__init__"}))


def image_version() -> str:
    """A digest of the image."""
    _read("lib/version.txt")  # No instance can start without the libraries.
    return _read("version.txt").split()[1]


def _read(name: str) -> str:
    try:
        return (FOLDER / name).read_text(encoding="ascii")
    except OSError:
        raise SandboxError(
            "The sandbox's image is missing. Reinstall or, in a checkout, run `python sandbox/hatch_build.py`."
        ) from None
