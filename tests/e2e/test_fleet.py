"""One YAML file for many hosts: finding oneself, enrolling with no outage, locking out."""

import json
import re
import shutil
import signal

import pytest
from testbed import apps
from testbed.command import complaint, hboned
from testbed.daemon import BINARY, REPOSITORY
from testbed.hosts import ONLY_NET_ADMIN, wire_traffic
from testbed.pki import spiffe
from testbed.tools import Watch, authorization, offline, rule, save
from testbed.waiting import wait_until

PORT, OTHER_PORT, SSH = 5432, 8080, 22
SECRET = b"the card is 4111"


class Fleet:
    """The machines `app`, `db` and `web`, which all echo, and their one folder."""

    def __init__(self, grid):
        self.grid = grid
        self.path = grid.folder / "hboned.yaml"
        self.nodes = dict(zip(["app", "db", "web"], grid.add_nodes(3)))
        self.app, self.db, self.web = self.nodes.values()
        self.hosts = {name: {"address": node.ips} for name, node in self.nodes.items()}
        self.more = {}
        self.objects = []
        shutil.copy(grid.ca.path, grid.folder / "root.pem")
        for name, node in self.nodes.items():
            self.issue(name, name)
            for port in (PORT, OTHER_PORT, SSH):
                node.serve(port)

    def issue(self, name, account):
        credential = self.grid.ca.issue(spiffe(account, "shop"))
        shutil.copy(credential.chain_path, self.grid.folder / f"{name}.pem")
        shutil.copy(credential.key_path, self.grid.folder / f"{name}.key")

    def write(self):
        own = {"namespace": "shop", "settings": self.grid.settings, "hosts": self.hosts}
        save(self.path, own | self.more, *self.objects)

    def start(self, *names):
        self.write()
        for name in names:
            self.launch(name).wait_ready()

    def launch(self, name, path=None, hands_over=False):
        env = {"HBONED_HOST_NAME": name, "HBONED_HANDOVER": str(hands_over).lower()}
        env["STATE_DIRECTORY"] = self.grid.folder
        arguments = ("--config", path or self.path)
        return self.nodes[name].launch(arguments=arguments, env=env, wrapper=ONLY_NET_ADMIN)

    def reload(self, after_each=lambda: None):
        self.write()
        for node in self.nodes.values():
            if node.daemon:
                outcome = node.daemon.reload()
                assert outcome["level"] == "info", outcome
                after_each()

    def is_readable(self, source, target):
        def talk():
            apps.assert_echoes(source.connect(target.ip, PORT), SECRET).close()

        return SECRET in wire_traffic(self.grid, talk)

    def check(self, host="app"):
        self.write()
        return offline(self.grid.folder, "check", self.path.name, "--host", host)


@pytest.fixture
def fleet(grid):
    return Fleet(grid)


def test_the_example_serves_both_its_hosts_under_the_units_path(fleet):
    example = REPOSITORY / "config/examples/fleet.yaml"
    assert len(example.read_text().splitlines()) <= 20
    assert example.read_text().split("\n", 2)[2] in (REPOSITORY / "README.md").read_text()
    shutil.copy(example, fleet.path)
    for name in ("app", "db"):
        fleet.launch(name, fleet.path.with_suffix(".json")).wait_ready()
    assert not fleet.is_readable(fleet.app, fleet.db)
    apps.assert_turned_away(fleet.app, fleet.db.ip, OTHER_PORT)
    apps.assert_turned_away(fleet.web, fleet.db.ip, PORT)
    apps.assert_echoes(fleet.web.connect(fleet.db.ip, SSH))


