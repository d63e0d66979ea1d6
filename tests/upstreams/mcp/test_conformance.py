"""The client scenarios of the official MCP conformance suite."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, missing, program
from tests.upstreams.mcp.support import ON_LOOPBACK, posix_only

pytestmark = [pytest.mark.slow, posix_only, pytest.mark.usefixtures("browser")]

CLIENT = f"{sys.executable} {Path(__file__).with_name('conformance_client.py')}"
LEGACY = [
    "initialize",
    "tools_call",
    "sse-retry",
    "elicitation-sep1034-client-defaults",
    "auth/metadata-default",
    "auth/pre-registration",
    "auth/basic-cimd",
    "auth/scope-step-up",
    "auth/token-endpoint-auth-basic",
    "auth/2025-03-26-oauth-metadata-backcompat",
]
MODERN = [
    "tools_call",
    "request-metadata",
    "auth/metadata-default",
    "auth/iss-supported",
    "auth/pre-registration",
    "auth/basic-cimd",
]


def check(node, package, folder, *options):
    suite = ROOT / "tests/node/node_modules" / package / "dist/index.js"
    if not suite.exists():
        missing(package)
    argv = [node, *ON_LOOPBACK, suite, "client", "--command", CLIENT, *options]
    done = subprocess.run(argv, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    assert (done.returncode, "OVERALL: PASSED" in done.stdout) == (0, True), done.stdout


@pytest.mark.parametrize("scenario", LEGACY)
def test_legacy_scenario(scenario, tmp_path):
    check(program("node"), "@modelcontextprotocol/conformance", tmp_path, "--scenario", scenario)


@pytest.mark.parametrize("scenario", MODERN)
def test_modern_scenario(scenario, tmp_path):
    node = ROOT / ".tools/node22/bin/node"
    if not node.exists():
        missing("Node 22")
    check(node, "conformance-modern", tmp_path, "--scenario", scenario, "--spec-version", "2026-07-28")
