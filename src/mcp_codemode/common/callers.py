"""The names of callers, which stored runs, questions and credentials are filed under, and each caller's own folder."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from mcp_codemode.common import files

LOCAL = "local"
"""The caller on stdio, on the command line and in the library: the user who runs the gateway."""
CONFIGURED_PREFIX = "http:"
"""A configured caller's name is this prefix and its key in `http.callers`."""
SIGNED_IN_PREFIX = "oidc:"
TOKEN_HOLDER = "loopback:token"
"""The caller of `serve --http` with no `callers`, who has the token in the state folder."""
ANONYMOUS = "loopback:open"
"""The caller of `serve --http --open`. It may be any local program, so it shares nothing with `TOKEN_HOLDER`."""


@dataclass(frozen=True)
class Identity:
    """Who sent a request."""

    name: str
    groups: frozenset[str] = frozenset()
    """The groups in a signed-in caller's token. A configured caller's are in the config."""
    display_name: str = ""
    """An email address or a username from the token. It may change, so it decides nothing."""


def signed_in_name(issuer: str, subject: str) -> str:
    """A subject is unique only at its issuer, so the name has a digest of that too."""
    return f"{SIGNED_IN_PREFIX}{_digest(issuer.rstrip('/'))[:8]}:{subject}"


def is_team_caller(name: str) -> bool:
    """Whether a caller is configured or signed in, and so is someone other than the user who runs the gateway."""
    return name.startswith((CONFIGURED_PREFIX, SIGNED_IN_PREFIX))


def short_id(name: str) -> str:
    """Return a digest of a caller's name, for links and folder names."""
    return _digest(name)[:24]


def caller_folder(name: str) -> Path:
    """Return the folder of all that is kept on this machine's disk for one caller's servers."""
    return files.state_dir() / "callers" / short_id(name)


def caller_data_folder(name: str) -> Path:
    """Return the folder that `${callerDir}` stands for."""
    return caller_folder(name) / "data"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
