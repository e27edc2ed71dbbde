"""`In`, `Out`, `_`, `_5` and `_i5`, by one rule in every tier.

The short names are builtins, as at Python's own prompt. So a cell's own `_` hides the last value
without anyone having to compare the two, and the globals are the cells' alone.
"""

import builtins
import sys
import warnings
from typing import Any

KEPT = 1000  # cells


class History:
    def __init__(self, listing: list[str] | None, outputs: dict[int, Any]) -> None:
        """The listing is `In`, which WebAssembly does without."""
        self.listing, self.outputs = listing, outputs
        self.inputs: dict[int, str] = {}
        self.recent: tuple[int, ...] = (0, 0, 0)
        self.expired = self.underscore = 0

    def set_input(self, cell: int, text: str) -> None:
        self.inputs[cell] = text
        if self.listing is not None:
            self.listing += [""] * (cell + 1 - len(self.listing))
            self.listing[cell] = vars(builtins)[f"_i{cell}"] = text

    def set_output(self, cell: int, value: Any) -> None:
        self.outputs[cell] = vars(builtins)[f"_{cell}"] = value

    def drop_input(self, cell: int) -> None:
        self.inputs.pop(cell, None)
        if self.listing and cell < len(self.listing):
            self.listing[cell] = ""
        vars(builtins).pop(f"_i{cell}", None)

    def drop_output(self, cell: int) -> None:
        self.outputs.pop(cell, None)
        vars(builtins).pop(f"_{cell}", None)

    def begin(self, cell: int, text: str) -> None:
        for old in range(self.expired + 1, cell - KEPT + 1):
            self.drop_input(old)
            self.drop_output(old)
            self.expired = old
        self.set_input(cell, text.rstrip("\n"))
        for back, name in enumerate(("_i", "_ii", "_iii"), 1):
            vars(builtins)[name] = self.inputs.get(cell - back, "")
        self.name_recent()
        # A warning is given once for each place. That memory would differ from tier to tier.
        warnings._filters_mutated()  # type: ignore[attr-defined]

    def keep(self, cell: int, value: Any) -> None:
        if value is not self.outputs:
            self.set_output(cell, value)
            self.recent = (cell, *self.recent[:2])
            self.name_recent()

    def name_recent(self) -> None:
        if self.is_underscore_taken():
            return
        for name, cell in zip(("_", "__", "___"), self.recent, strict=True):
            vars(builtins)[name] = self.outputs.get(cell, "")
        self.underscore = id(vars(builtins)["_"])

    def is_underscore_taken(self) -> bool:
        """As by gettext.install()."""
        return "_" in vars(builtins) and id(vars(builtins)["_"]) != self.underscore


def install(shell: Any) -> History:
    """Takes over from IPython, whose rules need the last three values at hand for every cell."""
    manager = shell.history_manager
    history = History(manager.input_hist_parsed, manager.output_hist)
    manager.input_hist_raw = history.listing
    manager.store_inputs = lambda cell, text, raw=None: history.begin(cell, text)
    shell.displayhook.update_user_ns = lambda value: history.keep(shell.execution_count, value)
    shell.displayhook.check_for_underscore = lambda: None
    for name in ("_", "__", "___"):
        shell.user_ns.pop(name, None)

    def release() -> None:
        """These would keep a value, or an error's frames, alive in one tier only."""
        shell.last_execution_result = None
        for name in ("last_type", "last_value", "last_traceback"):
            vars(sys).pop(name, None)

    shell.events.register("post_execute", release)
    shell.history = history
    return history
