"""Plotly figures as plain dictionaries, with the data reduced before it reaches the page.

The report supplies the style. Building `plotly.graph_objects` would validate every point, which costs
more than most analyses do.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from telemetry_assets.analyses.shared.blocks import Figure

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, YELLOW, BLACK = COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00"),
    *("#CC79A7", "#56B4E9", "#F0E442", "#222222"),
)
GREY = "#9AA3AD"
SEQUENTIAL = "Viridis"
FROM_ZERO = {"rangemode": "tozero"}
DIVERGING = [[0, BLUE], [0.5, "#F7F7F7"], [1, VERMILION]]

MAX_LINES = len(COLOURS)
MAX_LINE_POINTS = 600
MAX_SCATTER_POINTS = 2000
_DIGITS = 6


def values(data: pl.Series | np.ndarray | Sequence[Any]) -> list[Any]:
    """Data as JSON can hold it: rounded numbers, None for NaN, and times as UTC text."""
    if isinstance(data, np.ndarray) and data.ndim > 1:
        flat, width = values(data.ravel()), data.shape[1]
        return [flat[at : at + width] for at in range(0, len(flat), width or 1)]
    series = data if isinstance(data, pl.Series) else pl.Series(values=data, strict=False)
    if series.dtype == pl.Datetime:
        return series.dt.strftime("%Y-%m-%d %H:%M:%S%.f").to_list()
    if series.dtype.is_float():
        # Formatting a number is slow, and a heat map repeats the same few many times.
        numbers = series.to_numpy().tolist()
        rounded = {v: float(f"{v:.{_DIGITS}g}") for v in set(numbers) if math.isfinite(v)}
        return list(map(rounded.get, numbers))
    return series.to_list()


def figure(traces: Sequence[dict[str, Any]], x_title: str = "", y_title: str = "", **layout: Any) -> Figure:
    """Any Plotly traces under titled axes. Series and arrays anywhere inside are converted."""
    for axis, title in (("xaxis", x_title), ("yaxis", y_title)):
        layout[axis] = {"title": {"text": title}, **layout.get(axis, {})}
    return _plain({"data": list(traces), "layout": layout})


def _plain(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, pl.Series | np.ndarray):
        return values(item)
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    return item.item() if isinstance(item, np.generic) else item


def keep_peaks(frame: pl.DataFrame, y: str, limit: int = MAX_LINE_POINTS) -> pl.DataFrame:
    """Thin a sorted line to each stretch's lowest and highest point. Nulls, which break the line, stay."""
    if frame.height <= limit:
        return frame
    row, value = pl.col("_row"), pl.col(y)
    picked = (
        frame.select(value, _row=pl.int_range(pl.len()))
        .group_by(row * (limit // 2) // frame.height)
        .agg(
            low=row.get(value.arg_min()),
            high=row.get(value.arg_max()),
            gap=row.filter(value.is_null()).first(),
        )
    )
    ends = pl.Series([0, frame.height - 1])
    return frame[pl.concat([picked["low"], picked["high"], picked["gap"], ends]).drop_nulls().unique().sort()]


def with_breaks(frame: pl.DataFrame, x: str, y: str) -> pl.DataFrame:
    """Put a null into each long gap of a sorted line, so that a gap is not drawn as data."""
    step = pl.col(x).to_physical().diff().shift(-1)
    breaks = frame.filter(step > 5 * step.median()).with_columns(pl.lit(None, frame.schema[y]).alias(y))
    return pl.concat([frame, breaks]).sort(x, maintain_order=True)


def _groups(frame: pl.DataFrame, by: str | None) -> list[tuple[str, pl.DataFrame]]:
    if by is None:
        return [("", frame)]
    return [(str(key[0]), part) for key, part in frame.partition_by(by, as_dict=True).items()]


def trace(x: Any, y: Any, name: str = "", mode: str = "lines", **style: Any) -> dict[str, Any]:
    """One line or set of markers, with all of its points."""
    return {"type": "scatter", "mode": mode, "name": name, "x": x, "y": y, **style}


def line_traces(
    frame: pl.DataFrame, x: str, y: str, by: str | None = None, **style: Any
) -> list[dict[str, Any]]:
    """A line for each of the first `MAX_LINES` values of `by`, in the frame's order."""
    traces = []
    for name, part in _groups(frame, by)[:MAX_LINES]:
        line = part.select(x, y).sort(x)
        line = keep_peaks(with_breaks(line, x, y) if line.schema[x] == pl.Datetime else line, y)
        mode = "lines+markers" if line.height <= 30 else "lines"
        traces.append(trace(line[x], line[y], name, mode) | style)
    return traces


def lines(
    frame: pl.DataFrame, x: str, y: str, x_title: str, y_title: str, by: str | None = None, **layout: Any
) -> Figure:
    return figure(line_traces(frame, x, y, by), x_title, y_title, **layout)


def scatter(
    frame: pl.DataFrame,
    x: str,
    y: str,
    x_title: str,
    y_title: str,
    by: str | None = None,
    hover: str | None = None,
    **layout: Any,
) -> Figure:
    """A seeded sample of the points that keeps the extremes of both axes."""
    frame = frame.drop_nulls([x, y])
    if frame.height > MAX_SCATTER_POINTS:
        extremes = [index for axis in (x, y) for index in (frame[axis].arg_min(), frame[axis].arg_max())]
        sample = np.random.default_rng(0).choice(frame.height, MAX_SCATTER_POINTS, replace=False)
        frame = frame[np.union1d(sample, np.array(extremes))]
    marker = {"size": 5 if frame.height > 200 else 9, "opacity": 0.55 if frame.height > 200 else 0.85}
    traces = [
        trace(part[x], part[y], name, "markers", marker=marker)
        | ({"hovertext": part[hover]} if hover else {})
        for name, part in _groups(frame, by)
    ]
    return figure(traces, x_title, y_title, **layout)


def bars(
    frame: pl.DataFrame, label: str, value: str, value_title: str, by: str | None = None, **layout: Any
) -> Figure:
    """Horizontal bars from the top down in the frame's order, stacked by `by`. Pass at most some 25 labels."""
    traces = [
        {"type": "bar", "orientation": "h", "name": name, "y": part[label].cast(pl.String), "x": part[value]}
        for name, part in _groups(frame, by)
    ]
    order = frame[label].cast(pl.String).unique(maintain_order=True)
    defaults: dict[str, Any] = {
        "barmode": "relative",
        "height": 130 + 26 * len(order),
        "yaxis": {"type": "category", "autorange": "reversed", "categoryarray": order},
    }
    return figure(traces, value_title, **defaults | layout)


def histogram_trace(
    data: ArrayLike, bins: int | ArrayLike = 40, density: bool = False, **style: Any
) -> dict[str, Any]:
    """Bin here and send only the bars. Whole numbers get bins of whole width, which avoids a false comb."""
    sample = np.asarray(data, dtype=float)
    sample = sample[np.isfinite(sample)]
    edges: Any = bins
    if isinstance(bins, int) and sample.size:
        low, high = sample.min(), sample.max()
        if abs(high) < 1e9 and abs(low) < 1e9 and np.all(sample == np.round(sample)):
            width = np.ceil((high - low + 1) / bins)
            edges = np.arange(low - 0.5, high + width, width)
        elif high - low <= 1e-9 * abs(high):
            edges = np.array([low, high]) + np.array([-0.01, 0.01]) * abs(high)
    heights, edges = np.histogram(sample, edges, density=density and sample.size > 0)
    return {"type": "bar", "x": (edges[:-1] + edges[1:]) / 2, "y": heights, "width": np.diff(edges), **style}


def histogram(data: ArrayLike, x_title: str, y_title: str = "Readings", bins: int = 40) -> Figure:
    return figure([histogram_trace(data, bins)], x_title, y_title)


def heatmap(z: ArrayLike, x: Any, y: Any, x_title: str, y_title: str, z_title: str, **style: Any) -> Figure:
    """`z` has one row per `y`. NaN cells stay blank."""
    colourbar = {"title": {"text": z_title, "side": "right"}, "thickness": 12}
    cells: dict[str, Any] = {
        "type": "heatmap",
        "z": np.asarray(z, dtype=float),
        "x": values(x),
        "y": values(y),
    }
    cells |= {"colorscale": SEQUENTIAL, "colorbar": colourbar, "hoverongaps": False, **style}
    return figure([cells], x_title, y_title, xaxis={"showgrid": False}, yaxis={"showgrid": False})


def correlation_matrix(matrix: ArrayLike, names: Sequence[str], z_title: str = "Pearson r") -> Figure:
    labelled: dict[str, Any] = {"texttemplate": "%{z:.2f}"} if len(names) <= 10 else {}
    chart = heatmap(matrix, names, names, "", "", z_title, colorscale=DIVERGING, zmin=-1, zmax=1, **labelled)
    chart["layout"]["xaxis"] |= {"type": "category"}
    chart["layout"]["yaxis"] |= {"type": "category", "autorange": "reversed"}
    chart["layout"]["height"] = min(760, 260 + 28 * len(names))
    return chart
