// The sensors that a question finds: on the map, in plots and in a list, kept live.

import { Refusal, currentKey, preview } from "./hub.js";
import { SensorMap } from "./map.js";
import { clock, find, html, messageOf, write } from "./page.js";
import { plotOf } from "./plot.js";
import { Question, hasStem, literal, stemsOf, unlessMistaken, withOptions } from "./question.js";
import { fixedRulesOf, readingOf } from "./reading.js";
import { MOST_VALUES, Sensor, keyOf } from "./sensor.js";
import { Watch } from "./watch.js";

/** The most that a preview has. Of a feed with more, only the plotted sensors are streamed. */
const PAGE = 500;
const PLOTS = 6;
const ROWS = 20;
const SUGGESTIONS = 12;
const REDRAW_MS = 250;
/** Each stream of another feed makes the hub start one, so it waits until the question has settled. */
const SETTLE_MS = 700;
const RETRY_MS = 10000;
const SEARCH_AGAIN_MS = 3000;

/**
 * @param {string[]} names
 * @returns {string[]} Each once. Of those that are as common, the shorter comes first.
 */
function commonestFirst(names) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  names.filter(Boolean).forEach((name) => counts.set(name, (counts.get(name) ?? 0) + 1));
  const entries = [...counts].sort(([one, many], [other, more]) => more - many || one.length - other.length || one.localeCompare(other));
  return entries.map(([name]) => name);
}

export class Explorer {
  #question = new Question([]);
  /** @type {import("./question.js").Source | null} */
  #source = null;
  /** @type {Map<string, Sensor>} Those that the question finds, as far as they are loaded. */
  #sensors = new Map();
  /** @type {{feed: string, count: number | null, loaded: number, hasMore: boolean} | null} */
  #listing = null;
  /** @type {string[]} The Things that the visitor has picked for the plots, the latest first. */
  #picked = [];
  /** @type {Set<string>} Every sensor that has been listed or heard, whether or not it matches. */
  #met = new Set();
  #willSearchAgain = false;
  #rows = ROWS;
  #searching = new AbortController();
  #redraw = 0;
  #settling = 0;
  #isResting = false;
  #values;
  #alarms;
  #map = new SensorMap(find("#map-frame", HTMLElement), (name) => this.#pick(name));
  #drawnMarks = "";
  #onRefine;

