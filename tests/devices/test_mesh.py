import pytest
from support import TINY, visible_devices

import seedbed
from seedbed.checkpoints.state import named_arrays
from seedbed.devices.mesh import Layout
from seedbed.errors import ConfigError
from seedbed.resolve.experiment import load_config
from seedbed.training.step import TrainStep

KERNEL = "backbone/stage1/block0/conv1/kernel"


@pytest.mark.smoke
def test_each_device_holds_its_share_of_weights_slots_and_averages():
    cases = [
        ([], [3, 3, 16, 32], [32, 3]),
        (["mesh.fully_sharded=true"], [3, 3, 16, 8], [8, 3]),
        (["mesh.model=2"], [3, 3, 16, 16], [32, 3]),
        (["mesh={model: 2, fully_sharded: true}"], [3, 3, 8, 16], [16, 3]),
        (["mesh={model: 4, rules: [{pattern: head/k.*, dimension: 0}]}"], [3, 3, 16, 32], [8, 3]),
    ]
    for overrides, kernel, head in cases:
        experiment = load_config("digits", ["task.num_classes=3", "ema.decay=0.9", *overrides])
        with visible_devices(4):
            state = TrainStep(experiment, Layout(experiment.mesh)).initial_state(0)
        arrays = named_arrays(state)
        shards = {name: list(x.addressable_shards[0].data.shape) for name, x in arrays.items()}
        for part in ("params", "optimizer/trace", "ema"):
            assert (shards[f"{part}/{KERNEL}"], shards[f"{part}/head/kernel"]) == (kernel, head)


def test_a_mesh_that_this_machine_lacks_is_pointed_out(caplog):
    seedbed.check("digits", *TINY, "mesh={model: 8, fully_sharded: true, rules: [{pattern: x}]}")
    for warning in ("acts as 1", "fully_sharded has no effect", "mesh.rules.0 has no effect"):
        assert warning in caplog.text
    with pytest.raises(ConfigError, match=r"head/bias, whose shape \(10,\) has no dimension 1"):
        seedbed.check("digits", *TINY, "mesh={model: 2, rules: [{pattern: head.*, dimension: 1}]}")
