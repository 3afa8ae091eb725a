"""The control plane at scale: a large push, a large service, many policies and many pods."""

import argparse
import collections
import contextlib
import dataclasses
import os
import re
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

from columns import ECHO_PORT, Route, add_pods
from measures import cpu_seconds, resident_bytes, run_load, running, settle, worker_seconds
from testbed import xds_records
from testbed.apps import assert_echoes, in_background
from testbed.daemon import BINARY, family, has_ended
from testbed.grid import Grid
from testbed.istio import Istio, service_resource, wait_ready
from testbed.istiod import ADDRESS, Resource
from testbed.netns import Namespace
from testbed.protobuf import encode
from testbed.waiting import wait_until

PUSH_TIMEOUT_S = 300
PODS_PER_APP, APPS_PER_NAMESPACE, PODS_PER_NODE = 10, 20, 50
# A workload with the fields that istiod fills. Capitals are replaced by digits of the same width.
MODEL = {
    "uid": "Kubernetes//Pod/team-TTTT/checkout-AAAAAA-7d9f8b6c54-PPPPPP",
    "name": "checkout-AAAAAA-7d9f8b6c54-PPPPPP",
    "namespace": "team-TTTT",
    "serviceAccount": "checkout-AAAAAA",
    "workloadName": "checkout-AAAAAA",
    "workloadType": "pod",
    "canonicalName": "checkout-AAAAAA",
    "canonicalRevision": "latest",
    "clusterId": "Kubernetes",
    "node": "ip-NNNNNN.eu-west-1.compute.internal",
    "locality": {"region": "eu-west-1", "zone": "eu-west-1a", "subzone": ""},
    "protocol": "HBONE",
    "workloadIps": ["73.73.73.73"],  # IIII
    "services": {"team-TTTT/checkout-AAAAAA.team-TTTT.svc.cluster.local": {"80": 8080}},
}


