// The subscriptions of the visitor's key, with what an owner can do to them.
//
// Each request counts against the key's quota, so the list is read only when the visitor does something.

import { Refusal, ask, currentKey } from "./hub.js";
import { clock, find, messageOf, write } from "./page.js";

const PAGE = 20;
/** What an action sets off has mostly happened by then. */
const AFTERMATH_MS = 2000;

/**
 * @typedef {object} Subscription
 * @property {number} id
 * @property {string} callback
 * @property {boolean} pull
 * @property {string} topic
 * @property {string} health
 * @property {string} diagnosis
 * @property {string[]} actions
 * @property {string | null} retry_risk
 */

const section = find("#owned", HTMLElement);
const list = find("#owned-list", HTMLElement);
const more = find("#owned-more", HTMLButtonElement);
const dialog = find("#removal", HTMLDialogElement);
/** @type {Map<number, HTMLFormElement>} */
const cards = new Map();
let limit = PAGE;
let listedFor = "";
/** When the hub made the list, by its own clock. */
let listedAt = 0;

/**
 * @param {HTMLFormElement} card
 * @param {string} name
 * @returns {HTMLElement}
 */
function part(card, name) {
  return find(`[data-field=${name}]`, HTMLElement, card);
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
  card.dataset.replay = JSON.stringify({ since: replay.after, through: replay.through });
  buttonFor(card, "replay").disabled = replay.events === 0 && !replay.events_capped;
  const earlier = replay.before_subscription ? " Some are from before the subscription began." : "";
  const trimmed = replay.gap ? " Others have been trimmed, and cannot be sent." : "";
  return `A replay sends ${replay.events_capped ? "at least " : ""}${replay.events} event(s) again.${earlier}${trimmed}`;
}

/**
 * @param {HTMLFormElement} card
 * @returns {Promise<boolean>}
 */
function confirmRemoval(card) {
  write(find("code", HTMLElement, dialog), `${part(card, "callback").textContent} on ${part(card, "topic").textContent}`);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "remove"), { once: true }));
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
  buttonFor(card, "replay").disabled = true;
  const body = action === "replay" ? card.dataset.replay : null;
  const query = action === "acknowledge" ? `?through=${new Date(listedAt).toISOString()}` : "";
  const done = await (await ask(`${path}/${action}${query}`, { method: "POST", body })).json();
  await refreshOwned();
  setTimeout(refreshOwned, AFTERMATH_MS);
  return done;
}

/**
 * @param {number} id
 * @returns {HTMLFormElement}
 */
function addCard(id) {
  const card = find("form", HTMLFormElement, document.importNode(find("#owned-card", HTMLTemplateElement).content, true));
  card.addEventListener("input", () => (buttonFor(card, "replay").disabled = true));
  // Enter in a form presses its first button, which would pause the subscription.
  find("[name=at]", HTMLInputElement, card).addEventListener("keydown", (event) => {
    if (event.key === "Enter") {
      event.preventDefault();
      card.requestSubmit(buttonFor(card, "plan"));
    }
  });
  // The buttons change with each action, so a second click may land on another.
  card.addEventListener("click", (event) => event.detail > 1 && event.target instanceof HTMLButtonElement && event.preventDefault());
  card.addEventListener("submit", async (event) => {
    event.preventDefault();
    const action = event.submitter instanceof HTMLButtonElement && !card.ariaBusy ? event.submitter.value : "";
    if (!action || (action === "remove" && !(await confirmRemoval(card)))) {
      return;
    }
    if (action === "set-aside/retry" && card.dataset.retryRisk && !confirm(`${part(card, "diagnosis").textContent}\n\nRetry anyway?`)) {
      return;
    }
    card.ariaBusy = "true";
    const done = await perform(card, id, action).catch((error) => ({ ok: false, detail: messageOf(error) }));
    const outcome = card.isConnected ? part(card, "outcome") : find("#owned-outcome", HTMLElement);
    write(outcome, `${done.detail} (${clock(Date.now())})`);
    outcome.classList.toggle("bad", !done.ok);
    card.ariaBusy = null;
    // The button that had the focus may be gone.
    if (event.submitter?.hidden || !card.isConnected) {
      outcome.tabIndex = -1;
      outcome.focus();
    }
  });
  cards.set(id, card);
  list.append(card);
  return card;
}

/** @param {Subscription} subscription */
function show({ id, callback, pull, topic, health, diagnosis, actions, retry_risk }) {
  const card = cards.get(id) ?? addCard(id);
  card.dataset.retryRisk = retry_risk ?? "";
  write(part(card, "callback"), pull ? "A pull" : callback);
  write(part(card, "topic"), topic);
  write(part(card, "diagnosis"), diagnosis);
  part(card, "diagnosis").className = `notice ${health}`;
  for (const button of card.querySelectorAll("button")) {
    button.hidden = !actions.includes(button.value === "plan" ? "replay" : button.value);
  }
}

/** @param {Subscription[]} subscriptions */
function showOnly(subscriptions) {
  for (const [id, card] of cards) {
    if (!subscriptions.some((item) => item.id === id)) {
      card.remove();
      cards.delete(id);
    }
  }
  subscriptions.forEach(show);
}

/** @returns {Promise<void>} */
export async function refreshOwned() {
  const key = currentKey();
  if (key !== listedFor) {
    listedFor = key;
    section.hidden = true;
    showOnly([]);
    write(find("#owned-outcome", HTMLElement), "");
  }
  const state = find("#owned-state", HTMLElement);
  try {
    const reply = key ? await ask(`api/subscriptions?limit=${limit}`) : null;
    /** @type {{items: Subscription[], next: string | null, total: number} | null} */
    const page = reply && (await reply.json());
    if (page && key === currentKey()) {
      // The header has whole seconds.
      listedAt = Date.parse(reply?.headers.get("date") ?? "") + 999 || Date.now();
      section.hidden = false;
      more.hidden = !page.next;
      write(state, `This key has ${page.total} ${page.total === 1 ? "subscription" : "subscriptions"}, as of ${clock(Date.now())}.`);
      showOnly(page.items);
    }
  } catch (error) {
    // The hub's subscribe token reads feeds and owns nothing, and a key that is refused is reported at the top.
    if (key === currentKey()) {
      section.hidden = error instanceof Refusal && [401, 405].includes(error.status);
      write(state, `Your subscriptions cannot be shown as they are now: ${messageOf(error)}.`);
    }
  }
}

more.addEventListener("click", () => {
  limit += PAGE;
  refreshOwned();
});
find("#owned-refresh", HTMLElement).addEventListener("click", refreshOwned);
document.addEventListener("visibilitychange", () => document.hidden || refreshOwned());
