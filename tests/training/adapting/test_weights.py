"""Adapted models against their parents. All the weights are random, and the weather synthetic."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from tests.tasks import changed, task_of
from weatherzoo import WeatherZooError, register_model
from weatherzoo.domain.area import cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.conventions import NATIVE, PHYSICSNEMO, PUBLISHED_PANGU
from weatherzoo.models import Network
from weatherzoo.models.roles import Reads, Writes
from weatherzoo.training.adapting.carrying import adapt
from weatherzoo.training.adapting.constants import needs_statistics, static_problems
from weatherzoo.training.adapting.report import Carried

MSL, T2M, SST = "mean_sea_level_pressure", "2m_temperature", "sea_surface_temperature"
Z, T, Q, LAND = "geopotential", "temperature", "specific_humidity", "land_sea_mask"
RAIN = "total_precipitation_6hr"
GRID = Grid.globe(13, 24)
TASK = task_of(6, (MSL,), (Z, T), (500.0, 850.0), (LAND,), frames=2)
TINY = {"dim": 8, "window": (2, 2, 4), "mlp_ratio": 1, "drop_path": 0}
NEW_STYLE = {"residual": True, "clock": ("day",), "mean_state": True}
PANGU = TINY | {"name": "pangu", "patch": (2, 2, 2), "depths": (2, 1, 1, 2), "heads": (2,) * 4}
FENGWU = TINY | {"name": "fengwu", "patch": (2, 2), "depths": (2, 1, 2), "heads": (2, 2)}
RELEASED = {
    "name": "fengwu-released",
    "dim": 8,
    "depths": (2, 1),
    "heads": (1, 2),
    "window": (2, 4),
}
RELEASED |= {"fuser_dim": 16, "fuser_depths": (1, 2), "fuser_heads": 2, "log_variance": False}
SHIFT = (1, 1, 2)
PUBLISHED = replace(PUBLISHED_PANGU, shift=SHIFT)
MODELS = {
    "pangu": (PANGU | NEW_STYLE, NATIVE),
    "merged": (PANGU | NEW_STYLE | {"merge_surface": True}, NATIVE),
    "fengwu": (FENGWU | NEW_STYLE | {"window": (6, 2, 4)}, NATIVE),
    "released": (RELEASED | NEW_STYLE, NATIVE),
    "published": (PANGU | {"built_in_maps": True}, PUBLISHED),
    "dense": (PANGU | {"built_in_maps": True}, replace(PUBLISHED, dense_bias=True)),
    "physicsnemo": (PANGU, replace(PHYSICSNEMO, shift=SHIFT, top_down=True)),
}
TIME = 1_700_000_000


@register_model("described")
class Described(Network):
    def __init__(self, fields, *, says_roles: bool = True):
        super().__init__(fields)
        self.says_roles = says_roles
        self.first = nn.Conv2d(fields.frames * fields.channels + fields.context, 8, 3, padding=1)
        self.middle = nn.Conv2d(8, 8, 1)
        self.last = nn.ConvTranspose2d(8, fields.channels, 3, padding=1)

    def advance(self, state, context):
        maps = torch.cat([state.flatten(1, 2), context], 1)
        return self.last(self.middle(self.first(maps).tanh()))[:, None]

    def roles(self):
        roles = {
            "first": Reads(range(self.first.in_channels)),
            "last": Writes(range(self.last.out_channels), axis=1),
        }
        return roles if self.says_roles else {}


MODELS["registered"] = {"name": "described"} | NEW_STYLE, NATIVE


def build(kind, task=TASK, grid=GRID, seed=0, **options):
    """A model in which every weight and constant matters, and differs with the seed."""
    model, conventions = MODELS[kind]
    card = Card(model=model | options, conventions=conventions, task=task, grid=grid)
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    forecaster = TorchForecaster(
        card,
        Statistics(*random.uniform(0.5, 2, (3, len(task.channels)))),
        random.normal(size=(len(task.static), *grid.shape)),
        random.normal(size=(len(task.channels), *grid.shape)),
        forcing_statistics=Statistics(*random.uniform(0.5, 2, (3, len(task.forcing)))),
    )
    for name, tensor in forecaster.network.state_dict().items():
        if name.endswith("_table") or name.startswith("static"):
            tensor.normal_()
    return forecaster.eval()


def pair(kind, before=TASK, after=TASK, grid=GRID, old_grid=GRID, **options):
    parent, child = build(kind, before, old_grid), build(kind, after, grid, seed=1, **options)
    return parent, child, adapt(parent, child)


def noise_field(channel, hours, grid):
    """The same for any model that asks for this channel at this time."""
    seed = [*str(channel).encode(), 1000 + hours]
    return torch.tensor(np.random.default_rng(seed).normal(size=grid.shape), dtype=torch.float32)


@torch.no_grad()
def forecast(model, field=noise_field):
    task = model.task

    def stack(channels, end):
        hours = [steps * task.step_hours for steps in range(1 - task.frames, end)]
        maps = [torch.stack([field(one, at, model.grid) for one in channels]) for at in hours]
        return torch.stack(maps)[None]

    forcing = stack(task.forcing, 2) if task.forcing else None
    noise = torch.zeros(1, *model.noise_shape) if model.noise_shape else None
    ahead = model(stack(task.channels, 1), TIME, forcing, noise)[0]
    return dict(zip(task.channels, ahead, strict=True))


def assert_same(before, after):
    known = before.keys() & after.keys()
    assert known
    for channel in known:
        torch.testing.assert_close(after[channel], before[channel], atol=2e-5, rtol=0)


EXACT = {
    "nothing": {},
    "surface": {"surface": (T2M, MSL)},
    "upper": {"upper": (Z, T, Q)},
    "order": {"upper": (T, Z)},
    "rain": {"surface": (MSL, RAIN), "diagnostic": (Channel(RAIN),)},
    "forcing": {"forcing": (Channel(SST),)},
    "static": {"static": ("soil_type", LAND)},
    "frames": {"frames": 3},
    "single channel": {"upper": (Z, T, Q), "omitted": (Channel(Q, 500.0),)},
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("change", EXACT)
def test_known_channels_are_forecast_as_before(kind, change):
    parent, child, _ = pair(kind, after=changed(TASK, **EXACT[change]))
    assert_same(forecast(parent), forecast(child))


SURFACE_ONLY = task_of(6, (MSL,), frames=2)
ONE_LEVEL = changed(TASK, levels=(850.0,))
GROWTH = {
    "upper air": (SURFACE_ONLY, changed(SURFACE_ONLY, upper=(Z,), levels=(850.0,))),
    "surface": (changed(TASK, surface=()), TASK),
    "level above": (ONE_LEVEL, TASK),
    "level below": (ONE_LEVEL, changed(TASK, levels=(850.0, 1000.0))),
    "token level": (SURFACE_ONLY, changed(TASK, static=(), levels=(300.0, 500.0, 700.0, 850.0))),
    "omitted channel": (changed(TASK, omitted=(Channel(Z, 850.0),)), TASK),
}


@pytest.mark.parametrize("kind", ["pangu", "fengwu", "released", "registered"])
@pytest.mark.parametrize("change", GROWTH)
def test_new_levels_and_tokens_leave_the_old_alone(kind, change):
    parent, child, _ = pair(kind, *GROWTH[change])
    assert_same(forecast(parent), forecast(child))


@pytest.mark.parametrize(
    ("kind", "levels"), [("pangu", (500.0, 700.0, 850.0, 1000.0)), ("published", TASK.levels)]
)
def test_a_token_level_on_top_leaves_the_old_alone(kind, levels):
    task = changed(TASK, levels=levels)
    parent, child, _ = pair(kind, task, changed(task, levels=(200.0, 300.0, *levels)))
    assert_same(forecast(parent), forecast(child))


@pytest.mark.parametrize("kind", ["pangu", "fengwu", "released"])
def test_other_inputs_and_outputs_of_the_model_can_be_added(kind):
    parent, child, report = pair(kind, clock=("year", "day"), log_variance=True)
    assert_same(forecast(parent), forecast(child))
    assert {name.split(".")[-2].split("_")[0] for name in report.new} == {"embed", "recover"}


@pytest.mark.parametrize("kind", ["pangu", "fengwu", "released", "published"])
def test_with_noise_at_zero_the_model_is_its_parent(kind):
    parent, child, report = pair(kind, noise=4)
    assert_same(forecast(parent), forecast(child))
    assert report.new == [name for name, _ in child.network.named_parameters() if "noise" in name]


@pytest.mark.parametrize("kind", MODELS)
def test_new_outputs_start_at_persistence_or_the_mean(kind):
    task = changed(TASK, surface=(MSL, T2M, RAIN), upper=(Z, T, Q), diagnostic=(Channel(RAIN),))
    _, child, _ = pair(kind, after=task)
    ahead, own = forecast(child), build(kind, task, seed=1)
    for channel in Channel(T2M), Channel(Q, 500.0), Channel(RAIN):
        expected = own.mean[task.channels.index(channel)].expand(GRID.shape)
        if child.card.model.residual and channel not in task.diagnostic:
            expected = noise_field(channel, 0, GRID)
        torch.testing.assert_close(ahead[channel], expected)


@pytest.mark.parametrize("kind", ["pangu", "fengwu", "published"])
def test_a_dropped_variable_counts_as_its_mean(kind):
    both = changed(TASK, surface=(T2M, MSL))
    parent, child = build(kind, both, mean_state=False), build(kind, seed=1, mean_state=False)
    adapt(parent, child)

    def with_mean(channel, hours, grid):
        is_dropped = channel == Channel(T2M)
        return (
            parent.mean[0].expand(grid.shape) if is_dropped else noise_field(channel, hours, grid)
        )

    assert_same(forecast(parent, with_mean), forecast(child))


def test_upper_air_that_joins_the_surfaces_tokens_starts_without_effect():
    surface = task_of(6, (MSL,), static=(LAND,), frames=2)
    parent, child, _ = pair("merged", before=surface)
    assert_same(forecast(parent), forecast(child))


def test_known_channels_relax_as_the_parents_do():
    parent = build("pangu", relax=True)
    child = build("pangu", task_of(6, (MSL, T2M), (Z, T), (500.0, 850.0), (LAND,), 2), relax=True)
    adapt(parent, child)
    assert_same(forecast(parent), forecast(child))


def test_a_channel_that_becomes_a_forcing_is_still_read():
    parent = build("pangu", changed(TASK, surface=(SST, MSL)), mean_state=False)
    child = build("pangu", changed(TASK, forcing=(Channel(SST),)), seed=1, mean_state=False)
    adapt(parent, child)
    assert_same(forecast(parent), forecast(child))


def test_a_diagnostic_that_becomes_prognostic_starts_afresh():
    both = changed(TASK, surface=(MSL, T2M))
    parent, child, _ = pair("pangu", changed(both, diagnostic=(Channel(T2M),)), both)
    assert_same(
        forecast(parent) | {Channel(T2M): noise_field(Channel(T2M), 0, GRID)}, forecast(child)
    )


@pytest.mark.parametrize("kind", ["pangu", "fengwu"])
def test_with_one_frame_fewer_the_past_counts_as_steady(kind):
    parent, child, _ = pair(kind, after=changed(TASK, frames=1))
    assert_same(forecast(parent, lambda one, _, grid: noise_field(one, 0, grid)), forecast(child))


def test_a_longer_step_scales_the_parents_change():
    parent, child, _ = pair("pangu", after=changed(TASK, step_hours=24))

    def steady_trend(channel, hours, grid):
        return noise_field(channel, 0, grid) + hours / 24 * noise_field(channel, 1, grid)

    ratios = build("pangu", seed=1).change_std / parent.change_std
    expected = {
        one: torch.lerp(noise_field(one, 0, GRID), ahead, ratio)
        for (one, ahead), ratio in zip(forecast(parent, steady_trend).items(), ratios, strict=True)
    }
    assert_same(expected, forecast(child, steady_trend))
    assert torch.equal(child.std, parent.std)


@pytest.mark.parametrize("kind", MODELS)
def test_far_from_its_edges_a_cut_out_is_forecast_as_before(kind):
    """The box starts on a window of the coarsest stage, and crosses 0°."""
    globe = Grid.globe(96, 160)
    box = cut(globe, (globe.latitude[16], globe.longitude[128], globe.latitude[79], 177.75))
    # A block on the whole grid would see the edges from anywhere.
    options = {"fuser_depths": (0, 2)} if kind == "released" else {}
    parent, child = build(kind, grid=globe, **options), build(kind, TASK, box.grid, 1, **options)
    report = adapt(parent, child)

    def within(channel, hours, _):
        return noise_field(channel, hours, globe)[box.rows][:, box.columns]

    inner = slice(24, -24), slice(48, -48)
    before = {one: at[box.rows][:, box.columns][inner] for one, at in forecast(parent).items()}
    assert_same(before, {one: at[inner] for one, at in forecast(child, within).items()})
    assert not report.new


def bias_by_tokens(layer):
    """{(query, key): bias} for the pairs of (level, row, column) in the first column of windows."""
    layout = layer.layout
    slots, rows = layout.slots(), layout.bias_rows()
    return {
        tuple(np.unravel_index(tokens[at], layout.resolution) for at in (query, key)): float(
            layer.bias_table.detach()[kind, 0, rows[query, key]]
        )
        for kind, (tokens, region) in enumerate(zip(slots.token[0], slots.region[0], strict=True))
        for query, key in np.ndindex(rows.shape)
        if min(tokens[query], tokens[key]) >= 0 and region[query] == region[key]
    }


@pytest.mark.parametrize("grid", [Grid.globe(48, 48), cut(Grid.globe(24, 24), "70,0,-20,200").grid])
@pytest.mark.parametrize("block", [0, 1])
def test_the_bias_follows_latitude_and_the_distance_in_tokens(grid, block):
    old = Grid.globe(24, 24)
    parent, child = build("pangu", grid=old), build("pangu", grid=grid, seed=1)

    def formula(query, key, grid):
        level, row, column = np.subtract(key, query)
        latitude = np.mean(grid.latitude[2 * query[1] : 2 * query[1] + 2])
        return 1e5 * query[0] + 1e4 * level + 1e3 * row + 200 * column + latitude

    layer = parent.network.stage1[block].attention
    layout = layer.layout
    for kind, tokens in enumerate(layout.slots().token[0]):
        for (query, key), row in np.ndenumerate(layout.bias_rows()):
            ends = [
                (*np.unravel_index(max(tokens[at], 0), layout.resolution)[:2], at % 4)
                for at in (query, key)
            ]
            layer.bias_table.detach()[kind, 0, row] = formula(*ends, old)
    adapt(parent, child)
    found = bias_by_tokens(child.network.stage1[block].attention)
    near = {ends: bias for ends, bias in found.items() if abs(ends[0][2] - ends[1][2]) < 4}
    errors = [abs(bias - formula(*ends, grid)) for ends, bias in near.items()]
    # An old token spans 15.7°, and only every second one has a neighbour on a given side.
    assert len(errors) > 50 and max(errors) < 28 and np.mean(errors) < 10


@pytest.mark.parametrize(
    "grid", [Grid.globe(49, 96), Grid.globe(17, 32), cut(Grid.globe(33, 64), "62,-45,-10,40").grid]
)
def test_position_tables_follow_the_coordinates(grid):
    def places(grid, table, cells):
        """Latitude, and the cosine and sine of longitude, at the centres of tokens this large."""
        (north, second, *_), (west, next_one, *_) = grid.latitude, grid.longitude
        row, column = np.indices(table.shape[:2])
        latitude = north + (second - north) * (cells * row + cells / 2)
        longitude = np.deg2rad(west + (next_one - west) * (cells * column + (cells - 1) / 2))
        return torch.tensor(np.stack([latitude, np.cos(longitude), np.sin(longitude)], -1)).float()

    old = Grid.globe(33, 64)
    parent, child = build("released", grid=old), build("released", grid=grid, seed=1)
    tables = {"branches.1.position_table": 2, "fuser.position_table": 4}
    before, after = parent.network.state_dict(), child.network.state_dict()
    for name, cells in tables.items():
        before[name][..., :3] = places(old, before[name], cells)
    report = adapt(parent, child)
    for name, cells in tables.items():
        expected, outermost = places(grid, after[name], cells), before[name][0, 0, 0]
        expected[..., 0].clamp_(-outermost, outermost)
        # A chord of 22.5° departs from its arc by 0.019.
        torch.testing.assert_close(after[name][..., :3], expected, rtol=1e-3, atol=0.021)
    assert not report.new


def test_a_new_branch_joins_the_fuser_at_zero_and_can_learn():
    _, child, report = pair("released", after=changed(TASK, upper=(Z, T, Q)))
    joins = child.network.branches[3].to_fuser.weight
    child(torch.randn(1, 2, 7, *GRID.shape), TIME).sum().backward()
    assert not joins.any() and joins.grad.any() and "branches.3.to_fuser.weight" in report.new


def test_maps_are_the_datas_or_else_interpolated():
    fine, task = Grid.globe(25, 48), changed(TASK, static=(LAND, "soil_type"))
    parent, child = build("published", task), build("published", task, fine, seed=1)
    parent.static[0] = torch.tensor(GRID.latitude)[:, None]
    parent.network.static_upper[:] = torch.tensor([850.0, 500.0])[:, None, None] + parent.static[0]
    child.static[0], soil = math.nan, child.static[1].clone()
    report = adapt(parent, child)
    latitude = torch.tensor(fine.latitude)[:, None].expand(fine.shape)
    torch.testing.assert_close(child.static, torch.stack([latitude, soil]))
    torch.testing.assert_close(child.network.static_upper[0, 1], 500 + latitude)
    assert torch.equal(child.static_std, parent.static_std)
    assert report.carried[LAND] is report.carried["static_upper"] is Carried.INTERPOLATED


def test_built_in_maps_follow_their_pressure():
    parent, child, _ = pair("published", after=changed(TASK, levels=(500.0, 800.0, 850.0)))
    assert torch.equal(child.network.static_upper, parent.network.static_upper[:, [0, 0, 1]])


def test_maps_are_not_invented_outside_the_parents_area():
    box = cut(GRID, "60,0,0,180").grid
    with pytest.raises(WeatherZooError, match=r"maps of its own .* Choose an area inside"):
        pair("published", old_grid=box)
    with pytest.raises(WeatherZooError, match=r"position_table.* Choose an area inside"):
        pair("released", old_grid=box)
    parent, child = build("pangu", grid=box), build("pangu")
    assert not static_problems(parent.card, child.card, [Channel(LAND)])
    child.static[:] = math.nan
    with pytest.raises(WeatherZooError, match="no land_sea_mask, and the model has none that"):
        adapt(parent, child)


@pytest.mark.parametrize(
    ("changes", "grid", "expected"),
    [
        ({"frames": 1, "upper": (Z,)}, cut(GRID, "60,-30,0,90").grid, False),
        ({"step_hours": 24}, GRID, True),
        ({"surface": (MSL, T2M)}, GRID, True),
        ({"forcing": (Channel(SST),)}, GRID, True),
        ({}, Grid.globe(7, 12), True),
    ],
)
def test_statistics_are_needed_only_for_what_is_new(changes, grid, expected):
    parent = build("pangu")
    card = parent.card.model_copy(update={"task": changed(TASK, **changes), "grid": grid})
    assert needs_statistics(parent.card, card) is expected


def test_the_report_says_what_is_new():
    _, _, report = pair("pangu", after=changed(TASK, surface=(MSL, T2M), upper=(Z,)))
    assert report.new == ["embed_surface.weight", "recover_surface.weight", "recover_surface.bias"]
    assert "Channels kept: msl, z500, z850; new: t2m; dropped: t500, t850." in str(report)
    assert "Tensors partly new: 3 of" in str(report)


def test_a_network_without_roles_keeps_what_fits_and_says_so():
    parent = build("registered", says_roles=False)
    child = build("registered", changed(TASK, surface=(MSL, T2M)), seed=1, says_roles=False)
    report = adapt(parent, child)
    assert report.new == ["first.weight", "last.weight", "last.bias"]
    assert torch.equal(child.network.middle.weight, parent.network.middle.weight)
    assert "has no `roles` method" in str(report)
