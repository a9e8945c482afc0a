"""Gin files: the real ones in ../shared, and small ones as people write and mistype them."""

import contextlib
import csv
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sequences import TINY_GIN
from support import blueprint_of, logged, reference, run_cli

import seedbed
from seedbed.errors import ConfigError, DataError, LimitError, SeedbedError, UnsupportedError
from seedbed.importers.trax.web_header import count_header_lines
from seedbed.resolve.experiment import load_config

SHORTEN, FAVOR = "train.model=@trax.models.ReformerShortenLM", "attn_type=@CausalFavor"


@pytest.fixture
def load(tmp_path):
    def load(more="", *overrides, text=TINY_GIN, **options):
        (tmp_path / "run.gin").write_bytes((text + more).encode())
        return seedbed.import_config(tmp_path / "run.gin", *overrides, **options)

    return load


def size(experiment):
    return sum(x.size for x in blueprint_of(experiment).param_shapes.values())


def keys(report, status):
    return [x.key for x in report.findings if x.status == status]


@pytest.mark.parametrize(
    ("overrides", "as_upstream", "name"),
    [
        ((), False, "ReformerLM/pos_type_axial"),
        ((), True, "ReformerLM/as_written"),
        ((FAVOR,), True, "ReformerLM/causal_favor"),
        ((SHORTEN,), False, "ReformerShortenLM/pos_type_axial"),
        ((SHORTEN,), True, "ReformerShortenLM/as_written"),
        ((SHORTEN, FAVOR), True, "ReformerShortenLM/causal_favor"),
    ],
)
def test_the_seed_has_upstreams_sizes(seeds, overrides, as_upstream, name):
    experiment = seedbed.import_config(seeds[3], *overrides, as_upstream=as_upstream).experiment
    assert size(experiment) == reference("trax_param_counts")["seed"][name]


def test_the_seeds_report_and_recipe(seeds):
    report, theirs = (seedbed.import_config(seeds[3], as_upstream=x) for x in (False, True))
    written = re.findall(r"^([\w.]+) *=", seeds[3].read_text(), re.MULTILINE)
    assert [x.key for x in report.findings] == ["lines 1 to 118", *written]
    assert [key.partition(".")[2] for key in keys(report, "changed")] == [
        *("attention_dropout", "attention_type", "pos_axial_shape", "pos_d_axial_embs")
    ]
    assert {x for x in written if "Shorten" in x} < {*keys(report, "inert")}
    assert not keys(theirs, "changed")
    (lsh,), (upstreams,) = (x.experiment.task.model.attention for x in (report, theirs))
    assert (lsh.causal, lsh.dropout, upstreams.causal, upstreams.dropout) == (
        "evaluation",
        0.2,
        False,
        None,
    )
    for part in ("task", "optimizer", "schedule"):
        assert getattr(report.experiment, part) == getattr(load_config("reformer_imagenet64"), part)


def test_every_mapped_key_of_the_seed_changes_the_config(seeds):
    others = {
        "train.model": "@ReformerShortenLM",
        "attn_type": "@SelfAttention",
        "batcher.data_streams": "@other",
        "data_streams.data_dir": "'/data'",
        "data_streams.dataset_name": "'t2t_other'",
        "multifactor.factors": "'constant'",
        "train.optimizer": "@Adafactor",
        "train.checkpoints_at": "[5]",
        "ReformerLM.ff_activation": "@Relu",
        "LSHSelfAttention.n_buckets": "8",
    }
    before = seedbed.import_config(seeds[3])
    for x in (x for x in before.findings if x.status == "mapped"):
        other = others.get(x.key) or (x.value + 1 if type(x.value) is int else x.value / 2 or 0.5)
        with contextlib.suppress(ConfigError):  # A width that the axial widths do not add up to.
            assert seedbed.import_config(seeds[3], f"{x.key}={other}").result != before.result


def test_real_files_import_or_name_what_is_lacking(shared, tmp_path):
    with (shared / "configs" / "index.tsv").open() as file:
        rows = [x for x in csv.DictReader(file, delimiter="\t") if x["file"].startswith("trax")]
    imported = []
    for row in rows:
        report = seedbed.import_config(shared / "configs" / row["file"])
        if isinstance(report.result, UnsupportedError):
            assert row["expect"] != "runs", report.result
            continue
        (tmp_path / "short.yaml").write_text(report.to_yaml())
        assert load_config(tmp_path / "short.yaml") == report.experiment
        imported.append(row["expect"])
    assert (imported.count("runs"), imported.count("either"), len(imported)) == (6, 15, 21)


def test_old_names_mean_what_they_did(shared):
    old, new = (shared / f"configs/trax/{x}/reformer_imagenet64.gin" for x in ("v1.3.7", "2025"))
    assert seedbed.show(old) == seedbed.show(new)
    assert size(seedbed.import_config(old, as_upstream=True).experiment) == 60_664_832


