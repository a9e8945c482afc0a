"""Trax checkpoints that are foreign, cut or too large: each is named, and nothing in it runs."""

import collections
import contextlib
import gzip
import io
import os
import pickle
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import TESTS, run_cli

import seedbed
from seedbed.errors import InputError, LimitError
from seedbed.experiment.folder import RunFolder
from seedbed.pretrained.formats import plain_pickle
from seedbed.pretrained.formats.array_streams import BoundedStream

FOLDERS = TESTS / "parity" / "reference" / "trax_checkpoints"
LOOP, TRAINER = "transformer_adam_loop", "favor_momentum_trainer"


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(FOLDERS / name, tmp_path / name)


def refusal(folder, *overrides, error=InputError):
    """Returns the message with which a conversion fails, having checked that it left no run."""
    with pytest.raises(error) as caught:
        seedbed.convert(folder / "config.gin", folder, *overrides, out=folder.parent / "run")
    assert not (folder.parent / "run").exists()
    return str(caught.value)


def read(content):
    stream = BoundedStream(Path("x.pkl"), io.BufferedReader(io.BytesIO(content)), 2**20)
    return plain_pickle.read_pickle(stream, ())


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_that_names_a_function_is_refused_and_not_run(copy_of, tmp_path, protocol):
    folder = copy_of(LOOP)
    content = pickle.dumps(MakesAFolder(tmp_path / "made"), protocol)
    (folder / "model.pkl.gz").write_bytes(gzip.compress(content))
    result = run_cli("convert", folder / "config.gin", folder, "--out", tmp_path / "run")
    assert result.returncode == 2
    assert "mkdir'. Seedbed reads only numbers" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == [LOOP]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (collections.Counter(), "names 'collections.Counter'"),
        (np.ma.array([1]), "names 'numpy.ma"),
        (np.array([None]), "array of type 'O8'"),
        (np.zeros(1, [("a", "O")]), "array of type 'V8'"),
        ({(1, 2): 3}, "keys are not names"),
        ({1}, "EMPTY_SET instruction"),
    ],
)
def test_anything_but_plain_data_is_refused(value, message):
    with pytest.raises(InputError, match=message):
        read(pickle.dumps({"flat_weights": [value]}))


@given(
    arrays.arrays(
        arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes(min_dims=0)
    ),
    st.integers(3, 5),
)
def test_arrays_are_read_as_pickle_reads_them(array, protocol):
    given = [array, array.T, array, array.flat[0]]
    for found, expected in zip(read(pickle.dumps(given, protocol)), given, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_an_array_of_jax_is_read_as_numpys():
    assert read(pickle.dumps(jnp.arange(3), 5)).tolist() == [0, 1, 2]


@given(st.data())
def test_any_damage_to_a_pickle_is_an_error_that_can_be_explained(data):
    content = bytearray(pickle.dumps({"a": [np.ones(2), (np.float32(1), None)], "b": 2}, 5))
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(InputError, ValueError, EOFError):
        read(bytes(content))


@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
@pytest.mark.parametrize(
    ("name", "file"),
    [(TRAINER, "model.pkl.gz"), (LOOP, "model.weights.npy.gz"), (LOOP, "model.opt_slots0.npy.gz")],
)
def test_a_cut_file_is_named(copy_of, name, file, kept):
    path = copy_of(name) / file
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert f"{path}: is cut short" in refusal(path.parent)


def test_a_changed_byte_and_a_missing_part_are_named(copy_of):
    path = copy_of(LOOP) / "model.weights.npy.gz"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert f"{path}: is damaged" in refusal(path.parent)
    path.unlink()
    assert f"{path}: is missing" in refusal(path.parent)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("TransformerLM.n_layers=3", "It has 38 arrays, of which the first has the shape (11, 8)"),
        ("TransformerLM.d_ff=7", "mlp/hidden/bias is (6,), not (7,)"),
    ],
)
def test_another_models_checkpoint_is_named(copy_of, override, message):
    found = refusal(copy_of(LOOP), override)
    assert "is a checkpoint of another model" in found
    assert message in found


def test_another_optimizers_state_is_left_out_and_said_to_be(tmp_path):
    folder = FOLDERS / TRAINER  # Momentum's state has the shapes of RMSProp's.
    seedbed.convert(folder / "config.gin", folder, "train.optimizer=@RMSProp", out=tmp_path / "run")
    gaps = " ".join(RunFolder(tmp_path / "run").read_conversion().not_carried)
    assert "is not that of the config's rmsprop" in gaps


def test_sizes_and_nesting_past_the_limits_are_refused_at_once(copy_of, monkeypatch):
    folder = copy_of(LOOP)
    header = {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
    with gzip.open(folder / "model.weights.npy.gz", "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    assert "unpacks to more than 1,024 MiB" in refusal(folder, error=LimitError)

    endless, doubling = [], []
    endless.append(endless)
    for _ in range(30):
        doubling = [doubling, doubling]
    for weights in (endless, doubling):
        (folder / "model.pkl.gz").write_bytes(pickle.dumps({"flat_weights": weights}))
        assert "32 levels or 100,000 arrays" in refusal(folder, error=LimitError)
    monkeypatch.setattr(plain_pickle, "MAX_INSTRUCTIONS", 50)
    assert "50 pickle instructions" in refusal(folder, error=LimitError)
