// The front page: keeps the form, the URL, the sensors and the code in step with one question and one key.

import { Explorer } from "./explorer.js";
import { ask, currentKey, useKey } from "./hub.js";
import { refreshOwned } from "./owned.js";
import { clock, find, html, messageOf, write } from "./page.js";
import { Mistake, Question } from "./question.js";
import { showSnippet } from "./subscribe.js";

const TYPING_PAUSE_MS = 400;
/** After this long without a sign of the visitor, a tab lets go of its key's streams. */
const IDLE_MS = 10 * 60000;
/** No stream tells of a sensor that is renamed, deleted or newly granted, unless it then measures. */
const REFRESH_MS = 30000;

const form = find("#question", HTMLFormElement);
const keyForm = find("#key-form", HTMLFormElement);
const keyField = find("[name=key]", HTMLInputElement, keyForm);
const topicField = find("#topic", HTMLInputElement);
const access = find("#access", HTMLDetailsElement);

let question = new Question(new URLSearchParams(location.search));
/** @type {import("./question.js").Source[]} */
let sources = [];
let isPublic = !access.hasAttribute("data-required");
/** @type {string | undefined} For a key that covers no sensors. */
let keyTopic;
let typing = 0;
let idling = 0;
let isIdle = false;
let refreshing = 0;

for (const part of document.querySelectorAll("[data-script]")) {
  part.removeAttribute("hidden");
}
const explorer = new Explorer(refine, enterAgain);

/** @param {Record<string, string>} changes */
function refine(changes) {
  question = question.with(changes);
  fillForm();
  settle();
}

/** @returns {import("./question.js").Source | undefined} */
function source() {
  return question.fields.feed ? sources.find(({ url }) => url === question.fields.feed) : sources[0];
}

function fillForm() {
  for (const field of form.elements) {
    if (field instanceof HTMLInputElement && field.type === "radio") {
      field.checked = field.value === question.fields[field.name];
    } else if (field instanceof HTMLInputElement && field.name in question.fields) {
      field.value = question.fields[field.name];
    } else if (field instanceof HTMLSelectElement) {
      const value = question.fields[field.name];
      if (![...field.options].some((option) => option.value === value)) {
        field.append(html("option", { value }, value));
      }
      field.value = value;
    }
  }
}

/** What follows from the question without asking the hub. */
function showQuestion() {
  const { send, is, measure, thing, area, topic, way } = question.fields;
  const chosen = source();
  find("#choosing", HTMLElement).hidden = find("#use-view", HTMLElement).hidden = !chosen || chosen.fixed;
  find("#comparing", HTMLElement).hidden = send === "all";
  find("#alarming", HTMLElement).hidden = send !== "alarm";
  find("#clearing", HTMLElement).hidden = !["gt", "lt"].includes(is);
  write(find("#clearing span", HTMLElement), is === "gt" ? "All clear below" : "All clear above");
  const chips = Object.entries({ measure, thing, area }).filter(([, value]) => value);
  find("#chosen", HTMLElement).replaceChildren(
    ...chips.map(([name, value]) => {
      const label = name === "area" ? `the area ${value}` : value;
      return html("button", { type: "button", class: "chip chosen", "data-drops": name, "aria-label": `Drop ${label}` }, `${label} ×`);
    }),
  );

  let feed = null;
  let mistake = sources.length > 0 && !chosen ? "The feed that this link names is not among those that you may read." : "";
  if (chosen?.fixed && (send !== "all" || question.fields.q || chips.length > 0)) {
    mistake = "You may read this feed only as it is, so the link’s search and condition do not apply.";
  }
  try {
    feed = chosen ? question.feed(chosen) : null;
  } catch (error) {
    if (!(error instanceof Mistake)) {
      throw error;
    }
    mistake = error.message;
  }
  write(find("#mistake", HTMLElement), mistake);
  const usual = sources.length > 0 ? feed : (keyTopic ?? topicField.dataset.example ?? null);
  if (document.activeElement !== topicField) {
    topicField.value = topic || (usual ?? "");
  }
  showSnippet(topic.trim() || usual, way, !isPublic);
}

function explore() {
  const chosen = source();
  find("#explorer", HTMLElement).hidden = !chosen;
  if (chosen && !document.hidden) {
    explorer.show(question, chosen);
  } else {
    explorer.forget();
  }
}

function settle() {
  clearTimeout(typing);
  if (question.toSearch() !== location.search) {
    history.pushState(null, "", location.pathname + question.toSearch());
  }
  showQuestion();
  explore();
}

