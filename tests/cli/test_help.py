"""Each `--help` ends with examples, which must be valid command lines."""

import shlex

import pytest
import typer
from support import run_cli

import seedbed
from seedbed.cli.commands import app

COMMANDS = typer.main.get_command(app).commands


def examples_in_help(*command):
    printed = run_cli(*command, "--help").stdout
    lines = [line.strip() for line in printed.splitlines() if line.strip()]
    (title,) = (n for n, line in enumerate(lines) if line in ("Example:", "Examples:"))
    assert lines[title + 1 :]
    return [shlex.split(line) for line in lines[title + 1 :]]


@pytest.fixture(autouse=True)
def narrow_terminal(monkeypatch):
    """An example that wraps in 80 columns cannot be pasted, and fails here."""
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 80)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_of_a_command_ends_with_valid_examples_of_it(name):
    for program, command, *words in examples_in_help(name):
        assert (program, command) == ("seedbed", name)
        given = COMMANDS[name].make_context(name, words).params
        if given.get("config") in seedbed.list_recipes():
            # A sweep's first value stands for its list or range.
            settings = [x.split(",")[0].split("..")[0] for x in given["overrides"] or ()]
            seedbed.show(given["config"], *settings)


def test_the_help_of_the_program_ends_with_valid_examples():
    for program, command, *words in examples_in_help():
        assert program == "seedbed"
        COMMANDS[command].make_context(command, words)
