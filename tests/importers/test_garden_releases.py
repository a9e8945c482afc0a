"""The dumps that each release of Model Garden writes, and files that do not name their base."""

import re

import pytest
from support import garden, reference

import seedbed
from seedbed.errors import InputError, UnsupportedError
from seedbed.importers.garden.bases import BASES

RELEASES = reference("garden_dumps")["releases"]
TEMPLATES = ("image_classification", "retinanet", "video_classification", "yolo")
"""These lack a model's size and an optimizer until a file supplies them."""
REFUSED = r"revnet|aspp|slide|adafactor|step_cosine|ssd_random_crop"
OF_DARKNET = (
    "trainer.optimizer_config={optimizer: {type: sgd}, learning_rate: {type: constant}}",
    "trainer.train_steps=9",
    "task.train_data.global_batch_size=8",
)


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, **options):
        (tmp_path / "params.yaml").write_text(text)
        return seedbed.import_config(tmp_path / "params.yaml", *overrides, **options)

    return load


def completed(name, text):
    """The dump and the overrides that give it the values for which upstream has no default."""
    text = re.sub(
        r"(initial_learning_rate|decay_steps|decay_rate|warmup_steps): null", r"\1: 1", text
    )
    return (text, *OF_DARKNET) if name == "darknet_classification" else (text,)


@pytest.mark.parametrize("release", RELEASES)
def test_every_dump_of_a_supported_model_imports(release, load):
    earlier = list(RELEASES.values())[: list(RELEASES).index(release)]
    seen = {text for dumps in earlier for text in dumps.values()}
    assert len(RELEASES[release]) > 30
    for name, text in RELEASES[release].items():
        if text not in seen and name not in TEMPLATES and not re.search(REFUSED, name):
            report = load(*completed(name, text))
            assert [x.key for x in report.findings if x.status == "unsupported"] == [], name
            assert report.experiment.train.steps > 0, name


@pytest.mark.parametrize(
    "name",
    [x for x in RELEASES["2.20.0"] if x in BASES and x not in TEMPLATES and "t_class" not in x],
)
def test_a_dump_means_what_its_experiment_does(name, load):
    dumped, named = load(RELEASES["2.20.0"][name]).experiment, garden(base=name).experiment
    assert dumped.replace(imported=named.imported) == named


def test_the_video_strides_of_2_4_are_read_under_their_old_names(load):
    text = RELEASES["2.4.0"]["video_classification_kinetics400"]
    backbone = load(text.replace("conv_stride: 2", "conv_stride: 4")).experiment.task.backbone
    assert (backbone.stem_temporal_stride, backbone.pool_temporal_stride) == (4, 2)


def test_the_gradient_clipping_of_2_4_is_applied_as_that_release_did(load):
    text = RELEASES["2.4.0"]["resnet_imagenet"].replace("clip_norm: 0.0", "clip_norm: 3.0")
    assert load(text, as_upstream=True).experiment.optimizer.clip_global_norm == 3


def test_the_spellings_of_googles_dlrm_commands(load):
    text = """
        runtime: {mixed_precision_dtype: mixed_bfloat16}
        task:
          model:
            vocab_sizes: !!python/list [3, 4]
        trainer: {checkpoint_interval: 0}
    """
    experiment = load(text).experiment
    assert (experiment.train.precision, experiment.checkpoint.every) == ("bfloat16", None)
    assert experiment.task.table_rows == (3, 4)


def test_base_is_asked_for_only_among_the_experiments_that_give_the_file_other_meanings(load):
    with pytest.raises(InputError) as caught:
        load("task: {model: {backbone: {type: vit}}}")
    names = "vit_imagenet_pretrain, vit_imagenet_finetune, deit_imagenet_pretrain."
    assert str(caught.value).endswith(f"--experiment: {names}")


def test_base_is_not_asked_for_if_the_file_states_all_that_the_experiments_differ_in(load):
    text = RELEASES["2.20.0"]["deit_imagenet_pretrain"]
    not_a_dump = re.sub(r"  (max_to_keep|num_packs): .*\n", "", text)
    assert load(not_a_dump).experiment == load(text).experiment


def test_base_is_not_asked_for_if_only_one_experiment_has_the_files_keys(load):
    text = "task: {model: {min_level: 3, backbone: {type: resnet}}, train_data: {parser: {%s}}}"
    assert load(text % "aug_policy: null").base == "retinanet_resnetfpn_coco"
    with pytest.raises(InputError, match=r"retinanet_resnetfpn_coco.*maskrcnn_resnetfpn_coco"):
        load(text % "aug_rand_hflip: false")


@pytest.mark.parametrize(("backbone", "name"), [("maxvit", "MaxViT"), ("revnet", "RevNet")])
def test_other_backbones_are_refused_by_name(load, backbone, name):
    with pytest.raises(UnsupportedError, match=name):
        load(f"task: {{model: {{backbone: {{type: {backbone}}}}}}}").to_yaml()
