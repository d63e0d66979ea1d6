"""Turns what a script passes to `attach` into a name and bytes."""

import io
import os

from guest.limits import MAX_ATTACHMENT_BYTES, MB
from guest.sdk import values
from guest.sdk.calls import Call, ToolError
from guest.sdk.media import Media

_USAGE = 'attach takes a file\'s path, or bytes, text or media with a name, as in attach(data, "report.csv")'


def named_content(source: object, name: str | None) -> tuple[str, bytes]:
    if isinstance(source, Call):
        source._misused()
    # Text that names a file is meant as that file, also beside a new name.
    if isinstance(source, os.PathLike) or (isinstance(source, str) and (name is None or os.path.isfile(source))):
        if "\n" in os.fspath(source):
            raise TypeError(f"{_USAGE}. The name is missing")
        _check_size(os.path.getsize(source))
        if name is None:
            name = os.path.basename(source)
        with open(source, "rb") as file:
            source = file.read()
    content = _as_bytes(source)
    if not isinstance(name, str):
        raise TypeError(f"{_USAGE}. The name is missing, or is not a string")
    _check_size(len(content))
    return name, content


def _as_bytes(source: object) -> bytes:
    if isinstance(source, io.BytesIO | io.StringIO):
        source = source.getvalue()
    if isinstance(source, Media):
        return source.data
    if isinstance(source, str):
        return values.clean(source).encode()
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    raise TypeError(f"{_USAGE}. Save this {type(source).__name__} to a file first, or turn it into text")


def _check_size(size: int) -> None:
    if size > MAX_ATTACHMENT_BYTES:
        limit = f"{MAX_ATTACHMENT_BYTES // MB} MB"
        raise ToolError(f"Not attached: the file has {size:,} bytes, and the limit is {limit}. Zip it or split it.")
