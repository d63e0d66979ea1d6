"""The files in deploy/ work together, and the guide's backups restore. Their programs run here as plain processes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from contextlib import contextmanager

import pytest

from tests.lab import cli, edit, execute, http_client, http_gateway, run_id
from tests.manual import read, texts
from tests.redis_server import RedisServer
from tests.support import ROOT, accepts, free_port, program, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The image and the unit are for Linux.")

GUIDE = "docs/guides/deploy.md"
HOME = "/var/lib/mcp-codemode"
TOKEN = "the-token-of-the-support-team"
FAILS_AFTER_A_WRITE = "tools.lab.write(1)\n1 / 0"
FIX = edit("1 / 0", "tools.lab.write(2)")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The service's home folder, which holds its state folder as it does in the image and under systemd."""
    folder = tmp_path / "home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("MCP_CODEMODE_STATE_DIR")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv("SUPPORT_TOKEN", TOKEN)
    return folder


def guide_command(containing):
    [line] = [line for text in texts(GUIDE, "sh") for line in text.splitlines() if containing in line]
    return line


def write_config(lab, text):
    """Write a config with this text's settings, and the lab as its server."""
    return lab.config(**json.loads(text)["codemode"])


async def reply(port, code, **arguments):
    async with http_client(f"http://127.0.0.1:{port}/mcp", TOKEN) as client:
        return await execute(client, code, **arguments)


async def check_restored(port, failed_id, lab):
    """Check that a run from before the backup can be read, and that its later write cannot be repeated."""
    assert "'stored': 1" in await reply(port, f"str((await recall({failed_id!r})).calls[0].result)")
    assert "cannot be resumed" in await reply(port, FIX, resume=failed_id, fails=True)
    assert lab.items() == [1, 2]


def compose_services(folder):
    """Return the services as Compose resolves them, with the .env that the guide makes."""
    copy = shutil.copytree(ROOT / "deploy", folder / "deploy", ignore=shutil.ignore_patterns(".env", "*.tar.gz"))
    command = [program("docker-compose"), "config", "--format", "json"]
    assert subprocess.run(command, cwd=copy, capture_output=True).returncode != 0
    subprocess.run(guide_command(">.env"), shell=True, cwd=copy, check=True)
    return json.loads(subprocess.check_output(command, cwd=copy))["services"]


@contextmanager
def proxy(folder, ports):
    """Run deploy/nginx.conf, with loopback ports in place of the containers' names, and yield its port."""
    port = free_port()
    text = read("deploy/nginx.conf").replace("listen 8000", f"listen 127.0.0.1:{port}")
    for name, replica_port in ports.items():
        text = text.replace(f"{name}:8000", f"127.0.0.1:{replica_port}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    text = text.replace("http {", "http {" + "".join(f"{kind}_temp_path {kind};" for kind in kinds))
    (folder / "nginx.conf").write_text(text)
    settings = "daemon off; pid nginx.pid; error_log stderr;"
    if os.geteuid() == 0:
        settings += " user root;"
    command = [program("nginx"), "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf", "-g", settings]
    with subprocess.Popen(command) as nginx:
        try:
            yield port
        finally:
            nginx.terminate()


@pytest.mark.slow
async def test_the_compose_setup_fails_over_and_restores(lab, home, monkeypatch):
    services = compose_services(lab.folder)
    for name, value in services["gateway-1"]["environment"].items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SUPPORT_TOKEN", TOKEN)
    data = lab.folder / "data"
    data.mkdir()
    redis = RedisServer(data, *services["redis"]["command"][1:])
    redis.client.connection_pool.connection_kwargs["password"] = os.environ["REDIS_PASSWORD"]
    config = write_config(lab, read("deploy/config/config.json").replace("redis:6379", f"127.0.0.1:{redis.port}"))

    with (
        redis,
        http_gateway(config) as first,
        http_gateway(config) as second,
        proxy(lab.folder, {"gateway-1": first.port, "gateway-2": second.port}) as port,
    ):
        await until(lambda: accepts(port))
        failed_id = run_id(await reply(port, FAILS_AFTER_A_WRITE, fails=True))
        first.terminate()
        first.wait()
        redis.shut_down()
        backup = shutil.copytree(data, lab.folder / "backup")
        redis.start()
        assert "1 replayed" in await reply(port, FIX, resume=failed_id)
    assert len((home / "audit.jsonl").read_text().splitlines()) == 3

    shutil.rmtree(data)
    backup.rename(data)
    with redis:
        script = shlex.split(guide_command("redis-cli del"))[-1]
        script = script.replace("redis-cli", f"{program('redis-cli')} -p {redis.port}")
        subprocess.run(script, shell=True, env=os.environ | services["redis"]["environment"], check=True)
        with http_gateway(config) as restored:
            await check_restored(restored.port, failed_id, lab)


def unit_text():
    return read("deploy/mcp-codemode.service").replace("/opt/mcp-codemode/bin", sysconfig.get_path("scripts"))


def unit_command(key, config):
    [line] = re.findall(rf"^{key}=(.*)", unit_text(), re.M)
    return shlex.split(line.replace("/etc/mcp-codemode/config.json", str(config)))


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "mcp-codemode.service"
    unit.write_text(unit_text())
    result = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    # An unknown key or a wrong value is only a warning.
    warnings = [line for line in result.stderr.splitlines() if unit.name in line]
    assert (result.returncode, warnings) == (0, [])


@pytest.mark.slow
async def test_the_units_commands_serve_reload_and_restore(lab, home):
    def follow_guide(containing):
        command = guide_command(containing).replace(HOME, str(home))
        subprocess.run(command, shell=True, cwd=lab.folder, check=True)

    without_redis = guide_command("grep -v").partition(" >")[0]
    config = write_config(lab, subprocess.check_output(without_redis, shell=True, cwd=ROOT))
    _, *arguments = unit_command("ExecStart", config)
    assert arguments[:2] == ["serve", "--http"]

    with http_gateway(config, *arguments[2:]) as gateway:
        failed_id = run_id(await reply(gateway.port, FAILS_AFTER_A_WRITE, fails=True))
        assert f"Gateway {gateway.pid} reloaded" in cli(*unit_command("ExecReload", config)[1:]).stdout
    assert gateway.returncode == 0  # Otherwise systemd would show a stopped service as failed.
    follow_guide("tar -czf")
    with http_gateway(config) as gateway:
        assert "1 replayed" in await reply(gateway.port, FIX, resume=failed_id)

    shutil.rmtree(home)
    follow_guide("mkdir -p")
    follow_guide("tar -xzf")
    with http_gateway(config) as gateway:
        await check_restored(gateway.port, failed_id, lab)


def test_the_image_and_the_guide_name_real_extras():
    """pip only warns of an extra that does not exist."""
    [extras] = re.findall(r"^ARG EXTRAS=(.*)", read("Dockerfile"), re.M)
    assert f"| `EXTRAS` | `{extras}` |" in read(GUIDE)
    [in_guide] = re.findall(r"\[(.*)\]", guide_command("/opt/mcp-codemode/bin/pip"))
    project = tomllib.loads(read("pyproject.toml"))["project"]
    assert {*extras.split(","), *in_guide.split(",")} <= set(project["optional-dependencies"])
