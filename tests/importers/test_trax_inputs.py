"""Gin files that name no data or optimizer, and the input pipelines of Trax's own configs."""

import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from record_files import example, framed
from support import blueprint_of, reference

import seedbed
from seedbed.data.sequences.documents import Trim
from seedbed.data.sequences.excerpts import Excerpts
from seedbed.data.sequences.generated import AdditionProblems, CopyProblems
from seedbed.data.sequences.trimmed import TrimmedExcerpts
from seedbed.errors import ConfigError, UnsupportedError
from seedbed.importers.translate import ImportOptions
from seedbed.resolve.experiment import resolve
from seedbed.resolve.reading import import_if_foreign

TRAX = reference("trax_inputs")
MODEL = """\
train.model = @trax.models.ReformerLM
ReformerLM.d_model = 8
ReformerLM.d_ff = 8
ReformerLM.n_layers = 1
ReformerLM.vocab_size = 320
ReformerLM.max_len = 32
"""
NOTEBOOK = f"""{MODEL}\
ReformerLM.axial_pos_shape = (4, 8)
ReformerLM.d_axial_pos_embs = (4, 4)
multifactor.constant = 0.01
Adam.b1 = 0.86
"""
DATA_SET = "data_streams.dataset_name = 't2t_languagemodel_ptb10k'\n"
PIPELINE = f"""{MODEL}{TRAX["joined_texts"]["gin"]}\
train.inputs = @trax.data.make_inputs
data.TFDS.dataset_name = 'news'
data.TFDS.keys = ('article', 'abstract')
"""


@pytest.fixture
def gin(tmp_path):
    def write(text):
        (tmp_path / "run.gin").write_text(text)
        return tmp_path / "run.gin"

    return write


@pytest.fixture
def book(tmp_path):
    (tmp_path / "book.txt").write_text("".join(f"Line {n} of a book.\n" for n in range(2000)))
    return tmp_path / "book.txt"


def finding(report, key):
    return next(each for each in report.findings if each.key == key)


def examples(experiment, split="train"):
    task, source = experiment.task.build(), experiment.splits()[split]
    rng = np.random.default_rng(0)
    return [task.example(source.read, index, rng, False) for index in range(len(source))]


def test_a_notebooks_file_trains_with_its_own_optimizer_and_no_waiver(gin, book, tmp_path):
    config = seedbed.train(gin(NOTEBOOK), "train.steps=1", data=book, out=tmp_path / "run").config
    assert (config.optimizer.type_name(), config.optimizer.beta1) == ("adam", 0.86)
    assert (config.task.vocabulary, config.task.tokens.length) == (320, 32)
    assert not config.imported.waived


def test_the_waiver_of_the_data_set_is_still_taken(gin):
    report = seedbed.import_config(gin(NOTEBOOK), allow=["data_streams.dataset_name"])
    assert report.experiment.imported.waived == ("data_streams.dataset_name",)


def test_max_len_is_mapped_where_it_sets_the_length(gin):
    report = seedbed.import_config(gin(NOTEBOOK), "ReformerLM.max_len=16")
    assert finding(report, "ReformerLM.max_len").note == "task.tokens.length"
    assert report.experiment.task.tokens.length == 16


def test_an_optimizer_that_upstream_would_not_use_is_reported_as_changed(gin):
    file = gin(NOTEBOOK + DATA_SET)
    ours, theirs = (seedbed.import_config(file, as_upstream=x) for x in (False, True))
    assert [x.experiment.optimizer.type_name() for x in (ours, theirs)] == ["adam", "adafactor"]
    assert [finding(x, "Adam.b1").status for x in (ours, theirs)] == ["changed", "inert"]


def test_two_configured_optimizers_are_a_question(gin):
    file = gin(f"{NOTEBOOK}SM3.momentum = 0.5\n")
    with pytest.raises(ConfigError, match=r"configures Adam and SM3.*train.optimizer=@Adam"):
        seedbed.import_config(file)
    assert seedbed.import_config(file, "train.optimizer=@SM3").experiment.optimizer.momentum == 0.5


def test_the_model_and_schedule_are_those_that_the_file_configures(gin):
    text = "TransformerLM.n_layers = 2\nAdam.learning_rate = 0.02\n"
    experiment = seedbed.import_config(gin(text)).experiment
    assert (experiment.task.model.type_name(), experiment.task.vocabulary) == ("transformer", None)
    assert experiment.schedule.rate(500, experiment.clock()) == 0.02
    report = seedbed.import_config(gin(f"{text}warmup.n_warmup_steps = 9\nwarmup.max_value = 0.5"))
    assert (report.experiment.schedule.learning_rate, report.experiment.schedule.warmup) == (
        0.5,
        10,
    )
    assert finding(report, "Adam.learning_rate").status == "inert"


