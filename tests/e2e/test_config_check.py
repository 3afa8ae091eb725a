"""What `hboned check` and the JSON Schema make of good files, odd ones and wrong ones."""

import codecs
import json
import os
import re

import jsonschema
import pytest
from cryptography.hazmat.primitives import serialization
from testbed.command import complaint, hboned
from testbed.daemon import REPOSITORY
from testbed.pki import Authority, spiffe

SCHEMA = json.loads((REPOSITORY / "config/schema.json").read_text())
EXAMPLES = sorted((REPOSITORY / "config/examples").glob("*.json"))
CART = spiffe("cart", "shop")
GONE = Ellipsis


class Folder:
    """The shop example, beside the files that it names."""

    def __init__(self, grid):
        self.grid = grid
        self.path = grid.folder
        self.config = json.loads((REPOSITORY / "config/examples/shop.json").read_text())
        self.config["localWorkloads"][0]["networkNamespace"] = grid.hub.path
        self.credential = grid.ca.issue(CART)
        self.write("root.pem", grid.ca.path.read_bytes())
        self.write("cart.pem", self.credential.chain_pem)
        self.write("cart.key", self.credential.key_pem)

    def write(self, name, content):
        (self.path / name).touch(mode=0o600)
        (self.path / name).write_bytes(content)

    def put(self, place, value):
        """Sets or removes the value at a place such as "workloads/0/name"."""
        *parents, last = [int(step) if step.isdigit() else step for step in place.split("/")]
        holder = self.config
        for step in parents:
            holder = holder[step]
        if value is GONE:
            del holder[last]
        else:
            holder[last] = value

    def check(self, content=None):
        self.write("node.json", json.dumps(self.config).encode() if content is None else content)
        return hboned(self.grid.hub, "check", "node.json", cwd=self.path)

    def assert_good(self, content=None):
        result = self.check(content)
        assert (result.returncode, result.stdout) == (0, "node.json: ok\n"), result


@pytest.fixture
def folder(grid):
    return Folder(grid)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_examples_load_from_any_working_folder_and_fit_the_schema(folder, example):
    jsonschema.validate(json.loads(example.read_text()), SCHEMA)
    folder.write("node.json", example.read_bytes())
    result = hboned(folder.grid.hub, "check", folder.path / "node.json", cwd="/")
    assert result.returncode == 0, result


def test_the_samples_of_the_reference_page_make_a_good_file(folder):
    page = (REPOSITORY / "docs/configuration.md").read_text()
    samples = [json.loads(text) for text in re.findall(r"```json\n(.*?)```", page, re.S)]
    workload, service, policy, local = samples
    folder.put("workloads/1", workload)
    folder.put("services/0", service)
    folder.put("policies/0", policy)
    folder.put("localWorkloads/0", local | {"networkNamespace": folder.grid.hub.path})
    jsonschema.validate(folder.config, SCHEMA)
    folder.assert_good()


def fullest(schema, key=None):
    """A value that uses every key that the schema offers."""
    texts = {
        "trustDomain": "cluster.local",
        "workloadType": "pod",
        "networkMode": "Standard",
        "workloadIps": "10.7.0.1",
        "vips": "10.7.0.2",
        "identity": "spiffe://cluster.local/text",
        "destination": "10.7.0.3",
        "authorizationPolicies": "text/text",
    }
    if key in ("principals", "notPrincipals"):
        return [{"Exact": "cluster.local/ns/text/sa/text"}]
    if "else" in schema:
        return fullest(schema["else"], key)
    if "$ref" in schema:
        name = schema["$ref"].split("/")[-1]
        plain = {"cidr": "10.7.0.0/16", "ports": {"80": 8080}, "labels": {"a": "b"}}
        return plain.get(name) or fullest(SCHEMA["$defs"][name], key)
    if "enum" in schema:
        return texts.get(key, schema["enum"][-1])
    if schema["type"] == "array":
        return [fullest(schema["items"], key)]
    if "properties" in schema:
        members = list(schema["properties"].items())[: schema.get("maxProperties")]
        return {name: fullest(member, name) for name, member in members}
    if schema["type"] == "object":
        name = "text/text" if key == "services" else "text"
        return {name: fullest(schema["additionalProperties"])}
    return {"string": texts.get(key, "text"), "boolean": True, "integer": 1}[schema["type"]]


