"""Randomness that follows from the run's seed.

Each task draws from a stream of its own, named by its place in the tree of tasks. So a resumed script gets the same
UUIDs even though its replies arrive in another order.
"""

import asyncio
import functools
import hashlib
import os
import random

from guest import state

_seed = random.Random.seed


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
        generator = state.run.shared_generator
        if generator is None:
            stream = _current()
            generator = stream.generator = stream.generator or random.Random()
        return method(generator, *args, **kwargs)

    return draw


def _setting(name):
    """A script that sets the state itself expects Python's one sequence, whichever task draws from it."""

    def set_state(*args, **kwargs):
        state.run.shared_generator = random.Random(0)
        getattr(state.run.shared_generator, name)(*args, **kwargs)

    return set_state


def install():
    os.urandom = random._urandom = urandom
    random.Random.seed = _seed_from_stream
    for name in random.__all__:
        if name.islower():
            setattr(random, name, _setting(name) if name in ("seed", "setstate") else _drawing(name))
