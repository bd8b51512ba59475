"""Convert ("lift") files that earlier releases stored to today's formats, as they are opened.

The modules that open stored files call these functions. Only the newest format is ever written, and
`tests/fixtures` has a frozen file of each version.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from weatherzoo.domain.task import AS_IMPORTED, Task
from weatherzoo.domain.variable_table import CDO_NAMES, SOLAR
from weatherzoo.domain.variables import (
    DEVIATION,
    accumulated_name,
    accumulation_hours,
    canonical_name,
    era5_units,
    is_basic,
    long_name,
    lookup,
    quantity,
    stated_hours,
)
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.inputs import has_our_attributes

# The newest version of each format. A checkpoint and an ONNX export have their card's.
VERSIONS = {
    "card": 4,
    "run": 4,
    "config": 1,
    "forecast": 3,
    "climatology": 2,
    "statistics": 2,
    "analyses": 1,
}

Values = dict[str, Any]
Constants = Callable[[str], np.ndarray | None]  # a stored tensor by its name, if there is one


def version_of(values: Mapping[Any, Any], kind: str, path: object) -> int:
    """Read a file's format version, and refuse one from a later release.

    Raises `KeyError` if the file has no version.
    """
    # Some tools turn every attribute into text, or into a float.
    stored = str(values["format_version"]).strip()
    if not re.fullmatch(r"\d{1,9}(\.0*)?", stored):
        raise WeatherZooError(f"{path} has the format version '{stored}', which is no number.")
    if (version := int(float(stored))) > VERSIONS[kind]:
        raise WeatherZooError(
            f"{path} has format version {version}, and this weatherzoo reads up to "
            f"{VERSIONS[kind]}. Upgrade weatherzoo."
        )
    return version


def text_under_checksum(metadata: Mapping[str, str], key: str) -> str:
    """Return the text that a checkpoint's checksum covers in front of its tensors.

    Up to version 2 that is the card. Later versions give the card a checksum of its own.
    """
    return "" if "text_crc32" in metadata else metadata[key]


def lift_card(card: Values, constants: Constants, path: object) -> Values:
    """Convert the card of a checkpoint or an ONNX export to today's format. No tensor changes."""
    if version_of(card, "card", path) >= 3:  # version 4 only added keys of the model
        return card | {"format_version": VERSIONS["card"]}
    origin, task = dict(card.get("origin", {})), card["task"]
    is_imported = "imported" in origin
    table = _table(task, constants, origin.get("imported", "").lower().endswith(".mdlus"))
    lifted = {
        "format_version": VERSIONS["card"],
        "task": {"step_hours": task["step_hours"], "frames": task.get("frames", 1), "table": table},
        "history": _history(origin, card.get("symmetries")),
        "has_trained_variance": origin.get("log_variance") != "untrained",
        # An import stored its `std` in place of the `change_std` that it did not know.
        "has_change_std": not (is_imported and _stands_in(table, constants)),
    }
    moved = ("train", "valid", "loss", "loss_settings", "log_variance", "fine_tuned")
    return card | lifted | {"origin": {key: origin[key] for key in origin if key not in moved}}


