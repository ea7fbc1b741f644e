// The evidence panel: reasons, existing links, sentences, PMIDs, similar facts, paths and model scores.

import { h } from "../dom.js";
import { renderPanel } from "../components/controls.js";
import { renderMeter, formatPercent, renderRelation, renderStatement, renderTermLink } from "../format.js";

export function renderEvidence(
  { head, tail, paths, similar, sentences, pmids, existing, reasons: allReasons, scores: allScores },
  proposingModel,
) {
  const scores = allScores.filter(({ model, score }) => model !== proposingModel && score != null);
  const reasons = allReasons.filter(({ model }) => model === (proposingModel ?? allReasons[0].model));
  const renderSection = (title, items, renderItem) =>
    items.length > 0 &&
    h(
      "section",
      h("h3", title),
      h(
        "ul",
        items.map((item) => h("li", renderItem(item))),
      ),
    );
  const sections = [
    renderSection("Reasons for the score", reasons, renderReason),
    renderSection("The head already has", existing, (link) => [
      renderRelation(link.relation),
      " ",
      renderTermLink(link.tail),
    ]),
    renderSection("Sentences with both terms", sentences, renderSentence),
    pmids.length > 0 && h("section", h("h3", "PubMed"), h("p.pmids", pmids.map(renderPubMedLink))),
    renderSection("Similar known facts", similar, (fact) => [renderStatement(fact), h("small", fact.reason)]),
    renderSection("Connecting paths", paths, (path) => renderPath(path, head, tail)),
  ].filter(Boolean);
  return renderPanel(
    "Evidence",
    h(
      "div.evidence",
      sections.length ? sections : h("p.muted", "No path, similar fact or sentence connects these terms."),
      scores.length > 0 &&
        h(
          "section",
          h("h3", proposingModel ? "Other models" : "Models"),
          h("table.scores", h("tbody", scores.map(renderScoreRow))),
        ),
    ),
  );
}

function renderReason({ text, weight, feature, facts }) {
  const sign = weight < 0 ? "−" : "+";
  return [
    weight != null && [h("strong", { title: feature }, sign, Math.abs(weight).toFixed(1)), " "],
    h("bdi", text),
    facts.map((fact) => h("p.analogy", renderStatement(fact))),
  ];
}

function renderPath({ terms, links, support }, head, tail) {
  const getRole = (term) => (term.id === head.id ? "head" : term.id === tail.id ? "tail" : "between");
  const renderHop = (link, source) =>
    h(
      "span.hop",
      link.head.id === source.id
        ? [renderRelation(link.relation), " →"]
        : ["← ", renderRelation(link.relation)],
    );
  return h(
    "p.path",
    terms.map((term, index) => [
      h(`span.${getRole(term)}`, renderTermLink(term)),
      links[index] && [" ", renderHop(links[index], term), renderSupport(support[index]), " "],
    ]),
  );
}

function renderSupport({ count, pmids }) {
  const parts = [...(count > 1 ? [`${count}×`] : []), ...pmids.map(renderPubMedLink)];
  return parts.length > 0 && h("small", " (", parts.map((part, index) => [index > 0 && ", ", part]), ")");
}

function renderSentence({ sentence, source, document }) {
  return [h("blockquote", { dir: "auto" }, sentence), h("small", { title: source }, document)];
}

function renderPubMedLink(pmid) {
  const href = `https://pubmed.ncbi.nlm.nih.gov/${encodeURIComponent(pmid)}/`;
  return h("a", { href, target: "_blank", rel: "noreferrer" }, pmid);
}

function renderScoreRow({ model, score, probability, learned }) {
  const confidence = probability != null ? formatPercent(probability) : `score ${score.toFixed(2)}`;
  return h(
    "tr",
    h("th", { scope: "row" }, model),
    h("td", learned ? h("small", "trained on this fact") : probability != null && renderMeter(probability)),
    h("td", !learned && confidence),
  );
}
