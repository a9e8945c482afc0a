"""Which GPUs each process takes. benchmarks/slurm.py checks the same with a real Slurm."""

from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seedbed.devices import gpu_shares
from seedbed.devices.gpu_shares import own_view, share_of

VISIBLE = "CUDA_VISIBLE_DEVICES"
EIGHT = "0,1,2,3,4,5,6,7"


def view(machine="a", allowed=range(8), **variables):
    """What a process sees on a machine with eight GPUs, of which its cgroup allows some."""
    with (
        mock.patch.object(gpu_shares.glob, "glob", return_value=[f"/gpu{n}" for n in range(8)]),
        mock.patch.object(gpu_shares.os, "access", lambda file, _: int(file[-1]) in allowed),
        mock.patch.object(gpu_shares.socket, "gethostname", return_value=machine),
    ):
        return own_view(variables)


def taken(views):
    """Each process's indices, or None where it keeps all that it sees."""
    shares = [share_of(process, views).devices for process in range(len(views))]
    return [share and list(share) for share in shares]


def test_the_workers_of_one_slurm_task_get_a_gpu_each():
    task = {VISIBLE: EIGHT, "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_GPUS_PER_TASK": "8"}
    assert taken([view(**task)] * 8) == [[n] for n in range(8)]


@pytest.mark.parametrize("variables", [{}, {VISIBLE: EIGHT}])
def test_two_processes_on_eight_gpus_leave_none_idle(variables):
    assert taken([view(**variables)] * 2) == [[0, 1, 2, 3], [4, 5, 6, 7]]


@pytest.mark.parametrize(
    "views",
    [
        [view(**{VISIBLE: f"{2 * n},{2 * n + 1}"}) for n in range(4)],
        [view(allowed=(2 * n, 2 * n + 1), **{VISIBLE: "0,1"}) for n in range(4)],
        [
            view(SLURM_GPUS_PER_TASK="a100:2", SLURM_PROCID=str(n), **{VISIBLE: "0,1"})
            for n in range(4)
        ],
        [view(machine) for machine in "abcd"],
        [view(JAX_LOCAL_DEVICE_IDS=str(n)) for n in range(4)],
    ],
    ids=["by variable", "by cgroup", "per task", "by machine", "by the user"],
)
def test_gpus_that_are_divided_already_are_left_alone(views):
    assert taken(views) == [None] * 4


def test_gpus_that_cannot_be_counted_go_one_to_each():
    assert taken([view(allowed=())] * 2) == [[0], [1]]


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=12), st.integers(1, 8))
def test_shares_exist_are_equal_and_overlap_only_if_gpus_are_too_few(machines, gpus):
    views = [view(machine, range(gpus)) for machine in machines]
    for machine in set(machines):
        own = [
            x or range(gpus) for m, x in zip(machines, taken(views), strict=True) if m == machine
        ]
        used = [gpu for share in own for gpu in share]
        assert set(used) <= set(range(gpus))
        assert len(set(map(len, own))) == 1
        assert len(set(used)) == min(len(used), gpus) > gpus - len(own)
