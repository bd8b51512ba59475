"""From a preset or a YAML file, and `--set`, to a validated config."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.training.config.plain_yaml import MAX_BYTES, parse_yaml
from weatherzoo.training.config.schema import Config

PRESETS = {path.stem: path for path in sorted(Path(__file__).parents[2].glob("configs/*.yaml"))}


def load_config(
    source: str | Path, overrides: Sequence[str] = (), paths: Sequence[str | Path] = ()
) -> Config:
    """Read a preset or a file. Overrides are `KEY=VALUE`; `paths` replace `data.paths`."""
    file = _find(str(source))
    with file.open("rb") as stream:
        values = parse_yaml(stream.read(MAX_BYTES + 1), str(source))
    if not isinstance(values, dict):
        raise WeatherZooError(f"{source} is not a config: it needs sections such as 'model:'.")
    values = {key: value for key, value in values.items() if value is not None}
    _anchor_paths(values, file.absolute().parent)

    problems = []
    for override in overrides:
        key, equals, text = override.partition("=")
        try:
            if not (equals and text.strip()):
                raise WeatherZooError(f"--set {override}: write it like training.steps=100.")
            _assign(values, key.strip(), parse_yaml(text, f"--set {key}"))
        except WeatherZooError as error:
            problems.append(str(error))
    if paths:
        _assign(values, "data.paths", [str(path) for path in paths])
    _anchor_paths(values, Path.cwd())

    try:
        config = Config.model_validate(values)
    except ValidationError as error:
        problems += [_explain(problem) for problem in error.errors()]
    refuse(f"The config {source} cannot be used", problems)
    return config


def dump_config(config: Config) -> str:
    """YAML that `load_config` reads back as the same config."""
    values = config.model_dump(mode="json")
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _find(source: str) -> Path:
    file = PRESETS.get(source, Path(source).expanduser())
    is_data = file.suffix.lower() in (".nc", ".grib", ".grib2", ".zip")
    if is_data or not file.exists() or file.is_dir():
        raise WeatherZooError(
            f"'{source}' is neither a YAML file nor a preset. "
            f"The config comes before the data. The presets: {', '.join(PRESETS)}."
        )
    return file


def _assign(values: dict[str, Any], key: str, value: Any) -> None:
    # A third part is a key of the user's, which may hold a dot: training.multi_step.0.8=2.
    *sections, name = key.split(".", 2)
    for section in sections:
        if values.get(section) is None:
            values[section] = {}
        values = values[section]
        if not isinstance(values, dict):
            raise WeatherZooError(f"{key}: '{section}' has no keys. Give its whole value.")
    if value is None and name in values:
        del values[name]
    else:
        values[name] = value


def _anchor_paths(values: dict[str, Any], folder: Path) -> None:
    def anchor(path: Any) -> Any:
        if isinstance(path, list):
            return [anchor(one) for one in path]
        is_local = isinstance(path, str) and path and "://" not in path
        return str(folder / Path(path).expanduser()) if is_local else path

    for section, key in ((values, "start_from"), (values.get("data"), "paths")):
        if isinstance(section, dict) and key in section:
            section[key] = anchor(section[key])


def _explain(problem: Mapping[str, Any]) -> str:
    parts = [str(part) for part in problem["loc"] if part != "[key]"]
    model = parts.pop(1) if parts[0] == "model" and len(parts) > 1 else "pangu"
    key = ".".join(parts)
    match problem["type"]:
        case "extra_forbidden":
            return f"{key}: unknown key. {_suggest(key, model)}"
        case "union_tag_invalid" | "union_tag_not_found":
            return "model.name: must be pangu or fengwu."
        case "value_error":
            return f"{key}: {str(problem['ctx']['error']).rstrip('.')}."
        case "missing":
            return f"{'.'.join(parts[:-1])}: the list is too short."
        case "model_type" | "model_attributes_type" | "dict_type":
            wanted = "should hold keys with values"
        case "tuple_type":
            wanted = "should be a list in square brackets"
        case _:
            wanted = problem["msg"].removeprefix("Input ").split(", unable")[0]
    return f"{key}: {wanted} (it is {problem['input']!r:.60})."


def _suggest(key: str, model: str) -> str:
    known = [*Config.model_fields, *Config.model_validate({"model": {"name": model}}).flat()]
    section, _, name = key.rpartition(".")
    name = name.lower()
    siblings = {one.rpartition(".")[2]: one for one in known if one.rpartition(".")[0] == section}
    elsewhere = [one for one in known if one.rpartition(".")[2] == name]
    nearest = [siblings[match] for match in get_close_matches(name, siblings, 1)]
    if guesses := ([siblings[name]] if name in siblings else elsewhere or nearest):
        return f"Did you mean {' or '.join(guesses)}?"
    return f"Choose from: {', '.join(siblings)}."
