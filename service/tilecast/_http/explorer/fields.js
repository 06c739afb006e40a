// The transfer's fields, the address that mirrors them, and problems shown beside them.

import { byId, make } from "./dom.js";

const controls = [...byId("transfer").elements].filter((control) => control.name);
const NAMES = controls.map((control) => control.name);
const SHAPES = ["src_shape", "logical_shape", "dst_shape"];

/** The fields that are filled in. */
export function readFields() {
  const entries = controls.map((control) => [control.name, control.value.trim()]);
  return Object.fromEntries(entries.filter(([, value]) => value));
}

export function writeFields(fields) {
  for (const control of controls) {
    const value = fields[control.name] ?? "";
    // An unknown choice from an address is kept, so that the server can say what is wrong.
    if (control.options && ![...control.options].some((option) => option.value === value)) {
      control.append(new Option(value));
    }
    control.value = value;
  }
}

export function addressOf(fields) {
  const entries = NAMES.filter((name) => fields[name]).map((name) => [name, fields[name]]);
  return `?${new URLSearchParams(entries)}`.replace(/%2C|%3A/g, decodeURIComponent);
}

export function fieldsInAddress() {
  const entries = [...new URLSearchParams(location.search)].filter(([n]) => NAMES.includes(n));
  return entries.length ? Object.fromEntries(entries) : null;
}

/** `onEdit` hears of every change that the user makes. */
export function watchFields(onEdit) {
  const edited = (control) => {
    // An index means nothing in another shape.
    if (SHAPES.includes(control.name) || control.name.endsWith("format")) byId("at").value = "";
    onEdit();
  };
  for (const control of controls) control.addEventListener("input", () => edited(control));
  for (const list of document.querySelectorAll(".picker select")) {
    const input = list.previousElementSibling;
    list.addEventListener("focus", () => (list.value = input.value));
    list.addEventListener("change", () => {
      input.value = list.value;
      edited(input);
    });
  }
}

export function fillLists(catalogue) {
  for (const list of document.querySelectorAll(".picker select")) {
    list.replaceChildren(...catalogue[list.dataset.lists].map((name) => new Option(name)));
    list.selectedIndex = -1;
  }
}

/** The field at fault: the one that the problem names, or else the likeliest for its code. */
export function culprit({ parameter, code, detail, hint, operation }) {
  if (NAMES.includes(parameter)) return byId(parameter);
  if (code === "backend_unavailable") return byId("backend");
  if (code === "unsupported_transfer") {
    return byId(operation.startsWith("cast") ? "dst_dtype" : "dst_format");
  }
  if (!["unresolved_shape", "shape_mismatch", "too_large"].includes(code)) return null;
  const named = `${detail} ${hint}`.match(SHAPES.join("|"))?.[0];
  return byId(named ?? SHAPES.find((name) => readFields()[name]) ?? "src_shape");
}

/** One problem at a time; a later one, or `clear`, takes it away. */
export class Notice {
  #node;
  #control;

  constructor(id) {
    this.id = id;
  }

  clear() {
    this.#node?.remove();
    this.#control?.removeAttribute("aria-invalid");
    this.#control?.removeAttribute("aria-describedby");
    this.#node = this.#control = null;
  }

  show({ detail, hint }, control) {
    this.clear();
    const lines = [make("p", { className: "detail" }, detail), make("p", {}, hint ?? "")];
    this.#node = make("div", { id: this.id, className: "problem", role: "alert" }, ...lines);
    this.#control = control;
    control?.setAttribute("aria-invalid", "true");
    control?.setAttribute("aria-describedby", this.id);
    const home = control?.closest("[data-errors]") ?? byId("transfer");
    home.hidden = false;
    // In a grid of two columns, straight under the field's own row.
    const cells = home.matches("fieldset") ? [...home.children].slice(1) : [];
    const endOfRow = cells[cells.indexOf(control?.closest(".field")) | 1];
    if (endOfRow) endOfRow.after(this.#node);
    else home.append(this.#node);
  }
}
