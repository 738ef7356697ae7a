//! Cron expressions with Nomad's meaning. They are translated for the `croner` crate, whose dialect differs.
//!
//! An expression has five fields, starting with the minute. A sixth field is the year, and with seven fields the first
//! is the second. It matches local time, so a time that daylight saving skips never matches, and a time that it repeats
//! matches twice.

use std::str::FromStr;

use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

use crate::Timestamp;

/// Each field's name, with its lowest and highest value.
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

/// Names that Nomad accepts in full, and that `croner` knows only by their first three letters.
const FULL_NAMES: &str = "JANUARY FEBRUARY MARCH APRIL JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER \
    SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY";

/// A parsed cron expression.
#[derive(Debug, Clone)]
pub struct Cron(croner::Cron);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CronError {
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
    type Err = CronError;

    fn from_str(line: &str) -> Result<Self, CronError> {
        let line = match line.trim() {
            short if short.starts_with('@') => {
                SHORTHANDS.iter().find(|(name, _)| *name == short).ok_or(CronError::Shorthand)?.1
            }
            line => line,
        };
        let given: Vec<&str> = line.split_whitespace().collect();
        let given = match given.len() {
            5 => [&["0"], &given[..], &["*"]].concat(),
            6 => [&["0"], &given[..]].concat(),
            7 => given,
            count => return Err(CronError::Fields(count)),
        };
        let fields = given
            .iter()
            .enumerate()
            .map(|(position, text)| translate_field(position, text))
            .collect::<Result<Vec<_>, _>>()?;
        let mut cron: croner::Cron = fields.join(" ").parse().map_err(|_| CronError::Never)?;
        // `croner` shifts a fixed time of day when daylight saving skips or repeats it, and Nomad does not. Marking the
        // seconds as a wildcard makes `croner` treat no expression as a fixed time.
        cron.pattern.seconds.from_wildcard = true;
        Ok(Self(cron))
    }
}

/// Translates one field into `croner`'s dialect. The field is also parsed on its own, so that an error can name it.
fn translate_field(position: usize, text: &str) -> Result<String, CronError> {
    let (name, first, last) = FIELDS[position];
    let is_year = position == FIELDS.len() - 1;
    let mut text = text.to_ascii_uppercase().replace('?', "*");
    for full_name in FULL_NAMES.split(' ') {
        text = text.replace(full_name, &full_name[..3]);
    }
    let translate_item = |item: &str| {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(step)),
            None => (item, None),
        };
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
        Some(match step {
            Some(step) => format!("{range}/{step}"),
            None => range,
        })
    };
    let parses = |field: &String| {
        let mut alone = ["*"; FIELDS.len()];
        alone[position] = field;
        alone.join(" ").parse::<croner::Cron>().is_ok()
    };
    let items: Option<Vec<String>> = text.split(',').map(translate_item).collect();
    items.map(|items| items.join(",")).filter(parses).ok_or(CronError::Field { name, first, last })
}

impl Cron {
    /// Checks that an expression parses, and that it matches at least one date.
    pub fn check(line: &str) -> Result<(), CronError> {
        let earliest = Timestamp::from_nanos(-1);
        line.parse::<Self>()?.first_after(earliest, &TimeZone::UTC).map(drop).ok_or(CronError::Never)
    }

    /// The first matching time after `time`.
    pub fn first_after(&self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        to_timestamp(&self.0.find_next_occurrence(&to_zoned_second(time, zone)?, false).ok()?)
    }

    /// The last matching time that is not after `time`.
    pub fn last_at_or_before(&self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        to_timestamp(&self.0.find_previous_occurrence(&to_zoned_second(time, zone)?, true).ok()?)
    }
}

fn to_zoned_second(time: Timestamp, zone: &TimeZone) -> Option<ZonedDateTime> {
    Some(ZonedDateTime::new(jiff::Timestamp::from_second(time.to_utc().timestamp()).ok()?, zone.clone()))
}

fn to_timestamp(time: &ZonedDateTime) -> Option<Timestamp> {
    time.timestamp().as_nanosecond().try_into().ok().map(Timestamp::from_nanos)
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;

    use super::*;

    fn time(text: &str) -> Timestamp {
        DateTime::parse_from_rfc3339(text).unwrap().to_utc().into()
    }

    /// The expected times are those of Nomad 1.11.3.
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
                cron.last_at_or_before(time(next) + std::time::Duration::from_millis(5), &TimeZone::UTC),
                Some(time(next))
            );
        }
        assert_eq!("0 0 1 1 * 2001".parse::<Cron>().unwrap().first_after(now, &TimeZone::UTC), None);
    }

    #[test]
    fn the_error_for_a_bad_line_names_its_cause() {
        for (line, cause) in [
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
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
