"""Small applications. The functions work alike on sockets and on HBONE streams."""

import contextlib
import fcntl
import hashlib
import random
import socket
import struct
import termios
import threading
from concurrent.futures import Future

from .waiting import PATIENCE_S

CHUNK = 1 << 18
GREETING = b"220 the server speaks first\r\n"


def in_background(function, *arguments):
    """Runs the function on a thread of its own, and returns its Future."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def read_exactly(connection, count):
    data = bytearray()
    while len(data) < count:
        chunk = connection.recv(min(count - len(data), CHUNK))
        if not chunk:
            raise EOFError(f"the connection ended after {len(data)} of {count} bytes")
        data += chunk
    return bytes(data)


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(CHUNK), b""))


def send_and_finish(connection, data):
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)


def exchange(connection, data):
    """Sends `data` and a FIN while reading, and returns all that came back."""
    sending = in_background(send_and_finish, connection, data)
    reply = read_to_end(connection)
    sending.result(PATIENCE_S)
    return reply


def assert_echoes(connection, data=b"are you there?"):
    """Leaves the connection open, and returns it."""
    connection.sendall(data)
    assert read_exactly(connection, len(data)) == data
    return connection


def assert_turned_away(namespace, ip, port):
    """A new connection is refused, reset or closed, with no byte in reply."""
    with contextlib.suppress(ConnectionError), namespace.connect(ip, port) as connection:
        connection.sendall(b"let me in")
        assert connection.recv(1) == b""


def assert_ended(connection):
    """The connection is reset or closed, with no further byte."""
    with contextlib.suppress(ConnectionError):
        assert connection.recv(1) == b""


def assert_reset(connection):
    """Whatever is still to be read ends in a reset, and not in a FIN."""
    with contextlib.suppress(ConnectionResetError):
        read_to_end(connection)
        raise AssertionError("the connection was closed cleanly")


def drain(connection):
    """Reads until the other side ends the connection, in whichever way."""
    with contextlib.suppress(ConnectionError):
        read_to_end(connection)


def fill(connection):
    """Writes to a socket until the path takes no more for a while. Returns what was written."""
    block, written = random.Random(0).randbytes(CHUNK), bytearray()
    connection.settimeout(0.3)
    with contextlib.suppress(TimeoutError):
        while len(written) < 1 << 27:
            written += block[: connection.send(block)]
        raise AssertionError("128 MiB went in and nothing pushed back")
    connection.settimeout(PATIENCE_S)
    return bytes(written)


def unacknowledged(connection):
    return struct.unpack("i", fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)))[0]


def accept(listener):
    connection, _ = listener.accept()
    connection.settimeout(PATIENCE_S)
    return connection


def abort(connection):
    """Closes a socket with a TCP reset."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def echo(connection):
    while data := connection.recv(CHUNK):
        connection.sendall(data)


def server_first(connection):
    connection.sendall(GREETING)
    echo(connection)


def saying(text):
    """A server that sends `text` and closes, so that a test can tell who answered."""
    return lambda connection: connection.sendall(text.encode())


def ask(namespace, ip, port):
    """What a `saying` server says."""
    with namespace.connect(ip, port) as connection:
        return read_to_end(connection).decode()


def sink(connection):
    """Reads to the end, then answers with the SHA-256 of what it read."""
    digest = hashlib.sha256()
    while data := connection.recv(CHUNK):
        digest.update(data)
    connection.sendall(digest.digest())


def aborting(connection):
    """Answers the first byte with a reset."""
    connection.recv(1)
    abort(connection)


class Server:
    """Runs handler(connection) on a thread for each connection, and then closes it."""

    def __init__(self, listener, handler):
        self.peers = []  # the source IP of each connection so far
        self._listener = listener
        self._handler = handler
        self._open = set()
        listener.settimeout(None)
        self._accepting = in_background(self._accept)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, address = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.peers.append(address[0].removeprefix("::ffff:"))
                self._open.add(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with connection, contextlib.suppress(OSError, EOFError):
            self._handler(connection)
        self._open.discard(connection)

    @property
    def open_count(self):
        return len(self._open)

    def close(self):
        # Unlike close, shutdown wakes a thread that is blocked on the socket.
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.result(PATIENCE_S)
        self._listener.close()
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
