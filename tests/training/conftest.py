import pytest

from tests.training.helpers import CONFIG, atmosphere


@pytest.fixture(scope="session")
def era5(tmp_path_factory):
    path = tmp_path_factory.mktemp("training") / "era5.nc"
    atmosphere().to_netcdf(path)
    return path


@pytest.fixture(scope="session")
def config(era5):
    """A config file for a run of a fraction of a second."""
    path = era5.with_name("small.yaml")
    path.write_text(CONFIG)
    return path


@pytest.fixture
def train(cli, config, tmp_path):
    """Train into tmp_path/`out`. Arguments with an equals sign are overrides."""

    def run(*arguments, out="run", status=0):
        words = []
        for argument in map(str, arguments):
            words += ["--set", argument] if "=" in argument else [argument]
        result = cli("train", config, "--out", tmp_path / out, "--device", "cpu", *words)
        assert result.status == status, result.err
        return result

    return run
