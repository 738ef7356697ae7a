//! The ranges of `version` and `semver` constraints, such as `>= 1.2, < 2` or `~> 1.2`.

use std::cmp::Ordering;

use super::Operator;

/// Conditions that a version must all meet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VersionRange {
    bounds: Vec<(Comparison, Release)>,
    /// Whether pre-releases simply take their place in the order, as Semantic Versioning has it.
    semver: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRange {
    #[error("{0:?} is not a version with an optional =, !=, <, <=, >, >= or ~> before it")]
    Malformed(String),
    #[error("a semver range cannot use ~>; give both ends, as in \">= 1.2, < 2\"")]
    PessimisticSemver,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// At least this version, with only its last segment free to grow.
    Pessimistic,
}

/// Longer spellings come before their prefixes.
const COMPARISONS: [(&str, Comparison); 7] = [
    ("~>", Comparison::Pessimistic),
    (">=", Comparison::GreaterOrEqual),
    ("<=", Comparison::LessOrEqual),
    ("!=", Comparison::NotEqual),
    (">", Comparison::Greater),
    ("<", Comparison::Less),
    ("=", Comparison::Equal),
];

impl VersionRange {
    /// Reads a range under the rules of [`Operator::Semver`], or for any other operator of [`Operator::Version`].
    pub fn parse(text: &str, operator: Operator) -> Result<Self, InvalidRange> {
        let semver = operator == Operator::Semver;
        let bound = |part: &str| {
            let part = part.trim();
            let (comparison, version) = COMPARISONS
                .iter()
                .find_map(|&(sign, comparison)| Some((comparison, part.strip_prefix(sign)?)))
                .unwrap_or((Comparison::Equal, part));
            if semver && comparison == Comparison::Pessimistic {
                return Err(InvalidRange::PessimisticSemver);
            }
            Ok((comparison, Release::parse(version).ok_or_else(|| InvalidRange::Malformed(part.to_owned()))?))
        };
        Ok(Self { bounds: text.split(',').map(bound).collect::<Result<_, _>>()?, semver })
    }

    /// Text that is no version is in no range.
    pub fn matches(&self, version: &str) -> bool {
        Release::parse(version)
            .is_some_and(|found| self.bounds.iter().all(|(comparison, bound)| self.meets(&found, *comparison, bound)))
    }

    fn meets(&self, found: &Release, comparison: Comparison, bound: &Release) -> bool {
        let order = found.compare(bound);
        // A `version` range admits a pre-release only where it names a pre-release of the same version.
        let comparable = self.semver || found.pre.is_empty() || (!bound.pre.is_empty() && found.core(bound).is_eq());
        match comparison {
            Comparison::Equal => order.is_eq(),
            Comparison::NotEqual => order.is_ne(),
            Comparison::Less => comparable && order.is_lt(),
            Comparison::LessOrEqual => comparable && order.is_le(),
            Comparison::Greater => comparable && order.is_gt(),
            Comparison::GreaterOrEqual => comparable && order.is_ge(),
            Comparison::Pessimistic => {
                let fixed = bound.segments.len().saturating_sub(1);
                comparable
                    && order.is_ge()
                    && found.pre.is_empty() == bound.pre.is_empty()
                    && (0..fixed).all(|place| found.segment(place) == bound.segment(place))
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Release {
    segments: Vec<u64>,
    pre: Vec<Identifier>,
}

/// One part of a pre-release's name. Numbers sort before words.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Identifier {
    Number(u64),
    Word(String),
}

impl Release {
    /// Reads `[v]1.2.3[-pre][+build]`. The build takes no part in the order.
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let text = text.strip_prefix('v').unwrap_or(text);
        let text = text.split_once('+').map_or(text, |(version, _build)| version);
        let (core, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let segments = core.split('.').map(|segment| segment.parse().ok()).collect::<Option<_>>()?;
        let identifier = |part: &str| {
            let valid = !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-~_".contains(c));
            valid.then(|| part.parse().map_or_else(|_| Identifier::Word(part.to_owned()), Identifier::Number))
        };
        let pre = match rest {
            "" => Vec::new(),
            _ => rest.strip_prefix('-').unwrap_or(rest).split('.').map(identifier).collect::<Option<_>>()?,
        };
        Some(Self { segments, pre })
    }

    fn segment(&self, place: usize) -> u64 {
        self.segments.get(place).copied().unwrap_or(0)
    }

    fn core(&self, other: &Self) -> Ordering {
        let places = 0..self.segments.len().max(other.segments.len());
        places.clone().map(|place| self.segment(place)).cmp(places.map(|place| other.segment(place)))
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.core(other).then(self.pre.is_empty().cmp(&other.pre.is_empty())).then_with(|| self.pre.cmp(&other.pre))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_admit_what_they_should() {
        // The range, a version, and whether it matches as `version` and as `semver`.
        for (range, version, loose, strict) in [
            (">= 1.2, < 2", "1.10.0", true, true),
            (">= 1.2, < 2", "2.0.0", false, false),
            ("1.2", "v1.2.0+build.5", true, true),
            ("!= 1.2", "1.2.0.1", true, true),
            ("> 1.2.3.4", "1.2.3.5", true, true),
            (">= 0.6.1", "1.3.0-beta1", false, true),
            (">= 1.3.0-beta.2", "1.3.0-beta.10", true, true),
            (">= 1.3.0-beta1", "1.4.0-beta1", false, true),
            ("> 1.3.0-rc1", "1.3.0", true, true),
            (">= 0", "linux", false, false),
            (">= 0", "", false, false),
        ] {
            let matches = |operator| VersionRange::parse(range, operator).unwrap().matches(version);
            assert_eq!((matches(Operator::Version), matches(Operator::Semver)), (loose, strict), "{version} {range}");
        }
    }

    #[test]
    fn a_pessimistic_range_frees_only_its_last_segment() {
        let matches = |range, version| VersionRange::parse(range, Operator::Version).unwrap().matches(version);
        assert!(matches("~> 1.2", "1.9.1") && matches("~> 1.2.3", "1.2.9"));
        assert!(!matches("~> 1.2", "2.0") && !matches("~> 1.2", "1.1") && !matches("~> 1.2.3", "1.3.0"));
    }

    #[test]
    fn malformed_ranges_are_refused() {
        for range in ["", ">=", "1.2,", "=> 1", "1..2", "1.2 3", "99999999999999999999", "é"] {
            assert!(VersionRange::parse(range, Operator::Version).is_err(), "{range}");
        }
        assert_eq!(VersionRange::parse("~> 1", Operator::Semver), Err(InvalidRange::PessimisticSemver));
    }
}
