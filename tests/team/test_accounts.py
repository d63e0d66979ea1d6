"""Each person's own secrets and logins, from the link in an error to the call that carries them."""

import mcp_types as types
import pytest

from mcp_codemode.common.secrets import MASK
from tests.lab import ERAS, execute, run_id
from tests.team.deployment import Deployment, link_in, value_of
from tests.team.servers import Services, sha256, stdio_entry

TOKENS = {"ann-secret-4h7j2k9m": "ann-at-crm", "bob-secret-8w3e5r1t": "bob-at-crm", "lea-secret-6y2u8i4o": "lea-at-crm"}
ANNS, BOBS, LEAS = TOKENS


def start(team, services, **http):
    servers = {
        "crm": {"url": services.token_url, "headers": {"Authorization": "Bearer ${caller:CRM_TOKEN}"}},
        "keyed": {"url": services.token_url, "headers": {"X-Api-Key": "${caller:CRM_TOKEN}"}},
        "tracker": {"url": services.oauth_url},
        "local": stdio_entry(team.folder / "log", env={"TOKEN": "${caller:LOCAL_TOKEN}"}),
        "notes": stdio_entry(team.folder / "notes", shared=True),
    }
    apis = {
        "billing": {"spec": services.key_spec, "auth": {"key": "${caller:CRM_TOKEN}"}},
        "files": {"spec": services.code_spec, "oauth": services.code_client},
    }
    team.start(servers, apis, http)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with (
        Deployment(tmp_path_factory.mktemp("team")) as team,
        Services(dict(TOKENS), [f"{team.origin}/console/callback/files"]) as services,
    ):
        team.services = services
        start(team, services)
        yield team


def calls(team):
    return [arrival for arrival in team.services.arrivals if arrival.action in ("whoami", "delete_record")]


async def test_a_call_without_its_secret_is_not_sent_and_resumes_once_that_is_entered(team):
    code = "[(await tools.crm.whoami())['who'], (await tools.billing.whoami())['who']]"
    async with team.host("ann") as host, team.visitor("ann") as ann, team.visitor("bob") as bob:
        sent = len(calls(team))
        failed = await execute(host, code, fails=True)
        assert "Not sent" in failed
        assert len(calls(team)) == sent
        assert (await bob.get(link_in(failed))).status_code == 403
        assert "CRM_TOKEN" in await ann.page(link_in(failed))

        await ann.store("crm", "CRM_TOKEN", f"  {ANNS} ")
        await bob.store("crm", "CRM_TOKEN", BOBS)
        assert value_of(await execute(host, "", resume=run_id(failed))) == ["ann-at-crm"] * 2
        assert await team.value("bob", code) == ["bob-at-crm"] * 2
        assert await team.value("ann", "[name for name in dir(tools.crm) if 'private' in name]") == [
            "private_ann_at_crm"
        ]
        assert await team.value("ann", "[(await tools.crm.whoami())['credential']]") == [MASK]

        assert ANNS not in await ann.page("accounts")
        stored = b"".join(path.read_bytes() for path in team.state.rglob("*") if path.is_file())
        assert ANNS.encode() not in stored

        await ann.post("accounts/secret", data={"server": "crm", "name": "CRM_TOKEN", "delete": "1"})
        assert link_in(await team.error("ann", "await tools.crm.whoami()"))
        assert link_in(await team.error("ann", "await tools.billing.whoami()"))


@pytest.mark.parametrize("era", ERAS)
async def test_a_host_that_can_open_links_is_asked_once_for_a_run(team, era):
    asked = []

    async def open_link(_, question):
        asked.append(question.url)
        return types.ElicitResult(action="accept")

    async with team.host("oli", mode=era, elicitation_callback=open_link) as host:
        failed = await execute(host, "await asyncio.gather(*[tools.local.whoami() for _ in range(5)])", fails=True)
    assert asked == [link_in(failed)]


@pytest.mark.parametrize("server", ["tracker", "files"])
async def test_each_person_logs_in_with_their_own_account(team, server):
    code = f"await tools.{server}.whoami()"
    async with team.visitor("ann") as ann, team.visitor("bob") as bob:
        assert link_in(await team.error("ann", code)).endswith(f"server={server}")
        # Ann sends Bob the login that she began, so that his account would become hers.
        callback = await ann.begin_login(server, team.services.issuer, "bob-there")
        assert (await bob.get(callback)).status_code == 409
        assert link_in(await team.error("ann", code))

        await ann.log_in(server, team.services.issuer, "ann-there")
        assert link_in(await team.error("bob", code))
        await bob.log_in(server, team.services.issuer, "bob-there")
        answers = [await team.value(name, code) for name in ("ann", "bob")]
        assert [(each["who"], each["credential"]) for each in answers] == [("ann-there", MASK), ("bob-there", MASK)]

        token = calls(team)[-1].credential
        assert not any(token.encode() in path.read_bytes() for path in team.state.rglob("*") if path.is_file())
        await ann.post("accounts/log-out", data={"server": server})
        assert link_in(await team.error("ann", code))
        assert (await team.value("bob", code))["who"] == "bob-there"


async def test_a_secret_is_never_expanded_and_a_new_one_starts_a_new_process(team):
    async with team.visitor("lea") as lea:
        for secret in ("~/${HOME} $(id) `id`;x", "${caller:CRM_TOKEN}"):
            await lea.store("local", "LOCAL_TOKEN", secret)
            assert (await team.value("lea", "await tools.local.whoami()"))["sha256"] == sha256(secret)
        for secret in ("abc", "two\r\nlines", "x" * 9000):
            form = {"server": "local", "name": "LOCAL_TOKEN", "value": secret}
            assert (await lea.post("accounts/secret", data=form)).status_code == 400


async def test_a_secret_that_the_server_refuses_leads_to_the_page_too(team):
    async with team.visitor("lea") as lea:
        await lea.store("crm", "CRM_TOKEN", "a-mistyped-token")
    assert link_in(await team.error("lea", "await tools.crm.whoami()"))
    assert link_in(await team.error("lea", "await tools.billing.whoami()"))
    assert "can replace them" in await team.error("lea", "await tools.keyed.whoami()")


async def test_one_persons_secret_masks_nothing_of_anothers_and_hides_no_tool_from_the_audit_log(team):
    async with team.visitor("ian") as ian:
        await ian.store("local", "LOCAL_TOKEN", "whoami")
    assert await team.value("bob", "['whoami']") == ["whoami"]
    assert await team.value("ian", "['who' + 'ami']") == [MASK]
    await team.error("ian", "await tools.local.recall()\nawait call_tool('local', 'who' + 'ami', {})")
    assert [line for line in team.audited(f"local.{MASK}") if line["outcome"] == "ok"] == []


async def test_with_no_key_nothing_is_stored(tmp_path):
    with Deployment(tmp_path) as team, Services(dict(TOKENS)) as services:
        start(team, services, encryptionKey=None)
        async with team.visitor("ann") as ann:
            refusals = [
                await ann.post("accounts/secret", data={"server": "crm", "name": "CRM_TOKEN", "value": ANNS}),
                await ann.post("accounts/log-in", data={"server": "tracker"}),
            ]
        assert [(each.status_code, "encryptionKey" in each.text) for each in refusals] == [(409, True)] * 2
        assert link_in(await team.error("ann", "await tools.crm.whoami()"))
