// The one place to subscribe: a topic, a way to read it, and code for that.

import { currentKey } from "./hub.js";
import { find, write } from "./page.js";
import { snippets } from "./snippets.js";

const section = find("#subscribe", HTMLElement);
const snippet = find("#snippet", HTMLElement);
const copied = find("#copied", HTMLElement);
const copy = find("#copy", HTMLButtonElement);

/**
 * @param {string} topic
 * @returns {boolean} False for other entities than Observations, and for a feed that carries notices or only some values.
 */
function canBeMirrored(topic) {
  const isFeed = /^[^?]*\/feeds\//.test(topic);
  return isFeed ? !/[?&](alarm|silent|every|edge)=/.test(topic) : /^[^?]*\/Observations\/?(\?|$)/.test(topic);
}

/**
 * @param {string | null} topic Null while the question has a mistake.
 * @param {string} way
 * @param {boolean} needsKey Even if the visitor has given none.
 */
export function showSnippet(topic, way, needsKey) {
  const { hub = "", base = "", callback, secret } = section.dataset;
  let problem = topic ? "" : "There is no code while the question has a mistake, or there is no topic.";
  if (topic && way === "mirror" && !canBeMirrored(topic)) {
    problem = "A mirror holds Observations, and this topic has none to mirror. Choose every value of a feed, or another way.";
  }
  const target = {
    topic: topic ?? "",
    hub,
    base,
    needsKey: needsKey || !!currentKey(),
    hasAlarm: /\/feeds\/.*[?&]alarm=/.test(topic ?? ""),
    sample: callback && secret ? { callback, secret } : null,
  };
  const known = Object.hasOwn(snippets, way) ? way : "webhook";
  write(find("#snippet-problem", HTMLElement), problem);
  write(snippet, problem ? "" : snippets[known](target));
  snippet.hidden = copy.hidden = !!problem;
  write(copied, "");
  for (const note of section.querySelectorAll("[data-ways]")) {
    note.toggleAttribute("hidden", !note.getAttribute("data-ways")?.split(" ").includes(known));
  }
}

copy.addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(snippet.textContent);
    write(copied, "Copied.");
  } catch {
    // A page that came over plain HTTP has no clipboard.
    getSelection()?.selectAllChildren(snippet);
    write(copied, "It is selected; copy it with your keyboard or the menu.");
  }
});
