"""The reader of Python configs gives Python's values, runs nothing, and stays within its limits."""

import contextlib
import json
import re
import shlex
import warnings

import pytest
from baselines_configs import source, written
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_cli, taking_less_than

import seedbed
from seedbed.errors import ConfigError, LimitError, SeedbedError, UnsupportedError
from seedbed.importers import baselines
from seedbed.importers.baselines.pipelines import PipelineError, parse_pipeline


def values_of(text):
    ledger = baselines.parse(text, "config.py", [], False)
    return {key: entry.value for key, entry in ledger.entries.items()}


def filled(templates, parts):
    def fill(template, first, second, third):
        return template.replace("$A", first).replace("$B", second).replace("$C", third)

    return st.builds(fill, st.sampled_from(templates), parts, parts, parts)


DATA = ["0", "1", "3", "-2", "0.5", "True", "None", "'a'", "'b|c'", "[1, 2]", "(3,)", "[]", "SIDE"]
FORMS = [
    *(f"($A {x} $B)" for x in ("+", "-", "*", "/", "//", "%", "==", "<", "in", "and", "or")),
    *(f"{name}($A)" for name in ("int", "str", "len", "list", "max", "sorted", "round", "bool")),
    *("(-$A)", "(not $A)", "($A if $B else $C)", "($A < $B <= $C)", "[$A, $B]", "[*$A, $B]"),
    *("[$A, 5][$B]", "[$A, $B, 7][$C:]", "[[x, $A] for x in $B if $C]", "list(zip($A, $B))"),
    *("(lambda x, y=$A: [x, y])($B)", "(lambda *x, **y: [x, y['k']])($A, k=$B)", "{1: $A}.get($B)"),
    *("'{}-{k:>4}'.format($A, k=$B)", "str($A).replace('1', 'xy')", "'|'.join($A)"),
    *("round($A / 7, $B)", "list(zip($A, $B, strict=True))"),
]
EXPRESSIONS = st.recursive(st.sampled_from(DATA), lambda inner: filled(FORMS, inner), max_leaves=5)


@settings(max_examples=400)
@given(EXPRESSIONS)
def test_an_expression_has_the_value_that_python_gives_it(expression):
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = json.dumps(eval(expression, {"SIDE": 8}))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        with pytest.raises((ConfigError, UnsupportedError), match=r"config\.py:27: "):
            values_of(source(f"c.x = {expression}"))
    else:
        try:
            assert json.dumps(values_of(source(f"c.x = {expression}"))["x"]) == expected
        except UnsupportedError as error:
            assert "formatting with %" in str(error)  # noqa: PT017


