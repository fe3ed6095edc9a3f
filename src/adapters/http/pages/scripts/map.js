// The map: sensors on a grid of degrees or on a street map, moved by mouse, fingers and keys.

import { find, multiples, roundStep, svg, write } from "./page.js";
import { boundsOf, project, unproject, withoutStrays } from "./places.js";

const TILE = 256;
const MAX_ZOOM = 19;
const EQUATOR_METRES = 40075017;
/** About a kilometre, as a share of the world's width. A single sensor is shown with this much around it. */
const LEAST_SPAN = 1 / 40000;
const KEY_STEP = 60;
/** A shorter drag is a click. */
const LEAST_DRAG = 4;
const MOST_LABELS = 40;
const LETTER_WIDTH = 6.8;
/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

/**
 * @typedef {import("./places.js").Point} Point
 * @typedef {import("./question.js").Area} Area
 * @typedef {{name: string, shape: import("./places.js").Shape, state: "raised" | "silent" | "plotted" | "plain"}} Mark
 */

/** @param {Mark[]} outside */
function tellOf(outside) {
  const raised = outside.filter(({ state }) => state === "raised").length;
  const places = `${outside.length} ${outside.length === 1 ? "place lies" : "places lie"} outside this view`;
  const hint = find("#outside", HTMLElement);
  hint.className = raised > 0 ? "raised" : "quiet";
  write(hint, outside.length === 0 ? "" : `${places}${raised > 0 ? `, ${raised} beyond the limit` : ""}.`);
}

export class SensorMap {
  /** @type {Mark[]} The most urgent first. */
  #marks = [];
  /** @type {Area | null} */
  #area = null;
  #centre = { x: 0.5, y: 0.4 };
  /** The world's width in pixels. */
  #scale = 2 * TILE;
  /** @type {Point[] | null} What the view shows whatever its size, until the visitor moves it. */
  #fitted = null;
  /** @type {Map<string, SVGElement>} */
  #images = new Map();
  #tiles = svg("g", { class: "tiles" });
  #drawing = svg("g", {});
  #frame;
  #element;
  #hasTiles;
  #onPick;

