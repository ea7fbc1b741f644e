// Saves decisions, and reports whether the server confirmed them.

import { clearAlert, showAlert } from "./alerts.js";
import { callApi, overview, refreshOverview, RequestRejectedError, updateOverview } from "./api.js";
import { setChildren, h } from "./dom.js";
import { releaseDrafts, restoreDrafts } from "./drafts.js";
import { renderWarnings } from "./components/controls.js";
import { openDialog } from "./components/dialog.js";
import { capitalize, formatCount, renderLabel, pluralize, renderStatement } from "./format.js";

const MAX_NAMED_ENTRIES = 2;
const VERBS = {
  correct: "Corrected to",
  move: "Moved to",
  add_term: "Added",
  edit_term: "Edited",
  withdraw_term: "Withdrawn",
};
const statusElement = document.getElementById("status");
let isSaving = false;

addEventListener("beforeunload", (event) => isSaving && event.preventDefault());

export function setStatus(state, ...content) {
  statusElement.dataset.state = state;
  setChildren(statusElement, content).title = statusElement.textContent;
}

/**
 * Call the writing method `method`, and return the saved batch, or null if nothing was saved.
 *
 * If the server warns of a consequence, `onWarnings` decides: it resolves with a saved batch or with null. By
 * default it asks in a dialog. A failure goes to `onFailure`, by default an alert that offers `retry`.
 */
export async function saveDecision(method, parameters, { retry, onFailure, onWarnings } = {}) {
  if (isSaving) return null;
  isSaving = true;
  setStatus("saving", "Saving…");
  let savedBatch;
  try {
    savedBatch = await callApi(method, { save: "unless_warned", ...parameters });
  } catch (error) {
    // Without a response, the decision may or may not have been persisted.
    const isRejected = error instanceof RequestRejectedError;
    const heading = isRejected ? "Not saved." : "Not confirmed as saved.";
    setStatus("failed", heading);
    (onFailure ?? showAlert)(heading, error.message, !isRejected && retry);
    return null;
  } finally {
    isSaving = false;
  }
  if (!savedBatch.batch) {
    setStatus("failed", "Not saved.");
    return onWarnings ? onWarnings(savedBatch.warnings) : confirmWarnings(method, parameters, savedBatch);
  }
  const { entries } = savedBatch;
  const isDisputed = entries.some((entry) => entry.status === "disputed");
  (method === "undo" ? restoreDrafts : releaseDrafts)(entries);
  clearAlert();
  setStatus(isDisputed ? "disputed" : "saved", renderSummary(method, entries));
  if (isDisputed || overview.disputed || method === "undo" || method === "redo") refreshOverview();
  else updateOverview({ redo_batch: null });
  return savedBatch;
}

function confirmWarnings(method, parameters, { warnings }) {
  return openDialog({
    title: "Are you sure?",
    content: renderWarnings(warnings),
    button: h("button.reject", method === "undo" ? "Undo anyway" : "Save anyway"),
    submit: (onFailure) => saveDecision(method, { ...parameters, save: "always" }, { onFailure }),
  });
}

function renderSummary(method, entries) {
  if (method === "undo" || method === "redo") {
    return [h("strong", method === "undo" ? "Undone:" : "Redone:"), " ", renderEntries(entries)];
  }
  if (method === "accept_all") {
    const linkCount = entries.filter(({ relation, verdict }) => relation && verdict === "accepted").length;
    return [h("strong", "Accepted"), " ", pluralize(linkCount, "link")];
  }
  // A correction's accepted link is second. The links that a move removes follow the decided link.
  const links = entries.filter(({ relation }) => relation);
  const entry = method.endsWith("_term") ? entries[0] : links[method in VERBS ? 1 : 0];
  const isMove = entry.status === "accepted" && entries.some(({ verdict }) => verdict === "removed");
  const verb = VERBS[method] ?? (isMove ? VERBS.move : capitalize(entry.status));
  const retracted = method.endsWith("_term") ? [] : links.filter(({ verdict }) => verdict === "retracted");
  return [
    h("strong", verb),
    " ",
    renderStatement(entry, renderLabel),
    retracted.length > 0 && ["; ", renderEntries(retracted)],
  ];
}

/** Name the first of `entries` with their verdicts, and count the others. */
function renderEntries(entries) {
  const named = entries.slice(0, entries[0].relation ? MAX_NAMED_ENTRIES : 1);
  const renderVerdict = ({ relation, verdict }) => (relation || verdict !== "accepted") && `${verdict} `;
  return [
    named.map((entry, index) => [
      index > 0 && "; ",
      renderVerdict(entry),
      renderStatement(entry, renderLabel),
    ]),
    entries.length > named.length && `; and ${formatCount(entries.length - named.length)} more`,
  ];
}
