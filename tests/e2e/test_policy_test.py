"""`hboned policy test`: expectations and past flows against policy files, with no daemon."""

import random

import pytest
from testbed import apps
from testbed.command import complaint
from testbed.flow_logs import DENIED, flow, identity, log, plaintext
from testbed.manual import examples
from testbed.tools import authorization, offline, rule, save

ONLY_CART = {"to": "db:5432", "only": ["cart"]}
CART = rule(5432, serviceAccounts=["cart"])


def on_db(*rules, **options):
    return authorization("db", list(rules), "db", namespace="shop", **options)


@pytest.fixture
def run(tmp_path):
    def tested(tests, *documents, options=()):
        save(tmp_path / "tests.yaml", {"namespace": "shop", "tests": tests})
        save(tmp_path / "policies.yaml", *documents or [{}])
        return offline(tmp_path, "policy", "test", "tests.yaml", "policies.yaml", *options)

    return tested


def failures(result):
    lines = [line for line in result.stdout.splitlines() if line.startswith("FAIL ")]
    assert result.returncode == bool(lines), result
    return lines


def test_the_manual_s_example_passes(tmp_path):
    (tmp_path / "policy.yaml").write_text(examples("policies", "Write a policy", "yaml")[0])
    (tmp_path / "tests.yaml").write_text(examples("policies", "Test it", "yaml")[0])
    result = offline(tmp_path, "policy", "test", ".")
    assert result.returncode == 0 and "Failures: 0." in result.stdout, result


def test_a_failure_has_its_line_and_the_field_that_failed(run):
    tests = [{"to": "db:5433", "allow": "cart"}, {"to": "db:5432", "deny": ["ads", "cart"]}]
    assert failures(run(tests, on_db(CART))) == [
        "FAIL tests.yaml: tests[0].allow: shop/cart does not reach shop/db:5433: no ALLOW policy "
        "matches; shop/db: rules[0] fails on destinationPorts (line 4)",
        "FAIL tests.yaml: tests[1].deny[1]: shop/cart reaches shop/db:5432: rules[0] of shop/db "
        "matches (line 8)",
    ]


@pytest.mark.parametrize(
    ("hole", "witness"),
    [
        (rule(serviceAccounts=["ghost"]), identity("ghost")),
        (rule(principals=["partner.example/billing"]), "spiffe://partner.example/billing"),
        (rule(principals=["cluster.local/ns/shop/sa/cart*"]), identity("cartany-other")),
        (rule(principals=["*/sa/cart"]), identity("cart", "any-other")),
        (rule(principals=["*"]), identity("any-other")),
        (rule(namespaces=["team-*"]), identity("any-other", "team-any-other")),
        (rule(notNamespaces=["shop"]), "in plaintext"),
        (rule(ipBlocks=["10.7.0.0/16"]), "10.7.255.255, in plaintext"),
        (rule(ipBlocks=["fd00::/120"], namespaces=["dev"]), identity("any-other", "dev")),
        (rule(5432), "in plaintext"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "",
)
def test_nobody_else_covers_callers_that_no_file_lists(run, hole, witness):
    assert failures(run([ONLY_CART], on_db(CART, hole | rule(80)))) == []
    (failure,) = failures(run([ONLY_CART], on_db(CART, hole)))
    assert witness in failure and "rules[1] of shop/db matches" in failure


def test_identities_addresses_and_nobody(run):
    policy = on_db(rule(5432, principals=["partner.example/a"]), rule(5432, ipBlocks=["10.7.0.1"]))
    tests = [
        {"to": "db:5432", "only": ["spiffe://partner.example/a", "10.7.0.1"], "deny": ["10.7.0.2"]}
    ]
    assert failures(run([ONLY_CART], on_db(rule(principals=["*/ns/shop/sa/cart"])))) == []
    assert failures(run([*tests, {"to": "shop/db:80", "only": []}], policy)) == []
    assert "no ALLOW policy applies" in failures(run([{"to": "web:80", "only": []}], policy))[0]


def test_a_dry_run_counts_only_when_asked(run):
    policy = on_db(CART, dry_run=True)
    assert "shop/db is only a dry run" in failures(run([ONLY_CART], policy))[0]
    assert failures(run([ONLY_CART], policy, options=["--enforce"])) == []


def test_manifests_give_labels_and_accounts_and_catch_slips(run):
    def deployment(name, account, app):
        template = {"metadata": {"labels": {"app": app}}, "spec": {"serviceAccountName": account}}
        head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}}
        return head | {"spec": {"template": template}}

    known = [
        deployment("postgres", "pg", "db"),
        deployment("basket", "cart", "basket"),
        on_db(CART),
    ]
    tests = [{"to": "postgres:5432", "only": ["basket"]}]
    assert failures(run(tests, *known)) == []
    assert (
        "shop/twin reaches" in failures(run(tests, *known, deployment("twin", "cart", "twin")))[0]
    )
    assert '"adz" is no workload' in complaint(run([{"to": "postgres:1", "deny": ["adz"]}], *known))


