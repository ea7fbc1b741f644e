// The page of one term, where its links can be removed, moved or added.

import { withRetry } from "../alerts.js";
import { callApi, overview } from "../api.js";
import { setChildren, h } from "../dom.js";
import { reloadView, renderError, renderNote, renderPanel } from "../components/controls.js";
import { createDiagram } from "../components/diagram.js";
import { addLink, moveLink, removeLink } from "../components/link-editor.js";
import { buildTermSubgraph } from "../components/subgraph.js";
import { editTerm, withdrawTerm } from "../components/term-editor.js";
import { saveDecision } from "../saving.js";
import {
  renderChip,
  formatCount,
  renderLabel,
  renderNameList,
  pluralize,
  renderRelation,
  renderStatement,
  filterSynonyms,
  renderTermId,
  renderTermLink,
  toTriple,
} from "../format.js";

export async function renderTermView(urlParameters, signal) {
  const id = urlParameters.get("id");
  const page = h("div.page");
  const withReload = (edit) => withRetry(async () => (await edit()) && withRetry(loadTerm)());

  async function loadTerm() {
    const details = await callApi("term", { id }, signal);
    const diagramContainer = h("div", h("p.loading", "Loading…"));
    const addButton =
      !details.term.obsolete &&
      h("button", { onclick: withReload(() => addLink(details.term)) }, "Add a link");
    const links = h(
      "div.stack",
      renderPanel(
        "Its links",
        renderLinks(details.outgoing, (edge) => [
          renderRelation(edge.relation),
          " ",
          renderTermLink(edge.tail),
        ]),
        addButton,
      ),
      renderPanel(
        "Links to it",
        renderLinks(details.incoming, (edge) => [
          renderTermLink(edge.head),
          " ",
          renderRelation(edge.relation),
          " ",
          h("span.muted", renderLabel(edge.tail)),
        ]),
      ),
      details.unlisted > 0 && h("p.muted", `${formatCount(details.unlisted)} more links are not listed.`),
    );
    setChildren(
      page,
      renderHeading(details, details.term.is_new && renderEditButtons(details.term)),
      h("div.columns", links, renderPanel("In the graph", diagramContainer)),
    );
    if (!details.term.obsolete) loadDiagram(diagramContainer, details.term);
    else setChildren(diagramContainer, h("p.muted", "An obsolete term has no place."));
  }

  function renderEditButtons(term) {
    const onWithdraw = async () => (await withdrawTerm(term)) && (location.hash = "#changes");
    return [
      h("button", { onclick: withReload(() => editTerm(term)) }, "Edit"),
      h("button", { onclick: onWithdraw }, "Withdraw"),
    ];
  }

  async function loadDiagram(diagramContainer, term) {
    try {
      let hierarchy = null;
      while (!hierarchy) hierarchy = await callApi("surroundings", { id: term.id }, signal);
      setChildren(diagramContainer, createDiagram(buildTermSubgraph(hierarchy)));
    } catch (error) {
      const retry = () => loadDiagram(diagramContainer, term);
      setChildren(diagramContainer, renderError("No diagram.", error.message, retry));
    }
  }

  function renderLinks(list, renderLink) {
    if (!list.length) return h("p.muted", "None.");
    const collator = new Intl.Collator(undefined, { numeric: true });
    const getSortKey = (edge) =>
      `${edge.relation !== overview.upward} ${edge.relation} ${edge.head.label} ${edge.tail.label}`;
    list.sort((first, other) => collator.compare(getSortKey(first), getSortKey(other)));
    return h(
      "ul.rows",
      list.map((edge) =>
        h(
          `li.${edge.status}`,
          h("span.statement", renderLink(edge)),
          renderStatus(edge),
          renderActions(edge),
        ),
      ),
    );
  }

  function renderActions(edge) {
    const renderButton = (text, edit) =>
      h(
        "button.subtle",
        { onclick: withReload(edit), "aria-label": `${text}: ${renderStatement(edge).textContent}` },
        text,
      );
    if (edge.status !== "rejected")
      return [renderButton("Move", () => moveLink(edge)), renderButton("Remove", () => removeLink(edge))];
    const restoreLink = () =>
      saveDecision("decide", { link: toTriple(edge), verdict: "accept" }, { retry: withReload(restoreLink) });
    return renderButton("Restore", restoreLink);
  }

  await loadTerm();
  document.addEventListener("undo", ({ detail }) => detail && loadTerm().catch(reloadView), { signal });
  return page;
}

function renderStatus({ status, sources }) {
  if (status === "accepted") return h("span.chip.accepted", sources.length ? "Kept" : "Added");
  return status !== "pending" && renderChip(status === "rejected" ? "removed" : status);
}

function renderHeading({ term, synonyms, xrefs, replaced_by, pending }, editButtons) {
  const getQueueUrl = (name) => `#queue?${new URLSearchParams({ [name]: term.id })}`;
  return h(
    "section.end.head",
    h("h2", renderLabel(term)),
    renderTermId(term),
    h("p.definition", term.description ?? h("span.muted", "No definition.")),
    renderNameList("Also: ", filterSynonyms(term, synonyms)),
    renderNameList("Cross-references: ", xrefs),
    term.obsolete &&
      renderNote(
        "warning",
        h(
          "p",
          "This term is obsolete.",
          replaced_by.map((other) => [" Use ", renderTermLink(other), "."]),
        ),
      ),
    h(
      "div.buttons",
      pending > 0 &&
        h("a.button.primary", { href: getQueueUrl("term") }, `Review its ${pluralize(pending, "candidate")}`),
      !term.obsolete && h("a.button", { href: getQueueUrl("branch") }, "Review this branch"),
      editButtons,
    ),
  );
}
