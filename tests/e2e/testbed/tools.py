"""The policy tools: a running `hboned watch`, and the commands that need no daemon."""

import itertools
import json
import os
import subprocess

import yaml

from .daemon import BINARY, INHERITED, SANITIZER_REPORT
from .waiting import PATIENCE_S, wait_until

_numbers = itertools.count(1)
ENVIRONMENT = {name: os.environ[name] for name in INHERITED if name in os.environ}


class Watch:
    """`hboned watch` on a node, from the moment that the daemon has taken it on."""

    def __init__(self, node, *options, stdout=None):
        self.path = node.grid.folder / f"watch-{next(_numbers)}"
        self.stderr_path = self.path.with_suffix(".stderr")
        with self.path.open("wb") as out, self.stderr_path.open("wb") as stderr:
            files = {"stdout": stdout or out, "stderr": stderr}
            self.process = node.spawn(BINARY, "watch", *options, env=ENVIRONMENT, **files)
        wait_until(lambda: "watching" in self.stderr, "the watch to begin")

    @property
    def stderr(self):
        text = self.stderr_path.read_text()
        assert not SANITIZER_REPORT.search(text), text
        return text

    @property
    def lines(self):
        return self.path.read_text().split("\n")[:-1]

    def wait_for(self, event, **wanted):
        """The first such event of a watch with --json. In the keys, "__" stands for a dot."""
        wanted = {key.replace("__", "."): value for key, value in wanted.items()} | {"event": event}

        def found():
            events = map(json.loads, self.lines)
            return next((each for each in events if wanted.items() <= each.items()), None)

        return wait_until(found, f"the watch to show {wanted}")

    def finish(self):
        """Waits for it to end by itself, and returns its lines."""
        assert self.process.wait(PATIENCE_S) == 0, self.stderr
        return self.lines


def offline(folder, *arguments, text=None):
    """Runs a command in `folder`, with `text` on its standard input."""
    result = subprocess.run(
        [BINARY, *map(str, arguments)],
        input=text or "",
        capture_output=True,
        text=True,
        cwd=folder,
        env=ENVIRONMENT,
        timeout=3 * PATIENCE_S,
        check=False,
    )
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    return result


def authorization(name, rules, app=None, dry_run=False, namespace="default", **spec):
    """An AuthorizationPolicy, for the workloads with this label "app" or for all."""
    metadata = {"name": name, "namespace": namespace}
    metadata |= {"annotations": {"istio.io/dry-run": "true"}} if dry_run else {}
    spec |= {"rules": rules} | ({"selector": {"matchLabels": {"app": app}}} if app else {})
    head = {"apiVersion": "security.istio.io/v1", "kind": "AuthorizationPolicy"}
    return head | {"metadata": metadata, "spec": spec}


def rule(*ports, **source):
    made = {"from": [{"source": source}]} if source else {}
    return made | (
        {"to": [{"operation": {"ports": [str(port) for port in ports]}}]} if ports else {}
    )


def save(path, *documents):
    path.write_text(yaml.safe_dump_all(documents, sort_keys=False))
    return path


def grants(suggested):
    """The output of `policy suggest` as a set of (namespace, target, principal, port)."""
    return {
        (policy["metadata"]["namespace"], _target(policy["spec"]), principal, int(port))
        for policy in yaml.safe_load_all(suggested)
        if policy
        for each in policy["spec"].get("rules", [])
        for principal in each["from"][0]["source"]["principals"]
        for port in each["to"][0]["operation"]["ports"]
    }


def _target(spec):
    if "targetRefs" in spec:
        return "service " + spec["targetRefs"][0]["name"]
    return ",".join(f"{key}={value}" for key, value in spec["selector"]["matchLabels"].items())
