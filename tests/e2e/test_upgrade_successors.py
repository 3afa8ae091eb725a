"""Successors that fail, compete, are refused or are started by --replace."""

import os
import re
import signal
import stat
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from testbed import apps, endpoints, handover, upgrades
from testbed.command import hboned
from testbed.upgrades import follow, upgrade
from testbed.waiting import wait_until

AVAILABLE = "hboned_handover_available"
NOBODY = 65534


@pytest.fixture
def site(grid, ambient):
    """Not yet started. `connect` gives a flow that has echoed, which counts as two."""
    upgrades.enable(grid)
    return SimpleNamespace(
        node=ambient.node,
        client=ambient.client,
        server=ambient.server,
        path=ambient.node.settings["handoverSocket"],
        connect=lambda pod=ambient.client: apps.assert_echoes(pod.connect(ambient.server.ip, 8080)),
    )


def assert_drains(old, connection):
    old.signal(signal.SIGTERM)
    old.wait_for("draining")
    assert apps.exchange(connection, b"to the end") == b"to the end"
    old.wait_exit()
    assert not old.find("handing over")


def enrol_newcomer(istio, site, name):
    pod = site.node.add_pod(name)
    istio.push()
    assert istio.cni(site.node).add(pod) == ""
    return site.connect(pod)


@pytest.mark.parametrize("ready", [True, False], ids=["ready", "never ready"])
def test_a_successor_that_crashes_costs_nothing(istio, site, ready):
    launch, cni = upgrades.under(istio), istio.cni(site.node)
    istio.start()
    old, flows = site.node.daemon, [site.connect()]
    cni.automatic = ready
    launch(site.node)
    connection = cni.connection(2)
    if ready:
        old.wait_for("successor ready")
    else:
        assert connection.add(site.server) == ""  # of a snapshot that never ends
    cni.automatic = True
    flows += [site.connect(), enrol_newcomer(istio, site, "meanwhile")]
    site.node.daemon.kill()
    cni.connection(3)
    flows += [site.connect(), enrol_newcomer(istio, site, "afterwards")]
    assert len(old.find("connected to istio-cni")) == 2
    assert len(old.find("successor ready")) == ready

    site.node.daemon = old
    assert upgrade(site.node, launch=launch) == [2 * len(flows)]
    cni.connection(5)
    flows.append(enrol_newcomer(istio, site, "last"))
    for flow in flows:
        apps.assert_echoes(flow)


@pytest.fixture
def unready(istio, site):
    """An old daemon, a connection through it, and istio-cni, which tells a successor nothing."""
    launch, cni = upgrades.under(istio), istio.cni(site.node)
    istio.start()
    old, connection = site.node.daemon, site.connect()
    cni.automatic = False
    launch(site.node)
    cni.connection(2)
    return old, connection, cni


def test_with_no_ready_successor_the_old_process_drains(unready):
    old, connection, _ = unready
    assert_drains(old, connection)


def test_borrowed_listeners_still_work_after_the_old_process_has_drained(site, unready):
    old, connection, cni = unready
    for pod in (site.client, site.server):
        assert cni.connection(2).add(pod) == ""
    cni.automatic = True
    assert_drains(old, connection)
    site.node.daemon.wait_for("ready")
    site.connect()


def test_a_successor_that_is_stopped_takes_nothing_with_it(grid, site):
    grid.start()
    connection = site.connect()
    old = follow(site.node)
    site.node.daemon.stop()
    site.node.daemon = old
    site.connect().close()
    status = hboned(site.node, "status")
    assert f"{connection.getsockname()[1]}" in status.stdout, status
    assert upgrade(site.node)[0] >= 2
    apps.assert_echoes(connection)


def test_of_two_successors_the_newer_takes_over_and_the_other_follows_it(grid, site):
    grid.start()
    connection = site.connect()
    old = follow(site.node)
    other, site.node.daemon = site.node.daemon, old
    assert upgrade(site.node) == [2]
    site.node.daemon.wait_for("successor ready")
    apps.assert_echoes(connection)
    site.node.daemon.stop()
    other.wait_for("took over")
    apps.assert_echoes(connection)
    site.connect()


def test_the_socket_is_reclaimed_from_a_successor_that_could_not_follow(grid, site):
    grid.start()
    old, connection = site.node.daemon, site.connect()
    site.node.settings["nodeName"] = "elsewhere"
    site.node.launch(site.node.config()).wait_exit(1)  # its pods are on another node
    site.node.daemon.wait_for(re.compile("cannot follow"), error=re.compile('serves node "n1"'))
    wait_until(lambda: upgrades.listener_pid(site.node), "the old daemon to listen again")
    del site.node.settings["nodeName"]
    site.node.daemon = old
    assert upgrade(site.node) == [2]
    apps.assert_echoes(connection)


