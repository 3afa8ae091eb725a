"""A carrier that dies costs the flows in it and nothing more. `make bench-scale` times it."""

import json
import os
import signal
from pathlib import Path

import pytest
from testbed import apps, endpoints, hbone, upgrades
from testbed.command import hboned
from testbed.daemon import BINARY, CARRIER_DIED, children, family, has_ended
from testbed.istio import readiness
from testbed.waiting import wait_until

DEATHS = "hboned_carrier_deaths_total"


def crash(daemon, number=signal.SIGKILL):
    """Returns the line that tells of it."""
    daemon.expects_deaths = True
    since = len(daemon.log)
    os.kill(daemon.carrier_pid, number)
    return daemon.wait_for(CARRIER_DIED, since=since)


def crash_and_restart(daemon):
    since = len(daemon.log)
    line = crash(daemon)
    daemon.wait_for("carrier restarted", since=since)
    return line


def deny(grid, pod, account):
    rules = [[[{"principals": [{"Exact": f"cluster.local/ns/default/sa/{account}"}]}]]]
    grid.add_policy("no", "Deny", rules, "WorkloadSelector")
    pod.record["authorizationPolicies"] = ["default/no"]


def lasting_state(node):
    dump = endpoints.config_dump(node)
    for pod in dump["workloadState"].values():
        del pod["connections"]
    return dump


def test_a_new_carrier_serves_with_no_help_from_istiod_or_istio_cni(grid, ambient, istio):
    node, client, server = ambient.node, ambient.client, ambient.server
    intruder = node.add_pod("intruder")
    service = grid.add_service("web", [server])
    deny(grid, server, "intruder")
    istio.start()
    daemon = node.daemon
    flow = apps.assert_echoes(client.connect(service.ip, 80))
    apps.assert_turned_away(intruder, server.ip, 8080)
    before, first = lasting_state(node), daemon.carrier_pid
    istio.istiod.stop()
    istio.cni(node).close()

    line = crash(daemon, signal.SIGABRT)
    apps.assert_echoes(client.connect(service.ip, 80))
    apps.assert_reset(flow)
    apps.assert_turned_away(intruder, server.ip, 8080)
    assert (line["level"], line["restart_in_ms"]) == ("error", 0)
    # ThreadSanitizer holds back a signal that a handler raises.
    assert line["cause"] in ("signal SIGABRT", "exit status 134")
    assert daemon.wait_for("carrier restarted")["pid"] == daemon.carrier_pid != first
    assert "fatal signal SIGABRT" in daemon.stderr_path.read_text()
    assert lasting_state(node) == before
    assert "carrier" not in readiness(node)
    assert endpoints.Metrics(node).total(DEATHS) == 1
    assert "1 carrier has died" in hboned(node, "doctor").stdout


def test_listeners_stay_open_while_there_is_no_carrier(pair):
    daemon = pair.n1.daemon
    os.kill(daemon.pid, signal.SIGSTOP)
    carrier = daemon.carrier_pid
    daemon.expects_deaths = True
    os.kill(carrier, signal.SIGKILL)
    wait_until(lambda: has_ended(carrier))
    waiting = pair.client.connect(pair.server.ip, 8080)
    waiting.sendall(b"early")
    os.kill(daemon.pid, signal.SIGCONT)
    assert apps.exchange(waiting, b"") == b"early"


def test_of_two_claims_to_an_address_the_same_one_wins_afterwards(grid, ambient, istio):
    """Which of them came first is not in the records, nor in the order in which they are walked."""
    others = [ambient.node.add_pod(f"other-{number}") for number in range(6)]
    for pod in others:
        pod.serve(8080, apps.saying(pod.name))
    first = grid.add_service("first", others[:1])
    istio.start()
    for pod in others[1:]:
        grid.add_service(pod.name, [pod])["vips"] = first["vips"]
        istio.push()
    crash_and_restart(ambient.node.daemon)
    assert apps.ask(ambient.client, first.ip, 80) == "other-0"


@pytest.mark.settings(**endpoints.SETTINGS)
def test_a_revoked_peer_stays_out_even_if_the_list_has_gone(grid):
    (node,) = grid.add_nodes(1)
    server, revoked, sound = (
        node.add_pod("server"),
        node.add_peer("revoked"),
        node.add_peer("sound"),
    )
    server.serve(8080)
    path = grid.folder / "crl.pem"
    path.write_bytes(grid.ca.crl(revoked.credential))
    grid.settings.update(crlPath=path)
    node.start()
    path.unlink()
    crash_and_restart(node.daemon)
    apps.assert_echoes(hbone.dial(sound, server).open(f"{server.ip}:8080"))
    with pytest.raises(OSError):
        hbone.dial(revoked, server).open(f"{server.ip}:8080")
    assert endpoints.Metrics(node).total("istio_crl_policy_rejections_total") == 1


def test_a_crash_loop_backs_off_and_fails_readiness_until_a_carrier_lasts(ambient, istio):
    istio.start()
    node, delays = ambient.node, []
    for _ in range(6):
        delays.append((crash_and_restart(node.daemon)["restart_in_ms"], readiness(node)))
    looping = "not ready, pending: carrier"
    assert delays == [(0, "ready")] * 3 + [(100, looping), (200, looping), (400, looping)]
    apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    wait_until(lambda: readiness(node) == "ready", "a steady carrier", 30)
    assert crash_and_restart(node.daemon)["restart_in_ms"] == 0


def test_what_changes_between_two_carriers_reaches_the_second(grid, ambient, istio):
    node, server = ambient.node, ambient.server
    istio.start()
    for _ in range(6):
        crash_and_restart(node.daemon)
    crash(node.daemon)
    late = node.add_pod("late")
    deny(grid, server, "client")
    istio.push()
    istio.cni(node).add(late)
    apps.assert_echoes(late.connect(server.ip, 8080))
    apps.assert_turned_away(ambient.client, server.ip, 8080)


