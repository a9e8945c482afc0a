import jax
import numpy as np
import pytest
from PIL import Image
from support import logged, saved_bytes
from videos import TINY_VIDEO, numbered, numbers_of, write_video

import seedbed
from seedbed.data.digits import Digits
from seedbed.data.video.frames import open_video
from seedbed.errors import ConfigError, DataError
from seedbed.nn import Mode
from seedbed.resolve.experiment import load_config


def experiment_with(*overrides):
    return load_config(TINY_VIDEO[0], [*TINY_VIDEO[1:], *overrides])


def pixels_of(file, training, *overrides, seed=0):
    task = experiment_with("task.num_classes=2", *overrides).task.build()
    record = {"video": open_video(file)}
    return task.example(lambda _: record, 0, np.random.default_rng(seed), training)["image"]


def test_clips_have_exactly_the_expected_frames(tmp_path):
    long, short = (write_video(tmp_path / f"{n}.mp4", numbered(n)) for n in (40, 3))
    eight = ("task.clip={frames: 8, stride: 2}", "task.views.frames=8")
    assert [numbers_of(x) for x in pixels_of(long, False, *eight)] == [
        [*range(0, 16, 2)],
        [*range(24, 40, 2)],
    ]
    assert numbers_of(pixels_of(short, False, *eight)[0]) == [0, 2, 1, 0, 2, 1, 0, 2]
    clips = [numbers_of(pixels_of(long, True, *eight, seed=n)) for n in range(6)]
    assert all(x == list(range(x[0], x[0] + 16, 2)) for x in clips)
    assert len({x[0] for x in clips}) > 2


def test_a_clip_has_one_crop_and_one_flip(tmp_path):
    still = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    )
    for number in range(6):
        still.save(tmp_path / f"{number}.png")
    augment = "task.augment=[random_resized_crop, flip, rand_augment]"
    clips = np.stack([pixels_of(tmp_path, True, augment, seed=n) for n in range(4)])
    assert (clips == clips[:, :1]).all()
    assert len({x.tobytes() for x in clips}) == 4


def test_cutmix_cuts_every_frame_alike():
    task = experiment_with("task.num_classes=2", "task.mix={mixup_alpha: 0}").task.build()
    clips = np.zeros((8, 3, 8, 8, 3), np.uint8) + np.uint8([0, 255] * 4)[:, None, None, None, None]
    batch = {"image": clips, "label": np.array([0, 1] * 4), "valid": np.ones(8, bool)}
    mixed = jax.jit(task.mix_batch)(batch, jax.random.key(0))
    assert (mixed["image"] == mixed["image"][:, :1]).all()
    assert (mixed["image"] != clips).any()
    np.testing.assert_allclose(
        mixed["image"].mean((1, 2, 3, 4)) / 255, mixed["mixed_targets"][:, 1], atol=1e-5
    )


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """One file fails when it is opened, and one folder only when its frames are decoded."""
    root = tmp_path_factory.mktemp("clips")
    for number, name in enumerate(("dark", "dim", "light", "white")):
        for n in range(3):
            write_video(root / name / f"{n}.mp4", numbered(64)[15 * number + n :][:8])
    (root / "dark/broken.mp4").write_bytes(b"no video")
    (root / "light/frames").mkdir()
    (root / "light/frames/0.jpg").touch()
    return root


def test_broken_videos_are_named_skipped_and_counted(clips, tmp_path, caplog):
    settings = ("data.max_unreadable=0.5", "data.holdout=0", "checkpoint.best=null")
    arguments = (experiment_with(), *settings)
    whole = seedbed.train(*arguments, data=clips, out=tmp_path / "whole")
    assert "broken.mp4 is damaged, or no video" in caplog.text
    assert "frames has a frame, 0.jpg, that is empty" in caplog.text
    assert logged(whole.path)[-1]["unreadable"] == 2
    seedbed.train(*arguments, data=clips, out=tmp_path / "parts", stop_at=2)
    assert saved_bytes(
        seedbed.train(*arguments, data=clips, out=tmp_path / "parts").path
    ) == saved_bytes(whole.path)

    (scores,) = seedbed.evaluate(whole.path, "task.views.crops=3", split="train")
    assert (scores["examples"], scores["unreadable"]) == (12, 2)
    found = whole.predict(clips / "light")
    assert ["error" in x for x in found] == [False, False, False, True]
    twice = seedbed.predict(whole.path, clips / "light/0.mp4", ensemble=[whole.path])
    assert twice[0]["score"] == pytest.approx(found[0]["score"], abs=1e-5)


def test_a_videos_probabilities_are_the_mean_of_its_views():
    task = experiment_with("task.num_classes=2").task.build()
    views = np.float32([[0, 255, 255]])[..., None, None, None, None] * np.ones((3, 8, 8, 3))
    mode = Mode(False, jax.random.key(0), np.arange(1))

    def model(clips, mode):
        return jax.numpy.where(clips.mean() > 0, np.log([[0.9, 0.1]]), np.log([[0.3, 0.7]]))

    found = task.probabilities(task.forward(model, {"image": views}, mode))
    np.testing.assert_allclose(found, [[0.7, 0.3]], rtol=1e-5)


def test_images_and_videos_are_not_confused():
    with pytest.raises(ConfigError, match="resnet is for images"):
        load_config("quick_video", ["task.backbone={type: resnet, depth: 18}"])
    with pytest.raises(ConfigError, match="resnet3d for video"):
        seedbed.check("digits", "task.backbone={type: resnet3d, depth: 18}")
    with pytest.raises(DataError, match="holds images, but the task takes videos"):
        experiment_with("task.num_classes=10").task.for_fake_data().build().check_split(
            Digits().open()
        )
