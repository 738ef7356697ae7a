//! Variables, locals, JSON, and the ways in which a file can be saved.

use serde_json::json;

use super::*;

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect()
}

fn with_vars(vars: &[(&str, &str)]) -> Options {
    Options { vars: pairs(vars), ..Options::default() }
}

#[test]
fn flags_win_over_files_over_the_environment_over_defaults() {
    let options = Options {
        env_vars: pairs(&[("NOMAD_VAR_b", "env"), ("NOMAD_VAR_c", "env"), ("NOMAD_VAR_other", "x"), ("a", "x")]),
        var_files: pairs(&[("1.hcl", "c = \"one\"\nd = \"one\""), ("2.json", r#"{"d": "two", "e": "two"}"#)]),
        ..with_vars(&[("e", "flag")])
    };
    let top_level = r#"variables { a = "default" b = "" c = "" d = "" e = "" }"#;
    let values = value_with("[var.a, var.b, var.c, var.d, var.e]", top_level, &options);
    assert_eq!(values, json!(["default", "env", "one", "two", "flag"]));
}

#[test]
fn a_flag_is_read_by_the_type_of_its_variable() {
    for (declaration, text, expected) in [
        ("", "[1]", json!("[1]")),
        ("default = 1", "2", json!(2)),
        ("type = bool", "true", json!(true)),
        ("type = list(string)", "[1, \"a\"]", json!(["1", "a"])),
        ("type = set(number)", "[10, 2, 2]", json!([2, 10])),
        ("type = map(any)", "{ a = 1, b = \"x\" }", json!({"a": "1", "b": "x"})),
        ("type = object({ a = tuple([bool]) })", "{ a = [\"true\"], b = 1 }", json!({"a": [true]})),
    ] {
        let top_level = format!("variable \"x\" {{ {declaration} }}");
        assert_eq!(value_with("var.x", &top_level, &with_vars(&[("x", text)])), expected, "{declaration}");
    }
}

#[test]
fn wrong_variables_are_reported_where_they_are_set() {
    let text = "variable \"count\" { type = number }\nvariable \"tags\" { default = [] }\njob \"j\" {}";
    assert_contains(&error(text), "test.hcl:1:1: the variable \"count\" has no value");
    assert_contains(&error_with(text, &with_vars(&[("count", "x")])), "-var count:1:1: this does not fit");
    assert_contains(&error_with(text, &with_vars(&[("tags", "[a]")])), "-var tags:1:2: `a` cannot be used here");
    assert_contains(&error_with(text, &with_vars(&[("cuont", "1")])), "did you mean `count`?");
    let options = Options { var_files: pairs(&[("v.hcl", "count = 1\nsize = 2")]), ..Options::default() };
    assert_contains(&error_with(text, &options), "v.hcl:2:1: the job file declares no variable \"size\"");
}

#[test]
fn validation_sees_the_final_value() {
    let top_level = r#"variable "n" { default = 0 validation { condition = var.n > 0 error_message = "Too few." } }"#;
    assert_eq!(value_with("var.n", top_level, &with_vars(&[("n", "1")])), 1);
    assert_contains(&error(&expression_file("1", top_level)), "the variable \"n\" is not valid: Too few.");
}

#[test]
fn locals_can_come_in_any_order_but_not_in_a_cycle() {
    let top_level = r#"locals { a = "${local.c}!" } locals { c = local["b"] + var.n b = 1 } variables { n = 2 }"#;
    assert_eq!(value_with("local.a", top_level, &Options::default()), "3!");
    let cycle = "locals { a = local.b b = [local.c] c = try(local.b, 1) }";
    assert_contains(&error(&expression_file("1", cycle)), "depend on themselves: b -> c -> b");
}

#[test]
fn the_way_a_file_is_saved_makes_no_difference() {
    let clean = task_file("# note\ntemplate {\ndata = <<-EOF\n  a\n\n    ${1}\n  EOF\n}");
    let expected = document(&clean, &Options::default()).job;
    let utf16 = "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let texts =
        [format!("\u{feff}{clean}"), clean.replace('\n', "\r\n"), clean.replace('\n', "\r"), clean.trim_end().into()];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(read("test.hcl", &bytes, &Options::default()).unwrap().job, expected);
    }
    assert_eq!(
        value_with(
            "var.x",
            "variable \"x\" {}",
            &Options { var_files: pairs(&[("v", "x = <<E\r\na\r\nE")]), ..Options::default() }
        ),
        "a\n"
    );
}

#[test]
fn json_reads_the_same_with_or_without_its_wrapper() {
    let expected = job(r#"group "g" { count = 2 task "t" { env { path = "x" } } }"#);
    let bare = r#"{"id": "j", "Name": "j", "TaskGroups": [{"Name": "g", "count": 2,
        "Tasks": [{"Name": "t", "Env": {"path": "x"}}]}]}"#;
    for text in [bare.to_owned(), format!("\u{feff} {{\"Job\": {bare}}}"), expected.to_string()] {
        assert_eq!(document(&text, &Options::default()).job, expected);
    }
}

#[test]
fn json_keeps_unknown_keys_and_warns_of_unused_variables() {
    let read = document(r#"{"ID": "j", "Tpye": "batch"}"#, &with_vars(&[("a", "1")]));
    assert_eq!(read.job["Tpye"], "batch");
    assert_contains(&read.warnings.to_string(), "-var and -var-file have no effect");
}
