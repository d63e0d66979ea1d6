"""The manual's examples print what the manual says, its configs load, and its links lead somewhere."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from mcp_codemode import Gateway, load_config
from tests.lab import COMMAND, cli, final_reply, stdio_client
from tests.manual import PAGES, blocks, check_output, commands_with_outputs, read, scripts_with_outputs, texts, with_ids
from tests.support import ROOT, accepts, free_port, until

pytestmark = pytest.mark.usefixtures("activated")

GETTING_STARTED = "docs/guides/getting-started.md"
BULK_CHANGE = "docs/guides/bulk-change.md"
LIBRARY = "docs/guides/library.md"
LONG_JOBS = "docs/guides/long-jobs.md"
SAVED_SCRIPTS = "docs/guides/saved-scripts.md"
SCHEDULED_JOBS = "docs/guides/scheduled-jobs.md"
TEAM = "docs/guides/team.md"
WRAP_AN_API = "docs/guides/wrap-an-api.md"

WITH_COMMANDS = {page for page in PAGES if texts(page, "console")} - {TEAM}
"""The team's guide needs a browser, so tests/team/test_browser.py follows it."""
WITH_STANDARD_ERROR = {BULK_CHANGE, "docs/guides/resume.md"}
"""These transcripts also show prompts and hints, which go to standard error."""
ON_THE_LIBRARY_API = {"docs/reference/openapi.md", "docs/reference/paging.md"}
WITH_THEIR_OWN_TEST = {LIBRARY, LONG_JOBS, SAVED_SCRIPTS, SCHEDULED_JOBS}
ONLY_DEFINE_OR_IMPORT = {"docs/reference/saved-scripts.md", "docs/reference/stubs.md"}
PROMPT = "[N]o: "


@pytest.fixture
async def library_port(monkeypatch):
    port = free_port()
    monkeypatch.setenv("LIBRARY_URL", f"http://127.0.0.1:{port}")
    command = [sys.executable, "-m", "uvicorn", "library:app", "--port", str(port), "--log-level", "warning"]
    with subprocess.Popen(command, cwd=ROOT / "examples/openapi") as api:
        try:
            await until(lambda: accepts(port))
            yield port
        finally:
            api.terminate()


@pytest.fixture
def examples(tmp_path, monkeypatch):
    """A copy of examples/, with the config variable set as "Getting started" says."""
    monkeypatch.setenv("MCP_CODEMODE_CONFIG", "my.json")
    left_by_readers = shutil.ignore_patterns("my.json", "saved", "report")
    return shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=left_by_readers)


async def check_scripts(config, pages):
    async with Gateway(load_config(ROOT / "examples" / config)) as gateway:
        for page in sorted(pages):
            for script, output in scripts_with_outputs(page):
                assert output or page in ONLY_DEFINE_OR_IMPORT, f"{page} does not show the output of:\n{script}"
                result = await gateway.execute(script)
                check_output(output or "[run k3x9q2ab: 0 calls, 0.1s]", result.text)


def run_at_a_terminal(arguments, folder, typed):
    """Run a command whose input is a terminal, and return its standard output and standard error together."""
    keyboard, terminal = pytest.importorskip("pty").openpty()
    try:
        os.write(keyboard, typed.encode())
        streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        printed = subprocess.run([*COMMAND, *arguments], cwd=folder, encoding="utf-8", timeout=120, **streams).stdout
    finally:
        os.close(keyboard)
        os.close(terminal)
    return printed.replace(PROMPT, PROMPT + typed)  # A real terminal echoes the answer.


def check_command(page, command, output, folder):
    """Run one command of a transcript, and return a map from the manual's run ids to the real ones."""
    arguments = shlex.split(command)[1:]
    if page in WITH_STANDARD_ERROR:
        return check_output(output, run_at_a_terminal(arguments, folder, typed="y\n"))
    return check_output(output, cli(*arguments, cwd=folder).stdout)


