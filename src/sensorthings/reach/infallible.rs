//! Allows only expressions that cannot fail, whatever row they meet.
//!
//! The publisher's database orders conditions as it likes, so it evaluates a caller's on rows that
//! the grant's excludes, and no request can prevent that. An error then tells of those rows:
//! `1 div (result sub 17)` fails just if one of them has 17. So, as with the leakproof functions of
//! Postgres's row security, a caller with limits gets only what has no error to give.

use super::Overreach;
use super::geometry::is_valid;
use crate::model::phenomenon_time::PhenomenonTime;
use crate::sensorthings::odata::{Expression, Literal, Operator};

/// FROST's functions, without `substring` and `st_relate`, which fail for some arguments.
const FUNCTIONS: &str = "substringof startswith endswith length indexof tolower toupper trim concat \
    year month day hour minute second fractionalseconds date time totaloffsetminutes now \
    mindatetime maxdatetime before after meets during overlaps starts finishes round floor ceiling \
    geo.distance geo.length geo.intersects st_equals st_disjoint st_touches st_within st_overlaps \
    st_crosses st_intersects st_contains";
const TIME_FUNCTIONS: [&str; 3] = ["now", "date", "time"];
/// Within these, ids and measurements stay far from the ends of 64 bits.
const MAX_FACTOR: f64 = 1e6;
const MAX_ADDEND: f64 = 1e15;
/// A thousand years are the largest addend, well within the years that Postgres has.
const ADDEND_PER_YEAR: f64 = 1e12;
const MAX_SUBSTRING_ARGUMENT: u32 = 1_000_000;

/// Bounds on what arithmetic makes of a row's value.
#[derive(Clone, Copy)]
struct Growth {
    /// By how much it is scaled, up or down. Zero for a constant.
    factor: f64,
    addend: f64,
    is_time: bool,
}

impl Growth {
    const OF_VALUE: Self = Self {
        factor: 1.0,
        addend: 0.0,
        is_time: false,
    };

    fn of_constant(size: f64) -> Self {
        Self {
            factor: 0.0,
            addend: size.abs(),
            is_time: false,
        }
    }

    fn as_time(self) -> Self {
        Self {
            is_time: true,
            ..self
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            factor: self.factor + other.factor,
            addend: self.addend + other.addend,
            is_time: self.is_time || other.is_time,
        }
    }

    /// `None` for a time, since a scaled span can leave the calendar, and for zero.
    fn scaled_by(self, number: f64) -> Option<Self> {
        let scale = number.abs().max(number.abs().recip());
        (scale.is_finite() && !self.is_time).then_some(Self {
            factor: self.factor * scale,
            addend: self.addend * scale,
            is_time: false,
        })
    }
}

pub fn check(whole: &Expression) -> Result<(), Overreach> {
    for part in whole.parts() {
        if let Some(remedy) = remedy_for(part) {
            let part = part.to_string();
            return Err(Overreach::Fallible { part, remedy });
        }
    }
    Ok(())
}

/// `None` unless this part itself can fail.
fn remedy_for(part: &Expression) -> Option<&'static str> {
    match part {
        Expression::Binary(_, operator, _) if operator.is_arithmetic() => {
            let is_small = |it: Growth| it.factor <= MAX_FACTOR && it.addend <= MAX_ADDEND;
            (!growth(part).is_some_and(is_small)).then_some(
                "multiply and divide only by plain numbers from a millionth to a million, and add \
                 no more than 1e15 or a thousand years",
            )
        }
        Expression::Call(name, arguments) if name == "substring" => {
            let is_place = |it: &Expression| {
                let place = it.to_string().parse::<u32>();
                place.is_ok_and(|place| place <= MAX_SUBSTRING_ARGUMENT)
            };
            let places = arguments.get(1..).unwrap_or_default();
            (!places.iter().all(is_place)).then_some("give its start and length as whole numbers")
        }
        Expression::Call(name, _) if !FUNCTIONS.split(' ').any(|known| known == name) => {
            Some("use another function")
        }
        Expression::Literal(Literal::Geography(text)) if !is_valid(text) => {
            Some("give points, a line, or closed rings that neither cross nor touch, with no SRID")
        }
        _ => None,
    }
}

/// `None` if it has no bound.
fn growth(expression: &Expression) -> Option<Growth> {
    match expression.without_group() {
        Expression::Literal(Literal::Number(digits)) => {
            digits.parse().ok().map(Growth::of_constant)
        }
        Expression::Literal(Literal::Duration(text)) => {
            Some(Growth::of_constant(years_in(text)? * ADDEND_PER_YEAR).as_time())
        }
        Expression::Literal(Literal::Time(text)) => {
            let is_in_calendar =
                text.parse::<PhenomenonTime>().is_ok() || text.parse::<jiff::civil::Date>().is_ok();
            is_in_calendar.then_some(Growth::of_constant(0.0).as_time())
        }
        Expression::Member(member) if member.names().any(is_name_of_time) => {
            Some(Growth::OF_VALUE.as_time())
        }
        Expression::Member(_) => Some(Growth::OF_VALUE),
        Expression::Call(name, arguments) => match (name.as_str(), arguments.as_slice()) {
            ("round" | "floor" | "ceiling", [number]) => growth(number),
            ("mindatetime" | "maxdatetime", _) => None,
            (name, _) if TIME_FUNCTIONS.contains(&name) => Some(Growth::OF_VALUE.as_time()),
            _ => Some(Growth::OF_VALUE),
        },
        Expression::Binary(left, operator, right) => {
            match (operator, number(left), number(right)) {
                (Operator::Add | Operator::Sub, ..) => Some(growth(left)?.plus(growth(right)?)),
                (Operator::Mul | Operator::Div | Operator::Mod, _, Some(number)) => {
                    growth(left)?.scaled_by(number)
                }
                (Operator::Mul, Some(number), None) => growth(right)?.scaled_by(number),
                _ => None,
            }
        }
        _ => None,
    }
}

fn number(expression: &Expression) -> Option<f64> {
    match expression.without_group() {
        Expression::Literal(Literal::Number(digits)) => digits.parse().ok(),
        _ => None,
    }
}

fn is_name_of_time(name: &str) -> bool {
    name == "time" || name.ends_with("Time")
}

fn years_in(duration: &str) -> Option<f64> {
    let span: jiff::Span = duration.parse().ok()?;
    let since = jiff::civil::date(2000, 1, 1);
    span.total((jiff::Unit::Year, since)).ok()
}
