import pytest

from mcp_codemode.common.errors import ConfigError
from mcp_codemode.config import parse_config
from mcp_codemode.config.caller_references import with_secrets

SECRET = "${caller:TOKEN}"
OIDC = {"issuer": "https://id.example.com"}
TEAM = {"publicUrl": "https://mcp.example.com", "oidc": OIDC, "groups": {"*": {}}}


@pytest.mark.parametrize(
    "entry",
    [
        {"command": SECRET},
        {"command": "server", "args": ["--token", SECRET]},
        {"command": "server", "cwd": SECRET},
        {"command": "server", "envFile": SECRET},
        {"command": "server", "env": {"TOKEN": "${file:${caller:TOKEN}}"}},
        {"command": "server", "env": {"TOKEN": "${exec:echo ${caller:TOKEN}}"}},
        {"command": "server", "env": {"DATABASE": f"postgres://me:{SECRET}@db/x"}},
        {"command": "server", "env": {"TOKEN": SECRET}, "shared": True},
        {"command": "server", "args": ["${callerDir}"], "shared": True},
        {"command": "${callerDir}/server"},
        {"command": "server", "env": {"TOKEN": "${caller:TOKEN:-default}"}},
        *(
            {"command": "server", "env": {name: SECRET}}
            for name in (
                "PATH",
                "LD_PRELOAD",
                "NODE_OPTIONS",
                "BASH_ENV",
                "PGHOST",
                "API_URL",
                "https_proxy",
                "KUBECONFIG",
                "OPENAI_API_BASE",
            )
        ),
        {"url": f"https://{SECRET}.example.com/mcp"},
        {"url": f"https://example.com/{SECRET}/mcp"},
        {"url": "https://example.com/mcp", "headers": {"Host": SECRET}},
        {"url": "https://example.com/mcp", "caFile": SECRET},
        {"spec": f"https://example.com/{SECRET}"},
        {"spec": "spec.json", "baseUrl": f"https://{SECRET}"},
        {"spec": "spec.json", "allowOrigins": [SECRET]},
    ],
)
def test_a_callers_secret_cannot_become_a_command_a_path_or_a_host(entry, tmp_path):
    with pytest.raises(ConfigError, match="caller"):
        parse_config({"openapi" if "spec" in entry else "mcpServers": {"env": entry}}, tmp_path)


def test_a_callers_secret_is_filled_in_as_text(tmp_path):
    servers = {
        "remote": {"url": f"https://example.com/mcp?key={SECRET}", "headers": {"X-Key": f"Key {SECRET}"}},
        "local": {"command": "server", "env": {"NODE_AUTH_TOKEN": SECRET}},
    }
    api = {"spec": "spec.json", "auth": {"basic": {"username": "me", "password": SECRET}}}
    config = parse_config({"mcpServers": servers, "openapi": {"api": api}}, tmp_path)
    remote, local, api = (with_secrets(server, {"TOKEN": "a&b#\\1"}) for server in config.servers.values())
    assert remote.url == "https://example.com/mcp?key=a%26b%23%5C1"
    assert [remote.headers["X-Key"], local.env["NODE_AUTH_TOKEN"]] == ["Key a&b#\\1", "a&b#\\1"]
    assert api.auth["basic"].password == "a&b#\\1"
    assert "X-Key" in with_secrets(config.servers["remote"], {"TOKEN": "a\r\nHost: b"}).problem
    assert (config.secrets, config.warnings) == (frozenset(), ())


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"oidc": {"issuer": "http://id.example.com"}}, "oidc.issuer"),
        ({"oidc": {"issuer": "https://id.example.com/.well-known/openid-configuration"}}, "oidc.issuer"),
        ({"oidc": OIDC | {"clientSecret": "abcdefgh"}}, "oidc.clientId"),
        ({"publicUrl": None}, "publicUrl"),
        ({"publicUrl": "http://mcp.example.com"}, "publicUrl"),
        ({"publicUrl": "https://mcp.example.com/mcp"}, "publicUrl"),
        ({"groups": {}}, "groups"),
        ({"encryptionKey": "short"}, "encryptionKey"),
        ({"notifyUrl": "hooks.example.com"}, "notifyUrl"),
        ({"callers": {"ci": {"token": "abc", "groups": ["nosuch"]}}}, "callers.ci.groups"),
        ({"callers": {"ci": {"token": SECRET}}}, "callers.ci.token"),
    ],
)
def test_a_wrong_team_setting_is_named(change, key, tmp_path):
    with pytest.raises(ConfigError, match=f"codemode.http.{key}:"):
        parse_config({"codemode": {"http": TEAM | change}}, tmp_path)


def test_a_teams_secrets_are_masked_and_its_address_is_an_origin(tmp_path):
    secrets = ["k" * 32, "https://hooks.example.com/T1/B2", "the-clients", "plain"]
    http = TEAM | {
        "publicUrl": "https://MCP.example.com:443/",
        "encryptionKey": secrets[0],
        "notifyUrl": secrets[1],
        "oidc": OIDC | {"clientId": "console", "clientSecret": secrets[2]},
        "callers": {"ci": {"token": "abc", "secrets": {"TOKEN": secrets[3]}}},
    }
    config = parse_config({"codemode": {"http": http}}, tmp_path)
    assert config.secrets == set(secrets)
    assert config.codemode.http.public_url == "https://mcp.example.com"


@pytest.mark.parametrize("value", ["../other", "http://host", "two words", "--flag", "C:\\data"])
def test_a_variable_that_is_not_named_as_a_credential_takes_only_a_plain_value(value, tmp_path):
    def problem(secret, **keys):
        config = parse_config({"mcpServers": {"s": {"command": "s", "env": {"TARGET": SECRET}, **keys}}}, tmp_path)
        return with_secrets(config.servers["s"], {"TOKEN": secret}).problem

    assert "TARGET" in problem(value)
    assert (problem("me@example.com"), problem(value, secrets=["TARGET"])) == (None, None)
