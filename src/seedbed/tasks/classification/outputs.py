"""What a classifier's forward pass gives when it knows more than its logits."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Float


class Outputs(NamedTuple):
    """The result of a Gaussian-process head, a BatchEnsemble or Monte Carlo dropout."""

    logits: Float[Array, "batch classes"]
    """The logits of the mean probabilities."""
    members: Float[Array, "members batch classes"] | None = None
    """In training, the logits of each member, whose losses are averaged."""
    measures: dict[str, Float[Array, " batch"]] = {}
    """In evaluation, the measures of uncertainty that join the predictions."""


def as_outputs(outputs: Outputs | Array) -> Outputs:
    """Wraps the bare logits that a plain classifier gives."""
    return outputs if isinstance(outputs, Outputs) else Outputs(outputs)
