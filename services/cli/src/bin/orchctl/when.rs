//! Moments as users write them, turned into what the API takes.

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};

/// An index, or a [`time`].
pub fn moment(text: &str) -> Result<String, String> {
    match text.parse::<u64>() {
        Ok(index) => Ok(index.to_string()),
        Err(_) => time(text).map_err(|advice| advice + ", or an index"),
    }
}

/// RFC 3339, or a duration and `ago`.
pub fn time(text: &str) -> Result<String, String> {
    let time = read(text.trim(), Utc::now()).ok_or(r#"give a time such as 2030-01-31T12:00:00Z or "10m ago""#)?;
    Ok(time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

fn read(text: &str, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
    match text.strip_suffix("ago") {
        Some(span) => now.checked_sub_signed(TimeDelta::from_std(humantime::parse_duration(span.trim()).ok()?).ok()?),
        None => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_absolute_or_ago() {
        let noon = "2030-01-31T12:00:00Z".parse().unwrap();
        for text in ["2030-01-31T11:30:00+01:00", "90m ago", "1h 30m ago", "90 minutes ago"] {
            assert_eq!(read(text, noon), Some(noon - TimeDelta::minutes(90)), "{text}");
        }
        for text in ["", "ago", "10m", "yesterday", "99999999999y ago"] {
            assert_eq!(read(text, noon), None, "{text}");
        }
        assert_eq!(moment("42").unwrap(), "42");
    }
}
