"""Where the programs that a config names are looked for."""

import os
import sys
from pathlib import Path

_USER_FOLDERS = [".local/bin", ".cargo/bin", ".bun/bin", ".deno/bin", ".volta/bin", ".asdf/shims", "go/bin"]
_USER_FOLDERS += [".local/share/mise/shims", ".docker/bin", "AppData/Roaming/npm"]
_SYSTEM_FOLDERS = ["/opt/homebrew/bin", "/usr/local/bin", "/home/linuxbrew/.linuxbrew/bin", "/usr/bin", "/bin"]


def widen_path(path: str, first: list[str]) -> str:
    """Add the usual places for programs, since an app started from the desktop does not get the shell's PATH."""
    home = Path(os.path.expanduser("~"))
    nvm = sorted(home.glob(".nvm/versions/node/*/bin"), key=os.path.getmtime, reverse=True)
    usual: list[str | Path] = [*first, *(home / name for name in _USER_FOLDERS), *nvm[:1], *_SYSTEM_FOLDERS]
    usual.append(Path(sys.executable).parent)
    folders = [*filter(None, path.split(os.pathsep)), *(str(folder) for folder in usual if os.path.isdir(folder))]
    return os.pathsep.join(dict.fromkeys(folders))
