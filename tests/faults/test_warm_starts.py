"""`init.weights` matches columns, categories, classes and tokens by name."""

import json
import shutil
import sys

import numpy as np
import pytest
from detectors import TINY_MASK_RCNN, TINY_RETINANET, TINY_YOLO, outlined, write_coco
from sequences import TINY_REFORMER
from support import COLOURS, HUB, TINY, blueprint_of, saved_bytes, write_class_folders
from videos import TINY_VIDEO

import seedbed
from seedbed.checkpoints import Checkpoint
from seedbed.errors import InputError
from seedbed.experiment.folder import RunFolder
from seedbed.nn import Mode
from seedbed.resolve.experiment import load_config, resolve
from seedbed.training.initial import initial_weights
from seedbed.training.job import fill_in_from_data

EVALUATION = Mode(False, None, None)
SHORT = ("train.steps=4", "train.batch_size=8", "eval.every=null", "checkpoint.every=null")


class Model:
    """A config made ready for its data, with the weights that training would start from."""

    def __init__(self, recipe, *overrides, data=None):
        experiment, self.splits = resolve(recipe, [str(each) for each in overrides], data)
        self.experiment = fill_in_from_data(experiment, self.splits)
        self.config, self.blueprint = self.experiment.task, blueprint_of(self.experiment)
        params, buffers = self.blueprint.initial(self.experiment.seed)
        self.fresh = params | buffers
        self.loaded = initial_weights(self.experiment, self.blueprint)
        self.weights = {path: np.asarray(x) for path, x in (self.fresh | self.loaded).items()}

    def save(self, path):
        """Stores it as a run whose weights all differ, without the cost of training."""
        rng = np.random.default_rng(1)
        for name, x in self.weights.items():
            self.weights[name] = x + rng.uniform(-0.3, 0.3, x.shape).astype(x.dtype)
        folder = RunFolder(path)
        path.mkdir()
        folder.write_config(self.experiment)
        kinds = dict.fromkeys(self.blueprint.buffer_shapes, "buffers")
        arrays = {f"{kinds.get(name, 'params')}/{name}": x for name, x in self.weights.items()}
        folder.checkpoints.save(
            Checkpoint(1, arrays, {"records": self.splits["train"].fingerprint()})
        )
        self.override = f"init.weights={path}"
        return self

    def outputs(self, batch):
        task = self.config.build()
        rows = {name: self.weights[name][ids] for name, ids in task.lookups(batch).items()}
        return task.forward(self.blueprint.assemble(self.weights | rows, {}), batch, EVALUATION)

    def table_logits(self, file):
        rows = self.config.build().rows_in(file)
        return np.asarray(self.outputs(rows.read_batch(np.arange(len(rows)))))


# Tables

COLUMNS = ("price", "age", "city", "shop", "zip", "clicked")


def write_table(path, columns=COLUMNS, rows=300, cities=("Oslo", "Bern", "Rome"), scale=1):
    rng = np.random.default_rng(0)
    values = {
        "price": scale * rng.uniform(1, 99, rows).round(2),
        "age": rng.normal(4000, 10, rows).round(1),
        "city": rng.choice(cities, rows),
        "shop": rng.choice(list("abcd"), rows),
        "zip": rng.choice([1010, 2020, 3030], rows),
        "clicked": rng.integers(2, size=rows),
        "weight": rng.uniform(0, 5, rows).round(2),
        "brand": rng.choice(["x", "y"], rows),
    }
    lines = zip(*(map(str, values[name]) for name in columns), strict=True)
    path.write_text("\n".join(map(",".join, [columns, *lines])) + "\n")
    return path


RANKERS = {
    "dlrm": ("quick_dlrm",),
    "hashed dlrm with the whole matrix": (
        *("quick_dlrm", "task.min_count=null", "task.table_rows=[7, 11, 13]", "task.bins=0"),
        *("task.interaction={type: dot, full_matrix: true, self_interaction: true}",),
        *("task.top_mlp=[8, 1]", "task.columns.categorical=[zip]"),
    ),
    "dcn": ("quick_dcn",),
    "full-rank dcn": ("quick_dcn", "task.interaction.rank=null", "task.bottom_to_top=false"),
}