@pytest.mark.parametrize(
    "first_line", ["", "train.model = @ReformerLM\n", "train.model=@Reformer\n"]
)
def test_an_encoder_decoder_model_is_refused_by_name(gin, first_line):
    report = seedbed.import_config(gin(f"{first_line}Reformer.d_model = 8\n"))
    assert "no Reformer, which is an encoder-decoder model" in str(report.result)


@pytest.mark.parametrize("override", ["TransformerLM.vocab_size=512", "size=512"])
def test_an_override_of_the_vocabulary_outlasts_new_data(gin, book, override, caplog):
    text = "train.model = @TransformerLM\nsize = 10240\nTransformerLM.vocab_size = %size\n"
    imported = import_if_foreign(gin(text + DATA_SET), [override], ImportOptions())
    assert resolve(*imported, book)[0].task.vocabulary == 512
    assert "dropped" not in caplog.text


def test_what_the_transformer_passes_to_its_layers_is_not_called_unused(gin):
    text = "TransformerLM.n_layers = 1\nCausalAttention.use_dconv = True\n"
    with pytest.raises(UnsupportedError, match="convolutions in attention"):
        seedbed.import_config(gin(text)).experiment  # noqa: B018


def test_trax_own_dump_imports_once_the_model_is_named(shared):
    dump = shared / "configs/trax/out_of_scope/operative_dump/config.gin"
    report = seedbed.import_config(dump, "ReformerLM.vocab_size=33000")
    assert report.experiment.optimizer.type_name() == "adam"
    assert finding(report, "Tokenize.vocab_type").status == "changed"


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("reformer_bair_robot_pushing", 20_856_576),
        ("reformer_c4", 148_708_608),
        ("reformer_copy", 1_393_933),
        ("scientific_papers_reformer_lm", 190_693_632),
        ("transformer_big_lm1b_8gb", 235_578_624),
        ("transformer_lm_cnndailymail", 55_144_980),
        ("transformer_lm_wmt_ende_16gb", 54_096_404),
        ("transformer_lm_wmt_ende_8gb", 54_096_404),
    ],
)
def test_upstreams_own_files_have_its_parameter_counts(shared, name, count):
    """The counts are those of the models that Trax 1.4.1 builds from the same files."""
    report = seedbed.import_config(shared / f"configs/upstream/trax/{name}.gin", as_upstream=True)
    assert sum(x.size for x in blueprint_of(report.experiment).param_shapes.values()) == count


def test_a_tokenizer_in_a_bucket_is_named_and_not_opened(shared, book, tmp_path):
    with pytest.raises(ConfigError, match=r"gs://t5-data.*task.tokens.tokenizer=PATH"):
        seedbed.train(shared / "configs/trax/2025/reformer_c4.gin", data=book, out=tmp_path / "run")


def test_a_pipeline_gives_upstreams_tokens_and_weights(gin, tmp_path):
    case = TRAX["joined_texts"]
    rows = [json.dumps({"article": article, "abstract": text}) for article, text in case["texts"]]
    (file := tmp_path / "train.jsonl").write_text("\n".join(rows))
    report = seedbed.import_config(
        gin(PIPELINE), f"data.train={{type: json_lines, files: [{file}]}}"
    )
    found = examples(report.experiment)
    for name in ("tokens", "weights"):
        assert [each[name].tolist() for each in found] == case[name]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("make_inputs.train_stream=[@TFDS(),@Tokenize(),@Batch()]", "encoder-decoder"),
        ("make_inputs.train_stream=[@TFDS(),@Tokenize(),@MLM(),@Batch()]", "no MLM"),
        ("make_inputs.train_stream=[@TFDS(),@AppendValue(),@Tokenize()]", "in this order"),
        ("make_inputs.train_stream=[@TFDS(),@Batch()]", "a step that tokenises"),
        ("data.AppendValue.val={0:[0,0]}", "one number for each"),
        ("data.Tokenize.vocab_type=subword", "no subword vocabulary"),
    ],
)
def test_a_pipeline_that_seedbed_cannot_follow_is_named(gin, override, message):
    with pytest.raises(UnsupportedError, match=message):
        seedbed.import_config(gin(PIPELINE), override).experiment  # noqa: B018


def test_a_waived_vocabulary_is_replaced_by_a_trained_one(gin):
    key = "data.Tokenize.vocab_type"
    file = gin(f"{PIPELINE}{key} = 'subword'\ndata.Tokenize.n_reserved_ids = 0\n")
    tokens = seedbed.import_config(file, allow=[key]).experiment.task.tokens
    assert (tokens.tokenizer, tokens.size) == (None, 320)


