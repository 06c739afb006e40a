// A file, picked in the dialog or dropped anywhere on the page.

import { byId } from "./dom.js";

export function watchFiles(onFile) {
  const highlight = (on) => document.body.classList.toggle("dragging", on);
  byId("file").onchange = ({ target }) => {
    if (target.files.length) onFile(target.files[0]);
    target.value = ""; // Or choosing the same file again would go unheard.
  };
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    highlight(true);
  });
  addEventListener("dragleave", () => highlight(false));
  addEventListener("drop", (event) => {
    highlight(false);
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    onFile(event.dataTransfer.files[0]);
  });
}
