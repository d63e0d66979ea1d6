"""The gateway that both tables measure, with the tests' real issuer."""

import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.team.deployment import Deployment
from tests.team.servers import stdio_entry


@contextmanager
def deployed(server_keys: dict[str, object], **settings: object) -> Iterator[Deployment]:
    """Start a gateway with one stdio server, `own`, which tells whose process it is."""
    with tempfile.TemporaryDirectory() as folder, Deployment(Path(folder)) as deployment:
        server = stdio_entry(Path(folder, "server.jsonl"), **server_keys)
        deployment.start({"own": server}, **settings)
        threading.Thread(target=sys.stderr.writelines, args=(deployment.process.stderr,), daemon=True).start()
        yield deployment
