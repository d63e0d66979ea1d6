"""The image's entry point. The state that importing this module leaves behind is where every instance starts."""

import gc
import sys

import wit_world

from guest import channel, entropy, loop, runner, script, sdk, shims, stdlib, streams

_REHEARSED = """
rows = await asyncio.gather(*(tools.a.b(n=n, s="x") for n in range(2)))
for n in range(2):
    row = await tools.a.b(n=n)
print(len(rows), f"{row['id']}")
{"sum": sum(row["id"] for row in rows), "tags": [tag for tag in row["tags"]]}
"""
_ROW = '{"id":2,"tags":["a",1.5,null]}'
_EXPECTED = 'v{"sum":4,"tags":["a",1.5,null]}'


def _stand_in(frame):
    return "\x1e".join([f"{number}v{_ROW}" for number in channel.pending]) if frame[0] == "w" else ""


def _rehearse():
    """Run a typical script against a stand-in gateway, and forget it.

    This is the self-test. It also takes the page faults, which are most of a short run's time, before the job comes.
    """
    channel.exchange = _stand_in
    ending = runner.run(_REHEARSED, 0, [], 0)
    channel.exchange = wit_world.exchange
    if ending != _EXPECTED:
        raise RuntimeError(ending)
    runner.forget()
    script.sources.clear()


class WitWorld(wit_world.WitWorld):
    def serve(self, rehearse):
        if rehearse:
            _rehearse()
        ending = ""
        while True:
            ending = runner.run(*channel.next_job(ending))


def _bake():
    stdlib.load()
    for part in (shims, entropy, loop, sdk, streams):
        part.install()
    stdlib.seal()
    runner.forget()
    # The runtime's own frames are not the script's to pay for.
    sys.setrecursionlimit(1030)
    # The interpreter specialises bytecode that has run a few times.
    for _ in range(64):
        _rehearse()
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


_build_log = sys.stderr
try:
    _bake()
except BaseException:
    sys.stderr = _build_log
    raise
