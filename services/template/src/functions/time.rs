//! `timestamp`, which is always in UTC.

use super::{Call, Function, Outcome, function, text};

pub const FUNCTIONS: &[Function] = &[function("timestamp", 0..=1, timestamp)];

/// The parts of Go's reference time, as `strftime` spells them. Of two that begin alike, the longer comes first.
const PARTS: [(&str, &str); 30] = [
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", "UTC"),
    ("2006", "%Y"),
    ("Z07:00", "Z"),
    ("Z0700", "Z"),
    ("-07:00", "+00:00"),
    ("-0700", "+0000"),
    ("-07", "+00"),
    (".000000000", "%.9f"),
    (".000000", "%.6f"),
    (".000", "%.3f"),
    (".999999999", "%.f"),
    ("002", "%j"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("4", "%-M"),
    ("5", "%-S"),
    ("PM", "%p"),
    ("pm", "%P"),
];

fn timestamp(call: &mut Call) -> Outcome {
    let (mut layout, time) = (call.text_or(0, "2006-01-02T15:04:05Z07:00")?, call.context.around.time.to_utc());
    if layout == "unix" {
        return Ok(text(time.timestamp().to_string()));
    }
    call.context.spend(layout.len(), PARTS.len())?;
    let mut written = String::new();
    while let Some(first) = layout.chars().next() {
        let part = PARTS.iter().find(|(part, _)| layout.starts_with(part));
        written += &part.map_or_else(|| first.to_string(), |(_, format)| time.format(format).to_string());
        layout = &layout[part.map_or(first.len_utf8(), |(part, _)| part.len())..];
    }
    Ok(text(written))
}
