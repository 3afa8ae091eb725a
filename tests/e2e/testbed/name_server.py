"""A name server on dnspython, for the daemon to ask."""

import contextlib
import socket
import threading
from types import SimpleNamespace

import dns.flags
import dns.message
import dns.query
import dns.rcode
import dns.rrset

from .apps import in_background
from .netns import add_address, family_of
from .waiting import PATIENCE_S

SOA = dns.rrset.from_text("test.", 60, "IN", "SOA", "ns.test. admin.test. 1 2 3 4 5")


class NameServer:
    """Serves port 53 of a new address in `namespace`, over UDP and TCP.

    A test may replace `respond`, which gives the replies to a query: messages or bytes.
    """

    def __init__(self, namespace, ip):
        namespace.ip_batch([add_address(ip, "lo")])
        self.ip = ip
        self.records = {}  # by name and type
        self.keyring = None  # for signed queries
        self.queries = []  # each with message, ip, port and tcp
        self.respond = lambda query: [self.reply_to(query)]
        self._socket = namespace.socket(family_of(ip), socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        self._socket.bind((ip, 53))
        self._socket.settimeout(None)
        self._serving = in_background(self._serve_datagrams)
        namespace.serve(53, self._serve_stream, ip)
        namespace.own(self)

    def delay(self, seconds):
        """From now on each reply to a datagram comes so much later, and holds no other up."""

        def respond(query):
            wire = self.reply_to(query).to_wire()

            def send():
                with contextlib.suppress(OSError):
                    self._socket.sendto(wire, (query.ip, query.port))

            threading.Timer(seconds, send).start()
            return []

        self.respond = respond

    def fail(self, code, suffix=""):
        """From now on answers with this code for the names that end so."""

        def respond(query):
            if not str(query.message.question[0].name).endswith(f"{suffix}."):
                return [self.reply_to(query)]
            reply = dns.message.make_response(query.message, recursion_available=True)
            reply.set_rcode(code)
            return [reply]

        self.respond = respond

    def add(self, name, kind, *values, ttl=60):
        records = dns.rrset.from_text(f"{name}.", ttl, "IN", kind, *values)
        self.records[records.name, records.rdtype] = records

    def reply_to(self, query):
        reply = dns.message.make_response(query.message, recursion_available=True)
        question = query.message.question[0]
        if (question.name, question.rdtype) in self.records:
            reply.answer.append(self.records[question.name, question.rdtype])
        else:
            reply.authority.append(SOA)
            if all(name != question.name for name, _ in self.records):
                reply.set_rcode(dns.rcode.NXDOMAIN)
        limit = 65535 if query.tcp else max(512, query.message.payload)
        if len(reply.to_wire(max_size=65535)) > limit:
            reply.answer.clear()
            reply.flags |= dns.flags.TC
        return reply

    def _replies(self, message, address, tcp):
        query = SimpleNamespace(message=message, ip=address[0], port=address[1], tcp=tcp)
        self.queries.append(query)
        replies = self.respond(query)
        return [r if isinstance(r, bytes) else r.to_wire(max_size=65535) for r in replies]

    def _serve_datagrams(self):
        while (received := self._socket.recvfrom(65535))[1]:
            message = dns.message.from_wire(received[0], self.keyring)
            for reply in self._replies(message, received[1], False):
                self._socket.sendto(reply, received[1])

    def _serve_stream(self, connection):
        while True:
            message, _ = dns.query.receive_tcp(connection, keyring=self.keyring)
            for reply in self._replies(message, connection.getpeername(), True):
                dns.query.send_tcp(connection, reply)

    def close(self):
        # It fails on a socket with no peer, but wakes the reader all the same.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)
        self._serving.result(PATIENCE_S)


def resolv_conf(grid, *ips, search=()):
    """Makes the grid's daemons ask these servers, and returns the file's path."""
    path = grid.folder / "resolv.conf"
    lines = [f"nameserver {ip}" for ip in ips] + [f"search {' '.join(search) or '.'}"]
    path.write_text("\n".join(lines) + "\n")
    grid.settings["resolvConf"] = str(path)
    return path
