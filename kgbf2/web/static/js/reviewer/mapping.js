// The review of a mapping: the choice of its predicate, and the neighborhoods of both terms side by side.

import { callApi } from "../api.js";
import { h, setChildren } from "../dom.js";
import { readLinkDraft, updateLinkDraft } from "../drafts.js";
import { renderError, renderPanel, renderShortcutButton } from "../components/controls.js";
import { formatCount, renderRelation, renderTermLink } from "../format.js";

const MEANINGS = {
  "skos:exactMatch": "The two terms mean the same.",
  "skos:broadMatch": "The second term is broader.",
  "skos:narrowMatch": "The second term is narrower.",
};
const PREDICATES = Object.keys(MEANINGS);
const MAX_LISTED_TERMS = 8;
const termDetailsCache = new WeakMap();

export const isMapping = (candidate) => Boolean(candidate?.model) && PREDICATES.includes(candidate.relation);

/** Return the relation that accepting `candidate` records. */
export const getPredicate = (candidate) =>
  (isMapping(candidate) && readLinkDraft(candidate).predicate) || candidate.relation;

export function cyclePredicate(candidate) {
  const next = PREDICATES[(PREDICATES.indexOf(getPredicate(candidate)) + 1) % PREDICATES.length];
  updateLinkDraft(candidate, { predicate: next === candidate.relation ? undefined : next });
}

export function renderPredicateChoice(candidate, onCycle) {
  const predicate = getPredicate(candidate);
  return h(
    "div.note.plain.predicate",
    h(
      "p",
      h("strong", MEANINGS[predicate]),
      predicate !== candidate.relation && [
        " Accept records this in place of ",
        renderRelation(candidate.relation),
        ".",
      ],
    ),
    renderShortcutButton("button.repeatable", "Change the predicate", "P", onCycle),
  );
}

/** Render the links of the head beside those of the tail. They are loaded once per candidate. */
export function renderNeighborhoods(candidate) {
  const container = h("div.neighborhoods", h("p.loading", "Loading the neighborhoods."));
  if (!termDetailsCache.has(candidate)) {
    const requests = [candidate.head, candidate.tail].map(({ id }) => callApi("term", { id }));
    termDetailsCache.set(candidate, Promise.all(requests));
  }
  termDetailsCache.get(candidate).then(
    (details) => setChildren(container, renderColumns(details)),
    (error) => {
      termDetailsCache.delete(candidate);
      setChildren(container, renderError("No neighborhoods.", error.message));
    },
  );
  return container;
}

function renderColumns(details) {
  const groups = details.map(groupLinks);
  const neighbors = groups.map((sections) => sections.flatMap((section) => section.terms));
  return ["head", "tail"].map((role, side) => {
    const otherNames = new Set(neighbors[1 - side].map(getNameKey));
    const isShared = (term) => otherNames.has(getNameKey(term));
    const panel = renderPanel(
      `Around ${details[side].term.label}`,
      groups[side].length ? groups[side].map((group) => renderGroup(group, isShared)) : h("p.muted", "No links."),
    );
    panel.classList.add(role);
    return panel;
  });
}

/** Group the linked terms by direction and relation: first parents and wholes, then children and parts. */
function groupLinks({ outgoing, incoming }) {
  const groupByRelation = (links, end) =>
    [...new Set(links.map((link) => link.relation))].map((relation) => ({
      relation,
      isIncoming: end === "head",
      terms: links.filter((link) => link.relation === relation && link.status !== "rejected").map((link) => link[end]),
    }));
  return [...groupByRelation(outgoing, "tail"), ...groupByRelation(incoming, "head")].filter(
    (group) => group.terms.length,
  );
}

function renderGroup({ relation, isIncoming, terms }, isShared) {
  const listedTerms = terms.toSorted((left, right) => isShared(right) - isShared(left)).slice(0, MAX_LISTED_TERMS);
  const renderItem = (term) =>
    isShared(term)
      ? h("li.shared", renderTermLink(term), h("small", "on both sides"))
      : h("li", renderTermLink(term));
  return h(
    "section",
    h("h3", isIncoming ? ["… ", renderRelation(relation), " this term"] : ["This term ", renderRelation(relation), " …"]),
    h(
      "ul",
      listedTerms.map(renderItem),
      terms.length > listedTerms.length && h("li.muted", `and ${formatCount(terms.length - listedTerms.length)} more`),
    ),
  );
}

/** Return a key that ignores the case, the order and the plural endings of the words of a label. */
function getNameKey({ label }) {
  const words = label.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [label];
  return words.map((word) => word.replace(/s$/, "")).sort().join(" ");
}
