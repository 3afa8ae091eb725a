"""The real spire-server and spire-agent, from the folder that HBONED_SPIRE names."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from testbed import apps
from testbed.manual import examples
from testbed.peers import peer_binary
from testbed.pki import spiffe
from testbed.spiffe_agent import without_files
from testbed.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(180)]
POD_REFERENCE = "type.googleapis.com/spiffe.broker.KubernetesObjectReference"


class Spire:
    """A server for one trust domain and an agent, both on `node`."""

    def __init__(self, node, domain):
        self.node, self.domain = node, domain
        self.programs = Path(peer_binary("HBONED_SPIRE"))
        self._folder = tempfile.TemporaryDirectory()  # a socket's path must be short
        self.folder = folder = Path(self._folder.name)
        self.daemon_id = f"spiffe://{domain}/hboned"
        self.processes = []
        node.grid.hub.own(self)
        common = {"trust_domain": domain, "log_level": "DEBUG"}
        server = {"bind_address": "127.0.0.1", "socket_path": f"{folder}/server.sock"}
        server["default_x509_svid_ttl"] = "20s"
        database = {"database_type": "sqlite3", "connection_string": f"{folder}/db"}
        self._run("server", common | server, {"DataStore": ("sql", database)})
        wait_until(lambda: self.tell("healthcheck", check=False).returncode == 0, "the server")
        (folder / "roots.pem").write_text(self.tell("bundle", "show").stdout)
        token = self.tell(
            "token", "generate", "-spiffeID", f"spiffe://{domain}/node"
        ).stdout.split()[1]
        broker = {"id": self.daemon_id, "allowed_reference_types": [{"type_url": POD_REFERENCE}]}
        agent = {
            "server_address": "127.0.0.1",
            "server_port": 8081,
            "join_token": token,
            "trust_bundle_path": f"{folder}/roots.pem",
            "socket_path": f"{folder}/public/api.sock",
            "admin_socket_path": f"{folder}/admin/api.sock",
            "authorized_delegates": [self.daemon_id],
            "experimental": {
                "sync_interval": "300ms",
                "broker": {"socket_path": f"{folder}/broker/api.sock", "brokers": [broker]},
            },
        }
        self._run("agent", common | agent, {"WorkloadAttestor": ("unix", {})})

    def _run(self, role, settings, plugins):
        def hcl(value):
            if isinstance(value, dict):
                return "{\n" + "".join(f"{k} = {hcl(v)}\n" for k, v in value.items()) + "}"
            return (
                f"[{', '.join(map(hcl, value))}]" if isinstance(value, list) else json.dumps(value)
            )

        plugins |= {"NodeAttestor": ("join_token", {}), "KeyManager": ("memory", {})}
        blocks = [
            f'{kind} "{name}" {{ plugin_data {hcl(data)} }}'
            for kind, (name, data) in plugins.items()
        ]
        path = self.folder / f"{role}.conf"
        settings = settings | {"data_dir": f"{self.folder}/{role}"}
        path.write_text("\n".join([f"{role} {hcl(settings)}", "plugins {", *blocks, "}"]))
        with (self.node.grid.folder / f"spire-{role}-{self.domain}.log").open("w") as log:
            command = self.programs / f"spire-{role}", "run", "-config", path
            self.processes.append(self.node.popen(*command, stdout=log, stderr=subprocess.STDOUT))

    def tell(self, *words, **options):
        socket = "-socketPath", self.folder / "server.sock"
        return self.node.run(self.programs / "spire-server", *words, *socket, **options)

    def follow(self, section, changes):
        """Runs the manual's commands, with these words in place of its own."""
        steps = examples("spiffe", section, "sh")[0].replace("unix:user:hboned", "unix:uid:0")
        for old, new in changes.items():
            steps = steps.replace(old, str(new))
        for line in steps.splitlines():
            self.tell(*line.split()[1:])

    def register(self, identity, *options):
        """Returns the entry's id."""
        words = "-parentID", f"spiffe://{self.domain}/node", "-spiffeID", identity
        return re.search(
            r"Entry ID +: (\S+)", self.tell("entry", "create", *words, *options).stdout
        )[1]

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        self._folder.cleanup()


def test_hosts_of_two_trust_domains_federate_renew_and_part(grid, hosts):
    spires = {
        hosts.app: Spire(hosts.app, "shop.example"),
        hosts.db: Spire(hosts.db, "bank.example"),
    }
    for record, spire in zip(grid.workloads, spires.values()):
        record["identity"] = f"spiffe://{spire.domain}/payments/{record['name']}"
    for record, (node, spire) in zip(grid.workloads, spires.items()):
        (other,) = set(spires.values()) - {spire}
        changes = {
            "example.org": spire.domain,
            "/db": f"/{record['name']}",
            "partner.example": other.domain,
        }
        spire.follow("Federation", changes | {"partner.pem": other.folder / "roots.pem"})
        node.settings["spiffeSocket"] = f"unix://{spire.folder}/public/api.sock"
    client = grid.workloads[0]["identity"].removeprefix("spiffe://")
    grid.add_policy("db", "Allow", [[[{"principals": [{"Exact": client}]}]]])
    for node in spires:
        node.launch(without_files(hosts.config(node))).wait_for("certificate in use")
    flow = apps.assert_echoes(hosts.app.connect(hosts.db.ip, 5432))
    for node in spires:
        node.daemon.wait_for("certificate in use", count=2)
    apps.assert_echoes(flow)
    apps.assert_echoes(hosts.app.connect(hosts.db.ip, 5432))

    spires[hosts.db].tell("bundle", "delete", "-id", "spiffe://shop.example", "-mode", "dissociate")
    apps.assert_reset(flow)
    apps.assert_turned_away(hosts.app, hosts.db.ip, 5432)


def test_pods_get_and_lose_their_identities_by_selectors(grid, istio, ambient):
    spire = Spire(ambient.node, "cluster.local")
    spire.register(spire.daemon_id, "-selector", "unix:uid:0")
    spire.follow("On Kubernetes", {"shop": "default", "cart": "server"})
    entry = spire.register(spiffe("client"), "-selector", "k8s:sa:client")
    istio.start(
        SPIRE_ENABLED="true", SPIRE_ADMIN_ENDPOINT_SOCKET=f"unix://{spire.folder}/admin/api.sock"
    )
    flow = apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    spire.tell("entry", "delete", "-entryID", entry)
    apps.assert_reset(flow)
    ambient.node.daemon.wait_for("identity withdrawn", identity=ambient.client.identity)


def test_the_broker_takes_our_certificate_and_reads_our_reference(grid, istio, ambient):
    """With no kubelet it can attest no pod, and that is all that it may object to."""
    spire = Spire(ambient.node, "cluster.local")
    spire.register(spire.daemon_id, "-selector", "unix:uid:0")
    wait_until((spire.folder / "broker/api.sock").exists, "the agent")
    istio.start(
        CA_PROVIDER="spiffe_broker",
        SPIFFE_BROKER_SOCKET=spire.folder / "broker/api.sock",
        SPIFFE_BROKER_WORKLOAD_API_SOCKET=spire.folder / "public/api.sock",
        SPIRE_TIMEOUT="3s",
    )
    ambient.node.daemon.wait_for("certificate in use", identity=spire.daemon_id)
    line = ambient.node.daemon.wait_for("certificate fetch failed", workload=ambient.client.uid)
    assert re.search("(?i)UNIMPLEMENTED|no identity for it", line["error"]), line