  /**
   * @param {(changes: Record<string, string>) => void} onRefine
   * @param {() => void} onWithdrawn
   */
  constructor(onRefine, onWithdrawn) {
    this.#onRefine = onRefine;
    const onEvent = this.#take.bind(this);
    const onReturn = this.#readAnew.bind(this);
    this.#values = new Watch({ onEvent, onWithdrawn, onReturn, onChange: () => this.#loadPast(), onDoubt: () => this.#searchAgain() });
    this.#alarms = new Watch({ onEvent, onWithdrawn, onReturn, onChange: () => this.#drawSoon(), onDoubt: () => {} });
    find("#more-sensors", HTMLElement).addEventListener("click", () => this.#showMore());
    find("#use-view", HTMLElement).addEventListener("click", () => {
      const { west, south, east, north } = this.#map.view();
      onRefine({ area: [west, south, east, north].map((side) => side.toFixed(5)).join(", ") });
    });
  }

  /** Nothing that was found with another key may stay. */
  forget() {
    this.#sensors = new Map();
    this.#listing = null;
    this.#source = null;
    this.#picked = [];
    this.#met.clear();
    this.rest();
    this.#isResting = false;
    this.#showListing();
  }

  /** Searches again, unless that would drop sensors beyond the first page. */
  refresh() {
    if (this.#listing && this.#listing.loaded <= PAGE && !this.#listing.hasMore) {
      this.#searchAgain();
    }
  }

  /** Ends its streams, until it is next given a question. */
  rest() {
    this.#searching.abort();
    clearTimeout(this.#settling);
    this.#settling = 0;
    this.#values.turnTo(null);
    this.#alarms.turnTo(null);
    this.#isResting = true;
    this.#draw();
  }

  /**
   * @param {Question} question
   * @param {import("./question.js").Source} source
   */
  async show(question, source) {
    if (source.url !== this.#source?.url) {
      this.forget();
    }
    const wasResting = this.#isResting;
    this.#question = source.fixed ? new Question([]) : question;
    this.#source = source;
    this.#isResting = false;
    const feed = unlessMistaken(() => withOptions(source.url, { datastreams: this.#question.filter() }));
    if (this.#alarmFeed() !== this.#alarms.topic) {
      this.#turnAlarmsTo(null);
    }
    this.#searching.abort();
    this.#searching = new AbortController();
    find("#explorer", HTMLElement).ariaBusy = null;
    if (feed === null) {
      this.#fail("");
    } else if (feed !== this.#listing?.feed || wasResting) {
      await this.#search(feed, this.#searching.signal);
    }
    this.#draw();
  }

  /**
   * @param {string} feed
   * @param {AbortSignal} signal
   */
  async #search(feed, signal) {
    const section = find("#explorer", HTMLElement);
    const isAnother = feed !== this.#listing?.feed;
    section.ariaBusy = isAnother ? "true" : null;
    try {
      const page = await preview(feed, { limit: PAGE }, signal);
      // Only those that have been streamed all along have their past whole.
      const known = [this.#source?.url, feed].includes(this.#values.topic ?? "") ? this.#sensors : new Map();
      const found = page.datastreams.map((stream) => this.#withLatest(known.get(keyOf(stream)), stream));
      found.forEach(({ key }) => this.#met.add(key));
      const minute = (/** @type {Sensor} */ sensor) => Math.min(-5, ((sensor.present().at(-1)?.time ?? 0) - Date.now()) / 60000);
      // The plots stay in their places.
      const earlier = new Map(isAnother ? [] : [...this.#sensors.keys()].map((key, index) => [key, index]));
      const place = (/** @type {Sensor} */ { key }) => earlier.get(key) ?? earlier.size;
      found.sort((one, other) => place(one) - place(other) || minute(other) - minute(one));
      this.#sensors = new Map(found.map((sensor) => [sensor.key, sensor]));
      this.#listing = { feed, count: page.count, loaded: found.length, hasMore: !!page.next };
      page.alarms?.forEach((notice) => this.#take("message", notice));
      if (page.next) {
        // Those in alarm beyond the page have just been dropped, and only a new stream names them.
        this.#turnAlarmsTo(null);
      }
      this.#rows = isAnother ? ROWS : this.#rows;
      this.#showListing();
      this.#draw();
      if (isAnother) {
        this.#map.fit();
      }
    } catch (error) {
      if (signal.aborted) {
        return;
      }
      // The stream's status says what is wrong with those that are shown.
      if (isAnother || Refusal.isFinal(error)) {
        this.#fail(`The sensors cannot be shown: ${messageOf(error)}.`);
      }
      const isOverQuota = error instanceof Refusal && error.status === 429 && currentKey();
      if (!Refusal.isFinal(error) && !isOverQuota) {
        setTimeout(() => signal.aborted || this.#search(feed, signal), RETRY_MS);
      }
    }
    section.ariaBusy = null;
  }

  /**
   * @param {Sensor | undefined} known
   * @param {any} stream As a preview has it.
   * @returns {Sensor}
   */
  #withLatest(known, stream) {
    const { latest, earlier = [], ...described } = stream;
    const sensor = known ?? new Sensor(described);
    sensor.stream = { ...sensor.stream, ...described };
    // What the stream has brought may be newer than the preview.
    const isNew = (/** @type {any} */ observation) => sensor.values.every(({ id }) => id !== observation["@iot.id"]);
    [...earlier, latest].filter((observation) => observation && isNew(observation)).forEach((observation) => sensor.add(observation));
    if (earlier.length > 0) {
      sensor.goByIds();
    }
    return sensor;
  }

  /** @param {string} text */
  #fail(text) {
    this.#sensors = new Map();
    this.#listing = null;
    this.#values.turnTo(null);
    this.#turnAlarmsTo(null);
    this.#showListing();
    write(find("#search-problem", HTMLElement), text);
    this.#draw();
  }

  async #showMore() {
    const listing = this.#listing;
    this.#rows += ROWS * 2;
    if (listing?.hasMore && this.#rows > this.#sensors.size) {
      try {
        const page = await preview(listing.feed, { limit: PAGE, offset: listing.loaded }, this.#searching.signal);
        page.datastreams.forEach((stream) => this.#sensors.set(keyOf(stream), this.#withLatest(this.#sensors.get(keyOf(stream)), stream)));
        Object.assign(listing, { loaded: listing.loaded + page.datastreams.length, hasMore: !!page.next });
        this.#showListing();
      } catch (error) {
        write(find("#search-problem", HTMLElement), listing === this.#listing ? `No more can be shown: ${messageOf(error)}.` : "");
      }
    }
    this.#draw();
  }

  /** @param {string} station */
  #pick(station) {
    this.#picked = [station, ...this.#picked.filter((other) => other !== station)];
    this.#draw();
  }

  /**
   * @param {string} name
   * @param {any} data An Observation or a notice.
   */
  #take(name, data) {
    const stream = data.Datastream ?? data.MultiDatastream;
    if (name === "gap") {
      this.#readAnew();
    } else if (name === "delete") {
      this.#sensors.forEach((sensor) => sensor.id === stream?.["@iot.id"] && sensor.remove(data["@iot.id"]));
    } else if (name === "message" && stream && data.event) {
      const sensor = this.#sensors.get(keyOf(stream)) ?? new Sensor(stream);
      this.#sensors.set(sensor.key, sensor);
      if (["raised", "cleared"].includes(data.event)) {
        sensor.isRaised = data.event === "raised";
      } else {
        sensor.isSilent = data.event === "silent";
      }
      this.#withLatest(sensor, { latest: data.Observation }).goBy(data.Observation);
    } else if (name === "message" && stream) {
      const sensor = this.#sensors.get(keyOf(stream));
      if (sensor) {
        sensor.stream = stream;
        sensor.add(data);
        sensor.goBy(data);
      } else if (!this.#met.has(keyOf(stream))) {
        this.#met.add(keyOf(stream));
        // Only the publisher can say whether a new sensor matches.
        this.#searchAgainSoon();
      }
    }
    this.#drawSoon();
  }

  /** A raise or an all-clear may have gone unheard, and only a new stream says which alarms hold. */
  #readAnew() {
    this.#sensors.forEach((sensor) => (sensor.isRaised = sensor.isSilent = false));
    this.#alarms.turnTo(null);
    this.#searchAgain();
    this.#drawSoon();
  }

  #searchAgainSoon() {
    if (this.#willSearchAgain) {
      return;
    }
    this.#willSearchAgain = true;
    setTimeout(() => {
      this.#willSearchAgain = false;
      this.#searchAgain();
    }, SEARCH_AGAIN_MS);
  }

  #searchAgain() {
    if (!this.#listing || this.#isResting) {
      return;
    }
    // The search that is under way may be for a newer question than the listing.
    if (find("#explorer", HTMLElement).ariaBusy) {
      this.#searchAgainSoon();
    } else {
      this.#searching.abort();
      this.#searching = new AbortController();
      this.#search(this.#listing.feed, this.#searching.signal);
    }
  }

  /** @returns {string | null} */
  #alarmFeed() {
    const question = this.#question;
    /** @type {Record<string, string> | null} */
    const options = unlessMistaken(() => ({ datastreams: question.filter(), ...question.alarm() }));
    return options?.alarm && this.#source ? withOptions(this.#source.url, options) : null;
  }

  /** @param {string | null} feed */
  #turnAlarmsTo(feed) {
    if (feed !== this.#alarms.topic || (feed === null && !this.#source?.fixed)) {
      this.#sensors.forEach((sensor) => (sensor.isRaised = sensor.isSilent = false));
      this.#alarms.turnTo(feed, { history: "latest" });
    }
  }

  /**
   * @param {Sensor[]} sensors
   * @returns {string}
   */
  #feedOf(sensors) {
    const ids = [...new Set(sensors.map(({ id }) => literal(id)))].sort();
    return withOptions(this.#source?.url ?? "", { datastreams: ids.map((id) => `id eq ${id}`).join(" or ") });
  }

  /** @returns {string | null} */
  #valueFeed() {
    const [listing, source] = [this.#listing, this.#source];
    if (!listing || !source || this.#sensors.size === 0) {
      return null;
    }
    if (source.fixed || this.#values.topic === source.url) {
      return source.url;
    }
    return listing.hasMore || listing.loaded > PAGE ? this.#feedOf(this.#ranked().slice(0, PLOTS)) : listing.feed;
  }

  #turnStreams() {
    const turn = () => {
      this.#settling = 0;
      this.#values.turnTo(this.#valueFeed(), { changes: "create,update,delete" });
      this.#turnAlarmsTo(this.#listing && this.#alarmFeed());
      this.#drawSoon();
    };
    const isCurrent = this.#values.topic === this.#valueFeed() && this.#alarms.topic === (this.#listing && this.#alarmFeed());
    if (this.#isResting || isCurrent || this.#settling) {
      return;
    }
    this.#settling = setTimeout(turn, this.#values.topic ? SETTLE_MS : 0);
  }

  /** It is read once the stream stands, so that nothing falls between the two. */
  async #loadPast() {
    this.#drawSoon();
    const lacking = this.#ranked().slice(0, PLOTS).filter((sensor) => !sensor.hasPast);
    if (lacking.length === 0 || this.#source?.fixed || this.#values.isConnecting || this.#values.topic !== this.#valueFeed()) {
      return;
    }
    lacking.forEach((sensor) => (sensor.hasPast = true));
    // An id can be both a Datastream's and a MultiDatastream's.
    const window = { limit: 2 * PLOTS, recent: MOST_VALUES / 2 };
    const page = await preview(this.#feedOf(lacking), window, AbortSignal.timeout(30000)).catch(() => null);
    for (const stream of page?.datastreams ?? []) {
      const sensor = lacking.find(({ key }) => key === keyOf(stream));
      if (sensor) {
        this.#withLatest(sensor, stream);
      }
    }
    this.#drawSoon();
  }

  /** @returns {Sensor[]} Those that were picked, then those that match, then the others as they were found. */
  #ranked() {
    const rank = (/** @type {Sensor} */ sensor) => {
      const picked = this.#picked.indexOf(sensor.station());
      if (picked === 0) {
        return 0;
      }
      return sensor.isRaised ? 1 : sensor.isSilent ? 2 : picked > 0 ? 2 + picked : Number.MAX_SAFE_INTEGER;
    };
    return [...this.#sensors.values()].sort((one, other) => rank(one) - rank(other));
  }

  /** What changes only with the sensors that are loaded. */
  #showListing() {
    const listing = this.#listing;
    const sensors = [...this.#sensors.values()];
    const count = listing?.count ?? sensors.length;
    const sentences = [`${listing?.count === null && listing.hasMore ? "At least " : ""}${count} ${count === 1 ? "sensor matches" : "sensors match"}.`];
    if (count === 0 && currentKey() && listing?.feed === this.#source?.url) {
      sentences.push("Your key may cover none.");
    }
    if (listing?.hasMore) {
      sentences.push(`The map has the first ${listing.loaded}.`);
    }
    const placeless = sensors.filter((sensor) => sensor.shapes().length === 0).length;
    if (placeless > 0) {
      sentences.push(`${placeless}${listing?.hasMore ? " of those" : ""} ${placeless === 1 ? "has" : "have"} no place.`);
    }
    write(find("#count", HTMLElement), listing ? sentences.join(" ") : "");
    write(find("#search-problem", HTMLElement), "");
    find("#suggestions", HTMLElement).replaceChildren(...(this.#source?.fixed ? [] : this.#suggestions(sensors)));
  }

  /**
   * The publisher has searched all sensors, so these come from all.
   * @param {Sensor[]} sensors
   * @returns {HTMLElement[]}
   */
  #suggestions(sensors) {
    const { q, measure, thing } = this.#question.fields;
    const stems = stemsOf(q);
    const fits = (/** @type {string} */ name) => stems.filter((stem) => hasStem(name, stem)).length;
    const fitting = (/** @type {string[]} */ names) => commonestFirst(names).filter(fits).sort((one, other) => fits(other) - fits(one));
    const measures = sensors.flatMap((sensor) => sensor.measures());
    const offers = [
      ...(measure ? [] : stems.length > 0 ? fitting(measures) : commonestFirst(measures)).map((name) => ["measure", name]),
      ...(thing ? [] : fitting(sensors.flatMap((sensor) => sensor.stream.Thing?.name ?? []))).map((name) => ["thing", name]),
      ...fitting(sensors.flatMap((sensor) => sensor.placeNames().filter((name) => name !== sensor.station()))).map((name) => ["q", name]),
    ];
    const isTyped = (/** @type {string[]} */ [, name]) => Number(name.toLowerCase() === q.trim().toLowerCase());
    offers.sort((one, other) => isTyped(other) - isTyped(one));
    const buttons = offers.slice(0, SUGGESTIONS).map(([field, name]) => {
      const button = html("button", { type: "button", class: "chip" }, name);
      const otherWords = q.split(/\s+/).filter((word) => !stemsOf(word).every((stem) => hasStem(name, stem)));
      button.addEventListener("click", () => this.#onRefine({ q: otherWords.join(" "), [field]: name }));
      return button;
    });
    const more = offers.length - buttons.length;
    return more > 0 ? [...buttons, html("small", { class: "quiet" }, `and ${more} more, as you type`)] : buttons;
  }

  #drawSoon() {
    this.#redraw ||= setTimeout(() => this.#draw(), REDRAW_MS);
  }

  #draw() {
    clearTimeout(this.#redraw);
    this.#redraw = 0;
    const ranked = this.#ranked();
    const plotted = ranked.slice(0, PLOTS);
    const views = plotted.map((sensor) => this.#readingOf(sensor));
    const titles = plotted.map((sensor, index) => JSON.stringify([sensor.station(), sensor.measures()[views[index].component]]));
    const hasTwin = (/** @type {number} */ index) => titles.indexOf(titles[index]) !== titles.lastIndexOf(titles[index]);
    find("#plots", HTMLElement).replaceChildren(...plotted.map((sensor, index) => plotOf(sensor, { ...views[index], hasTwin: hasTwin(index) })));
    this.#drawMap(ranked, plotted);
    this.#drawList(ranked);
    this.#turnStreams();
    this.#drawStatus(ranked);
    if (plotted.some((sensor) => !sensor.hasPast) && this.#values.topic && !this.#values.isConnecting && !this.#source?.fixed) {
      this.#loadPast();
    }
  }

  /**
   * @param {Sensor} sensor
   * @returns {import("./reading.js").Reading}
   */
  #readingOf(sensor) {
    return readingOf(sensor, this.#question, this.#source);
  }

  /**
   * @param {Sensor[]} ranked
   * @param {Sensor[]} plotted
   */
  #drawMap(ranked, plotted) {
    const states = /** @type {const} */ (["raised", "silent", "plotted", "plain"]);
    const urgency = (/** @type {Sensor} */ sensor) => [sensor.isRaised, sensor.isSilent, plotted.includes(sensor), true].indexOf(true);
    /** @type {Map<string, import("./map.js").Mark>} */
    const marks = new Map();
    for (const sensor of [...ranked].sort((one, other) => urgency(one) - urgency(other))) {
      for (const shape of sensor.shapes()) {
        const place = JSON.stringify([sensor.station(), shape.centre]);
        marks.set(place, marks.get(place) ?? { name: sensor.station(), shape, state: states[urgency(sensor)] });
      }
    }
    const area = unlessMistaken(() => this.#question.area());
    const drawn = JSON.stringify([area, [...marks].map(([place, { state }]) => place + state)]);
    if (drawn !== this.#drawnMarks) {
      this.#drawnMarks = drawn;
      this.#map.show([...marks.values()], area);
    }
  }

  /** @param {Sensor[]} ranked */
  #drawList(ranked) {
    const table = find("#sensors", HTMLTableElement);
    const body = table.tBodies[0];
    const shown = ranked.slice(0, this.#rows);
    table.hidden = shown.length === 0;
    find("#more-sensors", HTMLElement).hidden = shown.length === ranked.length && !this.#listing?.hasMore;
    [...body.rows].slice(shown.length).forEach((row) => row.remove());
    // Rows are filled in place, so that the focus stays.
    shown.forEach((sensor, index) => {
      const [station, name, latest, time] = (body.rows[index] ?? body.appendChild(this.#newRow())).cells;
      const { badge } = this.#readingOf(sensor);
      const last = sensor.present().at(-1);
      write(find("button", HTMLElement, station), sensor.station());
      write(name, sensor.stream.name);
      const measures = sensor.measures();
      const values = measures.map((measure, component) => `${measures.length > 1 ? `${measure} ` : ""}${sensor.latestText(component)}`);
      write(latest, values.join(", ") + (badge && ` (${badge})`));
      latest.className = sensor.isRaised ? "raised" : "";
      write(time, last ? clock(last.time) : "");
    });
  }

  /** @returns {HTMLTableRowElement} */
  #newRow() {
    const row = document.createElement("tr");
    const button = html("button", { type: "button", class: "link", title: "Plot its sensors" });
    button.addEventListener("click", () => {
      this.#pick(button.textContent);
      find("#plots", HTMLElement).scrollIntoView({ block: "nearest" });
    });
    row.append(html("td", {}, button), html("td", {}), html("td", {}), html("td", { class: "quiet" }));
    return row;
  }

  /** @param {Sensor[]} ranked */
  #drawStatus(ranked) {
    const [values, alarms] = [this.#values, this.#alarms];
    const status = find("#watching", HTMLElement);
    let [mood, text] = ["live", values.topic === this.#listing?.feed || values.topic === this.#source?.url ? "Live." : "Live for the plotted sensors."];
    if (this.#isResting) {
      [mood, text] = ["", "Paused, so that this tab does not use your quota. It goes on when you do."];
    } else if (values.problem) {
      [mood, text] = ["bad", `Not live: ${values.problem}.`];
    } else if (values.isConnecting || values.topic !== this.#valueFeed()) {
      [mood, text] = ["", "Connecting…"];
    } else if (values.loss || alarms.loss) {
      [mood, text] = ["bad", `${values.loss || alarms.loss} New ones are arriving.`];
    } else if (values.caveat) {
      [mood, text] = ["warning", `Live, but ${values.caveat}.`];
    }
    if (alarms.problem && !values.problem) {
      [mood, text] = ["bad", `Which sensors match the condition is not known: ${alarms.problem}.`];
    } else if (alarms.topic && !alarms.isConnecting && !values.problem) {
      // An alarm holds through a value that cannot be judged, and a condition does not.
      const isAlarm = this.#question.fields.send !== "when";
      const raised = ranked.filter((sensor) => sensor.isRaised && (isAlarm || !this.#readingOf(sensor).doubt)).length;
      text += ` ${raised} known to ${isAlarm ? "be in alarm" : "meet the condition"}.`;
      const silent = ranked.filter((sensor) => sensor.isSilent).length;
      if (silent > 0) {
        text += ` ${silent} silent.`;
        mood = mood === "live" ? "warning" : mood;
      }
      const doubts = ranked.map((sensor) => this.#readingOf(sensor).doubt).filter(Boolean);
      if (doubts.length > 0) {
        text += ` ${doubts.length} cannot be judged: ${[...new Set(doubts)].join("; ")}.`;
        mood = mood === "live" ? "warning" : mood;
      }
    } else if (this.#alarmFeed() && mood === "live") {
      [mood, text] = ["", `${text} Which sensors match the condition is not known yet.`];
    }
    const rules = fixedRulesOf(this.#source);
    if (rules) {
      text += ` This feed has ${rules}, so a sensor may have later values than it shows.`;
    }
    status.className = mood;
    write(status, this.#listing && ranked.length > 0 ? text : "");
  }
}
