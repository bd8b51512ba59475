import io
import json
import tarfile
import zipfile

import numpy as np
import pytest
import torch
import xarray as xr
from safetensors.torch import load_file, save_file

import weatherzoo
from tests.loading import graphs
from tests.loading.graphs import FROM_THE_GROUND
from tests.loading.mdlus_files import members, run, write_mdlus
from weatherzoo.forecaster.checkpoint import load_checkpoint, read_card
from weatherzoo.loading import mdlus
from weatherzoo.loading.mdlus_import import LEVELS
from weatherzoo.physicsnemo import Fengwu, Pangu

pytestmark = pytest.mark.filterwarnings("ignore:With .* columns")

SHAPE = (9, 96)
SIZES = {"img_size": SHAPE, "embed_dim": 4, "num_heads": (1, 1, 1, 1), "window_size": (2, 2, 12)}
DEFAULTS = {Pangu: "msl,u10,v10,t2m,z,q,t,u,v", Fengwu: "u10,v10,t2m,msl,z,r,u,v,t"}
MASKS = np.random.default_rng(0).uniform(0, 3, (3, *SHAPE)).astype(np.float32)


def order_of(variables, levels):
    return graphs.fields(variables.split(",")[:4], variables.split(",")[4:], levels)


def make_mdlus(folder, kind, **sizes):
    torch.manual_seed(0)
    state = kind(**SIZES | sizes).network.state_dict()
    state = {name: tensor + 0.2 * torch.randn_like(tensor) for name, tensor in state.items()}
    return write_mdlus(folder / "model.mdlus", state, kind.__name__, **SIZES | sizes)


def options(folder, order, masks=None):
    """The statistics have the shape in which PhysicsNeMo's examples keep them."""
    arrays = dict(zip(("mean", "std"), graphs.moments(order)[:, None], strict=True))
    words = ["--step", "6h", "--out", folder / "model.safetensors", "--overwrite"]
    for name, values in (arrays | ({} if masks is None else {"static": masks})).items():
        np.save(folder / f"{name}.npy", values)
        words += [f"--{name}", folder / f"{name}.npy"]
    return words


@pytest.mark.parametrize(
    ("kind", "variables", "levels", "legacy"),
    [
        (Pangu, None, None, False),
        (Pangu, "t2m,u10,v10,msl,t,u,v,q,z", FROM_THE_GROUND[::-1], True),
        (Fengwu, None, [850, 500, 250], True),
        (Fengwu, "msl,u10,v10,t2m,z,q,u,v,t", [250, 500, 850], False),
    ],
)
def test_an_import_gives_the_drop_in_class_s_outputs(
    cli, tmp_path, kind, variables, levels, legacy
):
    sizes = {"pressure_level": 3} if kind is Fengwu else {}
    path = make_mdlus(tmp_path, kind, **sizes)
    order = order_of(variables or DEFAULTS[kind], levels or FROM_THE_GROUND)
    words = options(tmp_path, order, MASKS if kind is Pangu else None)
    words += ["--variables", variables] if variables else []
    words += ["--levels", ", ".join(map(str, levels))] if levels else []
    result = cli("import", path, *words, *["--legacy-mask"] * legacy)
    assert result.status == 0, result.err
    assert ("outputs differ from PhysicsNeMo's" in result.err) != legacy
    assert (variables or DEFAULTS[kind]).replace(",", ", ")[-13:] in result.err

    data, (mean, std) = graphs.weather(levels or FROM_THE_GROUND, SHAPE), graphs.moments(order)
    forecast = graphs.forecast(cli, tmp_path, tmp_path / "model.safetensors", data, 6)
    actual = (graphs.stack(forecast, order) - mean) / std
    x = (graphs.stack(data.isel(time=1), order) - mean) / std
    x = torch.from_numpy(np.concatenate([x[:4], MASKS, x[4:]]) if kind is Pangu else x)[None]
    same, other = (run(kind.from_checkpoint(path, mask), x)[0] for mask in (legacy, not legacy))
    np.testing.assert_allclose(actual, same, atol=1e-4)
    assert np.abs(actual - other.numpy()).max() > 1e-2


