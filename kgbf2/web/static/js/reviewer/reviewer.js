// The reviewer component: shows one candidate at a time and records verdicts on it.

import { clearLoadFailure, showLoadFailure } from "../alerts.js";
import { callApi, createSignalFactory, overview, sleep, refreshOverview } from "../api.js";
import { setChildren, h } from "../dom.js";
import { getDraftComment, updateLinkDraft } from "../drafts.js";
import { registerShortcuts } from "../shortcuts.js";
import { renderEmptyState } from "../components/controls.js";
import { correctLink, moveLink } from "../components/link-editor.js";
import { saveDecision } from "../saving.js";
import { renderLabel, pluralize, isSameLink, renderStatement, toTriple } from "../format.js";
import { createActionBar } from "./actions.js";
import { acceptInBulk } from "./bulk.js";
import { isMove, renderCard } from "./card.js";
import { cyclePredicate, getPredicate, isMapping } from "./mapping.js";
import { renderProgress, renderCandidateList } from "./sidebar.js";
import { CandidateWindow } from "./candidate-window.js";

// Minimum time that a candidate is displayed before it accepts a verdict, so a double press decides once.
const MIN_DISPLAY_MS = 300;
const EVIDENCE_TIMEOUT_MS = 150;
const FADE_MS = 120;
const REDUCED_MOTION = matchMedia("(prefers-reduced-motion: reduce)");

