"""Browser tests that typed text is never lost, and that an impossible change is never saved unnoticed."""

import pytest
from playwright.sync_api import expect

from web.support import LINKS, get_decisions, store_predictions

CELLO, BANJO, TUBA, REED, VALVE, FLUTE = LINKS
SMALL_ONTOLOGY = "format-version: 1.4\nontology: so\n" + "".join(
    f"\n[Term]\nid: SO:{number}\nname: {name}\n{lines}\n"
    for number, name, lines in [
        ("0000001", "region", ""),
        ("0000002", "RNA", "is_a: SO:0000001\ndisjoint_from: SO:0000003"),
        ("0000003", "DNA", "is_a: SO:0000001"),
        ("0000276", "miRNA", 'is_a: SO:0000002\nalt_id: SO:0000649\nsynonym: "micro RNA" EXACT []'),
        ("0000277", "siRNA", 'is_a: SO:0000002\nsynonym: "small RNA" BROAD []\ndef: "It silences." []'),
        ("0000648", "retired", "is_obsolete: true"),
        ("0000650", "superseded", "is_obsolete: true\nreplaced_by: SO:0001649"),
        ("0001649", "translocate", "is_a: SO:0000001"),
    ]
)


@pytest.fixture
def sequences(project, write_file):
    """A small ontology with an `alt_id`, an obsolete term and a disjointness axiom, and no model."""
    project.ingest(write_file("so.obo", SMALL_ONTOLOGY))
    return project


def pick_tail(review_page, text):
    review_page.dialog.get_by_role("combobox", name="Tail").fill("")
    review_page.pick_term(text)


def test_comment_draft_survives_navigation_bulk_and_undo(review_page, queued_project):
    page = review_page.page
    review_page.type_comment("It is bowed.", CELLO)
    page.locator(".end.head").get_by_role("link").click()
    review_page.expect_text("Its links")
    review_page.open_tab("Queue")
    review_page.expect_comment("It is bowed.", CELLO)
    page.get_by_label("Relation").select_option("is_a")
    review_page.expect_text("0 of 3")
    page.keyboard.press("Escape")
    review_page.expect_comment("It is bowed.", CELLO)

    review_page.press_key("s", CELLO)
    review_page.type_comment("Perhaps.", BANJO)
    review_page.press_key("b", BANJO)
    expect(review_page.dialog.get_by_role("checkbox", name="cello")).not_to_be_checked()
    review_page.dialog.get_by_label("Least probability").fill("85")
    page.keyboard.press("Enter")
    review_page.dialog.get_by_label("Comment").fill("Checked.")
    assert not get_decisions(queued_project)
    review_page.click_button("Accept 2 links")
    review_page.expect_status("Accepted 2 links")
    assert get_decisions(queued_project, "comment") == {BANJO: "Perhaps.; Checked.", TUBA: "Checked."}
    review_page.expect_text("You have reached the end")
    page.keyboard.press("z")
    review_page.expect_comment("Perhaps.", BANJO)
    review_page.press_key("k", BANJO)
    review_page.wait_for_candidate(CELLO)
    page.reload()
    review_page.expect_comment("It is bowed.", CELLO)


def test_changing_a_verdict_keeps_its_comment(review_page, queued_project):
    review_page.type_comment("Unclear.", CELLO)
    review_page.press_key("u", CELLO)
    review_page.press_key("k", BANJO)
    review_page.expect_comment("Unclear.", CELLO)
    review_page.press_key("a", CELLO)
    review_page.press_key("k", BANJO)
    assert get_decisions(queued_project, "comment") == {CELLO: "Unclear."}
    review_page.expect_comment("Unclear.", CELLO)
    review_page.page.locator(".actions input").fill("")
    review_page.click_button("Accept")
    review_page.wait_for_candidate(BANJO)
    assert get_decisions(queued_project, "comment") == {CELLO: None}


def test_second_correction_replaces_the_first(review_page, queued_project):
    page = review_page.page
    review_page.press_key("e", CELLO)
    review_page.dialog.get_by_label("Comment").fill("Too specific.")
    page.keyboard.press("Escape")
    review_page.expect_comment("Too specific.", CELLO)
    for tail in ("wind instrument", "string instrument"):
        review_page.press_key("e", CELLO)
        pick_tail(review_page, tail)
        page.keyboard.press("Enter")
        review_page.press_key("k", BANJO)
        expect(page.locator(".correction")).to_have_text(f"Corrected to is_a {tail}")
    review_page.expect_status("retracted cello is_a wind instrument")
    assert get_decisions(queued_project) == {
        CELLO: "rejected",
        ("cello", "is_a", "string instrument"): "accepted",
    }
    assert set(get_decisions(queued_project, "comment").values()) == {"Too specific."}
    assert queued_project.patch().additions == 1


