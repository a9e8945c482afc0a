"""Replays a run's failed step, and finds the operation and the examples at fault."""

import dataclasses
import logging

import jax
import jax.numpy as jnp

from seedbed.checkpoints.state import arrays_to_save, named_arrays
from seedbed.debugging.diagnosis import Diagnosis, Phase
from seedbed.debugging.examples import find_culprits
from seedbed.debugging.interpreter import Interpreter, Origin, Tracked, earliest_origin
from seedbed.debugging.replay import Replay
from seedbed.debugging.sites import Scope, trace_with_layers
from seedbed.devices.mesh import Layout, MeshConfig
from seedbed.inference.evaluation import network_for
from seedbed.nn import Arrays
from seedbed.training.dispatch import typed_inputs
from seedbed.training.step import TrainStep

logger = logging.getLogger(__name__)

_IN_THE_BATCH = "batch/"


def diagnose(replay: Replay) -> Diagnosis:
    """Explains why the step of `replay` fails."""
    finding = replay.fault_with(replay.batch)
    if finding is None:
        return Diagnosis(replay.step, None)
    culprits = find_culprits(
        replay.batch, replay.other_batches(), lambda batch: bool(replay.fault_with(batch))
    )
    diagnosis = Diagnosis(
        replay.step,
        finding,
        examples=tuple(replay.places(culprits.rows)) if culprits else (),
        examples_are_all=bool(culprits and culprits.are_all),
        fails_on_any_batch=culprits is None,
        largest_weight=_largest(replay.state.params),
    )
    logger.info("Running step %d one operation at a time.", replay.step)
    found = _first_origin(replay)
    if found is None:
        return diagnosis
    phase, origin = found
    if origin.argument:
        phase = "data" if origin.argument.startswith(_IN_THE_BATCH) else "weights"
    return dataclasses.replace(
        diagnosis,
        phase=phase,
        argument=origin.argument and origin.argument.removeprefix(_IN_THE_BATCH),
        layer=origin.site.layer,
        line=origin.site.user_line,
        seedbed_line=origin.site.seedbed_line,
        operation=origin.operation,
        inputs=origin.inputs,
        output=origin.output,
    )


def _first_origin(replay: Replay) -> tuple[Phase, Origin] | None:
    """Interprets the step on one device, and returns the origin of its first bad result."""
    compiled = replay.job.train_step
    experiment = replay.job.experiment
    # A rematerialised layer runs as a copy of itself, whose path would be unknown.
    experiment = experiment.replace(train=experiment.train.replace(remat=False))
    layout = Layout(MeshConfig(), limit=1)
    train_step = TrainStep(experiment, layout, network_for(experiment, layout, compiled.task))
    state = replay.state
    if len(compiled.layout.devices) > 1:
        state = train_step.restored_state(arrays_to_save(state, compiled.layout, compiled.tables))

    batch = {name: jnp.asarray(x) for name, x in sorted(replay.batch.items())}
    rest = (replay.key, typed_inputs(replay.inputs))
    step = experiment.train.numerics.with_precision(train_step.step)
    jaxpr, shapes = trace_with_layers(train_step.blueprint, step, state, batch, *rest)
    arguments = [Tracked.argument(name, x) for name, x in named_arrays(state).items()]
    arguments += [Tracked.argument(_IN_THE_BATCH + name, x) for name, x in batch.items()]
    arguments += [Tracked(x) for x in jax.tree.leaves(rest)]

    structure = jax.tree.structure(shapes)
    outputs = Interpreter().run(jaxpr, arguments, Scope())
    # Positions stand in for the outputs, which JAX would take apart as trees of their own.
    new_state, metrics = jax.tree.unflatten(structure, range(len(outputs)))
    results: dict[Phase, object] = {
        "forward": metrics.terms,
        "gradient": metrics.gradient_squares,
        "update": new_state,
    }
    for phase, positions in results.items():
        if origin := earliest_origin(outputs[index] for index in jax.tree.leaves(positions)):
            return phase, origin
    return None


def _largest(params: Arrays) -> tuple[str, float] | None:
    sizes = jax.jit(lambda arrays: {path: jnp.abs(x).max(initial=0) for path, x in arrays.items()})
    pairs = [(path, float(size)) for path, size in sizes(params).items()]
    return max(pairs, key=lambda pair: pair[1], default=None)
