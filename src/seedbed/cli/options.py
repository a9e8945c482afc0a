"""The arguments and flags that several commands share."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import seedbed
from seedbed.errors import InputError


def within_limits(config: str) -> str:
    """Refuses an oversized file before JAX takes its seconds to load."""
    if os.path.isfile(config) and config not in seedbed.list_recipes():
        from seedbed.config.yaml_io import refuse_past_limits  # pydantic would slow --help.

        refuse_past_limits(Path(config))
    return config


Config = Annotated[
    str,
    typer.Argument(
        metavar="CONFIG",
        help="A recipe's name, a config file or module:function.",
        callback=within_limits,
    ),
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the config.")
]
Run = Annotated[
    str,
    typer.Argument(
        metavar="RUN", help="A run folder, its URL, a safetensors export, or hf:OWNER/NAME."
    ),
]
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
        metavar="NAME",
        help="The experiment that it overrides, or the method that it trains.",
        rich_help_panel=_FOREIGN,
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
CLASSIFIER = "For a classifier"
With = Annotated[
    list[str] | None,
    typer.Option(
        "--with", metavar="RUN", help="Another run, for an ensemble.", rich_help_panel=CLASSIFIER
    ),
]
Temperature = Annotated[
    float | None,
    typer.Option(metavar="T", help="Divide the logits by it.", rich_help_panel=CLASSIFIER),
]
Coverage = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE",
        help="Give sets of labels that hold the true one this often. Fitted on validation.",
        rich_help_panel=CLASSIFIER,
    ),
]
TrustCode = Annotated[
    bool,
    typer.Option(
        "--trust-code", help="Import the modules that someone else's run or export names."
    ),
]
DETECTOR = "For a detector"
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]


def import_keywords(base: str | None, allow: list[str] | None, as_upstream: bool) -> dict[str, Any]:
    """Returns the keywords that say how to import another framework's config."""
    return {"base": base, "allow": allow or (), "as_upstream": as_upstream}


def checkpoint_step(step: str) -> Any:
    """Parses `--step`, which is last, best or a number."""
    return step if step in ("last", "best") else step_number(step, "--step last, best or N")


def checkpoint_keywords(step: str, weights: str | None) -> dict[str, Any]:
    """Returns the keywords that choose a checkpoint and its weights."""
    return {"step": checkpoint_step(step), "weights": weights}


def default_folder(parent: str, config: str) -> str:
    """Returns the default of `--out`, which is named after the recipe, file or function."""
    return os.path.join(parent, Path(config.rpartition(":")[2]).stem)


def overrides_and_files(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Tells `key=value` arguments from paths. Whatever exists is a path, as `year=2024/` may be."""
    overrides: list[str] = []
    files: list[str] = []
    for argument in arguments:
        is_override = re.match(r"[A-Za-z_][\w.\[\]-]*=", argument) and not os.path.lexists(argument)
        if is_override:
            overrides.append(argument)
        else:
            files.append(argument)
    return overrides, files


def step_number(text: str, form: str) -> int:
    """Parses a step. `form` shows the user what to write if it is not one."""
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
        raise InputError(f"{text!r} is not a step number. Write {form}")
    return int(text)
