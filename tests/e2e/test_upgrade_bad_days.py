"""An upgrade cuts nothing when a daemon is paused, the CA is down or the settings differ."""

import functools
import re
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
from testbed import apps, endpoints, handover, hbone, upgrades
from testbed.daemon import BINARY, family
from testbed.hoards import MIB
from testbed.peers import peer_binary
from testbed.upgrades import follow, upgrade
from testbed.waiting import wait_until

PAUSE_S = 3
either_release = pytest.mark.parametrize("released", [False, True], ids=["this", "released"])


@pytest.fixture
def site(grid, ambient):
    upgrades.enable(grid)
    ambient.connect = lambda family=0: apps.assert_echoes(
        ambient.client.connect(ambient.server.ips[family], 8080)
    )
    return ambient


def binary(released):
    return peer_binary("HBONED_RELEASED") if released else BINARY


@either_release
def test_a_predecessor_that_is_paused_as_its_successor_starts(site, released):
    old = site.node.start(binary=binary(released))
    flow = site.connect()
    old.signal(signal.SIGSTOP)
    upgrades.from_file(site.node)
    time.sleep(PAUSE_S)
    old.signal(signal.SIGCONT)
    old.wait_for("successor ready")
    old.stop()
    assert old.wait_for("handed over")["flows"] == 2
    apps.assert_echoes(flow)


@pytest.fixture
def waiting_reload(grid, site):
    """A successor that is asked for a new pod while its predecessor is paused, and goes on."""
    site.node.start()
    site.flow = site.connect()
    site.old = follow(site.node)
    site.old.signal(signal.SIGSTOP)
    site.late = site.node.add_pod("late")
    site.late.serve(8080)
    daemon = site.node.daemon
    daemon.write_config(site.node.config())
    daemon.signal(signal.SIGHUP)
    fresh, files = grid.ca.issue(site.server.identity), site.server.credential
    files.key_path.write_bytes(fresh.key_pem)
    files.chain_path.write_bytes(fresh.chain_pem)
    daemon.wait_for("certificate updated")
    assert not daemon.find(re.compile("reload"))
    return site


def test_reloads_wait_for_a_paused_predecessor_and_the_last_one_counts(waiting_reload):
    site, daemon = waiting_reload, waiting_reload.node.daemon
    later = site.node.add_pod("later")
    daemon.write_config(site.node.config())
    daemon.signal(signal.SIGHUP)
    site.old.signal(signal.SIGCONT)
    daemon.wait_for("configuration reloaded", pods=4)
    site.old.stop()
    apps.assert_echoes(site.flow)
    apps.assert_echoes(later.connect(site.late.ip, 8080))


def test_a_reload_that_waits_goes_on_when_the_predecessor_dies(waiting_reload):
    waiting_reload.old.kill()
    waiting_reload.node.daemon.wait_for("configuration reloaded", pods=3)
    apps.assert_echoes(waiting_reload.client.connect(waiting_reload.late.ip, 8080))


def test_a_stop_ends_a_reload_that_waits(waiting_reload):
    daemon = waiting_reload.node.daemon
    daemon.stop()
    assert daemon.find(re.compile("reload refused"), error="the daemon is stopping")
    waiting_reload.old.signal(signal.SIGCONT)
    apps.assert_echoes(waiting_reload.flow)


def test_a_successor_that_is_paused_past_the_drain_deadline(grid, site):
    grid.settings["drainDeadline"] = "2500ms"
    site.node.start()
    flow = site.connect()
    old = follow(site.node)
    site.node.daemon.signal(signal.SIGSTOP)
    old.signal(signal.SIGTERM)
    time.sleep(PAUSE_S)
    site.node.daemon.signal(signal.SIGCONT)
    old.wait_exit()
    apps.assert_echoes(flow)
    site.connect()


