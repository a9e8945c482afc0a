import pytest
from hypothesis import given
from hypothesis import strategies as st

from seedbed.devices.cluster import COORDINATOR, COUNT, INDEX, Membership, first_node, membership
from seedbed.errors import InputError

VARIABLES = {COORDINATOR: "lead:1234", COUNT: "4", INDEX: "3"}
SRUN = {
    "SLURM_JOB_ID": "4103",
    "SLURM_STEP_NODELIST": "gpu[07-08]",
    "SLURM_STEP_NUM_NODES": "2",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_PROCID": "3",
    "SLURM_LOCALID": "1",
}
MPIRUN = {
    "OMPI_COMM_WORLD_SIZE": "16",
    "OMPI_COMM_WORLD_RANK": "9",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "8",
    "PMIX_NAMESPACE": "1531576321",
}
OPEN_MPI_4 = MPIRUN | {"OMPI_MCA_orte_hnp_uri": "1531576320.0;tcp://192.0.2.7,192.0.2.8:34911"}
MPICH = {"PMI_SIZE": "16", "PMI_RANK": "9", "MPI_LOCALNRANKS": "8"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, None),
        ({"SLURM_NTASKS": "4", "SLURM_JOB_ID": "1", "SLURM_PROCID": "0"}, None),
        (SRUN | {"SLURM_STEP_NUM_TASKS": "1"}, None),
        (VARIABLES, Membership("lead:1234", 4, 3)),
        (SRUN, Membership("gpu07:61447", 4, 3)),
        (SRUN | {"SLURM_STEP_NUM_NODES": "1"}, Membership("127.0.0.1:61447", 4, 3)),
        (SRUN | {"SLURM_STEP_ID": "1"}, Membership("gpu07:61704", 4, 3)),
        (SRUN | MPIRUN | {COORDINATOR: "lead:1"}, Membership("lead:1", 16, 9)),
        (SRUN | MPICH | {COORDINATOR: "lead:1"}, Membership("lead:1", 16, 9)),
        (SRUN | {"PMI_SIZE": "4", "PMI_RANK": "3"}, Membership("gpu07:61447", 4, 3)),
        (SRUN | {COORDINATOR: "lead:1"}, Membership("lead:1", 4, 3)),
        (SRUN | VARIABLES | {COUNT: "8"}, Membership("lead:1234", 8, 3)),
    ],
)
def test_membership(environment, expected):
    assert membership(environment) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({COUNT: ""}, f"{COUNT} must be a whole number"),
        ({INDEX: "4"}, "Count them from 0"),
        ({COORDINATOR: "lead"}, "host:port"),
        ({COORDINATOR: "lead:70000"}, "host:port"),
    ],
)
def test_incomplete_variables_are_named(change, message):
    with pytest.raises(InputError, match=message):
        membership(VARIABLES | change)


def test_open_mpi_meets_on_mpiruns_machine_at_a_port_of_the_jobs_own():
    host, port = membership(OPEN_MPI_4).coordinator.split(":")
    assert (host, int(port) > 61000) == ("192.0.2.7", True)
    on_one_machine = MPIRUN | {"OMPI_COMM_WORLD_LOCAL_SIZE": "16"}
    assert membership(on_one_machine) == Membership(f"127.0.0.1:{port}", 16, 9)
    assert port not in membership(OPEN_MPI_4 | {"PMIX_NAMESPACE": "1531641857"}).coordinator


@pytest.mark.parametrize("environment", [MPIRUN, MPICH])
def test_an_mpirun_that_names_no_machine_is_not_taken_for_lone_trainers(environment):
    with pytest.raises(InputError, match=f"Set {COORDINATOR}"):
        membership(environment)


NAME = st.from_regex(r"[a-z][a-z0-9.-]{0,5}", fullmatch=True)
NUMBERS = st.lists(
    st.from_regex(r"[0-9]{1,3}(-[0-9]{1,3})?", fullmatch=True), min_size=1, max_size=3
)


@given(st.lists(st.tuples(NAME, NUMBERS), max_size=2), NAME, st.sampled_from(["", ",b", ",b[1,2]"]))
def test_the_first_node_of_a_slurm_list(groups, end, others):
    written = "".join(f"{name}[{','.join(numbers)}]" for name, numbers in groups) + end + others
    expected = "".join(name + numbers[0].partition("-")[0] for name, numbers in groups) + end
    assert first_node(written) == expected
