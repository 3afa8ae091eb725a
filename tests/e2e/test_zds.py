"""Pods that come and go by ZDS, and the ways to run without it."""

import json
import os
import random
import re
import socket

import pytest
from testbed import apps, hbone
from testbed.istio import ISTIOD_IP, http_get, readiness, wait_ready
from testbed.istio_cni import HELLO, add_request
from testbed.istiod import PORT
from testbed.name_server import NameServer, resolv_conf
from testbed.protobuf import encode
from testbed.waiting import PATIENCE_S, wait_until

UNREADY = "not ready, pending: workload proxy manager"


def listening_ports(namespace):
    lines = namespace.run("ss", "-Hltn").stdout.splitlines()
    return sorted(int(line.split()[3].rpartition(":")[2]) for line in lines)


def is_served(namespace):
    return hbone.PORT in listening_ports(namespace)


def metric(node, name):
    return float(re.search(rf"^{name} (.+)$", http_get(node, 15020, "/metrics")[1], re.M)[1])


def wait_unready(node):
    wait_until(lambda: readiness(node) == UNREADY, "the node to turn unready")


@pytest.fixture
def cni(istio, ambient):
    return istio.cni(ambient.node)


def reach(ambient):
    return apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))


def test_ready_means_connected_with_a_whole_snapshot(istio, ambient, cni):
    cni.automatic = False
    istio.push()
    istio.launch(ambient.node)
    for number in [1, 2]:
        connection = cni.connection(number)
        assert connection.hello == HELLO
        assert connection.add(ambient.client) == connection.add(ambient.server) == ""
        assert readiness(ambient.node) == UNREADY
        assert connection.snapshot_sent() == ""
        assert readiness(ambient.node) == "ready"
        live = reach(ambient)
        connection.close()
        wait_unready(ambient.node)
        apps.assert_echoes(live)


def test_the_socket_is_dialled_until_it_exists(istio, ambient, cni):
    aside = cni.path.rename(cni.path.with_suffix(".aside"))
    daemon = istio.launch(ambient.node)
    daemon.wait_for("no connection to istio-cni", error=re.compile("No such file"), count=2)
    aside.rename(cni.path)
    wait_ready(ambient.node)


def test_a_repeated_add_changes_nothing_unless_the_namespace_is_new(istio, ambient, cni):
    istio.start()
    live = reach(ambient)
    assert cni.add(ambient.client) == ""
    apps.assert_echoes(live)
    assert metric(ambient.node, "workload_manager_proxies_started_total") == 2
    sandbox = ambient.node.add_outsider("new-sandbox")
    assert cni.connection().add(ambient.client, sandbox) == ""
    assert listening_ports(sandbox) == [15001, 15006, 15008]
    assert listening_ports(ambient.client) == []
    assert metric(ambient.node, "workload_manager_proxies_stopped_total") == 1


def test_a_pod_whose_port_is_taken_is_pending_until_it_is_free(istio, ambient, cni):
    istio.start()
    late = ambient.node.add_pod("late")
    squatter = late.listen(15006)
    assert re.search("15006.*in use", cni.add(late))
    assert listening_ports(late) == [15006]
    assert readiness(ambient.node) == UNREADY
    assert metric(ambient.node, "workload_manager_pending_proxy_count") == 1
    dump = json.loads(http_get(ambient.node, 15000, "/config_dump")[1])
    assert dump["workloadState"][late.uid]["state"] == "Pending"
    reach(ambient)
    squatter.close()
    wait_ready(ambient.node)
    assert is_served(late)
    assert len(cni.connections) == 1


@pytest.mark.parametrize("how", ["delete", "reconnect"])
def test_a_pending_pod_can_be_withdrawn(istio, ambient, cni, how):
    istio.start()
    late = ambient.node.add_peer("late")
    late.listen(15001)
    assert cni.connection().add(late) != ""
    if how == "delete":
        cni.delete(late)
    else:
        cni.connection().close()
        cni.connection(2)
    assert readiness(ambient.node) == "ready"
    assert metric(ambient.node, "workload_manager_pending_proxy_count") == 0


