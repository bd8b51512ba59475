from scripts.compare_masks import main
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.forecaster.checkpoint import read_card


def test_each_mask_is_trained_and_reported(tmp_path, capsys):
    data = tmp_path / "synthetic.nc"
    synthetic_atmosphere(8, 48, steps=24, levels=(500, 850))[["temperature"]].to_netcdf(data)
    settings = ["--set=training.steps=2", "--set=model.dim=8", "--set=training.multi_step={}"]
    main(
        [
            str(data),
            f"--out={tmp_path}",
            "--init=2020-01-02",
            "--seeds=0",
            "--field=t850",
            *settings,
        ]
    )
    cards = [read_card(tmp_path / "seed-0" / mask) for mask in ("corrected", "PhysicsNeMo")]
    assert [card.conventions.legacy_mask for card in cards] == [False, True]
    assert "PhysicsNeMo edge" in capsys.readouterr().out
    assert (tmp_path / "masks.png").read_bytes().startswith(b"\x89PNG")
