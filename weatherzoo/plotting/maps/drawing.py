"""A figure of maps: its panels, colour bars and headings, still or animated."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.animation import PillowWriter
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Annotation
from matplotlib.ticker import MaxNLocator

from weatherzoo.errors import WeatherZooError
from weatherzoo.plotting.charts import signed, typeset
from weatherzoo.plotting.maps.arrows import draw_arrows
from weatherzoo.plotting.maps.colours import ColourRange, Scale, colour_scale
from weatherzoo.plotting.maps.panels import Panel
from weatherzoo.plotting.maps.projections import Projection, View
from weatherzoo.plotting.maps.scenes import Scenes
from weatherzoo.plotting.pictures import Picture
from weatherzoo.runtime.files import atomic_output

# Limits of a map's height over its width. Below the first, the error goes on a second row. Below
# the second, all panels are stacked.
WIDE, BELT = 0.72, 0.3
FRAMES_PER_SECOND = 3
LETTERS_PER_INCH = 12


class Drawing:
    """A Matplotlib figure of `Scenes`, which can show any of their frames.

    Forecast and truth share one colour scale, and so do all the frames of an animation.
    """

    def __init__(
        self,
        scenes: Scenes,
        *,
        projection: Projection | None,
        centre: float | None,
        colours: str | Colormap | None,
        limits: ColourRange | None,
        title: str | None,
        axes: Sequence[Axes] | None,
    ) -> None:
        self._scenes, self._title = scenes, title
        grid, chart = scenes.grid, scenes.chart
        is_plain = not len(scenes.valid)
        # Contours would put values between the cells of fields that jump from one to the next.
        cells = is_plain or scenes.is_chance or min(grid.shape) < 2
        view = View.of(grid, projection, centre, cells)
        fields = list(scenes.panels.values())
        limits = scenes.limits if limits is None else limits
        scale = colour_scale(fields, chart, colours, limits, banded=not is_plain)
        contents = [(maps, scale, chart.contours is not None) for maps in fields]
        if scenes.error is not None:
            error_scale = colour_scale([scenes.error], signed(chart))
            contents.append((scenes.error, error_scale, False))

        self._is_ours = axes is None
        axes = _new_axes(view, len(contents)) if axes is None else axes
        if len(axes) != len(contents):
            raise WeatherZooError(f"This needs {len(contents)} axes, but {len(axes)} were given.")
        self.figure: Figure = axes[0].figure.figure
        self._panels = [
            Panel(panel_axes, view, grid, maps, own_scale, cells, has_isolines, scenes.tracks)
            for panel_axes, (maps, own_scale, has_isolines) in zip(axes, contents, strict=True)
        ]
        if len(scenes.tracks) > 1:
            self._panels[0].name_tracks()
        self._units = typeset(chart.units)
        beside = view.tallness > WIDE and len(contents) == 1
        _add_colour_bar(axes[: len(fields)], scale, self._units, beside, is_plain, 13)
        if scenes.error is not None:
            _add_colour_bar(axes[-1:], error_scale, self._units, beside, is_plain, 9)
        self._caption = Annotation(
            "", (0.5, 0), (0, 6), textcoords="offset points", ha="center", va="bottom", c="0.25"
        )
        if self._is_ours:
            self.figure.add_artist(self._caption)
        self._write_titles(0)
        if self._is_ours:
            # Maps of a fixed shape take a few passes to settle. Then the layout is frozen, since
            # the labels of isolines are placed for it, and an animation's panels must not jitter.
            for _ in range(3):
                self.figure.draw_without_rendering()
            self.figure.set_layout_engine("none")
        self._quivers = (
            [] if scenes.arrows is None else draw_arrows(axes, view, grid, scenes.arrows)
        )
        self.show(0)

    def show(self, frame: int) -> None:
        """Draw the frame at this index, in place of the one that is shown."""
        self._write_titles(frame)
        for quiver, vectors in self._quivers:
            quiver.set_UVC(*vectors[frame])
        for panel in self._panels:
            panel.show(frame, self._scenes.valid[frame] if len(self._scenes.valid) else None)

    def animate(self, path: Path, dpi: float) -> None:
        """Write all frames to a GIF file."""
        writer = PillowWriter(FRAMES_PER_SECOND)
        with atomic_output(path) as draft, writer.saving(self.figure, draft, dpi):
            for frame in range(len(self._scenes.captions)):
                self.show(frame)
                writer.grab_frame()

    def _write_titles(self, frame: int) -> None:
        """Write the heading, the caption and the panels' titles for one frame."""
        scenes, titles = self._scenes, list(self._scenes.panels)
        if scenes.error is not None:
            rmse = scenes.rmse[frame]
            titles.append(f"{titles[0]} − truth (RMSE {rmse:.3g} {self._units}".rstrip() + ")")
        width = self.figure.get_figwidth()
        if not self._is_ours:
            width *= self._panels[0].axes.get_position(original=True).width
        heading = _wrap(scenes.chart.title if self._title is None else self._title, 0.8 * width)
        has_caption = self._title is None or len(scenes.captions) > 1  # frames must differ by time
        caption = _wrap(scenes.captions[frame] if has_caption else "", width)
        if self._is_ours:
            # The layout leaves room only for the heading, so it gets blank lines for the caption.
            blank = "\n" * len(caption.splitlines())
            top = self.figure.suptitle(
                heading + blank, fontsize=12.5, fontweight="bold", linespacing=1.6
            )
            self._caption.set_text(caption)
            self._caption.xycoords = top
        else:
            titles[0] = "\n".join(filter(None, [heading, caption, titles[0]]))
        for panel, title in zip(self._panels, titles, strict=True):
            # The title of a user's axes was made before our style applied.
            panel.axes.set_title(title, fontsize=10, parse_math=False, usetex=False)


