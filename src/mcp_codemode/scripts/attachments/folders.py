"""Writes, reads and prunes attachments on disk.

Only `run --overwrite` overwrites a file. No link is followed, and no file that a user has changed is deleted.
"""

import bisect
import hashlib
import itertools
import math
import mimetypes
import os
import shutil
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import msgspec

from mcp_codemode.common import files
from mcp_codemode.common.errors import Refusal
from mcp_codemode.config.models import Files, Settings
from mcp_codemode.scripts.attachments.archives import have_same_content, is_archive
from mcp_codemode.store.records import Attachment, RunSummary

PRUNE_SECONDS = 3600
"""Pruning reads every manifest, so a gateway that keeps running does it only this often."""

_MANIFEST_SUFFIX = ".attached"
_COMPARED_COPIES = 20
"""A new file is compared with the first file of its name, and with this many of the newest."""
_ARCHIVE_SIZE_TOLERANCE = 256
"""Timestamps compress differently, so two archives of the same content may differ in size by this much."""
# Python's own table lacks these types, and a system's table may too. On Windows, Excel registers CSV as its own type.
_MIME_TYPES = {
    ".csv": "text/csv",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".md": "text/markdown",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
}


class OverwrittenFiles(Files):
    """The settings of `run --out DIR --overwrite`. No config can ask for this."""


class _Manifest(msgspec.Struct):
    """Lists the files that the gateway has put in a lineage's folder. Any other file there is the user's."""

    version: Literal[1]
    expires: float
    """Gateways that share the state folder may keep records for different times, so each lineage stores its own."""
    files: list[Attachment]


class AttachmentFolders:
    """Saves attachments in the user's output folder, or else in a folder for each lineage in the state folder."""

    def __init__(self, settings: Settings) -> None:
        self._output = settings.files.output
        self._overwrites = isinstance(settings.files, OverwrittenFiles)
        self._kept_seconds = settings.records.kept_seconds
        self._state = files.state_dir() / "files"
        self._pruned_at = time.monotonic()

    def save(self, run: RunSummary, name: str, data: bytes, attached: Sequence[Attachment]) -> Attachment:
        """Write a run's file, and return where it went. `attached` has the run's earlier files. Raises `Refusal`."""
        if self._output and self._overwrites:
            return overwrite(self._output, name, data, attached)
        if self._output:
            return place(_caller_folder(self._output, run.caller), name, data)
        attachment = place(self._state / run.lineage, name, data)
        self._add_to_manifest(self._state / f"{run.lineage}{_MANIFEST_SUFFIX}", attachment)
        if time.monotonic() - self._pruned_at > min(PRUNE_SECONDS, self._kept_seconds):
            self._pruned_at = time.monotonic()
            threading.Thread(target=self.prune, daemon=True).start()
        return attachment

    def prune(self) -> None:
        """Delete the files in the state folder that have outlived their run's record, and are unchanged."""
        self._delete(expired_by=time.time())

    def clear(self) -> None:
        """Delete all the files in the state folder that are unchanged."""
        self._delete(expired_by=math.inf)

    def _add_to_manifest(self, path: Path, attachment: Attachment) -> None:
        manifest = _Manifest(version=1, expires=time.time() + self._kept_seconds, files=[attachment])
        earlier = _read_manifest(path)
        if earlier:
            manifest.files += [file for file in earlier.files if file.name != attachment.name]
        try:
            files.write_atomically(path, msgspec.json.encode(manifest), durable=False)
        except OSError as error:
            raise _unwritable(self._state, error) from None

    def _delete(self, expired_by: float) -> None:
        for path in self._state.glob(f"*{_MANIFEST_SUFFIX}"):
            manifest = _read_manifest(path)
            if manifest is None or manifest.expires > expired_by:
                continue
            folder = path.with_suffix("")
            with suppress(OSError):  # A file that Windows has locked is tried again the next time.
                _delete_unchanged(folder, manifest.files)
                path.unlink()
                folder.rmdir()


def _caller_folder(output: Path, caller: str) -> Path:
    """Return the output folder, or a folder inside it for a caller who has a named token or has signed in.

    In a shared folder, the number that a file's name gets would tell one caller about another's files.
    """
    if caller.startswith("oidc:"):
        # An issuer's subjects may be too long for a folder's name, or differ only by case.
        return output / f"oidc-{hashlib.sha256(caller.encode(errors='surrogatepass')).hexdigest()[:32]}"
    token_name = caller.partition(":")[2]
    if not token_name:
        return output
    return output / f"caller-{quote(token_name, safe='')}"


