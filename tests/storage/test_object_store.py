"""Run folders in an S3 stand-in on loopback, with dummy credentials."""

import json
import signal
import tempfile
import uuid

import numpy as np
import pytest
from object_store import s3_stand_in
from rankers import TINY_DLRM
from support import logged, run_cli, saved_bytes, saved_steps, start_cli, status, wait_until

import seedbed
from seedbed import chunked
from seedbed.checkpoints import Checkpoint, open_store
from seedbed.errors import InputError, RunError
from seedbed.storage import lease, locate
from seedbed.storage.lease import Lease
from seedbed.storage.location import files_in, upload

SETTINGS = ("outside:ratings", "checkpoint.every=3", "eval.every=4")


@pytest.fixture(scope="module", autouse=True)
def _stand_in():
    with s3_stand_in("runs"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(lease, "RENEWAL_SECONDS", 0.2)
        yield


@pytest.fixture
def url():
    return f"s3://runs/{uuid.uuid4().hex}/run [1] é#?"


@pytest.mark.smoke
def test_a_run_trains_resumes_branches_and_exports(url, tmp_path):
    whole = seedbed.train(*SETTINGS, out=tmp_path / "whole").path
    seedbed.train(*SETTINGS, "profile.steps=[2]", out=url, stop_at=5)
    run = seedbed.train(*SETTINGS, out=url)
    assert (logged(url), saved_bytes(url)) == (logged(whole), saved_bytes(whole))
    assert (saved_steps(url), status(url)["state"]) == ([9, 12], "finished")
    assert len(files_in(run.path / "tensorboard")) == 1
    assert files_in(run.path / "profile" / "step-2")
    assert run.evaluate()[0]["loss"] == logged(whole)[-1]["loss"]
    branch = seedbed.train(*SETTINGS, out=tmp_path / "branch", from_run=f"{url}:9").path
    assert saved_bytes(branch) == saved_bytes(whole)
    assert (
        run.export(f"{url}/w.safetensors").stat().st_size
        == run.export(tmp_path / "w.safetensors").stat().st_size
    )


def test_damage_and_half_an_upload_are_passed_over(url, tmp_path, monkeypatch, caplog):
    def cut_short(source, target, names):
        upload(source, target, [*names][:-1] if target.name == "9" else names)
        if target.name == "9":
            raise ConnectionResetError("the line went dead")

    with monkeypatch.context() as patch:
        patch.setattr("seedbed.checkpoints.store.upload", cut_short)
        with pytest.raises(RunError, match="9: could not be saved: the line went dead"):
            seedbed.train(*SETTINGS, out=url)
    assert saved_steps(url) == [3, 6]
    (locate(url) / "checkpoints/6/arrays/manifest.ocdbt").write_bytes(b"x")
    seedbed.train(*SETTINGS, out=url)
    assert f"{url}/checkpoints/6 is damaged" in caplog.text
    whole = seedbed.train(*SETTINGS, out=tmp_path).path
    assert (logged(url), saved_bytes(url)) == (logged(whole), saved_bytes(whole))


@pytest.mark.slow
def test_two_hosts_upload_their_own_shards_and_resume_from_them(url):
    command = ("train", *TINY_DLRM, "mesh.fully_sharded=true", "checkpoint.every=4")
    command += ("--processes", 2, "--out", url)
    assert run_cli(*command).returncode == 0
    whole, store = (logged(url), saved_bytes(url)), open_store(locate(url) / "checkpoints")
    files = files_in(store.folder)
    assert {name.rsplit("-", 2)[0] for name in files if name.endswith("/_METADATA")} == {
        f"{step}/shards/{host}" for step in (8, 12) for host in (0, 1)
    }
    damaged = next(name for name in files if name.startswith("12/shards/1-"))
    (store.folder / damaged).write_bytes(b"x")
    assert "Resuming at step 8" in run_cli(*command).stderr
    assert (logged(url), saved_bytes(url)) == whole
    assert not files_in(store.scratch)


def test_a_live_trainer_keeps_its_folder_and_a_killed_one_loses_it(url):
    long = (*SETTINGS, "train.steps=100000")
    with start_cli("train", *long, "--out", url) as process:
        try:
            wait_until(lambda: saved_steps(url), process)
            with pytest.raises(InputError, match="another trainer is running here"):
                seedbed.train(*long, out=url)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    stop_at = saved_steps(url)[-1] + 2
    seedbed.train(*long, out=url, stop_at=stop_at)
    assert [row["step"] for row in logged(url, "train")] == list(range(1, stop_at + 1))


def test_another_machines_lease_holds_only_while_it_is_renewed(url, monkeypatch):
    file = locate(url) / ".lock"
    with monkeypatch.context() as patch:
        patch.setattr(lease.socket, "gethostname", lambda: "elsewhere")
        theirs = Lease(file)
    assert theirs.acquire()
    assert not Lease(file).acquire()
    theirs._released.set()  # As if it had stalled.
    theirs._renewer.join()
    ours = Lease(file)
    assert ours.acquire()
    with pytest.raises(RunError, match="another trainer took over"):
        theirs.check()
    theirs.release()
    ours.check()
    ours.release()
    assert json.loads(file.read_text()) == {}


def test_bad_addresses_are_explained():
    with pytest.raises(
        InputError, match=r"cannot be used as a run folder: .*bucket does not exist"
    ):
        seedbed.train(*SETTINGS, out="s3://absent/run")
    with pytest.raises(InputError, match="is not a run folder"):
        seedbed.load("s3://runs/absent")
    with pytest.raises(InputError, match="give a local path, or s3://"):
        locate("ftp://host/run")
    with pytest.raises(InputError, match="pip install 'adlfs'"):
        locate("az://container/run")


def test_a_table_in_chunks_outlives_its_download_and_no_longer(url, monkeypatch, tmp_path):
    monkeypatch.setattr(chunked, "CHUNK_BYTES", 64)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table, store = np.arange(60, dtype=np.float32).reshape(-1, 2), open_store(locate(url))
    source = chunked.Chunked(table.shape, table.dtype, lambda start, stop: table[start:stop])
    store.save(Checkpoint(1, {"params/table": source}, {}))
    stored = store.read(1).arrays["params/table"]
    np.testing.assert_array_equal(stored[5:23], table[5:23])
    del stored
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["x.safetensors", "x.stablehlo", "x.onnx", "x.html", "x.png"])
def test_output_in_a_bucket_replaces_only_its_own_kind(url, name, train, colours):
    run, target = train("log.every=100").path, locate(url) / name

    def write():
        if name == "x.html":
            seedbed.report(run, output=target)
        elif name == "x.png":
            seedbed.inspect_data(colours, config="digits", output=target)
        else:
            seedbed.export(run, target)

    write()
    write()
    assert len(target.read_bytes()) > 100
    target.write_bytes(b"mine")
    with pytest.raises(InputError, match="already exists"):
        write()
    assert target.read_bytes() == b"mine"


def test_a_sweep_trains_and_is_reported_in_a_store(url):
    rows = seedbed.sweep("outside:ratings", "seed=0,1", "train.steps=2", out=url)
    assert rows[0]["runs"] == [f"{url}/seed=0", f"{url}/seed=1"]
    assert (rows[0]["count"], seedbed.report(url)) == (2, rows)
