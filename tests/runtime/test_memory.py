import pytest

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
