// The sidebar: the candidate list and the review progress.

import { h } from "../dom.js";
import { readLinkDraft } from "../drafts.js";
import { formatCount, renderMeter, formatPercent, renderRelation } from "../format.js";

const STATUS_ICONS = { pending: "", accepted: "✓", rejected: "✕", unsure: "?", disputed: "!" };
const DECIDED_STATUSES = ["accepted", "rejected", "unsure", "disputed"];

export function renderCandidateList(candidateWindow, current, { onSelect, goToTop }) {
  const rows = candidateWindow.candidates.map((candidate) =>
    h(
      `li.${candidate.status}`,
      h(
        "button",
        {
          tabindex: "-1",
          "aria-current": candidate === current && "true",
          onclick: () => onSelect(candidate),
        },
        h("span.mark", { role: "img", "aria-label": candidate.status }, STATUS_ICONS[candidate.status]),
        h(
          "span.names",
          h("strong", candidate.head.label),
          h("span", renderRelation(candidate.relation), " ", h("bdi", candidate.tail.label)),
        ),
        readLinkDraft(candidate).comment?.trim() &&
          h("span.draft", { role: "img", title: "Its comment is not saved yet", "aria-label": "Draft" }, "✎"),
        candidate.probability != null && h("span.metric", formatPercent(candidate.probability)),
      ),
    ),
  );
  const earlierCount = candidateWindow.countEarlier();
  return [
    earlierCount > 0 &&
      h("button.subtle.more", { onclick: goToTop }, `↑ ${formatCount(earlierCount)} further up`),
    h("ol", rows),
    candidateWindow.page.later > 0 && h("p.more", `and ${formatCount(candidateWindow.page.later)} more`),
  ];
}

export function renderProgress({ counts, bands }, verbs) {
  const decidedCount = DECIDED_STATUSES.reduce((sum, status) => sum + counts[status], 0);
  const totalCount = decidedCount + counts.pending;
  const presentStatuses = DECIDED_STATUSES.filter((status) => counts[status]);
  const decidedBins = bands.filter((bin) => bin.accepted + bin.rejected).reverse();
  return [
    h(
      "h2.caps",
      h("span", "Progress"),
      h("span.progress-count", `${formatCount(decidedCount)} of ${formatCount(totalCount)}`),
    ),
    h(
      "div.bar",
      presentStatuses.map((status) =>
        h(`span.${status}`, { style: { width: `${(100 * counts[status]) / totalCount}%` } }),
      ),
    ),
    h(
      "p.legend",
      presentStatuses.map((status) =>
        h(`span.${status}`, `${formatCount(counts[status])} ${verbs.pastTense?.[status] ?? status}`),
      ),
    ),
    decidedBins.length > 0 &&
      h(
        "table.rates",
        h("caption", "Accepted, by probability"),
        h("tbody", decidedBins.map(renderAcceptanceRate)),
      ),
  ];
}

function renderAcceptanceRate({ least, most, accepted, rejected }) {
  const acceptanceRate = accepted / (accepted + rejected);
  return h(
    "tr",
    h("th", { scope: "row" }, `${Math.round(100 * least)}–${formatPercent(most)}`),
    h("td", renderMeter(acceptanceRate)),
    h("td", h("strong", formatPercent(acceptanceRate)), ` of ${formatCount(accepted + rejected)}`),
  );
}
