"""Moving a host's servers behind the gateway, and back."""

from mcp_codemode.cli.hosts.installing import install
from mcp_codemode.cli.hosts.table import HOSTS
from mcp_codemode.cli.hosts.uninstalling import uninstall

__all__ = ["HOSTS", "install", "uninstall"]
