//! Moments as users write them, turned into what the API takes.

use chrono::{DateTime, Local, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, TimeDelta, TimeZone, Utc};

/// An index, or a [`time`].
pub fn moment(text: &str) -> Result<String, String> {
    match text.parse::<u64>() {
        Ok(index) => Ok(index.to_string()),
        Err(_) => time(text).map_err(|advice| advice + ", or an index"),
    }
}

/// RFC 3339, or a duration and `ago`. With no zone it is local time, as orchctl prints it, and a day is its start.
pub fn time(text: &str) -> Result<String, String> {
    let time = read(text.trim(), Local::now())
        .ok_or(r#"give a time such as 2030-01-31T12:00:00Z, "2030-01-31 12:00", 2030-01-31 or "10m ago""#)?;
    Ok(time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

fn read(text: &str, now: DateTime<impl TimeZone>) -> Option<DateTime<Utc>> {
    if let Some(span) = text.strip_suffix("ago") {
        return now
            .to_utc()
            .checked_sub_signed(TimeDelta::from_std(humantime::parse_duration(span.trim()).ok()?).ok()?);
    }
    let spaced = text.replacen('T', " ", 1);
    let zoned = text.parse().or_else(|_| DateTime::parse_from_str(&spaced, "%Y-%m-%d %H:%M%#z"));
    // A time that a change of the clocks skips or repeats needs its zone.
    let local = || now.timezone().from_local_datetime(&without_zone(&spaced)?).single().map(|time| time.to_utc());
    zoned.ok().map(|time| time.to_utc()).or_else(local)
}

/// The year comes first and has four digits, so that no day is taken for a month or a year.
fn without_zone(text: &str) -> Option<NaiveDateTime> {
    text.split_once('-').filter(|(year, _)| year.len() == 4)?;
    let with_time = |format| NaiveDateTime::parse_from_str(text, format).ok();
    let day = || text.parse::<NaiveDate>().ok().map(|day| day.and_time(NaiveTime::MIN));
    with_time("%Y-%m-%d %H:%M:%S%.f").or_else(|| with_time("%Y-%m-%d %H:%M")).or_else(day)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_a_zone_or_is_local_or_ago() {
        let now: DateTime<chrono::FixedOffset> = "2030-01-31T01:30:00+01:00".parse().unwrap();
        let zoned = ["2030-01-30T23:00:00Z", "2030-01-30 23:00Z", "2030-01-31T01:00+02:00"];
        let local = ["2030-01-31", "2030-01-31 00:00", "2030-01-31T00:00:00"];
        for text in [zoned, local, ["90m ago", "1h 30m ago", "90 minutes ago"]].concat() {
            assert_eq!(read(text, now), Some(now.to_utc() - TimeDelta::minutes(90)), "{text}");
        }
        for text in ["", "ago", "10m", "yesterday", "99999999999y ago", "01/02/2030", "01-02-30", "2030-02-30"] {
            assert_eq!(read(text, now), None, "{text}");
        }
        assert_eq!(moment("42").unwrap(), "42");
    }
}
