"""The baseline: the same guest under stock QEMU, saved by `migrate` and restored by `-incoming`.

The machine and its devices are taken from Ramet's runtime, so that the two cannot drift apart. What
stands behind the devices is plain: anonymous RAM and ordinary files, with no jail and no server.
"""

import itertools
import json
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from contender import GUEST_PORT, LARGE_FILE, LARGE_SIZE, PAGE_SIZE, PATIENCE, PROBE_FILE

MACHINE_OPTIONS = {"-accel", "-M", "-cpu", "-smp", "-m", "-global", "-device"}
# Without the run state in a save, a restore starts by itself and needs no monitor.
STOCK_OPTIONS = [
    *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio"),
    *("-netdev", "tap,id=net,script=no,downscript=no"),
    *("-global", "migration.store-global-state=off"),
]
UNLIMITED_BANDWIDTH = 1 << 40


class Lines:
    """A socket pair: lines of text at this end, and a descriptor for a child at the other."""

    def __init__(self) -> None:
        self._ours, self.theirs = socket.socketpair()
        self._ours.settimeout(PATIENCE)
        self._reader = self._ours.makefile()

    def send(self, line: str) -> None:
        self._ours.sendall(line.encode() + b"\n")

    def receive(self) -> str:
        if not (line := self._reader.readline()):
            raise RuntimeError("a process of the baseline has ended")
        return line.rstrip()

    def close(self) -> None:
        for part in self._reader, self._ours, self.theirs:
            part.close()


class Driver:
    """A process that talks to one agent, started before its QEMU so that it is never timed."""

    def __init__(self, program: Path, folder: Path) -> None:
        self._lines = Lines()
        self._unanswered = 0
        ours, self.channel = socket.socketpair()
        with ours, self._lines.theirs as orders:
            self._process = subprocess.Popen(
                [program, "talk", str(ours.fileno()), folder],
                stdin=orders.fileno(),
                stdout=orders.fileno(),
                pass_fds=[ours.fileno()],
            )
        self.ask("nothing")
        self.wait()

    def ask(self, order: str) -> None:
        self._lines.send(order)
        self._unanswered += 1

    def wait(self) -> None:
        for _ in range(self._unanswered):
            if (answer := self._lines.receive()) != "done":
                raise RuntimeError(f"the baseline failed: {answer}")
        self._unanswered = 0

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._lines.close()
        self.channel.close()


class Qemu:
    def __init__(self, arguments: Sequence[str | Path], driver: Driver) -> None:
        self.driver = driver
        self._monitor = Lines()
        with driver.channel as channel, self._monitor.theirs as monitor:
            sockets = [
                *("-chardev", f"socket,id=channel,fd={channel.fileno()}"),
                *("-chardev", f"socket,id=monitor,fd={monitor.fileno()}"),
                *("-mon", "monitor,mode=control"),
            ]
            self.process = subprocess.Popen(
                [*arguments, *sockets],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[channel.fileno(), monitor.fileno()],
            )
        self._can_save = False

    def _receive(self) -> Any:
        message = json.loads(self._monitor.receive())
        if "error" in message or message.get("data", {}).get("status") == "failed":
            raise RuntimeError(f"QEMU said: {message}")
        return message

    def execute(self, command: str, arguments: dict[str, object] | None = None) -> Any:
        self._monitor.send(json.dumps({"execute": command, "arguments": arguments or {}}))
        while "return" not in (message := self._receive()):
            pass
        return message["return"]

    def prepare_to_save(self) -> None:
        if self._can_save:
            return
        events = {"capability": "events", "state": True}
        self.execute("qmp_capabilities")
        self.execute("migrate-set-capabilities", {"capabilities": [events]})
        self.execute("migrate-set-parameters", {"max-bandwidth": UNLIMITED_BANDWIDTH})
        self._can_save = True

    def save(self, path: Path) -> None:
        self.execute("stop")
        self.execute("migrate", {"uri": f"file:{path}"})
        while self._receive().get("data", {}).get("status") != "completed":
            pass

    def go_on(self) -> None:
        # A save reports that it is complete a moment before it lets go of the guest.
        while self.execute("query-status")["status"] == "finish-migrate":
            pass
        self.execute("cont")

    def close(self) -> None:
        self.driver.close()
        self.process.kill()
        self.process.wait()
        self._monitor.close()


