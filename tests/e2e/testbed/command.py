"""hboned as a command that ends by itself."""

import json
import os

from .daemon import BINARY, INHERITED, SANITIZER_REPORT
from .netns import host_port


def hboned(namespace, *arguments, env=None, **options):
    """Runs it in `namespace`, with no variables but those of `env`."""
    environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
    result = namespace.run(
        BINARY, *arguments, check=False, env=environment | (env or {}), **options
    )
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    return result


def complaint(result):
    """Asserts a failure with one line on stderr, and returns what that says."""
    assert result.returncode == 1, result
    assert result.stderr.startswith("hboned: "), result
    assert result.stderr.count("\n") == 1, result
    return result.stderr.removeprefix("hboned: ").removesuffix("\n")


def findings(node, result, check, *options):
    """What doctor finds of this result and check."""
    rows = json.loads(hboned(node, "doctor", "--json", *options).stdout)
    return [row for row in rows if (row["result"], row["check"]) == (result, check)]


def explain(node, source, ip, port, *options):
    words = ("explain", "--json", "--from", source, "--to", host_port(ip, port), *options)
    result = hboned(node, *words)
    answer = json.loads(result.stdout)
    assert result.returncode == (answer["verdict"] in ("denied", "no route"))
    return answer
