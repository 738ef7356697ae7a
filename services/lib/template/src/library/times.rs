//! The functions that return times and durations, and the methods of those values.

use std::rc::Rc;

use jiff::Span;
use jiff::tz::TimeZone;

use super::Library;
use crate::context::{Context, STEP_COST};
use crate::error::{Result, or_default};
use crate::go::duration::{self, HOUR, MINUTE, SECOND};
use crate::go::time::{OUT_OF_RANGE, RFC_3339, Time, Zone};
use crate::go::time_parser;
use crate::value::{IntType, Record, Value};

const TIME: &str = "time.Time";
const DURATION: &str = "time.Duration";
const LOCATION: &str = "*time.Location";
const NANO_TIME: &str = "dependency.nanoTime";

type Part = fn(&Time) -> i64;

pub fn register(library: &mut Library) {
    library.add("timestamp", |context: &mut Context, layout: Option<String>| match layout.as_deref() {
        Some("unix") => Ok(now(context)?.unix(SECOND).to_string()),
        layout => now(context).and_then(|now| format(context, &now, layout.unwrap_or(RFC_3339))),
    });
    library.add("sprig_mustToDate", parse);
    library.add("sprig_toDate", |context: &mut Context, layout: String, text: String| {
        or_default(parse(context, layout, text))
    });
    library.add_aliases("sprig_mustDateModify sprig_must_date_modify", |change: String, time: Rc<Time>| {
        time.add(duration::parse(&change).ok_or("a duration is written like 1h30m")?)
    });
    library.add("sprig_unixEpoch", |time: Rc<Time>| time.unix(SECOND).to_string());
    library.add("sprig_ago", ago);
    library.add("sprig_durationRound", duration_round);
    // Sprig accepts a string or an `int64`, and treats anything else as zero.
    library.add("sprig_duration", |seconds: Value| {
        let seconds = match seconds {
            Value::Int(seconds, IntType::Int64) => Some(seconds),
            other => other.as_text().and_then(|text| text.lossy().parse().ok()),
        };
        duration::format(seconds.unwrap_or(0).wrapping_mul(SECOND))
    });
    for owner in [TIME, DURATION, LOCATION, NANO_TIME, "time.Month", "time.Weekday"] {
        library.add_method(owner, "String", |value: Value| value.to_text());
    }
    library.add_method(NANO_TIME, "Time", |context: &mut Context, nanos: i64| {
        in_local_zone(context, &Time::from_nanos(nanos))
    });
    register_parts(library);
    register_arithmetic(library);
}

fn register_parts(library: &mut Library) {
    let parts: [(_, _, Part); 13] = [
        ("Year", IntType::Int, |time| time.civil().year().into()),
        ("Month", IntType::Month, |time| time.civil().month().into()),
        ("Day", IntType::Int, |time| time.civil().day().into()),
        ("YearDay", IntType::Int, |time| time.civil().day_of_year().into()),
        ("Weekday", IntType::Weekday, |time| time.civil().weekday().to_sunday_zero_offset().into()),
        ("Hour", IntType::Int, |time| time.civil().hour().into()),
        ("Minute", IntType::Int, |time| time.civil().minute().into()),
        ("Second", IntType::Int, |time| time.civil().second().into()),
        ("Nanosecond", IntType::Int, |time| time.civil().subsec_nanosecond().into()),
        ("Unix", IntType::Int64, |time| time.unix(SECOND)),
        ("UnixMilli", IntType::Int64, |time| time.unix(1_000_000)),
        ("UnixMicro", IntType::Int64, |time| time.unix(1000)),
        ("UnixNano", IntType::Int64, |time| time.unix(1)),
    ];
    for (name, kind, part) in parts {
        library.add_method(TIME, name, move |time: Rc<Time>| Value::Int(part(&time), kind));
    }
    library.add_method(TIME, "Format", |context: &mut Context, time: Rc<Time>, layout: String| {
        format(context, &time, &layout)
    });
    library.add_method(TIME, "GoString", |time: Rc<Time>| time.in_go_syntax());
    library.add_method(TIME, "IsZero", |time: Rc<Time>| time.instant == Time::default().instant);
    library.add_method(TIME, "IsDST", |time: Rc<Time>| time.zone.rules.to_offset_info(time.instant).dst().is_dst());
    library.add_method(TIME, "UTC", |time: Rc<Time>| time.in_zone(Zone::utc()));
    library.add_method(TIME, "Local", |context: &mut Context, time: Rc<Time>| in_local_zone(context, &time));
    library.add_method(TIME, "Location", |time: Rc<Time>| {
        let display = Some(time.zone.name.as_str().into());
        Value::from(Record { display, private: Value::Time(time), ..Record::new(LOCATION, []) })
    });
    library.add_method(TIME, "In", |time: Rc<Time>, location: Value| -> Result<Time> {
        match &location {
            Value::Record(record) if let Value::Time(other) = &record.private => Ok(time.in_zone(other.zone.clone())),
            _ => Err("it takes the Location of a time".into()),
        }
    });
    for (name, unit) in [("Hours", HOUR), ("Minutes", MINUTE), ("Seconds", SECOND)] {
        library
            .add_method(DURATION, name, move |nanos: i64| (nanos / unit) as f64 + (nanos % unit) as f64 / unit as f64);
    }
    for (name, unit) in [("Milliseconds", 1_000_000), ("Microseconds", 1000), ("Nanoseconds", 1)] {
        library.add_method(DURATION, name, move |nanos: i64| nanos / unit);
    }
}

