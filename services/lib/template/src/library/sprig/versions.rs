//! Sprig's semantic versions, and its constraints on them.

use std::cmp::Ordering;

use semver::{BuildMetadata, Prerelease, Version};

use super::Library;
use crate::context::{Context, STEP_COST};
use crate::error::Result;
use crate::library::signature::Argument;
use crate::value::{Record, Text, Value};

const GO_TYPE_NAME: &str = "*semver.Version";
const INVALID: &str = "the text is not a semantic version";

/// A version whose last numbers may be left out, or be `x` or `*`.
struct PartialVersion {
    /// The version with zeros for the missing numbers.
    min: Version,
    /// How many numbers are given.
    given: usize,
}

impl PartialVersion {
    fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let (text, build) = text.split_once('+').map_or((text, None), |(text, build)| (text, Some(build)));
        let (text, pre) = text.split_once('-').map_or((text, None), |(text, pre)| (text, Some(pre)));
        if [build, pre].contains(&Some("")) || text.matches('.').count() > 2 {
            return None;
        }
        let numbers = text.split('.').take_while(|part| !["x", "X", "*"].contains(part));
        let numbers = numbers.map(|digits| digits.parse().ok()).collect::<Option<Vec<u64>>>()?;
        let [major, minor, patch] = [0, 1, 2].map(|index| numbers.get(index).copied().unwrap_or(0));
        let pre = Prerelease::new(pre.unwrap_or("")).ok()?;
        let build = BuildMetadata::new(build.unwrap_or("")).ok()?;
        Some(Self { min: Version { major, minor, patch, pre, build }, given: numbers.len() })
    }

    /// Whether `version` satisfies `operator` followed by this version. Returns `None` for an unknown operator.
    fn admits(&self, operator: &str, version: &Version) -> Option<bool> {
        let numbers = |version: &Version| [version.major, version.minor, version.patch];
        let compare_leading = |count: usize| numbers(version)[..count].cmp(&numbers(&self.min)[..count]);
        let full_order = version.cmp_precedence(&self.min);
        let order = if self.given == 3 { full_order } else { compare_leading(self.given) };
        let holds = match operator {
            "" | "=" => order.is_eq() && full_order.is_ge(),
            "!=" if self.given == 3 => return Some(order.is_ne()),
            "!=" => order.is_ne(),
            ">" => if self.given == 0 { full_order } else { order }.is_gt(),
            "<" => full_order.is_lt(),
            ">=" | "=>" => full_order.is_ge(),
            "<=" | "=<" => order.is_le(),
            "~" | "~>" if self.given == 3 && numbers(&self.min) == [0; 3] => full_order.is_ge(),
            "~" | "~>" => full_order.is_ge() && compare_leading(self.given.min(2)).is_eq(),
            "^" => {
                let zeros = numbers(&self.min).iter().take_while(|number| **number == 0).count();
                full_order.is_ge() && compare_leading(self.given.min(zeros + 1)).is_eq()
            }
            _ => return None,
        };
        // Only a constraint that names a pre-release admits one, except for `!=` with a full version, above.
        Some(holds && (version.pre.is_empty() || !self.min.pre.is_empty()))
    }
}

/// Accepts a string, or the result of `sprig_semver`.
impl Argument for Version {
    fn read(value: &Value, context: &mut Context) -> Result<Self> {
        let text = if value.type_name() == GO_TYPE_NAME {
            value.to_text().lossy().into()
        } else {
            String::read(value, context)?
        };
        let has_wildcard = text.split(['-', '+']).next().is_some_and(|numbers| numbers.contains(['x', 'X', '*']));
        Ok(PartialVersion::parse(&text).filter(|_| !has_wildcard).ok_or(INVALID)?.min)
    }
}

/// The alternatives that `||` separates. Each is a list of operators with their versions, which must all hold.
struct Constraint(Vec<Vec<(String, PartialVersion)>>);

impl Argument for Constraint {
    fn read(value: &Value, context: &mut Context) -> Result<Self> {
        let text = String::read(value, context)?;
        context.charge_work(text.len(), STEP_COST)?;
        let alternatives = text.split("||").map(comparisons).collect::<Option<_>>();
        Ok(Self(alternatives.ok_or("a constraint is written like \">= 1.2, < 2 || ^3.1\"")?))
    }
}

