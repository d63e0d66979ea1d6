"""Randomness that follows from the run's seed.

Each task draws from a stream of its own, named by its place in the tree of tasks. So a resumed script gets the same
UUIDs even though its replies arrive in another order.
"""

import asyncio
import functools
import hashlib
import os
import random

from guest.runtime import state

_seed = random.Random.seed
# Set once a script chooses a seed, and kept for the rest of its session.
_shared = None


class _Stream:
    __slots__ = ("children", "draws", "generator", "path")

    def __init__(self, path):
        self.path = path
        self.children = self.draws = 0
        self.generator = None


def _current():
    streams = state.run.streams
    return streams.get(asyncio.current_task()) or streams.get(None) or streams.setdefault(None, _Stream(""))


def branch(task):
    parent = _current()
    parent.children += 1
    state.run.streams[task] = _Stream(f"{parent.path}/{parent.children}")


def share(task):
    state.run.streams[task] = _current()


def urandom(size):
    if size < 0:
        raise ValueError("negative argument not allowed")
    stream = _current()
    stream.draws += 1
    return hashlib.shake_256(f"{state.run.seed}{stream.path}#{stream.draws}".encode()).digest(size)


def _seed_from_stream(self, a=None, version=2):
    _seed(self, int.from_bytes(urandom(32)) if a is None else a, version)


def _drawing(name):
    method = getattr(random.Random, name)

    @functools.wraps(method)
    def draw(*args, **kwargs):
        generator = _shared
        if generator is None:
            stream = _current()
            generator = stream.generator = stream.generator or random.Random()
        return method(generator, *args, **kwargs)

    return draw


def seed(a=None, version=2):
    """A script that gives a seed expects Python's one sequence, whichever task draws from it."""
    global _shared
    _shared = None
    if a is not None:
        _shared = random.Random(0)
        _shared.seed(a, version)


def setstate(saved):
    seed(0)
    _shared.setstate(saved)


def install():
    os.urandom = random._urandom = urandom
    random.Random.seed = _seed_from_stream
    for name in filter(str.islower, random.__all__):
        setattr(random, name, _drawing(name))
    random.seed, random.setstate = seed, setstate
