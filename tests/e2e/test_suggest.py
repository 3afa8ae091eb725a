"""`hboned policy suggest` and `hboned graph`, on logs of every form and on real traffic."""

import gzip
import json
import random
import re
import subprocess
import time

import pytest
import yaml
from testbed import apps
from testbed.command import complaint
from testbed.daemon import BINARY, REPOSITORY
from testbed.flow_logs import DENIED, as_json, as_plain, flow, identity, log, plaintext, principal
from testbed.tools import Watch, grants, offline, save

FLOWS = [flow("cart", "db", 5432), flow("front", "cart", 8080), flow("front", "cart", 9090)]
GRANTS = {
    ("shop", "app=db", principal("cart"), 5432),
    ("shop", "app=cart", principal("front"), 8080),
    ("shop", "app=cart", principal("front"), 9090),
}


@pytest.fixture
def suggest(tmp_path):
    def run(text, *options):
        result = offline(tmp_path, "policy", "suggest", *options, text=text)
        assert result.returncode == 0, result
        return result

    return run


def listed(output, heading):
    """The lines of one list among the comments."""
    (block,) = [part for part in output.split("\n---")[0].split("#\n") if heading in part]
    return [line.removeprefix("#   ") for line in block.splitlines()[1:]]


@pytest.mark.parametrize("form", ["watch", "plain", "json"])
def test_the_suggestion_admits_real_traffic_and_refuses_the_rest(grid, ambient, form):
    node, client, server = ambient.node, ambient.client, ambient.server
    guest, outsider = node.add_pod("guest"), node.add_outsider("outsider")
    service = grid.add_service("web", [server])
    server.serve(9090), guest.serve(8080)
    grid.start(logFormat="plain" if form == "plain" else "json")
    watch = Watch(node, "--json")
    for source, ip, port in [
        (client, service.ip, 80),
        (guest, server.ipv6, 9090),
        (outsider, server.ip, 8080),
    ]:
        apps.assert_echoes(source.connect(ip, port)).close()
    apps.assert_turned_away(guest, server.ip, 81)
    node.daemon.wait_for("connection complete", count=7)
    watch.wait_for("fail", direction="outbound")

    path = watch.path if form == "watch" else node.daemon.log_path
    output = offline(grid.folder, "policy", "suggest", path).stdout
    assert listed(output, "no identity") == [
        f"{outsider.ip} -> default/server:8080, connections: 1"
    ]
    assert "default/server:81" in listed(output, "failed before")[0]
    grid.policies = list(yaml.safe_load_all(output))
    grid.reload()
    for source in (client, guest, outsider):
        for target, port in [(server, 8080), (server, 9090), (guest, 8080)]:
            if (source, target, port) in [(client, server, 8080), (guest, server, 9090)]:
                apps.assert_echoes(source.connect(target.ip, port))
            elif source is not target:
                apps.assert_turned_away(source, target.ip, port)


