"""The review queue: candidates in review order, each with its current status."""

from functools import lru_cache
from typing import get_args

import numpy as np
import polars as pl
from msgspec.structs import replace
from numpy.typing import NDArray

from kgbf2.curation.decisions.session import DecisionSession
from kgbf2.curation.review.results import (
    Filter,
    ProbabilityBin,
    QueuePage,
    ReviewCandidate,
    ReviewStatus,
    Triple,
)
from kgbf2.curation.review.terms import TermIndex, is_incident_to
from kgbf2.graph.schema import TRIPLE, TRIPLE_KEY
from kgbf2.graph.vocabulary import BoolArray, FloatArray, IndexArray
from kgbf2.inference.recalibration import Recalibration, mark_moves

_STATUSES: tuple[ReviewStatus, ...] = get_args(ReviewStatus)
_BIN_COUNT = 10
_SCHEMA = pl.Schema(
    dict.fromkeys((*TRIPLE, "model", "reason", "suggestion"), pl.String)
    | dict.fromkeys(("score", "probability"), pl.Float64)
)


class ReviewQueue:
    """Pages through `rows`, which are predictions or audit findings in review order.

    A decision updates a few elements of one status array, so latency does not grow with the decision count.
    """

    def __init__(self, rows: pl.DataFrame, decision_session: DecisionSession, terms: TermIndex) -> None:
        rows = rows.match_to_schema(_SCHEMA, missing_columns="insert", extra_columns="ignore")
        self._rows = rows.with_row_index().rechunk()
        self._decision_session = decision_session
        self._terms = terms
        self._version = decision_session.version
        self._status_codes = _encode_statuses(decision_session.add_status(rows)["status"])
        self._is_stale = np.zeros(len(rows), bool)
        self._link_keys = rows.select(TRIPLE_KEY).to_series()
        self._probabilities: FloatArray = rows["probability"].to_numpy()  # NaN stands for null.
        self._order: IndexArray = np.arange(len(rows))
        self._positions: IndexArray = np.arange(len(rows))
        """`_order` lists the row indices by ascending `_positions`, which is the sort key of each row."""
        self._ordering = 0
        self._get_mask = lru_cache(maxsize=8)(self._compute_mask)
        self._get_matches = lru_cache(maxsize=8)(self._compute_matches)
        self.models: list[str] = rows["model"].drop_nulls().unique().sort().to_list()
        self.relations: list[str] = rows["relation"].unique().sort().to_list()

    def restrict_pending(self, links: pl.DataFrame) -> None:
        """Exclude the pending candidates that are not in `links` from later pages."""
        self._is_stale[:] = True
        self._is_stale[self._rows.join(links, TRIPLE, "semi")["index"].to_numpy()] = False

    def reopen_links(self, links: pl.DataFrame) -> None:
        """Make the candidates in `links` pending until their next verdict."""
        indices = self._rows.join(links, TRIPLE, "semi")["index"].to_numpy()
        self._status_codes[indices] = _STATUSES.index("pending")

    def select_decided_rows(self) -> pl.DataFrame:
        """Return the rows whose candidates are not pending."""
        self._apply_new_decisions()
        return self._rows.filter(self._status_codes != _STATUSES.index("pending")).drop("index")

    def get_page(self, filter: Filter, start: Triple | None, *, after: bool, limit: int) -> QueuePage:
        """Return up to `limit` candidates that match `filter`, from the link `start` or `after` it.

        If `start` is None or not in the queue, the page begins at the first candidate.
        """
        self._apply_new_decisions()
        status, filter = filter.status, replace(filter, status=None)
        start_position = None if start is None else self._find_position(start, filter)
        self._update_order(filter, start_position)
        matches = self._get_matches(filter)
        is_hidden = self._is_stale & (self._status_codes == _STATUSES.index("pending"))
        matches = matches[~is_hidden[matches]]
        status_codes = self._status_codes[matches]
        selected = matches if status is None else matches[status_codes == _STATUSES.index(status)]

        offset = 0
        if start_position is not None:
            offset = int(np.searchsorted(self._positions[selected], start_position + after))
        page_indices = selected[offset : offset + limit]
        # Candidates without a probability go in an extra bin, at index `_BIN_COUNT`.
        bins = (self._probabilities[matches] * _BIN_COUNT).clip(0, _BIN_COUNT - 1)
        counts = np.bincount(
            np.nan_to_num(bins, nan=_BIN_COUNT).astype(np.int64) * len(_STATUSES) + status_codes,
            minlength=(_BIN_COUNT + 1) * len(_STATUSES),
        ).reshape(_BIN_COUNT + 1, -1)  # (bin, status)
        return QueuePage(
            edition=self._decision_session.snapshot_key,
            ordering=self._ordering,
            candidates=self._build_candidates(page_indices) if len(page_indices) else [],
            earlier=offset,
            later=len(selected) - offset - len(page_indices),
            counts=dict(zip(_STATUSES, counts.sum(0).tolist(), strict=True)),
            bands=[
                ProbabilityBin(
                    least=index / _BIN_COUNT,
                    most=(index + 1) / _BIN_COUNT,
                    accepted=accepted,
                    rejected=rejected,
                )
                for index, (_, accepted, rejected, *_) in enumerate(counts[:_BIN_COUNT].tolist())
            ],
        )

    def _update_order(self, filter: Filter, start_position: int | None) -> None:
        """Reorder the rows for a page of `filter` from `start_position`. This class has a fixed order."""

    def _compute_mask(self, filter: Filter) -> BoolArray:
        """Return whether each row has the relation, model and terms of `filter`."""
        predicates = [pl.lit(True)]
        if filter.relation is not None:
            predicates.append(pl.col("relation") == filter.relation)
        if filter.model is not None:
            predicates.append(pl.col("model") == filter.model)
        if filter.branch is not None:
            predicates.append(is_incident_to(self._terms.get_branch_ids(filter.branch)))
        if filter.term is not None:
            predicates.append(is_incident_to([filter.term]))
        mask = np.zeros(len(self._rows), bool)
        mask[self._rows.filter(predicates)["index"].to_numpy()] = True
        return mask

    def _compute_matches(self, filter: Filter) -> IndexArray:
        """Return the indices of the rows that match `filter`, ignoring its `status`, in queue order."""
        mask = self._get_mask(filter)
        if filter.least:
            mask = mask & (self._probabilities >= filter.least)
        if filter.most is not None:
            mask = mask & (self._probabilities <= filter.most)
        indices = self._order[mask[self._order]]
        # A link that several models predict is reviewed once, at its first position.
        matches: IndexArray = indices[self._link_keys.gather(indices).is_first_distinct().to_numpy()]
        return matches

    def _find_position(self, link: Triple, filter: Filter) -> int | None:
        """Return the position of `link`, even if its probability has left the range of `filter`."""
        indices = self._rows.filter(head=link[0]).filter(relation=link[1], tail=link[2])["index"].to_list()
        indices = [index for index in indices if self._get_mask(filter)[index]]
        matching_indices = [index for index in indices if index in self._get_matches(filter)]
        return min((int(self._positions[index]) for index in matching_indices or indices), default=None)

    def _build_candidates(self, indices: IndexArray) -> list[ReviewCandidate]:
        rows = self._rows.select(_SCHEMA.names())[indices].with_columns(
            position=self._positions[indices],
            probability=pl.Series(self._probabilities[indices], nan_to_null=True),
        )
        expanded_rows = self._terms.expand_ids(rows, "head", "tail", "suggestion")
        return [
            ReviewCandidate(**row, status=_STATUSES[code])
            for row, code in zip(expanded_rows, self._status_codes[indices], strict=True)
        ]

    def _apply_new_decisions(self) -> None:
        if (version := self._decision_session.version) != self._version:
            changed_links = self._decision_session.get_changed_links(self._version)
            same_head_rows = self._rows.filter(pl.col("head").is_in(changed_links["head"].implode()))
            matches = same_head_rows.join(changed_links, TRIPLE)
            self._status_codes[matches["index"].to_numpy()] = _encode_statuses(matches["status"])
            self._version = version


