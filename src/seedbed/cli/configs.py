"""The commands that take a config."""

from typing import Annotated

import typer

import seedbed
from seedbed.cli import results
from seedbed.cli.check import print_check
from seedbed.cli.options import (
    Allow,
    AsUpstream,
    Base,
    Config,
    Data,
    Json,
    Overrides,
    TrustCode,
    default_folder,
    import_keywords,
    step_number,
    within_limits,
)
from seedbed.cli.progress import progress_display
from seedbed.cli.terminal import printable


def list_recipes() -> None:
    """List the recipes."""
    results.print_recipes(seedbed.list_recipes())


def show(
    config: Config,
    overrides: Overrides = None,
    base: Base = None,
    allow: Allow = None,
    as_upstream: AsUpstream = False,
    trust_code: TrustCode = False,
) -> None:
    """Print the resolved config, as YAML that is runnable alone."""
    options = import_keywords(base, allow, as_upstream)
    print(seedbed.show(config, *overrides or (), trust_code=trust_code, **options), end="")


def import_config(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A config of AXLearn, Model Garden, Trax or Uncertainty Baselines.",
            callback=within_limits,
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
    report = seedbed.import_config(
        file, *overrides or (), **import_keywords(base, allow, as_upstream)
    )
    flags = [f"--allow={key}" for key in allow or ()]
    if base:
        flags.append(f"--base={base}")
    if as_upstream:
        flags.append("--as-upstream")
    results.print_import(report, json, [file, *flags, *(overrides or ())])
    text = report.to_yaml()
    if output:
        from seedbed.cli.config_file import write_config  # The storage layer would slow --help.

        write_config(output, text)


def check(
    config: Config,
    overrides: Overrides = None,
    data: Data = None,
    lr_at: Annotated[
        str | None, typer.Option(metavar="N,N,...", help="Print the learning rate after N updates.")
    ] = None,
    on: Annotated[
        str | None,
        typer.Option(metavar="CHIP:N", help="Compile for GPUs that are not here, such as h100:64."),
    ] = None,
    json: Json = False,
    base: Base = None,
    allow: Allow = None,
    as_upstream: AsUpstream = False,
    trust_code: TrustCode = False,
) -> None:
    """Print a config's parameters, schedule, FLOPs and memory, without training."""
    steps = [] if lr_at is None else [step_number(n, "--lr-at N,N,...") for n in lr_at.split(",")]
    options = import_keywords(base, allow, as_upstream)
    report = seedbed.check(
        config, *overrides or (), data=data, lr_at=steps, on=on, trust_code=trust_code, **options
    )
    print_check(report, json)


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
        bool,
        typer.Option("--accept-changes", help="Resume with a changed config, data or code."),
    ] = False,
    processes: Annotated[
        int | None,
        typer.Option(metavar="N", help="Start N local processes, and restart them if one dies."),
    ] = None,
    eager: Annotated[
        bool, typer.Option("--eager", help="Run without jit, so that print and breakpoints work.")
    ] = False,
    base: Base = None,
    allow: Allow = None,
    as_upstream: AsUpstream = False,
    trust_code: TrustCode = False,
) -> None:
    """Train a model, or resume the run that is in --out."""
    # At the top of the file, these would slow every command.
    import jax

    from seedbed.api.training import TrainRequest, train_without_loading
    from seedbed.importers.translate import ImportOptions

    request = TrainRequest(
        overrides=overrides or (),
        out=out or default_folder("runs", config),
        data=data,
        fake_data=fake_data,
        stop_at=stop_at,
        fit=fit,
        rescale=rescale,
        from_run=from_run,
        accept_changes=accept_changes,
        trust_code=trust_code,
    )
    options = ImportOptions(base, allow or (), as_upstream)
    # A bar would draw over a debugger's prompt.
    with progress_display(as_lines=eager) as on_step:
        run = train_without_loading(config, request, options, processes, eager, on_step)
    if jax.process_index() == 0:
        results.print_outcome(run)


def convert(
    config: Config,
    checkpoint: Annotated[
        str,
        typer.Argument(
            metavar="CHECKPOINT", help="The other framework's checkpoint, or its model folder."
        ),
    ],
    out: Annotated[str, typer.Option(metavar="RUN", help="The new run's folder or URL.")],
    overrides: Overrides = None,
    data: Data = None,
    base: Base = None,
    allow: Allow = None,
    as_upstream: AsUpstream = False,
    trust_code: TrustCode = False,
) -> None:
    """Make a run of another framework's checkpoint, to score, export or train further."""
    # At the top of the file, these would slow every command.
    from seedbed.api.converting import convert_without_loading
    from seedbed.importers.translate import ImportOptions

    options = ImportOptions(base, allow or (), as_upstream)
    conversion = convert_without_loading(
        config, checkpoint, overrides or (), out, data, options, trust_code
    )
    print(printable(conversion.summary(out)))
