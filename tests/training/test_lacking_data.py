"""One refusal lists all that the data lacks, and its settings are enough to start the run."""

import re
import shlex

from tests.training.helpers import atmosphere

ONE_STEP = ["training.steps=1", "training.batch_size=1"]


def advised(message):
    """The settings that a message gives, as a shell would split them."""
    return [shlex.split(word)[0] for word in re.findall(r"--set\s+(\S+)", message)]


def test_every_gap_is_named_with_its_key_and_the_advice_works(train):
    wanted = [
        "task.surface=msl,t2m",
        "task.upper=z,t",
        "task.levels=300,500",
        "task.static=lsm,slt",
        "task.forcing=sst,tisr",
        "task.diagnostic=tp",
    ]
    error = train(*wanted, "data.valid=2021/2021", "task.step=9h", "--dry-run", status=2).err
    for expected in ("(t2m)", "(z)", "300 hPa", "(slt)", "(sst)", "(tp", "data.valid", "task.step"):
        assert expected in error
    assert advised(error) == [
        "task.surface=[msl]",
        "task.upper=[t]",
        "task.levels=[500]",
        "task.diagnostic=[]",
        "task.forcing=[tisr]",
        "task.static=[lsm]",
    ]
    train(*wanted, *advised(error), *ONE_STEP)


def test_a_channel_that_is_named_with_its_level_is_taken_out_of_its_list(train):
    error = train("task.upper=t300,t850", "--dry-run", status=2).err
    assert advised(error) == ["task.upper=[t850]"]


def test_levels_that_the_data_has_none_of_give_way_to_its_own(train):
    error = train("task.levels=200", "--dry-run", status=2).err
    assert advised(error) == ["task.levels=[500,850]"]


def test_a_parents_fields_need_adapting_to_be_left_out(train, tmp_path):
    train(*ONE_STEP, out="parent")
    atmosphere().sel(level=[500]).to_netcdf(tmp_path / "fewer.nc")
    tuning = tmp_path / "fewer.nc", "--from", tmp_path / "parent", *ONE_STEP
    error = train(*tuning, status=2).err
    assert "--adapt" in error
    train(*tuning, "--adapt", *advised(error))
