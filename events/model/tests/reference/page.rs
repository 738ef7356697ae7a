//! Renders the events reference as Markdown.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use orch_model::{Event, NodeId, Subject};
use regex::Regex;
use serde_json::Value;

use crate::Example;
use crate::schema::{self, Schema, Variant};

/// The events of one subject.
struct Chapter {
    subject: &'static str,
    about: &'static str,
    /// Who writes an event whose doc comment does not say.
    usual_writer: &'static str,
}

const CHAPTERS: [Chapter; 6] = [
    Chapter { subject: "orch.intent", about: "The desired state: what users ask for.", usual_writer: "an api service" },
    Chapter { subject: "orch.plan", about: "The active scheduler's decisions.", usual_writer: "the scheduler" },
    Chapter {
        subject: "orch.assign.NODE",
        about: "The orders to one node. They are appended atomically with the plan that decided them.",
        usual_writer: "the scheduler",
    },
    Chapter { subject: "orch.report.NODE", about: "The reports of one node.", usual_writer: "a node" },
    Chapter { subject: "orch.gc", about: "What gc found, collected and compacted.", usual_writer: "gc" },
    Chapter { subject: "orch.audit", about: "The acts that change no state.", usual_writer: "an api service" },
];

/// Types from the standard library, which have no doc comment in the schema: the schema's name, ours, and the text.
const STANDARD_TYPES: [(&str, &str, &str); 2] = [
    ("Duration", "Duration", "A length of time: whole seconds, plus nanoseconds."),
    ("Range_of_uint16", "PortRange", "A range of ports, including both ends."),
];

pub fn render(schema: &Schema, examples: &[Example]) -> String {
    let mut page = Page { schema, text: String::new(), linked_types: BTreeSet::new() };
    page.text += &include_str!("intro.md").replace("@EXAMPLE@", &example_line(examples));

    let events = schema.events();
    let chapters = CHAPTERS.each_ref().map(|chapter| {
        let is_in_chapter =
            |event: &&Variant| subject_name(example_of(event.name, examples).subject) == chapter.subject;
        (chapter, events.iter().filter(is_in_chapter).collect::<Vec<_>>())
    });

    page.text += "\n## All events\n\n| Subject | Events |\n|---|---|\n";
    for (chapter, events) in &chapters {
        let links: Vec<String> = events.iter().map(|event| link(&format!("`{}`", event.name), event.name)).collect();
        page.text += &format!("| `{}` | {} |\n", chapter.subject, links.join(", "));
    }
    for (chapter, events) in &chapters {
        page.text += &format!("\n## {}\n\n{}\n", chapter.subject, chapter.about);
        for event in events {
            page.write_event(chapter, event, example_of(event.name, examples));
        }
    }
    page.write_types();
    page.text
}

/// The event's golden example of the lowest format level, which is the level that introduced the event.
fn example_of<'a>(name: &str, examples: &'a [Example]) -> &'a Example {
    let of_this_event = examples.iter().filter(|example| example.event.kind() == name);
    let oldest = of_this_event.min_by_key(|example| example.event.level());
    oldest.unwrap_or_else(|| panic!("{name} needs an example in events/testdata/golden"))
}

