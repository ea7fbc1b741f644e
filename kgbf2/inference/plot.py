"""A scatter plot of a model's embeddings, colored by entity type or by branch of the hierarchy."""

import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from kgbf2.errors import ModelError, UnknownNameError, UsageError
from kgbf2.graph.lookup import NameResolver
from kgbf2.graph.merge import Graph
from kgbf2.graph.vocabulary import MISSING_INDEX, IndexArray, Vocabulary, drop_incomplete
from kgbf2.inference.distribution import validate_seed
from kgbf2.inference.plot_types import PlotOptions, PlotResult
from kgbf2.inference.projection import Matrix, project_to_2d
from kgbf2.stores.outputs import OutputGuard
from kgbf2.utils.progress import show_progress

_FORMATS = ("png", "svg", "pdf")
_MIN_POINTS, _MAX_WORDS = 3, 100_000
_MAX_GROUPS = 12
_MAX_BRANCH_FRACTION = 1 / 4
"""A branch with a larger fraction of the points is split into its child branches."""
_MAX_TYPE_FRACTION = 2 / 3
"""By default, points are colored by type only if no type has a larger fraction of them."""
# Saturated colors come first. Gray is reserved for the points without a group.
_COLORS = [colormaps["tab20"](index) for index in (0, 2, 4, 6, 8, 10, 12, 16, 18, 1, 3, 5)]
_GRAY = (0.78, 0.78, 0.78, 1.0)
_MAX_LABEL_LENGTH, _ATTEMPTS_PER_LABEL = 32, 10


def build_entity_points(graph: Graph, ids: pl.Series, *, include_text: bool) -> pl.DataFrame:
    """Return `entity`, `label`, `weight` (the number of facts) and `is_visible` for each of `ids`."""
    facts = graph.facts.join(graph.relations.filter("text"), left_on="relation", right_on="id", how="anti")
    hide_text = not include_text and len(facts) > 0
    facts = facts if hide_text else graph.facts
    degrees = pl.concat([facts["head"], facts["tail"]]).alias("id").value_counts(name="weight")
    is_text_node = pl.col("text_only") & pl.col("weight").is_null()
    return (
        ids.to_frame("id")
        .join(graph.entities.join(degrees, "id", "left"), "id", "left", maintain_order="left")
        .select(
            entity="id",
            label=pl.coalesce("label", "id"),
            weight=pl.col("weight").fill_null(0),
            is_visible=(~pl.col("obsolete") & ~(is_text_node & hide_text)).fill_null(False),
        )
    )


def build_word_points(tokens: pl.DataFrame) -> pl.DataFrame:
    """Like `build_entity_points`, for a word model's `tokens`, which are sorted by descending frequency."""
    rank = pl.int_range(pl.len())
    return tokens.select("entity", label="spelling", weight=-rank, is_visible=rank < _MAX_WORDS)


def plot_embeddings(
    graph: Graph,
    model: str,
    points: pl.DataFrame,
    vectors: Matrix,
    guard: OutputGuard,
    output: Path,
    options: PlotOptions,
) -> PlotResult:
    """Plot `vectors` to the file `output`. `points` describes each row, as `build_entity_points` does."""
    if (file_format := output.suffix.lower().lstrip(".")) not in _FORMATS:
        raise UsageError(f"The output file must end in .png, .svg or .pdf, got {output}.")
    if options.labels < 0:
        raise UsageError(f"--labels must be 0 or more, got {options.labels}.")
    lookup = NameResolver.from_graph(graph)
    branch = None if options.branch is None else lookup.resolve_entity(options.branch)
    points = points.hstack(assign_groups(graph, points["entity"], options.colour_by, branch))
    is_plotted = (points["is_visible"] & points["is_in_branch"]).to_numpy() & vectors.any(1)
    if is_plotted.sum() < _MIN_POINTS:
        remedy = "Choose a larger branch." if branch else "Add facts, and train again."
        raise ModelError(
            f"A plot needs {_MIN_POINTS} entities, and {model} has {is_plotted.sum()} to show. {remedy}"
        )
    points = points.filter(is_plotted)
    marked_rows = [_find_point(name, points, lookup) for name in options.mark]
    with guard.open_file(output) as file, show_progress("Projecting the vectors"):
        x, y = project_to_2d(vectors[is_plotted], validate_seed(options.seed)).T
        points = points.with_columns(x=x, y=y, is_marked=pl.int_range(pl.len()).is_in(marked_rows))
        title = f"{model}: {len(points):,} vectors" + (f" under {options.branch}" if branch else "")
        group_sizes, labels = _draw_scatter_plot(points, title, options.labels, file, file_format)
    return PlotResult(model=model, output=str(output), points=len(points), groups=group_sizes, labels=labels)


