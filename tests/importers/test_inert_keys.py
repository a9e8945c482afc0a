"""Each key that a file's report calls `inert` is changed, and the experiment must stay the same."""

import copy
import re

import pytest
from baselines_configs import HETEROSCEDASTIC, METHODS, PROTOCOL, SNGP, written
from support import reference

import seedbed
from seedbed.errors import SeedbedError
from seedbed.importers import axlearn, baselines, garden, trax

SAMPLES = {
    axlearn: [
        "axlearn/2023-10-03/ResNet-Testb.txt",
        "axlearn/2026-07/ResNet-Test.txt",
        "upstream/axlearn/fuji-test-v1.txt",
    ],
    trax: [
        "trax/2025/reformer_enwik8.gin",
        "trax/2025/reformer_imagenet64.gin",
        "trax/2025/transformer_lm1b_8gb_testing.gin",
        "trax/v1.3.1/reformer_enwik8.gin",
    ],
    garden: [
        "model_garden/third_party/yolo_fork/run_2020-10-19/params.yaml",
        "upstream/model_garden/vision/image_classification/imagenet_mobilenetv3large_tpu.yaml",
        "upstream/model_garden/vision/image_classification/imagenet_resnet101_deeplab_tpu.yaml",
    ],
}
DUMPS = {
    "2.20.0": [
        *("mobilenet_imagenet", "resnet_rs_imagenet", "deit_imagenet_pretrain", "yolo_darknet"),
        *("retinanet_spinenet_coco", "maskrcnn_resnetfpn_coco", "dlrm_criteo"),
        "video_classification_kinetics400",
    ],
    "2.4.0": ["video_classification_kinetics400"],
}


def other_values(value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [2 * abs(value) or 1]
    if isinstance(value, str):
        return [f"{value}x"]
    if isinstance(value, list | tuple) and value:
        return [value[:-1]]
    return [1, "x"]


def keys_with_an_effect(dialect, files, monkeypatch):
    """Returns the inert keys that change an experiment, and how many changes were accepted.

    A change may also be refused, as when the one supported value of a key is inert. Keys that have
    the same name and the same reason in several files or layers are tried once.
    """
    parse, tried, effective, accepted = dialect.parse, set(), [], 0
    for file in files:
        monkeypatch.undo()
        parsed = parse(file.read_text(), str(file), [], False)
        report = seedbed.import_config(file)
        before = report.experiment
        keys = {(entry.key, entry.line): key for key, entry in parsed.entries.items()}
        monkeypatch.setattr(dialect, "recognises", lambda *_: True)
        for finding in report.findings:
            key = keys.get((finding.key, finding.line))  # An overwritten duplicate has none.
            kind = re.sub("[0-9]+", "", finding.key), finding.note
            if finding.status != "inert" or key is None or kind in tried:
                continue
            tried.add(kind)
            for value in other_values(finding.value):
                ledger = copy.deepcopy(parsed)
                ledger.entries[key] = ledger.entries[key]._replace(value=value)
                monkeypatch.setattr(dialect, "parse", lambda *_, ledger=ledger: ledger)
                try:
                    after = seedbed.import_config(file, base=report.base).experiment
                except SeedbedError:
                    continue
                accepted += 1
                if after != before:
                    effective.append(f"{file.name}: {finding.key}={value!r} ({finding.note})")
    return effective, accepted


@pytest.mark.parametrize("dialect", SAMPLES, ids=lambda dialect: dialect.NAME)
def test_the_inert_keys_of_upstreams_files_change_nothing(dialect, shared, monkeypatch):
    files = [shared / "configs" / name for name in SAMPLES[dialect]]
    effective, accepted = keys_with_an_effect(dialect, files, monkeypatch)
    assert not effective, "\n".join(effective)
    assert accepted > 5


def test_the_inert_keys_of_model_gardens_dumps_change_nothing(tmp_path, monkeypatch):
    dumps, files = reference("garden_dumps")["releases"], []
    for release, names in DUMPS.items():
        for name in names:
            files.append(tmp_path / f"{name}_{release}.yaml")
            files[-1].write_text(dumps[release][name])
    effective, accepted = keys_with_an_effect(garden, files, monkeypatch)
    assert not effective, "\n".join(effective)
    assert accepted > 100


def test_the_inert_keys_of_uncertainty_baselines_change_nothing(tmp_path, monkeypatch):
    idle = (
        "c.update(trial=0, prefetch_to_device=2, val_cache=False, checkpoint_timeout=1)",
        "c.update(disable_preemption_reproducibility=True, resume=None, ece_num_bins=15)",
        "c.update(subpopl_cifar_data_file=None, pp_eval_subpopl_cifar=None, ood_dataset=None)",
        "c.update(eval_on_imagenet_real=False, pp_eval_imagenet_real='', reint_head=True)",
        "c.update(weight_decay_decouple=False, ood_split='test', pp_eval_ood=[])",
        "c.lr.linear_end = 1e-5",
    )
    variants = [
        *METHODS.values(),
        PROTOCOL,
        ("c.dataset = ''", "c.test_split = 'test'"),
        ("c.dataset = 'imagenet21k'", "c.train_split = 'full'"),
        ("c.update(only_eval=True, model_init='a.npz', num_epochs=2)", "c.lr.warmup_steps = 1"),
        ("c.update(model_init='a.npz', model_reinit_params=[])",),
        (SNGP, "c.use_gp_layer = False"),
        (HETEROSCEDASTIC, "c.model.return_locs = True"),
        (HETEROSCEDASTIC, "c.model.update(num_factors=0, param_efficient=False, latent_het=False)"),
        (HETEROSCEDASTIC, "c.model.temperature_lower_bound = 0.05"),
    ]
    files = [written(tmp_path, *idle, *x, name=f"{n}.py") for n, x in enumerate(variants)]
    effective, accepted = keys_with_an_effect(baselines, files, monkeypatch)
    assert not effective, "\n".join(effective)
    assert accepted > 30


def test_a_key_that_is_wrongly_called_inert_is_found(tmp_path, monkeypatch):
    def mislabelling(root):
        read_trainer(root)
        root["trainer"].inert("It does nothing.", "train_steps")

    read_trainer, file = garden.read_trainer, tmp_path / "params.yaml"
    file.write_text("# --experiment=resnet_imagenet\ntrainer: {train_steps: 9, steps_per_loop: 3}")
    with monkeypatch.context() as patch:
        patch.setattr(garden, "read_trainer", mislabelling)
        effective, _ = keys_with_an_effect(garden, [file], monkeypatch)
    assert effective == ["params.yaml: trainer.train_steps=18 (It does nothing.)"]