def test_another_user_is_refused(grid, site):
    dial = (
        "import socket, sys; s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET);"
        "s.connect(sys.argv[1]); print(s.recv(1))"
    )
    as_nobody = ["setpriv", f"--reuid={NOBODY}", "/usr/bin/python3", "-I", "-c", dial]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        path = site.node.settings["handoverSocket"] = Path(folder, "handover.sock")
        grid.start()
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert "PermissionError" in site.node.run(*as_nobody, path, check=False).stderr
        path.chmod(0o666)
        assert site.node.run(*as_nobody, path).stdout == "b''\n"
    site.node.daemon.wait_for("successor refused", error=re.compile(f"is user {NOBODY}, not 0"))


def test_the_setting_turns_it_off(grid, site):
    grid.start(handoverEnabled=False, **endpoints.SETTINGS)
    assert not site.path.exists()
    assert [sample.value for sample in endpoints.Metrics(site.node).find(AVAILABLE)] == [0]
    refused = hboned(site.node, "--config", site.node.daemon.config_path, "--replace")
    assert (refused.returncode, "needs hand-over" in refused.stderr) == (1, True), refused
    assert_drains(site.node.daemon, site.connect())


def test_a_socket_that_cannot_be_made_is_a_warning(grid, site):
    site.node.settings["handoverSocket"] = grid.folder / "missing" / "n1.sock"
    grid.start(**endpoints.SETTINGS)
    old = site.node.daemon
    old.wait_for(re.compile("no hand-over"), level="warn", error=re.compile("missing/n1.sock"))
    assert [sample.value for sample in endpoints.Metrics(site.node).find(AVAILABLE)] == [0]
    assert_drains(old, site.connect())

    (grid.folder / "missing").mkdir()
    site.node.start()
    assert endpoints.Metrics(site.node).total(AVAILABLE) == 1


def test_replace_takes_over_and_then_returns(grid, site):
    grid.start()
    old, busy = site.node.daemon, upgrades.Busy(site.connect())
    first = site.node.own(upgrades.Replacement(site.node, site.node.config()))
    old.wait_exit()
    assert old.wait_for("handed over")["flows"] == 2
    second = site.node.own(upgrades.Replacement(site.node, site.node.config()))
    assert first.has_exited()
    assert not second.has_exited(0)
    site.connect()
    busy.finish()


def test_replace_fails_and_changes_nothing_if_it_cannot_take_over(grid, site):
    def replace(config):
        command = site.node.launch(config, arguments=["--replace"])
        command.wait_exit(1)
        return command.output()

    assert "there is no daemon to replace" in replace(site.node.config())
    old, connection = site.node.start(), site.connect()
    assert "did not take over" in replace({**site.node.config(), "trustRoots": ["missing.pem"]})
    site.node.daemon = old
    assert upgrade(site.node) == [2]
    apps.assert_echoes(connection)


def test_replace_gives_up_after_three_moves_that_break_off(site):
    listener = handover.listen(site.node, site.path)
    command = site.node.launch(site.node.config(), arguments=["--replace"])
    for _ in range(3):
        handover.play_predecessor(site.node, listener).close()
    command.wait_exit(1)
    wait_until(lambda: command.find("stopped"), "the successor to stop")
    assert upgrades.listener_pid(site.node) == os.getpid()


def ask_to_replace(site):
    link = handover.dial(site.node, site.path)
    link.send({handover.KIND: handover.HELLO, handover.GREETING: {1: 1, 2: 1, 4: site.node.name}})
    link.send({handover.KIND: handover.READY, 5: True})
    return link


def test_a_daemon_that_was_given_up_on_drains(grid, site):
    grid.start()
    old, connection = site.node.daemon, site.connect()
    link = ask_to_replace(site)
    site.path.unlink()
    handover.listen(site.node, site.path)
    old.wait_for("handing over")
    link.close()
    old.wait_for("draining")
    assert apps.exchange(connection, b"to the end") == b"to the end"
    old.wait_exit()


def test_a_move_that_nobody_ordered_is_taken_back_if_it_breaks_off(grid, site):
    grid.start()
    old, connection = site.node.daemon, site.connect()
    link = ask_to_replace(site)
    old.wait_for("hand-over broke off", error=re.compile("did not answer"), flows_moved=0)
    link.close()
    apps.assert_echoes(connection)
    site.connect()
    assert upgrade(site.node) == [4]
