// The user's file, from its choice to the saved result.
//
// A file and an example never share the form: an example's values say nothing about the file, yet
// would convert it without an error. Whichever comes second sets the other aside, and says so.

import { watchFiles } from "./chooser.js";
import { byId, make, offer } from "./dom.js";
import {
  SHAPES, clearFields, listed, namesFrom, originOf, readFields, setField, transferFields, without,
} from "./fields.js";
import { askForKey } from "./key.js";
import { Notice } from "./notices.js";
import { Latest, call } from "./service.js";

const FILE_START = 16384; // Bytes; a .npy header is never longer.
const reading = new Latest();
const converting = new Latest();
const notice = new Notice("file-problem");
let upload = null; // The chosen file, and what the server found out about it.
let unread = null; // A chosen file that the server has yet to see.
let spare = {}; // The example's values that were set aside.
let view = null;
let redraw; // Draws the fields as they stand, and settles once that is done.

/** What a picture's query says of the file. */
export const uploadQuery = () => (upload ? { file: upload.file.name, ...upload.found } : {});

/** The server's answer for the fields as they stand, or null while there is none. */
export function setView(newView) {
  view = newView;
  byId("convert").disabled = !view || !upload || Boolean(view.too_large);
  if (upload && view?.too_large) {
    const hint = "The command and the Python lines below have no such limit.";
    notice.show({ detail: view.too_large, hint }, byId("file"));
  }
  if (upload) offerSpareValues();
}

/** A result that was made from other fields must not be saved as if from these. */
export function dropResult() {
  converting.cancel();
  byId("converted").textContent = "";
  offer(byId("download"), null);
  if (!unread) notice.clear();
}

function setUpload(chosen) {
  reading.cancel();
  upload = chosen;
  unread = null;
  byId("file-name").textContent = upload?.file.name ?? "";
  byId("remove").hidden = !upload;
  byId("aside").hidden = true;
}

function showAside(words, action, onclick) {
  const button = make("button", { type: "button", onclick }, action);
  byId("aside").replaceChildren(make("span", {}, ...words), button);
  byId("aside").hidden = false;
}

/** For when the form moves on to another transfer altogether. */
export function setFileAside() {
  const file = upload?.file ?? unread;
  if (!file) return;
  setUpload(null);
  const words = [make("strong", {}, file.name), " was set aside, since this is another transfer."];
  showAside(words, "Use it here", () => choose(file));
}

function offerSpareValues() {
  const filled = Object.keys(readFields());
  // ND names no axes, so it is no source to suggest for a target that the user has chosen.
  if (spare.src_format === "ND" && filled.includes("dst_format")) filled.push("src_format");
  const wanted = without(spare, filled);
  byId("aside").hidden = true;
  if (!listed(wanted)) return;
  const words = "The example's values were taken out, since your file may differ: ";
  showAside([words, make("code", {}, listed(wanted))], "Use them for this file", () => {
    for (const [name, value] of Object.entries(wanted)) {
      if (!readFields()[name]) setField(name, value);
    }
    redrawAndConvert();
  });
}

function choose(file) {
  const lent = [...namesFrom("example"), ...namesFrom("file")];
  const query = { ...without(transferFields(), lent), file: file.name };
  const body = file.slice(0, FILE_START);
  const reject = (problem) => {
    setUpload(null);
    if (problem.mayPass || problem.code === "unauthorized") unread = file;
    redraw();
    refuse(problem, () => choose(file), `${file.name}: `);
  };
  dropResult();
  unread = file;
  const describe = (signal) => call("explorer/file", query, { signal, body });
  reading.run(describe, (described) => adopt(file, described), reject);
}

function adopt(file, { fields, ...found }) {
  const ofExample = namesFrom("example");
  const values = Object.fromEntries(ofExample.map((name) => [name, readFields()[name]]));
  if (ofExample.length || !upload) spare = without(values, SHAPES);
  clearFields([...ofExample, ...namesFrom("file"), "at"]);
  for (const [name, value] of Object.entries(fields)) {
    if (originOf(name) || value !== readFields()[name]) setField(name, value, "file");
  }
  setUpload({ file, found });
  if (ofExample.length) redraw();
  else redrawAndConvert();
}

async function redrawAndConvert() {
  const chosen = upload;
  await redraw();
  if (upload === chosen && !byId("convert").disabled) convert();
}

/** Takes up a file that was chosen while the server was out of reach, or wanted a key. */
export function resumeFile() {
  if (unread) choose(unread);
}

function convert() {
  const { file, found } = upload;
  const { result_name: name } = view;
  const query = { ...transferFields(), body_format: found.body_format };
  const read = async (reply) => ({ headers: reply.headers, blob: await reply.blob() });
  const send = (signal) => call("v1/transform", query, { signal, body: file, read });
  dropResult();
  byId("converted").textContent = "Converting…";
  converting.run(send, (reply) => offerResult(name, reply), (problem) => refuse(problem, convert));
}

function offerResult(name, { headers, blob }) {
  const [format, dtype, shape, backend] =
    ["Format", "Dtype", "Shape", "Backend"].map((part) => headers.get(`Tensor-${part}`));
  const size = blob.size.toLocaleString("en");
  const caution = document.querySelector(".warning") ? " Read the warning above first." : "";
  byId("converted").textContent =
    `${format} ${dtype} (${shape}), ${size} bytes, made by ${backend}.${caution}`;
  Object.assign(byId("download"), { download: name, textContent: `Save ${name}` });
  offer(byId("download"), blob);
  if (!document.activeElement.form) byId("download").focus();
}

function refuse(problem, retry, prefix = "") {
  const needsKey = problem.code === "unauthorized";
  byId("converted").textContent = needsKey ? `${prefix}The file waits for the key.` : "";
  if (needsKey) return askForKey();
  notice.show({ ...problem, detail: prefix + problem.detail }, byId("file"), retry);
  notice.reveal();
}

export function watchUploads(onChange) {
  redraw = onChange;
  watchFiles(choose);
  byId("convert").onclick = convert;
  byId("remove").onclick = () => {
    setUpload(null);
    redraw();
  };
}
