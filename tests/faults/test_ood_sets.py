"""`--ood` scores every set under true names, and no flag's value is dropped."""

import json

import pytest
from support import TINY
from typer.testing import CliRunner

import seedbed
from seedbed.cli.commands import app


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize("temperature", [None, 2.0])
def test_an_ensemble_reports_no_max_logit(trained, colours, temperature):
    options = {"split": "test", "ood": colours / "val", "temperature": temperature}
    (pooled,) = seedbed.evaluate(trained.path, ensemble=[trained.path], **options)
    assert list(pooled["ood"]) == ["msp", "entropy", "disagreement"]


def test_a_heteroscedastic_head_reports_no_max_logit(colours, tmp_path):
    head = "task.heteroscedastic={factors: 1, samples: 4}"
    run = seedbed.train("digits", *TINY, head, "train.steps=1", data=colours, out=tmp_path / "run")
    assert list(run.evaluate(split="test", ood=colours / "val")[0]["ood"]) == ["msp", "entropy"]


def test_every_ood_set_is_scored(trained, colours):
    folders = [colours / "val", colours / "train" / "red"]
    flags = ("eval", trained.path, "--split", "test", "--ood", folders[0], "--ood", folders[1])
    by_set = json.loads(command(*flags, "--json").stdout)["ood_sets"]
    for folder in folders:
        (alone,) = trained.evaluate(split="test", ood=folder)
        assert by_set[str(folder)] == {k: alone[k] for k in ("ood_examples", "ood_auroc", "ood")}
        assert list(alone["ood"]) == ["msp", "entropy", "max_logit"]
    printed = command(*flags).stdout
    assert ("against 9 in" in printed, "against 8 in" in printed) == (True, True)


@pytest.mark.parametrize(
    "arguments",
    [
        "eval run --split a --split b",
        "eval run --data a --data=b",
        "train digits --out a --stop-at 1 --stop-at 2 --data a --fake-data",
        "export run -o a.onnx --output b.onnx",
        "report run --sort top1 --sort loss",
    ],
)
def test_a_second_value_for_a_flag_is_refused(arguments):
    result = command(*arguments.split())
    assert (result.exit_code, "takes one value" in result.output) == (2, True)
