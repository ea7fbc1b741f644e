// The decision history of all curators, beside the resulting patch.

import { withRetry } from "../alerts.js";
import { callApi } from "../api.js";
import { setChildren, h } from "../dom.js";
import { renderPanel } from "../components/controls.js";
import { editTerm, withdrawTerm } from "../components/term-editor.js";
import { storeViewState } from "../location.js";
import { saveDecision } from "../saving.js";
import { undoBatch } from "../undo.js";
import { capitalize, renderChip, formatCount, renderStatement, toTriple, renderTime } from "../format.js";
import { createExportPanel } from "./export.js";

const STATUSES = ["accepted", "removed", "rejected", "unsure", "disputed", "flagged"];
const PAGE_SIZE = 100;

export async function renderChangesView(urlParameters, signal) {
  const historyList = h("div.stack");
  let status = STATUSES.find((item) => item === urlParameters.get("status")) ?? null;
  let limit = PAGE_SIZE;

  async function loadHistory() {
    const { entries, counts } = await callApi("history", { status, limit }, signal);
    if (status && !counts[status]) return selectStatus(null);
    const totalCount = STATUSES.slice(0, -1).reduce((sum, item) => sum + (counts[item] ?? 0), 0);
    const renderSegment = (item, text, entryCount) =>
      h(
        "button",
        { "aria-current": item === status && "true", onclick: () => withRetry(selectStatus)(item) },
        text,
        " ",
        h("small", formatCount(entryCount)),
      );
    const segments = STATUSES.filter((item) => counts[item]).map((item) =>
      renderSegment(item, capitalize(item), counts[item]),
    );
    const moreButton = h("button", { onclick: () => ((limit += 4 * PAGE_SIZE), loadHistory()) }, "Show more");
    setChildren(
      historyList,
      totalCount > 0 && h("div.segments", renderSegment(null, "All", totalCount), segments),
      entries.length ? h("ul.rows", entries.map(renderEntry)) : h("p.muted", "No decisions yet."),
      entries.length < (status ? counts[status] : totalCount) && moreButton,
    );
  }

  async function selectStatus(selectedStatus) {
    status = selectedStatus;
    storeViewState("changes", new URLSearchParams(status ? { status } : {}), signal);
    await loadHistory();
    historyList.querySelector("[aria-current]")?.focus();
  }

  const refreshView = withRetry(async () => (exportPanel.refresh(), loadHistory()));
  const renderActionButton = (text, entry, action) => {
    const onclick = withRetry(async () => (await action(entry, onclick)) && refreshView());
    return h(
      "button.subtle",
      { onclick, "aria-label": `${text}: ${renderStatement(entry).textContent}` },
      text,
    );
  };

  function renderEntry(entry) {
    const isDisputed = entry.status === "disputed";
    const isNewTerm = !entry.relation && entry.head.is_new;
    const opinions = isDisputed ? entry.opinions : [entry];
    const renderOverruleButton = (text, verdict) =>
      renderActionButton(text, entry, (_, retry) =>
        saveDecision("decide", { link: toTriple(entry), verdict, overrule: true }, { retry }),
      );
    const negativeVerdict = opinions.some((item) => item.status === "removed") ? "remove" : "reject";
    return h(
      "li",
      renderChip(entry.status),
      h(
        "div.statement",
        renderStatement(entry),
        opinions.map((item) =>
          h(
            "small",
            isDisputed && `${capitalize(item.status)} by `,
            h("bdi", item.curator),
            ", ",
            renderTime(item.time),
            item.comment && h("q", item.comment),
          ),
        ),
        entry.flag && h("small.flag", entry.flag),
      ),
      isDisputed &&
        entry.relation && [
          renderOverruleButton("Overrule: right", "accept"),
          renderOverruleButton("Overrule: wrong", negativeVerdict),
        ],
      isNewTerm && [
        renderActionButton("Edit", entry, () => editTerm(entry.head)),
        renderActionButton("Withdraw", entry, () => withdrawTerm(entry.head)),
      ],
      !isDisputed &&
        !isNewTerm &&
        entry.is_own &&
        renderActionButton(
          entry.together > 1 ? `Undo all ${formatCount(entry.together)}` : "Undo",
          entry,
          () => undoBatch(entry.batch),
        ),
    );
  }

  const [exportPanel] = await Promise.all([createExportPanel(signal), loadHistory()]);
  document.addEventListener("undo", ({ detail }) => detail && refreshView(), { signal });
  return h(
    "div.page",
    h("div.columns", renderPanel("Decisions", historyList), renderPanel("Export", exportPanel.element)),
  );
}
