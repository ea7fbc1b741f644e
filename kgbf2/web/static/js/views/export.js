// Patch preview and download. The downloaded text is exactly the previewed patch.

import { callApi, createSignalFactory } from "../api.js";
import { setChildren, h } from "../dom.js";
import { bindDraft, readDraft, updateDraft } from "../drafts.js";
import { renderError, renderField, renderNote, renderSelect } from "../components/controls.js";
import { formatCount, renderLabel, renderMessage, renderStatement, pluralize } from "../format.js";

const DRAFT_KEY = "export";
const PREVIEW_LINES = 200;
const MAX_OMITTED_CHANGES = 200;

export async function createExportPanel(signal) {
  const { formats, ontologies } = await callApi("patch_choices", {}, signal);
  const createSignal = createSignalFactory(signal);
  const previewContainer = h("div.stack");
  const summary = h("p.muted");
  // The button is above the preview and is never replaced. Pressing it blurs the id field, which reloads the
  // preview between `mousedown` and `click`.
  const downloadButton = h("button.primary", { onclick: downloadCurrentPatch }, "Download");
  let preview = null;

  function createSelect(name, options) {
    const stored = readDraft(DRAFT_KEY)[name];
    const onchange = ({ target }) => (updateDraft(DRAFT_KEY, { [name]: target.value }), updatePreview());
    return renderSelect(options, options.some(([value]) => value === stored) ? stored : null, { onchange });
  }

  const formatSelect = createSelect("format", Object.entries(formats));
  const ontologySelect = createSelect(
    "ontology",
    ontologies.map((name) => [name, name]),
  );
  const prefix = ontologySelect.value || "ID";
  const idsInput = h("input", {
    placeholder: `${prefix}:0009000-${prefix}:0009999`,
    spellcheck: "false",
    oninput: () => (downloadButton.disabled = false),
    // A preview records the ids that it assigns, so it waits for the complete range.
    onchange: updatePreview,
  });
  bindDraft(idsInput, DRAFT_KEY, `ids of ${ontologies.join(" ")}`);

  const getRequest = () => ({
    format: formatSelect.value,
    ontology: ontologySelect.value || null,
    ids: idsInput.value.trim() || null,
  });

  /** Load the preview unless it has the current options. */
  function updatePreview() {
    if (preview?.key !== JSON.stringify(getRequest())) reloadPreview();
  }

  function reloadPreview() {
    preview = { key: JSON.stringify(getRequest()), isShown: false };
    preview.patch = loadPatch(preview, createSignal());
  }

  async function loadPatch(requestedPreview, requestSignal) {
    setChildren(previewContainer, h("p.loading", "Making the patch…"));
    downloadButton.disabled = false;
    try {
      const patch = await callApi("patch", getRequest(), requestSignal);
      const omitted = patch.left_out.slice(0, MAX_OMITTED_CHANGES);
      const ids = omitted.flatMap(({ head, tail }) => (tail ? [head, tail] : [head]));
      const terms = ids.length ? await callApi("summarize_terms", { ids }, requestSignal) : {};
      const counts = listChangeCounts(patch);
      setChildren(summary, counts.join(", ") || "This patch has no changes.");
      setChildren(downloadButton, patch.problems.length ? "Download anyway" : `Download ${patch.filename}`);
      Object.assign(downloadButton, {
        className: patch.problems.length ? "" : "primary",
        disabled: !counts.length,
      });
      setChildren(previewContainer, renderPatch(patch, omitted, terms));
      requestedPreview.isShown = true;
      return patch;
    } catch (error) {
      if (requestSignal.aborted) return null;
      requestedPreview.key = null;
      setChildren(summary);
      setChildren(previewContainer, renderError("No patch.", error.message, reloadPreview));
      return null;
    }
  }

  async function downloadCurrentPatch() {
    updatePreview();
    const wasShown = preview.isShown;
    const patch = await preview.patch;
    if (patch && listChangeCounts(patch).length && (wasShown || !patch.problems.length)) downloadPatch(patch);
  }

  reloadPreview();
  const element = h(
    "div.stack",
    h("div.pair.even", renderField("Format", formatSelect), renderField("Ids for new terms", idsInput)),
    ontologies.length > 1 && renderField("Ontology", ontologySelect),
    h("div.download", downloadButton, summary),
    previewContainer,
  );
  return { element, refresh: reloadPreview };
}

function listChangeCounts({ additions, removals, new_terms, synonyms }) {
  const counts = [
    [additions, "addition"],
    [removals, "removal"],
    [Object.keys(new_terms).length, "new term"],
    [synonyms, "synonym"],
  ];
  return counts.filter(([number]) => number).map((count) => pluralize(...count));
}

/** `omitted` are the first of the patch's omitted changes, and `terms` has their terms by id. */
function renderPatch(patch, omitted, terms) {
  const { text, problems, left_out, warnings } = patch;
  const lines = text.split("\n", PREVIEW_LINES + 1);
  const renderChange = ({ action, head, relation, tail }) =>
    h(
      "li",
      action === "remove" && "removal of ",
      renderStatement({ head: terms[head], relation, tail: terms[tail] }, renderLabel),
    );
  return [
    problems.length > 0 &&
      renderNote(
        "bad",
        h("p", h("strong", "This patch would contradict the ontology.")),
        problems.map((item) => h("p", item.message)),
      ),
    left_out.length > 0 &&
      renderNote(
        "warning.omitted",
        h("p", h("strong", `${pluralize(left_out.length, "change")} left out.`)),
        [...Map.groupBy(omitted, (change) => change.reason)].map(([reason, changes]) => [
          h("p", renderMessage(reason.replace("with --ids", "in the field above"))),
          h("ul", changes.map(renderChange)),
        ]),
        left_out.length > omitted.length &&
          h("p", `And ${formatCount(left_out.length - omitted.length)} more.`),
      ),
    warnings.map((warning) => renderNote("warning", h("p", renderMessage(warning)))),
    listChangeCounts(patch).length > 0 &&
      h(
        "pre.patch",
        { tabindex: "0", role: "region", "aria-label": "The patch" },
        lines.slice(0, PREVIEW_LINES).join("\n"),
        lines.length > PREVIEW_LINES && "\n…",
      ),
  ];
}

function downloadPatch({ text, filename, media_type }) {
  const href = URL.createObjectURL(new Blob([text], { type: media_type }));
  h("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
