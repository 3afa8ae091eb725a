"""A socket that leaves the mesh looks the same, from both ends, with and without the proxy.

The differences that must remain are in docs/transparency.md, and are held to that here.
"""

import contextlib
import errno
import socket
import struct
from types import SimpleNamespace

import pytest
from testbed import apps
from testbed.hosts import add_chain
from testbed.netns import add_address, family_of
from testbed.twice import directly_and_captured
from testbed.waiting import wait_until

TCP_SAVE_SYN, TCP_SAVED_SYN = 27, 28
EXPEDITED = 46 << 2


@pytest.fixture(params=[0, 1], ids=["ipv4", "ipv6"])
def site(request, grid):
    (node,) = grid.add_nodes(1)
    pod, outsider = node.add_peer("pod"), node.add_outsider("outsider")
    family = request.param
    listener = outsider.listen(80)
    listener.setsockopt(socket.SOL_TCP, TCP_SAVE_SYN, 1)

    @contextlib.contextmanager
    def connected(*options, source=None):
        """The pod's socket and the outsider's."""
        with pod.socket(family_of(pod.ips[family])) as near:
            for option in options:
                near.setsockopt(*option)
            if source:
                near.bind((source, 0))
            near.connect((outsider.ips[family], 80))
            with apps.accept(listener) as far:
                near.sendall(b"x")
                assert far.recv(1) == b"x"
                yield near, far

    def assert_alike(observe):
        direct, captured = directly_and_captured(grid, pod, observe)
        assert captured == direct
        return direct

    return SimpleNamespace(
        node=node,
        pod=pod,
        outsider=outsider,
        family=family,
        connected=connected,
        assert_alike=assert_alike,
        traffic_class=[(socket.SOL_IP, socket.IP_TOS), (socket.IPPROTO_IPV6, socket.IPV6_TCLASS)][
            family
        ],
        hops=[(socket.SOL_IP, socket.IP_TTL), (socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS)][
            family
        ],
    )


def syn_of(connection):
    syn = connection.getsockopt(socket.SOL_TCP, TCP_SAVED_SYN, 512)
    if syn[0] >> 4 == 4:
        return {"class": syn[1], "hops": syn[8], "segment": struct.unpack("!H", syn[42:44])[0]}
    traffic_class = struct.unpack("!H", syn[:2])[0] >> 4 & 0xFF
    return {"class": traffic_class, "hops": syn[7], "segment": struct.unpack("!H", syn[62:64])[0]}


def test_addresses(site):
    second = ["10.1.9.9", "fd00:1::9:9"][site.family]
    site.pod.ip_batch([add_address(second, "eth0") + " preferred_lft 0"])
    site.node.ip_batch([f"route add {second} via {site.pod.ips[site.family]} dev {site.pod.link}"])

    def addresses(source):
        with site.connected(source=source) as (near, far):
            return near.getsockname()[0], near.getpeername()[:2], far.getpeername()[0]

    seen = site.assert_alike(lambda: [addresses(None), addresses(second)])
    assert seen[1][2].endswith(second) and not seen[0][2].endswith(second)


def test_what_the_packets_carry(site):
    options = [
        (*site.traffic_class, EXPEDITED),
        (*site.hops, 255),
        (socket.SOL_TCP, socket.TCP_MAXSEG, 900),
    ]

    def syn(*chosen):
        with site.connected(*chosen) as (_, far):
            return syn_of(far)

    seen = site.assert_alike(lambda: [syn(), syn(*options)])
    assert seen[1] == {"class": EXPEDITED, "hops": 254, "segment": 900}


@pytest.mark.parametrize(
    ("option", "value", "match"),
    [
        (socket.SO_MARK, 0x80000, "meta mark & 0xf0000 != 0x80000"),
        (socket.SO_PRIORITY, 5, "meta priority != 0:5"),
    ],
    ids=["mark", "priority"],
)
def test_what_the_pods_firewall_goes_by(site, option, value, match):
    rule = f'oifname "eth0" tcp dport 80 tcp flags syn {match} drop'
    add_chain(site.pod, "type filter hook postrouting priority 0", rule)

    def observe():
        with site.connected((socket.SOL_SOCKET, option, value)) as (near, _):
            return near.getsockopt(socket.SOL_SOCKET, option)

    assert site.assert_alike(observe) == value


