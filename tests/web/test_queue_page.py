"""Browser tests of the prediction queue."""

from playwright.sync_api import expect

from kgbf2.errors import StoreError
from web.support import LINKS, get_decisions, store_predictions

CELLO, BANJO, TUBA, REED, VALVE, FLUTE = LINKS


def test_keyboard_decisions_persist_across_reload_and_can_be_undone(review_page, queued_project):
    page = review_page.page
    review_page.wait_for_candidate(CELLO)
    expect(page.locator(".end.tail")).to_contain_text("A string instrument played with a bow.")
    expect(page.locator(".diagram")).to_contain_text("violin")
    expect(page.locator(".evidence")).to_contain_text("Connecting paths")
    review_page.press_key("a", CELLO)
    review_page.type_comment("a banjo's strings are plucked", BANJO)
    review_page.press_key("r", BANJO)
    review_page.press_key("s", TUBA)
    review_page.wait_for_candidate(REED)
    expect(page.locator(".evidence")).to_contain_text("A bassoon reed is wider than an oboe reed.")
    review_page.press_key("u", REED)
    review_page.wait_for_candidate(VALVE)
    assert get_decisions(queued_project) == {CELLO: "accepted", BANJO: "rejected", REED: "unsure"}
    assert get_decisions(queued_project, "comment") == {
        CELLO: None,
        BANJO: "a banjo's strings are plucked",
        REED: None,
    }
    assert set(get_decisions(queued_project, "curator").values()) == {"first"}
    assert set(get_decisions(queued_project, "model").values()) == {"bf2"}

    page.reload()
    review_page.wait_for_candidate(VALVE)
    expect(page.locator(".progress-count")).to_have_text("3 of 6")
    expect(page.locator(".rates tr")).to_have_text(["90–100%50% of 2"])
    review_page.press_key("z", VALVE)
    review_page.press_key("z", REED)
    review_page.wait_for_candidate(BANJO)
    assert get_decisions(queued_project) == {CELLO: "accepted"}


def test_queue_position_persists_across_tabs(review_page):
    review_page.press_key("s", CELLO)
    for tab, text in [("New term", "Where it"), ("Doubtful", "audit"), ("Changes", "Format")]:
        review_page.wait_for_candidate(BANJO)
        review_page.open_tab(tab)
        review_page.expect_text(text)
        review_page.open_tab("Queue")
    review_page.wait_for_candidate(BANJO)


def test_skipped_candidates_are_reachable_from_the_end_of_the_queue(review_page):
    page = review_page.page
    page.get_by_label("Relation").select_option("is_a")
    review_page.expect_text("0 of 3")
    page.keyboard.press("Escape")
    for key, link in zip("asr", (CELLO, BANJO, TUBA), strict=True):
        review_page.press_key(key, link)
    page.get_by_role("button", name="Back to the top").click()
    review_page.press_key("r", BANJO)
    review_page.expect_text("All reviewed")


def test_repeated_key_presses_decide_only_the_displayed_candidate(open_review_page, queued_project):
    review_page = open_review_page(queued_project, clock_speed=1)
    page, pending_routes = review_page.page, []
    page.route("**/api/decide", lambda route: pending_routes.append(route), times=1)
    review_page.press_key("a", CELLO)
    page.keyboard.type("arsaz")
    review_page.expect_status("Saving")
    # Dispatch a key press immediately after the next candidate is rendered.
    page.evaluate("""() => new MutationObserver((_, observer) => {
        if (!document.querySelector(".end.head").textContent.startsWith("banjo")) return;
        observer.disconnect();
        const press = new KeyboardEvent("keydown", {key: "a", bubbles: true});
        setTimeout(() => document.body.dispatchEvent(press));
    }).observe(document.querySelector(".candidate-view"), {childList: true})""")
    pending_routes[0].continue_()
    review_page.wait_for_candidate(BANJO)
    page.keyboard.down("r")
    review_page.wait_for_candidate(TUBA)
    page.keyboard.down("r")  # The key is still held, and repeats.
    page.keyboard.up("r")
    review_page.press_key("s", TUBA)
    review_page.wait_for_candidate(REED)
    assert get_decisions(queued_project) == {CELLO: "accepted", BANJO: "rejected"}