def test_dialog_refuses_a_self_link_and_flags_other_problems(sequences, open_review_page):
    review_page = open_review_page(sequences, "term?id=SO:0000002")
    page, dialog = review_page.page, review_page.dialog
    review_page.click_button("Remove: RNA is_a region")
    expect(dialog).to_contain_text("“RNA” would have no parent.")
    review_page.click_button("Cancel")
    review_page.click_button("Add a link")
    pick_tail(review_page, "RNA")
    expect(dialog).to_contain_text("cannot be linked to itself")
    review_page.click_button("Save")
    expect(dialog).to_contain_text("Not saved.")
    for tail, warning in (
        ("retired", "“retired” is obsolete"),
        ("superseded", "“superseded” is obsolete. The link would be saved with its replacement"),
        ("DNA", "“RNA” would be below both “RNA” and “DNA”, which are disjoint."),
        ("miRNA", "“RNA” is_a “miRNA” closes a cycle"),
    ):
        pick_tail(review_page, tail)
        expect(dialog).to_contain_text(warning)
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("button", name="Save anyway")).to_be_focused()
    assert not get_decisions(sequences)

    page.keyboard.press("Enter")
    review_page.expect_status("Accepted RNA is_a miRNA")
    review_page.open_tab("Doubtful facts")
    page.get_by_role("link", name="Cycles").click()
    review_page.expect_text("first accepted this link")
    expect(page.locator(".sidebar-list .names")).to_have_text(["RNAis_a miRNA", "miRNAis_a RNA"])
    review_page.press_key("r", ("RNA", "is_a", "miRNA"))
    review_page.expect_text("All reviewed")
    assert get_decisions(sequences) == {("RNA", "is_a", "miRNA"): "rejected"}


def test_verdict_key_asks_before_it_closes_a_cycle(sequences, open_review_page):
    links = [("translocate", "is_a", "DNA"), ("DNA", "is_a", "translocate")]
    store_predictions(sequences, [(*links[0], 0.9), (*links[1], 0.8)])
    review_page = open_review_page(sequences)
    review_page.press_key("a", links[0])
    review_page.press_key("a", links[1])
    expect(review_page.dialog).to_contain_text("closes a cycle")
    review_page.page.keyboard.press("Enter")  # Cancel has the focus.
    review_page.press_key("b", links[1])
    review_page.click_button("Accept 1 link")
    expect(review_page.dialog).to_contain_text("closes a cycle")
    assert links[1] not in get_decisions(sequences)
    review_page.click_button("Accept 1 link anyway")
    review_page.expect_text("All reviewed")
    assert get_decisions(sequences)[links[1]] == "accepted"


def test_ids_match_exactly(sequences, open_review_page):
    review_page = open_review_page(sequences, "term?id=SO:0000649")
    page = review_page.page
    expect(page.locator(".page h2").first).to_have_text("miRNA")
    for text, expected in (
        ("SO:0000649", "miRNA SO:0000276SO:0000649 · "),
        ("SO:0000647", "No term has such a name or id."),
        ("http://purl.obolibrary.org/obo/SO_0001649", "translocate SO:0001649"),
        ("SO:000027", "No term has such a name or id."),
        ("so_0000649", "miRNA SO:0000276SO:0000649 · "),
    ):
        page.get_by_role("combobox", name="Search").fill(text)
        expect(page.locator("#search li")).to_have_text([expected])


def test_new_term_form_agrees_with_the_server_and_resets(sequences, write_file, open_review_page):
    sequences.ingest(write_file("parts.tsv", "SO:0000277\tpart_of\tSO:0000003\n"))
    review_page = open_review_page(sequences, "new")
    page, homonym = review_page.page, review_page.page.get_by_label("Mine means something else")
    for label, definition, is_taken in (
        ("Micro_RNA.", "", True),
        ("small RNA", "", False),  # A broad synonym.
        ("piRNA", "it silences", True),
        ("piRNA", "It binds PIWI.", False),
    ):
        page.get_by_label("Label").fill(label)
        page.get_by_label("Definition").fill(definition)
        expect(homonym).to_have_count(int(is_taken))
    page.get_by_label("Exact synonyms").fill("PIWI-interacting RNA\n")
    page.get_by_label("Relation").select_option("part_of")
    page.get_by_role("combobox", name="Another term").focus()
    review_page.pick_term("DNA")
    page.get_by_label("Comment").fill("From a paper.")

    page.reload()
    expect(page.get_by_label("Relation")).to_have_value("part_of")
    review_page.click_button("Add the term")
    expect(review_page.dialog).to_contain_text("“piRNA” would have no parent.")
    review_page.click_button("Save anyway")
    review_page.expect_status("Added new term piRNA")
    expect(page.get_by_label("Relation")).to_have_value("is_a")
    expect(page.get_by_label("Exact synonyms")).to_be_empty()
    changes = sequences.changes()
    assert changes.terms["label", "description", "comment"].rows() == [
        ("piRNA", "It binds PIWI.", "From a paper.")
    ]
    assert changes.synonyms["text"].to_list() == ["PIWI-interacting RNA"]


