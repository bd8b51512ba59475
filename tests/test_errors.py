"""A message fits the call that raised it."""

import ast
import inspect
import logging
import re
from pathlib import Path

import pytest

import weatherzoo
from tests.forecasting.kinds import DATA
from tests.training.helpers import atmosphere
from weatherzoo import WeatherZooError
from weatherzoo.errors import NoticeWording, command_line, for_caller

PACKAGE = Path(weatherzoo.__file__).parent
# Only a command reaches these.
COMMANDS = (
    "cli/",
    "data/fetch/",
    "loading/importing",
    "loading/mdlus_import",
    "published/",
    "scoring/text",
)


@pytest.mark.parametrize(
    ("message", "in_python"),
    [
        ("Pass --resume, or --overwrite.", "Pass resume=True, or overwrite=True."),
        ("Name one with --from.", "Name one with `start_from`."),
        ("Use --device cpu.", 'Use device="cpu".'),
        ("pass --persist sst.", 'pass persist="sst".'),
        ("Lower --dpi (or --lead)", "Lower `dpi` (or `lead`)"),
        ("'--regrid' and a/--area.nc stay", "'--regrid' and a/--area.nc stay"),
        ("Run `weatherzoo rollout --model m`.", "Run `weatherzoo rollout --model m`."),
    ],
)
def test_options_are_spelled_as_the_caller_writes_them(message, in_python):
    assert str(WeatherZooError(message)) == in_python
    with command_line():
        assert str(WeatherZooError(message)) == message


def test_every_option_that_a_message_names_has_a_spelling_for_python():
    left = []
    for file in PACKAGE.rglob("*.py"):
        if not any(part in file.as_posix() for part in COMMANDS):
            nodes = list(ast.walk(ast.parse(file.read_text())))
            docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
            for node in nodes:
                if isinstance(node, ast.Constant) and id(node) not in docstrings:
                    text = re.sub("`.*?`", "", for_caller(str(node.value)))
                    left += [(file.name, flag) for flag in re.findall(r"(?:^| )(--\w+)", text)]
    assert not left


def test_the_spellings_are_keywords_of_the_public_functions():
    from weatherzoo import errors
    from weatherzoo.forecasting.options import Options

    functions = [getattr(weatherzoo, name) for name in weatherzoo.__all__]
    functions = [Options, *filter(inspect.isfunction, functions)]
    keywords = {name for one in functions for name in inspect.signature(one).parameters}
    assert set(errors._KEYWORDS) - keywords == {"from", "set"}


def test_only_training_advises_settings_and_only_a_rollout_persisting(tmp_path):
    gappy = DATA.copy(deep=True)
    gappy.sea_surface_temperature[2, :2] = float("nan")
    with pytest.raises(WeatherZooError, match="NaN") as error:
        weatherzoo.climatology(gappy)
    assert "task." not in str(error.value)
    data = atmosphere()
    sst = data.temperature[:2, 1].drop_vars("level").rename("sst") * 0 + 280
    sst["time"] = sst.time - 100 * (sst.time[1] - sst.time[0])
    with pytest.raises(WeatherZooError, match="sst lacks") as error:
        weatherzoo.train({"task": {"forcing": "sst"}}, data, sst, out=tmp_path / "run")
    assert "persist" not in str(error.value)


def test_a_notice_is_worded_for_python_without_its_author_seeing_to_it(caplog):
    logging.getLogger("weatherzoo.anywhere").warning("Pass --regrid for %s.", "https://u:pw@host/a")
    assert caplog.messages == ["Pass regrid=True for https://host/a."]


def test_a_program_that_sets_up_no_logging_still_sees_warnings(capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    monkeypatch.setattr(logging.getLogger("weatherzoo"), "handlers", [NoticeWording()])
    logging.getLogger("weatherzoo.anywhere").warning("Pass --regrid.")
    assert capsys.readouterr().err == "Pass regrid=True.\n"
