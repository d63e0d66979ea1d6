"""A host's sign-in: what the gateway publishes, which tokens it takes, and what an issuer's changes do."""

import base64
import hashlib
import hmac
import json
import time

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.lab import execute, http_client
from tests.support import until
from tests.team.deployment import GROUPS, Deployment, post, value_of
from tests.team.issuer import Issuer
from tests.team.servers import stdio_entry

MORE_GROUPS = {
    "readers": {"policy": {"allow": ["crm.whoami"]}},
    "writers": {"policy": {"allow": ["crm.remember", "crm.recall"], "deny": ["crm.whoami"]}},
    "recallers": {"policy": {"allow": ["crm.recall", "crm.sleep"]}},
}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("team")) as team:
        servers = {"crm": stdio_entry(team.folder / "log", shared=True)}
        team.start(servers, http={"groups": GROUPS | MORE_GROUPS}, policy={"deny": ["crm.sleep"]})
        yield team


async def test_the_sdks_client_finds_the_issuer_and_signs_in(team):
    auth = team.issuer.sdk_auth("ann", team.url)
    async with (
        httpx2.AsyncClient(auth=auth, timeout=60) as http,
        Client(streamable_http_client(team.url, http_client=http)) as host,
    ):
        await execute(host, "await tools.crm.recall()")
    assert team.audited("crm.recall")[-1]["caller"] == team.caller("ann")


def test_the_challenge_leads_to_the_metadata(team):
    address = f"{team.origin}/.well-known/oauth-protected-resource/mcp"
    assert post(team.url, None).headers["www-authenticate"] == f'Bearer resource_metadata="{address}"'
    assert httpx2.get(address).json() == {
        "resource": team.url,
        "authorization_servers": [team.issuer.url],
        "bearer_methods_supported": ["header"],
    }


@pytest.mark.parametrize(
    ("claims", "status"),
    [
        ({}, 200),
        ({"aud": "https://other.example/mcp"}, 401),
        ({"aud": None}, 401),
        ({"iss": "https://other.example"}, 401),
        ({"exp": -2}, 401),
        ({"exp": None}, 401),
        ({"nbf": 600}, 401),
        ({"sub": None}, 401),
        ({"sub": "ann\nbob"}, 401),
        ({"groups": ["sales"]}, 403),
        ({"groups": []}, 403),
        ({"groups": "eng"}, 200),
    ],
)
def test_each_claim_is_checked(team, claims, status):
    claims = {name: int(time.time()) + value if isinstance(value, int) else value for name, value in claims.items()}
    assert team.status(team.token("ann", **claims)) == status


def test_a_token_that_the_issuer_did_not_sign_is_refused(team):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    header, claims, signature = team.token("ann").split(".")
    unsigned = f"{encoded(json.dumps({'alg': 'none'}).encode())}.{claims}."
    symmetric = f"{encoded(json.dumps({'alg': 'HS256'}).encode())}.{claims}"
    symmetric += "." + encoded(hmac.digest(b"", symmetric.encode(), hashlib.sha256))
    swapped = f"{header}.{team.token('oli').split('.')[1]}.{signature}"
    assert [team.status(token) for token in (unsigned, symmetric, swapped, "a.b.c", "x" * 5000)] == [401] * 5


def test_a_token_whose_groups_were_left_out_says_why(team):
    response = post(team.url, team.token("nobody", _claim_names={"groups": "src1"}))
    assert (response.status_code, "too many groups" in response.json()["error"]["message"]) == (403, True)


@pytest.mark.parametrize(
    ("groups", "tools"),
    [
        (["eng"], ["delete_record", "recall", "remember", "whoami"]),
        (["eng", "interns"], ["recall", "whoami"]),
        (["readers", "recallers"], ["recall", "whoami"]),
        (["readers", "writers"], ["recall", "remember"]),
    ],
)
async def test_allow_lists_unite_and_the_other_rules_add_up(team, groups, tools):
    async with http_client(team.url, team.token("ann", groups=groups)) as host:
        assert sorted(value_of(await execute(host, "dir(tools.crm)"))) == tools


async def test_a_wider_token_of_the_same_person_does_not_widen_a_narrow_one(team):
    async with http_client(team.url, team.token("bob", groups=["interns"])) as narrow, team.host("bob") as wide:
        await execute(wide, "await tools.crm.remember(text='a')")
        assert "denies" in await execute(narrow, "await tools.crm.remember(text='b')", fails=True)


async def test_keys_rotate_and_an_absent_issuer_changes_nothing_for_cached_keys(tmp_path):
    with Deployment(tmp_path) as team, Issuer() as stranger:
        team.start({})
        first = team.token("ann")
        assert team.status(first) == 200
        team.issuer.rotate_key(keep_old=False)
        second = team.token("ann")
        assert [team.status(second), team.status(first)] == [200, 401]

        forged = stranger.token("ann", team.url, groups=["ops"], iss=team.issuer.url)
        fetches = team.issuer.key_fetches
        assert {team.status(forged) for _ in range(20)} == {401}
        assert team.issuer.key_fetches - fetches < 10

        team.issuer.stop()
        await until(lambda: team.status(forged) == 503)
        assert [team.status(second), team.status(team.token("bob")), team.status(team.token("ci"))] == [200] * 3


async def test_a_gateway_that_starts_without_its_issuer_admits_only_programs_until_it_is_back(tmp_path):
    with Deployment(tmp_path) as team:
        token = team.token("ann", scope="mcp")
        team.issuer.stop()
        team.start({}, http={"oidc": {"issuer": team.issuer.url, "scopes": ["mcp"]}})
        assert [team.status(token), team.status(team.token("ci"))] == [503, 200]
        team.issuer.start()
        await until(lambda: team.status(token) == 200)

        refused = post(team.url, team.token("ann", scope="other"))
        assert refused.status_code == 403
        assert 'error="insufficient_scope"' in refused.headers["www-authenticate"]
        assert 'scope="mcp"' in refused.headers["www-authenticate"]
