from playwright.sync_api import expect

from alignment.support import write_ontology
from web.support import get_decisions, store_predictions


def test_mapping_shows_both_neighborhoods_and_one_key_changes_its_predicate(
    project, open_review_page, tmp_path
):
    project.ingest(
        write_ontology(tmp_path, "A", "organ\n kidney\n  pelvic kidney"),
        write_ontology(tmp_path, "B", "Organs\n Ren\n  Left Ren"),
    )
    store_predictions(project, [("kidney", "skos:exactMatch", "Ren", 0.8)], model="align-composite")
    review_page = open_review_page(project)
    review_page.wait_for_candidate(("kidney", "skos:exactMatch", "Ren"))
    expect(review_page.page.locator(".neighborhoods .head li a")).to_have_text(["organ", "pelvic kidney"])
    expect(review_page.page.locator(".neighborhoods .tail li a")).to_have_text(["Organs", "Left Ren"])
    expect(review_page.page.locator(".neighborhoods .shared a")).to_have_text(["organ", "Organs"])
    review_page.page.keyboard.press("p")
    review_page.press_key("a", ("kidney", "skos:broadMatch", "Ren"))
    review_page.expect_text("All reviewed")
    assert get_decisions(project) == {
        ("kidney", "skos:exactMatch", "Ren"): "rejected",
        ("kidney", "skos:broadMatch", "Ren"): "accepted",
    }
