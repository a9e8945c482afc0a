"""The commands that take a run."""

from typing import Annotated, Any

import typer

import seedbed
from seedbed.cli import results, terminal
from seedbed.cli.options import (
    CLASSIFIER,
    DETECTOR,
    Coverage,
    Data,
    Json,
    Overrides,
    Run,
    Step,
    Temperature,
    TrustCode,
    Weights,
    With,
    checkpoint_keywords,
    overrides_and_files,
)
from seedbed.cli.predictions import PredictionPrinter
from seedbed.errors import InputError

_GRAPH = "For ONNX and StableHLO"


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
            rich_help_panel=CLASSIFIER,
        ),
    ] = False,
    coverage: Coverage = None,
    ood: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="Images from another distribution, for out-of-distribution scores. Repeatable.",
            rich_help_panel=CLASSIFIER,
        ),
    ] = None,
    soft_labels: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Several people's labels for a split, such as CIFAR-10H or ImageNet ReaL.",
            rich_help_panel=CLASSIFIER,
        ),
    ] = None,
    corrupted: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER",
            help="A set like CIFAR-10-C or ImageNet-C, to score by severity.",
            rich_help_panel=CLASSIFIER,
        ),
    ] = None,
    few_shot: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="A data set to learn from the embeddings of a few examples. Repeatable.",
            rich_help_panel=CLASSIFIER,
        ),
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Score a run on its held-out splits, or on other data."""
    options = {
        "data": data,
        "split": split,
        "trust_code": trust_code,
        **checkpoint_keywords(step, weights),
    }
    sets = {"ood": ood, "soft_labels": soft_labels, "corrupted": corrupted, "few_shot": few_shot}
    if watch:
        if ensemble or calibrate or (temperature, coverage) != (None, None):
            raise InputError(
                "--watch takes none of --with, --temperature, --calibrate and --coverage."
            )
        if name := next((name for name, value in sets.items() if value), None):
            flag = name.replace("_", "-")
            raise InputError(f"--watch does not take --{flag}. Set eval.{name} in its place.")
        if options.pop("step") != "last":
            raise InputError("--watch scores every checkpoint. Leave out --step.")
        if timeout is not None:
            options["timeout"] = timeout
        for scores in seedbed.watch(run, *overrides or (), **options):
            results.print_watched(scores, json)
    elif timeout is not None:
        raise InputError("--timeout belongs to --watch. Add that, or leave it out.")
    else:
        options |= {"ensemble": ensemble or (), "temperature": temperature}
        options |= {"calibrate": calibrate, "coverage": coverage, **sets}
        results.print_scores(seedbed.evaluate(run, *overrides or (), **options), json)


def predict(
    run: Run,
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[KEY=VALUE]... FILE...", help="Changes to the config, and files or folders."
        ),
    ],
    step: Step = "last",
    weights: Weights = None,
    json: Json = False,
    ensemble: With = None,
    temperature: Temperature = None,
    coverage: Coverage = None,
    data: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="Fit --coverage on this, in place of the run's validation split.",
            rich_help_panel=CLASSIFIER,
        ),
    ] = None,
    embeddings: Annotated[
        bool,
        typer.Option(
            "--embeddings", help="Add each file's pooled features.", rich_help_panel=CLASSIFIER
        ),
    ] = False,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A .csv or .parquet file. For a detector, also a folder for COCO results and "
            "drawn copies, or an .mp4 file for the copy of one video.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy a table's column into -o. Repeatable."),
    ] = None,
    min_score: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            help="Default: 0.5 for text and pictures; JSON has all.",
            rich_help_panel=DETECTOR,
        ),
    ] = None,
    ids_from: Annotated[
        str | None,
        typer.Option(
            metavar="JSON", help="The COCO file with the images' ids.", rich_help_panel=DETECTOR
        ),
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Predict for each file."""
    from seedbed.api.runs import ready_to_predict  # JAX would slow --help.

    overrides, files = overrides_and_files(arguments)
    if not files:
        raise InputError(
            f"Name a file or a folder to predict for. {overrides[-1]} is none, so it is taken for "
            "an override."
        )
    opened = seedbed.load(
        run,
        *overrides,
        ensemble=ensemble or (),
        temperature=temperature,
        trust_code=trust_code,
        **checkpoint_keywords(step, weights),
    )
    predictions = ready_to_predict(opened, overrides, coverage, data).predict_each(
        files,
        output=output,
        min_score=min_score,
        ids_from=ids_from,
        embeddings=embeddings,
        keep=keep or (),
    )
    failures = 0
    with PredictionPrinter(opened.predictor.task, json, min_score) as printer:
        for prediction in predictions:
            printer.add(prediction)
            if "error" in prediction:
                failures += 1
    if failures:
        raise InputError(f"{failures} of the files could not be read; they are named above.")


