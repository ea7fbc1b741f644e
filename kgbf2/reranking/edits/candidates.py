"""Candidate lists for an ontology, with the features from which the edit reranker scores them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from kgbf2.errors import ModelError
from kgbf2.graph.vocabulary import MISSING_INDEX, BoolArray, IndexArray
from kgbf2.reranking.candidates import PATH_CANDIDATE_COUNT, CandidateFeatures, CandidateGenerator
from kgbf2.reranking.edits.context_features import CONTEXT_FEATURES, ScoredLinks, compute_context_features
from kgbf2.reranking.edits.ensemble import Ensemble
from kgbf2.reranking.edits.pair_features import PairFeatures, TextIndex
from kgbf2.reranking.features.protocol import Array
from kgbf2.utils.caching import cached_property
from kgbf2.utils.jit import njit

STATE_FEATURE = "query.anchor_state"
LINEAR_FEATURES = (*CONTEXT_FEATURES, "model.log_probability")
"""The features that follow the classifier's inputs. They are 0 unless the anchor is a new term."""
NEW, UNANSWERED, ANSWERED = ANCHOR_STATES = range(3)
"""An anchor has no link at all, has links but none of the queried relation, or has an answer already."""
_MIN_LOG_PROBABILITY = -12
_PROPOSAL_COUNT = 45
_LIST_SIZE = PATH_CANDIDATE_COUNT + _PROPOSAL_COUNT
_MARGIN_SUFFIXES = (
    "label.shared_weight",
    "label.tail_coverage",
    "label.tail_coverage_by_head_context",
    "label.tail_coverage_of_best_name_by_head_text",
    "mention.tail_ends_early_phrase_of_head_definition",
    "mention.tail_is_longest_in_head_definition",
    "usage.mean_label_word_rate",
    "usage.link_rate_of_surrounding_words",
    "paths.log_confidence_sum",
    "_cosine",
    "_head_to_tail_heads",
    "_nearest_tail_head",
    "_tail_to_present_answers",
)
"""A feature whose name ends in one of these is also compared with the other candidates of its list."""
_EXCLUSION_FEATURES = (
    "structure.link_is_implied",
    "structure.tail_is_ancestor",
    "structure.tail_is_descendant",
)


@dataclass(frozen=True)
class ClassifierInputs:
    """The features of the candidates of a batch of queries, with one row for each candidate."""

    names: list[str]
    values: Array
    """[candidate, feature]"""
    candidates: IndexArray
    rows: IndexArray
    columns: IndexArray
    """[candidate]: the entity, the index of its query, and its column in that query's list."""


