//! Paging through a list. A token names the first row of the next page, so it stays good while rows come and go.

use std::fmt::Display;
use std::str::FromStr;

use orch_events::{Index, JobKey, NodeId};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::Params;
use crate::error::Result;

/// What a list is sorted by. A token is ASCII, since it travels in a header.
pub trait Position: Ord + Sized {
    fn token(&self) -> String;

    fn from_token(token: &str) -> Option<Self>;
}

impl Position for JobKey {
    fn token(&self) -> String {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');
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
}

/// The rows of one page, not sorted yet: that can wait until the view's lock is let go.
pub struct Page<P, T> {
    rows: Vec<(P, T)>,
    next: Option<String>,
    reverse: bool,
}

impl<P: Position> Paging<P> {
    pub fn new(params: &Params) -> Result<Self> {
        Ok(Self {
            from: params.read("next_token", "an X-Nomad-NextToken of this list", P::from_token)?,
            size: params.number("per_page")?.filter(|&size| size > 0).unwrap_or(usize::MAX),
            reverse: params.flag("reverse")?,
        })
    }

    /// Picks the page out of `candidates`, which may be in any order, and calls `take` for its rows only.
    pub fn cut<C, T>(&self, candidates: impl Iterator<Item = (P, C)>, take: impl Fn(C) -> T) -> Page<P, T> {
        let order = |a: &P, b: &P| if self.reverse { b.cmp(a) } else { a.cmp(b) };
        let reached = |position: &P| self.from.as_ref().is_none_or(|from| order(from, position).is_le());
        let mut rows: Vec<_> = candidates.filter(|(position, _)| reached(position)).collect();
        let next = (rows.len() > self.size)
            .then(|| rows.select_nth_unstable_by(self.size, |a, b| order(&a.0, &b.0)).1.0.token());
        rows.truncate(self.size);
        let rows = rows.into_iter().map(|(position, candidate)| (position, take(candidate))).collect();
        Page { rows, next, reverse: self.reverse }
    }
}

impl<P: Ord, T> Page<P, T> {
    /// The rows in order, and the token of the next page.
    pub fn finish(mut self) -> (Vec<T>, Option<String>) {
        self.rows.sort_unstable_by(|a, b| if self.reverse { b.0.cmp(&a.0) } else { a.0.cmp(&b.0) });
        (self.rows.into_iter().map(|(_, row)| row).collect(), self.next)
    }
}
