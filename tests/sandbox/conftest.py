import pytest

from codemode_sandbox import Sandbox
from tests.sandbox.host import Host
from tests.support import CACHE


@pytest.fixture(scope="package")
async def sandbox():
    async with Sandbox(CACHE) as sandbox:
        await sandbox.ready()
        yield sandbox


@pytest.fixture
def host():
    return Host()


@pytest.fixture
def run(sandbox, host):
    return lambda code, **options: sandbox.run(host.job(code, **options))


@pytest.fixture
async def session(sandbox, host):
    interpreter = await sandbox.interpreter()
    yield lambda code, **options: interpreter.run(host.job(code, **options))
    interpreter.close()