@pytest.fixture
def cluster(istio, site):
    """A daemon that has its certificates, and a CA that is down from then on."""
    launch = upgrades.under(istio)
    istio.push()
    launch(site.node)
    old = site.node.daemon.wait_ready()
    flow = site.connect()
    istio.istiod.ca_failure = grpc.StatusCode.UNAVAILABLE
    return SimpleNamespace(launch=launch, old=old, flow=flow)


def test_with_the_ca_down_a_successor_does_not_turn_ready(istio, site, cluster):
    cluster.launch(site.node)
    cluster.old.wait_for("successor connected")
    time.sleep(11)  # past its patience for a certificate that nobody has
    assert not cluster.old.find("successor ready") and not site.node.daemon.find("ready")
    istio.istiod.ca_failure = None
    cluster.old.wait_for("successor ready", timeout=60)
    cluster.old.stop()
    apps.assert_echoes(cluster.flow)
    site.connect(1)


def test_a_predecessor_that_is_stopped_all_the_same_still_hands_over(istio, site, cluster):
    cluster.launch(site.node)
    site.node.daemon.wait_for("pod added", count=2)
    cluster.old.stop()
    assert cluster.old.wait_for("handed over")["flows"] == 2
    apps.assert_echoes(cluster.flow)


def keepalive_of(pod):
    """The idle times of the daemon's sockets there, in whole minutes, once all have a timer."""

    def listed():
        lines = pod.run("ss", "-Htnop", "state", "established").stdout.splitlines()
        timers = [re.search(r"keepalive,(\d+)min", line) for line in lines if "hboned" in line]
        return all(timers) and {int(timer[1]) + 1 for timer in timers}

    return wait_until(listed, "idle sockets")


@either_release
def test_new_keepalive_settings_reach_old_pods_and_old_flows(grid, site, released):
    site.node.start(binary=binary(released))
    site.connect()
    grid.settings["keepaliveTime"] = "590s"
    upgrade(site.node)
    site.connect(1)
    assert keepalive_of(site.client) == keepalive_of(site.server) == {10}


@either_release
def test_only_listeners_for_other_pods_are_marked(grid, site, released):
    """A mark on the loopback has every packet of the connection routed twice."""

    def marked():
        lines = site.client.run("ss", "-Htlne").stdout.splitlines()
        return {int(line.split()[3].rpartition(":")[2]): "fwmark:0x539" in line for line in lines}

    grid.settings["socks5Enabled"] = True
    site.node.start(binary=binary(released))
    wanted = {15001: False, 15080: False, 15006: True, 15008: True}
    assert released or marked().items() >= wanted.items()
    flow = site.connect()
    upgrade(site.node)
    assert marked().items() >= wanted.items()
    apps.assert_echoes(flow)
    port = site.connect().getsockname()[1]
    listing = ("conntrack", "--dump", "--proto", "tcp", "--sport", port)
    assert re.findall(r"mark=\d+", site.client.run(*listing).stdout) == ["mark=0"]


@either_release
def test_ipv6_can_be_switched_off_and_on_again(grid, site, released):
    site.node.start(binary=binary(released))
    flow = site.connect(1)
    for enabled in (False, True):
        grid.settings["ipv6Enabled"] = enabled
        dials = upgrades.Repeating(lambda: site.connect().close(), 0.005)
        old = follow(site.node)
        site.connect()
        old.stop()
        wanted = "*:15001" if enabled else "0.0.0.0:15001"
        wait_until(
            lambda wanted=wanted: (
                site.client.run("ss", "-Htln", "sport = 15001").stdout.split()[3::5] == [wanted]
            ),
            "the listener to be replaced",
        )
        dials.finish()
    site.connect(1)
    apps.assert_echoes(flow)


