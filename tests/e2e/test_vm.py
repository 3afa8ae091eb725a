"""A machine that joins an Istio mesh, and other mixtures of a file with istiod."""

import json

import pytest
from testbed import apps, dns_client
from testbed.command import complaint, findings
from testbed.istiod import AUTHORIZATION, HOSTNAME
from testbed.joining import JoiningMachine
from testbed.name_server import NameServer
from testbed.pki import spiffe
from testbed.spiffe_agent import without_files
from testbed.waiting import wait_until

NAME_SERVER = "10.255.0.53"


@pytest.fixture
def machine(grid, istio):
    return JoiningMachine(grid, istio)


def only_from(*accounts):
    return [[[{"principals": [{"Exact": spiffe(a).removeprefix("spiffe://")} for a in accounts]}]]]


def test_a_joined_machine_is_a_workload_under_the_mesh_s_policies(grid, istio, machine):
    vm, stranger = machine.vm, machine.node.add_pod("stranger")
    vm.serve(2222)
    service = grid.add_service("web", [machine.pod])
    grid.add_policy("both", "Allow", only_from("pod", "db"))
    grid.hub.own(NameServer(grid.hub, NAME_SERVER)).add("example.org", "A", "192.0.2.1")
    assert machine.join().returncode == 0
    istio.start()
    machine.boot().wait_ready()
    machine.assert_reaches_and_is_reached()
    assert machine.app.peers == [machine.pod.ip]
    for source in (stranger, grid.hub):
        apps.assert_turned_away(source, vm.ip, 8080)
    apps.assert_echoes(grid.hub.connect(vm.ip, 2222))

    for tcp in (False, True):
        for name, ip in [(service["hostname"], service.ip), ("example.org", "192.0.2.1")]:
            assert dns_client.values(dns_client.ask(vm, name, tcp=tcp, server=NAME_SERVER)) == [ip]
    apps.assert_echoes(vm.connect(service.ip, 80))
    told = istio.istiod.stream(2).requests[0].metadata
    assert (told["AUTO_REGISTER_GROUP"], told["INSTANCE_IPS"], told["LABELS"]) == (
        "db",
        vm.ip,
        {"app": "db"},
    )
    assert not findings(vm, "FAIL", "capture")


def test_after_a_restart_its_certificate_stands_in_for_the_token(grid, istio, machine):
    istiod = istio.istiod
    machine.join()
    istio.start()
    daemon = machine.boot()
    daemon.wait_for("certificate in use")
    daemon.stop()
    (machine.output / "istio-token").unlink()
    istiod.stop()
    istiod.asks_for_certificates = True
    istiod.start()
    for torn in (None, "identity-1.pem"):
        if torn:
            (machine.output / torn).write_bytes((machine.output / torn).read_bytes()[:700])
        daemon = machine.boot().wait_ready()
        daemon.wait_for("certificate in use", count=2)  # the kept one, and then its renewal
        machine.assert_reaches_and_is_reached()
        assert "authorization" not in istiod.csrs[-1].headers
        daemon.stop()
    assert (machine.output / "identity-0.pem").stat().st_mode & 0o077 == 0


def test_nothing_gets_in_before_the_policies_have_come(grid, istio, machine):
    grid.hub.own(NameServer(grid.hub, NAME_SERVER)).add("example.org", "A", "192.0.2.1")
    grid.add_policy("both", "Allow", only_from("pod", "db"))
    machine.join()
    istio.push()
    istio.istiod.withheld.add(AUTHORIZATION)
    machine.boot().wait_for("received response")
    connection = grid.hub.connect(machine.vm.ip, 8080)
    assert dns_client.values(dns_client.ask(machine.vm, "example.org", server=NAME_SERVER))
    istio.istiod.release(AUTHORIZATION)
    apps.assert_ended(connection)
    assert not machine.app.peers


def test_joining_again_changes_nothing_however_the_files_were_saved(machine):
    machine.join()
    first = machine.config.read_text()
    assert (
        machine.join(save=lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")).returncode
        == 0
    )
    assert "save the file as UTF-8" in complaint(
        machine.join(save=lambda text: text.encode("utf-16"))
    )
    assert "has another configuration" in complaint(machine.join("--name", "other"))
    assert machine.config.read_text() == first


def test_a_hand_made_entry_needs_its_name(machine):
    del machine.metadata["ISTIO_META_AUTO_REGISTER_GROUP"]
    assert "networking.istio.io/tunnel: http" in complaint(machine.join())
    assert machine.join("--name", "mine", "--address", "10.9.9.9").returncode == 0
    settings = json.loads(machine.config.read_text())["settings"]
    assert (settings["podName"], settings["instanceIp"]) == ("mine", "10.9.9.9")


@pytest.mark.parametrize("from_istiod", ["mesh", "identities"])
def test_a_file_may_leave_either_part_to_istiod(grid, istio, from_istiod):
    (node,) = grid.add_nodes(1)
    client, server = (node.add_pod(name, service_account="twin") for name in ("client", "server"))
    server.serve(8080)
    istio.push()
    prefix = "xds" if from_istiod == "mesh" else "ca"
    node.settings |= {
        f"{prefix}Address": istio.istiod.address,
        f"{prefix}RootCa": "istio/root-cert.pem",
    }
    node.settings |= {f"alt{prefix.title()}Hostname": HOSTNAME, "authToken": "istio-token"}
    config = (
        node.config() | {"workloads": []} if from_istiod == "mesh" else without_files(node.config())
    )
    node.launch(config).wait_ready()
    apps.assert_echoes(client.connect(server.ip, 8080))
    assert (len(istio.istiod.streams), len(istio.istiod.csrs)) == (
        (1, 0) if from_istiod == "mesh" else (0, 1)
    )


def test_doctor_finds_a_dedicated_proxy_with_no_rules(grid, istio):
    (node,) = grid.add_nodes(1)
    pod = node.add_peer("pod")
    istio.push()
    istio.launch(
        node, pod, PROXY_MODE="dedicated", PROXY_WORKLOAD_INFO="default/pod/pod"
    ).wait_ready()
    assert wait_until(lambda: findings(pod, "FAIL", "capture"))
