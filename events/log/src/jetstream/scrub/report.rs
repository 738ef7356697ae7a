//! What the copies of a stream say about each other: which server lacks what, and what nobody has. It does no I/O.

use std::time::Duration;

use orch_model::Index;
use tokio::time::Instant;

use crate::LogError;
use crate::fault::{Fault, FaultKind};
use crate::jetstream::publish::BatchPlace;
use crate::spans::{Span, Spans};

/// A copy that is only behind, with a write or with a purge, moves on within this time.
pub const FLAW_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// It holds every index from its first to its last.
    Log,
    /// Deleted blobs leave gaps in it.
    Archive,
}

impl Content {
    pub fn name(self) -> &'static str {
        match self {
            Self::Log => "the log",
            Self::Archive => "the archive",
        }
    }
}

/// What one server could read of a stream.
#[derive(Debug, Clone)]
pub struct Copy {
    pub server: String,
    runs: Vec<Run>,
}

/// Messages at consecutive indexes.
#[derive(Debug, Clone, Copy)]
struct Run {
    span: Span,
    first_batch_start: Option<Index>,
    last_batch_end: Option<Index>,
}

impl Copy {
    pub fn new(server: String) -> Self {
        Self { server, runs: Vec::new() }
    }

    /// Messages are added in order.
    pub fn add(&mut self, index: Index, place: BatchPlace) {
        let (start, end) = (place.is_first.then_some(index), place.is_last.then_some(index));
        match self.runs.last_mut() {
            Some(run) if run.span.last.next() == index => {
                run.span.last = index;
                (run.first_batch_start, run.last_batch_end) =
                    (run.first_batch_start.or(start), end.or(run.last_batch_end));
            }
            _ => {
                let span = Span { first: index, last: index };
                self.runs.push(Run { span, first_batch_start: start, last_batch_end: end });
            }
        }
    }

    fn held(&self) -> Spans {
        self.runs.iter().map(|run| run.span).collect()
    }
}

/// One reading of every copy.
#[derive(Debug, Clone)]
pub struct Scan {
    pub content: Content,
    pub copies: Vec<Copy>,
    /// The servers that hold the stream and did not answer.
    pub unread: Vec<String>,
    pub leader: String,
    /// The leader's first index afterwards, and its last index beforehand.
    pub leader_span: Span,
    /// An index that the stream was known to have reached beforehand.
    pub known_end: Index,
    pub began: Instant,
}

/// The first span that a server lacks and another has.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Flaw {
    server: String,
    span: Span,
    since: Instant,
    /// Whether it has lasted too long to be lag.
    is_damage: bool,
}

/// The default is what is known before any scan.
#[derive(Debug, Clone, Default)]
pub struct Findings {
    /// What lies before this was purged.
    pub first: Index,
    pub last: Index,
    held: Vec<(String, Spans)>,
    unread: Vec<String>,
    flaws: Vec<Flaw>,
    /// What none of the servers that answered has, widened to whole batches.
    missing: Spans,
}

/// Where a message can be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// There are none if it has not been written yet.
    Servers(Vec<String>),
    Purged {
        first: Index,
    },
    Hole(Span),
    /// Only a server that does not answer may have it. The text says so.
    Unknown(String),
}

impl Scan {
    /// A server can lose the start of its copy, or bring back what was purged, so the majority decides.
    fn first(&self, anywhere: &Spans) -> Index {
        let claimed = self.leader_span.first;
        if anywhere.around(claimed).is_none() && claimed <= self.leader_span.last {
            return claimed;
        }
        // A copy that stopped before the claimed start has not heard of the purge.
        let current = self.copies.iter().filter(|copy| copy.server != self.leader);
        let current = current.filter(|copy| copy.runs.last().is_some_and(|run| run.span.last >= self.leader_span.last));
        current.map(|copy| copy.runs[0].span.first).max().map_or(claimed, |followers| followers.min(claimed))
    }

    /// What `server` should hold, as far as the others can tell.
    fn expected_of(&self, server: &str, anywhere: &Spans) -> Spans {
        match self.content {
            Content::Log => anywhere.clone(),
            Content::Archive => {
                let others = self.copies.iter().filter(|copy| copy.server != server);
                others.fold(anywhere.clone(), |common, copy| common.within(&copy.held()))
            }
        }
    }

    /// Takes in what is left of the batches at both ends of `gap`.
    fn widen(&self, gap: Span, whole: Span) -> Span {
        let runs = || self.copies.iter().flat_map(|copy| &copy.runs);
        let before = runs().filter_map(|run| run.last_batch_end).filter(|&end| end < gap.first).max();
        let after = runs().filter_map(|run| run.first_batch_start).filter(|&start| start > gap.last).min();
        Span {
            first: before.map_or(whole.first, Index::next).max(whole.first),
            last: after.map_or(whole.last, Index::previous),
        }
    }
}

