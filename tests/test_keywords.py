from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
import xarray as xr

from weatherzoo import WeatherZooError
from weatherzoo.arguments import Source
from weatherzoo.keywords import checks_keywords


@checks_keywords
def forecast(
    *data: Source,
    members: int | None = None,
    amplitude: float = 1,
    overwrite: bool = False,
    variables: str | Iterable[str] = (),
    area: Sequence[float] = (),
    rules: Literal["own", "paper"] = "own",
    intervene: Callable[[int], int] | None = None,
):
    return list(variables)


def test_a_misspelt_keyword_gets_the_nearest_name():
    with pytest.raises(WeatherZooError, match=r"no keyword `member`\. Did you mean `members`"):
        forecast(member=3)
    with pytest.raises(TypeError, match="The keywords are members, amplitude, overwrite"):
        forecast(zzz=3)


@pytest.mark.parametrize(
    ("keyword", "value", "wanted"),
    [
        ("members", 2.5, "a whole number or None"),
        ("members", "3", "a whole number or None"),
        ("members", True, "a whole number or None"),
        ("amplitude", None, "a number"),
        ("overwrite", "no", "True or False"),
        ("variables", 500, "text or a list"),
        ("variables", ["z", None], "text or a list"),
        ("rules", "Paper", "'own' or 'paper'"),
        ("intervene", 1, "a function or None"),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused(keyword, value, wanted):
    with pytest.raises(WeatherZooError) as refusal:
        forecast(**{keyword: value})
    assert str(refusal.value) == f"forecast: `{keyword}` must be {wanted}, not {value!r}."


def test_each_of_several_sources_is_checked():
    with pytest.raises(WeatherZooError, match="`data` must be text or a path or a Dataset, not 3"):
        forecast("era5.nc", 3)


def test_values_as_numpy_and_xarray_hold_them_pass_and_a_generator_is_not_used_up():
    names = forecast(
        Path("era5.nc"),
        xr.Dataset(),
        members=np.int64(3),
        amplitude=xr.DataArray(np.float32(0.5)),
        overwrite=np.True_,
        area=np.array([70, 0, 30, 40]),
        variables=(name for name in ("z", "t")),
        intervene=abs,
    )
    assert names == ["z", "t"]
