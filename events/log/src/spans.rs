//! Sets of indexes, kept as the spans that they cover.

use std::fmt;

use orch_model::Index;

/// A range of indexes that includes both ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub first: Index,
    pub last: Index,
}

impl Span {
    pub fn contains(self, index: Index) -> bool {
        (self.first..=self.last).contains(&index)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last {
            write!(f, "index {}", self.first)
        } else {
            write!(f, "indexes {} to {}", self.first, self.last)
        }
    }
}

/// A set of indexes. The spans are sorted, and no two overlap or are adjacent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Spans(Vec<Span>);

impl FromIterator<Span> for Spans {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<Span> = spans.into_iter().filter(|span| span.first <= span.last).collect();
        spans.sort();
        spans.dedup_by(|later, earlier| {
            let touches = later.first <= earlier.last.next();
            if touches {
                earlier.last = earlier.last.max(later.last);
            }
            touches
        });
        Self(spans)
    }
}

impl Spans {
    pub fn between(first: Index, last: Index) -> Self {
        Self::from_iter([Span { first, last }])
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Span> {
        self.0.iter().copied()
    }

    /// The span that contains `index`.
    pub fn containing(&self, index: Index) -> Option<Span> {
        self.iter().find(|span| span.contains(index))
    }

    /// The set difference.
    pub fn without(&self, other: &Self) -> Self {
        let mut remaining = Vec::new();
        for mut span in self.iter() {
            let later = other.0.partition_point(|removed| removed.last < span.first);
            for removed in other.0[later..].iter().take_while(|removed| removed.first <= span.last) {
                if removed.first > span.first {
                    remaining.push(Span { first: span.first, last: removed.first.previous() });
                }
                span.first = removed.last.next();
            }
            remaining.push(span);
        }
        remaining.into_iter().collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }
}
