"""Run ONNX files as forecasters: our exports, and the published Pangu-Weather and FengWu."""

from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from weatherzoo.domain.task import Channel
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.base import Forecaster, Statistics
from weatherzoo.forecaster.card import Training
from weatherzoo.forecaster.checkpoint import fingerprint
from weatherzoo.forecaster.tensor_file import CARD_KEY
from weatherzoo.loading.onnx.file import OnnxFile
from weatherzoo.loading.onnx.metadata import Metadata, read_metadata
from weatherzoo.loading.onnx.precision import check_full_precision
from weatherzoo.loading.onnx.session import Session
from weatherzoo.loading.published import ports as published
from weatherzoo.loading.published.catalogue import FENGWU_TASK, HISTORY
from weatherzoo.loading.published.fengwu_weights import statistics_beside
from weatherzoo.loading.published.pangu_weights import stored_statistics


class OnnxForecaster(Forecaster):
    """A `Forecaster` that runs in ONNX Runtime, and so has no gradients.

    Its tensors go in and out on the CPU, wherever the graph runs. This class feeds the ports of our
    own exports, and its subclasses those of the published files.
    """

    has_gradients = False

    def __init__(self, session: Session, metadata: Metadata) -> None:
        super().__init__()
        self.session, self.file, self._metadata = session, session.path, metadata
        self.task, self.grid = metadata.task, metadata.grid

    @property
    def precision(self) -> str:
        return self.session.precision

    @precision.setter
    def precision(self, name: str) -> None:
        self.session.configure(self.session.device, name)

    def to(self, device: str | torch.device) -> Self:  # type: ignore[override]
        """Run the graph on another device."""
        self.session.configure(device, self.precision)
        return self

    @property
    def statistics(self) -> Statistics | None:
        return self._metadata.statistics

    @property
    def forcing_statistics(self) -> Statistics | None:
        return self._metadata.forcing_statistics

    @property
    def history(self) -> tuple[Training, ...]:
        return self._metadata.history

    @property
    def description(self) -> str:
        return f"{self._metadata.name} in ONNX, {self.task.step_hours} h step"

    @cached_property
    def checkpoint(self) -> str:
        return fingerprint(self.session.path)

    @property
    def mask(self) -> dict[Channel, np.ndarray]:
        return dict(self._metadata.mask)

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return tuple(size or 1 for size in self.session.inputs.get("noise", ())[1:])

    def step(
        self, state: Tensor, time: Tensor, forcing: Tensor | None, noise: Tensor | None
    ) -> Tensor:
        given = {"state": state, "forcing": forcing, "noise": noise}
        inputs = {
            name: tensor.detach().float().cpu()
            for name, tensor in given.items()
            if tensor is not None
        }
        return self._advance(inputs | {"time": time.cpu()})

    def _advance(self, inputs: dict[str, Tensor]) -> Tensor:
        """Run the graph on `inputs`, which are named as the arguments of `step`."""
        return self.session.run(["next_state"], inputs)[0]


class _PanguPorts(OnnxForecaster):
    """A file with Pangu-Weather's ports: upper air and surface apart, and no batch axis."""

    def _advance(self, inputs: dict[str, Tensor]) -> Tensor:
        return torch.stack([self._advance_one(frames[0]) for frames in inputs["state"]])

    def _advance_one(self, state: Tensor) -> Tensor:
        ports = zip(published.PANGU_INPUTS, published.to_pangu_ports(state, self.task), strict=True)
        upper, surface = self.session.run(published.PANGU_OUTPUTS, dict(ports))
        return published.from_pangu_ports(upper, surface, self.task)


class _FengWuPorts(OnnxForecaster):
    """A published FengWu file, which takes and gives normalised fields."""

    def _advance(self, inputs: dict[str, Tensor]) -> Tensor:
        assert self.statistics is not None
        mean, std = (torch.from_numpy(values)[:, None, None] for values in self.statistics[:2])
        # The items run one by one, since a file may fix its batch at 1. Of the output's channels,
        # the means come first, and the log-variances after them are dropped.
        items = (((frames - mean) / std).flatten(0, 1)[None] for frames in inputs["state"])
        results = [self.session.run(None, {"input": item})[0][0, : len(mean)] for item in items]
        return torch.stack(results) * std + mean


def load_onnx(
    path: str | Path,
    device: str | torch.device = "cpu",
    precision: str = "float32",
    step_hours: int | None = None,
) -> OnnxForecaster:
    """Open an ONNX file, which is recognised by its card or by its ports.

    `step_hours` is for a published Pangu-Weather file that has lost its name.
    """
    file = OnnxFile(path)
    if CARD_KEY in file.metadata or published.has_pangu_ports(file):
        check_full_precision(file)
    session = Session(file, device, precision)
    if CARD_KEY in file.metadata:
        metadata = read_metadata(file)
        kind = _PanguPorts if published.has_pangu_ports(file) else OnnxForecaster
        ports = {"state", "forcing"} if metadata.task.forcing else {"state"}
        if kind is _PanguPorts or file.inputs.keys() - {"time", "noise"} == ports:
            return kind(session, metadata)
    elif published.has_pangu_ports(file):
        task = published.pangu_task(file.path, step_hours)
        grid, statistics = published.grid_of(file.inputs["input"]), stored_statistics(file, task)
        return _PanguPorts(
            session, Metadata("published Pangu-Weather", task, grid, statistics, HISTORY)
        )
    elif published.has_fengwu_ports(file):
        grid, statistics = published.grid_of(file.inputs["input"]), statistics_beside(file.path)
        return _FengWuPorts(
            session, Metadata("published FengWu", FENGWU_TASK, grid, statistics, HISTORY)
        )
    raise WeatherZooError(
        f"{file.path} is not a weatherzoo export, and has the ports of neither the published "
        f"Pangu-Weather nor FengWu ({file.ports})."
    )
