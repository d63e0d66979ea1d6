"""Marks the objects in the image's memory as immortal (PEP 683), which Python code cannot do for itself.

CPython leaves an immortal object's reference count alone, so using the standard library dirties no shared page.
"""

import bisect
import struct

_CORE_MODULE, _DATA = 1, 11
_PREAMBLE = 8
# A 32-bit object starts with its count and its type. This top byte puts the count in the middle of the immortal range.
_IMMORTAL = 0x50


def mark(image: bytearray, objects: bytes) -> None:
    """`objects` holds pairs of addresses: an object's, and its type's, which is checked before anything is written."""
    sections = [
        (start, end)
        for module in _sections(image, _CORE_MODULE, 0, len(image))
        for start, end in _sections(image, _DATA, *module)
    ]
    segments = sorted(_segments(image, max(sections, key=lambda span: span[1] - span[0])[0]))
    starts = [address for address, _, _ in segments]
    for address, kind in struct.iter_unpack("<II", objects):
        start, size, offset = segments[bisect.bisect_right(starts, address) - 1]
        # Runs of zeros are left out of the image, and the few objects cut by one stay mortal.
        if start <= address <= start + size - 8:
            at = offset + address - start
            if struct.unpack_from("<I", image, at + 4) != (kind,):
                raise RuntimeError(f"The image has no object at {address:#x}: its memory is not laid out as expected.")
            image[at + 3] = _IMMORTAL


def _sections(image, wanted, at, end):
    at += _PREAMBLE
    while at < end:
        size, start = _number(image, at + 1)
        if image[at] == wanted:
            yield start, start + size
        at = start + size


def _segments(image, at):
    """(address, size, offset in the file) of each `(data (i32.const address) ...)`."""
    count, at = _number(image, at)
    for _ in range(count):
        address, at = _number(image, at + 2)
        size, at = _number(image, at + 1)
        yield address, size, at
        at += size


def _number(image, at):
    value = shift = 0
    while True:
        value |= (image[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if image[at - 1] < 0x80:
            return value, at