@pytest.mark.parametrize("kind", RANKERS)
def test_a_ranker_predicts_the_same_with_its_columns_reordered(kind, tmp_path):
    table = write_table(tmp_path / "a.csv")
    source = Model(*RANKERS[kind], data=table).save(tmp_path / "run")
    reordered = write_table(tmp_path / "b.csv", COLUMNS[::-1])
    started = Model(RANKERS[kind][0], source.override, data=reordered)
    expected = source.table_logits(table)
    assert expected.std() > 0.01
    np.testing.assert_allclose(started.table_logits(table), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("recipe", ["quick_dlrm", "quick_dcn"])
def test_new_columns_and_categories_are_named_and_disturb_nothing(recipe, tmp_path, caplog):
    source = Model(recipe, data=write_table(tmp_path / "a.csv")).save(tmp_path / "run")
    columns = ("brand", "weight", *COLUMNS[::-1])
    # Other prices, too: the source's scaling and bins must stay.
    later = write_table(tmp_path / "b.csv", columns, cities=("Oslo", "Graz", "Linz"), scale=9)
    started = Model(recipe, source.override, data=later)
    known = write_table(tmp_path / "c.csv", columns)
    np.testing.assert_allclose(
        started.table_logits(known), source.table_logits(known), rtol=1e-3, atol=1e-4
    )
    (report,) = (line for line in caplog.messages if line.startswith("New, and starting fresh"))
    assert all(part in report for part in ("weight", "brand", "2 categories of city"))
    assert "price" not in report
    assert "Left at random: none" not in caplog.text


def test_a_column_that_the_data_lacks_is_named(tmp_path, caplog):
    source = Model("quick_dlrm", data=write_table(tmp_path / "a.csv")).save(tmp_path / "run")
    started = Model(
        "quick_dlrm", source.override, data=write_table(tmp_path / "b.csv", COLUMNS[1:])
    )
    names = [each.name for each in source.config.features.numeric]
    kept = [names.index(each.name) for each in started.config.features.numeric]
    kernels = (each.weights["bottom/0/kernel"] for each in (started, source))
    np.testing.assert_array_equal(next(kernels), next(kernels)[kept])
    assert "left out: columns price" in caplog.text


def test_an_override_of_the_architecture_loads_all_that_still_fits(tmp_path, caplog):
    table = write_table(tmp_path / "a.csv")
    source = Model("quick_dlrm", data=table).save(tmp_path / "run")
    started = Model("quick_dlrm", source.override, "task.top_mlp=[64, 5, 1]", data=table)
    fresh = started.weights.keys() - started.loaded.keys()
    assert fresh == {"top/1/kernel", "top/1/bias", "top/2/kernel"}
    assert "another task.top_mlp" in caplog.text


def test_a_table_too_large_to_hold_is_rearranged_a_chunk_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("seedbed.chunked.CHUNK_BYTES", 512)
    table = write_table(tmp_path / "a.csv")
    source = Model(*RANKERS["hashed dlrm with the whole matrix"], data=table).save(tmp_path / "run")
    reordered = write_table(tmp_path / "b.csv", COLUMNS[::-1])
    started = Model("quick_dlrm", source.override, data=reordered)
    assert not isinstance(started.loaded["embeddings"], np.ndarray)
    rows = source.weights["embeddings"]
    expected = np.concatenate([rows[18:], rows[7:18], rows[:7]])
    np.testing.assert_array_equal(started.weights["embeddings"], expected)


# Classes

NOISES = {
    "plain": (),
    "shared factors": ("task.heteroscedastic={factors: 2, samples: 2}",),
    "own factors": ("task.heteroscedastic={factors: 2, samples: 2, parameter_efficient: false}",),
}


@pytest.mark.parametrize("noise", NOISES)
def test_a_classifiers_classes_keep_their_rows(noise, colours, tmp_path, caplog):
    source = Model("digits", *TINY, *NOISES[noise], data=colours).save(tmp_path / "run")
    classes = "task.classes=[red, violet, blue, green]"
    started = Model("digits", source.override, classes, data=colours)
    assert started.weights.keys() == source.weights.keys()
    for path, theirs in source.weights.items():
        ours = started.weights[path]
        if not path.startswith("backbone/"):
            ours, theirs = (
                ours.reshape(*ours.shape[:-1], 4, -1),
                theirs.reshape(*ours.shape[:-1], 3, -1),
            )
            fresh = started.fresh[path].reshape(ours.shape)
            np.testing.assert_array_equal(ours[..., 1, :], fresh[..., 1, :])
            ours = ours[..., [2, 3, 0], :]
        np.testing.assert_array_equal(ours, theirs)
    assert "New, and starting fresh: classes violet." in caplog.messages


@pytest.mark.parametrize("kept_as", ["run", "export"])
def test_a_trained_classifier_predicts_the_same_with_its_classes_reordered(
    kept_as, trained, colours, tmp_path
):
    weights = trained.path if kept_as == "run" else trained.export(tmp_path / "w.safetensors")
    settings = (f"init.weights={weights}", "task.classes=[red, blue, green]")
    started = Model("quick_resnet", *settings, data=colours)
    batch = {"image": 255 * np.random.default_rng(0).random((2, 8, 8, 3), np.float32)}
    expected = trained.config.task.build().forward(trained.model, batch, EVALUATION)
    np.testing.assert_allclose(started.outputs(batch), expected[:, [2, 0, 1]], atol=1e-5)
    assert started.config.image == trained.config.task.image
    assert started.config.augment == resolve("quick_resnet", (), colours)[0].task.augment


def test_a_head_for_as_many_other_classes_starts_fresh(trained, tmp_path, caplog):
    other = write_class_folders(tmp_path, 3, dict(zip("abc", COLOURS.values(), strict=True)))
    settings = ("digits", *TINY, f"init.weights={trained.path}")
    assert "head/kernel" not in Model(*settings, data=other).loaded
    assert "New, and starting fresh: classes a, b, c." in caplog.messages
    with pytest.raises(InputError, match="has the new classes a, b, c"):
        Model(*settings, "init.reset_head=false", data=other)


def test_a_published_models_classes_keep_their_rows(tmp_path):
    data = write_class_folders(tmp_path, 3, dict.fromkeys(("crane", "emu", "owl"), (9, 9, 9)))
    started = Model("digits", f"init.weights={HUB / 'resnet'}", data=data)
    theirs = np.asarray(seedbed.load(HUB / "resnet").model.head.kernel[...])
    np.testing.assert_array_equal(started.weights["head/kernel"][:, [0, 2]], theirs[:, [0, 3]])


def test_a_video_classifiers_classes_keep_their_rows(tmp_path):
    source = Model(*TINY_VIDEO).save(tmp_path / "run")
    backwards = json.dumps(source.config.classes[::-1])
    started = Model("quick_video", source.override, f"task.classes={backwards}")
    assert (started.config.clip, started.config.views) == (source.config.clip, source.config.views)
    assert started.loaded.keys() == source.weights.keys()
    np.testing.assert_array_equal(started.weights["head/bias"], source.weights["head/bias"][::-1])


def test_an_image_model_gives_a_video_recipe_its_backbone_but_not_its_time_axis():
    task = load_config("quick_video", [f"init.weights={HUB / 'resnet'}"]).task
    theirs = seedbed.load(HUB / "resnet").config.task.backbone
    assert (task.backbone.blocks, task.backbone.width) == (theirs.blocks, theirs.width)
    assert (task.backbone.stem_temporal_kernel, task.image.size) == (3, (32, 32))


# Detectors

DETECTORS = {
    "retinanet": (*TINY_RETINANET, "task.anchors.scales=2"),
    "mask_rcnn": TINY_MASK_RCNN,
    "yolo": TINY_YOLO,
}


def write_objects(folder, categories):
    objects = [[outlined(2 + n, 2, 20 + n, 15, number)] for n in range(4) for number in categories]
    return write_coco(folder / "train.json", objects, categories=categories)


def by_class(model, path, name):
    """The outputs of a detector's last layer that belong to one class."""
    config, x = model.config, model.weights[path]
    index, kind = config.classes.index(name), config.type_name()
    if kind == "yolo":
        by_anchor = x.reshape(*x.shape[:-1], config.anchors_per_level, -1)
        return by_anchor[..., [0, 1, 2, 3, 4, 5 + index]]
    outputs = [0, config.outputs[index]]
    if kind == "retinanet":
        return x.reshape(*x.shape[:-1], config.anchors.per_cell, -1)[..., outputs]
    return x.reshape(*x.shape[:-1], config.head_size, -1)[..., outputs, :]


@pytest.mark.parametrize("kind", DETECTORS)
@pytest.mark.parametrize("new", [{}, {4: "emu"}], ids=["renumbered", "with a new class"])
def test_a_detectors_classes_keep_their_rows(kind, new, tmp_path, caplog):
    data = write_objects(tmp_path / "a", {1: "cat", 2: "dog", 3: "yak"})
    source = Model(*DETECTORS[kind], data=data).save(tmp_path / "run")
    data = write_objects(tmp_path / "b", {1: "yak", 2: "cat", 3: "dog"} | new)
    started = Model(*DETECTORS[kind], source.override, data=data)
    assert started.loaded.keys() == source.weights.keys()
    for path in (path for path in source.weights if path.startswith("per_class/")):
        for name in source.config.classes:
            np.testing.assert_array_equal(
                by_class(started, path, name), by_class(source, path, name)
            )
    assert ("New, and starting fresh: classes emu." in caplog.messages) == bool(new)


@pytest.mark.parametrize("kind", DETECTORS)
def test_a_detector_run_loads_whole_under_a_recipe_that_loads_a_backbone(kind, tmp_path):
    data = write_objects(tmp_path / "a", {1: "cat", 2: "dog"})
    source = Model(*DETECTORS[kind], data=data).save(tmp_path / "run")
    recipe = DETECTORS[kind][0].partition(":")[2]
    started = Model(recipe, source.override, data=data)
    assert started.loaded.keys() == source.weights.keys()
    for path, x in source.weights.items():
        np.testing.assert_array_equal(started.weights[path], x)
    for key in ("anchors", "levels", "image"):
        assert getattr(started.config, key) == getattr(source.config, key)

    overrides = (source.override, "init.part=backbone", "task.levels=[2, 2]")
    loaded = Model(recipe, *overrides, data=data).loaded
    assert {path.partition("/")[0] for path in loaded} == {"backbone"}


@pytest.mark.parametrize("recipe", ["quick_yolo", TINY_YOLO[0]])
def test_a_classifier_gives_a_detector_its_backbone(recipe, trained, tmp_path):
    data = write_objects(tmp_path, {1: "cat", 2: "dog"})
    level = max(trained.model.backbone.channels)
    settings = (f"init.weights={trained.path}", f"task.levels=[{level}, {level}]")
    started = Model(recipe, *settings, data=data)
    assert started.loaded.keys() == {x for x in started.weights if x.startswith("backbone/")}


def test_a_model_without_a_backbone_cannot_load_only_that(tmp_path):
    source = Model("quick_reformer", *TINY_REFORMER).save(tmp_path / "run")
    with pytest.raises(InputError, match=r"has no backbone\. Set init\.part=all"):
        Model("quick_reformer", source.override, "init.part=backbone")


def test_weights_for_an_unrelated_task_are_refused(trained):
    with pytest.raises(InputError, match="is a classification model, which has nothing in common"):
        Model("quick_dlrm", f"init.weights={trained.path}")


# Sequences


def write_ids(path, vocabulary):
    np.save(path, np.arange(40 * 16).reshape(40, 16) % vocabulary)
    return path


TINY_ON_IDS = ("quick_reformer", "task.tokens.length=16", *TINY_REFORMER[1:])


@pytest.mark.parametrize(("vocabulary", "expected"), [(20, 50), (70, 70)])
def test_a_sequence_model_keeps_its_architecture_and_tokens(vocabulary, expected, tmp_path, caplog):
    source = Model(*TINY_ON_IDS, data=write_ids(tmp_path / "a.npy", 50)).save(tmp_path / "run")
    started = Model(
        "quick_reformer", source.override, data=write_ids(tmp_path / "b.npy", vocabulary)
    )
    assert (started.config.model, started.config.vocabulary) == (source.config.model, expected)
    assert started.config.tokens == source.config.tokens
    for path, x in source.weights.items():
        np.testing.assert_array_equal(started.weights[path][tuple(map(slice, x.shape))], x)
    assert ("New, and starting fresh: 20 tokens." in caplog.messages) == (vocabulary == 70)


def test_bytes_keep_their_rows_under_another_offset(tmp_path):
    (text := tmp_path / "book.txt").write_text(" ".join(map(str, range(600))))
    source = Model(*TINY_ON_IDS, data=text).save(tmp_path / "run")
    started = Model("quick_reformer", source.override, "task.tokens.offset=2", data=text)
    np.testing.assert_array_equal(started.weights["head/bias"][2:], source.weights["head/bias"])


def test_class_tokens_keep_their_rows(colours, tmp_path):
    settings = ("quick_reformer", *TINY_REFORMER, "task.tokens.label=true")
    source = Model(*settings, data=colours).save(tmp_path / "run")
    started = Model(
        *settings, source.override, "task.tokens.classes=[red, blue, green]", data=colours
    )
    theirs = source.weights["head/bias"]
    np.testing.assert_array_equal(started.weights["head/bias"], theirs[[2, 0, 1, *range(3, 256)]])


# What is adopted


def test_a_type_that_only_the_weights_name_is_not_imported(trained, colours, tmp_path, monkeypatch):
    run = shutil.copytree(trained.path, tmp_path / "run")
    config = (run / "config.yaml").read_text().replace("type: resnet", "type: theirs_net:Net")
    (run / "config.yaml").write_text(config)
    (run / "theirs_net.py").write_text("")
    monkeypatch.syspath_prepend(run)
    assert "head/bias" in Model("digits", *TINY, f"init.weights={run}", data=colours).loaded
    assert "theirs_net" not in sys.modules


def test_overrides_and_training_settings_outrank_the_weights(trained):
    stated = ("task.backbone.activation=gelu", "task.image.size=12")
    task = load_config("finetune_resnet18", [f"init.weights={trained.path}", *stated]).task
    assert (task.backbone.blocks, task.backbone.width) == ((1,), 4)
    assert (task.backbone.activation, task.image.size) == ("gelu", (12, 12))
    assert task.backbone.norm.unbiased_moving_variance


def test_a_recipe_that_fine_tunes_at_its_own_size_keeps_it(tmp_path):
    source = Model("quick_vit", "task.backbone.depth=1").save(tmp_path / "run")
    task = load_config("vit_b16_finetune", [source.override]).task
    assert (task.backbone.depth, task.image.size) == (1, (512, 512))


@pytest.mark.slow
def test_a_recipe_for_resnet18_takes_a_published_resnet50(colours):
    started = Model("finetune_resnet18", "init.weights=hf:timm/resnet50.a1_in1k", data=colours)
    assert (started.config.backbone.depth, started.config.image.size) == (50, (128, 128))
    assert started.weights.keys() - started.loaded.keys() == {"head/kernel", "head/bias"}


# Resuming


def test_a_warm_start_resumes_exactly_after_its_source_is_gone(tmp_path):
    source = Model(
        *RANKERS["hashed dlrm with the whole matrix"], data=write_table(tmp_path / "a.csv")
    )
    source.save(tmp_path / "source")
    later = write_table(tmp_path / "b.csv", COLUMNS[::-1], scale=9)

    def train(out, **options):
        settings = ("quick_dlrm", *SHORT, source.override)
        return seedbed.train(*settings, data=later, out=tmp_path / out, **options)

    whole = train("whole")
    train("parts", stop_at=2)
    shutil.rmtree(tmp_path / "source")
    assert saved_bytes(train("parts").path) == saved_bytes(whole.path)
    assert whole.config.task.top_mlp == (8, 1)


def test_a_run_that_loaded_only_a_detectors_backbone_still_resumes(tmp_path):
    """Before detector runs loaded whole, the command with `init.weights` alone stored this."""
    data = write_objects(tmp_path / "a", {1: "cat", 2: "dog"})
    source = Model(*TINY_YOLO, data=data).save(tmp_path / "source")
    settings = ("quick_yolo", *TINY_YOLO[1:], source.override, "data.holdout=0")
    stored = Model(*settings, "init.part=backbone", data=data).save(tmp_path / "run").experiment

    from seedbed.resolve.continuation import Continued

    continued = Continued.find(RunFolder(tmp_path / "run"), None)
    resumed, splits = resolve(settings[0], settings[1:], data, continued=continued)
    assert (resumed.init, fill_in_from_data(resumed, splits).task) == (stored.init, stored.task)


@pytest.mark.parametrize("how", ["from_run", "accept_changes"])
def test_a_checkpoint_is_not_continued_on_reordered_columns(how, tmp_path):
    settings = ("quick_dlrm", *SHORT, "task.min_count=null")
    table = write_table(tmp_path / "a.csv")
    run = seedbed.train(*settings, data=table, out=tmp_path / "run", stop_at=2)
    write_table(table, COLUMNS[::-1])
    options = {"from_run": run.path, "out": tmp_path / "new"}
    if how == "accept_changes":
        options = {"accept_changes": True, "out": run.path}
    with pytest.raises(InputError, match=r"is now where 'price' was.*init\.weights="):
        seedbed.train(*settings, data=table, **options)


def test_a_checkpoint_that_is_continued_on_other_rows_keeps_its_scaling(tmp_path):
    settings = ("quick_dlrm", *SHORT, "task.min_count=null")
    run = seedbed.train(
        *settings, data=write_table(tmp_path / "a.csv"), out=tmp_path / "a", stop_at=2
    )
    later = write_table(tmp_path / "b.csv", scale=9)
    branch = seedbed.train(*settings, data=later, from_run=run.path, out=tmp_path / "b")
    assert branch.config.task.features == run.config.task.features


def test_a_checkpoint_is_not_continued_on_other_classes(trained, tmp_path):
    other = write_class_folders(tmp_path / "d", 3, dict(zip("abc", COLOURS.values(), strict=True)))
    with pytest.raises(InputError, match="'a' is now where 'blue' was"):
        seedbed.train(
            "digits", *TINY, "train.steps=61", data=other, from_run=trained.path, out=tmp_path / "b"
        )
