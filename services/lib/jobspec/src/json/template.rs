//! Reads and writes a task's `template` blocks.
//!
//! An error or a warning whose key is `""` is about the whole block or setting, not about one key in it.

use std::collections::BTreeSet;
use std::time::Duration;

use orch_model::Name;
use orch_model::job::{ChangeScript, OnChange, Template, TemplateSource, TemplateWait};
use serde_json::Value;

use super::object::object;
use super::object_reader::{ObjectReader, quote};
use super::write::nanos;
use super::{limits, task, unsupported};

const DEFAULT_SPLAY: Duration = Duration::from_secs(5);
const DEFAULT_SCRIPT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_MODE: u32 = 0o644;
const DEFAULT_SIGNAL: Name = Name::new_static("SIGHUP");

#[derive(Clone, Copy, PartialEq)]
enum ChangeMode {
    Noop,
    Restart,
    Signal,
    Script,
}

const CHANGE_MODES: [(&str, ChangeMode); 4] = [
    ("noop", ChangeMode::Noop),
    ("restart", ChangeMode::Restart),
    ("signal", ChangeMode::Signal),
    ("script", ChangeMode::Script),
];

pub fn read_all(task: &mut ObjectReader) -> Vec<Template> {
    let mut destinations = BTreeSet::new();
    task.blocks("Templates", limits::TEMPLATES, |block| {
        let template = read(block);
        if !template.destination.is_empty() && !destinations.insert(template.destination.clone()) {
            block.error("DestPath", "another template of the task has the same destination");
        }
        template
    })
}

fn read(block: &mut ObjectReader) -> Template {
    unsupported::warn_if_obsolete(block, "VaultGrace", "vault_grace");
    let destination = block.required_text("DestPath", "a template");
    check_path(block, "DestPath", destination);
    let left = block.text("LeftDelim").unwrap_or("{{");
    let right = block.text("RightDelim").unwrap_or("}}");
    let env = block.flag("Envvars").unwrap_or(false);
    let on_change = on_change(block);
    if env && matches!(on_change, OnChange::Signal(_)) {
        block.error_with_help("ChangeMode", "a signal cannot change a task's variables", "use change_mode \"restart\"");
    }
    let error_on_missing_key = block.flag("ErrMissingKey").unwrap_or(false);
    // A uid or gid of -1 means "not set".
    let mut id = |key| block.number(key, -1..=i64::from(u32::MAX - 1)).and_then(|id| u32::try_from(id).ok());
    Template {
        uid: id("Uid"),
        gid: id("Gid"),
        source: source(block),
        destination: destination.to_owned(),
        on_change,
        splay: block.duration("Splay", limits::SHORT_DURATION).unwrap_or(DEFAULT_SPLAY),
        mode: mode(block),
        left_delimiter: left.into(),
        right_delimiter: right.into(),
        env,
        once: block.flag("Once").unwrap_or(false),
        wait: block.block("Wait", wait),
        error_on_missing_key,
    }
}

/// Checks that a path that is relative to the task's directory stays inside the alloc's directory. The node checks it
/// again after interpolation.
pub fn check_path(block: &ObjectReader, key: &str, path: &str) {
    let step = |depth: usize, part| match part {
        "" | "." => Some(depth),
        ".." => depth.checked_sub(1),
        _ => Some(depth + 1),
    };
    // The task's directory is one level below the alloc's.
    if !path.contains("${") && path.split('/').try_fold(1, step).is_none() {
        block.error_with_help(
            key,
            format!("{} leads out of the alloc's directory", quote(path)),
            "use a path in local/",
        );
    }
}

fn source(block: &mut ObjectReader) -> TemplateSource {
    match (block.text("EmbeddedTmpl"), block.text("SourcePath")) {
        (Some(text), path) => {
            if path.is_some() {
                block.error_with_help("SourcePath", "a template has both data and a source", "remove one of them");
            }
            TemplateSource::Text(text.to_owned())
        }
        (None, Some(path)) => {
            check_path(block, "SourcePath", path);
            TemplateSource::File(path.to_owned())
        }
        (None, None) => {
            block.error("", "a template needs data or a source");
            TemplateSource::default()
        }
    }
}

