//! Sprig's semantic versions, and its constraints on them.

use std::cmp::Ordering;

use semver::{BuildMetadata, Prerelease, Version};

use super::Library;
use crate::context::{Context, STEP};
use crate::error::Result;
use crate::library::signature::Argument;
use crate::value::{Record, Text, Value};

const VERSION: &str = "*semver.Version";
const INVALID: &str = "the text is no semantic version";

/// A version of which the last numbers may be left out, or be `x` or `*`.
struct Partial {
    /// With zeros for those.
    least: Version,
    /// How many numbers it has.
    given: usize,
}

impl Partial {
    fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let (text, build) = text.split_once('+').map_or((text, None), |(text, build)| (text, Some(build)));
        let (text, pre) = text.split_once('-').map_or((text, None), |(text, pre)| (text, Some(pre)));
        if [build, pre].contains(&Some("")) || text.matches('.').count() > 2 {
            return None;
        }
        let numbers = text.split('.').take_while(|part| !["x", "X", "*"].contains(part));
        let numbers = numbers.map(|digits| digits.parse().ok()).collect::<Option<Vec<u64>>>()?;
        let [major, minor, patch] = [0, 1, 2].map(|at| numbers.get(at).copied().unwrap_or(0));
        let (pre, build) = (Prerelease::new(pre.unwrap_or("")).ok()?, BuildMetadata::new(build.unwrap_or("")).ok()?);
        Some(Self { least: Version { major, minor, patch, pre, build }, given: numbers.len() })
    }

    fn admits(&self, operator: &str, version: &Version) -> Option<bool> {
        let numbers = |it: &Version| [it.major, it.minor, it.patch];
        let by_first = |count: usize| numbers(version)[..count].cmp(&numbers(&self.least)[..count]);
        let exactly = version.cmp_precedence(&self.least);
        let order = if self.given == 3 { exactly } else { by_first(self.given) };
        let holds = match operator {
            "" | "=" => order.is_eq() && exactly.is_ge(),
            "!=" if self.given == 3 => return Some(order.is_ne()),
            "!=" => order.is_ne(),
            ">" => if self.given == 0 { exactly } else { order }.is_gt(),
            "<" => exactly.is_lt(),
            ">=" | "=>" => exactly.is_ge(),
            "<=" | "=<" => order.is_le(),
            "~" | "~>" if self.given == 3 && numbers(&self.least) == [0; 3] => exactly.is_ge(),
            "~" | "~>" => exactly.is_ge() && by_first(self.given.min(2)).is_eq(),
            "^" => {
                let zeros = numbers(&self.least).iter().take_while(|number| **number == 0).count();
                exactly.is_ge() && by_first(self.given.min(zeros + 1)).is_eq()
            }
            _ => return None,
        };
        // Only a constraint that names a pre-release admits one.
        Some(holds && (version.pre.is_empty() || !self.least.pre.is_empty()))
    }
}

/// Text, or what `sprig_semver` gave.
impl Argument for Version {
    fn read(value: &Value, context: &mut Context) -> Result<Self> {
        let text =
            if value.type_name() == VERSION { value.to_text().lossy().into() } else { String::read(value, context)? };
        let has_wildcard = text.split(['-', '+']).next().is_some_and(|numbers| numbers.contains(['x', 'X', '*']));
        Ok(Partial::parse(&text).filter(|_| !has_wildcard).ok_or(INVALID)?.least)
    }
}

/// Alternatives, of which each has comparisons that must all hold.
struct Constraint(Vec<Vec<(String, Partial)>>);

impl Argument for Constraint {
    fn read(value: &Value, context: &mut Context) -> Result<Self> {
        let text = String::read(value, context)?;
        context.spend(text.len(), STEP)?;
        let alternatives = text.split("||").map(comparisons).collect::<Option<_>>();
        Ok(Self(alternatives.ok_or("a constraint is written like \">= 1.2, < 2 || ^3.1\"")?))
    }
}

