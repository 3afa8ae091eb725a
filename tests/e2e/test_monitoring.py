"""The alert rules and the dashboard of config/monitoring, and metrics under churn."""

import json
import re
import subprocess
import urllib.parse

import pytest
import yaml
from testbed import apps
from testbed.daemon import REPOSITORY
from testbed.endpoints import SETTINGS, STATS, Metrics, fetch, wait_for_total
from testbed.waiting import wait_until

MONITORING = REPOSITORY / "config/monitoring"
PROMETHEUS = 9090
METRIC_NAME = re.compile(r"\b(?:hboned|istio|process|workload_manager)_\w+")
MIB = 1 << 20


def load(name):
    return yaml.safe_load((MONITORING / name).read_text())


def alerts():
    return load("alerts.yaml")["groups"][0]["rules"]


def test_every_alert_passes_a_promtool_test():
    tested = {test["alert_rule_test"][0]["alertname"] for test in load("alerts_test.yaml")["tests"]}
    assert tested == {rule["alert"] for rule in alerts()}
    subprocess.run(["promtool", "test", "rules", MONITORING / "alerts_test.yaml"], check=True)


def start_prometheus(node):
    """Returns a function from a query to its results."""
    folder = node.grid.folder
    job = {"job_name": "mesh", "static_configs": [{"targets": [f"127.0.0.1:{STATS}"]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    options = ["--config.file=prometheus.yaml", f"--web.listen-address=127.0.0.1:{PROMETHEUS}"]
    node.spawn("prometheus", *options, "--storage.tsdb.path=data", "--log.level=warn", cwd=folder)

    def query(text):
        try:
            reply = fetch(node, PROMETHEUS, f"/api/v1/query?query={urllib.parse.quote(text)}")
        except ConnectionRefusedError:
            return []
        assert reply.status in (200, 503), f"{text}: {reply.text}"
        return json.loads(reply.text)["data"]["result"] if reply.status == 200 else []

    return query


def test_a_real_prometheus_has_data_for_every_query(grid, ambient, istio):
    service = grid.add_service("web", [ambient.server])
    resolv_conf = grid.folder / "resolv.conf"
    resolv_conf.write_text("nameserver 127.0.0.1\n")
    grid.add_policy("trial", "Allow", [], dryRun=True)
    istio.start(
        ISTIO_META_DNS_CAPTURE="true",
        HBONED_RESOLV_CONF=resolv_conf,
        HBONED_OUTBOUND_DRY_RUN="true",
    )
    query = start_prometheus(ambient.node)
    apps.assert_echoes(ambient.client.connect(service.ip, 80))
    for ip in (ambient.server.ip, ambient.node.ip):
        apps.assert_turned_away(ambient.client, ip, 1)
    ambient.client.run("dig", "-p", 15053, "@127.0.0.1", service["hostname"])

    wait_until(lambda: query("rate(istio_dns_requests_total[1m])"), "two scrapes", timeout=90)
    (daemon,) = query("hboned_build_info")
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    texts = [target["expr"] for panel in panels for target in panel["targets"]]
    texts += [name for rule in alerts() for name in METRIC_NAME.findall(rule["expr"])]
    for text in texts:
        text = text.replace("$instance", daemon["metric"]["instance"])
        assert query(text.replace("$__rate_interval", "1m")), text


@pytest.mark.settings(**SETTINGS, metricsExpiry="200ms", logLevel="info,access=off")
def test_after_ten_thousand_workloads_the_page_and_the_memory_are_as_before(grid):
    """Each wave is a thousand new workloads, with a connection and a series for each."""
    (node,) = grid.add_nodes(1)
    client = node.add_pod("client")
    node.ip_batch(["route add local 10.50.0.0/16 dev lo"])
    listener = node.listen(8080)
    daemon = node.start(env={"ASAN_OPTIONS": "quarantine_size_mb=0:malloc_context_size=0"})
    first_page = Metrics(node).text

    def wave(number):
        ips = [f"10.50.{4 * number + i // 250}.{1 + i % 250}" for i in range(1000)]
        job = {"namespace": "jobs", "protocol": "TCP"}
        grid.workloads = [job | {"name": ip, "workloadName": ip, "workloadIps": [ip]} for ip in ips]
        grid.reload()
        for start in range(0, len(ips), 100):
            connections = [client.connect(ip, 8080) for ip in ips[start : start + 100]]
            for accepted in [listener.accept()[0] for _ in connections]:
                accepted.close()
            for connection in connections:
                connection.close()
        assert "\nhboned_metrics_series 1000\n" in fetch(node, STATS, "/metrics").text
        grid.workloads = []
        grid.reload()
        wait_until(lambda: "\nhboned_metrics_series 0\n" in fetch(node, STATS, "/metrics").text)

    if daemon.has_sanitizer("libtsan"):
        pytest.skip("ThreadSanitizer's own memory grows with the work done")
    # A sanitizer's allocator keeps what the first waves made it map.
    for number in range(3):
        wave(number)
    settled = daemon.resident_bytes()
    for number in range(3, 13):
        wave(number)
    last_page = wait_for_total(node, "hboned_metrics_series", 0).text
    assert last_page.count("\n") == first_page.count("\n")
    wait_until(lambda: daemon.resident_bytes() < settled + 3 * MIB, "the memory to be given back")