@pytest.mark.parametrize("mask", ["corrected", "legacy"])
def test_an_import_matches_physicsnemo(cli, tmp_path, oracles, mask):
    case = np.load(oracles / "physicsnemo/pangu_25x192.npz")
    x, order = case["input"][0], order_of(DEFAULTS[Pangu], FROM_THE_GROUND)
    words = options(tmp_path, order, x[4:7]) + ["--legacy-mask"] * (mask == "legacy")
    assert cli("import", oracles / "physicsnemo/pangu_25x192.mdlus", *words).status == 0
    model = load_checkpoint(tmp_path / "model.safetensors")
    rising = [order.index(field) for field in order_of(DEFAULTS[Pangu], FROM_THE_GROUND[::-1])]
    state = model.denormalise(torch.from_numpy(np.delete(x, [4, 5, 6], 0)[rising]))
    with torch.no_grad():
        actual = model.normalise(model(state[None, None], torch.zeros(1)))
    np.testing.assert_allclose(actual[0], case[mask][0, rising], atol=1e-4)


def test_the_default_37_levels_are_era5_s():
    above = [1, 2, 3, 5, 7, 10, 20, 30, 50, 70, 100, 125, 150, 175, 200, 225, 250, 300, 350]
    below = [400, 450, 500, 550, 600, 650, 700, 750, 775, 800, 825, 850, 875, 900, 925, 950, 975]
    assert LEVELS[37][::-1] == [*above, *below, 1000]


def test_everything_that_is_missing_is_listed(cli, tmp_path):
    path = make_mdlus(tmp_path, Pangu, img_size=(8, 96))
    wrong = "--variables", "z,q,t,u,v,msl,u10,v10,t2m", "--levels", "500,850"
    result = cli("import", path, "--out", tmp_path / "model.safetensors", *wrong)
    assert result.status == 2
    named = [line.split()[1] for line in result.err.splitlines()[1:]]
    assert named == ["--variables", "--levels", "--grid", "--step", "--mean", "--std", "--static"]


@pytest.mark.parametrize(
    ("variables", "levels", "advice"),
    [
        ("t2m,u10,v10,msl,z,q,t,u,v", FROM_THE_GROUND, "impossible means (2): msl = 280; t2m = 1"),
        (DEFAULTS[Pangu], FROM_THE_GROUND[::-1], "check --levels"),
    ],
)
def test_the_means_reveal_a_wrongly_assumed_order(cli, tmp_path, variables, levels, advice):
    words = options(tmp_path, order_of(variables, levels), MASKS)
    assert advice in cli("import", make_mdlus(tmp_path, Pangu), *words).err
    assert not (tmp_path / "model.safetensors").exists()


def test_the_grid_comes_from_data(cli, tmp_path):
    path = make_mdlus(tmp_path, Pangu, img_size=(8, 96))
    words = options(tmp_path, order_of(DEFAULTS[Pangu], FROM_THE_GROUND), MASKS[:, :8])
    data = graphs.weather([500], SHAPE)
    data.to_netcdf(tmp_path / "whole.nc")
    data.isel(latitude=slice(8)).to_netcdf(tmp_path / "cut.nc")
    assert "model is 8 × 96" in cli("import", path, *words, "--grid", tmp_path / "whole.nc").err
    assert cli("import", path, *words, "--grid", tmp_path / "cut.nc").status == 0
    assert read_card(tmp_path / "model.safetensors").grid.latitude[-1] == -67.5


def test_foreign_and_misfitting_files_get_a_message(cli, tmp_path):
    path = tmp_path / "model.mdlus"
    words = options(tmp_path, order_of(DEFAULTS[Pangu], FROM_THE_GROUND), MASKS)
    assert "holds a AFNO" in cli("import", write_mdlus(path, {}, "AFNO"), *words).err
    assert "not known:\n  - depth" in cli("import", write_mdlus(path, {}, depth=3), *words).err
    result = cli("import", write_mdlus(path, {"stray": torch.zeros(1)}, **SIZES), *words)
    assert "missing (" in result.err
    assert "unexpected (1): stray" in result.err


def test_the_masks_are_not_taken_for_a_land_sea_mask(cli, tmp_path):
    """Even if the first looks like one, the file does not say what it is."""
    words = options(tmp_path, order_of(DEFAULTS[Pangu], FROM_THE_GROUND), MASKS / 3)
    assert cli("import", make_mdlus(tmp_path, Pangu), *words).status == 0
    land = np.float32(MASKS[1] > 2)
    data = graphs.weather(shape=SHAPE).assign(lsm=(("latitude", "longitude"), land))
    forecast = graphs.forecast(cli, tmp_path, tmp_path / "model.safetensors", data, 6)
    np.testing.assert_array_equal(forecast.land_sea_mask, land)


