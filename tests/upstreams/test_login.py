"""Logins with a client that was registered beforehand, through the command line."""

import asyncio
import base64
import hashlib
import json
import socket
import sys

import pytest

from mcp_codemode.upstreams.login_storage import token_folder
from tests.lab import body, cli
from tests.support import free_port, until
from tests.upstreams.mcp.servers.web import Web
from tests.upstreams.openapi.support import gateway, recorder, reply, single

pytestmark = pytest.mark.usefixtures("browser")

SECRET = "the-clients-own-secret"
BASIC = "Basic " + base64.b64encode(f"app:{SECRET}".encode()).decode()


async def login(config, name="crm"):
    return await asyncio.to_thread(cli, "login", name, "--config", config)


async def test_a_registered_client_logs_in_refreshes_and_survives_a_restart(lab, state_dir):
    port = free_port()
    with Web(oauth=True) as web:
        web.client = BASIC
        secret = f'${{exec:"{sys.executable}" -S -c "print(\'{SECRET}\')"}}'
        oauth = {"clientId": "app", "clientSecret": secret, "scopes": ["read", "write"], "callbackPort": port}
        servers = {"crm": {"url": web.url, "oauth": oauth}}
        assert (await login(lab.config(servers))).stdout == "Logged in to crm.\n"
        for _ in range(2):
            async with lab.gateway(servers) as running:
                assert body((await running.execute("await tools.crm.echo()")).text) == "{}"
                web.tokens.clear()
                assert body((await running.execute("await tools.crm.note()")).text) == "{}"
    [asked] = web.authorizations
    assert (asked["client_id"], asked["scope"]) == ("app", "read write")
    assert asked["redirect_uri"] == f"http://localhost:{port}/callback"
    assert [grant["grant_type"] for grant in web.grants] == ["authorization_code", "refresh_token", "refresh_token"]
    assert not any(SECRET.encode() in path.read_bytes() for path in state_dir.rglob("*") if path.is_file())


@pytest.mark.parametrize("is_first_format", [True, False])
async def test_a_login_from_before_client_ids_were_read_keeps_working(lab, state_dir, is_first_format):
    with Web(oauth=True) as web:
        assert (await login(lab.config({"crm": {"url": web.url}}))).returncode == 0
        if is_first_format:
            [note] = state_dir.glob("oauth/*/client.json")
            note.unlink()
        web.tokens.clear()  # So that it has to be refreshed, as the client that it was made for.
        async with lab.gateway({"crm": {"url": web.url, "oauth": {"clientId": "app"}}}) as running:
            result = await running.execute("await tools.crm.echo()")
    assert (result.ok, "needs a login" in result.text) == (is_first_format, not is_first_format)


async def test_without_registration_login_says_what_to_ask_for(lab):
    with Web(oauth=True) as web:
        web.client = BASIC
        done = await login(lab.config({"crm": {"url": web.url}}))
    assert done.returncode == 1
    for part in (f"{web.origin} does not let", "redirect URI http://localhost:3118/callback", '"${keyring:crm}"'):
        assert part in done.stderr


async def test_a_wrong_secret_and_a_busy_port_are_named(lab):
    with Web(oauth=True) as web, socket.create_server(("127.0.0.1", 0)) as busy:
        web.client = BASIC
        for port, advice in ((free_port(), 'Check "clientId"'), (busy.getsockname()[1], 'give it as "callbackPort"')):
            oauth = {"clientId": "app", "clientSecret": "wrong", "callbackPort": port}
            assert advice in (await login(lab.config({"crm": {"url": web.url, "oauth": oauth}}))).stderr


@pytest.mark.parametrize("is_supported", [True, False])
async def test_a_metadata_document_is_the_client_id_where_the_server_reads_them(lab, is_supported):
    document = "https://app.invalid/client.json"
    with Web(oauth=True) as web:
        web.metadata = {"client_id_metadata_document_supported": is_supported}
        oauth = {"clientId": document, "callbackPort": free_port()}
        assert (await login(lab.config({"crm": {"url": web.url, "oauth": oauth}}))).returncode == 0
    assert web.authorizations[0]["client_id"] == (document if is_supported else "client")


@pytest.mark.slow
@pytest.mark.parametrize("is_swagger", [False, True])
async def test_an_api_logs_in_with_its_specs_authorization_code_flow(tmp_path, is_swagger):
    with Web(oauth=True) as web, recorder() as server:
        web.client, web.callback = BASIC, {"iss": f"{web.origin}/realms/staff"}
        flow = {"authorizationUrl": f"{web.origin}/authorization", "tokenUrl": f"{web.origin}/token"}
        spec = single(security=[{"user": ["read"]}])
        if is_swagger:
            spec |= {"openapi": "2.0", "securityDefinitions": {"user": {"type": "oauth2", "flow": "accessCode"} | flow}}
        else:
            spec["components"]["securitySchemes"] = {"user": {"type": "oauth2", "flows": {"authorizationCode": flow}}}
        (tmp_path / "spec.json").write_text(json.dumps(spec))

        def echo_token(seen):
            token = seen.headers["Authorization"].removeprefix("Bearer ")
            return reply(token) if token in web.tokens else reply(status=401)

        server.routes["/x"] = echo_token
        entry = {"spec": "spec.json", "baseUrl": server.url}
        (config := tmp_path / "config.json").write_text(json.dumps({"openapi": {"crm": entry}}))
        assert "Ask its owner for an OAuth client" in (await login(config)).stderr
        entry["oauth"] = {"clientId": "app", "clientSecret": SECRET, "callbackPort": free_port()}
        config.write_text(json.dumps({"openapi": {"crm": entry}}))
        async with gateway(tmp_path, crm=entry) as running:
            assert "needs a login: run `mcp-codemode login crm`" in (await running.execute("await tools.crm.op()")).text
            upstream = running._runtime.upstreams.find("crm").upstream
            assert upstream.status.state == "needs login"
            assert (await login(config)).stdout == "Logged in to crm.\n"
            await until(lambda: upstream.status.state == "ready")
            web.tokens.clear()
            assert body((await running.execute("await tools.crm.op()")).text) == "[masked:secret]"
    [asked] = web.authorizations
    assert (asked["scope"], "resource" in asked) == ("read", False)
    assert [grant["grant_type"] for grant in web.grants] == ["authorization_code", "refresh_token"]


def test_the_token_folders_are_those_of_earlier_releases():
    url = "https://crm.invalid/mcp"
    assert token_folder(url, None).name == hashlib.sha256(url.encode()).hexdigest()[:32]
    assert token_folder(url, "app").name == hashlib.sha256(f"{url}\0app".encode()).hexdigest()[:32]
