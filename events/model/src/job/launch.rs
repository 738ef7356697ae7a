//! Periodic and parameterized jobs. Such a parent job has no allocs of its own, and launches child jobs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use jiff::tz::{self, TimeZone, TimeZoneDatabase};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Cron, JobSpec, Labels};
use crate::{FormatLevel, JobKey, Name, Timestamp, is_default};

/// The `periodic` block. The job launches a child at each scheduled time, or slot, that any of its cron expressions
/// matches.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Periodic {
    /// The cron expressions.
    pub crons: Vec<String>,
    /// Whether the job file used `cron` instead of `crons`. Stored only so that it can be read back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub singular: bool,
    /// The IANA name of the zone in which the expressions are read.
    pub time_zone: Name,
    /// Whether a launch is skipped while an earlier child has not finished.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prohibit_overlap: bool,
    pub enabled: bool,
}

impl Periodic {
    /// Looks the time zone up in the host's database, which `TZDIR` can override, and then in the bundled one.
    ///
    /// Hosts can have different databases, so a fold must never compute a slot. It reads the slot that the scheduler
    /// chose from the event.
    pub fn zone(&self) -> Option<TimeZone> {
        // These names mean the host's own zone, or no zone at all.
        let is_local =
            ["localtime", "posixrules", "Etc/Unknown"].iter().any(|name| name.eq_ignore_ascii_case(&self.time_zone));
        let found = tz::db().get(&self.time_zone).or_else(|_| TimeZoneDatabase::bundled().get(&self.time_zone));
        found.ok().filter(|_| !is_local)
    }

    pub fn first_slot_after(&self, time: Timestamp) -> Option<Timestamp> {
        let zone = self.zone()?;
        self.parsed_crons().filter_map(|cron| cron.first_after(time, &zone)).min()
    }

    /// The last slot that is not after `time`.
    pub fn last_slot_at_or_before(&self, time: Timestamp) -> Option<Timestamp> {
        let zone = self.zone()?;
        self.parsed_crons().filter_map(|cron| cron.last_at_or_before(time, &zone)).max()
    }

    /// Every expression parses, because it was checked when the job was submitted.
    fn parsed_crons(&self) -> impl Iterator<Item = Cron> {
        self.crons.iter().filter_map(|line| line.parse().ok())
    }
}

/// What happened at a periodic job's scheduled time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LaunchOutcome {
    /// The child with this ID was launched. It is registered in the same record, unless a forced launch in the same
    /// second has already created a child with that ID.
    Launched(Name),
    /// The launch was skipped, because the child with this ID had not finished and the job prohibits overlap.
    Skipped(Name),
}

/// The `parameterized` block. The job launches a child each time that it is dispatched.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Parameterized {
    pub payload: PayloadRule,
    /// The meta keys that a dispatch must give.
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta_required: Vec<Name>,
    /// The meta keys that a dispatch may give.
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta_optional: Vec<Name>,
}

/// Whether a dispatch may or must have a payload.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum PayloadRule {
    #[default]
    Optional,
    Required,
    Forbidden,
}

/// How a child job came to be.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Origin {
    /// The ID of the parent job, in the same namespace.
    pub parent: Name,
    /// The dispatch that created the child. If a dispatched job is also periodic, its own children inherit this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dispatch: Option<Dispatch>,
}

/// What was sent with a dispatch.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Dispatch {
    #[serde(default, skip_serializing_if = "is_default")]
    pub payload: Payload,
    /// The idempotency token.
    #[serde(default, skip_serializing_if = "is_default")]
    pub token: Option<Name>,
    /// The keys of `meta_optional` that the dispatch left out, and whose default in the job contains `${...}`. A
    /// dispatched value is never interpolated, so this lists the keys that still are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub defaults: Vec<Name>,
}

impl Dispatch {
    /// How many of a job's latest idempotency tokens are kept after their children have been collected.
    pub const KEPT_TOKENS: u64 = 10_000;
}

/// The payload of a dispatch. In JSON it is in Base64.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String"))]
pub struct Payload(pub Bytes);

