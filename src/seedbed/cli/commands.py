"""The commands. Results go to stdout; progress and errors go to stderr."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

import seedbed
from seedbed.cli import results, terminal
from seedbed.cli.progress import progress_display
from seedbed.errors import InputError, SeedbedError

app = typer.Typer(
    help="Train, resume and evaluate models on JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Config = Annotated[
    str, typer.Argument(metavar="CONFIG", help="A recipe's name, a YAML file or module:function.")
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the config.")
]
Run = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")]
Data = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="Class folders or CSV lists, in place of the config's data."),
]
Step = Annotated[str, typer.Option(metavar="last|N", help="Which checkpoint to use.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]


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


@app.command("list")
def list_recipes() -> None:
    """List the recipes."""
    results.print_recipes(seedbed.list_recipes())


@app.command()
def show(config: Config, overrides: Overrides = None) -> None:
    """Print the resolved config, as YAML that is runnable alone."""
    print(seedbed.show(config, *overrides or ()), end="")


@app.command()
def check(
    config: Config,
    overrides: Overrides = None,
    data: Data = None,
    lr_at: Annotated[
        str | None, typer.Option(metavar="N,N,...", help="Print the learning rate after N updates.")
    ] = None,
    json: Json = False,
) -> None:
    """Print a config's parameters, schedule, FLOPs and memory, without training."""
    steps = [] if lr_at is None else [_step_number(n, "--lr-at N,N,...") for n in lr_at.split(",")]
    results.print_check(seedbed.check(config, *overrides or (), data=data, lr_at=steps), json)


@app.command()
def train(
    config: Config,
    overrides: Overrides = None,
    out: Annotated[
        str | None, typer.Option(metavar="RUN", help="The run folder. Default: runs/CONFIG.")
    ] = None,
    data: Data = None,
    stop_at: Annotated[
        int | None, typer.Option(metavar="STEP", help="Save and stop here, keeping the schedule.")
    ] = None,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Resume although the config has changed.")
    ] = False,
) -> None:
    """Train a model, or resume the run that is in --out."""
    with progress_display() as on_step:
        run = seedbed.train(
            config,
            *overrides or (),
            out=out or Path("runs", Path(config.rpartition(":")[2]).stem),
            data=data,
            stop_at=stop_at,
            accept_changes=accept_changes,
            on_step=on_step,
        )
    results.print_outcome(run)


@app.command("eval")
def evaluate(
    run: Run,
    overrides: Overrides = None,
    data: Data = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Score only this split or set.")
    ] = None,
    step: Step = "last",
    json: Json = False,
) -> None:
    """Score a run on its held-out splits, or on other data."""
    scores = seedbed.evaluate(run, *overrides or (), data=data, split=split, step=_step(step))
    results.print_scores(scores, json)


@app.command()
def predict(
    run: Run,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Files, or folders.")],
    step: Step = "last",
    json: Json = False,
) -> None:
    """Predict for each file."""
    failures = 0
    for prediction in seedbed.load(run, step=_step(step)).predict_each(files):
        results.print_prediction(prediction, json)
        failures += "error" in prediction
    if failures:
        raise InputError(f"{failures} of the files could not be read; they are named above.")


def _step(text: str) -> int | Literal["last"]:
    return "last" if text == "last" else _step_number(text, "--step last, or --step N")


def _step_number(text: str, form: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
        raise InputError(f"{text!r} is not a step number. Write {form}")
    return int(text)


def main() -> None:
    terminal.set_up()
    # As with `python -m`, types can come from the working directory, but they shadow nothing.
    sys.path.append(os.getcwd())
    try:
        app(prog_name="seedbed")
    except Exception as error:
        explained = error if isinstance(error, SeedbedError) else _from_the_machine(error)
        if explained is None or os.environ.get("SEEDBED_TRACEBACK") == "1":
            raise
        terminal.print_error(str(explained))
        sys.exit(explained.exit_code)


def _from_the_machine(error: Exception) -> SeedbedError | None:
    """Anything else is a bug, in Seedbed or in a user's type, and keeps its traceback."""
    if isinstance(error, MemoryError) or re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)):
        return SeedbedError(
            "Out of memory. Lower train.batch_size or eval.batch_size; `seedbed check` prints "
            "what a step needs."
        )
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return SeedbedError(f"{place}{error.strerror or error}. Check the disk and permissions.")
    return None
