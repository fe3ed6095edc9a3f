// A Datastream or a MultiDatastream, with its last values.

import { shapesOf } from "./places.js";

export const MOST_VALUES = 120;
/** The hub's usual `max_age`. */
export const OLDEST_JUDGED_MS = 86400000;
/** By which a sensor's clock may be ahead. */
const CLOCK_SLACK_MS = 60000;
/** As for a feed that begins: no time zone puts a clock further ahead. */
const FURTHEST_AHEAD_MS = 15 * 3600000;

/**
 * @typedef {object} Datastream As in a feed's events.
 * @property {string} name
 * @property {{symbol?: string}} [unitOfMeasurement]
 * @property {{symbol?: string}[]} [unitOfMeasurements]
 * @property {{name: string}} [ObservedProperty]
 * @property {{name: string}[]} [ObservedProperties]
 * @property {{name: string, Locations?: {name?: string, location: unknown}[]}} [Thing]
 *
 * @typedef {object} Value
 * @property {unknown} id
 * @property {number} start Feeds order a series by it.
 * @property {number} time Its end, which is shown.
 * @property {any} result
 * @property {boolean} isStray It does not count while it lies in the future.
 */

/**
 * As feeds read it: a text that is a number is that number.
 * @param {unknown} result
 * @returns {number} NaN for any other.
 */
export function numberOf(result) {
  const number = typeof result === "string" && /^\s*[+-]?[\d.]+(e[+-]?\d+)?\s*$/i.test(result) ? Number(result) : result;
  return typeof number === "number" && Number.isFinite(number) ? number : NaN;
}

/**
 * @param {any} stream
 * @returns {string} The two kinds count their ids apart.
 */
export function keyOf(stream) {
  return JSON.stringify([!!stream.ObservedProperties, stream["@iot.id"]]);
}

/**
 * @param {Value} value
 * @returns {boolean}
 */
export function isAhead({ start }) {
  return start > Date.now() + CLOCK_SLACK_MS;
}

export class Sensor {
  /** @type {Value[]} Oldest first. */
  values = [];
  isRaised = false;
  isSilent = false;
  hasPast = false;

  /** @param {Datastream} stream */
  constructor(stream) {
    this.key = keyOf(stream);
    this.id = Reflect.get(stream, "@iot.id");
    this.stream = stream;
  }

  /** @returns {string} */
  station() {
    return this.stream.Thing?.name || this.stream.name;
  }

  /** @returns {string[]} */
  measures() {
    return (this.stream.ObservedProperties ?? [this.stream.ObservedProperty]).map((property) => property?.name ?? "");
  }

  /** @returns {string[]} */
  placeNames() {
    return (this.stream.Thing?.Locations ?? []).flatMap(({ name }) => name || []);
  }

  /** @returns {import("./places.js").Shape[]} */
  shapes() {
    return (this.stream.Thing?.Locations ?? []).flatMap(({ location }) => shapesOf(location));
  }

  /** @param {any} observation It takes its place by its time, whenever it comes. */
  add(observation) {
    const id = observation["@iot.id"];
    const [start = NaN, time = start] = String(observation.phenomenonTime).split("/").map(Date.parse);
    const value = { id, start, time, result: observation.result, isStray: start > Date.now() + FURTHEST_AHEAD_MS };
    const others = this.values.filter((other) => id === undefined || other.id !== id);
    const all = Number.isNaN(start + time) ? others : [...others, value];
    this.values = all.sort((one, other) => one.start - other.start).slice(-MOST_VALUES);
  }

  /** For values that were read and not heard. As for a feed that begins, their ids tell which came last. */
  goByIds() {
    const last = Math.max(...this.values.filter((value) => !isAhead(value)).map(({ id }) => (typeof id === "number" ? id : -Infinity)));
    this.values.filter((value) => isAhead(value) && Number(value.id) < last).forEach((value) => (value.isStray = true));
  }

  /**
   * As in a feed, one from the future counts as it comes, and gives way to the next present one.
   * @param {any} observation One that a stream has just brought, by itself or in a notice.
   */
  goBy(observation) {
    const heard = this.values.find(({ id }) => id === observation?.["@iot.id"]);
    if (heard && isAhead(heard)) {
      heard.isStray = false;
    } else if (heard && heard.time > Date.now() - OLDEST_JUDGED_MS) {
      this.values.filter(isAhead).forEach((value) => (value.isStray = true));
    }
  }

  /** @param {unknown} id */
  remove(id) {
    this.values = this.values.filter((value) => value.id !== id);
  }

  /** @returns {Value[]} Without the strays, unless there are no others. */
  present() {
    const past = this.values.filter((value) => !(value.isStray && isAhead(value)));
    return past.length > 0 ? past : this.values;
  }

  /**
   * @param {Value} value
   * @param {number} component
   * @returns {unknown}
   */
  resultOf(value, component) {
    return this.stream.ObservedProperties ? value.result?.[component] : value.result;
  }

  /**
   * @param {number} component
   * @returns {string} With its unit.
   */
  latestText(component) {
    const latest = this.present().at(-1);
    if (!latest) {
      return "none";
    }
    const result = this.resultOf(latest, component) ?? "";
    const text = typeof result === "string" ? result : JSON.stringify(result);
    const unit = this.stream.unitOfMeasurements?.[component] ?? this.stream.unitOfMeasurement;
    return text.trim() ? `${text.slice(0, 40)} ${unit?.symbol ?? ""}`.trim() : "no value";
  }
}
