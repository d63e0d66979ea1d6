import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.lab import COMMAND, cli
from tests.support import gone, until

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def send(process, **message):
    process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
    process.stdin.flush()


def start(config, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([*COMMAND, "serve", "--config", config], **pipes, **options)
    send(process, id=1, method="initialize", params=HELLO)
    assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "mcp-codemode"
    send(process, method="notifications/initialized")
    return process


@pytest.mark.parametrize("ending", ["eof", "SIGTERM", "SIGINT", "SIGKILL"])
async def test_no_child_outlives_the_gateway(lab, ending):
    if ending != "eof" and os.name == "nt":
        pytest.skip("Windows has no signals")
    server = lab.server()
    launcher = ["-c", "import subprocess, sys; subprocess.run(sys.argv[1:])", server["command"], *server["args"]]
    with start(lab.config({"lab": {**server, "args": launcher}})) as process:
        code = "tools.lab.write(1)\nwhile True: pass"
        send(process, id=2, method="tools/call", params={"name": "execute_code", "arguments": {"code": code}})
        await until(lab.items, 90)
        children = psutil.Process(process.pid).children(recursive=True)
        if ending == "eof":
            process.stdin.close()
        else:
            process.send_signal(getattr(signal, ending))
        assert process.wait(30) == (-9 if ending == "SIGKILL" else 0)
        await until(lambda: all(map(gone, children)))
        assert len(children) >= 3
        assert process.stderr.read() == b""
        assert all(json.loads(line)["jsonrpc"] == "2.0" for line in process.stdout)
    [run] = json.loads(cli("runs", "--json").stdout)
    assert run["status"] == ("interrupted" if ending == "SIGKILL" else "cancelled")


def test_the_handshake_and_the_listing_wait_for_no_upstream_and_survive_noise(lab):
    silent = {"command": sys.executable, "args": ["-c", "import time; time.sleep(600)"]}
    with start(lab.config({"silent": silent})) as process:
        process.stdin.write(b"\n\xff not json\n")
        send(process, id=2, method="tools/list")
        reply = next(reply for reply in map(json.loads, process.stdout) if reply.get("id") == 2)
        assert "silent" in reply["result"]["tools"][0]["description"]
