"""Every error that the gateway raises on purpose.

CodemodeError
├── ConfigError      the config, or a host's file, cannot be used
├── UpstreamError    an upstream cannot be reached or loaded
├── StoreError       run records cannot be read or written
└── CallError        one call failed; the script sees it as `ToolError`
"""

from typing import Any, Literal

Outcome = Literal["ok", "failed", "unknown", "denied"]


class CodemodeError(Exception):
    """The base of this package's errors. The message says what happened, where, and what to do next."""


class ConfigError(CodemodeError):
    """A config cannot be used as written."""


class UpstreamError(CodemodeError):
    """An upstream cannot be reached or loaded."""


class StoreError(CodemodeError):
    """The store cannot be read or written."""


class CallError(CodemodeError):
    """A call gave no result. `outcome` is "unknown" when the upstream may have acted on it all the same."""

    def __init__(self, message: str, outcome: Outcome = "failed", *, status: int | None = None, body: Any = None):
        super().__init__(message)
        self.outcome = outcome
        self.status = status
        self.body = body
