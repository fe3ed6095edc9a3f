// One sensor's card: its latest value, and its recent past between axes.

import { clock, html, multiples, roundStep, svg } from "./page.js";
import { numberOf } from "./sensor.js";

const WIDTH = 280;
const HEIGHT = 84;
const TOP = 6;
const BOTTOM = HEIGHT - 16;
const LETTER_WIDTH = 6;

/**
 * @param {{time: number, value: number}[]} series The latest last, and not empty.
 * @param {number} limit NaN without one.
 * @returns {SVGElement}
 */
function chartOf(series, limit) {
  const latest = series[series.length - 1];
  // Periods that overlap can end in another order than they begin.
  const points = [...series].sort((one, other) => one.time - other.time);
  const values = [...points.map(({ value }) => value), limit].filter(Number.isFinite);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const margin = (most - least) * 0.08 || Math.abs(most) * 0.05 || 1;
  const [low, high] = [least - margin, most + margin];
  const ticks = multiples(low, high, roundStep((high - low) / 5)).slice(0, 6);
  const left = 6 + LETTER_WIDTH * Math.max(2, ...ticks.map((tick) => `${tick}`.length));
  const [first, last] = [points[0].time, points[points.length - 1].time];
  const x = (/** @type {number} */ time) => (last > first ? left + ((WIDTH - 4 - left) * (time - first)) / (last - first) : WIDTH - 4);
  const y = (/** @type {number} */ value) => BOTTOM - ((BOTTOM - TOP) * (value - low)) / (high - low);

  const parts = ticks.flatMap((tick) => [
    svg("path", { class: "grid", d: `M${left} ${y(tick)}H${WIDTH}` }),
    svg("text", { class: "tick", x: left - 4, y: y(tick) + 3, "text-anchor": "end" }, `${tick}`),
  ]);
  parts.push(
    svg("path", { class: "axis", d: `M${left} ${TOP}V${BOTTOM}H${WIDTH}` }),
    svg("text", { x: left, y: HEIGHT - 3 }, last > first ? clock(first) : ""),
    svg("text", { class: "last", x: WIDTH, y: HEIGHT - 3, "text-anchor": "end" }, clock(last)),
  );
  if (Number.isFinite(limit)) {
    parts.push(svg("path", { class: "limit", d: `M${left} ${y(limit)}H${WIDTH}` }, svg("title", {}, `The limit, ${limit}`)));
  }
  parts.push(
    svg("polyline", { points: points.map(({ time, value }) => `${x(time).toFixed(1)},${y(value).toFixed(1)}`).join(" ") }),
    svg("circle", { cx: x(latest.time), cy: y(latest.value), r: 3 }),
  );
  const label = points.length > 1 ? `${points.length} values from ${clock(first)} to ${clock(last)}` : `1 value at ${clock(last)}`;
  return svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label }, ...parts);
}

/**
 * @param {import("./sensor.js").Sensor} sensor
 * @param {{component: number, limit: number, badge: string, hasTwin: boolean}} view A twin has the same Thing and measure.
 * @returns {HTMLElement}
 */
export function plotOf(sensor, { component, limit, badge, hasTwin }) {
  const present = sensor.present();
  const all = present.map((value) => ({ time: value.time, value: numberOf(sensor.resultOf(value, component)) }));
  const points = all.filter(({ value }) => !Number.isNaN(value));
  const latest = present.at(-1);
  const caption = html(
    "figcaption",
    { title: sensor.stream.name },
    html("span", { class: "station" }, sensor.station()),
    html("strong", {}, sensor.latestText(component)),
    html("span", { class: "quiet" }, hasTwin ? sensor.stream.name : (sensor.measures()[component] ?? "")),
    html("span", { class: badge ? `badge ${sensor.isRaised ? "raised" : "silent"}` : "" }, badge),
  );
  const body = points.length > 0 ? chartOf(points, limit) : html("p", { class: "quiet" }, latest ? `Last heard: ${clock(latest.time)}` : "");
  return html("figure", { class: `card${sensor.isRaised ? " raised" : ""}` }, caption, body);
}
