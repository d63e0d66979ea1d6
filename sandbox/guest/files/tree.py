"""Files and folders, and the way from a path to one of them."""

import errno
import itertools
import os
import posixpath
import stat
import time
from typing import Protocol

from guest.libraries import LIBRARY_MOUNT, PACKAGES_MOUNT

AnyPath = str | bytes | os.PathLike

_MOUNTS = (f"{LIBRARY_MOUNT}/", f"{PACKAGES_MOUNT}/")
_MAX_PATH_CHARS = 4096
_inodes = itertools.count(1)


class Database(Protocol):
    def content(self) -> bytes: ...

    def size(self) -> int: ...


class Node:
    def __init__(self, mode: int) -> None:
        self.mode = mode
        self.inode = next(_inodes)
        self.modified = time.time()

    def size(self) -> int:
        return 0

    def status(self) -> os.stat_result:
        times = dict.fromkeys(("st_atime", "st_mtime", "st_ctime"), self.modified)
        times |= {f"{name}_ns": int(self.modified * 1e9) for name in times}
        return os.stat_result((self.mode, self.inode, 0, 1, 0, 0, self.size(), *[int(self.modified)] * 3), times)


class File(Node):
    def __init__(self) -> None:
        super().__init__(stat.S_IFREG | 0o644)
        self.data = bytearray()
        # Once SQLite has opened the file, this has the true content.
        self.database: Database | None = None

    def size(self) -> int:
        if self.database:
            return self.database.size()
        return len(self.data)


class Folder(Node):
    def __init__(self) -> None:
        super().__init__(stat.S_IFDIR | 0o755)
        self.children: dict[str, Node] = {}


root = Folder()
root.children = {"tmp": Folder(), "scratch": Folder()}
current = "/scratch"


def error(number: int, path: AnyPath | int) -> OSError:
    if isinstance(path, int):
        return OSError(number, os.strerror(number))
    return OSError(number, os.strerror(number), os.fspath(path))


def absolute(path: AnyPath) -> str:
    text = os.fsdecode(path)
    if len(text) > _MAX_PATH_CHARS:
        raise error(errno.ENAMETOOLONG, f"{text[:40]}...")
    if "\0" in text:
        raise ValueError("embedded null byte")
    if not text:
        raise error(errno.ENOENT, path)
    return "/" + posixpath.normpath(posixpath.join(current, text)).lstrip("/")


def is_mounted(path: AnyPath | int) -> bool:
    """Whether it is in a folder of libraries. Those are real, and WASI keeps them read-only."""
    return not isinstance(path, int) and f"{absolute(path)}/".startswith(_MOUNTS)


def place(path: AnyPath) -> tuple[Folder, str]:
    """The folder that holds this path, and its name there. The root's name is empty."""
    if is_mounted(path):
        raise error(errno.EROFS, path)
    *parents, name = absolute(path)[1:].split("/")
    folder = root
    for parent in parents:
        child = folder.children.get(parent)
        if child is None:
            raise error(errno.ENOENT, path)
        if not isinstance(child, Folder):
            raise error(errno.ENOTDIR, path)
        folder = child
    return folder, name


def find(path: AnyPath) -> Node:
    folder, name = place(path)
    if not name:
        return folder
    if name not in folder.children:
        raise error(errno.ENOENT, path)
    return folder.children[name]


def find_folder(path: AnyPath) -> Folder:
    node = find(path)
    if not isinstance(node, Folder):
        raise error(errno.ENOTDIR, path)
    return node


def find_file(path: AnyPath, flags: int) -> File:
    """As `os.open` finds it, or creates it."""
    if path == os.devnull:
        return File()
    folder, name = place(path)
    if name and name not in folder.children and flags & os.O_CREAT:
        file = folder.children[name] = File()
        return file
    node = find(path)
    if flags & os.O_EXCL:
        raise error(errno.EEXIST, path)
    if not isinstance(node, File):
        raise error(errno.EISDIR, path)
    return node


def used_bytes() -> int:
    total, nodes = 0, [root]
    while nodes:
        node = nodes.pop()
        total += node.size()
        if isinstance(node, Folder):
            nodes += node.children.values()
    return total