def test_statements_have_pythons_meaning():
    found = values_of(
        source(
            "kept = same = []",
            "for n, letter in enumerate('abcdef'):",
            "  if n == 1:",
            "    continue",
            "  elif n > 3:",
            "    break",
            "  same += [f'{letter!r}{n * 1.5:.2f}']",
            "c.kept = kept",
            "c['lr.base'] = round(c['lr.base'] * 1.01, 2)",
            "c['lr.base'] *= 2",
            "c.update({'lr': {'warmup_steps': 5}})",
            "c.squares = {f'of_{n}': n ** 2 for n in range(2, 4)}",
        )
    )
    assert found["kept"] == ["'a'0.00", "'c'3.00", "'d'4.50"]
    assert (found["lr.base"], found["lr.warmup_steps"]) == (0.06, 5)
    assert (found["squares.of_2"], found["squares.of_3"]) == (4, 9)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("import os; c.seed = os.getpid()", "a call of os.getpid"),
        ("import jax; c.seed = 1 if jax.config.x64 else 2", "the value of jax.config.x64"),
        ("import jax.numpy as jnp; c.dtype = jnp.bfloat16", "the value of jax.numpy.bfloat16"),
        ("while c.batch_size < 64: c.batch_size *= 2", "a while loop"),
        ("for line in open('sizes.txt'): pass", "open"),
        ("c.seed = ().__class__", "the attribute __class__"),
        ("c.name = '{0.__class__}'.format(1)", "a format that looks inside"),
        ("c.lr.steps = c.get_ref('total_steps')", "the attribute get_ref"),
        ("c.seed = max([1, -2], key=abs)", "a function as the key"),
        ("c.schedule = lambda step: 1", "a value that is not data"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_line(line, named):
    with pytest.raises(UnsupportedError, match=f"config.py:27: cannot read {named}.*to_json"):
        values_of(source(line))


WRITES = [
    "open('ran', 'w')",
    "__import__('os').mkdir('ran')",
    "os.mkdir('ran')",
    "pathlib.Path('ran').touch()",
    'exec(\'open("ran", "w")\')',
    'eval(\'open("ran", "w")\')',
    "section.__globals__['__builtins__']['open']('ran', 'w')",
    "sorted(['ran'], key=os.mkdir)",
    "helper.write()",
]
NAMES = ["c", "c.model", "c.lr", "section", "get_config", "mlc", "dict", "b'x'", "1j", "...", "os"]
STATEMENTS = [
    *("c.x = $A", "$A", "c.lr = $A", "c.model = $A", "c[$A] = $B", "c.update($A)", "return $A"),
    *("if $A: c.x = $B", "for x in $A: c.x = $B", "while $A: $B", "with $A: $B", "assert $A, $B"),
    *("class K($A): x = $B", "@$A\n  def f(): pass", "def f(x=$A) -> $B: pass", "x: $A = $B"),
    *("c.x = f'''{$A!r:{$B}}'''", "c.x = $A($B)", "c.x, *y = $A", "c.x += $A", "del c.lr"),
    *(f"c.{key} = $A" for key in ("pp_train", "dataset", "weight_decay", "model_init", "loss")),
    *(f"c.{key} = $A" for key in ("optim_name", "fewshot", "label_indices", "model.classifier")),
]
_ANYTHING = st.recursive(
    st.sampled_from(DATA + WRITES + NAMES), lambda inner: filled(FORMS, inner), max_leaves=3
)


@st.composite
def programs(draw):
    lines = draw(st.lists(filled(STATEMENTS, _ANYTHING), max_size=2))
    sweep = f"def get_sweep(h):\n  return h.product([h.sweep('config.seed', {draw(_ANYTHING)})])\n"
    text = "import os, pathlib, helper\n" + source(*lines, after=sweep)
    if draw(st.integers(0, 3)) == 0:
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(st.text(max_size=3)) + text[at + draw(st.integers(0, 3)) :]
    return text


@settings(max_examples=250)
@given(text=programs())
def test_no_program_is_run_and_none_gives_a_traceback(text, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "programs"
    folder.mkdir(exist_ok=True)
    (folder / "helper.py").write_text("def write():\n  open('ran', 'w')\n")
    (folder / "config.py").write_text(text)
    with contextlib.chdir(folder), contextlib.suppress(SeedbedError):
        report = seedbed.import_config("config.py")
        json.dumps(report.to_tree(), ensure_ascii=False).encode()
        report.to_yaml()
    assert sorted(x.name for x in folder.iterdir()) == ["config.py", "helper.py"]


_OPERATIONS = [
    *("decode", "flip_lr", "resize($A)", "resize_small($A)", "central_crop($A)", "$A", "keep($A)"),
    *("inception_crop($A, $B)", "random_crop([$A, $B])", "onehot($A, on=$B, key=$C)"),
    *("value_range($A, $B)", "value_range(in_min=$A, clip_values=$B)", "decode(**$A)"),
]


@settings(max_examples=300)
@given(st.lists(filled(_OPERATIONS, st.sampled_from([*DATA, *WRITES, "9" * 400])), max_size=4))
def test_a_preprocessing_string_is_translated_or_refused(operations):
    with contextlib.suppress(PipelineError):
        assert min(parse_pipeline("|".join(operations)).size) > 0


DOUBLING = ("x = [0]", "for _ in range(60): x = [x, x]")
HUGE = {
    "brackets": ["c.x = " + "[" * 5000 + "]" * 5000],
    "brackets that Python parses": ["c.x = " + "[" * 90 + "]" * 90],
    "unclosed braces": ["c.x = " + "{" * 150 + ":"],
    "signs": ["c.x = " + "-" * 40_000 + "1"],
    "sum": ["c.x = " + "1+" * 40_000 + "1"],
    "attributes": ["c.x = c" + ".a" * 40_000],
    "lambdas": ["c.x = " + "lambda: " * 5000 + "1"],
    "loops": ["c.x = [1 " + "for a in 'a' " * 5000 + "]"],
    "list": ["c.x = [" + "1," * 49_000 + "]"],
    "file": ["c.x = '" + "a" * 3_000_000 + "'"],
    "digits": ["c.x = " + "9" * 90_000],
    "hexadecimal": ["c.x = 0x" + "f" * 90_000],
    "power": ["c.x = 9 ** 9 ** 9"],
    "squaring": ["x = 3", "for _ in range(99): x *= x"],
    "repeated text": ["c.x = 'a' * 10 ** 12"],
    "doubled text": ["x = 'a'", "for _ in range(99): x += x"],
    "replaced text": ["x = 'a' * 40_000", "c.x = x.replace('a', x)"],
    "joined text": ["x = 'a' * 40_000", "c.x = x.join(x)"],
    "saved method": ["f = ('a' * 40_000).replace", "for _ in range(9999): f('a', '')"],
    "wide format": ["c.x = f'{1:9999999999}'"],
    "range": ["for _ in range(10 ** 12): pass"],
    "nested loops": ["x = range(999)", "c.x = [1 for a in x for b in x for d in x]"],
    "recursion": ["c.x = get_config()"],
    "branching recursion": ["f = lambda n: n and f(n - 1) + f(n - 1)", "c.x = f(17)"],
    "shared lists": [*DOUBLING, "c.x = x"],
    "compared lists": [*DOUBLING, "c.x = x == x"],
    "itself": ["c.x = c"],
    "keys": ["for n in range(2000): c[f'key{n}'] = n"],
}


@pytest.mark.parametrize("name", HUGE)
def test_deep_and_huge_configs_are_refused_within_a_second(name, tmp_path):
    file = written(tmp_path, *HUGE[name])
    with taking_less_than(1), pytest.raises(ConfigError, match=r"config\.py"):
        seedbed.import_config(file)


@pytest.mark.parametrize("value", ["[" * 40_000 + "]" * 40_000, "9" * 40_000, "[" * 99 + "]" * 99])
def test_deep_and_huge_dumps_are_refused_within_a_second(value, tmp_path):
    (file := tmp_path / "dump.json").write_text(f'{{"pp_train": {value}}}')
    with taking_less_than(1), pytest.raises(LimitError, match=r"dump\.json"):
        seedbed.import_config(file)


def test_helper_modules_are_read_and_not_run(tmp_path):
    lines = ("from experiments import sizes", "c.batch_size = sizes.batch(4)")
    file = written(tmp_path, *lines, name="experiments/vit_be/config.py")
    with pytest.raises(UnsupportedError, match=r"py:28: cannot read a call of experiments\.sizes"):
        seedbed.import_config(file)
    helper = tmp_path / "experiments/sizes.py"
    helper.write_text("def batch(hosts):\n  return 16 * hosts\n")
    assert seedbed.import_config(file).experiment.train.batch_size == 64
    helper.write_text(f"\nopen({str(tmp_path / 'ran')!r}, 'w')\n")
    with pytest.raises(UnsupportedError, match=r"sizes\.py:2: cannot read open"):
        seedbed.import_config(file)
    assert not (tmp_path / "ran").exists()


def test_a_config_imports_without_upstreams_few_shot_module(tmp_path):
    lines = ("from experiments import common_fewshot", "c.fewshot = common_fewshot.get_fewshot()")
    report = seedbed.import_config(written(tmp_path, *lines, "c.fewshot.log_steps = 9"))
    assert not report.experiment.eval.few_shot.sets


def test_a_python_file_is_never_run_but_a_named_function_is(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from seedbed.recipes.uncertainty import quick_vit\n"
        "open('ran', 'w').close()\n"
        "def get_config():\n  return quick_vit()\n"
    )
    for config, message in {"mine.py": "module:function", "mine.py:small": "mine:small"}.items():
        result = run_cli("show", config, cwd=tmp_path)
        assert result.returncode
        assert message in result.stderr
        assert not (tmp_path / "ran").exists()
    assert run_cli("show", "mine:get_config", cwd=tmp_path).returncode == 0
    assert (tmp_path / "ran").exists()


SWEEP = """
def get_sweep(hyper):
  lengths = hyper.zipit([hyper.sweep('config.total_steps', [10, 20]),
                         hyper.fixed('config.pp_eval', 'decode|resize(8)|value_range(-1, 1)', 2)])
  return hyper.product([lengths, hyper.chainit([
      hyper.sweep('config.lr.base', [0.1, 1e-5]),
      hyper.sweep('config.model.patches.size', [(2, 2)]),
  ])])
"""


def test_a_sweeps_points_are_listed_as_commands(tmp_path):
    file = written(tmp_path, after=SWEEP)
    points = json.loads(run_cli("import", file, "--json").stdout)["sweep"]
    found = [(x["total_steps"], x.get("lr.base") or x["model.patches.size"]) for x in points]
    assert found == [(10, 0.1), (10, 1e-5), (10, [2, 2]), (20, 0.1), (20, 1e-5), (20, [2, 2])]
    lines = run_cli("import", file, "batch_size=2").stdout.splitlines()
    commands = [shlex.split(line) for line in lines if line.startswith("seedbed ")]
    assert [words[1] for words in commands] == ["sweep", "train", "sweep", "train"]
    assert commands[0][-1] == "lr.base=0.1,1e-05"
    last = seedbed.import_config(*commands[-1][2:]).experiment
    assert (last.train.steps, last.train.batch_size, last.task.backbone.patch) == (20, 2, 2)


@pytest.mark.parametrize(
    ("sweep", "reason"),
    [
        ("hyper.uniform('config.seed')", r"py:31: cannot read a call of hyper\.uniform"),
        ("hyper.product([hyper.sweep(x, range(99)) for x in 'abcdef'])", "more than 10,000 points"),
    ],
)
def test_a_sweep_that_cannot_be_listed_does_not_stop_the_import(sweep, reason, tmp_path):
    report = seedbed.import_config(
        written(tmp_path, after=f"\ndef get_sweep(hyper):\n  return {sweep}")
    )
    assert report.experiment.train.steps == 4
    [finding] = [x for x in report.findings if x.key == "get_sweep"]
    assert finding.status == "changed"
    assert re.search(reason, finding.note)
