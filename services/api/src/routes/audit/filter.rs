//! The query parameters that select entries of the audit trail. An entry must match every one that is set.

use std::ops::RangeInclusive;

use orch_api_core::audit::Who;
use orch_model::audit::{ActKind, Occurrences};
use orch_model::id::AccessorId;
use orch_model::{Actor, Event, Timestamp};
use orch_state::search::{ById, ByText, Selection};
use strum::VariantNames;

use crate::error::{Error, Result};
use crate::http::Params;

/// A shorter text is only a name, even if it is made of hexadecimal digits, as `ada` is.
const SHORTEST_ACCESSOR_PREFIX: usize = 8;

pub struct Filter {
    /// A name, a role or `role:name`.
    actor: Option<String>,
    /// The accessors that start with the text of `actor`.
    accessors: Option<RangeInclusive<AccessorId>>,
    kinds: Option<Vec<&'static str>>,
    pub since: Option<Timestamp>,
    until: Option<Timestamp>,
}

impl Filter {
    pub fn new(params: &Params) -> Result<Self> {
        let parse_kind = |name: &str| {
            let mut known = ActKind::VARIANTS.iter().chain(Event::VARIANTS).filter(|&&known| known != "Audited");
            let found = known.find(|known| known.eq_ignore_ascii_case(name.trim()));
            found.copied().ok_or_else(|| Error::UnknownAuditKind(name.to_owned()))
        };
        let actor = params.text("actor");
        let (since, until) = (params.time("since")?, params.time("until")?);
        if since.zip(until).is_some_and(|(since, until)| since > until) {
            return Err(Error::Invalid { name: "until", expected: "no earlier than `since`" });
        }
        Ok(Self {
            actor: actor.map(str::to_owned),
            accessors: actor.filter(|text| text.len() >= SHORTEST_ACCESSOR_PREFIX).and_then(AccessorId::with_prefix),
            kinds: params.text("kind").map(|names| names.split(',').map(parse_kind).collect()).transpose()?,
            since,
            until,
        })
    }

    /// The records that can hold a match.
    pub fn selection(&self) -> Selection {
        let is_role = |text: &str| format!("{text}:").parse::<Actor>().is_ok_and(|actor| actor.name.is_empty());
        let Some(actor) = self.actor.as_deref().filter(|actor| !is_role(actor)) else {
            return Selection::text(ByText::Trail, "");
        };
        let after_role = actor.split_once(':').map(|(_, name)| Selection::text(ByText::Trail, name));
        let tokens =
            self.accessors.iter().map(|ids| Selection::ids(ById::Token, ids.start().as_u128(), ids.end().as_u128()));
        tokens.chain(after_role).fold(Selection::text(ByText::Trail, actor), Selection::or)
    }

    /// An entry that counts repeats matches if the span from its first to its last overlaps the filter's.
    pub fn matches(&self, Who { actor, sender }: &Who, event: &Event, occurrences: Occurrences) -> bool {
        let accessor = sender.and_then(|sender| sender.accessor);
        let is_actor = |wanted: &str| {
            wanted == actor.name
                || wanted == actor.role.as_str()
                || wanted.split_once(':') == Some((actor.role.as_str(), &actor.name))
                || self.accessors.as_ref().zip(accessor).is_some_and(|(wanted, accessor)| wanted.contains(&accessor))
        };
        self.actor.as_deref().is_none_or(is_actor)
            && self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&super::kind(event)))
            && self.since.is_none_or(|since| since <= occurrences.last)
            && self.until.is_none_or(|until| occurrences.first <= until)
    }
}
