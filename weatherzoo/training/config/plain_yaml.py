"""Parse YAML into plain mappings, lists and strings.

The schema gives each value its type. So YAML's own guesses never apply, by which `010` is 8, `no`
is false and a date is an object, and no tag can build an object.
"""

import itertools
import re
from typing import Any

import yaml

from weatherzoo.errors import WeatherZooError

MAX_BYTES = 1_000_000
MAX_VALUES = 20_000  # with every alias expanded
MAX_DEPTH = 20


def parse_yaml(text: str | bytes, source: str, skip_blank_sections: bool = False) -> Any:
    """Parse YAML into dicts, lists and strings. `source` names the text in error messages.

    With `skip_blank_sections`, a top-level key that has nothing after it is left out.
    """
    count = itertools.count(1)

    def plain(node: yaml.Node, depth: int) -> Any:
        if next(count) > MAX_VALUES or depth > MAX_DEPTH:
            raise too_large
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node)
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            place = f"{source}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise WeatherZooError(f"{place}: a key must be a name.")
            if key.tag.endswith(":merge"):
                others = plain(value, depth + 1)
                if not isinstance(others, list):
                    others = [others]
                for other in others:
                    if not isinstance(other, dict):
                        raise WeatherZooError(
                            f"{place}: << takes keys with values, as in <<: *base."
                        )
                    merged = other | merged  # in YAML, the first of several merges wins
                continue
            if key.value in mapping:
                raise WeatherZooError(f"{place}: the key '{key.value}' is given twice. Keep one.")
            # A section whose keys are all commented out is absent. Only `null` removes one.
            is_blank = value.value == "" and value.tag.endswith(":null")
            if not (is_blank and node is root and skip_blank_sections):
                mapping[key.value] = plain(value, depth + 1)
        return merged | mapping

    too_large = WeatherZooError(
        f"{source} is too large for a config. The limits are {MAX_BYTES:,} bytes, "
        f"{MAX_VALUES:,} values with aliases expanded, and {MAX_DEPTH} levels."
    )
    if len(text) > MAX_BYTES:
        raise too_large
    try:
        # Counting while parsing refuses a flood of values before a tree is built from them.
        depth = 0
        for events, event in enumerate(yaml.parse(text, yaml.SafeLoader)):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if events > 2 * MAX_VALUES or depth > MAX_DEPTH:
                raise too_large
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        hint = " Use spaces, not tabs." if r"'\t'" in cause else ""
        if error.problem_mark and "\N{NO-BREAK SPACE}" in (error.problem_mark.buffer or ""):
            hint = " Retype the no-break spaces in it, which copying from a web page leaves."
        raise WeatherZooError(f"{source}{line}: this is not valid YAML: {cause}.{hint}") from None
    except yaml.YAMLError:
        raise WeatherZooError(f"{source} is not UTF-8 text. Save the config as UTF-8.") from None
    return root and plain(root, 0)


def _scalar(node: yaml.ScalarNode) -> str | float | None:
    if node.tag.endswith(":null"):
        return None
    # As text, 1e5 would not pass for a whole number.
    is_power = node.style is None and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d+", node.value)
    return float(node.value) if is_power else node.value
