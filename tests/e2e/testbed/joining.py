"""A machine that is to join the mesh of a stand-in istiod."""

import shutil

import yaml

from . import apps
from .command import hboned
from .hosts import ONLY_NET_ADMIN
from .istio import ISTIOD_IP, TOKEN
from .istiod import HOSTNAME


class JoiningMachine:
    """The files of istioctl for `vm`, and a `pod` on another node. Both echo on port 8080."""

    def __init__(self, grid, istio):
        self.grid, self.istio = grid, istio
        self.node, self.vm = grid.add_nodes(2)
        self.pod = self.node.add_pod("pod")
        self.app, _ = self.vm.serve(8080), self.pod.serve(8080)
        self.name = f"db-{self.vm.ip}"
        grid.workloads.append(
            {"uid": "vm", "name": self.name, "namespace": "default", "serviceAccount": "db"}
            | {"trustDomain": "cluster.local", "workloadIps": [self.vm.ip], "protocol": "HBONE"}
            | {"services": {}}
        )
        self.files, self.output = grid.folder / "files", grid.folder / "etc"
        self.config = self.output / "hboned.json"
        self.metadata = {
            "ISTIO_META_AUTO_REGISTER_GROUP": "db",
            "ISTIO_META_CLUSTER_ID": "Kubernetes",
            "ISTIO_META_DNS_CAPTURE": "true",
            "ISTIO_META_NETWORK": "",
            "ISTIO_METAJSON_LABELS": '{"app":"db"}',
            "POD_NAMESPACE": "default",
            "SERVICE_ACCOUNT": "db",
            "TRUST_DOMAIN": "cluster.local",
        }

    def write_files(self, save=str.encode):
        self.files.mkdir(exist_ok=True)
        mesh = {"discoveryAddress": f"{HOSTNAME}:15012", "proxyMetadata": self.metadata}
        texts = {
            "mesh.yaml": yaml.dump({"defaultConfig": mesh}),
            "cluster.env": "ISTIO_LOCAL_EXCLUDE_PORTS=22,15090,2222\nISTIO_SERVICE_CIDR='*'\n",
            "hosts": f"{ISTIOD_IP} {HOSTNAME}\n",
            "istio-token": TOKEN,
        }
        for name, text in texts.items():
            (self.files / name).write_bytes(save(text))
        shutil.copy(self.grid.ca.path, self.files / "root-cert.pem")

    def join(self, *options, save=str.encode):
        self.write_files(save)
        return hboned(self.vm, "join", self.files, "--output", self.output, *options)

    def boot(self):
        env = {
            "LOG_FORMAT": "json",
            "RUST_LOG": "debug",
            "CONNECTION_TERMINATION_DEADLINE": "100ms",
        }
        env |= {"HBONED_HANDOVER": "false"}
        return self.vm.launch(env=env, arguments=("--config", self.config), wrapper=ONLY_NET_ADMIN)

    def assert_reaches_and_is_reached(self):
        apps.assert_echoes(self.vm.connect(self.pod.ip, 8080)).close()
        apps.assert_echoes(self.pod.connect(self.vm.ip, 8080)).close()
