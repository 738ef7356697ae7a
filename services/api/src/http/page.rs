//! Paging through a list. A token names the first row of the next page, so it stays good while rows come and go.

use std::cmp::Ordering;
use std::fmt::Display;
use std::str::FromStr;

use orch_model::{Index, JobKey, Name, NodeId};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::Params;
use crate::error::Result;
use crate::filter::{Bounds, Filter, FilterError, Parsed};
use crate::limits;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

/// What a list is sorted by. A token is ASCII, since it travels in a header.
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

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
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
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Born<I>(pub Index, pub I);

impl<I: Ord + Clone + Display + FromStr> Position for Born<I> {
    fn token(&self) -> String {
        format!("{}.{}", self.0, self.1)
    }

    fn from_token(token: &str) -> Option<Self> {
        let (index, id) = token.split_once('.')?;
        Some(Self(Index(index.parse().ok()?), id.parse().ok()?))
    }
}

#[derive(Clone)]
pub struct Paging<P> {
    from: Option<P>,
    size: usize,
    reverse: bool,
    filter: Option<Parsed>,
}

/// The rows of one page, not sorted or filtered yet: that can wait until the view's lock is let go.
pub struct Page<P, T> {
    paging: Paging<P>,
    /// With a filter, all that could be on the page.
    rows: Vec<(P, T)>,
    /// The first position that was left off.
    next: Option<P>,
    /// What the filter has said of the first rows, once they are sorted.
    verdicts: Vec<bool>,
}

pub(super) enum Progress<P, T> {
    /// With the token of the next page.
    Done { rows: Vec<T>, next: Option<String> },
    /// The filter has run into its bounds.
    Unfinished(Page<P, T>),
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

    /// The page of a list that is all in `candidates`.
    pub fn cut<C, T>(&self, candidates: impl Iterator<Item = (P, C)>, take: impl Fn(C) -> T) -> Page<P, T> {
        let mut page = self.blank();
        page.add(candidates, take);
        page
    }

    pub(super) fn blank<T>(&self) -> Page<P, T> {
        Page { paging: self.clone(), rows: Vec::new(), next: None, verdicts: Vec::new() }
    }

    fn order(&self, a: &P, b: &P) -> Ordering {
        if self.reverse { b.cmp(a) } else { a.cmp(b) }
    }

    /// Drops the rows that cannot be on the page, and gives the position of the first of them.
    fn trim<T>(&self, rows: &mut Vec<(P, T)>) -> Option<P> {
        if self.filter.is_some() || rows.len() <= self.size {
            return None;
        }
        rows.select_nth_unstable_by(self.size, |a, b| self.order(&a.0, &b.0));
        rows.drain(self.size..).next().map(|(position, _)| position)
    }
}

/// Says whether a filter lets a row pass.
pub type Judge<T> = fn(&Filter, &T) -> Result<bool, FilterError>;

impl<P: Position, T> Page<P, T> {
    /// Takes those of `candidates` that it may need. They can come in any order, and in any number of calls.
    pub(super) fn add<C>(&mut self, candidates: impl Iterator<Item = (P, C)>, take: impl Fn(C) -> T) {
        let Self { paging, rows, next, .. } = self;
        let is_near = |(position, _): &(P, C)| {
            paging.from.as_ref().is_none_or(|from| paging.order(from, position).is_le())
                && next.as_ref().is_none_or(|next| paging.order(position, next).is_lt())
        };
        let mut near: Vec<_> = candidates.filter(is_near).collect();
        let passed_over = paging.trim(&mut near);
        rows.extend(near.into_iter().map(|(position, candidate)| (position, take(candidate))));
        let left_off = [next.take(), passed_over, paging.trim(rows)];
        *next = left_off.into_iter().flatten().min_by(|a, b| paging.order(a, b));
    }

    /// Whether finishing it would hold up a thread that serves requests.
    pub fn is_laborious(&self) -> bool {
        self.paging.filter.is_some() || self.rows.len() > limits::SWEPT_ROWS
    }

    /// Sorts and filters the rows, or goes on with that.
    pub(super) fn finish(mut self, judge: Judge<T>, bounds: Bounds) -> Result<Progress<P, T>, FilterError> {
        match self.sift(judge, bounds) {
            Err(FilterError::TooSlow) => return Ok(Progress::Unfinished(self)),
            sifted => sifted?,
        }
        let (rows, next) = (self.rows.into_iter().map(|(_, row)| row).collect(), self.next.as_ref().map(P::token));
        Ok(Progress::Done { rows, next })
    }

    fn sift(&mut self, judge: Judge<T>, bounds: Bounds) -> Result<(), FilterError> {
        let Self { paging, rows, next, verdicts } = self;
        if verdicts.is_empty() {
            rows.sort_unstable_by(|a, b| paging.order(&a.0, &b.0));
        }
        let Some(filter) = &paging.filter else { return Ok(()) };
        let (filter, mut passed) = (filter.within(bounds)?, verdicts.iter().filter(|&&passes| passes).count());
        for (position, row) in &rows[verdicts.len()..] {
            let passes = judge(&filter, row)?;
            if passes && passed == paging.size {
                *next = Some(position.clone());
                break;
            }
            passed += usize::from(passes);
            verdicts.push(passes);
        }
        let mut verdicts = verdicts.iter();
        rows.retain(|_| verdicts.next() == Some(&true));
        Ok(())
    }
}
