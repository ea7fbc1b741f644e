// The form that adds a new term, with links proposed from its label and definition.

import { callApi, createSignalFactory, overview } from "../api.js";
import { setChildren, h } from "../dom.js";
import { bindDraft, deleteDraft, readDraft, updateDraft } from "../drafts.js";
import {
  renderError,
  renderField,
  renderNote,
  renderPanel,
  getRelationOptions,
  renderSelect,
} from "../components/controls.js";
import { createTermPicker } from "../components/picker.js";
import { createTermFields } from "../components/term-editor.js";
import { saveDecision } from "../saving.js";
import {
  renderMeter,
  renderLabel,
  formatPercent,
  renderRelation,
  renderTermId,
  renderTermLink,
} from "../format.js";

const DRAFT_KEY = "new term";

export function renderNewTermView(_, signal) {
  const createProposalSignal = createSignalFactory(signal);
  const termFields = createTermFields(DRAFT_KEY, null, signal);
  const relation = renderSelect([...(overview.upward ? [] : [["", "Any"]]), ...getRelationOptions()]);
  bindDraft(relation, DRAFT_KEY, "relation", overview.upward);
  const comment = bindDraft(h("input", { placeholder: "Optional" }), DRAFT_KEY, "comment");
  const [list, resultContainer] = [h("div"), h("div", { role: "status" })];
  const addButton = h("button.primary", "Add the term");
  const tailPicker = createTermPicker({
    label: "Another term to link to",
    placeholder: "Or search for another term",
    onPick: addProposal,
  });
  // Enter in the empty search field must not submit the form.
  tailPicker.input.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  let proposals = readDraft(DRAFT_KEY).proposals ?? [];

  async function loadProposals() {
    const requestSignal = createProposalSignal();
    setChildren(resultContainer);
    setChildren(list, h("p.loading", "Asking the model…"));
    try {
      const { label, description } = termFields.getValues();
      const request = { label, description, relation: relation.value || null };
      const newProposals = await callApi("propose", request, requestSignal);
      const checked = proposals.filter((proposal) => proposal.isChecked);
      proposals = [
        ...checked,
        ...newProposals.filter((proposal) => !checked.some((other) => isSameProposal(other, proposal))),
      ];
    } catch (error) {
      if (requestSignal.aborted) return;
      setChildren(resultContainer, renderError("No proposals.", error.message, loadProposals));
    }
    renderProposals();
    list.querySelector("input")?.focus();
  }

  function addProposal(tail) {
    const link = { relation: relation.value || Object.keys(overview.relations)[0], tail, model: null };
    const existing = proposals.find((proposal) => isSameProposal(proposal, link));
    if (!existing) proposals.unshift(link);
    (existing ?? link).isChecked = true;
    tailPicker.clear();
    renderProposals();
  }

  function renderRow(proposal) {
    const onchange = ({ target }) => ((proposal.isChecked = target.checked), storeSelection());
    return h(
      "li",
      h(
        "label",
        h("input", { type: "checkbox", checked: proposal.isChecked, onchange }),
        h(
          "span",
          renderRelation(proposal.relation),
          " ",
          h("strong", renderLabel(proposal.tail)),
          " ",
          renderTermId(proposal.tail),
          h("small", proposal.tail.description),
        ),
        proposal.probability != null &&
          h("span.metric", formatPercent(proposal.probability), renderMeter(proposal.probability)),
      ),
    );
  }

  function storeSelection() {
    updateDraft(DRAFT_KEY, { proposals: proposals.length ? proposals : undefined });
    addButton.disabled = !proposals.some((proposal) => proposal.isChecked);
  }

  function renderProposals() {
    const hint = overview.models.length
      ? "Type a label and a definition, and the model proposes where the term belongs."
      : ["There is no model yet, so search for the parents yourself, or run ", h("code", "kgbf2 train"), "."];
    setChildren(list, proposals.length ? h("ul.checklist", proposals.map(renderRow)) : h("p.muted", hint));
    storeSelection();
  }

  async function submitTerm(event) {
    event.preventDefault();
    if (!termFields.label.reportValidity()) return;
    const parameters = {
      ...termFields.getValues(),
      links: proposals
        .filter((proposal) => proposal.isChecked)
        .map((proposal) => [proposal.relation, proposal.tail.id, proposal.model]),
      comment: comment.value.trim() || null,
    };
    const onFailure = (heading, text) => setChildren(resultContainer, renderError(heading, text));
    const savedBatch = await saveDecision("add_term", parameters, { onFailure });
    if (!savedBatch) return termFields.checkNames(); // Another curator may have taken the name.
    createProposalSignal();
    deleteDraft(DRAFT_KEY);
    termFields.clear();
    [proposals, comment.value, relation.value] = [[], "", overview.upward ?? ""];
    renderProposals();
    setChildren(
      resultContainer,
      renderNote(
        "good",
        h(
          "p",
          "Added ",
          renderTermLink(savedBatch.entries[0].head),
          ". It gets its id when you export a patch.",
        ),
      ),
    );
    termFields.label.focus();
  }

  renderProposals();
  document.addEventListener("undo", () => setChildren(resultContainer), { signal });
  const proposeButton = h("button.primary", { disabled: !overview.models.length }, "Propose places");
  const onPropose = (event) => (event.preventDefault(), loadProposals());
  const fields = [termFields.fields, renderField("Relation", relation)];
  const choices = [
    list,
    tailPicker.element,
    resultContainer,
    h("div.last", renderField("Comment", comment), addButton),
  ];
  return h(
    "div.page",
    h(
      "div.columns.narrow-first",
      renderPanel(
        "The new term",
        h("form", { onsubmit: onPropose }, fields, proposeButton, termFields.nameCheck),
      ),
      renderPanel("Where it belongs", h("form", { onsubmit: submitTerm }, choices)),
    ),
  );
}

const isSameProposal = (left, right) => left.relation === right.relation && left.tail.id === right.tail.id;
