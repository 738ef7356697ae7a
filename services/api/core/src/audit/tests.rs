use std::net::Ipv4Addr;
use std::time::Duration;

use orch_model::audit::{Act, ActKind};
use orch_model::record::{Role, Sender};
use orch_model::{Epoch, Event, Index, Now, Record, Timestamp};

use super::*;

const ATTEMPT: Attempt = Attempt { epoch: Epoch::from_u128(1), after: Index(1), seed: 7 };

fn at(seconds: u64) -> Now {
    let steady = Duration::from_secs(seconds);
    Now { wall: Timestamp::default() + steady, steady }
}

fn client(name: &str, address: u32) -> Who {
    let sender = Sender { accessor: None, address: Ipv4Addr::from(address).into() };
    Who { actor: Role::User.named(name), sender: Some(sender) }
}

fn denial(path: u32) -> Act {
    Act::RequestDenied { method: "GET".into(), path: format!("/{path}").into(), reason: "no".into() }
}

fn new_tally() -> Tally {
    Tally::new(Role::Api.named("a"), Backlog::default())
}

/// Appends all that is due, and returns each event's actor, act and count.
fn drain(tally: &mut Tally) -> Vec<(String, Act, u64)> {
    let mut appended = Vec::new();
    while tally.has_due_entries() {
        tally.begin(ATTEMPT);
        for encoded in tally.backlog().encode(ATTEMPT, Timestamp::default()).unwrap().records() {
            let Record { actor, events, .. } = Record::decode(&encoded.payload).unwrap();
            for event in events {
                let Event::Audited { act, occurrences } = event else { panic!("{event:?}") };
                appended.push((actor.to_string(), Act::clone(&act), occurrences.count));
            }
        }
        tally.landed();
    }
    appended
}

#[test]
fn the_first_occurrence_is_due_at_once_and_repeats_at_the_end_of_the_window() {
    let mut tally = new_tally();
    let ann = client("ann", 1);
    let (_, first) = tally.count(&ann, Act::BackupTaken, at(0));
    assert_eq!(drain(&mut tally), [("user:ann".into(), Act::BackupTaken, 1)]);
    for second in 1..=3 {
        assert_eq!(tally.count(&ann, Act::BackupTaken, at(second)).1, first);
    }
    assert_eq!(tally.tick(at(29).steady), Some(WINDOW));
    assert_eq!(drain(&mut tally), []);
    let (_, repeats) = tally.backlog().entries().next().unwrap();
    assert_eq!((repeats.first, repeats.last), (at(1).wall, at(3).wall));

    assert_eq!(tally.tick(WINDOW), None);
    assert_eq!(drain(&mut tally), [("user:ann".into(), Act::BackupTaken, 3)]);
    assert!(tally.count(&ann, Act::BackupTaken, at(31)).1 > first);
}

#[test]
fn a_flood_is_counted_exactly_in_a_bounded_number_of_entries() {
    type Flood = fn(u32) -> (Who, Act);
    let floods: [(Flood, usize); 4] = [
        (|_| (client("ann", 1), denial(0)), 2),
        (|number| (client("ann", 1), denial(number)), 18),
        (|number| (client(&number.to_string(), 1), denial(0)), 34),
        (|number| (client("ann", number), denial(number)), 514),
    ];
    for (flood, entries) in floods {
        let mut tally = new_tally();
        let mut appended = Vec::new();
        for (who, act) in (0..10_000).map(flood) {
            tally.count(&who, act, at(0));
            appended.extend(drain(&mut tally));
        }
        tally.flush();
        appended.extend(drain(&mut tally));
        assert_eq!((appended.len(), appended.iter().map(|entry| entry.2).sum::<u64>()), (entries, 10_000));

        tally.count(&client("ann", 1), Act::KeysExported, at(1));
        assert_eq!(drain(&mut tally), [("user:ann".into(), Act::KeysExported, 1)], "denials leave reads their budget");
    }
}

#[test]
fn the_backlog_stays_bounded_while_the_log_takes_nothing() {
    let mut tally = new_tally();
    for number in 0..20_000 {
        tally.count(&client("ann", number), denial(number), at(u64::from(number / 10)));
    }
    assert_eq!(tally.backlog().entries().count(), 513);
    let appended = drain(&mut tally);
    assert_eq!(appended.iter().map(|entry| entry.2).sum::<u64>(), 20_000);
    assert_eq!(appended.last(), Some(&("api:a".into(), Act::Unlisted(ActKind::RequestDenied), 20_000 - 512)));
}

#[test]
fn the_changes_and_their_summary_both_rebuild_the_backlog() {
    let mut tally = new_tally();
    let count = |tally: &mut Tally, path| tally.count(&client("ann", 1), denial(path), at(0)).0;
    let mut changes = vec![count(&mut tally, 1), count(&mut tally, 2)];
    changes.extend(tally.begin(ATTEMPT));
    changes.extend([count(&mut tally, 1), count(&mut tally, 3)]);
    changes.extend(tally.begin(Attempt { after: Index(2), ..ATTEMPT }));
    for changes in [changes, tally.backlog().to_changes()] {
        let mut rebuilt = Backlog::default();
        changes.iter().for_each(|change| rebuilt.apply(change));
        assert_eq!(&rebuilt, tally.backlog());
        assert_eq!(drain(&mut Tally::new(Role::Api.named("a"), rebuilt)).len(), 4);
    }
}
