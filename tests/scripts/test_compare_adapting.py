from scripts.compare_adapting import PARENTS, main
from weatherzoo.data.synthetic import synthetic_atmosphere


def test_a_case_is_trained_each_way_and_scored(tmp_path, capsys, monkeypatch):
    data = synthetic_atmosphere(9, 16, steps=24, levels=[850])
    data["vorticity"] = (1e-5 * data.v_component_of_wind).assign_attrs(units="s-1")
    data[["mean_sea_level_pressure", "vorticity"]].to_netcdf(tmp_path / "synthetic.nc")
    monkeypatch.setitem(PARENTS, "coarse", ["training.steps=2"])
    options = ["--init=2020-01-02", "--steps=2", "--set=model.dim=8", "--only=resolution"]
    main([str(tmp_path / "synthetic.nc"), f"--out={tmp_path}", *options])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert [row[1] for row in rows] == ["untrained", "scratch", "adapted"]
    assert len({float(row[2]) for row in rows}) == 3
