//! Where two foldings of the same records part ways, told for people.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// These bound a [`Comparison`], so that it fits in one message.
const MAX_ROWS: usize = 25;
const MAX_FIELDS: usize = 8;
const MAX_CHARS: usize = 400;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Comparison {
    pub rows: u64,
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
    /// Empty for the whole row.
    pub path: String,
    /// As JSON, cut short. `None` where it is absent.
    pub stored: Option<String>,
    pub fresh: Option<String>,
}

impl Comparison {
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
            descend("", stored.map(json).as_ref(), fresh.map(json).as_ref(), &mut fields);
            let key = match json(key) {
                Value::String(text) => text,
                other => other.to_string(),
            };
            self.differences.push(RowDifference { table: table.to_owned(), key: clipped(&key), fields });
        }
    }
}

fn json(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_else(|error| format!("it cannot be shown: {error}").into())
}

fn descend(path: &str, stored: Option<&Value>, fresh: Option<&Value>, found: &mut Vec<FieldDifference>) {
    let below = |step: &dyn std::fmt::Display| format!("{path}{}{step}", if path.is_empty() { "" } else { "." });
    match (stored, fresh) {
        _ if stored == fresh || found.len() >= MAX_FIELDS => {}
        (Some(Value::Object(stored)), Some(Value::Object(fresh))) => {
            for name in stored.keys().chain(fresh.keys()).collect::<BTreeSet<_>>() {
                descend(&below(name), stored.get(name), fresh.get(name), found);
            }
        }
        (Some(Value::Array(stored)), Some(Value::Array(fresh))) => {
            for at in 0..stored.len().max(fresh.len()) {
                descend(&below(&at), stored.get(at), fresh.get(at), found);
            }
        }
        _ => {
            let show = |value: Option<&Value>| value.map(|value| clipped(&value.to_string()));
            found.push(FieldDifference { path: clipped(path), stored: show(stored), fresh: show(fresh) });
        }
    }
}

fn clipped(text: &str) -> String {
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
            rows.iter().for_each(|(key, row)| table.insert(*key, row.clone()));
            table
        };
        let stored = table(&[(1, json!(0)), (2, json!({"a": [1, 2], "b": 1})), (3, json!("extra"))]);
        let fresh = table(&[(1, json!(0)), (2, json!({"a": [1, 3], "b": 1})), (4, json!("missing"))]);
        let mut found = Comparison::default();
        stored.compare("t", &fresh, &mut found);

        assert_eq!((found.rows, found.differing), (4, 3));
        let each = found.differences.iter().flat_map(|row| row.fields.iter().map(|field| (&*row.key, field)));
        let each: Vec<_> = each.map(|(key, it)| (key, &*it.path, it.stored.as_deref(), it.fresh.as_deref())).collect();
        let (extra, missing) = (("3", "", Some(r#""extra""#), None), ("4", "", None, Some(r#""missing""#)));
        assert_eq!(each, [("2", "a.1", Some("2"), Some("3")), extra, missing]);
    }
}