def assign_groups(graph: Graph, ids: pl.Series, color_by: str | None, branch: str | None) -> pl.DataFrame:
    """Return the color `group` (or null) of each of `ids`, and `is_in_branch`: at or below `branch`.

    `color_by` is "type", "branch", or None for the more informative of the two.
    """
    if color_by not in (None, "type", "branch"):
        raise UnknownNameError.among("--colour-by value", str(color_by), ["type", "branch"])
    entities = graph.entities.select("id", "types", "label")
    vocabulary = Vocabulary(entities["id"], graph.effective_relations)
    order, parents = _build_spanning_tree(vocabulary, graph, branch)
    indices = vocabulary.encode_entities(ids)
    is_in_branch = np.isin(indices, order) if branch else np.ones(len(ids), bool)
    # The points per entity. The last element is for the tree's virtual root.
    point_counts = np.bincount(
        indices[is_in_branch & (indices != MISSING_INDEX)], minlength=len(entities) + 1
    )

    groupings = {
        "type": _group_by_type(entities, point_counts),
        "branch": _group_by_branch(entities, order, parents, point_counts),
    }
    if color_by is None:
        type_fractions = groupings["type"].filter(point_counts[:-1] > 0).value_counts(normalize=True)
        has_varied_types = type_fractions["proportion"].to_numpy().max(initial=0) <= _MAX_TYPE_FRACTION
        color_by = "type" if has_varied_types or groupings["branch"].is_null().all() else "branch"
    elif groupings[color_by].is_null().all():
        raise UsageError(f"These entities have no {color_by} to colour by. Omit --colour-by.")
    groups = groupings[color_by].extend_constant(None, 1).gather(indices)  # `MISSING_INDEX` reads the null.
    return pl.DataFrame({"group": groups, "is_in_branch": is_in_branch})


def _group_by_type(entities: pl.DataFrame, point_counts: IndexArray) -> pl.Series:
    """Return each entity's most frequent type if it is in the top `_MAX_GROUPS`, by label if it has one."""
    rows = (
        entities.select("types").with_row_index().filter(point_counts[:-1] > 0).explode("types").drop_nulls()
    )
    rows = rows.sort(pl.len().over("types"), "types").unique("index", keep="last")
    top_types = rows["types"].value_counts().sort("count", "types").tail(_MAX_GROUPS)["types"].implode()
    rows = rows.filter(pl.col("types").is_in(top_types))
    names = rows["types"].replace(_get_unique_labels(entities.filter(pl.col("id").is_in(top_types))))
    groups = pl.Series("type", [None], pl.String).new_from_index(0, len(entities))
    return groups.scatter(rows["index"], names)


def _build_spanning_tree(
    vocabulary: Vocabulary, graph: Graph, branch: str | None
) -> tuple[IndexArray, IndexArray]:
    """Return the hierarchy in breadth-first order, and one parent for each entity.

    A virtual root, with the index after the last entity, is the parent of `branch` or of all roots.
    """
    facts = vocabulary.canonicalize_triples(drop_incomplete(graph.encoded.to_triples(vocabulary)))
    children, parents = facts[vocabulary.is_hierarchical[facts[:, 1]]][:, ::2].T
    virtual_root = len(vocabulary.entity_ids)
    roots = vocabulary.encode_entities(pl.Series([branch])) if branch else np.setdiff1d(parents, children)
    edges = np.append(parents, np.full(len(roots), virtual_root)), np.append(children, roots)
    adjacency = csr_array((np.ones(len(edges[0]), bool), edges), shape=(virtual_root + 1, virtual_root + 1))
    order, predecessors = breadth_first_order(adjacency, virtual_root)
    return order, predecessors


def _group_by_branch(
    entities: pl.DataFrame, order: IndexArray, parents: IndexArray, point_counts: IndexArray
) -> pl.Series:
    """Return, for each entity in one of the `_MAX_GROUPS` largest branches, the label of that branch."""
    root, nodes = order[0], order[1:]
    parent_list, size_list = parents.tolist(), point_counts.tolist()  # Lists are faster in Python loops.
    for entity in nodes[::-1].tolist():
        size_list[parent_list[entity]] += size_list[entity]
    sizes = np.array(size_list)
    # Splitting a branch whose children are all small would leave nothing to color.
    max_child_sizes = np.zeros_like(sizes)
    np.maximum.at(max_child_sizes, parents[nodes], sizes[nodes])
    is_split = (sizes > _MAX_BRANCH_FRACTION * sizes[root]) & (max_child_sizes > np.maximum(sizes / 20, 1))
    is_split[root] = True
    branches = nodes[is_split[parents[nodes]] & ~is_split[nodes] & (sizes[nodes] > 1)]
    branches = np.sort(branches[np.argsort(-sizes[branches], kind="stable")[:_MAX_GROUPS]])
    groups: list[str | None] = [None] * (len(entities) + 1)
    for entity, label in zip(branches.tolist(), _get_unique_labels(entities[branches]).values(), strict=True):
        groups[entity] = label
    for entity in nodes.tolist():
        groups[entity] = groups[entity] or groups[parent_list[entity]]
    return pl.Series(groups[:-1], dtype=pl.String)


