// The box for the server's API key.

import { byId } from "./dom.js";
import { Notice } from "./notices.js";
import { hasKey, setKey } from "./service.js";

const notice = new Notice("problem");

export function askForKey() {
  byId("key-form").hidden = false;
  if (hasKey()) notice.show({ detail: "The server does not accept this key." }, byId("key"));
  // What is being typed into another field must not end up here.
  if (!document.activeElement.matches("input:not([type=file]), select")) byId("key").focus();
}

export function hideKeyForm() {
  notice.clear();
  byId("key-form").hidden = true;
}

export function watchKey(onKey) {
  byId("key-form").onsubmit = (event) => {
    event.preventDefault();
    setKey(byId("key").value);
    onKey();
  };
}
