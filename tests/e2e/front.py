"""A gateway before three nodes, which stands in for the server that the cases share.

RAMET_TEST_GATEWAY=1 chooses it, and leaves out the cases that have only servers of their own.
"""

import contextlib
import os

import pytest

from cluster import Cluster, Switch
from harness import Server, wait_until

IS_CHOSEN = bool(os.environ.get("RAMET_TEST_GATEWAY"))


def takes(item):
    return "server" in item.fixturenames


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


@contextlib.contextmanager
def gateway_and_nodes(booted):
    # A busy host must not be taken for a dead one.
    with Switch() as switch, Cluster(switch, booted, {"cluster.lost_after": "5m"}) as cluster:
        cluster.grow(3)
        with contextlib.closing(Front(cluster)) as front:
            yield front
