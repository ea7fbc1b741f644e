"""Browser tests of new terms, asserted links, audit findings and exports."""

from playwright.sync_api import expect

from helpers import get_fact_triples
from web.support import LINKS, get_decisions, store_predictions


def test_new_term_is_placed_and_exported_in_a_patch(open_review_page, instruments):
    review_page = open_review_page(instruments)
    page = review_page.page
    review_page.press_key("a", LINKS[0])
    review_page.press_key("2", LINKS[1])
    expect(page.get_by_label("Label")).to_be_focused()
    page.keyboard.insert_text("tenor drum")
    page.get_by_label("Definition").fill("A drum with no snares.")
    page.get_by_role("button", name="Propose places").click()
    expect(page.get_by_role("checkbox")).to_have_count(10)
    page.get_by_role("checkbox", name="is_a drum INST:0009").check()
    page.get_by_role("button", name="Add the term").click()
    review_page.expect_status("Added new term tenor drum")
    assert get_decisions(instruments, "model")["tenor drum", "is_a", "drum"] == "bf2"

    review_page.open_tab("Changes")
    review_page.expect_text("2 changes left out")
    page.get_by_label("Ids for new terms").fill("INST:0900-INST:0999")
    page.keyboard.press("Enter")
    review_page.expect_text("2 additions, 1 new term")
    name, text = review_page.download_patch()
    assert name.endswith(".kgcl")
    assert text == instruments.patch("kgcl", ids="INST:0900-INST:0999").text
    assert "tenor drum" in text
    assert {line.split()[2] for line in text.splitlines() if line.startswith("create edge")} == {
        "INST:0012",
        "INST:0900",
    }


def test_term_page_removes_and_moves_asserted_links(review_page, queued_project):
    page, original_facts = review_page.page, get_fact_triples(queued_project)
    review_page.press_key("/", LINKS[0])
    review_page.pick_term("harp")
    page.get_by_role("button", name="Remove: harp has_part string").click()
    page.keyboard.press("Enter")
    review_page.expect_status("Removed")
    page.get_by_role("button", name="Move: harp is_a plucked string instrument", exact=True).click()
    review_page.pick_term("INST:0002")
    expect(page.get_by_role("combobox", name="Tail")).to_have_value("string instrument")
    page.keyboard.press("Enter")
    review_page.expect_status("Moved")
    expect(page.locator(".diagram .box")).to_have_text(["harp", "string instrument", "musical instrument"])
    assert get_decisions(queued_project) == {
        ("harp", "has_part", "string"): "removed",
        ("harp", "is_a", "plucked string instrument"): "removed",
        ("harp", "is_a", "string instrument"): "accepted",
    }
    page.keyboard.press("z")
    expect(page.locator(".diagram")).to_contain_text("plucked string instrument")
    assert len(original_facts - get_fact_triples(queued_project)) == 1


def test_audit_finding_can_be_removed(queued_project, write_file, open_review_page):
    queued_project.ingest(write_file("more.tsv", "INST:0010\tis_a\tINST:0001\n"))
    review_page, link = open_review_page(queued_project), ("violin", "is_a", "musical instrument")
    review_page.open_tab("Doubtful facts")
    review_page.expect_text("Start the audit")
    review_page.page.get_by_role("link", name="Redundant").click()
    review_page.press_key("r", link)
    review_page.expect_text("All reviewed")
    assert get_decisions(queued_project) == {link: "removed"}


def test_markup_in_labels_is_rendered_as_text(project, write_file, open_review_page):
    markup = "<img src=x onerror=alert(1)><script>alert(2)</script>"
    head, relation, tail = "javascript:alert(3)&id=#x", '"><b>rel</b>', "__proto__"
    project.ingest(
        write_file(
            "facts.tsv",
            f"head\trelation\ttail\n{head}\tis_a\ttop\n{tail}\tx{relation}\ttop\n{tail}\tis_a\t{head}\n",
        )
    )
    project.ingest(write_file("labels.tsv", f"{head}\t{markup}\n"), format="labels")
    project.ingest(write_file("definitions.tsv", f"{tail}\t{markup}\n"), format="descriptions")
    store_predictions(project, [(head, f"x{relation}", tail, 0.5)], model="<i>model</i>")
    review_page = open_review_page(project)
    page = review_page.page

    def expect_escaped_markup(selector):
        expect(page.locator(selector).first).to_contain_text(markup)
        assert page.locator("body").locator("img:not(h1 img), script, b, i").count() == 0

    for selector in (".end.head", ".end.tail", ".sidebar", ".diagram", ".evidence"):
        expect_escaped_markup(selector)
    review_page.press_key("c", (markup, f"x{relation}", tail))
    page.keyboard.insert_text(markup)
    page.keyboard.press("Enter")
    page.keyboard.press("a")
    expect_escaped_markup("#status")
    review_page.expect_text("All reviewed")
    review_page.open_tab("Changes")
    expect_escaped_markup(".rows q")
    page.keyboard.press("/")
    page.keyboard.insert_text("onerror")
    expect_escaped_markup("#search .matches")
    page.keyboard.press("Enter")
    expect_escaped_markup(".page h2")
