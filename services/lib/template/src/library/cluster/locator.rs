//! The argument that says what to read: `NAME?OPTIONS@PLACE~NEAR|FILTER`, of which each function takes some parts.

use crate::context::Context;
use crate::error::Result;

#[derive(Default)]
pub struct Locator<'a> {
    pub name: &'a str,
    /// From the option `ns`.
    pub namespace: Option<&'a str>,
    /// A datacenter for Consul's functions, and a region or a namespace for Nomad's.
    pub place: Option<&'a str>,
    pub near: Option<&'a str>,
    pub filter: Option<&'a str>,
}

impl<'a> Locator<'a> {
    /// `marks` has the signs that begin a part for this function. Any other sign belongs to the name.
    pub fn parse(mut text: &'a str, marks: &str) -> Result<Self> {
        let mut part = |mark: char| match text.split_once(mark).filter(|_| marks.contains(mark)) {
            Some((before, part)) => {
                text = before;
                Some(part).filter(|part| !part.is_empty())
            }
            None => None,
        };
        let (filter, near, place, options) = (part('|'), part('~'), part('@'), part('?'));
        let mut locator = Self { name: text, namespace: None, place, near, filter };
        for option in options.into_iter().flat_map(|options| options.split('&')) {
            match option.split_once('=') {
                Some(("ns", namespace)) => locator.namespace = Some(namespace),
                Some(("partition", "default")) => {}
                Some(("partition" | "peer" | "sameness-group", _)) => {
                    return Err("orch has no partitions, peers or sameness groups".into());
                }
                _ => return Err("after ? can only come ns=NAMESPACE".into()),
            }
        }
        Ok(locator)
    }

    /// A name with other letters than these finds nothing. That is refused at submit, where it can only be a mistake.
    pub fn check_name(&self, context: &Context, signs: &str) -> Result<()> {
        let is_valid = self.name.chars().all(|letter| letter.is_ascii_alphanumeric() || signs.contains(letter));
        if is_valid || !context.is_checking() {
            Ok(())
        } else {
            Err(format!("a name can hold only letters, digits and {signs}").into())
        }
    }
}

/// Fails unless `given` is absent, or is the value of the task's variable `own`.
pub fn require_own(context: &Context, given: Option<&str>, own: &str, what: &str) -> Result<()> {
    if given.is_none() || given == context.env(own)? {
        Ok(())
    } else {
        Err(format!("only the task's own {what} can be read").into())
    }
}