def _new_axes(view: View, count: int) -> list[Axes]:
    """Make a figure with `count` axes, sized and arranged to suit maps of the view's shape."""
    tallness = float(np.clip(view.tallness, 0.05, 2))
    if count == 1:
        width = min(8.4, 5.6 / tallness)
        size = (
            (width + 1.8, width * tallness + 1.2) if tallness > WIDE else (9, 8.4 * tallness + 1.75)
        )
        mosaic = "a"
    elif tallness < BELT:
        size, mosaic = (9, count * (8.4 * tallness + 0.9) + 1), ";".join("abc"[:count])
    elif count == 3 and tallness <= WIDE:
        size, mosaic = (11.4, 2 * 5.2 * tallness + 3), "aabb;.cc."
    else:
        width = min(10.6 / count, 5 / tallness)
        size, mosaic = (count * (width + 0.6), width * tallness + 1.9), "abc"[:count]
    figure = Picture(size, layout=ConstrainedLayoutEngine(h_pad=0.06))
    return list(figure.subplot_mosaic(mosaic).values())


def _add_colour_bar(
    axes: Sequence[Axes], scale: Scale, units: str, beside: bool, continuous: bool, most_ticks: int
) -> None:
    """Add one colour bar for the axes: to their right if `beside`, or else below them."""
    ticks: MaxNLocator | np.ndarray = MaxNLocator(6, steps=[1, 2, 5, 10])
    if not continuous:
        # Counted from 0, so that they are round numbers, and 0 is among them.
        every = next(step for step in (1, 2, 4) if len(scale.bands) <= most_ticks * step)
        steps = scale.bands / np.diff(scale.bands).max() / every
        ticks = scale.bands[np.isclose(steps, steps.round())]
    bar = axes[0].figure.colorbar(
        ScalarMappable(scale.norm, scale.colours),
        ax=list(axes),
        location="right" if beside else "bottom",
        extend=scale.extend,
        ticks=ticks,
        spacing="proportional",
        shrink=0.75,
        aspect=28 if beside else 34 * len(axes),
        pad=0.03,
    )
    bar.set_label(units, fontsize=9)
    bar.minorticks_off()
    bar.ax.tick_params(labelsize=8, length=2.5)
    bar.ax.spines["outline"].set_linewidth(0.5)


def _wrap(text: str, inches: float) -> str:
    """Wrap text to a width in inches. A long line breaks after its first comma, then at spaces."""
    width = max(20, int(LETTERS_PER_INCH * inches))
    lines = [
        line.replace(", ", ",\n", 1) if len(line) > width else line for line in text.splitlines()
    ]
    return "\n".join(textwrap.fill(part, width) for line in lines for part in line.split("\n"))
