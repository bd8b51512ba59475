"""Pack Natural Earth's coastline, which is in the public domain, for the maps.

micromamba create -p coast -c conda-forge --no-deps cartopy_offlinedata=0.25.0
pip install pyshp
python scripts/pack_coastline.py coast/share/cartopy/shapefiles/natural_earth/physical
"""

import argparse
from pathlib import Path

import numpy as np
import shapefile

from weatherzoo.plotting.maps.basemap import COASTLINE, COASTLINE_STEP

SCALES = "110m", "50m"
CREDIT = "Made with Natural Earth (naturalearthdata.com), which is in the public domain."


def read_lines(path: Path) -> list[np.ndarray]:
    """Read a shapefile's lines, each as (point, 2): longitude and latitude in degrees."""
    with shapefile.Reader(path) as file:
        shapes = file.shapes()
    return [line for shape in shapes for line in np.split(np.array(shape.points), shape.parts[1:])]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="where ne_50m_coastline.shp is")
    folder = parser.parse_args().folder
    arrays: dict = {"credit": CREDIT}
    for scale in SCALES:
        lines = read_lines(folder / f"ne_{scale}_coastline.shp")
        points = np.rint(np.concatenate(lines) / COASTLINE_STEP).astype(np.int32)
        # The moves from point to point are small numbers, which compress well.
        arrays[f"moves_{scale}"] = np.ascontiguousarray(np.diff(points, axis=0, prepend=0).T)
        arrays[f"ends_{scale}"] = np.cumsum([len(line) for line in lines])
    np.savez_compressed(COASTLINE, **arrays)
    print(f"Wrote {COASTLINE.stat().st_size / 1000:.0f} kB to {COASTLINE}.")


if __name__ == "__main__":
    main()
