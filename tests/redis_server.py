"""A Redis of the test's own, which it can stop and start again on the same port, and one that fails over."""

import json
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from itertools import chain

import redis

from tests.support import free_port, program

# The gateway's user is `app`, who has no dangerous commands. The test's own client keeps them.
RESTRICTED_USER = ["--user", "app", "on", ">app-password-0123", "~mcp-codemode:*", "+@all", "-@dangerous"]


def as_restricted_user(url):
    return url.replace("//", "//app:app-password-0123@")


class RedisServer:
    def __init__(self, folder, *more_options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.dump = folder / "dump.rdb"
        self.client = redis.Redis(port=self.port, host="127.0.0.1", retry=None)
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--dir", folder]
        self._command = [program("redis-server"), *options, *more_options]
        self._process = None

    def start(self):
        """With what was last saved, if anything was."""
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        for _ in range(3000):
            try:
                return self.client.ping()
            except redis.ConnectionError:
                time.sleep(0.01)
        raise TimeoutError("Redis did not start")

    def shut_down(self):
        self._process.terminate()
        self._process.wait()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()


class Proxy:
    """A TCP proxy on loopback. A connection stays with the port that was `target` when it was made."""

    def __init__(self, target, rewrite=lambda reply: reply):
        self.target = target
        self.silent_ports = set()
        """Nothing passes to or from these, and no connection is closed, as when a machine has vanished."""
        self._rewrite = rewrite
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _close(*self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                self._connect(self._listener.accept()[0], self.target)

    def _connect(self, client, port):
        try:
            server = socket.create_connection(("127.0.0.1", port))
        except OSError:
            _close(client)
            return
        self._sockets += [client, server]
        for source, sink, rewrite in [(client, server, bytes), (server, client, self._rewrite)]:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._copy, args=[source, sink, rewrite, port], daemon=True).start()

    def _copy(self, source, sink, rewrite, port):
        with suppress(OSError):
            while data := source.recv(65536):
                if port not in self.silent_ports:
                    sink.sendall(rewrite(data))
        _close(source, sink)


def _close(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()


class HostedRedis(ExitStack):
    """A primary and its replica behind one address. `url` is the default user's, and `restricted_url` is app's."""

    def __init__(self, folder, *options):
        super().__init__()
        self._folder = folder
        self._options = [*RESTRICTED_USER, "--repl-diskless-sync-delay", "0", *options]

    def __enter__(self):
        with ExitStack() as stack:
            self.primary, self.replica = [stack.enter_context(self._server(name)) for name in ("first", "second")]
            self.address = stack.enter_context(Proxy(self.primary.port))
            self._link = stack.enter_context(Proxy(self.primary.port))
            self.follow()
            self.push(stack.pop_all())
        self.url = self.address.url
        self.restricted_url = as_restricted_user(self.url)
        return self

    def _server(self, name):
        (self._folder / name).mkdir()
        return RedisServer(self._folder / name, *self._options)

    def follow(self):
        """Make the replica follow the primary, and wait until it does."""
        self._link.target = self.primary.port
        self._link.silent_ports.clear()
        self.replica.client.replicaof("127.0.0.1", self._link.port)
        self.catch_up()

    def catch_up(self):
        for _ in range(300):
            with self.primary.client.pipeline(transaction=False) as batch:
                if batch.incr("catch-up").wait(1, 100).execute()[1]:
                    return
        raise TimeoutError("The replica did not catch up")

    def lag(self):
        """The replica stays connected, and receives nothing more."""
        self.catch_up()
        self._link.silent_ports.add(self.primary.port)

    def disconnect_replica(self):
        """The replica receives nothing more, and the primary knows that it has none."""
        self.catch_up()
        self.replica.client.replicaof("127.0.0.1", free_port())
        self.primary.client.client_kill_filter(_type="replica")

    def promote(self):
        """The two servers change places. The former primary is left as it is."""
        self.replica.client.replicaof("NO", "ONE")
        self.primary, self.replica = self.replica, self.primary
        self.address.target = self.primary.port


def save_keys(client, path):
    """As JSON, since an older Redis cannot load a newer one's dump."""
    readers = {
        b"string": lambda key: ["SET", client.get(key)],
        b"list": lambda key: ["RPUSH", *client.lrange(key, 0, -1)],
        b"set": lambda key: ["SADD", *sorted(client.smembers(key))],
        b"hash": lambda key: ["HSET", *chain.from_iterable(client.hgetall(key).items())],
        b"zset": lambda key: [
            "ZADD",
            *(part for member, score in client.zrange(key, 0, -1, withscores=True) for part in (b"%r" % score, member)),
        ],
    }
    commands = []
    for key in sorted(client.keys()):
        command, *values = readers[client.type(key)](key)
        commands.append(json.dumps([command, *(part.decode("latin-1") for part in (key, *values))]))
    path.write_text("\n".join(commands) + "\n")


def load_keys(client, path):
    for command, *parts in map(json.loads, path.read_text().splitlines()):
        client.execute_command(command, *(part.encode("latin-1") for part in parts))
