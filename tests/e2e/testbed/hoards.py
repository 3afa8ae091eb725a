"""Flows whose readers leave bytes with the proxy."""

import random
import select

from . import apps, endpoints

KIB, MIB = 1 << 10, 1 << 20
BLOCK = random.Random(0).randbytes(MIB)


def open_flows(client, server, count, port=8081):
    """Returns the client's and the server's sockets."""
    with server.listen(port) as listener:
        flows = [
            (client.connect(server.ip, port), server.own(apps.accept(listener)))
            for _ in range(count)
        ]
    return zip(*flows)


def run_fast(writer, reader, count=12):
    """Grows the flow's window, as far as the machine is quick enough."""
    sending = apps.in_background(writer.sendall, BLOCK * count)
    area, left = bytearray(MIB), count * MIB
    while left:
        left -= reader.recv_into(area, min(left, MIB))
    sending.result()


def fill_all(writers):
    """Writes BLOCK over and over until no socket takes more. Returns each one's count of bytes."""
    by_number = {writer.fileno(): writer for writer in writers}
    written = dict.fromkeys(by_number, 0)
    poller = select.poll()
    for writer in writers:
        poller.register(writer, select.POLLOUT)
    while ready := poller.poll(500):
        for number, _ in ready:
            try:
                written[number] += by_number[number].send(
                    memoryview(BLOCK)[written[number] % MIB :]
                )
            except ConnectionError:
                poller.unregister(number)
    return list(written.values())


def assert_intact(reader, count):
    assert apps.read_exactly(reader, count) == (BLOCK * (count // MIB + 1))[:count]


def budget_resets(node):
    return endpoints.Metrics(node).total("hboned_buffer_budget_resets_total")
