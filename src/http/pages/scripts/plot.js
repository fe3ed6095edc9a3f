// Values as they arrive, with a small plot for each Datastream, since their units differ.

import { html, svg, withUnit } from "./page.js";

const MOST_PLOTS = 8;
const MOST_VALUES = 120;
const WIDTH = 1000;
const HEIGHT = 100;

class Plot {
  /** @type {{time: number, value: number}[]} */
  #values = [];
  #latest = html("strong", {});
  #range = html("small", { class: "quiet" });
  #line = svg("polyline", {});
  #unit;

  /** @param {import("./hub.js").Datastream} stream */
  constructor(stream) {
    this.#unit = stream.unitOfMeasurement?.symbol;
    const caption = html("figcaption", {}, html("span", { class: "quiet" }, stream.name), this.#latest);
    const picture = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" }, this.#line);
    this.element = html("figure", { class: "card" }, caption, picture, this.#range);
  }

  /** @param {import("./hub.js").Observation} observation */
  add({ result, phenomenonTime }) {
    this.#latest.textContent = withUnit(result, this.#unit);
    if (typeof result !== "number") {
      return;
    }
    this.#values.push({ time: Date.parse(phenomenonTime?.split("/")[0] ?? "") || Date.now(), value: result });
    this.#values = this.#values.sort((one, other) => one.time - other.time).slice(-MOST_VALUES);
    const times = this.#values.map(({ time }) => time);
    const values = this.#values.map(({ value }) => value);
    const [first, last] = [Math.min(...times), Math.max(...times)];
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const points = this.#values.map(({ time, value }) => {
      const x = last > first ? (WIDTH * (time - first)) / (last - first) : WIDTH;
      const y = high > low ? HEIGHT * (0.95 - (0.9 * (value - low)) / (high - low)) : HEIGHT / 2;
      return `${x.toFixed(0)},${y.toFixed(1)}`;
    });
    // The last one twice, so that a single value shows as a dot.
    this.#line.setAttribute("points", [...points, points.at(-1)].join(" "));
    this.#range.textContent = `${low} to ${high}, since ${new Date(first).toLocaleTimeString()}`;
  }
}

export class Plots {
  /** @type {Map<string, Plot>} */
  #plots = new Map();
  #container;
  count = 0;
  hasOthers = false;

  /** @param {HTMLElement} container */
  constructor(container) {
    this.#container = container;
    container.replaceChildren();
  }

  /** @param {import("./hub.js").Observation} observation */
  add(observation) {
    this.count += 1;
    const stream = observation.Datastream ?? observation.MultiDatastream;
    const key = JSON.stringify([!!observation.Datastream, Reflect.get(stream ?? {}, "@iot.id")]);
    let plot = this.#plots.get(key);
    if (!plot && stream && this.#plots.size < MOST_PLOTS) {
      plot = new Plot(stream);
      this.#plots.set(key, plot);
      this.#container.append(plot.element);
    }
    this.hasOthers ||= !plot;
    plot?.add(observation);
  }
}