@pytest.mark.slow
@pytest.mark.parametrize("choice", ["train.steps=2", SHORTEN, FAVOR])
def test_the_seed_says_where_it_looked_and_trains_on_eight_pictures(choice, seeds, tmp_path):
    """At its full length, but narrow. `benchmarks/reformer.py seed` runs it at full size."""
    narrow = ["n_layers=1", "attn_kv=4", "train.steps=2", "log.every=1", choice]
    for model in ("ReformerLM", "ReformerShortenLM"):
        narrow += [f"{model}.{x}" for x in ("d_model=6", "d_ff=8", "n_heads=1")]
        narrow.append(f"{model}.pos_d_axial_embs=(2, 2, 2)")
    narrow.append("ReformerShortenLM.d_embedding=6")
    with pytest.raises(DataError, match=f"{tmp_path}/image_imagenet64_gen-train.*Expected"):
        seedbed.train(seeds[3], *narrow, f"data_streams.data_dir={tmp_path}", out=tmp_path / "run")
    (tmp_path / "png").mkdir()
    for n, pixels in enumerate(np.random.default_rng(0).integers(256, size=(8, 64, 64, 3))):
        Image.fromarray(np.uint8(pixels)).save(tmp_path / "png" / f"{n}.png")
    run = seedbed.train(seeds[3], *narrow, data=tmp_path / "png", out=tmp_path / "run")
    first, _, scores = logged(run.path)
    assert (first["l2_grads"] > 0, scores["examples"]) == (True, 1)
    assert scores["bits_per_token"] == pytest.approx(8, abs=0.3)
    assert run.predict(tmp_path / "png" / "0.png")[0]["tokens"] == 12_288


def test_macros_includes_blocks_and_continuation_lines(load, tmp_path):
    (tmp_path / "base.gin").write_text("width = 64\nReformerLM.d_model = %width\nAdam.b1 = 0.5\n")
    report = load(
        "include 'trax/supervised/configs/base.gin'\nwidth = %other\nother = 32\nidle = 1\n"
        "Adam:\n  b1 = 0.7\n  eps = 1e-3\n"
        "train.checkpoints_at = \\ \n[1,\n2]  # why\ntrax.models.ReformerLM.n_heads = 4\n"
    )
    experiment = report.experiment
    assert (experiment.task.model.width, experiment.task.model.heads) == (32, 4)
    assert (experiment.optimizer.beta1, experiment.optimizer.epsilon) == (0.7, 1e-3)
    assert experiment.checkpoint.keep_steps == (1, 2)
    assert sorted(keys(report, "inert")) == ["Adam.b1", "idle", "width"]
    assert {"other", "width", "trax.models.ReformerLM.n_heads"} < {*keys(report, "mapped")}
    json.dumps(report.to_tree(), allow_nan=False)


def test_the_innermost_scope_counts(load):
    report = load(
        "ReformerLM.attention_type = [@SelfAttention, @near/SelfAttention]\n"
        "SelfAttention.chunk_len = 8\nnear/SelfAttention.chunk_len = 4\n"
        "SelfAttention.n_chunks_before = 2\nfar/SelfAttention.chunk_len = 99\n"
    )
    kinds = report.experiment.task.model.attention
    assert [(x.chunk, x.chunks_before) for x in kinds] == [(8, 2), (4, 2)]
    assert keys(report, "inert") == ["far/SelfAttention.chunk_len"]


def test_renamed_keys_are_reported_and_waived_as_written(load):
    text = "MultifactorSchedule.warmup_steps = 7\ninputs.eval_holdout_size = 0.1\n"
    assert keys(load(text), "unsupported") == ["inputs.eval_holdout_size"]
    experiment = load(text, allow=["inputs.eval_holdout_size"]).experiment
    assert experiment.schedule.warmup == 7
    assert experiment.imported.waived == ("inputs.eval_holdout_size",)


def test_overrides_in_either_spelling(load):
    ours = ("train.batch_size=3", "train.steps=9", "seed=2")
    theirs = ("n_layers=4", "multifactor.factors=constant", "train.eval_frequency=5")
    experiment = load("", *ours, *theirs).experiment
    assert (experiment.train.batch_size, experiment.train.steps, experiment.seed) == (3, 9, 2)
    assert (experiment.task.model.depth, experiment.eval.every) == (4, 5)
    assert experiment.schedule.type_name() == "constant"
    with pytest.raises(SeedbedError, match="Did you mean n_layers"):
        load("", "n_layer=4").experiment  # noqa: B018


