"""Lays out the image's heap so that a run writes to few of its pages.

Instances share the image's memory until they write to it, and copying those pages is most of a short run's cost.
"""

import _io
import gc
import sys
import types
from array import array

from guest.runtime.stdlib import MADE

# Larger than any gap, so that it can only be placed at the top of the heap.
_PROBE_BYTES = 2**23
_FILLER_BYTES = (2**16, 2**12, 2**9, 2**7, 48, 32, 16, 4)
_fillers = [None] * 100_000
_immortals = []


def fill_gaps():
    """Use up the free gaps, so that a run's objects share a few new pages instead of being scattered over the old."""
    gc.collect()
    top = id(bytes(_PROBE_BYTES))
    used = 0
    for size in (*_FILLER_BYTES, 0):
        while used < len(_fillers) and id(filler := bytes(size) if size else object()) < top:
            _fillers[used] = filler
            used += 1


def list_objects():
    """Write each object's address and its type's, so that the build can make it immortal."""
    found = {id(_fillers): None, id(_immortals): None}
    queue = gc.get_objects()
    while queue:
        if id(item := queue.pop()) not in found and item is not queue and item is not found:
            found[id(item)] = item
            queue += gc.get_referents(item)
            # The collector skips what cannot be part of a cycle.
            if isinstance(item, types.CodeType):
                queue += item.co_consts, item.co_names, item.co_name, item.co_qualname, item.co_filename
            elif type(item) is dict:
                queue += item
    _immortals.extend(item for item in found.values() if not sys._is_immortal(item))
    addresses = array("I", (address for item in _immortals for address in (id(item), id(type(item)))))
    # By now `open` means the files in memory.
    with _io.open(MADE / "objects.bin", "wb") as file:
        file.write(addresses)