fn mode(block: &mut ObjectReader) -> u32 {
    let Some(perms) = block.text("Perms") else { return DEFAULT_MODE };
    match u32::from_str_radix(perms, 8) {
        Ok(mode @ 1..=0o777) => return mode,
        Ok(0) => block.warn("Perms", "perms of \"0\" count as not set, so the file gets \"644\""),
        _ => block.error("Perms", format!("perms must be an octal mode up to \"777\", and is {}", quote(perms))),
    }
    DEFAULT_MODE
}

fn on_change(block: &mut ObjectReader) -> OnChange {
    let mode = block.choice("ChangeMode", &CHANGE_MODES).unwrap_or(ChangeMode::Restart);
    let signal = task::read_signal(block, "ChangeSignal");
    let script = block.block("ChangeScript", script);
    if signal.is_some() && mode != ChangeMode::Signal {
        block.warn("ChangeSignal", "change_signal has no effect unless change_mode is \"signal\"");
    }
    if script.is_some() && mode != ChangeMode::Script {
        block.warn("ChangeScript", "change_script has no effect unless change_mode is \"script\"");
    }
    match mode {
        ChangeMode::Noop => OnChange::Noop,
        ChangeMode::Restart => OnChange::Restart,
        ChangeMode::Signal => OnChange::Signal(signal.unwrap_or(DEFAULT_SIGNAL)),
        ChangeMode::Script => script.map(OnChange::Script).unwrap_or_else(|| {
            block.error("ChangeMode", "this change_mode needs a change_script with a command");
            OnChange::Noop
        }),
    }
}

fn script(block: &mut ObjectReader) -> Option<ChangeScript> {
    let timeout = block.duration("Timeout", limits::SHORT_DURATION).filter(|timeout| !timeout.is_zero());
    let args = block.texts("Args");
    let fail_on_error = block.flag("FailOnError").unwrap_or(false);
    let command = block.text("Command")?.to_owned();
    Some(ChangeScript { command, args, timeout: timeout.unwrap_or(DEFAULT_SCRIPT_TIMEOUT), fail_on_error })
}

fn wait(block: &mut ObjectReader) -> Option<TemplateWait> {
    let min = block.duration("Min", limits::SHORT_DURATION).unwrap_or_default();
    let max = block.duration("Max", 4 * limits::SHORT_DURATION).filter(|max| !max.is_zero()).unwrap_or(4 * min);
    if max < min {
        block.error("Max", "wait's max must be at least its min");
    }
    (!max.is_zero()).then_some(TemplateWait { min, max })
}

pub fn write(template: &Template) -> Value {
    let (data, path) = match &template.source {
        TemplateSource::Text(text) => (text.as_str(), ""),
        TemplateSource::File(path) => ("", path.as_str()),
    };
    let (mode, signal, script) = match &template.on_change {
        OnChange::Noop => ("noop", "", None),
        OnChange::Restart => ("restart", "", None),
        OnChange::Signal(signal) => ("signal", signal.as_str(), None),
        OnChange::Script(script) => ("script", "", Some(script)),
    };
    object!({
        "EmbeddedTmpl": data,
        "SourcePath": path,
        "DestPath": template.destination,
        "ChangeMode": mode,
        "ChangeSignal": signal,
        "ChangeScript": script.map(|script| object!({
            "Command": script.command,
            "Args": script.args,
            "Timeout": nanos(script.timeout),
            "FailOnError": script.fail_on_error,
        })),
        "Splay": nanos(template.splay),
        "Perms": format!("{:04o}", template.mode),
        "Uid": template.uid,
        "Gid": template.gid,
        "LeftDelim": template.left_delimiter,
        "RightDelim": template.right_delimiter,
        "Envvars": template.env,
        "Once": template.once,
        "Wait": template.wait.map(|wait| object!({"Min": nanos(wait.min), "Max": nanos(wait.max)})),
        "ErrMissingKey": template.error_on_missing_key,
        "VaultGrace": 0,
    })
}

#[cfg(test)]
mod tests {
    use orch_model::job::JobVersion;
    use orch_model::{Incarnation, Version};
    use serde_json::json;

    use super::*;
    use crate::json::{from_model, to_model};

    fn job(key: &str, block: &Value) -> Value {
        let task = json!({"Name": "t", "Driver": "raw_exec", "Config": {"command": "x"}, key: [block]});
        json!({"ID": "j", "TaskGroups": [{"Name": "g", "Tasks": [task]}]})
    }