def _get_unique_labels(entities: pl.DataFrame) -> dict[str, str]:
    """Map each id to its label, with the id appended if the label is ambiguous."""
    label = pl.col("label")
    unique_label = pl.when(label.is_unique()).then(label).otherwise(pl.format("{} ({})", label, "id"))
    return dict(entities.select("id", name=pl.coalesce(unique_label, "id")).rows())


def _find_point(name: str, points: pl.DataFrame, lookup: NameResolver) -> int:
    """Return the row of the only point with the label `name`, or else of the entity that `name` denotes."""
    if len(rows := (points["label"] == name).arg_true()) != 1:
        rows = (points["entity"] == lookup.resolve_entity(name)).arg_true()
    if rows.is_empty():
        raise UsageError(f"--mark {name!r} is not in this plot. Mark another term, or omit --branch.")
    return int(rows[0])


def _draw_scatter_plot(
    points: pl.DataFrame, title: str, label_count: int, file: BinaryIO, file_format: str
) -> tuple[dict[str, int], list[str]]:
    """Draw `points` at their `x` and `y` to `file`. Return the size of each group and the labels drawn."""
    counts = points["group"].drop_nulls().value_counts().sort("count", "group", descending=[True, False])
    group_sizes = dict(counts.rows())
    color_indices = (
        points["group"].replace_strict(list(group_sizes), range(len(group_sizes)), default=-1).to_numpy()
    )
    palette = np.array([*_COLORS, _GRAY if group_sizes else _COLORS[0]])
    literal_text = rc_context({"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"})
    with literal_text, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        canvas = FigureCanvasAgg(Figure(figsize=(13, 9), dpi=130))
        axes = canvas.figure.add_axes((0.02, 0.02, 0.77 if group_sizes else 0.96, 0.92))
        axes.set_axis_off()
        axes.set_title(title, loc="left")
        # Draw the gray points first, and the rest in random order so that no group hides another.
        order = np.argsort(np.random.default_rng(0).random(len(points)) + (color_indices >= 0))
        marker_area = float(np.clip(120_000 / len(points), 1.5, 60))
        x, y = (points[axis].to_numpy()[order] for axis in "xy")
        axes.scatter(
            x, y, marker_area, palette[color_indices[order]], linewidths=0, alpha=0.8, rasterized=True
        )
        axes.autoscale_view()
        if group_sizes:
            _draw_legend(axes, group_sizes, int((color_indices < 0).sum()))
        labels = _draw_labels(axes, points, label_count)
        canvas.figure.savefig(file, format=file_format)
    return group_sizes, labels


def _draw_legend(axes: Axes, group_sizes: dict[str, int], ungrouped_count: int) -> None:
    entries = list(zip(group_sizes.items(), _COLORS, strict=False))
    if ungrouped_count:
        entries.append((("other", ungrouped_count), _GRAY))
    handles = [Line2D([], [], linestyle="", marker="o", color=color) for _, color in entries]
    labels = [f"{_shorten_label(name)} ({size:,})" for (name, size), _ in entries]
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8.5)


def _draw_labels(axes: Axes, points: pl.DataFrame, count: int) -> list[str]:
    """Label the marked points, then up to `count` others without overlap, and return the labels.

    The others are tried round-robin over the cells of a grid, by descending `weight` within each cell.
    """
    grid_cell = [
        ((pl.col(axis) - pl.col(axis).min()) / (points[axis].std() or 1) * 2).floor() for axis in "xy"
    ]
    rank_in_cell = pl.col("weight").rank("ordinal", descending=True).over(grid_cell)
    marked_count = int(points["is_marked"].sum())
    points = points.sort(
        "is_marked", rank_in_cell, "weight", descending=[True, False, True], maintain_order=True
    )
    boxes: list[Bbox] = []
    labels: list[str] = []
    for point in points.head(marked_count + _ATTEMPTS_PER_LABEL * count).iter_rows(named=True):
        if len(labels) == marked_count + count:
            break
        position, is_marked = (point["x"], point["y"]), point["is_marked"]
        annotation = axes.annotate(
            _shorten_label(point["label"]),
            position,
            (0, 6),
            textcoords="offset points",
            ha="center",
            size=8.5,
            weight="bold" if is_marked else "normal",
        )
        box = annotation.get_window_extent().padded(4)
        if not is_marked and (box.count_overlaps(boxes) or box.x0 < 0 or box.x1 > axes.bbox.x1 + 20):
            annotation.remove()
            continue
        annotation.set_bbox(
            {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.75, "linewidth": 0}
        )
        axes.plot(*position, "*" if is_marked else ".", color="black", markersize=9 if is_marked else 4)
        boxes.append(box)
        labels.append(point["label"])
    return labels


def _shorten_label(label: str) -> str:
    """Replace the unprintable characters of `label`, and truncate it to `_MAX_LABEL_LENGTH`."""
    label = "".join(character if character.isprintable() else " " for character in label)
    return label if len(label) <= _MAX_LABEL_LENGTH else label[: _MAX_LABEL_LENGTH - 1] + "…"
