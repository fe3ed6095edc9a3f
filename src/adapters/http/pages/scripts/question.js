// What the visitor asks for. It lives in the page's URL, and becomes a feed's.

const SEARCHED = ["ObservedProperty/name", "name", "Thing/name", "Thing/Locations/name"];
const MOST_WORDS = 5;
/** As in "water level in Karlsruhe". */
const LINKING_WORDS = new Set(["in", "at", "of", "on", "the", "near", "and"]);
const FIELDS = ["feed", "q", "measure", "thing", "area", "send", "is", "limit", "clear", "for", "silent", "way", "topic"];
/** @type {Record<string, string>} */
const DEFAULTS = { send: "all", is: "gt", way: "webhook" };
/** @type {Record<string, string>} */
const OPPOSITES = { gt: "lt", lt: "gt" };

/**
 * @typedef {{west: number, south: number, east: number, north: number}} Area
 * @typedef {{rql: string, number?: number, path?: string[]}} Operand
 * @typedef {{url: string, publisher: string, fixed: boolean}} Source
 */

/** A part of the question that cannot be read. Nothing is offered for the question until it is mended. */
export class Mistake extends Error {}

/**
 * @template T
 * @param {() => T} read
 * @returns {T | null} Null if that part of the question has a mistake, which the form shows.
 */
export function unlessMistaken(read) {
  try {
    return read();
  } catch (error) {
    if (error instanceof Mistake) {
      return null;
    }
    throw error;
  }
}

/**
 * Without what hyphens and plurals add.
 * @param {string} text
 * @returns {string[]}
 */
export function stemsOf(text) {
  const words = text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  const stem = (/** @type {string} */ word) => word.replace(/(?<=..[^aeiou])(ies|y)$|(?<=s|x|ch|sh)es$|(?<=..[^s])s$/, "");
  const telling = words.filter((word) => !LINKING_WORDS.has(word));
  return [...new Set((telling.length > 0 ? telling : words).map(stem))];
}

/**
 * NO₂ and PM2.5 are typed as no2 and pm25.
 * In a database with the C locale, `tolower` leaves the Ü of Überlingen as it is. In others it knows no final sigma.
 * @param {string} stem
 * @returns {string[]}
 */
function spellingsOf(stem) {
  const capitalised = stem.replace(/^[^a-z]/u, (initial) => initial.toUpperCase());
  const asFormula = stem.replace(/(?<=^[a-z]{1,2})[2-4]$/, (digit) => "₂₃₄"[Number(digit) - 2]);
  const withHalf = stem.replace(/(?<=^[a-z]{1,2}\d)5$/, ".5");
  const streets = [stem.replace("strasse", "straße"), stem.replace("straße", "strasse")];
  return [...new Set([stem, capitalised, asFormula, withHalf, ...streets, stem.replace("ς", "σ")])];
}

/**
 * @param {string} name
 * @param {string} stem
 * @returns {boolean}
 */
export function hasStem(name, stem) {
  return spellingsOf(stem).some((spelling) => name.toLowerCase().includes(spelling));
}

/**
 * @param {unknown} value
 * @returns {string} As a literal of OData.
 */
export function literal(value) {
  return typeof value === "number" ? `${value}` : `'${String(value).replaceAll("'", "''")}'`;
}

/**
 * @param {string} feed
 * @param {Record<string, string>} options Those that are empty are left out.
 * @returns {string}
 */
export function withOptions(feed, options) {
  const escape = (/** @type {string} */ text) => encodeURIComponent(text).replaceAll("'", "%27").replace(/%2[CF]/g, decodeURIComponent);
  const query = Object.entries(options).flatMap(([name, value]) => (value ? [`${name}=${escape(value)}`] : []));
  return query.length === 0 ? feed : `${feed}${feed.includes("?") ? "&" : "?"}${query.join("&")}`;
}

/**
 * @param {string} typed
 * @returns {Operand}
 */
function operandOf(typed) {
  const text = typed.trim().replace("−", "-");
  if (/^[+-]?[1-9]\d{0,2},\d{3}$/.test(text)) {
    throw new Mistake(`“${text}” can be read in two ways. Write ${text.replace(",", "")} or ${text.replace(",", ".")}.`);
  }
  if (/^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?$/i.test(text)) {
    const number = Number(text.replace(",", "."));
    return { rql: `${number}`, number };
  }
  if (/^Datastream(\/\w+)+$/.test(text)) {
    return { rql: text, path: text.split("/").slice(1) };
  }
  return { rql: /^(true|false)$/.test(text) ? text : JSON.stringify(typed.trim()) };
}

