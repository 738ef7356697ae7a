//! Parses a time with one of Go's layouts.

use std::collections::BTreeMap;

use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};

use super::layout::{Field, MONTHS, Part, WEEKDAYS, parts, truncate};
use super::time::{Time, Zone};

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    numbers: BTreeMap<Field, i16>,
    nanos: i32,
    is_afternoon: Option<bool>,
    zone_name: Option<&'a str>,
    offset: Option<i32>,
}

/// A time that names no zone is taken to be in `local`.
pub fn parse(layout: &str, text: &str, local: &TimeZone) -> Option<Time> {
    let mut reader = Reader { rest: text, ..Reader::default() };
    let mut parts = parts(layout).peekable();
    while let Some(part) = parts.next() {
        reader.part(part)?;
        match (part, parts.peek()) {
            (Part::Literal(" "), _) => while parts.next_if(|next| matches!(next, Part::Literal(" "))).is_some() {},
            (_, Some(Part::Fraction(_))) => {}
            // Seconds may have a fraction that the layout does not mention.
            (Part::Number(Field::Second, ..), _) => reader.fraction(None)?,
            _ => {}
        }
    }
    reader.rest.is_empty().then(|| reader.time(local))?
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }

    fn digits(&mut self, min: usize, max: usize) -> Option<i16> {
        let length = self.rest.bytes().take(max).take_while(u8::is_ascii_digit).count();
        self.take(length).filter(|_| length >= min)?.parse().ok()
    }

    /// Consumes one of `names`, in any case, and returns its position.
    fn name(&mut self, names: &[&str], max_len: usize) -> Option<usize> {
        let is_next = |name: &str| self.rest.get(..name.len()).is_some_and(|next| next.eq_ignore_ascii_case(name));
        let position = names.iter().position(|name| is_next(truncate(name, max_len)))?;
        self.take(truncate(names[position], max_len).len()).map(|_| position)
    }

    fn part(&mut self, part: Part) -> Option<()> {
        match part {
            Part::Literal(" ") if self.rest.is_empty() => {}
            Part::Literal(" ") => self.rest = self.rest.strip_prefix(' ')?.trim_start_matches(' '),
            Part::Literal(text) => self.rest = self.rest.strip_prefix(text)?,
            Part::Number(field, width, padding) => {
                self.take(self.rest.bytes().take(width - 1).take_while(|&byte| padding == ' ' && byte == b' ').count());
                let min = if padding == ' ' || field == Field::Hour { 1 } else { width };
                let number = self.digits(min, width.max(2))?;
                self.numbers.insert(field, number);
            }
            Part::MonthName(max_len) => {
                let month = self.name(&MONTHS, max_len)?;
                self.numbers.insert(Field::Month, month as i16 + 1);
            }
            Part::WeekdayName(max_len) => drop(self.name(&WEEKDAYS, max_len)?),
            Part::AmPm(words) => {
                let written = self.take(2).filter(|written| words.contains(written))?;
                self.is_afternoon = Some(written == words[1]);
            }
            Part::ZoneName => self.zone_name = Some(self.take(zone_name_length(self.rest)?)?),
            Part::Offset(form) if form.starts_with('Z') && self.rest.starts_with('Z') => {
                self.rest = &self.rest[1..];
                self.zone_name = Some("UTC");
            }
            Part::Offset(form) => self.offset = Some(self.offset(form)?),
            Part::Fraction(form) => self.fraction(form.ends_with('0').then_some(form.len() - 1))?,
        }
        Some(())
    }

    fn offset(&mut self, form: &str) -> Option<i32> {
        let sign = self.take(1).filter(|sign| "+-".contains(sign))?;
        let mut seconds = 0;
        for (unit, max) in [(3600, 24), (60, 60), (1, 60)].into_iter().take(form.replace(':', "").len() / 2) {
            if unit < 3600 && form.contains(':') {
                self.rest = self.rest.strip_prefix(':')?;
            }
            seconds += unit * i32::from(self.digits(2, 2).filter(|number| *number <= max)?);
        }
        Some(if sign == "-" { -seconds } else { seconds })
    }

    /// Parses a fraction of a second with exactly `wanted` digits. With `None`, it may have any number, or be absent.
    fn fraction(&mut self, wanted: Option<usize>) -> Option<()> {
        let after = self.rest.strip_prefix(['.', ',']).unwrap_or_default();
        let length = after.bytes().take(wanted.unwrap_or(usize::MAX)).take_while(u8::is_ascii_digit).count();
        if length > 0 {
            self.nanos = format!("{:0<9}", truncate(&self.take(1 + length)?[1..], 9)).parse().ok()?;
        }
        wanted.is_none_or(|wanted| wanted == length).then_some(())
    }

    fn civil(&self) -> Option<DateTime> {
        let get = |field| self.numbers.get(&field).copied();
        let year = get(Field::YearOfCentury).map(|year| year + if year >= 69 { 1900 } else { 2000 });
        let year = get(Field::Year).or(year).unwrap_or(0);
        let month = get(Field::Month);
        let day = get(Field::Day);
        let mut date = Date::new(year, month.unwrap_or(1) as i8, day.unwrap_or(1) as i8).ok()?;
        if let Some(day_of_year) = get(Field::DayOfYear) {
            date = date.with().day_of_year(day_of_year).build().ok()?;
        }
        let agrees = month.is_none_or(|month| month == i16::from(date.month()))
            && day.is_none_or(|day| day == i16::from(date.day()));
        let hour = match (get(Field::Hour).or(get(Field::Hour12)).unwrap_or(0), self.is_afternoon) {
            _ if !agrees || get(Field::Hour12) > Some(12) => return None,
            (hour @ ..12, Some(true)) => hour + 12,
            (12, Some(false)) => 0,
            (hour, _) => hour,
        };
        let [minute, second] = [Field::Minute, Field::Second].map(|field| get(field).unwrap_or(0) as i8);
        Some(date.to_datetime(jiff::civil::Time::new(hour as i8, minute, second, self.nanos).ok()?))
    }

    /// Builds the time from the parsed fields. As in Go, if the text's offset or zone abbreviation is one that `local`
    /// uses, the time is in the local zone. An unknown abbreviation keeps its name, but is read as UTC.
    fn time(&self, local: &TimeZone) -> Option<Time> {
        let civil = self.civil()?;
        let fixed = |name, seconds| Zone::fixed(name, Offset::from_seconds(seconds).ok()?).resolve(civil).ok();
        match (self.zone_name, self.offset) {
            (Some("UTC"), _) => fixed("UTC", 0),
            (name, Some(offset)) => {
                let time = fixed(name.unwrap_or_default(), offset)?;
                let in_local_zone = time.in_zone(Zone::local(local));
                Some(
                    if in_local_zone.offset() == offset && name.is_none_or(|name| name == in_local_zone.abbreviation())
                    {
                        in_local_zone
                    } else {
                        time
                    },
                )
            }
            (Some(name), None) => {
                // The abbreviation can be that of summer or of winter time, so look six months ahead too.
                let near = |months| civil.checked_add(jiff::Span::new().months(months)).ok();
                let mut seasons =
                    [0, 6].into_iter().filter_map(|months| Zone::local(local).resolve(near(months)?).ok());
                if let Some(season) = seasons.find(|season| season.abbreviation() == name) {
                    return Some(fixed(name, season.offset())?.in_zone(Zone::local(local)));
                }
                let hours = name.strip_prefix("GMT").and_then(|hours| hours.parse().ok()).unwrap_or(0);
                Some(fixed(name, 0)?.in_zone(Zone::fixed(name, Offset::from_hours(hours).ok()?)))
            }
            (None, None) => Zone::local(local).resolve(civil).ok(),
        }
    }
}

/// The length of the zone's name at the start of `text`. A name is three capitals, or four or five that end in `T`, or
/// a sign and a number of hours.
fn zone_name_length(text: &str) -> Option<usize> {
    let signed = |text: &str| {
        let digits = text.strip_prefix(['+', '-'])?.bytes().take_while(u8::is_ascii_digit).count();
        text[1..=digits].parse::<u8>().is_ok_and(|hours| hours <= 23).then_some(1 + digits)
    };
    match &text[..text.bytes().take(6).take_while(u8::is_ascii_uppercase).count()] {
        _ if text.starts_with("ChST") || text.starts_with("MeST") => Some(4),
        _ if text.starts_with("GMT") => Some(3 + signed(&text[3..]).unwrap_or(0)),
        "" => signed(text),
        name if name.len() == 3 || name == "WITA" || (matches!(name.len(), 4 | 5) && name.ends_with('T')) => {
            Some(name.len())
        }
        _ => None,
    }
}
