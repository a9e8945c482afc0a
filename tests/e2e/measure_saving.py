"""One of two hosts that initialise, save or restore a large state, and print how their memory grew.

python measure_saving.py FOLDER save|restore
"""

import hashlib
import json
import sys
import threading

import jax
import psutil

from seedbed import chunked
from seedbed.checkpoints import Checkpoint, open_store
from seedbed.checkpoints.pieces import own_parts
from seedbed.checkpoints.saver import BackgroundSaver
from seedbed.checkpoints.state import arrays_to_save
from seedbed.devices.hosts import join
from seedbed.devices.mesh import Layout
from seedbed.resolve.experiment import load_config
from seedbed.storage import locate
from seedbed.training.step import TrainStep

SETTINGS = (
    *("task.numeric_inputs=2", "task.table_rows=[1200001]", "task.bins=0", "ema.decay=0.9"),
    *("task.embedding_width=32", "task.bottom_mlp=[32]", f"task.top_mlp={[1024] * 16 + [1]}"),
    *("embeddings.optimizer=adagrad", "train.steps=1", "mesh.fully_sharded=true"),
)


def peak_growth(function):
    """Returns the function's result, and the most by which the resident memory rose meanwhile."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample():
        while not done.wait(0.002):
            samples.append(process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    result = jax.block_until_ready(function())
    done.set()
    return result, max(*samples, process.memory_info().rss) - samples[0]


def main(folder, action):
    chunked.CHUNK_BYTES = 2**23  # So that a state that a test can afford has many parts.
    hosts, store = join(), open_store(locate(folder))
    experiment = load_config("quick_dlrm", SETTINGS)
    train_step = TrainStep(experiment, Layout(experiment.mesh, hosts))
    growth = {}

    def to_save():
        return arrays_to_save(state, train_step.layout, train_step.tables)

    def save():
        saver = BackgroundSaver(store, hosts)
        saver.save(Checkpoint(1, to_save(), {}))
        saver.finish()

    def restore():
        return train_step.restored_state(store.open_newest(hosts).arrays)

    if action == "save":
        state, growth["initialising"] = peak_growth(lambda: train_step.initial_state(0))
        _, growth["saving"] = peak_growth(save)
    else:
        state, growth["restoring"] = peak_growth(restore)
    digest = hashlib.sha256()
    for piece in (x for part in own_parts(to_save(), hosts) for x in part.pieces):
        digest.update(piece.values.tobytes())
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(state))
    print(json.dumps({"state": size, "growth": growth, "digest": digest.hexdigest()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
