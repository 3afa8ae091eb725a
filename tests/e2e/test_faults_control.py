"""Allocations and system calls fail in turn while istiod and istio-cni are heard.

A flow goes on meanwhile, and what they said takes effect in the end, unaided.
"""

import contextlib
import itertools
from types import SimpleNamespace

import pytest
from testbed import apps, endpoints, faults
from testbed.faults import KINDS, SYSTEM
from testbed.istio import ISTIOD_IP, wait_ready
from testbed.waiting import wait_until


@pytest.fixture
def rig(grid, istio, ambient):
    plan, variables = faults.prepare(grid)
    istio.start(RUST_LOG="info", **variables)
    standing = apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    return SimpleNamespace(plan=plan, standing=standing, **vars(ambient))


def is_accepted(cni, pod):
    with contextlib.suppress(ConnectionError):
        return cni.add(pod) == ""
    return False


def renew_stream(istio):
    """A stream that istiod ends in good order resets the daemon's delay between attempts."""
    streams = list(istio.istiod.streams)
    for stream in streams:
        stream.settle()
        stream.end()
    fresh = istio.istiod.stream(len(streams) + 1)
    wait_until(lambda: sum(bool(request.nonce) for request in fresh.requests) == 2, "two ACKs")


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("subject", ["workload", "policy"])
def test_no_push_is_lost(grid, istio, rig, kind, subject):
    marks = []
    grid.add_policy("marked", "Deny", [])

    def work():
        marks.append(f"mark-{len(marks)}-é")
        if subject == "workload":
            rig.server.record["canonicalRevision"] = marks[-1]
        else:
            grid.policies[-1]["rules"] = [[[{"namespaces": [{"Exact": marks[-1]}]}]]]
        return all(answer and not answer.error for answer in istio.push())

    def check():
        wait_until(lambda: marks[-1] in str(endpoints.config_dump(rig.node)), "the push to arrive")
        apps.assert_echoes(rig.standing)
        renew_stream(istio)

    istio.push()
    rig.plan.fail_each_in_turn(kind, work, check, stride=1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_pod_is_refused_or_served(istio, rig, kind):
    """istio-cni repeats an add that failed, as the kubelet makes it do."""
    pod, cni = rig.node.add_pod("new", service_account="client"), istio.cni(rig.node)
    pod.serve(8080)
    istio.push()
    cni.connection()
    descriptors = rig.node.daemon.descriptor_count()

    def check():
        wait_until(lambda: is_accepted(cni, pod), "the pod to be accepted")
        wait_ready(rig.node)
        with pod.connect(pod.ip, 8080) as own, rig.node.connect(pod.ip, 8080) as inbound:
            apps.assert_echoes(own)
            apps.assert_echoes(inbound)
        cni.delete(pod)
        wait_until(lambda: rig.node.daemon.descriptor_count() <= descriptors, "the pod to be freed")
        apps.assert_echoes(rig.standing)

    rig.plan.fail_each_in_turn(kind, lambda: is_accepted(cni, pod), check)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_certificates_arrive_in_the_end(istio, rig, kind):
    """A failed request is repeated after a second, which makes this one slow."""
    pod, cni = rig.node.add_pod("new"), istio.cni(rig.node)
    accounts = itertools.count()

    def echoes():
        with contextlib.suppress(ConnectionError), pod.connect(rig.server.ip, 8080) as connection:
            return apps.assert_echoes(connection)

    def work():
        pod.service_account = pod.record["serviceAccount"] = f"account-{next(accounts)}"
        istio.push()
        return is_accepted(cni, pod) and echoes()

    def check():
        wait_until(lambda: is_accepted(cni, pod), "the pod to be accepted")
        wait_until(echoes, "the pod to get its certificate")
        apps.assert_echoes(rig.standing)
        cni.delete(pod)
        renew_stream(istio)

    rig.plan.fail_each_in_turn(kind, work, check)


def test_a_thread_that_cannot_leave_a_pod_makes_no_other_socket_there(istio, rig):
    """From this pod istiod cannot be reached, and no capture rule would help."""
    pod, cni = rig.node.add_peer("new"), istio.cni(rig.node)
    pod.run("ip", "route", "add", "unreachable", ISTIOD_IP)
    places = set()

    def check():
        if rig.plan.failed.startswith(b"setns"):
            places.add(rig.plan.failed)
            istio.istiod.stop()
            istio.istiod.start()
            renew_stream(istio)
        wait_until(lambda: is_accepted(cni, pod), "the pod to be accepted")
        cni.delete(pod)

    rig.plan.fail_each_in_turn(SYSTEM, lambda: is_accepted(cni, pod), check)
    assert len(places) == 2  # the way there and the way back
