import subprocess

import pytest

from tests.support import accepts, free_port, program, until


@pytest.fixture
async def redis_server(tmp_path):
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            await until(lambda: accepts(port))
            process.url = f"redis://127.0.0.1:{port}/0"
            yield process
        finally:
            process.kill()
