"""Policies in a file that cannot mean what they say."""

import json

import pytest
from testbed import apps
from testbed.command import complaint, hboned

CART = "cluster.local/ns/shop/sa/cart"
PORT = {"destinationPorts": [5432]}
DB = {"name": "db", "namespace": "shop", "workloadIps": ["10.9.0.1"], "services": {}}
DB |= {"uid": "db", "trustDomain": "cluster.local", "protocol": "HBONE"}
SERVICE = {"name": "db", "namespace": "shop", "hostname": "db.shop", "vips": ["/10.200.0.1"]}
SERVICE |= {"ports": {"80": 5432}}


def policy(action, match=None, **changes):
    names = {"name": "p", "namespace": "shop", "scope": "Namespace", "dryRun": False}
    return names | {"action": action, "rules": [[[match]]]} | changes


def mesh(*policies):
    return {"workloads": [DB], "services": [SERVICE], "policies": policies}


def account(namespace, name):
    return {"namespace": namespace, "serviceAccount": name}


# Entries that no connection matches, and what is said of each.
DEAD_ENTRIES = [
    ("principals", {"Exact": "cluster.local/ns/shop/sa/*"}, "'*' is no wildcard"),
    ("principals", {"Exact": "*"}, "'*' is no wildcard"),
    ("principals", {"Prefix": "cluster.local/ns/shop/*"}, "'*' is no wildcard"),
    ("principals", {"Exact": "web"}, "TRUST_DOMAIN/ns/NAMESPACE/sa/ACCOUNT"),
    ("principals", {"Exact": "cluster.local/ns/shop"}, "TRUST_DOMAIN/ns/NAMESPACE/sa/ACCOUNT"),
    ("principals", {"Prefix": "shop/cart"}, "TRUST_DOMAIN/ns/NAMESPACE/sa/ACCOUNT"),
    ("principals", {"Suffix": "/shop/cart"}, "TRUST_DOMAIN/ns/NAMESPACE/sa/ACCOUNT"),
    ("principals", {"Suffix": "/ns/shop/"}, "TRUST_DOMAIN/ns/NAMESPACE/sa/ACCOUNT"),
    ("principals", {"Exact": f"{CART} "}, "white space"),
    ("principals", {"Exact": f"{CART}\n"}, "white space"),
    ("principals", {"Exact": f"{CART}\u00a0"}, "letters, digits"),
    ("principals", {"Exact": f"spiffe://{CART}"}, 'without "spiffe://"'),
    ("principals", {"Exact": ""}, "empty"),
    ("principals", {"Exact": "cluster.locl/ns/shop/sa/cart"}, "trust domain"),
    ("principals", {"Prefix": "cluster/"}, "trust domain"),
    ("principals", {"Prefix": "web"}, "trust domain"),
    ("namespaces", {"Exact": "*"}, "'*' is no wildcard"),
    ("namespaces", {"Suffix": "shop "}, "white space"),
    ("namespaces", {"Exact": "shop,bank"}, "letters, digits"),
    ("namespaces", {"Prefix": "ns/shop"}, "letters, digits"),
    ("serviceAccounts", account("shop", "*"), "given whole"),
    ("serviceAccounts", account("", "cart"), "given whole"),
    ("serviceAccounts", account("shop", "shop/cart"), "given whole"),
    ("destinationPorts", 0, "port 0"),
    ("destinationPorts", 15008, "port 15008"),
    ("destinationIps", "10.200.0.1", "a service's address"),
]

LETS_MORE_IN = [
    *((policy("Deny", {field: [entry]}), said) for field, entry, said in DEAD_ENTRIES),
    *(
        (policy("Allow", {f"not{field[0].upper()}{field[1:]}": [entry]}), said)
        for field, entry, said in DEAD_ENTRIES[::4]
    ),
    *(
        (policy("Allow", {field: [], **PORT}), f"{field}: an empty list")
        for field in ["principals", "namespaces", "serviceAccounts", "sourceIps", "destinationIps"]
    ),
    (policy("Allow", {"principals": None, **PORT}), "principals: an empty list"),
    (policy("Allow", {"namespaces": [{"Prefix": ""}]}), "the text is empty"),
    (policy("Allow", {"namespaces": [{"Exact": ""}]}), "the text is empty"),
    (policy("Allow", rules=[[[], [PORT]]]), "rules[0][0]: an empty clause"),
    (policy("Deny", {}), "rules[0][0][0]: a match with no entry"),
    (policy("Deny", {"notPrincipals": []}), "a match with no entry"),
    (policy("Deny", rules=[]), "denies nobody"),
    (policy("Deny", PORT, scope="WorkloadSelector"), 'no workload has "shop/p" in its'),
    (policy("Allow", PORT, namespace="shpo"), 'no workload has the namespace "shpo"'),
]