@pytest.mark.parametrize(
    ("entries", "machine", "found"),
    [
        (["app", "db"], "DB.example.org", "db"),
        (["db.a.example", "db.b.example"], "db.b.example", "db.b.example"),
        (["app", "db.a.example"], "db", "db.a.example"),
        (["db.a.example", "db.b.example"], "db", "could be several of the hosts"),
        (["app", "db1"], "db", "is not among the hosts"),
    ],
)
def test_a_host_finds_itself_by_its_name(grid, entries, machine, found):
    hosts = {name: f"10.0.0.{number}" for number, name in enumerate(entries, 1)}
    path = save(grid.folder / "fleet.yaml", {"hosts": hosts})
    shutil.copy(grid.ca.path, grid.folder / "root.pem")
    script = f'echo {machine} >/proc/sys/kernel/hostname && exec "$@"'
    command = ("unshare", "--uts", "sh", "-c", script, "-", BINARY, "check", path)
    said = grid.hub.run(*command, check=False).stderr
    assert (found if " " in found else f"hosts.{found}: {grid.folder}/{found}.pem: No such") in said


def test_a_machine_that_is_not_listed_runs_nothing_but_can_check(fleet):
    assert '"laptop", is not among the hosts' in complaint(fleet.check("laptop"))
    assert fleet.check("-").returncode == 0
    env = {"HBONED_HOST_NAME": "laptop"}
    for words in [("--config", fleet.path), ("capture", "install", "--config", fleet.path)]:
        assert "is not among the hosts" in complaint(hboned(fleet.app, *words, env=env))


def test_hosts_enrol_one_by_one_and_no_connection_fails(fleet):
    pairs = [(a, b) for a in fleet.nodes.values() for b in fleet.nodes.values() if a is not b]
    old = [apps.assert_echoes(a.connect(ip, PORT)) for a, b in pairs for ip in b.ips]

    def all_work():
        for connection in old:
            apps.assert_echoes(connection)
        for source, target in pairs:
            apps.assert_echoes(source.connect(target.ip, PORT)).close()

    fleet.more = {"hostDefaults": {"state": "plain"}}
    for name in ("db", "app"):
        fleet.write()
        install = ("capture", "install", "--config", fleet.path)
        assert hboned(fleet.nodes[name], *install, env={"HBONED_HOST_NAME": name}).returncode == 0
        all_work()
        fleet.start(name)
        all_work()
        fleet.hosts[name]["state"] = "enrolling"
        fleet.reload(all_work)
    assert not fleet.is_readable(fleet.app, fleet.db)
    assert fleet.is_readable(fleet.web, fleet.db) and fleet.is_readable(fleet.db, fleet.web)

    watch = Watch(fleet.db, "--json", "--plaintext")
    all_work()
    for direction in ("inbound", "outbound"):
        watch.wait_for("close", direction=direction)
    drawn = offline(fleet.grid.folder, "graph", "--plaintext", watch.path).stdout
    assert [line.split()[:4] for line in drawn.splitlines()[1:-1]] == [
        ["shop/db", "shop/web", str(PORT), "PLAINTEXT"],
        ["shop/web", "shop/db", str(PORT), "PLAINTEXT"],
    ]

    # The last step ends what is still plaintext between the two, and nothing else.
    between = [
        each
        for each in old
        if not {each.getsockname()[0], each.getpeername()[0]} & {*fleet.web.ips}
    ]
    old[:] = [each for each in old if each not in between]
    old.append(apps.assert_echoes(fleet.app.connect(fleet.db.ip, PORT)))
    fleet.hosts["app"]["state"] = fleet.hosts["db"]["state"] = "enrolled"
    fleet.reload(all_work)
    assert len(between) == 4
    for connection in between:
        with pytest.raises(ConnectionError):
            apps.assert_echoes(connection)


def test_an_enrolled_host_s_plaintext_is_refused(fleet):
    fleet.start("db")
    apps.assert_turned_away(fleet.app, fleet.db.ip, PORT)
    fleet.hosts["app"]["state"] = "plain"
    fleet.reload()
    apps.assert_echoes(fleet.app.connect(fleet.db.ip, PORT))