def test_new_term_is_edited_and_withdrawn(sequences, open_review_page):
    sequences.add_term(
        "short RNA", "Typo.", parents=["RNA"], children=["miRNA"], synonyms=["x"], curator="second"
    )
    review_page = open_review_page(sequences, "changes")
    page, dialog = review_page.page, review_page.dialog
    review_page.click_button("Edit: new term short RNA")
    dialog.get_by_label("Label").fill("small ncRNA")
    dialog.get_by_label("Definition").fill("A short RNA.")
    page.keyboard.press("Escape")
    review_page.click_button("Edit: new term short RNA")
    expect(dialog.get_by_label("Exact synonyms")).to_have_value("x")
    dialog.get_by_label("Exact synonyms").fill("sncRNA")
    review_page.click_button("Save")
    review_page.expect_status("Edited new term small ncRNA")
    changes = sequences.changes()
    assert changes.terms["label", "description"].rows() == [("small ncRNA", "A short RNA.")]
    assert changes.synonyms["text"].to_list() == ["sncRNA"]

    page.get_by_role("link", name="small ncRNA").first.click()
    review_page.expect_text("Also: sncRNA")
    expect(page.locator(".diagram .box.head")).to_have_text("small ncRNA")
    review_page.click_button("Withdraw")
    expect(dialog).to_contain_text("has children, which lose their link to it: “miRNA”.")
    expect(dialog).to_contain_text("also retracts decisions by second")
    review_page.click_button("Withdraw anyway")
    review_page.expect_status("Withdrawn new term small ncRNA")
    assert get_decisions(sequences) == {("miRNA", "is_a", "RNA"): "accepted"}


def test_undo_names_its_batch_counts_a_double_click_once_and_has_redo(review_page, queued_project):
    page = review_page.page
    expect(page.locator("#redo")).to_be_disabled()
    review_page.press_key("a", CELLO)
    review_page.press_key("r", BANJO)
    review_page.wait_for_candidate(TUBA)
    page.locator("#undo").click()
    review_page.wait_for_candidate(BANJO)
    # The second click of a double click arrives after the first undo has finished.
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    review_page.expect_status("Undone: rejected banjo is_a bowed string instrument")
    review_page.press_key("y", BANJO)
    review_page.expect_status("Redone: rejected banjo")
    assert get_decisions(queued_project) == {CELLO: "accepted", BANJO: "rejected"}
    expect(page.locator("#redo")).to_be_disabled()


def test_filters_show_what_is_applied_and_agree_with_rounding(sequences, open_review_page):
    links = [(head, "is_a", "translocate") for head in ("RNA", "DNA", "miRNA", "siRNA")]
    store_predictions(
        sequences, [(*link, p) for link, p in zip(links, (0.806, 0.804, 0.796, 0.794), strict=True)]
    )
    review_page = open_review_page(sequences, "queue?status=none&least=79.9&most=x&branch=SO:9")
    page = review_page.page
    expect(review_page.alert).to_contain_text("The branch filter was removed.")
    expect(page.get_by_label("Status")).to_have_value("pending")
    expect(page.get_by_label("Least probability")).to_have_value("80")
    page.get_by_label("Most probability").fill("80")
    page.keyboard.press("Enter")
    expect(page.locator(".sidebar-list .metric")).to_have_text(["80%", "80%"])
    review_page.press_key("b", links[1])
    expect(review_page.dialog.get_by_role("checkbox")).to_have_count(2)
    page.keyboard.press("Escape")
    branch = page.get_by_role("combobox", name="Branch")
    branch.fill("RN")
    branch.blur()
    expect(branch).to_be_empty()


def test_audit_position_and_progress_survive_a_reload(sequences, write_file, open_review_page):
    redundant = "".join(f"SO:{number}\tis_a\tSO:0000001\n" for number in ("0000276", "0000277", "0000003"))
    sequences.ingest(write_file("more.tsv", redundant + "SO:0000003\tis_a\tSO:0001649\n"))
    links = [(head, "is_a", "region") for head in ("DNA", "miRNA", "siRNA")]
    review_page = open_review_page(sequences, "doubts?kind=redundant")
    review_page.press_key("r", links[0])
    review_page.press_key("s", links[1])
    review_page.page.wait_for_url("**0000277**")
    review_page.page.reload()
    review_page.wait_for_candidate(links[2])
    expect(review_page.page.locator(".progress-count")).to_have_text("1 of 3")


