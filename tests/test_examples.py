"""The scripts, configs and demo in examples/ work."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from mcp_codemode import Gateway, load_config
from tests.calls.approvals.test_approvals import answer_on_the_board
from tests.lab import body, execute, http_client, http_gateway
from tests.manual import check_output, texts
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("activated")

EXAMPLES = ROOT / "examples"
EXPECTED = {
    "refunds.py": r"(\w+ Cafe: \$[\d,]+\.\d\d refunded, local time \d\d:\d\d\n?){3}",
    "partial_failure.py": r'\{"o1":"\w+","o9999":"missing","o3":"\w+"\}',
    "bulk_refund.py": r"3 orders, \$234\.00",
    "sales_report.py": r"320 orders\nAttached: .*orders\.xlsx .*\nAttached: .*sales\.png .*",
    "search_then_call.py": r"tools\.shop\.list_customers 8",
}


@pytest.mark.slow
async def test_every_example_script_runs():
    async def approve(calls):
        return {call.tool for call in calls} == {"shop.refund_order"}

    async with Gateway(load_config(EXAMPLES / "configs/shop.json"), approve=approve) as gateway:
        for path in (EXAMPLES / "scripts").glob("*.py"):
            result = await gateway.execute(path.read_text())
            assert re.fullmatch(EXPECTED[path.name], body(result.text)), result.text


@pytest.mark.slow
async def test_the_team_config_serves_its_callers(monkeypatch, tmp_path):
    variables = {
        "SUPPORT_TOKEN": "support-token-1",
        "REPORTS_TOKEN": "reports-token-2",
        "AUDIT_LOG": tmp_path / "audit",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    with http_gateway(EXAMPLES / "configs/callers.json") as process:
        async with http_client(process.url, "reports-token-2") as client:
            assert "refund_order" not in await execute(client, "dir(tools.shop)")
            await client.list_tools()
            assert (await client.call_tool("get_order", {"order_id": "o1"})).structured_content["id"] == "o1"
        async with http_client(process.url, "support-token-1") as client:
            refunding = asyncio.create_task(execute(client, "tools.shop.refund_order('o1')", fails=True))
            assert (await answer_on_the_board("no")).caller == "http:support"
            assert "declined" in await refunding


def check_against_the_guide(demo_output):
    """The demo's bulk change prints the preview, question and reply that the guide shows for a host."""
    section = demo_output.partition("\n2. ")[2].partition("\n3. ")[0]
    _script, *printed = re.findall(r"(?:^    .*\n)+", section, re.M)
    for claimed, real in zip(texts("docs/guides/bulk-change.md", "output"), printed, strict=True):
        check_output(claimed, dedent(real))


def test_the_demo_shows_a_fan_out_a_dry_run_and_files(tmp_path):
    text = subprocess.check_output([sys.executable, EXAMPLES / "demo.py", tmp_path], text=True)
    calls, kept_out, reply = re.search(r"(\d+) results of ([\d,]+) bytes .* is (\d+) bytes", text).groups()
    assert calls == "12"
    assert int(kept_out.replace(",", "")) > 100 * int(reply)
    assert "It held 3 writes" in text
    assert text.count("Allow these 3 calls?") == 1
    check_against_the_guide(text)
    workbook, chart = (Path(name).read_bytes() for name in re.findall(r"Attached: (.*) \(", text))
    assert (workbook[:2], chart[:4]) == (b"PK", b"\x89PNG")
