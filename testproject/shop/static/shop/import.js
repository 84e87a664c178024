const bar = document.querySelector("progress");
const status = document.querySelector("#status");
const ENDINGS = { succeeded: "Done", failed: "Failed", cancelled: "Cancelled" };

async function poll() {
  try {
    const { state, progress } = await (await fetch(bar.dataset.url)).json();
    const word = ENDINGS[state] ?? (state === "running" ? "Importing" : "Waiting for a worker");
    status.textContent = progress ? `${word}: ${progress.done} of ${progress.total} products.` : `${word}.`;
    bar.value = progress ? progress.done / progress.total : 0;
    if (state in ENDINGS) return;
  } catch {
    status.textContent = "The shop does not answer. Trying again.";
  }
  setTimeout(poll, 300);
}

poll();
