//! Accepts Nomad's spelling of flags: one dash before a long name, and `=true` or `=false` after a switch.

use std::ffi::OsString;

use clap::Command;

/// Rewrites a command line, program name first, into the spelling that clap reads.
pub fn with_double_dashes(root: &Command, args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut args = args.into_iter();
    let mut rewritten: Vec<_> = args.next().into_iter().collect();
    let mut command = root;
    while let Some(arg) = args.next() {
        let text = arg.to_str().unwrap_or_default();
        if text == "--" {
            rewritten.extend([arg].into_iter().chain(args));
            break;
        }
        command = command.find_subcommand(text).unwrap_or(command);
        let flag = text.strip_prefix("--").or_else(|| text.strip_prefix('-')).unwrap_or_default();
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let known = command.get_arguments().chain(root.get_arguments()).find(|known| known.get_long() == Some(name));
        let is_switch = known.is_some_and(|known| !known.get_action().takes_values());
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
            ("job status -- -json", "job status -- -json"),
        ] {
            let args = ["orchctl"].into_iter().chain(given.split(' ')).map(OsString::from);
            assert_eq!(with_double_dashes(&crate::Cli::command(), args)[1..], read.split(' ').collect::<Vec<_>>());
        }
    }
}
