import pytest

from scripts.ablate import VARIANTS, main
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.training.config.reading import load_config


@pytest.mark.parametrize("preset", VARIANTS)
def test_each_variant_departs_from_the_preset(preset):
    variants = VARIANTS[preset]
    same = [name for name in variants if load_config(preset, variants[name]) == load_config(preset)]
    assert same == ["preset"]


def test_variants_are_trained_and_scored(tmp_path, capsys):
    data = tmp_path / "synthetic.nc"
    synthetic_atmosphere(8, 16, steps=24)[["mean_sea_level_pressure"]].to_netcdf(data)
    settings = ["--set=training.steps=2", "--set=model.dim=8", "--only", "preset", "residual"]
    main([str(data), f"--out={tmp_path}", "--init=2020-01-02", *settings])
    preset, direct = (line.split() for line in capsys.readouterr().out.splitlines()[1:])
    # Hardly trained, the one is near persistence and the other near the mean.
    assert float(preset[1]) < float(direct[1]) and len(preset) == 5
