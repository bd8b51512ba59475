"""Load and validate a config, with the user's settings, and explain what is wrong with it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from weatherzoo.arguments import Source
from weatherzoo.errors import WeatherZooError, refuse, without_secrets
from weatherzoo.forecaster.model_config import config_class
from weatherzoo.training.config.plain_yaml import MAX_BYTES, parse_yaml
from weatherzoo.training.config.schema import Config, LoraConfig, loss_class
from weatherzoo.training.config.sources import ConfigLike, anchor_paths, as_plain, read_values

SEPARATED = r"\d+(,\d+|([.,'\s]\d{3})+)"
NUMBERS = "Write numbers like 2000 and 0.001."

# Values by dotted key, or `KEY=VALUE` as the command line has them.
Settings = Mapping[str, Any] | Sequence[str]


def load_config(
    source: ConfigLike,
    settings: Settings = (),
    data: Sequence[Source] = (),
    options: Mapping[str, Any] | None = None,
) -> Config:
    """Read a config, apply the user's changes, and validate it.

    Args:
        source: The name of a preset, the path of a YAML file, or a dict.
        settings: Values by dotted key, or texts such as `training.steps=100`.
        data: Replaces `data.paths`. If any of it is a dataset, `data.paths` is left empty.
        options: Further values by dotted key, such as `start_from`, which win over `settings`.
    """
    values = read_values(source)
    title = "The config" if isinstance(source, Mapping) else f"The config {source}"

    problems = []
    changes = settings.items() if isinstance(settings, Mapping) else settings
    for setting in changes:
        try:
            key, value = _parse_setting(setting) if isinstance(setting, str) else setting
            _assign(values, key, as_plain(value))
        except WeatherZooError as error:
            problems.append(str(error))
    for key, value in (options or {}).items():
        _assign(values, key, as_plain(value))
    if data:
        are_paths = all(isinstance(item, str | os.PathLike) for item in data)
        _assign(values, "data.paths", as_plain(list(data)) if are_paths else [])
    anchor_paths(values, Path.cwd())

    try:
        config = Config.model_validate(values)
        problems += _ambiguous_numbers(values, config.model_dump())
    except ValidationError as error:
        problems += [_explain(problem, values) for problem in error.errors()]
    refuse(f"{title} cannot be used", problems)
    return config


def dump_config(config: Config) -> str:
    """Write a config as YAML that `load_config` reads back as the same config."""
    return _dump(config.model_dump(mode="json"))


def is_dumped(text: str) -> bool:
    """Tell whether a text is exactly what `dump_config` writes, and so not a user's own file."""
    try:
        values = yaml.safe_load(text) if len(text) <= MAX_BYTES else None
    except (yaml.YAMLError, ValueError, RecursionError):
        return False
    return isinstance(values, dict) and "replay" in values and _dump(values) == text


def _dump(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _parse_setting(setting: str) -> tuple[str, Any]:
    """Split `KEY=VALUE` into the key and the value, which is parsed as YAML."""
    key, equals, text = setting.partition("=")
    if not (equals and text.strip()):
        raise WeatherZooError(f"--set {setting}: write it like training.steps=100.")
    return key.strip(), parse_yaml(text, f"--set {key}")


def _assign(values: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key in nested dicts, in place. None removes the key."""
    # The third part may itself hold a dot, as in training.multi_step.0.8=2.
    *sections, name = key.split(".", 2)
    for section in sections:
        if values.get(section) is None:
            values[section] = {}
        values = values[section]
        if not isinstance(values, dict):
            raise WeatherZooError(f"{key}: '{section}' has no keys. Give its whole value.")
    if value is None:
        values.pop(name, None)
    else:
        values[name] = value


def _ambiguous_numbers(typed: Any, read: Any, key: str = "") -> Iterator[str]:
    """Describe each whole number typed like 2.000, which in some countries means 2000."""
    if isinstance(typed, dict) and isinstance(read, dict):
        for name in typed:
            yield from _ambiguous_numbers(typed[name], read.get(name), f"{key}.{name}")
    elif isinstance(typed, list) and isinstance(read, list | tuple):
        for typed_item, read_item in zip(typed, read, strict=False):
            yield from _ambiguous_numbers(typed_item, read_item, key)
    elif isinstance(read, int) and re.fullmatch(r"[1-9]\d{0,2}\.000", str(typed)):
        yield f"{key[1:]}: {typed} could mean {read} or {1000 * read}. Write one of those."


def _explain(problem: Mapping[str, Any], values: dict[str, Any]) -> str:
    """Turn one of pydantic's validation errors into a sentence that names the key."""
    parts = [str(part) for part in problem["loc"] if part != "[key]"]
    if parts[0] == "model" and len(parts) > 1:
        del parts[1]  # pydantic puts the model's name there
    key, given = ".".join(parts), problem["input"]
    match problem["type"]:
        case "extra_forbidden" if parts[-1].isdigit():
            return f"{'.'.join(parts[:-1])}: a comma cuts a number before {parts[-1]}. {NUMBERS}"
        case "extra_forbidden" if key == "extends":
            return "extends: this is not a setting. Write it in the config itself."
        case "extra_forbidden":
            return f"{key}: unknown key. {_suggest(key, values)}"
        case "int_parsing" | "float_parsing" if re.fullmatch(SEPARATED, str(given)):
            return f"{key}: {given} has a separator in it. {NUMBERS}"
        case "union_tag_invalid":
            return f"{key}.name: {problem['msg']}"
        case "value_error":
            return f"{key}: {str(problem['ctx']['error']).rstrip('.')}."
        case "missing" if not parts[-1].isdigit():
            return f"{key}: this has no default, so give it a value."
        case "missing":
            return f"{'.'.join(parts[:-1])}: the list is too short."
        case "model_type" | "model_attributes_type" | "dict_type":
            wanted = "should hold keys with values"
        case "tuple_type":
            wanted = "should be a list in square brackets"
        case _:
            wanted = problem["msg"].removeprefix("Input ").split(", unable")[0]
    return f"{key}: {wanted} (it is {without_secrets(repr(given)):.60})."


def _known_keys(values: dict[str, Any]) -> list[str]:
    """List every dotted key of a config, with those of the model and loss that `values` name."""
    sections = {name: type(section) for name, section in Config() if isinstance(section, BaseModel)}
    for name, by_name in (("model", config_class), ("loss", loss_class)):
        with suppress(KeyError, TypeError, WeatherZooError):  # such a fault is reported by itself
            sections[name] = by_name(values[name]["name"])
    sections["training.lora"] = LoraConfig
    keys = [f"{name}.{key}" for name, section in sections.items() for key in section.model_fields]
    return ["extends", *Config.model_fields, *keys]


def _suggest(key: str, values: dict[str, Any]) -> str:
    """Name the known key that an unknown one probably meant, or else list the choices."""
    known = _known_keys(values)
    section, _, name = key.rpartition(".")
    name = name.lower()
    siblings = {
        other.rpartition(".")[2]: other for other in known if other.rpartition(".")[0] == section
    }
    elsewhere = [other for other in known if other.rpartition(".")[2] == name]
    nearest = [siblings[match] for match in get_close_matches(name, siblings, 1)]
    if guesses := ([siblings[name]] if name in siblings else elsewhere or nearest):
        return f"Did you mean {' or '.join(guesses)}?"
    return f"Choose from: {', '.join(siblings)}."
