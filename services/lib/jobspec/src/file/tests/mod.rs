//! Tests of the job file language, through `read`. Where Nomad 1.11 accepts a sample, the expected value is the one
//! that Nomad prints.

mod blocks;
mod errors;
mod expressions;
mod functions;
mod hcl1;
mod inputs;
mod limits;

use serde_json::Value;

use super::{Document, Options, read};

fn document(text: &str, options: &Options) -> Document {
    read("test.hcl", text.as_bytes(), options).unwrap_or_else(|errors| panic!("{errors}"))
}

fn error_with(text: &str, options: &Options) -> String {
    read("test.hcl", text.as_bytes(), options).map(|document| document.job).unwrap_err().to_string()
}

fn error(text: &str) -> String {
    error_with(text, &Options::default())
}

/// The job whose block holds `body`.
fn job(body: &str) -> Value {
    document(&format!("job \"j\" {{\n{body}\n}}\n"), &Options::default()).job
}

/// A file whose one task holds `body`, from line 4 on.
fn task_file(body: &str) -> String {
    format!("job \"j\" {{\ngroup \"g\" {{\ntask \"t\" {{\n{body}\n}}\n}}\n}}\n")
}

fn task(body: &str) -> Value {
    document(&task_file(body), &Options::default()).job["TaskGroups"][0]["Tasks"][0].take()
}

/// A file that evaluates `expression` on line 6, with the blocks in `top_level` after the job.
fn expression_file(expression: &str, top_level: &str) -> String {
    task_file(&format!("config {{\nx = [\n{expression}\n]\n}}")) + top_level
}

fn value_with(expression: &str, top_level: &str, options: &Options) -> Value {
    document(&expression_file(expression, top_level), options).job["TaskGroups"][0]["Tasks"][0]["Config"]["x"][0].take()
}

fn value(expression: &str) -> Value {
    value_with(expression, "", &Options::default())
}

/// Checks lines of the form `EXPRESSION --> JSON`.
fn check_values(table: &str) {
    for (expression, expected) in rows(table) {
        assert_eq!(value(expression), serde_json::from_str::<Value>(expected).unwrap(), "{expression}");
    }
}

/// Checks lines of the form `EXPRESSION --> PART OF THE ERROR`.
fn check_errors(table: &str) {
    for (expression, expected) in rows(table) {
        assert_contains(&error(&expression_file(expression, "")), expected);
    }
}

/// Splits a table into its rows. The arrow may start a line of its own.
fn rows(mut table: &str) -> impl Iterator<Item = (&str, &str)> {
    assert!(table.contains("-->"));
    std::iter::from_fn(move || {
        let (expression, rest) = table.split_once("-->")?;
        let (expected, rest) = rest.split_once('\n').unwrap_or((rest, ""));
        table = rest;
        Some((expression.trim(), expected.trim()))
    })
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in: {text}");
}
