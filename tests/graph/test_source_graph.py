import random

import networkx as nx
import pytest

from kgbf2.graph.schema import MERGES, Tables
from kgbf2.graph.source_graph import SourceGraph


@pytest.mark.parametrize("seed", range(10))
def test_merged_ids_map_each_connected_component_to_its_representative(seed):
    rng = random.Random(seed)
    ids = [f"X:{index}" for index in range(30)] + ["é", "Z"]
    merged_ids, targets = rng.choices(ids, k=22), rng.choices(ids, k=22)
    expected = {}
    for component in nx.connected_components(nx.Graph(zip(merged_ids, targets, strict=True))):
        representative = min(component - set(merged_ids) or component)
        expected |= dict.fromkeys(component - {representative}, representative)
    graph = SourceGraph({"mappings": Tables(merges=MERGES.from_columns(id=merged_ids, into=targets))})
    assert graph.merged_ids == expected
