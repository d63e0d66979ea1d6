"""Prints the token experiments' results as Markdown. Those on large catalogs need MCP_CODEMODE_CORPUS."""

import argparse
import asyncio
import os
import sys
from pathlib import Path

from benchmarks.tokens import experiments, report
from benchmarks.tokens.conversation import o200k


async def _results(corpus: Path | None) -> experiments.Results:
    results = {}
    async for experiment, costs in experiments.run(o200k(corpus), corpus):
        print(f"Measured: {experiment.title}", file=sys.stderr)
        results[experiment] = costs
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tokens", description=__doc__)
    parser.add_argument("--charts", type=Path, metavar="DIR", help="also write SVG charts into this folder")
    arguments = parser.parse_args()
    corpus = Path(value).resolve() if (value := os.environ.get("MCP_CODEMODE_CORPUS")) else None
    if corpus and not (corpus / "catalogs").is_dir():
        parser.error(f"MCP_CODEMODE_CORPUS is {corpus}, which has no catalogs folder")
    results = asyncio.run(_results(corpus))
    sys.stdout.reconfigure(encoding="utf-8")
    print(report.markdown(results))
    if arguments.charts:
        report.draw(results, arguments.charts)


if __name__ == "__main__":
    main()
