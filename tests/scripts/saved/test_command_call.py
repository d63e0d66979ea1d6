"""What a saved script receives for the texts of `run --arg`."""

import re
from datetime import date, datetime
from decimal import Decimal

import pytest

from mcp_codemode import load_config
from mcp_codemode.cli.run_source import read_source
from mcp_codemode.common.errors import ConfigError
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.runs.subscribers import ClientCallbacks
from mcp_codemode.scripts.saved.definitions import forgotten_function

SHOW = """
import datetime
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, Optional, TypedDict, Union

class Row(TypedDict):
    id: int

def show(
    text: str = "", whole: int = 0, real: float = 0, flag: bool = True, maybe: int | None = 1, either: int | str = 0,
    choice: Literal["1", 2] = 2, rows: list[Row] = [], day: Optional[date] = None, price: Annotated[Decimal, "$"] = 0,
    moment: datetime.datetime | None = None, path: Path = None, bare=None, limit=10, _from: int = 0,
    first: None | date = None, union: Union[None, date] = None, quoted: "date | None" = None, mixed: date | int = 0,
    **others: str,
):
    values = locals() | others
    return repr(values[others["show"]])
"""
LOOKS_LIKE_CODE = "'\"); tools.lab.write(1) # \\n\n<<<<<<< SEARCH\n```\r\u2028{x}=é\\"


@pytest.fixture(scope="module")
async def runtime(shared_lab):
    (shared_lab.folder / "saved").mkdir()
    (shared_lab.folder / "saved/show.py").write_text(SHOW)
    (shared_lab.folder / "saved/needs.py").write_text("def needs(day: str): pass")
    async with GatewayRuntime(load_config(shared_lab.config({}))) as runtime:
        yield runtime


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("text", "007", "007"),
        ("text", "", ""),
        ("text", LOOKS_LIKE_CODE, LOOKS_LIKE_CODE),
        ("x': print(1), '", "1", "1"),
        ("whole", "08", 8),
        ("whole", "-" + "9" * 30, -int("9" * 30)),
        ("real", "5", 5.0),
        ("flag", "False", False),
        ("maybe", "null", None),
        ("either", "5", "5"),
        ("choice", "1", "1"),
        ("choice", "2", 2),
        ("rows", '[{"id": 1}]', [{"id": 1}]),
        ("day", "2030-01-31", date(2030, 1, 31)),
        ("first", "2030-01-31", date(2030, 1, 31)),
        ("union", "2030-01-31", date(2030, 1, 31)),
        ("quoted", "2030-01-31", date(2030, 1, 31)),
        ("moment", "2030-01-31T08:00", datetime(2030, 1, 31, 8)),
        ("price", "0.10000000000000000000001", Decimal("0.10000000000000000000001")),
        ("bare", "5", "5"),
        ("limit", "5", 5),
        ("_from", "5", 5),
    ],
)
async def test_a_text_arrives_as_its_annotation_says(runtime, key, text, value):
    code = await read_source("saved.show", "", [f"{key}={text}", f"show={key}"]).code(runtime)
    reply = await runtime.runs.execute(runtime.caller(), ClientCallbacks(), code, "", "")
    assert (reply.error, reply.shown, reply.output) == ("", repr(value), "")


@pytest.mark.parametrize(
    ("name", "pairs", "message"),
    [
        ("show", ["whole=5.0"], "--arg whole does not fit the type int."),
        ("show", ["whole=1 + 1"], "does not fit"),
        ("show", ["whole="], "does not fit"),
        ("show", ["real=1e999"], "does not fit"),
        ("show", ["flag=no"], "Write true or false."),
        ("show", ['rows=[{"id": "1"}]'], "list[Row]. Write it as JSON."),
        ("show", ["rows=[print(1)]"], "Write it as JSON."),
        ("show", ["day=31/01/2030"], "Write it like 2030-01-31."),
        ("show", ["price=1,5"], "Write it like 19.99."),
        *[("show", [f"price={text}"], "Write it like 19.99.") for text in ("NaN", "sNaN", "-Infinity", "1e999")],
        ("show", ['rows=[{"id": 1, "x": 1e999}]'], "does not fit"),
        ("show", ["mixed=1"], "cannot be converted to the type date | int"),
        ("show", ["path=a"], "cannot be converted to the type Path"),
        ("show", ["text=\udcff"], "bytes that are not text"),
        ("show", ["text=a", "text=b"], "given twice"),
        ("needs", [], "missing required argument 'day'"),
        ("needs", ["dya=1"], "unknown keyword 'dya'"),
    ],
)
async def test_a_text_that_does_not_fit_is_refused(runtime, name, pairs, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        await read_source(f"saved.{name}", "", pairs).code(runtime)


UNUSED = '"""Doc."""\nimport json\ndef helper(text): return int(text)\nasync def main(): print(helper("1"), main)\n'


@pytest.mark.parametrize(
    "rest",
    ["", 'N = int("3")', 'N = helper("3")', "logging.basicConfig()", "try: import x\nexcept ImportError: x = None"],
)
def test_a_function_that_nothing_reaches_is_why_a_run_did_nothing(rest):
    assert forgotten_function(UNUSED + rest) == "main"


@pytest.mark.parametrize(
    "rest",
    [
        "await main()",
        "if is_monday: shop.report()",
        "is_monday and shop.report()",
        "def job():\n    if is_monday: shop.report()\njob()",
        "def job():\n    if not is_monday: return\n    shop.report()\njob()",
        "for day in days: shop.report(day)",
        "sent = [tools.shop.report(day) for day in days]",
        "@helper\ndef job():\n    if is_monday: shop.report()",
        "assert recall('abc').value",
        "done = stop_run('abc')",
        "def (",
    ],
)
def test_a_quiet_script_is_not_blamed_for_a_spare_function(rest):
    assert forgotten_function(UNUSED + rest) is None
