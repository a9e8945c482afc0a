"""The `debug` command."""

from typing import Annotated

import typer

import seedbed
from seedbed.cli.options import Data, Json, Overrides, TrustCode
from seedbed.cli.terminal import printable
from seedbed.scores import to_json


def debug(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The folder of a run that diverged.")],
    overrides: Overrides = None,
    data: Data = None,
    json: Json = False,
    trust_code: TrustCode = False,
) -> None:
    """Replay the step at which a run diverged, and name the line and the examples at fault."""
    diagnosis = seedbed.debug(run, *overrides or (), data=data, trust_code=trust_code)
    print(to_json(diagnosis.to_json()) if json else printable(str(diagnosis)))
