"""The pairs of vocabularies on which the settings of `kgbf2 align` are chosen. Anatomy is not among them.

The references are the ontologies' own xrefs to MeSH, which are hidden, and two published mapping sets.
"""

import tempfile
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from scipy.optimize import minimize
from scipy.special import expit, logit

import kgbf2
from kgbf2.alignment import scoring
from kgbf2.alignment.matcher import TermMatcher
from kgbf2.alignment.vocabularies import AlignmentTask, TermSet
from kgbf2.graph.curies import normalize_entity_ids
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import ENTITIES, FACTS, RELATIONS, Tables
from kgbf2.models.text_features import SentenceEncoder

ID = pl.col("id")
_COVERAGE_FACTOR = 0.85
"""A reference lists fewer of the hard matches than of those with equal names, by this factor."""
_L2_PENALTY = 0.5


@dataclass(frozen=True)
class DevelopmentPair:
    name: str
    source: Tables
    target: Tables
    reference: pl.DataFrame
    """`head` and `tail` of the exact matches."""
    is_curated: bool = True
    """A reference that programs made is scored, but no weight is fitted to it."""

    def build_task(self):
        graph = Graph.from_sources({"source": self.source, "target": self.target})
        vocabularies = (TermSet("", tables.entities.collect()["id"]) for tables in (self.source, self.target))
        return AlignmentTask.from_vocabularies(graph, *vocabularies)


def load_graph(path):
    with tempfile.TemporaryDirectory() as directory, kgbf2.open(directory) as project:
        project.ingest(path)
        graph = project.graph()
        return graph.entities.remove("obsolete"), graph.facts, graph.relations


def select_terms(graph, condition, *, synonyms=True):
    """Return the tables of the terms of `graph` that satisfy `condition`, without their xrefs."""
    entities, facts, relations = graph
    entities = entities.filter(condition).drop("xrefs", *([] if synonyms else ["synonyms"]))
    facts = facts.filter(pl.all_horizontal(pl.col("head", "tail").is_in(entities["id"].implode())))
    return Tables(
        entities=ENTITIES.conform_frame(entities.lazy()),
        facts=FACTS.conform_frame(facts.drop("sources", strict=False).lazy()).with_columns(
            weight=1.0, against=0.0
        ),
        relations=relations.lazy(),
    )


def read_mesh(data):
    """Return MeSH 2015, which has only preferred names here, and the tree numbers of its terms."""
    directory = data / "biomed/mesh"
    rows = pl.read_csv(directory / "mesh2015-tree-numbers.tsv.gz", separator="\t", quote_char=None)
    rows = rows.select(id="MESH:" + pl.col("mesh_id"), label="mesh_name", tree="mesh_tree_number")
    facts = pl.read_csv(
        directory / "mesh2015-broader.tsv.gz",
        separator="\t",
        has_header=False,
        new_columns=["head", "relation", "tail"],
    ).with_columns(("MESH:" + pl.col(end)).alias(end) for end in ("head", "tail"))
    entities = ENTITIES.conform_frame(rows.lazy().select("id", "label").unique("id").sort("id")).collect()
    return (entities, facts, RELATIONS.from_columns(id=["broader"]).collect()), rows


def get_xrefs(entities, target_ids):
    rows = entities.select(head="id", tail="xrefs").explode("tail").drop_nulls()
    return rows.with_columns(tail=normalize_entity_ids(rows["tail"])).filter(
        pl.col("tail").is_in(target_ids.implode())
    )


