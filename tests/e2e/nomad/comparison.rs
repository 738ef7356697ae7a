//! Finds where two answers differ in a way that a client could tell.

use std::collections::BTreeSet;

use serde_json::Value;

pub struct Difference {
    /// The fields that lead to it, with dots between them and no positions in lists.
    pub path: String,
    pub nomad: Value,
    pub orch: Value,
}

pub fn differences(nomad: &Value, orch: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare("", nomad, orch, &mut found);
    found
}

fn compare(path: &str, nomad: &Value, orch: &Value, found: &mut Vec<Difference>) {
    match (nomad, orch) {
        _ if is_blank(nomad) && is_blank(orch) => {}
        (Value::Object(theirs), Value::Object(ours)) => {
            for key in BTreeSet::from_iter(theirs.keys().chain(ours.keys())) {
                compare(&format!("{path}.{key}"), &nomad[key], &orch[key], found);
            }
        }
        (Value::Array(theirs), Value::Array(ours)) if theirs.len() == ours.len() => {
            theirs.iter().zip(ours).for_each(|(nomad, orch)| compare(path, nomad, orch, found));
        }
        (Value::String(theirs), Value::String(ours))
            if instance(theirs).is_some_and(|it| instance(ours) == Some(it)) => {}
        _ if nomad == orch || (varies(path, nomad) && varies(path, orch)) => {}
        _ => found.push(Difference { path: path.to_owned(), nomad: nomad.clone(), orch: orch.clone() }),
    }
}

/// The id of a service's instance, after its alloc's.
fn instance(id: &str) -> Option<&str> {
    id.strip_prefix("_nomad-task-")?.get(36..)
}

/// What Go's clients read as they read a missing field.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty() || text == "0001-01-01T00:00:00Z",
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
    }
}

/// Whether it is an id, an index, a time or a dynamic port, which no two runs share. It still has to be there.
fn varies(path: &str, value: &Value) -> bool {
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| path.ends_with(ending));
    match value {
        _ if is_blank(value) => false,
        Value::Number(_) => ends_with(&[
            "Index",
            ".Time",
            "SubmitTime",
            "CreateTime",
            "ModifyTime",
            "UpdatedAt",
            "Ports.Value",
            ".Port",
        ]),
        Value::String(text) => {
            let is_id = text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
            let is_child = text.contains("/dispatch-") || text.contains("/periodic-");
            is_id || is_child || chrono::DateTime::parse_from_rfc3339(text).is_ok()
        }
        _ => false,
    }
}

#[test]
fn only_what_a_client_could_tell_is_a_difference() {
    let (one, other) = ("11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222");
    let nomad = serde_json::json!({"ID": one, "EvalID": one, "Index": 7, "Meta": {}, "Groups": [{"Count": 1}]});
    let orch = serde_json::json!({"ID": other, "EvalID": "", "Index": 9, "More": 1, "Groups": [{"Count": 2}]});
    let paths: Vec<_> = differences(&nomad, &orch).into_iter().map(|it| it.path).collect();
    assert_eq!(paths, [".EvalID", ".Groups.Count", ".More"]);
}
