"""The program. Results go to stdout; progress and errors go to stderr."""

import os
import sys
import traceback
from typing import Annotated

import typer

import seedbed
from seedbed.cli import configs, data, report, runs, terminal
from seedbed.errors import explained

app = typer.Typer(
    help="Train, resume and evaluate models on JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("list")(configs.list_recipes)
app.command("show")(configs.show)
app.command("import")(configs.import_config)
app.command("check")(configs.check)
app.command("data")(data.inspect_data)
app.command("train")(configs.train)
app.command("eval")(runs.evaluate)
app.command("predict")(runs.predict)
app.command("sample")(runs.sample)
app.command("report")(report.report)
app.command("export")(runs.export)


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


def main() -> None:
    terminal.set_up()
    # As with `python -m`, types can come from the working directory, but they shadow nothing.
    sys.path.append(os.getcwd())
    try:
        app(prog_name="seedbed")
    except Exception as error:
        known = explained(error)
        if known is None or os.environ.get("SEEDBED_TRACEBACK") == "1":
            traceback.print_exc()
        else:
            terminal.print_error(str(known))
        code = known.exit_code if known else 1
        jax = sys.modules.get("jax")
        if jax and jax.distributed.is_initialized() and not (known and known.on_all_hosts):
            sys.stdout.flush()
            os._exit(code)  # A normal exit would wait minutes for the other hosts.
        sys.exit(code)
