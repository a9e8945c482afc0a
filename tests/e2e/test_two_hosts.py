"""Two real processes on loopback: how they join, and their checkpoints' memory and failures."""

import contextlib
import json
import os
import resource
import shutil
import socket
import subprocess
import sys

import psutil
import pytest
from rankers import TINY_DLRM
from support import TESTS, logged, saved_bytes, saved_steps, start_cli, status, wait_until

import seedbed

pytestmark = pytest.mark.slow

COMMAND = (
    *("train", *TINY_DLRM, "embeddings.optimizer=adagrad", "mesh.fully_sharded=true"),
    *("checkpoint.every=2", "checkpoint.keep_last=9"),
)


def on_two_hosts(start):
    """Runs `start(index, variables)` for each host, and returns their exit codes and output."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    cluster = {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
    with contextlib.ExitStack() as stack:
        hosts = []
        for index in range(2):
            hosts.append(
                stack.enter_context(start(index, cluster | {"JAX_PROCESS_ID": str(index)}))
            )
            stack.callback(hosts[-1].kill)
        outputs = [host.communicate(timeout=300) for host in hosts]
    return [host.returncode for host in hosts], *zip(*outputs, strict=True)


def train(*arguments):
    return on_two_hosts(lambda _, variables: start_cli(*COMMAND, *arguments, env=variables))


def start_script(name, *arguments, variables, **options):
    command = [sys.executable, TESTS / "e2e" / name, *map(str, arguments)]
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | variables, text=True, **options)


def measure(folder, action):
    codes, stdouts, stderrs = on_two_hosts(
        lambda _, variables: start_script("measure_saving.py", folder, action, variables=variables)
    )
    assert codes == [0, 0], stderrs
    return [json.loads(stdout) for stdout in stdouts]


def test_no_process_grows_by_the_whole_state(tmp_path):
    """The devices are CPUs, so a process's own half of the state counts as its memory too."""
    saved, restored = measure(tmp_path, "save"), measure(tmp_path, "restore")
    shutil.rmtree(tmp_path / "1")
    assert [host["digest"] for host in saved] == [host["digest"] for host in restored]
    for host in (*saved, *restored):
        print(host["state"], host["growth"])
        assert host["state"] > 5e8
        # What the allocator keeps makes it 0.7 to 0.85 of the state. A whole copy would add 1.
        assert max(host["growth"].values()) < host["state"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    codes, _, stderrs = train("--out", run)
    assert codes == [0, 0], stderrs
    return run


def largest_file(run, step, host):
    files = (run / "checkpoints" / str(step) / "shards").glob(f"{host}-*/**/*")
    return max(filter(os.path.isfile, files), key=os.path.getsize)


def test_hosts_fall_back_together_and_fail_together(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    flipped, cut, gone = (largest_file(run, *at) for at in ((12, 1), (10, 0), (8, 1)))
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    cut.write_bytes(cut.read_bytes()[:-1])
    gone.unlink()

    def with_a_full_disk_on_the_second(index, variables):
        host = start_cli(*COMMAND, "--out", run, env=variables)
        if index == 1:  # Not before it has cached its data.
            wait_until(lambda: saved_steps(run)[-1] == 6, host)
            psutil.Process(host.pid).rlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
        return host

    codes, _, stderrs = on_two_hosts(with_a_full_disk_on_the_second)
    for file, fault in ((flipped, "fails its"), (cut, "fails its"), (gone, "is missing")):
        assert f"{file.name} {fault}" in stderrs[0]
    assert "Resuming at step 6" in stderrs[0]
    for stderr in stderrs:
        assert "8: could not be saved: File too large, in process 1" in stderr
        assert "Traceback" not in stderr
    assert (codes, saved_steps(run), status(run)["state"]) == ([1, 1], [2, 4, 6], "failed")
    assert not (run / "checkpoints" / ".partial").exists()

    assert train("--out", run)[0] == [0, 0]
    assert (logged(run), saved_bytes(run)) == (logged(unbroken), saved_bytes(unbroken))


def test_a_branch_on_two_hosts_and_a_laptop_open_the_shards(unbroken, tmp_path):
    codes, _, stderrs = train("--from", f"{unbroken}:8", "--out", tmp_path)
    assert codes == [0, 0], stderrs
    assert saved_bytes(tmp_path) == saved_bytes(unbroken)
    run = seedbed.load(unbroken)
    assert run.evaluate()[0]["loss"] == pytest.approx(logged(unbroken)[-1]["loss"], rel=1e-5)
    exported = seedbed.load(run.export(tmp_path / "model.safetensors"))
    assert exported.step == 12


def test_a_stored_run_resumes_on_two_hosts_which_cache_no_compiled_code(tmp_path):
    """This run's step deadlocked whenever the lead had it from the cache."""
    run = shutil.copytree(TESTS / "runs" / "stored" / "two_hosts", tmp_path / "run")
    command = ("train", run / "config.yaml", "--out", run, "--stop-at", 7)
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    codes, _, stderrs = on_two_hosts(lambda _, env: start_cli(*command, env=env | cache))
    assert codes == [0, 0], stderrs
    expected = json.loads((run / "expected.json").read_text())["losses"]
    assert [row["loss"] for row in logged(run)[-2:]] == pytest.approx(expected, rel=1e-3)
    assert not list(tmp_path.glob("cache/*"))


def test_a_folder_that_is_not_shared_is_refused_before_training(tmp_path):
    codes, _, stderrs = on_two_hosts(
        lambda index, variables: start_cli(*COMMAND, "--out", tmp_path / str(index), env=variables)
    )
    assert codes == [2, 2]
    assert all("process 1 cannot see what process 0 writes" in stderr for stderr in stderrs)
    assert {path.name for path in (tmp_path / "0").iterdir()} <= {".lock"}


def test_hosts_without_a_coordinator_save_and_resume_as_on_a_tpu_pod(unbroken, tmp_path):
    def train_on_a_pod(*flags):
        command = ("stand_in_host.py", "pod", *COMMAND, "--out", tmp_path, *flags)
        codes, stdouts, stderrs = on_two_hosts(lambda _, env: start_script(*command, variables=env))
        assert codes == [0, 0], stderrs
        return stdouts, stderrs

    train_on_a_pod("--stop-at", 5)
    stdouts, stderrs = train_on_a_pod()
    assert "Resuming at step 5" in stderrs[0]
    assert [stdout[:8] for stdout in stdouts] == ["Finished", ""]
    assert (logged(tmp_path), saved_bytes(tmp_path)) == (logged(unbroken), saved_bytes(unbroken))


@pytest.mark.parametrize("is_shared", [True, False])
def test_hosts_divide_their_gpus_and_keep_only_a_cache_that_both_see(is_shared, tmp_path):
    def start(index, variables):
        (home := tmp_path / str(0 if is_shared else index)).mkdir(exist_ok=True)
        own = {"CUDA_VISIBLE_DEVICES": "2,3,6,7", "JAX_COMPILATION_CACHE_DIR": "cache"}
        return start_script("stand_in_host.py", "gpus", variables=variables | own, cwd=home)

    codes, stdouts, stderrs = on_two_hosts(start)
    assert codes == [0, 0], stderrs
    assert list(map(json.loads, stdouts)) == [["0,1", is_shared], ["2,3", is_shared]]
    assert ("process 1 does not see what process 0 writes" in stderrs[0]) != is_shared
    assert not list(tmp_path.glob("*/cache/.shared*"))


def test_hosts_with_unequal_devices_are_refused(tmp_path):
    def start(index, variables):
        devices = {"JAX_NUM_CPU_DEVICES": str(2 - index)}
        return start_cli(*COMMAND, "--out", tmp_path, env=variables | devices)

    codes, _, stderrs = on_two_hosts(start)
    assert codes == [2, 2], stderrs
    assert all("process 0 has 2 and process 1 has 1" in stderr for stderr in stderrs)
