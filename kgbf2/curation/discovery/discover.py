"""The `discover` command: ranks the phrases of the corpora, describes the best, and saves them for review."""

import logging
from collections.abc import Mapping

import numpy as np
import polars as pl

from kgbf2.curation.decisions.phrases import index_phrases
from kgbf2.curation.decisions.records import make_provisional_id
from kgbf2.curation.discovery.candidates import Candidates, find_candidates
from kgbf2.curation.discovery.examples import describe_phrases
from kgbf2.curation.discovery.names import KnownNames, list_name_keys
from kgbf2.curation.discovery.parents import PARENT_COUNT, propose_parents
from kgbf2.curation.discovery.scoring import MIN_TRAINING_NAMES, score_candidates
from kgbf2.curation.discovery.synonyms import find_abbreviations, find_aliases, find_expansions, find_variants
from kgbf2.curation.discovery.taxonomy import Taxonomy
from kgbf2.curation.discovery.words import MAX_PHRASE_WORDS, PADDING, WordIndex
from kgbf2.errors import UnknownNameError, UsageError
from kgbf2.graph.lookup import NameResolver
from kgbf2.graph.merge import Graph
from kgbf2.graph.schema import ENTITIES
from kgbf2.graph.synonyms import EXACT_SYNONYM_OF, make_text_id
from kgbf2.inference.cache import ModelCache
from kgbf2.ingestion.corpora import get_local_corpora
from kgbf2.stores.local import Workspace
from kgbf2.stores.proposals import PROPOSALS, ProposalStore
from kgbf2.stores.protocol import GraphStore
from kgbf2.text.corpus import Corpus, open_corpora
from kgbf2.utils.progress import show_progress

log = logging.getLogger(__name__)

KINDS = ("term", "synonym")
MIN_SCORE = 0.05
_ALIAS_SCORE = 0.4
"""The least score of a phrase that the text equates with a name."""
_MIN_MENTIONED_FRACTION = 0.1
"""A graph with too few mentioned names to learn from is unrelated, unless they are this part of its names."""
_MIN_MODEL_PROBABILITY = 0.5
"""A model's parent with this probability precedes the lexical ones. Its other parents compete with votes."""
_RESULT_SCHEMA = pl.Schema(
    {
        "rank": pl.Int64(),
        "score": pl.Float64(),
        "kind": pl.String(),
        "phrase": pl.String(),
        "abbreviation": pl.String(),
        "head": pl.String(),
        "relation": pl.String(),
        "tail": pl.String(),
        "tail_label": pl.String(),
        "parents": pl.List(pl.String),
        "parent_labels": pl.List(pl.String),
        "mentions": pl.Int64(),
        "documents": pl.Int64(),
        "sentences": pl.List(pl.String),
        "examples": PROPOSALS["examples"],
    }
)


def discover_phrases(
    store: GraphStore,
    workspace: Workspace,
    models: ModelCache,
    *,
    top: int,
    kind: str | None,
    min_words: int,
    branch: str | None,
    name: str | None,
    write: bool,
) -> pl.DataFrame:
    """Return the `top` phrases that the workspace's corpora use and the graph lacks, best first.

    `kind`, one of `KINDS`, and `min_words` filter them. `branch` selects the terms to learn from. The link
    model `name`, or else the newest, also proposes parents. `write` replaces the queue's pending proposals.
    """
    if top < 1:
        raise UsageError(f"top must be at least 1, got {top}.")
    if not 1 <= min_words <= MAX_PHRASE_WORDS:
        raise UsageError(f"min_words must be between 1 and {MAX_PHRASE_WORDS}, got {min_words}.")
    if kind not in (None, *KINDS):
        raise UnknownNameError.among("kind", str(kind), KINDS)
    if name is not None:
        models.registry.find_model(name, capability="links")
    manifest = store.get_stored_manifest()
    corpora = open_corpora(get_local_corpora(manifest.sources, workspace))
    corpora = {source: corpus for source, corpus in corpora.items() if corpus.metadata.token_count}
    if not corpora:
        raise UsageError(
            "This workspace has no corpus to discover terms in. Add text with: kgbf2 ingest FILE"
        )
    graph = models.load_graph()
    discovery = _Discovery(graph, corpora, workspace, branch)
    rows = discovery.select_phrases(top, kind, min_words)
    if len(rows):
        rows = discovery.add_parents(rows, models, name)
    rows = rows.with_row_index("rank", 1).match_to_schema(
        _RESULT_SCHEMA, missing_columns="insert", extra_columns="ignore", integer_cast="upcast"
    )
    if write:
        with workspace.lock_for_writing():
            _save_proposals(rows, ProposalStore(workspace, manifest), graph)
    return rows


