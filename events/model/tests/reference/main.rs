//! Generates `docs/reference/events.md` from the JSON Schema of [`Event`], and checks that the page is current.

mod page;
mod schema;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use orch_model::{Event, Subject};
use serde_json::Value;

use self::schema::Schema;

const PAGE: &str = "docs/reference/events.md";

/// An event from the golden files.
struct Example {
    subject: Subject,
    event: Event,
    /// The event's fields as the file has them, including any that [`Event`] would ignore.
    data: Value,
}

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn golden_examples() -> Vec<Example> {
    let mut paths: Vec<PathBuf> = fs::read_dir(repository().join("events/testdata/golden"))
        .expect("the golden directory exists")
        .map(|entry| entry.expect("the golden directory can be listed").path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "jsonl"))
        .collect();
    paths.sort();

    let mut examples = Vec::new();
    for path in paths {
        for line in fs::read_to_string(path).expect("a golden file is text").lines() {
            let (subject, event): (Subject, Event) = serde_json::from_str(line).expect("a golden line is an event");
            let json: Value = serde_json::from_str(line).expect("a golden line is JSON");
            examples.push(Example { subject, data: json[1][event.kind()].clone(), event });
        }
    }
    examples
}

#[test]
fn the_page_is_current() {
    let path = repository().join(PAGE);
    let generated = page::render(&Schema::of_events(), &golden_examples());
    if std::env::var_os("ORCH_UPDATE_DOCS").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(
        fs::read_to_string(&path).is_ok_and(|stored| stored == generated),
        "{PAGE} is stale; regenerate it with `ORCH_UPDATE_DOCS=1 cargo test -p orch-model --test reference`"
    );
}

#[test]
fn the_page_lists_every_field_of_the_golden_examples() {
    let schema = Schema::of_events();
    let examples = golden_examples();
    let page = page::render(&schema, &examples);
    let mut sections = BTreeMap::new();
    for section in page.split("\n### ").skip(1) {
        let (heading, text) = section.split_once('\n').unwrap();
        assert!(sections.insert(heading, text).is_none(), "two sections are called {heading}");
    }

    let checker = FieldChecker { schema: &schema, sections };
    for Example { event, data, .. } in &examples {
        checker.check(data, schema.event(event.kind()).data, event.kind());
    }
}

struct FieldChecker<'a> {
    schema: &'a Schema,
    /// The text under each heading of the page.
    sections: BTreeMap<&'a str, &'a str>,
}

impl FieldChecker<'_> {
    /// Asserts that the page lists every key in `value`, at any depth. `node` is the schema of `value`, and `heading`
    /// names the section that describes it.
    fn check(&self, value: &Value, node: &Value, heading: &str) {
        let node = schema::without_null(node);
        if let Some(name) = schema::referenced_name(node) {
            // A type that only one event uses is described in that event's section.
            let title = page::title_of(name);
            let heading = if self.sections.contains_key(title) { title } else { heading };
            return self.check(value, self.schema.definition(name), heading);
        }
        match value {
            Value::Array(items) => {
                for (position, item) in items.iter().enumerate() {
                    self.check(item, node["prefixItems"].get(position).unwrap_or(&node["items"]), heading);
                }
            }
            Value::Object(object) => {
                for (key, value) in object {
                    let value_node = schema::map_values(node).unwrap_or_else(|| self.listed_field(node, key, heading));
                    self.check(value, value_node, heading);
                }
            }
            _ => {}
        }
    }

    /// The schema of the field or enum variant `key`, which must have a row under `heading`.
    fn listed_field<'a>(&self, node: &'a Value, key: &str, heading: &str) -> &'a Value {
        let mut rows = self.sections[heading].lines().filter_map(|line| line.strip_prefix("| `")?.split_once('`'));
        assert!(rows.any(|(name, _)| name.rsplit('.').next() == Some(key)), "{heading} does not list `{key}`");

        let variants = node["oneOf"].as_array().into_iter().flatten();
        let found = variants.chain([node]).find_map(|candidate| candidate["properties"].get(key));
        found.unwrap_or_else(|| panic!("the schema of {heading} has no `{key}`"))
    }
}
