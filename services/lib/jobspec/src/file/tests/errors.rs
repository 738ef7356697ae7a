//! Error messages, and the positions that they point at.

use super::*;
use crate::file::Severity;

#[test]
fn misspelt_names_get_a_suggestion_each() {
    assert_eq!(
        error(&task_file("  drivr = \"exec\"\n  resourses {}\n  memory = 1")),
        "test.hcl:4:3: `task` has no attribute \"drivr\"\n  help: did you mean `driver`?\n\
         test.hcl:5:3: `task` has no block \"resourses\"\n  help: did you mean `resources`?\n\
         test.hcl:6:3: `task` has no attribute \"memory\"\n  help: it belongs inside `resources`",
    );
    assert_contains(
        &error(&expression_file("uper(1)", "")),
        "6:1: there is no function `uper`\n  help: did you mean `upper`?",
    );
    assert_contains(&error(&expression_file("var.imgae", "variables { image = 1 }")), "did you mean `image`?");
    assert_contains(&error("varaible \"a\" {}"), "did you mean `variable`?");
}

#[test]
fn broken_files_are_reported_where_they_break() {
    for (text, expected) in [
        ("", "1:1: the file holds no job"),
        ("job {}", "1:1: write this block as `job \"NAME\" { ... }`"),
        ("job \"a\" {}\njob \"b\" {}", "2:1: a file can hold only one job"),
        ("job \"j\" {\n  group \"g\" {\n}", "1:9: this `{` is never closed"),
        ("job \"j\" {}\n}", "2:1: expected the end of the file, found `}`"),
        ("job \"j\" {\n  type = \"batch\n}", "2:10: this string is not closed"),
        ("job \"j\" {\n  type = <<EOF\n}", "2:10: this heredoc is never closed"),
        ("job \"j\" {\n  type =\n}", "2:9: expected a value"),
        ("job \"j\" {\n  type: \"batch\"\n}", "2:7: expected `=` or `{` after \"type\""),
        ("job \"j\" {\n  datacenters = [\n \"a\"\n \"b\"]\n}", "4:2: syntax error"),
        ("job \"j\" {\n  datacenters = \"a\"\n}", "2:17: `datacenters`: expected a list"),
        ("job \"j\" {\n  priority = 1.5\n}", "2:14: `priority`: expected a whole number"),
        ("job \"j\" {\n  update { stagger = \"5\" }\n}", "2:22: `stagger`: \"5\" is not a duration"),
        ("job \"j\" {\n  update {}\n  update {}\n}", "3:3: there can be only one `update` block"),
        ("job \"j\" {\n  task \"t\" { lifecycle {} }\n}", "2:14: `lifecycle` needs the attribute `hook`"),
        ("job \"${var.name}\" {}", "1:6: variables cannot be used in a label"),
        ("{\"ID\": \"j\",\n  \"Type\" \"batch\"}", "2:10: invalid JSON"),
        ("{\"job\": {\"web\": {}}}", "1:9: this JSON is not a job"),
    ] {
        assert_contains(&error(text), &format!("test.hcl:{expected}"));
    }
    let not_text = read("test.hcl", b"job \"j\" {\n  # caf\xe9\n}", &Options::default()).unwrap_err();
    assert_contains(&not_text.to_string(), "test.hcl:2:8: this is not UTF-8");
}

#[test]
fn rendering_shows_the_line_but_no_control_characters() {
    let text = task_file("  drivr = \"\u{1b}[2J\"");
    let rendered = read("test.hcl", text.as_bytes(), &Options::default()).unwrap_err().render(false);
    for part in ["test.hcl:4:3", "4 │   drivr = ", "did you mean `driver`?"] {
        assert_contains(&rendered, part);
    }
    assert!(!rendered.contains('\u{1b}'), "{rendered}");
}

fn position(text: &str, pointer: &str) -> (usize, usize) {
    let location = document(text, &Options::default()).diagnose(pointer, Severity::Error, "wrong", None).location;
    (location.line, location.column)
}

#[test]
fn pointers_lead_to_the_nearest_position_in_hcl() {
    let text = task_file("config {\n  comand = \"a\"\n}\nenv { \"a/b\" = 1 }");
    assert_eq!(position(&text, "/TaskGroups/0/Tasks/0/Config/comand"), (5, 3));
    assert_eq!(position(&text, "/TaskGroups/0/Tasks/0/Env/a~1b"), (7, 7));
    assert_eq!(position(&text, "/TaskGroups/0/Tasks/0/Resources/CPU"), (3, 1));
    assert_eq!(position(&text, "no pointer"), (1, 1));
}

#[test]
fn pointers_lead_to_the_nearest_position_in_json() {
    let text = "{\"Job\": {\"ID\": \"j\", \"taskgroups\": [\n{},\n{\"Count\": -1}\n]}}";
    assert_eq!(position(text, "/TaskGroups/1/Count"), (3, 11));
    assert_eq!(position(text, "/TaskGroups/0/Name"), (2, 1));
}
