"""A TCP proxy on loopback that simulates a network partition between one worker and one server."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Proxy:
    """Forwards connections from `port` to the port `target`."""

    def __init__(self, port: int, target: int) -> None:
        self.port = port
        self.target = target
        self.listener = socket.create_server(("127.0.0.1", port))
        self.is_connected = threading.Event()
        self.is_connected.set()
        self.forwarded_bytes = 0
        threading.Thread(target=self.accept, daemon=True).start()

    @contextmanager
    def cut(self) -> Iterator[None]:
        """Holds back all data without closing a connection. What was sent meanwhile arrives late."""
        self.is_connected.clear()
        try:
            yield
        finally:
            self.is_connected.set()

    def accept(self) -> None:
        while True:
            threading.Thread(target=self.serve, args=[self.listener.accept()[0]], daemon=True).start()

    def serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as server:
            answers = threading.Thread(target=self.forward, args=[server, client], daemon=True)
            answers.start()
            self.forward(client, server)
            answers.join()

    def forward(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                self.is_connected.wait()
                sink.sendall(data)
                self.forwarded_bytes += len(data)
        self.is_connected.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
