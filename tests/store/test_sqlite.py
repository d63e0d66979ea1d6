import asyncio
import os
import sqlite3
import stat
from contextlib import closing

import pytest


async def test_a_damaged_file_is_set_aside_and_scripts_still_run(lab, state_dir, caplog):
    (state_dir / "runs.sqlite3").write_bytes(garbage := b"not a database" * 500)
    async with lab.gateway() as gateway:
        result = await gateway.execute("tools.lab.write(1)")
        assert (await gateway.execute(f"recall({result.run_id!r}).value")).value == {"stored": 1}
    assert [path.read_bytes() for path in state_dir.glob("runs.sqlite3.damaged-*")] == [garbage]
    assert "damaged" in caplog.text


async def test_a_full_disk_costs_the_record_and_never_a_write_twice(lab, monkeypatch, caplog):
    connect = sqlite3.connect

    def small_disk(*args, **kwargs):
        db = connect(*args, **kwargs)
        db.execute("PRAGMA max_page_count = 30")
        return db

    monkeypatch.setattr(sqlite3, "connect", small_disk)
    async with lab.gateway() as gateway:
        result = await gateway.execute("tools.lab.rows(20_000)\ntools.lab.write(1)\n1 / 0")
        resumed = await gateway.execute("tools.lab.write(1)", resume=result.run_id)
    assert "not recorded, so no recall (database or disk is full" in result.text
    assert "disk is full" in caplog.text
    assert (resumed.value, resumed.calls[0].replayed) == ({"stored": 1}, True)
    assert lab.items() == [1]


async def test_a_newer_format_is_left_alone(lab, state_dir, caplog):
    with closing(sqlite3.connect(path := state_dir / "runs.sqlite3")) as db:
        db.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    async with lab.gateway({}) as gateway:
        assert (await gateway.execute("1 + 1")).value == 2
    assert "newer mcp-codemode" in caplog.text
    assert path.read_bytes() == before


async def test_gateways_share_the_folder(lab):
    async with lab.gateway() as first, lab.gateway() as second:
        code = "for n in range(30): tools.lab.write(n)"
        results = await asyncio.gather(first.execute(code), second.execute(code))
        counts = [
            await g.execute(f"len(recall({r.run_id!r}).calls)") for g, r in zip((second, first), results, strict=True)
        ]
    assert [count.value for count in counts] == [30, 30]


async def test_zero_days_keeps_nothing_on_disk(lab, state_dir):
    async with lab.gateway(records={"days": 0}) as gateway:
        result = await gateway.execute("tools.lab.get(1)", session="s")
        assert (await gateway.execute(f"recall({result.run_id!r}).value['id']")).value == 1
    assert list(state_dir.iterdir()) == []


@pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")
async def test_records_are_private(lab, state_dir):
    async with lab.gateway({}) as gateway:
        await gateway.execute("1")
        assert {stat.S_IMODE(path.stat().st_mode) for path in state_dir.iterdir()} == {0o600}
