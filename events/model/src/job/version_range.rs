//! The ranges of `version` and `semver` constraints, such as `>= 1.2, < 2` or `~> 1.2`.

use std::cmp::Ordering;

use super::Operator;

/// Conditions that a version must meet, all at once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VersionRange {
    bounds: Vec<(Comparison, ParsedVersion)>,
    /// Whether pre-releases are ordered like any other version, as in Semantic Versioning.
    semver: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum VersionRangeError {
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

/// An operator comes before any that is its prefix, because the first match counts.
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
    /// Parses a range. It follows Semantic Versioning for [`Operator::Semver`], and the rules of [`Operator::Version`]
    /// otherwise.
    pub fn parse(text: &str, operator: Operator) -> Result<Self, VersionRangeError> {
        let semver = operator == Operator::Semver;
        let bound = |part: &str| {
            let part = part.trim();
            let (comparison, version) = COMPARISONS
                .iter()
                .find_map(|&(sign, comparison)| Some((comparison, part.strip_prefix(sign)?)))
                .unwrap_or((Comparison::Equal, part));
            if semver && comparison == Comparison::Pessimistic {
                return Err(VersionRangeError::PessimisticSemver);
            }
            Ok((
                comparison,
                ParsedVersion::parse(version).ok_or_else(|| VersionRangeError::Malformed(part.to_owned()))?,
            ))
        };
        Ok(Self { bounds: text.split(',').map(bound).collect::<Result<_, _>>()?, semver })
    }

    /// Whether `version` is in the range. Text that is not a version never is.
    pub fn matches(&self, version: &str) -> bool {
        ParsedVersion::parse(version).is_some_and(|version| {
            self.bounds.iter().all(|(comparison, bound)| self.meets(&version, *comparison, bound))
        })
    }

    fn meets(&self, version: &ParsedVersion, comparison: Comparison, bound: &ParsedVersion) -> bool {
        let order = version.compare(bound);
        // A `version` range admits a pre-release only where it names a pre-release of the same version.
        let comparable = self.semver
            || version.pre_release.is_empty()
            || (!bound.pre_release.is_empty() && version.compare_segments(bound).is_eq());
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
                    && version.pre_release.is_empty() == bound.pre_release.is_empty()
                    && (0..fixed).all(|position| version.segment(position) == bound.segment(position))
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct ParsedVersion {
    segments: Vec<u64>,
    pre_release: Vec<Identifier>,
}

/// One part of a pre-release's name. Numbers sort before words.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Identifier {
    Number(u64),
    Word(String),
}

impl ParsedVersion {
    /// Parses `[v]1.2.3[-pre][+build]`. The build is ignored.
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
        let pre_release = match rest {
            "" => Vec::new(),
            _ => rest.strip_prefix('-').unwrap_or(rest).split('.').map(identifier).collect::<Option<_>>()?,
        };
        Some(Self { segments, pre_release })
    }

    fn segment(&self, position: usize) -> u64 {
        self.segments.get(position).copied().unwrap_or(0)
    }

    fn compare_segments(&self, other: &Self) -> Ordering {
        let positions = 0..self.segments.len().max(other.segments.len());
        positions.clone().map(|position| self.segment(position)).cmp(positions.map(|position| other.segment(position)))
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.compare_segments(other)
            .then(self.pre_release.is_empty().cmp(&other.pre_release.is_empty()))
            .then_with(|| self.pre_release.cmp(&other.pre_release))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_admit_what_they_should() {
        // The range, a version, and whether it matches as `version` and as `semver`.
        for (range, version, as_version, as_semver) in [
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
            assert_eq!(
                (matches(Operator::Version), matches(Operator::Semver)),
                (as_version, as_semver),
                "{version} {range}"
            );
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
        assert_eq!(VersionRange::parse("~> 1", Operator::Semver), Err(VersionRangeError::PessimisticSemver));
    }
}
