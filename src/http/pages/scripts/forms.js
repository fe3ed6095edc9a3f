// What the console's forms can do only with a script: act once on a double click, tick a whole list, and take
// and show times in the browser's zone.

/** After this long, a form whose page has not come can be sent again. */
const SENT_FOR_MS = 10000;

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement)) {
    return;
  }
  const time = form.elements.namedItem("at");
  const offset = form.elements.namedItem("offset");
  if (time instanceof HTMLInputElement && offset instanceof HTMLInputElement && time.value) {
    // That of the chosen day, which daylight saving may make another than today's.
    offset.value = String(-new Date(time.value).getTimezoneOffset());
  }
  if (form.method !== "post") {
    return;
  }
  if (form.hasAttribute("data-sent")) {
    event.preventDefault();
    return;
  }
  form.setAttribute("data-sent", "");
  setTimeout(() => form.removeAttribute("data-sent"), SENT_FOR_MS);
});

document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLInputElement && target.dataset.ticks) {
    for (const box of document.getElementsByName(target.dataset.ticks)) {
      if (box instanceof HTMLInputElement) {
        box.checked = target.checked;
      }
    }
  }
});

for (const zone of document.querySelectorAll("[data-zone]")) {
  zone.textContent = Intl.DateTimeFormat().resolvedOptions().timeZone;
}
for (const time of document.querySelectorAll("time[data-local]")) {
  const date = new Date(time.getAttribute("datetime") ?? "");
  time.textContent = date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
}
