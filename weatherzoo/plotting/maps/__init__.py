"""Maps of a field, alone or beside the truth and the error, still or animated."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure

from weatherzoo.arguments import Source, Sources, as_list, local_path
from weatherzoo.data.forecasts.opening import open_raw
from weatherzoo.domain.area import Area
from weatherzoo.domain.times import Duration, Time
from weatherzoo.errors import WeatherZooError
from weatherzoo.keywords import checks_keywords
from weatherzoo.plotting.maps.colours import ColourRange
from weatherzoo.plotting.maps.drawing import Drawing
from weatherzoo.plotting.maps.projections import POLAR_AREAS, Projection
from weatherzoo.plotting.maps.scenes import plain_scene, read_scenes, strike_scenes
from weatherzoo.plotting.maps.tracks import read_track_sets
from weatherzoo.plotting.pictures import DPI, STILL, check_picture, save, style
from weatherzoo.tables.tracks import TracksLike

ANIMATION_DPI = 90
MIN_DPI, MAX_DPI = 30, 1200
MAX_ANIMATION_PIXELS = 10**9  # in all the frames, which are held in memory until the last


@checks_keywords
@style
def plot_map(
    data: Source | xr.DataArray | Sequence[Source],
    *truth: Sources,
    out: str | Path | None = None,
    variable: str | None = None,
    level: float | None = None,
    init: Time | None = None,
    lead: Duration | int | None = None,
    area: Area | None = None,
    track: TracksLike | Sequence[TracksLike] | None = None,
    strike: float | None = None,
    minus: Sources | None = None,
    regrid: bool = False,
    spread: bool = False,
    threshold: str | None = None,
    wind: bool = False,
    projection: Projection | None = None,
    centre: float | None = None,
    colours: str | Colormap | None = None,
    limits: ColourRange | None = None,
    dpi: float | None = None,
    title: str | None = None,
    axes: Axes | Sequence[Axes] | np.ndarray | None = None,
    overwrite: bool = False,
) -> Figure:
    """Draw a field or, given the truth, the forecast, the truth and the error.

    Args:
        data: A forecast or analyses, which are shown in the usual units of weather charts. Or a
            plain field, such as a gradient, which is shown as it is, cell by cell: a DataArray
            with no time axis, or a Dataset or file with no time at all.
        truth: Analyses at the valid times of `data`. Give several files of `data` as one list.
        out: A .png, .pdf or .svg to write, or a .gif of all the leads up to `lead`.
        variable: A name such as `msl`, `z` or `z500`. By default msl, or else the first.
        level: In hPa. By default the one nearest 500.
        init: The initial time, by default the first. Of analyses, the time to draw.
        lead: Such as "24h", or 0. By default the last.
        area: North, west, south and east, in degrees.
        track: What `weatherzoo.track` returned or wrote, or IBTrACS, to draw on top. Each of a
            list has its own colour.
        strike: Show the share of members in which a storm of the first `track` passes within so
            many km, up to `lead`.
        minus: A control forecast, or analyses, to take off. The scale is then centred on zero.
        regrid: Bring the truth or the control to the forecast's grid.
        spread: Show an ensemble's standard deviation, in place of its mean.
        threshold: Show the chance of an event, such as `msl<980hPa`.
        wind: Draw arrows of the wind at the field's level, or at 10 m. Of an ensemble, the mean.
        projection: By default `robinson` for the globe, a polar one for a cap, and else `flat`,
            whose axes are longitude and latitude in degrees.
        centre: The longitude in the middle of a map that goes round the globe. By default 0.
        colours: A Matplotlib colour map, or its name.
        limits: The two ends of the colour scale, in the units that the map shows.
        dpi: The resolution of `out`. By default 150, or 90 for an animation.
        title: Replaces the heading.
        axes: Ordinary Matplotlib axes to draw on, one for each panel.
        overwrite: Replace `out` if it exists.

    Returns:
        The Matplotlib figure. Of an animation, it shows the last frame.
    """
    sources = [_as_dataset(data)] if isinstance(data, xr.DataArray) else as_list(data)
    path = None if out is None else local_path(out)
    animate = path is not None and path.suffix.lower() == ".gif"
    tables = [] if track is None else as_list(track)
    if path is not None:
        inputs = [data, *sources, *as_list(*truth), *tables, *as_list(minus)]
        check_picture(path, overwrite, inputs, (*STILL, ".gif"))
    if dpi is None:
        dpi = ANIMATION_DPI if animate else DPI
    if not MIN_DPI <= dpi <= MAX_DPI:
        raise WeatherZooError(f"--dpi must be from {MIN_DPI} to {MAX_DPI}, not {dpi:g}.")
    tracks = read_track_sets(tables)

    area = POLAR_AREAS.get(projection) if area is None else area
    needs_time = (
        truth
        or spread
        or wind
        or any(option is not None for option in (init, lead, threshold, minus))
    )
    if minus is not None and (truth or spread or wind or threshold or strike is not None):
        raise WeatherZooError(
            "--minus shows one difference, and takes no truth, --spread, --threshold, --strike or "
            "--wind. Put a pattern of several files in quotes."
        )
    if wind and strike is not None:
        raise WeatherZooError("--strike covers many times, so it cannot go with --wind.")
    if strike is not None:
        if truth or spread or any(option is not None for option in (variable, level, threshold)):
            raise WeatherZooError(
                "--strike shows no field, and takes no truth, --variable, --level, --spread or "
                "--threshold. To show what happened, give a best track as a second --track."
            )
        scenes = strike_scenes(
            sources, tracks, strike, init=init, lead=lead, area=area, animate=animate
        )
    elif not needs_time and (plain := _plain_field(data)) is not None:
        scenes = replace(plain_scene(plain, variable, level, area), tracks=tracks)
    else:
        scenes = read_scenes(
            sources,
            as_list(*truth),
            variable=variable,
            level=level,
            init=init,
            lead=lead,
            area=area,
            regrid=regrid,
            spread=spread,
            threshold=threshold,
            wind=wind,
            minus=minus,
            animate=animate,
            tracks=tracks,
        )
    drawing = Drawing(
        scenes,
        projection=projection,
        centre=centre,
        colours=colours,
        limits=limits,
        title=title,
        axes=None if axes is None else list(np.ravel(axes)),  # type: ignore[arg-type]
    )
    if path is not None and animate:
        frames = len(scenes.captions)
        if frames * drawing.figure.get_size_inches().prod() * dpi**2 > MAX_ANIMATION_PIXELS:
            raise WeatherZooError(
                f"{frames} frames at {dpi:g} dpi are over the limit of {MAX_ANIMATION_PIXELS:,} "
                "pixels. Lower --dpi or --lead."
            )
        drawing.animate(path, dpi)
    elif path is not None:
        save(drawing.figure, path, dpi)
    return drawing.figure


def _as_dataset(field: xr.DataArray) -> xr.Dataset:
    """Wrap a DataArray in a Dataset, under its own name or else as `field`."""
    return field.reset_coords({field.name} & set(field.coords), drop=True).to_dataset(
        name=field.name or "field"
    )


def _plain_field(data: Source | xr.DataArray | Sequence[Source]) -> xr.Dataset | None:
    """Return the data as a Dataset if it has no time, as a gradient has none. Otherwise None."""
    if isinstance(data, xr.DataArray):
        # A difference of two fields keeps their one time as a scalar, yet it is not weather.
        dataset, times = _as_dataset(data), list(data.dims)
    else:
        sources = as_list(data)
        raw = open_raw(sources[0]) if len(sources) == 1 else None
        if raw is None:
            return None
        dataset, times = raw, [*raw.coords, *raw.dims]
    has_time = any(dataset[name].dtype.kind in "mM" or "time" in str(name) for name in times)
    return None if has_time else dataset
