//! Standard output. Unlike `println!`, it reports a closed pipe instead of panicking.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::model::incident::one_line;
use crate::model::time::Timestamp;

/// A longer cell is printed whole, but does not widen its column.
const MAX_COLUMN_WIDTH: usize = 80;

/// Text from subscribers and publishers must not drive the terminal.
pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", one_line(&text.to_string(), usize::MAX))
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
}

pub fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> io::Result<()> {
    let mut widths = [0; COLUMNS];
    for row in rows {
        for (column, cell) in row.iter().enumerate() {
            let width = cell.chars().count().min(MAX_COLUMN_WIDTH);
            widths[column] = widths[column].max(width);
        }
    }
    for row in rows {
        let mut text = String::new();
        for (cell, width) in row.iter().zip(widths) {
            text.push_str(&format!("{cell:width$}  "));
        }
        line(text.trim_end())?;
    }
    Ok(())
}

pub fn time_or_never(time: Option<Timestamp>) -> String {
    match time {
        Some(time) => time.to_string(),
        None => "never".to_owned(),
    }
}