class Stock:
    def __init__(self, build: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="ramet-baseline.", dir="/var/tmp"))
        self.accelerator = ""
        self._build = build
        self._assets = build / "assets"
        self._numbers = itertools.count()
        self._drivers: list[Driver] = []
        self._qemus: list[Qemu] = []
        self._machine: list[str] = []
        self._template = self.folder / "template.state"
        self._template_disk = self.folder / "template.disk"

    def boot_template(self) -> None:
        initramfs = self.folder / "initramfs"
        parts = [self._assets, self._build / "ramet-agent", initramfs]
        base = json.loads(subprocess.check_output([self._driver_program, "describe", *parts]))
        options = list(itertools.pairwise(base["arguments"]))
        self._machine = [word for pair in options if pair[0] in MACHINE_OPTIONS for word in pair]
        self.accelerator = dict(options)["-accel"].partition(",")[0]
        copy_disk(self._assets / "base.ext4", self._template_disk)
        os.truncate(self._template_disk, base["disk"])

        self.prepare(1)
        kernel = ["-kernel", str(self._assets / "vmlinux"), "-initrd", str(initramfs)]
        kernel += ["-append", dict(options)["-append"]]
        guest = Vm(self, self._template_disk, keeper=True, start=kernel)
        guest.ask_read()
        guest.ask_run("true")
        guest.wait()
        guest.expect_capture()
        guest.pause()
        guest.state.rename(self._template)
        guest.rest("stored")

    def close(self) -> None:
        for qemu in self._qemus:
            qemu.close()
        for driver in self._drivers:
            driver.close()
        shutil.rmtree(self.folder)

    @property
    def _driver_program(self) -> Path:
        return self._build / "bench/driver"

    def new_name(self) -> str:
        return f"guest{next(self._numbers)}"

    def spawn(self, disk: Path, overlay: bool, start: Sequence[str]) -> Qemu:
        usr = self._assets / "qemu/usr"
        # Like Ramet's, these disks are never flushed.
        drive = "if=none,format=raw,cache=unsafe,file.locking=off"
        arguments: list[str | Path] = [
            *(usr / "lib64/ld-linux-x86-64.so.2", "--library-path", usr / "lib/x86_64-linux-gnu"),
            *(
                usr / "bin/qemu-system-x86_64",
                "-L",
                usr / "share/seabios",
                "-L",
                usr / "share/qemu",
            ),
            *("-drive", f"id=disk,file={disk},{drive},snapshot={'on' if overlay else 'off'}"),
            *("-drive", f"id=tools,file={self._assets / 'modules.ext4'},{drive},readonly=on"),
        ]
        qemu = Qemu([*arguments, *STOCK_OPTIONS, *self._machine, *start], self._drivers.pop())
        self._qemus.append(qemu)
        return qemu

    def end(self, qemu: Qemu) -> None:
        self._qemus.remove(qemu)
        qemu.close()

    def prepare(self, count: int) -> None:
        while len(self._drivers) < count:
            self._drivers.append(Driver(self._driver_program, self.folder / self.new_name()))

    def create(self) -> "Vm":
        return Vm(self, self._template_disk, keeper=False, start=incoming(self._template))

    def create_keeper(self) -> "Vm":
        self.prepare(1)
        disk = self.folder / f"{self.new_name()}.disk"
        copy_disk(self._template_disk, disk)
        return Vm(self, disk, keeper=True, start=incoming(self._template))

    def vmms(self) -> set[int]:
        return {qemu.process.pid for qemu in self._qemus}

    def daemons(self) -> set[int]:
        return set()

    def is_replenished(self) -> bool:
        return True


def copy_disk(source: Path, target: Path) -> None:
    subprocess.run(["cp", "--sparse=always", "--no-preserve=mode", source, target], check=True)
    subprocess.run(["sync", target], check=True)


def incoming(state: Path) -> list[str]:
    return ["-incoming", f"file:{state}"]


class Vm:
    """A keeper has a disk of its own. Any other writes to a temporary overlay on its origin's."""

    def __init__(self, stock: Stock, disk: Path, keeper: bool, start: Sequence[str]) -> None:
        self._stock = stock
        self._disk = disk
        self._keeper = keeper
        self._name = stock.new_name()
        self.state = stock.folder / f"{self._name}.state"
        self._start(start)

    def _start(self, start: Sequence[str]) -> None:
        self._qemu = self._stock.spawn(self._disk, not self._keeper, start)
        self._qemu.driver.ask(f"connect {self._name}")

    def ask_read(self) -> None:
        self._qemu.driver.ask(f"read 1 {PROBE_FILE}")

    def ask_run(self, script: str) -> None:
        self._qemu.driver.ask(f"run {script}")

    def ask_upload(self) -> None:
        self._qemu.driver.ask(f"write {LARGE_SIZE} {LARGE_FILE}")

    def ask_download(self) -> None:
        self._qemu.driver.ask(f"read {LARGE_SIZE} {LARGE_FILE}")

    def ask_page(self) -> None:
        self._qemu.driver.ask(f"get {PAGE_SIZE} {GUEST_PORT}")

    def wait(self) -> None:
        self._qemu.driver.wait()

    def expect_capture(self) -> None:
        self._qemu.prepare_to_save()
        self.state.unlink(missing_ok=True)

    def pause(self) -> None:
        self._qemu.save(self.state)

    def rest(self, residency: str) -> None:
        self._stock.end(self._qemu)

    def resume(self) -> None:
        self._start(incoming(self.state))

    def snapshot(self) -> None:
        self._qemu.save(self.state)
        self._qemu.go_on()

    def drop_snapshot(self) -> None:
        self.state.unlink()

    def fork(self, count: int) -> Sequence["Vm"]:
        self.snapshot()
        return [Vm(self._stock, self._disk, False, incoming(self.state)) for _ in range(count)]

    def kill(self) -> None:
        self._stock.end(self._qemu)
        if self._keeper:
            self.state.unlink(missing_ok=True)
            self._disk.unlink()
