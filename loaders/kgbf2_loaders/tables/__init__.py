"""Loaders for generic tables and for tabular graph formats."""

from kgbf2_loaders.tables.apoc import APOC_JSON
from kgbf2_loaders.tables.bf2 import BF2
from kgbf2_loaders.tables.generic import DESCRIPTIONS, LABELS, PUBLISHED_LAYOUTS, TRIPLES
from kgbf2_loaders.tables.graphml import GRAPHML
from kgbf2_loaders.tables.kgx import KGX
from kgbf2_loaders.tables.networkx import NETWORKX
from kgbf2_loaders.tables.sssom import SSSOM

LOADERS = (TRIPLES, LABELS, DESCRIPTIONS, KGX, SSSOM, BF2, GRAPHML, APOC_JSON, NETWORKX, *PUBLISHED_LAYOUTS)
