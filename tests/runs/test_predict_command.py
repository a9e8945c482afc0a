import json
import shutil

import pytest
from support import run_cli

import seedbed
from seedbed.errors import ConfigError


def test_overrides_go_among_files_whose_names_may_hold_an_equals_sign(trained, colours, tmp_path):
    (tmp_path / "day=1").mkdir()
    for name in ("seed=3", "day=1/a.png"):
        shutil.copy(colours / "test/red/0.png", tmp_path / name)
    arguments = ("seed=3", "task.top_k=[2]", "day=1", "task.temperature=9", "./absent=1.png")
    result = run_cli("predict", trained.path, *arguments, "--json", cwd=tmp_path)
    first, second, absent = map(json.loads, result.stdout.splitlines())
    assert (first["file"], second["file"], len(first["top"])) == ("seed=3", "day=1/a.png", 2)
    assert (result.returncode, list(absent)) == (2, ["file", "error"])
    cooled = trained.with_temperature(9).predict(tmp_path / "seed=3")[0]
    assert first["score"] == pytest.approx(cooled["score"], rel=1e-5)

    result = run_cli("predict", trained.path, "absent=1.png", cwd=tmp_path)
    assert (result.returncode, "taken for an override" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "override",
    ["eval.max_examples=3", "data.max_unreadable=0.2", "task.loss_weight=2", "task.dropout=0.5"],
)
def test_an_override_that_changes_no_prediction_is_refused(override, trained, colours):
    with pytest.raises(ConfigError, match=f"^{override.partition('=')[0]}: .* Leave the override"):
        seedbed.predict(trained.path, colours / "test", "eval.batch_size=2", override)
