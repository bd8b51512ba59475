"""Read a config's values from a preset, a file or a dict, and from the configs that it extends."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from weatherzoo.arguments import local_path
from weatherzoo.errors import WeatherZooError
from weatherzoo.migrations import VERSIONS
from weatherzoo.training.config.plain_yaml import MAX_BYTES, parse_yaml
from weatherzoo.training.config.values import anchor_model

PRESETS = {path.stem: path for path in sorted(Path(__file__).parents[2].glob("configs/*.yaml"))}
MAX_CHAIN = 20  # configs that extend one another
DATA_SUFFIXES = (".nc", ".grib", ".grib2", ".zip")

ConfigLike = str | Path | Mapping[str, Any]
Values = dict[str, Any]


def read_values(source: ConfigLike) -> Values:
    """Return a config's values, not yet validated, with `extends` resolved and paths absolute."""
    if isinstance(source, Mapping):
        return _resolve(as_plain(source), "The config", Path.cwd(), chain=())
    file = _find(str(source), Path.cwd())
    if file is None:
        raise WeatherZooError(
            f"'{source}' is neither a YAML file nor a preset. "
            f"The config comes before the data. The presets: {', '.join(PRESETS)}."
        )
    return _read_file(file, str(source), chain=())


def as_plain(value: Any) -> Any:
    """Copy a Python value into the types that YAML gives: dicts, lists, strings and numbers."""
    if isinstance(value, Mapping):
        return {key: as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_plain(item) for item in value]
    if isinstance(value, np.ndarray | np.number):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def anchor_paths(values: Values, folder: Path) -> None:
    """Make the config's relative paths absolute, in place, taking them as relative to `folder`."""

    def anchor(path: Any) -> Any:
        if isinstance(path, list):
            return [anchor(item) for item in path]
        if not isinstance(path, str) or not path or "://" in path:
            return path
        if path == "sample" and not (folder / path).exists():
            return path
        return str(folder / local_path(path))

    model, data = values.get("start_from"), values.get("data")
    if isinstance(model, str) and model:
        values["start_from"] = anchor_model(model, folder)
    if isinstance(data, dict):
        data |= {key: anchor(data[key]) for key in ("paths", "statistics") if key in data}


def _find(name: str, folder: Path) -> Path | None:
    """Return the file of the preset `name`, or else the config file at that path, if it exists."""
    file = PRESETS.get(name, folder / local_path(name))
    if file.suffix.lower() in DATA_SUFFIXES or not file.exists() or file.is_dir():
        return None
    return file


def _read_file(file: Path, name: str, chain: tuple[Path, ...]) -> Values:
    """Read a config file. `chain` lists the files that extend it, and `name` is for messages."""
    files = (*chain, file.resolve())
    if files[-1] in chain:
        circle = " extends ".join(map(str, files))
        raise WeatherZooError(f"The configs extend each other in a circle: {circle}.")
    if len(files) > MAX_CHAIN:
        raise WeatherZooError(f"{files[0]} extends a chain of more than {MAX_CHAIN} configs.")
    with file.open("rb") as stream:
        values = parse_yaml(stream.read(MAX_BYTES + 1), name, skip_blank_sections=True)
    if not isinstance(values, dict):
        raise WeatherZooError(f"{name} is not a config: it needs sections such as 'model:'.")
    return _resolve(values, name, file.parent, files)


def _resolve(values: Values, name: str, folder: Path, chain: tuple[Path, ...]) -> Values:
    """Anchor one config's paths in `folder`, and lay it over the config that it extends."""
    # As in Docker Compose, a section named x-something only holds anchors for the others.
    values = {key: value for key, value in values.items() if not str(key).startswith("x-")}
    anchor_paths(values, folder)
    extended = values.pop("extends", None)
    if extended is None:
        return {key: value for key, value in values.items() if value is not None}
    if not isinstance(extended, str):
        raise WeatherZooError(f"{name}: extends takes one preset or file, such as pangu-6h.")
    file = _find(extended, folder)
    if file is None:
        raise WeatherZooError(
            f"{name} extends '{extended}', which is neither a preset nor a YAML file in {folder}. "
            f"The presets: {', '.join(PRESETS)}."
        )
    base = _read_file(file, extended if extended in PRESETS else str(file), chain)
    version = str(base.get("format_version", ""))
    if version.isdecimal() and int(version) > VERSIONS["config"]:
        raise WeatherZooError(f"{file} has format version {version}, and needs a newer weatherzoo.")
    return _laid_over(base, values)


def _laid_over(base: Values, changes: Values, prefix: str = "") -> Values:
    """Merge `changes` into `base`, mapping by mapping. None removes a key."""
    merged = dict(base)
    for key, value in changes.items():
        dotted = f"{prefix}{key}"
        # The phases of two schedules make no sense together, and `weights: {}` means no weights.
        is_whole_value = dotted == "training.multi_step" or (prefix and not value)
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and not is_whole_value:
            inherited = base[key] if isinstance(base.get(key), dict) else {}
            merged[key] = _laid_over(inherited, value, f"{dotted}.")
        else:
            merged[key] = value
    return merged
