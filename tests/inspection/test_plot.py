"""`plot`: projection, color groups and labels."""

import json
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from sklearn.neighbors import KNeighborsClassifier

from kgbf2.errors import ModelError, UnknownNameError, UsageError
from kgbf2.inference import projection
from kgbf2.inference.plot import assign_groups


def read_svg_texts(svg):
    return [text.text for text in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_landmark_projection_preserves_clusters(monkeypatch):
    monkeypatch.setattr(projection, "MAX_LANDMARKS", 150)
    rng = np.random.default_rng(0)
    clusters = rng.integers(8, size=3000)
    vectors = rng.normal(size=(8, 100))[clusters] + rng.normal(size=(3000, 100))
    positions = projection.project_to_2d(vectors.astype(np.float32), 0)
    assert (
        KNeighborsClassifier().fit(positions[:1500], clusters[:1500]).score(positions[1500:], clusters[1500:])
        > 0.98
    )


def test_plot_is_colored_by_branch_and_svg_labels_stay_text(zoo, write_file, tmp_path):
    zoo.ingest(write_file("labels.tsv", "Z:owl\t$\\owl$ <b> 梟\n"), format="labels")
    result = zoo.plot(tmp_path / "map.svg", mark=["Z:owl"], labels=5)
    assert result.points == 26
    assert result.groups == {"bird": 7, "fish": 7, "insect": 7, "place": 4}
    assert len(result.labels) == 6
    assert {"$\\owl$ <b> 梟", "bird (7)", "other (1)", *result.labels} <= set(
        read_svg_texts(tmp_path / "map.svg")
    )


def test_cli_restricts_the_plot_to_a_branch(zoo, invoke_cli, tmp_path):
    assert json.loads(invoke_cli("plot", tmp_path / "fish.PNG", "--branch", "fish", "--json"))["points"] == 7
    assert (tmp_path / "fish.PNG").read_bytes().startswith(b"\x89PNG")


def test_groups_use_varied_types_and_tolerate_cycles(project, write_file):
    nodes = "id\tcategory\n" + "".join(
        f"X:{index}\tbiolink:{'Gene' if index % 2 else 'Drug'}\n" for index in range(6)
    )
    project.ingest(write_file("x_nodes.tsv", nodes))
    project.ingest(write_file("loop.tsv", "X:0\tis_a\tX:1\nX:1\tis_a\tX:0\nX:1\tis_a\tX:2\nX:3\tis_a\tX:4\n"))
    ids = pl.Series(["X:0", "X:1", "X:2", "X:3", None])
    groups = assign_groups(project.graph(), ids, None, None)["group"].to_list()
    assert groups[0] == groups[2] != groups[1] == groups[3] and groups[4] is None
    assert assign_groups(project.graph(), ids, "branch", "X:0")["is_in_branch"].to_list() == [
        True,
        True,
        False,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("map.txt", {}, UsageError),
        ("nowhere/map.png", {}, UsageError),
        ("map.png", {"colour_by": "size"}, UnknownNameError),
        ("map.png", {"branch": "owl"}, ModelError),
        ("map.png", {"branch": "fish", "mark": ["owl"]}, UsageError),
        ("map.png", {"seed": -1}, UsageError),
    ],
)
def test_invalid_options_write_no_file(zoo, tmp_path, name, options, error):
    (directory := tmp_path / "maps").mkdir()
    with pytest.raises(error):
        zoo.plot(directory / name, **options)
    assert not list(directory.iterdir())
