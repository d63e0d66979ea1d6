import json

import pytest

from codemode_sandbox import Failure, Outcome, available_modules
from tests.support import read_gzip

MAIN = "async def main():\n    return await tools.shop.later(n=1)\n"


async def test_a_script_gives_its_output_and_its_last_expression(run):
    outcome = await run("import sys\nprint('é', end='!')\nprint('odd', file=sys.stderr)\n{'a': [1, None]}")
    assert outcome == Outcome("é!", "odd\n", '{"a":[1,null]}', '{"a":[1,null]}')


@pytest.mark.parametrize(
    "code",
    [
        "tools.shop.later(n=1)",
        "await tools.shop.later(n=1)",
        "return await tools.shop.later(n=1)",
        "# no need to await\ntools.shop.later(n=1)['n'] and {'n': 1}",
        "import asyncio\nr = tools.shop.later(n=1)\n{**r}",
        "import tools\nawait tools.shop.later(n=1)",
        "import tools.shop\ntools.shop.later(n=1)",
        "from tools import shop as s\ns.later(n=1)",
        "from tools.shop import later\nawait later(n=1)",
        "from tools import ToolError, call_tool\ncall_tool('shop', 'later', {'n': 1})",
        "await shop.later(n=1)",
        MAIN + "asyncio.run(main())",
        MAIN + "main()",
        MAIN + "if __name__ == '__main__':\n    asyncio.run(main())",
        MAIN + "asyncio.get_event_loop().run_until_complete(main())",
        MAIN + "loop = asyncio.new_event_loop()\nr = loop.run_until_complete(main())\nloop.close()\nr",
        MAIN + "with asyncio.Runner() as runner:\n    r = runner.run(main())\nr",
        MAIN + "await asyncio.sleep(0)\nasyncio.run(main())",
        "from asyncio import run\nrun(tools.shop.later(n=1))",
        "await asyncio.create_task(tools.shop.later(n=1))",
        "(await asyncio.gather(tools.shop.later(n=1), asyncio.sleep(0)))[0]",
        "(await asyncio.wait([tools.shop.later(n=1)]))[0].pop().result()",
        "await next(iter(asyncio.as_completed([tools.shop.later(n=1)])))",
        "await asyncio.wait_for(asyncio.shield(tools.shop.later(n=1)), 30)",
        "async with asyncio.timeout(30):\n    return await tools.shop.later(n=1)",
        "async with asyncio.TaskGroup() as g:\n    t = g.create_task(tools.shop.later(n=1))\nt.result()",
        "call = tools.shop.later(n=1)\nawait call\nawait call",
        "t = asyncio.create_task(tools.shop.later(n=1))\nwhile not t.done():\n    await asyncio.sleep(0)\nt.result()",
        "await asyncio.to_thread(lambda: dict(tools.shop.later(n=1)))",
        "from concurrent.futures import ThreadPoolExecutor as P\nP(4).submit(tools.shop.later, n=1).result()",
        "from threading import *\nr = {}\nt = Thread(target=lambda: r.update(shop.later(n=1)))\nt.start()\nt.join()\nr",
    ],
)
async def test_every_calling_style_makes_the_call_once_and_gives_its_value(run, host, code):
    assert await run(code, servers=["shop"]) == Outcome(value='{"n":1}', shown='{"n":1}')
    assert host.calls == [("later", {"n": 1})]


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("'plain \"text\"'", 'plain "text"'),
        ("x = 1", None),
        ("", None),
        ("[true, false, null]", "[true,false,null]"),
        ("[2**63 + 1, {3, 1}, float('nan'), (1,), range(2)]", "[9223372036854775809,[1,3],NaN,[1],[0,1]]"),
        ("{1: 1, (1, 2): 2, None: 3}", '{"1":1,"(1, 2)":2,"null":3}'),
        ("a = [1]\na.append(a)\na", '[1,"<circular reference>"]'),
        ("'a\\ud83c'", "a\ufffd"),
        ("'\ud83c'", "\ufffd"),
        ("'\\ud83c\\udf89'", "🎉"),
        ("from decimal import Decimal as D\n[D('1.5'), D('0.1234567890123456789')]", '[1.5,"0.1234567890123456789"]'),
        ("import datetime\ndatetime.date(2024, 2, 29)", "2024-02-29"),
        ("[ValueError('x'), b'ok', b'\\xff' * 99]", '["ValueError: x","ok","<99 bytes>"]'),
        ("for i in range(5):\n    if i == 2:\n        return i\n9", "2"),
        ("if False:\n    return 1\n9", "9"),
        ("try:\n    return 1\nexcept:\n    return 2", "1"),
        ("n: int = 1\ndef up():\n    global n\n    n += 1\nup()\nif n:\n    return [n, 'n' in globals()]", "[2,true]"),
        ("from __future__ import annotations\nfrom math import *\nif pi:\n    return floor(pi)", "3"),
        ("exit()\n1", None),
        ("import sys\nsys.exit(0)", None),
        ("import time\nt = time.monotonic()\ntime.sleep(0.02)\ntime.monotonic() - t >= 0.02", "true"),
        ("import functools\n@functools.cache\ndef f(n): return n and f(n - 1) + 1\nf(950)", "950"),
        ("t'{1}'.values", "[1]"),
    ],
)
async def test_a_value_is_shown_as_the_script_meant_it(run, code, shown):
    outcome = await run(code)
    assert (outcome.failure, outcome.shown) == (None, shown)


