"""Every route of the team's console, visited as each role and as another person."""

import asyncio
import re

import pytest

from mcp_codemode.console.app import PAGES
from mcp_codemode.console.team.app import TEAM_PAGES
from tests.lab import cli, execute, run_id
from tests.team.deployment import GROUPS, Deployment
from tests.team.servers import Services, logged, stdio_entry

ROLES = {"owner": "ann", "colleague": "bob", "approver": "lea", "admin": "oli", "program": "ci", "stranger": None}
SECRET = "anns-secret-2v6n8c"
PRIVATE = "ANNS-PRIVATE-DATA"
SCRIPT = f"""# {PRIVATE}
await tools.crm.remember(text="{PRIVATE}")
attach("{PRIVATE}", "notes.txt")
await tools.crm.whoami()"""

EVERYONE = dict.fromkeys(ROLES, 200)
OWN = {"owner": 200, "admin": 200, "other": 404}
ADMIN = {"admin": 200, "other": 403}
# For each route: the address to visit, the form to post, and the status that each role gets.
VISITS = {
    "/": ("", None, EVERYONE),
    "/savings": ("savings", None, EVERYONE),
    "/runs/{run}": ("runs/{run}", None, OWN),
    "/runs/{run}/stop": ("runs/{run}/stop", {}, {"owner": 303, "admin": 303, "other": 404}),
    "/runs/{run}/parts/{name}": ("runs/{run}/parts/script.py", None, OWN),
    "/runs/{run}/files/{number:int}": ("runs/{run}/files/0", None, OWN),
    "/runs/{run}/calls/{number:int}": ("runs/{run}/calls/2", None, OWN),
    "/runs/{run}/calls/{number:int}/{name}": ("runs/{run}/calls/1/arguments.json", None, OWN),
    "/approvals": ("approvals", None, EVERYONE),
    "/approvals/{question}": ("approvals/{question}", {"answer": "always"}, {"other": 303}),
    "/take-back": ("take-back", {"key": "none"}, {"other": 303}),
    "/watch": ("watch", {"state": ""}, EVERYONE),
    "/servers": ("servers?q=who", None, ADMIN),
    "/servers/{pid:int}": ("servers/{pid}?server=crm", None, ADMIN),
    "/accounts": ("accounts?for={ann}", None, {"owner": 200, "other": 403}),
    "/accounts/secret": ("accounts/secret", {"server": "crm", "name": "OTHER", "value": "abcdefgh"}, {"other": 404}),
    "/accounts/log-in": ("accounts/log-in", {"server": "tracker"}, EVERYONE),
    "/accounts/log-out": ("accounts/log-out", {"server": "tracker"}, {"other": 303}),
    "/callback/{server:path}": ("callback/tracker?code=a&state=b", None, {"other": 409}),
    "/people": ("people", None, ADMIN),
    "/people/remove": ("people/remove", {"person": "{ann}"}, ADMIN),
    "/people/restore": ("people/restore", {"person": "{ann}"}, {"admin": 303, "other": 403}),
    "/sign-out": ("sign-out", {}, {"other": 303}),
}


@pytest.fixture(scope="module")
async def team(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("team")) as team, Services({}) as services:
        team.servers = {
            "crm": stdio_entry(team.folder / "log", env={"TOKEN": "${caller:TOKEN}"}),
            "tracker": {"url": services.oauth_url},
        }
        team.start(team.servers)
        async with team.visitor("ann") as ann, team.host("ann") as host:
            await ann.store("crm", "TOKEN", SECRET)
            team.run = run_id(await execute(host, SCRIPT))
        yield team


def test_the_table_has_every_route():
    assert list(VISITS) == [route.path for route in (*PAGES, *TEAM_PAGES)]