def cluster_resources(count):
    """Packed workloads, in Deployments of ten, and a service for each Deployment."""
    model = Resource(ADDRESS, MODEL["uid"], encode(xds_records.workload(MODEL)))
    for app in range(count // PODS_PER_APP):
        team, name = f"{app // APPS_PER_NAMESPACE:04}", f"{app:06}"
        packed = model.packed.replace(b"TTTT", team.encode()).replace(b"AAAAAA", name.encode())
        for pod in range(app * PODS_PER_APP, (app + 1) * PODS_PER_APP):
            yield (
                packed.replace(b"PPPPPP", b"%06x" % pod)
                .replace(b"NNNNNN", b"%06d" % (pod % (count // PODS_PER_NODE)))
                .replace(model.version.encode(), b"%016x" % (pod * 0x9E3779B97F4A7C15 % 2**64))
                .replace(b"IIII", (100 << 24 | pod).to_bytes(4, "big"))
            )
        service = {
            "name": f"checkout-{name}",
            "namespace": f"team-{team}",
            "hostname": f"checkout-{name}.team-{team}.svc.cluster.local",
            "vips": [f"/101.{app >> 16}.{app >> 8 & 255}.{app & 255}"],
            "ports": {"80": 8080},
        }
        yield service_resource(service).packed


def show(name, value, unit, target=None):
    verdict = "" if target is None else f"at most {target}" + (": MISSED" if value > target else "")
    print(f"{name:<62}{value:>9.2f} {unit:<4}{verdict}", flush=True)


def memory_mib(pid, field):
    """Summed over the proxy's processes, so only a difference is free of the pages they share."""
    statuses = (Path(f"/proc/{member}/status").read_text() for member in family(pid))
    return sum(int(re.search(rf"{field}:\s*(\d+)", status)[1]) for status in statuses) / 1024


@contextlib.contextmanager
def cluster(options, client_pods=1, protocol="HBONE", **env):
    """Two ready nodes under the stand-in istiod, with a warm route from one to the other."""
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Grid(folder)) as grid:
        client, server = add_pods(grid, captured=True)
        server.record["protocol"] = protocol
        for number in range(1, client_pods):
            client.node.add_pod(f"client-{number}")
        istio = Istio(grid)
        istio.env.update({"RUST_LOG": "warn,access=off", "ZTUNNEL_WORKER_THREADS": 2, **env})
        for node in grid.nodes:  # one at a time, so that the first stream is the client's
            istio.start(node, binary=options.binary)
        route = Route(client, server, server.ip, [daemon.pid for daemon in grid.daemons])
        with running(server, options.load, "serve", server.ip, ECHO_PORT):
            connect(route, options, seconds=0.3)
            settle(route)
            yield istio, route


def connect(route, options, seconds, flows=1):
    load = SimpleNamespace(load=options.load, seconds=seconds)
    return run_load(route, load, "connect", ECHO_PORT, flows)


def push_message(count, nonce="large"):
    return encode({2: list(cluster_resources(count)), 4: ADDRESS, 5: nonce})


def push_cost(options):
    """Memory and time by the size of the push, with no traffic."""
    for count in [options.workloads, options.workloads * 10]:
        message = push_message(count)
        with cluster(options) as (istio, route):
            pid = route.pids[0]
            before_mib, before_s = memory_mib(pid, "VmRSS"), cpu_seconds(route)
            istio.istiod.stream().send_raw(message)
            assert istio.istiod.stream().answer_to("large", PUSH_TIMEOUT_S).error is None
            settle(route)
            peak_mib = memory_mib(pid, "VmHWM") - before_mib
            label = f"push of {count:,} workloads"
            target = 40 if count == 70_000 else None
            show(f"{label} ({len(message) >> 20} MiB): peak memory", peak_mib, "MiB", target)
            show(f"{label}: memory kept", memory_mib(pid, "VmRSS") - before_mib, "MiB", target)
            show(f"{label}: peak memory for each", peak_mib * 2**20 / count, "B")
            show(f"{label}: CPU for each", (cpu_seconds(route) - before_s) * 1e6 / count, "µs")


def show_delays(label, reports, target):
    show(f"new connection {label}: p99", max(r["p99_us"] for r in reports) / 1000, "ms")
    show(f"new connection {label}: slowest", max(r["max_us"] for r in reports) / 1000, "ms", target)


def push_delay(options):
    """The slowest new connection during a push, and during the same push sent again."""
    with cluster(options) as (istio, route):
        pid, stream = route.pids[0], istio.istiod.stream()
        before_mib = memory_mib(pid, "VmRSS")
        show_delays("no push", [connect(route, options, seconds=2)], target=None)
        for label in ["during the push", "during a second, full push"]:
            message = push_message(options.workloads, label)
            # The first tenth of a second is for the load to begin.
            threading.Timer(0.1, stream.send_raw, [message]).start()
            answering = in_background(stream.answer_to, label, PUSH_TIMEOUT_S)
            reports = []
            while not answering.done():
                reports.append(connect(route, options, seconds=2))
            assert answering.result().error is None
            show_delays(label, reports, target=20)
        show("peak memory over both", memory_mib(pid, "VmHWM") - before_mib, "MiB")


def connection_cost(options):
    """The proxies' CPU for a connection to a service, as endpoints and policies are added."""
    with cluster(options) as (istio, route):
        grid, server = istio.grid, route.server
        route.ip = grid.add_service("large", [server], {str(ECHO_PORT): ECHO_PORT}).ip

        def measure(label):
            istio.push()
            settle(route)
            reports = [connect(route, options, 0.5, flows=16) for _ in range(3)]
            show(label, min(1e6 * r["cpu_s"] / r["count"] for r in reports), "µs")

        measure("CPU for a connection, 1 endpoint")
        # Records that share the server's address, so that every choice leads somewhere.
        twin = {**server.record, "networkMode": "HostNetwork"}
        grid.workloads += [{**twin, "uid": f"twin-{n}", "name": f"twin-{n}"} for n in range(2699)]
        measure("CPU for a connection, 2,700 endpoints")
        for account in [*(f"other-{n}" for n in range(999)), "client"]:
            principal = {"Exact": f"cluster.local/ns/default/sa/{account}"}
            grid.add_policy(f"from-{account}", "Allow", [[[{"principals": [principal]}]]])
        measure("CPU for a connection, with 1,000 policies on the server too")


def add_many_pods(istio, route):
    """Gives the client's node 250 more pods, which istio-cni has yet to enrol."""
    pods = [route.client.node.own(Namespace()) for _ in range(250)]
    for number, pod in enumerate(pods):
        pod.ip_batch(["link set lo up"])
        pod.uid = pod.name = pod.service_account = f"pod-{number}"
        pod.namespace = "default"
        record = {"uid": pod.uid, "name": pod.name, "serviceAccount": pod.service_account}
        addresses = {"workloadIps": [f"100.0.0.{number}"]}
        istio.grid.workloads.append({**route.client.record, **record, **addresses})
    istio.push()
    return pods


def echo_cost(options):
    """The proxies' CPU for an echo, with much else on the node that does nothing."""
    with cluster(options, ISTIO_META_DNS_CAPTURE="true") as (istio, route):

        def measure(label):
            settle(route)
            load = SimpleNamespace(load=options.load, seconds=1)
            reports = [run_load(route, load, "echo", ECHO_PORT, 64) for _ in range(5)]
            show(label, statistics.median(1e6 * r["cpu_s"] / r["count"] for r in reports), "µs")

        measure("CPU for an echo, 64 flows")
        connection = istio.cni(route.client.node).connection(1)
        for pod in add_many_pods(istio, route):
            assert connection.add(pod) == ""
        wait_until(lambda: len(istio.istiod.csrs) >= 252, "the pods' certificates", 60)
        measure("CPU for an echo, beside 250 pods")
        crowded = dataclasses.replace(route, pids=route.pids[:1])
        time.sleep(3)  # for the heap's trim after the load
        before = cpu_seconds(crowded)
        time.sleep(10)
        show("CPU of an idle proxy with 250 pods", 10 * (cpu_seconds(crowded) - before), "%", 0.1)
        with running(route.client, options.load, "hold", route.ip, ECHO_PORT, 9000):
            measure("CPU for an echo, beside those and 9,000 idle flows")


def worker_spread(options):
    """One pod's connections, from more clients than one worker can serve."""
    with cluster(options) as (_, route):
        load = SimpleNamespace(load=options.load, seconds=3)
        run_load(route, load, "connect", ECHO_PORT, 128)
        for pid, role in zip(route.pids, ["client", "server"]):
            times = worker_seconds(pid)
            show(f"share of the busier of 2 workers, {role}", 100 * max(times) / sum(times), "%")


def night_pool(options):
    """64 flows that were opened while the node was idle, and are then all busy."""
    with cluster(options) as (_, route):
        with running(route.client, options.load, "night", route.ip, ECHO_PORT, 64, 2.5):
            time.sleep(1)
            before = [worker_seconds(pid) for pid in route.pids]
            time.sleep(1)
            after = [worker_seconds(pid) for pid in route.pids]
        for role, starts, ends in zip(["client", "server"], before, after):
            times = [end - start for start, end in zip(starts, ends)]
            label = f"flows opened idle: the busier of 2 workers in second 2, {role}"
            show(label, 100 * max(times) / sum(times), "%", 60)


def system_calls(options):
    """Of every thread of each proxy, with one connection or one message under way at a time."""
    with cluster(options, RUST_LOG="info") as (_, route):
        for mode, unit in ("connect", "connection"), ("echo", "echo"):
            with contextlib.ExitStack() as stack:
                tracers = [stack.enter_context(counting_calls(pid)) for pid in route.pids]
                load = SimpleNamespace(load=options.load, seconds=3)
                count = run_load(route, load, mode, ECHO_PORT, 1)["count"]
            for role, calls in zip(["client", "server"], tracers):
                show(f"system calls for each {unit}, {role}", calls.total() / count, "")
                often = (
                    f"{name} {n / count:.1f}" for name, n in calls.most_common() if n > count / 20
                )
                print("   ", ", ".join(often))


@contextlib.contextmanager
def counting_calls(pid):
    """A Counter, which is filled at the end."""
    calls = collections.Counter()
    words = ["strace", "-f", "-c", "-U", "calls,name", *(f"-p{member}" for member in family(pid))]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as tracer:
        try:
            for _ in family(pid):
                assert "attached" in tracer.stderr.readline()
            yield calls
        finally:
            tracer.terminate()
        rows = re.findall(r"^ *(\d+) (\w+)$", tracer.stderr.read(), re.M)
    calls.update({name: int(count) for count, name in rows if name != "total"})


def enrolment(options):
    """A snapshot of 250 new pods. istio-cni waits 5 s for each ack."""
    with cluster(options) as (istio, route):
        node = route.client.node
        cni, waits = istio.cni(node), []
        pods = add_many_pods(istio, route)
        node.daemon.stop()
        cni.automatic = False
        istio.launch(node, binary=options.binary, ISTIO_META_DNS_CAPTURE="true")
        connection = cni.connection(2)
        for pod in pods:
            start = time.monotonic()
            assert connection.add(pod) == ""
            waits.append(1000 * (time.monotonic() - start))
        assert connection.snapshot_sent() == ""
        wait_ready(node)
        show("250 pods: slowest ack", max(waits), "ms", 5000)
        show("250 pods: all acks", sum(waits), "ms")
        show("250 pods: the proxy's memory", resident_bytes(node.daemon.pid) / 2**20, "MiB")


def restart(options):
    """From the carrier's death to an echo through the next one, on the newest pod's connection."""

    def outages_ms(daemon, pod, ip):
        for _ in range(3):  # more would be a crash loop
            carrier = daemon.carrier_pid
            start = time.monotonic()
            os.kill(carrier, signal.SIGKILL)
            while not has_ended(carrier):
                time.sleep(0.001)
            assert_echoes(pod.connect(ip, ECHO_PORT)).close()
            yield 1000 * (time.monotonic() - start)

    for label, has_pods, workloads in [
        ("1 pod", False, 0),
        ("250 pods, 10,000 workloads", True, 10_000),
        (f"250 pods, {options.workloads:,} workloads", True, options.workloads),
    ]:
        with cluster(options) as (istio, route):
            node, client = route.client.node, route.client
            node.daemon.expects_deaths = True
            if has_pods:
                connection = istio.cni(node).connection(1)
                pods = add_many_pods(istio, route)
                assert connection.delete(client) == ""
                for pod in [*pods, client]:
                    assert connection.add(pod) == ""
                wait_until(lambda i=istio: len(i.istiod.csrs) > 250, "the certificates")
                istio.istiod.stream().send_raw(push_message(workloads))
                istio.istiod.stream().answer_to("large", PUSH_TIMEOUT_S)
            settle(route)
            slowest = max(outages_ms(node.daemon, client, route.ip))
            show(f"restart with {label}: slowest of 3", slowest, "ms", 200)


MEASURES = {
    measure.__name__: measure
    for measure in [
        push_cost,
        push_delay,
        connection_cost,
        echo_cost,
        worker_spread,
        night_pool,
        system_calls,
        enrolment,
        restart,
    ]
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--load", type=lambda path: Path(path).resolve(), required=True, help="the load generator")
    add("--binary", type=lambda path: Path(path).resolve(), default=BINARY, help="or ztunnel's")
    add("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    add("--workloads", type=int, default=70_000, help="in a push; ten times as many are tried too")
    options = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("the benchmark makes network namespaces, so it needs root")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for name in options.measures:
        MEASURES[name](options)


if __name__ == "__main__":
    main()