def test_the_daemon_takes_every_key_of_the_schema(folder):
    for key in ["workloads", "services", "policies"]:
        folder.config[key] += fullest(SCHEMA["properties"][key])
    offered = SCHEMA["$defs"]["settings"]["properties"]
    folder.config["settings"] = {
        key: offer["default"] for key, offer in offered.items() if "default" in offer
    }
    jsonschema.validate(folder.config, SCHEMA)
    folder.assert_good()


MATCH = "policies/0/rules/0/0/0"


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("polices", [], 'unknown key "polices"; did you mean "policies"?'),
        ("settings/loglevel", "info", 'settings: unknown key "loglevel"; did you mean "logLevel"?'),
        ("settings/logFormat", "xml", 'settings.logFormat: expected plain or json, not "xml"'),
        ("settings/drainDeadline", 5, "settings.drainDeadline: expected a duration"),
        ("settings/adminAddress", "15000", "settings.adminAddress: expected IP:PORT"),
        ("trustRoots", "root.pem", "trustRoots: expected a list"),
        ("trustRoots", ["root.pem"] * 65, "trustRoots: more than the limit of 64"),
        ("meshRanges/0", "10.0.0.0-10.0.0.9", "meshRanges[0]: "),
        ("workloads/1/protocol", "hbone", "workloads[1].protocol: "),
        ("services/0/ports", {"80": 65536}, "services[0].ports.80: 65536 is not between"),
        ("policies/0/action", GONE, 'policies[0]: missing key "action"'),
        (f"{MATCH}/principal", [], 'policies[0].rules[0][0][0]: unknown key "principal"'),
        (f"{MATCH}/principals/0", "cart", "policies[0].rules[0][0][0].principals[0]: expected"),
        ("localWorkloads/0", None, "localWorkloads[0]: expected an object"),
        ("localWorkloads/0/certificate", GONE, 'localWorkloads[0]: missing key "certificate"'),
        ("localWorkloads/0/name", "", "localWorkloads[0].name: must not be empty"),
        ("localWorkloads", [{}] * 4097, "localWorkloads: more than the limit of 4096"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_wrong_shape_fails_the_daemon_and_the_schema(folder, place, value, message):
    folder.put(place, value)
    assert complaint(folder.check()).startswith(f"node.json: {message}")
    assert not jsonschema.Draft202012Validator(SCHEMA).is_valid(folder.config)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("trustRoots", [], "trustRoots: local workloads need at least one"),
        ("trustRoots/0", "missing.pem", "trustRoots[0]: missing.pem: No such file"),
        ("trustRoots", ["root.pem", "cart.key"], "trustRoots[1]: cart.key: "),
        ("settings/logLevel", "loud", 'settings.logLevel: "loud" is not LEVEL'),
        ("settings/crlPath", "root.pem", "settings.crlPath: root.pem: "),
        ("settings/crlPath", "revokd.pem", "settings.crlPath: revokd.pem: No such file"),
        ("settings/metricsDroppedLabels", "colour", "settings.metricsDroppedLabels: "),
        ("settings/nodeName", "n9", 'localWorkloads[0]: its workload has the node "n1"'),
        ("localWorkloads/0/serviceAccount", "db", 'localWorkloads[0]: no entry of "workloads"'),
        ("localWorkloads/0/key", "root.pem", "localWorkloads[0]: root.pem: "),
        ("localWorkloads/0/certificate", ".", "localWorkloads[0]: .: Is a directory"),
        ("localWorkloads/0/networkNamespace", "root.pem", "localWorkloads[0]: root.pem: not a net"),
        ("workloads/0/trustDomain", "other", "localWorkloads[0]: cart.pem: the certificate is for"),
    ],
)
def test_parts_that_do_not_fit_together_are_named(folder, place, value, message):
    folder.put(place, value)
    assert complaint(folder.check()).startswith(f"node.json: {message}")


def test_a_key_of_another_certificate_is_named(folder):
    folder.write("cart.key", folder.grid.ca.issue(CART).key_pem)
    said = complaint(folder.check())
    assert "cart.key: the private key does not match the certificate in cart.pem" in said


def test_two_workloads_cannot_share_a_name_or_a_namespace(folder):
    (first,) = locals_ = folder.config["localWorkloads"]
    locals_.append(first | {"networkNamespace": "other"})
    assert "localWorkloads[1]: localWorkloads[0] is shop/cart-0 too" in complaint(folder.check())
    folder.config["workloads"].append(folder.config["workloads"][0] | {"uid": "2", "name": "two"})
    for path in [first["networkNamespace"], "/proc/self/ns/net"]:
        locals_[1] = first | {"name": "two", "networkNamespace": path}
        assert "localWorkloads[0] has the same network namespace" in complaint(folder.check())


