"""Downloads from a stand-in for the hub on loopback, shards, and models that Seedbed lacks."""

import hashlib
import http.server
import json
import shutil
import socket
import threading

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants, hf_api
from support import HUB, run_cli

from seedbed.errors import InputError, UnsupportedError
from seedbed.pretrained import open_weights

INDEX = "model.safetensors.index.json"
TIMM = {"num_classes": 2, "pretrained_cfg": {"mean": [0, 0, 0], "std": [1, 1, 1]}}


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(HUB / "vit", tmp_path / "model")


@pytest.fixture
def sharded(model):
    tensors = safetensors.numpy.load_file(model / "model.safetensors")
    (model / "model.safetensors").unlink()
    files = {name: f"model-{n % 2}.safetensors" for n, name in enumerate(tensors)}
    for file in set(files.values()):
        shard = {name: x for name, x in tensors.items() if files[name] == file}
        safetensors.numpy.save_file(shard, model / file)
    (model / INDEX).write_text(json.dumps({"weight_map": files}))
    return model


@pytest.fixture
def point_hub_at(monkeypatch, tmp_path):
    def point(port):
        endpoint = f"http://127.0.0.1:{port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(hf_api.api, "endpoint", endpoint)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # The client waits between its tries.
    return point


@pytest.fixture
def hub(model, point_hub_at):
    """Serves `model` as lab/open, refuses the other models, and lists the files that it sent."""
    refusals = {
        "gated": (403, "GatedRepo"),
        "absent": (404, "RepoNotFound"),
        "proxied": (403, ""),
        "broken": (500, ""),
    }
    sent = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            _, _, name, _, revision, file = self.path.split("/")
            status, code = refusals.get(name, (200, ""))
            if revision not in ("main", "0" * 40):
                status, code = 404, "RevisionNotFound"
            elif status == 200 and not (model / file).exists():
                status, code = 404, "EntryNotFound"
            body = (model / file).read_bytes() if status == 200 else b""
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", len(body))
            self.end_headers()
            return file, body

        def do_GET(self):
            file, body = self.do_HEAD()
            sent.append(file)
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        point_hub_at(server.server_port)
        yield sent
        server.shutdown()


def arrays_of(location):
    return open_weights(str(location)).read({}).arrays


def test_shards_give_what_one_file_does_also_offline(sharded, hub, monkeypatch):
    whole = arrays_of(HUB / "vit")
    np.testing.assert_equal(arrays_of(sharded), whole)
    np.testing.assert_equal(arrays_of("hf:lab/open"), whole)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_equal(arrays_of("hf:lab/open"), whole)


@pytest.mark.parametrize(
    ("shard", "message"),
    [
        ("../model/model-0.safetensors", "weight_map.extra cannot be"),
        ("pytorch_model.bin", "weight_map.extra cannot be"),
        ("model-2.safetensors", "has no model-2.safetensors"),
        ("copy.safetensors", "repeats .* from another shard"),
    ],
)
def test_a_bad_shard_is_named(shard, message, sharded):
    shutil.copy(sharded / "model-0.safetensors", sharded / "copy.safetensors")
    index = json.loads((sharded / INDEX).read_text())
    (sharded / INDEX).write_text(json.dumps({"weight_map": index["weight_map"] | {"extra": shard}}))
    with pytest.raises(InputError, match=message):
        arrays_of(sharded)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gated", "the model is gated. Accept its terms"),
        ("absent", "the hub has no such model"),
        ("open@v9", "has no such revision"),
        ("proxied", "the hub refused it (HTTP 403)"),
        ("broken", "(HTTP 500). Try again later"),
    ],
)
def test_each_refusal_has_its_own_message(name, message, hub):
    result = run_cli("predict", f"hf:lab/{name}", "photo.png")
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_an_unreachable_hub_is_named(point_hub_at):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        point_hub_at(unanswered.getsockname()[1])
        with pytest.raises(InputError, match=r"at http://127\.0\.0\.1:\d+ cannot be reached"):
            arrays_of("hf:lab/open")


def test_a_pickle_is_named_and_not_fetched(model, hub):
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"only pytorch_model\.bin\. Seedbed reads no pickled"):
        arrays_of("hf:lab/open")
    assert "config.json" in hub
    assert "pytorch_model.bin" not in hub

    (model / "pytorch_model.bin").unlink()
    with pytest.raises(InputError, match=r"has neither model\.safetensors nor"):
        arrays_of("hf:lab/open")


@pytest.mark.parametrize(
    ("config", "nearest"),
    [
        ({"architecture": "swin_tiny_patch4_window7_224"}, "timm's vit_tiny_patch16_224"),
        ({"architecture": "mobilenetv4_hybrid_medium"}, "timm's mobilenetv4_conv_medium"),
        ({"architecture": "convnext_nano_ols"}, "timm's convnext_nano"),
        ({"architecture": "resnext50_32x4d", "model_type": "timm_wrapper"}, "timm's resnet50"),
        ({"model_type": "convnextv2"}, "timm's convnextv2_"),
        ({"model_type": "dinov3_vit"}, "Transformers' dinov2"),
    ],
)
def test_an_unsupported_model_is_refused_by_name_with_the_nearest(config, nearest, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    name = next(iter(config.values()))
    with pytest.raises(UnsupportedError, match=f"is '{name}', .* that it reads is {nearest}"):
        arrays_of(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"global_pool": "avg"}, "global_pool is 'avg'"),
        ({"model_args": {"act_layer": "quick_gelu", "drop_rate": 0.1}}, r"args \['act_layer'\]"),
    ],
)
def test_a_changed_timm_model_is_refused(changes, message, tmp_path):
    config = TIMM | {"architecture": "vit_tiny_patch16_224"} | changes
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UnsupportedError, match=message):
        arrays_of(tmp_path)
