"""The task sets that come with the benchmark. Each is written out as an ordinary task file and its configs."""

import gzip
import json
import os
import random
import sys
from pathlib import Path
from typing import Any

from benchmarks.agent import servers
from benchmarks.agent.modes import Json
from benchmarks.agent.tasks import BenchmarkError, Task, read_tasks

HERE = Path(__file__).absolute().parent
SETS = ("shop", "chains", "fanout", "bfcl")
CHAIN_LENGTHS = (2, 5, 10, 20)
FANOUT_WIDTHS = (7, 26, 50, 100)


def shipped_tasks(name: str, folder: Path, limit: int | None) -> list[Task]:
    """A set's tasks. Their configs are written to `folder`."""
    if name == "shop":
        config = _config(folder / "config.json", "shop", HERE.parent.parent / "examples" / "shop.py")
        return read_tasks(HERE / "shop.json", config)
    if name == "bfcl":
        tasks, config = [_bfcl(case, folder / str(n)) for n, case in enumerate(_bfcl_cases()[:limit])], None
    else:
        server, make, sizes = ("chain", _chain, CHAIN_LENGTHS) if name == "chains" else ("stock", _fan, FANOUT_WIDTHS)
        tasks, config = list(map(make, sizes)), _config(folder / "config.json", server, servers.__file__, server)
    return read_tasks(_write(folder / "tasks.json", {"version": 1, "tasks": tasks}), config)


def _write(path: Path, value: Any) -> Path:
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


def _config(path: Path, name: str, *args: object) -> Path:
    server = {"command": sys.executable, "args": list(map(str, args))}
    # These catalogs fit in the description, so an embedding model would be fetched for nothing.
    return _write(path, {"mcpServers": {name: server}, "codemode": {"search": {"backend": "keyword"}}})


def _chain(length: int) -> Json:
    keys = servers.KEYS[:length]
    return {
        "id": f"chain-{length}",
        "prompt": f'Node 1 of a linked list has the key "start". What is the value of node {length}?',
        "answer": [servers.node(keys[-1]).value],
        "calls": [{"tool": "chain.get_node", "arguments": {"key": key}} for key in keys],
    }


def _fan(width: int) -> Json:
    skus = list(servers.UNITS)[:width]
    return {
        "id": f"fanout-{width}",
        "prompt": f"How many units are in stock in total, over the {width} products P1, P2 and so on to P{width}?",
        "answer": [sum(servers.UNITS[sku] for sku in skus)],
        "calls": [{"tool": "stock.get_stock", "arguments": {"sku": sku}} for sku in skus],
    }


def _bfcl_cases() -> list[Json]:
    """Cases of the Berkeley Function Calling Leaderboard, written and labelled by its team (Apache-2.0)."""
    if not (corpus := os.environ.get("MCP_CODEMODE_CORPUS")):
        raise BenchmarkError("The bfcl set needs MCP_CODEMODE_CORPUS: the folder that holds bfcl-cases.jsonl.gz.")
    path = Path(corpus, "bfcl-cases.jsonl.gz")
    try:
        cases = [case for case in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()) if case["valid"]]
    except (OSError, EOFError, ValueError, KeyError) as error:
        raise BenchmarkError(f"Cannot read BFCL cases from {path}: {error}") from None
    # The file is in order of category, and --limit should take a sample of them all.
    random.Random(0).shuffle(cases)
    return cases


def _bfcl(case: Json, stem: Path) -> Json:
    schemas = {tool["name"]: tool["inputSchema"].get("properties", {}) for tool in case["tools"]}
    calls = []
    for call in case["calls"]:
        # Leaving out an argument is as right as spelling out its default.
        defaults = {key: schema.get("default") for key, schema in schemas[call["name"]].items()}
        arguments = {key: v for key, v in call["arguments"].items() if v is not None and v != defaults.get(key)}
        calls.append({"tool": f"api.{call['name']}", "arguments": arguments})
    tools = _write(stem.with_suffix(".tools.json"), case["tools"])
    config = _config(stem.with_suffix(".json"), "api", servers.__file__, tools)
    return {"id": case["id"], "prompt": case["question"], "calls": calls, "only": ["*"], "config": config.name}
