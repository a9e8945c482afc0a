"""The `seedbed sweep` command, and its table of settings."""

from collections.abc import Sequence
from typing import Annotated

import typer

import seedbed
from seedbed.cli.options import (
    Allow,
    AsUpstream,
    Base,
    Config,
    Data,
    Json,
    TrustCode,
    default_folder,
    import_keywords,
)
from seedbed.cli.progress import progress_display
from seedbed.cli.tables import print_table, setting_text
from seedbed.errors import RunError
from seedbed.scores import Scores, to_json

_SEARCH = "For a search"


def sweep(
    config: Config,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=A,B,C]...",
            help="The values to try, a range as KEY=LOW..HIGH, or one value for all trials.",
        ),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The trials' folder or URL. Default: sweeps/CONFIG."),
    ] = None,
    data: Data = None,
    sort: Annotated[
        str | None,
        typer.Option(metavar="METRIC", help="The validation score to select by. Default: by task."),
    ] = None,
    json: Json = False,
    trials: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Search for N settings with Optuna.", rich_help_panel=_SEARCH
        ),
    ] = None,
    parallel: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="How many settings may train at once. Default: 4, or a Slurm array's size.",
            rich_help_panel=_SEARCH,
        ),
    ] = None,
    stop_early: Annotated[
        bool, typer.Option(help="Stop trials that are behind.", rich_help_panel=_SEARCH)
    ] = True,
    fit: Annotated[
        bool, typer.Option("--fit", help="Choose each trial's microbatches and remat.")
    ] = False,
    rescale: Annotated[
        bool, typer.Option("--rescale", help="Adapt each trial's schedule to its batch size.")
    ] = False,
    base: Base = None,
    allow: Allow = None,
    as_upstream: AsUpstream = False,
    trust_code: TrustCode = False,
) -> None:
    """Train every combination of some values, or search ranges, and rank the settings."""
    with progress_display() as on_step:
        rows = seedbed.sweep(
            config,
            *overrides or (),
            out=out or default_folder("sweeps", config),
            data=data,
            trials=trials,
            sort=sort,
            parallel=parallel,
            stop_early=stop_early,
            fit=fit,
            rescale=rescale,
            trust_code=trust_code,
            on_step=on_step,
            **import_keywords(base, allow, as_upstream),
        )
    if json:
        print(*map(to_json, rows), sep="\n")
    else:
        print_settings(rows)
    states = [row["state"] for row in rows]
    if "failed" in states:
        raise RunError(
            f"{states.count('failed')} of the {len(rows)} settings failed, for the reasons above. "
            "The same command tries them again."
        )
    if set(states) == {"diverged"}:
        raise RunError("Every setting has diverged. Try a lower schedule.learning_rate.")


def print_settings(rows: Sequence[Scores]) -> None:
    """Prints each setting with the mean and the standard deviation of its score."""
    keys = list(rows[0]["settings"])
    lines = [
        (
            *(setting_text(row["settings"].get(key), longest=None) for key in keys),
            *(row[name] for name in ("mean", "std", "count", "state")),
            next(iter(row["runs"]), None),
        )
        for row in rows
    ]
    print_table([(*keys, rows[0]["metric"], "std", "runs", "state", "first run"), *lines])
