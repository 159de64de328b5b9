"""Tiles per level, and maps of time and GPU use over the image."""

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.display import short, trial_column
from telemetry_assets.analyses.render.gpu import MEANS, MEMORY, POWER, UTILIZATION
from telemetry_assets.analyses.render.log import Log
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, rows
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import amount, count, percent

_MAX_IMAGES = 6
# Cells in all the maps of one quantity, which bounds the page. Past it, neighbouring tiles are averaged.
_TIME_CELLS, _GPU_CELLS = 70_000, 18_000
# With fewer of its tiles measured, a map is mostly holes, and is drawn coarser.
_SPARSE_SHARE, _SPARSE_CELLS = 0.25, 64 * 64
_GPU_MAPS = (POWER, UTILIZATION, MEMORY)


def level_table(tiles: pl.DataFrame) -> pl.DataFrame:
    return (
        tiles.group_by("level")
        .agg(
            pl.col("joules", *MEANS.values()).mean(),
            tiles=pl.struct("x", "y").n_unique(),
            tasks=pl.len(),
            mean_seconds=pl.col("seconds").mean(),
            min_seconds=pl.col("seconds").min(),
            max_seconds=pl.col("seconds").max(),
            measured=(pl.col("gpu_readings") > 0).sum(),
        )
        .sort("level")
    )


def tile_blocks(log: Log, tasks: pl.DataFrame) -> list[Block]:
    """`tasks` has the log's columns and the GPU's."""
    tiles = tasks.drop_nulls("x")
    if tiles.is_empty():
        return []
    levels = level_table(tiles).with_columns(name=pl.format("Level {}", "level").fill_null("No level"))
    columns = {"name": "Level", "tiles": "Tiles", "tasks": "Tasks"}
    columns |= {"mean_seconds": "Mean (s)", "min_seconds": "Shortest (s)", "max_seconds": "Longest (s)"}
    gpu_columns = {
        MEANS[name]: CATALOGUE[name].axis for name in _GPU_MAPS if levels[MEANS[name]].is_not_null().any()
    }
    columns |= {"measured": "Tasks with GPU readings", **gpu_columns} if gpu_columns else {}
    images = _images(log, tiles)
    maps = _maps(images, "seconds", "Task time", "s", _TIME_CELLS, "Time per tile")
    for metric in (CATALOGUE[name] for name in _GPU_MAPS):
        maps += _maps(images, MEANS[metric.name], metric.label, metric.unit, _GPU_CELLS, "GPU use per tile")
    slowest = tiles.sort("seconds", descending=True, nulls_last=True, maintain_order=True)
    slowest = (
        slowest.group_by("level", maintain_order=True)
        .head(5)
        .sort("level", descending=True, maintain_order=True)
    )
    headers = {
        "level": "Level",
        "x": "x",
        "y": "y",
        "seconds": "Task (s)",
        **gpu_columns,
        **trial_column(log),
    }
    tables = rows("The slowest tiles of each level", slowest, headers), rows("Levels", levels, columns)
    return [Heading("Tiles"), *maps, tables[0], _levels_chart(levels), tables[1]]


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
) -> list[Chart]:
    maps, all_tiles = [], sum(tiles.height for _, tiles in images)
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
        chart["layout"]["yaxis"] |= {
            "autorange": "reversed",
            "constrain": "domain",
            "zeroline": False,
            **square,
        }
        chart["layout"]["xaxis"] |= {"constrain": "domain", "zeroline": False}
        chart["layout"]["height"] = 480
        least, most = (
            known.row(at or 0, named=True) for at in (known[column].arg_min(), known[column].arg_max())
        )
        reading = (
            f"{label} runs from {amount(least[column], unit)} at x {least['x']}, y {least['y']} to "
            f"{amount(most[column], unit)} at x {most['x']}, y {most['y']}"
            + (
                f"; only {known.height:,} of {tiles.height:,} tiles have a value"
                if known.height < tiles.height
                else ""
            )
            + (f"; a cell is the mean of up to {merged} × {merged} tiles." if merged > 1 else ".")
        )
        maps.append(Chart(f"map-{column}-{number}", f"{label}, {name}", chart, reading, group))
    return maps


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
