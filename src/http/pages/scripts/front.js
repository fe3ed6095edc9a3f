// The front page: turns a question about sensors into a feed, and shows what that holds.

import { ask, currentKey, follow, useKey } from "./hub.js";
import { SensorMap, positionOf } from "./map.js";
import { refreshOwned } from "./owned.js";
import { find, html, messageOf, withUnit } from "./page.js";
import { Plots } from "./plot.js";
import { snippets } from "./snippets.js";

/** Each costs the publisher a look-up of its latest value. */
const ON_MAP = 200;
const IN_LIST = 10;
const TYPING_PAUSE_MS = 350;
const SIDES = /** @type {const} */ (["west", "south", "east", "north"]);

/**
 * @typedef {import("./hub.js").Datastream} Datastream
 * @typedef {import("./map.js").Area} Area
 * @typedef {{count: number | null, datastreams: Datastream[]}} Preview
 */

/**
 * @param {Datastream} stream
 * @returns {string[]}
 */
function measuresOf(stream) {
  return (stream.ObservedProperties ?? [stream.ObservedProperty]).flatMap((property) => property?.name ?? []);
}

/**
 * @param {Datastream[]} streams
 * @returns {import("./map.js").Place[]} Each once.
 */
function placesOf(streams) {
  const places = new Map();
  for (const { Thing } of streams) {
    for (const { location } of Thing?.Locations ?? []) {
      const position = positionOf(location);
      if (position) {
        places.set(position.join(), { longitude: position[0], latitude: position[1], name: Thing?.name ?? "" });
      }
    }
  }
  return [...places.values()];
}

/**
 * Escapes quotes too, so that a URL can stand in a shell or in code.
 * @param {Record<string, string>} options
 * @returns {string}
 */
function queryOf(options) {
  const given = Object.entries(options).filter(([, value]) => value);
  const escape = (/** @type {string} */ text) => encodeURIComponent(text).replaceAll("'", "%27");
  return given.map(([name, value]) => `${name}=${escape(value)}`).join("&");
}

/** What the form asks for. */
class Question {
  form = find("#question", HTMLFormElement);

  /**
   * @param {string} name
   * @returns {HTMLInputElement}
   */
  field(name) {
    return find(`[name=${name}]`, HTMLInputElement, this.form);
  }

  /** @returns {string} */
  root() {
    return find("[name=feed]", HTMLSelectElement, this.form).value;
  }

  /** @returns {Area | null} */
  area() {
    const [west = NaN, south = NaN, east = NaN, north = NaN] = SIDES.map((side) => this.field(side).valueAsNumber);
    return west < east && south < north ? { west, south, east, north } : null;
  }

  /** @param {Area | null} area */
  setArea(area) {
    for (const side of SIDES) {
      this.field(side).value = area ? area[side].toFixed(5) : "";
    }
  }

  /** @returns {boolean} */
  hasBrokenArea() {
    return !this.area() && SIDES.some((side) => this.field(side).value);
  }

  /**
   * In OData, for the publisher.
   * @param {Area | null} area
   * @returns {string}
   */
  filter(area) {
    const parts = [];
    const text = this.field("measure").value.trim().toLowerCase().replaceAll("'", "''");
    if (text) {
      parts.push(`substringof('${text}',tolower(ObservedProperty/name))`);
    }
    if (area) {
      const { west, south, east, north } = area;
      const ring = `${west} ${south},${east} ${south},${east} ${north},${west} ${north},${west} ${south}`;
      parts.push(`st_within(Thing/Locations/location,geography'POLYGON((${ring}))')`);
    }
    return parts.join(" and ");
  }

  /** @returns {string} */
  feed() {
    const threshold = this.field("threshold").valueAsNumber;
    const comparison = find("[name=comparison]", HTMLSelectElement, this.form).value;
    const when = Number.isFinite(threshold) ? `${comparison}(result,${threshold})` : "";
    const edge = when && this.field("edge").checked ? "true" : "";
    const query = queryOf({ datastreams: this.filter(this.area()), when, edge });
    return query ? `${this.root()}?${query}` : this.root();
  }
}

