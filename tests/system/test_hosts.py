"""The PostgreSQL guide as it is written, and then the units, on two machines with real systemd."""

import json
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from machine import PATIENCE_S, Machine
from testbed import apps
from testbed.daemon import LANDLOCK, REPOSITORY
from testbed.grid import Grid
from testbed.istio import Istio
from testbed.joining import JoiningMachine
from testbed.manual import examples
from testbed.waiting import wait_until

pytestmark = pytest.mark.timeout(900)
CONFIG = "/etc/hboned/hboned.yaml"
DATABASE = "postgresql://shop:secret@10.0.2.2/shop?sslmode=disable"
QUERY = f"psql '{DATABASE}' -Atc 'SELECT 1'"
NET_ADMIN = "0000000000001000"


def follow_guide(app, db):
    """Returns what the commands printed."""
    guide = (REPOSITORY / "docs/postgresql.md").read_text()
    steps = re.findall(r"On\s\*\*([a-z ]+)\*\*:\n\n```sh\n(.*?)```", guide, re.S)
    assert len(steps) == guide.count("```") / 2
    places = {"app": [app], "db": [db], "both hosts": [db, app]}
    return "\n".join(machine.run(script) for place, script in steps for machine in places[place])


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    grid = Grid(tmp_path_factory.mktemp("hosts"))
    try:
        *nodes, outsider = grid.add_nodes(3)
        image = Path(os.environ["MACHINE"]).resolve()
        app, db = [Machine(node, name, image) for node, name in zip(nodes, ["app", "db"])]
        app.wait_booted()
        db.wait_booted()
        key = db.run("ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519; cat .ssh/id_ed25519.pub")
        app.run("mkdir -p .ssh; cat >.ssh/authorized_keys", input=key)
        db.run("ssh -o StrictHostKeyChecking=accept-new 10.0.1.2 true")
        wire = grid.folder / "wire.pcap"
        with wire.open("wb") as file:
            words = ["tcpdump", "-i", nodes[1].link, "-Z", "root", "--immediate-mode", "-Uw", "-"]
            watcher = grid.hub.spawn(*words, stdout=file, stderr=subprocess.PIPE)
        assert b"listening on" in watcher.stderr.readline()
        printed = follow_guide(app, db)
        watcher.terminate()
        watcher.wait()
        yield SimpleNamespace(app=app, db=db, outsider=outsider, printed=printed, wire=wire)
    finally:
        grid.close()


class Session:
    """A psql on `app` that stays connected. It runs outside the container, on the same network."""

    def __init__(self, hosts):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.psql = hosts.app.node.spawn("psql", "-XAt", DATABASE, text=True, bufsize=1, **pipes)
        self.backend = self.ask_backend()
        assert self.backend.strip().isdigit(), self.backend

    def ask_backend(self):
        self.psql.stdin.write("SELECT pg_backend_pid();\n")
        return self.psql.stdout.readline()

    def assert_unbroken(self):
        assert self.ask_backend() == self.backend


def confinement(machine):
    """What the kernel says of the daemon's sandbox."""
    process = f"/proc/{machine.show('MainPID')}"
    status = machine.run(f"grep -E '^(Uid|Cap|NoNewPrivs|Seccomp)' {process}/status")
    found = dict(line.split(":\t") for line in status.splitlines())
    return found | {"root": machine.run(f"findmnt --task {process[6:]} -no VFS-OPTIONS /")[:2]}


def edit_config(machine, change):
    config, *objects = yaml.safe_load_all(machine.run(f"cat {CONFIG}"))
    change(config)
    machine.run(f"cat >{CONFIG}", input=yaml.safe_dump_all([config, *objects]))


def test_the_guide_does_what_it_says(hosts):
    assert "through hboned, from 10.0.1.2/32" in hosts.printed
    assert "refused, as it should be" in hosts.printed
    assert 'src.identity="spiffe://cluster.local/ns/shop/sa/app"' in hosts.db.journal()
    assert b"before hboned" in hosts.wire.read_bytes()
    assert b"through hboned" not in hosts.wire.read_bytes()
    apps.assert_turned_away(hosts.outsider, hosts.db.node.ip, 5432)
    wait_until(lambda: "none allowed" in hosts.db.journal(), "the outsider's denial")
    hosts.db.run("systemctl stop hboned; ssh 10.0.1.2 true; systemctl start hboned")