fn register_arithmetic(library: &mut Library) {
    library.add_method(TIME, "Add", |time: Rc<Time>, nanos: i64| time.add(nanos));
    library.add_method(TIME, "AddDate", add_date);
    library
        .add_method(TIME, "Sub", |time: Rc<Time>, other: Rc<Time>| duration_value(time.nanos_since(&other)))
        .with_example_result(|| duration_value(0));
    library.add_method(TIME, "Before", |time: Rc<Time>, other: Rc<Time>| time.instant < other.instant);
    library.add_method(TIME, "After", |time: Rc<Time>, other: Rc<Time>| time.instant > other.instant);
    library.add_method(TIME, "Equal", |time: Rc<Time>, other: Rc<Time>| time.instant == other.instant);
    library.add_method(TIME, "Compare", |time: Rc<Time>, other: Rc<Time>| {
        Value::int(time.instant.cmp(&other.instant) as i64)
    });
    library
        .add_method(DURATION, "Abs", |nanos: i64| duration_value(i128::from(nanos).abs()))
        .with_example_result(|| duration_value(0));
    for (name, round) in [("Round", duration::round as fn(_, _) -> _), ("Truncate", duration::truncate)] {
        library
            .add_method(DURATION, name, move |nanos: i64, unit: i64| duration_value(round(nanos.into(), unit)))
            .with_example_result(|| duration_value(0));
        library.add_method(TIME, name, move |time: Rc<Time>, unit: i64| {
            let since_zero = time.nanos_since(&Time::default());
            time.add((round(since_zero, unit) - since_zero) as i64)
        });
    }
}

fn duration_value(nanos: i128) -> Value {
    Value::Int(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64, IntType::Duration)
}

fn now(context: &Context) -> Result<Time> {
    Ok(Time::from_nanos(context.environment()?.time.as_nanos()))
}

fn in_local_zone(context: &Context, time: &Time) -> Result<Time> {
    Ok(time.in_zone(Zone::local(&context.environment()?.zone)))
}

fn format(context: &mut Context, time: &Time, layout: &str) -> Result<String> {
    context.charge_work(layout.len(), STEP_COST / 2)?;
    Ok(time.format(layout))
}

fn parse(context: &mut Context, layout: String, text: String) -> Result<Time> {
    context.charge_work(layout.len(), STEP_COST / 2)?;
    let in_zone =
        |zone: &TimeZone| time_parser::parse(&layout, &text, zone).ok_or("the text is not a time in this layout");
    // Whether the text parses does not depend on the zone, so try UTC first. That finds an error even in the
    // submit-time check, which does not know the zone.
    in_zone(&TimeZone::UTC)?;
    Ok(in_zone(&context.environment()?.zone)?)
}

/// As in Go, a day that the month lacks overflows into the next month.
fn add_date(time: Rc<Time>, years: i64, months: i64, days: i64) -> Result<Time> {
    let civil = time.civil();
    let months = Span::new().try_months(years.saturating_mul(12).saturating_add(months));
    let days = Span::new().try_days(days.saturating_add(i64::from(civil.day()) - 1));
    let moved = months.and_then(|months| civil.first_of_month().checked_add(months)?.checked_add(days?));
    time.zone.clone().resolve(moved.map_err(|_| OUT_OF_RANGE)?)
}

fn ago(context: &mut Context, then: Value) -> Result<String> {
    let now = now(context)?;
    let nanos = match then {
        Value::Time(then) => now.nanos_since(&then),
        Value::Int(seconds, IntType::Int | IntType::Int64) => {
            now.instant.as_nanosecond() - i128::from(seconds) * i128::from(SECOND)
        }
        _ => 0,
    };
    Ok(duration_value(duration::round(nanos, SECOND)).to_text().lossy().into())
}

/// Formats a duration in the largest unit that it exceeds.
fn duration_round(context: &mut Context, value: Value) -> Result<String> {
    const DAY: i64 = 24 * HOUR;
    let nanos = match &value {
        Value::Time(then) => now(context)?.nanos_since(then).clamp(i64::MIN.into(), i64::MAX.into()) as i64,
        Value::Int(nanos, IntType::Int64) => *nanos,
        other => other.as_text().and_then(|text| duration::parse(&text.lossy())).unwrap_or(0),
    };
    let units = [(365 * DAY, "y"), (30 * DAY, "mo"), (DAY, "d"), (HOUR, "h"), (MINUTE, "m"), (SECOND, "s")];
    let magnitude = nanos.saturating_abs();
    let found = units.into_iter().find(|(unit, _)| magnitude > *unit);
    Ok(found.map_or("0s".into(), |(unit, name)| format!("{}{name}", magnitude / unit)))
}
