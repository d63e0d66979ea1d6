"""The functions of `os` that take a path. pathlib, glob, shutil and tempfile are built on these."""

import contextlib
import errno
import os
import posix
import time
from collections.abc import Iterator
from stat import S_IFMT, S_IMODE, S_ISDIR
from typing import Self

from guest.files import descriptors, tree
from guest.files.tree import AnyPath


def stat(path: AnyPath | int, *, dir_fd: None = None, follow_symlinks: bool = True) -> os.stat_result:
    if isinstance(path, int):
        return descriptors.fstat(path)
    if tree.is_mounted(path):
        return posix.stat(tree.absolute(path))
    return tree.find(path).status()


def lstat(path: AnyPath, *, dir_fd: None = None) -> os.stat_result:
    return stat(path)


def access(path: AnyPath, mode: int, **_: object) -> bool:
    return os.path.exists(path) and not (mode & os.W_OK and tree.is_mounted(path))


def listdir(path: AnyPath | None = None) -> list[str]:
    if path is None:
        path = "."
    if tree.is_mounted(path):
        return posix.listdir(tree.absolute(path))
    return sorted(tree.find_folder(path).children)


class DirEntry:
    __module__ = "os"

    def __init__(self, folder: str, name: str) -> None:
        self.name = name
        self.path = os.path.join(folder, name)
        self._status = stat(self.path)

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._status

    def inode(self) -> int:
        return self._status.st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return S_ISDIR(self._status.st_mode)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return not self.is_dir()

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink


class _Entries(contextlib.AbstractContextManager):
    def __init__(self, entries: Iterator[DirEntry]) -> None:
        self._entries = entries

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DirEntry:
        return next(self._entries)

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


def scandir(path: AnyPath | None = None) -> _Entries:
    folder = os.fsdecode("." if path is None else path)
    return _Entries(iter([DirEntry(folder, name) for name in listdir(folder)]))


def getcwd() -> str:
    return tree.current


def chdir(path: AnyPath) -> None:
    tree.find_folder(path)
    tree.current = tree.absolute(path)


def mkdir(path: AnyPath, mode: int = 0o777, *, dir_fd: None = None) -> None:
    folder, name = tree.place(path)
    if not name or name in folder.children:
        raise tree.error(errno.EEXIST, path)
    folder.children[name] = tree.Folder()


def rmdir(path: AnyPath, *, dir_fd: None = None) -> None:
    if tree.find_folder(path).children:
        raise tree.error(errno.ENOTEMPTY, path)
    folder, name = tree.place(path)
    folder.children.pop(name, None)


def unlink(path: AnyPath, *, dir_fd: None = None) -> None:
    tree.find_file(path, 0)
    folder, name = tree.place(path)
    del folder.children[name]


def rename(src: AnyPath, dst: AnyPath) -> None:
    node = tree.find(src)
    (old_folder, old_name), (new_folder, new_name) = tree.place(src), tree.place(dst)
    replaced = new_folder.children.get(new_name)
    if replaced is node:
        return
    if not (old_name and new_name) or tree.absolute(dst).startswith(f"{tree.absolute(src)}/"):
        raise tree.error(errno.EINVAL, dst)
    if replaced and isinstance(node, tree.Folder):
        rmdir(dst)
    elif replaced:
        unlink(dst)
    new_folder.children[new_name] = old_folder.children.pop(old_name)


def truncate(path: AnyPath, length: int) -> None:
    with descriptors.FileIO(path, "r+") as file:
        file.truncate(length)


def chmod(path: AnyPath, mode: int, **_: object) -> None:
    """The mode is kept, for archives, and not enforced."""
    node = tree.find(path)
    node.mode = S_IFMT(node.mode) | S_IMODE(mode)


def utime(path: AnyPath, times: tuple[float, float] | None = None, *, ns: tuple[int, ...] = (), **_: object) -> None:
    node = tree.find(path)
    if ns:
        node.modified = ns[1] / 1e9
    elif times:
        node.modified = float(times[1])
    else:
        node.modified = time.time()


def readlink(path: AnyPath, *, dir_fd: None = None) -> str:
    stat(path)
    raise tree.error(errno.EINVAL, path)


def link(*_: object, **__: object) -> None:
    raise OSError(errno.ENOTSUP, "the sandbox's files have no links")
