import hashlib
import subprocess
import sys

from testbed.daemon import REPOSITORY


def run(*command, **options):
    """All that the command prints. It must succeed."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run([str(word) for word in command], text=True, **streams, **options)
    assert result.returncode == 0, f"{command}: {result.stdout}"
    return result.stdout


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def assert_carries_traffic(program):
    """Two hosts talk through tunnels with this program, which runs outside the checkout."""
    test = "tests/e2e/test_host.py::test_hosts_talk_through_a_tunnel_and_the_server_sees_the_client"
    run("env", f"HBONED={program}", sys.executable, "-m", "pytest", test, cwd=REPOSITORY)