def test_failed_requests_leave_the_keys_working_and_offer_a_retry(review_page, queued_project):
    page = review_page.page
    review_page.wait_for_candidate(CELLO)
    for method, key, link, next_link in (("decide", "a", CELLO, BANJO), ("queue", "r", BANJO, TUBA)):
        review_page.fail_next_request(method)
        review_page.press_key(key, link)
        review_page.alert.get_by_role("button", name="Retry").click()
        review_page.wait_for_candidate(next_link)
    assert len(queued_project.decisions(log=True)) == 2

    review_page.fail_next_request("queue")
    page.get_by_label("Relation").select_option("is_a")
    expect(review_page.alert).to_contain_text("does not answer")
    expect(page.get_by_label("Relation")).to_have_value("")
    page.keyboard.press("Escape")
    review_page.fail_next_request("evidence")
    review_page.press_key("a", TUBA)
    review_page.wait_for_candidate(REED)
    page.locator(".card").get_by_role("button", name="Retry").click()
    expect(page.locator(".evidence")).to_be_visible()

    # The server undoes the batch, but its response is lost.
    page.route("**/api/undo", lambda route: (route.fetch(), route.abort()), times=1)
    review_page.press_key("z", REED)
    review_page.alert.get_by_role("button", name="Retry").click()
    expect(review_page.alert).to_contain_text("There is no batch")
    assert get_decisions(queued_project) == {CELLO: "accepted", BANJO: "rejected"}


def test_export_names_omitted_changes_and_downloads_at_the_first_click(sequences, open_review_page):
    sequences.add_term("piRNA", parents=["RNA"])
    review_page = open_review_page(sequences, "changes")
    page, id_range = review_page.page, "SO:0009000-SO:0009999"
    expect(page.locator(".omitted li")).to_have_text(["new term piRNA", "piRNA is_a RNA"])
    page.get_by_label("Ids for new terms").fill(id_range)
    assert review_page.download_patch() == ("so-patch.kgcl", sequences.patch(ids=id_range).text)
    page.reload()
    expect(page.get_by_label("Ids for new terms")).to_have_value(id_range)
    review_page.expect_text("1 addition, 1 new term")


def test_main_flow_on_neo4j(neo4j_project, write_file, open_review_page):
    neo4j_project.ingest(write_file("so.obo", SMALL_ONTOLOGY))
    links = [("siRNA", "is_a", "miRNA"), ("translocate", "is_a", "DNA"), ("miRNA", "is_a", "translocate")]
    store_predictions(neo4j_project, [(*link, 0.9 - index / 10) for index, link in enumerate(links)])
    review_page = open_review_page(neo4j_project)
    page = review_page.page
    review_page.type_comment("A move.", links[0])
    review_page.press_key("a", links[0])
    for tail in ("miRNA", "RNA"):
        review_page.press_key("e", links[1])
        pick_tail(review_page, tail)
        page.keyboard.press("Enter")
        review_page.press_key("k", links[2])
    review_page.press_key("z", links[1])
    expect(page.locator(".correction")).to_contain_text("is_a miRNA")
    review_page.press_key("y", links[1])
    expect(page.locator(".correction")).to_contain_text("is_a RNA")

    review_page.open_tab("New term")
    page.get_by_label("Label").fill("piRNA")
    page.get_by_role("combobox", name="Another term").focus()
    review_page.pick_term("SO:0000649")
    review_page.click_button("Add the term")
    review_page.expect_status("Added")
    review_page.open_tab("Changes")
    review_page.click_button("Edit: new term piRNA")
    review_page.dialog.get_by_label("Label").fill("PIWI RNA")
    review_page.click_button("Save")
    review_page.expect_status("Edited")
    page.get_by_label("Ids for new terms").fill("SO:0009000-SO:0009999")
    assert sorted(review_page.download_patch()[1].splitlines()) == [
        "create edge SO:0000277 rdfs:subClassOf SO:0000276",
        "create edge SO:0001649 rdfs:subClassOf SO:0000002",
        "create edge SO:0009000 rdfs:subClassOf SO:0000276",
        "create node SO:0009000 'PIWI RNA'",
        "delete edge SO:0000277 rdfs:subClassOf SO:0000002",
    ]
    query = "MATCH (a)-[:is_a]->(b) WHERE b.label ENDS WITH 'RNA' RETURN a.label AS child, b.label AS parent"
    rows = neo4j_project.query(query)
    assert {(row["child"], row["parent"]) for row in rows} == {
        ("miRNA", "RNA"),
        ("siRNA", "miRNA"),
        ("translocate", "RNA"),
        ("PIWI RNA", "miRNA"),
    }
