"""Checkpoints in the authors' layout, made from the plain implementation and from the oracle."""

import csv
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml

from tests import plain_fengwu
from weatherzoo.errors import WeatherZooError
from weatherzoo.layers.conventions import Conventions
from weatherzoo.loading.published.fengwu_checkpoint import OPTIONS_FILE, read_fengwu_checkpoint
from weatherzoo.loading.published.fengwu_weights import AnotherNetwork
from weatherzoo.models import ReleasedFengWu

TINY = plain_fengwu.Sizes()


def save(folder, state, sizes=TINY, **changes):
    """As a run of the authors' code leaves it. With no `sizes`, the run's options are lost."""
    bounds = {"max_logvar": torch.zeros(1, 9), "min_logvar": torch.zeros(1, 9)}
    stored = {"epoch": 3, "model": {"lgunet_all": bounds | state}, "optimizer": {"lgunet_all": {}}}
    torch.save(stored, folder / "checkpoint_best.pth")
    if sizes:
        options = {
            "img_size": list(sizes.grid),
            "enc_heads": list(sizes.heads),
            "lg_heads": [sizes.fuser_heads] * len(sizes.fuser_depths),
            "window_size": list(sizes.window),
        } | changes
        config = {"seed": 0, "model": {"params": {"sub_model": {"lgunet_all": options}}}}
        (folder / OPTIONS_FILE).write_text(yaml.safe_dump(config))
    return folder / "checkpoint_best.pth"


def step(network, maps):
    """In the authors' layout of channels, going in and coming out."""
    state = maps.unflatten(1, (network.fields.frames, -1))
    return network.advance(state, maps[:, :0]).flatten(1, 2)


@pytest.mark.parametrize(
    "sizes",
    [
        TINY,
        replace(TINY, frames=1, groups=(3, 2), grid=(25, 40), window=(3, 5)),
        replace(TINY, depths=(2, 1, 3), heads=(2, 1, 4), grid=(33, 32), window=(2, 2)),
        replace(TINY, fuser_depths=(2, 2, 3)),
    ],
    ids=["tiny", "one frame", "three stages", "three groups"],
)
def test_values_and_gradients_are_those_of_the_plain_implementation(tmp_path, sizes):
    plain, maps = plain_fengwu.make(sizes), plain_fengwu.example(sizes, 2).double().requires_grad_()
    network = read_fengwu_checkpoint(save(tmp_path, plain.state_dict(), sizes)).network()
    found, expected = step(network.double(), maps), plain.double()(maps)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-10)
    slopes = [torch.autograd.grad(out.sin().sum(), maps) for out in (found, expected)]
    torch.testing.assert_close(*slopes, rtol=0, atol=1e-9)


