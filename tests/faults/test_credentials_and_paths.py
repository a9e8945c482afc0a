"""No credential is stored, shown or exported, and exports do not describe the machine."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pydantic
import pytest
import yaml
from support import TINY

import seedbed
from seedbed.callbacks import Callback, CallbackConfig
from seedbed.errors import InputError, SeedbedError

SECRET = "hunter2"


class Notifier(CallbackConfig):
    url: str = ""
    api_key: str = ""
    pad_token: str = "<pad>"
    login: pydantic.SecretStr | None = None
    fails: bool = False

    def build(self):
        assert self.login is None or self.login.get_secret_value() == SECRET
        return _Failing(self.url) if self.fails else Callback()


class _Failing(Callback):
    def __init__(self, url):
        self.url = url

    def on_start(self, run):
        raise ConnectionError(f"cannot reach {self.url}")


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.setattr(Notifier, "__module__", "notifiers")
    monkeypatch.setitem(sys.modules, "notifiers", sys.modules[__name__])


def notifier(settings=f"url: 'https://ann:{SECRET}@127.0.0.1/a'"):
    return f"callbacks=[{{type: 'notifiers:Notifier', {settings}}}]"


def files_with(text, folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return [file.name for file in files if str(text).encode() in file.read_bytes()]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (f"https://ann:{SECRET}@host:5000/a", "https://***@host:5000/a"),
        (f"postgresql+psycopg://ann:a/@{SECRET}@host/db", "postgresql+psycopg://***@host/db"),
        (f"https://{SECRET}@host", "https://***@host"),
        (f"redis://:{SECRET}@host", "redis://***@host"),
        (
            f"https://host/a?x=1&access_token={SECRET}&y=2",
            "https://host/a?x=1&access_token=***&y=2",
        ),
        (f"mysql://host/db?user=ann&password={SECRET}", "mysql://host/db?user=ann&password=***"),
        ("http://host:5000/@ann", "http://host:5000/@ann"),
        ("sqlite:///runs/a@b.db", "sqlite:///runs/a@b.db"),
    ],
)
def test_show_masks_the_credentials_in_a_url(url, shown):
    text = seedbed.show("digits", f"callbacks=[{{type: mlflow, tracking_uri: '{url}'}}]")
    assert f"tracking_uri: {shown}\n" in text


def test_names_from_the_data_are_not_masked():
    classes = ["https://shop/item?key=1", "https://shop/item?key=2"]
    assert (
        yaml.safe_load(seedbed.show("digits", f"task.classes={classes}"))["task"]["classes"]
        == classes
    )


def test_a_run_stores_and_shows_no_credential(train, tmp_path, caplog):
    settings = f"url: 'https://ann:{SECRET}@127.0.0.1', api_key: {SECRET}, login: {SECRET}"
    run = train(notifier(settings), stop_at=4)
    run.export(tmp_path / "model.safetensors")
    assert files_with(SECRET, tmp_path) == []
    assert "pad_token: <pad>" in (run.path / "config.yaml").read_text()

    assert train(notifier(settings.replace("ann:", "ann:new")), stop_at=8).step == 8
    assert "Changed" not in caplog.text
    train(notifier(settings.replace("127.0.0.1", "localhost")))
    assert 'Changed: callbacks.0.url: "https://***@127.0.0.1" -> ' in caplog.text
    assert SECRET not in caplog.text


def test_a_password_that_an_earlier_release_stored_goes_no_further(train, tmp_path, caplog):
    run, other = train(notifier("url: old"), stop_at=4).path, train(out="other").path
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("url: old", f"url: https://a:{SECRET}@host"))
    opened = seedbed.load(run)
    opened.export(tmp_path / "model.safetensors")
    rows = seedbed.report([run, other], output=tmp_path / "report.html")
    assert SECRET not in f"{rows} {opened.config!r} {seedbed.show(config)}"
    assert files_with(SECRET, tmp_path) == ["config.yaml"]
    train(notifier(f"url: 'https://a:{SECRET}@host'"))
    assert ("Changed" in caplog.text, files_with(SECRET, tmp_path)) == (False, [])


def test_errors_and_the_status_hold_no_credential(train, tmp_path):
    url = f"https://ann:{SECRET}@127.0.0.1"
    for mistake in (
        notifier(f"urll: '{url}'"),
        notifier(f"api_key: {SECRET}, x: 1"),
        f"seed={url}",
    ):
        with pytest.raises(SeedbedError) as caught:
            train(mistake)
        assert SECRET not in str(caught.value)
    with pytest.raises(ConnectionError):
        train(notifier(f"url: '{url}', fails: true"))
    assert files_with("cannot reach https://***@127.0.0.1", tmp_path) == ["status.json"]


def test_training_from_a_stored_config_asks_for_the_credential_again(train):
    run = train(notifier(), stop_at=4).path
    with pytest.raises(InputError, match=r"callbacks\.0\.url: has \*\*\* in place of a credential"):
        seedbed.train(run / "config.yaml", out=run)
    again = f"callbacks.0.url=https://ann:{SECRET}@127.0.0.1/a"
    assert seedbed.train(run / "config.yaml", again, out=run).step == 12


@pytest.fixture(scope="module")
def warm_run(tmp_path_factory, colours, trained):
    out = tmp_path_factory.mktemp("warm") / "run"
    return seedbed.train("digits", *TINY, f"init.weights={trained.path}", data=colours, out=out)


@pytest.mark.parametrize("format", ["safetensors", "stablehlo", "onnx"])
def test_an_export_holds_no_local_path(warm_run, tmp_path, tmp_path_factory, format):
    file = warm_run.export(tmp_path / f"model.{format}")
    for folder in (tmp_path_factory.getbasetemp(), Path(seedbed.__file__).parent, sys.prefix):
        assert files_with(folder, tmp_path) == []
    if format == "safetensors":
        image = np.zeros((8, 8, 3), np.uint8)
        assert seedbed.predict(file, image) == warm_run.predict(image)


def test_an_export_keeps_the_holdout_without_knowing_the_path(colours, tmp_path):
    run = seedbed.train("digits", *TINY, data=colours / "train", out=tmp_path / "run")
    file = run.export(tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="--data"):
        seedbed.evaluate(file)
    moved = shutil.copytree(colours / "train", tmp_path / "moved")
    (expected,), (scores,) = run.evaluate(), seedbed.evaluate(file, data=moved)
    assert (scores, scores["examples"], scores["overlap"]) == (expected, 3, 0)
