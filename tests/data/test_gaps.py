"""Archives with fields that have gaps which no fixed mask describes."""

import shlex

import pytest

from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.forecaster.checkpoint import read_card

WHOLE = synthetic_atmosphere(9, 16, 6, (500, 850))[
    ["2m_temperature", "temperature", "land_sea_mask"]
]
GAPPY = WHOLE.where(WHOLE["2m_temperature"] > 280).assign(
    land_sea_mask=WHOLE.land_sea_mask.where(WHOLE.land_sea_mask == 0)
)


@pytest.mark.parametrize(
    "gappy",
    [{"sst": "2m_temperature", "ozone": "temperature"}, {"depth": "land_sea_mask"}],
    ids="+".join,
)
def test_the_advice_leaves_out_the_field_and_nothing_else(cli, tmp_path, gappy):
    WHOLE.assign({new: GAPPY[old] for new, old in gappy.items()}).to_netcdf(tmp_path / "era5.nc")
    train = ["train", "pangu-tiny", tmp_path / "era5.nc", "--out", tmp_path / "run"]
    train += ["--set=training.steps=1", "--set=training.multi_step={}"]
    refused = cli(*train)
    assert refused.status == 2
    advice = shlex.split(refused.err.partition("out of training:")[2])
    assert cli(*train, *advice).status == 0
    task = read_card(tmp_path / "run/model.safetensors").task
    assert (*task.surface, *task.upper, task.static[0].variable) == tuple(WHOLE) and len(
        task.static
    ) == 1
