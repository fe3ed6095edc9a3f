//! The demo's running commentary.

use std::io::Write;

/// Unlike `println!`, this survives a closed pipe.
pub fn print_line(speaker: &str, text: &str) {
    let _ = writeln!(std::io::stdout(), "{speaker:<6} {text}");
}