@pytest.mark.parametrize(
    ("binding", "as_upstream", "sizes"),
    [
        ("batcher.batch_size_per_device=4", False, (4, 1)),
        ("batcher.batch_size_per_device=4", True, (1, 1)),
        ("batcher.buckets=([100, 20000], [9, 5, 1])", False, (5, 5)),
        ("batcher.variable_shapes=False", False, (1, 32)),
        ("batcher.bucket_length=50000", False, (4, 128)),
    ],
)
def test_batch_sizes_follow_upstreams_buckets(load, binding, as_upstream, sizes):
    experiment = load("", binding, as_upstream=as_upstream).experiment
    assert (experiment.train.batch_size, experiment.eval.batch_size) == sizes
    assert experiment.eval.max_examples == 10 * sizes[1]


@pytest.mark.slow
def test_a_batch_size_for_each_device_becomes_a_global_one(tmp_path):
    (tmp_path / "run.gin").write_text(TINY_GIN)
    shown = run_cli("show", "run.gin", cwd=tmp_path, env={"JAX_NUM_CPU_DEVICES": "3"}).stdout
    assert "\n  batch_size: 3\n  microbatches" in shown


def test_a_file_as_people_save_it(load):
    text = "\ufeff\n" + TINY_GIN.replace(" = ", "\xa0=\t").replace("\n", "  \r\n\r\n")
    assert load(text=text).experiment == load().experiment
    for header in ("1\n2\n3\n", "Code\nBlame\n9 lines (8 loc) · 1 KB\n"):
        assert load(text=header + TINY_GIN).experiment == load().experiment


@pytest.mark.parametrize(
    ("more", "error", "message"),
    [
        ("ReformerLM.n_layer = 3", ConfigError, "gin:11: .*Did you mean ReformerLM.n_layers"),
        ("Adamm.b1 = 0.5", ConfigError, "Did you mean Adam.b1"),
        ("ReformerLM.d_ff = %n_layer", ConfigError, "gin:11: .*not defined. Did you mean n_layers"),
        ("ReformerLM.d_ff = big", ConfigError, "gin:11: Failed to parse token 'big'"),
        ("ReformerLM.d_ff = 'big'", ConfigError, "gin:11: .* must be a valid integer"),
        ("ReformerLM.d_ff = __import__('os')", ConfigError, "gin:11"),
        ("train.checkpoints_at = [1,", ConfigError, "not closed"),
        ("train.optimizer = 'Adam'", ConfigError, "must be a reference"),
        ("1\n2\n3\n", ConfigError, "gin:11: Unexpected token"),
        ("include 'absent.gin'", ConfigError, "gin:11: cannot find 'absent.gin'"),
        ("include 'run.gin'", ConfigError, "in a cycle"),
        ("a = [%a]", LimitError, "refer to itself"),
        (
            "".join(f"m{n} = [{f'%m{n + 1},' * 9}]\n" for n in range(9)) + "m9 = 1",
            LimitError,
            "values",
        ),
        ("a = " + "[" * 5000 + "]" * 5000, ConfigError, "gin"),
        ("ReformerLM.ff_sparsity = 8", UnsupportedError, "no sparse feed-forward"),
        ("ReformerLM.pos_type = 'time-bin'", UnsupportedError, "no time-bin positions"),
        ("train.optimizer = @Lion", UnsupportedError, "no Lion"),
        ("train.model = @trax.models.RNNLM", UnsupportedError, "no RNNLM"),
        ("multifactor.factors = 'rsqrt_decay * cosine_decay'", UnsupportedError, "one of"),
        ("Dense.use_bias = False", UnsupportedError, "does not know"),
    ],
    ids=lambda x: str(x)[:30],
)
def test_mistakes_are_named(load, more, error, message):
    with pytest.raises(error, match=message):
        load(more).experiment  # noqa: B018


@given(st.lists(st.sampled_from(["a.b = 1", "# 1", "1", "2", "3", "", "Raw", "import x"])))
def test_debris_never_takes_a_line_of_gin(lines):
    assert {*lines[: count_header_lines(lines)]} <= {"1", "2", "3", "", "Raw"}


@given(st.data())
def test_any_text_or_value_is_imported_or_explained(shared, tmp_path_factory, data):
    text = (shared / "configs/trax/2025/reformer_enwik8.gin").read_text()
    key = data.draw(st.sampled_from(re.findall(r"^([\w.]+) *=", text, re.MULTILINE)))
    values = ["None", "-1", "0", "0.5", "1e999", "True", "'x'", "[]", "[1]", "{1: 2}", "@x", "%x"]
    value = data.draw(st.sampled_from(values) | st.text("@%/.()[]{}:,'\"\\ \n\t=#a1-", max_size=8))
    (file := tmp_path_factory.mktemp("gin") / "run.gin").write_text(f"{text}\n{key} = {value}")
    with contextlib.suppress(SeedbedError):
        assert seedbed.import_config(file).experiment.train.steps > 0
