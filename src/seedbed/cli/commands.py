"""The commands. Results go to stdout; progress and errors go to stderr."""

import os
import re
import sys
import traceback
from pathlib import Path
from typing import Annotated, Any

import typer

import seedbed
from seedbed.cli import results, terminal
from seedbed.cli.progress import progress_display
from seedbed.config.yaml_io import refuse_past_limits
from seedbed.devices.cluster import membership
from seedbed.errors import InputError, explained

app = typer.Typer(
    help="Train, resume and evaluate models on JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _within_limits(config: str) -> str:
    """Refuses an oversized file before JAX takes its seconds to load."""
    if os.path.isfile(config) and config not in seedbed.list_recipes():
        refuse_past_limits(Path(config))
    return config


Config = Annotated[
    str,
    typer.Argument(
        metavar="CONFIG",
        help="A recipe's name, a config file or module:function.",
        callback=_within_limits,
    ),
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the config.")
]
Run = Annotated[str, typer.Argument(metavar="RUN", help="A run folder, its URL, or hf:OWNER/NAME.")]
Data = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="Folders, lists or records, in place of the config's data."),
]
Step = Annotated[str, typer.Option(metavar="best|last|N", help="Which checkpoint to use.")]
Weights = Annotated[
    str | None, typer.Option(metavar="ema|raw", help="Default: the average, where one was kept.")
]
_FOREIGN = "For another framework's config"
Base = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The experiment that it overrides.", rich_help_panel=_FOREIGN
    ),
]
Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY", help="Go on without an unsupported key.", rich_help_panel=_FOREIGN),
]
AsUpstream = Annotated[
    bool,
    typer.Option("--as-upstream", help="Keep upstream's faults too.", rich_help_panel=_FOREIGN),
]
_CLASSIFIER = "For a classifier"
With = Annotated[
    list[str] | None,
    typer.Option(
        "--with", metavar="RUN", help="Another run, for an ensemble.", rich_help_panel=_CLASSIFIER
    ),
]
Temperature = Annotated[
    float | None,
    typer.Option(metavar="T", help="Divide the logits by it.", rich_help_panel=_CLASSIFIER),
]
_DETECTOR = "For a detector"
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
def show(
    config: Config,
    overrides: Overrides = None,
    base: Base = None,
    allow: Allow = None,
    as_upstream: AsUpstream = False,
) -> None:
    """Print the resolved config, as YAML that is runnable alone."""
    print(seedbed.show(config, *overrides or (), **_foreign(base, allow, as_upstream)), end="")


@app.command("import")
def import_config(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="An AXLearn, Model Garden or Trax config.", callback=_within_limits
        ),
    ],
    overrides: Overrides = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="YAML", help="Write the new config here."),
    ] = None,
    json: Json = False,
    base: Base = None,
    allow: Allow = None,
    as_upstream: AsUpstream = False,
) -> None:
    """Account for every key of another framework's config."""
    if (
        output
        and os.path.exists(output)
        and os.path.exists(file)
        and os.path.samefile(file, output)
    ):
        raise InputError(f"{output}: is the file that is being imported. Choose another -o.")
    report = seedbed.import_config(file, *overrides or (), **_foreign(base, allow, as_upstream))
    results.print_import(report, json)
    text = report.to_yaml()
    if output:
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        Path(output).write_text(text, encoding="utf-8")


@app.command()
def check(
    config: Config,
    overrides: Overrides = None,
    data: Data = None,
    lr_at: Annotated[
        str | None, typer.Option(metavar="N,N,...", help="Print the learning rate after N updates.")
    ] = None,
    json: Json = False,
    base: Base = None,
    allow: Allow = None,
    as_upstream: AsUpstream = False,
) -> None:
    """Print a config's parameters, schedule, FLOPs and memory, without training."""
    steps = [] if lr_at is None else [_step_number(n, "--lr-at N,N,...") for n in lr_at.split(",")]
    options = {"data": data, "lr_at": steps, **_foreign(base, allow, as_upstream)}
    results.print_check(seedbed.check(config, *overrides or (), **options), json)


