//! Paging through a list. A token names the first row of the next page, so it stays good while rows come and go.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Instant;

use orch_events::{Index, JobKey, Name, NodeId};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::Params;
use crate::error::Result;
use crate::filter::{Filter, FilterError};
use crate::limits;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

/// What a list is sorted by. A token is ASCII, since it travels in a header.
pub trait Position: Ord + Sized {
    fn token(&self) -> String;

    fn from_token(token: &str) -> Option<Self>;
}

impl Position for JobKey {
    fn token(&self) -> String {
        utf8_percent_encode(&format!("{}.{}", self.namespace(), self.id()), ESCAPED).to_string()
    }

    fn from_token(token: &str) -> Option<Self> {
        let token = percent_decode_str(token).decode_utf8().ok()?;
        token.split_once('.').and_then(|(namespace, id)| Self::new(namespace, id))
    }
}

impl Position for NodeId {
    fn token(&self) -> String {
        self.to_string()
    }

    fn from_token(token: &str) -> Option<Self> {
        token.parse().ok()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Named(pub Name);

impl Named {
    /// As Nomad spells the position of what is in a namespace.
    pub fn within(namespace: &str, name: &str) -> Self {
        Self([namespace, ".", name].concat().into())
    }
}

impl Position for Named {
    fn token(&self) -> String {
        utf8_percent_encode(&self.0, ESCAPED).to_string()
    }

    fn from_token(token: &str) -> Option<Self> {
        Some(Self(percent_decode_str(token).decode_utf8().ok()?.into()))
    }
}

/// Sorts by the index of creation, and then by id.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Born<I>(pub Index, pub I);

impl<I: Ord + Display + FromStr> Position for Born<I> {
    fn token(&self) -> String {
        format!("{}.{}", self.0, self.1)
    }

    fn from_token(token: &str) -> Option<Self> {
        let (index, id) = token.split_once('.')?;
        Some(Self(Index(index.parse().ok()?), id.parse().ok()?))
    }
}

pub struct Paging<P> {
    from: Option<P>,
    size: usize,
    reverse: bool,
    filter: Option<Filter>,
}

/// The rows of one page, not sorted or filtered yet: that can wait until the view's lock is let go.
pub struct Page<P, T> {
    rows: Vec<(P, T)>,
    next: Option<String>,
    reverse: bool,
    /// With one, `rows` are all that could be on a page of this size.
    filter: Option<(Filter, usize)>,
}

impl<P: Position> Paging<P> {
    pub fn new(params: &Params) -> Result<Self> {
        Ok(Self {
            from: params.read("next_token", "an X-Nomad-NextToken of this list", P::from_token)?,
            size: params.number("per_page")?.filter(|&size| size > 0).unwrap_or(usize::MAX),
            reverse: params.flag("reverse")?,
            filter: params.filter()?,
        })
    }

    /// Picks the page out of `candidates`, which may be in any order, and calls `take` for those that it may need.
    pub fn cut<C, T>(&self, candidates: impl Iterator<Item = (P, C)>, take: impl Fn(C) -> T) -> Page<P, T> {
        let order = |a: &P, b: &P| if self.reverse { b.cmp(a) } else { a.cmp(b) };
        let reached = |position: &P| self.from.as_ref().is_none_or(|from| order(from, position).is_le());
        let mut rows: Vec<_> = candidates.filter(|(position, _)| reached(position)).collect();
        let size = if self.filter.is_some() { usize::MAX } else { self.size };
        let next = (rows.len() > size).then(|| rows.select_nth_unstable_by(size, |a, b| order(&a.0, &b.0)).1.0.token());
        rows.truncate(size);
        let rows = rows.into_iter().map(|(position, candidate)| (position, take(candidate))).collect();
        Page { rows, next, reverse: self.reverse, filter: self.filter.clone().map(|filter| (filter, self.size)) }
    }
}

/// Says whether a filter lets a row pass.
pub type Judge<T> = fn(&Filter, &T) -> Result<bool, FilterError>;

impl<P: Position, T> Page<P, T> {
    pub fn is_filtered(&self) -> bool {
        self.filter.is_some()
    }

    /// The rows in order, and the token of the next page. With a filter this can take a while.
    pub fn finish(mut self, judge: Judge<T>) -> Result<(Vec<T>, Option<String>), FilterError> {
        self.rows.sort_unstable_by(|a, b| if self.reverse { b.0.cmp(&a.0) } else { a.0.cmp(&b.0) });
        let Some((filter, size)) = self.filter else {
            return Ok((self.rows.into_iter().map(|(_, row)| row).collect(), self.next));
        };
        let (mut passed, began) = (Vec::new(), Instant::now());
        for (position, row) in self.rows {
            match judge(&filter, &row)? {
                _ if began.elapsed() > limits::FILTER_TIME => return Err(FilterError::TooSlow),
                true if passed.len() == size => return Ok((passed, Some(position.token()))),
                true => passed.push(row),
                false => {}
            }
        }
        Ok((passed, None))
    }
}