def test_an_older_import_that_labels_a_scaled_mask_as_land_rolls_out_right(cli, tmp_path):
    path = tmp_path / "model.safetensors"
    words = options(tmp_path, order_of(DEFAULTS[Pangu], FROM_THE_GROUND), 4 * MASKS - 7)
    assert cli("import", make_mdlus(tmp_path, Pangu), *words).status == 0
    land = np.float32(MASKS[1] > 2)
    data = graphs.weather(shape=SHAPE).assign(lsm=(("latitude", "longitude"), land))
    expected = graphs.forecast(cli, tmp_path, path, data, 6)

    card = json.loads(read_card(path).model_dump_json())
    task = read_card(path).task
    card["format_version"] = 1
    card["task"] = {key: getattr(task, key) for key in ("step_hours", "surface", "upper", "levels")}
    card["task"]["static"] = ["land_sea_mask", "soil_type", "geopotential_at_surface"]
    save_file(load_file(path), tmp_path / "older.safetensors", {"weatherzoo": json.dumps(card)})
    actual = graphs.forecast(cli, tmp_path, tmp_path / "older.safetensors", data, 6)
    np.testing.assert_array_equal(actual.land_sea_mask, land)
    assert actual.equals(expected)

    # Nor does the data's mask replace the imported one, on the same points or on others.
    data = xr.concat(
        [data.assign_coords(time=data.time + n * np.timedelta64(6, "h")) for n in range(4)],
        "time",
        "minimal",
    )
    older = weatherzoo.load(tmp_path / "older.safetensors")
    for columns in (1, 2):
        child = weatherzoo.train(
            {"training": {"steps": 0}},
            data.isel(longitude=slice(None, None, columns)),
            out=tmp_path / f"child{columns}",
            start_from=older,
            adapt=True,
        )
        np.testing.assert_allclose(child.static.mean((1, 2)), older.static.mean((1, 2)), 0.1)


def deflated(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


@pytest.mark.parametrize("where", ["zip", "tar", "model.pt", "tensor"])
def test_compressed_zeros_are_refused_before_they_are_unpacked(cli, tmp_path, monkeypatch, where):
    monkeypatch.setattr(mdlus, "UNPACKED_BYTES", 1_000_000)
    zeros = torch.zeros(1).expand(10**9) if where == "tensor" else torch.zeros(1_000_000)
    path = write_mdlus(tmp_path / "model.mdlus", {"weight": zeros}, **SIZES)
    content = members(path)
    if where == "model.pt":
        content["model.pt"] = deflated(members(io.BytesIO(content["model.pt"])))
    path.write_bytes(deflated(content))
    if where == "tar":
        with tarfile.open(path, "w:gz") as tar:
            for name, member in content.items():
                (tmp_path / name).write_bytes(member)
                tar.add(tmp_path / name, name)
    if where != "tensor":
        monkeypatch.setattr(torch, "load", None)
    result = cli("import", path, "--out", tmp_path / "model.safetensors")
    assert result.status == 2 and "would unpack to 4.0" in result.err


@pytest.mark.parametrize(
    ("claim", "cause"),
    [
        ({"embed_dim": 1024}, "do not fit its arguments"),
        ({"img_size": (8192, 16384), "patch_size": (1, 1, 1)}, "patches in a map"),
        ({"window_size": (32, 32, 32)}, "tokens in a window"),
        ({"embed_dim": 10**9}, "embed_dim"),
    ],
)
def test_a_huge_claim_is_refused_before_any_weight_is_made(cli, tmp_path, claim, cause):
    def only_shapes(module, name, parameter):
        assert parameter.is_meta

    path = write_mdlus(tmp_path / "model.mdlus", {"weight": torch.zeros(1)}, **SIZES | claim)
    words = options(tmp_path, order_of(DEFAULTS[Pangu], FROM_THE_GROUND), MASKS)
    with torch.nn.modules.module.register_module_parameter_registration_hook(only_shapes):
        result = cli("import", path, *words)
    assert result.status == 2 and cause in result.err


@pytest.mark.parametrize("victim", ["model.mdlus", "mean.npy", "grids/grid.nc"])
def test_the_output_never_replaces_an_input(cli, tmp_path, victim):
    (tmp_path / "grids").mkdir()
    graphs.weather([500], SHAPE).to_netcdf(tmp_path / "grids/grid.nc")
    words = options(tmp_path, order_of(DEFAULTS[Pangu], FROM_THE_GROUND), MASKS)
    words += [make_mdlus(tmp_path, Pangu), "--grid", tmp_path / "grids/*.nc"]
    before = (tmp_path / victim).read_bytes()
    result = cli("import", *words, "--out", tmp_path / victim)
    assert result.status == 2 and "input" in result.err
    assert (tmp_path / victim).read_bytes() == before