def _table(task: Values, constants: Constants, has_own_masks: bool) -> list[Values]:
    """Build today's table of channels from the task in a card of version 1 or 2.

    Those versions stored variables, levels and lists of exceptions, and no units.
    """
    omitted, diagnostic, forcing, masked = (
        [tuple(pair) for pair in task.get(key, ())]
        for key in ("omitted", "diagnostic", "forcing", "masked")
    )
    bounds = {tuple(channel): sides for channel, *sides in task.get("bounds", ())}
    state = [(name, None) for name in task.get("surface", ())]
    if len(task.get("upper", ())) * len(task.get("levels", ())) > 2**16:
        raise ValueError("too many channels")
    state += [(name, level) for name in task.get("upper", ()) for level in task.get("levels", ())]
    state = [channel for channel in state if channel not in omitted]
    static = [(name, None) for name in task.get("static", ())]

    def rows(channels: list[tuple], role: str, mean: Any, std: Any) -> list[Values]:
        names = [_name(name, level is not None) for name, level in channels]
        # A diagnostic such as `cp` was the data's one hour, where `tp` was the model's step.
        names = [
            accumulated_name(name, 1)
            if channel in diagnostic and accumulation_hours(name) == 1
            else name
            for name, channel in zip(names, channels, strict=True)
        ]
        return [
            {
                "variable": name,
                "level": channel[1],
                "role": "diagnostic" if channel in diagnostic else role,
                "units": units,
                "bounds": bounds.get(channel, (None, None)),
                "masked": channel in masked,
            }
            for channel, name, units in zip(channels, names, _units(names, mean, std), strict=True)
        ]

    centres, spreads = constants("static_mean"), constants("static_std")
    maps = rows(static, "static", centres, spreads)
    if has_own_masks and centres is not None and spreads is not None:
        # PhysicsNeMo's masks went in unscaled, and version 1 named them as if they were ERA5's.
        for row, *scale in zip(maps, centres, spreads, strict=False):
            if scale == [0, 1]:
                row["units"] = AS_IMPORTED
    forecast = rows(state, "prognostic", constants("mean"), constants("std"))
    return [*forecast, *rows(forcing, "forcing", None, None), *maps]  # forcings were converted


def _name(stored: str, has_levels: bool) -> str:
    """Return today's long name for a variable's name in an old file."""
    return canonical_name(CDO_NAMES.get(stored.lower(), stored), has_levels)


def _units(names: list[str], mean: np.ndarray | None, std: np.ndarray | None) -> list[str]:
    """Infer the units of an old file's channels from their means and standard deviations.

    Old releases converted only the basic variables to ERA5's units. The others kept the units of
    their training data, and these were not recorded.
    """
    if mean is None or std is None or len(mean) != len(names):
        return list(map(era5_units, names))
    sizes = np.hypot(mean, np.where(std == 1, 0, std))  # a constant field was given a spread of 1
    rows = {name: np.array(names) == name for name in set(names) if lookup(name)}
    found = {
        name: _likely_units(name, mean[is_own].max(), sizes[is_own].max())
        for name, is_own in rows.items()
    }
    return [found.get(name, "") for name in names]


def _likely_units(name: str, mean: float, size: float) -> str:
    """Choose between ERA5's units and the usual alternative, from a variable's typical values.

    `size` is the root mean square. Each threshold lies between the values in the two units.
    """
    usual = era5_units(name)
    others = {
        "1": [("%", size > 1.5)],
        "K": [("degC", mean < 40), ("degF", mean < 150)],
        "m": [("mm", size > 0.005 * (accumulation_hours(name) or 1))],
        "J m-2": [("W m-2", 0 < size < 2000 and quantity(name) != SOLAR)],
        "kg kg-1": [("g kg-1", size > 1e-3)],
        "K m2 kg-1 s-1": [("PVU", size > 0.01)],
    }
    candidates = [] if is_basic(name) else others.get(usual, [])
    return next((units for units, fits in candidates if fits), usual)


def _stands_in(table: list[Values], constants: Constants) -> bool:
    """Tell whether an old card's `change_std` is missing, or is only a copy of its `std`."""
    std, change_std = constants("std"), constants("change_std")
    if std is None or change_std is None:
        return True
    pairs = zip(table, std == change_std, strict=False)
    return any(is_same and row["role"] == "prognostic" for row, is_same in pairs)


def _history(origin: Mapping[str, str], symmetries: list[str] | None) -> list[Values]:
    """Build the training history from an old card's `origin`, which records only its last run.

    A card with a licence holds published weights, which were trained on 1979 to 2017.
    """
    history: list[Values] = [{"train": "1979/2017"}] if "licence" in origin else []
    is_untrained = origin.get("steps") == "0 of 0" and (history or "fine_tuned" not in origin)
    if origin.get("train") and not is_untrained:
        loss = json.loads(origin["loss_settings"]) if "loss_settings" in origin else None
        periods = {"train": origin["train"], "valid": origin.get("valid") or None}
        history.append(periods | {"loss": loss, "symmetries": symmetries})
    return history


