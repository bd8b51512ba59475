import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import weatherzoo
from tests.forecaster.tiny import PRESSURE, TIME, make
from tests.tasks import task_of
from weatherzoo import WeatherZooError
from weatherzoo.forecaster.checkpoint import save_checkpoint

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def forecaster():
    task = task_of(24, PRESSURE.surface, static=("land_sea_mask",), frames=2)
    return make(task, static=np.random.default_rng(0).random((1, 5, 8)), clock=("day", "year"))


def test_a_checkpoint_alone_gives_the_same_forecast(forecaster, tmp_path):
    save_checkpoint(forecaster, tmp_path / "model.safetensors")
    state = 101000 + 1000 * torch.randn(1, 2, 1, 5, 8)
    random_state = torch.get_rng_state()
    for path in (tmp_path, tmp_path / "model.safetensors"):
        loaded = weatherzoo.load(path)
        assert loaded.card == forecaster.card
        assert torch.equal(loaded(state, TIME), forecaster(state, TIME))
    assert torch.equal(torch.get_rng_state(), random_state)


def write(path, forecaster, tensors=None, **changes):
    card = forecaster.card.model_dump(mode="json") | changes
    save_file(tensors or forecaster.state_dict(), path, {"weatherzoo": json.dumps(card)})
    return path


def test_a_newer_format_asks_for_an_upgrade(forecaster, tmp_path):
    with pytest.raises(WeatherZooError, match="Upgrade weatherzoo"):
        weatherzoo.load(write(tmp_path / "m", forecaster, format_version=5, novelty=True))


def test_all_wrong_tensors_are_named_at_once(forecaster, tmp_path):
    tensors = forecaster.state_dict()
    del tensors["change_std"]
    tensors |= {"stray": torch.ones(1), "mean": torch.ones(2), "std": torch.tensor([torch.nan])}
    with pytest.raises(WeatherZooError) as error:
        weatherzoo.load(write(tmp_path / "m", forecaster, tensors))
    assert str(error.value).splitlines()[1:] == [
        "  - missing (1): change_std",
        "  - unexpected (1): stray",
        "  - misshapen (1): mean is (2,), not (1,)",
        "  - not finite (1): std",
    ]


def test_other_files_get_their_own_messages(forecaster, tmp_path):
    whole = write(tmp_path / "whole", forecaster)
    (tmp_path / "half").write_bytes(whole.read_bytes()[:-100])
    save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    write(tmp_path / "damaged", forecaster, task={})
    for name, message in {
        "half": "cut short",
        "foreign": "not a weatherzoo checkpoint",
        "damaged": "task.step_hours",
        "absent": "no model at",
        ".": "has no model.safetensors",
    }.items():
        with pytest.raises(WeatherZooError, match=message):
            weatherzoo.load(tmp_path / name)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_an_absent_device_is_an_error(forecaster, tmp_path):
    with pytest.raises(WeatherZooError, match="no cuda device"):
        weatherzoo.load(write(tmp_path / "m", forecaster), device="cuda")


def test_a_checkpoint_is_as_readable_as_any_file(forecaster, tmp_path):
    save_checkpoint(forecaster, tmp_path / "model")
    (tmp_path / "plain").touch()
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_an_unfinished_run_is_pointed_out(forecaster, tmp_path, caplog):
    write(tmp_path / "model.safetensors", forecaster, origin={"steps": "5 of 20"})
    weatherzoo.load(tmp_path)
    assert "unfinished: step 5 of 20" in caplog.text


def test_any_flipped_bit_is_refused(forecaster, tmp_path):
    forecaster.save(path := tmp_path / "m")
    whole = path.read_bytes()
    in_card = whole.index(b'step_hours\\":24') + 14  # which becomes 25
    for position in (in_card, len(whole) - 4, len(whole) // 2):
        damaged = bytearray(whole)
        damaged[position] ^= 1
        path.write_bytes(damaged)
        with pytest.raises(WeatherZooError, match="do not match its checksum"):
            weatherzoo.load(path)


def test_equal_models_are_equal_files(forecaster, tmp_path):
    for number in range(8):
        forecaster.save(tmp_path / str(number))
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


@pytest.mark.parametrize(
    ("section", "changes"),
    [
        ("model", {"dim": 4096, "depths": [128] * 4}),
        ("model", {"window": [32, 32, 32]}),
        ("grid", {"latitude": [0] * 20_000, "longitude": [0] * 20_000}),
        ("task", {"frames": 10**9}),
    ],
)
def test_a_small_file_cannot_claim_a_huge_model(forecaster, tmp_path, section, changes):
    card = forecaster.card.model_dump(mode="json")
    card["conventions"] |= {"shift": [1, 3, 6]}  # so that windows do not shrink to the grid
    card[section] |= changes
    with pytest.raises(WeatherZooError, match=r"far larger|limit|cannot be built"):
        weatherzoo.load(write(tmp_path / "m", forecaster, {"mean": torch.ones(1)}, **card))


def test_a_model_of_the_first_release_is_written_in_the_newest_format(tmp_path):
    model = weatherzoo.load(FIXTURES / "training_v1")
    model.save(tmp_path / "m")
    with safe_open(tmp_path / "m", "pt") as file:
        assert json.loads(file.metadata()["weatherzoo"])["format_version"] == 4
    torch.testing.assert_close(weatherzoo.load(tmp_path / "m").state_dict(), model.state_dict())


@pytest.mark.parametrize(("origin", "is_mask"), [({}, True), ({"imported": "pangu.mdlus"}, False)])
def test_only_a_real_land_sea_mask_is_offered(forecaster, tmp_path, origin, is_mask):
    """The first release gave this name to whatever map a PhysicsNeMo model took first."""
    forecaster.static_mean.fill_(0), forecaster.static_std.fill_(1)
    task = {"step_hours": 24, "frames": 2, "surface": PRESSURE.surface, "static": ["land_sea_mask"]}
    path = write(tmp_path / "m", forecaster, format_version=1, task=task, origin=origin)
    assert (weatherzoo.load(path).land_sea_mask is not None) == is_mask


def test_a_checkpoint_of_format_2_still_opens():
    """Every kind of channel, in a Pangu with noise whose normalised output is -1 everywhere."""
    model = weatherzoo.load(FIXTURES / "checkpoint_v2.safetensors")
    assert model.card.format_version == 4 and model.noise_shape == (4,)
    assert model.task.names == ["msl", "sst", "tp06", "z500", "t850"]
    actual = model(torch.zeros(1, 2, 5, 9, 22), 0, torch.zeros(1, 3, 2, 9, 22))[0]
    # The mean less one standard deviation, except that rain stops at its bound.
    expected = torch.tensor([100_000.0, 280, 0, 51_000, 260])[:, None, None].repeat(1, 9, 22)
    expected[1].view(-1)[::7] = torch.nan
    torch.testing.assert_close(actual, expected, equal_nan=True)
