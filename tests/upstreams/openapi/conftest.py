import json
from contextlib import AsyncExitStack

import pytest

from tests.upstreams.openapi.support import recorder, running


@pytest.fixture
def server():
    with recorder() as server:
        yield server


@pytest.fixture
def other():
    """A second origin."""
    with recorder() as server:
        yield server


@pytest.fixture
async def load(server, tmp_path):
    """Starts an upstream from a document, bytes, path or URL. Its requests go to `server`."""
    async with AsyncExitStack() as stack:

        async def load(spec, **settings):
            if isinstance(spec, dict | bytes):
                path = tmp_path / "spec"
                path.write_bytes(spec if isinstance(spec, bytes) else json.dumps(spec).encode())
                spec = path
            return await stack.enter_async_context(running(spec, **{"baseUrl": server.url} | settings))

        yield load
