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
    pub stream_kind: StreamKind,
    pub copies: Vec<ServerCopy>,
    /// The servers that hold the stream and did not reply.
    pub unread_servers: Vec<String>,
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
    /// The indexes that each server holds, by the server's name.
    held: Vec<(String, Spans)>,
    unread_servers: Vec<String>,
    gaps_by_server: Vec<MissingSpan>,
    /// The spans that none of the servers that replied has, widened to whole batches.
    missing_everywhere: Spans,
}

/// Where a message can be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MessageLocation {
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
    fn first_by_majority(&self, held_anywhere: &Spans) -> Index {
        let leader_first = self.leader_span.first;
        if held_anywhere.containing(leader_first).is_none() && leader_first <= self.leader_span.last {
            return leader_first;
        }
        // A copy that ends before the leader's does may not have applied the purge yet, so it gets no vote.
        let current = self.copies.iter().filter(|copy| copy.server != self.leader);
        let current = current.filter(|copy| copy.runs.last().is_some_and(|run| run.span.last >= self.leader_span.last));
        current.map(|copy| copy.runs[0].span.first).max().map_or(leader_first, |followers| followers.min(leader_first))
    }

    /// The indexes that `server` should hold. For the log, these are all that any server holds. The archive's messages
    /// can be deleted, so there they are only those that all other servers hold.
    fn expected_of(&self, server: &str, held_anywhere: &Spans) -> Spans {
        match self.stream_kind {
            StreamKind::Log => held_anywhere.clone(),
            StreamKind::Archive => {
                let others = self.copies.iter().filter(|copy| copy.server != server);
                others.fold(held_anywhere.clone(), |common, copy| common.intersection(&copy.held()))
            }
        }
    }

    /// Extends `gap` at both ends to the nearest batch boundary, but not beyond `whole`. A batch that has lost a
    /// message counts as lost entirely.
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
    pub fn updated_with(&self, scan: &Scan) -> Self {
        let held_anywhere: Spans = scan.copies.iter().flat_map(|copy| &copy.runs).map(|run| run.span).collect();
        let first = if scan.stream_kind == StreamKind::Log { scan.first_by_majority(&held_anywhere) } else { Index(1) };
        let last = held_anywhere.iter().next_back().map_or(Index::ZERO, |span| span.last).max(scan.leader_span.last);
        // What was written during the scan need not have reached every copy.
        let before_scan = Spans::between(first, scan.leader_span.last.max(scan.known_end).min(last));

        let missing_span = |copy: &ServerCopy| {
            let lacking =
                scan.expected_of(&copy.server, &held_anywhere).intersection(&before_scan).without(&copy.held());
            Some(self.track_missing_span(&copy.server, lacking.iter().next()?, scan.began))
        };
        let unanswered = self
            .gaps_by_server
            .iter()
            .filter(|missing_span| missing_span.is_damage && scan.unread_servers.contains(&missing_span.server));
        let gaps =
            if scan.stream_kind == StreamKind::Log { before_scan.without(&held_anywhere) } else { Spans::default() };
        Self {
            first,
            last,
            held: scan.copies.iter().map(|copy| (copy.server.clone(), copy.held())).collect(),
            unread_servers: scan.unread_servers.clone(),
            gaps_by_server: scan.copies.iter().filter_map(missing_span).chain(unanswered.cloned()).collect(),
            missing_everywhere: gaps.iter().map(|gap| scan.widen(gap, Span { first, last })).collect(),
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

    /// Whether some copy lacks messages, and only a later scan can tell whether it is damaged or lagging.
    pub fn is_undecided(&self) -> bool {
        self.gaps_by_server.iter().any(|missing_span| !missing_span.is_damage)
    }

    /// The servers that hold the stream and did not reply.
    pub fn unread_servers(&self) -> &[String] {
        &self.unread_servers
    }

    pub fn is_clean(&self) -> bool {
        self.gaps_by_server.is_empty()
            && self.unread_servers.is_empty()
            && self.missing_everywhere.iter().next().is_none()
    }

    /// The servers whose copies are complete, if some other server's is not. If no copy is known to lack anything, the
    /// list is empty.
    pub fn intact_servers(&self) -> Vec<String> {
        let servers = self.held.iter().map(|(server, _)| server);
        servers.filter(|server| !self.gaps_by_server.is_empty() && !self.lacks_messages(server)).cloned().collect()
    }

    pub fn locate(&self, index: Index) -> MessageLocation {
        match self.missing_everywhere.containing(index) {
            _ if index < self.first => MessageLocation::Purged { first: self.first },
            Some(span) if self.unread_servers.is_empty() => MessageLocation::Hole(span),
            Some(span) => MessageLocation::Unknown(self.describe_unreachable(span)),
            None => {
                let holders = self.held.iter().filter(|(_, held)| held.containing(index).is_some());
                MessageLocation::Servers(holders.map(|(server, _)| server.clone()).collect())
            }
        }
    }

    fn describe_unreachable(&self, span: Span) -> String {
        format!(
            "no NATS server that answers has the log's records at {span}; bring back {}, and keep its store",
            self.unread_servers.join(" and ")
        )
    }

    pub fn faults(&self, stream_kind: StreamKind) -> Vec<Fault> {
        let has_intact_copy = !self.intact_servers().is_empty();
        let damaged = self.gaps_by_server.iter().filter(|missing_span| missing_span.is_damage).map(
            |MissingSpan { server, span, .. }| {
                let problem = match stream_kind {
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
        let missing_everywhere = self.missing_everywhere.iter().map(|span| match self.unread_servers[..] {
            [] => Fault::new(FaultKind::LogHole, LogError::Hole { first: span.first, last: span.last }.to_string()),
            _ => Fault::new(FaultKind::DamagedReplica, self.describe_unreachable(span)),
        });
        // One bad disk can leave thousands of holes, and they all have the same remedy, so only a few are listed.
        damaged.chain(missing_everywhere.take(3)).collect()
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
            stream_kind: StreamKind::Log,
            copies: pictures.iter().enumerate().map(copy).collect(),
            unread_servers: Vec::new(),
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
    fn report_after_two_scans(earlier: &Scan, mut later: Scan) -> ScrubReport {
        later.began = earlier.began + LAG_TIMEOUT;
        ScrubReport::default().updated_with(earlier).updated_with(&later)
    }

    fn damaged(scan: Scan) -> Vec<(String, Span)> {
        let gaps_by_server = report_after_two_scans(&scan, scan.clone()).gaps_by_server.into_iter();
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
            let report = ScrubReport::default().updated_with(&scan(1, &[picture]));
            assert_eq!(report.missing_everywhere.iter().collect::<Vec<_>>(), [hole], "{picture:?}");
            assert_eq!(report.locate(hole.first), MessageLocation::Hole(hole));
        }
    }

    #[test]
    fn copies_that_lack_different_records_leave_no_hole() {
        let scan = scan(1, &["o -]o", "o[ ]o", "o[- o"]);
        let report = report_after_two_scans(&scan, scan.clone());
        assert_eq!(report.locate(Index(2)), MessageLocation::Servers(vec!["n1".into(), "n2".into()]));
        let faults = report.faults(StreamKind::Log);
        assert!(faults.len() == 3 && faults.iter().all(|fault| fault.message.contains("keep every store")));
    }

    #[test]
    fn what_only_a_silent_server_may_have_is_no_hole() {
        let scan = Scan { unread_servers: vec!["n2".into()], ..scan(1, &["o o", "o o"]) };
        assert!(matches!(ScrubReport::default().updated_with(&scan).locate(Index(2)), MessageLocation::Unknown(_)));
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
        let report = report_after_two_scans(&scan(1, &["oooo", "o"]), scan(1, &["oooo", "oo"]));
        assert!(report.is_undecided() && report.faults(StreamKind::Log).is_empty());
    }

    #[test]
    fn a_leader_that_lost_its_end_is_damaged() {
        let scan = Scan { known_end: Index(4), ..scan(1, &["oo", "oooo", "oooo"]) };
        assert_eq!(damaged(scan), [("n0".into(), span(3, 4))]);
    }

    #[test]
    fn the_archive_may_have_gaps() {
        let scan = Scan { stream_kind: StreamKind::Archive, ..scan(1, &["o  oo", "ooooo", "o   o"]) };
        assert_eq!(ScrubReport::default().updated_with(&scan).missing_everywhere, Spans::default());
        assert_eq!(damaged(scan), [("n2".into(), span(4, 4))]);
    }
}
