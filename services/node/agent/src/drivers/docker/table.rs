//! How each container attempt stands, given what its keeper and the engine have said. All of it is pure.
//!
//! A keeper's word is not the whole truth at either end of a container's life. Before the claim there is the image to
//! fetch. And a keeper can end before its container does, so an attempt has ended only once that is known to be gone.

use std::collections::{BTreeMap, BTreeSet};

use orch_keeper::engine::container_name;
use orch_model::{AllocId, Epoch, Name, Timestamp};
use orch_node_core::{Attempt, AttemptId, Ending, Standing};

use super::containers::Listed;
use crate::drivers::keepers::keeper_id;

#[derive(Debug, Default)]
pub struct Table {
    rows: BTreeMap<AttemptId, Row>,
    /// The containers that the caller is now to remove.
    pub to_remove: Vec<Removal>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Removal {
    pub id: AttemptId,
    /// If so, the absence of its marker proves that it is gone.
    pub was_marked: bool,
}

#[derive(Debug)]
struct Row {
    epoch: Option<Epoch>,
    was_marked: bool,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    /// The agent is fetching the image, or a keeper is starting the container.
    Preparing {
        note: Name,
        until: Timestamp,
    },
    Kept {
        since: Option<Timestamp>,
    },
    /// It runs, and no marker says why.
    Stray,
    Removing(Ending),
    Ended(Ending),
}

impl Table {
    pub fn get(&self, id: &AttemptId) -> Option<Attempt> {
        let Row { epoch, stage, .. } = self.rows.get(id)?;
        let live =
            |since| Standing::Live { since, handle: format!("container {}", container_name(&keeper_id(id))).into() };
        let standing = match stage {
            Stage::Preparing { note, until } => Standing::Preparing { note: note.clone(), until: *until },
            Stage::Kept { since } => live(*since),
            Stage::Stray => live(None),
            // It never ran, and must not read as running now.
            Stage::Removing(Ending { result: Err(_), at: Some(at), .. }) => {
                Standing::Preparing { note: Name::default(), until: *at }
            }
            Stage::Removing(ending) => live(ending.started),
            Stage::Ended(ending) => Standing::Ended(ending.clone()),
        };
        Some(Attempt { id: id.clone(), epoch: *epoch, standing })
    }

    /// Enters an attempt that an earlier agent marked.
    pub fn adopt(&mut self, id: AttemptId) {
        self.rows.insert(id, Row { epoch: None, was_marked: true, stage: Stage::Kept { since: None } });
    }

    pub fn begin(&mut self, id: AttemptId, epoch: Epoch, until: Timestamp) {
        self.rows.insert(
            id,
            Row { epoch: Some(epoch), was_marked: true, stage: Stage::Preparing { note: Name::default(), until } },
        );
    }

    pub fn note(&mut self, id: &AttemptId, text: &str) {
        if let Some(Row { stage: Stage::Preparing { note, .. }, .. }) = self.rows.get_mut(id) {
            *note = text.into();
        }
    }

    /// Ends an attempt that no keeper has claimed, or will.
    pub fn abandon(&mut self, id: &AttemptId, ending: Ending) {
        if let Some(row) = self.rows.get_mut(id) {
            row.stage = Stage::Ended(ending);
        }
    }

    /// Takes in a keeper's word, and tells how the attempt stands. An attempt that is no container is left as it is.
    pub fn kept(&mut self, seen: Attempt) -> Attempt {
        let Some(row) = self.rows.get_mut(&seen.id) else { return seen };
        row.epoch = row.epoch.or(seen.epoch);
        match (&row.stage, &seen.standing) {
            (Stage::Removing(_) | Stage::Ended(_), _) => {}
            (_, Standing::Ended(ending)) => {
                row.stage = Stage::Removing(ending.clone());
                self.to_remove.push(Removal { id: seen.id.clone(), was_marked: row.was_marked });
            }
            (_, &Standing::Live { since: since @ Some(_), .. }) => row.stage = Stage::Kept { since },
            (_, Standing::Live { since: None, .. } | Standing::Preparing { .. }) => {}
        }
        self.get(&seen.id).unwrap_or(seen)
    }

    pub fn removed(&mut self, id: &AttemptId) {
        if let Some(row) = self.rows.get_mut(id)
            && let Stage::Removing(ending) = &row.stage
        {
            row.stage = Stage::Ended(ending.clone());
        }
    }

