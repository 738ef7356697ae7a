//! Sends each request to both Nomad and orch, and checks that the manual lists every difference between the responses.

use std::collections::{BTreeMap, BTreeSet};

use orch_harness::until;
use orch_tests::cluster::{Api, Reply, text};
use serde_json::Value;

use super::comparison::differences;

const MANUAL: &str = include_str!("../../../../docs/start/from-nomad.md");

/// Nomad or orch, with the ids that it has given to objects. A request refers to an id by a placeholder such as
/// `$alloc`.
struct Side {
    api: Api,
    anonymous: Api,
    ids: BTreeMap<&'static str, String>,
}

impl Side {
    fn fill_placeholders(&self, text: &str) -> String {
        self.ids.iter().fold(text.to_owned(), |text, (name, id)| text.replace(name, id))
    }

    fn call(&self, method: &str, path: &str, body: &Value) -> Reply {
        let body = if body.is_null() { String::new() } else { self.fill_placeholders(&body.to_string()) };
        until("an answer", || {
            Some(self.api.call(method, &self.fill_placeholders(path), &body)).filter(|reply| reply.status != 503)
        })
    }
}

/// A client that sends each request to Nomad and to orch.
pub struct Both {
    /// Nomad first, then orch.
    sides: [Side; 2],
    /// The differences that the manual does not list.
    unlisted: BTreeSet<String>,
}

impl Both {
    pub fn new(nomad: Api, orch: Api) -> Self {
        let sides = [nomad, orch].map(|api| Side { anonymous: api.clone(), api, ids: BTreeMap::new() });
        Self { sides, unlisted: BTreeSet::new() }
    }

    pub fn assert_no_unlisted_differences(self) {
        assert!(self.unlisted.is_empty(), "fix the differences above, or list them in docs/start/from-nomad.md");
    }

    pub fn apis(&self) -> [&Api; 2] {
        self.sides.each_ref().map(|side| &side.api)
    }

    /// Sends these tokens with every later request.
    pub fn act_as(&mut self, secrets: [&str; 2]) {
        for (side, secret) in self.sides.iter_mut().zip(secrets) {
            side.api = side.anonymous.with_header("X-Nomad-Token", secret);
        }
    }

    pub fn statuses(&self, method: &str, path: &str, body: &Value) -> [u16; 2] {
        self.sides.each_ref().map(|side| side.call(method, path, body).status)
    }

    /// Asserts that both succeed, compares their responses, and returns Nomad's.
    #[track_caller]
    pub fn request(&mut self, method: &str, path: &str, body: Value) -> Value {
        self.request_part(method, path, body, "")
    }

    /// Like [`Self::request`], but compares and returns only the `part` of the responses that this JSON pointer
    /// selects.
    #[track_caller]
    pub fn request_part(&mut self, method: &str, path: &str, body: Value, part: &str) -> Value {
        let [nomad, orch] = self.sides.each_ref().map(|side| side.call(method, path, &body));
        assert!(nomad.status < 300 && orch.status == nomad.status, "{method} {path}: {nomad:?}\n{orch:?}");
        for header in ["x-nomad-index", "x-nomad-nexttoken"].into_iter().filter(|_| method == "GET") {
            assert!(orch.headers.contains_key(header) || !nomad.headers.contains_key(header), "{path}: {header}");
        }
        let read = |reply: Reply| match reply.body.as_str() {
            "" => Value::Null,
            body => serde_json::from_str(body).unwrap_or_else(|_| body.into()),
        };
        let [nomad, orch] = [nomad, orch].map(|reply| read(reply).pointer(part).cloned().unwrap_or_default());
        for difference in differences(&nomad, &orch) {
            let field =
                &(part.split('/').filter(|segment| segment.parse::<usize>().is_err()).collect::<Vec<_>>().join(".")
                    + &difference.path);
            // A different value or an extra key is allowed if the manual's table "Fields" lists it. A key that orch
            // omits must also be in the table "Keys that are left out".
            let is_excused =
                self.lists_field(path, field) && (!difference.is_missing_in_orch() || self.lists_keys(path, field));
            if !is_excused && self.unlisted.insert(format!("{} {field}", route(path))) {
                let [nomad, orch] = [difference.nomad, difference.orch]
                    .map(|side| side.map_or("left out".into(), |value| value.to_string()));
                eprintln!("{method} {path}: {field} is {nomad:.200} in Nomad, and {orch:.200} here");
            }
        }
        nomad
    }