class _Discovery:
    """The names of `graph`, or of its `branch`, and the words of `corpora`."""

    _candidates: Candidates

    def __init__(
        self, graph: Graph, corpora: Mapping[str, Corpus], workspace: Workspace, branch: str | None
    ) -> None:
        self._graph, self._corpora, self._workspace = graph, corpora, workspace
        self._taxonomy = Taxonomy.from_graph(graph)
        name_keys = list_name_keys(graph)
        if not name_keys["is_usable"].any():
            raise UsageError(
                "The graph has no named terms to compare the text with. Add some with: kgbf2 ingest FILE"
            )
        surface_forms = [corpus.read_surface_forms() for corpus in corpora.values()]
        self._word_index = WordIndex.from_surface_forms(
            surface_forms, name_keys["key"].str.split(" ").explode()
        )
        self._all_names = self._names = KnownNames.from_name_keys(name_keys, self._word_index)
        if branch is not None:
            root_id = NameResolver.from_graph(graph).resolve_entity(branch)
            self._names = self._all_names.select_entities(self._taxonomy.list_branch(root_id))

    def select_phrases(self, top: int, kind: str | None, min_words: int) -> pl.DataFrame:
        """Return the `top` undecided phrases of `kind` with their examples. A synonym has its `tail`."""
        with show_progress("Counting phrases"):
            self._candidates = find_candidates(
                list(self._corpora.values()), self._word_index, self._all_names
            )
        if not self._is_related():
            return pl.DataFrame(schema=_RESULT_SCHEMA).drop("rank")
        with show_progress("Scoring phrases"):
            rows = self._rank_phrases().filter(pl.col("word_count").fill_null(1) >= min_words)
        decided_ids = self._graph.verdicts["head"].implode()
        decided_count = self._graph.verdicts["head"].str.contains("^(?:NEW|TEXT):").sum()
        rows = (rows if kind is None else rows.filter(kind=kind)).head(top + int(decided_count))
        rows = self._add_examples(rows.with_row_index("row"))
        ids = {
            "term": pl.Series(list(map(make_provisional_id, rows["phrase"])), dtype=pl.String),
            "synonym": pl.Series(list(map(make_text_id, rows["phrase"])), dtype=pl.String),
        }
        rows = rows.with_columns(head=ids["term"].zip_with(rows["kind"] == "term", ids["synonym"]))
        rows = rows.remove(ids["term"].is_in(decided_ids) | ids["synonym"].is_in(decided_ids))
        return rows.unique("head", keep="first", maintain_order=True).head(top)

    def add_parents(self, rows: pl.DataFrame, models: ModelCache, name: str | None) -> pl.DataFrame:
        """Add `parents` to `rows`. The `tail` of a new term is the first, and both get their labels."""
        terms, taxonomy = rows.filter(kind="term"), self._taxonomy
        indices = terms["candidate"].to_numpy().astype(np.int64)
        parents = propose_parents(indices, self._candidates, self._word_index, self._names, taxonomy)
        parents = parents.select("parent", "priority", head=terms["head"].gather(parents["row"]))
        if taxonomy.default_relation is None:
            parents = parents.clear()
        elif len(terms):
            parents = pl.concat([parents, *self._predict_parents(terms, models, name)], how="diagonal")
        parents = parents.group_by("head", "parent").agg(pl.col("priority").sum().round(5))
        groups = parents.sort("priority", "parent", descending=[True, False]).group_by("head")
        rows = rows.join(
            groups.agg(parents=pl.col("parent").head(PARENT_COUNT)), "head", "left", maintain_order="left"
        )
        rows = rows.with_columns(
            pl.col("parents").fill_null([]), tail=pl.coalesce("tail", pl.col("parents").list.first())
        )
        entities = self._graph.entities.select("id", label=pl.coalesce("label", "id"))

        def get_labels(ids: pl.Expr) -> pl.Expr:
            return ids.replace_strict(entities["id"], entities["label"], default=None, return_dtype=pl.String)

        return rows.with_columns(
            relation=pl.when(kind="synonym")
            .then(pl.lit(EXACT_SYNONYM_OF))
            .when(pl.col("tail").is_not_null())
            .then(taxonomy.get_child_relations(rows["tail"])),
            tail_label=get_labels(pl.col("tail")),
            parent_labels=pl.col("parents").list.eval(get_labels(pl.element())),
        )

    def _is_related(self) -> bool:
        """Return whether the corpora mention enough names to propose anything, and log a warning if not."""
        names = self._names.rows
        mentioned = names.filter(pl.col("key").is_in(self._candidates.rows["key"].implode()))
        mentioned_count, term_count = mentioned["entity"].n_unique(), names["entity"].n_unique()
        if (
            mentioned["key"].n_unique() >= MIN_TRAINING_NAMES
            or mentioned_count > _MIN_MENTIONED_FRACTION * term_count
        ):
            return True
        log.warning(
            "The corpora mention only %s of the %s terms, too few to tell which phrases belong with them. "
            "Ingest more text on their subject.",
            *(f"{count:,}" for count in (mentioned_count, term_count)),
        )
        return False

    def _rank_phrases(self) -> pl.DataFrame:
        """Return the unknown candidates and abbreviations by descending `score`, with their `kind`."""
        candidates, names, key = self._candidates, self._names, pl.col("key")
        scores = score_candidates(candidates, self._word_index, names, self._taxonomy)
        rows = candidates.rows.with_row_index("candidate").with_columns(
            score=scores,
            word_count=(candidates.words != PADDING).sum(1),
            tail=find_variants(candidates.words, self._word_index, names),
        )
        aliases = pl.concat(
            [find_expansions(candidates, names), find_aliases(candidates, scores, names, self._taxonomy)]
        ).unique("key", keep="first")
        alias_ids = key.replace_strict(
            aliases["key"], aliases["entity"], default=None, return_dtype=pl.String
        )
        # A variant of a name is close to the graph, whatever its contexts are.
        variant_score = pl.when(pl.col("tail").is_not_null()).then(0.6 - 0.6 / pl.col("documents").sqrt())
        unknown = rows.remove(
            key.is_in(pl.concat([names.all_keys, candidates.definitions["short_key"]]).implode())
        )
        alias_score = pl.when(alias_ids.is_not_null()).then(_ALIAS_SCORE)
        unknown = unknown.with_columns(
            score=pl.max_horizontal("score", variant_score, alias_score), tail=pl.coalesce("tail", alias_ids)
        )
        abbreviations = find_abbreviations(candidates, names).rename({"entity": "tail"})
        rows = pl.concat([unknown, abbreviations], how="diagonal").filter(pl.col("score") >= MIN_SCORE)
        kind = pl.when(pl.col("tail").is_null()).then(pl.lit("term")).otherwise(pl.lit("synonym"))
        return rows.with_columns(kind=kind).sort("score", "key", "short_key", descending=True)

    def _add_examples(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the columns of `describe_phrases`, and each long form's most frequent `abbreviation`."""
        candidates, columns = self._candidates, ("row", "corpus", "sentence", "tokens")
        mentions = candidates.occurrences.remove("is_short_form").join(
            rows.select("row", "candidate"), "candidate", maintain_order="left"
        )
        definitions = candidates.definitions.join(
            rows.select("row", "key", row_short_key="short_key"), "key", maintain_order="left"
        )
        short_form_definitions = definitions.filter(pl.col("short_key") == pl.col("row_short_key"))
        definitions = definitions.filter(pl.col("row_short_key").is_null())
        is_most_frequent = pl.col("short_key") == pl.col("short_key").mode().min().over("row")
        # The short forms are described in the same call, as rows after the others.
        short_forms = definitions.filter(is_most_frequent).with_columns(pl.col("row") + len(rows))
        occurrences = pl.concat(
            part.select(columns) for part in (mentions, short_form_definitions, short_forms)
        )
        described = describe_phrases(occurrences, self._corpora, self._word_index, self._workspace)
        abbreviations = described.filter(pl.col("row") >= len(rows)).select(
            pl.col("row") - len(rows), abbreviation="phrase"
        )
        counts = short_form_definitions.group_by("row").agg(
            mentions=pl.len(), documents=pl.struct("corpus", "document").n_unique()
        )
        rows = rows.update(counts, "row").join(described, "row", maintain_order="left")
        return rows.join(abbreviations, "row", "left", maintain_order="left")

    def _predict_parents(
        self, terms: pl.DataFrame, models: ModelCache, name: str | None
    ) -> list[pl.DataFrame]:
        """Return the `head`, `parent` and `priority` of a link model's parents, if there is a link model."""
        if name is None and not any("links" in card.capabilities for card in models.registry.list_cards()):
            return []
        from kgbf2.inference.prediction import PredictionRequest, predict_links
        from kgbf2.inference.predictor import Predictor
        from kgbf2.models.metadata import to_metadata_rows

        entities = to_metadata_rows(ENTITIES.from_columns(id=terms["head"], label=terms["phrase"]).collect())
        predictor = Predictor(models.load_model(name, "cpu"), self._graph, entities)
        if (relation := self._taxonomy.default_relation) not in predictor.lookup.relation_names:
            return []
        request = PredictionRequest(relation=relation, top=PARENT_COUNT)
        links = predict_links(predictor, request, heads=terms["head"]).rows
        probability = pl.col("probability").fill_null(0.1 / pl.col("rank"))
        priority = probability + (probability >= _MIN_MODEL_PROBABILITY) * 10
        links = links.filter(pl.col("tail").is_in(self._names.rows["entity"].implode()))
        return [links.select("head", parent="tail", priority=priority)]


def _save_proposals(rows: pl.DataFrame, proposal_store: ProposalStore, graph: Graph) -> None:
    """Replace the undecided proposals with those of `rows` that have a link to review."""
    previous = proposal_store.load_proposals()
    decided_ids = set(graph.verdicts["head"])
    decided_phrases = [
        phrase for id, phrase in index_phrases(previous["phrase"]).items() if id in decided_ids
    ]
    linked = rows.drop_nulls(["relation", "tail"]).select(PROPOSALS.names())
    if unlinked_count := len(rows) - len(linked):
        log.warning(
            "%s phrases have no proposed parent, and are not in the queue. Add them with: kgbf2 add-term",
            f"{unlinked_count:,}",
        )
    decided = previous.filter(pl.col("phrase").is_in(pl.Series(decided_phrases, dtype=pl.String).implode()))
    proposal_store.save_proposals(pl.concat([decided, linked]))
