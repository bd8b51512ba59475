"""The Python API is documented, checked, and the equal of the commands."""

import inspect
import logging
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import weatherzoo
from tests.scoring.cases import FORECAST, TRUTH
from weatherzoo import WeatherZooError
from weatherzoo.cli import app
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.errors import for_caller

FUNCTIONS = [name for name in weatherzoo.__all__ if inspect.isfunction(getattr(weatherzoo, name))]
COMMANDS = dict(typer.main.get_command(app).commands)
COMMANDS |= {f"plot {name}": command for name, command in COMMANDS.pop("plot").commands.items()}
WITHOUT_FUNCTION = {"demo", "models", "fetch", "inspect", "import"}
PRINTING = {"json", "csv"}


def keywords_of(name):
    return set(inspect.signature(getattr(weatherzoo, name)).parameters)


def options_of(command):
    parameters = COMMANDS[command].params
    return [option for option in parameters if option.param_type_name == "option"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_documents_each_argument_and_its_result(name):
    text = inspect.getdoc(getattr(weatherzoo, name))
    arguments, returns, _ = text.partition("\nArgs:\n")[2].partition("\nReturns:\n")
    assert set(re.findall(r"^    \**(\w+):", arguments, re.MULTILINE)) == keywords_of(name)
    assert returns


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_answers_a_misspelt_keyword_with_the_nearest(name):
    parameters = inspect.signature(getattr(weatherzoo, name)).parameters.values()
    *_, keyword = (each.name for each in parameters if each.kind != each.VAR_POSITIONAL)
    with pytest.raises(WeatherZooError, match=f"Did you mean `{keyword}`"):
        getattr(weatherzoo, name)(**{keyword + "x": 1})


@pytest.mark.parametrize("command", sorted(set(COMMANDS) - WITHOUT_FUNCTION))
def test_a_commands_options_are_keywords_and_messages_spell_them_so(command):
    function = "evaluate" if command == "score" else command.replace(" ", "_")
    for option in options_of(command):
        if option.name in PRINTING:
            continue
        assert option.name in keywords_of(function)
        spelling = f"{option.name}=True" if option.is_flag else f"`{option.name}`"
        flag = option.opts[0]
        assert (
            for_caller(f"Pass {flag}.") == f"Pass {'the setting' if flag == '--set' else spelling}."
        )


def test_score_has_each_option_of_its_command_that_needs_no_model():
    names = [option.name for option in options_of("score")]
    assert set(names[: names.index("model")]) - keywords_of("score") == {"spectra", *PRINTING}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_no_python_type(cli, command):
    result = cli(*command.split(), "--help")
    assert result.out.startswith(f"Usage: weatherzoo {command} [OPTIONS]")
    assert all(option.opts[0] in result.out for option in options_of(command))
    assert not re.findall(r"<[\w\[\]]+>", result.out)


def test_score_and_spectra_write_what_the_command_writes(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FORECAST.to_netcdf("f.nc")
    (FORECAST + 0.1).to_netcdf("g.nc")
    TRUTH.to_netcdf("t.nc")
    options = {"compare": "g.nc", "variables": "msl"}
    weatherzoo.score("f.nc", "t.nc", out="a.csv", plot="a.svg", scorecard="b.svg", **options)
    weatherzoo.spectra("f.nc", ["t.nc"], out="c.csv", plot="c.svg", **options)
    command = "score", "f.nc", "t.nc", "--compare=g.nc", "--variables=msl", "--csv"
    assert cli(*command).out == Path("a.csv").read_text()
    assert cli(*command, "--spectra").out == Path("c.csv").read_text()
    assert "persistence" in Path("a.svg").read_text()
    assert "g.nc: RMSE" in Path("b.svg").read_text()
    assert "wavenumber" in Path("c.svg").read_text().lower()

    with pytest.raises(WeatherZooError, match="overwrite=True"):
        weatherzoo.score("f.nc", "t.nc", out="new.csv", plot="a.svg")
    with pytest.raises(WeatherZooError, match="`scorecard` needs `compare`"):
        weatherzoo.score("f.nc", "t.nc", scorecard="new.svg")
    assert not list(tmp_path.glob("new*"))


def test_an_experiment_that_is_asked_for_is_drawn_without_a_warning(tmp_path, caplog):
    picture, box = tmp_path / "a.svg", (60, 0, 30, 40)
    weatherzoo.evaluate("sample", "sample", "2026-02-01", lead="6h", nudge=box, plot=picture)
    assert "persistence" in picture.read_text()
    assert "experiment" not in caplog.text


def test_derived_fields_that_are_asked_for_give_no_warning(caplog):
    truth = synthetic_atmosphere(7, 12, 2)
    forecast = truth.isel(time=[0]).expand_dims(prediction_timedelta=truth.time.diff("time").values)
    names = "ws10,ws850,vo850,d850,r850,tcwv,ivt,thickness"
    assert len(weatherzoo.score(forecast, truth, variables=names)) == 8
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_map_of_analyses_is_not_titled_a_forecast():
    figure = weatherzoo.plot_map(TRUTH, TRUTH)
    titles = [axes.get_title().partition(" (")[0] for axes in figure.axes[:3]]
    assert titles == ["Analysis", "Truth", "Analysis − truth"]


def test_mypy_rejects_a_misspelt_keyword_of_rollout(tmp_path):
    """Mypy is given only the files that decide this, since following torch takes a minute."""
    package = Path(weatherzoo.__file__).parent
    program = tmp_path / "program.py"
    program.write_text(
        "import weatherzoo\n"
        "weatherzoo.rollout('sample', 'sample', lead='1d', members=2)\n"
        "weatherzoo.rollout('sample', 'sample', lead='1d', membrs=2)\n"
    )
    files = [package / name for name in ("__init__.pyi", "keywords.py", "forecasting/rollouts.py")]
    options = "--config-file=", "--follow-imports=skip", "--no-site-packages", "--cache-dir=cache"
    command = [sys.executable, "-m", "mypy", *options, program.name, *files]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    [error] = re.findall(r"^program.py:\d+: error.*", printed.stdout, re.MULTILINE)
    assert error.startswith('program.py:3: error: Unexpected keyword argument "membrs"')
