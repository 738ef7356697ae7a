//! Go's times: an instant, and the zone that it is shown in.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::layout;
use crate::error::Result;
use crate::value::Text;

pub const RFC_3339: &str = "2006-01-02T15:04:05Z07:00";
pub const RFC_3339_NANO: &str = "2006-01-02T15:04:05.999999999Z07:00";
/// The first second of the year 1, which is Go's zero time.
const ZERO: Timestamp = Timestamp::constant(-62_135_596_800, 0);
pub const OUT_OF_RANGE: &str = "orch has only the years from -9999 to 9999";

#[derive(Clone)]
pub struct Time {
    pub instant: Timestamp,
    pub zone: Zone,
}

#[derive(Clone)]
pub struct Zone {
    pub rules: TimeZone,
    /// `Local`, or else the abbreviation that `MST` prints, which can be empty.
    pub name: String,
}

impl Zone {
    const LOCAL: &str = "Local";

    pub fn utc() -> Self {
        Self::fixed("UTC", Offset::UTC)
    }

    pub fn local(rules: &TimeZone) -> Self {
        Self { rules: rules.clone(), name: Self::LOCAL.into() }
    }

    pub fn fixed(name: &str, offset: Offset) -> Self {
        Self { rules: TimeZone::fixed(offset), name: name.into() }
    }

    /// The instant at which the zone's clocks show `civil`. Around a daylight saving change, it is the one that Go
    /// picks.
    pub fn resolve(self, civil: DateTime) -> Result<Time> {
        let instant_at = |offset: Offset| offset.to_timestamp(civil).map_err(|_| OUT_OF_RANGE);
        let guess = instant_at(self.rules.to_offset(instant_at(Offset::UTC)?))?;
        Ok(Time { instant: instant_at(self.rules.to_offset(guess))?, zone: self })
    }
}

impl Default for Time {
    fn default() -> Self {
        Self { instant: ZERO, zone: Zone::utc() }
    }
}

impl Time {
    /// The time in UTC that is `nanos` after 1970.
    pub fn from_nanos(nanos: i64) -> Self {
        Self { instant: Timestamp::from_nanosecond(nanos.into()).unwrap_or_default(), zone: Zone::utc() }
    }

    pub fn in_zone(&self, zone: Zone) -> Self {
        Self { instant: self.instant, zone }
    }

    pub fn civil(&self) -> DateTime {
        self.zone.rules.to_datetime(self.instant)
    }

    /// In seconds east of Greenwich.
    pub fn offset(&self) -> i32 {
        self.zone.rules.to_offset(self.instant).seconds()
    }

    pub fn abbreviation(&self) -> String {
        match self.zone.name.as_str() {
            Zone::LOCAL => self.zone.rules.to_offset_info(self.instant).abbreviation().into(),
            name => name.into(),
        }
    }

    /// How many whole units have passed since 1970. `unit` is in nanoseconds.
    pub fn unix(&self, unit: i64) -> i64 {
        self.instant.as_nanosecond().div_euclid(unit.into()) as i64
    }

    pub fn nanos_since(&self, earlier: &Self) -> i128 {
        self.instant.as_nanosecond() - earlier.instant.as_nanosecond()
    }

    pub fn add(&self, nanos: i64) -> Result<Self> {
        let instant = self.instant.checked_add(SignedDuration::from_nanos(nanos)).map_err(|_| OUT_OF_RANGE)?;
        Ok(Self { instant, zone: self.zone.clone() })
    }

    pub fn format(&self, layout: &str) -> String {
        layout::format(self, layout)
    }

    /// Formats the time as Go's `String` method does.
    pub fn to_default_text(&self) -> Text {
        self.format("2006-01-02 15:04:05.999999999 -0700 MST").into()
    }

    pub fn in_go_syntax(&self) -> String {
        let zone = match self.zone.name.as_str() {
            name @ ("UTC" | Zone::LOCAL) => format!("time.{name}"),
            name => format!("time.Location({name:?})"),
        };
        let civil = self.civil();
        let year = civil.year();
        let hour = civil.hour();
        let nanos = civil.subsec_nanosecond();
        format!(
            "time.Date({year}, time.{}, {hour}, {}, {nanos}, {zone})",
            self.format("January, 2"),
            self.format("4, 5")
        )
    }
}