def _read_manifest(path: Path) -> _Manifest | None:
    """Return None if the manifest is missing, damaged or of a later version. Its files are then never deleted."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Manifest)
    except (OSError, ValueError):
        return None


def _delete_unchanged(folder: Path, attached: list[Attachment]) -> None:
    if folder.is_symlink():  # The user has moved the files elsewhere.
        return
    for attachment in attached:
        path = folder / attachment.name
        if _unchanged_content(path, attachment) is not None:
            path.unlink()


def place(folder: Path, name: str, data: bytes) -> Attachment:
    """Write a file under `name`, or with a number added if that is taken. Raises `Refusal`.

    If the folder already has the same content under that name, with or without a number, that file is used.
    """
    free_number = _free_number(folder, name)
    existing = _find_copy(folder, name, data, free_number)
    if existing:
        return existing
    # Another process may take the free name first.
    paths = (folder / _numbered(name, number) for number in itertools.count(free_number))
    try:
        files.make_private(folder)
        path = next(path for path in paths if _create(path, data))
    except OSError as error:
        raise _unwritable(folder, error) from None
    return _attachment(path, data)


def overwrite(folder: Path, name: str, data: bytes, attached: Sequence[Attachment]) -> Attachment:
    """Write a file under `name`, in place of any file of that name. Raises `Refusal`.

    A run does not overwrite its own `attached` files. Its second file of one name gets a number.
    """
    own_files = {file.name.casefold(): file for file in attached}
    for number in itertools.count(1):
        path = folder / _numbered(name, number)
        own_file = own_files.get(path.name.casefold())
        if own_file is None:
            break
        if own_file == _attachment(path, data):
            return own_file
    try:
        files.make_private(folder)
        if not _create(path, data):
            _replace_regular_file(path, data)
    except OSError as error:
        raise _unwritable(folder, error) from None
    return _attachment(path, data)


def _replace_regular_file(path: Path, data: bytes) -> None:
    old = path.lstat()
    if not stat.S_ISREG(old.st_mode):
        raise Refusal(f"Not attached: {path} is a link or a folder, and only a file is overwritten. Tell the user.")
    if sys.platform == "win32":
        files.write_atomically(path, data, mode=old.st_mode & 0o777)
        return
    # The new file gets its permissions in a private folder, so that nobody sees it with others.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as private:
        new = Path(private, path.name)
        files.write_atomically(new, data)
        try:
            os.chown(new, -1, old.st_gid)
        except OSError:
            if _group_matters(old.st_mode):
                raise Refusal(
                    f"Not attached: {path} belongs to the group {old.st_gid}, which would lose its access, because "
                    "this user cannot give a file to that group. Tell the user."
                ) from None
        shutil.copystat(path, new, follow_symlinks=False)  # On Linux this includes the ACL.
        os.utime(new)
        new.chmod(old.st_mode & 0o777)
        with suppress(OSError):  # Only root can give a file to another user.
            os.chown(new, old.st_uid, -1)
        new.replace(path)


def _group_matters(mode: int) -> bool:
    """Return whether a file's group has other rights than everybody else."""
    return (mode & stat.S_IRWXG) >> 3 != mode & stat.S_IRWXO


def _find_copy(folder: Path, name: str, data: bytes, free_number: int) -> Attachment | None:
    size_tolerance = _ARCHIVE_SIZE_TOLERANCE if is_archive(data) else 0
    newest = range(max(2, free_number - _COMPARED_COPIES), free_number)
    for number in [1, *newest]:
        path = folder / _numbered(name, number)
        content = _read_regular_file(path, len(data), size_tolerance)
        if content is not None and have_same_content(content, data):
            return _attachment(path, content)
    return None


def _numbered(name: str, number: int) -> str:
    """Return "a.csv" for number 1, "a-2.csv" for number 2, and so on."""
    if number == 1:
        return name
    stem, _, suffixes = name.partition(".")
    if suffixes.startswith("tar."):
        return f"{stem}-{number}.{suffixes}"
    return f"{Path(name).stem}-{number}{Path(name).suffix}"


def _free_number(folder: Path, name: str) -> int:
    """Return 1, or a free number that follows a taken one. It bisects, since a job may have used a name for years."""

    def is_free(number: int) -> bool:
        return not os.path.lexists(folder / _numbered(name, number))

    limit = 1
    while not is_free(limit):
        limit *= 2
    return bisect.bisect_left(range(limit), True, lo=limit // 2 + 1, key=is_free)


def _attachment(path: Path, data: bytes) -> Attachment:
    return Attachment(str(path), _mime_type(path), len(data), hashlib.sha256(data).hexdigest())


def _mime_type(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix in _MIME_TYPES:
        return _MIME_TYPES[suffix]
    mime_type, compression = mimetypes.guess_type(path.name)
    if not mime_type or compression:  # For "a.csv.gz", the guess is the type of what is inside.
        return "application/octet-stream"
    return mime_type


def read(attachment: Attachment) -> bytes:
    """Return exactly the bytes that the script attached. Raises `Refusal` if the file is now anything else."""
    data = _unchanged_content(Path(attachment.path), attachment)
    if data is None:
        raise Refusal(f"{attachment.path} has been changed, moved or deleted since it was attached.")
    return data


def _unchanged_content(path: Path, attachment: Attachment) -> bytes | None:
    data = _read_regular_file(path, attachment.size)
    if data is None or hashlib.sha256(data).hexdigest() != attachment.sha256:
        return None
    return data


def _unwritable(folder: Path, error: OSError) -> Refusal:
    return Refusal(f"Not attached: {folder} cannot be written to ({error.strerror}). Tell the user.")


def _create(path: Path, data: bytes) -> bool:
    """Write a new file. Return False if the name is taken, even by a broken link."""
    if os.path.lexists(path):
        return False
    try:
        with open(path, "xb") as file:
            file.write(data)
    except FileExistsError:
        return False
    except OSError:
        with suppress(OSError):
            path.unlink()
        raise
    return True


def _read_regular_file(path: Path, size: int, size_tolerance: int = 0) -> bytes | None:
    """Return a file's content, or None unless it is a regular file of the expected size."""
    try:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode) or abs(status.st_size - size) > size_tolerance:
            return None
        with open(path, "rb") as file:
            if not os.path.samestat(status, os.fstat(file.fileno())):
                return None  # The file was replaced, perhaps by a link, before it was opened.
            return file.read(status.st_size)
    except OSError:
        return None