@pytest.mark.parametrize("others", ["enrolled", "enrolling"])
def test_one_edit_locks_a_host_out_whatever_it_does_itself(fleet, others):
    app, db, web = fleet.app, fleet.db, fleet.web
    fleet.more = {"hostDefaults": {"state": others}}
    fleet.start("app", "db", "web")
    kept = apps.assert_echoes(app.connect(db.ip, PORT))
    cut = [
        apps.assert_echoes(web.connect(db.ip, PORT)),
        apps.assert_echoes(db.connect(web.ip, PORT)),
    ]
    fleet.hosts["web"]["state"] = "locked"
    fleet.write()
    assert db.daemon.reload()["level"] == "info"
    for connection in cut:
        apps.assert_ended(connection)
    apps.assert_echoes(kept)
    for ip in db.ips:
        apps.assert_turned_away(web, ip, PORT)
    apps.assert_turned_away(db, web.ip, PORT)

    # Neither plaintext helps it, nor its key on another machine.
    web.daemon.stop()
    assert hboned(web, "capture", "remove", "--host").returncode == 0
    apps.assert_turned_away(web, db.ip, PORT)
    app.daemon.stop()
    fleet.issue("app", "web")
    fleet.hosts |= {"app": {"address": app.ips, "serviceAccount": "web"}, "web": "10.9.9.9"}
    fleet.start("app")
    apps.assert_turned_away(app, db.ip, PORT)
    assert db.daemon.wait_for("connection complete", {"src.identity": spiffe("web", "shop")}, 4)


def test_a_successor_closes_the_connections_with_a_host_that_is_now_locked(fleet):
    """As `systemctl reload` does it."""
    fleet.grid.settings["handoverSocket"] = "db.sock"
    fleet.start("app", "web")
    old = fleet.launch("db", hands_over=True).wait_ready()
    kept = apps.assert_echoes(fleet.db.connect(fleet.app.ip, PORT))
    cut = [
        apps.assert_echoes(a.connect(b.ip, PORT))
        for a, b in [(fleet.db, fleet.web), (fleet.web, fleet.db)]
    ]
    fleet.hosts["web"]["state"] = "locked"
    fleet.write()
    fleet.launch("db", hands_over=True).wait_ready()
    old.stop()
    for connection in cut:
        apps.assert_ended(connection)
    apps.assert_echoes(kept)


def test_a_connection_that_is_on_its_way_to_a_locked_host_is_closed_too(fleet):
    fleet.start("db", "web")
    fleet.web.daemon.signal(signal.SIGSTOP)
    connection = fleet.db.connect(fleet.web.ip, PORT)
    wait_until(lambda: ":15008" in fleet.db.run("ss", "-tn").stdout, "the tunnel to be dialled")
    fleet.hosts["web"]["state"] = "locked"
    fleet.write()
    fleet.db.daemon.reload()
    fleet.web.daemon.signal(signal.SIGCONT)
    apps.assert_ended(connection)


def test_doctor_has_nothing_against_a_host_that_enrols(fleet):
    fleet.hosts["db"]["state"] = "enrolling"
    fleet.start("db")
    rows = json.loads(hboned(fleet.db, "doctor", "--json", env={"HBONED_HOST_NAME": "db"}).stdout)
    assert {row["result"] for row in rows if row["check"] in ("capture", "file")} == {"ok"}, rows


def test_a_shared_identity_is_not_locked_out_and_check_says_so(fleet):
    fleet.issue("web", "app")
    fleet.hosts["web"] |= {"serviceAccount": "app"}
    fleet.start("web", "app", "db")
    fleet.hosts["web"]["state"] = "locked"
    assert "only its addresses are locked out" in fleet.check().stdout
    fleet.db.daemon.reload()
    apps.assert_turned_away(fleet.web, fleet.db.ip, PORT)
    apps.assert_echoes(fleet.app.connect(fleet.db.ip, PORT))


