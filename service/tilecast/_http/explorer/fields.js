// The transfer's fields, and where each one's value came from.
//
// A value is the user's own once they have typed or picked it. Until then it has an origin:
// "example", "reverse" or "file". It is marked as such, and gives way to what the user says.

import { byId } from "./dom.js";

const controls = [...byId("transfer").elements].filter((control) => control.name);
const folds = [...byId("transfer").querySelectorAll("details")];
const namesOfKind = (kind) => controls.filter((c) => c.dataset.kind === kind).map((c) => c.name);
export const NAMES = controls.map((control) => control.name);
export const SHAPES = namesOfKind("SHAPE");
export const ORIGINS = { example: "example", reverse: "from Reverse", file: "from the file" };
const origins = new Map();

export const originOf = (name) => origins.get(name);
export const namesFrom = (origin) => NAMES.filter((name) => originOf(name) === origin);

/** The fields that are filled in. */
export function readFields() {
  const entries = controls.map((control) => [control.name, control.value.trim()]);
  return Object.fromEntries(entries.filter(([, value]) => value));
}

export function without(fields, names) {
  return Object.fromEntries(Object.entries(fields).filter(([name]) => !names.includes(name)));
}

/** Those that the service's own routes take. */
export const transferFields = () => without(readFields(), ["at"]);

/** With no `origin`, the value is the user's. */
export function setField(name, value, origin) {
  const control = byId(name);
  // An unknown choice from an address is kept, so that the server can say what is wrong.
  if (control.options && ![...control.options].some((option) => option.value === value)) {
    control.append(new Option(value));
  }
  control.value = value;
  setOrigin(name, value ? origin : undefined);
}

export function clearFields(names) {
  for (const name of names) setField(name, "");
}

/** `originFor` gives the origin of each field by its name. */
export function writeFields(fields, originFor) {
  for (const name of NAMES) setField(name, fields[name] ?? "", originFor(name));
}

function setOrigin(name, origin) {
  origins.set(name, origin);
  const label = byId(name).labels[0];
  if (origin) label.dataset.origin = ORIGINS[origin];
  else delete label.dataset.origin;
  byId(name).classList.toggle("lent", Boolean(origin));
  folds.forEach(summarise);
}

/** A closed fold must not hide what it does. */
function summarise(fold) {
  const filled = Object.entries(readFields()).filter(([name]) => fold.contains(byId(name)));
  fold.querySelector(".filled").textContent = listed(Object.fromEntries(filled));
}

export function listed(fields) {
  return Object.entries(fields).map((entry) => entry.join("=")).join("  ");
}

/** The shapes that an example or Reverse left, if the user has since given a shape of their own. */
export function spareShapes() {
  const filled = SHAPES.filter((name) => readFields()[name]);
  const spare = filled.filter((name) => ["example", "reverse"].includes(originOf(name)));
  return spare.length < filled.length ? spare : [];
}

/** The origin of a field that Reverse fills in. An example turned round is still an example. */
export function originsAfterReverse() {
  const [fields, ofExample] = [readFields(), namesFrom("example")];
  const mirror = (name) => name.replace(/^(src|dst)_/, (end) => (end === "src_" ? "dst_" : "src_"));
  const sources = (name) => {
    if (SHAPES.includes(name)) return SHAPES;
    return [fields[mirror(name)] ? mirror(name) : name];
  };
  return (name) => (sources(name).some((each) => ofExample.includes(each)) ? "example" : "reverse");
}

/** `onEdit` hears of every change that the user makes. */
export function watchFields(onEdit) {
  const edited = ({ name, dataset }) => {
    setOrigin(name, undefined);
    // An index means nothing in another shape.
    if (["SHAPE", "FORMAT"].includes(dataset.kind)) clearFields(["at"]);
    // Reverse's shapes are those of its source, and would be read in another order.
    if (name === "src_format") clearFields(SHAPES.filter((shape) => originOf(shape) === "reverse"));
    onEdit();
  };
  for (const control of controls) control.addEventListener("input", () => edited(control));
  for (const list of document.querySelectorAll(".picker select")) {
    const input = list.previousElementSibling;
    list.selectedIndex = -1;
    // Picking what an example left must count as a choice, so that is never shown as picked.
    list.addEventListener("focus", () => (list.value = originOf(input.name) ? "" : input.value));
    list.addEventListener("change", () => {
      input.value = list.value;
      edited(input);
    });
  }
}
