"""A TCP proxy on loopback whose line can be cut."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Proxy:
    def __init__(self, port: int, target: int) -> None:
        self.port, self.target = port, target
        self.listener = socket.create_server(("127.0.0.1", port))
        self.is_whole = threading.Event()
        self.is_whole.set()
        self.carried = 0
        threading.Thread(target=self.accept, daemon=True).start()

    @contextmanager
    def cut(self) -> Iterator[None]:
        """As in a network, nobody is told, and what was sent meanwhile arrives late."""
        self.is_whole.clear()
        try:
            yield
        finally:
            self.is_whole.set()

    def accept(self) -> None:
        while True:
            threading.Thread(target=self.serve, args=[self.listener.accept()[0]], daemon=True).start()

    def serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as server:
            answers = threading.Thread(target=self.carry, args=[server, client], daemon=True)
            answers.start()
            self.carry(client, server)
            answers.join()

    def carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                self.is_whole.wait()
                sink.sendall(data)
                self.carried += len(data)
        self.is_whole.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
