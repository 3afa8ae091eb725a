"""Either process is killed or frozen at every step of a hand-over. See probe/probe.c."""

import itertools
import os
import re
import signal
import time
from types import SimpleNamespace

import pytest
from testbed import apps, faults, upgrades
from testbed.daemon import BINARY
from testbed.waiting import wait_until

PROBED = BINARY.with_name("hboned-probed")
SEAL_BYTES = 17 + 12
FREEZE_S = 0.05  # the other process's patience runs out at once, so this is as good as for ever
# Greetings, a borrowed pod, READY, STOPPING, three parcels of three messages, and FINISHED.
LEAST_STEPS = 2 + 2 + 1 + 1 + 3 * 3 + 1

pytestmark = pytest.mark.skipif(not PROBED.exists(), reason=f"{PROBED} has not been built")


def has_stopped(daemon):
    state = os.waitid(os.P_PID, daemon.pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return state is not None and state.si_code == os.CLD_STOPPED


def goes_on(check):
    """False after a reset. A hang, a clean end or a wrong byte fails the test."""
    try:
        check()
    except ConnectionError:
        return False
    return True


@pytest.fixture
def site(grid):
    """Each of `ways` opens a flow through `node`: outbound, inbound and plaintext."""
    node, other = grid.add_nodes(2)
    pod, far, outsider = node.add_pod("pod"), other.add_pod("far"), node.add_outsider("outsider")
    pod.serve(7)
    far.serve(7)
    upgrades.enable(grid)
    other.start()
    ways = [(pod, far), (far, pod), (outsider, pod)]
    return SimpleNamespace(
        node=node,
        ways=[lambda a=a, b=b: apps.assert_echoes(a.connect(b.ip, 7)) for a, b in ways],
        hurry=grid.folder / "hurry",
        seals=grid.folder / "seals",
    )


def launch(site, step):
    env = {
        "HBONED_TEST_STEP": step,
        "HBONED_TEST_HURRY": site.hurry,
        "HBONED_TEST_SEALS": site.seals,
    }
    return site.node.launch(site.node.config(), env=env, binary=PROBED)


def interrupt(site, victim, fate):
    if fate != "killed":
        site.hurry.touch()
        time.sleep(FREEZE_S)
        site.hurry.unlink()
    if fate == "thawed":
        victim.signal(signal.SIGCONT)
    else:
        victim.kill()


def upgrade_with_fault(site, who, step, fate):
    """Returns False if the hand-over has fewer steps."""
    old = launch(site, step if who == "old" else 0).wait_ready()
    idle = [way() for way in site.ways]
    busy = [way() for way in site.ways]
    checks = [upgrades.Busy(connection).finish for connection in busy]
    checks += [lambda connection=connection: apps.assert_echoes(connection) for connection in idle]
    new = launch(site, step if who == "new" else 0)
    victim = old if who == "old" else new

    def stops_before(daemon, message):
        def outcome():
            # Not `find`, which awaits the end of a turn that may itself await the victim.
            has_logged = any(line["message"] == message for line in daemon.log)
            return "stopped" if has_stopped(victim) else has_logged

        return wait_until(outcome, f"step {step} or {message!r}") == "stopped"

    early = stops_before(old, "successor ready")
    if not early:
        old.signal(signal.SIGTERM)
    struck = early or stops_before(old, "stopped") or stops_before(new, "took over")
    if struck:
        interrupt(site, victim, fate)
    dead = victim if struck and fate != "thawed" else None
    if dead is not new:
        new.wait_ready()
        old.signal(signal.SIGTERM)

    lost = sum(not goes_on(check) for check in checks)
    if dead is None or (dead is new and early):
        assert lost == 0
    elif dead is new:
        outcome = old.wait_for(re.compile("broke off|handed over|draining"))
        assert lost <= outcome.get("flows_moved", outcome.get("flows", 0))
    for connection in idle + busy:
        connection.close()
    if dead is not old and not (dead is new and early):
        old.wait_exit()
    if dead is not new or early:
        for way in site.ways:
            way().close()
        (old if dead is new else new).stop()
    return struck


@pytest.mark.parametrize("fate", ["killed", "thawed", "frozen and killed"])
@pytest.mark.parametrize("who", ["old", "new"])
def test_no_flow_is_damaged_and_no_nonce_repeats(site, who, fate):
    for step in itertools.count(1):
        print(f"step {step}")
        if not upgrade_with_fault(site, who, step, fate):
            break
    assert step > LEAST_STEPS
    log = site.seals.read_bytes()
    seals = [log[at : at + SEAL_BYTES] for at in range(0, len(log), SEAL_BYTES)]
    assert len({seal[:17] for seal in seals}) >= 2 * step
    assert len(set(seals)) == len(seals)


def test_a_parcel_that_awaits_its_answer_holds_no_other_flow_up(site):
    site.node.start()
    outbound, inbound, plain = (way() for way in site.ways)
    old = upgrades.follow(site.node)
    site.node.daemon.signal(signal.SIGSTOP)
    old.signal(signal.SIGTERM)
    old.wait_for("handing over")
    for _ in range(50):  # tunnels go first, so this one is not in the parcel
        apps.assert_echoes(plain)
    site.node.daemon.signal(signal.SIGCONT)
    assert old.wait_for(re.compile("handed over|broke off"))["flows"] == 3
    for flow in outbound, inbound, plain:
        apps.assert_echoes(flow)


@pytest.mark.parametrize("kind", faults.KINDS)
@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_one_failed_call_in_either_process_costs_no_flow(grid, site, kind, stride):
    plan, variables = faults.prepare(grid)
    site.node.start(env=variables)
    flows = [way() for way in site.ways]

    def follow():
        site.old = upgrades.follow(site.node, lambda n, _: n.launch(n.config(), env=variables))

    def hand_over():
        site.old.stop()
        site.node.daemon.wait_for(re.compile("took over|predecessor gone"))
        return True

    def check():
        for flow in flows:
            apps.assert_echoes(flow)
        follow()

    follow()
    plan.fail_each_in_turn(kind, hand_over, check, stride)
