"""The team's guide, followed from top to bottom with its own config, and the team's pages in Chromium."""

import asyncio
import json
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack, asynccontextmanager

import psutil
import pytest
from playwright.async_api import expect

from mcp_codemode import load_config
from tests.console.driving import button, chromium, submit
from tests.manual import check_output, commands_with_outputs, texts
from tests.support import ROOT, accepts, free_port, missing, program, until
from tests.team.deployment import KEY, PROGRAM_TOKEN, Deployment, link_in
from tests.team.issuer import sign_in
from tests.team.servers import stdio_entry

GUIDE = "docs/guides/team.md"
PHONE = {"width": 360, "height": 740}
FORBIDDEN = "Failed to load resource: the server responded with a status of 403 (Forbidden)"


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@asynccontextmanager
async def new_page(browser, refusals=0):
    """A phone's browser. Chromium logs each CSP violation as an error, and also each page that has the status 403."""
    errors = []

    def note(message):
        # The SDK's callback page names no icon, and stops listening before Chromium asks for the default one.
        if message.type == "error" and not message.location["url"].endswith("/favicon.ico"):
            errors.append(message.text)

    async with await browser.new_context(viewport=PHONE) as context:
        context.on("console", note)
        context.on("weberror", lambda error: errors.append(str(error.error)))
        page = await context.new_page()
        page.errors = errors
        yield page
    assert errors == [FORBIDDEN] * refusals


async def check_page(page, heading):
    """The page has this heading, and nothing on it reaches past the side of the screen."""
    await expect(page.get_by_role("heading", level=1)).to_have_text(heading)
    clipped = await page.locator("a, button, input, .state, .tag").evaluate_all(
        "all => all.filter(each => each.getBoundingClientRect().right > innerWidth).map(each => each.outerHTML)"
    )
    assert clipped == []
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


class Reader(ExitStack):
    """Runs the guide's commands in a copy of examples/, in which only the three ports differ."""

    def __init__(self, folder):
        super().__init__()
        self.folder = shutil.copytree(ROOT / "examples", folder, ignore=shutil.ignore_patterns("state", "node_modules"))
        self.ports = {port: free_port() for port in ("8000", "9000", "9001")}
        self.console = self.with_ports("http://127.0.0.1:8000/console")
        for path in [folder / "configs/team.json", *folder.glob("team/*.js"), *folder.glob("team/*.py")]:
            path.write_text(self.with_ports(path.read_text()))
        packages = ROOT / "tests/node/node_modules"
        if not (packages / "oidc-provider").is_dir():
            missing("oidc-provider")
        (folder / "team/node_modules").symlink_to(packages)
        transcript = self.with_ports("".join(texts(GUIDE, "console")))
        self.commands = commands_with_outputs(transcript)

    def with_ports(self, text):
        return re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: str(self.ports[port[0]]), text)

    def start(self, command, **options):
        name, *arguments = shlex.split(command)
        process = self.enter_context(subprocess.Popen([program(name), *arguments], cwd=self.folder, **options))
        self.callback(process.terminate)
        return process

    async def start_servers(self):
        issuer, notes, gateway = re.findall(r"^(.*) &$", "".join(texts(GUIDE, "sh")), re.M)
        self.start(issuer)
        self.start(notes)
        self.gateway = psutil.Process(self.start(f"{gateway} --port {self.ports['8000']}").pid)
        await until(lambda: all(map(accepts, self.ports.values())), 60)

    async def next_command(self, page=None, login=None):
        """Run the guide's next command, sign in as `login` where its host says to, and check what it prints."""
        command, output = self.commands.pop(0)
        host = self.start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        if login:
            line = await asyncio.to_thread(host.stderr.readline)
            await page.goto(re.search(r"http://\S+", line)[0])
            await sign_in(page, login)
        printed, complaints = await asyncio.to_thread(host.communicate)
        check_output(output, printed or complaints)
        return printed

    def keys_in_use(self):
        servers = [child for child in self.gateway.children(recursive=True) if "notes.py" in " ".join(child.cmdline())]
        return sorted(server.environ()["NOTES_KEY"] for server in servers)


async def open_as(page, url, login):
    await page.goto(url)
    await sign_in(page, login)


async def sign_out(page):
    """One of the page's background requests may arrive just after the session has ended."""
    before = len(page.errors)
    await submit(page, "Sign out")
    page.errors[before:] = [error for error in page.errors[before:] if "status of 401" not in error]


async def save_key(page, key):
    await page.get_by_label("NOTES_KEY").fill(key)
    await submit(page, "Save")
    await expect(page.get_by_role("status")).to_contain_text("Your secret is stored.")
    assert key not in await page.content()


async def connect_two_people(reader, page):
    link = link_in(await reader.next_command(page, "first"))
    await open_as(page, link, "first")
    await check_page(page, "Your accounts")
    await save_key(page, "key-of-first")
    await reader.next_command()

    link = link_in(await reader.next_command(page, "second"))
    assert (await page.goto(link)).status == 403
    await expect(page.get_by_text("This link was made for someone else")).to_be_visible()
    await check_page(page, "This is not for you")
    await sign_out(page)
    await check_page(page, "You have signed out")
    await open_as(page, link, "second")
    await save_key(page, "key-of-second")
    await reader.next_command()
    assert reader.keys_in_use() == ["key-of-first", "key-of-second"]