    #[test]
    fn templates_and_artifacts_read_back_as_they_were_given() {
        let template = json!({
            "SourcePath": "local/in", "DestPath": "local/out", "ChangeMode": "script", "Perms": "0750", "Uid": 0,
            "ChangeScript": {"Command": "c", "Args": ["a"], "Timeout": 7, "FailOnError": true}, "Splay": 0,
            "Wait": {"Min": 1, "Max": 2}, "LeftDelim": "[[", "Once": true, "Envvars": true, "ErrMissingKey": true,
        });
        let artifact = json!({
            "GetterSource": "${SOURCE}", "RelativeDest": "local/a", "GetterMode": "file", "Chown": true,
            "GetterOptions": {"checksum": "${SUM}"}, "GetterHeaders": {"X-A": "b"}, "GetterInsecure": true,
        });
        for (key, block) in [("Templates", template), ("Artifacts", artifact)] {
            let read = to_model(&job(key, &block)).unwrap();
            let job = read.key;
            let spec = read.spec;
            let incarnation = Incarnation::from_u128(1);
            let written = from_model(&JobVersion { job, incarnation, version: Version::ZERO, spec });
            for (field, value) in block.as_object().unwrap() {
                assert_eq!(written["TaskGroups"][0]["Tasks"][0][key][0][field], *value, "{field}");
            }
        }
    }

    #[test]
    fn the_signal_is_sighup_unless_one_is_named() {
        let block = json!({"EmbeddedTmpl": "x", "DestPath": "local/x", "ChangeMode": "signal"});
        let read = to_model(&job("Templates", &block)).unwrap();
        assert_eq!(read.spec.groups[0].tasks[0].templates[0].on_change, OnChange::Signal("SIGHUP".into()));
    }

    #[test]
    fn an_error_behind_a_condition_is_only_a_warning() {
        let block = json!({"EmbeddedTmpl": "{{ if env `A` }}\n{{ toUpper }}{{ end }}", "DestPath": "local/x"});
        let warnings = to_model(&job("Templates", &block)).unwrap().warnings;
        assert!(warnings[0].message.contains("if it reaches its line 2: toUpper takes 1 argument"), "{warnings:?}");
    }

    #[test]
    fn what_the_task_can_read_is_accepted() {
        let text = "{{ nomadVar `/nomad/jobs/j/g` }}{{ file `/local/a` }}{{ file `/etc/own` }}{{ file `b` }}";
        let read = to_model(&job("Templates", &json!({"EmbeddedTmpl": text, "DestPath": "etc/x"}))).unwrap();
        assert!(read.warnings.is_empty(), "{:?}", read.warnings);
    }

    #[test]
    fn what_cannot_work_is_refused_at_submit() {
        let template = |field: &str, value: &str| {
            let mut block = json!({"EmbeddedTmpl": "x", "DestPath": "local/x"});
            block[field] = value.into();
            job("Templates", &block)
        };
        for (job, reason) in [
            (template("EmbeddedTmpl", "\n{{ nope }}"), "in the template's line 2: unknown function \"nope\""),
            (template("EmbeddedTmpl", "{{ secret `a` }}"), "needs Vault"),
            (template("EmbeddedTmpl", ""), "needs data or a source"),
            (template("DestPath", "local/../../../x"), "leads out"),
            (template("Perms", "4755"), "octal mode"),
            (template("EmbeddedTmpl", "\n\n{{ env `A` | regexMatch `(` }}"), "line 3: regexMatch: argument 1"),
            (template("EmbeddedTmpl", "{{ nomadVar `shared/db` }}"), "reads only nomad/jobs/j/g/t"),
            (template("EmbeddedTmpl", "{{ nomadVarExists `nomad/jobs/other` }}"), "reads only nomad/jobs/j/g/t"),
            (template("EmbeddedTmpl", "{{ file `/etc/hostname` }}"), "the host's files"),
            (template("ChangeMode", "script"), "change_script"),
            (job("Artifacts", &json!({"GetterSource": "s3::https://example.com/${X}"})), "does not support s3"),
            (job("Artifacts", &json!({"GetterSource": "http://example.com/a?checksum=1"})), "checksum must be"),
        ] {
            let issues = to_model(&job).unwrap_err();
            assert!(issues[0].message.contains(reason), "{issues:?}");
        }
    }
}