@app.command()
def train(
    config: Config,
    overrides: Overrides = None,
    out: Annotated[
        str | None, typer.Option(metavar="RUN", help="The run folder or URL. Default: runs/CONFIG.")
    ] = None,
    data: Data = None,
    fake_data: Annotated[
        bool, typer.Option("--fake-data", help="Train on generated batches of the right shape.")
    ] = False,
    stop_at: Annotated[
        int | None, typer.Option(metavar="STEP", help="Save and stop here, keeping the schedule.")
    ] = None,
    fit: Annotated[
        bool, typer.Option("--fit", help="Choose microbatches and remat for this machine's memory.")
    ] = False,
    rescale: Annotated[
        bool,
        typer.Option("--rescale", help="Adapt the schedule to a new batch size, length or data."),
    ] = False,
    from_run: Annotated[
        str | None,
        typer.Option("--from", metavar="RUN[:STEP]", help="Start from another run's checkpoint."),
    ] = None,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Resume although the config has changed.")
    ] = False,
    processes: Annotated[
        int | None,
        typer.Option(metavar="N", help="Start N local processes, and restart them if one dies."),
    ] = None,
    base: Base = None,
    allow: Allow = None,
    as_upstream: AsUpstream = False,
) -> None:
    """Train a model, or resume the run that is in --out."""
    with progress_display() as on_step:
        run = seedbed.train(
            config,
            *overrides or (),
            out=out or Path("runs", Path(config.rpartition(":")[2]).stem),
            data=data,
            fake_data=fake_data,
            stop_at=stop_at,
            fit=fit,
            rescale=rescale,
            from_run=from_run,
            accept_changes=accept_changes,
            processes=processes,
            on_step=on_step,
            **_foreign(base, allow, as_upstream),
        )
    if not (member := membership(os.environ)) or member.process == 0:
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
    weights: Weights = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Score each checkpoint as it appears.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="How long --watch waits for one. Default: 3600."),
    ] = None,
    json: Json = False,
    ensemble: With = None,
    temperature: Temperature = None,
    calibrate: Annotated[
        bool,
        typer.Option(
            "--calibrate",
            help="Fit the temperature on the validation split first.",
            rich_help_panel=_CLASSIFIER,
        ),
    ] = False,
    ood: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER",
            help="Images from another distribution, to be told from each split's.",
            rich_help_panel=_CLASSIFIER,
        ),
    ] = None,
) -> None:
    """Score a run on its held-out splits, or on other data."""
    options = {"data": data, "split": split, **_which(step, weights)}
    if watch:
        if ensemble or calibrate or (temperature, ood) != (None, None):
            raise InputError("--watch takes none of --with, --temperature, --calibrate and --ood.")
        if options.pop("step") != "last":
            raise InputError("--watch scores every checkpoint. Leave out --step.")
        options |= {} if timeout is None else {"timeout": timeout}
        for scores in seedbed.watch(run, *overrides or (), **options):
            results.print_watched(scores, json)
    elif timeout is not None:
        raise InputError("--timeout belongs to --watch. Add that, or leave it out.")
    else:
        options |= {"ensemble": ensemble or (), "temperature": temperature}
        options |= {"calibrate": calibrate, "ood": ood}
        results.print_scores(seedbed.evaluate(run, *overrides or (), **options), json)


@app.command()
def predict(
    run: Run,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Files, or folders.")],
    step: Step = "last",
    weights: Weights = None,
    json: Json = False,
    ensemble: With = None,
    temperature: Temperature = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FOLDER",
            help="Write COCO results and pictures here.",
            rich_help_panel=_DETECTOR,
        ),
    ] = None,
    min_score: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            help="Default: 0.5 for text and pictures; JSON has all.",
            rich_help_panel=_DETECTOR,
        ),
    ] = None,
    ids_from: Annotated[
        str | None,
        typer.Option(
            metavar="JSON", help="The COCO file with the images' ids.", rich_help_panel=_DETECTOR
        ),
    ] = None,
) -> None:
    """Predict for each file."""
    options = _which(step, weights)
    options |= {"ensemble": ensemble or (), "temperature": temperature}
    reporting, failures = {"output": output, "min_score": min_score, "ids_from": ids_from}, 0
    for prediction in seedbed.load(run, **options).predict_each(files, **reporting):
        results.print_prediction(prediction, json, min_score)
        failures += "error" in prediction
    if failures:
        raise InputError(f"{failures} of the files could not be read; they are named above.")


@app.command()
def sample(
    run: Run,
    overrides: Overrides = None,
    prompt: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="How it starts: text, ids, or an image's upper half."),
    ] = None,
    count: Annotated[int, typer.Option(metavar="N", help="How many to draw.")] = 1,
    length: Annotated[
        int | None,
        typer.Option(metavar="N", help="Tokens, with the prompt's. Default: as in training."),
    ] = None,
    temperature: Annotated[
        float, typer.Option(metavar="T", help="Divides the logits. 0 takes the likeliest token.")
    ] = 1.0,
    top_k: Annotated[
        int | None, typer.Option(metavar="K", help="Draw among the K likeliest tokens.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Another gives other samples.")] = 0,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FOLDER", help="Default: RUN/samples; text is printed."
        ),
    ] = None,
    step: Step = "last",
    weights: Weights = None,
    json: Json = False,
) -> None:
    """Draw text or pictures from a sequence model."""
    options = _which(step, weights)
    options |= {"prompt": prompt, "count": count, "length": length}
    options |= {"temperature": temperature, "top_k": top_k, "seed": seed, "output": output}
    results.print_samples(seedbed.sample(run, *overrides or (), **options), json)


@app.command()
def export(
    run: Run,
    output: Annotated[str, typer.Option("--output", "-o", metavar="PATH", help="The new file.")],
    format: Annotated[str, typer.Option(metavar="safetensors")] = "safetensors",
    step: Step = "last",
    weights: Weights = None,
) -> None:
    """Write a run's weights, with its config and labels, to one file."""
    written = seedbed.export(run, output, format=format, **_which(step, weights))
    print(terminal.printable(str(written)))


def _foreign(base: str | None, allow: list[str] | None, as_upstream: bool) -> dict[str, Any]:
    return {"base": base, "allow": allow or (), "as_upstream": as_upstream}


def _which(step: str, weights: str | None) -> dict[str, Any]:
    number = step if step in ("last", "best") else _step_number(step, "--step last, best or N")
    return {"step": number, "weights": weights}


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
