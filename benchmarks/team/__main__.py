import argparse
import asyncio
import sys

from benchmarks.team import load, token_cost

parser = argparse.ArgumentParser(prog="python -m benchmarks.team", description="Exits 1 if a check fails.")
parser.add_argument("table", nargs="?", choices=["load", "token"], default="load")
parser.add_argument("--callers", type=int, default=200)
parser.add_argument("--active", type=int, default=30, help="how many of the callers have a server")
parser.add_argument("--seconds", type=float, default=300, help="how long the callers work")
parser.add_argument("--rounds", type=int, default=300, help="for token")
options = parser.parse_args()
if not 2 <= options.active <= options.callers:
    parser.error("--active must be at least 2, and at most --callers")
if options.rounds < 2:
    parser.error("--rounds must be at least 2")
if options.table == "load":
    held = asyncio.run(load.measure(options.callers, options.active, options.seconds))
else:
    held = asyncio.run(token_cost.measure(options.rounds))
sys.exit(0 if held else "A check failed.")
