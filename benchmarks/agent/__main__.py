"""The command line."""

import argparse
import asyncio
import json
import math
import os
import sys
import tempfile
from pathlib import Path

import openai

from benchmarks.agent import report
from benchmarks.agent.loop import Attempt, Model, attempt
from benchmarks.agent.modes import MODES, Json
from benchmarks.agent.sets import SETS, shipped_tasks
from benchmarks.agent.tasks import BenchmarkError, Task, read_tasks
from mcp_codemode import CodemodeError, load_config
from mcp_codemode.config import Config


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def price(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be 0 or more")
    return float(text)


def json_object(text: str) -> Json:
    if not isinstance(value := json.loads(text), dict):
        raise argparse.ArgumentTypeError("must be a JSON object")
    if taken := sorted(value.keys() & {"model", "messages", "tools", "stream"}):
        raise argparse.ArgumentTypeError(f"cannot set {taken[0]}")
    return value


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.agent",
        description="Measure a model on a set of tasks, with JSON tool calling and with code mode.",
    )
    add = parser.add_argument
    add("tasks", metavar="TASKS", help=f"a task file, or one of: {', '.join(SETS)}")
    add("--base-url", required=True, metavar="URL", help="an OpenAI-compatible endpoint, usually ending in /v1")
    add("--model", required=True, metavar="NAME")
    add("--api-key-env", metavar="VARIABLE", help="the variable that holds the endpoint's key; no other is read")
    add("--config", type=Path, metavar="FILE", help="a gateway config, in place of the one that the task file names")
    add("--mode", choices=list(MODES), help="run one mode only")
    add("--limit", type=count, metavar="N", help="run the first N tasks only")
    add("--max-turns", type=count, default=30, metavar="N", help="model calls allowed for a task (default 30)")
    add("--request", type=json_object, default={}, metavar="JSON", help="more fields for every request")
    add("--input-price", type=price, metavar="P", help="for a million input tokens")
    add("--output-price", type=price, metavar="P", help="for a million output tokens")
    add("--cached-price", type=price, metavar="P", help="for a million cached input tokens (default: the input price)")
    add("--json", type=Path, metavar="FILE", help="write every figure, call and message here")
    options = parser.parse_args(argv)

    if not options.base_url.startswith(("http://", "https://")):
        parser.error("--base-url must start with http:// or https://")
    if options.api_key_env and not os.environ.get(options.api_key_env):
        parser.error("--api-key-env must be the name of a variable that is set")
    if options.config and options.tasks in SETS:
        parser.error(f"the {options.tasks} set has its own servers, so it takes no --config")
    if options.json and (options.json.is_dir() or not os.access(options.json.parent, os.W_OK)):
        parser.error(f"--json: cannot write {options.json}")
    options.prices = None
    if {options.input_price, options.output_price, options.cached_price} != {None}:
        if None in (options.input_price, options.output_price):
            parser.error("a cost needs both --input-price and --output-price")
        cached = options.input_price if options.cached_price is None else options.cached_price
        options.prices = report.Prices(options.input_price, cached, options.output_price)
    return options


def load(path: Path) -> Config:
    config = load_config(path)
    for server in (config.mcp_servers | config.openapi).values():
        if server.problem:
            raise BenchmarkError(f"{path}: {server.problem}")
    return config


async def measure(options: argparse.Namespace, tasks: list[Task]) -> int:
    configs = {path: load(path) for path in {task.config for task in tasks}}
    # Given no key, the SDK would send OPENAI_API_KEY to whichever endpoint this is.
    key = os.environ[options.api_key_env] if options.api_key_env else "no-key-given"
    attempts: list[Attempt] = []
    async with openai.AsyncOpenAI(base_url=options.base_url, api_key=key) as client:
        model = Model(client, options.model, options.request, options.max_turns)
        try:
            for task in tasks:
                for mode in [options.mode] if options.mode else MODES:
                    attempts.append(latest := await attempt(model, task, configs[task.config], mode))
                    print(f"{task.id}, {mode}: {latest.status}", file=sys.stderr)
        finally:
            # What was paid for is reported even if the run is interrupted.
            if attempts:
                results = report.build(model, attempts, options.prices)
                if options.json:
                    options.json.write_text(json.dumps(results, indent=2), encoding="utf-8")
                print(report.table(results))
    return int(any(done.status == "error" for done in attempts))


def main(argv: list[str] | None = None) -> int:
    options = parse(argv)
    try:
        with tempfile.TemporaryDirectory() as folder:
            if options.tasks in SETS:
                tasks = shipped_tasks(options.tasks, Path(folder), options.limit)
            else:
                tasks = read_tasks(Path(options.tasks), options.config)
            return asyncio.run(measure(options, tasks[: options.limit]))
    except CodemodeError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