fn comparisons(text: &str) -> Option<Vec<(String, Partial)>> {
    let mut words = text.split([' ', '\t', ',']).filter(|word| !word.is_empty()).peekable();
    let mut all = Vec::new();
    while let Some(word) = words.next() {
        let (operator, version) = word.split_at(word.find(|sign| !"=!<>~^".contains(sign)).unwrap_or(word.len()));
        let version = Partial::parse(if version.is_empty() { words.next()? } else { version })?;
        version.admits(operator, &version.least)?;
        if words.next_if_eq(&"-").is_some() {
            all.extend([(">=".into(), version), ("<=".into(), Partial::parse(words.next()?)?)]);
        } else {
            all.push((operator.into(), version));
        }
    }
    Some(all).filter(|all| !all.is_empty())
}

fn record(version: &Version, original: Option<Text>) -> Value {
    let shown = Text::from(version.to_string());
    let private = original.unwrap_or_else(|| shown.clone()).into();
    Record { shown: Some(shown), is_text_in_json: true, private, ..Record::new(VERSION, []) }.into()
}

fn example() -> Value {
    record(&Version::new(0, 0, 0), None)
}

type Relation = fn(Ordering) -> bool;
type Increment = fn(Version) -> Version;

pub fn register(library: &mut Library) {
    library
        .add("sprig_semver", |context: &mut Context, text: Text| {
            Version::read(&text.clone().into(), context).map(|version| record(&version, Some(text)))
        })
        .gives(example);
    library.add(
        "sprig_semverCompare",
        |context: &mut Context, Constraint(alternatives): Constraint, version: Version| {
            let holds = |(operator, wanted): &(String, Partial)| wanted.admits(operator, &version) == Some(true);
            let paid = context.spend(alternatives.iter().map(Vec::len).sum(), version.pre.len());
            paid.map(|()| alternatives.iter().any(|all| all.iter().all(holds)))
        },
    );

    library.method(VERSION, "Major", |it: Version| it.major);
    library.method(VERSION, "Minor", |it: Version| it.minor);
    library.method(VERSION, "Patch", |it: Version| it.patch);
    library.method(VERSION, "Prerelease", |it: Version| it.pre.to_string());
    library.method(VERSION, "Metadata", |it: Version| it.build.to_string());
    library.method(VERSION, "String", |it: Value| it.to_text());
    library.method(
        VERSION,
        "Original",
        |it: Value| if let Value::Record(record) = it { record.private.clone() } else { it },
    );
    library.method(VERSION, "Compare", |it: Version, other: Version| Value::int(it.cmp_precedence(&other) as i64));
    let orders: [(_, Relation); 5] = [
        ("Equal", Ordering::is_eq),
        ("LessThan", Ordering::is_lt),
        ("LessThanEqual", Ordering::is_le),
        ("GreaterThan", Ordering::is_gt),
        ("GreaterThanEqual", Ordering::is_ge),
    ];
    for (name, holds) in orders {
        library.method(VERSION, name, move |it: Version, other: Version| holds(it.cmp_precedence(&other)));
    }
    let increments: [(_, Increment); 3] = [
        ("IncMajor", |it| Version::new(it.major.wrapping_add(1), 0, 0)),
        ("IncMinor", |it| Version::new(it.major, it.minor.wrapping_add(1), 0)),
        ("IncPatch", |it| Version::new(it.major, it.minor, it.patch.wrapping_add(it.pre.is_empty().into()))),
    ];
    for (name, next) in increments {
        library.method(VERSION, name, move |it: Version| record(&next(it), None)).gives(example);
    }
    library
        .method(VERSION, "SetPrerelease", |it: Version, pre: String| -> Result<Value> {
            Ok(record(&Version { pre: Prerelease::new(&pre).map_err(|_| INVALID)?, ..it }, None))
        })
        .gives(example);
    library
        .method(VERSION, "SetMetadata", |it: Version, build: String| -> Result<Value> {
            Ok(record(&Version { build: BuildMetadata::new(&build).map_err(|_| INVALID)?, ..it }, None))
        })
        .gives(example);
}
