"""A request to run code, and the digest by which the same script is recognised later."""

import hashlib
from dataclasses import dataclass


@dataclass(frozen=True)
class RunRequest:
    """The arguments of one `execute_code` call."""

    code: str
    """A script. With `resume` it may also be edit blocks, or empty to mean the same script again."""
    digest: str
    session: str = ""
    """The name of the session to run in. Empty for none."""
    resume: str = ""
    """The id of the run to resume or wait for. Empty for none."""
    dry_run: bool = False
    is_fresh: bool = False
    """Whether to start a new run, whatever became of earlier runs of the same code. It does not go with `resume`."""
    is_from_command: bool = False
    """Whether `mcp-codemode run` sent the request, so that advice should name its options."""

    @property
    def has_code(self) -> bool:
        return bool(self.code.strip())


def digest_of(code: str) -> str:
    # The leading space is part of the stored format. Version 1 hashed the resumed run's id before it.
    return hashlib.sha256(f" {code.strip()}".encode(errors="replace")).hexdigest()[:32]
