// A Datastream or a MultiDatastream, with its last values.

import { shapesOf } from "./places.js";

export const MOST_VALUES = 120;
/** By which a sensor's clock may be ahead. */
const CLOCK_SLACK_MS = 60000;

/**
 * @typedef {object} Datastream As in a feed's events.
 * @property {string} name
 * @property {{symbol?: string}} [unitOfMeasurement]
 * @property {{symbol?: string}[]} [unitOfMeasurements]
 * @property {{name: string}} [ObservedProperty]
 * @property {{name: string}[]} [ObservedProperties]
 * @property {{name: string, Locations?: {name?: string, location: unknown}[]}} [Thing]
 *
 * @typedef {{id: unknown, time: number, result: any}} Value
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
    const time = Date.parse(String(observation.phenomenonTime).split("/").at(-1) ?? "");
    const others = this.values.filter((value) => id === undefined || value.id !== id);
    const all = Number.isNaN(time) ? others : [...others, { id, time, result: observation.result }];
    this.values = all.sort((one, other) => one.time - other.time).slice(-MOST_VALUES);
  }

  /** @param {unknown} id */
  remove(id) {
    this.values = this.values.filter((value) => value.id !== id);
  }

  /** @returns {Value[]} Without those from the future, unless there are no others. */
  present() {
    const past = this.values.filter(({ time }) => time <= Date.now() + CLOCK_SLACK_MS);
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
      return "none yet";
    }
    const result = this.resultOf(latest, component) ?? "";
    const text = typeof result === "string" ? result : JSON.stringify(result);
    const unit = this.stream.unitOfMeasurements?.[component] ?? this.stream.unitOfMeasurement;
    return text.trim() ? `${text.slice(0, 40)} ${unit?.symbol ?? ""}`.trim() : "no value";
  }
}
