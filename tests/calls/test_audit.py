import json
import os

import pytest

from mcp_codemode.calls.audit import AuditLog
from mcp_codemode.calls.events import CallEnded
from mcp_codemode.common.callers import Identity
from mcp_codemode.store.records import CallRecord


def ended(tool):
    return CallEnded(CallRecord(0, tool, b"{}", "ok", decision="allowed"), 0)


def test_after_a_full_disk_the_next_line_is_whole_whichever_gateway_writes_it(tmp_path, caplog):
    resource = pytest.importorskip("resource")
    path = tmp_path / "audit.jsonl"
    first, second = AuditLog(path), AuditLog(path)
    first.on_event(Identity("local"), "a", ended("lab.one"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 20, limits[1]))
    try:
        first.on_event(Identity("local"), "a", ended("lab.two"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    second.on_event(Identity("local"), "b", ended("lab.three"))
    first.on_event(Identity("local"), "a", ended("lab.four"))

    one, part, three, four = path.read_text().splitlines()
    assert [json.loads(line)["tool"] for line in (one, three, four)] == ["lab.one", "lab.three", "lab.four"]
    assert len(part) == 20
    assert "Calls are not being audited" in caplog.text


def test_a_name_cannot_end_a_line_or_drive_a_terminal(tmp_path):
    name = "lab.é\x1b[2J\x9b2J\x7f\n\r\x85\u2028\u202e"
    AuditLog(path := tmp_path / "audit.jsonl").on_event(Identity("local"), "a", ended(name))
    (line,) = path.read_text(encoding="utf-8").splitlines()
    assert line.isprintable() and "é" in line
    assert json.loads(line)["tool"] == name


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_the_log_may_be_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "audit")
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    log = AuditLog(path)
    for tool in ("lab.one", "lab.two"):
        log.on_event(Identity("local"), "a", ended(tool))
    assert [json.loads(line)["tool"] for line in os.read(reader, 4096).splitlines()] == ["lab.one", "lab.two"]
    os.close(reader)
