// One stream of the hub's, and what can truly be said of it.

import { follow } from "./hub.js";
import { clock, messageOf } from "./page.js";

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
  #onEvent;
  #onChange;

  /**
   * @param {(name: string, data: any) => void} onEvent
   * @param {() => void} onChange
   */
  constructor(onEvent, onChange) {
    this.#onEvent = onEvent;
    this.#onChange = onChange;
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
    const tell = (/** @type {string} */ problem) => {
      if (!signal.aborted) {
        this.problem = problem;
        this.isConnecting = false;
        this.#onChange();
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
        this.caveat = (data.live && data.trouble) || "";
        tell(data.live ? "" : data.trouble);
      } else {
        this.#onEvent(name, data);
      }
    };
    const onConnection = (/** @type {string | null} */ problem) => problem && tell(`${problem}; trying again`);
    await follow(parameters, signal, { onEvent, onConnection }).catch((error) => tell(messageOf(error)));
  }
}