class PredictionQueue(ReviewQueue):
    """The stored predictions by descending probability, which each verdict refits, and then the proposals."""

    def __init__(self, decision_session: DecisionSession, terms: TermIndex) -> None:
        proposals = decision_session.proposals.select(*TRIPLE, "score", "model")
        rows = pl.concat([decision_session.predictions, proposals], how="diagonal").sort(
            ["probability", "score", "model", "head", "tail"],
            descending=[True, True, False, False, False],
            nulls_last=True,
        )
        super().__init__(rows, decision_session, terms)
        self._fitted_version: int | None = None
        self._is_sorted = True

    def _update_order(self, filter: Filter, start_position: int | None) -> None:
        """Sort the rows by their refitted probabilities.

        The matches of `filter` up to `start_position` keep their positions, and all other rows follow them.
        A curator thus never sees a skipped row again, and never misses a row whose probability has risen.
        """
        probabilities = self._probabilities
        if self._fitted_version != self._version:
            probabilities, self._fitted_version = self._refit_probabilities(), self._version
        is_unchanged = np.array_equal(probabilities, self._probabilities, equal_nan=True)
        if is_unchanged and (self._is_sorted or start_position is not None):
            return
        last_position = -1 if start_position is None else start_position
        passed = self._get_matches(filter)
        passed = passed[self._positions[passed] <= last_position]
        others = np.argsort(-probabilities, kind="stable")
        others = others[~np.isin(others, passed, kind="table")]
        self._positions[others] = last_position + 1 + np.arange(len(others))
        self._order, self._probabilities = np.concatenate([passed, others]), probabilities
        self._is_sorted, self._ordering = start_position is None, self._ordering + 1
        self._get_matches.cache_clear()

    def _refit_probabilities(self) -> FloatArray:
        session = self._decision_session
        recalibration = Recalibration.fit(
            session.graph.resolution, lambda: self._rows, lambda: session.get_hierarchy(with_decisions=False)
        )
        if recalibration is None:
            return self._rows["probability"].to_numpy()
        if "is_move" not in self._rows:
            self._rows = self._rows.with_columns(is_move=mark_moves(recalibration.hierarchy, self._rows))
        return recalibration.compute_probabilities(self._rows).to_numpy()

    def _build_candidates(self, indices: IndexArray) -> list[ReviewCandidate]:
        parents = self._decision_session.get_hierarchy().list_replaced_parents(self._rows[indices])
        summaries = self._terms.get_summaries(parents.explode())
        return [
            replace(candidate, replaces=[summaries[id] for id in ids])
            for candidate, ids in zip(super()._build_candidates(indices), parents.to_list(), strict=True)
        ]


def _encode_statuses(statuses: pl.Series) -> NDArray[np.uint8]:
    """Return the index of each status in `_STATUSES`, with `removed` encoded as `rejected`."""
    return statuses.replace("removed", "rejected").cast(pl.Enum(_STATUSES)).to_physical().to_numpy().copy()