    /// The attempts that were with a keeper, which a survey of keepers that begins now must therefore show.
    pub fn with_keepers(&self) -> BTreeSet<AttemptId> {
        self.ids(|stage| matches!(stage, Stage::Kept { .. }))
    }

    /// Adds the containers to a survey of keepers. `expected` is what [`Self::with_keepers`] said before it began.
    pub fn surveyed(&mut self, seen: Vec<Attempt>, mut expected: BTreeSet<AttemptId>) -> Vec<Attempt> {
        let mut all: BTreeMap<_, _> =
            seen.into_iter().map(|attempt| (attempt.id.clone(), self.kept(attempt))).collect();
        expected.retain(|id| !all.contains_key(id));
        expected.into_iter().for_each(|id| drop(self.kept(Attempt::vanished(id))));
        all.extend(self.rows.keys().filter_map(|id| Some((id.clone(), self.get(id)?))));
        all.into_values().collect()
    }

    /// The attempts whose container is being seen to, and so may show in a list of the engine's that begins now.
    pub fn tended(&self) -> BTreeSet<AttemptId> {
        self.ids(|stage| !matches!(stage, Stage::Stray | Stage::Ended(_)))
    }

    /// Takes in the engine's list, with what [`Self::tended`] said before it began. Returns the containers that are
    /// only left over: they do not run, or their attempt is over, as when the engine acted late on a request.
    pub fn listed(&mut self, listed: &[Listed], tended: &BTreeSet<AttemptId>) -> Vec<AttemptId> {
        let runs = |id: &AttemptId| listed.iter().any(|container| container.id == *id && container.running);
        for id in self.ids(|stage| matches!(stage, Stage::Stray)).into_iter().filter(|id| !runs(id)) {
            self.kept(Attempt::vanished(id));
        }
        let mut left_over = Vec::new();
        for Listed { id, epoch, running } in listed.iter().filter(|container| !tended.contains(&container.id)) {
            match self.rows.get(id) {
                None if *running => {
                    drop(self.rows.insert(id.clone(), Row { epoch: *epoch, was_marked: false, stage: Stage::Stray }))
                }
                None | Some(Row { stage: Stage::Ended(_), .. }) => left_over.push(id.clone()),
                Some(_) => {}
            }
        }
        left_over
    }

    pub fn has_live(&self, alloc: AllocId) -> bool {
        self.rows.iter().any(|(id, row)| id.alloc == alloc && !matches!(row.stage, Stage::Ended(_)))
    }

    pub fn forget_before(&mut self, next: &AttemptId) {
        let earlier = AttemptId { number: 0, ..next.clone() }..next.clone();
        self.rows.retain(|id, row| !(earlier.contains(id) && matches!(row.stage, Stage::Ended(_))));
    }

    pub fn forget(&mut self, alloc: AllocId) {
        self.rows.retain(|id, _| id.alloc != alloc);
    }

    fn ids(&self, wanted: impl Fn(&Stage) -> bool) -> BTreeSet<AttemptId> {
        self.rows.iter().filter(|(_, row)| wanted(&row.stage)).map(|(id, _)| id.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id() -> AttemptId {
        AttemptId { alloc: AllocId::from_u128(7), task: "web".into(), number: 0 }
    }

    #[test]
    fn an_attempt_outlives_its_keeper_until_its_container_is_gone() {
        let mut table = Table::default();
        table.adopt(id());
        assert!(table.kept(Attempt::vanished(id())).is_live() && table.kept(Attempt::vanished(id())).is_live());
        assert_eq!(table.to_remove, [Removal { id: id(), was_marked: true }]);
        table.removed(&id());
        assert_eq!(table.surveyed(Vec::new(), BTreeSet::new()), [Attempt::vanished(id())]);
    }

    #[test]
    fn a_list_that_was_overtaken_makes_no_stray() {
        let mut table = Table::default();
        let listed = |running| [Listed { id: id(), epoch: None, running }];
        assert!(table.listed(&listed(true), &[id()].into()).is_empty() && table.get(&id()).is_none());
        assert_eq!(table.listed(&listed(false), &BTreeSet::new()), [id()]);
        assert!(table.listed(&listed(true), &BTreeSet::new()).is_empty() && table.has_live(id().alloc));
        table.listed(&[], &BTreeSet::new());
        assert_eq!(table.to_remove, [Removal { id: id(), was_marked: false }]);
    }
}