fn example_line(examples: &[Example]) -> String {
    let Example { subject, event, data } = example_of("NodeMarkedDown", examples);
    let kind = event.kind();
    let head = format!(r#""index":42,"type":"{kind}","time":"2026-01-02T03:04:05.678Z","actor":"scheduler:host-1""#);
    format!(r#"{{{head},"subject":"{subject}","cause":null,"summary":"{event}","data":{data}}}"#)
}

fn subject_name(subject: Subject) -> String {
    match subject.node() {
        Some(node) => subject.to_string().replace(&node.to_string(), "NODE"),
        None => subject.to_string(),
    }
}

/// The subjects other than `usual` on which `event` is valid.
fn other_subjects(event: &Event, usual: Subject) -> Vec<String> {
    let node = usual.node().unwrap_or(NodeId::from_u128(0));
    let all = [Subject::Intent, Subject::Plan, Subject::Assign(node), Subject::Report(node), Subject::Gc];
    all.into_iter().filter(|&subject| subject != usual && event.belongs_on(subject)).map(subject_name).collect()
}

fn link(text: &str, heading: &str) -> String {
    format!("[{text}](#{})", heading.to_lowercase())
}

/// Joins a doc comment's lines, and turns its rustdoc links into plain code spans.
fn one_line(comment: &str) -> String {
    static RUSTDOC_LINK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[(`[^`]+`)\](\([^)]*\))?").expect("the pattern is valid"));
    RUSTDOC_LINK.replace_all(comment, "$1").split_whitespace().collect::<Vec<_>>().join(" ")
}

struct Page<'a> {
    schema: &'a Schema,
    text: String,
    /// The schema's names of the types that the page has linked to so far.
    linked_types: BTreeSet<&'a str>,
}

impl<'a> Page<'a> {
    fn write_event(&mut self, chapter: &Chapter, event: &Variant<'a>, example: &Example) {
        let name = event.name;
        let description = one_line(event.description);
        assert!(!description.is_empty(), "{name} needs a doc comment");
        let (meaning, writer) = description.split_once(" Written by ").unwrap_or((&description, chapter.usual_writer));
        self.text += &format!("\n### {name}\n\n{meaning}\n\nWritten by {}.", writer.trim_end_matches('.'));
        for subject in other_subjects(&example.event, example.subject) {
            self.text += &format!(" It can also be on `{subject}`.");
        }
        self.text += &format!(" Format level {}.\n", example.event.level());

        match schema::referenced_name(event.data) {
            None => self.write_fields(event.data),
            Some(only_here) if self.schema.count_references(only_here) == 1 => {
                self.write_fields(self.schema.definition(only_here));
            }
            Some(_) => {
                let shared = self.describe_type(event.data);
                self.text += &format!("\nIts fields are those of {shared}.\n");
            }
        }
    }

    /// Describes every type that the page links to, including the types that only these descriptions link to.
    fn write_types(&mut self) {
        let events = std::mem::take(&mut self.text);
        let mut sections = BTreeMap::new();
        while let Some(&name) = self.linked_types.iter().find(|&&name| !sections.contains_key(title_of(name))) {
            self.write_type(name);
            sections.insert(title_of(name), std::mem::take(&mut self.text));
        }
        self.text = events + "\n## Types\n";
        self.text.extend(sections.into_values());
    }

    fn write_type(&mut self, name: &str) {
        let node = self.schema.definition(name);
        self.text += &format!("\n### {}\n", title_of(name));
        let description = self.description_of_type(name);
        if !description.is_empty() {
            self.text += &format!("\n{description}\n");
        }

        let variants = schema::variants(node);
        if !variants.is_empty() {
            self.write_variants(&variants);
        } else if node.get("properties").is_some() {
            self.write_fields(node);
        } else {
            let json = self.describe_type(node);
            self.text += &format!("\nType: {json}.\n");
        }
    }

    fn write_variants(&mut self, variants: &[Variant<'a>]) {
        if variants.iter().all(|variant| variant.description.is_empty() && variant.data.is_null()) {
            let names: Vec<String> = variants.iter().map(|variant| format!("`{}`", variant.name)).collect();
            self.text += &format!("\nOne of {}.\n", names.join(", "));
            return;
        }
        self.text += "\n| Variant | Data | Meaning |\n|---|---|---|\n";
        for variant in variants {
            let data = if variant.data.is_null() { String::new() } else { self.describe_type(variant.data) };
            self.write_row(variant.name, &data, &one_line(variant.description));
            self.write_field_rows(&format!("{}.", variant.name), variant.data);
        }
    }

    fn write_fields(&mut self, node: &'a Value) {
        self.text += "\n| Field | Type | Meaning |\n|---|---|---|\n";
        self.write_field_rows("", node);
    }

    fn write_field_rows(&mut self, prefix: &str, node: &'a Value) {
        for field in schema::fields(node) {
            let kind = match field.optional {
                true => self.describe_non_null_type(field.node) + ", optional",
                false => self.describe_type(field.node),
            };
            let meaning = self.meaning_of_field(field.node);
            self.write_row(&format!("{prefix}{}", field.name), &kind, &meaning);
        }
    }

    fn write_row(&mut self, name: &str, kind: &str, meaning: &str) {
        self.text += &format!("| `{name}` | {kind} | {} |\n", meaning.replace('|', "\\|"));
    }

    /// The field's doc comment, or else the first sentence of its type's.
    fn meaning_of_field(&self, node: &Value) -> String {
        let own = one_line(schema::description(node));
        let item = schema::without_null(node.get("items").unwrap_or(node));
        match schema::referenced_name(item) {
            Some(name) if own.is_empty() && name != "Duration" => {
                let of_type = self.description_of_type(name);
                of_type.split_inclusive(". ").next().unwrap_or_default().trim_end().to_owned()
            }
            _ => own,
        }
    }

    fn description_of_type(&self, name: &str) -> String {
        match STANDARD_TYPES.iter().find(|(standard, ..)| *standard == name) {
            Some((.., description)) => (*description).to_owned(),
            None => one_line(schema::description(self.schema.definition(name))),
        }
    }

    fn describe_type(&mut self, node: &'a Value) -> String {
        self.describe_non_null_type(node) + if schema::is_nullable(node) { " or null" } else { "" }
    }

    fn describe_non_null_type(&mut self, node: &'a Value) -> String {
        let node = schema::without_null(node);
        if let Some(name) = schema::referenced_name(node) {
            self.linked_types.insert(name);
            link(title_of(name), title_of(name))
        } else if let Some(items) = node["prefixItems"].as_array() {
            let items: Vec<String> = items.iter().map(|item| self.describe_type(item)).collect();
            format!("\\[{}\\]", items.join(", "))
        } else if let Some(item) = node.get("items") {
            format!("list of {}", self.describe_type(item))
        } else if let Some(values) = schema::map_values(node) {
            format!("map of {}", self.describe_type(values))
        } else if node["format"] == "ip" {
            "IP address".to_owned()
        } else {
            schema::json_type(node).to_owned()
        }
    }
}

/// The heading under which the page describes the type that the schema calls `name`.
pub fn title_of(name: &str) -> &str {
    STANDARD_TYPES.iter().find(|(standard, ..)| *standard == name).map_or(name, |(_, title, _)| title)
}
