// What happens when: an edit, an example, a file or a key each lead to one `refresh`.

import { watchFiles } from "./chooser.js";
import { watchCopyButtons } from "./clipboard.js";
import { byId, make, offer } from "./dom.js";
import {
  Notice, addressOf, culprit, fieldsInAddress, fillLists, readFields, watchFields, writeFields,
} from "./fields.js";
import { mapWidth, showMaps } from "./maps.js";
import { PRESETS } from "./presets.js";
import { Latest, call, hasKey, setKey } from "./service.js";
import { showWindow } from "./window.js";

const TYPING_PAUSE = 200; // Milliseconds.
const FILE_START = 16384; // Bytes; a .npy header is never longer.
const drawing = new Latest();
const converting = new Latest();
const fieldNotice = new Notice("problem");
const fileNotice = new Notice("file-problem");
let view = null; // The server's answer for the fields as they stand; null until there is one.
let upload = null; // The chosen file, with its `body_format`.
let timer, drawnWidth, listed;

function transferFields() {
  const { at, ...fields } = readFields();
  return fields;
}

/** Nothing that was worked out for the old fields may be taken for the new. */
function invalidate() {
  clearTimeout(timer);
  drawing.cancel();
  converting.cancel();
  view = null;
  document.body.ariaBusy = "true";
  byId("convert").disabled = byId("code").inert = true;
  byId("converted").textContent = "";
  offer(byId("download"), null);
  fileNotice.clear();
}

function refresh() {
  document.body.ariaBusy = "true";
  const fields = readFields();
  if (addressOf(fields) !== location.search) history.replaceState(null, "", addressOf(fields));
  markPreset();
  byId("picture").hidden = false; // So that its width can be measured.
  drawnWidth = mapWidth() || drawnWidth;
  byId("picture").hidden = !byId("legend").textContent;
  const query = {
    ...fields,
    width: Math.min(Math.max(drawnWidth, 200), 1000),
    base: new URL(".", location.origin + location.pathname).href,
    ...(upload && { file: upload.file.name, body_format: upload.body_format }),
  };
  return drawing.run((signal) => call("explorer/picture", query, { signal }), show, refuse);
}

function settle(newView) {
  view = newView;
  document.body.ariaBusy = null;
  for (const id of ["picture", "code"]) {
    byId(id).classList.toggle("stale", !view);
    byId(id).inert = !view;
  }
  byId("reverse").disabled = !view;
  byId("convert").disabled = !view || !upload;
}

function show(newView) {
  settle(newView);
  fieldNotice.clear();
  byId("key-form").hidden = true;
  byId("picture").hidden = byId("code").hidden = false;
  showMaps(view, view.at);
  showWindow(view, refresh);
  const [source, target] = view.panels;
  byId("src_shape").placeholder = source.shape;
  byId("logical_shape").placeholder = source.logical_shape;
  byId("dst_shape").placeholder = target.shape;
  byId("backend-note").textContent = `Backend for this transfer: ${view.backend}.`;
  for (const id of ["legend", "curl", "python"]) byId(id).textContent = view[id];
  offer(byId("save-picture"), new Blob([view.svg], { type: "image/svg+xml" }));
  // The lists are a convenience: if they fail to come, the next picture asks again.
  listed ??= call("v1/transfers", {}).then(fillLists, () => (listed = null));
}

function refuse(problem) {
  settle(null);
  for (const id of ["src_shape", "logical_shape", "dst_shape"]) byId(id).placeholder = "";
  byId("backend-note").textContent = "";
  if (problem.code === "unauthorized") askForKey();
  else fieldNotice.show(problem, culprit(problem));
}

function askForKey() {
  byId("key-form").hidden = false;
  if (hasKey()) fieldNotice.show({ detail: "The server does not accept this key." }, byId("key"));
  byId("key").focus();
}

function markPreset() {
  const address = addressOf(transferFields());
  const current = PRESETS.find((preset) => addressOf(preset.fields) === address);
  PRESETS.forEach((preset, number) => {
    byId("presets").children[number].ariaCurrent = preset === current ? "true" : null;
  });
  byId("preset-note").textContent = current?.note ?? "";
}

function setUpload(chosen) {
  upload = chosen;
  byId("file-name").textContent = upload?.file.name ?? "";
}

/** Another transfer altogether, which the chosen file is not meant for. */
function open(fields) {
  invalidate();
  setUpload(null);
  writeFields(fields);
  refresh();
}

function visit(fields) {
  history.pushState(null, "", addressOf(fields));
  open(fields);
}

function choose(file) {
  const query = { ...transferFields(), ...(/\.npy$/i.test(file.name) && { body_format: "npy" }) };
  const describe = (signal) =>
    call("explorer/file", query, { signal, body: file.slice(0, FILE_START) });
  const adopt = async ({ body_format, fields }) => {
    invalidate();
    setUpload({ file, body_format });
    writeFields({ ...transferFields(), ...fields });
    await refresh();
    if (view && upload?.file === file) convert();
    else byId("problem")?.scrollIntoView({ block: "center" });
  };
  const reject = (problem) => {
    open(readFields());
    refuseFile(problem);
  };
  converting.run(describe, adopt, reject);
}

function convert() {
  const { file, body_format } = upload;
  const name = view.result_name;
  const read = async (reply) => ({ headers: reply.headers, blob: await reply.blob() });
  const send = (signal) =>
    call("v1/transform", { ...transferFields(), body_format }, { signal, body: file, read });
  fileNotice.clear();
  offer(byId("download"), null);
  byId("converted").textContent = "Converting…";
  converting.run(send, ({ headers, blob }) => {
    const [format, dtype, shape, backend] =
      ["Format", "Dtype", "Shape", "Backend"].map((part) => headers.get(`Tensor-${part}`));
    byId("converted").textContent =
      `${format} ${dtype} (${shape}), ${blob.size.toLocaleString("en")} bytes, made by ${backend}.`;
    Object.assign(byId("download"), { download: name, textContent: `Save ${name}` });
    offer(byId("download"), blob);
    byId("download").focus();
  }, refuseFile);
}

function refuseFile(problem) {
  byId("converted").textContent = "";
  if (problem.code === "unauthorized") return askForKey();
  fileNotice.show(problem, byId("file"));
  byId("file-problem").scrollIntoView({ block: "nearest" });
}

function later() {
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING_PAUSE);
}

byId("presets").append(
  ...PRESETS.map(({ name, fields }) => {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      visit(fields);
    };
    return make("a", { href: addressOf(fields), onclick }, name);
  }),
);
watchFields(() => {
  invalidate();
  later();
});
watchFiles(choose);
watchCopyButtons();
byId("reverse").onclick = () => view && visit(view.reverse);
byId("convert").onclick = convert;
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  setKey(byId("key").value);
  invalidate();
  refresh();
};
addEventListener("resize", () => view && mapWidth() && mapWidth() !== drawnWidth && later());

const openAddress = () => open(fieldsInAddress() ?? PRESETS[0].fields);
addEventListener("popstate", openAddress);
openAddress();
