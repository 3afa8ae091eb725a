"""Faulty and slow links inside a grid."""

import contextlib
import fcntl
import os
import queue
import select
import struct
import threading
import time

from .apps import in_background

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000


def drop(namespace, match="", hook="input"):
    """Silently drops the packets that an nftables expression matches, until `mend`."""
    chain = f"chain {hook} {{ type filter hook {hook} priority -500; {match} drop; }}"
    namespace.run("nft", "-f", "-", input=f"table inet faults {{\n{chain}\n}}\n")


def mend(namespace):
    namespace.run("nft", "delete", "table", "inet", "faults")


class Delay:
    """Holds every IPv4 packet between the grid's nodes for half of `round_trip_s`."""

    def __init__(self, grid, round_trip_s):
        with grid.hub.entered():
            self._fd = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(self._fd, TUNSETIFF, struct.pack("16sH22x", b"delay", IFF_TUN | IFF_NO_PI))
        grid.hub.sysctl({f"net.ipv4.conf.{name}.rp_filter": 0 for name in ("all", "delay")})
        # Large packets keep Python from being the limit.
        lines = ["link set delay up mtu 65000 qlen 10000", "route add default dev delay table 7"]
        for node in grid.nodes:
            lines += [f"link set {node.link} mtu 65000", f"rule add iif {node.link} table 7"]
            node.ip_batch(
                [f"link set {name} mtu 65000" for name in ["eth0", *(p.link for p in node.pods)]]
            )
            for pod in node.pods:
                pod.ip_batch(["link set eth0 mtu 65000"])
        grid.hub.ip_batch(lines)
        self._delay_s = round_trip_s / 2
        self._packets = queue.SimpleQueue()
        self._closed = threading.Event()
        self._threads = [in_background(self._take), in_background(self._give)]
        grid.hub.own(self)

    def _take(self):
        poller = select.poll()
        poller.register(self._fd, select.POLLIN)
        while not self._closed.is_set():
            if poller.poll(100):
                self._packets.put((time.monotonic() + self._delay_s, os.read(self._fd, 65536)))
        self._packets.put(None)

    def _give(self):
        for due, packet in iter(self._packets.get, None):
            if (wait_s := due - time.monotonic()) > 0:
                time.sleep(wait_s)
            with contextlib.suppress(OSError):
                os.write(self._fd, packet)

    def close(self):
        self._closed.set()
        for thread in self._threads:
            thread.result()
        os.close(self._fd)