def test_a_stuck_pod_and_a_silent_istio_cni_are_not_waited_for_for_good(istio, ambient, cni):
    """One test for both, since each takes long."""
    ambient.client.listen(15001)
    cni.automatic = False
    daemon = istio.launch(ambient.node)
    (silent,) = istio.grid.add_nodes(1)
    istio.cni(silent).automatic = False
    istio.launch(silent)
    assert cni.connection().add(ambient.client) != ""
    assert cni.connection().snapshot_sent() == ""
    istio.cni(silent).connection(2)
    assert readiness(ambient.node) == UNREADY
    daemon.wait_for(re.compile("no longer holds readiness"), name="client", timeout=60)
    assert readiness(ambient.node) == "ready"
    assert metric(ambient.node, "workload_manager_pending_proxy_count") == 1


def test_a_snapshot_stops_the_pods_that_it_does_not_name(istio, ambient, cni):
    unnamed, deleted = ambient.node.add_pod("unnamed"), ambient.node.add_pod("deleted")
    istio.start()
    live = reach(ambient)
    cni.automatic = False
    cni.connection().close()
    second = cni.connection(2)
    unknown = ambient.node.add_peer("unknown")
    assert second.add(ambient.client) == second.keep(ambient.server) == second.keep(unknown) == ""
    assert second.add(deleted) == second.delete(deleted) == ""
    assert is_served(unnamed)
    assert is_served(deleted)
    assert second.snapshot_sent() == ""
    assert not any(map(is_served, [unnamed, deleted, unknown]))
    apps.assert_echoes(live)
    reach(ambient)


def test_a_deleted_pod_loses_its_listeners_flows_and_descriptors(istio, ambient, cni):
    ambient.client.enrolled = ambient.server.enrolled = False
    istio.start(ambient.node, HBONED_POD_FLUSH_DEADLINE="200ms")
    daemon = ambient.node.daemon
    wait_until(lambda: len(istio.istiod.csrs) == 2, "the prefetches")
    descriptors = daemon.descriptor_count()
    assert cni.add(ambient.client) == cni.add(ambient.server) == ""
    live = reach(ambient)
    for pod in [ambient.client, ambient.client, ambient.server]:
        cni.delete(pod)
        assert not is_served(pod)
    apps.assert_ended(live)
    wait_until(lambda: daemon.descriptor_count() <= descriptors, "descriptors to be closed")


@pytest.mark.parametrize("stage", ["being set up", "blocked", "read whole"])
def test_what_a_deleted_pod_has_sent_and_closed_is_still_delivered(istio, ambient, cni, stage):
    listener = ambient.server.listen(9090)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    record = ambient.server.record
    if stage == "being set up":  # the CONNECT is held until the policy is no longer listed
        record["authorizationPolicies"] = ["default/late"]
    window = {"HTTP2_STREAM_WINDOW_SIZE": 4096} if stage == "blocked" else {}
    istio.start(HBONED_POD_FLUSH_DEADLINE="60s", HBONED_WORKLOAD_WAIT="60s", **window)
    daemon = ambient.node.daemon
    data = random.Random(1).randbytes(200_000 if stage == "blocked" else 30_000)
    with ambient.client.connect(ambient.server.ip, 9090) as sender:
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        sender.sendall(data)
    if stage == "being set up":
        daemon.wait_for("tunnel established")
    else:
        daemon.wait_for("connection opened", direction="outbound")
    cni.delete(ambient.client)
    record.pop("authorizationPolicies", None)
    istio.push()
    with listener.accept()[0] as receiver:
        receiver.settimeout(PATIENCE_S)
        assert apps.read_to_end(receiver) == data


def test_the_flush_of_a_deleted_pod_has_a_deadline(istio, ambient, cni):
    ambient.server.listen(9090).setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    istio.start(HBONED_POD_FLUSH_DEADLINE="300ms", HTTP2_STREAM_WINDOW_SIZE=4096)
    daemon = ambient.node.daemon
    with ambient.client.connect(ambient.server.ip, 9090) as sender:
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        sender.sendall(bytes(200_000))
    daemon.wait_for("connection opened", direction="outbound")
    cni.delete(ambient.client)
    daemon.wait_for("connection complete", direction="outbound", error="the pod was removed")


