"""IPython, with its results and errors sent to a kernel and not to a terminal."""

import base64
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from . import results


def structured_formats(value: Any) -> dict[str, Any]:
    """What E2B adds to Jupyter's formats."""
    if results.is_a(value, "pandas", "DataFrame"):
        return {"e2b/data": {str(name): column.tolist() for name, column in value.items()}}
    if results.is_a(value, "matplotlib.figure", "Figure"):
        from .charts import describe_figure

        return {"e2b/chart": describe_figure(value)}
    return results.json_formats(value)


def as_json(formats: dict[str, Any]) -> dict[str, Any]:
    return {
        str(kind): base64.b64encode(value).decode()
        if isinstance(value, bytes)
        else results.plain(value, lenient=True)
        for kind, value in formats.items()
    }


class Formatter(DisplayFormatter):
    def format(self, value: Any, include: Any = None, exclude: Any = None) -> Any:
        formats, metadata = super().format(value, include, exclude)
        if formats and not include:
            formats = structured_formats(value) | formats
        return formats, metadata


class LastValue(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, formats: dict[str, Any], metadata: Any = None) -> None:
        self.shell.show(as_json(formats), True)

    def finish_displayhook(self) -> None:
        pass


class Publisher(DisplayPublisher):
    def publish(self, data: dict[str, Any], *_: Any, update: bool = False, **__: Any) -> None:
        if not update:
            self.shell.show(as_json(data), False)

    def clear_output(self, wait: bool = False) -> None:
        pass


class Compiler(CachingCompiler):
    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        return f"<cell {number}>"


class Shell(InteractiveShell):
    show: Callable[[dict[str, Any], bool], None]
    fail: Callable[[BaseException], None]

    # With the kernel's own pipes, where IPython would make a terminal.
    system = InteractiveShell.system_raw

    @classmethod
    def create(
        cls, show: Callable[[dict[str, Any], bool], None], fail: Callable[[BaseException], None]
    ) -> Any:
        config = Config()
        config.HistoryManager.enabled = False  # it would keep a thread and a database
        config.PlainTextFormatter.max_seq_length = 0
        shell = cls.instance(
            config=config,
            colors="NoColor",
            compiler_class=Compiler,
            displayhook_class=LastValue,
            display_pub_class=Publisher,
        )
        shell.show, shell.fail = show, fail
        shell.push({"exit": sys.exit, "quit": sys.exit}, interactive=False)
        return shell

    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)

    def init_virtualenv(self) -> None:
        pass

    def enable_gui(self, gui: Any = None) -> None:
        pass

    def transform_cell(self, raw_cell: str) -> str:
        """Keeps the numbers of the lines, and leaves a syntax error for Python to word."""
        try:
            cell: str = super().transform_cell(raw_cell)
        except SyntaxError:
            return raw_cell
        blank = raw_cell[: len(raw_cell) - len(raw_cell.lstrip())]
        return "\n" * blank.count("\n") + cell

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
        error = (exc_tuple or sys.exc_info())[1]
        if error is not None:
            self.fail(error)

    def showsyntaxerror(self, *_: Any, **__: Any) -> None:
        self.showtraceback()

    showindentationerror = showsyntaxerror