LETS_LESS_IN = [
    (policy("Allow", {"principals": [{"Exact": "web"}]}), "can match no peer"),
    (policy("Deny", {"notNamespaces": [{"Exact": "*"}]}), "can match no peer"),
    (policy("Deny", {"principals": [], **PORT}), "an empty list"),
    (policy("Deny", rules=[[[]]]), "an empty clause"),
    (policy("Allow", {}), "a match with no entry"),
]

SOUND = [
    *(policy("Deny", {"principals": [{"Prefix": CART[:end]}]}) for end in range(1, len(CART) + 1)),
    *(policy("Deny", {"principals": [{"Suffix": CART[start:]}]}) for start in range(len(CART))),
    policy("Deny", {"principals": [{"Exact": "partner.example/ns/unlisted/sa/a_b.c-d"}]}),
    policy("Deny", {"namespaces": [{"Exact": "unlisted"}, {"Prefix": "a-"}, {"Suffix": "."}]}),
    policy("Deny", {"serviceAccounts": [account("shop", "cart")], "notPrincipals": []}),
    policy("Deny", {"destinationIps": ["10.9.0.1", "10.200.0.0/16"]}),
    policy("Deny", rules=[[]], scope="Global", namespace="istio-system"),
    policy("Allow", {"destinationPorts": [5432, 15008]}),
    policy("Allow", rules=[]),
]


@pytest.fixture
def check(grid):
    def run(content):
        path = grid.folder / "node.json"
        path.write_text(
            json.dumps(content | {"settings": {"extraTrustDomains": "partner.example"}})
        )
        return hboned(grid.hub, "check", path)

    return run


def numbered(policies):
    return [one | {"name": f"p{number}"} for number, one in enumerate(policies)]


def test_the_file_is_refused_with_the_place_and_the_cause(check):
    for mistake, said in LETS_MORE_IN + LETS_LESS_IN:
        message = complaint(check(mesh(mistake)))
        assert "policies[0]" in message and said in message, mistake


def test_sound_policies_pass(check):
    result = check(mesh(*numbered(SOUND)))
    assert result.returncode == 0, result


def test_a_refused_reload_leaves_the_policies_in_force(grid, pair):
    named = {"principals": [{"Exact": CART}], "destinationPorts": [8080]}
    grid.add_policy("clients", "Allow", [[[named]]])
    grid.reload()
    named["principals"] = []
    assert "an empty list" in pair.n2.daemon.reload(pair.n2.config())["error"]
    apps.assert_turned_away(pair.client, pair.server.ip, 8080)


def test_local_yaml_is_refused_only_where_it_lets_more_in(grid, istio, ambient):
    path = grid.folder / "local.yaml"
    twice = [policy("Deny", PORT), policy("Allow", PORT)]
    cases = [([mistake], said) for mistake, said in LETS_MORE_IN[::3]] + [(twice, "defined twice")]
    for policies, said in cases:
        path.write_text(json.dumps(mesh(*policies)))
        result = hboned(ambient.node, env={"LOCAL_XDS_PATH": str(path), "XDS_ADDRESS": ""})
        assert result.returncode == 1 and said in result.stdout + result.stderr, policies

    # The control plane's workloads may be those that a policy is for.
    elsewhere = policy("Deny", {"destinationPorts": [8080]}, namespace="default")
    policies = numbered([*SOUND[-2:], *(one for one, _ in LETS_LESS_IN), elsewhere])
    path.write_text(json.dumps(mesh(*policies)))
    ambient.server.serve(9090)
    istio.start(LOCAL_XDS_PATH=path)
    apps.assert_echoes(ambient.client.connect(ambient.server.ip, 9090))
    apps.assert_turned_away(ambient.client, ambient.server.ip, 8080)
