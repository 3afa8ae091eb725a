"""Measures that run real applications: wrk against nginx, and redis-benchmark."""

import contextlib
import math
import re
import subprocess

from columns import HTTP_PORT, REDIS_PORT
from measures import Figure
from testbed.waiting import wait_until

NGINX_CONFIG = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 100000000;
    server {{ listen {port} backlog=4096; return 200 "{body}"; }}
}}
"""


@contextlib.contextmanager
def serving(pod, port, *command):
    with pod.popen(*command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: pod.run("ss", "-Hltn", f"sport = {port}").stdout, command[0])
            yield
        finally:
            process.kill()


def http(route, options):
    folder = route.server.node.grid.folder
    config = folder / "nginx.conf"
    config.write_text(NGINX_CONFIG.format(folder=folder, port=HTTP_PORT, body="x" * 1024))
    wrk = ["wrk", "--threads=1", "--connections=32", f"--duration={math.ceil(options.seconds)}s"]
    with serving(route.server, HTTP_PORT, "/usr/sbin/nginx", "-e", "stderr", "-c", config):
        for name, header in [("keep-alive", "keep-alive"), ("no keep-alive", "close")]:
            url = f"http://{route.ip}:{HTTP_PORT}/"
            report = route.client.run(*wrk, f"--header=Connection: {header}", url).stdout
            if "errors" in report or "Non-2xx" in report:
                raise RuntimeError(f"requests failed:\n{report}")
            rate = float(re.search(r"Requests/sec: +([\d.]+)", report)[1])
            yield Figure(f"wrk and nginx, {name}", "1/s", True), rate


def redis(route, options):
    server = ["redis-server", "--port", REDIS_PORT, "--save", "", "--protected-mode", "no"]
    client = ["redis-benchmark", "-h", route.ip, "-p", REDIS_PORT, "-t", "set", "--csv"]
    with serving(route.server, REDIS_PORT, *server):
        report = route.client.run(*client, "-n", math.ceil(30000 * options.seconds)).stdout
    rate = float(re.search(r'"SET","([\d.]+)"', report)[1])
    yield Figure("redis-benchmark SET, 50 clients", "1/s", True), rate


APPLICATIONS = {"http": http, "redis": redis}
