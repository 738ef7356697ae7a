//! Cron lines as Nomad reads them, on top of a parser whose own dialect differs.
//!
//! A line has five fields from the minute on. A sixth is the year, and with seven the first is the second. It matches
//! the wall clock: a time that a change of the clocks leaves out is skipped, and one that it repeats comes twice.

use std::str::FromStr;

use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

use crate::Timestamp;

/// What each field is called, with its first and last value.
const FIELDS: [(&str, u32, u32); 7] = [
    ("second", 0, 59),
    ("minute", 0, 59),
    ("hour", 0, 23),
    ("day of the month", 1, 31),
    ("month", 1, 12),
    ("day of the week", 0, 6),
    ("year", 1970, 2099),
];

const SHORTHANDS: [(&str, &str); 6] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

const FULL_NAMES: &str = "JANUARY FEBRUARY MARCH APRIL JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER \
    SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY";

#[derive(Debug, Clone)]
pub struct Cron(croner::Cron);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidCron {
    #[error("the shorthands are @yearly, @annually, @monthly, @weekly, @daily and @hourly")]
    Shorthand,
    #[error("it has {0} fields, and needs 5, or 6 with the year last, or 7 with the second first")]
    Fields(usize),
    #[error(
        "its {name} is not valid; that takes values and rising ranges from {first} to {last}, and steps up to {last}"
    )]
    Field { name: &'static str, first: u32, last: u32 },
    #[error("there is no such date")]
    Never,
}

impl FromStr for Cron {
    type Err = InvalidCron;

    fn from_str(line: &str) -> Result<Self, InvalidCron> {
        let line = match line.trim() {
            short if short.starts_with('@') => {
                SHORTHANDS.iter().find(|(name, _)| *name == short).ok_or(InvalidCron::Shorthand)?.1
            }
            line => line,
        };
        let given: Vec<&str> = line.split_whitespace().collect();
        let given = match given.len() {
            5 => [&["0"], &given[..], &["*"]].concat(),
            6 => [&["0"], &given[..]].concat(),
            7 => given,
            count => return Err(InvalidCron::Fields(count)),
        };
        let fields = given.iter().enumerate().map(|(at, text)| field(at, text)).collect::<Result<Vec<_>, _>>()?;
        let mut cron: croner::Cron = fields.join(" ").parse().map_err(|_| InvalidCron::Never)?;
        // Otherwise the parser's own rule holds for a fixed time of day, which moves it when the clocks change.
        cron.pattern.seconds.from_wildcard = true;
        Ok(Self(cron))
    }
}

/// One field in the parser's dialect, checked by itself so that an error can name it.
fn field(at: usize, text: &str) -> Result<String, InvalidCron> {
    let (name, first, last) = FIELDS[at];
    let is_year = at == FIELDS.len() - 1;
    let short = |text: String, name: &str| text.replace(name, &name[..3]);
    let text = FULL_NAMES.split(' ').fold(text.to_ascii_uppercase().replace('?', "*"), short);
    let item = |item: &str| {
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
        let within = |number: &str, least| number.parse().is_ok_and(|number| (least..=last).contains(&number));
        if step.is_some_and(|step| !within(step, 1)) || item.contains('+') {
            return None;
        }
        let range = match range {
            "*" if is_year => format!("{first}-{last}"),
            _ if is_year && !range.split('-').all(|year| within(year, first)) => return None,
            _ if step.is_some() && !range.contains(['*', '-']) => format!("{range}-{last}"),
            _ => range.to_owned(),
        };
        Some(step.map_or_else(|| range.clone(), |step| format!("{range}/{step}")))
    };
    let parses = |field: &String| {
        let mut alone = ["*"; FIELDS.len()];
        alone[at] = field;
        alone.join(" ").parse::<croner::Cron>().is_ok()
    };
    let items: Option<Vec<String>> = text.split(',').map(item).collect();
    items.map(|items| items.join(",")).filter(parses).ok_or(InvalidCron::Field { name, first, last })
}

impl Cron {
    /// Reads a line, and also refuses one that no date has ever matched or will.
    pub fn check(line: &str) -> Result<(), InvalidCron> {
        let earliest = Timestamp::from_nanos(-1);
        line.parse::<Self>()?.first_after(earliest, &TimeZone::UTC).map(drop).ok_or(InvalidCron::Never)
    }

