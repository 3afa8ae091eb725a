"""Records what a real istiod makes of istio-policies.yaml. See docs/testing.md.

It changes mesh-wide policies, so give it a throwaway cluster, whose istiod has
AMBIENT_ENABLE_DRY_RUN_AUTHORIZATION_POLICY=true.
"""

import contextlib
import json
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from testbed import policy_table

SETTLED_S = 1.5  # istiod gathers changes for a tenth of a second


def kubectl(verb, items):
    document = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    subprocess.run(["kubectl", verb, "-f", "-"], input=document, text=True, check=True)


def workload_objects():
    namespaces = sorted({workload["namespace"] for workload in policy_table.WORKLOADS})
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in namespaces
    ] + [
        {
            "apiVersion": "networking.istio.io/v1",
            "kind": "WorkloadEntry",
            "metadata": workload,
            "spec": {"address": f"192.0.2.{number}", "labels": workload["labels"]},
        }
        for number, workload in enumerate(policy_table.WORKLOADS, 1)
    ]


@contextlib.contextmanager
def admin_port():
    command = ["kubectl", "port-forward", "-n", "istio-system", "daemonset/ztunnel", ":15000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forward:
        try:
            yield int(re.search(r":(\d+) ->", forward.stdout.readline())[1])
        finally:
            forward.terminate()


def main():
    recorded = {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    kubectl("apply", workload_objects())
    with admin_port() as port:
        for case in policy_table.TABLE["cases"]:
            kubectl("apply", policy_table.objects(case))
            time.sleep(SETTLED_S)
            with opener.open(f"http://127.0.0.1:{port}/config_dump") as dump:
                recorded[case] = policy_table.outcome(json.load(dump))
            kubectl("delete", policy_table.objects(case))
    lines = [
        f" {json.dumps(case)}: {json.dumps(made, sort_keys=True)}"
        for case, made in recorded.items()
    ]
    policy_table.RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