def test_the_daemon_has_one_capability_and_the_tools_reach_it(hosts):
    found = confinement(hosts.db)
    assert found["CapEff"] == found["CapBnd"] == NET_ADMIN
    assert (found["NoNewPrivs"], found["Seccomp"], found["root"]) == ("1", "2", "ro")
    assert "0" not in found["Uid"].split()
    assert "shop/db" in hosts.db.run("hboned status")
    assert "shop/db" in hosts.db.run("hboned doctor")
    assert "policy shop/db matches" in hosts.app.run("hboned explain --from app --to db:5432")
    assert "watching" in hosts.db.run("hboned watch --for 1s 2>&1")


def test_the_carrier_has_none_and_its_death_is_no_restart_of_the_unit(hosts):
    db = hosts.db

    def carrier():
        return json.loads(db.run("hboned status --json"))["process"]["carrier"]

    first, main = carrier(), db.show("MainPID")
    assert (first["capabilities"], first["landlockVersion"]) == (0, LANDLOCK)
    db.run(f"kill -KILL {first['pid']}")
    assert hosts.app.run(QUERY) == "1"
    assert (carrier()["deaths"], db.show("MainPID")) == (1, main)


def test_a_reload_and_a_package_upgrade_keep_a_connection_and_the_sandbox(hosts):
    session = Session(hosts)
    for command in ["systemctl reload hboned", "dpkg --install hboned.deb"]:
        for machine in (hosts.app, hosts.db):
            before, old = confinement(machine), machine.show("MainPID")
            machine.run(command)
            wait_until(lambda m=machine, old=old: not m.succeeds(f"test -e /proc/{old}"), "an exit")
            session.assert_unbroken()
            assert machine.show("ActiveState") == "active"
            assert confinement(machine) == before
            assert machine.run(f"readlink /proc/{machine.show('MainPID')}/exe") == "/usr/bin/hboned"

    fed = hosts.db.show("WatchdogTimestampMonotonic")
    wait_until(lambda: hosts.db.show("WatchdogTimestampMonotonic") != fed, "the successor's ping")
    session.assert_unbroken()
    hosts.app.run(QUERY)


def test_a_reload_that_fails_changes_nothing(hosts):
    session, db = Session(hosts), hosts.db
    old = db.show("MainPID")
    db.run("chmod 600 /etc/hboned/db.key")
    assert not db.succeeds("systemctl reload hboned")
    db.run("chmod 640 /etc/hboned/db.key")
    assert "db.key: Permission denied" in db.journal()
    assert (db.show("MainPID"), db.show("ActiveState")) == (old, "active")
    session.assert_unbroken()
    hosts.app.run(QUERY)


def test_a_reload_renews_the_rules(hosts):
    hosts.outsider.serve(8080)
    apps.assert_echoes(hosts.app.node.connect(hosts.outsider.ip, 8080)).close()
    edit_config(hosts.app, lambda config: config.update(meshRanges=[hosts.outsider.ip]))
    hosts.app.run("systemctl reload hboned")
    apps.assert_turned_away(hosts.app.node, hosts.outsider.ip, 8080)
    wait_until(lambda: "is no known workload" in hosts.app.journal(), "the refusal's log line")


@pytest.mark.parametrize("verb", ["reload", "restart"])
def test_the_rules_come_back_after_the_firewall_flushes_them(hosts, verb):
    hosts.app.run(f"systemctl start nftables; systemctl {verb} nftables")
    wait_until(lambda: hosts.app.succeeds(f"nft list table inet hboned; {QUERY}"), "the rules")


