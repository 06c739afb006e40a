// Calls to the server. Every failure is a Problem, with the words of the server's own document.

const KEY_ITEM = "tilecast.key";
const PROXY_HINTS = {
  413: "Raise its limit on a request's body. In nginx, that is client_max_body_size.",
  502: "It cannot reach the server. Check that `tilecast serve` is running.",
  504: "It stopped waiting for the server. In nginx, raise proxy_read_timeout.",
};
let key = storage()?.getItem(KEY_ITEM) ?? "";

export class Problem extends Error {
  constructor(document) {
    super(document.detail);
    Object.assign(this, document);
    // A cut network, or a server that is busy or restarting: the same request may yet succeed.
    this.mayPass = [undefined, 408, 429, 502, 503, 504].includes(document.status);
  }
}

function storage() {
  try {
    return sessionStorage;
  } catch {
    return null; // A browser may forbid it; the key then lasts until a reload.
  }
}

export const hasKey = () => key !== "";

export function setKey(text) {
  key = text.trim();
  storage()?.setItem(KEY_ITEM, key);
}

function headers() {
  // As bytes, so that a stray character gets a 401, where `fetch` would throw.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  return key ? { Authorization: `Bearer ${bytes}` } : {};
}

function foreignProblem({ status }) {
  const detail = `A proxy in front of the server answered with the status ${status}.`;
  return { status, detail, hint: PROXY_HINTS[status] };
}

/** What `read` makes of the reply. With a body, it is a POST. */
export async function call(path, query, { signal, body, read = (reply) => reply.json() } = {}) {
  const options = { method: body ? "POST" : "GET", headers: headers(), body, signal };
  try {
    const reply = await fetch(`${path}?${new URLSearchParams(query)}`, options);
    if (reply.ok) return await read(reply);
    const isOurs = reply.headers.get("Content-Type") === "application/problem+json";
    throw new Problem(isOurs ? await reply.json() : foreignProblem(reply));
  } catch (error) {
    if (error instanceof Problem) throw error;
    throw new Problem({
      detail: "No answer came from the server.",
      hint: body
        ? "Check that it is running, and choose the file again if it has changed."
        : "Check that `tilecast serve` is running.",
    });
  }
}

/** One request at a time: a new one cancels the last, whose outcome then reaches nobody. */
export class Latest {
  #controller = null;

  cancel() {
    this.#controller?.abort();
  }

  async run(request, onResult, onProblem) {
    this.cancel();
    const { signal } = (this.#controller = new AbortController());
    let result;
    try {
      result = await request(signal);
    } catch (problem) {
      return signal.aborted ? undefined : onProblem(problem);
    }
    return signal.aborted ? undefined : onResult(result);
  }
}
