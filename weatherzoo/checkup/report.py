"""The rows of a check-up, and how they are shown as a table or as JSON."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Literal

from weatherzoo.errors import WeatherZooError, without_secrets

# Only `passed` says that a comparison was made and held. `noted` is a fact or a measurement.
Result = Literal["passed", "FAILED", "noted", "skipped"]


@dataclass(frozen=True)
class Row:
    """The outcome of one check. A figure that does not apply to it is None."""

    result: Result
    note: str = ""
    error: float | None = None  # a relative difference, without units
    limit: float | None = None  # the largest `error` that passes
    milliseconds: float | None = None
    peak_gb: float | None = None

    @property
    def details(self) -> str:
        """The figures and the note, as one cell of the table."""
        parts = []
        if self.error is not None:
            parts.append(f"error {self.error:.1e} (limit {self.limit:.0e})")
        if self.milliseconds is not None:
            parts.append(f"{self.milliseconds:,.1f} ms")
        if self.peak_gb is not None:
            parts.append(f"{self.peak_gb:.2f} GB")
        if self.note:
            parts.append(self.note)
        return "; ".join(parts)


def verdict(passed: bool, note: str = "") -> Row:
    return Row("passed" if passed else "FAILED", note)


def within(error: float, limit: float, note: str = "") -> Row:
    """Make a row that passes if the error is at most the limit. An error that is NaN fails."""
    return Row("passed" if error <= limit else "FAILED", note, error, limit)


def failure(error: BaseException) -> Row:
    """Make the row of a check that raised an error."""
    message = " ".join(without_secrets(str(error)).split())
    if isinstance(error, WeatherZooError):
        return Row("FAILED", message)
    return Row("FAILED", f"{type(error).__name__}: {message[:300]}")


@dataclass(repr=False)
class Report:
    """What `doctor` found. It prints as a Markdown table, ready for a bug report.

    Attributes:
        rows: Each check's outcome by its name, in the order of the table.
    """

    rows: dict[str, Row] = field(default_factory=dict)

    @property
    def failed(self) -> list[str]:
        """The names of the rows that failed."""
        return [name for name, row in self.rows.items() if row.result == "FAILED"]

    @property
    def passed(self) -> bool:
        """Whether no row failed."""
        return not self.failed

    def to_json(self) -> str:
        """Return `{"passed": …, "rows": [{"check": …, "result": …, …}]}` as text."""
        rows = [{"check": name, **asdict(row)} for name, row in self.rows.items()]
        for row in rows:
            if row["error"] is not None and not math.isfinite(row["error"]):
                row["error"] = None  # JSON has no NaN or infinity
        return json.dumps({"passed": self.passed, "rows": rows}, indent=2)

    def __repr__(self) -> str:
        cells = [("check", "result", "details")]
        cells += [(name, row.result, row.details) for name, row in self.rows.items()]
        name_width = max(len(name) for name, _, _ in cells)
        cells.insert(1, ("-" * name_width, "-------", "-------"))
        return "\n".join(
            f"| {name:{name_width}} | {result:7} | {details.replace('|', '/')} |"
            for name, result, details in cells
        )

    def _repr_markdown_(self) -> str:
        return repr(self)
