"""The search for exact matches between the terms of an `AlignmentTask`."""

import numpy as np
import polars as pl

from kgbf2.alignment import scoring
from kgbf2.alignment.anchors import add_anchor_probabilities, get_partners, select_anchors
from kgbf2.alignment.candidates import PAIR, find_equal_names, find_similar_encodings, find_similar_names
from kgbf2.alignment.features import add_name_features, add_pattern_features, count_patterns
from kgbf2.alignment.identifiers import find_referenced_senses, find_shared_identifiers, list_identifiers
from kgbf2.alignment.names import NameIndex, add_background_names, build_name_rows, find_background_senses
from kgbf2.alignment.similarity import NameMatcher
from kgbf2.alignment.structure import StructureFeatures
from kgbf2.alignment.substitutions import Substitutions, find_implied_words, find_word_variants
from kgbf2.alignment.vocabularies import SOURCE, TARGET, AlignmentTask
from kgbf2.curation.patches.justifications import COMPOSITE_MATCHING, LEXICAL_MATCHING, MAPPING_CHAINING
from kgbf2.graph.schema import SAME_AS
from kgbf2.graph.vocabulary import BoolArray
from kgbf2.models.metadata import to_metadata_rows
from kgbf2.models.text_features import SentenceEncoder
from kgbf2.reranking.edits.links import Hierarchy
from kgbf2.reranking.edits.sparse import dot_dense_rows
from kgbf2.reranking.features.protocol import Array

MIN_PROBABILITY = 0.5
_CANDIDATE_COUNT = 8
_MIN_SIMILARITY = 0.2
_OVERLAP_RANGE = (0.002, 0.3)
_SECOND_MATCH_PENALTY = -2.0
"""If a term may have several matches, this is added to the logit for each term that is an anchor's."""


