//! Scans blocks and attributes. As in HCL 1, line ends and commas between them are optional, and names may be quoted or
//! dotted.

use std::collections::BTreeMap;

use super::scanner::{Scanner, is_key_char, unclosed};
use super::{Content, Item};
use crate::file::limits::{MAX_DEPTH, MAX_DIAGNOSTICS, too_deep};
use crate::file::source::{SourceError, quoted};

impl Scanner<'_> {
    /// Reads items up to a closing brace or the end of the file.
    pub(super) fn body(&mut self) -> Result<Vec<Item>, SourceError> {
        let mut items: Vec<Item> = Vec::new();
        let mut attributes = BTreeMap::new();
        self.skip_lines()?;
        while !matches!(self.peek(), None | Some('}')) {
            let item = self.item()?;
            if self.only_counts_tokens {
                self.skip_separator()?;
                continue;
            }
            let position = match item.content {
                Content::Attribute(_) => *attributes.entry(item.name.clone()).or_insert(items.len()),
                Content::Block { .. } => items.len(),
            };
            // An attribute that is set again replaces the earlier one.
            if let Some(earlier) = items.get_mut(position) {
                if self.warnings.len() < MAX_DIAGNOSTICS {
                    let message =
                        format!("{} is set again further down, so this value is not used", quoted(&item.name));
                    self.warnings.push(SourceError::new(earlier.span, message).help("remove one of the two"));
                }
                *earlier = item;
            } else {
                items.push(item);
            }
            self.skip_separator()?;
        }
        Ok(items)
    }

    fn item(&mut self) -> Result<Item, SourceError> {
        let start = self.offset;
        let name = self.name()?.ok_or_else(|| self.expected("an attribute or a block"))?;
        let span = self.span_since(start);
        self.skip_space()?;
        if self.eat("=") {
            return Ok(Item { name, span, content: Content::Attribute(Box::new(self.expression()?)) });
        }

        let mut labels = Vec::new();
        while let Some(label) = self.name()? {
            labels.push(label);
            if labels.len() > MAX_DEPTH {
                return Err(SourceError::new(span, too_deep()));
            }
            self.skip_space()?;
        }
        let after_labels = self.offset;
        self.skip_lines()?;
        let brace = self.offset;
        if !self.eat("{") {
            self.offset = after_labels;
            let wanted = if labels.is_empty() { "`=` or `{`" } else { "`{`" };
            return Err(self.expected(&format!("{wanted} after {}", quoted(&name))));
        }
        let body = self.nested(Self::body)?;
        if !self.eat("}") {
            return Err(unclosed("{", brace));
        }
        Ok(Item { name, span, content: Content::Block { labels, body } })
    }

    fn name(&mut self) -> Result<Option<String>, SourceError> {
        self.count_token()?;
        if self.peek() == Some('"') {
            return self.plain_string().map(Some);
        }
        let word = self.word(is_key_char)?;
        Ok((!word.is_empty()).then(|| word.to_owned()))
    }
}
