"""Tiles per level, and maps of time and GPU use over the image."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.display import short
from telemetry_assets.analyses.render.gpu import MEANS, MEMORY, POWER, UTILIZATION
from telemetry_assets.analyses.render.log import Log
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, rows, trial_header
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import amount, count, percent

_MAX_IMAGES = 6
# Cells in all the maps of one quantity, which bounds the page. Past it, neighbouring tiles are averaged.
_TIME_CELLS, _GPU_CELLS = 70_000, 18_000
# With fewer of its tiles measured, a map is mostly holes, and is drawn coarser.
_SPARSE_SHARE, _SPARSE_CELLS = 0.25, 64 * 64
_GPU_MAPS = (POWER, UTILIZATION, MEMORY)


def tile_blocks(log: Log, tasks: pl.DataFrame) -> Iterator[Block]:
    """`tasks` has the log's columns and the GPU's."""
    tiles, seconds = tasks.drop_nulls("x"), pl.col("seconds")
    if tiles.is_empty():
        return
    images = _images(log, tiles)
    yield Heading("Tiles")
    yield from _maps(images, "seconds", "Task time", "s", _TIME_CELLS, "Time per tile")
    for metric in (CATALOGUE[name] for name in _GPU_MAPS):
        yield from _maps(
            images, MEANS[metric.name], metric.label, metric.unit, _GPU_CELLS, "GPU use per tile"
        )
    gpu = {MEANS[name]: CATALOGUE[name].axis for name in _GPU_MAPS if tiles[MEANS[name]].count()}
    slowest = tiles.sort("level", "seconds", descending=True, nulls_last=True, maintain_order=True)
    headers = {"level": "Level", "x": "x", "y": "y", "seconds": "Task (s)", **gpu, **trial_header(tasks)}
    yield rows(
        "The slowest tiles of each level", slowest.group_by("level", maintain_order=True).head(5), headers
    )
    levels = tiles.group_by("level").agg(
        pl.col(*MEANS.values(), "seconds").mean(),
        tiles=pl.struct("x", "y").n_unique(),
        tasks=pl.len(),
        min=seconds.min(),
        max=seconds.max(),
        measured=(pl.col("gpu_readings") > 0).sum(),
    )
    levels = levels.sort("level").with_columns(name=pl.format("Level {}", "level").fill_null("No level"))
    headers = {"name": "Level", "tiles": "Tiles", "tasks": "Tasks", "seconds": "Mean (s)"}
    headers |= {"min": "Shortest (s)", "max": "Longest (s)"}
    yield _levels_chart(levels)
    yield rows("Levels", levels, headers | ({"measured": "Tasks with GPU readings", **gpu} if gpu else {}))


def _levels_chart(levels: pl.DataFrame) -> Chart:
    shown = levels.sort("tiles", descending=True, maintain_order=True).head(25)
    largest = shown.row(0, named=True)
    chart = charts.bars(shown.sort("level"), "name", "tiles", "Tiles")
    chart["data"][0] |= {"texttemplate": "%{x:,}", "textposition": "auto", "cliponaxis": False}
    reading = (
        f"{largest['name']} has {count(largest['tiles'], 'tile')}, "
        f"{percent(largest['tiles'] / levels['tiles'].sum())} of all."
    )
    return Chart("levels", "Tiles per level", chart, reading)


def _images(log: Log, tiles: pl.DataFrame) -> list[tuple[str, pl.DataFrame]]:
    """The largest image of each level, then the others. Jobs on the same tiles are separate images."""
    place = pl.struct("x", "y")
    shared = pl.struct("x", "y", "batch").n_unique() > 1.5 * place.n_unique()
    tiles = tiles.with_columns(frame=pl.when(shared.over("trial", "level")).then("batch"))
    image = ("trial", "level", "frame")
    chosen = (
        tiles.group_by(image, maintain_order=True)
        .len()
        .sort("len", descending=True, maintain_order=True)
        .sort(pl.int_range(pl.len()).over("level"), maintain_order=True)
        .head(_MAX_IMAGES)
    )
    images = []
    for trial, level, frame in chosen.select(image).rows():
        names = [f"level {level}" if level is not None else "all tiles", frame and f"job {short(frame)}"]
        names.append(trial if log.several_trials else None)
        own = tiles.filter(pl.col("level").eq_missing(level), pl.col("frame").eq_missing(frame), trial=trial)
        images.append((", ".join(filter(None, names)), own))
    return images


def _maps(
    images: list[tuple[str, pl.DataFrame]], column: str, label: str, unit: str, cells: int, group: str
) -> Iterator[Chart]:
    all_tiles = sum(tiles.height for _, tiles in images)
    for number, (name, tiles) in enumerate(images):
        known = tiles.drop_nulls(column)
        if known.select("x", "y").n_unique() < 2:
            continue
        room = max(cells * tiles.height / all_tiles, 32 * 32)
        sparse = known.height < _SPARSE_SHARE * tiles.height
        grid, xs, ys, merged = _grid(tiles, column, min(room, _SPARSE_CELLS) if sparse else room)
        low, high = np.nanquantile(grid, [0.005, 0.995])
        chart = charts.heatmap(grid, xs, ys, "x (tile)", "y (tile)", f"{label} ({unit})", zmin=low, zmax=high)
        square = {"scaleanchor": "x"} if 0.25 < len(xs) / len(ys) < 4 else {}
        axis = {"constrain": "domain", "zeroline": False}
        chart["layout"]["xaxis"] |= axis
        chart["layout"]["yaxis"] |= axis | square | {"autorange": "reversed"}
        chart["layout"]["height"] = 480
        least, most = (
            f"{amount(tile[column], unit)} at x {tile['x']}, y {tile['y']}"
            for tile in known[[known[column].arg_min() or 0, known[column].arg_max() or 0]].to_dicts()
        )
        reading = f"{label} runs from {least} to {most}"
        if known.height < tiles.height:
            reading += f"; only {known.height:,} of {tiles.height:,} tiles have a value"
        reading += f"; a cell is the mean of up to {merged} × {merged} tiles." if merged > 1 else "."
        yield Chart(f"map-{column}-{number}", f"{label}, {name}", chart, reading, group)


def _grid(tiles: pl.DataFrame, column: str, room: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The mean of each cell to three digits, the cells' coordinates, and the tiles along a cell's side."""
    (xs, x), (ys, y) = (np.unique(tiles[axis].to_numpy(), return_inverse=True) for axis in ("x", "y"))
    merged = int(np.ceil(np.sqrt(len(xs) * len(ys) / room)))
    xs, ys = xs[::merged], ys[::merged]
    cells = (
        tiles.select(column, x=x // merged, y=y // merged)
        .group_by("x", "y")
        .agg(pl.col(column).mean().round_sig_figs(3))
    )
    grid = np.full((len(ys), len(xs)), np.nan)
    grid[cells["y"].to_numpy(), cells["x"].to_numpy()] = cells[column].to_numpy()
    return grid, xs, ys, merged
