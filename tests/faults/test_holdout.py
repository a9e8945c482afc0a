"""Whatever happens to the data, no trained example is scored as held out. For every task."""

import shutil
from typing import NamedTuple

import pytest
from datasets import TASKS, Item, contents_of, items
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import seedbed
from seedbed.errors import DataError, InputError
from seedbed.resolve.experiment import resolve
from seedbed.task import TaskConfig

ITEMS = items(60)
TWICE = ITEMS + [item._replace(name=f"copy{item.number}y") for item in ITEMS]


class Trained(NamedTuple):
    kind: str
    run: seedbed.Run
    trained: set
    held_out: set

    def write(self, root, contents):
        return TASKS[self.kind][0](root, contents)

    def train(self, data, out, *overrides, **options):
        return seedbed.train(*TASKS[self.kind][1], *overrides, data=data, out=out, **options)


def split(kind, data, *overrides):
    config, *settings = TASKS[kind][1]
    splits = resolve(config, [*settings, *overrides], data)[1]
    return contents_of(splits["train"]), contents_of(splits["validation"])


@pytest.fixture(
    scope="module",
    params=[pytest.param(x, marks=[pytest.mark.slow] * (x == "mask_rcnn")) for x in TASKS],
)
def trained(request, tmp_path_factory):
    """A run on one split, stopped after a step."""
    root, (write, arguments) = tmp_path_factory.mktemp(request.param), TASKS[request.param]
    data = write(root / "data", ITEMS)
    run = seedbed.train(*arguments, data=data, out=root / "run", stop_at=1)
    return Trained(request.param, run, *split(request.param, data))


def test_every_task_is_covered():
    assert set(TASKS) == set(TaskConfig.types)


@pytest.mark.parametrize("kind", TASKS)
def test_copies_stay_on_one_side(kind, tmp_path):
    trained, held_out = split(kind, TASKS[kind][0](tmp_path, TWICE))
    assert held_out
    assert not trained & held_out


@pytest.mark.parametrize("kind", sorted(set(TASKS) - {"sequence"}))
def test_names_and_order_do_not_choose_the_holdout(kind, tmp_path):
    write = TASKS[kind][0]
    renamed = [item._replace(name=f"r{n:03}z") for n, item in enumerate(reversed(ITEMS))]
    first, second = (
        split(kind, write(tmp_path / "a", ITEMS)),
        split(kind, write(tmp_path / "b", renamed)),
    )
    assert first == second
    assert tuple(map(len, first)) == (54, 6)


def test_the_holdout_survives_changes_in_place(trained, tmp_path):
    root = trained.run.path.parent / "data"
    moved = root.rename(tmp_path / "original")
    try:
        # Text is held out in passages, so a line that is deleted or added may take its own along.
        trained.write(root, [*ITEMS[1:], *items(90)[60:]])
        scored = contents_of(seedbed.load(trained.run.path).evaluator().source)
    finally:
        shutil.rmtree(root)
        moved.rename(root)
    assert scored
    assert scored <= trained.held_out
    if trained.kind != "sequence":
        assert scored == trained.held_out - {(0, 0)}


@pytest.mark.parametrize("name", [None, "validation"])
def test_moved_data_keeps_its_splits(trained, tmp_path, name):
    evaluator = trained.run.evaluator(name, trained.write(tmp_path / "moved", ITEMS))
    assert (evaluator.name, contents_of(evaluator.source)) == ("validation", trained.held_out)


def test_moved_data_resumes_and_edited_data_does_not(trained, tmp_path):
    out = shutil.copytree(trained.run.path, tmp_path / "run")
    data = trained.write(tmp_path / "moved", ITEMS)
    assert trained.train(data, out, stop_at=1).step == 1

    number = min(trained.trained)[0]
    edited = [item._replace(version=int(item.number == number)) for item in ITEMS]
    trained.write(tmp_path / "moved", edited)
    with pytest.raises(InputError, match=r"data\.train: its records were"):
        trained.train(data, out, stop_at=1)


def test_the_holdout_cannot_be_drawn_again_for_a_score(trained):
    with pytest.raises(DataError, match="chosen when the run was trained"):
        seedbed.load(trained.run.path, "data.holdout=0.5").evaluator()


EDITS = st.lists(
    st.tuples(
        st.sampled_from(["add", "delete", "reorder", "rename", "duplicate", "relabel", "edit"]),
        st.integers(0, 999),
        st.integers(0, 999),
    ),
    min_size=1,
    max_size=12,
)


def edited(contents, edits, prefix):
    contents = list(contents)
    for count, (edit, first, second) in enumerate(edits):
        index, place, name = first % len(contents), second % len(contents), f"{prefix}{count}q"
        item = contents[index]
        if edit == "add":
            contents.insert(place, Item(1000 + first, name, "ab"[first % 2]))
        elif edit == "delete":
            del contents[index]
        elif edit == "reorder":
            contents = contents[index:] + contents[:index]
        elif edit == "duplicate":
            contents.insert(place, item._replace(name=name))
        else:
            changes = {"rename": {"name": name}, "relabel": {"label": "ab"[second % 2]}}
            contents[index] = item._replace(**changes.get(edit, {"version": item.version + 1}))
    return contents


def scored_as_held_out(run, data):
    try:
        return contents_of(run.evaluator("validation", data).source)
    except (DataError, InputError) as error:  # Then no score is given at all.
        if "held out" not in str(error) and "no split validation" not in str(error):
            raise
        return set()


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(edits=EDITS)
def test_no_edit_puts_a_trained_example_into_a_held_out_score(trained, tmp_path_factory, edits):
    contents = edited(ITEMS, edits, "e")
    data = trained.write(tmp_path_factory.mktemp("edited") / "elsewhere", contents)
    scored = scored_as_held_out(trained.run, data)
    assert not {number for number, _ in scored} & {number for number, _ in trained.trained}
    if trained.kind != "sequence":
        assert scored == trained.held_out & {(x.number, x.version) for x in contents}


@settings(max_examples=8, suppress_health_check=list(HealthCheck))
@given(before=EDITS, after=EDITS)
def test_nor_does_training_on_edited_data(trained, tmp_path_factory, before, after):
    from seedbed.experiment.folder import RunFolder
    from seedbed.experiment.stored_data import write_membership
    from seedbed.resolve.continuation import Continued

    root = tmp_path_factory.mktemp("resumed")
    folder = RunFolder(shutil.copytree(trained.run.path, root / "run"))
    if trained.kind == "sequence":  # A copy of one line makes no copy of the passage around it.
        before = [edit for edit in before if edit[0] != "duplicate"]
    contents = edited(ITEMS, before, "e")
    config, *overrides = TASKS[trained.kind][1]
    data, continued = trained.write(root / "second", contents), Continued.find(folder, None)
    splits = resolve(config, overrides, data, continued=continued)[1]
    write_membership(folder, splits.membership)  # As a resume does, without its compilation.
    ever_trained = trained.trained | contents_of(splits["train"])

    run = seedbed.load(folder.path)
    for name, final in {"third": edited(contents, after, "f"), "first": ITEMS}.items():
        assert not scored_as_held_out(run, trained.write(root / name, final)) & ever_trained
