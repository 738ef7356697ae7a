//! Parses the times that users type, and converts them to RFC 3339 for the API.

use chrono::{DateTime, Local, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, TimeDelta, TimeZone, Utc};

/// Accepts a log index, or anything that [`parse_time`] accepts.
pub fn parse_index_or_time(text: &str) -> Result<String, String> {
    match text.parse::<u64>() {
        Ok(index) => Ok(index.to_string()),
        Err(_) => parse_time(text).map_err(|advice| advice + ", or an index"),
    }
}

/// Accepts RFC 3339, or a duration followed by `ago`. A time without a zone is local, and a date means its midnight.
pub fn parse_time(text: &str) -> Result<String, String> {
    let time = parse_relative_to(text.trim(), Local::now())
        .ok_or(r#"give a time such as 2030-01-31T12:00:00Z, "2030-01-31 12:00", 2030-01-31 or "10m ago""#)?;
    Ok(time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

fn parse_relative_to(text: &str, now: DateTime<impl TimeZone>) -> Option<DateTime<Utc>> {
    if let Some(duration) = text.strip_suffix("ago") {
        let duration = humantime::parse_duration(duration.trim()).ok()?;
        return now.to_utc().checked_sub_signed(TimeDelta::from_std(duration).ok()?);
    }
    let spaced = text.replacen('T', " ", 1);
    if let Ok(zoned) = text.parse().or_else(|_| DateTime::parse_from_str(&spaced, "%Y-%m-%d %H:%M%#z")) {
        return Some(zoned.to_utc());
    }
    // A local time that daylight saving skips or repeats is refused, so the user has to give its zone.
    now.timezone().from_local_datetime(&parse_without_zone(&spaced)?).single().map(|time| time.to_utc())
}

/// The year must come first and have four digits, so that a day cannot be mistaken for a month or a year.
fn parse_without_zone(text: &str) -> Option<NaiveDateTime> {
    let (year, _) = text.split_once('-')?;
    if year.len() != 4 {
        return None;
    }
    let with_time = |format| NaiveDateTime::parse_from_str(text, format).ok();
    let midnight = || text.parse::<NaiveDate>().ok().map(|day| day.and_time(NaiveTime::MIN));
    with_time("%Y-%m-%d %H:%M:%S%.f").or_else(|| with_time("%Y-%m-%d %H:%M")).or_else(midnight)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_a_zone_or_is_local_or_relative() {
        let now: DateTime<chrono::FixedOffset> = "2030-01-31T01:30:00+01:00".parse().unwrap();
        let zoned = ["2030-01-30T23:00:00Z", "2030-01-30 23:00Z", "2030-01-31T01:00+02:00"];
        let local = ["2030-01-31", "2030-01-31 00:00", "2030-01-31T00:00:00"];
        for text in [zoned, local, ["90m ago", "1h 30m ago", "90 minutes ago"]].concat() {
            assert_eq!(parse_relative_to(text, now), Some(now.to_utc() - TimeDelta::minutes(90)), "{text}");
        }
        for text in ["", "ago", "10m", "yesterday", "99999999999y ago", "01/02/2030", "01-02-30", "2030-02-30"] {
            assert_eq!(parse_relative_to(text, now), None, "{text}");
        }
        assert_eq!(parse_index_or_time("42").unwrap(), "42");
    }
}
