"""Regenerate `kgbf2/graph/biolink_predicates.json` from the Biolink Model's schema, which is CC0.

python tools/biolink_predicates.py biolink_model.yaml
"""

import json
import sys
from pathlib import Path

import polars as pl
import yaml

from kgbf2.graph.curies import normalize_relation_ids

OUTPUT_PATH = Path(__file__).parent.parent / "kgbf2" / "graph" / "biolink_predicates.json"
PREFIX_REPLACEMENTS = {"SEMMEDDB:": "", "WIKIDATA_PROPERTY:": "wdt:"}
"""The prefixes that kgbf2's loaders write differently."""
INCORRECT_MAPPINGS = {"BFO:0000055"}
"""Biolink lists `realizes` as an exact mapping of `has part`."""


def main() -> None:
    model = yaml.safe_load(Path(sys.argv[1]).read_text())
    slots = {name.replace(" ", "_"): slot for name, slot in model["slots"].items()}

    def get_depth(name: str) -> int | None:
        """Return the distance from the slot `name` up to `related_to`, or None if it is no predicate."""
        if name == "related_to":
            return 0
        parent = slots[name].get("is_a", "").replace(" ", "_")
        depth = get_depth(parent) if parent in slots else None
        return None if depth is None else depth + 1

    depths = {name: depth for name in sorted(slots) if (depth := get_depth(name)) is not None}
    current = [name for name in sorted(depths, key=depths.__getitem__) if not slots[name].get("deprecated")]
    mappings: dict[str, str] = {}
    # A narrow mapping entails its predicate, and a broad or close one does not. The most general one wins.
    for kind in ("exact_mappings", "narrow_mappings"):
        for name in current:
            curies = [curie for curie in slots[name].get(kind) or () if curie not in INCORRECT_MAPPINGS]
            for id in normalize_relation_ids(
                pl.Series(curies, dtype=pl.String).str.replace_many(PREFIX_REPLACEMENTS)
            ):
                mappings.setdefault(id, name)
    table = {
        "version": model["version"],
        "predicates": sorted(current),
        "symmetric": [name for name in depths if slots[name].get("symmetric")],
        "inverses": {
            name: slots[name]["inverse"].replace(" ", "_") for name in depths if slots[name].get("inverse")
        },
        "mappings": dict(sorted(mappings.items())),
    }
    OUTPUT_PATH.write_text(json.dumps(table, indent=0) + "\n")


if __name__ == "__main__":
    main()
