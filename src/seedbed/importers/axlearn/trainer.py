"""Reads the trainer's top-level keys: length, precision, checkpoints and logging."""

from seedbed.importers.axlearn.sections import expect, items
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import EXACT_RESUME, LABEL

PRECISIONS = {None: "float32"} | {
    f"jax.numpy.{name}": name for name in ("float32", "bfloat16", "float16")
}

_INERT_KEYS = {
    LABEL: "name dir vlog",
    "It only affects how state is stored.": "prune_empty_state_updates checkpointer.storage "
    "checkpointer.gc_loop_interval_seconds checkpointer.summary_writer checkpointer.klass "
    "checkpointer.cls",
    EXACT_RESUME: "save_input_iterator",
    "It only affects how summaries are written.": "summary_writer.klass summary_writer.cls "
    "summary_writer.max_queue summary_writer.dir log_every_n_steps",
    "It only detects a job that hangs.": "watchdog_timeout_seconds "
    "crash_on_hang_timeout_seconds device_monitor recorder",
    "It only affects compilation.": "cache_compiled_train_step xsc_check_policy",
}


def read_trainer(root: Section) -> None:
    """Translates the training length, precision, logging, checkpointing and profiling."""
    expect(root, "SpmdTrainer")
    root.inert_by_table(_INERT_KEYS)
    root.copy("max_step", "train.steps", int)
    precision = root.copy_choice("train_dtype", "train.precision", PRECISIONS)
    if precision == "float16":
        root.put("train.loss_scale", None)
    root["summary_writer"].copy("write_every_n_steps", "log.every", int, 1)

    checkpointer = root["checkpointer"]
    checkpointer.put(
        "checkpoint.every", read_interval(checkpointer["save_policy"], "checkpoint.every")
    )
    checkpointer.copy("keep_last_n", "checkpoint.keep_last", int, 1)
    checkpointer.copy("keep_every_n_steps", "checkpoint.keep_every", int | None)

    steps = [root.map(name, "profile.steps", int) for name in items(root, "start_trace_steps")]
    if steps:
        names = items(root, "start_trace_process_indices")
        processes = [root.map(name, "profile.processes", int) for name in names]
        root.put(
            "profile", {"steps": [max(step, 1) for step in steps], "processes": processes or [0]}
        )
    else:
        root.inert("No step is traced.", "start_trace_process_indices")


def read_interval(policy: Section, target: str) -> int:
    """Returns the number of steps between the checkpoints or evaluations of a policy."""
    expect(policy, "every_n_steps_policy", "every_n_steps_and_last_policy")
    interval: int = policy.map("n", target, int, 1)
    policy.inert("Seedbed always saves and evaluates at the last step.", "max_step")
    if policy.get("min_step", int, 1) <= interval:
        policy.inert("It has no effect, because it falls within the first interval.", "min_step")
    else:
        policy.changed(
            "min_step", "Seedbed has no minimum step, and starts after the first interval."
        )
    return interval
