"""The rows of a run, with their goals, what each is compared with, and their shares of the time."""

from functools import partial

import floors
import governance
import growth
import gvisor
import hop
from scenarios import (
    DIRTY_SIZE,
    MIB,
    Row,
    Scenario,
    Stage,
    convert,
    create,
    execute,
    fork,
    fork_memory,
    pause_and_resume,
    proxy,
    snapshot,
    transfer,
)
from stock import Stock

# Where the baseline is the bare channel, or Ramet with less to do, it may cost 1.5 times as much.
NEAR = 1 / 1.5
NO_POOL = {"pool.size": "0", "idle.store_after": "0s"}


def lacks_qemu(stage: Stage) -> str | None:
    assert isinstance(stage.contender, Stock)
    return None if stage.contender.runtime == "qemu" else "only QEMU can do this"


# Those that share settings are neighbours, and those that empty the page cache come last.
SCENARIOS = [
    Scenario([Row("create_empty_pool", bar=50)], create, 12, NO_POOL),
    Scenario(
        [Row("resume_stored", goal=2, bar=50, requests=2)],
        partial(pause_and_resume, "stored"),
        35,
        NO_POOL,
        floor=floors.first_start,
    ),
    Scenario([Row("create", goal=15, bar=50, requests=2)], create, 35, floor=floors.warm_start),
    Scenario(
        [
            Row("resume_parked", goal=15, bar=50, requests=2),
            Row("pause", "ms", 2.5, 100, requests=1),
        ],
        partial(pause_and_resume, "parked"),
        45,
        floor=floors.resume_and_pause,
    ),
    Scenario([Row("snapshot", bar=100)], snapshot, 12, floor=partial(floors.capture, DIRTY_SIZE)),
    Scenario(
        [Row("snapshot_disk", goal=NEAR)],
        growth.after_disk_writes,
        25,
        versus=growth.after_no_disk_writes,
        floor=partial(floors.capture, MIB),
    ),
    Scenario(
        [Row("snapshot_again", goal=NEAR)],
        growth.after_much_memory,
        20,
        versus=growth.after_little_memory,
        floor=partial(floors.capture, MIB),
    ),
    Scenario(
        [Row("fork_stall", goal=4)],
        growth.fork_stall,
        12,
        warm=True,
        versus=partial(floors.plain_write, growth.MUCH),
        floor=partial(floors.capture, 0),
        lacks=lacks_qemu,
    ),
    Scenario(
        [Row("depth", goal=NEAR), Row("depth_restore", goal=NEAR)],
        growth.deep,
        20,
        warm=True,
        versus=growth.shallow,
        floor=floors.capture_and_first_start,
    ),
    Scenario([Row("balloon", "s", limit=10)], growth.balloon, 0, lacks=lacks_qemu),
    Scenario([Row("exec", goal=NEAR)], execute, 7, warm=True),
    Scenario(
        [Row("exec_governed", goal=1 / 1.05)],
        partial(governance.execute, True),
        25,
        warm=True,
        versus=partial(governance.execute, False),
    ),
    Scenario(
        [Row("exec_gateway", goal=1 / 1.2)],
        hop.through_gateway,
        25,
        warm=True,
        versus=hop.direct,
        lacks=hop.lacks,
    ),
    Scenario(
        [Row("audit_query", goal=1 / 2)],
        partial(governance.query, governance.MANY),
        4,
        warm=True,
        versus=partial(governance.query, governance.FEW),
    ),
    Scenario([Row("upload", goal=NEAR), Row("download", goal=NEAR)], transfer, 12, warm=True),
    Scenario([Row("proxy", goal=NEAR)], proxy, 6, warm=True),
    Scenario([Row("convert", goal=NEAR)], convert, 15),
    Scenario([Row("fork16", goal=2)], fork, 45),
    Scenario(
        [Row("fork16_runsc", goal=1)],
        partial(gvisor.forks, weigh=False),
        30,
        versus=partial(gvisor.restores, weigh=False),
        lacks=gvisor.lacks,
    ),
    Scenario([Row("fork16_memory", "MiB", goal=5)], fork_memory, 0),
    Scenario(
        [Row("fork16_runsc_memory", "MiB", goal=3)],
        partial(gvisor.forks, weigh=True),
        0,
        versus=partial(gvisor.restores, weigh=True),
        lacks=gvisor.lacks,
    ),
]
