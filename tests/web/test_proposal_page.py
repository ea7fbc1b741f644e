from playwright.sync_api import expect

NOTES = """\
The bass clarinet (BC) sounds below the clarinet. A band has two bass clarinets <3, an oboe and a bassoon.

The baroque violin has gut strings. A baroque violin is lighter than the viola, the cello or the guitar.
"""


def test_proposals_are_accepted_with_another_parent_or_as_a_synonym(
    instruments, open_review_page, write_file
):
    instruments.ingest(write_file("notes.txt", NOTES), format="text")
    instruments.discover(write=True, min_words=2)
    review_page = open_review_page(instruments, "queue?model=discover")
    review_page.wait_for_candidate(("bass clarinet", "is_a", "clarinet"))
    sentences = review_page.page.get_by_role("region", name="In the text")
    expect(sentences).to_contain_text("two bass clarinets <3")
    expect(sentences.locator("strong").first).to_have_text("bass clarinet")
    review_page.click_button("is_a woodwind instrument")
    review_page.wait_for_candidate(("baroque violin", "is_a", "violin"))
    review_page.click_button("exact_synonym_of violin")
    review_page.expect_status("baroque violin")
    changes = instruments.changes()
    assert (changes.terms["label"].item(), changes.synonyms["text"].item()) == (
        "bass clarinet",
        "baroque violin",
    )
