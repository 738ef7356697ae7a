//! A task's `action` blocks: commands that users run inside it by name.

use std::collections::BTreeSet;

use orch_model::job::TaskAction;
use serde_json::Value;

use super::limits;
use super::object::object;
use super::object_reader::ObjectReader;

pub fn read_all(task: &mut ObjectReader) -> Vec<TaskAction> {
    let mut names = BTreeSet::new();
    task.blocks("Actions", limits::ACTIONS, |action| {
        let name = action.required_text("Name", "an action");
        action.prefix_messages("action", name);
        if name.len() > limits::SHORT_NAME_BYTES || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
            action.error("Name", format!("the name may have {} bytes, and no space", limits::SHORT_NAME_BYTES));
        } else if !names.insert(name.to_owned()) {
            action.error("Name", "another action of the task has the same name");
        }
        let command = action.required_text("Command", "an action").into();
        TaskAction { name: name.into(), command, args: action.texts("Args") }
    })
}

pub fn write(TaskAction { name, command, args }: &TaskAction) -> Value {
    object!({"Name": name, "Command": command, "Args": (!args.is_empty()).then_some(args)})
}
