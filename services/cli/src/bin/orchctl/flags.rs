//! Accepts Nomad's spelling: one dash before a long name, `=true` or `=false` after a switch, and `run` for `job run`.

use std::ffi::OsString;

use clap::{Arg, Command};

/// The commands that can be given without their group.
const SHORTCUTS: [(&str, &[&str]); 2] =
    [("job", &["run", "plan", "validate", "inspect", "stop"]), ("alloc", &["logs", "exec", "fs"])];

/// Rewrites a command line, program name first, into the spelling that clap reads.
pub fn in_usual_spelling(root: &Command, args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut args = args.into_iter();
    let mut rewritten: Vec<_> = args.next().into_iter().collect();
    let (mut command, mut positionals, mut awaits_value) = (root, 0, false);
    while let Some(arg) = args.next() {
        let text = arg.to_str().unwrap_or_default();
        let is_positional = !text.starts_with('-') && !awaits_value;
        // The words of a command to run in a task are its own.
        let is_foreign = command.get_positionals().nth(positionals).is_some_and(Arg::is_trailing_var_arg_set);
        if text == "--" || (is_positional && is_foreign) {
            rewritten.extend([arg].into_iter().chain(args));
            break;
        }
        if is_positional
            && std::ptr::eq(command, root)
            && let Some(&(group, _)) = SHORTCUTS.iter().find(|(_, names)| names.contains(&text))
        {
            rewritten.push(group.into());
            command = root.find_subcommand(group).unwrap_or(root);
        }
        let inner = command.find_subcommand(text).filter(|_| is_positional);
        positionals += usize::from(is_positional && inner.is_none());
        command = inner.unwrap_or(command);
        let flag = text.strip_prefix("--").or_else(|| text.strip_prefix('-')).unwrap_or_default();
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let known = command.get_arguments().chain(root.get_arguments()).find(|known| known.get_long() == Some(name));
        let is_switch = known.is_some_and(|known| !known.get_action().takes_values());
        awaits_value = known.is_some() && !is_switch && value.is_none();
        // An unknown word is rewritten too, so that clap suggests the nearest flag and does not read it as letters.
        let is_long = known.is_some() || (name.len() > 2 && name.chars().all(|c| c.is_ascii_lowercase() || c == '-'));
        match value {
            Some("false") if is_switch => {}
            Some("true") if is_switch => rewritten.push(format!("--{name}").into()),
            _ if is_long => rewritten.push(format!("--{flag}").into()),
            _ => rewritten.push(arg),
        }
    }
    rewritten
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn nomads_spelling_becomes_the_usual_one() {
        for (given, read) in [
            ("job run -detach -var=a=b -var c=false -", "job run --detach --var=a=b --var c=false -"),
            ("job stop -purge=true -detach=false --yes web", "job stop --purge --yes web"),
            ("-at 5 job status -json -namespace=false", "--at 5 job status --json --namespace=false"),
            ("alloc logs -f -n5 -stderr -help", "alloc logs -f -n5 --stderr --help"),
            ("alloc exec -task t a -job find -name -job=true", "alloc exec --task t a --job find -name -job=true"),
            ("-namespace run stop -purge run", "--namespace run job stop --purge run"),
            ("exec -i -t a ls -all", "alloc exec -i -t a ls -all"),
            ("job status -- -json", "job status -- -json"),
        ] {
            let args = ["orchctl"].into_iter().chain(given.split(' ')).map(OsString::from);
            assert_eq!(in_usual_spelling(&crate::Cli::command(), args)[1..], read.split(' ').collect::<Vec<_>>());
        }
    }
}