    /// Whether the manual's table of fields lists this field or a parent of it, for this route or for all routes.
    fn lists_field(&self, path: &str, field: &str) -> bool {
        self.has_row("Fields", path, field)
    }

    fn lists_keys(&self, path: &str, field: &str) -> bool {
        self.has_row("Keys that are left out", path, field)
    }

    fn has_row(&self, heading: &str, path: &str, field: &str) -> bool {
        let route = route(path);
        let names = |cell: &str| cell.split('`').skip(1).step_by(2).map(String::from).collect::<Vec<_>>();
        let table = MANUAL.split("\n### ").find(|section| section.starts_with(heading)).unwrap_or_default();
        table.lines().any(|row| match row.split('|').map(names).collect::<Vec<_>>().as_slice() {
            [_, routes, fields, ..] => {
                (routes.is_empty() || routes.contains(&route))
                    && fields.iter().any(|name| format!("{field}.").contains(&format!(".{name}.")))
            }
            _ => false,
        })
    }

    #[track_caller]
    pub fn get(&mut self, paths: &[&str]) {
        for path in paths {
            self.request("GET", path, Value::Null);
        }
    }

    #[track_caller]
    pub fn put(&mut self, path: &str, body: Value) -> Value {
        self.request("PUT", path, body)
    }

    /// Asserts that orch refuses the request. If Nomad's status differs, the manual must have a row for `case`.
    pub fn assert_refused(&mut self, case: &str, method: &str, path: &str, body: Value) {
        let [nomad, orch] = self.sides.each_ref().map(|side| side.call(method, path, &body));
        assert!(orch.status >= 400, "{case}: {nomad:?}\n{orch:?}");
        let row = format!("| {case} | {} | {} |", nomad.status, orch.status);
        if nomad.status != orch.status && !MANUAL.contains(&row) {
            eprintln!("{row}");
            self.unlisted.insert(row);
        }
    }

    /// Waits until each side's response at `path` has the value `wanted` at the JSON pointer `part`.
    #[track_caller]
    pub fn wait(&self, path: &str, part: &str, wanted: impl Into<Value>) {
        let wanted = wanted.into();
        for side in &self.sides {
            side.api.wait_for(&side.fill_placeholders(path), |response| response.pointer(part) == Some(&wanted));
        }
    }

    /// Binds the placeholder `name` to the id of the row in the list at `path` whose `field` has this value.
    #[track_caller]
    pub fn bind_id(&mut self, name: &'static str, path: &str, field: &str, value: impl Into<Value>) {
        let value = value.into();
        for side in &mut self.sides {
            let row = until(name, || side.api.list(path).into_iter().find(|row| row[field] == value));
            side.ids.insert(name, text(row.get("ID").unwrap_or(&row["AccessorID"])).to_owned());
        }
    }
}

/// Returns the path as the manual writes it, with `ID` and `TAG` as placeholders.
fn route(path: &str) -> String {
    let parts: Vec<_> = path.split('?').next().unwrap().split('/').collect();
    let is_id = |at: usize| {
        parts[at].starts_with('$')
            || (at == 1 && ["job", "service", "var"].contains(&parts[0]))
            || parts[..at] == ["acl", "policy"]
    };
    (0..parts.len())
        .map(|at| {
            if is_id(at) {
                "ID"
            } else if parts.get(at + 1) == Some(&"tag") {
                "TAG"
            } else {
                parts[at]
            }
        })
        .collect::<Vec<_>>()
        .join("/")
}
