//! What all nodes have done lately, as lines.

use crate::service::health::{Activity, Period};

/// The box of the SVG in `overview.html`.
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;
/// A little less than the box, so that the line's stroke is not cut off.
const PEAK_HEIGHT: f64 = 95.0;

struct Series {
    name: &'static str,
    title: &'static str,
    unit: &'static str,
    /// Of a step of this many seconds.
    value: fn(&Activity, f64) -> f64,
}

const SERIES: [Series; 4] = [
    Series {
        name: "ingest",
        title: "Events in",
        unit: "/s",
        value: |step, seconds| step.events as f64 / seconds,
    },
    Series {
        name: "deliveries",
        title: "Deliveries",
        unit: "/s",
        value: |step, seconds| step.deliveries as f64 / seconds,
    },
    Series {
        name: "failures",
        title: "Failed attempts",
        unit: "/s",
        value: |step, seconds| step.failures as f64 / seconds,
    },
    Series {
        name: "lag",
        title: "Longest wait",
        unit: " s",
        value: |step, _| step.longest_wait.as_secs_f64(),
    },
];

pub struct Chart {
    /// Its CSS class.
    pub name: &'static str,
    pub title: &'static str,
    pub now: String,
    pub peak: String,
    /// For a polyline.
    pub points: String,
}

pub fn charts(steps: &[Activity], period: Period) -> Vec<Chart> {
    SERIES
        .iter()
        .map(|series| series.chart(steps, period))
        .collect()
}

impl Series {
    fn chart(&self, steps: &[Activity], period: Period) -> Chart {
        let seconds = period.step().as_secs_f64();
        let values: Vec<f64> = steps
            .iter()
            .map(|step| (self.value)(step, seconds))
            .collect();
        let latest = values.last().copied().unwrap_or(0.0);
        let peak = values.iter().copied().fold(0.0, f64::max);
        Chart {
            name: self.name,
            title: self.title,
            now: self.label(latest),
            peak: self.label(peak),
            points: points(&values, peak),
        }
    }

    fn label(&self, value: f64) -> String {
        let decimals = if value > 0.0 && value < 10.0 { 1 } else { 0 };
        format!("{value:.decimals$}{}", self.unit)
    }
}

fn points(values: &[f64], peak: f64) -> String {
    let intervals = (values.len().max(2) - 1) as f64;
    let mut points = String::new();
    for (index, value) in values.iter().enumerate() {
        let x = WIDTH * index as f64 / intervals;
        let y = HEIGHT - PEAK_HEIGHT * value / peak.max(f64::MIN_POSITIVE);
        points.push_str(&format!("{x:.0},{y:.1} "));
    }
    points
}
