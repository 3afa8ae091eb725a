"""The saved state: the committed sample, a later format, and state that cannot be read."""

import base64
import json
import re
import signal
import struct

import pytest
from testbed import apps, handover, upgrades
from testbed.daemon import REPOSITORY
from testbed.handover import FORMAT, GREETING, KIND, STATE
from testbed.protobuf import Message, encode

# For each field of a message that holds another, the same about that one.
TLS = {3: {}, 4: {}}
TUNNEL = {4: {}, 5: {}, 6: TLS, 10: {}, 11: {}, 12: {}, 13: {}}
FLOW = {number: {} for number in (1, 2, 14, 15, 16, 17, 19, 21, 22, 23)}
MESSAGE = {GREETING: {}, 3: {}, STATE: {3: TUNNEL, 4: FLOW}}


def number(message, field):
    return message[field][0] if message[field] else 0


@pytest.mark.settings(logLevel="debug", workers=1)
def test_the_sample_of_format_1_carries_traffic(grid):
    """Every release must pass this with the file as it is. Both ends of its tunnel are in it."""
    sample = json.loads((REPOSITORY / "tests/samples/state-format-1.json").read_text())
    (node,) = grid.add_nodes(1)
    client, server = node.add_pod("client"), node.add_pod("server")
    server.serve(7)
    node.settings["handoverSocket"] = grid.folder / "n1.sock"
    with handover.listen(node, node.settings["handoverSocket"]) as rendezvous:
        node.launch(node.config())
        link = handover.play_predecessor(node, rendezvous)
    listener = node.listen(9, "127.0.0.1")

    def socket_pair():
        return node.connect("127.0.0.1", 9), node.own(apps.accept(listener))

    def restore(name, wire=None):
        """Gives each leg a new socket. Returns [(the far end of that socket, the saved leg)]."""
        state = base64.b64decode("".join(sample[name]))
        parcel, legs = Message(state), []
        sockets = {1: wire} if wire else {}
        for flow in sorted(parcel.messages(4), key=lambda flow: flow[5]):
            for leg in flow.messages(1) + flow.messages(2):
                ours, sockets[number(leg, 1)] = socket_pair()
                legs.append((ours, leg))
        fds = [sockets[key].fileno() for key in sorted(sockets)]
        link.send({KIND: handover.PARCEL, FORMAT: 1, STATE: state}, fds)
        assert link.receive()[0][KIND] == [handover.ACCEPT]
        link.send({KIND: handover.COMMIT})
        for passed in sockets.values():
            passed.close()
        return legs

    wire = socket_pair()
    idle, half_closed, stalled = zip(restore("client", wire[0]), restore("server", wire[1]))
    plain = restore("plain")
    restore("double", socket_pair()[0])
    link.send({KIND: handover.FINISHED})
    node.daemon.wait_for("took over")

    def assert_carries(writer, reader):
        sending = apps.in_background(apps.send_and_finish, writer[0], upgrades.PATTERN)
        intact = apps.read_to_end(reader[0]) == b"".join(reader[1][2]) + upgrades.PATTERN
        assert intact
        sending.result()

    assert stalled[1][1][2], "the sample has bytes that wait for the application"
    assert_carries(*reversed(half_closed))
    for ends in (idle, stalled, plain):
        assert_carries(*ends)
        assert_carries(*reversed(ends))
    lines = {"bytes_sent": len(b"that is all"), "bytes_recv": len(upgrades.PATTERN)}
    node.daemon.wait_for("connection complete", {"dst.identity": server.identity}, **lines)
    apps.assert_echoes(client.connect(server.ip, 7))
    assert node.daemon.find("tunnel established"), "the sample's root is not trusted here"


