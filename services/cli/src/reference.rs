//! Generates a program's page in `docs/reference/` from its clap definition. The tests of both programs include it.

use std::fs;
use std::path::Path;

use clap::{Arg, Command};

/// Fails if the program's reference page is stale. With `ORCH_UPDATE_DOCS` set, it rewrites the page instead.
pub fn assert_current(program: &Command) {
    let name = program.get_name();
    let file = format!("docs/reference/{name}.md");
    let regenerate = format!("ORCH_UPDATE_DOCS=1 cargo test -p orch --bin {name} reference");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(&file);
    let generated = render_page(program, &regenerate);
    if std::env::var_os("ORCH_UPDATE_DOCS").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    let is_current = fs::read_to_string(&path).is_ok_and(|stored| stored == generated);
    assert!(is_current, "{file} is stale; regenerate it with `{regenerate}`");
}

fn render_page(program: &Command, regenerate: &str) -> String {
    let name = program.get_name();
    let mut page =
        format!("# {name}\n\n<!-- Generated from the help texts. To regenerate it:\n     {regenerate} -->\n\n");
    page += &format!("{}\n\n", sentence(&description(program)));
    page += "See also [the command-line conventions](commands.md).\n";
    page += &subcommand_table(program, name);
    page += &format!("\n## Flags of every command\n{}", argument_table(program));
    for command in visible_subcommands(program) {
        render_command(&mut page, command, name, 2);
    }
    page
}

fn render_command(page: &mut String, command: &Command, parent: &str, heading_level: usize) {
    let path = format!("{parent} {}", command.get_name());
    *page += &format!("\n{} {path}\n\n{}\n", "#".repeat(heading_level), sentence(&description(command)));
    let aliases: Vec<_> = command.get_visible_aliases().map(|alias| format!("`{parent} {alias}`")).collect();
    if !aliases.is_empty() {
        *page += &format!("\nAlso spelt {}.\n", aliases.join(" or "));
    }
    if !command.is_subcommand_required_set() {
        let usage = command.clone().bin_name(&path).render_usage().to_string();
        let lines: Vec<_> = usage.trim_start_matches("Usage:").lines().map(str::trim).collect();
        *page += &format!("\n```text\n{}\n```\n", lines.join("\n"));
    }
    *page += &argument_table(command);
    *page += &subcommand_table(command, &path);
    for subcommand in visible_subcommands(command) {
        render_command(page, subcommand, &path, heading_level + 1);
    }
}

fn visible_subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set())
}

fn description(command: &Command) -> String {
    command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default()
}

fn subcommand_table(command: &Command, path: &str) -> String {
    let rows = visible_subcommands(command).map(|subcommand| {
        let name = subcommand.get_name();
        let about = subcommand.get_about().map(ToString::to_string).unwrap_or_default();
        [format!("[`{name}`](#{}-{name})", path.replace(' ', "-")), sentence(&about)]
    });
    table(["Command", "Description"], rows)
}

fn argument_table(command: &Command) -> String {
    let arguments = command.get_arguments().filter(|argument| !argument.is_hide_set());
    table(["Argument", "Description"], arguments.map(|argument| [syntax(argument), explanation(argument)]))
}

fn syntax(argument: &Arg) -> String {
    let value_name = match argument.get_value_names() {
        Some([name, ..]) => name.to_string(),
        _ => argument.get_id().as_str().to_uppercase(),
    };
    let short = argument.get_short().map(|letter| format!("-{letter}"));
    let long = argument.get_long().map(|name| format!("--{name}"));
    let flags = [short, long].into_iter().flatten().collect::<Vec<_>>().join(", ");
    match (argument.is_positional(), argument.get_action().takes_values()) {
        (true, _) => format!("`{value_name}`"),
        (false, true) => format!("`{flags} {value_name}`"),
        (false, false) => format!("`{flags}`"),
    }
}

fn explanation(argument: &Arg) -> String {
    let help = argument.get_long_help().or(argument.get_help()).map(ToString::to_string).unwrap_or_default();
    // A default that clap cannot know is written at the end of the help text, in clap's own notation.
    let mut text = match help.trim_end_matches('.').strip_suffix(']').and_then(|help| help.split_once(" [default: ")) {
        Some((help, default)) => format!("{} Default: {}", sentence(help), sentence(default)),
        None => sentence(&help),
    };
    if argument.get_action().takes_values() {
        let choices = argument.get_possible_values();
        let choices: Vec<_> =
            choices.iter().filter(|choice| !choice.is_hide_set()).map(|choice| choice.get_name()).collect();
        if !choices.is_empty() {
            text += &format!(" One of `{}`.", choices.join("`, `"));
        }
        let defaults: Vec<_> = argument.get_default_values().iter().map(|value| value.to_string_lossy()).collect();
        if !defaults.is_empty() && !argument.is_hide_default_value_set() {
            text += &format!(" Default: `{}`.", defaults.join(","));
        }
    }
    if let Some(variable) = argument.get_env() {
        text += &format!(" Variable: `{}`.", variable.to_string_lossy());
    }
    text
}

/// Ends each paragraph with a full stop, which clap removes, and escapes what Markdown would take for markup.
fn sentence(text: &str) -> String {
    let paragraphs = text.split("\n\n").map(|paragraph| {
        // Every second part between backticks is a code span, in which nothing is markup.
        let escape = |(position, part): (usize, &str)| match position % 2 {
            0 => part.replace('*', "\\*").replace('<', "\\<"),
            _ => part.to_owned(),
        };
        let parts: Vec<_> = paragraph.trim().trim_end_matches('.').split('`').enumerate().map(escape).collect();
        parts.join("`") + "."
    });
    paragraphs.collect::<Vec<_>>().join("\n\n")
}

/// Returns nothing if there are no rows.
fn table([first_heading, second_heading]: [&str; 2], rows: impl Iterator<Item = [String; 2]>) -> String {
    let mut body = String::new();
    for row in rows {
        let [first, second] = row.map(|cell| cell.replace('|', "\\|").replace("\n\n", " ").replace('\n', " "));
        body += &format!("| {first} | {second} |\n");
    }
    if body.is_empty() { body } else { format!("\n| {first_heading} | {second_heading} |\n|---|---|\n{body}") }
}
