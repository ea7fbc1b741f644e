import random
import time
from collections import Counter
from itertools import product

import pytest

from kgbf2.curation.review.results import Filter, SelectedLink
from kgbf2.errors import UsageError
from web.support import store_predictions

STATUS_BY_VERDICT = {"accept": "accepted", "reject": "rejected", "unsure": "unsure"}
CELLO = ("INST:0012", "is_a", "INST:0003")


def to_triple(candidate):
    return candidate.head.id, candidate.relation, candidate.tail.id


def wait_for_explanation(session, link):
    while not (details := session.evidence(link)).explanation:
        assert details.problem is None
    return details.explanation


def test_filters_and_counts_agree_with_brute_force(project, write_file):
    rng = random.Random(0)
    parents = {f"t{number}": f"t{number // 3}" for number in range(1, 30)}
    project.ingest(
        write_file("tree.tsv", "".join(f"{a}\tis_a\t{b}\n{a}\tnear\t{b}\n" for a, b in parents.items()))
    )
    absent_links = [
        (a, r, b) for a, r, b in product(parents, ["is_a", "near"], parents) if b not in (a, parents[a])
    ]
    candidate_links = rng.sample(absent_links, 60)
    for model in ("one", "two"):
        model_rows = [(*link, rng.random()) for link in rng.sample(candidate_links, 45)]
        store_predictions(project, model_rows, model)

    def is_in_branch(term, root):
        return term == root or (term in parents and is_in_branch(parents[term], root))

    states = [{}]
    with project.review(curator="first") as session:
        for _ in range(25):
            if len(states) > 1 and rng.random() < 0.25:
                session.undo()
                states.pop()
            else:
                link, verdict = rng.choice(candidate_links), rng.choice(list(STATUS_BY_VERDICT))
                session.decide(link, verdict)
                states.append(states[-1] | {link: STATUS_BY_VERDICT[verdict]})
            queue_filter = Filter(
                status=rng.choice([None, "pending", "pending", "accepted"]),
                relation=rng.choice([None, "near"]),
                model=rng.choice([None, "two"]),
                branch=rng.choice([None, "t1", "t2"]),
                least=rng.choice([None, 0.3]),
                most=rng.choice([None, 0.8]),
            )
            rows = [
                (candidate.probability, to_triple(candidate), model)
                for model in ("one", "two")
                for candidate in session.queue(Filter(status=None, model=model), limit=100).candidates
            ]
            assert len(rows) == 90
            probabilities = {}
            for probability, (head, relation, tail), model in sorted(rows, reverse=True):
                if (
                    queue_filter.relation in (None, relation)
                    and queue_filter.model in (None, model)
                    and (queue_filter.least or 0) <= probability <= (queue_filter.most or 1)
                    and any(is_in_branch(end, queue_filter.branch or "t0") for end in (head, tail))
                ):
                    probabilities.setdefault((head, relation, tail), probability)
            status = {link: states[-1].get(link, "pending") for link in probabilities}
            expected = [link for link in probabilities if queue_filter.status in (None, status[link])]

            page = session.queue(queue_filter, limit=7)
            assert list(map(to_triple, page.candidates)) == expected[:7]
            assert +Counter(page.counts) == Counter(status.values())
            assert [probability_bin.accepted for probability_bin in page.bands] == [
                sum(
                    int(10 * probabilities[link]) == index and status[link] == "accepted"
                    for link in probabilities
                )
                for index in range(10)
            ]
            if page.later:
                next_page = session.queue(queue_filter, expected[6], after=True, limit=100)
                assert (next_page.earlier, list(map(to_triple, next_page.candidates))) == (7, expected[7:])


def test_evidence_reflects_new_decisions(instruments):
    with instruments.review(curator="first") as session:
        assert not wait_for_explanation(session, CELLO).is_fact
        session.decide(CELLO, "accept")
        assert wait_for_explanation(session, CELLO).is_fact
        piccolo = session.add_term("piccolo cello", None, [("is_a", "INST:0012", None)]).entries[0].head
        assert [child.label for child in session.surroundings("INST:0012").children] == ["piccolo cello"]
        assert session.search("piccolo")[0].term == piccolo
        session.undo()
        assert not session.surroundings("INST:0012").children and not session.search("piccolo")
        instruments.decide(*CELLO, "reject", curator="second")
        assert (
            session.evidence(CELLO).status == "disputed" and not wait_for_explanation(session, CELLO).is_fact
        )


def test_accept_all_skips_links_decided_concurrently(instruments):
    with instruments.review(curator="first") as session:
        choices = [
            SelectedLink(to_triple(candidate), candidate.model)
            for candidate in session.queue(limit=2).candidates
        ]
        instruments.decide(*CELLO, "reject", curator="second")
        assert [entry.head.label for entry in session.accept_all(choices).entries] == ["banjo"]
        with pytest.raises(UsageError, match="decided already"):
            session.accept_all(choices)
        session.accept_all(
            [SelectedLink(to_triple(candidate)) for candidate in session.queue(limit=2).candidates]
        )
        session.decide(CELLO, "accept")
        disputed, *accepted = session.history().entries
        assert [opinion.curator for opinion in disputed.opinions] == ["second", "first"]
        assert [entry.together for entry in accepted] == [2, 2, 1]


def test_background_audit_matches_the_foreground_audit(instruments):
    with instruments.review() as session:
        assert (session.audit(), session.audit(start=True)) == ("idle", "running")
        while session.audit() == "running":
            time.sleep(0.1)
        findings = session.queue(Filter(doubt="implausible"), limit=500).candidates
    expected = instruments.audit(["implausible"], top=500).select("head", "relation", "tail").rows()
    assert findings and list(map(to_triple, findings)) == expected


def test_removing_one_cycle_link_resolves_the_other_findings(project, write_file):
    stanzas = "".join(f"\n[Term]\nid: X:{number}\nis_a: X:{(number + 1) % 3}\n" for number in range(3))
    project.ingest(write_file("loop.obo", f"format-version: 1.4\n{stanzas}"))
    cycles = Filter(doubt="cycle")
    with project.review() as session:
        first, *others = map(to_triple, session.queue(cycles).candidates)
        session.decide(first, "remove")
        assert len(others) == 2 and not session.queue(cycles, first, after=True).candidates
        session.undo()
        assert list(map(to_triple, session.queue(cycles, first).candidates)) == [first, *others]


def test_place_term_matches_place_from_file(instruments, write_file):
    from_file = instruments.place(write_file("new.tsv", "N:1\ttenor drum\tA drum with no snares.\n"))
    from_label = instruments.place_term("tenor drum", "A drum with no snares.")
    assert len(from_label) == 10 and from_label["tail", "score"].equals(from_file["tail", "score"])


def test_undoing_an_older_batch_warns_of_its_consequences(queued_project):
    with queued_project.review() as session:
        removal = session.decide(("INST:0010", "is_a", "INST:0003"), "remove")
        assert not session.undo(save="never").warnings
        session.decide(("INST:0003", "is_a", "INST:0010"), "accept")
        refused = session.undo(removal.batch, save="unless_warned")
    assert refused.batch is None and "closes a cycle" in refused.warnings[0]
    assert len(queued_project.decisions(log=True)) == 2
