import pytest

from weatherzoo.data.readers.stored import StoredField


@pytest.fixture
def reads(monkeypatch):
    """The variable and the number of maps of each read from a source."""
    made, read = [], StoredField.read

    def counted(field, times, members, levels):
        made.append((field.name, len(times) * len(members) * len(levels)))
        return read(field, times, members, levels)

    monkeypatch.setattr(StoredField, "read", counted)
    return made
