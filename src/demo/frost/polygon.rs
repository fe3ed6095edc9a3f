//! The geometry of `st_within`.

use serde_json::Value;

use super::operand::Scalar;

#[derive(Clone, Copy, Debug)]
struct Point {
    x: f64,
    y: f64,
}

/// One without holes.
#[derive(Clone, Debug)]
pub struct Polygon {
    /// The last is the same as the first.
    corners: Vec<Point>,
}

impl Polygon {
    /// Reads `geography'POLYGON((0 0,1 0,1 1,0 0))'`.
    pub fn from_literal(literal: &str) -> Option<Self> {
        let ring = literal.strip_prefix("geography'POLYGON((")?;
        let ring = ring.strip_suffix("))'")?;
        let mut corners = Vec::new();
        for corner in ring.split(',') {
            let (x, y) = corner.trim().split_once(' ')?;
            corners.push(Point {
                x: x.parse().ok()?,
                y: y.parse().ok()?,
            });
        }
        Some(Self { corners })
    }

    /// `None` unless the location is a GeoJSON point.
    pub fn contains(&self, location: &Scalar) -> Option<bool> {
        let Scalar::Text(text) = location else {
            return None;
        };
        let geometry: Value = serde_json::from_str(text).ok()?;
        let x = geometry["coordinates"][0].as_f64()?;
        let y = geometry["coordinates"][1].as_f64()?;

        // A ray from a point inside crosses an odd number of edges. This one goes east.
        let mut is_inside = false;
        for (from, to) in self.corners.iter().zip(&self.corners[1..]) {
            if (from.y > y) == (to.y > y) {
                continue;
            }
            let crossing = from.x + (y - from.y) / (to.y - from.y) * (to.x - from.x);
            if crossing > x {
                is_inside = !is_inside;
            }
        }
        Some(is_inside)
    }
}
