// The evidence for a phrase that `discover` proposed, and buttons that accept it in another way.

import { overview } from "../api.js";
import { h } from "../dom.js";
import { renderPanel } from "../components/controls.js";
import { pluralize, renderLabel, renderRelation, SYNONYM_RELATIONS } from "../format.js";

const [EXACT_SYNONYM] = SYNONYM_RELATIONS;
const escapePattern = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");

/** Render what stands below the label of a proposed phrase, in place of an id and a definition. */
export function renderPhraseSummary({ head, relation }, { mentions, abbreviation }) {
  const kind = SYNONYM_RELATIONS.includes(relation) ? "A new synonym" : "A new term";
  return h(
    "section.end.head",
    h("h2", renderLabel(head)),
    h("p.definition", `${kind}, with ${pluralize(mentions, "mention")} in the text.`),
    abbreviation && h("p.synonyms", "Abbreviated as ", h("bdi", abbreviation)),
  );
}

/** `createCorrectHandler(relation, term)` returns a handler that accepts the phrase with that link. */
export function renderProposal(candidate, proposal, createCorrectHandler) {
  const sentences = proposal.sentences.map(({ sentence, document }) =>
    h(
      "li",
      h("blockquote", { dir: "auto" }, highlightPhrase(sentence, proposal.phrase)),
      h("small", document),
    ),
  );
  const buttons = listAlternatives(candidate, proposal).map(([relation, term]) =>
    h(
      "button",
      { type: "button", title: term.description ?? term.id, onclick: createCorrectHandler(relation, term) },
      h("span", renderRelation(relation), " ", renderLabel(term)),
    ),
  );
  return h(
    "div.support",
    renderPanel("In the text", h("div.evidence", h("ul", sentences))),
    renderPanel(
      "Accept instead",
      h("div.buttons", buttons),
      h("p.muted", "Correct chooses any other term, or another scope of a synonym."),
    ),
  );
}

function listAlternatives({ relation, tail }, { parents }) {
  if (SYNONYM_RELATIONS.includes(relation)) return overview.upward ? [[overview.upward, tail]] : [];
  const otherParents = parents.filter((parent) => parent.id !== tail.id);
  return [...otherParents.map((parent) => [relation, parent]), [EXACT_SYNONYM, tail]];
}

function highlightPhrase(sentence, phrase) {
  const words = phrase.split(/[\s-]+/).map(escapePattern);
  const pattern = new RegExp(`(${words.join("[\\s-]+")})`, phrase === phrase.toUpperCase() ? "u" : "iu");
  return sentence.split(pattern).map((part, index) => (index % 2 ? h("strong", part) : part));
}