export class Question {
  /** @type {Record<string, string>} */
  fields = {};

  /** @param {Iterable<[string, unknown]>} pairs */
  constructor(pairs) {
    const given = new Map(pairs);
    for (const name of FIELDS) {
      this.fields[name] = String(given.get(name) || (DEFAULTS[name] ?? ""));
    }
  }

  /**
   * @param {Record<string, string>} changes
   * @returns {Question}
   */
  with(changes) {
    return new Question(Object.entries({ ...this.fields, ...changes }));
  }

  /** @returns {string} For the page's own URL. */
  toSearch() {
    const unusual = Object.entries(this.fields).filter(([name, value]) => value !== (DEFAULTS[name] ?? ""));
    return unusual.length === 0 ? "" : `?${new URLSearchParams(unusual)}`;
  }

  /** @returns {Area | null} */
  area() {
    if (!this.fields.area.trim()) {
      return null;
    }
    const sides = this.fields.area.trim().split(/[\s,;]+/).map(Number);
    const [west = NaN, south = NaN, east = NaN, north = NaN] = sides;
    if (sides.length === 4 && -180 <= west && west < east && east <= 180 && -90 <= south && south < north && north <= 90) {
      return { west, south, east, north };
    }
    throw new Mistake("An area is four numbers of degrees: west, south, east, north.");
  }

  /** @returns {string} In OData, for the publisher. */
  filter() {
    const { q, measure, thing } = this.fields;
    const stems = stemsOf(q);
    if (stems.length > MOST_WORDS || (q.trim() && stems.length === 0)) {
      throw new Mistake(`A search has 1 to ${MOST_WORDS} words.`);
    }
    const searches = (/** @type {string} */ spelling) => SEARCHED.map((path) => `substringof('${spelling}',tolower(${path}))`);
    const parts = stems.map((stem) => `(${spellingsOf(stem).flatMap(searches).join(" or ")})`);
    if (measure) {
      parts.push(`ObservedProperty/name eq ${literal(measure)}`);
    }
    if (thing) {
      parts.push(`Thing/name eq ${literal(thing)}`);
    }
    const area = this.area();
    if (area) {
      const { west, south, east, north } = area;
      const ring = `${west} ${south},${east} ${south},${east} ${north},${west} ${north},${west} ${south}`;
      parts.push(`st_intersects(Thing/Locations/location,geography'POLYGON((${ring}))')`);
    }
    return parts.join(" and ");
  }

  /** @returns {Operand | null} */
  limit() {
    const { send, is, limit } = this.fields;
    if (send === "all") {
      return null;
    }
    if (!["when", "alarm"].includes(send) || !["gt", "lt", "eq", "ne"].includes(is)) {
      throw new Mistake("Choose what to send, and a comparison.");
    }
    if (!limit.trim()) {
      throw new Mistake("Type a value to compare with.");
    }
    return this.#comparable(limit);
  }

  /**
   * @param {string} typed
   * @returns {Operand}
   */
  #comparable(typed) {
    const operand = operandOf(typed);
    if (this.fields.is in OPPOSITES && operand.number === undefined && !operand.path) {
      throw new Mistake(`“${typed.trim()}” is no number. A text can only be equal to a value, or other than it.`);
    }
    return operand;
  }

  /** @returns {Record<string, string>} The options of the alarm feed that says which sensors match. */
  alarm() {
    const { send, is, clear, silent } = this.fields;
    const limit = this.limit();
    if (!limit) {
      return {};
    }
    const alarm = `${is}(result,${limit.rql})`;
    if (send === "when") {
      return { alarm };
    }
    const end = is in OPPOSITES && clear.trim() ? this.#comparable(clear) : null;
    if (Math.sign((end?.number ?? NaN) - (limit.number ?? NaN)) === (is === "gt" ? 1 : -1)) {
      throw new Mistake(`The all-clear must not lie ${is === "gt" ? "above" : "below"} the limit.`);
    }
    return { alarm, clear: end ? `${OPPOSITES[is]}(result,${end.rql})` : "", for: this.fields.for, silent };
  }

  /**
   * @param {Source} source
   * @returns {string} The URL of the feed that answers it.
   */
  feed(source) {
    if (source.fixed) {
      return source.url;
    }
    const rules = this.fields.send === "when" ? { when: this.alarm().alarm } : this.alarm();
    return withOptions(source.url, { datastreams: this.filter(), ...rules });
  }
}
