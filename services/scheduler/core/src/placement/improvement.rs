//! Finds the moves that would make a group's running allocs meet its affinities and spreads better.
//!
//! A move is an improvement if, with its alloc taken out of the counts, the new node scores strictly higher than the
//! old one. Each such move raises the sum of the scores that the allocs would get if they were placed one by one. So a
//! series of improvements always ends, and where two nodes score the same, nothing moves.

use std::collections::BTreeMap;

use orch_model::Entropy;
use orch_state::cluster::Alloc;

use super::preferences::PreferenceClass;
use super::{Placer, Reservation};

pub(crate) struct Improvements<'a, 'c> {
    placer: Placer<'a>,
    /// The allocs that may still move, by the class of their node. The last of each list moves first.
    candidates: BTreeMap<PreferenceClass, Vec<&'c Alloc>>,
}

impl<'a, 'c> Improvements<'a, 'c> {
    /// Among allocs that are placed equally badly, those on the node with the most of them move first, and then those
    /// that come later in `allocs`.
    pub fn new(placer: Placer<'a>, allocs: &[&'c Alloc]) -> Self {
        let mut on_node = BTreeMap::new();
        let mut ranked = Vec::new();
        for &alloc in allocs {
            let position: &mut u32 = on_node.entry(alloc.node()).or_default();
            *position += 1;
            ranked.push((*position, alloc));
        }
        ranked.sort_by_key(|&(position, _)| position);

        let filter = &placer.fleet.selected_set().filter;
        let mut candidates = BTreeMap::<_, Vec<_>>::new();
        for (_, alloc) in ranked {
            if let Some(node) = placer.cluster.node(alloc.node()) {
                candidates.entry(filter.preference_class(node.id, node.info())).or_default().push(alloc);
            }
        }
        Self { placer, candidates }
    }

    /// Returns the worst placed alloc that a better node has room for, and reserves that room. The room that the alloc
    /// leaves stays taken.
    pub fn next(&mut self, entropy: &mut Entropy) -> Option<(&'c Alloc, Reservation)> {
        loop {
            let scored = self.candidates.keys().map(|class| (self.placer.scorer.score_without(class, 1), class));
            let (score, class) = scored.min()?;
            let class = class.clone();
            let Some(alloc) = self.candidates.get_mut(&class).and_then(Vec::pop) else {
                self.candidates.remove(&class);
                continue;
            };
            if let Some(reservation) = self.reserve_better_node(alloc, score, entropy) {
                return Some((alloc, reservation));
            }
            // Whether the other allocs of the class can move depends on their own nodes only under a `distinct_*` rule.
            if self.placer.distinct.is_empty() {
                self.candidates.remove(&class);
                if self.placer.scorer.has_independent_classes() {
                    return None;
                }
            }
        }
    }

    fn reserve_better_node(&mut self, alloc: &Alloc, score: i64, entropy: &mut Entropy) -> Option<Reservation> {
        let placer = &mut self.placer;
        placer.adjust_count(alloc.node(), -1);
        if !placer.distinct.is_empty() {
            placer.restart_searches();
        }
        let best = placer.search(None).map(|candidate| candidate.node);
        let classes = &placer.fleet.selected_set().members;
        let better = best.filter(|node| classes.get(node).is_some_and(|class| placer.scorer.score(class) > score));
        let reservation = better.and_then(|node| placer.reserve_on(node, entropy).ok());
        if reservation.is_none() {
            placer.adjust_count(alloc.node(), 1);
        }
        reservation
    }
}
