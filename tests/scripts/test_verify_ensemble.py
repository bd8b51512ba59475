import re

import pytest

import weatherzoo
from scripts.verify_ensemble import main


def test_the_packaged_ensemble_is_calibrated_and_beats_its_parent(tmp_path, capsys):
    """On four days that neither model has seen, so the bounds are wider than a month's."""
    paths = [str(tmp_path / name) for name in ("ensemble.nc", "parent.nc")]
    options = {"init": "2026-02-01/2026-02-04/24h", "lead": "72h", "variables": "msl"}
    weatherzoo.rollout("sample-ensemble", "sample", members=4, out=paths[0], **options).close()
    weatherzoo.rollout("sample", "sample", out=paths[1], **options).close()
    main([*paths, "sample"])
    rows = {
        line[:34].strip(): [float(value) for value in re.findall(r"(\S+) \[", line[34:])]
        for line in capsys.readouterr().out.splitlines()
    }
    expected = weatherzoo.score(paths[0], "sample").set_index("lead_hours").loc[[6, 24, 72]]
    assert rows["CRPS"] == pytest.approx(expected.crps.tolist(), abs=0.06)
    assert rows["spread-skill"] == pytest.approx(expected.spread_skill.tolist(), abs=0.006)
    assert rows["spread-skill"] == pytest.approx([1, 1, 1], abs=0.25)
    assert (expected.crps < [0.8 * error for error in rows["the parent's MAE"]]).all()
    assert min(rows["members"]) > 0.6 > min(rows["parent"])
