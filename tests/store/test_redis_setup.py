"""Which Redis servers and URLs are accepted, what `doctor` says of them, and `History.check`."""

import json
import re
import subprocess
from contextlib import contextmanager

import pytest

from mcp_codemode.common.errors import ConfigError, StoreError
from mcp_codemode.config.models import Settings
from mcp_codemode.runs.history import History
from mcp_codemode.store import database, redis_url
from tests.lab import COMMAND, cli, execute, stdio_client
from tests.ledger.world import locked
from tests.redis_server import RESTRICTED_USER, Proxy, RedisServer, as_restricted_user
from tests.support import accepts, free_port, program, until


async def ask(url, question):
    history = History(Settings(store=url))
    try:
        return await question(history)
    finally:
        await history.close()


def health(history):
    return history.lineages.store.health()


@contextmanager
def claiming_version(server, version):
    """A URL at which a Redis gives this version in HELLO and INFO."""
    real = server.client.info()["redis_version"]
    padded = version.ljust(len(real), "0")  # The protocol gives each text's length.
    with Proxy(server.port, lambda reply: reply.replace(real.encode(), padded.encode())) as proxy:
        yield proxy.url


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]
    with RedisServer(tmp_path_factory.mktemp("cluster"), *options, *RESTRICTED_USER) as server:
        yield server


@pytest.mark.parametrize("command", [["serve"], ["serve", "--http", "--port", "0"], ["run", "-c", "lab.write(1)"]])
def test_a_redis_cluster_is_refused_at_start(lab, cluster, command):
    config = lab.config(store=as_restricted_user(cluster.url))
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *command, "--config", config], **pipes) as process:
        status = process.wait(60)  # Its input stays open, as a host's would.
        errors = process.stderr.read()
    assert status == 2 and "is in cluster mode" in errors
    assert "Traceback" not in errors and "Serving" not in errors and lab.items() == []


async def test_a_redis_cluster_is_refused_with_a_database_number_too(cluster):
    with pytest.raises(ConfigError, match="not allowed in cluster mode"):
        await ask(cluster.url.replace("/0", "/1"), History.require_supported)


async def test_a_redis_that_refuses_the_login_or_a_needed_command_is_refused(lab, tmp_path):
    with RedisServer(tmp_path, *RESTRICTED_USER) as server:
        wrong_url = server.url.replace("//", "//app:wrong-password@")
        done = cli("run", "--config", lab.config(store=wrong_url), "-c", "lab.write(1)")
        assert done.returncode == 2 and "Redis refuses the login" in done.stderr and "wrong-password" not in done.stderr
        async with lab.gateway(store=wrong_url) as gateway:
            for _ in range(2):
                with pytest.raises(ConfigError, match="Redis refuses the login"):
                    await gateway.execute("lab.write(1)")
        assert lab.items() == []

        url = as_restricted_user(server.url)
        server.client.execute_command("ACL", "SETUSER", "app", "-scan", "-wait")
        await ask(url, History.require_supported)
        for rules, cause in [(["-evalsha"], "EVALSHA, which"), (["+evalsha", "resetkeys", "~other:*"], "SET, GET")]:
            server.client.execute_command("ACL", "SETUSER", "app", *rules)
            with pytest.raises(ConfigError, match=f"may not call {cause}"):
                await ask(url, History.require_supported)
        server.client.config_set("requirepass", "a-password-0123")
        with pytest.raises(ConfigError, match="Redis refuses the login"):
            await ask(server.url, History.require_supported)
    async with lab.gateway(store=server.url) as gateway:
        assert (await gateway.execute("lab.write(1)")).ok


