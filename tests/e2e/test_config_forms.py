"""A configuration as YAML or as a folder, and the file and line that a fault is laid at."""

import codecs
import json

import jsonschema
import pytest
import yaml
from testbed import apps
from testbed.command import complaint
from testbed.daemon import REPOSITORY
from testbed.tools import authorization, offline, rule, save

GOOD = """\
# The shop
namespace: shop
hosts:
  app: &first
    address: 10.0.1.2
    labels: {tier: front}
  web:
    <<: *first
    address: 10.0.1.3
  db: 10.0.2.2
tests:
  - to: db:5432
    only: [app, web]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: db
spec:
  selector:
    matchLabels:
      app: db
  rules:
    - from:
        - source:
            serviceAccounts: [app, web]
      to:
        - operation:
            ports: ["5432"]
"""


def check(folder, name, content=None):
    if content is not None:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return offline(folder, "check", name, "--host", "-")


@pytest.mark.parametrize(
    "content",
    [
        GOOD,
        codecs.BOM_UTF8 + GOOD.replace("\n", "\r\n").rstrip().encode(),
        GOOD.encode("utf-16"),
        f"---\n{GOOD}---\n# nothing more\n...\n",
        GOOD.replace("\n", "  \n").replace('"5432"', "5432"),
    ],
    ids=["clean", "windows", "utf-16", "empty-documents", "blanks-and-numbers"],
)
@pytest.mark.parametrize("name", ["f.yaml", "source"])
def test_yaml_loads_as_people_save_it(tmp_path, name, content):
    assert check(tmp_path, name, content).stdout == f"{name}: ok\n"


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("address: 10.0.1.3", "address: 10.0.1", 9, 'hosts.web.address: "10.0.1" is not an IP'),
        ("tier: front", "tier: [a]", 6, "hosts.app.labels.tier: expected text"),
        ("<<: *first", "<<: first", 8, "<< takes a mapping"),
        (
            "only: [app, web]",
            "only: [app,\n     wbe]",
            14,
            'tests[0].only[1]: "wbe" is no workload',
        ),
        ("---\n", "", 3, "hosts: it is no part of the AuthorizationPolicy; put a line with ---"),
        ("  db: 10.0.2.2", "  db:\u00a010.0.2.2", 11, "has a no-break space"),
        ("# The shop", "```yaml", 1, "Markdown"),
        ("namespace: shop", "namespace: my shop", 2, 'namespace: "my shop" is not a name'),
        ("tests:", "test:", 11, 'unknown key "test"; did you mean "tests"?'),
        ("serviceAccounts:", "serviceAccount:", 26, 'source: unknown key "serviceAccount"'),
        (
            "[app, web]\n      to",
            '["ap p"]\n      to',
            26,
            'serviceAccounts[0]: "ap p" can match no',
        ),
        ('"5432"', '"5432-5439"', 29, 'ports[0]: "5432-5439" is not a port'),
        ("  db: 10", "\tdb: 10", 10, "indented with spaces, and this is a tab"),
        ("[app, web]\n      to", "[*]\n      to", 26, "text that begins with * needs quotes"),
        ("[app, web]\n      to", "[app, web\n      to", 27, "that begins on line 26"),
        ("name: db", "name: db\n  name: db", 19, 'duplicate key "name"'),
        (
            "The shop\nnamespace: shop",
            "The shop\nnamespace: caf\udce9",
            2,
            "save the file as UTF-8",
        ),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_fault_in_yaml_has_its_line(tmp_path, old, new, line, message):
    content = GOOD.replace(old, new).encode(errors="surrogateescape")
    said = complaint(check(tmp_path, "f.yaml", content))
    assert said.startswith("f.yaml: ") and message in said
    assert said.startswith(f"f.yaml: line {line},") or said.endswith(f" (line {line})")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\n// why\n"workloads": []}', "line 2, column 1: JSON has no comments"),
        ('{"workloads": [] # why\n}', "line 1, column 18: JSON has no comments"),
        ('{"workloads": [],\n}', "line 2, column 1: JSON takes no comma after the last item"),
        ("{'workloads': []}", "JSON takes only double quotes"),
        (
            '{"trustRoots": ["a\\"],{"],\n"workloads": [\n{"name": "a", "namespace": "b"},\n'
            '{"name": "c",\n"namespace": true}]}',
            "workloads[1].namespace: expected text, found true or false (line 5)",
        ),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_fault_in_json_has_its_line(tmp_path, content, message):
    assert message in complaint(check(tmp_path, "f.json", content))