@dataclass(frozen=True)
class EditCandidateGenerator(CandidateGenerator):
    """Lists the proposals of paths, text and hierarchy, followed by the model's top answers.

    The features are the classifier's inputs and then `LINEAR_FEATURES`. The former do not depend on the
    embedding model, so the edited copies of a graph need no model of their own.
    """

    text_index: TextIndex
    ensemble: Ensemble | None = None
    """The classifier, whose scores give the `CONTEXT_FEATURES`. `compute_inputs` does not need it."""
    model_candidate_count: ClassVar[int] = 30

    @cached_property
    def pair_features(self) -> PairFeatures:
        return PairFeatures(self.feature_set.context, self.text_index)

    def list_input_names(self, relation: int) -> list[str]:
        """Return the names of the classifier's inputs, by a query of `relation`. Any gives the same."""
        return self.compute_inputs(np.zeros(1, np.int64), relation).names

    def get_anchor_states(self, anchors: IndexArray, relation: int) -> IndexArray:
        """Return the member of `ANCHOR_STATES` for each of `anchors`."""
        has_answer = self.feature_set.profiles.count_answers(relation)[anchors] > 0
        return np.select([has_answer, self.pair_features.is_linked[anchors]], [ANSWERED, UNANSWERED], NEW)

    def complete_candidates(
        self, anchors: Tensor, relation: int, top_answers: Tensor, extra_candidates: Tensor | None
    ) -> CandidateFeatures:
        anchor_array = anchors.cpu().numpy()
        parts = [self._list_candidates(anchor_array, relation), top_answers.cpu().numpy().copy()]
        parts[1][(parts[1][:, :, None] == parts[0][:, None]).any(2)] = MISSING_INDEX
        if extra_candidates is not None:
            parts.append(extra_candidates.cpu().numpy())
        candidates = np.concatenate(parts, 1)
        inputs = self.compute_inputs(anchor_array, relation, candidates)
        input_count = len(inputs.names)
        if self.ensemble and input_count != self.ensemble.input_count:
            raise ModelError(
                f"The model was trained with {self.ensemble.input_count} reranker features, but "
                f"{input_count} are computed. Train the model again."
            )
        features = np.zeros((*candidates.shape, input_count + len(LINEAR_FEATURES)), np.float32)
        features[inputs.rows, inputs.columns, :input_count] = inputs.values
        is_new, vocabulary = ~self.pair_features.is_linked[anchor_array], self.model.catalogue.vocabulary
        if is_new.any() and vocabulary.is_hierarchical[relation % len(vocabulary.relations)]:
            selected = np.flatnonzero(is_new[inputs.rows])
            features[inputs.rows[selected], inputs.columns[selected], input_count:-1] = self._compute_context(
                anchor_array, relation, inputs, selected
            )
            rows = self._base_ranker.to_tensor(np.flatnonzero(is_new))
            features[is_new, :, -1] = self._compute_log_probabilities(
                anchors[rows], relation, top_answers[rows], candidates[is_new]
            )
        arrays = candidates.clip(0), candidates >= 0, features
        return CandidateFeatures(*(torch.from_numpy(array).to(anchors.device) for array in arrays))

    def compute_inputs(
        self, anchors: IndexArray, relation: int, lists: IndexArray | None = None
    ) -> ClassifierInputs:
        """Fill in the path proposals of `lists` [anchor, column], and describe their cells that are not −1.

        The default lists have no candidates from the embedding model.
        """
        lists = self._list_candidates(anchors, relation) if lists is None else lists
        provider_features = self.feature_set.compute_features(
            anchors, relation, lists, PATH_CANDIDATE_COUNT, _LIST_SIZE
        )
        vocabulary = self.model.catalogue.vocabulary
        forward_relation = relation % len(vocabulary.relations)
        is_inverse = relation != forward_relation and not vocabulary.get_relation_flags("symmetric")[relation]
        rows, list_columns = np.nonzero(lists >= 0)
        if not is_inverse:  # The pair features are fastest if equal tails are adjacent.
            order = np.argsort(lists[rows, list_columns], kind="stable")
            rows, list_columns = rows[order], list_columns[order]
        candidates = lists[rows, list_columns]
        heads, tails = (candidates, anchors[rows]) if is_inverse else (anchors[rows], candidates)

        names = (
            f"{group}.{name}" for group, names in self.feature_set.feature_names.items() for name in names
        )
        columns = dict(zip(names, provider_features[rows, list_columns].T, strict=True))
        columns |= self.pair_features.compute_features(heads, forward_relation, tails)
        is_competitor = (list_columns < _LIST_SIZE) & (
            sum(columns[name] for name in _EXCLUSION_FEATURES) == 0
        )
        for name in [name for name in columns if name.endswith(_MARGIN_SUFFIXES)]:
            values = np.array(columns[name], np.float32)
            columns[f"list.margin_of_{name}"] = _compute_margins(values, rows, is_competitor, len(anchors))
        columns |= {
            STATE_FEATURE: self.get_anchor_states(anchors, relation)[rows],
            "query.is_inverse": np.full(len(rows), is_inverse),
            "query.is_hierarchical": np.full(len(rows), vocabulary.is_hierarchical[forward_relation]),
        }
        values = torch.from_numpy(np.stack(list(columns.values()), dtype=np.float32)).T.contiguous().numpy()
        return ClassifierInputs(list(columns), values, candidates, rows, list_columns)

    def _compute_context(
        self, anchors: IndexArray, relation: int, inputs: ClassifierInputs, selected: IndexArray
    ) -> Array:
        """Return the `CONTEXT_FEATURES` of the rows `selected` of `inputs`, for a hierarchy `relation`."""

        def score_links(anchors: IndexArray, inputs: ClassifierInputs, indices: Array) -> ScoredLinks:
            assert self.ensemble is not None
            logits = self.ensemble.compute_logits(inputs.values[indices])
            return ScoredLinks(anchors[inputs.rows[indices]], inputs.candidates[indices], logits)

        context = score_links(anchors, inputs, selected[inputs.columns[selected] < _LIST_SIZE])
        pair_anchors, parent_context = anchors[inputs.rows[selected]], None
        if (forward_relation := relation - len(self.model.catalogue.vocabulary.relations)) >= 0:
            parent_inputs = self.compute_inputs(new_terms := np.unique(pair_anchors), forward_relation)
            parent_context = score_links(new_terms, parent_inputs, np.arange(len(parent_inputs.rows)))
        return compute_context_features(
            self.pair_features.hierarchy, pair_anchors, inputs.candidates[selected], context, parent_context
        )

    def _compute_log_probabilities(
        self, anchors: Tensor, relation: int, top_answers: Tensor, candidates: IndexArray
    ) -> Array:
        """Return the model's scores of `candidates` [anchor, column], normalized over its `top_answers`."""
        answers = torch.cat([top_answers, self._base_ranker.to_tensor(candidates)], 1)
        scores = self.model.signals(anchors, relation, answers.clamp(min=0))[..., 0].masked_fill(
            answers < 0, -1e4
        )
        top_scores, scores = scores.tensor_split([top_answers.shape[1]], 1)
        return (scores - top_scores.logsumexp(1, keepdim=True)).clamp(_MIN_LOG_PROBABILITY, 0).cpu().numpy()

    def _list_candidates(self, anchors: IndexArray, relation: int) -> IndexArray:
        """Return [anchor, column]: empty columns for the path proposals, then the other new proposals."""
        rows, candidates = self.pair_features.propose_candidates(anchors, relation)
        queries = self._base_ranker.to_tensor(anchors)
        known_rows, answers = self.known_answers.find_answers(queries, torch.full_like(queries, relation))
        excluded_keys = np.append(
            (np.arange(len(anchors)) << 32) + anchors, ((known_rows << 32) + answers).cpu()
        )
        first_indices = np.unique(np.append(excluded_keys, (rows << 32) + candidates), return_index=True)[1]
        selected = np.sort(first_indices[first_indices >= len(excluded_keys)]) - len(excluded_keys)
        selected = selected[np.argsort(rows[selected], kind="stable")]
        rows, candidates = rows[selected], candidates[selected]
        columns = PATH_CANDIDATE_COUNT + np.arange(len(rows)) - np.searchsorted(rows, rows)
        lists, fits = np.full((len(anchors), _LIST_SIZE), MISSING_INDEX), columns < _LIST_SIZE
        lists[rows[fits], columns[fits]] = candidates[fits]
        return lists


@njit(cache=True, nogil=True)
def _compute_margins(values: Array, rows: IndexArray, is_competitor: BoolArray, row_count: int) -> Array:
    """Return `values` minus the largest other value of a competitor in the same row, if any, else 0."""
    largest = np.full((row_count, 2), -np.inf, np.float32)
    for index, row in enumerate(rows):
        if is_competitor[index]:
            largest[row, 1] = max(largest[row, 1], min(largest[row, 0], values[index]))
            largest[row, 0] = max(largest[row, 0], values[index])
    margins = np.zeros_like(values)
    for index, row in enumerate(rows):
        other = largest[row, int(abs(values[index] - largest[row, 0]) < 1e-5)]
        if other > -np.inf:
            margins[index] = values[index] - other
    return margins
