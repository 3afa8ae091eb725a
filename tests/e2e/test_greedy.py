"""A pod that hoards memory, descriptors or ports hurts only itself. See docs/limits.md."""

import contextlib
import itertools
import re
import resource
import socket
import statistics
import time
from pathlib import Path

import pytest
from testbed import apps, endpoints, hbone, links
from testbed.hoards import (
    BLOCK,
    KIB,
    MIB,
    assert_intact,
    budget_resets,
    fill_all,
    open_flows,
    run_fast,
)
from testbed.istio import readiness
from testbed.waiting import PATIENCE_S, wait_until

pytestmark = [
    pytest.mark.settings(logLevel="info", **endpoints.SETTINGS),
    pytest.mark.usefixtures("many_descriptors"),
]
measures_memory = pytest.mark.slow  # a sanitizer's allocator keeps what is freed


def resident(grid):
    return sum(daemon.resident_bytes() for daemon in grid.daemons)


@pytest.mark.settings(workers=1)
def test_fifty_stalled_readers_leave_a_small_flow_alone_and_resume(pair):
    small = apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))
    readers, writers = open_flows(pair.client, pair.server, 50)
    for writer in writers:
        writer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 64 * KIB)
    written = fill_all(writers)
    assert apps.exchange(small, BLOCK) == BLOCK
    assert endpoints.Metrics(pair.n1).total("hboned_pool_dials_total") == 1
    for reader, count in zip(readers, written):
        assert_intact(reader, count)


@measures_memory
def test_a_flow_that_is_never_read_holds_under_256_kib(grid, pair):
    apps.exchange(pair.client.connect(pair.server.ip, 8080), BLOCK)
    before = resident(grid)
    writers, readers = open_flows(pair.client, pair.server, 200)
    written = fill_all(writers)
    each = (resident(grid) - before) / 200

    def queued(pod, of_the_application):
        lines = [line.split() for line in pod.run("ss", "-Htnp").stdout.splitlines()]
        chosen = [line for line in lines if ("python" in line[-1]) == of_the_application]
        return sum(int(line[1]) + int(line[2]) for line in chosen) / 200 / KIB

    pods = pair.client, pair.server
    print(
        f"\nKiB a flow: {each / KIB:.0f} resident in the two proxies; "
        f"{statistics.mean(written) / KIB:.0f} written and not read, of which "
        f"{sum(queued(pod, False) for pod in pods):.0f} in the proxies' sockets and "
        f"{sum(queued(pod, True) for pod in pods):.0f} in the applications'"
    )
    assert each < 256 * KIB
    for reader, count in zip(readers, written):
        assert_intact(reader, count)
    wait_until(lambda: resident(grid) - before < 4 * MIB, "the memory to return")


@pytest.mark.parametrize("workers", [1, 3])
def test_past_the_budget_only_the_heaviest_pod_loses_flows(grid, workers):
    n1, n2 = grid.add_nodes(2)
    greedy, modest, server = n1.add_pod("greedy"), n1.add_pod("modest"), n2.add_pod("server")
    server.serve(8080)
    server.sysctl({"net.ipv4.tcp_wmem": "4096 65536 65536"})
    grid.start(workers=workers, bufferBudget=4 * MIB)
    small = apps.assert_echoes(greedy.connect(server.ip, 8080))
    spared, writers = open_flows(modest, server, 2)
    written = fill_all(writers)

    # Enough to pass ¾ of the budget even if each is narrowed at once, and holds only 34 KiB.
    readers, writers = open_flows(greedy, server, 96)
    fill_all(writers)
    line = n1.daemon.wait_for(error=re.compile("buffer budget"))
    assert line["src.workload"] == "greedy"
    assert apps.exchange(small, BLOCK) == BLOCK, "credit stayed withheld"
    assert 1 <= budget_resets(n1) <= 70
    for reader, count in zip(spared, written):
        assert_intact(reader, count)


