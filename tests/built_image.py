"""The image does the main job as it was built. `scripts/image` builds it, and runs this file with no network."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import anyio
import psutil
import pytest

from tests.lab import body, execute, http_client
from tests.support import ROOT, accepts, until

IMAGE = os.environ["MCP_CODEMODE_IMAGE"]
TOKEN = "the-token-of-the-support-team"
PORT = 8000


def buildah(*arguments):
    return subprocess.check_output(["buildah", *arguments], text=True).strip()


class Container:
    """A container of the image. Its commands run as the image's user, with `config` as its config folder."""

    def __init__(self, config):
        self.name = buildah("from", "--pull-never", IMAGE)
        self.root = Path(buildah("mount", self.name))
        self.image = json.loads(buildah("inspect", "--type", "image", IMAGE))["Docker"]
        self.settings = self.image["config"]
        self._options = ["--isolation", "chroot", "--volume", f"{config}:/etc/mcp-codemode:ro"]
        self._options += ["--env", f"SUPPORT_TOKEN={TOKEN}"]

    def command(self, *arguments):
        return ["buildah", "run", *self._options, self.name, "--", *arguments]

    def is_healthy(self):
        check = self.command(*self.settings["Healthcheck"]["Test"][1:])
        return subprocess.run(check, capture_output=True).returncode == 0

    def compiled_files(self):
        return {path.name: path.stat().st_mtime_ns for path in self.root.glob("var/cache/mcp-codemode/*/*.cwasm")}


@pytest.fixture
def container(tmp_path):
    config = json.loads((ROOT / "deploy/config/config.json").read_text())
    del config["codemode"]["store"]
    config["mcpServers"]["shop"] = {"command": "python", "args": ["shop.py"]}
    folder = tmp_path / "config"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(ROOT / "examples/shop.py", folder)
    container = Container(folder)
    yield container
    buildah("rm", container.name)


async def search_by_embeddings(client, query):
    """Return the best match, once the model has loaded."""
    with anyio.fail_after(60):
        while "loading" in (reply := await execute(client, f"[m.path for m in search_tools({query!r}, limit=1)]")):
            pass
    assert "keyword search only" not in reply
    return json.loads(body(reply))


async def test_the_default_command_serves_with_no_compile_and_no_download(container):
    assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"]
    compiled = container.compiled_files()
    assert [name.rpartition("-")[2] for name in compiled] == ["native.cwasm"]
    assert not container.is_healthy()

    with subprocess.Popen(container.command(*container.settings["Entrypoint"], *container.settings["Cmd"])) as runner:
        family = psutil.Process(runner.pid).children
        [init] = await until(lambda: [process for process in family(recursive=True) if process.name() == "tini"])
        try:
            await until(lambda: accepts(PORT), 60)
            async with http_client(f"http://127.0.0.1:{PORT}/mcp", TOKEN) as client:
                assert body(await execute(client, "len(await tools.shop.list_customers())")) == "8"
                # No tool has this word, so keywords alone find nothing.
                assert await search_by_embeddings(client, "reimburse") == ["tools.shop.refund_order"]
                chart = await client.call_tool("execute_code", {"code": "chart({'a': 1, 'b': 2}, kind='bar')"})
                assert "image" in [part.type for part in chart.content], chart.content
            assert {process.uids().effective for process in init.children(recursive=True)} == {10001}
            assert container.is_healthy()
        finally:
            init.terminate()

    assert runner.returncode == 0
    assert container.compiled_files() == compiled


def test_the_user_cannot_change_the_program(container):
    writable = subprocess.check_output(container.command("find", "/opt", "-writable"), text=True)
    assert writable == ""


def test_the_image_keeps_nothing_of_the_builds_downloads(container):
    description = json.dumps(container.image)
    assert [word for word in ("://", "PIP_", "HF_HUB_", "HF_ENDPOINT") if word in description] == []
    assert list(container.root.glob("var/lib/apt/lists/*")) == []
    assert not (container.root / "source").exists()

    cache = container.root / "var/cache/mcp-codemode"
    notes = [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size < 100_000]
    with_addresses = {path.name for path in notes if b"://" in path.read_bytes()}
    assert with_addresses <= {"CACHEDIR.TAG"}  # That file links to its own specification.
