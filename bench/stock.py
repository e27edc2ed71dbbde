"""The baseline: the same guest under the VMM that Ramet uses here, with its own save and restore.

The machine and its devices are taken from Ramet's runtime, so that the two cannot drift apart. What
stands behind the devices is plain: anonymous RAM and ordinary files, with no jail and no server.
"""

import itertools
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import conversion
from contender import GUEST_PORT, LARGE_FILE, LARGE_SIZE, PAGE_SIZE, PROBE_FILE
from stock_firecracker import Firecracker
from stock_qemu import Qemu
from stock_vmm import Driver, Machine, Vmm


class Stock:
    def __init__(self, build: Path, settings: Mapping[str, object]) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="ramet-baseline.", dir="/var/tmp"))
        self.saves = self.folder / "saves"
        self._driver_program = build.resolve() / "bench/driver"
        self._numbers = itertools.count()
        self._drivers: list[Driver] = []
        self._vmms: list[Vmm] = []
        self._template = self.saves / "template"
        self._template_disk = self.folder / "template.disk"
        self._shared_disk = self.folder / "shared.disk"

        assets, initramfs = build.resolve() / "assets", self.folder / "initramfs"
        words = [f"{key}={value}" for key, value in settings.items()]
        paths = [assets, build / "ramet-agent", initramfs]
        description = json.loads(
            subprocess.check_output([self._driver_program, "describe", *paths, *words])
        )
        kernel = Path(description["kernel"] or assets / "vmlinux").resolve()
        self._machine = Machine(description, assets, kernel, initramfs)
        self.runtime: str = description["runtime"]
        self.on_kvm: bool = description["kvm"]

    def boot_template(self) -> None:
        self.saves.mkdir()
        if self.runtime == "firecracker":  # it always syncs, which Ramet leaves for later
            subprocess.run(["mount", "-t", "tmpfs", "saves", self.saves], check=True)
        copy_disk(self._machine.assets / "base.ext4", self._template_disk)
        os.truncate(self._template_disk, self._machine.description["disk"])

        self.prepare(1)
        guest = Vm(self, self._template_disk, keeper=True, state=None)
        guest.ask_read()
        guest.ask_run("true")
        guest.wait()
        guest.expect_capture()
        guest.pause()
        guest.state.rename(self._template)
        guest.rest("stored")
        if self.runtime == "firecracker":
            copy_disk(self._template_disk, self._shared_disk)

    def close(self) -> None:
        for vmm in self._vmms:
            vmm.close()
        for driver in self._drivers:
            driver.close()
        if self.saves.is_mount():
            subprocess.run(["umount", "--lazy", self.saves], check=True)
        shutil.rmtree(self.folder)

    def new_name(self) -> str:
        return f"guest{next(self._numbers)}"

    def spawn(self, disk: Path, keeper: bool, state: Path | None, stopped: bool = False) -> Vmm:
        """Any but a keeper writes to an overlay, or to one copy, since Firecracker has none."""
        driver = self._drivers.pop()
        if self.runtime == "firecracker":
            own = disk if keeper else self._shared_disk
            self._vmms.append(Firecracker(self._machine, driver, own, state))
        else:
            self._vmms.append(Qemu(self._machine, driver, disk, not keeper, state, stopped))
        if not stopped:
            driver.greet()
        return self._vmms[-1]

    def end(self, vmm: Vmm) -> None:
        self._vmms.remove(vmm)
        vmm.close()

    def prepare(self, count: int) -> None:
        while len(self._drivers) < count:
            self._drivers.append(Driver(self._driver_program, self.folder / self.new_name()))

    def create(self) -> "Vm":
        return Vm(self, self._template_disk, keeper=False, state=self._template)

    def create_stopped(self) -> "Vm":
        """Only under QEMU. It has loaded the template, and waits for run_on()."""
        self.prepare(1)
        return Vm(self, self._template_disk, keeper=False, state=self._template, stopped=True)

    def create_keeper(self) -> "Vm":
        self.prepare(1)
        disk = self.folder / f"{self.new_name()}.disk"
        copy_disk(self._template_disk, disk)
        return Vm(self, disk, keeper=True, state=self._template)

    def vmms(self) -> set[int]:
        return {vmm.process.pid for vmm in self._vmms}

    def convert(self, image: Path) -> float:
        return conversion.unpack(image)

    def daemons(self) -> set[int]:
        return set()

    def is_replenished(self) -> bool:
        return True


def copy_disk(source: Path, target: Path) -> None:
    subprocess.run(["cp", "--sparse=always", "--no-preserve=mode", source, target], check=True)
    subprocess.run(["sync", target], check=True)


class Vm:
    """A keeper has a disk of its own. What any other writes is thrown away."""

    def __init__(
        self, stock: Stock, disk: Path, keeper: bool, state: Path | None, stopped: bool = False
    ) -> None:
        self._stock = stock
        self._disk = disk
        self._keeper = keeper
        self.state = stock.saves / stock.new_name()
        self._vmm = stock.spawn(disk, keeper, state, stopped)

    def ask_read(self) -> None:
        self._vmm.driver.ask(f"read 1 {PROBE_FILE}")

    def ask_run(self, script: str) -> None:
        self._vmm.driver.ask(f"run {script}")

    def ask_upload(self) -> None:
        self._vmm.driver.ask(f"write {LARGE_SIZE} {LARGE_FILE}")

    def ask_download(self) -> None:
        self._vmm.driver.ask(f"read {LARGE_SIZE} {LARGE_FILE}")

    def ask_page(self) -> None:
        self._vmm.driver.ask(f"get {PAGE_SIZE} {GUEST_PORT}")

    def wait(self) -> None:
        self._vmm.driver.wait()

    def expect_capture(self) -> None:
        self._vmm.prepare_to_save()
        self.drop_snapshot()
        self.state.mkdir()

    def pause(self) -> None:
        self._vmm.save(self.state)

    def rest(self, residency: str) -> None:
        self._stock.end(self._vmm)

    def resume(self) -> None:
        self._vmm = self._stock.spawn(self._disk, self._keeper, self.state)

    def snapshot(self) -> None:
        self._vmm.save(self.state)
        self._vmm.go_on()

    def drop_snapshot(self) -> None:
        shutil.rmtree(self.state, ignore_errors=True)

    def fork(self, count: int) -> Sequence["Vm"]:
        self.snapshot()
        return [Vm(self._stock, self._disk, False, self.state) for _ in range(count)]

    def kill(self) -> None:
        self._stock.end(self._vmm)
        if self._keeper:
            self.drop_snapshot()
            self._disk.unlink()

    # For the floors, which need QEMU.

    @property
    def _qemu(self) -> Qemu:
        assert isinstance(self._vmm, Qemu)
        return self._vmm

    def expect_stop(self) -> None:
        self.expect_capture()
        self._qemu.driver.ask("suspend")
        self.wait()

    def stop_and_save_devices(self) -> None:
        self._qemu.save_devices(self.state)

    def run_on(self) -> None:
        self._qemu.execute("cont")
        self._qemu.driver.greet()
