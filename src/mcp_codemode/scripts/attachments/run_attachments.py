"""Takes a run's attachments: checks each file's name and size, masks its secrets, and has it saved."""

import asyncio
import re

import msgspec

from codemode_sandbox.limits import MAX_ATTACHMENT_BYTES, MB
from mcp_codemode.common.errors import Refusal
from mcp_codemode.common.files import is_windows_device
from mcp_codemode.common.models import Json
from mcp_codemode.common.secrets import MASK, Masker, SecretInBinary
from mcp_codemode.scripts.attachments.archives import (
    MAX_MEMBERS,
    MAX_UNPACKED_BYTES,
    ArchiveTooLarge,
    ArchiveUnreadable,
    FileMasker,
)
from mcp_codemode.scripts.attachments.folders import AttachmentFolders
from mcp_codemode.store.records import Attachment, RunSummary

MAX_FILES = 20
MAX_RUN_BYTES = 100 * MB
MAX_NAME_BYTES = 200
"""File systems allow 255, and a name that is already taken gains a number."""

# Python calls these characters unprintable, but screenshots' names, Persian and emoji have them.
_SPACE_OR_JOINER = re.compile("[\u00a0\u202f\u3000\u200c\u200d]")


class _AttachRequest(msgspec.Struct):
    """What the sandbox sends for a script's `attach`."""

    name: str
    data: bytes
    kept_as_text: bool = False


class RunAttachments:
    """Answers one run's `attach` calls, one at a time."""

    def __init__(self, folders: AttachmentFolders, masker: Masker, run: RunSummary, attached: list[Attachment]) -> None:
        """Each file is appended to `attached` at once, so that the reply has it however the script ends."""
        self._folders = folders
        self._masker = masker
        self._run = run
        self._attached = attached
        self._lock = asyncio.Lock()
        self.held = 0
        """How many files a dry run has left unsaved."""
        self.kept_as_text = False
        """Whether any file has cells that look like formulas, and were written as text."""

    async def attach(self, payload: Json) -> str:
        """Return the file's absolute path, or its name in a dry run. Raises `Refusal` or `msgspec.ValidationError`."""
        request = msgspec.convert(payload, _AttachRequest)
        name = self._masker.text(request.name).replace(MASK, "masked")
        problem = _name_problem(name)
        if problem:
            raise Refusal(f'Not attached: the name {name[:80]!r} {problem}. Give a plain name, such as "report.csv".')

        data = request.data
        async with self._lock:
            self._check_limits(len(data))
            if self._run.dry_run:
                self.held += 1
                return name
            secrets = self._masker.known()
            if secrets:
                data = await asyncio.to_thread(_mask_file, data, secrets)
            attachment = await asyncio.to_thread(self._folders.save, self._run, name, data, self._attached)
            if attachment not in self._attached:
                self._attached.append(attachment)
        if request.kept_as_text:
            self.kept_as_text = True
        return attachment.path

    def _check_limits(self, size: int) -> None:
        if size > MAX_ATTACHMENT_BYTES:
            raise Refusal(f"Not attached: the limit for a file is {MAX_ATTACHMENT_BYTES // MB} MB.")
        if len(self._attached) >= MAX_FILES:
            raise Refusal(f"Not attached: the limit is {MAX_FILES} files a run. Put them in one zip file.")
        if size + sum(attachment.size for attachment in self._attached) > MAX_RUN_BYTES:
            raise Refusal(f"Not attached: the limit for all of a run's files is {MAX_RUN_BYTES // MB} MB.")


def _name_problem(name: str) -> str | None:
    """Return why a name is not a plain file name on every system, or None if it is one."""
    if "/" in name or "\\" in name:
        return "has a folder in it, and the gateway chooses the folder"
    if not name:
        return "is empty"
    if not _SPACE_OR_JOINER.sub("", name).isprintable() or set(name) & set('<>:"|?*'):
        return 'has a control character or one of <>:"|?*'
    if name != name.strip(". "):
        return "starts or ends with a dot or a space"
    if len(name.encode()) > MAX_NAME_BYTES:
        return f"is longer than {MAX_NAME_BYTES} bytes"
    if is_windows_device(name):
        return "is a device on Windows"
    return None


def _mask_file(data: bytes, secrets: frozenset[str]) -> bytes:
    """Return the file with its secrets masked. Raises `Refusal`."""
    masker = Masker(secrets)  # The gateway's own masker may be used only on the event loop's thread.
    try:
        return FileMasker(masker).mask(data)
    except SecretInBinary:
        raise Refusal(
            "Not attached: a binary file holds a secret, and a mask would damage it. "
            "Attach the data as text, a workbook or a zip of text files, where secrets are masked."
        ) from None
    except ArchiveUnreadable as cause:
        raise Refusal(
            f"Not attached: an archive must be searched for secrets, and this one cannot be, because {cause}. "
            "Attach the files in it instead, or have a tool copy it."
        ) from None
    except ArchiveTooLarge:
        raise Refusal(
            f"Not attached: an archive is searched for secrets, so it may unpack to {MAX_UNPACKED_BYTES // MB} MB "
            f"and {MAX_MEMBERS:,} files at most. Split it."
        ) from None
