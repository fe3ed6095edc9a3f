// The front page's requests to the hub, with the visitor's key if there is one.

const RECONNECT_MS = 2000;
const LONGEST_RECONNECT_MS = 30000;
/** The hub writes at least a comment in a third of this time. */
const SILENCE_MS = 8000;

/**
 * @typedef {object} Listener
 * @property {(name: string, data: any) => void} onEvent
 * @property {(problem: string | null) => void} onConnection With why it is broken, or null once it stands.
 */

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} text
   */
  constructor(status, text) {
    super(text);
    this.status = status;
  }

  /**
   * @param {unknown} error
   * @returns {boolean} Whether asking again would not help.
   */
  static isFinal(error) {
    return error instanceof Refusal && error.status < 500 && error.status !== 429;
  }

  /**
   * @param {unknown} error
   * @returns {boolean} Whether the visitor may not read what was asked for.
   */
  static isDenial(error) {
    return error instanceof Refusal && [401, 403].includes(error.status);
  }
}

/** @returns {string} */
export function currentKey() {
  return sessionStorage.getItem("key") ?? "";
}

/** @param {string} key */
export function useKey(key) {
  sessionStorage.setItem("key", key);
}

/**
 * Fails with the hub's own words, and never with the source of a proxy's page.
 * @param {string} path Relative to the front page.
 * @param {RequestInit & {headers?: Record<string, string>}} [request]
 * @returns {Promise<Response>}
 */
export async function ask(path, request = {}) {
  /** @type {Record<string, string>} */
  const headers = { ...request.headers };
  if (/[^ -~]/.test(currentKey())) {
    throw new Refusal(401, "the key has a character that no key has");
  }
  if (currentKey()) {
    headers.Authorization = `Bearer ${currentKey()}`;
  }
  const reply = await fetch(path, { ...request, headers }).catch(() => {
    throw new Error("the hub cannot be reached");
  });
  if (!reply.ok) {
    const isFromHub = reply.headers.get("Content-Type")?.startsWith("text/plain");
    const text = isFromHub ? (await reply.text()).trim() : `the hub does not answer (HTTP ${reply.status})`;
    throw new Refusal(reply.status, text);
  }
  return reply;
}

/**
 * @param {string} feed Its URL, which may have another host than this page was reached at.
 * @param {Record<string, number>} window
 * @param {AbortSignal} signal
 * @returns {Promise<{count: number | null, next: string | null, datastreams: any[], alarms: any[] | null}>}
 */
export async function preview(feed, window, signal) {
  const { pathname, search } = new URL(feed);
  const options = [search.slice(1), ...Object.entries(window).map(([name, value]) => `${name}=${value}`)];
  return (await ask(`feeds/${pathname.split("/").at(-1)}?${options.filter(Boolean).join("&")}`, { signal })).json();
}

/**
 * The fields of each Server-Sent Event. EventSource would put the key into the URL, and hide why it is refused.
 * @param {ReadableStream<BufferSource>} body
 * @returns {AsyncGenerator<Map<string, string>>}
 */
async function* blocksOf(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const blocks = (unread + chunk.value).split("\n\n");
    unread = blocks.pop() ?? "";
    for (const block of blocks) {
      const fields = new Map();
      for (const line of block.split("\n")) {
        const [name] = line.split(":", 1);
        fields.set(name, (fields.get(name) ?? "") + line.slice(`${name}: `.length));
      }
      yield fields;
    }
  }
}

/**
 * Reads a topic until it is aborted or refused, and resumes it after any break.
 * @param {Record<string, string>} parameters
 * @param {AbortSignal} signal
 * @param {Listener} listener
 * @returns {Promise<void>}
 */
export async function follow(parameters, signal, listener) {
  const query = new URLSearchParams({ ...parameters, status: "true" });
  for (let wait = RECONNECT_MS; !signal.aborted; ) {
    let problem = "the connection to the hub has broken";
    // A connection that a network has dropped would otherwise pass for a quiet one.
    const silence = new AbortController();
    let watchdog = 0;
    try {
      const reply = await ask(`api/stream?${query}`, { signal: AbortSignal.any([signal, silence.signal]) });
      wait = RECONNECT_MS;
      listener.onConnection(null);
      for await (const fields of reply.body ? blocksOf(reply.body) : []) {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => silence.abort(), SILENCE_MS);
        take(fields, query, listener);
      }
    } catch (error) {
      if (Refusal.isFinal(error)) {
        throw error;
      }
      if (error instanceof Refusal) {
        problem = error.message;
        wait = Math.min(wait * 2, LONGEST_RECONNECT_MS);
      }
    }
    clearTimeout(watchdog);
    if (!signal.aborted) {
      listener.onConnection(problem);
      await new Promise((resolve) => setTimeout(resolve, wait));
    }
  }
}

/**
 * @param {Map<string, string>} fields
 * @param {URLSearchParams} query It is left ready for the next connection.
 * @param {Listener} listener
 */
function take(fields, query, listener) {
  const id = fields.get("id");
  if (id) {
    query.delete("history");
    query.set("since", id);
  }
  const name = fields.get("event") ?? "message";
  const data = JSON.parse(fields.get("data") ?? "null");
  if (name === "denied" || name === "failed") {
    throw new Refusal(name === "denied" ? 403 : 422, data.reason ?? data.error);
  }
  if (data) {
    listener.onEvent(name, data);
  }
}