document.addEventListener("input", ({ target }) => {
  if (target === topicField) {
    question = question.with({ topic: topicField.value });
  } else if ((target instanceof HTMLInputElement || target instanceof HTMLSelectElement) && target.form === form) {
    // A topic that was typed would otherwise pass for the answer to the new question.
    question = question.with({ [target.name]: target.value, ...(target.name === "way" ? {} : { topic: "" }) });
  } else {
    return;
  }
  showQuestion();
  clearTimeout(typing);
  typing = setTimeout(settle, TYPING_PAUSE_MS);
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  settle();
});
find("#chosen", HTMLElement).addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.dataset.drops) {
    refine({ [target.dataset.drops]: "", topic: "" });
  }
});
addEventListener("popstate", () => {
  clearTimeout(typing);
  question = new Question(new URLSearchParams(location.search));
  fillForm();
  showQuestion();
  explore();
});

/**
 * @param {string[] | null} topics Those of the key, if it is valid.
 * @returns {string}
 */
function whyNoSensors(topics) {
  if (!topics) {
    return "The hub shows no sensors for this key. It may be mistyped, revoked or expired.";
  }
  const offer = topics.length > 0 ? ` Below, you can subscribe to ${topics.join(", ")}.` : "";
  return `This key is valid, but it may read no Datastream, so there are no sensors to show.${offer}`;
}

/** Asks the hub what the visitor may read, with the key that the tab has now. */
async function enter() {
  const key = currentKey();
  sources = [];
  keyTopic = undefined;
  explorer.forget();
  refreshOwned();
  let problem = "";
  try {
    const about = await (await ask("./", { headers: { Accept: "application/json" } })).json();
    if (key !== currentKey()) {
      return;
    }
    sources = about.readable_feeds;
    isPublic ||= !key && sources.length > 0;
    keyTopic = about.key_topics?.[0];
    if (sources.length === 0 && about.feeds.length > 0) {
      problem = key ? whyNoSensors(about.key_topics) : "Give your key to see the sensors.";
    }
  } catch (error) {
    problem = `The hub cannot be asked${key ? " with this key" : ""}: ${messageOf(error)}.`;
  }
  write(find("#key-problem", HTMLElement), problem);
  access.open ||= !!problem;
  const choice = find("[name=feed]", HTMLSelectElement, form);
  const label = (/** @type {import("./question.js").Source} */ { publisher, url, fixed }) => (fixed ? decodeURIComponent(url) : publisher);
  choice.replaceChildren(...sources.map((each, index) => html("option", { value: index === 0 ? "" : each.url }, label(each))));
  find("#platform", HTMLElement).hidden = sources.length < 2 && !sources[0]?.fixed && (!question.fields.feed || sources.length === 0);
  fillForm();
  showQuestion();
  explore();
}

/** For when the hub has taken back what it let the page read. */
async function enterAgain() {
  const key = currentKey();
  refreshCatalogue();
  await enter();
  const notice = find("#key-problem", HTMLElement);
  if (key === currentKey()) {
    write(notice, `What you may read has changed at ${clock(Date.now())}, so the page has asked anew. ${notice.textContent}`);
  }
}

/** The named events that the key may see. */
async function refreshCatalogue() {
  const catalogue = find("#catalogue", HTMLElement);
  const key = currentKey();
  catalogue.replaceChildren();
  const reply = await ask("./", { headers: { Accept: "text/html" } }).catch(() => null);
  const page = new DOMParser().parseFromString((await reply?.text()) ?? "", "text/html");
  if (key === currentKey()) {
    catalogue.replaceChildren(...(page.getElementById("catalogue")?.childNodes ?? []));
  }
}

/** @param {string} key */
function changeKey(key) {
  useKey(key);
  find("#with-key", HTMLElement).hidden = !key;
  find("#without-key", HTMLElement).hidden = !!key;
  enter();
  refreshCatalogue();
}

keyForm.addEventListener("submit", (event) => {
  event.preventDefault();
  changeKey(keyField.value.trim());
});
keyForm.addEventListener("reset", () => changeKey(""));

function noteActivity() {
  refreshing ||= setInterval(() => explorer.refresh(), REFRESH_MS);
  clearTimeout(idling);
  idling = setTimeout(() => {
    clearInterval(refreshing);
    refreshing = 0;
    isIdle = !!currentKey();
    if (isIdle) {
      explorer.rest();
    }
  }, IDLE_MS);
  if (isIdle) {
    isIdle = false;
    explore();
  }
}
for (const name of ["pointermove", "pointerdown", "keydown", "scroll"]) {
  addEventListener(name, noteActivity, { passive: true });
}
document.addEventListener("visibilitychange", () => (document.hidden ? explorer.rest() : explore()));
addEventListener("focus", () => explorer.refresh());
noteActivity();

if (currentKey()) {
  keyField.value = currentKey();
  changeKey(currentKey());
} else {
  enter();
}
