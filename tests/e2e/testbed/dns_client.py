"""Asks questions from a pod whose DNS is captured."""

import socket
import struct
from types import SimpleNamespace

import dns.message
import pytest

from . import apps, endpoints
from .name_server import NameServer, resolv_conf
from .netns import family_of

SERVER_IP = "10.255.0.53"
SERVER_IPV6 = "fd00:255::53"
BOTH_TRANSPORTS = pytest.mark.parametrize("tcp", [False, True], ids=["udp", "tcp"])


def dns_site(grid):
    """One node, not yet started, whose `client` has DNS captured. `web` is a service of `pod`."""
    (node,) = grid.add_nodes(1)
    client, pod = node.add_pod("client"), node.add_pod("web")
    client.capture("install", "--dns")
    upstream = NameServer(grid.hub, SERVER_IP)
    upstream.add("outside.test", "A", "192.0.2.1")
    resolv_conf(grid, SERVER_IP)
    grid.settings.update(dnsEnabled=True, **endpoints.SETTINGS)
    web = grid.add_service("web", [pod])
    return SimpleNamespace(node=node, client=client, pod=pod, web=web, upstream=upstream)


def send(pod, wire, tcp=False, server=SERVER_IP):
    """Sends to port 53, as an application does, and returns the socket."""
    connection = pod.socket(family_of(server), socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM)
    connection.connect((server, 53))
    connection.sendall(framed(wire) if tcp else wire)
    return connection


def framed(wire):
    return struct.pack("!H", len(wire)) + wire


def receive(connection):
    if connection.type == socket.SOCK_DGRAM:
        return connection.recv(65535)
    return apps.read_exactly(connection, *struct.unpack("!H", apps.read_exactly(connection, 2)))


def wire_of(name, kind="A"):
    return dns.message.make_query(name, kind).to_wire()


def ask(pod, name, kind="A", tcp=False, server=SERVER_IP, **options):
    query = dns.message.make_query(name, kind, **options)
    with send(pod, query.to_wire(), tcp, server) as connection:
        wire = receive(connection)
    reply = dns.message.from_wire(wire)
    assert query.is_response(reply)
    assert reply.question[0].name.labels == query.question[0].name.labels
    assert tcp or len(wire) <= max(512, query.payload)
    return reply


def values(reply):
    return sorted(record.to_text() for records in reply.answer for record in records)


def socks5_connect(pod, hostname, port):
    """The reply code, and the connection."""
    connection = pod.connect("127.0.0.1", 15080)
    connection.sendall(b"\5\1\0")
    assert apps.read_exactly(connection, 2) == b"\5\0"
    connection.sendall(b"\5\1\0\3" + bytes([len(hostname)]) + hostname + struct.pack("!H", port))
    return apps.read_exactly(connection, 10)[1], connection
