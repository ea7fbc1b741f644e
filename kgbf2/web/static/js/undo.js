// Undo and redo. A view listens to the events `beforeundo`, which it may cancel, and `undo`.

import { showLoadFailure } from "./alerts.js";
import { overview, refreshOverview } from "./api.js";
import { saveDecision, setStatus } from "./saving.js";

let isRunning = false;

export const undoBatch = (batch = null) => revertBatch("undo", batch);
export const redoBatch = () => revertBatch("redo", null);

async function revertBatch(method, batch) {
  if (isRunning || !document.dispatchEvent(new Event("beforeundo", { cancelable: true }))) return;
  isRunning = true;
  let savedBatch = null;
  const retry = () => revertBatch(method, batch);
  try {
    // The request names its batch, so that a retry after a lost response cannot undo a second one.
    batch ??= await refreshOverview().then(() => overview[`${method}_batch`]);
    if (batch) savedBatch = await saveDecision(method, { batch }, { retry });
    else setStatus("idle", `Nothing to ${method}.`);
  } catch (error) {
    showLoadFailure(error, retry);
  }
  isRunning = false;
  document.dispatchEvent(new CustomEvent("undo", { detail: savedBatch }));
}