def test_a_bare_state_dict_has_the_published_heads_and_windows_on_a_globe(tmp_path):
    sizes = replace(plain_fengwu.RELEASED, grid=(97, 192), groups=(1, 1), dim=12, fuser_dim=24)
    state = plain_fengwu.make(sizes).state_dict()
    torch.save({f"module.{name}": one for name, one in state.items()}, tmp_path / "bare.pt")
    seed = torch.get_rng_state()
    weights = read_fengwu_checkpoint(tmp_path / "bare.pt")
    assert weights.fields.grid == weights.network().fields.grid == (97, 192)
    sizes = [weights.sizes[key] for key in ("heads", "fuser_heads", "window", "fuser_depths")]
    assert sizes == [(3, 6, 6), 6, (6, 12), (4, 8)]
    assert torch.equal(seed, torch.get_rng_state())
    storages = {one.untyped_storage().data_ptr() for one in weights.state.values()}
    assert len(storages) == len(weights.state)  # or the network could not be saved


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("dec.dec_list.1.norm_up.bias", None, "lacks the tensor dec.dec_list.1.norm_up.bias"),
        ("net.layers.0.blocks.0.attn.table", torch.ones(3), "other tensors too.*attn.table"),
        ("net.layers.1.blocks.1.mlp.fc1.bias", torch.ones(7), r"mlp_in.bias is \(7,\)"),
        ("enc.enc_list.2.absolute_pos_embed", torch.ones(1, 64, 8), "table for branches.2"),
        ("enc.enc_list.0.patch_embed.proj.weight", torch.ones(8, 4, 2, 2), "do not overlap"),
        ("dec.final_proj_list.2.weight", torch.ones(8, 4, 3, 2), r"\[2, 3, 2\] channels"),
        ("dec.final_proj_list.0.weight", torch.ones(8), "transposed convolution of"),
        ("enc.proj.weight", torch.ones(24), "linear map of"),
        ("dec.proj.bias", torch.full([48], torch.nan), "damaged.*not finite"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(tmp_path, name, tensor, message):
    state = plain_fengwu.make(TINY).state_dict() | {name: tensor}
    path = save(tmp_path, {key: one for key, one in state.items() if one is not None})
    with pytest.raises(WeatherZooError, match=message):
        read_fengwu_checkpoint(path)


@pytest.mark.parametrize(
    ("sizes", "changes", "message"),
    [
        (TINY, {"pre_norm": False}, "norms follow"),
        (TINY, {"window_size": [2, 8]}, "two or more windows"),  # their code would drop the mask
        (TINY, {"window_size": [2, 3]}, "two or more windows"),
        (TINY, {"stride": [1, 1]}, "overlap"),
        (TINY, {"lg_heads": [3, 6]}, "heads of 6"),
        (replace(TINY, fuser_depths=(1, 1, 2)), {}, "odd number of blocks"),
    ],
)
def test_a_run_that_our_network_cannot_repeat_is_refused(tmp_path, sizes, changes, message):
    path = save(tmp_path, plain_fengwu.make(sizes).state_dict(), sizes, **changes)
    with pytest.raises(AnotherNetwork, match=message):
        read_fengwu_checkpoint(path)


def test_unknown_heads_and_unreadable_options_are_not_guessed(tmp_path):
    path = save(tmp_path, plain_fengwu.make(TINY).state_dict(), sizes=None)
    with pytest.raises(WeatherZooError, match="heads are not known"):
        read_fengwu_checkpoint(path)
    for text in "model: {params: 3}", "model: [", "":
        (tmp_path / OPTIONS_FILE).write_text(text)
        with pytest.raises(WeatherZooError, match="does not give the sizes"):
            read_fengwu_checkpoint(path)


def test_other_files_are_refused_and_none_runs_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    path = tmp_path / "file.pth"
    with pytest.raises(WeatherZooError, match="no file"):
        read_fengwu_checkpoint(path)
    for stored, message in [
        ({"model": Touches()}, "could run code"),
        ([torch.ones(1)], "no state dict"),
        (torch.nn.Linear(1, 1).state_dict(), "no tensors named"),
    ]:
        torch.save(stored, path)
        with pytest.raises(WeatherZooError, match=message):
            read_fengwu_checkpoint(path)
    assert not (tmp_path / "touched").exists()
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(WeatherZooError, match="cut short"):
        read_fengwu_checkpoint(path)


def draw(name, shape, scale, offset):
    unit = np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape)
    return torch.tensor(offset + scale * (2 * unit - 1), dtype=torch.float32)


def test_the_authors_own_output_and_gradient_and_not_under_a_longitude_mask(oracles, tmp_path):
    folder, state = oracles / "released_fengwu", {}
    for row in csv.DictReader((folder / "tensors.csv").read_text().splitlines()):
        shape = tuple(map(int, row["shape"].split("x")))
        state[row["name"]] = draw(row["name"], shape, float(row["scale"]), float(row["offset"]))
    weights = read_fengwu_checkpoint(save(tmp_path, state, sizes=None))
    expected = np.load(folder / "expected.npz")

    def errors(network):
        maps = draw("input", (1, 138, 97, 192), 1.7, 0).requires_grad_()
        out = step(network.requires_grad_(False), maps)
        out[0, 3, 30, 0].backward()
        found = out.detach().numpy()[0][:, expected["lat_index"]][:, :, expected["lon_index"]]
        slope = abs(maps.grad[0, 72].numpy() - expected["gradient"]).max()
        return abs(found - expected["output"]).max(), slope / abs(expected["gradient"]).max()

    output, gradient = errors(weights.network())
    assert output < 1e-4 and gradient < 1e-3
    cut = ReleasedFengWu(weights.fields, **weights.sizes, conventions=Conventions(legacy_mask=True))
    cut.load_state_dict(weights.state)
    output, gradient = errors(cut)
    assert output > 0.1 and gradient > 0.1
