// The address mirrors the form. Its query is that of /v1/plan, and its fragment has the origins.

import { NAMES, ORIGINS } from "./fields.js";

const spell = (entries) => `${new URLSearchParams(entries)}`.replace(/%2C|%3A/g, decodeURIComponent);

export function addressOf(fields, originFor = () => undefined) {
  const names = NAMES.filter((name) => fields[name]);
  const origins = Object.keys(ORIGINS)
    .map((origin) => [origin, names.filter((name) => originFor(name) === origin).join()])
    .filter(([, listed]) => listed);
  const query = spell(names.map((name) => [name, fields[name]]));
  return origins.length ? `?${query}#${spell(origins)}` : `?${query}`;
}

/** The fields, and a function that gives each one's origin. Null where the address has none. */
export function readAddress() {
  const entries = [...new URLSearchParams(location.search)].filter(([n]) => NAMES.includes(n));
  const fragment = new URLSearchParams(location.hash.slice(1));
  const originFor = (name) =>
    Object.keys(ORIGINS).find((origin) => fragment.get(origin)?.split(",").includes(name));
  return entries.length ? [Object.fromEntries(entries), originFor] : null;
}
