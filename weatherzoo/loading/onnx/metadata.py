"""Write and read the metadata that an export carries: its card, statistics and masks."""

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

import numpy as np
from pydantic import AliasPath, Field

from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task, channel_names
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import TaskOnGrid, Training
from weatherzoo.forecaster.checkpoint import parse_card
from weatherzoo.forecaster.tensor_file import CARD_KEY
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.onnx.file import OnnxFile


class ExportCard(TaskOnGrid):
    """An export's card, with only the name of its network and not the sizes.

    The sizes cannot be validated without the package that registered the network, and the graph
    runs without that package.
    """

    network: str = Field(validation_alias=AliasPath("model", "name"))


def write_metadata(forecaster: TorchForecaster, channels: list[Channel]) -> dict[str, str]:
    """Encode a forecaster's metadata as text by key. `channels` are in the order of the ports."""
    task = forecaster.task
    known = forecaster.statistics._asdict().items()
    statistics = {name: values.tolist() for name, values in known if values is not None}
    if task.forcing:
        statistics["forcing_mean"] = forecaster.forcing_mean.tolist()
        statistics["forcing_std"] = forecaster.forcing_std.tolist()
    names = channel_names([*channels, *task.forcing])
    metadata = {
        "channels": json.dumps(names[: len(channels)]),
        CARD_KEY: forecaster.card.model_dump_json(),
        "statistics": json.dumps(statistics),
    }
    if task.forcing:
        metadata["forcings"] = json.dumps(names[len(channels) :])
    if task.masked:
        bits = np.packbits([forecaster.mask[channel] for channel in task.masked])
        metadata["mask"] = base64.b64encode(bits.tobytes()).decode()
    return metadata


class Metadata(NamedTuple):
    """The description of the model in an ONNX file, which a forecaster needs beside the graph."""

    name: str
    task: Task
    grid: Grid
    statistics: Statistics | None
    history: tuple[Training, ...]
    forcing_statistics: Statistics | None = None
    mask: Mapping[Channel, np.ndarray] = {}  # where each masked field has no value


def read_metadata(file: OnnxFile) -> Metadata:
    """Decode the metadata of one of our exports, lifting an older format if need be."""
    with _naming_damage(file):
        stored = json.loads(file.metadata["statistics"])
        constants = {name: np.array(values, np.float32) for name, values in dict(stored).items()}
    card = parse_card(file.metadata[CARD_KEY], constants.get, file.path, ExportCard)
    task, shape = card.task, (len(card.task.masked), *card.grid.shape)
    with _naming_damage(file):
        names = Statistics._fields if card.has_change_std else ("mean", "std")
        statistics = Statistics(*(constants[name].reshape(len(task.channels)) for name in names))
        forcing = [constants[name] for name in ("forcing_mean", "forcing_std") if name in constants]
        bits = np.frombuffer(base64.b64decode(file.metadata.get("mask", "")), np.uint8)
        missing = np.unpackbits(bits)[: prod(shape)].reshape(shape).astype(bool)
        return Metadata(
            card.network,
            task,
            card.grid,
            statistics,
            card.history,
            Statistics(*np.reshape(forcing, (2, len(task.forcing)))) if forcing else None,
            dict(zip(task.masked, missing, strict=True)),
        )


@contextmanager
def _naming_damage(file: OnnxFile) -> Iterator[None]:
    """Turn an error in decoding the metadata into a message that names the file."""
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        raise WeatherZooError(
            f"The metadata of {file.path} is damaged. Export the model again."
        ) from error
