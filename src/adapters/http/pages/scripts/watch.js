// One stream of the hub's, and what can truly be said of it.

import { Refusal, follow } from "./hub.js";
import { clock, messageOf } from "./page.js";

/**
 * @typedef {object} Watcher
 * @property {(name: string, data: any) => void} onEvent
 * @property {() => void} onChange
 * @property {() => void} onWithdrawn The hub has let it read, and no longer does.
 * @property {() => void} onReturn The connection stands again, perhaps with a hub that has forgotten.
 * @property {() => void} onDoubt What the visitor may read may have changed unheard.
 */

export class Watch {
  /** @type {string | null} */
  topic = null;
  /** Why it is not live, if the hub has said so or cannot be heard. */
  problem = "";
  /** What is wrong although it is live. */
  caveat = "";
  isConnecting = false;
  /** A sentence on events that it will not get. */
  loss = "";
  #stop = new AbortController();
  #watcher;

  /** @param {Watcher} watcher */
  constructor(watcher) {
    this.#watcher = watcher;
  }

  /**
   * Goes on as it is if the topic is the same.
   * @param {string | null} topic
   * @param {Record<string, string>} [parameters]
   */
  turnTo(topic, parameters = {}) {
    if (topic === this.topic) {
      return;
    }
    this.#stop.abort();
    this.#stop = new AbortController();
    this.topic = topic;
    this.problem = this.caveat = this.loss = "";
    this.isConnecting = topic !== null;
    if (topic !== null) {
      this.#run({ topic, ...parameters }, this.#stop.signal);
    }
  }

  /**
   * @param {Record<string, string>} parameters
   * @param {AbortSignal} signal
   */
  async #run(parameters, signal) {
    let hasStood = false;
    const tell = (/** @type {string} */ problem) => {
      if (!signal.aborted) {
        this.problem = problem;
        this.isConnecting = false;
        this.#watcher.onChange();
      }
    };
    const onEvent = (/** @type {string} */ name, /** @type {any} */ data) => {
      if (signal.aborted) {
        return;
      }
      if (name === "gap" || name === "shortfall") {
        this.loss = `At ${clock(Date.now())} the hub reported that some events are missing here.`;
      }
      if (name === "status") {
        hasStood = true;
        this.caveat = (data.live && data.trouble) || "";
        tell(data.live ? "" : data.trouble);
      } else {
        this.#watcher.onEvent(name, data);
      }
    };
    const onConnection = (/** @type {string | null} */ problem) => {
      if (problem) {
        tell(`${problem}; trying again`);
      } else if (this.problem && !signal.aborted) {
        this.#watcher.onReturn();
      }
    };
    try {
      await follow(parameters, signal, { onEvent, onConnection });
    } catch (error) {
      tell(messageOf(error));
      if (signal.aborted || !Refusal.isDenial(error)) {
        return;
      }
      if (hasStood) {
        this.#watcher.onWithdrawn();
      } else {
        this.#watcher.onDoubt();
      }
    }
  }
}
