"""The program. Results go to stdout; progress and errors go to stderr."""

import gc
import os
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, Any

import typer
import typer.core

import seedbed
from seedbed.cli import configs, data, debug, examples, report, runs, sweep, terminal
from seedbed.credentials import redact
from seedbed.errors import explained
from seedbed.training.signals import expect_exit_after_training


class _Command(typer.core.TyperCommand):
    """Refuses a second value for a flag that takes one, where Click would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._refuse_settings_as_flags(ctx, args)
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            takes_one = not (option.multiple or getattr(option, "is_flag", False))
            if takes_one and given.count(option) > 1:
                ctx.fail(f"{' or '.join(option.opts)} takes one value, and was given several.")
        return super().parse_args(ctx, args)

    def _refuse_settings_as_flags(self, ctx: Any, args: list[str]) -> None:
        """Answers another trainer's flag, such as `--lr`, with the setting that it stands for."""
        if not any(each.name == "overrides" for each in self.params):
            return
        own = {flag for each in self.params for flag in each.opts}
        for word in args:
            if word == "--":
                break
            flag = word.partition("=")[0]
            if flag.startswith("--") and flag not in own:
                from seedbed.config.suggestions import settings_called  # It would slow --help.

                if keys := settings_called(flag):
                    ctx.fail(f"No such option: {flag}. Did you mean {keys[0]}=VALUE?")

    def invoke(self, ctx: Any) -> Any:
        from seedbed.config.imports import search_working_directory  # pydantic would slow --help.

        search_working_directory()
        return super().invoke(ctx)


app = typer.Typer(
    help="Train, resume and evaluate models on JAX.",
    epilog=examples.epilog(examples.PROGRAM),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "list": configs.list_recipes,
    "show": configs.show,
    "import": configs.import_config,
    "check": configs.check,
    "data": data.inspect_data,
    "train": configs.train,
    "debug": debug.debug,
    "sweep": sweep.sweep,
    "convert": configs.convert,
    "eval": runs.evaluate,
    "predict": runs.predict,
    "sample": runs.sample,
    "report": report.report,
    "export": runs.export,
}
for _name, _function in _COMMANDS.items():
    app.command(_name, cls=_Command, epilog=examples.epilog(examples.BY_COMMAND[_name]))(_function)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(seedbed.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _take_working_directory_off_the_path() -> None:
    """Undoes what `python -m` adds, since a received file could replace a library there."""
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    is_added_by_python = spec and spec.name == "seedbed.__main__" and not sys.flags.safe_path
    if is_added_by_python and os.path.dirname(seedbed.__path__[0]) != sys.path[0]:
        del sys.path[0]


def main() -> None:
    """Runs the command line, and turns each known error into a message and an exit code."""
    # Importing and tracing make millions of objects that stay, which Python would keep revisiting.
    gc.set_threshold(50_000, 20, 20)
    terminal.set_up()
    expect_exit_after_training()
    _take_working_directory_off_the_path()
    try:
        app(prog_name="seedbed")
    except Exception as error:
        known = explained(error)
        if known is None or os.environ.get("SEEDBED_TRACEBACK") == "1":
            print(redact(traceback.format_exc()), end="", file=sys.stderr)
        else:
            terminal.print_error(redact(str(known)))
        code = known.exit_code if known else 1
        jax = sys.modules.get("jax")
        if jax and jax.distributed.is_initialized() and not (known and known.on_all_hosts):
            sys.stdout.flush()
            os._exit(code)  # A normal exit would wait minutes for the other hosts.
        sys.exit(code)
