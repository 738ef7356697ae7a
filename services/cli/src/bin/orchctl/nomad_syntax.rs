//! Accepts the syntax of Nomad's command line: one dash before a long flag, `=true` or `=false` after a boolean flag,
//! and shortcuts such as `run` for `job run`.

use std::ffi::OsString;

use clap::{Arg, Command};

/// The commands that can be given without their group.
const SHORTCUTS: [(&str, &[&str]); 2] =
    [("job", &["run", "plan", "validate", "inspect", "stop"]), ("alloc", &["logs", "exec", "fs"])];

/// Rewrites a command line, which starts with the program's name, into the syntax that clap reads.
pub fn normalize(root: &Command, args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut args = args.into_iter();
    let mut rewritten: Vec<_> = args.next().into_iter().collect();
    let mut command = root;
    let mut positionals_seen = 0;
    let mut expects_flag_value = false;
    while let Some(arg) = args.next() {
        let text = arg.to_str().unwrap_or_default();
        let is_positional = !text.starts_with('-') && !expects_flag_value;
        // The arguments of a command that is to run inside a task must reach it unchanged.
        let takes_the_rest = command.get_positionals().nth(positionals_seen).is_some_and(Arg::is_trailing_var_arg_set);
        if text == "--" || (is_positional && takes_the_rest) {
            rewritten.push(arg);
            rewritten.extend(args);
            break;
        }
        if is_positional {
            if std::ptr::eq(command, root)
                && let Some(&(group, _)) = SHORTCUTS.iter().find(|(_, names)| names.contains(&text))
            {
                rewritten.push(group.into());
                command = root.find_subcommand(group).unwrap_or(root);
            }
            match command.find_subcommand(text) {
                Some(subcommand) => command = subcommand,
                None => positionals_seen += 1,
            }
        }
        let flag = text.strip_prefix("--").or_else(|| text.strip_prefix('-')).unwrap_or_default();
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let known = command.get_arguments().chain(root.get_arguments()).find(|known| known.get_long() == Some(name));
        let is_boolean = known.is_some_and(|known| !known.get_action().takes_values());
        expects_flag_value = known.is_some() && !is_boolean && value.is_none();
        match value {
            Some("false") if is_boolean => {}
            Some("true") if is_boolean => rewritten.push(format!("--{name}").into()),
            _ if known.is_some() || looks_like_long_flag(name) => rewritten.push(format!("--{flag}").into()),
            _ => rewritten.push(arg),
        }
    }
    rewritten
}

/// An unknown word also gets two dashes, so that clap suggests the nearest flag and does not read it as short flags.
fn looks_like_long_flag(name: &str) -> bool {
    name.len() > 2 && name.chars().all(|character| character.is_ascii_lowercase() || character == '-')
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn nomads_syntax_is_rewritten_for_clap() {
        for (given, expected) in [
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
            assert_eq!(normalize(&crate::Cli::command(), args)[1..], expected.split(' ').collect::<Vec<_>>());
        }
    }
}