fn comparisons(text: &str) -> Option<Vec<(String, PartialVersion)>> {
    let mut words = text.split([' ', '\t', ',']).filter(|word| !word.is_empty()).peekable();
    let mut all = Vec::new();
    while let Some(word) = words.next() {
        let (operator, version) = word.split_at(word.find(|sign| !"=!<>~^".contains(sign)).unwrap_or(word.len()));
        let version = PartialVersion::parse(if version.is_empty() { words.next()? } else { version })?;
        // This comparison is made only to refuse an unknown operator.
        version.admits(operator, &version.min)?;
        if words.next_if_eq(&"-").is_some() {
            all.extend([(">=".into(), version), ("<=".into(), PartialVersion::parse(words.next()?)?)]);
        } else {
            all.push((operator.into(), version));
        }
    }
    Some(all).filter(|all| !all.is_empty())
}

/// The struct that `sprig_semver` returns. `original` is the text that was parsed, and is `None` for a computed
/// version.
fn to_go_struct(version: &Version, original: Option<Text>) -> Value {
    let display = Text::from(version.to_string());
    let private = original.unwrap_or_else(|| display.clone()).into();
    Record { display: Some(display), is_text_in_json: true, private, ..Record::new(GO_TYPE_NAME, []) }.into()
}

fn example() -> Value {
    to_go_struct(&Version::new(0, 0, 0), None)
}

type Relation = fn(Ordering) -> bool;
type Increment = fn(Version) -> Version;

pub fn register(library: &mut Library) {
    library
        .add("sprig_semver", |context: &mut Context, text: Text| {
            Version::read(&text.clone().into(), context).map(|version| to_go_struct(&version, Some(text)))
        })
        .with_example_result(example);
    library.add(
        "sprig_semverCompare",
        |context: &mut Context, Constraint(alternatives): Constraint, version: Version| {
            let holds = |(operator, wanted): &(String, PartialVersion)| wanted.admits(operator, &version) == Some(true);
            let charged = context.charge_work(alternatives.iter().map(Vec::len).sum(), version.pre.len());
            charged.map(|()| alternatives.iter().any(|all| all.iter().all(holds)))
        },
    );

    library.add_method(GO_TYPE_NAME, "Major", |version: Version| version.major);
    library.add_method(GO_TYPE_NAME, "Minor", |version: Version| version.minor);
    library.add_method(GO_TYPE_NAME, "Patch", |version: Version| version.patch);
    library.add_method(GO_TYPE_NAME, "Prerelease", |version: Version| version.pre.to_string());
    library.add_method(GO_TYPE_NAME, "Metadata", |version: Version| version.build.to_string());
    library.add_method(GO_TYPE_NAME, "String", |value: Value| value.to_text());
    library.add_method(GO_TYPE_NAME, "Original", |value: Value| {
        if let Value::Record(record) = value { record.private.clone() } else { value }
    });
    library.add_method(GO_TYPE_NAME, "Compare", |version: Version, other: Version| {
        Value::int(version.cmp_precedence(&other) as i64)
    });
    let orders: [(_, Relation); 5] = [
        ("Equal", Ordering::is_eq),
        ("LessThan", Ordering::is_lt),
        ("LessThanEqual", Ordering::is_le),
        ("GreaterThan", Ordering::is_gt),
        ("GreaterThanEqual", Ordering::is_ge),
    ];
    for (name, holds) in orders {
        library.add_method(GO_TYPE_NAME, name, move |version: Version, other: Version| {
            holds(version.cmp_precedence(&other))
        });
    }
    let increments: [(_, Increment); 3] = [
        ("IncMajor", |version| Version::new(version.major.wrapping_add(1), 0, 0)),
        ("IncMinor", |version| Version::new(version.major, version.minor.wrapping_add(1), 0)),
        ("IncPatch", |version| {
            Version::new(version.major, version.minor, version.patch.wrapping_add(version.pre.is_empty().into()))
        }),
    ];
    for (name, next) in increments {
        library
            .add_method(GO_TYPE_NAME, name, move |version: Version| to_go_struct(&next(version), None))
            .with_example_result(example);
    }
    library
        .add_method(GO_TYPE_NAME, "SetPrerelease", |version: Version, pre: String| -> Result<Value> {
            Ok(to_go_struct(&Version { pre: Prerelease::new(&pre).map_err(|_| INVALID)?, ..version }, None))
        })
        .with_example_result(example);
    library
        .add_method(GO_TYPE_NAME, "SetMetadata", |version: Version, build: String| -> Result<Value> {
            Ok(to_go_struct(&Version { build: BuildMetadata::new(&build).map_err(|_| INVALID)?, ..version }, None))
        })
        .with_example_result(example);
}
