// What a question makes of one sensor: which value counts, its limit, and what can truly be said of it.

import { hasStem, stemsOf, unlessMistaken } from "./question.js";
import { OLDEST_JUDGED_MS, isAhead, numberOf } from "./sensor.js";

/**
 * @typedef {import("./question.js").Question} Question
 * @typedef {import("./question.js").Source} Source
 * @typedef {import("./sensor.js").Sensor} Sensor
 * @typedef {{component: number, limit: number, badge: string, doubt: string}} Reading
 */

/**
 * @param {Sensor} sensor
 * @param {Question} question
 * @param {Source | null} source
 * @returns {Reading}
 */
export function readingOf(sensor, question, source) {
  const limit = unlessMistaken(() => question.limit());
  const own = limit?.path?.reduce((/** @type {any} */ part, name) => part?.[name], sensor.stream);
  const { measure, q } = question.fields;
  const isSought = (/** @type {string} */ name) => (measure ? name === measure : stemsOf(q).some((stem) => hasStem(name, stem)));
  const component = Math.max(0, sensor.measures().findIndex(isSought));
  const doubt = limit ? doubtOf(question, sensor, component, limit.path ? own : true) : "";
  const line = limit?.number ?? numberOf(own);
  const latest = sensor.present().at(-1);
  const remarks = [
    sensor.isRaised && raisedText(question, numberOf(latest && sensor.resultOf(latest, component)), limit?.path ? line : NaN, doubt),
    sensor.isSilent && "silent",
    doubt && "not judged",
    latest && isAhead(latest) && "dated ahead",
    fixedRulesOf(source) && "in this feed",
  ];
  return {
    component,
    limit: line,
    badge: remarks.filter(Boolean).join(", "),
    doubt,
  };
}

/**
 * @param {Question} question
 * @param {number} value
 * @param {number} ownLimit NaN unless each sensor has its own, which can change before its next value.
 * @param {string} doubt
 * @returns {string}
 */
function raisedText(question, value, ownLimit, doubt) {
  const { send, is, clear } = question.fields;
  const isWithin = (is === "gt" && value <= ownLimit) || (is === "lt" && value >= ownLimit);
  if (send === "when") {
    return doubt || isWithin ? "matched earlier" : "matches";
  }
  return isWithin && !clear.trim() ? "in alarm by its earlier limit" : "in alarm";
}

/**
 * @param {Source | null} source
 * @returns {string} The options by which a feed that has to be read as it is leaves values out.
 */
export function fixedRulesOf(source) {
  const options = source?.fixed ? [...new URL(source.url).searchParams] : [];
  const rules = options.filter(([name]) => ["when", "every", "alarm", "silent"].includes(name));
  return rules.map((rule) => rule.join("=")).join(", ");
}

/**
 * @param {Question} question
 * @param {Sensor} sensor
 * @param {number} component
 * @param {unknown} limit What the condition's path leads to, if it has one.
 * @returns {string} Why the condition says nothing of its latest value, if so.
 */
function doubtOf(question, sensor, component, limit) {
  const { measure, is } = question.fields;
  const latest = sensor.present().at(-1);
  const result = latest && sensor.resultOf(latest, component);
  if (sensor.measures().length > 1 && !measure) {
    return "several measures in one sensor, of which you must choose one below the search";
  }
  if (limit === undefined || limit === null) {
    return "no limit at that path";
  }
  if (!latest || latest.time < Date.now() - OLDEST_JUDGED_MS) {
    return "no recent value";
  }
  if ([undefined, null, "", "NaN"].some((none) => none === result)) {
    return "an empty latest value";
  }
  const hasNumber = [result].flat().some((item) => !Number.isNaN(numberOf(item)));
  return ["gt", "lt"].includes(is) && !hasNumber ? "a value that is no number" : "";
}
