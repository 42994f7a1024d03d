//! Durations as the drill and the command show them.

use std::time::Duration;

use jiff::fmt::friendly::SpanPrinter;

/// To the millisecond, as in `1m30s` or `250ms`.
pub fn show(duration: Duration) -> String {
    let whole = Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000);
    let text = SpanPrinter::new().unsigned_duration_to_string(&whole);
    text.replace(' ', "")
}

/// As `show`, but in whole seconds once there is one.
pub fn show_roughly(duration: Duration) -> String {
    match duration.as_secs() {
        0 => show(duration),
        seconds => show(Duration::from_secs(seconds)),
    }
}