@pytest.fixture
def running(grid):
    """A node with a tunnel in each role and a plain flow; `check` ends the flows."""
    (node,) = grid.add_nodes(1)
    client, server = node.add_pod("client"), node.add_pod("server")
    sources = [client, node.add_outsider("outsider")]
    server.serve(7)
    upgrades.enable(grid)
    grid.start()
    flows = [upgrades.Busy(apps.assert_echoes(pod.connect(server.ip, 7))) for pod in sources]
    return node, lambda: [flow.finish() for flow in flows]


def with_extra_fields(message, shape):
    for field, inner in shape.items():
        message[field] = [encode(with_extra_fields(m, inner)) for m in message.messages(field)]
    return {**message, 100: 2, 101: "from format 2", 102: {1: [1, 2]}}


def as_release(least, most):
    def rewrite(message):
        if message[GREETING]:
            message[GREETING] = [encode({**message.message(GREETING), 1: least, 2: most})]
        return [message]

    return rewrite


def test_a_made_up_format_2_works_in_both_directions(running):
    """Each daemon sees the other as a later release: first an upgrade, and also a roll-back."""
    node, check = running

    def as_format_2(message):
        (message,) = as_release(1, 2)(message)
        unknown_kind = [] if message[GREETING] else [{KIND: 99, 100: 1}]
        return [*unknown_kind, with_extra_fields(message, MESSAGE)]

    relaying = handover.interpose(node, as_format_2)
    old = node.daemon
    assert upgrades.upgrade(node) == [3]
    relaying.result()
    assert old.wait_for("successor connected")["format"] == 1
    assert node.daemon.wait_for("following the running daemon")["format"] == 1
    check()


def test_a_release_with_no_format_in_common_is_not_followed(running):
    node, check = running
    old = node.daemon
    handover.interpose(node, as_release(2, 3))
    new = node.start()
    cause = re.compile("needs a state format from 2 to 3, and this one has 1 to 1")
    old.wait_for("successor gone", error=cause)
    new.wait_for(re.compile("its flows will drain"), error=cause)
    check()


def without_tls(state):
    parcel = Message(state)
    parcel[3] = [encode({**tunnel, 6: tunnel[6][0][:40]}) for tunnel in parcel.messages(3)]
    parcel[4] = [encode({**flow, 6: 77}) for flow in parcel.messages(4)]
    return encode(parcel)


@pytest.mark.parametrize(
    ("field", "damage", "cause"),
    [
        (STATE, lambda state: state[:-3], "the state is truncated or malformed"),
        (STATE, without_tls, "saved (TLS session|flow) is malformed"),
        (FORMAT, lambda _: 7, "the state is in format 7, not the agreed 1"),
    ],
    ids=["truncated", "malformed", "unknown"],
)
def test_bad_state_is_refused_and_its_flows_stay(running, field, damage, cause):
    node, check = running
    handover.interpose(node, lambda m: [{**m, field: [damage(value) for value in m[field]]}])
    old = upgrades.follow(node)
    old.signal(signal.SIGTERM)
    assert old.wait_for("handed over")["flows"] == 0
    old.wait_for(re.compile("refused some flows"), error=re.compile(cause), count=3)
    node.daemon.wait_for("refusing saved state", error=re.compile(cause), count=3)
    check()
    old.wait_exit()


@pytest.mark.parametrize(
    ("packet", "cause"),
    [
        (b"abc", "wrong size|size limit"),
        (struct.pack("!II", 1 << 31, 0), "above the size limit"),
        (struct.pack("!II", 2, 0) + b"\xff\xff", "cannot be decoded"),
        (struct.pack("!II", 9, 0) + b"\x08", "truncated"),
    ],
    ids=["short", "huge", "garbled", "cut"],
)
def test_a_broken_message_ends_only_its_link(running, packet, cause):
    node, check = running
    link = handover.dial(node, node.settings["handoverSocket"])
    link.send({KIND: handover.HELLO, GREETING: {1: 1, 2: 1, 4: node.name}})
    link.receive()
    link.socket.send(packet)
    link.close()
    node.daemon.wait_for("successor gone", error=re.compile(cause))
    assert upgrades.upgrade(node) == [3]
    check()