def lift_run(record: Values, constants: Constants, path: object) -> Values:
    """Convert the record in a training folder's `resume.safetensors` to today's format."""
    version = version_of(record, "run", path)
    if version < 3:
        record = _with_lifted_cards(record, constants, path)
    if version < 4:
        # The precision stood beside the config, and every replayed step counted in full.
        config = record["config"]
        config["training"]["precision"] = record["precision"]
        if config.get("replay", {}).get("size"):
            config["replay"]["step_power"] = 0
        for key in ("card", "parent"):
            record[key] = record.get(key) and lift_card(record[key], lambda _: None, path)
    return record | {"format_version": VERSIONS["run"]}


def _with_lifted_cards(record: Values, constants: Constants, path: object) -> Values:
    """Lift the cards in a run's record of version 1 or 2, and complete their history."""
    config, old = record["config"], record["card"]
    card = lift_card(old, lambda name: constants(f"weights/{name}"), path)
    parent = record.get("parent") and lift_card(record["parent"], lambda _: None, path)
    symmetries = [name for name in ("roll", "mirror") if config["training"].get(name)]
    if "mirror" in symmetries and not _was_mirrored(old["task"]):
        symmetries.remove("mirror")
    own = [run | {"loss": config["loss"], "symmetries": symmetries} for run in card["history"][-1:]]
    card["history"] = (parent["history"] if parent else card["history"][:-1]) + own
    return record | {"card": card, "parent": parent}


def lift_resumed_diagnostics(words: tuple[str, ...], saved: Task) -> tuple[str, ...]:
    """Lift `task.diagnostic` in the config with which a user resumes a run of the `saved` task.

    Until version 2 of the training folder, a sum such as `cp` meant that of one hour, and not that
    over the model's step. A run that began on one hour's sum goes on with it.
    """
    names = [channel.variable for channel in saved.diagnostic]
    hourly = {quantity(name): name for name in names if stated_hours(name) == 1}
    return tuple(hourly.get(long_name(word), word) for word in words)


def _was_mirrored(task: Values) -> bool:
    """Tell whether an old run really mirrored its samples, as it must keep doing when resumed.

    Old releases skipped the mirror for a task that forecast a variable such as d2m.
    """
    special = [name for key in ("diagnostic", "masked") for name, _ in task.get(key, ())]
    forecast = [*task.get("surface", ()), *task.get("upper", ())]
    return all(is_basic(name) or name in special for name in forecast)


def lift_statistics(data: xr.Dataset, path: object) -> xr.Dataset:
    """Convert a file that `weatherzoo statistics` wrote to today's format."""
    if version_of(data.attrs, "statistics", path) == VERSIONS["statistics"]:
        return data
    stored = zip(data["name"].values, data["level"].values, strict=True)
    names = [_name(str(name), not np.isnan(level)) for name, level in stored]
    units = _units(names, data["mean"].values, data["std"].values)
    return data.assign_coords(name=("channel", names), units=("channel", units))


def lift_result(data: xr.Dataset, path: object) -> xr.Dataset:
    """Convert a forecast or a climatology to today's format, if weatherzoo wrote it.

    The names and units of its fields are left to the reader of datasets.
    """
    if not has_our_attributes(data.attrs):
        return data
    kind = "climatology" if "period" in data.attrs or "periods" in data.attrs else "forecast"
    if kind == "forecast" and "assimilation_windows" in data.attrs:
        version_of(data.attrs, "analyses", path)
        return data
    if version_of(data.attrs, kind, path) >= 2:  # a forecast's 3 only moved GRIB's attributes
        return data
    if "boundary" in data.attrs:
        data = data.assign_attrs(future_inputs="the rim")
    # A period with gaps did not say where they are.
    if span := re.search(r"from (\S+) to (\S+), every", str(data.attrs.get("period"))):
        data = data.assign_attrs(periods=f"{span[1]}/{span[2]}")
    fields = {str(name).removesuffix(DEVIATION) for name in data if str(name).endswith(DEVIATION)}
    renamed = {name + DEVIATION: long_name(name) + DEVIATION for name in fields if lookup(name)}
    return data.rename_vars({old: new for old, new in renamed.items() if old != new})
