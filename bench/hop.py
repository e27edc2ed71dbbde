"""What a gateway adds to a command. Both sides use one guest, so only the hop differs."""

import contextlib
import secrets
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from cluster import ETCD, Etcd
from governance import own_server
from harness import Server, wait_until
from ramet import Connection, Ramet
from scenarios import Rounds, Sample, Stage, time_each

# The side that goes through the gateway measures both, and leaves the other's sample here.
_direct: list[Sample] = []


def lacks(stage: Stage) -> str | None:
    return None if ETCD.exists() else "etcd is missing; see `make etcd`"


@contextlib.contextmanager
def node_and_gateway(stage: Stage) -> Iterator[tuple[Ramet, Server]]:
    with contextlib.ExitStack() as stack:
        etcd = stack.enter_context(contextlib.closing(Etcd(host="127.0.0.1"))).start()
        remote = stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))
        shared = {"cluster.etcd": etcd.url, "cluster.secret": secrets.token_hex(16)}
        ramet = stack.enter_context(
            own_server(stage, shared | {"store.remote": f"file://{remote}"})
        )
        gateway = stack.enter_context(
            contextlib.closing(Server(shared | {"cluster.role": "gateway"}))
        )
        stack.callback(gateway.start().stop)
        wait_until(lambda: gateway.request("GET", "/sandboxes").status == 200, "the node")
        yield ramet, gateway


def through_gateway(stage: Stage) -> Rounds:
    with node_and_gateway(stage) as (ramet, gateway):
        own = replace(stage, contender=ramet)
        guest = ramet.create_keeper()
        run = partial(guest.ask_run, "true")
        ways = [Connection(gateway.address), guest.connection]
        while True:
            samples = []
            for guest.connection in ways:
                time_each(own, guest, run, 2)
                samples.append(time_each(own, guest, run, 10))
            _direct.append(samples[1])
            yield [samples[0]]


def direct(stage: Stage) -> Rounds:
    while True:
        yield [_direct.pop()]
