import numpy as np
import pandas as pd
import pytest

import weatherzoo
from tests.forecasting.fakes import HOUR, START, Fake, make_data
from weatherzoo.runtime import memory


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "5000"}),
        ("0::/job/step", {"job/memory.max": "5000", "job/step/memory.max": "max"}),
        ("3:cpu:/a\n2:memory:/job", {"memory/job/memory.limit_in_bytes": "5000"}),
    ],
)
def test_a_containers_or_a_jobs_limit_counts(tmp_path, monkeypatch, membership, files):
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.memory_of() > 10**8
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert memory.memory_of() == 5000


def test_a_limit_from_ulimit_counts(monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (5000, resource.RLIM_INFINITY))
    assert memory.memory_of() == 5000


DATA = make_data()
YEAR = DATA.isel(time=[0] * 13).assign_coords(time=START + 30 * 24 * HOUR * np.arange(13))
TABLE = pd.DataFrame({"time": ["2026-02-01T12"], "latitude": 50, "longitude": 0, "msl": 100_000})
JOBS = {
    "rollout": (lambda: weatherzoo.rollout(Fake(), DATA, lead="5d", members=9), "out=FILE"),
    "iterate": (
        lambda: weatherzoo.iterate(Fake(), DATA, lead="6h", members=99, variables="msl"),
        "fewer initial times or members",
    ),
    "evaluate": (
        lambda: weatherzoo.evaluate(Fake(), DATA, START, lead="6h", members=99),
        "fewer members",
    ),
    "point": (lambda: weatherzoo.point(DATA, [(0, east) for east in range(99)]), "fewer variables"),
    "climatology": (lambda: weatherzoo.climatology(YEAR, "c.nc"), "one season with time"),
    "assimilate": (
        lambda: weatherzoo.assimilate(
            "sample", "sample", "2026-02-01T06", observations=TABLE, window="6h", out="a.nc"
        ),
        "longer length_scale",
    ),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_that_cannot_fit_is_refused_with_the_option_that_helps(tmp_path, monkeypatch, job):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(memory, "_group_limits", lambda: [50_000])
    monkeypatch.delattr(Fake, "step")  # No step may be taken.
    run, remedy = JOBS[job]
    with pytest.raises(weatherzoo.WeatherZooError, match="memory") as refusal:
        run()
    assert remedy in str(refusal.value).replace("`", "")
    assert not list(tmp_path.iterdir())
