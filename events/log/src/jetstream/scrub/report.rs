//! Compares the copies of a stream: which server lacks which messages, and which messages no server has. This module
//! does no I/O.

use std::time::Duration;

use orch_model::Index;
use tokio::time::Instant;

use crate::LogError;
use crate::fault::{Fault, FaultKind};
use crate::jetstream::publish::BatchPosition;
use crate::spans::{Span, Spans};

/// A copy that is only lagging, behind a write or a purge, makes progress within this time.
pub const LAG_TIMEOUT: Duration = Duration::from_secs(4);

/// Which of orch's two streams is meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamKind {
    /// The log holds every index from its first to its last.
    Log,
    /// The archive has gaps where blobs were deleted.
    Archive,
}

impl StreamKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Log => "the log",
            Self::Archive => "the archive",
        }
    }
}

/// What one server could read of a stream.
#[derive(Debug, Clone)]
pub struct ServerCopy {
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

impl ServerCopy {
    pub fn new(server: String) -> Self {
        Self { server, runs: Vec::new() }
    }

    /// Messages must be added in the order of their indexes.
    pub fn add(&mut self, index: Index, position: BatchPosition) {
        let start = position.is_first.then_some(index);
        let end = position.is_last.then_some(index);
        match self.runs.last_mut() {
            Some(run) if run.span.last.next() == index => {
                run.span.last = index;
                run.first_batch_start = run.first_batch_start.or(start);
                run.last_batch_end = end.or(run.last_batch_end);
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
    pub content: StreamKind,
    pub copies: Vec<ServerCopy>,
    /// The servers that hold the stream and did not reply.
    pub unread: Vec<String>,
    pub leader: String,
    /// The leader's first index after the scan, and its last index before the scan.
    pub leader_span: Span,
    /// An index that the stream was known to have reached before the scan.
    pub known_end: Index,
    pub began: Instant,
}

/// The first span that a server lacks and another server has.
#[derive(Debug, Clone, PartialEq, Eq)]
struct MissingSpan {
    server: String,
    span: Span,
    since: Instant,
    /// Whether the span has been missing for too long to be lag.
    is_damage: bool,
}

/// What the scans so far show. The default is the state before any scan.
#[derive(Debug, Clone, Default)]
pub struct ScrubReport {
    /// Everything before this index was purged.
    pub first: Index,
    pub last: Index,
    held: Vec<(String, Spans)>,
    unread: Vec<String>,
    gaps_by_server: Vec<MissingSpan>,
    /// The spans that none of the servers that replied has, widened to whole batches.
    missing: Spans,
}

/// Where a message can be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// The servers that have the message. There are none if it has not been written yet.
    Servers(Vec<String>),
    Purged {
        first: Index,
    },
    Hole(Span),
    /// Only a server that does not reply may have the message. The text names that server.
    Unknown(String),
}

impl Scan {
    /// The log's true first index. A server can lose the start of its copy, or bring back what was purged, so the
    /// majority decides.
    fn first(&self, anywhere: &Spans) -> Index {
        let claimed = self.leader_span.first;
        if anywhere.containing(claimed).is_none() && claimed <= self.leader_span.last {
            return claimed;
        }
        // A copy that ends before the leader's does may not have applied the purge yet, so it gets no vote.
        let current = self.copies.iter().filter(|copy| copy.server != self.leader);
        let current = current.filter(|copy| copy.runs.last().is_some_and(|run| run.span.last >= self.leader_span.last));
        current.map(|copy| copy.runs[0].span.first).max().map_or(claimed, |followers| followers.min(claimed))
    }

    /// What `server` should hold, as far as the others can tell.
    fn expected_of(&self, server: &str, anywhere: &Spans) -> Spans {
        match self.content {
            StreamKind::Log => anywhere.clone(),
            StreamKind::Archive => {
                let others = self.copies.iter().filter(|copy| copy.server != server);
                others.fold(anywhere.clone(), |common, copy| common.intersection(&copy.held()))
            }
        }
    }

    /// Extends `gap` over what is left of the batches at both of its ends.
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

impl ScrubReport {
    /// Returns the report after `scan`. `self` is the report from the scan before, which is needed to tell damage from
    /// lag.
    pub fn after(&self, scan: &Scan) -> Self {
        let anywhere: Spans = scan.copies.iter().flat_map(|copy| &copy.runs).map(|run| run.span).collect();
        let first = if scan.content == StreamKind::Log { scan.first(&anywhere) } else { Index(1) };
        let last = anywhere.iter().next_back().map_or(Index::ZERO, |span| span.last).max(scan.leader_span.last);
        // What was written during the scan need not have reached every copy.
        let settled = Spans::between(first, scan.leader_span.last.max(scan.known_end).min(last));

        let missing_span = |copy: &ServerCopy| {
            let lacking = scan.expected_of(&copy.server, &anywhere).intersection(&settled).without(&copy.held());
            Some(self.track_missing_span(&copy.server, lacking.iter().next()?, scan.began))
        };
        let unanswered = self
            .gaps_by_server
            .iter()
            .filter(|missing_span| missing_span.is_damage && scan.unread.contains(&missing_span.server));
        let gaps = if scan.content == StreamKind::Log { settled.without(&anywhere) } else { Spans::default() };
        Self {
            first,
            last,
            held: scan.copies.iter().map(|copy| (copy.server.clone(), copy.held())).collect(),
            unread: scan.unread.clone(),
            gaps_by_server: scan.copies.iter().filter_map(missing_span).chain(unanswered.cloned()).collect(),
            missing: gaps.iter().map(|gap| scan.widen(gap, Span { first, last })).collect(),
        }
    }

    /// Records that `server` lacks `span`. If it has lacked the same span for long enough, that is damage.
    fn track_missing_span(&self, server: &str, span: Span, now: Instant) -> MissingSpan {
        let earlier = self.missing_span_of(server);
        let since = earlier
            .filter(|missing_span| missing_span.span.first == span.first)
            .map_or(now, |missing_span| missing_span.since);
        let is_damage = earlier.is_some_and(|missing_span| missing_span.is_damage) || now >= since + LAG_TIMEOUT;
        MissingSpan { server: server.to_owned(), span, since, is_damage }
    }

    fn missing_span_of(&self, server: &str) -> Option<&MissingSpan> {
        self.gaps_by_server.iter().find(|missing_span| missing_span.server == server)
    }

    pub fn lacks_messages(&self, server: &str) -> bool {
        self.missing_span_of(server).is_some()
    }

    /// Whether it takes a later scan to tell if some copy is damaged or only lagging.
    pub fn is_undecided(&self) -> bool {
        self.gaps_by_server.iter().any(|missing_span| !missing_span.is_damage)
    }

    /// The servers that hold the stream and did not reply.
    pub fn unread(&self) -> &[String] {
        &self.unread
    }

    pub fn is_clean(&self) -> bool {
        self.gaps_by_server.is_empty() && self.unread.is_empty() && self.missing.iter().next().is_none()
    }

    /// The servers whose copies are complete, if some other server's is not. If no copy is known to lack anything, the
    /// list is empty.
    pub fn intact_servers(&self) -> Vec<String> {
        let servers = self.held.iter().map(|(server, _)| server);
        servers.filter(|server| !self.gaps_by_server.is_empty() && !self.lacks_messages(server)).cloned().collect()
    }

    pub fn source_of(&self, index: Index) -> Source {
        match self.missing.containing(index) {
            _ if index < self.first => Source::Purged { first: self.first },
            Some(span) if self.unread.is_empty() => Source::Hole(span),
            Some(span) => Source::Unknown(self.describe_unreachable(span)),
            None => {
                let holders = self.held.iter().filter(|(_, held)| held.containing(index).is_some());
                Source::Servers(holders.map(|(server, _)| server.clone()).collect())
            }
        }
    }

    fn describe_unreachable(&self, span: Span) -> String {
        format!(
            "no NATS server that answers has the log's records at {span}; bring back {}, and keep its store",
            self.unread.join(" and ")
        )
    }

    pub fn faults(&self, content: StreamKind) -> Vec<Fault> {
        let has_intact_copy = !self.intact_servers().is_empty();
        let damaged = self.gaps_by_server.iter().filter(|missing_span| missing_span.is_damage).map(
            |MissingSpan { server, span, .. }| {
                let problem = match content {
                    StreamKind::Log => format!("NATS server {server} has a damaged copy of the log: it lacks {span}"),
                    StreamKind::Archive => format!("NATS server {server} has a damaged copy of the archive"),
                };
                let remedy = if has_intact_copy {
                    format!("Another is whole, so stop {server}, move its store directory away, and start it again")
                } else {
                    "No copy that answers is whole, so keep every store; `orchctl log backup` reads from all".to_owned()
                };
                Fault::new(FaultKind::DamagedReplica, format!("{problem}. {remedy}"))
            },
        );
        let missing = self.missing.iter().map(|span| match self.unread[..] {
            [] => Fault::new(FaultKind::LogHole, LogError::Hole { first: span.first, last: span.last }.to_string()),
            _ => Fault::new(FaultKind::DamagedReplica, self.describe_unreachable(span)),
        });
        // One bad disk can leave thousands of holes, and they all have the same remedy, so only a few are listed.
        damaged.chain(missing.take(3)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a scan from one picture for each server. Each character is an index: `o` is a single record, `[`, `-` and
    /// `]` are a batch, and a space is a missing message.
    fn scan(leader_first: u64, pictures: &[&str]) -> Scan {
        let copy = |(number, picture): (usize, &&str)| {
            let mut copy = ServerCopy::new(format!("n{number}"));
            for (index, mark) in (1..).zip(picture.chars()).filter(|&(_, mark)| mark != ' ') {
                copy.add(Index(index), BatchPosition { is_first: "o[".contains(mark), is_last: "o]".contains(mark) });
            }
            copy
        };
        Scan {
            content: StreamKind::Log,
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

    /// The report after two scans that are far enough apart to tell damage from lag.
    fn lasting(earlier: &Scan, mut later: Scan) -> ScrubReport {
        later.began = earlier.began + LAG_TIMEOUT;
        ScrubReport::default().after(earlier).after(&later)
    }

    fn damaged(scan: Scan) -> Vec<(String, Span)> {
        let gaps_by_server = lasting(&scan, scan.clone()).gaps_by_server.into_iter();
        gaps_by_server
            .filter(|missing_span| missing_span.is_damage)
            .map(|missing_span| (missing_span.server, missing_span.span))
            .collect()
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
            let report = ScrubReport::default().after(&scan(1, &[picture]));
            assert_eq!(report.missing.iter().collect::<Vec<_>>(), [hole], "{picture:?}");
            assert_eq!(report.source_of(hole.first), Source::Hole(hole));
        }
    }

    #[test]
    fn copies_that_lack_different_records_leave_no_hole() {
        let scan = scan(1, &["o -]o", "o[ ]o", "o[- o"]);
        let report = lasting(&scan, scan.clone());
        assert_eq!(report.source_of(Index(2)), Source::Servers(vec!["n1".into(), "n2".into()]));
        let faults = report.faults(StreamKind::Log);
        assert!(faults.len() == 3 && faults.iter().all(|fault| fault.message.contains("keep every store")));
    }

    #[test]
    fn what_only_a_silent_server_may_have_is_no_hole() {
        let scan = Scan { unread: vec!["n2".into()], ..scan(1, &["o o", "o o"]) };
        assert!(matches!(ScrubReport::default().after(&scan).source_of(Index(2)), Source::Unknown(_)));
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
        let report = lasting(&scan(1, &["oooo", "o"]), scan(1, &["oooo", "oo"]));
        assert!(report.is_undecided() && report.faults(StreamKind::Log).is_empty());
    }

    #[test]
    fn a_leader_that_lost_its_end_is_damaged() {
        let scan = Scan { known_end: Index(4), ..scan(1, &["oo", "oooo", "oooo"]) };
        assert_eq!(damaged(scan), [("n0".into(), span(3, 4))]);
    }

    #[test]
    fn the_archive_may_have_gaps() {
        let scan = Scan { content: StreamKind::Archive, ..scan(1, &["o  oo", "ooooo", "o   o"]) };
        assert_eq!(ScrubReport::default().after(&scan).missing, Spans::default());
        assert_eq!(damaged(scan), [("n2".into(), span(4, 4))]);
    }
}
