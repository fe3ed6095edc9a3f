//! Whether a geometry in a filter is valid. With one that is not, PostGIS fails on just those rows
//! that lie near it.

use std::sync::LazyLock;

use regex::Regex;

/// Far beyond any map, and small enough to be multiplied.
const MAX_COORDINATE: f64 = 1e9;

/// A list of points, with the parentheses that open before it.
static POINTS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"((?:\(\s*)+)([^()]*)\)").expect("the pattern is valid"));

type Point = [f64; 2];

struct Ring {
    points: Vec<Point>,
    /// For a hole, the place of its polygon's outer ring.
    shell: Option<usize>,
}

/// `text` is well-known text, such as `POINT(8 49)`. Its syntax is left to the publisher.
pub fn is_valid(text: &str) -> bool {
    let kind = text.trim_start().to_ascii_uppercase();
    let mut rings = Vec::new();
    let mut shell = 0;
    for found in POINTS.captures_iter(text) {
        let Some(points) = found[2].split(',').map(point).collect() else {
            return false;
        };
        let is_shell = found[1].matches('(').count() > 1;
        if is_shell {
            shell = rings.len();
        }
        let shell = (!is_shell).then_some(shell);
        rings.push(Ring { points, shell });
    }
    if kind.starts_with("POINT") || kind.starts_with("MULTIPOINT") {
        return !rings.is_empty();
    }
    for ring in &mut rings {
        ring.points.dedup();
    }
    if kind.starts_with("LINESTRING") {
        return matches!(rings.as_slice(), [line] if line.points.len() > 1);
    }
    let is_polygon = kind.starts_with("POLYGON") || kind.starts_with("MULTIPOLYGON");
    is_polygon && !rings.is_empty() && are_simple(&rings) && are_nested_rightly(&rings)
}

fn point(text: &str) -> Option<Point> {
    let mut numbers = text.split_whitespace().map(|digits| {
        let number = digits.parse::<f64>().ok();
        number.filter(|it| it.abs() <= MAX_COORDINATE)
    });
    Some([numbers.next()??, numbers.next()??])
}

/// Each is closed and has an area, and only neighbouring edges meet.
fn are_simple(rings: &[Ring]) -> bool {
    let mut earlier: Vec<&[Point]> = Vec::new();
    for Ring { points, .. } in rings {
        let edges: Vec<_> = points.windows(2).collect();
        let has_area = edges.iter().any(|edge| turn(edge, points[0]) != 0.0);
        if points.first() != points.last() || !has_area {
            return false;
        }
        for (index, edge) in edges.iter().enumerate() {
            let first = usize::from(index + 1 == edges.len());
            let own = edges
                .get(first..index.saturating_sub(1))
                .unwrap_or_default();
            if earlier.iter().chain(own).any(|other| meet(edge, other)) {
                return false;
            }
        }
        earlier.extend(edges);
    }
    true
}

/// A hole lies right inside its shell, and a shell outside all others or in a hole.
fn are_nested_rightly(rings: &[Ring]) -> bool {
    let around = |index: usize| -> Vec<usize> {
        let others = (0..rings.len()).filter(|other| *other != index);
        let encloses = |other: &usize| encloses(&rings[*other].points, rings[index].points[0]);
        others.filter(encloses).collect()
    };
    rings.iter().enumerate().all(|(index, ring)| {
        let outer = around(index);
        match ring.shell {
            None => outer.len().is_multiple_of(2),
            Some(shell) => outer.contains(&shell) && outer.len() == around(shell).len() + 1,
        }
    })
}

/// Its sign says on which side of an edge's line a point lies.
fn turn(edge: &[Point], [x, y]: Point) -> f64 {
    let ([x1, y1], [x2, y2]) = (edge[0], edge[1]);
    (x2 - x1) * (y - y1) - (y2 - y1) * (x - x1)
}

fn meet(one: &[Point], other: &[Point]) -> bool {
    let straddles = |a: &[Point], b: &[Point]| turn(a, b[0]) * turn(a, b[1]) <= 0.0;
    let reaches = |a: &[Point], b: &[Point]| {
        (0..2).all(|axis| a[0][axis].max(a[1][axis]) >= b[0][axis].min(b[1][axis]))
    };
    reaches(one, other) && reaches(other, one) && straddles(one, other) && straddles(other, one)
}

/// A ray from a point inside crosses the edges an odd number of times.
fn encloses(ring: &[Point], point: Point) -> bool {
    let crosses = |edge: &&[Point]| {
        let rises = edge[1][1] > point[1];
        (edge[0][1] > point[1]) != rises && (turn(edge, point) > 0.0) == rises
    };
    ring.windows(2).filter(crosses).count() % 2 == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_must_be_closed_apart_and_rightly_nested() {
        let square = "(0 0, 9 0, 9 9, 0 9, 0 0)";
        let small = "(1 1,2 1,2 2,1 1)";
        let outside = "(11 1,12 1,12 2,11 1)";
        for valid in [
            "POINT (8.4 49)".to_owned(),
            "LINESTRING(1 1, 2 2, 1 1)".to_owned(),
            "Polygon ((0 0, 1 0, 2 0, 2 0, 2 2, 0 0))".to_owned(),
            format!("POLYGON({square},{small})"),
            format!("MULTIPOLYGON(({square},{small}), ({outside}))"),
        ] {
            assert!(is_valid(&valid), "{valid}");
        }
        for invalid in [
            "POINT(1e400 1)".to_owned(),
            "LINESTRING(1 1, 1 1)".to_owned(),
            "POLYGON((1 1,2 2,2 1,1 2,1 1))".to_owned(),
            "POLYGON((1 1,2 2,2 1))".to_owned(),
            "POLYGON((1 1,2 2,3 3,1 1))".to_owned(),
            "POLYGON((0 0,4 0,2 0,2 2,0 0))".to_owned(),
            "GEOMETRYCOLLECTION(POINT(1 1))".to_owned(),
            format!("POLYGON({square},{outside})"),
            format!("POLYGON({small},{square})"),
            format!("MULTIPOLYGON(({square}),({small}))"),
        ] {
            assert!(!is_valid(&invalid), "{invalid}");
        }
    }
}
