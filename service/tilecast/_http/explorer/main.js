// What happens when: an edit, an example, a file or a key each lead to one `refresh`.

import { addressOf, readAddress } from "./address.js";
import { watchCopyButtons } from "./clipboard.js";
import { byId, make, offer } from "./dom.js";
import {
  SHAPES, clearFields, originOf, originsAfterReverse, readFields, spareShapes, transferFields,
  watchFields, without, writeFields,
} from "./fields.js";
import { askForKey, hideKeyForm, watchKey } from "./key.js";
import { mapWidth, showMaps } from "./maps.js";
import { Notice, culprit, forgetReadings, shapesReadAnew, showWarnings } from "./notices.js";
import { PRESETS } from "./presets.js";
import { Latest, call } from "./service.js";
import {
  dropResult, resumeFile, setFileAside, setView, uploadQuery, watchUploads,
} from "./upload.js";
import { showWindow } from "./window.js";

const TYPING_PAUSE = 200; // Milliseconds.
const drawing = new Latest();
const notice = new Notice("problem");
const asExample = () => "example";
let view = null; // The server's answer for the fields as they stand; null until there is one.
let timer, drawnWidth;

/** Nothing that was worked out for the old fields may be taken for the new. */
function invalidate() {
  clearTimeout(timer);
  drawing.cancel();
  dropResult();
  setView((view = null));
  document.body.ariaBusy = "true";
  byId("code").inert = true;
}

function refresh() {
  document.body.ariaBusy = "true";
  mirrorFields();
  byId("picture").hidden = false; // So that its width can be measured.
  drawnWidth = mapWidth() || drawnWidth;
  byId("picture").hidden = !byId("legend").textContent;
  return drawing.run(askForPicture, show, refuse);
}

function redraw() {
  invalidate();
  return refresh();
}

function later() {
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING_PAUSE);
}

/** Shapes that an example or Reverse left are dropped once they disagree with the user's own. */
async function askForPicture(signal) {
  const page = {
    width: Math.min(Math.max(drawnWidth, 200), 1000),
    base: new URL(".", location.origin + location.pathname).href,
    ...uploadQuery(),
  };
  const ask = (fields) => call("explorer/picture", { ...fields, ...page }, { signal });
  const [fields, spare] = [readFields(), spareShapes()];
  try {
    return await ask(fields);
  } catch (problem) {
    if (problem.code !== "shape_mismatch" || !spare.length) throw problem;
    const second = ask(without(fields, spare));
    const other = await second.then(() => null, (refusal) => refusal);
    // A blocked target's shape cannot stand in for the source's, so that is not spare after all.
    const isNeeded = fields.dst_shape && other && culprit(other)?.id === "src_shape";
    if (isNeeded || signal.aborted) throw problem;
    clearFields(spare);
    mirrorFields();
    return second;
  }
}

function mirrorFields() {
  const address = addressOf(readFields(), originOf);
  if (address !== location.search + location.hash) history.replaceState(null, "", address);
  const transfer = addressOf(transferFields());
  const current = PRESETS.find((preset) => addressOf(preset.fields) === transfer);
  PRESETS.forEach((preset, number) => {
    byId("presets").children[number].ariaCurrent = preset === current ? "true" : null;
  });
  byId("preset-note").textContent = current?.note ?? "";
}

function settle(newView) {
  setView((view = newView));
  document.body.ariaBusy = null;
  notice.clear();
  showWarnings(view ? [...view.warnings, ...shapesReadAnew(view)] : []);
  for (const id of ["picture", "code"]) {
    byId(id).classList.toggle("stale", !view);
    byId(id).inert = !view;
  }
  byId("reverse").disabled = !view?.reverse;
  byId("no-reverse").textContent = view?.no_reverse ?? "";
  for (const name of SHAPES) {
    const panel = view?.panels[name.startsWith("dst_") ? 1 : 0];
    byId(name).placeholder = panel?.[name.replace(/^(src|dst)_/, "")] ?? "";
  }
}

function show(newView) {
  settle(newView);
  hideKeyForm();
  byId("picture").hidden = byId("code").hidden = false;
  showMaps(view);
  showWindow(view, refresh);
  for (const id of ["legend", "curl", "command", "python"]) byId(id).textContent = view[id];
  byId("backend-note").textContent = `Backend for this transfer: ${view.backend}.`;
  byId("no-curl").textContent =
    view.too_large && `This server would refuse the tensor, so there is no line. ${view.too_large}`;
  document.querySelector("[data-copies=curl]").hidden = !view.curl;
  offer(byId("save-picture"), new Blob([view.svg], { type: "image/svg+xml" }));
}

function refuse(problem) {
  settle(null);
  if (problem.code === "unauthorized") return askForKey();
  if (problem.code) hideKeyForm(); // Only a request with the right key gets this far.
  notice.show(problem, culprit(problem), retry);
  // Unless that would take the field that is being edited off the screen.
  if (!document.activeElement.form) notice.reveal();
}

function retry() {
  redraw();
  resumeFile();
}

/** Another transfer altogether, which the chosen file is not meant for. */
function open(fields, originFor) {
  setFileAside();
  forgetReadings();
  writeFields(fields, originFor);
  redraw();
}

function visit(fields, originFor) {
  history.pushState(null, "", addressOf(fields, originFor));
  open(fields, originFor);
}

function openAddress() {
  open(...(readAddress() ?? [PRESETS[0].fields, asExample]));
}

byId("presets").append(
  ...PRESETS.map(({ name, fields }) => {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      visit(fields, asExample);
    };
    return make("a", { href: addressOf(fields, asExample), onclick }, name);
  }),
);
watchFields(() => {
  invalidate();
  later();
});
watchUploads(redraw);
watchKey(retry);
watchCopyButtons();
byId("reverse").onclick = () => view?.reverse && visit(view.reverse, originsAfterReverse());
addEventListener("online", () => view || retry());
addEventListener("resize", () => view && mapWidth() && mapWidth() !== drawnWidth && later());
addEventListener("popstate", openAddress);
openAddress();
