"""A bare Polars script that sums sacct's jobs by user, with the memory from their steps. `INPUT OUTPUT`."""

import sys

import polars as pl


def main(source: str, target: str) -> None:
    parts = pl.col("TotalCPU").str.extract_groups(r"^(?:(\d+)-)?(?:(\d+):)??(\d+):([\d.]+)$")
    used = sum(
        parts.struct[place].cast(pl.Float64).fill_null(0) * size
        for place, size in enumerate((86_400, 3600, 60, 1))
    )
    hours, held = (
        pl.col("ElapsedRaw") / 3600,
        pl.col("AllocTRES").str.extract(r"mem=(\d+)G").cast(pl.Float64) * 2**20,
    )
    rows = pl.scan_csv(source, separator="|", quote_char=None, schema_overrides={"JobID": pl.String})
    peaks = rows.group_by(pl.col("JobID").str.split(".").list.first()).agg(
        peak=pl.col("TRESUsageInTot").str.extract(r"mem=(\d+)K").cast(pl.Float64).max()
    )
    (
        rows.filter(pl.col("User").is_not_null())
        .join(peaks, on="JobID")
        .group_by(name="User")
        .agg(
            jobs=pl.len(),
            cpu_hours=(pl.col("AllocCPUS") * hours).sum(),
            cpu_percent=100 * (used / 3600).sum() / (pl.col("AllocCPUS") * hours).sum(),
            memory_percent=100 * (pl.col("peak") * hours).sum() / (held * hours).sum(),
        )
        .collect()
        .write_parquet(target)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
