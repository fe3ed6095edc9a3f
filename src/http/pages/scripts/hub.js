// The front page's requests to the hub, with the visitor's key if there is one.

const RECONNECT_MS = 2000;

/**
 * @typedef {object} Datastream As in a feed's events.
 * @property {string} name
 * @property {{symbol?: string}} [unitOfMeasurement]
 * @property {{name: string}} [ObservedProperty]
 * @property {{name: string}[]} [ObservedProperties]
 * @property {{name: string, Locations?: {location: unknown}[]}} [Thing]
 * @property {Observation | null} [latest]
 *
 * @typedef {object} Observation
 * @property {unknown} result
 * @property {string} [phenomenonTime]
 * @property {Datastream} [Datastream]
 * @property {Datastream} [MultiDatastream]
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
  if (currentKey()) {
    headers.Authorization = `Bearer ${currentKey()}`;
  }
  const reply = await fetch(path, { ...request, headers });
  if (!reply.ok) {
    const isFromHub = reply.headers.get("Content-Type")?.startsWith("text/plain");
    const text = isFromHub ? (await reply.text()).trim() : `the hub does not answer (HTTP ${reply.status})`;
    throw new Refusal(reply.status, text);
  }
  return reply;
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
 * Reads a feed until it is aborted or refused, and resumes it after any break.
 * @param {string} topic
 * @param {AbortSignal} signal
 * @param {(observation: Observation) => void} onEvent
 * @param {(isConnected: boolean) => void} onState
 * @returns {Promise<void>}
 */
export async function follow(topic, signal, onEvent, onState) {
  const query = new URLSearchParams({ topic });
  while (!signal.aborted) {
    try {
      const reply = await ask(`api/stream?${query}`, { signal });
      onState(true);
      for await (const fields of reply.body ? blocksOf(reply.body) : []) {
        const id = fields.get("id");
        const data = fields.get("data");
        if (id) {
          query.set("since", id);
        }
        if (fields.get("event") === "denied") {
          throw new Refusal(403, JSON.parse(data ?? "{}").reason);
        }
        if (data && !fields.has("event")) {
          onEvent(JSON.parse(data));
        }
      }
    } catch (error) {
      if (error instanceof Refusal && error.status < 500 && error.status !== 429) {
        throw error;
      }
    }
    if (!signal.aborted) {
      onState(false);
      await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
    }
  }
}
