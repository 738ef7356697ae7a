//! The configuration file: HCL attributes that are named as the flags.
//!
//! A key becomes a flag on the command line, unless that flag or its variable is set. So it meets the same checks.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command};
use hcl_edit::expr::Expression;
use hcl_edit::structure::Structure;

const MAX_BYTES: u64 = 64 * 1024;
/// The parser recurses, and a file of flags has no use for nesting.
const MAX_BRACKETS: usize = 256;

/// Adds the flags of the file that `args` name, if they name one.
pub fn expand(mut cli: Command, mut args: Vec<OsString>) -> Result<Vec<OsString>> {
    cli = cli.ignore_errors(true);
    cli.build();
    // What is wrong with the command line is told when it is read in earnest.
    let Ok(matches) = cli.try_get_matches_from_mut(&args) else { return Ok(args) };
    let Some((name, given)) = matches.subcommand() else { return Ok(args) };
    let path = given.try_get_one::<PathBuf>("config").ok().flatten();
    let (Some(path), Some(command)) = (path, cli.find_subcommand(name)) else { return Ok(args) };

    let is_set = |flag: &Arg| {
        matches!(given.value_source(flag.get_id().as_str()), Some(ValueSource::CommandLine | ValueSource::EnvVariable))
    };
    let flags = read(path).and_then(|text| flags(&text, command, is_set));
    let flags = flags.with_context(|| format!("cannot use the configuration file {}", path.display()))?;
    let end = args.iter().position(|arg| arg == "--").unwrap_or(args.len());
    args.splice(end..end, flags.into_iter().map(OsString::from));
    Ok(args)
}

fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_BYTES, "it has more than {MAX_BYTES} bytes");
    ensure!(text.matches(['[', '{', '(']).count() <= MAX_BRACKETS, "it has more than {MAX_BRACKETS} brackets");
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn flags(text: &str, command: &Command, is_set: impl Fn(&Arg) -> bool) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    for structure in hcl_edit::parser::parse_body(text)?.iter() {
        let Structure::Attribute(attribute) = structure else { bail!("it holds a block; write only KEY = VALUE") };
        let key = attribute.key.as_str();
        let flag = find(command, key)?;
        let written = write(flag, key, &attribute.value)?;
        if !is_set(flag) {
            flags.extend(written);
        }
    }
    Ok(flags)
}

fn find<'a>(command: &'a Command, key: &str) -> Result<&'a Arg> {
    let named = command.get_arguments().filter_map(|flag| Some((flag.get_long()?, flag)));
    let usable = named.filter(|(name, _)| !matches!(*name, "config" | "help" | "version"));
    let (name, flag) = usable.min_by_key(|(name, _)| strsim::levenshtein(name, key)).context("it takes no keys")?;
    ensure!(name == key, "`orchd {}` has no setting `{key}`; the nearest is `{name}`", command.get_name());
    Ok(flag)
}

fn write(flag: &Arg, key: &str, value: &Expression) -> Result<Vec<String>> {
    let one = |value: &Expression| match value {
        Expression::String(text) => Ok(format!("--{key}={}", text.value())),
        Expression::Number(number) => Ok(format!("--{key}={}", number.value())),
        _ => bail!("`{key}` takes a number, or text in quotes"),
    };
    match (flag.get_action(), value) {
        (ArgAction::SetTrue, Expression::Bool(on)) => Ok(Vec::from_iter(on.value().then(|| format!("--{key}")))),
        (ArgAction::SetTrue, _) => bail!("`{key}` takes true or false"),
        (ArgAction::Append, Expression::Array(values)) => values.iter().map(one).collect(),
        _ => Ok(vec![one(value)?]),
    }
}
