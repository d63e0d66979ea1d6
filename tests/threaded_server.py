"""An HTTP server that a test can stop, and start again on the same port."""

import socket
import threading
from contextlib import suppress
from http.server import ThreadingHTTPServer


class ThreadedServer(ThreadingHTTPServer):
    """Serves on loopback within a block. Leaving it also ends the connections that a handler has put in `sockets`."""

    def __init__(self, port, handler):
        super().__init__(("127.0.0.1", port), handler)
        self.sockets = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        for connection in self.sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