def test_failed_save_is_reported_and_can_be_retried(review_page, queued_project, monkeypatch):
    def raise_store_error(rows):
        raise StoreError("The disk is full.")

    page = review_page.page
    review_page.type_comment("bowed", CELLO)
    with monkeypatch.context() as patch:
        patch.setattr(queued_project.store, "append_decisions", raise_store_error)
        review_page.press_key("a", CELLO)
        expect(review_page.alert).to_contain_text("disk is full")
    review_page.expect_status("Not confirmed as saved")
    expect(page.locator(".sidebar li.accepted")).to_have_count(0)
    assert not get_decisions(queued_project)

    review_page.press_key("a", CELLO)
    review_page.wait_for_candidate(BANJO)
    expect(review_page.alert).to_be_empty()
    assert get_decisions(queued_project, "comment") == {CELLO: "bowed"}


def test_bulk_accept_is_undone_as_one_batch(review_page, queued_project):
    page = review_page.page
    review_page.press_key("b", CELLO)
    page.get_by_role("dialog").get_by_label("Least probability").fill("70")
    page.get_by_role("checkbox", name="banjo").uncheck()
    page.get_by_role("button", name="Accept 3 links").click()
    review_page.wait_for_candidate(BANJO)
    assert get_decisions(queued_project) == dict.fromkeys((CELLO, TUBA, REED), "accepted")
    review_page.press_key("z", BANJO)
    review_page.wait_for_candidate(CELLO)
    assert not get_decisions(queued_project)


def test_filters_persist_across_reload(review_page):
    page = review_page.page
    page.get_by_role("combobox", name="Branch").click()
    review_page.pick_term("wind instrument")
    review_page.wait_for_candidate(TUBA)
    page.get_by_label("Most probability").fill("50")
    page.keyboard.press("Escape")
    review_page.wait_for_candidate(FLUTE)
    page.reload()
    review_page.wait_for_candidate(FLUTE)
    expect(page.get_by_role("combobox", name="Branch")).to_have_value("wind instrument")
    page.get_by_label("Status").select_option("accepted")
    review_page.expect_text("Nothing matches")


def test_conflict_is_displayed_and_can_be_overruled(review_page, queued_project):
    review_page.wait_for_candidate(CELLO)
    queued_project.decide(*CELLO, "reject", curator="second", comment="too specific")
    review_page.press_key("a", CELLO)
    review_page.expect_text("Curators disagree.")
    review_page.expect_text("too specific")
    expect(review_page.page.locator("#disputed")).to_have_text("1 disputed")
    review_page.wait_for_candidate(CELLO)
    review_page.page.get_by_role("button", name="Overrule: it is right").click()
    review_page.wait_for_candidate(BANJO)
    assert get_decisions(queued_project) == {CELLO: "accepted"}


def test_empty_queue_shows_commands_and_reloads_predictions(project, write_file, open_review_page):
    project.ingest(write_file("pets.tsv", "cat\tis_a\tpet\ndog\tchases\tcat\n"))
    review_page = open_review_page(project)
    review_page.expect_text("kgbf2 train")
    store_predictions(project, [("dog", "is_a", "pet", 0.5)])
    review_page.page.get_by_role("button", name="Look again").click()
    review_page.wait_for_candidate(("dog", "is_a", "pet"))


def test_narrow_viewport_has_no_horizontal_overflow(queued_project, open_review_page):
    review_page = open_review_page(queued_project, viewport={"width": 360, "height": 700})
    page = review_page.page
    expect(page.locator(".diagram .box").first).to_be_attached()
    expect(page.get_by_role("button", name="Accept")).to_be_in_viewport(ratio=1)
    for tab, text in (
        ("Queue", "Evidence"),
        ("New term", "Where it"),
        ("Doubtful", "audit"),
        ("Changes", "Format"),
    ):
        review_page.open_tab(tab)
        review_page.expect_text(text)
        assert page.locator("html, main").evaluate_all(
            "all => all.every(e => e.scrollWidth <= e.clientWidth)"
        )