def test_a_bad_request_gets_an_error_and_a_new_connection_and_leaks_nothing(istio, ambient, cni):
    istio.start()
    live = reach(ambient)
    daemon, pod = ambient.node.daemon, ambient.node.add_peer("other")
    descriptors = daemon.descriptor_count()
    add = add_request(pod)
    cases = [
        (add, 0, "without a namespace"),
        (add, 2, "more than one descriptor"),
        (add, 40, "more than one descriptor"),
        (add[:-1], 1, "cannot be decoded"),
        (add + encode({15: "x" * 2000}), 1, "over 1024 bytes"),
        (b"", 0, "empty or unknown"),
        (encode({9: {}}), 0, "empty or unknown"),
        (encode({1: {1: pod.uid}}), 1, "workload_info"),
        (encode({2: {2: ambient.client.uid}}), 1, "takes none"),
        (encode({5: {1: pod.uid}}), 0, "after the snapshot"),
        (encode({3: {}}), 0, "after the snapshot"),
    ]
    for number, (packet, count, error) in enumerate(cases, 1):
        connection = cni.connection(number)
        assert error in connection.request(packet, [pod.fd] * count)
        connection.assert_hangs_up()
    cni.connection(len(cases) + 1)
    assert daemon.descriptor_count() == descriptors
    assert not is_served(pod)
    apps.assert_echoes(live)


def test_a_descriptor_that_is_no_namespace_fails_only_that_pod(istio, ambient, cni):
    istio.start()
    pod = ambient.node.add_peer("other")
    with open(os.devnull) as file:
        assert "network namespace" in cni.connection().request(add_request(pod), [file.fileno()])
    assert cni.add(pod) == ""
    assert readiness(ambient.node) == "ready"


def test_a_second_proxy_takes_over_new_connections(istio, ambient, cni):
    istio.env["HBONED_HANDOVER"] = "false"
    istio.start()
    old = ambient.node.daemon
    ports = {"ADMIN": 16000, "STATS": 16020, "READINESS": 16021}
    istio.launch(
        ambient.node, **{f"HBONED_{n}_ADDRESS": f"localhost:{p}" for n, p in ports.items()}
    )
    cni.connection(2)
    assert listening_ports(ambient.client) == [15001, 15001, 15006, 15006, 15008, 15008]
    for _ in range(10):
        reach(ambient).close()
    old.stop()
    cni.connection(1).assert_hangs_up()
    for _ in range(10):
        reach(ambient).close()


def test_the_proxy_s_own_pod_takes_hbone_and_outlives_snapshots(grid, istio, ambient, cni):
    node, peer = ambient.node, ambient.node.add_peer("prometheus")
    own = {"name": "ztunnel-n1", "namespace": "istio-system", "serviceAccount": "ztunnel"}
    grid.workloads.append({**peer.record, **own, "uid": "own", "workloadIps": [node.ip]})
    node.serve(7070)
    istio.start(SERVICE_ACCOUNT="ztunnel")
    cni.connection().close()
    cni.connection(2)
    tunnel = hbone.dial(peer, node)
    assert tunnel.peer_identity == "spiffe://cluster.local/ns/istio-system/sa/ztunnel"
    apps.assert_echoes(tunnel.open(f"{node.ip}:7070"))
    assert not {15001, 15006} & set(listening_ports(node))


def test_dedicated_mode_serves_one_workload_from_its_own_namespace(grid, istio, ambient, cni):
    (far,) = grid.add_nodes(1)
    pod = far.add_pod("solo")
    pod.enrolled = False
    pod.serve(8080)
    istio.start()
    # The pod's rules capture every lookup and dial that lacks the mark.
    pod.capture("install", "--dns")
    names = NameServer(grid.hub, "10.255.0.53")
    names.add("istiod.test", "A", ISTIOD_IP)
    env = dict.fromkeys(["XDS_ADDRESS", "CA_ADDRESS"], f"istiod.test:{PORT}")
    env.update(PACKET_MARK=1337, HBONED_RESOLV_CONF=resolv_conf(grid, names.ip))
    env.update(PROXY_MODE="dedicated", PROXY_WORKLOAD_INFO="default/solo/solo")
    daemon = istio.launch(far, pod, **env)
    daemon.wait_for("pod added", name="solo")
    assert readiness(pod) == "ready"
    apps.assert_echoes(pod.connect(ambient.server.ip, 8080))
    apps.assert_echoes(ambient.client.connect(pod.ip, 8080))
    assert not istio.cni(far).connections
    assert [csr.metadata for csr in istio.istiod.csrs if csr.identity == pod.identity] == [{}]


def test_with_xds_off_the_mesh_comes_from_local_yaml(istio, ambient):
    local = json.dumps({"workloads": istio.workloads})
    istio.start(XDS_ADDRESS="", LOCAL_XDS=local)
    reach(ambient)
    assert not istio.istiod.streams