@pytest.mark.parametrize("role", ROLES)
async def test_every_route_checks_who_is_asking(team, role):
    names = {"run": team.run, "question": "none", "pid": team.process.pid, "ann": team.person_id("ann")}
    async with team.visitor(ROLES[role]) as visitor:
        for route, (address, form, statuses) in VISITS.items():
            address = address.format(**names)
            if form is None:
                response = await visitor.get(address)
            else:
                form = {name: value.format(**names) for name, value in form.items()}
                forged = await visitor.post(address, data=form, headers={"origin": "https://evil.example"})
                assert forged.status_code == 403, route
                response = await visitor.post(address, data=form)

            expected = statuses.get(role, statuses.get("other"))
            if role == "stranger":
                expected = 303 if form is None else 401
            assert response.status_code == expected, route
            assert "default-src 'none'" in response.headers["content-security-policy"], route
            assert response.headers["cache-control"] == "no-store", route
            assert SECRET not in response.text, route
            if role not in ("owner", "admin"):
                assert PRIVATE not in response.text, route
                assert "crm.remember" not in response.text, route
        assert (await visitor.get("")).status_code == 303  # The last route has signed them out.


async def test_a_waiting_question_is_its_callers_and_the_admins_alone(team):
    async with team.host("ann") as host, team.visitor("ann") as ann:
        run = asyncio.create_task(execute(host, "await tools.crm.delete_record(id=7)", fails=True))
        question = await ann.next_question()
        seen = {}
        for role in ("colleague", "approver", "program", "admin"):
            async with team.visitor(ROLES[role]) as visitor:
                waiting = (await visitor.post("watch", data={"state": ""})).json()["waiting"]
                seen[role] = (len(await visitor.questions()), waiting)
                if role != "admin":
                    assert "late" in (await visitor.answer(question, "once")).headers["location"]
        assert seen == {"colleague": (0, 0), "approver": (0, 0), "program": (0, 0), "admin": (1, 1)}
        await ann.answer(question, "no")
        await run
    assert logged(team.folder / "log", "delete") == []


async def test_an_admin_does_not_see_the_runs_of_the_gateways_own_user(team, monkeypatch):
    monkeypatch.setenv("MCP_CODEMODE_STATE_DIR", str(team.state))
    done = await asyncio.to_thread(cli, "run", "--config", team.path, "-c", "'OPERATORS-OWN'")
    run = run_id(done.stdout + done.stderr)
    async with team.visitor("oli") as admin:
        assert "OPERATORS-OWN" not in await admin.page("")
        assert (await admin.get(f"runs/{run}")).status_code == 404


async def test_a_sign_in_is_finished_only_by_the_browser_that_began_it_and_stays_on_the_console(team):
    async with team.visitor() as first, team.visitor() as second:
        at_issuer = (await first.get("sign-in", params={"next": "//evil.example/x"})).headers["location"]
        callback = await asyncio.to_thread(team.issuer.authorize, at_issuer, "ann")
        assert (await second.get(callback)).status_code == 400
        response = await first.get(callback)
        assert response.headers["location"] == "/console/"
        assert re.search(r"codemode-session=\S+ HttpOnly;.*SameSite=lax", response.headers["set-cookie"])
    async with team.visitor("nobody") as outsider:
        assert outsider.signed_in.status_code == 403


async def test_a_reload_takes_roles_and_tokens_from_open_sessions(team, monkeypatch):
    monkeypatch.setenv("MCP_CODEMODE_STATE_DIR", str(team.state))
    async with team.visitor("oli") as admin, team.visitor("lea") as approver, team.visitor("ci") as program:
        groups = {"eng": GROUPS["eng"], "ops": {}}
        team.write_config(team.servers, http={"groups": groups, "callers": {"ci": {"token": "another-long-token"}}})
        assert (await asyncio.to_thread(cli, "reload")).returncode == 0
        statuses = [(await admin.get("people")).status_code, (await approver.get("")).status_code]
        assert [*statuses, (await program.get("")).status_code] == [403, 403, 303]
    assert (await team.value("ann", "await tools.crm.recall()"))["texts"] == [PRIVATE]
