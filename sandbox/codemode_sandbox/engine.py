"""Compiles the image to code for this machine, and loads that code. The gateway's process never imports this.

The compiled file is run as it is, so it lives in a private folder, is written whole or not at all, and ends with its
checksum.
"""

import contextlib
import os
import platform
import sys
import zlib
from pathlib import Path

import wasmtime
from wasmtime.component import Component

_IMAGE = Path(__file__).parent / "image" / "guest.wasm"
# The default traps on cached recursion near depth 400; twice this crashes the process.
_WASM_STACK_BYTES = 2 * 2**20
# Several installed versions may share one cache.
_KEPT_FILES = 4
_CHECKSUM_BYTES = 4
# Without these, all processors of x86-64-v3 or later compile the same code, and can load each other's.
_UNUSED_X86_FEATURES = (
    "has_apx",
    "has_avx_vnni",
    "has_avx512bitalg",
    "has_avx512dq",
    "has_avx512f",
    "has_avx512vbmi",
    "has_avx512vl",
    "has_avx512vnni",
)


def make_engine(mode: str) -> wasmtime.Engine:
    config = wasmtime.Config()
    config.max_wasm_stack = _WASM_STACK_BYTES
    if sys.platform == "darwin":
        config.macos_use_mach_ports = False
    if mode == "interpreter":
        config.target = "pulley64"
    elif platform.machine() in ("x86_64", "AMD64"):
        for feature in _UNUSED_X86_FEATURES:
            config.cranelift_flag_set(feature, "false")
    return wasmtime.Engine(config)


def load(engine: wasmtime.Engine, folder: str, version: str, mode: str, *, verify: bool) -> Component | None:
    """Return the compiled image, or None if it is missing, damaged, or needs more than this processor has.

    `verify` checks its checksum first.
    """
    path = _compiled_path(folder, version, mode)
    try:
        if verify and not _is_intact(path):
            return None
        if sys.platform == "win32":
            # Windows would not let a mapped file be replaced or deleted while any worker lives.
            return Component.deserialize(engine, path.read_bytes())
        return Component.deserialize_file(engine, str(path))
    except (OSError, wasmtime.WasmtimeError):
        return None


def main(folder: str, version: str, mode: str) -> None:
    """Compile the image, unless another process does so first. This is the entry point of the compiling process."""
    from filelock import FileLock

    engine = make_engine(mode)
    path = _compiled_path(folder, version, mode)
    with FileLock(path.with_name("compile.lock")):
        if load(engine, folder, version, mode, verify=True):
            return
        _write_with_checksum(path, Component.from_file(engine, str(_IMAGE)).serialize())
        _delete_old_files(path.parent)


def _write_with_checksum(path: Path, code: bytes | bytearray) -> None:
    partial = path.with_name("compile.partial")
    with partial.open("wb") as file:
        file.write(code)
        file.write(zlib.crc32(code).to_bytes(_CHECKSUM_BYTES))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _delete_old_files(folder: Path) -> None:
    with contextlib.suppress(OSError):
        oldest_first = sorted(folder.glob("*.cwasm"), key=os.path.getmtime)
        for path in oldest_first[:-_KEPT_FILES]:
            path.unlink()


def _compiled_path(folder: str, version: str, mode: str) -> Path:
    """Name the compiled file after all that its code depends on, except the processor's features.

    The file lists those that it needs, and wasmtime refuses to load it on a processor that lacks one.
    """
    # The name of its metadata folder gives wasmtime's version without the cost of importing importlib.metadata.
    release = sorted(found.name for found in Path(wasmtime.__file__).parent.parent.glob("wasmtime-*-info"))
    settings = zlib.crc32(repr((release, _WASM_STACK_BYTES, sys.platform, platform.machine())).encode())
    return Path(folder, f"v1-{version}-{settings:08x}-{mode}.cwasm")


def _is_intact(path: Path) -> bool:
    with path.open("rb") as file:
        bytes_left = os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
        checksum = 0
        while bytes_left > 0 and (chunk := file.read(min(bytes_left, 2**18))):
            bytes_left -= len(chunk)
            checksum = zlib.crc32(chunk, checksum)
        return file.read() == checksum.to_bytes(_CHECKSUM_BYTES)