/** `verbs` holds the verdict labels. `onShow` is called with each candidate that is displayed. */
export async function createReviewer({ filter, start = null, verbs, emptyState, onShow, signal }) {
  const candidateWindow = new CandidateWindow(filter, signal);
  const createSignal = createSignalFactory(signal);
  const candidateView = h("div.candidate-view", {
    tabindex: "0",
    role: "region",
    "aria-label": "Candidate",
    "data-focus": true,
  });
  const [list, progressPanel] = [h("div.sidebar-list"), h("div.progress")];
  const liveRegion = h("p.visually-hidden", { "aria-live": "polite" });
  let current = null;
  let currentDetails;
  let ownOpinion = null;
  let retryAction = null;
  let isBusy = false;
  let readyTime = Infinity;

  /**
   * Run `action` unless another is in progress. It is dropped, not queued for the next candidate.
   * After a failed request, Retry repeats `action`, or the step that it set as `retryAction`.
   */
  async function runExclusive(action) {
    if (isBusy) return;
    setBusy(true);
    retryAction = action;
    try {
      await action();
    } catch (error) {
      const failedAction = retryAction;
      showLoadFailure(error, () => runExclusive(failedAction));
    } finally {
      setBusy(false);
    }
  }

  function setBusy(value) {
    isBusy = value;
    const remainingMs = readyTime - performance.now();
    actionBar.setReady(!isBusy && remainingMs <= 0);
    if (!isBusy && remainingMs > 0 && remainingMs < Infinity) setTimeout(() => setBusy(isBusy), remainingMs);
  }

  function createVerdictHandler(action) {
    return ({ timeStamp }) => {
      const candidate = current;
      if (candidate && timeStamp >= readyTime) runExclusive(() => action(candidate));
    };
  }

  async function applySavedBatch(savePromise) {
    const savedBatch = await savePromise;
    if (signal.aborted) return;
    // A dialog edits the same comment draft, even if it is canceled.
    if (!savedBatch) return actionBar.setCandidate(current, ownOpinion?.comment);
    candidateWindow.applyEntries(savedBatch.entries);
    const candidate = current;
    const isResolved =
      candidate?.status !== "disputed" &&
      savedBatch.entries.some((entry) => candidate && entry.relation && isSameLink(entry, candidate));
    retryAction = async () => {
      const next = await candidateWindow.loadPage(candidate && toTriple(candidate), isResolved);
      await showCandidate((!isResolved && candidate && candidateWindow.findCandidate(candidate)) || next);
    };
    await retryAction();
  }

  function decide(candidate, verdict, overrule) {
    const parameters = {
      link: toTriple(candidate),
      verdict: verdict === "accept" && isMove(candidate) ? "move" : verdict,
      model: candidate.model,
      comment: getDraftComment(candidate),
      overrule,
    };
    const retry = () => runExclusive(() => decide(candidate, verdict, overrule));
    const relation = getPredicate(candidate);
    if (verdict === "accept" && relation !== candidate.relation)
      return correct(candidate, relation, candidate.tail);
    return applySavedBatch(saveDecision("decide", parameters, { retry }));
  }

  function changePredicate() {
    if (isBusy || !isMapping(current)) return;
    cyclePredicate(current);
    renderCandidate(currentDetails);
    setChildren(liveRegion, renderStatement({ ...current, relation: getPredicate(current) }, renderLabel));
    candidateView.focus({ preventScroll: true });
  }

  function correct(candidate, relation, tail) {
    const comment = getDraftComment(candidate);
    const parameters = { link: toTriple(candidate), relation, tail: tail.id, model: candidate.model, comment };
    const retry = () => runExclusive(() => correct(candidate, relation, tail));
    return applySavedBatch(saveDecision("correct", parameters, { retry }));
  }

  const createCorrectHandler = (relation, tail) =>
    createVerdictHandler((candidate) => correct(candidate, relation, tail));
  const createDecideHandler = (verdict, overrule = false) =>
    createVerdictHandler((candidate) => decide(candidate, verdict, overrule));

  async function showCandidate(candidate) {
    const requestSignal = createSignal();
    // A candidate can be decided without its evidence.
    const fetchDetails = () =>
      callApi("evidence", { link: toTriple(candidate) }, requestSignal).catch((error) => {
        requestSignal.throwIfAborted();
        const retry = () => renderWhenLoaded(fetchDetails(), fetchDetails);
        return { status: candidate.status, opinions: [], problem: error.message, retry };
      });
    const detailsPromise = candidate && fetchDetails();
    const linkDetails = await Promise.race([detailsPromise, sleep(EVIDENCE_TIMEOUT_MS)]);
    if (candidateWindow.page.edition !== overview.edition) await refreshOverview();
    requestSignal.throwIfAborted();
    current = candidate;
    renderCandidate(linkDetails);
    clearLoadFailure();
    for (const scrollContainer of [candidateView, candidateView.closest("main")])
      scrollContainer?.scrollTo(0, 0);
    if (!REDUCED_MOTION.matches) candidateView.animate({ opacity: [0.4, 1] }, FADE_MS);
    readyTime = Infinity;
    // Measure from the frame that paints the candidate, which can be much later on a loaded machine.
    requestAnimationFrame(() => {
      if (current) readyTime = performance.now() + MIN_DISPLAY_MS;
      setBusy(isBusy);
    });
    setChildren(liveRegion, current ? renderStatement(current, renderLabel) : "No more candidates.");
    onShow?.(current);
    if (current && !isLoaded(linkDetails)) renderWhenLoaded(detailsPromise, fetchDetails);
  }

  async function renderWhenLoaded(detailsPromise, fetchDetails) {
    let linkDetails = await detailsPromise;
    for (renderCandidate(linkDetails); !isLoaded(linkDetails);) linkDetails = await fetchDetails();
    renderCandidate(linkDetails);
  }

  function renderCandidate(linkDetails) {
    currentDetails = linkDetails;
    // An audit lists a curator's link that causes a contradiction as pending, although it is accepted.
    if (current && linkDetails && !filter.doubt) current.status = linkDetails.status;
    ownOpinion = linkDetails?.opinions.findLast((opinion) => opinion.is_own);
    actionBar.setCandidate(current, ownOpinion?.comment);
    const createOverruleHandler = (verdict) =>
      createDecideHandler(verdict === "reject" ? verbs.negativeVerdict : verdict, true);
    setChildren(
      candidateView,
      current
        ? renderCard(current, linkDetails, createOverruleHandler, changePredicate, createCorrectHandler)
        : renderEndOfQueue(),
    );
    setChildren(
      list,
      renderCandidateList(candidateWindow, current, {
        onSelect: (candidate) => runExclusive(() => showCandidate(candidate)),
        goToTop,
      }),
    );
    list.querySelector("[aria-current]")?.scrollIntoView({ block: "center", container: "nearest" });
    setChildren(progressPanel, renderProgress(candidateWindow.page, verbs));
  }

  function renderEndOfQueue() {
    const { earlier, counts } = candidateWindow.page;
    if (earlier) {
      const restartButton = h("button.primary", { onclick: goToTop }, "Back to the top");
      return renderEmptyState(
        "You have reached the end",
        h("p", `${pluralize(earlier, "candidate")} further up.`),
        restartButton,
      );
    }
    if (filter.status !== "pending" || !Object.values(counts).some(Boolean)) return emptyState;
    return renderEmptyState(
      "All reviewed",
      h("p", "Nothing here is pending."),
      h("a.button.primary", { href: "#changes" }, "Export the changes"),
    );
  }

  async function handleUndo({ detail: savedBatch }) {
    setBusy(false);
    if (!savedBatch) return;
    await runExclusive(async () => {
      candidateWindow.applyEntries(savedBatch.entries);
      const link = savedBatch.entries.find((entry) => entry.relation);
      const listedCandidate = link && candidateWindow.findCandidate(link);
      const first = link && (await candidateWindow.loadPage(toTriple(link)));
      if (listedCandidate || (first && isSameLink(first, link)))
        return showCandidate(candidateWindow.findCandidate(link) ?? first);
      await showCandidate(await candidateWindow.loadPage(current && toTriple(current)));
    });
  }

  async function skipCandidate() {
    const next = await candidateWindow.loadPageAfter(current);
    updateLinkDraft(current, { isSkipped: true });
    await showCandidate(next);
  }

  const goToTop = () => runExclusive(async () => showCandidate(await candidateWindow.loadPage()));
  const createMoveHandler = (offset) => () =>
    runExclusive(async () => showCandidate((await candidateWindow.getNeighbor(current, offset)) ?? current));
  const commands = {
    a: createDecideHandler("accept"),
    r: createDecideHandler(verbs.negativeVerdict),
    u: createDecideHandler("unsure"),
    s: () => current && runExclusive(skipCandidate),
    e: createVerdictHandler((candidate) =>
      applySavedBatch((verbs.negativeVerdict === "remove" ? moveLink : correctLink)(candidate, ownOpinion)),
    ),
    b: () => current && !filter.doubt && runExclusive(() => applySavedBatch(acceptInBulk(filter, current))),
    c: () => current && actionBar.commentInput.focus(),
    p: changePredicate,
    j: createMoveHandler(1),
    k: createMoveHandler(-1),
  };
  const actionBar = createActionBar(verbs, commands, { bulk: !filter.doubt });

  await showCandidate(await candidateWindow.loadPage(start));
  registerShortcuts(commands, signal);
  document.addEventListener("beforeundo", (event) => (isBusy ? event.preventDefault() : setBusy(true)), {
    signal,
  });
  document.addEventListener("undo", handleUndo, { signal });
  const sidebar = h("aside.sidebar", { "aria-label": "Queue" }, list, progressPanel);
  return h("div.reviewer", h("div.review-pane", candidateView, actionBar.element, liveRegion), sidebar);
}

const isLoaded = (linkDetails) => linkDetails?.explanation || linkDetails?.proposal || linkDetails?.problem;
