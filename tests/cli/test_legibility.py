"""What a person sees in a terminal: tables, headers and suggestions."""

import contextlib
import io
import re

import pytest
from support import run_cli

import seedbed
from seedbed.cli import results
from seedbed.cli.predictions import PredictionPrinter
from seedbed.cli.terminal import folded
from seedbed.config.suggestions import _WORDS_BY_SETTING
from seedbed.errors import ConfigError
from seedbed.scores import summary


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    return lambda: contextlib.redirect_stdout(Terminal())


def test_scores_form_a_table_with_the_main_one_first_that_fits_the_terminal(trained, terminal):
    (scores,) = trained.evaluate(split="test")
    sets = [scores | {"split": f"corruption_{number}"} for number in range(7)]
    with terminal() as screen:
        results.print_scores(sets, as_json=False)
    lines = screen.getvalue().splitlines()
    assert max(map(len, lines)) <= 60
    headers = [number for number, line in enumerate(lines) if line.startswith("score ")]
    assert [name for n in headers for name in lines[n].split()[1:]] == [x["split"] for x in sets]
    for number in headers:
        name, *values = lines[number + 1].split()
        assert (name, set(values)) == ("top1", {f"{scores['top1']:.4f}"})


def test_scores_of_any_depth_are_printed(capsys):
    nested = {"mean": 0.1, "fog": {"top1": 0.2, "by_level": {"1": {"top1": 0.3}}}, "ids": [9]}
    results.print_scores([{"split": "test", "examples": 2, "shift": nested}], as_json=False)
    assert re.findall(r"0\.\d+|9", capsys.readouterr().out) == ["0.1000", "0.2000", "0.3000"]


def test_a_line_of_scores_breaks_between_them(terminal):
    line = summary({"split": "test", "examples": 5} | {f"score_{n}": n / 7 for n in range(9)})
    lines = folded(line, Terminal()).splitlines()
    assert max(map(len, lines)) <= 60
    assert " ".join(lines).split() == line.split()
    assert all(re.search(r"score_\d \d\.\d{4}$", each) for each in lines)
    assert folded(line, io.StringIO()) == line


@pytest.mark.parametrize(
    ("name", "header"),
    [("a.png", "file label score uncertainty"), ("a" * 50, "label score uncertainty file")],
)
def test_predictions_have_a_header_in_a_terminal(trained, colours, terminal, name, header):
    (result,) = trained.predict(colours / "test/red/0.png")
    with terminal() as screen, PredictionPrinter(trained.predictor.task, False, None) as printer:
        printer.add(result | {"file": name})
        printer.add(result | {"file": "b.png"})
    first, *rows = screen.getvalue().splitlines()
    assert (first.split(), len(rows)) == (header.split(), 2)
    assert all(row[first.index("score") :].startswith(f"{result['score']:.4f}") for row in rows)


def test_piped_predictions_are_data_alone(trained, colours):
    printed = run_cli("predict", trained.path, "red/0.png", cwd=colours / "test").stdout
    assert re.fullmatch(r"red/0\.png\tred\t[.\d]+\t[.\d]+\n", printed)


@pytest.mark.parametrize(
    ("recipe", "word", "meant"),
    [
        ("digits", "lr", "schedule.learning_rate"),
        ("digits", "optimizer.LR", "schedule.learning_rate"),
        ("digits", "epochs", "train.epochs"),
        ("digits", "train.max_epochs", "train.epochs"),
        ("digits", "bs", "train.batch_size"),
        ("digits", "batch-size", "train.batch_size"),
        ("digits", "wd", "optimizer.weight_decay"),
        ("digits", "momentum", "optimizer.momentum"),
        ("digits", "model", "task.backbone"),
        ("digits", "output_dir", "the flag --out RUN"),
        ("quick_yolo", "imgsz", "task.image.size"),
        ("quick_gpt", "block_size", "task.tokens.length"),
        ("quick_dlrm", "target", "task.columns.label"),
    ],
)
def test_a_familiar_word_gets_its_setting(recipe, word, meant):
    with pytest.raises(ConfigError, match=re.escape(f"Did you mean {meant}")):
        seedbed.show(recipe, f"{word}=1")


def test_only_settings_that_the_experiment_has_are_suggested():
    with pytest.raises(ConfigError) as caught:
        seedbed.show("quick_dlrm", "imgsz=64")
    assert "task.image" not in str(caught.value)


def test_every_setting_in_the_table_exists():
    messages = ""
    for recipe in ("finetune", "quick_gpt", "quick_dlrm"):
        with pytest.raises(ConfigError) as caught:
            seedbed.show(recipe, *(f"{x.split()[0]}=1" for x in _WORDS_BY_SETTING.values()))
        messages += str(caught.value)
    assert [key for key in _WORDS_BY_SETTING if not re.search(rf" {key}(\?| or)", messages)] == []


def test_a_familiar_flag_gets_its_setting():
    result = run_cli("train", "digits", "--lr", "0.1")
    assert (result.returncode, "schedule.learning_rate=VALUE" in result.stderr) == (2, True)