    pub fn first_after(&self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        timestamp(&self.0.find_next_occurrence(&second_of(time, zone)?, false).ok()?)
    }

    pub fn last_by(&self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        timestamp(&self.0.find_previous_occurrence(&second_of(time, zone)?, true).ok()?)
    }
}

fn second_of(time: Timestamp, zone: &TimeZone) -> Option<ZonedDateTime> {
    Some(ZonedDateTime::new(jiff::Timestamp::from_second(time.to_utc().timestamp()).ok()?, zone.clone()))
}

fn timestamp(time: &ZonedDateTime) -> Option<Timestamp> {
    time.timestamp().as_nanosecond().try_into().ok().map(Timestamp::from_nanos)
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;

    use super::*;

    fn time(text: &str) -> Timestamp {
        DateTime::parse_from_rfc3339(text).unwrap().to_utc().into()
    }

    /// The answers are those of Nomad 1.11.3.
    #[test]
    fn a_line_means_what_it_does_in_nomad() {
        let now = time("2026-12-25T17:30:42.5Z");
        for (line, next) in [
            ("0 3 * * * 2030", "2030-01-01T03:00:00Z"),
            ("*/7 0 3 * * * *", "2026-12-26T03:00:00Z"),
            ("5/20 3 * * *", "2026-12-26T03:05:00Z"),
            ("00 03 * * *", "2026-12-26T03:00:00Z"),
            ("? ? * * *", "2026-12-25T17:31:00Z"),
            ("0 0 L * *", "2026-12-31T00:00:00Z"),
            ("0 0 LW * *", "2026-12-31T00:00:00Z"),
            ("0 0 15W * *", "2027-01-15T00:00:00Z"),
            ("0 0 * * 5L", "2027-01-29T00:00:00Z"),
            ("0 0 * * fri#3", "2027-01-15T00:00:00Z"),
            ("0 0 13 * 5", "2027-01-01T00:00:00Z"),
            ("0 0 */2 * 3", "2026-12-27T00:00:00Z"),
            ("0 0 * january monday", "2027-01-04T00:00:00Z"),
            ("0 0 * * 7", "2026-12-27T00:00:00Z"),
            ("0 0 * * 5-7", "2026-12-26T00:00:00Z"),
            ("0 0 * * sat-sun", "2026-12-26T00:00:00Z"),
            ("0 0 * * */2", "2026-12-26T00:00:00Z"),
            ("0 0 1 1 * */4", "2030-01-01T00:00:00Z"),
            ("@annually", "2027-01-01T00:00:00Z"),
            ("@weekly", "2026-12-27T00:00:00Z"),
        ] {
            let cron: Cron = line.parse().unwrap_or_else(|error| panic!("{line}: {error}"));
            assert_eq!(cron.first_after(now, &TimeZone::UTC), Some(time(next)), "{line}");
            assert_eq!(
                cron.last_by(time(next) + std::time::Duration::from_millis(5), &TimeZone::UTC),
                Some(time(next))
            );
        }
        assert_eq!("0 0 1 1 * 2001".parse::<Cron>().unwrap().first_after(now, &TimeZone::UTC), None);
    }

    #[test]
    fn a_bad_line_is_refused_by_its_fault() {
        for (line, fault) in [
            ("", "0 fields"),
            ("* * * *", "4 fields"),
            ("* * * * * * * *", "8 fields"),
            ("@every 5m", "shorthands"),
            ("*/60 * * * *", "its minute"),
            ("*/0 * * * *", "its minute"),
            ("é * * * *", "its minute"),
            ("0 22-2 * * *", "its hour"),
            ("0 0 0 * *", "its day of the month"),
            ("0 0 1 1,,2 *", "its month"),
            ("0 0 * * L", "its day of the week"),
            ("0 0 1 1 * 2100", "its year"),
            ("0 0 30 2 *", "no such date"),
        ] {
            let error = Cron::check(line).unwrap_err().to_string();
            assert!(error.contains(fault), "{line}: {error}");
        }
    }
}
