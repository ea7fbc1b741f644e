"""The evidence that the review page shows for a proposal of `discover`."""

import polars as pl

from kgbf2.curation.decisions.session import DecisionSession
from kgbf2.curation.review.results import ExampleSentence, ProposalDetails
from kgbf2.curation.review.terms import TermIndex
from kgbf2.ingestion.corpora import read_sentences
from kgbf2.stores.local import Workspace


def describe_proposal(
    decision_session: DecisionSession, terms: TermIndex, workspace: Workspace, head: str
) -> ProposalDetails | None:
    """Return the details of the proposal whose phrase has the id `head`, or None if there is none."""
    if (phrase := decision_session.proposed_phrases.get(head)) is None:
        return None
    rows = decision_session.proposals.filter(pl.col("phrase") == phrase).head(1)
    spans = rows.select("examples").explode("examples").unnest("examples")
    sentences = read_sentences(workspace, decision_session.proposal_store.corpus_directories, spans)
    sentences = spans.join(sentences, spans.columns, maintain_order="left")
    parent_ids = decision_session.graph.resolve_current_ids(rows["parents"][0]).drop_nulls()
    summaries = terms.get_summaries(parent_ids)
    return ProposalDetails(
        phrase=phrase,
        abbreviation=rows["abbreviation"].item(),
        mentions=rows["mentions"].item(),
        parents=[summaries[id] for id in parent_ids],
        sentences=[ExampleSentence(**row) for row in sentences.select("document", "sentence").to_dicts()],
    )
