"""The hand-over link, by field number, so that a test can play either daemon or stand between."""

import contextlib
import os
import select
import socket
import struct

from .apps import in_background
from .protobuf import Message, encode
from .waiting import PATIENCE_S

HELLO, BORROW, LEND, READY, STOPPING, PARCEL, ACCEPT, REFUSE, COMMIT, FINISHED = range(1, 11)
KIND, GREETING, REPLACE, FORMAT, STATE, CAUSE = 1, 2, 5, 6, 7, 8  # fields of a message
PACKET_BYTES = 1 << 16


class Link:
    def __init__(self, connection):
        self.socket = connection
        connection.settimeout(PATIENCE_S)

    def send(self, message, fds=()):
        data = encode(message)
        prefix = struct.pack("!II", len(data), len(fds))
        for start in range(0, len(data), PACKET_BYTES):
            socket.send_fds(self.socket, [prefix, data[start : start + PACKET_BYTES]], fds)
            prefix, fds = b"\0", ()

    def receive(self):
        """A Message, and descriptors for the caller to close."""
        packet, fds, _, _ = socket.recv_fds(self.socket, 8 + PACKET_BYTES, 250)
        if not packet:
            raise ConnectionResetError("the daemon hung up")
        data, (length, _) = packet[8:], struct.unpack_from("!II", packet)
        while len(data) < length:
            data += self.socket.recv(1 + PACKET_BYTES)[1:]
        return Message(data), fds

    def close(self):
        self.socket.close()


def listen(node, path):
    listener = node.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(str(path))
    listener.listen()
    return listener


def dial(node, path):
    connection = node.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.connect(str(path))
    return Link(connection)


def interpose(node, rewrite):
    """Stands between the node's daemon and its next successor, which gets a socket of its own.

    rewrite(message) gives the messages to pass on in its place. The descriptors go with the last.
    """
    old_path = node.settings["handoverSocket"]
    path = node.settings["handoverSocket"] = old_path.with_stem(old_path.stem + "+")
    listener = listen(node, path)

    def relay():
        with listener:
            links = [Link(listener.accept()[0]), dial(node, old_path)]
        with contextlib.suppress(ConnectionError), links[0].socket, links[1].socket:
            while ready := select.select([link.socket for link in links], [], [], PATIENCE_S)[0]:
                source, target = links if ready[0] is links[0].socket else reversed(links)
                message, fds = source.receive()
                try:
                    *before, last = rewrite(message)
                    for each in before:
                        target.send(each)
                    target.send(last, fds)
                finally:
                    for fd in fds:
                        os.close(fd)

    return in_background(relay)


def play_predecessor(node, listener):
    """Accepts a successor, and returns the link once that awaits parcels."""
    link = node.own(Link(listener.accept()[0]))
    answers = {
        HELLO: {KIND: HELLO, GREETING: {1: 1, 2: 1, 3: "python", 4: node.name}},
        BORROW: {KIND: LEND},
        READY: {KIND: STOPPING},
    }
    kind = None
    while kind != READY:
        message, fds = link.receive()
        for fd in fds:
            os.close(fd)
        (kind,) = message[KIND]
        link.send(answers[kind])
    return link


def play_successor_until_parcel(node):
    """Asks for the flows as `--replace` does, and hangs up on the first parcel."""
    with contextlib.closing(dial(node, node.settings["handoverSocket"])) as link:
        link.send({KIND: HELLO, GREETING: {1: 1, 2: 1, 3: "python", 4: node.name}})
        link.send({KIND: READY, REPLACE: 1})
        kind = None
        while kind != PARCEL:
            message, fds = link.receive()
            for fd in fds:
                os.close(fd)
            (kind,) = message[KIND]