def sample(
    run: Run,
    overrides: Overrides = None,
    prompt: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="The start of each sample: text, ids, or an image whose upper half is kept.",
        ),
    ] = None,
    count: Annotated[int, typer.Option(metavar="N", help="How many to draw.")] = 1,
    length: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Total number of tokens, including the prompt. Default: as in training.",
        ),
    ] = None,
    temperature: Annotated[
        float, typer.Option(metavar="T", help="Divides the logits. 0 takes the likeliest token.")
    ] = 1.0,
    top_k: Annotated[
        int | None, typer.Option(metavar="K", help="Draw among the K likeliest tokens.")
    ] = None,
    top_p: Annotated[
        float | None,
        typer.Option(metavar="P", help="Draw among the likeliest tokens that add up to P."),
    ] = None,
    stop: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="End a sample once it has drawn this text or token id."),
    ] = None,
    ignore_end: Annotated[
        bool, typer.Option("--ignore-end", help="Go on after the model's end token.")
    ] = False,
    seed: Annotated[
        int, typer.Option(metavar="N", help="The random seed. Another seed gives other samples.")
    ] = 0,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FOLDER", help="Default: RUN/samples; text is printed."
        ),
    ] = None,
    step: Step = "last",
    weights: Weights = None,
    json: Json = False,
    trust_code: TrustCode = False,
) -> None:
    """Draw text or pictures from a sequence model."""
    printer = results.SamplePrinter(json)
    samples = seedbed.sample(
        run,
        *overrides or (),
        prompt=prompt,
        count=count,
        length=length,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        stop=stop,
        ignore_end=ignore_end,
        seed=seed,
        on_text=printer.stream if not json and output is None else None,
        output=output,
        trust_code=trust_code,
        **checkpoint_keywords(step, weights),
    )
    printer.finish(samples)


def export(
    run: Run,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PATH", help="The new file, or hf's folder.")
    ],
    overrides: Overrides = None,
    format: Annotated[
        str | None,
        typer.Option(
            metavar="safetensors|stablehlo|onnx|hf",
            help="Default: what PATH ends in.",
        ),
    ] = None,
    step: Step = "last",
    weights: Weights = None,
    ensemble: With = None,
    temperature: Temperature = None,
    data: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="Check and calibrate on this, in place of the run's data.",
        ),
    ] = None,
    channels_first: Annotated[
        bool,
        typer.Option(
            "--channels-first", help="Take images as (3, height, width).", rich_help_panel=_GRAPH
        ),
    ] = False,
    no_nms: Annotated[
        bool,
        typer.Option(
            "--no-nms", help="Leave out a detector's suppression.", rich_help_panel=_GRAPH
        ),
    ] = False,
    precision: Annotated[
        str,
        typer.Option(
            metavar="float32|float16|int8", help="What ONNX computes in.", rich_help_panel=_GRAPH
        ),
    ] = "float32",
    trust_code: TrustCode = False,
) -> None:
    """Write a run's model for other programs, with its labels and preprocessing."""
    options: dict[str, Any] = {"precision": precision, **checkpoint_keywords(step, weights)}
    written = seedbed.export(
        run,
        output,
        *overrides or (),
        format=format,
        ensemble=ensemble or (),
        temperature=temperature,
        data=data,
        channels_first=channels_first,
        nms=not no_nms,
        trust_code=trust_code,
        **options,
    )
    print(terminal.printable(str(written)))
