"""The command line: arguments and printing only.

Each command is a module with a function `command`, which imports the library only once it is called.
"""

import io
import os
import sys
from importlib import import_module
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from conxp import __version__
from conxp.cli import acting
from conxp.errors import ConxpError
from conxp.memory import keep_freed_memory

GROUPS = {
    "Explain a model and fix it": ["demo", "explain", "report", "ask", "fix", "compare"],
    "Research tools": ["analyze", "query", "audit", "verify", "vocab", "sanity", "bench", "experiment"],
}


class _Grouped(TyperGroup):
    """Lists the commands under headings, so that the main job stands out."""

    def format_commands(self, context: Any, formatter: Any) -> None:
        for title, names in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(100)) for name in names])


app = typer.Typer(
    cls=_Grouped,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _package, _names in zip(("conxp.cli", "conxp.cli.research"), GROUPS.values(), strict=True):
    for _name in _names:
        app.command(_name)(getattr(acting, _name, None) or import_module(f"{_package}.{_name}").command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"conxp {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _root(
    context: typer.Context,
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Explain an image classifier's behaviour in words, with proof."""
    from conxp.progress import showing

    context.with_resource(showing())


def main(arguments: list[str] | None = None) -> None:
    # By default torch's idle threads spin, which makes small operations crawl on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name must not crash an ASCII terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(sys.argv[1:] if arguments is None else arguments)
    except ConxpError as error:
        _fail(str(error))
    except MemoryError:
        _fail("Out of memory. Give fewer images or words, or a lower --limit.")
    except RuntimeError as error:
        from conxp.oracles.devices import out_of_memory

        if not out_of_memory(error):
            raise
        _fail(
            f"Out of memory ({str(error).partition('. ')[0]}). Free some, or give fewer images or words. To "
            "leave a GPU out, set CUDA_VISIBLE_DEVICES=-1."
        )
    except OSError as error:  # a full disk, say, under a library or under the output itself
        if not error.strerror:
            raise
        _fail(f"{error.strerror}{f' ({error.filename})' * bool(error.filename)}.")
    sys.exit(0)


def _run(arguments: list[str]) -> None:
    from conxp.runs.storage.folders import repeatable

    with repeatable(os.getcwd(), *arguments):
        try:
            app(arguments, prog_name="conxp")
        except SystemExit as stop:  # as Typer ends every command
            if stop.code:
                raise
        sys.stdout.flush()


def _fail(message: str) -> NoReturn:
    from conxp.progress import printable

    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(1)
