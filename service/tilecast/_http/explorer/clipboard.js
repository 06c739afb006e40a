// The Copy buttons.

import { byId } from "./dom.js";

async function copy(button) {
  const lines = byId(button.dataset.copies);
  try {
    await navigator.clipboard.writeText(lines.textContent);
  } catch {
    // Over plain HTTP, only localhost has the clipboard API.
    getSelection().selectAllChildren(lines);
    if (!document.execCommand("copy")) return;
  }
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

export function watchCopyButtons() {
  for (const button of document.querySelectorAll("[data-copies]")) {
    button.onclick = () => copy(button);
  }
}
