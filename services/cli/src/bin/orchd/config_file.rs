//! The configuration file, in HCL or JSON. Its keys have the names of the flags.
//!
//! Each key is turned into a command-line flag, unless that flag or its variable is already set. So a value in the file
//! is validated exactly as the flag is.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command};
use orch_jobspec::file::{SchemalessFile, Strings, read_without_schema};
use serde_json::Value;

const MAX_BYTES: u64 = 64 * 1024;

/// If `args` name a configuration file, returns them with the file's settings added as flags.
pub fn expand(mut cli: Command, mut args: Vec<OsString>) -> Result<Vec<OsString>> {
    cli = cli.ignore_errors(true);
    cli.build();
    // Errors in the command line are ignored here. They are reported when `main` parses it again.
    let Ok(matches) = cli.try_get_matches_from_mut(&args) else { return Ok(args) };
    let Some((name, given)) = matches.subcommand() else { return Ok(args) };
    let path = given.try_get_one::<PathBuf>("config").ok().flatten();
    let (Some(path), Some(command)) = (path, cli.find_subcommand(name)) else { return Ok(args) };

    let is_set = |flag: &Arg| {
        matches!(given.value_source(flag.get_id().as_str()), Some(ValueSource::CommandLine | ValueSource::EnvVariable))
    };
    let flags = read(path).and_then(|file| flags(&file, command, is_set));
    let flags = flags.context("cannot use the configuration file")?;
    let end = args.iter().position(|arg| arg == "--").unwrap_or(args.len());
    args.splice(end..end, flags.into_iter().map(OsString::from));
    Ok(args)
}

fn read(path: &Path) -> Result<SchemalessFile> {
    let mut bytes = Vec::new();
    let name = path.display().to_string();
    File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).context(name.clone())?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{name} has more than {MAX_BYTES} bytes");
    read_without_schema(&name, &bytes, Strings::Templates).map_err(|diagnostics| anyhow!("{diagnostics}"))
}

fn flags(file: &SchemalessFile, command: &Command, is_set: impl Fn(&Arg) -> bool) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    for (key, value) in &file.members {
        if value.is_object() || value[0].is_object() {
            bail!(file.error(key, format!("`{key}` is a block; write only KEY = VALUE")));
        }
        let with_position = |error: anyhow::Error| file.error(key, error.to_string());
        let flag = find_flag(command, key).map_err(with_position)?;
        let arguments = to_arguments(flag, key, value).map_err(with_position)?;
        if !is_set(flag) {
            flags.extend(arguments);
        }
    }
    Ok(flags)
}

fn find_flag<'a>(command: &'a Command, key: &str) -> Result<&'a Arg> {
    let named = command.get_arguments().filter_map(|flag| Some((flag.get_long()?, flag)));
    let usable = named.filter(|(name, _)| !matches!(*name, "config" | "help" | "version"));
    let (name, flag) = usable.min_by_key(|(name, _)| strsim::levenshtein(name, key)).context("it takes no keys")?;
    ensure!(name == key, "`orchd {}` has no setting `{key}`; the nearest is `{name}`", command.get_name());
    Ok(flag)
}

fn to_arguments(flag: &Arg, key: &str, value: &Value) -> Result<Vec<String>> {
    let to_argument = |value: &Value| match value {
        Value::String(text) => Ok(format!("--{key}={text}")),
        Value::Number(number) => Ok(format!("--{key}={number}")),
        _ => bail!("`{key}` takes a number, or text in quotes"),
    };
    match (flag.get_action(), value) {
        (ArgAction::SetTrue, Value::Bool(on)) => Ok(Vec::from_iter(on.then(|| format!("--{key}")))),
        (ArgAction::SetTrue, _) => bail!("`{key}` takes true or false"),
        (ArgAction::Append, Value::Array(values)) => values.iter().map(to_argument).collect(),
        _ => Ok(vec![to_argument(value)?]),
    }
}
