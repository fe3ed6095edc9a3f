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

// The second click of a double one may land on what the first has brought up.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target instanceof Element && event.target.matches(".danger")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });

/** Rows come and go with each refresh, and the box for all is ticked only while all are. */
export function showWhetherAllAreTicked() {
  for (const all of document.querySelectorAll("input[data-ticks]")) {
    if (all instanceof HTMLInputElement) {
      const boxes = [...document.getElementsByName(all.dataset.ticks ?? "")];
      const ticked = boxes.filter((box) => box.matches(":checked")).length;
      all.checked = ticked > 0 && ticked === boxes.length;
      all.indeterminate = ticked > 0 && !all.checked;
    }
  }
}

document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLInputElement && target.dataset.ticks) {
    for (const box of document.getElementsByName(target.dataset.ticks)) {
      if (box instanceof HTMLInputElement) {
        box.checked = target.checked;
      }
    }
  }
  showWhetherAllAreTicked();
});

for (const zone of document.querySelectorAll("[data-zone]")) {
  zone.textContent = Intl.DateTimeFormat().resolvedOptions().timeZone;
}
for (const time of document.querySelectorAll("time[data-local]")) {
  const date = new Date(time.getAttribute("datetime") ?? "");
  time.textContent = date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
}