class TermMatcher:
    """Finds the anchors of `task`, learns from them, and scores the other candidates.

    Each term gets at least `min_candidate_count` candidates, if that many have a similar name.
    """

    def __init__(
        self,
        task: AlignmentTask,
        *,
        one_to_one: bool = True,
        encoder: SentenceEncoder | None = None,
        min_candidate_count: int = 0,
    ) -> None:
        self.task, self._one_to_one = task, one_to_one
        self._candidate_count = max(_CANDIDATE_COUNT, min_candidate_count)
        self._identifiers, name_rows = list_identifiers(task), build_name_rows(task.terms)
        senses = pl.concat([find_background_senses(name_rows), find_referenced_senses(self._identifiers)])
        self._senses = senses.group_by("term", "sense").max()
        self.names = NameIndex(add_background_names(name_rows, self._senses, task.sides), task.term_count)
        self.hierarchy = Hierarchy(task.get_links("is_a", "part_of"), task.term_count)
        variants = [
            find_word_variants(self.names.texts.words),
            find_implied_words(self.names, self.hierarchy),
        ]
        self._variants = pl.concat(variants).group_by("first", "second").max()
        self._encodings = self._encode_labels(encoder) if encoder else None

        known, is_exact = task.known_mappings, pl.col("relation") == SAME_AS
        self.seeds = known.filter(is_exact, "is_true").select(PAIR).unique().sort(PAIR)
        self._excluded = known.filter(is_exact | pl.col("is_true")).select(PAIR)
        """The pairs that are known to be exact matches, or known not to be."""
        self._equal_names = find_equal_names(self.names.rows)
        anchors = select_anchors(
            self._equal_names.join(self._excluded, PAIR, "anti"), self.seeds, one_to_one=one_to_one
        )
        matches = pl.concat([self.seeds, anchors.select(PAIR)])
        smaller_size = min(np.bincount(task.sides)[[SOURCE, TARGET]])
        overlap = (len(matches) - 0.5) / smaller_size
        self._scored_anchors = add_anchor_probabilities(
            anchors, self._build_structure(matches), self.hierarchy, overlap
        )
        confident = self._scored_anchors.filter(pl.col("probability") >= MIN_PROBABILITY)
        self.anchors = pl.concat([self.seeds, confident.select(PAIR)])
        """The seeds, and the anchors that are unlikely to be homonyms."""
        overlap = np.clip(len(self.anchors) / smaller_size, *_OVERLAP_RANGE)
        self._log_overlap = float(np.log(overlap / _OVERLAP_RANGE[1]))

    def score_candidates(self) -> pl.DataFrame:
        """Return the candidates with features, the `probability` of an exact match and a `justification`."""
        is_visible = np.ones(len(self.names.terms), bool)
        pairs, unnamed = self._find_candidates(is_visible)
        counts = count_patterns(pairs, get_partners(self.anchors, self.task.term_count))
        pairs = self._add_logits(add_pattern_features(pairs, counts), self.anchors)
        # The first matches that are not anchors are evidence for their relatives.
        likely = self._add_probabilities(pairs).filter(pl.col("probability") > MIN_PROBABILITY).select(PAIR)
        matches = pl.concat([self.anchors, likely]).unique()
        pairs = self._add_logits(pairs, matches)

        def describe_pairs(rows: pl.DataFrame, anchors: pl.DataFrame, is_visible: BoolArray) -> pl.DataFrame:
            rows = self._build_name_matcher(anchors, is_visible)[1].compare_terms(rows)
            return self._add_logits(
                add_pattern_features(add_name_features(rows, self.names), counts), matches
            )

        correction = scoring.TreeCorrection(self.names, self.hierarchy)
        correction.fit(pairs, self.anchors, describe_pairs)
        corrections = scoring.TREE_WEIGHT * correction.compute_corrections(pairs)
        pairs, logit = pairs.with_columns(lexical_logit=pairs["logit"] + corrections), pl.col("lexical_logit")
        if self._encodings is not None:
            sources, targets = (pairs[end].to_numpy() for end in PAIR)
            pairs = pairs.with_columns(
                cosine=dot_dense_rows(self._encodings, sources, self._encodings, targets)
            )
            logit_weight, cosine_weight, intercept = scoring.ENCODER_WEIGHTS
            logit = logit_weight * logit + cosine_weight * pl.col("cosine") + intercept
        pairs = pl.concat([pairs.with_columns(logit=logit), unnamed], how="diagonal")
        pairs = self._add_probabilities(pairs.with_columns(pl.col("logit").fill_null(-np.inf)))
        return pairs.with_columns(justification=_build_justification())

    def _find_candidates(self, is_visible: BoolArray) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the candidates with their name features, and those in which a term has no name."""
        task, count = self.task, self._candidate_count
        substitutions, matcher = self._build_name_matcher(self.anchors, is_visible)
        partners = get_partners(self.anchors, len(task.terms))
        references = find_shared_identifiers(self._identifiers, self._senses, task.sides, partners)
        required = [self._equal_names.select(PAIR), references.select(PAIR), self.seeds]
        if self._encodings is not None:
            required.append(find_similar_encodings(self._encodings, task.sides, count // 2))
        similar = find_similar_names(self.names, substitutions, matcher.idf, count)
        pairs = pl.concat(
            [pl.concat(required).with_columns(is_required=True), similar.with_columns(is_required=False)]
        )
        pairs = matcher.compare_terms(pairs.unique(PAIR, keep="first", maintain_order=True).sort(PAIR))
        similarity = pl.col("similarity")
        is_near = pl.any_horizontal(
            similarity.rank("ordinal", descending=True).over(end) <= count for end in PAIR
        )
        pairs = pairs.filter(pl.col("is_required") | (is_near & (similarity >= _MIN_SIMILARITY)))
        for table in (
            self._equal_names,
            references,
            self._scored_anchors.rename({"probability": "anchor_probability"}),
        ):
            pairs = pairs.join(table, PAIR, "left", maintain_order="left")
        is_named = pl.col("source_name") >= 0
        return add_name_features(pairs.filter(is_named), self.names), pairs.remove(is_named)

    def _build_name_matcher(
        self, anchors: pl.DataFrame, is_visible: BoolArray
    ) -> tuple[Substitutions, NameMatcher]:
        concepts = np.arange(len(self.task.terms))
        concepts[anchors["target"].to_numpy()] = anchors["source"].to_numpy()
        substitutions = Substitutions.fit(self.names, self._variants, concepts[self.names.terms], is_visible)
        return substitutions, NameMatcher(self.names, substitutions, self.hierarchy, is_visible)

    def _build_structure(self, matches: pl.DataFrame) -> StructureFeatures:
        return StructureFeatures(self.hierarchy, self.task.get_links("other"), matches)

    def _add_logits(self, pairs: pl.DataFrame, matches: pl.DataFrame) -> pl.DataFrame:
        features = self._build_structure(matches).compute_features(*(pairs[end].to_numpy() for end in PAIR))
        pairs = pairs.with_columns(**features, log_overlap=self._log_overlap)
        return pairs.with_columns(scoring.compute_logits(pairs))

    def _add_probabilities(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Add `probability`, which is 0 for an excluded pair. An anchor leaves little for its competitors."""
        sources, targets = (pairs[end].to_numpy() for end in PAIR)
        # The names and the identifiers are independent chances of a match.
        xref_probabilities = pairs["xref_probability"].fill_null(0).to_numpy()
        odds = (np.exp(pairs["logit"].to_numpy()) + xref_probabilities) / (1 - xref_probabilities)
        vacancies, taken = (
            np.ones(self.task.term_count),
            pl.concat([self._scored_anchors, self.seeds.with_columns(probability=1.0)]),
        )
        for end in PAIR:
            vacancies[taken[end].to_numpy()] = (
                1 - taken["probability"].to_numpy() if self._one_to_one else np.exp(_SECOND_MATCH_PENALTY)
            )
        anchor_probabilities = pairs["anchor_probability"].to_numpy()
        is_anchor = ~np.isnan(anchor_probabilities)
        is_excluded = (
            pairs.select(pl.struct(PAIR).is_in(self._excluded.to_struct().implode())).to_series().to_numpy()
        )
        odds = odds * ~is_anchor * ~is_excluded
        if self._one_to_one:
            # Capped, so that no similarity outweighs an anchor.
            odds = np.where(np.minimum(vacancies[sources], vacancies[targets]) < 0.5, odds.clip(0, 1), odds)
        odds = odds * vacancies[sources] * vacancies[targets]
        probabilities = (
            scoring.compute_match_probabilities(sources, targets, np.log(odds.clip(1e-30)))
            if self._one_to_one
            else odds / (1 + odds)
        )
        anchor_probabilities = 1 - (1 - anchor_probabilities) * (1 - xref_probabilities)
        probabilities = np.where(is_anchor, anchor_probabilities, probabilities) * ~is_excluded
        return pairs.with_columns(probability=probabilities, is_excluded=is_excluded)

    def _encode_labels(self, encoder: SentenceEncoder) -> Array:
        """Return unit vectors [term, dim] for the labels of the source and the target terms."""
        label = pl.coalesce("label", pl.col("id").str.replace(r"^.*[:/#](.)", "$1"))
        terms = self.task.terms[: self.task.term_count]
        labels = terms.select("id", label=label.str.replace_all("_", " ").str.to_lowercase())
        return encoder.encode(to_metadata_rows(labels)).numpy()


def _build_justification() -> pl.Expr:
    """Return the term of the Semantic Mapping Vocabulary for the main evidence of a candidate."""
    is_lent = (pl.col("source_scope") == "background") | (pl.col("target_scope") == "background")
    return (
        pl.when(pl.col("anchor_probability").is_not_null() & ~is_lent)
        .then(pl.lit(LEXICAL_MATCHING))
        .when(is_lent | (pl.col("xref_probability") > MIN_PROBABILITY))
        .then(pl.lit(MAPPING_CHAINING))
        .otherwise(pl.lit(COMPOSITE_MATCHING))
    )