impl Payload {
    pub const MAX_BYTES: usize = 16 * 1024;
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            BASE64.encode(&self.0).serialize(serializer)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Bytes::deserialize(deserializer).map(Self);
        }
        let bytes = BASE64.decode(String::deserialize(deserializer)?);
        bytes.map(|bytes| Self(bytes.into())).map_err(|_| de::Error::custom("the payload is not base64"))
    }
}

impl JobSpec {
    /// Whether the job only launches other jobs, and has no allocs of its own.
    pub fn is_parent(&self) -> bool {
        self.periodic.is_some() || self.parameters().is_some()
    }

    /// What a dispatch must provide. Returns `None` for a job that cannot be dispatched.
    pub fn parameters(&self) -> Option<&Parameterized> {
        self.parameterized.as_ref().filter(|_| self.dispatch().is_none())
    }

    /// The schedule that is in force. A parameterized job has none: it only passes its `periodic` block on to its
    /// children.
    pub fn schedule(&self) -> Option<&Periodic> {
        self.periodic.as_ref().filter(|periodic| periodic.enabled && self.parameters().is_none())
    }

    pub fn parent(&self) -> Option<&Name> {
        self.origin.as_ref().map(|origin| &origin.parent)
    }

    pub fn dispatch(&self) -> Option<&Dispatch> {
        self.origin.as_ref()?.dispatch.as_ref()
    }

    /// Whether this key's value in the job's `meta` came from a dispatch. Such a value is never interpolated.
    pub fn is_dispatched_meta(&self, key: &Name) -> bool {
        self.dispatch().zip(self.parameterized.as_ref()).is_some_and(|(dispatch, parameters)| {
            (parameters.meta_required.contains(key) || parameters.meta_optional.contains(key))
                && !dispatch.defaults.contains(key)
        })
    }

    /// The spec of the child that the periodic job `parent` launches as `child`.
    pub fn launched(&self, parent: &JobKey, child: &JobKey) -> Self {
        let origin = Origin { parent: parent.id().into(), dispatch: self.dispatch().cloned() };
        Self { name: child.id().into(), periodic: None, origin: Some(origin), ..self.clone() }
    }

    /// The spec of the child that the parameterized job `parent` launches as `child`.
    pub fn dispatched(&self, parent: &JobKey, child: &JobKey, dispatch: Dispatch, meta: &Labels) -> Self {
        let has_reference = |value: &String| value.contains("${");
        let optional = self.parameterized.iter().flat_map(|parameters| &parameters.meta_optional);
        let defaults = optional.filter(|&key| !meta.contains_key(key) && self.meta.get(key).is_some_and(has_reference));
        let dispatch = Dispatch { defaults: defaults.cloned().collect(), ..dispatch };
        let origin = Origin { parent: parent.id().into(), dispatch: Some(dispatch) };
        // A node at format level 1 would interpolate the dispatched values.
        let level = if meta.values().any(has_reference) { self.level.max(FormatLevel::TWO) } else { self.level };
        let meta = self.meta.clone().into_iter().chain(meta.clone()).collect();
        Self { name: child.id().into(), origin: Some(origin), meta, level, ..self.clone() }
    }
}

impl JobKey {
    /// The key of another job in the same namespace.
    pub fn sibling(&self, id: &str) -> Self {
        Self::new(self.namespace(), id).unwrap_or_else(|| self.clone())
    }

    pub fn child(&self, suffix: &str) -> Self {
        self.sibling(&format!("{}/{suffix}", self.id()))
    }

    /// The ID of the job that launched this one, if this ID has the form of a child's.
    pub fn launched_by(&self) -> Option<&str> {
        let id = self.id();
        let is_suffix = |at: usize| ["/periodic-", "/dispatch-"].iter().any(|start| id[at..].starts_with(start));
        id.rmatch_indices('/').find(|&(at, _)| is_suffix(at)).map(|(at, _)| &id[..at])
    }

    pub fn periodic_child(&self, launch: Timestamp) -> Self {
        self.child(&format!("periodic-{}", launch.to_utc().timestamp()))
    }
}
