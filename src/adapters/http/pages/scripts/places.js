// GeoJSON on the Web Mercator plane.

/** The deepest that GeoJSON's collections are followed. */
const MOST_LEVELS = 4;
/** A place is a stray if it lies this many times as far from the middle as most do. */
const STRAY_FACTOR = 12;
/** About 100 km, as a share of the world's width. Nothing nearer is a stray. */
const NEAR = 1 / 400;

/**
 * @typedef {{x: number, y: number}} Point From 0 to 1 across the world.
 * @typedef {{kind: "point" | "line" | "polygon", rings: Point[][], centre: Point}} Shape
 */

/**
 * @param {number} longitude
 * @param {number} latitude
 * @returns {Point}
 */
export function project(longitude, latitude) {
  const radians = (Math.max(-85, Math.min(85, latitude)) * Math.PI) / 180;
  return { x: longitude / 360 + 0.5, y: 0.5 - Math.asinh(Math.tan(radians)) / (2 * Math.PI) };
}

/**
 * @param {Point} point
 * @returns {{longitude: number, latitude: number}}
 */
export function unproject({ x, y }) {
  return { longitude: (x - 0.5) * 360, latitude: (Math.atan(Math.sinh((0.5 - y) * 2 * Math.PI)) * 180) / Math.PI };
}

/**
 * @param {Point[]} points
 * @returns {{from: Point, to: Point, centre: Point}}
 */
export function boundsOf(points) {
  const from = points.reduce((low, { x, y }) => ({ x: Math.min(low.x, x), y: Math.min(low.y, y) }));
  const to = points.reduce((high, { x, y }) => ({ x: Math.max(high.x, x), y: Math.max(high.y, y) }));
  return { from, to, centre: { x: (from.x + to.x) / 2, y: (from.y + to.y) / 2 } };
}

/**
 * @param {any} position
 * @returns {boolean}
 */
function isOnEarth(position) {
  const [longitude, latitude] = Array.isArray(position) ? position : [];
  return typeof longitude === "number" && typeof latitude === "number" && Math.abs(longitude) <= 180 && Math.abs(latitude) <= 90;
}

/**
 * @param {Shape["kind"]} kind
 * @param {any} rings
 * @returns {Shape[]} None unless all its positions are degrees.
 */
function shapeOf(kind, rings) {
  const isRing = (/** @type {any} */ ring) => Array.isArray(ring) && ring.length > 0 && ring.every(isOnEarth);
  if (!Array.isArray(rings) || rings.length === 0 || !rings.every(isRing)) {
    return [];
  }
  // It is what a sensor reports that has no fix.
  if (kind === "point" && rings[0][0][0] === 0 && rings[0][0][1] === 0) {
    return [];
  }
  const projected = rings.map((ring) => ring.map((/** @type {number[]} */ [longitude, latitude]) => project(longitude, latitude)));
  return [{ kind, rings: projected, centre: boundsOf(projected[0]).centre }];
}

/**
 * @param {any} location A geometry, a feature or a collection of either.
 * @param {number} [level]
 * @returns {Shape[]}
 */
export function shapesOf(location, level = 0) {
  const parts = location?.features ?? location?.geometries ?? (location?.geometry && [location.geometry]);
  if (Array.isArray(parts)) {
    return level < MOST_LEVELS ? parts.flatMap((part) => shapesOf(part, level + 1)) : [];
  }
  const type = String(location?.type);
  const each = type.startsWith("Multi") ? location.coordinates : [location?.coordinates];
  return (Array.isArray(each) ? each : []).flatMap((coordinates) => {
    if (type.endsWith("Point")) {
      return shapeOf("point", [[coordinates]]);
    }
    return type.endsWith("LineString") ? shapeOf("line", [coordinates]) : shapeOf("polygon", coordinates);
  });
}

/**
 * @param {Shape[]} shapes
 * @returns {Shape[]} Without the few that lie far from all others.
 */
export function withoutStrays(shapes) {
  const quantile = (/** @type {number[]} */ numbers, /** @type {number} */ share) =>
    numbers.sort((one, other) => one - other)[Math.floor((numbers.length - 1) * share)];
  const x = quantile(shapes.map(({ centre }) => centre.x), 0.5);
  const y = quantile(shapes.map(({ centre }) => centre.y), 0.5);
  const distance = (/** @type {Shape} */ { centre }) => Math.hypot(centre.x - x, centre.y - y);
  const reach = Math.max(NEAR, STRAY_FACTOR * quantile(shapes.map(distance), 0.8));
  return shapes.length < 3 ? shapes : shapes.filter((shape) => distance(shape) <= reach);
}