def test_a_folder_is_served_and_reloaded(grid, ambient):
    folder = grid.folder / "hboned.d"
    folder.mkdir()
    config = ambient.node.config()
    (folder / "root.pem").write_bytes(grid.ca.path.read_bytes())
    (folder / "10-mesh.json").write_text(json.dumps({"workloads": config.pop("workloads")}))
    save(folder / "20-node.yml", config | {"trustRoots": ["root.pem"]})
    for stray in (".30-policy.yaml.swp", ".hidden.yaml", "20-node.yml~", "README"):
        (folder / stray).write_text("{{{")
    env = {"HBONED_HANDOVER": "false"}
    daemon = ambient.node.launch(arguments=("--config", folder), env=env).wait_ready()
    live = apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))

    policy = save(folder / "30-policy.yaml", authorization("p", [rule(9090)], "server"))
    assert daemon.reload()["level"] == "info"
    apps.assert_ended(live)
    policy.write_text("")
    assert f"{policy}: it is empty" in daemon.reload()["error"]
    apps.assert_turned_away(ambient.client, ambient.server.ip, 8080)
    policy.unlink()
    daemon.reload()
    apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))


def test_a_fault_in_a_folder_names_its_own_file_and_index(tmp_path):
    def workloads(*names):
        return {"workloads": [{"name": name, "namespace": "shop"} for name in names]}

    (folder := tmp_path / "d").mkdir()
    assert "d: no *.yaml, *.yml or *.json is in it" in complaint(check(tmp_path, "d"))
    save(folder / "a.yaml", workloads("a", "b") | {"settings": {"workers": 1}})
    for second, message in [
        (workloads("c", "a"), r'workloads[1]: "Kubernetes//Pod/shop/a" is defined twice (line 4)'),
        ({"settings": {"workers": 2}}, "settings.workers: an earlier file or document gives this"),
    ]:
        save(folder / "b.yaml", second)
        assert complaint(check(tmp_path, "d")).startswith(f"d/b.yaml: {message}")
    save(folder / "b.yaml", {"settings": {"workers": 1}})
    assert check(tmp_path, "d/").returncode == 0
    for number in range(1023):
        (folder / f"{number}.yaml").write_text("#")
    assert "past the limit of 1024 files" in complaint(check(tmp_path, "d"))


def test_the_json_path_stands_for_yaml_or_a_folder(tmp_path):
    assert "hboned.json: No such file" in complaint(check(tmp_path, "hboned.json"))
    (tmp_path / "hboned.d").mkdir()
    (tmp_path / "hboned.d/a.yaml").write_text("hostz: {}")
    assert complaint(check(tmp_path, "hboned.json")).startswith("hboned.d/a.yaml: unknown key")
    (tmp_path / "hboned.yaml").write_text(GOOD)
    assert "hboned.d is not read, since hboned.yaml is" in check(tmp_path, "hboned.json").stdout


def test_a_file_of_only_comments_is_refused(tmp_path):
    assert "f.yaml: it is empty" in complaint(check(tmp_path, "f.yaml", "# hosts:\n"))


def test_the_short_form_fits_the_schema():
    schema = json.loads((REPOSITORY / "config/schema.json").read_text())
    own, policy = yaml.safe_load_all(GOOD)
    for document in (own | {"policies": [policy]}, policy):
        jsonschema.validate(document, schema)
    assert not jsonschema.Draft202012Validator(schema).is_valid({"hosts": {"a": {"adress": ""}}})