def test_credit_is_withheld_before_any_flow_is_reset(grid):
    (node,) = grid.add_nodes(1)
    server, peer = node.add_pod("server"), node.add_peer("peer")
    server.sysctl({"net.ipv4.tcp_rmem": "4096 4096 4096", "net.ipv4.tcp_wmem": "4096 4096 4096"})
    server.listen(8080)
    grid.start(bufferBudget=4 * MIB, tunnelWindow=128 * KIB)
    tunnel = hbone.dial(peer, server)
    # Small steps, so that the daemon stops giving credit well before it stops reading.
    for _ in range(400):
        stream = tunnel.open(f"{server.ip}:8080")
        tunnel.sync()
        if stream.window == 0:
            break
        stream.sendall(BLOCK[: min(stream.window, 32 * KIB)])
    assert stream.window == 0
    assert tunnel.count(hbone.RST_STREAM) == 0
    tunnel.wait(lambda: stream.reset_code or stream.window > 0, "credit after a reset")
    assert tunnel.count(hbone.RST_STREAM) > 0


def test_a_flow_that_has_waited_long_is_reset_before_a_larger_one_that_has_just_filled(grid):
    (node,) = grid.add_nodes(1)
    server, peer = node.add_pod("server"), node.add_peer("peer")
    server.sysctl({"net.ipv4.tcp_rmem": "4096 4096 4096", "net.ipv4.tcp_wmem": "4096 4096 4096"})
    server.listen(8080)
    grid.start(bufferBudget=4 * MIB)
    tunnel = hbone.dial(peer, server)
    stalled, fresh = ([tunnel.open(f"{server.ip}:8080") for _ in range(n)] for n in (28, 4))
    for stream in stalled:
        stream.sendall(BLOCK[: 96 * KIB])
    tunnel.sync()
    time.sleep(3)  # of the 5 s that count as stalled
    for stream in fresh:
        stream.sendall(BLOCK[: 140 * KIB])
    tunnel.wait(lambda: tunnel.count(hbone.RST_STREAM), "a reset")
    tunnel.sync()
    assert any(stream.reset_code for stream in stalled)
    assert not any(stream.reset_code for stream in fresh)


@measures_memory
@pytest.mark.settings(bufferBudget=16 * MIB)
def test_flows_that_stall_after_running_fast_stay_under_the_budget(grid, pair):
    links.Delay(grid, 0.006)  # on a shorter link they hold no more than others
    writers, readers = open_flows(pair.client, pair.server, 30)
    for writer, reader in zip(writers, readers):
        run_fast(writer, reader, 24)
    daemon = pair.n2.daemon
    before = peak = daemon.resident_bytes()
    filling = apps.in_background(fill_all, writers)
    while not filling.done():
        peak = max(peak, daemon.resident_bytes())
        time.sleep(0.005)
    print(f"\n{(peak - before) / MIB:.1f} MiB at the peak, {budget_resets(pair.n2):.0f} resets")
    assert 8 * MIB < peak - before < 16 * MIB
    for end in writers + readers:  # a reader that stayed would still be owed its bytes
        apps.abort(end)
    wait_until(lambda: daemon.resident_bytes() - before < 2 * MIB, "the memory to return")


def bytes_a_second(client, server, seconds=4):
    """Of one flow, after as long again to gather speed."""
    (writer,), (reader,) = open_flows(client, server, 1)
    apps.in_background(lambda: [writer.sendall(BLOCK) for _ in itertools.count()])
    area = bytearray(MIB)
    for _ in ("warming", "measuring"):
        count, end = 0, time.monotonic() + seconds
        while time.monotonic() < end:
            count += reader.recv_into(area)
    apps.abort(reader)
    return count / seconds


@pytest.mark.slow
def test_one_flow_fills_a_link_with_a_50_ms_round_trip(grid):
    n1, n2 = grid.add_nodes(2)
    meshed = n1.add_pod("client"), n2.add_pod("server")
    plain = n1.add_outsider("plain-client"), n2.add_outsider("plain-server")
    links.Delay(grid, 0.05)
    grid.start()
    rounds = [[bytes_a_second(*ends) / MIB for ends in (plain, meshed)] for _ in range(3)]
    print(f"\nMiB/s, plain and tunnelled: {[[round(rate, 1) for rate in row] for row in rounds]}")
    assert statistics.median(tunnelled / direct for direct, tunnelled in rounds) >= 0.9


