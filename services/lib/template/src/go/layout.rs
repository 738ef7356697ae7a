//! Go's time layouts, which describe a format by spelling out the reference time `Mon Jan 2 15:04:05 MST 2006`.

use super::time::Time;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// One element of a layout.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    Literal(&'a str),
    /// A field, its minimum width, and the character that pads it.
    Number(Field, usize, char),
    /// The month's name, cut to this many letters.
    MonthName(usize),
    /// The weekday's name, cut to this many letters.
    WeekdayName(usize),
    /// The words for before noon and after noon.
    AmPm([&'static str; 2]),
    ZoneName,
    /// The offset from UTC. Holds the layout's text for it, such as `Z07:00`.
    Offset(&'a str),
    /// The fraction of a second. Holds the layout's text for it, such as `.000`.
    Fraction(&'a str),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Year,
    YearOfCentury,
    Month,
    Day,
    DayOfYear,
    Hour,
    Hour12,
    Minute,
    Second,
}

/// The elements that have a fixed spelling. The first match wins, so `January` must come before its prefix `Jan`, and
/// so on.
const PARTS: [(&str, Part); 23] = [
    ("January", Part::MonthName(usize::MAX)),
    ("Jan", Part::MonthName(3)),
    ("Monday", Part::WeekdayName(usize::MAX)),
    ("Mon", Part::WeekdayName(3)),
    ("MST", Part::ZoneName),
    ("PM", Part::AmPm(["AM", "PM"])),
    ("pm", Part::AmPm(["am", "pm"])),
    ("2006", Part::Number(Field::Year, 4, '0')),
    ("002", Part::Number(Field::DayOfYear, 3, '0')),
    ("__2", Part::Number(Field::DayOfYear, 3, ' ')),
    ("_2", Part::Number(Field::Day, 2, ' ')),
    ("01", Part::Number(Field::Month, 2, '0')),
    ("02", Part::Number(Field::Day, 2, '0')),
    ("03", Part::Number(Field::Hour12, 2, '0')),
    ("04", Part::Number(Field::Minute, 2, '0')),
    ("05", Part::Number(Field::Second, 2, '0')),
    ("06", Part::Number(Field::YearOfCentury, 2, '0')),
    ("15", Part::Number(Field::Hour, 2, '0')),
    ("1", Part::Number(Field::Month, 1, '0')),
    ("2", Part::Number(Field::Day, 1, '0')),
    ("3", Part::Number(Field::Hour12, 1, '0')),
    ("4", Part::Number(Field::Minute, 1, '0')),
    ("5", Part::Number(Field::Second, 1, '0')),
];

pub fn parts(mut layout: &str) -> impl Iterator<Item = Part<'_>> {
    std::iter::from_fn(move || {
        let (part, length) = first_part(layout)?;
        layout = &layout[length..];
        Some(part)
    })
}

/// The layout's first element, and its length in bytes.
fn first_part(layout: &str) -> Option<(Part<'_>, usize)> {
    let first = layout.chars().next()?;
    let rest = &layout[first.len_utf8()..];
    if "-Z".contains(first)
        && let Some(form) = ["070000", "07:00:00", "0700", "07:00", "07"].iter().find(|form| rest.starts_with(**form))
    {
        return Some((Part::Offset(&layout[..=form.len()]), 1 + form.len()));
    }
    if let ('.' | ',', Some(digit @ ('0' | '9'))) = (first, rest.chars().next()) {
        let after = rest.trim_start_matches(digit);
        if !after.starts_with(|next: char| next.is_ascii_digit()) {
            return Some((Part::Fraction(&layout[..layout.len() - after.len()]), layout.len() - after.len()));
        }
    }
    let fits = |(written, _): &&(&str, Part)| match (*written, layout.strip_prefix(written)) {
        ("Jan" | "Mon", Some(after)) => !after.starts_with(|next: char| next.is_ascii_lowercase()),
        ("_2", Some(after)) => !after.starts_with("006"),
        (_, after) => after.is_some(),
    };
    let literal = (Part::Literal(&layout[..first.len_utf8()]), first.len_utf8());
    Some(PARTS.iter().find(fits).map_or(literal, |(written, part)| (*part, written.len())))
}

pub fn truncate(name: &str, max_len: usize) -> &str {
    &name[..name.len().min(max_len)]
}

pub fn format(time: &Time, layout: &str) -> String {
    let civil = time.civil();
    let write = |part| match part {
        Part::Literal(text) => text.to_owned(),
        Part::Number(field, width, padding) => {
            let number = match field {
                Field::Year => civil.year(),
                Field::YearOfCentury => civil.year().max(0) % 100,
                Field::Month => civil.month().into(),
                Field::Day => civil.day().into(),
                Field::DayOfYear => civil.day_of_year(),
                Field::Hour => civil.hour().into(),
                Field::Hour12 => ((civil.hour() + 11) % 12 + 1).into(),
                Field::Minute => civil.minute().into(),
                Field::Second => civil.second().into(),
            };
            if padding == '0' {
                format!("{number:00$}", width + usize::from(number < 0))
            } else {
                format!("{number:width$}")
            }
        }
        Part::MonthName(max_len) => truncate(MONTHS[civil.month() as usize - 1], max_len).into(),
        Part::WeekdayName(max_len) => {
            truncate(WEEKDAYS[civil.weekday().to_sunday_zero_offset() as usize], max_len).into()
        }
        Part::AmPm(words) => words[usize::from(civil.hour() >= 12)].into(),
        Part::ZoneName => {
            Some(time.abbreviation()).filter(|name| !name.is_empty()).unwrap_or_else(|| offset(time, "-0700"))
        }
        Part::Offset(form) => offset(time, form),
        Part::Fraction(form) => {
            let written = format!("{}{:09}", &form[..1], civil.subsec_nanosecond());
            let written = truncate(&written, form.len());
            if form.ends_with('0') { written } else { written.trim_end_matches('0').trim_end_matches(['.', ',']) }
                .into()
        }
    };
    parts(layout).map(write).collect()
}

fn offset(time: &Time, form: &str) -> String {
    let seconds = time.offset().abs();
    let separator = if form.contains(':') { ":" } else { "" };
    if seconds == 0 && form.starts_with('Z') {
        return "Z".into();
    }
    let numbers = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(|number| format!("{number:02}"));
    let written = format!("{}{}", if time.offset() < 0 { '-' } else { '+' }, numbers.join(separator));
    truncate(&written, form.len()).into()
}
