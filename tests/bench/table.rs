//! The rows that the benchmark prints.

use std::fmt::{self, Display};

/// One measurement, which is printed as one row.
pub struct Figure {
    name: String,
    value: f64,
    unit: &'static str,
    target: Option<Target>,
    nomad: Option<f64>,
}

#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// Nomad's figure must be at least this many times orch's.
    BetterBy(f64),
}

impl Figure {
    pub fn new(name: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { name: name.into(), value, unit, target: None, nomad: None }
    }

    pub fn at_most(self, limit: f64) -> Self {
        Self { target: Some(Target::AtMost(limit)), ..self }
    }

    pub fn at_least(self, limit: f64) -> Self {
        Self { target: Some(Target::AtLeast(limit)), ..self }
    }

    pub fn better_by(self, ratio: f64) -> Self {
        Self { target: Some(Target::BetterBy(ratio)), ..self }
    }

    /// Adds Nomad's value for the same figure.
    pub fn with_nomad(self, nomad: &Self) -> Self {
        Self { nomad: Some(nomad.value), ..self }
    }

    pub fn misses_target(&self) -> bool {
        let met = |target| match target {
            Target::AtMost(limit) => self.value <= limit,
            Target::AtLeast(limit) => self.value >= limit,
            Target::BetterBy(ratio) => self.nomad.is_none_or(|nomad| nomad >= ratio * self.value),
        };
        !self.target.is_none_or(met)
    }
}

impl Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, value, unit, target, nomad } = self;
        let decimals = [10.0, 100.0].iter().filter(|&limit| value < limit).count();
        write!(f, "{name:<64} {value:>9.decimals$} ")?;
        let verdict = if self.misses_target() { "MISSED" } else { "met" };
        match target {
            Some(Target::AtMost(limit)) => write!(f, "{unit:<9} at most {limit}: {verdict}"),
            Some(Target::AtLeast(limit)) => write!(f, "{unit:<9} at least {limit}: {verdict}"),
            Some(Target::BetterBy(ratio)) if let Some(nomad) = nomad => {
                write!(
                    f,
                    "{unit:<9} Nomad {nomad:.1}, which is {:.1} times; at least {ratio}: {verdict}",
                    nomad / value
                )
            }
            Some(Target::BetterBy(_)) | None => f.write_str(unit),
        }
    }
}
