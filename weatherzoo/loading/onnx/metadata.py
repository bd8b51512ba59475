"""What an export says of itself in its metadata: written and read in one place."""

import base64
import json
from math import prod

import numpy as np
from pydantic import AliasPath, Field

from weatherzoo.domain.task import Channel, channel_names
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import TaskOnGrid
from weatherzoo.forecaster.tensor_file import CARD_KEY
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.onnx.file import OnnxFile


class ExportCard(TaskOnGrid):
    """A graph runs without the package that registered its network, so only the name is read."""

    network: str = Field(validation_alias=AliasPath("model", "name"))


def write_metadata(forecaster: TorchForecaster, channels: list[Channel]) -> dict[str, str]:
    """`channels` are in the order of the ports."""
    task = forecaster.task
    statistics = {name: values.tolist() for name, values in forecaster.statistics._asdict().items()}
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


def read_metadata(file: OnnxFile, card: ExportCard) -> tuple[Statistics, dict[Channel, np.ndarray]]:
    """The statistics, and where each masked field has no value."""
    task, shape = card.task, (len(card.task.masked), *card.grid.shape)
    try:
        stored = json.loads(file.metadata["statistics"])
        values = np.array([stored[name] for name in Statistics._fields], np.float32)
        statistics = Statistics(*values.reshape(-1, len(task.channels)))
        bits = np.frombuffer(base64.b64decode(file.metadata.get("mask", "")), np.uint8)
        missing = np.unpackbits(bits)[: prod(shape)].reshape(shape).astype(bool)
    except (KeyError, TypeError, ValueError) as error:
        raise WeatherZooError(
            f"The metadata of {file.path} is damaged. Export the model again."
        ) from error
    return statistics, dict(zip(task.masked, missing, strict=True))