impl Findings {
    /// `self` is what the scan before found, which tells damage from lag.
    pub fn after(&self, scan: &Scan) -> Self {
        let anywhere: Spans = scan.copies.iter().flat_map(|copy| &copy.runs).map(|run| run.span).collect();
        let first = if scan.content == Content::Log { scan.first(&anywhere) } else { Index(1) };
        let last = anywhere.iter().next_back().map_or(Index::ZERO, |span| span.last).max(scan.leader_span.last);
        // What was written during the scan need not have reached every copy.
        let settled = Spans::between(first, scan.leader_span.last.max(scan.known_end).min(last));

        let flaw = |copy: &Copy| {
            let lacking = scan.expected_of(&copy.server, &anywhere).within(&settled).without(&copy.held());
            Some(self.renew_flaw(&copy.server, lacking.iter().next()?, scan.began))
        };
        let unanswered = self.flaws.iter().filter(|flaw| flaw.is_damage && scan.unread.contains(&flaw.server));
        let gaps = if scan.content == Content::Log { settled.without(&anywhere) } else { Spans::default() };
        Self {
            first,
            last,
            held: scan.copies.iter().map(|copy| (copy.server.clone(), copy.held())).collect(),
            unread: scan.unread.clone(),
            flaws: scan.copies.iter().filter_map(flaw).chain(unanswered.cloned()).collect(),
            missing: gaps.iter().map(|gap| scan.widen(gap, Span { first, last })).collect(),
        }
    }

    fn renew_flaw(&self, server: &str, span: Span, now: Instant) -> Flaw {
        let earlier = self.flaw_of(server);
        let since = earlier.filter(|flaw| flaw.span.first == span.first).map_or(now, |flaw| flaw.since);
        let is_damage = earlier.is_some_and(|flaw| flaw.is_damage) || now >= since + FLAW_TIMEOUT;
        Flaw { server: server.to_owned(), span, since, is_damage }
    }

    fn flaw_of(&self, server: &str) -> Option<&Flaw> {
        self.flaws.iter().find(|flaw| flaw.server == server)
    }

    pub fn is_flawed(&self, server: &str) -> bool {
        self.flaw_of(server).is_some()
    }

    /// Whether a later scan has to tell if some copy is damaged or behind.
    pub fn is_undecided(&self) -> bool {
        self.flaws.iter().any(|flaw| !flaw.is_damage)
    }

    /// The servers that hold the stream and did not answer.
    pub fn unread(&self) -> &[String] {
        &self.unread
    }

    pub fn is_clean(&self) -> bool {
        self.flaws.is_empty() && self.unread.is_empty() && self.missing.iter().next().is_none()
    }

    /// The servers that have all that any has. It is empty, too, when none is known to lack anything.
    pub fn sound_servers(&self) -> Vec<String> {
        let servers = self.held.iter().map(|(server, _)| server);
        servers.filter(|server| !self.flaws.is_empty() && !self.is_flawed(server)).cloned().collect()
    }

    pub fn source_of(&self, index: Index) -> Source {
        match self.missing.around(index) {
            _ if index < self.first => Source::Purged { first: self.first },
            Some(span) if self.unread.is_empty() => Source::Hole(span),
            Some(span) => Source::Unknown(self.awaiting(span)),
            None => {
                let holders = self.held.iter().filter(|(_, held)| held.around(index).is_some());
                Source::Servers(holders.map(|(server, _)| server.clone()).collect())
            }
        }
    }

    fn awaiting(&self, span: Span) -> String {
        format!(
            "no NATS server that answers has the log's records at {span}; bring back {}, and keep its store",
            self.unread.join(" and ")
        )
    }