async def test_a_redis_sentinel_is_refused(tmp_path):
    port = free_port()
    (tmp_path / "sentinel.conf").write_text(f"bind 127.0.0.1\nport {port}\n")
    command = [program("redis-server"), tmp_path / "sentinel.conf", "--sentinel"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as sentinel:
        try:
            await until(lambda: accepts(port))
            for number in (0, 1):
                with pytest.raises(ConfigError, match="Sentinel"):
                    await ask(f"redis://127.0.0.1:{port}/{number}", History.require_supported)
        finally:
            sentinel.kill()


async def test_an_old_redis_is_refused(tmp_path):
    with RedisServer(tmp_path, *RESTRICTED_USER) as server:
        with claiming_version(server, "6.0.9") as url, pytest.raises(ConfigError, match=r"6\.0\.90* is too old"):
            await ask(url, History.require_supported)
        with claiming_version(server, "7.0.9") as url:
            await ask(url, History.require_supported)
            with pytest.raises(ConfigError, match=r"Grant the user \+info"):
                await ask(as_restricted_user(url), History.require_supported)


async def test_stdio_serves_while_redis_has_yet_to_answer(lab, redis_server):
    with Proxy(redis_server.port) as proxy:
        proxy.silent_ports.add(redis_server.port)
        async with stdio_client(lab.config(store=f"{proxy.url}?socket_timeout=3600")) as client:
            assert client.server_info


async def test_a_redis_that_is_down_at_start_is_used_once_it_is_up(lab, redis_server):
    redis_server.kill()
    async with stdio_client(lab.config(store=redis_server.url)) as client:
        assert "not recorded" in await execute(client, "tools.lab.write(1)")
        redis_server.start()
        assert "not recorded" not in await execute(client, "tools.lab.write(2)")


async def test_options_of_a_redis_url_that_work(redis_server):
    for options in ("ssl=false", "ssl=False&protocol=3&client_name=gateway&socket_timeout=9"):
        await ask(f"{redis_server.url}?{options}", History.check)
    assert redis_url.pool_options("redis://host?ssl=true") == redis_url.pool_options("rediss://host")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:hunter2@host?decode_responses=true", "'decode_responses' is not supported"),
        ("redis://:hunter2@host?ssl=hunter2", "ssl must be true or false"),
        ("rediss://:hunter2@host?ssl=false", "ssl contradicts rediss://"),
        ("redis://:hunter2@host?ssl_cert_reqs=none", "ssl_cert_reqs needs TLS"),
        ("rediss://:hunter2@host?ssl_verify=no", "ssl_verify"),
        ("redis://:hunter2@host?socket_timeout=hunter2", "Invalid value for 'socket_timeout'"),
        ("redis://:hunter2@host?socket_timeout=0", "socket_timeout must be more than 0"),
        ("redis://:1?hunter2=x@host", "percent-encoded"),
        ("redis://:hunter2/x@host", "percent-encoded"),
    ],
)
def test_options_of_a_redis_url_that_do_not(url, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)) as caught:
        History(Settings(store=url))
    assert "hunter2" not in str(caught.value)


async def test_the_health_of_redis_has_its_version_persistence_eviction_and_rights(tmp_path):
    with RedisServer(
        tmp_path, *RESTRICTED_USER, "--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru"
    ) as server:
        version = server.client.info()["redis_version"]
        full = await ask(server.url, health)
        blind = await ask(as_restricted_user(server.url), health)
        server.client.execute_command("ACL", "SETUSER", "app", "-scan", "-hset", "-wait")
        lacking = await ask(as_restricted_user(server.url), health)
    assert full.ok and full.detail.startswith(f"Redis {version}; append-only file off; eviction policy volatile-lru; ")
    assert "appendonly yes" in full.warnings[0] and "maxmemory-policy noeviction" in full.warnings[1]
    assert blind.ok and blind.detail.startswith(f"Redis {version}; persistence and eviction not checked; ")
    assert ["may not call INFO" in warning for warning in blind.warnings] == [True]
    assert not lacking.ok and "may not call HSET, SCAN, which" in lacking.detail
    assert "may not call WAIT" in lacking.warnings[1]


@pytest.mark.slow
def test_doctor_fails_for_a_redis_that_cannot_work(lab, cluster):
    result = cli("doctor", "--json", "--config", lab.config(store=cluster.url))
    store = json.loads(result.stdout)["store"]
    assert (result.returncode, store["ok"]) == (1, False) and "cluster mode" in store["detail"]


async def test_check_fails_while_redis_takes_no_writes(redis_server):
    faults = {"maxmemory": (1, "maxmemory"), "min-replicas-to-write": (1, "NOREPLICAS")}
    history = History(Settings(store=redis_server.url))
    await history.check()
    for setting, (value, cause) in faults.items():
        redis_server.client.config_set(setting, value)
        with pytest.raises(StoreError, match=cause):
            await history.check()
        redis_server.client.config_set(setting, 0)
        await history.check()
    redis_server.client.replicaof("127.0.0.1", free_port())
    with pytest.raises(StoreError, match="read only"):
        await history.check()
    await history.close()


@pytest.mark.parametrize("file", ["ledger.sqlite3", "runs.sqlite3"])
async def test_check_fails_while_a_sqlite_file_is_locked(state_dir, monkeypatch, file):
    monkeypatch.setattr(database, "LOCK_SECONDS", 0.01)
    history = History(Settings())
    await history.check()
    with locked(state_dir / file), pytest.raises(StoreError, match="locked"):
        await history.check()
    await history.check()
    await history.close()
