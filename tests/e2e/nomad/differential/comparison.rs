//! Finds the differences between two responses that a client could notice.

use std::collections::BTreeSet;

use serde_json::Value;

pub struct Difference {
    /// The dotted path of the field, without list indexes.
    pub path: String,
    /// `None` if the key is missing.
    pub nomad: Option<Value>,
    pub orch: Option<Value>,
}

impl Difference {
    /// Whether orch omits a key that Nomad has. A client that indexes by that key would fail.
    pub fn is_missing_in_orch(&self) -> bool {
        self.orch.is_none()
    }
}

/// A missing key, a null, and an empty string, list or object all count as different from each other.
pub fn differences(nomad: &Value, orch: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare("", Some(nomad), Some(orch), &mut found);
    found
}

fn compare(path: &str, nomad: Option<&Value>, orch: Option<&Value>, found: &mut Vec<Difference>) {
    match nomad.zip(orch) {
        Some((Value::Object(theirs), Value::Object(ours))) => {
            for key in BTreeSet::from_iter(theirs.keys().chain(ours.keys())) {
                compare(&format!("{path}.{key}"), theirs.get(key), ours.get(key), found);
            }
        }
        Some((Value::Array(theirs), Value::Array(ours))) => {
            if theirs.len() != ours.len() {
                found.push(Difference { path: path.to_owned(), nomad: nomad.cloned(), orch: orch.cloned() });
            }
            for (nomad, orch) in theirs.iter().zip(ours) {
                compare(path, Some(nomad), Some(orch), found);
            }
        }
        Some((Value::String(theirs), Value::String(ours)))
            if instance(theirs).is_some_and(|suffix| instance(ours) == Some(suffix)) => {}
        Some((nomad, orch)) if nomad == orch || (varies(path, nomad) && varies(path, orch)) => {}
        _ => found.push(Difference { path: path.to_owned(), nomad: nomad.cloned(), orch: orch.cloned() }),
    }
}

/// Returns the part of a service instance's id that follows the alloc id.
fn instance(id: &str) -> Option<&str> {
    id.strip_prefix("_nomad-task-")?.get(36..)
}

/// Whether the value is an id, an index, a time or a dynamic port. Those differ in every run, so only their presence is
/// compared.
fn varies(path: &str, value: &Value) -> bool {
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| path.ends_with(ending));
    match value {
        _ if *value == 0 || value == "0001-01-01T00:00:00Z" => false,
        Value::Number(_) => ends_with(&[
            "Index",
            ".Time",
            "SubmitTime",
            "TaggedTime",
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
    let one = "11111111-1111-4111-8111-111111111111";
    let other = "22222222-2222-4222-8222-222222222222";
    let nomad = serde_json::json!({"ID": one, "EvalID": one, "Index": 7, "Meta": {}, "Groups": [{"Count": 1}]});
    let orch = serde_json::json!({"ID": other, "EvalID": "", "Index": 9, "More": 1, "Groups": [{"Count": 2}]});
    let paths: Vec<_> = differences(&nomad, &orch).into_iter().map(|difference| difference.path).collect();
    assert_eq!(paths, [".EvalID", ".Groups.Count", ".Meta", ".More"]);
}

#[test]
fn a_missing_key_a_null_and_an_empty_value_all_differ() {
    let forms = ["{}", r#"{"A": null}"#, r#"{"A": []}"#, r#"{"A": {}}"#, r#"{"A": ""}"#, r#"{"A": 0}"#];
    for one in forms {
        for other in forms {
            let [nomad, orch] = [one, other].map(|text| serde_json::from_str(text).unwrap());
            assert_eq!(differences(&nomad, &orch).is_empty(), one == other, "{one} and {other}");
        }
    }
}
