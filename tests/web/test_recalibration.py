"""Verdicts refit the probabilities and reorder the pending queue."""

import random

import numpy as np
import pytest
from playwright.sync_api import expect

from kgbf2.curation.decisions.records import Verdict
from kgbf2.curation.review.results import Filter, SelectedLink
from kgbf2.inference.recalibration import MIN_VERDICTS
from web.support import get_decisions, store_predictions

NEAR = [(f"T:{number}", "near", f"T:{number + 1}") for number in range(10, 20)]
MOVES = [(f"T:{number}", "is_a", "T:1") for number in range(10, 20)]


@pytest.fixture
def star(project, write_file):
    """Terms below one root. Each of `NEAR` is predicted with a higher probability than each of `MOVES`."""
    stanzas = "".join(f"\n[Term]\nid: T:{number}\nname: T:{number}\nis_a: T:0\n" for number in range(1, 300))
    root = "\n[Term]\nid: T:0\nname: root\nrelationship: near T:1\n"
    project.ingest(write_file("star.obo", f"format-version: 1.4\n{root}{stanzas}"))
    store_predictions(project, [(*link, 0.9 - 0.005 * index) for index, link in enumerate(NEAR + MOVES)])
    return project


def get_probabilities(session, *arguments, **options):
    candidates = session.queue(*arguments, **{"limit": 1000} | options).candidates
    return {(row.head.id, row.relation, row.tail.id): row.probability for row in candidates}


def test_rejections_demote_their_relation_and_undo_restores_the_order(star):
    with star.review(curator="first") as session:
        initial = get_probabilities(session)
        for link in NEAR[:MIN_VERDICTS]:
            assert get_probabilities(session).items() <= initial.items()
            session.decide(link, "reject")
        refitted = get_probabilities(session)
        assert list(refitted) == MOVES + NEAR[MIN_VERDICTS:]
        assert 0.1 < refitted[NEAR[-1]] < 0.6 < refitted[MOVES[0]] < initial[MOVES[0]]
        with star.review(curator="second") as other_session:
            assert get_probabilities(other_session) == refitted
        session.undo()
        assert list(get_probabilities(session).items()) == list(initial.items())[MIN_VERDICTS - 1 :]


def test_reordering_neither_repeats_a_skipped_row_nor_misses_a_promoted_one(star):
    with star.review(curator="first") as session:
        shown, link = [], NEAR[0]
        while link:
            shown.append(link)
            if len(shown) % 4:
                session.decide(link, "reject" if link in NEAR else "accept")
            link = next(iter(get_probabilities(session, Filter(), link, after=True, limit=1)), None)
        assert sorted(shown) == sorted(NEAR + MOVES) and shown != NEAR + MOVES
        assert set(get_probabilities(session)) == set(shown[3::4])


def test_fifty_verdicts_calibrate_an_overconfident_model(star):
    rng = random.Random(0)
    links = [(f"T:{number}", "near", f"T:{number + 1}") for number in range(2, 252)]
    logits = dict(zip(links, np.linspace(3, 0, len(links)), strict=True))
    store_predictions(star, [(*link, 1 / (1 + np.exp(-logit))) for link, logit in logits.items()])
    truth = {link: 1 / (1 + np.exp(3 - logit)) for link, logit in logits.items()}
    star.record(Verdict(*link, "accept" if rng.random() < truth[link] else "reject") for link in links[:50])
    with star.review() as session:
        errors = [probability - truth[link] for link, probability in get_probabilities(session).items()]
    assert len(errors) == 200 and np.abs(errors).mean() < 0.1


def test_confident_errors_do_not_inflate_the_later_rows(star):
    links = [(f"T:{number}", "near", f"T:{number + 1}") for number in range(2, 102)]
    probabilities = [0.99] * 8 + [0.7] * 32 + [0.1] * 60
    store_predictions(star, [(*link, value) for link, value in zip(links, probabilities, strict=True)])
    # The model expects 30.3 of these 40 rows to be accepted.
    star.record(Verdict(*link, "reject" if index < 10 else "accept") for index, link in enumerate(links[:40]))
    with star.review() as session:
        assert list(get_probabilities(session).values()) == pytest.approx([0.1] * 60, abs=0.02)


def test_bulk_accept_moves_only_the_links_selected_as_moves(star):
    with star.review() as session:
        candidates = session.queue().candidates
        assert [[term.label for term in row.replaces] for row in candidates] == [[]] * 10 + [["root"]] * 10
        session.accept_all([SelectedLink(MOVES[0], move=True), SelectedLink(MOVES[1])])
    assert star.changes().removed["head"].to_list() == [MOVES[0][0]]


def test_page_follows_the_new_order_and_decides_moves(star, open_review_page):
    review_page = open_review_page(star)
    page = review_page.page
    for key, link in zip("srrrrr", NEAR, strict=False):
        review_page.press_key(key, link)
    review_page.wait_for_candidate(MOVES[0])
    expect(page.locator(".note.move")).to_contain_text("removes the link to root")
    expect(page.locator(".evidence")).to_contain_text("The head already hasis_a root")
    expect(page.locator(".sidebar-list li")).to_have_count(20)
    review_page.press_key("a", MOVES[0])
    review_page.expect_status("Moved to T:10 is_a T:1")
    review_page.wait_for_candidate(MOVES[1])
    page.get_by_label("Keep it too").check()
    review_page.press_key("a", MOVES[1])
    review_page.press_key("b", MOVES[2])
    expect(page.get_by_role("dialog")).to_contain_text("replaces root")
    removed = [link for link, status in get_decisions(star).items() if status == "removed"]
    assert removed == [("T:10", "is_a", "root")]
