//! Checks that no product code gives a job a version without going through `orch_state::admission`.
//!
//! The events are public, so that folds can match them and tests can build histories. The compiler therefore cannot
//! enforce this rule, and this test reads the source instead.

use std::fs;
use std::path::{Path, PathBuf};

const VERSION_EVENTS: [&str; 2] = ["JobRegistered {", "JobDeregistered {"];

/// The files and directories that hold test code.
const TEST_CODE: [&str; 3] = ["tests", "tests.rs", "testing.rs"];

fn collect_product_files(directory: &Path, files: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(directory).expect("the source tree is readable") {
        let path = entry.expect("the source tree is readable").path();
        if TEST_CODE.iter().any(|name| path.ends_with(name)) {
            continue;
        }
        if path.is_dir() {
            collect_product_files(&path, files);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
}

/// Whether `source` constructs one of [`VERSION_EVENTS`], as opposed to matching it in a pattern. A pattern has `..`
/// among its fields, or is followed by `=`, `=>`, `|` or `if`.
fn builds_a_version_event(source: &str) -> bool {
    let product_code = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or(source);
    VERSION_EVENTS.iter().flat_map(|event| product_code.match_indices(event)).any(|(start, _)| {
        let (before, rest) = product_code.split_at(start);
        let (fields, after) = rest.split_once('}').unwrap_or((rest, ""));
        let is_pattern = fields.trim_end().ends_with("..")
            || ["=", "|", "if "].iter().any(|next| after.trim_start().starts_with(next));
        !is_pattern && !before.ends_with("Trigger::")
    })
}

#[test]
fn only_admission_builds_the_events_for_a_new_version() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut files = Vec::new();
    for directory in ["projections", "services"] {
        collect_product_files(&root.join(directory), &mut files);
    }
    files.retain(|file| builds_a_version_event(&fs::read_to_string(file).unwrap()));
    assert_eq!(files, [root.join("projections/state/src/admission.rs")], "call `admission::admit` instead");
}
