"""A gateway before three nodes, which stands in for the server that the cases share.

RAMET_TEST_GATEWAY chooses it, and leaves out the cases that have servers of their own. With `apart`
each node has its own network namespace. With `together` they are in the tests', for the cases whose
registries and web servers listen on loopback.
"""

import contextlib
import os

import pytest

import s3
from cluster import Cluster, Switch
from harness import Server, wait_until

MODE = os.environ.get("RAMET_TEST_GATEWAY")
ON_LOOPBACK = {"registry", "basic_registry", "token_registry", "web"}


def takes(item):
    fixtures = set(item.fixturenames)
    return "server" in fixtures and bool(fixtures & ON_LOOPBACK) == (MODE == "together")


class Front(Server):
    """The gateway. Its log and its processes are those of the whole cluster."""

    def __init__(self, cluster):
        shared = {key: value for key, value in cluster.settings.items() if "cluster." in key}
        super().__init__(shared | {"cluster.role": "gateway"})
        self.nodes = cluster.nodes

    @property
    def data(self):
        if self._is_lent:
            pytest.skip("NOT tested through a gateway: it looks into one node's data folder")
        return self._data

    @data.setter
    def data(self, folder):
        self._data, self._is_lent = folder, False

    def start(self):
        self._is_lent = False
        super().start()
        wait_until(lambda: self.request("GET", "/sandboxes").status == 200, "the nodes")
        self._is_lent = True
        return self

    def log_tails(self, offset=0):
        return "\n".join(
            [super().log(offset)[-10_000:], *(node.log_tails() for node in self.nodes)]
        )

    def processes(self):
        return [process for node in self.nodes for process in node.processes()]

    def log(self, offset=0):
        return super().log(offset) + "".join(node.log() for node in self.nodes)

    def check_sanitizers(self):
        for server in super(), *self.nodes:
            server.check_sanitizers()

    def close(self):
        self.nodes, self._is_lent = [], False
        if self.process:
            self.stop()
        super().close()


def add_on_loopback(cluster):
    node = cluster.enter_context(contextlib.closing(Server(cluster.settings, cluster.booted)))
    node.settings["cluster.advertise"] = node.url
    node.environment |= s3.CREDENTIALS
    cluster.nodes.append(node.start())


@contextlib.contextmanager
def gateway_and_nodes(booted):
    # A busy host must not be taken for a dead one.
    with Switch() as switch, Cluster(switch, booted, {"cluster.lost_after": "5m"}) as cluster:
        if MODE == "together":
            for _ in range(3):
                add_on_loopback(cluster)
        else:
            cluster.grow(3)
        with contextlib.closing(Front(cluster)) as front:
            yield front
