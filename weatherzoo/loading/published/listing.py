"""What `weatherzoo models` shows and does."""

from collections.abc import Sequence

from rich.filesize import decimal

from weatherzoo.errors import refuse
from weatherzoo.loading.published.cache import ensure_cached
from weatherzoo.loading.published.catalogue import LICENCE, MODELS, PACKAGED
from weatherzoo.runtime.cache import cache_folder


def describe_models() -> str:
    """A table of the names, with each model's size, licence and whether it is at hand."""
    rows = [("name", "step", "grid", "size", "licence", "where")]
    for name, path in PACKAGED.items():
        size = decimal(path.stat().st_size)
        rows.append((name, "6 h", "2.5°", size, "Apache-2.0", "in the package"))
    for model in MODELS.values():
        size = decimal(model.files[0].size) if model.files[0].size else "not known"
        where = "in the cache" if model.is_cached else "downloaded on first use"
        rows.append((model.name, f"{model.task.step_hours} h", "0.25°", size, LICENCE, where))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    notes = [
        "The samples are small models for trying things out.",
        f"{LICENCE} excludes commercial use.",
        "fengwu-v1 is for ERA5. Its authors' fengwu_v2.onnx is for operational analyses.",
        f"The cache is {cache_folder()}, and WEATHERZOO_CACHE moves it.",
    ]
    return "\n".join([*table, "", *notes])


def download_models(names: Sequence[str]) -> None:
    unknown = [name for name in names if name not in (*MODELS, *PACKAGED)]
    refuse(f"--download takes {', '.join(MODELS)}, but not", unknown)
    for name in names:
        if name in MODELS:
            ensure_cached(MODELS[name])