def test_a_host_can_switch_ipv6_on(grid, hosts):
    upgrades.enable(grid)
    grid.settings["ipv6Enabled"] = False
    hosts.start()
    flow = apps.assert_echoes(hosts.app.connect(hosts.db.ip, 5432))
    grid.settings["ipv6Enabled"] = True
    upgrade(*hosts.members, launch=lambda node, _: node.launch(hosts.config(node)))
    for node in hosts.members:
        wait_until(
            lambda node=node: "*:15008" in node.run("ss", "-Htln").stdout, "the new listener"
        )
    for connection in (hosts.app.connect(hosts.db.ips[1], 5432), flow):
        assert apps.exchange(connection, b"still here") == b"still here"


def memory_bytes(pids, field):
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
    return 1024 * sum(int(re.search(rf"{field}:\s+(\d+)", status)[1]) for status in statuses)


@pytest.mark.parametrize(
    ("old", "new", "most_copies"),
    [
        (False, False, None),
        (True, False, None),
        (False, True, None),
        pytest.param(False, False, 1.2, marks=pytest.mark.slow),
        pytest.param(True, False, 2.2, marks=pytest.mark.slow),
    ],
)
def test_bytes_that_are_held_move_whole_and_are_not_multiplied(grid, site, old, new, most_copies):
    """Memory is measured only without a sanitizer, whose allocator keeps what is freed."""
    peer = site.node.add_peer("peer")
    site.server.sysctl({"net.ipv4.tcp_rmem": "4096 65536 65536"})
    listener = site.server.listen(8081)
    grid.settings.update(bufferBudget=128 * MIB)
    first = site.node.start(binary=binary(old))
    tunnel, count = hbone.dial(peer, site.server), 14 if most_copies else 2
    # The release gives a stream 128 KiB, so there it takes more of them.
    size, count = (128 << 10, count * 32) if old else (4 * MIB, count)
    data, readers = (upgrades.PATTERN * 5)[:size], []
    if old:
        site.server.sysctl(
            {"net.ipv4.tcp_rmem": "4096 4096 4096", "net.ipv4.tcp_wmem": "4096 4096 4096"}
        )
        listener = site.server.listen(8082)
    for _ in range(count):
        tunnel.open(f"{site.server.ip}:{listener.getsockname()[1]}").sendall(data)
        readers.append(site.server.own(apps.accept(listener)))
    tunnel.sync()
    idle = memory_bytes(family(first.pid), "VmHWM") - size * count
    follow(site.node, functools.partial(upgrades.from_file, binary=binary(new)))
    pids, totals = family(site.node.daemon.pid), []
    sampling = upgrades.Repeating(lambda: totals.append(memory_bytes(pids, "VmRSS")), 0.001)
    first.stop()
    site.node.daemon.wait_for("took over")
    sampling.finish()
    if most_copies:
        # The release sends it all in one message, which the keeper and then the carrier unpack.
        grown = (max(totals) if old else memory_bytes(pids, "VmHWM")) - idle
        print(f"\n{size * count / MIB:.0f} MiB held; the successor grew by {grown / MIB:.0f} MiB")
        assert grown < most_copies * size * count
    intact = all(apps.read_exactly(reader, size) == data for reader in readers)
    assert intact


def test_a_tunnel_takes_streams_again_after_a_move_that_broke_off(grid):
    (node,) = grid.add_nodes(1)
    client, peer = node.add_pod("client"), node.add_peer("peer")

    def answer_but_for_one_port(stream):
        if not stream.request[":authority"].endswith(":81"):
            hbone.accepting()(stream)

    server = hbone.HboneServer(peer, on_request=answer_but_for_one_port)
    upgrades.enable(grid)
    grid.settings.update(endpoints.SETTINGS)
    old = node.start()
    flow = apps.assert_echoes(client.connect(peer.ip, 80))
    unanswered = client.connect(peer.ip, 81)  # holds the tunnel up, until the move loses patience
    server.request(1)
    handover.play_successor_until_parcel(node)
    old.wait_for("hand-over broke off")
    apps.abort(unanswered)
    apps.assert_echoes(client.connect(peer.ip, 80))
    assert server.requests[-1].tunnel is server.requests[0].tunnel
    apps.assert_echoes(flow)
