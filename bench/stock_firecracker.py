"""Stock Firecracker, saved by a full snapshot and restored from its file.

A snapshot holds the paths of its disk and its vsock, so these are relative to each VMM's folder.
"""

import copy
import json
import subprocess
from pathlib import Path

from stock_vmm import Driver, Machine

# The kernel gives each a number.
TAP = "stock%d"


class Firecracker:
    def __init__(self, machine: Machine, driver: Driver, disk: Path, state: Path | None) -> None:
        self.driver = driver
        (driver.folder / "disk").symlink_to(disk)
        self.process = subprocess.Popen(
            [machine.description["program"], "--api-sock", "api", "--level", "Error"],
            cwd=driver.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        if state:
            self._load(state)
        else:
            self._boot(machine)
        driver.ask("vsock")

    def _call(self, method: str, path: str, **body: object) -> None:
        self.driver.ask(f"api {method} {path} {json.dumps(body, default=str)}")

    def _boot(self, machine: Machine) -> None:
        parts = copy.deepcopy(machine.description["firecracker"])
        parts["/machine-config"]["track_dirty_pages"] = False
        parts["/boot-source"]["kernel_image_path"] = machine.kernel
        parts["/boot-source"]["initrd_path"] = machine.initramfs
        parts["/drives/root"]["path_on_host"] = "disk"
        parts["/drives/tools"]["path_on_host"] = machine.assets / "modules.ext4"
        parts["/network-interfaces/net"]["host_dev_name"] = TAP
        parts["/vsock"]["uds_path"] = "vsock"
        for path, part in parts.items():
            self._call("PUT", path, **part)
        self._call("PUT", "/actions", action_type="InstanceStart")

    def _load(self, state: Path) -> None:
        self._call(
            "PUT",
            "/snapshot/load",
            snapshot_path=state / "devices",
            mem_backend={"backend_type": "File", "backend_path": state / "ram"},
            network_overrides=[{"iface_id": "net", "host_dev_name": TAP}],
            resume_vm=True,
        )

    def prepare_to_save(self) -> None:
        """Keeps the guest's earlier writes out of the `fsync` that a snapshot makes of the disk."""
        subprocess.run(["sync", self.driver.folder / "disk"], check=True)

    def save(self, state: Path) -> None:
        self._call("PATCH", "/vm", state="Paused")
        files = {"snapshot_path": state / "devices", "mem_file_path": state / "ram"}
        self._call("PUT", "/snapshot/create", snapshot_type="Full", **files)
        self.driver.wait()

    def go_on(self) -> None:
        """The snapshot has cut the vsock. Connecting again is left to the next request's time."""
        self._call("PATCH", "/vm", state="Resumed")
        self.driver.wait()
        self.driver.ask("vsock")
        self.driver.ask(f"connect {self.driver.folder.name}")

    def close(self) -> None:
        self.driver.close()
        self.process.kill()
        self.process.wait()
