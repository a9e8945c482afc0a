import numpy as np
import pytest
from sklearn.datasets import load_digits

from seedbed.data import digits
from seedbed.errors import DataError


@pytest.mark.smoke
def test_the_packaged_digits_are_those_of_scikit_learn():
    source, expected = digits._AllDigits(), load_digits()
    images = np.stack([source.read(index)["image"] for index in range(len(source))])
    assert (images.shape, images.dtype) == ((1797, 8, 8, 3), np.uint8)
    assert (images == np.round(expected.images * (255 / 16))[..., None]).all()
    assert source.labels == [str(label) for label in expected.target]


def test_a_source_folder_that_was_never_installed_says_how_to_get_the_digits(monkeypatch, tmp_path):
    monkeypatch.setattr(digits, "_FILE", tmp_path / "digits.npz")
    with pytest.raises(DataError, match="pip install -e"):
        digits._AllDigits()
