"""Warns of settings that are valid, but will not do what they seem to."""

import logging
from collections.abc import Iterator, Sequence

from seedbed.config import Clock
from seedbed.config.inspection import inert_settings
from seedbed.config.pattern import PathRule, unused_rules
from seedbed.experiment.config import Experiment
from seedbed.training.step import TrainStep

logger = logging.getLogger(__name__)


def warn_of_idle_settings(
    experiment: Experiment, train_step: TrainStep, clock: Clock | None
) -> None:
    """Logs a warning for each setting that has no effect on this model, mesh or run length."""
    findings = [*inert_settings(experiment), *_step_warnings(experiment, train_step)]
    findings += _device_warnings(experiment, train_step)
    if clock:
        findings += _length_warnings(experiment, clock)
    for sentence in findings:
        logger.warning("%s", sentence)


def _step_warnings(experiment: Experiment, train_step: TrainStep) -> Iterator[str]:
    optimizer = experiment.optimizer
    blueprint = train_step.blueprint
    for name, reason in optimizer.inert_under(experiment.schedule).items():
        yield f"optimizer.{name} has no effect: {reason}."
    late = optimizer.decay_after_update
    rule_lists: dict[str, Sequence[PathRule]] = {
        "optimizer.decay_scales": optimizer.decay_scales,
        "optimizer.decay_after_update.rules": late.rules if late else (),
        "optimizer.rate_scales": optimizer.rate_scales,
        "optimizer.frozen": optimizer.frozen_rules[: len(optimizer.frozen)],
        "mesh.rules": experiment.mesh.rules if experiment.mesh.model > 1 else (),
    }
    for name in ("unadapted", "kernel_l2_exempt"):
        patterns = getattr(optimizer, name, ())
        rule_lists[f"optimizer.{name}"] = [PathRule(pattern=pattern) for pattern in patterns]
    optimized_paths = train_step.trained_shapes.keys() - set(train_step.sparse)
    other_paths = {
        "optimizer.frozen": blueprint.param_shapes | blueprint.buffer_shapes,
        "mesh.rules": blueprint.param_shapes.keys() - train_step.tables.keys(),
    }
    caveats = ""
    if optimizer.frozen:
        caveats += ", not counting frozen ones"
    if train_step.sparse:
        caveats += ", not counting tables, to which it does not apply"
    for key, rules in rule_lists.items():
        for index in unused_rules(rules, other_paths.get(key, optimized_paths)):
            yield (
                f"{key}.{index} has no effect: {rules[index].pattern} is not the first pattern to "
                f"match any parameter's whole path{caveats}. `seedbed check` lists the paths."
            )
    if experiment.embeddings and not train_step.sparse:
        yield "embeddings has no effect: the model trains no embedding table."
    if experiment.train.precision == "float16" and experiment.train.loss_scale is None:
        yield "float16 without loss scaling loses small gradients. Set train.loss_scale=dynamic."
    if experiment.train.remat and not train_step.blueprint.has_segments:
        yield "train.remat has no effect: no part of the model is a seedbed.nn.Segment."


def _device_warnings(experiment: Experiment, train_step: TrainStep) -> Iterator[str]:
    layout = train_step.layout
    if layout.model != experiment.mesh.model:
        yield (
            f"mesh.model is {experiment.mesh.model}, which does not divide this run's "
            f"{len(layout.devices)} device(s), so it acts as {layout.model}."
        )
    if experiment.mesh.fully_sharded and layout.data == 1:
        yield "mesh.fully_sharded has no effect: the data axis has one device."
    rows = experiment.train.batch_size // experiment.train.microbatches
    if rows % layout.data:
        yield (
            f"{layout.data} devices cannot share passes of {rows} examples evenly, so some are "
            "idle."
        )
    if absent := [n for n in experiment.profile.processes if n >= layout.hosts.count]:
        yield f"profile.processes: there is no process {absent[0]}, so it traces nothing."


def _length_warnings(experiment: Experiment, clock: Clock) -> Iterator[str]:
    experiment.schedule.rate(0, clock)  # Refuses a schedule that does not fit this clock.
    kept = {f"checkpoint.keep_steps.{n}": x for n, x in enumerate(experiment.checkpoint.keep_steps)}
    missed = [name for name, x in kept.items() if clock.steps(x) > clock.total_steps]
    stated = {}
    if missed:
        more = f" or {len(missed) - 1} more of them" if len(missed) > 1 else ""
        stated[f"{missed[0]}{more}"] = kept[missed[0]]
    stated |= {
        **{f"profile.steps.{n}": step for n, step in enumerate(experiment.profile.steps)},
        "recovery.bound_from": experiment.recovery.bound_from,
        "ema.start": experiment.ema.start if experiment.ema else 0,
        "the end of ema.mean_until": experiment.ema.mean_until if experiment.ema else 0,
    }
    milestones = experiment.schedule.milestones(clock)
    if experiment.embeddings and experiment.embeddings.schedule:
        schedule = experiment.embeddings.schedule
        schedule.rate(0, clock)
        for name, step in schedule.milestones(clock).items():
            milestones[f"{name} for embeddings"] = step
    milestones |= {name: clock.steps(duration) for name, duration in stated.items()}
    end = clock.total_steps
    for name, step in milestones.items():
        if step > end:
            yield f"The run ends at step {end}, and never reaches {name} (step {step})."
