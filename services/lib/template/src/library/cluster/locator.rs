//! Parses the argument of a function such as `service` or `key`, which has the form
//! `NAME?OPTIONS@LOCATION~NEAR|FILTER`. Each function accepts only some of these parts.

use crate::context::Context;
use crate::error::Result;

#[derive(Default)]
pub struct Locator<'a> {
    pub name: &'a str,
    /// From the option `ns`.
    pub namespace: Option<&'a str>,
    /// A datacenter for Consul's functions, and a region or a namespace for Nomad's.
    pub location: Option<&'a str>,
    /// The node to sort first, or `_agent` for the task's own.
    pub near: Option<&'a str>,
    /// The health statuses to include, separated by commas.
    pub filter: Option<&'a str>,
}

impl<'a> Locator<'a> {
    /// `markers` has the characters that begin a part for this function. Any other character belongs to the name.
    pub fn parse(mut text: &'a str, markers: &str) -> Result<Self> {
        let mut part = |marker: char| match text.split_once(marker).filter(|_| markers.contains(marker)) {
            Some((before, part)) => {
                text = before;
                Some(part).filter(|part| !part.is_empty())
            }
            None => None,
        };
        let filter = part('|');
        let near = part('~');
        let location = part('@');
        let options = part('?');
        let mut locator = Self { name: text, namespace: None, location, near, filter };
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

    /// Checks that the name has only letters, digits and `punctuation`. No other name can match anything, so it is
    /// refused as a mistake when the job is submitted. Rendering accepts it, so that a job which is already stored
    /// keeps running.
    pub fn check_name(&self, context: &Context, punctuation: &str) -> Result<()> {
        let is_valid = self.name.chars().all(|ch| ch.is_ascii_alphanumeric() || punctuation.contains(ch));
        if is_valid || !context.is_checking() {
            Ok(())
        } else {
            Err(format!("a name can hold only letters, digits and {punctuation}").into())
        }
    }
}

/// Fails unless `given` is absent, or equals the task's environment variable `variable`.
pub fn require_same_as_task(context: &Context, given: Option<&str>, variable: &str, what: &str) -> Result<()> {
    if given.is_none() || given == context.env(variable)? {
        Ok(())
    } else {
        Err(format!("only the task's own {what} can be read").into())
    }
}
