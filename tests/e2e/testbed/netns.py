"""Nameless network namespaces. Only descriptors hold them, so they go with the test process."""

import contextlib
import ctypes
import os
import socket
import subprocess
from pathlib import Path

from .apps import Server, echo
from .waiting import PATIENCE_S

CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _open_current():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextlib.contextmanager
def _switched(switch):
    home = _open_current()
    try:
        _check(switch())
        yield
    finally:
        _check(_libc.setns(home, CLONE_NEWNET))
        os.close(home)


def family_of(ip):
    return socket.AF_INET6 if ":" in ip else socket.AF_INET


def host_port(host, port):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def add_address(ip, link):
    """A line for ip_batch. Without nodad, an IPv6 address cannot be bound for a moment."""
    return f"address add {ip} dev {link}{' nodad' if ':' in ip else ''}"


class Namespace:
    """A network namespace. Sockets, servers and processes made through it end when it closes."""

    def __init__(self):
        with _switched(lambda: _libc.unshare(CLONE_NEWNET)):
            self.fd = _open_current()
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"
        self._owned = contextlib.ExitStack()

    def entered(self):
        """Puts the calling thread inside for a `with` block. Threads started there stay inside."""
        return _switched(lambda: _libc.setns(self.fd, CLONE_NEWNET))

    def own(self, thing):
        self._owned.callback(thing.close)
        return thing

    def sysctl(self, values):
        with self.entered():
            for name, value in values.items():
                Path("/proc/sys", name.replace(".", "/")).write_text(str(value))

    def run(self, *command, check=True, user=0, **options):
        # subprocess would fork to change the user, and on Debian 13 gRPC's handler for that hangs.
        command = ("/usr/bin/setpriv", f"--reuid={user}", *command) if user else command
        options = {"capture_output": True, "text": True, "timeout": PATIENCE_S * 3, **options}
        if "input" not in options:
            options["stdin"] = subprocess.DEVNULL
        with self.entered():
            result = subprocess.run([str(word) for word in command], check=False, **options)
        assert not check or result.returncode == 0, f"{command}: {result.stdout} {result.stderr}"
        return result

    def ip_batch(self, lines):
        self.run("ip", "-batch", "-", input="\n".join(lines) + "\n")

    def popen(self, *command, **options):
        """Starts a process that the caller must end. At the latest it dies with this thread."""
        words = ["/usr/bin/setpriv", "--pdeathsig", "KILL", *map(str, command)]
        with self.entered():
            return subprocess.Popen(words, **{"stdin": subprocess.DEVNULL, **options})

    def spawn(self, *command, **options):
        """Starts a process that is killed when the namespace closes."""
        process = self._owned.enter_context(self.popen(*command, **options))
        self._owned.callback(process.kill)
        return process

    def socket(self, family=socket.AF_INET, kind=socket.SOCK_STREAM):
        with self.entered():
            made = self.own(socket.socket(family, kind))
        made.settimeout(PATIENCE_S)
        return made

    def connect(self, ip, port, source=None):
        connection = self.socket(family_of(ip))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if source:
            connection.bind((source, 0))
        connection.connect((ip, port))
        return connection

    def listen(self, port, ip=None):
        """A listening socket; without `ip`, for both families."""
        listener = self.socket(family_of(ip or "::"))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((ip or "::", port))
        listener.listen(4096)
        return listener

    def serve(self, port, handler=echo, ip=None):
        return self.own(Server(self.listen(port, ip), handler))

    def close_contents(self):
        self._owned.close()

    def close(self):
        self.close_contents()
        os.close(self.fd)
