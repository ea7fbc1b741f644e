// Entry point: binds the global controls and renders the view that the URL fragment names.

import { clearLoadFailure, showLoadFailure } from "./alerts.js";
import { createSignalFactory, overview, refreshOverview, storeAccessKey } from "./api.js";
import { setChildren, h } from "./dom.js";
import { registerShortcuts, showShortcutHelp } from "./shortcuts.js";
import { reloadView, renderEmptyState } from "./components/controls.js";
import { createTermPicker } from "./components/picker.js";
import { redoBatch, undoBatch } from "./undo.js";
import { renderChangesView } from "./views/changes.js";
import { renderAuditView } from "./views/audit.js";
import { renderNewTermView } from "./views/new-term.js";
import { renderQueueView } from "./views/queue.js";
import { renderTermView } from "./views/term.js";
import { renderMessage, getTermUrl } from "./format.js";

const VIEWS = new Map(
  Object.entries({
    queue: renderQueueView,
    new: renderNewTermView,
    doubts: renderAuditView,
    changes: renderChangesView,
    term: renderTermView,
  }),
);
const mainElement = document.querySelector("main");
const tabs = [...document.querySelectorAll("nav a")];
const createSignal = createSignalFactory();

async function renderRoute() {
  storeAccessKey();
  const [, viewName, query] = location.hash.match(/^#?([^?]*)(.*)/);
  const signal = createSignal();
  const renderView = VIEWS.get(viewName) ?? renderQueueView;
  for (const tab of tabs)
    tab.ariaCurrent = VIEWS.get(tab.hash.slice(1).split("?")[0]) === renderView ? "page" : null;
  document.querySelector("dialog")?.close();
  clearLoadFailure();
  setChildren(mainElement, h("p.loading", "Loading…"));
  try {
    await refreshOverview();
    signal.throwIfAborted();
    const element = await renderView(new URLSearchParams(query), signal);
    signal.throwIfAborted();
    setChildren(mainElement, element);
    (mainElement.querySelector("[data-focus]") ?? mainElement).focus({ preventScroll: true });
  } catch (error) {
    if (!signal.aborted)
      setChildren(
        mainElement,
        renderEmptyState(
          "This cannot be shown",
          h("p", renderMessage(error.message)),
          h("button", { onclick: reloadView }, "Retry"),
        ),
      );
    // A redo can restore the term that could not be shown.
    document.addEventListener("undo", ({ detail }) => detail && reloadView(), { signal });
  }
}

function suppressButtonEvent(event) {
  if (!event.target.closest("button:not(.repeatable)")) return;
  event.preventDefault();
  event.stopPropagation();
}

const searchPicker = createTermPicker({
  label: "Search for a term",
  placeholder: "Search terms",
  hint: "/",
  onPick(term) {
    searchPicker.clear();
    location.hash = getTermUrl(term);
  },
});
setChildren(document.getElementById("search"), searchPicker.element);
document.getElementById("undo").addEventListener("click", () => undoBatch());
document.getElementById("redo").addEventListener("click", redoBatch);
document.getElementById("help").addEventListener("click", showShortcutHelp);
registerShortcuts({
  z: (event) => (event.shiftKey ? redoBatch() : undoBatch()),
  y: redoBatch,
  "?": showShortcutHelp,
  "/": () => searchPicker.input.focus(),
  ...Object.fromEntries(tabs.map((tab, index) => [index + 1, () => tab.click()])),
});

document.addEventListener("overview", () => {
  const disputedBadge = document.getElementById("disputed");
  disputedBadge.hidden = !overview.disputed;
  setChildren(disputedBadge, `${overview.disputed} disputed`);
  setChildren(document.getElementById("curator"), overview.curator);
  document.getElementById("redo").disabled = !overview.redo_batch;
});
// The second click of a double click, and a held Enter key, would act on whatever the first one brought up.
addEventListener("click", (event) => event.detail > 1 && suppressButtonEvent(event), { capture: true });
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && suppressButtonEvent(event), {
  capture: true,
});
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showLoadFailure(event.reason, reloadView);
});
addEventListener("hashchange", renderRoute);
renderRoute();