def hoard(pod, ip, port=8080):
    """Opens flows until one is refused."""
    held = []
    with contextlib.suppress(ConnectionError):
        while len(held) < 1000:
            held.append(apps.assert_echoes(pod.connect(ip, port)))
    return held


def cpu_seconds(daemon):
    return sum(map(int, Path(f"/proc/{daemon.carrier_pid}/stat").read_text().split()[13:15])) / 100


@pytest.mark.parametrize("target", ["tunnelled", "passthrough"])
@pytest.mark.settings(workers=1)
def test_a_pod_at_its_share_of_descriptors_leaves_the_others_working(grid, istio, target):
    n1, n2 = grid.add_nodes(2)
    greedy, modest, late = (n1.add_pod(name) for name in ("greedy", "modest", "late"))
    server = (n2.add_pod if target == "tunnelled" else n2.add_outsider)("server")
    server.serve(8080)
    late.enrolled = False
    istio.start(n2)
    istio.start(n1, wrapper=("prlimit", "--nofile=400"))
    held = hoard(greedy, server.ip)
    assert 240 <= len(held) * (1 if target == "tunnelled" else 2) <= 290
    n1.daemon.wait_for(scope=re.compile("proxy|access"), level=re.compile("warn|error"))
    assert len(hoard(modest, server.ip)) >= 8

    assert istio.cni(n1).add(late) == ""
    assert readiness(n1) == "ready"
    spent = cpu_seconds(n1.daemon)
    time.sleep(0.5)
    assert cpu_seconds(n1.daemon) - spent < 0.2
    for connection in held:
        apps.assert_echoes(connection).close()
    wait_until(lambda: n1.daemon.descriptor_count() < 100, "the descriptors to return")
    assert len(hoard(late, server.ip)) >= 100


def test_with_no_descriptor_at_all_the_daemon_waits_and_recovers(pair):
    daemon = pair.n1.daemon
    limits = resource.prlimit(daemon.carrier_pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.carrier_pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    waiting = pair.client.connect(pair.server.ip, 8080)
    daemon.wait_for("cannot accept connections for now")
    spent = cpu_seconds(daemon)
    time.sleep(0.5)
    assert cpu_seconds(daemon) - spent < 0.2
    resource.prlimit(daemon.carrier_pid, resource.RLIMIT_NOFILE, limits)
    apps.assert_echoes(waiting)


@pytest.mark.slow
def test_a_lone_pod_holds_9000_flows_under_a_limit_of_20000(grid):
    (node,) = grid.add_nodes(1)
    client, server = node.add_pod("client"), node.add_pod("server")
    node.start(wrapper=("prlimit", "--nofile=20000"))
    for one, other in zip(*open_flows(client, server, 9000)):
        one.sendall(b"x")
        assert other.recv(1) == b"x"


@pytest.mark.parametrize("closer", ["client", "server"])
@pytest.mark.parametrize(
    "lasting", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["short", "a minute"]
)
def test_churn_from_one_client_exhausts_no_ports(grid, closer, lasting):
    n1, n2 = grid.add_nodes(2)
    client, server = n1.add_pod("client"), n2.add_pod("server")
    listener = server.listen(8080)
    # So few that even a slow machine would run out.
    server.sysctl({"net.ipv4.ip_local_port_range": "40000 40099"})
    client.sysctl({"net.ipv4.tcp_tw_reuse": 1})  # or a fast machine runs out of the client's own
    grid.start(logLevel="warn,app=info")
    count, end = 0, time.monotonic() + 65
    with client.entered():
        while time.monotonic() < end if lasting else count < 500:
            with (
                socket.create_connection((server.ip, 8080), PATIENCE_S) as one,
                apps.accept(listener) as other,
            ):
                first, second = (one, other) if closer == "client" else (other, one)
                first.shutdown(socket.SHUT_WR)
                assert second.recv(1) == b""
                second.shutdown(socket.SHUT_WR)
                assert first.recv(1) == b""
            count += 1
    print(f"\n{count} connections")
    assert not n2.daemon.find(scope="access")