def follow_guide(page, folder, library_port):
    """Do what a reader does, from top to bottom: write the files that the guide shows, and run its commands."""
    ids = {}
    commands_run = 0
    for block in blocks(page):
        text = block.text.replace(":8123", f":{library_port}")
        if block.language == "json" and page == WRAP_AN_API:
            (folder / "my.json").write_text(text)
        elif block.language == "python" and page in (SAVED_SCRIPTS, SCHEDULED_JOBS):
            name = re.match(r"async def (\w+)", text)[1]
            (folder / "saved").mkdir()
            (folder / f"saved/{name}.py").write_text(text)
        elif block.language == "console":
            for command, output in commands_with_outputs(text):
                ids |= check_command(page, with_ids(command, ids), output, folder)
                commands_run += 1
    assert commands_run == read(page).count("\n$ ")


@pytest.mark.slow
async def test_the_scripts_on_the_shop():
    await check_scripts("configs/shop.json", PAGES - ON_THE_LIBRARY_API - WITH_THEIR_OWN_TEST)


async def test_the_scripts_on_the_library(library_port):
    await check_scripts("openapi/config.json", ON_THE_LIBRARY_API)


@pytest.mark.slow
@pytest.mark.parametrize(("program", "output"), scripts_with_outputs(LIBRARY), ids=["execute", "approve"])
def test_the_programs_that_use_the_library(program, output):
    check_output(output, subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True))


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(WITH_COMMANDS))
async def test_a_guide_from_top_to_bottom(page, examples, library_port):
    if page != GETTING_STARTED:
        [(setup, output)] = commands_with_outputs(texts(GETTING_STARTED, "console")[0])
        check_command(GETTING_STARTED, setup, output, examples)
    follow_guide(page, examples, library_port)


@pytest.mark.slow
async def test_the_long_job_of_the_guide(lab):
    [config] = texts(LONG_JOBS, "json")
    [(script, output)] = scripts_with_outputs(LONG_JOBS)
    shop = {"command": sys.executable, "args": [str(ROOT / "examples/shop.py")]}
    async with stdio_client(lab.config({"shop": shop}, **json.loads(config)["codemode"])) as client:

        async def reply(code):
            return (await client.call_tool("execute_code", {"code": code})).content[0].text

        await final_reply(client, await reply("tools.shop.list_customers()"))  # The shop has started.
        first = await reply(script)
        check_output(output, first)
        assert "Hazel Cafe 40" in await final_reply(client, first)


def test_a_wrong_output_is_noticed():
    assert check_output("a...\n...\n[run k3x9q2ab: 0.1s]", "ab\nc\n[run 12345678: 2.5s]") == {"k3x9q2ab": "12345678"}
    with pytest.raises(AssertionError):
        check_output("3 orders\n...", "4 orders\nand more")


def test_the_configs_load(tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPORT_TOKEN", "support-token-1")
    monkeypatch.setenv("REPORTS_TOKEN", "reports-token-2")
    pages = PAGES - {"docs/reference/agent-benchmark.md"}  # Its JSON is a task file.
    configs = [text for page in pages for text in texts(page, "json", "jsonc")]
    for text in configs:
        (tmp_path / "config.json").write_text(text)
        assert load_config(tmp_path / "config.json").path == tmp_path / "config.json"
    assert len(configs) >= 4


def links(page):
    """Return the file and the anchor of each link within the repository. A link to no anchor has an empty one."""
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", read(page), flags=re.S)
    found = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / path if path else ROOT / page
        found.append((target.resolve(), anchor))
    return found


def anchors(file):
    prose = re.sub(r"```.*?```", "", file.read_text(encoding="utf-8"), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists()
        if anchor:
            assert anchor in anchors(file), file


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in links("README.md")}
    assert [page for page in PAGES - {"README.md"} if (ROOT / page).resolve() not in linked] == []