async def log_in_with_oauth(reader, page):
    await submit(page, "Log in")
    await check_page(page, "Log in to hosted_notes")
    await page.get_by_role("link", name="Continue").click()
    await sign_in(page, "second")
    await expect(page.get_by_role("status")).to_contain_text("You are logged in.")
    await check_page(page, "Your accounts")
    await reader.next_command()
    await sign_out(page)


async def approve_a_deletion(reader, page):
    deleting = asyncio.create_task(reader.next_command())
    await open_as(page, f"{reader.console}/approvals", "first")
    await expect(page.locator(".question")).to_contain_text("has to approve")
    await expect(button(page, "Approve")).to_have_count(0)
    await check_page(page, "Approvals")
    await page.locator(".question").get_by_role("link").click()
    await check_page(page, re.compile("delete_note"))
    await sign_out(page)

    await open_as(page, f"{reader.console}/approvals", "lead")
    await expect(page.locator(".question")).to_contain_text(re.compile("first@example.com.*Draft budget", re.S))
    await check_page(page, "Approvals")
    assert not deleting.done()
    await submit(page, "Approve 1 call")
    await deleting
    audit_log = reader.folder / "team/state/audit.jsonl"
    await until(lambda: "approved_by" in audit_log.read_text())
    last = json.loads(audit_log.read_text().splitlines()[-1])
    assert (last["caller"].split(":")[-1], last["approved_by"].split(":")[-1]) == ("first", "lead")
    await sign_out(page)


async def remove_a_person(reader, page):
    await open_as(page, f"{reader.console}/people", "admin")
    await check_page(page, "People")
    await submit_in_row(page, "second@example.com", "Remove")
    await check_page(page, "Remove second@example.com (second)?")
    await submit(page, "Remove")
    await expect(page.get_by_role("status")).to_contain_text("Removed.")
    await check_page(page, "People")
    assert reader.keys_in_use() == ["key-of-first"]
    await reader.next_command()

    await sign_out(page)
    await open_as(page, reader.console, "second")
    await check_page(page, "You may not use this gateway")


async def submit_in_row(page, text, name):
    async with page.expect_navigation():
        await button(page.get_by_role("listitem").filter(has_text=text), name).click()


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.usefixtures("activated")
async def test_the_guide_from_top_to_bottom(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("MCP_CODEMODE_STATE_DIR", str(tmp_path / "examples/team/state"))
    monkeypatch.setenv("ENCRYPTION_KEY", KEY)
    with Reader(tmp_path / "examples") as reader:
        await reader.start_servers()
        async with new_page(browser, refusals=2) as page:
            await connect_two_people(reader, page)
            await log_in_with_oauth(reader, page)
            await approve_a_deletion(reader, page)
            await remove_a_person(reader, page)
    assert reader.commands == []


def test_the_guides_changes_for_a_company_fit_the_config(tmp_path, monkeypatch):
    monkeypatch.setenv("ENCRYPTION_KEY", KEY)
    monkeypatch.setenv("OIDC_CLIENT_SECRET", "the-real-client-secret")
    config = (ROOT / "examples/configs/team.json").read_text()
    [changes] = texts(GUIDE, "diff")
    for old, new in re.findall(r"^-(.*\n)\+(.*\n)", changes, re.M):
        assert old in config
        config = config.replace(old, new)
    (tmp_path / "team.json").write_text(config)
    http = load_config(tmp_path / "team.json").codemode.http
    assert (http.public_url, http.oidc.client_secret) == ("https://mcp.example.com", "the-real-client-secret")


def test_the_demo_installs_the_issuer_that_is_tested():
    demo = json.loads((ROOT / "examples/team/package.json").read_text())
    tested = json.loads((ROOT / "tests/node/package.json").read_text())
    assert demo["dependencies"].items() <= tested["dependencies"].items()


async def test_markup_in_names_stays_text(browser, tmp_path):
    person, group, server = (f'"><i id={kind}>{kind}-with-a-rather-long-name' for kind in ("person", "group", "server"))
    entry = stdio_entry(tmp_path / "log", env={"TOKEN": "${caller:TOKEN}"})
    with Deployment(tmp_path) as team:
        team.issuer.set_groups(person, [group, "eng"])
        team.start({server: entry}, http={"callers": {"ci": {"token": PROGRAM_TOKEN, "groups": ["ops"]}}})
        async with new_page(browser) as page:
            await open_as(page, f"{team.origin}/console/accounts", person)
            await page.get_by_label("TOKEN").fill("a-secret-of-theirs")
            await submit(page, "Save")
            await check_page(page, "Your accounts")
            await check_text(page, f"{person}@example.com", server)

            await page.goto(f"{team.origin}/console/sign-in/token?next=people")
            await check_page(page, "Sign in with a token")
            await page.get_by_label("Token").fill(PROGRAM_TOKEN)
            await submit(page, "Sign in")
            await check_page(page, "People")
            await check_text(page, f"{person}@example.com", group)
            await submit(page, "Remove")
            await check_page(page, f"Remove {person}@example.com ({person})?")
            await page.goto(f"{team.origin}/console/servers")
            await check_text(page, server)


async def check_text(page, *names):
    for name in names:
        await expect(page.locator("body")).to_contain_text(name)
    await expect(page.locator("i")).to_have_count(0)
