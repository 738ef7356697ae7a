//! Pagination. A token names the first row of the next page, so it stays valid while rows are added and removed.

use std::cmp::Ordering;
use std::fmt::Display;
use std::str::FromStr;

use orch_model::{Index, JobKey, Name, NodeId};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::Params;
use crate::error::Result;
use crate::filter::{Bounds, Filter, FilterError, ParsedFilter};
use crate::limits;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

/// The sort key of a list's rows. `token` encodes it as a page token, which must be ASCII because it is sent in a
/// header.
pub trait Position: Ord + Clone {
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

/// A position that sorts by name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByName(pub Name);

impl ByName {
    /// Returns the position of a namespaced object, in Nomad's format.
    pub fn within(namespace: &str, name: &str) -> Self {
        Self([namespace, ".", name].concat().into())
    }
}

impl Position for ByName {
    fn token(&self) -> String {
        utf8_percent_encode(&self.0, ESCAPED).to_string()
    }

    fn from_token(token: &str) -> Option<Self> {
        Some(Self(percent_decode_str(token).decode_utf8().ok()?.into()))
    }
}

/// A position that sorts by creation index, and then by id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByCreation<I>(pub Index, pub I);

impl<I: Ord + Clone + Display + FromStr> Position for ByCreation<I> {
    fn token(&self) -> String {
        format!("{}.{}", self.0, self.1)
    }

    fn from_token(token: &str) -> Option<Self> {
        let (index, id) = token.split_once('.')?;
        Some(Self(Index(index.parse().ok()?), id.parse().ok()?))
    }
}

/// The parameters of a request for a list: where the page starts, its size, its order and its filter.
#[derive(Clone)]
pub struct Paging<P> {
    from: Option<P>,
    size: usize,
    reverse: bool,
    filter: Option<ParsedFilter>,
}

/// The rows of one page. They are not yet sorted or filtered, because that can wait until the view's lock is released.
pub struct Page<P, T> {
    paging: Paging<P>,
    /// Without a filter, at most one page of rows. With one, every row from the page's start on, because it is not yet
    /// known which of them pass.
    rows: Vec<(P, T)>,
    /// The position of the first row after this page.
    next: Option<P>,
    /// The filter's results so far, one for each row from the first, in sorted order. They let filtering resume where
    /// it stopped.
    filter_results: Vec<bool>,
}

/// The outcome of [`Page::finish`].
pub(super) enum Progress<P, T> {
    /// `next` is the token of the next page.
    Done { rows: Vec<T>, next: Option<String> },
    /// The filter exceeded its limits before it had finished.
    Unfinished(Page<P, T>),
}

impl<P: Position> Paging<P> {
    pub fn new(params: &Params) -> Result<Self> {
        Ok(Self {
            from: params.parse("next_token", "an X-Nomad-NextToken of this list", P::from_token)?,
            size: params.number("per_page")?.filter(|&size| size > 0).unwrap_or(usize::MAX),
            reverse: params.flag("reverse")?,
            filter: params.filter()?,
        })
    }

    /// Selects the page from a complete list. `to_row` is called only for the candidates that may be on the page.
    pub fn select_page<C, T>(&self, candidates: impl Iterator<Item = (P, C)>, to_row: impl Fn(C) -> T) -> Page<P, T> {
        let mut page = self.empty_page();
        page.add(candidates, to_row);
        page
    }

    pub(super) fn empty_page<T>(&self) -> Page<P, T> {
        Page { paging: self.clone(), rows: Vec::new(), next: None, filter_results: Vec::new() }
    }

    fn order(&self, a: &P, b: &P) -> Ordering {
        if self.reverse { b.cmp(a) } else { a.cmp(b) }
    }

    /// Drops the rows that cannot be on the page, and returns the position of the first of them.
    fn trim<T>(&self, rows: &mut Vec<(P, T)>) -> Option<P> {
        if self.filter.is_some() || rows.len() <= self.size {
            return None;
        }
        rows.select_nth_unstable_by(self.size, |a, b| self.order(&a.0, &b.0));
        rows.drain(self.size..).next().map(|(position, _)| position)
    }
}

/// A function that applies a filter to a row.
pub type ApplyFilter<T> = fn(&Filter, &T) -> Result<bool, FilterError>;

impl<P: Position, T> Page<P, T> {
    /// Adds the candidates that may be on the page. They can come in any order, and over any number of calls.
    pub(super) fn add<C>(&mut self, candidates: impl Iterator<Item = (P, C)>, to_row: impl Fn(C) -> T) {
        let Self { paging, rows, next, .. } = self;
        let is_in_range = |(position, _): &(P, C)| {
            paging.from.as_ref().is_none_or(|from| paging.order(from, position).is_le())
                && next.as_ref().is_none_or(|next| paging.order(position, next).is_lt())
        };
        let mut in_range: Vec<_> = candidates.filter(is_in_range).collect();
        let first_dropped = paging.trim(&mut in_range);
        rows.extend(in_range.into_iter().map(|(position, candidate)| (position, to_row(candidate))));
        let excluded = [next.take(), first_dropped, paging.trim(rows)];
        *next = excluded.into_iter().flatten().min_by(|a, b| paging.order(a, b));
    }

    /// Whether sorting and filtering would take too long for an async worker thread.
    pub fn is_expensive(&self) -> bool {
        self.paging.filter.is_some() || self.rows.len() > limits::ROWS_PER_BATCH
    }

    /// Sorts and filters the rows, or resumes doing so.
    pub(super) fn finish(
        mut self,
        apply_filter: ApplyFilter<T>,
        bounds: Bounds,
    ) -> Result<Progress<P, T>, FilterError> {
        match self.sort_and_filter(apply_filter, bounds) {
            Err(FilterError::TooSlow) => return Ok(Progress::Unfinished(self)),
            result => result?,
        }
        let rows = self.rows.into_iter().map(|(_, row)| row).collect();
        let next = self.next.as_ref().map(P::token);
        Ok(Progress::Done { rows, next })
    }

    fn sort_and_filter(&mut self, apply_filter: ApplyFilter<T>, bounds: Bounds) -> Result<(), FilterError> {
        let Self { paging, rows, next, filter_results } = self;
        if filter_results.is_empty() {
            rows.sort_unstable_by(|a, b| paging.order(&a.0, &b.0));
        }
        let Some(filter) = &paging.filter else { return Ok(()) };
        let filter = filter.compile_within(bounds)?;
        let mut passed = filter_results.iter().filter(|&&passes| passes).count();
        for (position, row) in &rows[filter_results.len()..] {
            let passes = apply_filter(&filter, row)?;
            if passes && passed == paging.size {
                *next = Some(position.clone());
                break;
            }
            passed += usize::from(passes);
            filter_results.push(passes);
        }
        let mut filter_results = filter_results.iter();
        rows.retain(|_| filter_results.next() == Some(&true));
        Ok(())
    }
}
