// Sensors on a Web Mercator map, on which an area is picked by dragging.

import { svg } from "./page.js";

const WIDTH = 640;
const HEIGHT = 400;
const TILE = 256;
const MAX_ZOOM = 18;
/** About a kilometre, as a share of the world's width. A single sensor is shown with this much around it. */
const LEAST_SPAN = 1 / 40000;
/** A shorter drag is a slip. */
const LEAST_DRAG = 6;

/**
 * @typedef {{west: number, south: number, east: number, north: number}} Area
 * @typedef {{longitude: number, latitude: number, name: string}} Place
 * @typedef {{x: number, y: number}} Point
 */

/**
 * @param {number} longitude
 * @param {number} latitude
 * @returns {Point} From 0 to 1 across the world.
 */
function project(longitude, latitude) {
  const radians = (Math.max(-85, Math.min(85, latitude)) * Math.PI) / 180;
  return { x: longitude / 360 + 0.5, y: 0.5 - Math.asinh(Math.tan(radians)) / (2 * Math.PI) };
}

/**
 * The first position of any GeoJSON geometry or feature.
 * @param {any} location
 * @returns {[number, number] | null}
 */
export function positionOf(location) {
  const [longitude, latitude] = [(location?.geometry ?? location)?.coordinates].flat(4);
  const isOnEarth = Math.abs(longitude) <= 180 && Math.abs(latitude) <= 90;
  return typeof longitude === "number" && isOnEarth ? [longitude, latitude] : null;
}

export class SensorMap {
  /** @type {Place[]} */
  #places = [];
  /** @type {Area | null} */
  #area = null;
  #corner = { x: 0, y: 0.2 };
  #scale = WIDTH;
  #tiles = svg("g", { class: "tiles" });
  #marks = svg("g", {});
  #template;

  /**
   * @param {SVGSVGElement} element
   * @param {string | undefined} template Of the tiles' URLs.
   * @param {(area: Area) => void} onPick
   */
  constructor(element, template, onPick) {
    this.#template = template;
    element.append(this.#tiles, this.#marks);
    /** @type {Point | null} */
    let start = null;
    /** @param {PointerEvent} event */
    const pointAt = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(element.getScreenCTM()?.inverse());
    /** @param {PointerEvent} event */
    const dragged = (event) => {
      const end = pointAt(event);
      const isDrag = start && Math.min(Math.abs(end.x - start.x), Math.abs(end.y - start.y)) >= LEAST_DRAG;
      return start && isDrag ? this.#areaBetween(start, end) : null;
    };
    element.addEventListener("pointerdown", (event) => {
      start = pointAt(event);
      element.setPointerCapture(event.pointerId);
    });
    element.addEventListener("pointermove", (event) => {
      if (start) {
        this.#drawMarks(dragged(event) ?? this.#area);
      }
    });
    element.addEventListener("pointerup", (event) => {
      const area = dragged(event);
      start = null;
      if (area) {
        onPick(area);
      }
    });
  }

  /**
   * @param {Place[]} places
   * @param {Area | null} area
   */
  show(places, area) {
    this.#places = places;
    this.#area = area;
    this.#drawMarks(area);
  }

  fitPlaces() {
    this.#fit(this.#places.map((place) => project(place.longitude, place.latitude)));
  }

  /** @param {Area} area */
  fitArea(area) {
    this.#fit([project(area.west, area.north), project(area.east, area.south)]);
  }

  /** @param {Point[]} points */
  #fit(points) {
    if (points.length > 0) {
      const [left, right] = [Math.min(...points.map(({ x }) => x)), Math.max(...points.map(({ x }) => x))];
      const [top, bottom] = [Math.min(...points.map(({ y }) => y)), Math.max(...points.map(({ y }) => y))];
      this.#scale = 0.8 * Math.min(WIDTH / Math.max(right - left, LEAST_SPAN), HEIGHT / Math.max(bottom - top, LEAST_SPAN));
      this.#corner = { x: (left + right - WIDTH / this.#scale) / 2, y: (top + bottom - HEIGHT / this.#scale) / 2 };
    }
    this.#drawTiles();
    this.#drawMarks(this.#area);
  }

  /**
   * @param {Point} world
   * @returns {Point}
   */
  #onMap(world) {
    return { x: (world.x - this.#corner.x) * this.#scale, y: (world.y - this.#corner.y) * this.#scale };
  }

  /**
   * @param {Point} one
   * @param {Point} other
   * @returns {Area}
   */
  #areaBetween(one, other) {
    /** @param {number} x */
    const longitude = (x) => Math.max(-180, Math.min(180, (this.#corner.x + x / this.#scale - 0.5) * 360));
    /** @param {number} y */
    const latitude = (y) => (Math.atan(Math.sinh((0.5 - this.#corner.y - y / this.#scale) * 2 * Math.PI)) * 180) / Math.PI;
    return {
      west: longitude(Math.min(one.x, other.x)),
      east: longitude(Math.max(one.x, other.x)),
      south: latitude(Math.max(one.y, other.y)),
      north: latitude(Math.min(one.y, other.y)),
    };
  }

  #drawTiles() {
    this.#tiles.replaceChildren();
    if (!this.#template) {
      return;
    }
    const zoom = Math.max(0, Math.min(MAX_ZOOM, Math.round(Math.log2(this.#scale / TILE))));
    const count = 2 ** zoom;
    const size = this.#scale / count;
    /** @type {(from: number, length: number) => number[]} */
    const indexes = (from, length) => {
      const first = Math.max(0, Math.floor(from * count));
      const last = Math.min(count - 1, Math.floor((from + length / this.#scale) * count));
      return Array.from({ length: Math.max(0, last - first + 1) }, (_, index) => first + index);
    };
    for (const column of indexes(this.#corner.x, WIDTH)) {
      for (const row of indexes(this.#corner.y, HEIGHT)) {
        const href = this.#template.replace("{z}", `${zoom}`).replace("{x}", `${column}`).replace("{y}", `${row}`);
        const { x, y } = this.#onMap({ x: column / count, y: row / count });
        this.#tiles.append(svg("image", { href, x, y, width: size, height: size }));
      }
    }
  }

  /** @param {Area | null} area */
  #drawMarks(area) {
    const marks = [];
    if (area) {
      const from = this.#onMap(project(area.west, area.north));
      const to = this.#onMap(project(area.east, area.south));
      marks.push(svg("rect", { x: from.x, y: from.y, width: to.x - from.x, height: to.y - from.y }));
    }
    const hasLabels = this.#places.length <= 12;
    for (const { longitude, latitude, name } of this.#places) {
      const isInside = !area || (longitude > area.west && longitude < area.east && latitude > area.south && latitude < area.north);
      const { x, y } = this.#onMap(project(longitude, latitude));
      marks.push(svg("circle", { cx: x, cy: y, r: 6, class: isInside ? "inside" : "outside" }, svg("title", {}, name)));
      if (hasLabels) {
        marks.push(svg("text", { x, y: y - 11 }, name.slice(0, 30)));
      }
    }
    this.#marks.replaceChildren(...marks);
  }
}