def test_pairs_of_tensor2tensor_score_only_their_targets(gin, tmp_path):
    pairs = [{"inputs": [5, 6, 1], "targets": [7, 1]}, {"inputs": [8] * 5, "targets": [9] * 5}]
    (tmp_path / "ende-train-00000-of-00001").write_bytes(framed(map(example, pairs)))
    text = (
        f"{MODEL}data_streams.dataset_name = 't2t_ende'\nwmt_concat_preprocess.max_length = 3\n"
        f"data_streams.data_dir = '{tmp_path}'\ndata_streams.preprocess_fn = @wmt_concat_preprocess"
    )
    short, cut = examples(seedbed.import_config(gin(text)).experiment)
    assert short["tokens"].tolist() == [5, 6, 1, 0, 7, 1, 0]
    assert short["weights"].tolist() == [0, 0, 0, 0, 1, 1, 0]
    assert cut["tokens"].tolist() == [8, 8, 8, 0, 9, 9, 9]


def test_the_first_frames_of_each_video_are_an_example(shared, tmp_path):
    def frame(number, shade):
        Image.new("RGB", (64, 64), (shade, 1, 2)).save(picture := io.BytesIO(), "png")
        return example({"frame_number": [number], "image/encoded": [picture.getvalue()]})

    frames = [frame(number, 10 * n) for n, number in enumerate([0, 1, 2, 0, 0, 1])]
    (tmp_path / "video_bair_robot_pushing-train-00000-of-00001").write_bytes(framed(frames))
    file = shared / "configs/upstream/trax/reformer_bair_robot_pushing.gin"
    found = examples(seedbed.import_config(file, f"data_streams.data_dir={tmp_path}").experiment)
    assert [x["tokens"][[0, 1, 12_288]].tolist() for x in found] == [[0, 1, 10], [40, 1, 50]]
    assert found[0]["weights"].tolist() == [0] * 12_288 + [1] * 12_288


@pytest.mark.parametrize("name", ["sequence_copy_inputs", "addition_inputs"])
def test_generated_problems_have_upstreams_lengths_and_ids(gin, name):
    sizes = [f"{name}.{key}={value}" for key, value in (TRAX["sizes"] | {"batch_size": 4}).items()]
    experiment = seedbed.import_config(gin(MODEL), *sizes).experiment
    for split, expected in TRAX[name].items():
        source = experiment.splits()[split]
        rows = [(x["tokens"], x["weights"]) for x in map(source.read, range(5000))]
        assert expected == {
            "question_lengths": sorted({weights.argmax() for _, weights in rows}),
            "answer_lengths": sorted({weights.sum() for _, weights in rows}),
            "ids": sorted({id for x, weights in rows for id in x[: weights.argmax()]}),
        }
        assert max(len(x) for x, _ in rows) <= experiment.task.tokens.length


@given(st.integers(0, 1000), st.integers(5, 20), st.integers(3, 12))
def test_generated_answers_are_right(seed, vocabulary, length):
    def number(ids):
        return sum((id - 1) * (vocabulary - 3) ** place for place, id in enumerate(ids))

    sizes, rng = {"vocabulary": vocabulary, "max_length": length}, np.random.default_rng(seed)
    question, answer = AdditionProblems(**sizes).draw(rng)
    plus = question.index(vocabulary - 2)
    assert number(question[1:plus]) + number(question[plus + 1 : -1]) == number(answer)
    question, answer = CopyProblems(**sizes, reverse=True).draw(rng)
    assert question == [0, *answer[::-1], 0]


class Counting(Excerpts):
    """One document whose tokens count from 1."""

    def __init__(self, prompt, text):
        self.prompt_lengths, self.lengths = np.array([prompt]), np.array([prompt + text])
        self.vocabulary, self.encoding = 100, ""

    def read(self, index, start, stop):
        tokens = np.arange(start, stop) + 1
        return {"tokens": tokens, "sizes": tokens, "text_bytes": tokens}


_LIMITS = st.none() | st.integers(1, 6)


@given(
    st.integers(0, 6), st.integers(0, 6), _LIMITS, _LIMITS, st.sampled_from([None, 0]), st.data()
)
def test_any_span_of_a_trimmed_document(prompt, text, max_prompt, max_text, separator, data):
    trimmed = TrimmedExcerpts(Counting(prompt, text), Trim(max_prompt, max_text, separator))
    ids = list(range(1, prompt + text + 1))
    expected = ids[:prompt][:max_prompt] + [0] * (separator == 0) + ids[prompt:][:max_text]
    start, stop = sorted(data.draw(st.integers(0, len(expected))) for _ in range(2))
    assert trimmed.lengths.tolist() == [len(expected)]
    assert trimmed.read(0, start, stop)["tokens"].tolist() == expected[start:stop]


def test_an_override_in_model_gardens_spelling_outlasts_new_data_too(colours, tmp_path):
    (file := tmp_path / "params.yaml").write_text("runtime: {}\n")
    imported = import_if_foreign(
        file, ["task.model.num_classes=9"], ImportOptions("resnet_imagenet")
    )
    assert resolve(*imported, colours)[0].task.num_classes == 9