class Explorer {
  #question = new Question();
  #searching = new AbortController();
  /** @type {AbortController | null} */
  #watching = null;
  /** The sensors in any area, which stay on the map while an area is picked. */
  #everywhere = { key: "", streams: /** @type {Datastream[]} */ ([]) };
  #section;
  #map;

  /** @param {HTMLElement} section */
  constructor(section) {
    this.#section = section;
    const question = this.#question;
    const pick = (/** @type {Area | null} */ area) => {
      question.setArea(area);
      this.update();
    };
    this.#map = new SensorMap(find("#map", SVGSVGElement), section.dataset.tiles, pick);
    let pause = 0;
    question.form.addEventListener("input", () => {
      clearTimeout(pause);
      this.#showSnippet();
      pause = setTimeout(() => this.update(), TYPING_PAUSE_MS);
    });
    question.form.addEventListener("submit", (event) => event.preventDefault());
    find("#clear-area", HTMLElement).addEventListener("click", () => {
      pick(null);
      this.#map.fitPlaces();
    });
    find("#zoom-area", HTMLElement).addEventListener("click", () => {
      const area = question.area();
      if (area) {
        this.#map.fitArea(area);
      }
    });
    find("#watch", HTMLElement).addEventListener("click", () => (this.#watching ? this.#stop("") : this.#watch()));
    find("#languages", HTMLElement).addEventListener("change", () => this.#showSnippet());
    find("#copy", HTMLElement).addEventListener("click", () => this.#copy());
  }

  async update() {
    this.#showSnippet();
    if (this.#watching) {
      this.#stop("Stopped, since the question has changed.");
    }
    this.#searching.abort();
    const { signal } = (this.#searching = new AbortController());
    const count = find("#count", HTMLElement);
    try {
      count.textContent = await this.#search(signal);
      count.classList.remove("bad");
    } catch (error) {
      if (!signal.aborted) {
        this.#everywhere.key = "";
        this.#map.show([], null);
        this.#list([]);
        count.textContent = `The sensors cannot be shown: ${messageOf(error)}.`;
        count.classList.add("bad");
      }
    }
  }

  /**
   * @param {Area | null} area
   * @param {AbortSignal} signal
   * @returns {Promise<Preview>}
   */
  async #preview(area, signal) {
    const publisher = this.#question.root().split("/").at(-1);
    const query = queryOf({ datastreams: this.#question.filter(area), limit: `${ON_MAP}` });
    return (await ask(`feeds/${publisher}?${query}`, { signal })).json();
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<string>} A sentence on what it found.
   */
  async #search(signal) {
    const question = this.#question;
    const area = question.area();
    const key = JSON.stringify([currentKey(), question.root(), question.filter(null)]);
    const found = await this.#preview(area, signal);
    const isNewSearch = key !== this.#everywhere.key;
    if (isNewSearch) {
      this.#everywhere = { key, streams: (area ? await this.#preview(null, signal) : found).datastreams };
    }
    this.#map.show(placesOf([...this.#everywhere.streams, ...found.datastreams]), area);
    if (isNewSearch) {
      this.#map.fitPlaces();
    }
    if (!question.filter(null)) {
      const measures = [...new Set(this.#everywhere.streams.flatMap(measuresOf))].sort();
      find("#measures", HTMLElement).replaceChildren(...measures.map((value) => html("option", { value })));
    }
    this.#list(found.datastreams.slice(0, IN_LIST));

    const count = found.count ?? found.datastreams.length;
    const sentences = [`${found.count === null && count > 0 ? "At least " : ""}${count} ${count === 1 ? "sensor matches" : "sensors match"}.`];
    if (count > IN_LIST) {
      sentences.push(`The list has the first ${IN_LIST}${count > ON_MAP ? `, and the map the first ${ON_MAP}` : ""}.`);
    }
    if (question.hasBrokenArea()) {
      sentences.push("The area is left out: it needs all four sides, with west below east and south below north.");
    }
    return sentences.join(" ");
  }

  /** @param {Datastream[]} streams */
  #list(streams) {
    const table = find("#sensors", HTMLTableElement);
    const rows = streams.map((stream) => {
      const { latest, unitOfMeasurement } = stream;
      const time = new Date(latest?.phenomenonTime?.split("/")[0] ?? "");
      const when = html("span", { class: "quiet" }, isNaN(time.getTime()) ? "" : ` ${time.toLocaleString()}`);
      const value = latest ? withUnit(latest.result, unitOfMeasurement?.symbol) : "none yet";
      const cell = (/** @type {(Node | string)[]} */ ...content) => html("td", { class: "prose" }, ...content);
      return html("tr", {}, cell(stream.name), cell(measuresOf(stream).join(", ")), cell(value, when));
    });
    table.tBodies[0]?.replaceChildren(...rows);
    table.hidden = rows.length === 0;
  }

  async #watch() {
    const status = find("#watching", HTMLElement);
    const plots = new Plots(find("#plots", HTMLElement));
    const { signal } = (this.#watching = new AbortController());
    find("#watch", HTMLElement).textContent = "Stop";
    status.textContent = "Connecting…";
    const tell = (isConnected = true) => {
      const live = plots.count === 0 ? "Waiting for a value." : `Live${plots.hasOthers ? ", for the first sensors that sent" : ""}.`;
      const text = isConnected ? live : "The connection broke. Nothing is lost, and it is being resumed…";
      if (status.textContent !== text) {
        status.textContent = text;
      }
    };
    const add = (/** @type {import("./hub.js").Observation} */ observation) => {
      plots.add(observation);
      tell();
    };
    await follow(this.#question.feed(), signal, add, tell).catch((error) => this.#stop(`Refused: ${messageOf(error)}.`));
  }

  /** @param {string} reason */
  #stop(reason) {
    this.#watching?.abort();
    this.#watching = null;
    find("#watch", HTMLElement).textContent = "Watch";
    find("#watching", HTMLElement).textContent = reason;
  }

  #showSnippet() {
    const root = this.#question.root();
    const language = find("#languages :checked", HTMLInputElement).value;
    const target = {
      feed: this.#question.feed(),
      stream: `${root.slice(0, root.lastIndexOf("/feeds/"))}/api/stream`,
      hub: this.#section.dataset.hub ?? "",
      needsKey: !!currentKey() || !!document.querySelector("#access[data-required]"),
    };
    find("#snippet", HTMLElement).textContent = snippets[language]?.(target) ?? "";
    find("#copied", HTMLElement).textContent = "";
  }

  async #copy() {
    const snippet = find("#snippet", HTMLElement);
    const status = find("#copied", HTMLElement);
    try {
      await navigator.clipboard.writeText(snippet.textContent);
      status.textContent = "Copied.";
    } catch {
      // A page that came over plain HTTP has no clipboard.
      getSelection()?.selectAllChildren(snippet);
      status.textContent = "It is selected; copy it with your keyboard or the menu.";
    }
  }
}

/** The named events that the key may see. */
async function refreshCatalogue() {
  const reply = await ask("./", { headers: { Accept: "text/html" } });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  find("#catalogue", HTMLElement).replaceChildren(...(page.getElementById("catalogue")?.childNodes ?? []));
}

for (const part of document.querySelectorAll("[data-script]")) {
  part.removeAttribute("hidden");
}
const section = document.getElementById("explorer");
const explorer = section && new Explorer(section);
const keyForm = find("#key-form", HTMLFormElement);
const keyField = find("[name=key]", HTMLInputElement, keyForm);

/** @param {string} key */
function changeKey(key) {
  useKey(key);
  explorer?.update();
  refreshOwned();
  // A key that is refused is reported with the subscriptions.
  refreshCatalogue().catch(() => find("#catalogue", HTMLElement).replaceChildren());
}

keyForm.addEventListener("submit", (event) => {
  event.preventDefault();
  changeKey(keyField.value.trim());
});
keyForm.addEventListener("reset", () => changeKey(""));

if (currentKey()) {
  keyField.value = currentKey();
  find("#access", HTMLDetailsElement).open = true;
  changeKey(currentKey());
} else {
  explorer?.update();
}