def test_all_end_with_the_keeper_even_a_carrier_that_is_stuck(pair):
    daemon = pair.n1.daemon
    flow = apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))
    others = family(daemon.pid)[1:]
    assert len(others) == 3
    os.kill(daemon.carrier_pid, signal.SIGSTOP)
    daemon.kill()
    assert all(map(has_ended, others))
    apps.assert_reset(flow)


def test_with_no_launcher_the_daemon_ends_so_that_it_is_started_again(pair):
    daemon = pair.n1.daemon
    (launcher,) = children(daemon.pid, "hboned-launcher")
    os.kill(launcher, signal.SIGKILL)
    apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))
    crash(daemon)
    daemon.wait_exit(1)
    assert "the launcher has ended" in daemon.wait_for("cannot restart the carrier")["error"]


def test_signals_to_every_process_are_the_keepers_to_act_on(pair):
    """As from a terminal, `pkill`, or systemd."""
    daemon = pair.n1.daemon
    flow = apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))
    for number, message in (signal.SIGHUP, "configuration reloaded"), (signal.SIGTERM, "draining"):
        for pid in family(daemon.pid)[::-1]:
            os.kill(pid, number)
        daemon.wait_for(message)
        apps.assert_echoes(flow)
    flow.close()
    daemon.wait_exit()
    assert daemon.log[-1]["message"] == "stopped"


@pytest.mark.settings(drainDeadline="1h")
def test_a_crash_ends_a_drain(pair):
    daemon = pair.n1.daemon
    flow = apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))
    daemon.signal(signal.SIGTERM)
    daemon.wait_for("draining")
    crash(daemon)
    daemon.wait_exit()
    apps.assert_reset(flow)
    assert not daemon.find("carrier restarted")


@pytest.mark.settings(stallTimeout="4s")
def test_flows_run_on_while_the_keeper_is_stopped(grid):
    (node,) = grid.add_nodes(1)
    client, outsider = node.add_pod("client"), node.add_outsider("outsider")
    outsider.serve(8080)
    daemon = node.start()
    flow = apps.assert_echoes(client.connect(outsider.ip, 8080))
    os.kill(daemon.pid, signal.SIGSTOP)
    wait_until(lambda: Path(f"/proc/{daemon.pid}/stat").read_text().split()[2] == "T")
    for _ in range(5):  # waits of 2 s for each would have the carrier taken for stalled
        apps.assert_turned_away(client, outsider.ip, 8080)
        apps.assert_echoes(flow)
    os.kill(daemon.pid, signal.SIGCONT)
    assert daemon.reload()["level"] == "info"
    apps.assert_echoes(client.connect(outsider.ip, 8080))


@pytest.mark.parametrize("who", ["old", "new"])
def test_an_upgrade_goes_on_after_either_daemons_carrier_has_died(grid, who):
    (node,) = grid.add_nodes(1)
    client, server = node.add_pod("client"), node.add_pod("server")
    server.serve(8080)
    upgrades.enable(grid)
    node.start()
    old = upgrades.follow(node)
    crash_and_restart(old if who == "old" else node.daemon)
    flows = [apps.assert_echoes(client.connect(server.ip, 8080)) for _ in range(10)]
    old.stop()
    assert old.wait_for("handed over")["flows"] == 20  # so the old one accepted them all
    for flow in flows:
        apps.assert_echoes(flow)
    crash_and_restart(node.daemon)
    apps.assert_echoes(client.connect(server.ip, 8080))


def test_a_new_carrier_is_the_program_that_was_started(grid, tmp_path):
    """A package's upgrade replaces the file, and two releases need not understand each other."""
    (node,) = grid.add_nodes(1)
    program = tmp_path / "hboned"
    program.write_bytes(BINARY.read_bytes())
    program.chmod(0o700)
    node.start(binary=program)
    program.unlink()
    program.symlink_to("/bin/false")
    crash_and_restart(node.daemon)
    status = json.loads(hboned(node, "status", "--json").stdout)
    assert status["process"]["carrier"]["pid"] == node.daemon.carrier_pid


def test_each_carrier_has_addresses_of_its_own(inbound):
    if Path("/proc/sys/kernel/randomize_va_space").read_text() == "0\n":
        pytest.skip("this machine does not randomize addresses")

    def first_mapping(pid):
        return next(
            line for line in Path(f"/proc/{pid}/maps").read_text().split("\n") if "hboned" in line
        )

    seen = {first_mapping(inbound.daemon.pid), first_mapping(inbound.daemon.carrier_pid)}
    crash_and_restart(inbound.daemon)
    assert len(seen | {first_mapping(inbound.daemon.carrier_pid)}) == 3


def test_a_busy_pod_gets_its_sockets_in_batches_and_an_idle_one_holds_none(grid):
    (node,) = grid.add_nodes(1)
    client, server = node.add_pod("client"), node.add_pod("server")
    server.serve(8080)
    grid.settings.update(poolIdleTimeout="100ms", logLevel="info")
    daemon = node.start()
    idle = daemon.descriptor_count()

    def answers():
        status = Path(f"/proc/{daemon.pid}/task").glob("*/status")
        threads = (text for path in status if "requests" in (text := path.read_text()))
        return sum(int(text.split("\nvoluntary_ctxt_switches:")[1].split()[0]) for text in threads)

    before = answers()
    for connection in [client.connect(server.ip, 8080) for _ in range(300)]:
        apps.assert_echoes(connection).close()
    assert 0 < answers() - before < 300
    wait_until(lambda: daemon.descriptor_count() == idle, "the stock to be closed")