def test_a_host_s_uncaptured_port_and_a_service_s_endpoints_count(run):
    service = {"name": "sql", "namespace": "shop", "hostname": "sql.example", "ports": {"1": 5432}}
    db = {"address": "10.0.0.2", "inboundPorts": [], "services": {"shop/sql.example": {}}}
    own = {"hosts": {"cart": "10.0.0.1", "db": db}, "services": [service]}
    assert failures(run([ONLY_CART, {"to": "sql:1", "only": ["cart"]}], own, on_db(CART))) == []
    for port in (22, 80):
        (failure,) = failures(run([{"to": f"db:{port}", "only": []}], own, on_db(CART)))
        assert "the host does not capture the port" in failure
    db["state"] = "plain"
    assert (
        "only a proxy there"
        in failures(run([{"to": "db:5432", "deny": ["cart"]}], own, on_db(CART)))[0]
    )


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ([], "there is nothing to test"),
        ([{"to": "db"}], "tests[0]: it expects nothing"),
        ([{"to": "db", "only": []}], "tests[0].to: expected NAME:PORT"),
        ([{"to": "db:1", "only": None}], "tests[0].only: it is empty; for nobody, write []"),
        ([{"to": "db:1", "alow": ["a"]}], 'did you mean "allow"?'),
        ([{"to": "db:1", "deny": ["spiffe://a b"]}], "no SPIFFE ID and no address"),
        (4097 * [{"to": "db:1", "only": []}], "more than the limit of 4096"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_test_that_makes_no_sense_is_refused(run, tests, message):
    assert message in complaint(run(tests, on_db(CART)))


def test_the_work_of_tests_and_their_failures_are_bounded(run):
    hosts = {
        f"h{n}": {"address": f"10.0.{n // 250}.{n % 250}", "serviceAccount": "db"}
        for n in range(300)
    }
    wide = on_db(*[rule(5432, serviceAccounts=[f"a{n}"]) for n in range(500)])
    assert "more than the limit of 20000000 steps" in complaint(
        run([{"to": "db:1", "only": []}], {"hosts": hosts}, wide)
    )
    result = run(101 * [{"to": "db:1", "allow": ["cart"]}], on_db(CART))
    assert len(failures(result)) == 100 and "Failures: 100, or more." in result.stdout


def test_past_flows_that_a_change_would_cut_are_listed(tmp_path, run):
    hop = {"direction": "outbound", "dst__addr": "10.3.0.9:15008"}
    flows = [flow("cart", "db", 5432), flow("cart", "web", 80), flow("cart", "gate", 80, **hop)]
    flows += [flow("ads", "db", 5432, src__addr=f"10.1.0.{number}:1") for number in range(3)]
    flows += [plaintext("10.7.0.1", "db", 5432), plaintext("10.8.0.1", "db", 5432)]
    flows += [flow("audit", "db", 5432, error=DENIED)]
    (tmp_path / "n1.log").write_text(log(*flows))
    options = ["--logs", "n1.log"]
    result = run(
        [],
        on_db(CART, rule(ipBlocks=["10.7.0.0/16"]), rule(serviceAccounts=["audit"])),
        options=options,
    )
    lines = result.stdout.splitlines()
    assert result.returncode == 1
    assert [(line.split(": ")[0], line.split("(")[-1]) for line in lines[:3]] == [
        ("CUT 10.8.0.1, in plaintext, -> shop/db:5432", "connections: 1)"),
        ("CUT shop/ads -> shop/db:5432", "connections: 3)"),
        ("NOW ALLOWED shop/audit -> shop/db:5432", "connections: 1)"),
    ]
    assert lines[3] == "Past connections: 8. Would be cut: 4." and lines[4].startswith(
        "Not judged: 1,"
    )
    assert run([], on_db(rule(5432)), options=options).returncode == 0


def test_its_answers_are_those_of_real_connections(grid, ambient):
    node, server, dice = ambient.node, ambient.server, random.Random(16)
    guest, outsider = node.add_pod("guest", namespace="other"), node.add_outsider("outsider")
    callers = {"client": ambient.client, "guest": guest, outsider.ip: outsider}
    sources = [
        {"namespaces": ["default"]},
        {"notNamespaces": ["oth*"]},
        {"principals": ["*/sa/guest"]},
        {"notPrincipals": ["*"]},
        {"ipBlocks": [outsider.ip, guest.ip]},
        {"serviceAccounts": ["client"]},
    ]
    server.serve(9090)
    grid.start()
    seen = set()
    for _ in range(8):
        grid.policies = [
            authorization(
                f"p{number}",
                [rule(*dice.sample([8080, 9090], dice.randrange(2)), **dice.choice(sources))],
                dice.choice([None, "server", "client"]),
                action=dice.choice(["ALLOW", "ALLOW", "DENY"]),
            )
            for number in range(3)
        ]
        grid.reload()
        tests = []
        for name, caller in callers.items():
            for port in (8080, 9090):
                try:
                    apps.assert_echoes(caller.connect(server.ip, port)).close()
                    verdict = "allow"
                except (ConnectionError, EOFError):
                    verdict = "deny"
                tests.append({"to": f"server:{port}", verdict: [name]})
                seen.add((name, verdict))
        path = save(grid.folder / "tests.yaml", {"tests": tests})
        assert failures(offline(grid.folder, "policy", "test", node.daemon.config_path, path)) == []
    assert len(seen) == 2 * len(callers)
