//! Property tests of the law `fold(base + tail) == fold(whole history)`, on random histories. The tail is the records
//! after the base.

use orch_model::{Entry, Event, Index, Subject};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::history::{build_history, steps};
use crate::compaction::Rule;
use crate::{Projection, View};

fn compact(entries: &[Entry]) -> Vec<Entry> {
    let mut rule = Rule::default();
    for entry in entries {
        rule.see(entry);
    }
    let mut filter = rule.into_filter();
    entries.iter().filter_map(|entry| filter.filter_record(entry.clone())).collect()
}

fn fold(mut view: View, entries: &[Entry]) -> View {
    for entry in entries {
        view.apply(entry);
    }
    view
}

fn assert_same(from_base: &View, whole: &View) {
    assert_eq!(from_base.cluster, whole.cluster);
    assert_eq!(from_base.orphans, whole.orphans);
    for subject in [Subject::Intent, Subject::Plan, Subject::Gc] {
        assert_eq!(from_base.head(subject), whole.head(subject));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_base_and_its_tail_fold_as_the_whole_history_does(steps in steps(), segment_length in 1..60_usize) {
        let history = build_history(steps).history;
        let whole = fold(View::default(), &history);
        let mut base = Vec::new();
        let mut so_far = View::default();
        let mut cut = 0;
        for segment in history.chunks(segment_length) {
            base = compact(&[&base, segment].concat());
            cut += segment.len();
            so_far = fold(so_far, segment);
            let mut loaded = fold(View::default(), &base);
            assert_same(&loaded, &so_far);
            loaded.reindex(Index(cut as u64));
            assert_same(&fold(loaded, &history[cut..]), &whole);
        }
        // A base does not depend on when the compactions ran.
        assert_eq!(base, compact(&history));
    }

    #[test]
    fn once_everything_is_collected_a_base_holds_only_permanent_events(steps in steps()) {
        let mut builder = build_history(steps);
        builder.collect_everything();
        let permanent =
            ["FormatRaised", "SchedulerElected", "SchedulerConfigured", "KeyAdopted", "KeyRemoved", "AclBootstrapped"];
        let base = compact(&builder.history);
        let left: Vec<&str> = base.iter().flat_map(Entry::events).map(Event::kind).collect();
        // Besides the permanent events, a base keeps the last record of each control subject, even if it is empty.
        assert!(base.len() <= permanent.len() + 4 && left.iter().all(|kind| permanent.contains(kind)), "{base:#?}");
    }
}