FORMS = {
    "json": as_json,
    "sorted json": lambda f: as_json(
        f | {"xds": {"id": [1, "}"]}}, sort_keys=True, separators=(", ", ": ")
    ),
    "kubectl": lambda f: f"[pod/ztunnel-access/istio-proxy] 2026-01-01T00:00:00.1Z {as_plain(f)}",
    "kubectl json": lambda f: f"[pod/ztunnel-x/istio-proxy] {as_json(f)}",
    "journalctl": lambda f: "Jan 01 00:00:00 db hboned[7]: " + as_plain(f).replace("\t", 8 * " "),
    "journalctl -o json": lambda f: json.dumps({"_PID": "7", "MESSAGE": as_plain(f), "_UID": "1"}),
    "rsyslog": lambda f: "Jan  1 00:00:00 db hboned[7]: " + as_plain(f).replace("\t", "#011"),
    "containerd": lambda f: f"2026-01-01T00:00:00.1Z stdout F {as_plain(f)}",
    "docker": lambda f: json.dumps({"log": as_json(f) + "\n", "stream": "stdout"}),
    "windows": lambda f: f"\ufeff{as_json(f)}\r",
    "windows plain": lambda f: f"{as_plain(f)} \r",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_log_gives_the_same(suggest, form):
    flows = [*FLOWS, flow("ads", "db", 5432, error=DENIED)]
    clean = suggest(log(*flows)).stdout
    assert grants(clean) == GRANTS
    noise = '-- Boot 1f --\n\n2026-01-01T00:00:00Z\tinfo\tapp\tready\n{"scope":"xds"}\n'
    assert suggest(noise + log(*flows, form=FORMS[form]).rstrip("\n")).stdout == clean


def test_ztunnel_s_own_lines_are_read(suggest):
    output = suggest("", REPOSITORY / "tests/samples/ztunnel-access.txt").stdout
    assert grants(output) == {
        ("store", f"app={target}", principal(source, "store"), port)
        for source, target, port in [
            ("front", "cart", 8080),
            ("front", "db", 8080),
            ("cart", "db", 9000),
        ]
    }
    assert listed(output, "no identity") == ["plain/outsider -> store/db:9000, connections: 1"]
    assert [line.split()[0] for line in listed(output, "denied when")] == 2 * ["store/ads"]


def test_order_replicas_and_files_make_no_difference(tmp_path, suggest):
    outbound = {"direction": "outbound", "dst__workload": "db"}
    flows = [*FLOWS, flow("cart", "db", 5432, **outbound), flow("ads", "db", 5432)]
    flows += [flow("cart", "db", 5432, dst__workload=f"db-{number}") for number in range(3)]
    flows += [plaintext(f"10.9.0.{number}", "db", 80) for number in range(1, 9)]
    first = suggest(log(*flows)).stdout
    assert [policy["metadata"]["name"] for policy in yaml.safe_load_all(first)] == [
        "allow-cart",
        "allow-db",
        "default-deny",
    ]
    assert first.count("- from:") == 2
    assert listed(first, "no identity")[0].startswith(
        "10.9.0.1, 10.9.0.2, 10.9.0.3, 10.9.0.4, and more"
    )
    for seed in range(3):
        random.Random(seed).shuffle(flows)
        (tmp_path / "n1.log").write_text(log(*flows[:4], form=as_json))
        (tmp_path / "n2.log.gz").write_bytes(gzip.compress(log(*flows[4:9]).encode()))
        assert suggest(log(*flows[9:]), "n1.log", "-", "n2.log.gz").stdout == first


def test_what_was_denied_is_never_silently_allowed(suggest):
    unauthorized = {"direction": "outbound", "bytes_sent": 0, "bytes_recv": 0}
    result = suggest(
        log(
            flow("cut", "db", 5432, 1),
            flow("cut", "db", 5432, 2, error="connection closed due to policy change"),
            flow("cut", "db", 5432, 3, direction="outbound", error="connection reset"),
            flow("mended", "db", 5432, 1, error=DENIED),
            flow("mended", "db", 5432, 2),
            flow("far", "db", 5432, error="http status: 401 Unauthorized", **unauthorized),
            flow("scanner", "db", 23, error="connection refused", bytes_sent=0, bytes_recv=0),
            flow("rude", "db", 5432, error="connection reset"),
        )
    )
    assert {who for _, _, who, _ in grants(result.stdout)} == {
        principal("mended"),
        principal("rude"),
    }
    names = [line.split()[0] for line in listed(result.stdout, "denied when last seen")]
    assert names == ["shop/cut", "shop/far"]
    assert listed(result.stdout, "although denied earlier")[0].startswith("shop/mended ")
    assert "edges that no policy allows: 3" in result.stderr


def through_waypoint(source, **changes):
    hop = {
        "dst__addr": "10.3.0.9:15008",
        "dst__hbone_addr": "10.96.0.7:80",
        "direction": "outbound",
    }
    return flow(
        source, "gate", 80, **(hop | {"dst__service": "reviews.shop.svc.cluster.local"} | changes)
    )


def test_a_waypoint_s_callers_get_a_policy_at_the_waypoint(tmp_path, suggest):
    second_leg = flow("gate", "reviews-v2", 9080, dst__service="reviews.shop.svc.cluster.local")
    second_leg["dst.identity"] = identity("bookinfo")
    text = log(
        through_waypoint("front"),
        through_waypoint("cart", dst__service=None, dst__hbone_addr="10.2.0.2:9080"),
        through_waypoint("cart", dst__hbone_addr="far.shop.svc.cluster.local:80"),
        second_leg,
    )
    output = suggest(text).stdout
    assert grants(output) == {
        ("shop", "service reviews", principal("front"), 80),
        ("shop", "app=reviews", principal("gate"), 9080),
    }
    assert f'"{principal("gate")}" # a waypoint, for its callers' in output
    assert len(listed(output, "through a gateway")) == 2
    drawn = offline(tmp_path, "graph", text=text).stdout
    assert re.search(
        r"shop/front +reviews.shop.svc.cluster.local +80 .* via the waypoint \S+/gate", drawn
    )
    assert re.search(r"shop/gate +shop/reviews-v2 +9080 .* for the waypoint's callers", drawn)


def test_a_service_s_port_is_not_taken_for_the_workload_s(suggest):
    by_name = {"dst__hbone_addr": "db.shop.svc.cluster.local:80"}
    output = suggest(
        log(flow("a", "db", 80, **by_name), flow("b", "db", 80, dst__port=5432, **by_name))
    ).stdout
    assert grants(output) == {("shop", "app=db", principal("b"), 5432)}
    assert listed(output, "the service's port")[0].startswith("shop/a ")


def test_labels_come_from_pods_and_hosts(tmp_path, suggest):
    def pod(name, labels):
        return {"kind": "Pod", "metadata": {"name": name, "namespace": "shop", "labels": labels}}

    helm = {
        "app.kubernetes.io/name": "pg",
        "app.kubernetes.io/instance": "one",
        "pod-template-hash": "7",
    }
    pods = [pod("db-7f6d5c4b8-zzzzz", helm), pod("cart-7f6d5c4b8-zzzzz", {"colour": "red"})]
    save(tmp_path / "pods.yaml", {"apiVersion": "v1", "kind": "List", "items": pods})
    result = suggest(log(*FLOWS), "--workloads", "pods.yaml")
    selector = "app.kubernetes.io/instance=one,app.kubernetes.io/name=pg"
    assert grants(result.stdout) == {("shop", selector, principal("cart"), 5432)}
    assert len(listed(result.stdout, "no selector")) == 2 and "guessed" not in result.stderr

    hosts = {"pg1": {"address": "10.2.0.2", "serviceAccount": "db", "labels": {"role": "data"}}}
    save(tmp_path / "fleet.yaml", {"namespace": "shop", "hosts": hosts})
    text = log(flow("cart", "db", 5432, dst__workload="pg1"))
    for options, selector in [((), "app=db"), (("--label", "role"), "role=data")]:
        output = suggest(text, "--workloads", "fleet.yaml", *options).stdout
        assert grants(output) == {("shop", selector, principal("cart"), 5432)}


def test_options_and_the_root_namespace(suggest):
    text = log(
        *FLOWS,
        flow("a", "b", 1, dst__namespace="other"),
        flow("a", "c", 1, dst__namespace="istio-system"),
    )
    assert "selectors were guessed" in suggest(text).stderr
    assert {namespace for namespace, *_ in grants(suggest(text).stdout)} == {"shop", "other"}
    assert "istio-system/c:1" in listed(suggest(text).stdout, "root namespace")[0]
    output = suggest(text, "--namespace", "shop", "--dry-run", "--no-default-deny").stdout
    assert grants(output) == GRANTS
    annotations = [policy["metadata"]["annotations"] for policy in yaml.safe_load_all(output)]
    assert annotations == 2 * [{"istio.io/dry-run": "true"}]


HOSTILE = 'x"]; a->b\n---\nkind: Secret\u2028<b>&lt;#\\\x1b[2J`%%{init}|'


def test_names_stay_text(tmp_path, suggest):
    text = log(
        flow("a", "db", 1, src__workload=HOSTILE, dry_run_policy=HOSTILE),
        flow("a", "db", 2, dst__workload=HOSTILE),
        flow("a", "db", 3, dst__namespace=HOSTILE),
        flow("a", "no", 4, dst__namespace="123"),
        plaintext("10.9.0.1", "db", 5, src__workload=HOSTILE),
        form=as_json,
    )
    output = suggest(text).stdout
    assert grants(output) == {
        ("shop", "app=db", principal("a"), 1),
        ("123", "app=no", principal("a"), 4),
    }
    assert {policy["kind"] for policy in yaml.safe_load_all(output)} == {"AuthorizationPolicy"}

    dot_text, mermaid_text = r'"(?:[^"\\&]|\\["\\]|&amp;)*"', r'"(?:[\w ./,\'-]|#\d+;)*"'
    for form, body, pattern in [
        ("text", slice(None), r"[ -~]+"),
        ("dot", slice(3, -1), rf"  n\d+( -> n\d+)? \[label={dot_text}(, \w+=\w+)*\];"),
        (
            "mermaid",
            slice(1, None),
            rf"  (n\d+(\[{mermaid_text}\]| [-=.]+>\|{mermaid_text}\| n\d+)|linkStyle 0 \S+)",
        ),
    ]:
        drawn = offline(tmp_path, "graph", "--format", form, text=text).stdout
        assert "Secret" in drawn
        for line in drawn.split("\n")[:-1][body]:
            assert re.fullmatch(pattern, line, re.ASCII), line


def test_a_line_within_another_s_text_is_no_flow(suggest):
    forged = flow("thief", "db", 5432)
    lines = [
        f"2026-01-01T00:00:00Z\tdebug\tdns\tquery\tname={json.dumps(' ' + as_plain(forged))}",
        f"2026-01-01T00:00:00Z\tdebug\tdns\tquery\tname={as_json(forged)}",
        f"2026-01-01T00:00:00Z\tdebug\tdns\tquery\tname=x {as_plain(forged)}",
        json.dumps(
            {"scope": "dns", "message": as_plain(forged), "inner": forged | {"scope": "access"}}
        ),
    ]
    assert grants(suggest("\n".join(lines) + "\n" + log(*FLOWS)).stdout) == GRANTS


def test_broken_lines_are_named_and_grant_nothing(suggest):
    denied = flow("thief", "db", 5432, error=DENIED)
    lines = [
        as_plain(denied)[:-9],
        as_plain(denied).split(" duration")[0],
        as_json(denied)[:-1],
        as_plain(flow("a", "db", 1, src__identity="spiffe://cluster.local/*")),
        as_plain(denied | {"error": "x" * 70_000}),
        as_plain(denied).replace(" error", "\0error"),
        as_plain(denied).replace("connection complete", "connection\u00a0complete"),
        as_json(denied | {"message": None}),
        as_json(denied) + as_json(denied),
        json.dumps({"scope": "access", "event": "lost", "count": 7}),
    ]
    result = suggest(log(*FLOWS) + "\n".join(lines))
    assert grants(result.stdout) == GRANTS
    assert "standard input: line 4 is left out: it is cut short" in result.stderr
    assert "line 8 is left out: it is longer than 64 KiB" in result.stderr
    assert "INCOMPLETE: events lost by a watch: 7; lines that could not be read: 9" in result.stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no line tells of a connection"),
        (as_json(FLOWS[0], indent=2).encode(), "with one entry to a line"),
        (log(*FLOWS).encode("utf-16"), "line 1: it is UTF-16"),
        (gzip.compress(b"x" * 99)[:-9], "its gzip data is damaged or cut short"),
        (None, "No such file"),
    ],
    ids=["empty", "pretty", "utf-16", "gzip", "missing"],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "n1.log").write_bytes(content)
    said = complaint(offline(tmp_path, "policy", "suggest", "n1.log"))
    assert said.startswith("n1.log: ") and message in said