def build_development_pairs(data):
    ontologies = data / "ontologies"
    mesh, trees = read_mesh(data)
    doid = load_graph(ontologies / "doid/HumanDO-2017-11-28.obo.gz")
    hpo = load_graph(ontologies / "hpo/hp-2022-04-14.obo.gz")
    cell = load_graph(ontologies / "cl/cl-2026-12-22.obo.gz")

    def pair_with_mesh(name, graph, prefix, branches, *, synonyms=True):
        ids = trees.filter(pl.col("tree").str.contains(branches))["id"]
        in_source = ID.str.contains(prefix)
        source = select_terms(graph, in_source, synonyms=synonyms)
        reference = get_xrefs(graph[0].filter(in_source), ids)
        return DevelopmentPair(name, source, select_terms(mesh, ID.is_in(ids.implode())), reference)

    mappings = pl.read_csv(
        ontologies / "sssom/mp_hp_mgi_all.sssom.tsv", separator="\t", comment_prefix="#", infer_schema=False
    ).filter(pl.col("subject_id").str.starts_with("MP:"))
    mouse_terms = mappings.select(id="subject_id", label="subject_label").unique(
        "id", keep="first", maintain_order=True
    )
    pistoia = pl.read_csv(ontologies / "sssom/hp_doid_pistoia.sssom.tsv", separator="\t", comment_prefix="#")
    ends = {"head": "subject_id", "tail": "object_id"}
    phenotypes = select_terms(hpo, ID.str.starts_with("HP:"))
    return [
        pair_with_mesh("DO-MeSH", doid, "^DOID:", "^(C|F03)"),
        pair_with_mesh("DO labels-MeSH", doid, "^DOID:", "^(C|F03)", synonyms=False),
        pair_with_mesh("Uberon-MeSH", cell, "^UBERON:", "^A"),
        pair_with_mesh("Uberon labels-MeSH", cell, "^UBERON:", "^A", synonyms=False),
        DevelopmentPair(
            "MP-HP",
            Tables(entities=ENTITIES.conform_frame(mouse_terms.lazy())),
            phenotypes,
            mappings.filter(predicate_id="skos:exactMatch").select(**ends).unique(),
        ),
        DevelopmentPair(
            "HP-DO",
            phenotypes,
            select_terms(doid, ID.str.starts_with("DOID:")),
            pistoia.select(**ends),
            is_curated=False,
        ),
    ]


def list_examples(pair, encoder):
    """Return the candidates of `pair` whose terms have no anchor, with `is_match` and the `coverage`."""
    task = pair.build_task()
    matcher, ids = TermMatcher(task, encoder=encoder), task.terms["id"]
    rows = matcher.score_candidates()
    rows = rows.with_columns(head=ids.gather(rows["source"]), tail=ids.gather(rows["target"]))
    rows = rows.join(pair.reference.unique().with_columns(is_match=True), ["head", "tail"], "left")
    rows = rows.with_columns(pl.col("is_match").fill_null(False))
    coverage = _COVERAGE_FACTOR * rows.filter(pl.col("anchor_probability") > 0.5)["is_match"].mean()
    for end in ("source", "target"):
        rows = rows.join(matcher.anchors, end, "anti")
    return rows.filter(pl.col("lexical_logit") > -9).with_columns(coverage=coverage)


def fit_weights(pairs, encoder_name, cache_directory):
    """Return the logistic weights or, with an encoder, those that combine the logit with its cosine.

    The references are incomplete, so a true match is modeled as listed with the probability `coverage`. The
    competition between candidates enters as an offset, which is refitted. Each weight keeps its sign.
    """
    if encoder_name:
        encoder = SentenceEncoder(encoder_name, cache_directory, torch.device("cpu"))
        pairs = [pair for pair in pairs if pair.name.startswith("Uberon")]
        current = dict(zip(("lexical_logit", "cosine"), scoring.ENCODER_WEIGHTS, strict=False))
    else:
        encoder, current = None, scoring.FITTED_WEIGHTS
    tables = [list_examples(pair, encoder) for pair in pairs if pair.is_curated]
    rows = pl.concat(tables)
    inputs = rows.select(pl.col(list(current)).cast(pl.Float64)).to_numpy()
    means = inputs.mean(0)
    inputs = np.column_stack([inputs - means, np.ones(len(rows))])
    labels, coverages = rows["is_match"].to_numpy(), rows["coverage"].to_numpy()
    penalties = np.append(np.full(len(current), _L2_PENALTY), 0)
    bounds = [*((0, None) if weight >= 0 else (None, 0) for weight in current.values()), (None, None)]
    weights, offsets = np.append(np.zeros(len(current)), -4), np.zeros(len(rows))

    def compute_loss(weights):
        probabilities = expit(inputs @ weights + offsets)
        listed = (coverages * probabilities).clip(1e-12)
        errors = np.where(labels, probabilities - 1, listed * (1 - probabilities) / (1 - listed))
        loss = penalties @ weights**2 / 2 - np.log(np.where(labels, listed, 1 - listed)).sum()
        return loss, inputs.T @ errors + penalties * weights

    for _ in range(3):
        weights = minimize(compute_loss, weights, jac=True, method="L-BFGS-B", bounds=bounds).x
        parts = np.split(inputs @ weights, np.cumsum([len(table) for table in tables])[:-1])
        offsets[:] = np.concatenate(
            [
                logit(
                    scoring.compute_match_probabilities(
                        table["source"].to_numpy(), table["target"].to_numpy(), part
                    )
                )
                - part
                for table, part in zip(tables, parts, strict=True)
            ]
        )
    weights[-1] -= means @ weights[:-1]
    return dict(zip([*current, "intercept"], weights.round(2).tolist(), strict=True))
