"""Stock QEMU, saved by `migrate` and restored by `-incoming`."""

import itertools
import json
import subprocess
from pathlib import Path
from typing import Any

from harness import wait_until
from stock_vmm import Driver, Lines, Machine

MACHINE_OPTIONS = {"-accel", "-M", "-cpu", "-smp", "-m", "-global", "-device"}
# Without the run state in a save, a restore starts by itself and needs no monitor.
STOCK_OPTIONS = [
    *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio"),
    *("-netdev", "tap,id=net,script=no,downscript=no"),
    *("-global", "migration.store-global-state=off"),
]
UNLIMITED_BANDWIDTH = 1 << 40


def command(machine: Machine, disk: Path, overlay: bool, state: Path | None) -> list[str | Path]:
    usr = machine.assets / "qemu/usr"
    options = list(itertools.pairwise(machine.description["qemu"]))
    boot = ["-kernel", machine.kernel, "-initrd", machine.initramfs]
    # Like Ramet's, these disks are never flushed.
    drive = "if=none,format=raw,cache=unsafe,file.locking=off"
    return [
        *(usr / "lib64/ld-linux-x86-64.so.2", "--library-path", usr / "lib/x86_64-linux-gnu"),
        *(usr / "bin/qemu-system-x86_64", "-L", usr / "share/seabios", "-L", usr / "share/qemu"),
        *("-drive", f"id=disk,file={disk},{drive},snapshot={'on' if overlay else 'off'}"),
        *("-drive", f"id=tools,file={machine.assets / 'modules.ext4'},{drive},readonly=on"),
        *STOCK_OPTIONS,
        *(word for pair in options if pair[0] in MACHINE_OPTIONS for word in pair),
        *(
            ["-incoming", f"file:{state}/all"]
            if state
            else [*boot, "-append", dict(options)["-append"]]
        ),
    ]


class Qemu:
    def __init__(
        self,
        machine: Machine,
        driver: Driver,
        disk: Path,
        overlay: bool,
        state: Path | None,
        stopped: bool,
    ) -> None:
        self.driver = driver
        self._monitor = Lines()
        with driver.channel as channel, self._monitor.theirs as monitor:
            sockets = [
                *("-chardev", f"socket,id=channel,fd={channel.fileno()}"),
                *("-chardev", f"socket,id=monitor,fd={monitor.fileno()}"),
                *("-mon", "monitor,mode=control"),
            ]
            self.process = subprocess.Popen(
                [*command(machine, disk, overlay, state), *sockets, *(["-S"] if stopped else [])],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[channel.fileno(), monitor.fileno()],
            )
        self._can_save = False
        if stopped:
            self.prepare_to_save()
            wait_until(lambda: self.execute("query-status")["status"] != "inmigrate", "the restore")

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

    def save(self, state: Path) -> None:
        self.execute("stop")
        self.execute("migrate", {"uri": f"file:{state}/all"})
        while self._receive().get("data", {}).get("status") != "completed":
            pass

    def save_devices(self, state: Path) -> None:
        self.execute("stop")
        self.execute("xen-save-devices-state", {"filename": f"{state}/devices", "live": False})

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