def test_the_graph_counts_each_connection_once_and_marks_plaintext(tmp_path):
    leaving = {"direction": "outbound", "dst__workload": None, "dst__namespace": None}
    text = log(
        *2 * [flow("cart", "db", 5432), flow("cart", "db", 5432, direction="outbound")],
        flow("ads", "db", 5432, error=DENIED, bytes_sent=0, bytes_recv=0),
        plaintext("10.1.0.2", "", 443, src__workload="cart", src__namespace="shop", **leaving),
    )
    assert offline(tmp_path, "graph", text=text).stdout == (
        "  FROM       TO        PORT  SECURITY   CONNECTIONS  BYTES  REMARKS\n"
        "  shop/ads   shop/db   5432  mTLS       1            0      DENIED\n"
        "  shop/cart  10.2.0.2  443   PLAINTEXT  1            30     -\n"
        "  shop/cart  shop/db   5432  mTLS       2            60     -\n"
        "Edges: 3. Still in plaintext: 1.\n"
    )
    assert offline(tmp_path, "graph", "--format", "mermaid", "--plaintext", text=text).stdout == (
        'flowchart LR\n  n0["shop/cart"]\n  n1["10.2.0.2"]\n'
        '  n0 ==>|"443 PLAINTEXT"| n1\n  linkStyle 0 stroke:red\n'
    )
    dot = offline(tmp_path, "graph", "--format", "dot", text=text).stdout
    assert dot.count(" -> ") == 3 and dot.count(", color=red") == 1
    assert "Edges: 0." in offline(tmp_path, "graph", "--namespace", "other", text=text).stdout
    assert "text, dot or mermaid" in complaint(offline(tmp_path, "graph", "--format", "svg"))


@pytest.mark.slow
@pytest.mark.parametrize("form", [as_plain, as_json])
def test_a_million_lines_take_seconds_and_the_memory_of_their_edges(tmp_path, form):
    dice = random.Random(1)

    path = tmp_path / "big.log"
    with path.open("w") as out:
        for _ in range(1_000_000):
            source, pod = dice.randrange(200), "".join(dice.choices("bcdfghjklm", k=5))
            address = f"10.1.{dice.randrange(256)}.{dice.randrange(256)}:{dice.randrange(65536)}"
            own = {"src__addr": address, "src__workload": f"w{source}-5b9d7c8f6-{pod}"}
            print(form(flow(f"w{source}", f"w{source + dice.randrange(10)}", 80, **own)), file=out)
    began = time.monotonic()
    command = ["prlimit", f"--data={16 << 20}", BINARY, "policy", "suggest", path]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds = time.monotonic() - began
    print(f"{path.stat().st_size >> 20} MiB, a million lines and 2,000 edges: {seconds:.1f} s")
    path.unlink()
    assert len(grants(result.stdout)) == 2000 and seconds < 5
