import io
import json
import os
import tarfile
import warnings

import numpy as np
import pytest
import torch

from tests import physicsnemo_reference as reference
from tests.loading.mdlus_files import members, run, write_mdlus
from weatherzoo import WeatherZooError
from weatherzoo.physicsnemo import Fengwu, Pangu

pytestmark = pytest.mark.filterwarnings("ignore:With .* columns")

CASES = ["pangu_24x64", "pangu_25x192", "pangu_32x32", "fengwu_25x192", "fengwu_32x32"]
SMALL = {"embed_dim": 4, "num_heads": (1, 1, 1, 1)}


@pytest.mark.parametrize("mask", ["corrected", "legacy"])
@pytest.mark.parametrize("case", CASES)
def test_matches_physicsnemo(oracles, case, mask):
    kind = Pangu if case.startswith("pangu") else Fengwu
    model = kind.from_checkpoint(oracles / f"physicsnemo/{case}.mdlus", mask == "legacy")
    expected = np.load(oracles / f"physicsnemo/{case}.npz")
    error = np.abs(run(model, torch.from_numpy(expected["input"])).numpy() - expected[mask]).max()
    print(f"{case} {mask}: {error:.1e}")
    assert error < 1e-4


@pytest.mark.parametrize("kind", [Pangu, Fengwu])
def test_translated_weights_give_the_outputs_frozen_from_physicsnemo(kind, tmp_path):
    name, frozen = kind.__name__, np.load(reference.FIXTURE)
    state = reference.weights(json.loads(frozen[f"{name} shapes"].item()))
    path = write_mdlus(tmp_path / "m.mdlus", state, name, **reference.ARGUMENTS[name])
    model = kind.from_checkpoint(path, legacy_mask=True)
    np.testing.assert_allclose(reference.sample_of_output(model, name), frozen[name], atol=1e-4)


def test_its_state_dict_loads_and_its_masks_are_ignored(oracles):
    weights = members(oracles / "physicsnemo/pangu_24x64.mdlus")["model.pt"]
    state = torch.load(io.BytesIO(weights), weights_only=True)
    assert any(name.endswith("attn_mask") for name in state)
    model = Pangu((24, 64), embed_dim=12, num_heads=(1, 2, 2, 1), window_size=(2, 6, 8))
    model.load_state_dict(state)
    expected = np.load(oracles / "physicsnemo/pangu_24x64.npz")
    actual = run(model, torch.from_numpy(expected["input"]))
    np.testing.assert_allclose(actual, expected["corrected"], atol=1e-4)


def test_older_tar_checkpoints_load(oracles, tmp_path):
    source = oracles / "physicsnemo/pangu_24x64.mdlus"
    with tarfile.open(tmp_path / "old.mdlus", "w") as tar:
        for name, content in members(source).items():
            (tmp_path / name).write_bytes(content)
            tar.add(tmp_path / name, name)
    old, new = (Pangu.from_checkpoint(path) for path in (tmp_path / "old.mdlus", source))
    torch.testing.assert_close(old.state_dict(), new.state_dict(), rtol=0, atol=0)


def test_its_own_state_dict_loads_inside_another_module():
    first, second = (torch.nn.Sequential(Pangu((8, 16), **SMALL)) for _ in range(2))
    second.load_state_dict(first.state_dict())
    x = torch.randn(1, 72, 8, 16)
    assert torch.equal(run(first, x), run(second, x))


@pytest.mark.parametrize("mask_shape", [(3,), (2, 3)])
def test_pangu_input_and_output_layout(mask_shape):
    model = Pangu((9, 14), **SMALL)
    surface, upper = torch.randn(2, 4, 9, 14), torch.randn(2, 5, 13, 9, 14)
    mask = torch.randn(*mask_shape, 9, 14)
    x = model.prepare_input(surface, mask, upper)
    assert torch.equal(x[:, :4], surface)
    assert (x[:, 4:7] == mask).all()
    assert torch.equal(x[:, 7 + 2 * 13 + 5], upper[:, 2, 5])
    assert [part.shape for part in model(x)] == [surface.shape, upper.shape]
    with pytest.raises(ValueError, match="expected the shape"):
        model(x[..., 1:])


def test_fengwu_input_and_output_layout():
    model = Fengwu((9, 14), pressure_level=3, **SMALL)
    parts = [torch.randn(2, size, 9, 14) for size in (4, 3, 3, 3, 3, 3)]
    x = model.prepare_input(*parts)
    assert torch.equal(x[:, 7:10], parts[2])
    assert [part.shape for part in model(x)] == [part.shape for part in parts]


def test_the_network_inside_a_drop_in_model_sees_its_hooks():
    model = Pangu((8, 16), **SMALL).eval()
    x = torch.randn(1, 72, 8, 16)
    with torch.no_grad():
        plain = model(x)
        model.network.register_forward_hook(lambda _, inputs, out: (2 * out[0], None))
        torch.testing.assert_close(model(x), tuple(2 * part for part in plain))


def test_a_seam_from_padding_gets_one_warning_with_better_sizes():
    with pytest.warns(UserWarning, match="96 and 192") as caught:
        Pangu((8, 144), **SMALL)
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        Pangu((8, 96), **SMALL)


def test_wrong_tensors_are_listed_together(tmp_path):
    state = Pangu((8, 16), **SMALL).network.state_dict()
    del state["down.norm.bias"]
    state |= {"stray": torch.zeros(1), "up.mix.weight": torch.zeros(3, 3)}
    path = write_mdlus(tmp_path / "m.mdlus", state, img_size=[8, 16], **SMALL)
    with pytest.raises(WeatherZooError, match=r"(?s)down.norm.bias.*stray.*up.mix.weight is \(3"):
        Pangu.from_checkpoint(path)
    with pytest.raises(WeatherZooError, match="holds a Pangu, not a Fengwu"):
        Fengwu.from_checkpoint(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(WeatherZooError, match="cut short"):
        Pangu.from_checkpoint(path)


def test_no_code_runs_from_a_checkpoint(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(WeatherZooError, match="more than tensors"):
        Pangu.from_checkpoint(write_mdlus(tmp_path / "m.mdlus", {"weight": MakesFolder()}))
    assert not (tmp_path / "ran").exists()
