// The subscriptions of the visitor's key, with what an owner can do to them.

import { Refusal, ask, currentKey } from "./hub.js";
import { find, messageOf } from "./page.js";

const REFRESH_MS = 3000;
const PAGE = 20;

/**
 * @typedef {object} Subscription
 * @property {number} id
 * @property {string} callback
 * @property {string} topic
 * @property {string} health
 * @property {string[]} concerns
 * @property {string} diagnosis
 */

/** The concerns with which an action makes sense. One that is not here always does. */
const OFFERED_FOR = {
  resume: ["paused", "retrying", "disabled"],
  skip: ["retrying", "disabled", "stuck"],
  "set-aside/retry": ["set_aside"],
  acknowledge: ["lost", "rejected"],
};

const section = find("#owned", HTMLElement);
const list = find("#owned-list", HTMLElement);
const more = find("#owned-more", HTMLButtonElement);
/** @type {Map<number, HTMLFormElement>} */
const cards = new Map();
let limit = PAGE;

/**
 * @param {HTMLFormElement} card
 * @param {string} name
 * @param {string} text
 * @returns {HTMLElement}
 */
function write(card, name, text) {
  const field = find(`[data-field=${name}]`, HTMLElement, card);
  if (field.textContent !== text) {
    field.textContent = text;
  }
  return field;
}

/**
 * @param {HTMLFormElement} card
 * @param {string} action
 * @returns {HTMLButtonElement}
 */
function buttonFor(card, action) {
  return find(`button[value="${action}"]`, HTMLButtonElement, card);
}

/**
 * @param {HTMLFormElement} card
 * @param {string} path
 * @returns {Promise<string>}
 */
async function plan(card, path) {
  const time = find("[name=at]", HTMLInputElement, card).value;
  if (!time) {
    throw new Error("choose a time first");
  }
  const query = new URLSearchParams({ since: new Date(time).toISOString() });
  const replay = await (await ask(`${path}/replay?${query}`)).json();
  card.dataset.after = replay.after;
  buttonFor(card, "replay").hidden = replay.events === 0 && !replay.events_capped;
  const earlier = replay.before_subscription ? " Some are from before the subscription began." : "";
  return `A replay sends ${replay.events_capped ? "at least " : ""}${replay.events} event(s) again.${earlier}`;
}

/**
 * @param {HTMLFormElement} card
 * @param {number} id
 * @param {string} action
 * @returns {Promise<{ok: boolean, detail: string}>}
 */
async function perform(card, id, action) {
  const path = `api/subscriptions/${id}`;
  if (action === "plan") {
    return { ok: true, detail: await plan(card, path) };
  }
  buttonFor(card, "replay").hidden = true;
  const body = action === "replay" ? JSON.stringify({ since: card.dataset.after }) : null;
  return (await ask(`${path}/${action}`, { method: "POST", body })).json();
}

/**
 * @param {number} id
 * @returns {HTMLFormElement}
 */
function addCard(id) {
  const card = find("form", HTMLFormElement, document.importNode(find("#owned-card", HTMLTemplateElement).content, true));
  card.addEventListener("input", () => (buttonFor(card, "replay").hidden = true));
  // Enter in a form presses its first button, which would pause the subscription.
  find("[name=at]", HTMLInputElement, card).addEventListener("keydown", (event) => {
    if (event.key === "Enter") {
      event.preventDefault();
      card.requestSubmit(buttonFor(card, "plan"));
    }
  });
  card.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (!(event.submitter instanceof HTMLButtonElement) || card.ariaBusy) {
      return;
    }
    card.ariaBusy = "true";
    const failed = (/** @type {unknown} */ error) => ({ ok: false, detail: messageOf(error) });
    const done = await perform(card, id, event.submitter.value).catch(failed);
    write(card, "outcome", `${done.detail} (${new Date().toLocaleTimeString()})`).classList.toggle("bad", !done.ok);
    await refreshOwned();
    card.ariaBusy = null;
  });
  cards.set(id, card);
  list.append(card);
  return card;
}

/** @param {Subscription} subscription */
function show({ id, callback, topic, health, concerns, diagnosis }) {
  const card = cards.get(id) ?? addCard(id);
  write(card, "callback", callback);
  write(card, "topic", topic);
  write(card, "diagnosis", diagnosis).className = `notice ${health}`;
  buttonFor(card, "pause").hidden = concerns.includes("paused");
  for (const [action, wanted] of Object.entries(OFFERED_FOR)) {
    buttonFor(card, action).hidden = !wanted.some((concern) => concerns.includes(concern));
  }
}

/** @returns {Promise<void>} */
export async function refreshOwned() {
  const problem = find("#key-problem", HTMLElement);
  const key = currentKey();
  /** @type {{items: Subscription[], next: string | null} | null} */
  let page = null;
  try {
    page = key ? await (await ask(`api/subscriptions?limit=${limit}`)).json() : null;
    problem.textContent = "";
  } catch (error) {
    // The hub's subscribe token reads feeds, and owns nothing.
    const isToken = error instanceof Refusal && error.status === 405;
    problem.textContent = isToken ? "" : `Your subscriptions cannot be shown: ${messageOf(error)}.`;
  }
  if (key !== currentKey()) {
    return;
  }
  section.hidden = !page;
  more.hidden = !page?.next;
  find("#owned-none", HTMLElement).hidden = page?.items.length !== 0;
  for (const [id, card] of cards) {
    if (!page?.items.some((item) => item.id === id)) {
      card.remove();
      cards.delete(id);
    }
  }
  page?.items.forEach(show);
}

more.addEventListener("click", () => {
  limit += PAGE;
  refreshOwned();
});

async function keepFresh() {
  if (!document.hidden) {
    await refreshOwned();
  }
  setTimeout(keepFresh, REFRESH_MS);
}
keepFresh();
