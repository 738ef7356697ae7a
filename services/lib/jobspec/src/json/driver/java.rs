//! Reads and writes the `config` of the `java` driver.

use orch_model::job::Java;
use serde_json::{Value, json};

use super::process::{read_sandbox, read_work_dir, with_sandbox};
use super::values::text;
use crate::json::object_reader::ObjectReader;

pub fn read(config: &mut ObjectReader) -> Java {
    check_what_runs(config);
    let mut optional_text = |key| Some(text(config, key)).filter(|text| !text.is_empty());
    Java {
        jar_path: optional_text("jar_path"),
        class: optional_text("class"),
        class_path: optional_text("class_path"),
        jvm_options: config.texts("jvm_options"),
        args: config.texts("args"),
        work_dir: read_work_dir(config),
        sandbox: read_sandbox(config),
    }
}

/// Checks that the config names a program. A value of the wrong type counts as set, because it gets an error of its
/// own.
fn check_what_runs(config: &ObjectReader) {
    let is_set = |key| config.peek(key).is_some_and(|value| value != "");
    if is_set("class") {
        return;
    }
    if !is_set("jar_path") {
        let help = "set jar_path to run a jar, or class and class_path to run a class";
        config.error_with_help("", "config has neither jar_path nor class", help);
    } else if is_set("class_path") {
        let message = "class_path has no effect without class, because Java then goes by the jar's manifest";
        config.error_with_help("class_path", message, "set class to the jar's main class, or remove class_path");
    }
}

pub fn write(java: &Java) -> Value {
    let config = json!({
        "jar_path": java.jar_path, "class": java.class, "class_path": java.class_path,
        "jvm_options": java.jvm_options, "args": java.args, "work_dir": java.work_dir,
    });
    with_sandbox(config, &java.sandbox)
}
