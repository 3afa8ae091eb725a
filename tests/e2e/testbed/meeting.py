"""A daemon and a Python peer that shake hands, in either role."""

import re

import pytest

from . import apps, hbone
from .waiting import wait_until


class Meeting:
    """A daemon's `pod` and a Python `peer`. `role` is the daemon's; each try is a new handshake."""

    def __init__(self, grid, role):
        self.grid, self.role = grid, role
        (self.node,) = grid.add_nodes(1)
        self.pod, self.peer = self.node.add_pod("pod"), self.node.add_peer("peer")
        self.app = self.pod.serve(8080)
        self.server = hbone.HboneServer(self.peer)
        self.target = self.peer.ip, 8080  # what the pod dials
        # One flow to a tunnel keeps the pool from sparing a handshake.
        grid.settings["poolMaxStreams"] = 1

    def context(self, credential):
        return self.grid.ca.tls_context(credential, server=self.role == "client")

    def accepts(self, context):
        """Returns an open flow."""
        if self.role == "server":
            self.tunnel = hbone.dial(self.peer, self.pod, context=context)
            return apps.assert_echoes(self.tunnel.open(f"{self.pod.ip}:8080"))
        self.server.context, count = context, len(self.server.tunnels)
        flow = apps.assert_echoes(self.pod.connect(*self.target))
        self.tunnel = wait_until(lambda: self.server.tunnels[count:], "a new tunnel")[0]
        return flow

    def refuses(self, context, cause):
        since, served = len(self.node.daemon.log), (len(self.app.peers), len(self.server.requests))
        if self.role == "server":
            with pytest.raises(OSError, match="(?i)ssl|reset|pipe|RST_STREAM"):
                hbone.dial(self.peer, self.pod, context=context).open(f"{self.pod.ip}:8080")
        else:
            self.server.context = context
            apps.assert_turned_away(self.pod, *self.target)
        self.node.daemon.wait_for("tunnel closed", cause=re.compile(cause), since=since)
        assert (len(self.app.peers), len(self.server.requests)) == served
