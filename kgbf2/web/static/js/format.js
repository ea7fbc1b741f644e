// Formatting and rendering of terms, links and numbers.

import { overview } from "./api.js";
import { h } from "./dom.js";

const DATE_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const SYNONYM_RELATIONS = ["exact", "broad", "narrow", "related"].map(
  (scope) => `${scope}_synonym_of`,
);

export const formatCount = (number) => number.toLocaleString("en");
export const pluralize = (number, noun) => `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;
export const toPercent = (fraction) => Math.round(100 * fraction);
export const formatPercent = (fraction) => `${toPercent(fraction)}%`;
export const capitalize = (text) => text[0].toUpperCase() + text.slice(1);
const normalizeName = (text) => text.replaceAll("_", " ").trim().toLowerCase();
export const renderTime = (time) => h("time", { datetime: time }, DATE_FORMAT.format(new Date(time)));
export const renderChip = (status) => h(`span.chip.${status}`, capitalize(status));

export const toTriple = ({ head, relation, tail }) => [head.id, relation, tail.id];
export const isSameLink = (left, right) => JSON.stringify(toTriple(left)) === JSON.stringify(toTriple(right));
export const getTermUrl = (term) => `#term?${new URLSearchParams({ id: term.id })}`;

/** Render a label that can wrap at underscores and is bidi-isolated from the surrounding text. */
export function renderLabel(term) {
  return h(
    "bdi",
    term.label.split(/(?<=_)/).map((part, index) => [index > 0 && h("wbr"), part]),
  );
}

export const renderTermLink = (term) =>
  term.is_phrase ? renderLabel(term) : h("a", { href: getTermUrl(term), title: term.id }, renderLabel(term));
export const renderTermId = (term) => term.id !== term.label && !term.is_phrase && h("bdi.id", term.id);

/** Render `texts` as one line after `title`. Returns false if `texts` is empty. */
export function renderNameList(title, texts) {
  return (
    texts.length > 0 &&
    h(
      "p.synonyms",
      title,
      texts.map((text, index) => [index > 0 && " · ", h("bdi", text)]),
    )
  );
}

export const filterSynonyms = (term, synonyms) =>
  synonyms.filter((text) => normalizeName(text) !== normalizeName(term.label));

export function renderRelation(id) {
  const label = Object.hasOwn(overview.relations, id) ? overview.relations[id] : id;
  return h("bdi.relation", { title: id }, id.includes(":") ? label : id);
}

/** Render a link, or a new term if `relation` is null. */
export function renderStatement({ head, relation, tail }, renderTerm = renderTermLink) {
  if (!relation) return h("span", h("span.relation", "new term"), " ", renderTerm(head));
  return h("span", renderTerm(head), " ", renderRelation(relation), " ", renderTerm(tail));
}

/** Render a server message, with its backtick spans as code. */
export function renderMessage(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
}

export function renderMeter(fraction) {
  return h("span.meter", { "aria-hidden": "true" }, h("span", { style: { width: formatPercent(fraction) } }));
}