def test_labels_select_and_tests_guard_a_reload(fleet):
    def only(account):
        selector = {"matchLabels": {"tier": "data", "zone": "1"}}
        rules = [rule(PORT, serviceAccounts=[account])]
        return [authorization("data", rules, namespace="shop", selector=selector)]

    fleet.hosts["db"]["labels"] = {"tier": "data"}
    fleet.more = {
        "hostDefaults": {"labels": {"zone": 1}},
        "tests": [{"to": f"db:{PORT}", "only": ["app"]}],
    }
    fleet.objects = only("app")
    fleet.start("app", "db", "web")
    live = apps.assert_echoes(fleet.app.connect(fleet.db.ip, PORT))
    apps.assert_turned_away(fleet.web, fleet.db.ip, PORT)
    apps.assert_echoes(fleet.db.connect(fleet.web.ip, PORT))

    fleet.objects = only("apq")
    fleet.write()
    for node in fleet.nodes.values():
        said = node.daemon.reload()["error"]
        assert f"tests[0].only[0]: shop/app does not reach shop/db:{PORT}: " in said
        assert "shop/data: rules[0] fails on serviceAccounts" in said
    apps.assert_echoes(live)


def test_five_hundred_hosts_are_one_file_and_a_reload(fleet):
    fleet.start("app", "db")
    live = apps.assert_echoes(fleet.app.connect(fleet.db.ip, PORT))
    for number in range(497):
        address = f"10.8.{number // 250}.{number % 250 + 1}"
        fleet.hosts[f"h{number}"] = {"address": address, "serviceAccount": f"role{number % 50}"}
    fleet.objects = [
        authorization(f"p{n}", [rule(PORT, serviceAccounts=["app"])], f"role{n}", namespace="shop")
        for n in range(50)
    ]
    fleet.more = {"tests": [{"to": f"role7:{PORT}", "only": ["app"]}]}
    fleet.reload()
    apps.assert_echoes(live)
    assert "10.8.1.247" in fleet.app.run("nft", "list", "set", "inet", "hboned", "mesh_ipv4").stdout


@pytest.mark.parametrize(
    ("web", "more", "message"),
    [
        ({"adress": "10.0.0.9"}, {}, 'hosts.web: unknown key "adress"; did you mean "address"?'),
        (None, {}, "hosts.web: a host needs an address"),
        ("10.0.0.300", {}, 'hosts.web: "10.0.0.300" is not an IP address'),
        (["10.0.0.9", "10.0.1.2"], {}, "hosts.web[1]: the host app has this address too"),
        (
            {"address": "10.0.0.9", "state": "off"},
            {},
            'hosts.web.state: "off" is not one of enrolled',
        ),
        (
            {"address": "10.0.0.9", "inboundPorts": [22]},
            {},
            "hosts.web.inboundPorts[0]: 22 is never",
        ),
        ({"address": "10.0.0.9", "labels": ["a"]}, {}, "hosts.web.labels: expected an object"),
        (
            {"address": "10.0.0.9", "serviceAccount": "a b"},
            {},
            "hosts.web: .* not a valid identity",
        ),
        (
            "10.0.0.9",
            {"hostDefaults": {"address": "10.0.0.8"}},
            'hostDefaults: unknown key "address"',
        ),
        (
            {"address": "10.0.0.9", "state": "plain"},
            {"meshRanges": ["10.0.0.0/24"]},
            "hosts.web.address: the host is plain, but the mesh range 10.0.0.0/24 refuses",
        ),
        (
            {"address": "10.0.0.9", "exemptPorts": [2222]},
            {
                "policies": [
                    authorization("p", [rule(2222)], "web", namespace="shop", action="DENY")
                ]
            },
            "hosts.web: the policy shop/p restricts port 2222",
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_mistake_in_any_host_s_entry_is_placed(tmp_path, web, more, message):
    save(
        tmp_path / "f.yaml", {"namespace": "shop", "hosts": {"app": "10.0.1.2", "web": web}} | more
    )
    said = complaint(offline(tmp_path, "check", "f.yaml", "--host", "app"))
    assert re.match(
        rf"f.yaml: {re.escape(message).replace(re.escape('.*'), '.*')}.* \(line \d+\)$", said
    ), said