    pub fn faults(&self, content: Content) -> Vec<Fault> {
        let has_sound_copy = !self.sound_servers().is_empty();
        let damaged = self.flaws.iter().filter(|flaw| flaw.is_damage).map(|Flaw { server, span, .. }| {
            let problem = match content {
                Content::Log => format!("NATS server {server} has a damaged copy of the log: it lacks {span}"),
                Content::Archive => format!("NATS server {server} has a damaged copy of the archive"),
            };
            let cure = if has_sound_copy {
                format!("Another is whole, so stop {server}, move its store directory away, and start it again")
            } else {
                "No copy that answers is whole, so keep every store; `orchctl log backup` reads from all".to_owned()
            };
            Fault::new(FaultKind::DamagedReplica, format!("{problem}. {cure}"))
        });
        let missing = self.missing.iter().map(|span| match self.unread[..] {
            [] => Fault::new(FaultKind::LogHole, LogError::Hole { first: span.first, last: span.last }.to_string()),
            _ => Fault::new(FaultKind::DamagedReplica, self.awaiting(span)),
        });
        // One bad disk can leave thousands of holes, and they all have one cure.
        damaged.chain(missing.take(3)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each character is an index: `o` a lone record, `[`, `-` and `]` a batch, and a space what is missing.
    fn scan(leader_first: u64, pictures: &[&str]) -> Scan {
        let copy = |(number, picture): (usize, &&str)| {
            let mut copy = Copy::new(format!("n{number}"));
            for (index, mark) in (1..).zip(picture.chars()).filter(|&(_, mark)| mark != ' ') {
                copy.add(Index(index), BatchPlace { is_first: "o[".contains(mark), is_last: "o]".contains(mark) });
            }
            copy
        };
        Scan {
            content: Content::Log,
            copies: pictures.iter().enumerate().map(copy).collect(),
            unread: Vec::new(),
            leader: "n0".into(),
            leader_span: span(leader_first, pictures[0].len() as u64),
            known_end: Index::ZERO,
            began: Instant::now(),
        }
    }

    fn span(first: u64, last: u64) -> Span {
        Span { first: Index(first), last: Index(last) }
    }

    /// What two scans find that are far enough apart.
    fn lasting(earlier: &Scan, mut later: Scan) -> Findings {
        later.began = earlier.began + FLAW_TIMEOUT;
        Findings::default().after(earlier).after(&later)
    }

    fn damaged(scan: Scan) -> Vec<(String, Span)> {
        let flaws = lasting(&scan, scan.clone()).flaws.into_iter();
        flaws.filter(|flaw| flaw.is_damage).map(|flaw| (flaw.server, flaw.span)).collect()
    }

    #[test]
    fn a_hole_takes_in_the_batches_that_it_breaks() {
        for (picture, hole) in [
            ("oo oo", span(3, 3)),
            ("o[- ]o", span(2, 5)),
            ("o -]o", span(2, 4)),
            ("o[- o", span(2, 4)),
            ("o[  -][ ]o", span(2, 9)),
            ("o[-  ", span(2, 5)),
            ("  oo", span(1, 2)),
        ] {
            let findings = Findings::default().after(&scan(1, &[picture]));
            assert_eq!(findings.missing.iter().collect::<Vec<_>>(), [hole], "{picture:?}");
            assert_eq!(findings.source_of(hole.first), Source::Hole(hole));
        }
    }

    #[test]
    fn copies_that_lack_different_records_leave_no_hole() {
        let scan = scan(1, &["o -]o", "o[ ]o", "o[- o"]);
        let findings = lasting(&scan, scan.clone());
        assert_eq!(findings.source_of(Index(2)), Source::Servers(vec!["n1".into(), "n2".into()]));
        let faults = findings.faults(Content::Log);
        assert!(faults.len() == 3 && faults.iter().all(|fault| fault.message.contains("keep every store")));
    }

    #[test]
    fn what_only_a_silent_server_may_have_is_no_hole() {
        let scan = Scan { unread: vec!["n2".into()], ..scan(1, &["o o", "o o"]) };
        assert!(matches!(Findings::default().after(&scan).source_of(Index(2)), Source::Unknown(_)));
    }

    #[test]
    fn the_majority_says_where_the_log_starts() {
        assert_eq!(damaged(scan(3, &["  oo", "oooo", "oooo"])), [("n0".into(), span(1, 2))]);
        assert_eq!(damaged(scan(1, &["oooo", "  oo", "oooo"])), [("n1".into(), span(1, 2))]);
        assert_eq!(damaged(scan(5, &["    ", "oooo", "oooo"])), [("n0".into(), span(1, 4))]);
        assert_eq!(damaged(scan(3, &["  oo", "oooo", "  oo"])), []);
        assert_eq!(damaged(scan(3, &["  oo", "ooo", "  oo"])), [("n1".into(), span(4, 4))]);
    }

    #[test]
    fn a_copy_that_moves_on_is_only_behind() {
        let findings = lasting(&scan(1, &["oooo", "o"]), scan(1, &["oooo", "oo"]));
        assert!(findings.is_undecided() && findings.faults(Content::Log).is_empty());
    }

    #[test]
    fn a_leader_that_lost_its_end_is_damaged() {
        let scan = Scan { known_end: Index(4), ..scan(1, &["oo", "oooo", "oooo"]) };
        assert_eq!(damaged(scan), [("n0".into(), span(3, 4))]);
    }

    #[test]
    fn the_archive_may_have_gaps() {
        let scan = Scan { content: Content::Archive, ..scan(1, &["o  oo", "ooooo", "o   o"]) };
        assert_eq!(Findings::default().after(&scan).missing, Spans::default());
        assert_eq!(damaged(scan), [("n2".into(), span(4, 4))]);
    }
}