@pytest.mark.parametrize(
    ("modules", "expression", "value"),
    [
        ("collections, itertools", "collections.Counter(itertools.chain('aab')).most_common(1)", [["a", 2]]),
        (
            "datetime, zoneinfo",
            "datetime.datetime(2024, 7, 1, tzinfo=zoneinfo.ZoneInfo('Europe/Paris'))",
            "2024-07-01T00:00:00+02:00",
        ),
        ("zoneinfo", "'Asia/Tokyo' in zoneinfo.available_timezones()", True),
        ("datetime", "datetime.datetime.strptime('3 May 2021', '%d %B %Y').month", 5),
        ("re, csv, io", "list(csv.reader(io.StringIO(re.sub(';', ',', 'a;b'))))", [["a", "b"]]),
        ("statistics, decimal", "str(statistics.mean([decimal.Decimal('0.1'), decimal.Decimal('0.2')]))", "0.15"),
        ("hashlib, base64", "base64.b64encode(hashlib.sha256(b'').digest())[:8]", "47DEQpj8"),
        ("urllib.parse, html", "html.unescape(urllib.parse.unquote('%26amp;'))", "&"),
        ("xml.etree.ElementTree as E, xml.dom.minidom", "E.fromstring('<a>b</a>').text", "b"),
        ("sqlite3", "sqlite3.connect(':memory:').execute('select 1 + 1').fetchall()", [[2]]),
        ("gzip, tomllib", "tomllib.loads(gzip.decompress(gzip.compress(b'a = 1')).decode())", {"a": 1}),
        (
            "email, mimetypes",
            "[email.message_from_string('A: b')['a'], mimetypes.guess_type('x.png')[0]]",
            ["b", "image/png"],
        ),
        ("codecs", "[list('é'.encode('cp1252')), 'ü.de'.encode('idna'), '\\N{BULLET}']", [[233], "xn--tda.de", "•"]),
    ],
)
async def test_everyday_modules_work(run, modules, expression, value):
    outcome = await run(f"import {modules}\n{expression}")
    assert outcome.failure is None
    assert json.loads(outcome.value) == value


async def test_the_listed_modules_are_exactly_those_that_import(run):
    names = sorted(available_modules() | {"ssl", "ctypes", "lzma", "numpy", "tkinter"})
    code = "def imports(name):\n    try: return bool(__import__(name))\n    except ImportError: return False\n"
    outcome = await run(f"{code}list(filter(imports, {names}))")
    assert set(json.loads(outcome.value)) == available_modules() > {"os.path", "tools", "xml.sax.saxutils"}


async def test_classes_live_in_a_real_main_module(run):
    code = """
import dataclasses, pickle, typing
@dataclasses.dataclass
class Node:
    next: "Node | None"
print(pickle.loads(pickle.dumps(Node(None))), typing.get_type_hints(Node))
"""
    assert (await run(code)).output == "Node(next=None) {'next': __main__.Node | None}\n"


async def test_logging_and_warnings_go_to_stderr(run):
    outcome = await run("import logging, warnings\nlogging.error('a')\nwarnings.warn('b')")
    assert outcome == Outcome(stderr="ERROR:root:a\n<script>:3: UserWarning: b\n  warnings.warn('b')\n")


@pytest.mark.parametrize(
    "change",
    [
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding='utf-8')",
        "sys.stdout.reconfigure(encoding='utf-8')",
        "sys.stdout.close()",
    ],
)
async def test_printing_survives_a_script_that_rewraps_stdout(session, change):
    assert await session(f"import io, sys\n{change}\nprint('é')") == Outcome("é\n")
    assert await session("print(2)") == Outcome("2\n")


async def test_nothing_carries_over_between_runs(run):
    for _ in range(3):
        outcome = await run("import math\nprint('x' in globals(), math.pi > 3)\nx = math.pi = 1")
        assert outcome.output == "False True\n"


async def test_a_bare_server_never_hides_a_builtin_or_a_module(run):
    code = "print(len([]), json.dumps(1), tools.json.echo(n=1), tools.recall.echo())\ntime"
    outcome = await run(code, servers=["len", "json", "time", "tools", "recall"])
    assert outcome.output == "0 1 {'n': 1} {}\n"
    assert outcome.failure == Failure(
        "exception", "NameError: name 'time' is not defined", ((2, "time"),), "Add `import time`."
    )


async def test_the_images_objects_are_immortal_and_a_scripts_are_not(run):
    outcome = await run("import sys\n[sys._is_immortal(item) for item in (json.loads, asyncio.Handle, [])]")
    assert outcome.value == "[true,true,false]"


@pytest.mark.corpus
async def test_every_humaneval_solution_passes(run, corpus):
    tasks = read_gzip(corpus / "humaneval.jsonl.gz")
    failures = {}
    for task in tasks:
        code = f"{task['prompt']}{task['canonical_solution']}\n{task['test']}\ncheck({task['entry_point']})"
        if failure := (await run(code)).failure:
            failures[task["task_id"]] = failure
    assert (len(tasks), failures) == (164, {})
