"""Runs summed up as Markdown tables: the mean of the seeds ± their standard deviation."""

import polars as pl
from scipy.stats import ttest_1samp


def summarize_runs(rows, by, metrics, digits=1):
    cells = (
        pl.col(metric).map_batches(
            lambda values: _format_cell(values, digits), pl.String, returns_scalar=True
        )
        for metric in metrics
    )
    return rows.group_by(by, maintain_order=True).agg(cells)


def pivot_summary(rows, down, across, metric, digits=1):
    return summarize_runs(rows, [*down, across], [metric], digits).pivot(across, index=down, values=metric)


def compute_gains(rows, by, setting, base, metric):
    """Add the column `gain`: each run's metric minus that of the same seed with `setting` at `base`."""
    is_base = pl.col(setting) == base
    gain = pl.col(metric) - pl.col(metric).filter(is_base).first().over("seed", *by)
    return rows.with_columns(gain=gain).filter(~is_base).drop_nulls("gain")


def compute_text_gains(rows):
    """For each number of facts, the runs at the κ above 0 whose mean validation accuracy is best."""
    rows = compute_gains(rows, ["facts"], "kappa", 0, "accuracy")
    scored = rows.with_columns(merit=pl.col("validation").mean().over("facts", "kappa"))
    return scored.filter(pl.col("kappa") == pl.col("kappa").get(pl.col("merit").arg_max()).over("facts"))


def add_significance(gained, by, digits=1):
    """The gains, with the p-value of a paired t-test over the seeds."""
    values = gained.group_by(by, maintain_order=True).agg("gain")["gain"]
    p = [f"{ttest_1samp(gains, 0).pvalue:.3f}" if len(gains) > 1 else "" for gains in values]
    return summarize_runs(gained, by, ["gain"], digits).with_columns(p=pl.Series(p))


def average_over_relations(rows):
    """Each model's mean F1 over the relations."""
    run = [name for name in rows.columns if name not in ("relation", "f1", "seconds")]
    return rows.group_by(run, maintain_order=True).agg(pl.col("f1").mean())


def append_mean(rows):
    return pl.concat(
        [rows, average_over_relations(rows).with_columns(relation=pl.lit("mean"))], how="diagonal"
    )


def format_markdown(table):
    lines = [table.columns, ["---"] * table.width, *table.rows()]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n"


def _format_cell(values, digits):
    return f"{values.mean():.{digits}f}" + (f" ± {values.std():.{digits}f}" if len(values) > 1 else "")
