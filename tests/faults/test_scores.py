"""Groups stay together, scores say what they are of, and a test split selects nothing."""

import shutil

import pytest
from datasets import contents_of, items, write_list, write_photos, write_table
from support import TESTS, TINY, logged, write_class_folders

import seedbed
from seedbed.errors import ConfigError, DataError, InputError
from seedbed.resolve.experiment import resolve


def numbers_in(splits):
    return [{number for number, _ in contents_of(splits[x])} for x in ("train", "validation")]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), items(60))


@pytest.fixture(scope="module")
def held(tmp_path_factory, photos):
    return seedbed.train("digits", *TINY, data=photos, out=tmp_path_factory.mktemp("held"))


def test_the_frames_in_one_folder_stay_on_one_side(tmp_path):
    frames = [x._replace(name=f"video{x.number // 8}/{x.name}") for x in items(160)]
    trained, held_out = numbers_in(resolve("digits", (), write_photos(tmp_path, frames))[1])
    assert len(held_out) == 16
    assert not {(n % 2, n // 8) for n in trained} & {(n % 2, n // 8) for n in held_out}


def test_a_folder_that_every_class_has_is_no_recording(tmp_path):
    files = [x._replace(name=f"images/{x.name}") for x in items(40)]
    assert len(resolve("digits", (), write_photos(tmp_path, files))[1]["validation"]) == 4


def test_the_rows_of_one_file_stay_on_one_side(tmp_path):
    rows = [x._replace(label="abc"[(x.number + n) % 3]) for x in items(60) for n in (0, 1)]
    trained, held_out = numbers_in(resolve("digits", (), write_list(tmp_path, rows))[1])
    assert held_out
    assert not trained & held_out


@pytest.mark.parametrize(
    ("recipe", "write", "group_by"),
    [
        ("digits", write_list, "Patient"),
        ("digits", write_photos, r"g(\d+)_"),
        ("quick_dlrm", write_table, "shop"),
    ],
)
def test_a_stated_group_stays_on_one_side(tmp_path, recipe, write, group_by):
    data = write(tmp_path, [x._replace(name=f"g{x.number // 4}_{x.name}") for x in items(160)])
    trained, held_out = numbers_in(resolve(recipe, [f"data.group_by={group_by}"], data)[1])
    assert 12 <= len(held_out) <= 20
    assert not {n // 4 for n in trained} & {n // 4 for n in held_out}


@pytest.mark.parametrize(
    ("group_by", "message"),
    [("patient", "does not match a/n000x.png"), ("'('", "neither a column")],
)
def test_a_grouping_that_fits_nothing_is_refused(photos, group_by, message):
    with pytest.raises(ConfigError, match=message):
        resolve("digits", [f"data.group_by={group_by}"], photos)


def test_a_new_frame_of_a_held_out_recording_is_not_trained_on(tmp_path):
    frames = [x._replace(name=f"video{x.number % 20}/{x.name}") for x in items(80)]
    data = write_photos(tmp_path / "data", frames[:60])
    seedbed.train("digits", *TINY, data=data, out=tmp_path / "run", stop_at=1)
    write_photos(data, frames)
    run = seedbed.train("digits", *TINY, data=data, out=tmp_path / "run", accept_changes=True)
    assert (run.config.data.train_examples, run.evaluate()[0]["examples"]) == (72, 6)


def test_overlap_between_the_users_splits_is_counted(tmp_path, caplog):
    write_photos(tmp_path / "data" / "train", items(30))
    copies = [x._replace(name=f"other{x.number}") for x in items(36)[26:]]
    write_photos(tmp_path / "data" / "val", copies)
    run = seedbed.train("digits", *TINY, data=tmp_path / "data", out=tmp_path / "run")
    assert "4 of the 10 examples of validation are also in the training data" in caplog.text
    assert logged(run.path)[-1]["overlap"] == 4
    shutil.rmtree(tmp_path / "data" / "train")
    (scores,) = seedbed.evaluate(run.path)
    assert (scores["examples"], scores["total"], scores["overlap"]) == (10, 10, 4)


def test_other_data_is_scored_whole_with_its_overlap(held, photos, tmp_path):
    trained, _ = numbers_in(resolve("digits", (), photos)[1])
    others = [x for x in items(80) if x.number >= 60 or x.number == min(trained)]
    (scores,) = held.evaluate(write_photos(tmp_path / "field", others))
    assert (scores["split"], scores["examples"], scores["overlap"]) == ("field", 21, 1)


def test_calibration_uses_the_stored_holdout(held, tmp_path):
    renamed = [x._replace(name=f"r{x.number}") for x in items(70)]
    moved = write_photos(tmp_path / "moved", renamed)
    temperature = held.calibrated(moved, "validation").temperature
    assert temperature == pytest.approx(held.calibrated().temperature, 1e-3)


@pytest.mark.parametrize("start", ["init.weights", "from"])
def test_a_later_run_holds_out_nothing_that_its_weights_were_trained_on(
    held, photos, tmp_path, start
):
    trained, _ = numbers_in(resolve("digits", (), photos)[1])
    renamed = [x._replace(name=f"r{x.number}") for x in items(60) if x.number % 3]
    fewer = write_photos(tmp_path / "data", renamed)
    overrides = [f"init.weights={held.path}"] if start == "init.weights" else []
    options = {"from_run": held.path} if start == "from" else {}
    run = seedbed.train("digits", *TINY, *overrides, data=fewer, out=tmp_path / "run", **options)
    scored = {number for number, _ in contents_of(run.evaluator().source)}
    assert scored
    assert not scored & trained


def test_an_ensemble_is_not_scored_on_what_any_member_was_trained_on(held, tmp_path):
    more = write_photos(tmp_path / "data", items(200))
    other = seedbed.train("digits", *TINY, data=more, out=tmp_path / "run")
    trained, _ = numbers_in(resolve("digits", (), more)[1])
    source = seedbed.load(held.path, ensemble=[other.path]).evaluator().source
    assert not {number for number, _ in contents_of(source)} & trained


def test_a_damaged_list_of_examples_is_named(held, tmp_path):
    file = shutil.copytree(held.path, tmp_path / "run") / "examples.hashes"
    content = bytearray(file.read_bytes())
    content[60] ^= 1
    file.write_bytes(content)
    with pytest.raises(InputError, match=r"examples\.hashes: is damaged"):
        seedbed.evaluate(file.parent)
    file.unlink()
    assert seedbed.evaluate(file.parent) == held.evaluate()


def test_a_limit_for_training_does_not_cut_a_later_score(colours, tmp_path):
    run = seedbed.train("digits", *TINY, "eval.max_examples=4", data=colours, out=tmp_path)
    (whole,) = seedbed.evaluate(run.path, split="test")
    assert whole["examples"] == 6
    (sample,) = seedbed.evaluate(run.path, "eval.max_examples=5", split="test")
    assert [(x["examples"], x["total"]) for x in (logged(run.path)[-1], sample)] == [(4, 9), (5, 6)]


@pytest.fixture
def contest(colours, tmp_path):
    return shutil.copytree(colours, tmp_path / "data", ignore=shutil.ignore_patterns("val"))


def test_a_test_split_never_chooses_the_checkpoint(contest, tmp_path):
    settings = (*TINY, "checkpoint.best=top1", "eval.every=4")
    run = seedbed.train("digits", *settings, data=contest, out=tmp_path / "run")
    assert {row["split"] for row in run.metrics} == {"train", "validation"}
    assert (run.config.data.train_examples, run.status["best_step"] in (4, 8, 12)) == (21, True)
    for more in ("data.holdout=0", "eval.sets={test: {}}"):
        with pytest.raises(ConfigError, match="the test split would choose"):
            seedbed.train("digits", *settings, more, data=contest, out=tmp_path / "other")


@pytest.mark.parametrize("recipe", [x for x in seedbed.list_recipes() if x.startswith("quick_")])
def test_the_recipes_for_own_data_keep_their_best(recipe):
    data = TESTS.parent / "README.md" if recipe == "quick_gpt" else None  # It has no built-in data.
    config = resolve(recipe, ["init.weights=null"], data)[0]
    assert config.checkpoint.best
    assert config.eval.every == "10%"


def test_a_recipe_without_validation_selects_nothing(contest):
    assert resolve("quick_resnet", (), contest)[0].checkpoint.best == "top1"
    assert resolve("quick_resnet", ["data.holdout=0"], contest)[0].checkpoint.best is None


def test_the_best_is_not_compared_across_validation_sets(colours, tmp_path):
    data, out = shutil.copytree(colours, tmp_path / "data"), tmp_path / "run"
    settings = (*TINY, "checkpoint.best=loss", "eval.every=2", "checkpoint.keep_last=1")
    best = seedbed.train("digits", *settings, data=data, out=out, stop_at=7).status["best_step"]
    shutil.rmtree(data / "val")
    write_class_folders(data / "val", 4)
    with pytest.raises(InputError, match="validation: it has other examples"):
        seedbed.train("digits", *settings, data=data, out=out)
    run = seedbed.train("digits", *settings, data=data, out=out, accept_changes=True)
    assert run.status["best_step"] > 7
    assert seedbed.load(out, step=best).step == best


def test_swapped_classes_with_matching_file_names_are_noticed(colours, tmp_path):
    data = shutil.copytree(colours, tmp_path / "data")
    seedbed.train("digits", *TINY, data=data, out=tmp_path / "run", stop_at=1)
    for old, new in (("red", "spare"), ("blue", "red"), ("spare", "blue")):
        (data / "train" / old).rename(data / "train" / new)
    with pytest.raises(InputError, match=r"data\.train: its records were"):
        seedbed.train("digits", *TINY, data=data, out=tmp_path / "run")


def test_a_branch_is_not_taken_for_one_from_another_step(train, tmp_path):
    parent = train("checkpoint.keep_every=5", out="a").path
    train(out="b", from_run=f"{parent}:10")
    assert train(out="b", from_run=f"{parent}:10").step == 12
    for other in (f"{parent}:5", parent):
        with pytest.raises(InputError, match="did not start from"):
            train(out="b", from_run=other)


def test_a_run_inside_its_data_is_no_part_of_it(tmp_path, monkeypatch):
    from rankers import TINY_DLRM

    monkeypatch.chdir(write_table(tmp_path, items(60)).parent)
    seedbed.train(*TINY_DLRM, data=".", out="runs/quick_dlrm", stop_at=1)
    assert seedbed.train(*TINY_DLRM, data=".", out="runs/quick_dlrm").step == 12


def test_training_names_the_classes(colours, tmp_path, caplog):
    seedbed.train("digits", *TINY, data=colours, out=tmp_path, stop_at=1)
    assert "Classes: blue, green, red" in caplog.text


def test_classes_that_differ_only_in_case_are_refused(tmp_path):
    data = write_list(tmp_path, [x._replace(label=("Cat", "cat")[x.number % 2]) for x in items(8)])
    with pytest.raises(DataError, match=r"list\.csv:\d\): the label 'Cat' differs only in letter"):
        seedbed.check("digits", data=data)
    assert seedbed.check("digits", "task.classes=[Cat, cat]", data=data).parameters


@pytest.mark.parametrize("folders", [("train", "valid", "test"), ("train", "unlabelled")])
def test_splits_without_labels_are_not_taken_for_classes(tmp_path, folders):
    write_photos(tmp_path, [x._replace(label=folders[x.number % len(folders)]) for x in items(12)])
    with pytest.raises(DataError, match="has no labelled images"):
        resolve("digits", (), tmp_path)


def test_a_class_called_train_is_not_taken_for_the_whole_data(tmp_path):
    labels = ("train/express", "train/freight", "bus", "car")
    write_photos(tmp_path, [x._replace(label=labels[x.number % 4]) for x in items(12)])
    with pytest.raises(DataError, match="train/ could be a split, or a class beside bus/, car/"):
        resolve("digits", (), tmp_path)