@pytest.mark.parametrize(
    ("issue", "message"),
    [
        (lambda ca: ca.issue(CART, ends_s=-60), "expired at 20"),
        (lambda ca: ca.issue(CART, starts_s=600), "is not valid until 20"),
        (lambda ca: ca.intermediate("old", ends_s=-60).issue(CART), '"/O=old" in the chain'),
        (lambda ca: Authority(ca.folder, "stranger").issue(CART), 'unknown issuer, "/O=stranger"'),
        (lambda ca: Authority(ca.folder).issue(CART), 'unknown issuer, "/O=root"'),
        (lambda ca: ca.issue(CART, "urn:more"), "has 2 URIs"),
    ],
)
def test_a_certificate_that_peers_would_refuse_is_refused(folder, issue, message):
    credential = issue(folder.grid.ca)
    folder.write("cart.pem", credential.chain_pem)
    folder.write("cart.key", credential.key_pem)
    said = complaint(folder.check())
    assert said.startswith("node.json: localWorkloads[0]: cart.pem: ") and message in said


def test_the_revocation_file_is_held_against_the_certificate_and_the_roots(folder):
    folder.put("settings/crlPath", "crl.pem")
    for content, message in [
        (folder.grid.ca.crl(folder.credential), "is revoked"),
        (Authority(folder.path).crl(), "but not that root's signature"),
        (folder.grid.ca.crl() * 1001, "more than the limit of 1000"),
    ]:
        folder.write("crl.pem", content)
        assert message in complaint(folder.check())
    listed = folder.grid.ca.crl(folder.grid.ca.issue(CART))
    for content in [b"", b"\r\n", codecs.BOM_UTF8, listed, as_windows_saves(listed)]:
        folder.write("crl.pem", content)
        folder.assert_good()


def test_a_key_is_for_its_owner_and_group_only(folder):
    for mode, verb in [(0o644, "read"), (0o602, "replace")]:
        (folder.path / "cart.key").chmod(mode)
        assert f"cart.key: everyone may {verb} this private key" in complaint(folder.check())
    (folder.path / "cart.key").chmod(0o640)
    folder.assert_good()


def test_what_may_be_mended_before_the_start_is_a_warning(folder):
    folder.put("localWorkloads/0/networkNamespace", "missing")
    result = folder.check()
    assert result.returncode == 0
    assert "network namespace does not exist yet" in result.stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "line 1, column 0: "),
        (b'{\n"workloads": [],\n}', "line 3, column 1: "),
        (b'{\n// why\n"workloads": []}', "line 2, column 1: "),
        (b'{"policies": [],\n"policies": []}', "line 2, column 10: duplicate object key"),
        (b'{"settings": {"nodeName": "caf\xe9"}}', "not UTF-8"),
        ("{}".encode("utf-16"), "not UTF-8"),
        ("{}".encode("utf-16-le"), "not UTF-8"),
        (b"[" * 100_000, "maximum parsing depth"),
        (b"[]", "expected an object"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_broken_text_is_placed(folder, content, message):
    said = complaint(folder.check(content))
    assert said.startswith("node.json: ")
    assert message in said


def test_what_cannot_be_read_whole_is_refused_at_once(folder):
    with (folder.path / "huge").open("wb") as huge:
        huge.truncate(1 << 40)
    os.mkfifo(folder.path / "pipe")
    for name, cause in [("huge", "larger than the limit of 65536 KiB"), ("pipe", "not a regular")]:
        assert cause in complaint(hboned(folder.grid.hub, "check", name, cwd=folder.path))


def as_windows_saves(content):
    return codecs.BOM_UTF8 + content.replace(b"\n", b"\r\n").rstrip()


def test_files_load_as_windows_saves_them(folder):
    folder.write("other.pem", Authority(folder.path).path.read_bytes())
    folder.put("trustRoots", ["other.pem", "root.pem"])
    for name in ["other.pem", "root.pem", "cart.pem", "cart.key"]:
        folder.write(name, as_windows_saves((folder.path / name).read_bytes()))
    folder.assert_good(as_windows_saves(json.dumps(folder.config, indent="\t").encode()))


def test_one_file_may_hold_notes_a_sec1_key_and_the_chain(folder):
    key = folder.credential.key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    folder.write(
        "cart.pem", b"Bag Attributes\n" + key + b"subject=\n" + folder.credential.chain_pem
    )
    folder.put("localWorkloads/0/key", GONE)
    folder.assert_good()
