// The text fields of a new term, and the dialogs that edit and withdraw one.

import { callApi, createSignalFactory, sleep } from "../api.js";
import { setChildren, h } from "../dom.js";
import { bindDraft, deleteDraft } from "../drafts.js";
import { renderLabel, renderTermLink } from "../format.js";
import { renderField, renderNote } from "./controls.js";
import { createDecisionDialog } from "./decision-dialog.js";

const CHECK_DELAY_MS = 120;
const MAX_SIMILAR_TERMS = 4;

/**
 * Create the fields for a label, a definition and synonyms, which are stored in the draft `draftKey`.
 * `details` is the `term` response for the term to edit, or null for a term to add.
 */
export function createTermFields(draftKey, details = null, signal = null) {
  const createSignal = createSignalFactory(signal);
  const id = details?.term.id ?? null;
  const label = h("input", { required: true, autocomplete: "off", "data-focus": true });
  const description = h("textarea", { rows: 4 });
  const synonyms = h("textarea", { rows: 2, placeholder: "One on each line" });
  const homonym = h("input", { type: "checkbox" });
  const nameCheck = h("div", { role: "status" });
  bindDraft(label, draftKey, "label", details?.term.label);
  bindDraft(description, draftKey, "description", details?.term.description);
  bindDraft(synonyms, draftKey, "synonyms", details?.exact_synonyms.join("\n"));
  for (const input of [label, description]) input.addEventListener("input", checkNames);
  // The declaration is about the terms that were shown, which another label does not have.
  label.addEventListener("input", () => (homonym.checked = false));

  async function checkNames() {
    const requestSignal = createSignal();
    if (!label.value.trim()) return setChildren(nameCheck);
    await sleep(CHECK_DELAY_MS);
    const [duplicates, matches] = await Promise.all([
      callApi("find_duplicates", { label: label.value, description: description.value, id }, requestSignal),
      callApi("search", { text: label.value, limit: MAX_SIMILAR_TERMS }, requestSignal),
    ]);
    if (!duplicates.length) homonym.checked = false;
    const similarTerms = matches.map(({ term }) => term).filter((term) => term.id !== id);
    setChildren(
      nameCheck,
      duplicates.length
        ? renderNote(
            "warning",
            h("p", "A term has this name or definition already: ", renderTermList(duplicates)),
            h("label.checkbox-label", homonym, "Mine means something else"),
          )
        : similarTerms.length > 0 &&
            renderNote("plain", h("p", "Terms with a similar name: ", renderTermList(similarTerms))),
    );
  }

  checkNames();
  return {
    label,
    nameCheck,
    checkNames,
    fields: [
      renderField("Label", label),
      renderField("Definition", description),
      renderField("Exact synonyms", synonyms),
    ],
    getValues: () => ({
      label: label.value.trim(),
      description: description.value.trim(),
      synonyms: synonyms.value.split("\n").filter((text) => text.trim()),
      homonym: homonym.checked,
    }),
    clear() {
      label.value = description.value = synonyms.value = "";
      homonym.checked = false;
      checkNames();
    },
  };
}

const renderTermList = (terms) => terms.map((term, index) => [index > 0 && " · ", renderTermLink(term)]);

export async function editTerm({ id }) {
  const draftKey = `term:${id}`;
  const termFields = createTermFields(draftKey, await callApi("term", { id }));
  const dialog = createDecisionDialog({
    title: "Edit the new term",
    method: "edit_term",
    getParameters: () => ({ edit: { term: id, ...termFields.getValues() } }),
    getButtonText: () => "Save",
  });
  dialog.resetWarnings();
  const savedBatch = await dialog.open(termFields.fields, termFields.nameCheck);
  if (savedBatch) deleteDraft(draftKey);
  return savedBatch;
}

export function withdrawTerm(term) {
  const dialog = createDecisionDialog({
    title: "Withdraw the new term",
    method: "withdraw_term",
    // The server's warnings name the other curators whose decisions this retracts.
    getParameters: () => ({ id: term.id, overrule: true }),
    getButtonText: () => "Withdraw",
    buttonClass: "reject",
  });
  dialog.checkInput();
  return dialog.open(
    h("p.subject", renderLabel(term)),
    h("p.muted", "This retracts the term with its links and synonyms. Undo restores them."),
  );
}
