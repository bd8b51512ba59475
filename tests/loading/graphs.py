"""Purpose-built ONNX files, and weather in which every field has a value of its own."""

import numpy as np
import onnx
import xarray as xr
from onnx import helper, numpy_helper

FROM_THE_GROUND = [1000, 925, 850, 700, 600, 500, 400, 300, 250, 200, 150, 100, 50]
ROWS, COLUMNS = 5, 8
LONG = {
    "msl": "mean_sea_level_pressure",
    "u10": "10m_u_component_of_wind",
    "v10": "10m_v_component_of_wind",
    "t2m": "2m_temperature",
    "z": "geopotential",
    "q": "specific_humidity",
    "r": "relative_humidity",
    "t": "temperature",
    "u": "u_component_of_wind",
    "v": "v_component_of_wind",
}
SURFACE = {"msl": (101_000, 900), "u10": (-1, 5), "v10": (1, 4), "t2m": (280, 12)}


def climate(name, level=None):
    """A field's mean and standard deviation."""
    if level is None:
        return SURFACE[name]
    p = level / 1000
    return {
        "z": (800 - 68_000 * np.log(p), 3000 - 2000 * p),
        "q": (7e-3 * p**3 + 2e-6, 1e-3 * p**3 + 5e-7),
        "r": (20 + 50 * p, 4 + p),
        "t": (210 + 70 * p, 5 + 3 * p),
        "u": (15 - 15 * p, 12 - 6 * p),
        "v": (0.3 - 0.4 * p, 9 - 4 * p),
    }[name]


def fields(surface, upper, levels):
    return [(name, None) for name in surface] + [(name, p) for name in upper for p in levels]


def moments(order):
    """The means and the standard deviations, each (channel, 1, 1)."""
    return np.array([climate(*field) for field in order], np.float32).T[:, :, None, None]


def weather(levels=FROM_THE_GROUND, shape=(ROWS, COLUMNS)):
    """Synthetic noise around the climate, at two times 6 h apart."""
    random = np.random.default_rng(0)
    data = {}
    for name in LONG:
        own = [None] if name in SURFACE else levels
        mean, std = moments([(name, level) for level in own])
        values = (mean + std * random.uniform(-1, 1, (2, len(own), *shape))).astype(np.float32)
        field = xr.DataArray(values, dims=("time", "level", "latitude", "longitude"))
        data[LONG[name]] = field.squeeze("level") if name in SURFACE else field
    coordinates = {
        "time": np.array(["2026-01-01T00", "2026-01-01T06"], "datetime64[ns]"),
        "level": np.array(levels, float),
        "latitude": np.linspace(90, -90, shape[0]),
        "longitude": np.arange(shape[1]) * 360 / shape[1],
    }
    return xr.Dataset(data, coordinates)


def stack(data, order):
    """(channel, latitude, longitude), picked by name and level from one state."""
    maps = [data[LONG[name]].sel({"level": level} if level else {}) for name, level in order]
    return np.stack(maps)


def forecast(cli, folder, model, data, hours):
    """The state that the command line forecasts from the last time in the data."""
    data.to_netcdf(folder / "data.nc")
    arguments = "--model", model, "--lead", f"{hours}h", "--out", folder / "out.nc", "--overwrite"
    # Random weights may leave a variable's physical range.
    result = cli("rollout", folder / "data.nc", *arguments, "--device", "cpu", "--allow-unphysical")
    assert result.status == 0, result.err
    written = xr.load_dataset(folder / "out.nc", decode_timedelta=True)
    return written.isel(time=0).sel(prediction_timedelta=np.timedelta64(hours, "h"))


def write_graph(path, inputs, outputs, nodes=(), tensors=None):
    """Nodes are (operator, inputs, output). Tensors named with a slash become `Constant` nodes."""
    stored = [numpy_helper.from_array(value, name) for name, value in (tensors or {}).items()]
    graph = helper.make_graph(
        [
            helper.make_node("Constant", [], [f"{one.name}_output_0"], one.name, value=one)
            for one in stored
            if one.name.startswith("/")
        ]
        + [helper.make_node(kind, sources, [result]) for kind, sources, result in nodes],
        "hand_made",
        *(
            [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in ports.items()]
            for ports in (inputs, outputs)
        ),
        [one for one in stored if not one.name.startswith("/")],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def pangu_ports(shape=(ROWS, COLUMNS)):
    upper, surface = (5, 13, *shape), (4, *shape)
    return {"input": upper, "input_surface": surface}, {"output": upper, "output_surface": surface}


PANGU_ORDER = fields(["msl", "u10", "v10", "t2m"], "zqtuv", FROM_THE_GROUND)

FENGWU_ORDER = fields(["u10", "v10", "t2m", "msl"], "zquvt", FROM_THE_GROUND[::-1])
PATTERN = np.linspace(0.1, 1, 69 * ROWS * COLUMNS, dtype=np.float32).reshape(69, ROWS, COLUMNS)


def fengwu_file(folder, batch=1):
    """The mean is newer × PATTERN - older / 4 + PATTERN, and the log-variance a constant."""
    port = (batch, 138, ROWS, COLUMNS)
    frames = np.zeros((138, 138), np.float32)
    frames[:69] = np.hstack([-np.eye(69) / 4, np.zeros((69, 69))])
    newer = np.eye(138, k=69, dtype=np.float32)
    tensors = {"older": frames[..., None, None], "newer": newer[..., None, None]}
    tensors["pattern"] = np.concatenate([PATTERN, np.full_like(PATTERN, -7)])
    nodes = [
        ("Conv", ["input", "older"], "a"),
        ("Conv", ["input", "newer"], "b"),
        ("Mul", ["b", "pattern"], "c"),
        ("Sum", ["a", "c", "pattern"], "output"),
    ]
    for name, values in zip(("mean", "std"), moments(FENGWU_ORDER), strict=True):
        np.save(folder / f"data_{name}.npy", values.ravel().astype(np.float64))
    path = folder / "fengwu_v1.onnx"
    return write_graph(path, {"input": port}, {"output": port}, nodes, tensors)
