// The card of one candidate: its two terms, the curators' opinions, the subgraph and the evidence.

import { h } from "../dom.js";
import { readLinkDraft, updateLinkDraft } from "../drafts.js";
import { renderError, renderNote, renderPanel } from "../components/controls.js";
import { createDiagram } from "../components/diagram.js";
import { buildLinkSubgraph } from "../components/subgraph.js";
import {
  renderChip,
  renderMeter,
  renderNameList,
  formatPercent,
  renderRelation,
  filterSynonyms,
  renderTermId,
  renderTermLink,
  renderTime,
} from "../format.js";
import { renderEvidence } from "./evidence.js";
import { getPredicate, isMapping, renderNeighborhoods, renderPredicateChoice } from "./mapping.js";
import { renderPhraseSummary, renderProposal } from "./proposal.js";

const MAX_SYNONYMS = 4;

/** Return whether accepting `candidate` also removes the links to the parents that it makes redundant. */
export const isMove = (candidate) => candidate.replaces.length > 0 && !readLinkDraft(candidate).keepsParents;

/** `linkDetails` is undefined until loaded. `createOverruleHandler(verdict)` resolves a conflict. */
export function renderCard(
  candidate,
  linkDetails,
  createOverruleHandler,
  onCyclePredicate,
  createCorrectHandler,
) {
  const { head, tail, reason, suggestion } = candidate;
  const { explanation, proposal } = linkDetails ?? {};
  return h(
    "article.card",
    h(
      "div.triple",
      proposal
        ? renderPhraseSummary(candidate, proposal)
        : renderTermSummary("head", head, explanation?.head),
      renderArrow({ ...candidate, relation: getPredicate(candidate) }),
      renderTermSummary("tail", tail, explanation?.tail),
    ),
    linkDetails?.opinions.length > 0 && renderOpinions(linkDetails, createOverruleHandler),
    isMapping(candidate) && [
      renderPredicateChoice(candidate, onCyclePredicate),
      renderNeighborhoods(candidate),
    ],
    candidate.replaces.length > 0 && renderMove(candidate),
    reason &&
      renderNote(
        "warning",
        h("p", reason, suggestion && [" Move proposes ", renderTermLink(suggestion), "."]),
      ),
    !reason && explanation?.notes.map((text) => renderNote("warning", h("p", text))),
    linkDetails?.problem && renderError("No evidence.", linkDetails.problem, linkDetails.retry),
    explanation &&
      !isMapping(candidate) &&
      h(
        "div.support",
        renderSubgraphPanel(explanation, candidate),
        renderEvidence(explanation, candidate.model),
      ),
    proposal && renderProposal(candidate, proposal, createCorrectHandler),
    !explanation &&
      !proposal &&
      !isMapping(candidate) &&
      !linkDetails?.problem &&
      h("p.loading", "Loading the evidence. You can decide meanwhile."),
  );
}

function renderMove(candidate) {
  const onchange = ({ target }) => updateLinkDraft(candidate, { keepsParents: target.checked || undefined });
  return renderNote(
    "plain.move",
    h(
      "p",
      h("strong", "A move."),
      " Accepting it removes the link to ",
      candidate.replaces.map((parent, index) => [index > 0 && " and ", renderTermLink(parent)]),
      ", which then follows from the new parent.",
    ),
    h(
      "label.checkbox-label",
      h("input", { type: "checkbox", checked: !isMove(candidate), onchange }),
      "Keep it too",
    ),
  );
}

function renderTermSummary(role, term, details) {
  return h(
    `section.end.${role}`,
    h("h2", renderTermLink(term)),
    renderTermId(term),
    term.description ? h("p.definition", term.description) : h("p.definition.muted", "No definition."),
    renderNameList("Also: ", filterSynonyms(term, details?.synonyms ?? []).slice(0, MAX_SYNONYMS)),
  );
}

function renderArrow({ relation, probability, score, model }) {
  const confidence =
    probability == null ? model && `score ${score.toFixed(2)}` : h("strong", formatPercent(probability));
  return h(
    "div.arrow",
    renderRelation(relation),
    h("span.shaft", { "aria-hidden": "true" }),
    model &&
      h(
        "div.confidence",
        confidence,
        probability != null && renderMeter(probability),
        h("small", "by ", model),
      ),
  );
}

function renderOpinions({ status, opinions }, createOverruleHandler) {
  const items = opinions.map((opinion) =>
    h(
      "li",
      renderChip(opinion.status),
      " by ",
      h("bdi", opinion.curator),
      ", ",
      renderTime(opinion.time),
      opinion.comment && h("q", opinion.comment),
      opinion.correction &&
        h(
          "p.correction",
          "Corrected to ",
          renderRelation(opinion.correction.relation),
          " ",
          h("strong", renderTermLink(opinion.correction.tail)),
        ),
    ),
  );
  if (status !== "disputed") return renderNote("plain", h("ul", items));
  return renderNote(
    "conflict",
    h(
      "p",
      h("strong", "Curators disagree."),
      " This link is in no patch until one of you gives way or overrules.",
    ),
    h("ul", items),
    h(
      "div.buttons",
      h("button", { onclick: createOverruleHandler("accept") }, "Overrule: it is right"),
      h("button", { onclick: createOverruleHandler("reject") }, "Overrule: it is wrong"),
    ),
  );
}

function renderSubgraphPanel(explanation, { head, replaces }) {
  const subgraph = buildLinkSubgraph(explanation);
  for (const edge of subgraph.edges) {
    const isReplaced = edge.from.term.id === head.id && replaces.some(({ id }) => id === edge.to.term.id);
    if (isReplaced && edge.kind === "fact") edge.kind = "replaced";
  }
  const kinds = new Set(subgraph.edges.map((edge) => edge.kind));
  const renderLegendItem = (kind, ...text) => kinds.has(kind) && h(`span.${kind}`, text);
  return renderPanel(
    "In the graph",
    createDiagram(subgraph),
    h(
      "p.key",
      renderLegendItem("link", "this link"),
      renderLegendItem("fact", "parent"),
      renderLegendItem("replaced", "replaced parent"),
      renderLegendItem("far", "further ancestor"),
    ),
  );
}
