"""A stand-in istio-cni: the server side of ZDS for one node."""

import contextlib
import socket
import threading

from .apps import in_background
from .protobuf import Message, encode
from .waiting import PATIENCE_S, wait_until

HELLO = b"\x08\x01"
PACKET_MOST_BYTES = 1024


def add_request(pod):
    return encode({1: {1: pod.uid, 2: {1: pod.name, 2: pod.namespace, 3: pod.service_account}}})


class ZdsConnection:
    """One proxy. Each request returns the error text of its ack, which is "" for success."""

    def __init__(self, connection):
        self.socket = connection
        connection.settimeout(PATIENCE_S)
        self.hello = connection.recv(PACKET_MOST_BYTES)

    def request(self, packet, descriptors=()):
        socket.send_fds(self.socket, [packet], descriptors)
        reply = self.socket.recv(PACKET_MOST_BYTES)
        if not reply:
            raise ConnectionResetError("the proxy hung up with no ack")
        (ack,) = Message(reply).messages(1)
        return ack.text(1)

    def add(self, pod, namespace=None):
        return self.request(add_request(pod), [(namespace or pod).fd])

    def keep(self, pod):
        return self.request(encode({5: {1: pod.uid}}))

    def delete(self, pod):
        return self.request(encode({2: {2: pod.uid}}))

    def snapshot_sent(self):
        return self.request(encode({3: {}}))

    def assert_hangs_up(self):
        assert self.socket.recv(1) == b""

    def close(self):
        self.socket.close()


class IstioCni:
    """Sends each proxy that connects a snapshot of the node's enrolled pods, while `automatic`."""

    def __init__(self, node):
        self.node = node
        # A folder for each node, since proxies meet for a hand-over beside this socket.
        self.path = node.grid.folder / node.name / "zds.sock"
        self.path.parent.mkdir(exist_ok=True)
        self.automatic = True
        self.connections = []  # each is listed once its automatic snapshot is over
        self._lock = threading.Lock()
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(self.path))
        self._listener.listen()
        self._accepting = in_background(self._accept)

    def _accept(self):
        while True:
            accepted, _ = self._listener.accept()
            with self._lock, contextlib.suppress(OSError):
                connection = ZdsConnection(accepted)
                if self.automatic:
                    for pod in [pod for pod in self.node.pods if pod.enrolled]:
                        connection.add(pod)
                    connection.snapshot_sent()
                self.connections.append(connection)

    def connection(self, number=1):
        """Waits for the connection with this number, counted from 1."""
        wait_until(lambda: len(self.connections) >= number, f"ZDS connection {number}")
        return self.connections[number - 1]

    def add(self, pod):
        """Tells the newest proxy, and returns the error text of its ack."""
        self.connection()
        with self._lock:
            pod.enrolled = True
            return self.connections[-1].add(pod)

    def delete(self, pod):
        """Tells every proxy that is still connected."""
        self.connection()
        with self._lock:
            pod.enrolled = False
            for connection in self.connections:
                with contextlib.suppress(OSError):
                    assert connection.delete(pod) == ""

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        assert isinstance(self._accepting.exception(PATIENCE_S * 2), OSError)
        self._listener.close()
        self.path.unlink(missing_ok=True)
        for connection in self.connections:
            connection.close()
