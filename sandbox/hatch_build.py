"""Builds the WebAssembly image from `guest/`: for every wheel, and by `python sandbox/hatch_build.py` in a checkout."""

import hashlib
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HERE = Path(__file__).resolve().parent
IMAGE = HERE / "codemode_sandbox" / "image"
# Each source, by its place on the guest's import path.
SOURCES = {
    **{path.relative_to(HERE).as_posix(): path for path in sorted((HERE / "guest").rglob("*.py"))},
    "guest/world.wit": HERE / "guest" / "world.wit",
    **{f"guest/{name}": HERE / "codemode_sandbox" / name for name in ("limits.py", "predefined.py")},
}
IMMORTAL = HERE / "immortal.py"
COMPONENTIZE = "import componentize_py; componentize_py.script()"


class ImageHook(BuildHookInterface):
    def initialize(self, version, build_data):
        build()


def build():
    """Build the image, unless the one that is there was made from the same sources. Says whether it did."""
    sources = {name: path.read_bytes() for name, path in SOURCES.items()}
    tools = [metadata.version(name) for name in ("componentize-py", "tzdata")]
    digest = hashlib.sha256(repr((sources, tools, IMMORTAL.read_bytes())).encode()).hexdigest()[:16]
    stamp = IMAGE / "version.txt"
    if stamp.is_file() and stamp.read_text().startswith(digest) and (IMAGE / "guest.wasm").is_file():
        return False
    with tempfile.TemporaryDirectory() as scratch:
        made = _componentize(Path(scratch), sources)
        _make_immortal(made)
        _copy_licences(made)
        image_digest = hashlib.sha256((made / "guest.wasm").read_bytes()).hexdigest()[:16]
        (made / stamp.name).write_text(f"{digest} {image_digest}\n")
        IMAGE.mkdir(exist_ok=True)
        # The stamp goes last, so that an interrupted build is done again.
        for path in sorted(made.iterdir(), key=lambda path: path.name == stamp.name):
            partial = IMAGE / f".{path.name}.{os.getpid()}"
            shutil.copyfile(path, partial)
            partial.replace(IMAGE / path.name)
    return True


def _componentize(scratch, sources):
    """Returns the folder that holds the image, and what the guest wrote beside it while it was being built."""
    root, made, environment = scratch / "root", scratch / "root" / "made", scratch / "environment"
    for folder in (made, environment / "lib" / "site-packages"):
        folder.mkdir(parents=True)
    for name, content in sources.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    shutil.copytree(metadata.distribution("tzdata").locate_file("tzdata"), root / "tzdata")
    arguments = ["-q", "-d", "guest/world.wit", "-w", "sandbox", "componentize", "guest.app", "-o", "made/guest.wasm"]
    # componentize-py lets the guest import from the active environment, so it is given an empty one.
    variables = {**os.environ, "VIRTUAL_ENV": str(environment), "RUST_BACKTRACE": "0"}
    subprocess.run([sys.executable, "-c", COMPONENTIZE, *arguments], cwd=root, env=variables, check=True)
    return made


def _make_immortal(made):
    image, objects = bytearray((made / "guest.wasm").read_bytes()), made / "objects.bin"
    # Hatch loads this file by its path, so its neighbours cannot be imported.
    runpy.run_path(str(IMMORTAL))["mark"](image, objects.read_bytes())
    (made / "guest.wasm").write_bytes(image)
    objects.unlink()


def _copy_licences(made):
    for name in ("componentize-py", "tzdata"):
        texts = [file.read_text(encoding="utf-8") for file in metadata.files(name) if file.name.startswith("LICENSE")]
        (made / f"LICENSE-{name}.txt").write_text("\n\n".join(texts), encoding="utf-8")


if __name__ == "__main__":
    print("Built the sandbox's image." if build() else "The sandbox's image is up to date.")
