"""A client for a daemon's HTTP ports."""

import http.client
import json
from types import SimpleNamespace

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from .waiting import wait_until

ADMIN, STATS, READINESS = 15000, 15020, 15021
# A daemon that runs from a file serves none of them unless it is told to.
SETTINGS = {
    "adminAddress": f"localhost:{ADMIN}",
    "statsAddress": f"[::]:{STATS}",
    "readinessAddress": f"[::]:{READINESS}",
}
OPEN_METRICS = "application/openmetrics-text; version=1.0.0"


def fetch(namespace, port, path, method="GET", headers=None, ip="127.0.0.1"):
    client = http.client.HTTPConnection("localhost")
    with namespace.connect(ip, port) as client.sock:
        client.request(method, path, headers=headers or {})
        response = client.getresponse()
        body = response.read()
    text = body.decode(errors="replace")
    return SimpleNamespace(status=response.status, headers=response.headers, body=body, text=text)


def config_dump(node):
    return json.loads(fetch(node, ADMIN, "/config_dump").body)


class Metrics:
    """One scrape, read by the strict OpenMetrics parser of Prometheus's Python client."""

    def __init__(self, node):
        self.text = fetch(node, STATS, "/metrics", headers={"Accept": OPEN_METRICS}).text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def find(self, name, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def total(self, name, **labels):
        return sum(sample.value for sample in self.find(name, **labels))


def wait_for_total(node, name, wanted, **labels):
    """Returns the first scrape in which the samples add up to `wanted`."""

    def reached():
        metrics = Metrics(node)
        return metrics.total(name, **labels) == wanted and metrics

    return wait_until(reached, f"{name} {labels} to be {wanted} on {node.name}")