def test_congestion_control_and_keepalive(site):
    options = [
        (socket.SOL_TCP, socket.TCP_CONGESTION, b"reno"),
        (socket.SOL_TCP, socket.TCP_KEEPIDLE, 40),
        (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    ]

    def observe():
        with site.connected(*options) as (_, far):
            port = far.getpeername()[1]

            def listed():
                said = site.pod.run("ss", "-Htino", f"sport = :{port} and dport = :80").stdout
                return "keepalive" in said and said

            said = wait_until(listed, "the last byte to be acknowledged")
            return " reno " in said, "min" in said.split("keepalive,")[1].split(",")[0]

    assert site.assert_alike(observe) == (True, False)


def test_a_servers_mark_on_its_replies(site):
    listener = site.pod.listen(80, site.pod.ips[site.family])
    listener.setsockopt(*site.traffic_class, EXPEDITED)
    dscp = ["ip dscp", "ip6 dscp"][site.family]
    add_chain(
        site.outsider,
        "type filter hook input priority 0",
        f"tcp sport 80 tcp flags psh {dscp} != 46 drop",
    )

    def observe():
        with (
            site.outsider.connect(site.pod.ips[site.family], 80) as near,
            apps.accept(listener) as far,
        ):
            far.sendall(b"marked")
            return near.recv(6), far.getpeername()[0], far.getsockname()[:2]

    assert site.assert_alike(observe)[0] == b"marked"


def outcome(action):
    try:
        return action()
    except OSError as error:
        return errno.errorcode[error.errno]


def test_how_a_connection_ends(site):
    def half_closed():
        with site.connected() as (near, far):
            apps.send_and_finish(near, b"question")
            asked = apps.read_to_end(far)
            apps.send_and_finish(far, b"answer")
            return asked, apps.read_to_end(near)

    def aborted(by):
        with site.connected() as ends:
            apps.abort(ends[by])
            return outcome(lambda: ends[1 - by].recv(1))

    def closed_with_bytes_unread():
        with site.connected() as (near, far):
            near.sendall(b"unread")
            far.recv(1, socket.MSG_PEEK)
            far.close()
            return outcome(lambda: near.recv(1))

    def no_route():
        return outcome(lambda: site.pod.connect(["10.9.0.1", "fd00:9::1"][site.family], 80))

    site.pod.ip_batch(["route add unreachable 10.9.0.0/16", "route add unreachable fd00:9::/64"])
    seen = site.assert_alike(
        lambda: [half_closed(), aborted(0), aborted(1), closed_with_bytes_unread(), no_route()]
    )
    assert seen == [(b"question", b"answer"), *["ECONNRESET"] * 3, "EHOSTUNREACH"]


def test_the_differences_that_remain(grid, site):
    def refused():
        def dial_and_read():
            return site.pod.connect(site.outsider.ips[site.family], 81).recv(1)

        return outcome(dial_and_read)

    def keeps_its_port():
        """Ours is another socket's, so it cannot be the same."""
        with site.connected() as (near, far):
            return near.getsockname()[1] == far.getpeername()[1]

    def urgent_byte():
        with site.connected() as (near, far):
            far.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, 1)
            near.send(b"!", socket.MSG_OOB)
            apps.send_and_finish(near, b"rest")
            return apps.read_to_end(far)

    def connects_when_bound_to_a_device():
        with site.pod.socket(family_of(site.pod.ips[site.family])) as near:
            near.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
            near.settimeout(1)
            return near.connect_ex((site.outsider.ips[site.family], 82)) == 0

    def observe():
        return [refused(), keeps_its_port(), urgent_byte(), connects_when_bound_to_a_device()]

    site.outsider.listen(82)
    direct, captured = directly_and_captured(grid, site.pod, observe)
    assert direct == ["ECONNREFUSED", True, b"!rest", True]
    assert captured == ["ECONNRESET", False, b"rest", False]


def from_port(site, port):
    connection = site.outsider.socket(family_of(site.outsider.ips[site.family]))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    connection.bind((site.outsider.ips[site.family], port))
    connection.connect((site.pod.ips[site.family], 80))
    return connection


def test_a_client_behind_a_nat_may_pick_any_port(site):
    """It picks the very ports that the application sees its other connections come from."""
    listener = site.pod.listen(80)

    def observe():
        with contextlib.ExitStack() as stack:
            port, used = 20000, set()
            for _ in range(20):
                while port in used:
                    port += 1
                used.add(port)
                near = stack.enter_context(from_port(site, port))
                far = stack.enter_context(apps.accept(listener))
                stack.callback(apps.abort, near)
                far.sendall(b"hello")
                assert near.recv(5) == b"hello"
                port = far.getpeername()[1]
            return len(used)

    assert site.assert_alike(observe) == 20


def test_under_rules_with_no_zone_a_dial_keeps_off_the_clients_ports(grid, site):
    site.pod.capture()
    site.pod.enrolled = True
    site.pod.serve(80)
    grid.start()
    site.pod.run("nft", "delete table inet hboned_zones")
    # The daemon's dials take the odd ports from 61001 up, in turn.
    for port in (61005, 61007, 20000, 20001, 20002):
        apps.assert_echoes(from_port(site, port))
