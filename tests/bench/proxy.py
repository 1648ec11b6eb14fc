"""A loopback proxy for HTTP/1.1 that counts what passes, and can imitate a slow link."""

import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Lock, Thread

from servers import HOST, Server

# Where Linux's `struct tcp_info` has `tcpi_last_data_recv`, which it counts in clock ticks.
LAST_DATA_RECEIVED = 52
LONGEST_TICK = 0.01
SLACK_SECONDS = 0.02


@dataclass
class Exchange:
    """One request and its answer. The times are those that the client saw."""

    asked: float
    answered: float = float("inf")
    #: Of the answer, with its headers.
    size: int = 0


class Proxy:
    def __init__(self, port: int, server: Server, round_trip: float, bytes_per_second: float) -> None:
        self.url = f"http://{HOST}:{port}"
        self._server, self._round_trip = server, round_trip
        self._exchanges: list[Exchange] = []
        self._rate, self._link, self._link_is_free = bytes_per_second, Lock(), 0.0

    def _cross_link(self, size: int) -> None:
        """Waits while the link, which all connections share, carries this and what came before."""
        with self._link:
            # A sleep that ran over costs no bandwidth.
            start = max(self._link_is_free, time.monotonic() - SLACK_SECONDS)
            done = self._link_is_free = start + size / self._rate
        if (pause := done - time.monotonic()) > 0:
            time.sleep(pause)

    def take(self) -> list[Exchange]:
        """The exchanges since the last call."""
        taken, self._exchanges = self._exchanges, []
        return taken

    def accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                Thread(target=self._relay, args=[listener.accept()[0]], daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        # A real client could send nothing until its handshake had made one round trip.
        connected = time.monotonic() + self._round_trip
        exchanges: list[Exchange] = []

        def asked(size: int) -> float:
            now = time.monotonic()
            # No client here asks again on a connection before it has the last answer.
            if not exchanges or exchanges[-1].size:
                exchanges.append(Exchange(now - _waited(client)))
                self._exchanges.append(exchanges[-1])
            return max(now, connected) + self._round_trip / 2

        def answered(size: int) -> float:
            self._cross_link(size)
            due = time.monotonic() + self._round_trip / 2
            exchanges[-1].size += size
            exchanges[-1].answered = due
            return due

        with client, socket.create_connection((HOST, self._server.port)) as server:
            upward = Thread(target=_forward, args=[client, server, asked], daemon=True)
            upward.start()
            _forward(server, client, answered)
            upward.join()


def _waited(client: socket.socket) -> float:
    """At least how long ago its last data came. With many at once, a thread is late to read it."""
    info = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, LAST_DATA_RECEIVED + 4)
    milliseconds = int.from_bytes(info[LAST_DATA_RECEIVED:], sys.byteorder)
    return max(milliseconds / 1000 - LONGEST_TICK, 0)


def _forward(source: socket.socket, sink: socket.socket, due: Callable[[int], float]) -> None:
    """Delays each chunk without holding up the next, so that it adds latency and limits no rate."""
    in_flight: SimpleQueue[tuple[float, bytes] | None] = SimpleQueue()

    def deliver() -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for when, chunk in iter(in_flight.get, None):
                time.sleep(max(when - time.monotonic(), 0))
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    deliverer = Thread(target=deliver, daemon=True)
    deliverer.start()
    with suppress(OSError):
        while chunk := source.recv(1 << 20):
            in_flight.put((due(len(chunk)), chunk))
    in_flight.put(None)
    deliverer.join()


@contextmanager
def proxy(
    server: Server, round_trip: float = 0, bytes_per_second: float = float("inf")
) -> Iterator[Proxy]:
    with socket.create_server((HOST, 0), backlog=1024) as listener:
        started = Proxy(listener.getsockname()[1], server, round_trip, bytes_per_second)
        Thread(target=started.accept, args=[listener], daemon=True).start()
        try:
            yield started
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def downloaded(exchanges: Sequence[Exchange]) -> int:
    return sum(exchange.size for exchange in exchanges)


def round_trips(exchanges: Sequence[Exchange]) -> int:
    """The longest chain of requests in which each starts after the answer to the one before."""
    length, last_answer = 0, float("-inf")
    for exchange in sorted(exchanges, key=lambda exchange: exchange.answered):
        if exchange.asked >= last_answer:
            length, last_answer = length + 1, exchange.answered
    return length
