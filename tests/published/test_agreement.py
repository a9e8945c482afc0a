"""`data`, `check`, `train` and `eval` read every folder of awkward inputs in the same way."""

import runpy

import seedbed
from seedbed.errors import InputError
from seedbed.resolve.experiment import resolve
from seedbed.runs.sets import open_for_evaluation
from seedbed.training.job import fill_in_from_data


def _as_trained_and_scored(recipe, folder):
    """Returns each split's format and size for training and for scoring, or None if refused."""
    try:
        experiment, splits = resolve(recipe, ["data.holdout=0"], folder)
        experiment = fill_in_from_data(experiment, splits)
        trained = _summary(splits)
        for name in trained:
            splits[name].read(0)  # Training stops if too many images are unreadable.
    except InputError:
        return None
    _, scored = open_for_evaluation(experiment, folder, None, (), lambda _: splits.membership)
    return trained, _summary(scored)


def _summary(splits):
    sources = splits.config.sources
    return {name: (source.type_name(), len(splits[name])) for name, source in sources.items()}


def test_the_commands_agree_about_every_input(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compared = 0
    for case in runpy.run_path(str(shared / "inputs/make_inputs.py"))["CASES"]:
        case(folder := tmp_path / case.__name__)
        try:
            report = seedbed.inspect_data(folder)
        except InputError:
            recipes = ("quick_resnet", "quick_retinanet", "quick_dlrm", "quick_video")
            assert not any(_as_trained_and_scored(x, folder) for x in recipes), folder
            continue
        expected = None
        if not any(finding.is_refused for finding in report.findings):
            expected = ({name: (x.format, x.examples) for name, x in report.splits.items()},) * 2
            compared += 1
        assert _as_trained_and_scored(report.recipe, folder) == expected, folder
    assert compared >= 20
