"""The libraries, and the user's own packages, in their read-only folders."""

import json
import sys

import pytest

from codemode_sandbox import Sandbox
from codemode_sandbox.contents import LIBRARY_FOLDER
from tests.support import CACHE


@pytest.mark.parametrize(
    ("modules", "expression", "value"),
    [
        ("yaml", "yaml.safe_dump(yaml.safe_load('a: &x {n: 1}\\nb: {<<: *x, m: 2}')['b'])", "m: 2\nn: 1\n"),
        (
            "dateutil.parser as p, dateutil.tz as tz",
            "p.parse('1 July 2024 12:00 UTC').astimezone(tz.gettz('Europe/Paris'))",
            "2024-07-01T14:00:00+02:00",
        ),
        ("bs4", "bs4.BeautifulSoup('<p class=a>x &amp; y<p>z', 'html.parser').select_one('p.a').contents[0]", "x & y"),
        ("tabulate", "tabulate.tabulate([[1, 'a']], ['n', 's'], 'plain')", "  n  s\n  1  a"),
        (
            "markdown",
            "markdown.markdown('a | b\\n--|--\\n1 | <i>2</i>', extensions=['tables']).split()[-4]",
            "<td><i>2</i></td>",
        ),
        ("jinja2", "jinja2.Template('{{ x }}', autoescape=True).render(x='<')", "&lt;"),
    ],
)
async def test_a_library_does_its_everyday_job(run, modules, expression, value):
    outcome = await run(f"import {modules}\n{expression}")
    assert (outcome.failure, outcome.stderr) == (None, "")
    assert json.loads(outcome.value) == value


async def test_libraries_load_only_on_demand(run):
    assert (await run("import sys\n{'yaml', 'openpyxl', 'jinja2'} & sys.modules.keys()")).value == "[]"


def test_the_folder_has_bytecode_and_licences_and_no_source_or_native_code():
    assert not [path for path in LIBRARY_FOLDER.rglob("*") if path.suffix in (".py", ".so", ".pyd")]
    distributions = list(LIBRARY_FOLDER.glob("*.dist-info"))
    assert len(distributions) == 13
    assert [folder.name for folder in distributions if not any(folder.rglob("LICEN[CS]E*"))] == []


@pytest.fixture
async def vendored(tmp_path):
    (tmp_path / "vendor/greeting").mkdir(parents=True)
    (tmp_path / "vendor/greeting/word.txt").write_text("hello")
    (tmp_path / "vendor/greeting/__init__.py").write_text(
        "from importlib import resources\nWORD = resources.files(__name__).joinpath('word.txt').read_text()"
    )
    async with Sandbox(CACHE, packages=[tmp_path / "missing", tmp_path / "vendor"]) as sandbox:
        yield sandbox


async def test_a_users_package_imports_and_reads_its_data(vendored, host):
    assert (await vendored.run(host.job("import greeting\ngreeting.WORD"))).shown == "hello"
    assert {"greeting", "yaml", "soupsieve"} < vendored.packages


@pytest.mark.parametrize(("folder", "file"), [("/lib", "version.txt"), ("/packages/0", "greeting/word.txt")])
async def test_below_the_shims_a_folder_cannot_be_changed_or_left(vendored, host, tmp_path, folder, file):
    (tmp_path / "secret").write_text("secret")
    if sys.platform != "win32":
        (tmp_path / "vendor/link").symlink_to(tmp_path / "secret")
    code = f"""
import posix
folder, file = {folder!r}, {f"{folder}/{file}"!r}
def works(attempt):
    try: attempt()
    except OSError: return False
    return True
[works(attempt) for attempt in (
    lambda: posix.open(file, posix.O_RDONLY),
    lambda: posix.open(file, posix.O_WRONLY),
    lambda: posix.open(file, posix.O_RDONLY | posix.O_TRUNC),
    lambda: posix.open(folder + "/new", posix.O_WRONLY | posix.O_CREAT),
    lambda: posix.mkdir(folder + "/new"),
    lambda: posix.unlink(file),
    lambda: posix.rename(file, folder + "/new"),
    lambda: posix.symlink(file, folder + "/new"),
    lambda: posix.utime(file, (0, 0)),
    lambda: posix.listdir(folder + "/.."),
    lambda: posix.open(folder + "/../secret", posix.O_RDONLY),
    lambda: posix.open(folder + "/../modules.txt", posix.O_RDONLY),
    lambda: posix.open(folder + "/link", posix.O_RDONLY),
)]
"""
    assert json.loads((await vendored.run(host.job(code))).value) == [True] + [False] * 12