  /**
   * @param {HTMLElement} frame
   * @param {(name: string) => void} onPick
   */
  constructor(frame, onPick) {
    this.#frame = frame;
    this.#onPick = onPick;
    this.#element = find("#map", SVGSVGElement, frame);
    this.#element.append(this.#tiles, this.#drawing);
    this.#tiles.addEventListener("error", ({ target }) => {
      if (target instanceof Element) {
        target.classList.add("failed");
        this.#tellOfFailedTiles();
      }
    }, { capture: true });
    const addTiles = frame.querySelector("#add-tiles");
    this.#hasTiles = !addTiles;
    addTiles?.addEventListener("click", () => {
      this.#hasTiles = !this.#hasTiles;
      addTiles.ariaPressed = `${this.#hasTiles}`;
      this.#draw();
    });
    find("#zoom-in", HTMLElement).addEventListener("click", () => this.#zoom(2));
    find("#zoom-out", HTMLElement).addEventListener("click", () => this.#zoom(0.5));
    find("#zoom-all", HTMLElement).addEventListener("click", () => this.#fit(this.#marks.flatMap(({ shape }) => shape.rings[0])));
    this.#listenToMouse();
    this.#listenToFingers();
    this.#listenToKeys();
    new ResizeObserver(() => (this.#fitted ? this.#fit(this.#fitted) : this.#draw())).observe(this.#element);
  }

  /**
   * @param {Mark[]} marks
   * @param {Area | null} area
   */
  show(marks, area) {
    this.#marks = marks;
    this.#area = area;
    const unseen = marks.filter((mark) => mark.state === "raised" && !this.#isInView(mark));
    if (this.#fitted && !area && unseen.length > 0) {
      this.#fit([...this.#fitted, ...unseen.map(({ shape }) => shape.centre)]);
    } else {
      this.#draw();
    }
  }

  /** To the area, or else to where most sensors are, and all that are in alarm. */
  fit() {
    const area = this.#area;
    const raised = this.#marks.filter(({ state }) => state === "raised").map(({ shape }) => shape);
    const shapes = [...withoutStrays(this.#marks.map(({ shape }) => shape)), ...raised];
    this.#fit(area ? [project(area.west, area.north), project(area.east, area.south)] : shapes.flatMap(({ rings }) => rings[0]));
  }

  /** @returns {Area} */
  view() {
    const from = unproject(this.#inWorld({ x: 0, y: 0 }));
    const to = unproject(this.#inWorld(this.#size()));
    return { west: Math.max(-180, from.longitude), south: to.latitude, east: Math.min(180, to.longitude), north: from.latitude };
  }

  #listenToMouse() {
    const element = this.#element;
    /** @type {Point | null} */
    let last = null;
    let travelled = 0;
    element.addEventListener("pointerdown", (event) => {
      travelled = 0;
      if (event.pointerType !== "touch" && event.button === 0) {
        last = this.#onMap(event);
      }
    });
    addEventListener("pointermove", (event) => {
      const at = this.#onMap(event);
      if (last) {
        travelled += Math.hypot(at.x - last.x, at.y - last.y);
        this.#pan(at.x - last.x, at.y - last.y);
        last = at;
      } else if (event.target instanceof Node && element.contains(event.target)) {
        this.#showDegrees(at);
      }
    });
    addEventListener("pointerup", (event) => {
      last = null;
      const mark = event.target instanceof Element ? event.target.closest("#map [data-name]") : null;
      if (mark && travelled < LEAST_DRAG) {
        this.#onPick(mark.getAttribute("data-name") ?? "");
      }
    });
    element.addEventListener("dblclick", (event) => this.#zoom(2, this.#onMap(event)));
    // Without Ctrl or a click on the map first, the wheel scrolls the page.
    element.addEventListener("wheel", (event) => {
      if (event.ctrlKey || document.activeElement === element) {
        event.preventDefault();
        this.#zoom(2 ** Math.max(-1, Math.min(1, -event.deltaY / 200)), this.#onMap(event));
      }
    }, { passive: false });
  }

  /** One finger scrolls the page. Two move the map. */
  #listenToFingers() {
    /** @type {{middle: Point, spread: number} | null} */
    let last = null;
    const track = (/** @type {TouchEvent} */ event) => {
      const before = last;
      last = null;
      if (event.touches.length !== 2) {
        return;
      }
      event.preventDefault();
      const [one, other] = [...event.touches].map((touch) => this.#onMap(touch));
      last = { middle: boundsOf([one, other]).centre, spread: Math.max(1, Math.hypot(one.x - other.x, one.y - other.y)) };
      if (before) {
        this.#pan(last.middle.x - before.middle.x, last.middle.y - before.middle.y);
        this.#zoom(last.spread / before.spread, last.middle);
      }
    };
    for (const name of /** @type {const} */ (["touchstart", "touchmove", "touchend", "touchcancel"])) {
      this.#element.addEventListener(name, track, { passive: false });
    }
  }

  #listenToKeys() {
    this.#element.addEventListener("keydown", (event) => {
      const arrow = ARROWS[event.key];
      if (event.ctrlKey || event.metaKey || event.altKey) {
        return;
      }
      if (arrow) {
        this.#pan(arrow[0] * KEY_STEP, arrow[1] * KEY_STEP);
      } else if (["+", "=", "-"].includes(event.key)) {
        this.#zoom(event.key === "-" ? 0.5 : 2);
      } else {
        return;
      }
      event.preventDefault();
    });
  }

  /**
   * @param {Mark} mark
   * @param {Point} [size]
   * @returns {boolean}
   */
  #isInView({ shape }, size = this.#size()) {
    const { x, y } = this.#toPixels(size)(shape.centre);
    return x >= 0 && y >= 0 && x <= size.x && y <= size.y;
  }

  /** @returns {Point} */
  #size() {
    return { x: this.#element.clientWidth, y: this.#element.clientHeight };
  }

  /**
   * @param {{clientX: number, clientY: number}} pointer
   * @returns {Point}
   */
  #onMap({ clientX, clientY }) {
    const { left, top } = this.#element.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  /**
   * @param {Point} pixel
   * @returns {Point}
   */
  #inWorld({ x, y }) {
    const size = this.#size();
    return { x: this.#centre.x + (x - size.x / 2) / this.#scale, y: this.#centre.y + (y - size.y / 2) / this.#scale };
  }

  /**
   * @param {Point} size
   * @returns {(world: Point) => Point}
   */
  #toPixels(size) {
    return ({ x, y }) => ({ x: (x - this.#centre.x) * this.#scale + size.x / 2, y: (y - this.#centre.y) * this.#scale + size.y / 2 });
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  #pan(x, y) {
    this.#fitted = null;
    const within = (/** @type {number} */ share) => Math.max(0, Math.min(1, share));
    this.#centre = { x: within(this.#centre.x - x / this.#scale), y: within(this.#centre.y - y / this.#scale) };
    this.#draw();
  }

  /**
   * @param {number} factor
   * @param {Point} [pivot] It stays where it is.
   */
  #zoom(factor, pivot) {
    const held = pivot && this.#inWorld(pivot);
    this.#scale = Math.max(TILE, Math.min(TILE * 2 ** MAX_ZOOM, this.#scale * factor));
    const moved = held && this.#toPixels(this.#size())(held);
    this.#pan(pivot && moved ? pivot.x - moved.x : 0, pivot && moved ? pivot.y - moved.y : 0);
  }

  /** @param {Point[]} points */
  #fit(points) {
    if (points.length > 0) {
      const { from, to, centre } = boundsOf(points);
      const size = this.#size();
      this.#centre = centre;
      this.#scale = 0.72 * Math.min(size.x / Math.max(to.x - from.x, LEAST_SPAN), size.y / Math.max(to.y - from.y, LEAST_SPAN));
    }
    this.#zoom(1);
    this.#fitted = points;
  }

  /** @param {Point} pixel */
  #showDegrees(pixel) {
    const { longitude, latitude } = unproject(this.#inWorld(pixel));
    const north = `${Math.abs(latitude).toFixed(4)}° ${latitude < 0 ? "S" : "N"}`;
    write(find("#degrees", HTMLElement), `${north}, ${Math.abs(longitude).toFixed(4)}° ${longitude < 0 ? "W" : "E"}`);
  }

  #draw() {
    const size = this.#size();
    if (size.x === 0) {
      return;
    }
    this.#frame.classList.toggle("with-tiles", this.#hasTiles);
    this.#drawTiles(size);
    this.#drawing.replaceChildren(...(this.#hasTiles ? [] : this.#grid(size)), ...this.#sensors(size), this.#scaleBar(size));
    this.#showDegrees({ x: size.x / 2, y: size.y / 2 });
  }

  /** @param {Point} size */
  #drawTiles(size) {
    const zoom = Math.max(0, Math.min(MAX_ZOOM, Math.round(Math.log2(this.#scale / TILE))));
    const count = 2 ** zoom;
    const [from, to] = [this.#inWorld({ x: 0, y: 0 }), this.#inWorld(size)];
    const indexes = (/** @type {number} */ low, /** @type {number} */ high) =>
      this.#hasTiles ? multiples(Math.max(0, Math.floor(low * count)), Math.min(count - 1, high * count), 1) : [];
    const images = new Map();
    for (const column of indexes(from.x, to.x)) {
      for (const row of indexes(from.y, to.y)) {
        const href = (this.#frame.dataset.tiles ?? "").replace("{z}", `${zoom}`).replace("{x}", `${column}`).replace("{y}", `${row}`);
        const image = this.#images.get(href) ?? this.#tiles.appendChild(svg("image", { href }));
        const { x, y } = this.#toPixels(size)({ x: column / count, y: row / count });
        const side = this.#scale / count + 0.5;
        Object.entries({ x, y, width: side, height: side }).forEach(([name, value]) => image.setAttribute(name, `${value}`));
        images.set(href, image);
      }
    }
    this.#images.forEach((image, href) => images.has(href) || image.remove());
    this.#images = images;
    this.#tellOfFailedTiles();
  }

  #tellOfFailedTiles() {
    const hasFailed = !!this.#tiles.querySelector(".failed");
    write(find("#tile-problem", HTMLElement), hasFailed ? "The street map cannot be loaded." : "");
  }

  /**
   * @param {Point} size
   * @returns {SVGElement[]}
   */
  #grid(size) {
    const { west, south, east, north } = this.view();
    const step = roundStep((360 * 90) / this.#scale);
    const toPixels = this.#toPixels(size);
    const meridians = multiples(west, east, step).flatMap((longitude) => {
      const { x } = toPixels(project(longitude, 0));
      return [svg("path", { class: "grid", d: `M${x} 0V${size.y}` }), svg("text", { class: "degree", x: x + 3, y: 12 }, `${longitude}°`)];
    });
    const parallels = multiples(Math.max(south, -85), Math.min(north, 85), step).flatMap((latitude) => {
      const { y } = toPixels(project(0, latitude));
      const label = y > 30 && y < size.y - 30 ? `${latitude}°` : "";
      return [svg("path", { class: "grid", d: `M0 ${y}H${size.x}` }), svg("text", { class: "degree", x: 3, y: y - 3 }, label)];
    });
    return [...meridians, ...parallels];
  }

  /**
   * @param {Point} size
   * @returns {SVGElement}
   */
  #scaleBar(size) {
    const perPixel = (EQUATOR_METRES * Math.cos((unproject(this.#centre).latitude * Math.PI) / 180)) / this.#scale;
    const metres = roundStep(50 * perPixel);
    const bar = svg("path", { d: `M10 ${size.y - 15}v6h${metres / perPixel}v-6` });
    return svg("g", { class: "scale" }, bar, svg("text", { x: 15, y: size.y - 14 }, metres < 1000 ? `${metres} m` : `${metres / 1000} km`));
  }

  /**
   * @param {Point} size
   * @returns {SVGElement[]}
   */
  #sensors(size) {
    const toPixels = this.#toPixels(size);
    const pathOf = (/** @type {Point[]} */ ring) => `M${ring.map(toPixels).map(({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L")}`;
    const outlines = [];
    if (this.#area) {
      const { west, south, east, north } = this.#area;
      const corners = [project(west, south), project(east, south), project(east, north), project(west, north)];
      outlines.push(svg("path", { class: "area", d: `${pathOf(corners)}Z` }));
    }
    const dots = [];
    const labels = [];
    /** @type {{x: number, y: number, half: number}[]} */
    const taken = [];
    const spots = this.#marks.map(({ shape }) => toPixels(shape.centre));
    const outside = [];
    for (const mark of this.#marks) {
      const { name, shape, state } = mark;
      if (shape.kind !== "point") {
        const d = shape.rings.map((ring) => pathOf(ring) + (shape.kind === "polygon" ? "Z" : "")).join("");
        outlines.push(svg("path", { class: `${shape.kind} ${state}`, d }));
      }
      const { x, y } = toPixels(shape.centre);
      if (!this.#isInView(mark, size)) {
        outside.push(mark);
        continue;
      }
      const title = svg("title", {}, state === "raised" || state === "silent" ? `${name}: ${state}` : name);
      dots.push(svg("circle", { cx: x, cy: y, r: state === "raised" ? 9 : 6, class: state, "data-name": name }, title));
      const text = name.length > 24 ? `${name.slice(0, 23)}…` : name;
      const half = (text.length * LETTER_WIDTH) / 2;
      const centre = Math.max(half, Math.min(size.x - half, x));
      const isFree = (/** @type {number} */ middle) =>
        taken.every((other) => Math.abs(other.y - middle) > 16 || Math.abs(other.x - centre) > other.half + half) &&
        (state === "raised" || spots.every((spot) => Math.abs(spot.y - middle) > 12 || Math.abs(spot.x - centre) > half + 6));
      const middle = taken.length < MOST_LABELS ? [y - 17, y + 18].find(isFree) : undefined;
      if (middle !== undefined) {
        taken.push({ x: centre, y: middle, half });
        labels.push(svg("text", { class: `label ${state}`, x: centre, y: middle + 4 }, text));
      }
    }
    tellOf(outside);
    return [...outlines, ...dots.reverse(), ...labels];
  }
}