def test_with_a_broken_file_and_no_daemon_the_rules_come_back(hosts):
    app = hosts.app
    app.run(f"systemctl stop hboned-capture; cp {CONFIG} good.yaml; echo '[' >>{CONFIG}")
    assert not app.succeeds("nft list table inet hboned")
    assert not app.succeeds("systemctl start hboned")
    assert "The last good rules are back" in app.journal()
    apps.assert_turned_away(app.node, hosts.db.node.ip, 5432)
    app.run("nft flush ruleset")
    wait_until(lambda: "were lost, and are back" in app.journal(), "the guard")
    apps.assert_turned_away(app.node, hosts.db.node.ip, 5432)
    app.run(f"cat good.yaml >{CONFIG}; systemctl start hboned; {QUERY}")


def test_a_frozen_daemon_is_replaced(hosts):
    old = hosts.db.show("MainPID")
    assert "Watchdog timeout" not in hosts.db.run("journalctl --unit=hboned")
    hosts.db.run("systemctl kill --kill-whom=main --signal=STOP hboned")
    wait_until(lambda: hosts.db.show("MainPID") not in (old, "0"), "the watchdog", PATIENCE_S)
    wait_until(lambda: hosts.app.succeeds(QUERY), "the new daemon")


def test_the_drop_in_lets_it_serve_a_namespace(hosts):
    app = hosts.app
    app.run("ip netns add cart")
    names = {"name": "cart", "namespace": "shop", "serviceAccount": "app"}

    def add_cart(config):
        config["workloads"] = [names | {"workloadIps": ["10.1.0.9"]}]
        config["tests"][0]["only"].append("cart")
        files = {"certificate": "app.pem", "key": "app.key"}
        config["localWorkloads"] = [names | files | {"networkNamespace": "/run/netns/cart"}]

    edit_config(app, add_cart)
    assert not app.succeeds("systemctl reload hboned")
    page = (REPOSITORY / "docs/hosts.md").read_text()
    app.run(re.search(r"```sh\n(for unit.*?)```", page, re.S)[1])
    app.run("""
        ip link add cart up type veth peer name eth0 netns cart
        ip route add 10.1.0.9 dev cart
        ip -n cart address add 10.1.0.9 dev eth0
        ip -n cart link set eth0 up
        ip -n cart route add default via 10.0.1.2 dev eth0 onlink
    """)
    hosts.db.run("""
        echo 'host shop shop 10.1.0.9/32 scram-sha-256' >>/etc/postgresql/15/main/pg_hba.conf
        systemctl reload postgresql@15-main
    """)
    assert app.run(f"ip netns exec cart {QUERY}") == "1"


def test_removing_the_package_leaves_no_rule_and_no_process(hosts):
    old = hosts.db.show("MainPID")
    hosts.db.run("apt-get remove -y hboned")
    assert "hboned" not in hosts.db.run("nft list ruleset; ls -R /etc/systemd/system")
    assert "15008" not in hosts.db.run("ip rule; ip -6 rule")
    assert not hosts.db.succeeds(f"test -e /proc/{old}")


def test_a_vm_joins_a_mesh_with_one_command_and_needs_no_token_after_a_restart(tmp_path):
    grid = Grid(tmp_path)
    try:
        istio = Istio(grid)
        joining = JoiningMachine(grid, istio)
        vm = Machine(joining.vm, "vm", Path(os.environ["MACHINE"]).resolve())
        istio.start()
        vm.wait_booted()
        vm.run("apt-get install -y ./hboned.deb")
        joining.write_files()
        for path in joining.files.iterdir():
            vm.run(f"mkdir -p files; cat >files/{path.name}", input=path.read_text())
        vm.run(examples("vm", "A VM in an Istio mesh", "sh")[1].removeprefix("sudo "))
        joining.assert_reaches_and_is_reached()

        vm.run(
            "systemctl is-enabled hboned; systemctl stop hboned-capture; rm /etc/hboned/istio-token"
        )
        istio.istiod.stop()
        istio.istiod.asks_for_certificates = True
        istio.istiod.start()
        vm.run("systemctl start hboned")
        joining.assert_reaches_and_is_reached()
    finally:
        grid.close()
