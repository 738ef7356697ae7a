//! Describes, for an operator, how a stored projection differs from a fresh fold of the same records.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

// These limits bound the size of a `Comparison`, so that it fits in one message.
const MAX_ROWS: usize = 25;
const MAX_FIELDS: usize = 8;
const MAX_CHARS: usize = 400;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Comparison {
    /// How many rows were compared.
    pub rows: u64,
    /// How many of those rows differ.
    pub differing: u64,
    /// The first of the rows that differ.
    pub differences: Vec<RowDifference>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct RowDifference {
    pub table: String,
    pub key: String,
    pub fields: Vec<FieldDifference>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct FieldDifference {
    /// The path to the field, with dots between its parts. It is empty for the whole row.
    pub path: String,
    /// The stored value as truncated JSON, or `None` if it is absent. `fresh` is the same for the fresh fold.
    pub stored: Option<String>,
    pub fresh: Option<String>,
}

impl Comparison {
    /// Compares the two versions of one row.
    pub(crate) fn add<V: Serialize + PartialEq>(
        &mut self,
        table: &str,
        key: &impl Serialize,
        stored: Option<&V>,
        fresh: Option<&V>,
    ) {
        self.rows += 1;
        self.differing += u64::from(stored != fresh);
        if stored != fresh && self.differences.len() < MAX_ROWS {
            let mut fields = Vec::new();
            diff_values("", stored.map(to_json).as_ref(), fresh.map(to_json).as_ref(), &mut fields);
            let key = match to_json(key) {
                Value::String(text) => text,
                other => other.to_string(),
            };
            self.differences.push(RowDifference { table: table.to_owned(), key: truncated(&key), fields });
        }
    }
}

fn to_json(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_else(|error| format!("it cannot be shown: {error}").into())
}

/// Walks two JSON values together, and adds the innermost fields that differ to `found`.
fn diff_values(path: &str, stored: Option<&Value>, fresh: Option<&Value>, found: &mut Vec<FieldDifference>) {
    let child_path = |step: &dyn std::fmt::Display| format!("{path}{}{step}", if path.is_empty() { "" } else { "." });
    match (stored, fresh) {
        _ if stored == fresh || found.len() >= MAX_FIELDS => {}
        (Some(Value::Object(stored)), Some(Value::Object(fresh))) => {
            for name in stored.keys().chain(fresh.keys()).collect::<BTreeSet<_>>() {
                diff_values(&child_path(name), stored.get(name), fresh.get(name), found);
            }
        }
        (Some(Value::Array(stored)), Some(Value::Array(fresh))) => {
            for position in 0..stored.len().max(fresh.len()) {
                diff_values(&child_path(&position), stored.get(position), fresh.get(position), found);
            }
        }
        _ => {
            let show = |value: Option<&Value>| value.map(|value| truncated(&value.to_string()));
            found.push(FieldDifference { path: truncated(path), stored: show(stored), fresh: show(fresh) });
        }
    }
}

fn truncated(text: &str) -> String {
    text.char_indices().nth(MAX_CHARS).map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::table::{AnyTable, Table};

    #[test]
    fn rows_that_are_changed_missing_or_extra_are_all_found() {
        let table = |rows: &[(u8, Value)]| {
            let mut table = Table::default();
            for (key, row) in rows {
                table.insert(*key, row.clone());
            }
            table
        };
        let stored = table(&[(1, json!(0)), (2, json!({"a": [1, 2], "b": 1})), (3, json!("extra"))]);
        let fresh = table(&[(1, json!(0)), (2, json!({"a": [1, 3], "b": 1})), (4, json!("missing"))]);
        let mut found = Comparison::default();
        stored.compare("t", &fresh, &mut found);

        assert_eq!((found.rows, found.differing), (4, 3));
        let fields = found.differences.iter().flat_map(|row| row.fields.iter().map(|field| (&*row.key, field)));
        let fields: Vec<_> =
            fields.map(|(key, field)| (key, &*field.path, field.stored.as_deref(), field.fresh.as_deref())).collect();
        let extra = ("3", "", Some(r#""extra""#), None);
        let missing = ("4", "", None, Some(r#""missing""#));
        assert_eq!(fields, [("2", "a.1", Some("2"), Some("3")), extra, missing]);
    }
}
