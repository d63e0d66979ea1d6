"""The `mcp-codemode` command. `commands.py` declares the subcommands, and the other modules carry them out."""

import sys

from mcp_codemode.server.startup_cache import cache_file
from mcp_codemode.server.startup_cache.early_responder import EarlyResponder


def main() -> None:
    # Hosts start the gateway for every conversation, and some wait less than a second for its handshake. So the
    # startup cache begins to answer before anything else is imported.
    cache = cache_file.load() if sys.argv[1:2] == ["serve"] else None
    early_responder = EarlyResponder(cache.answers) if cache else None

    from mcp_codemode.cli.startup import command_output

    with command_output():
        has_log_option = any(argument.startswith("--log-format") for argument in sys.argv)
        if cache and early_responder and not has_log_option:
            from mcp_codemode.cli.serve import serve_stdio

            # The cache is for this exact command line, so the arguments need no parsing.
            serve_stdio(cache.config, early_responder)
        else:
            from mcp_codemode.cli.commands import app

            app(prog_name="mcp-codemode", obj=early_responder)
