"""Checkpoints that Model Garden's trainer wrote, converted into runs. See garden_writer.py."""

import re

import numpy as np
import pytest
from parity.converted_runs import assert_as_upstream
from parity.packed_checkpoints import unpack
from support import TESTS

import seedbed
from seedbed.checkpoints.state import weights_in
from seedbed.errors import InputError
from seedbed.experiment.folder import RunFolder
from seedbed.pretrained.formats.tensor_bundle import TensorBundle
from seedbed.training.initial import initial_weights

FOLDER = TESTS / "parity/reference/garden_checkpoints"
QUICK = ("resnet", "retinanet", "yolo_tiny", "dlrm", "dcn", "vit_adamw", "vit_new_adam")
CASES = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
    for name in sorted(file.name.removesuffix(".json.xz") for file in FOLDER.iterdir())
]


def converted(name, folder, *overrides):
    """The run, and what upstream computed from the checkpoint."""
    case = unpack(FOLDER / f"{name}.json.xz", folder / "model")
    overrides = [*case["overrides"], *overrides]
    if "batch" in case:  # A ranker needs a sample of its table.
        columns = (case["batch"][key] for key in ("label", "numbers", "codes"))
        rows = [[label, *numbers, *codes] for label, numbers, codes in zip(*columns, strict=True)]
        (table := folder / "day_0.tsv").write_text(
            "".join("\t".join(map(str, row)) + "\n" for row in rows)
        )
        overrides += ["task.columns.prepared=true", f"task.train_data.input_path={table}"]
    config = folder / "model/params.yaml"
    run = seedbed.convert(config, folder / "model", *overrides, out=folder / "run")
    return run, case


@pytest.mark.parametrize("name", CASES)
def test_a_checkpoint_gives_upstreams_outputs_and_next_steps(name, tmp_path):
    run, case = converted(name, tmp_path)
    folder = RunFolder(run.path)
    assert not re.search(
        "optimizer|average|scale\\b", " ".join(folder.read_conversion().not_carried)
    )
    assert_as_upstream(run, case)


def test_tables_of_the_same_total_size_in_another_order_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"another model.*embeddings is missing"):
        converted("dlrm", tmp_path, "task.model.vocab_sizes=[5,3,4,3,6,3,4,5,3,4,3,5]")


def test_a_dynamic_loss_scale_goes_on(tmp_path):
    run, _ = converted("vit_loss_scale", tmp_path)
    arrays = RunFolder(run.path).checkpoints.newest().arrays
    assert (arrays["loss_scale/scale"], arrays["loss_scale/good_steps"]) == (32768, 2)


@pytest.mark.parametrize("prefix", ["best_ckpt-1", "average_weights-2"])
def test_the_weights_and_averages_of_an_evaluations_checkpoint_change_back(prefix, tmp_path):
    run, _ = converted("vit_adamw", tmp_path)
    for file in (tmp_path / "model").glob("ckpt-2.*"):
        file.rename(file.with_stem(prefix))
    config = run.path / "config.yaml"
    swapped = seedbed.convert(config, tmp_path / "model", out=tmp_path / "swapped")
    usual, found = (RunFolder(x.path).checkpoints.newest().arrays for x in (run, swapped))
    assert (usual["params/head/bias"] != usual["ema/head/bias"]).all()
    np.testing.assert_array_equal(found["params/head/bias"], usual["ema/head/bias"])
    np.testing.assert_array_equal(found["ema/head/bias"], usual["params/head/bias"])


@pytest.mark.parametrize("name", ["retinanet", "yolo_tiny"])
def test_init_weights_takes_a_detector_whole_or_by_part(name, tmp_path):
    run, _ = converted(name, tmp_path)
    saved = weights_in(RunFolder(run.path).checkpoints.newest().arrays, averaged=False)
    prefixes = {"all": "", "backbone": "backbone/", "backbone_and_neck": ("backbone/", "neck/")}
    for part, prefix in prefixes.items():
        init = run.config.init.replace(weights=str(tmp_path / "model"), part=part)
        loaded = initial_weights(run.config.replace(init=init), run.predictor.network.blueprint)
        np.testing.assert_equal(loaded, {k: x for k, x in saved.items() if k.startswith(prefix)})


def test_a_table_that_was_saved_in_shards_is_joined():
    bundle = TensorBundle(TESTS / "parity/reference/garden_sharded/table.index")
    (key,) = bundle.keys
    np.testing.assert_array_equal(bundle.read(key), np.arange(600).reshape(300, 2))
