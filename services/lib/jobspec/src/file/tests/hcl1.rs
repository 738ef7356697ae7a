//! The syntax of HCL 1, which Nomad does not read any more. Each form must mean the same as its HCL 2 equivalent.

use serde_json::json;

use super::*;

#[test]
fn quoted_key() {
    assert_eq!(task(r#"env { "PUID" = "1000" }"#), task(r#"env { PUID = "1000" }"#));
    assert_eq!(task(r#"env { "a b/c" = 1 }"#)["Env"], json!({"a b/c": "1"}));
}

#[test]
fn several_items_on_one_line() {
    assert_eq!(task("resources { cpu=20 memory=100 }"), task("resources {\ncpu = 20\nmemory = 100\n}"));
    assert_eq!(value(r#"{ a = 1 - 2 "b" = true ? 1 : 2 c = [3] }"#), json!({"a": -1, "b": 1, "c": [3]}));
}

#[test]
fn nested_block_on_one_line() {
    assert_eq!(
        task(r#"resources { network { mbits = 1 port "a" {} port "b" { static = 80 } } }"#),
        task("resources {\nnetwork {\nmbits = 1\nport \"a\" {}\nport \"b\" {\nstatic = 80\n}\n}\n}"),
    );
}

#[test]
fn comma_after_an_attribute() {
    assert_eq!(task("env {\na = 1,\nb = 2, # two\n},"), task("env {\na = 1\nb = 2\n}"));
}

#[test]
fn interpolation_that_is_not_an_expression() {
    for text in ["${X:-2}", "${meta.3d}", "${#list[@]} ${list[@]}", "${path%%.*} ${path##*/} ${A/x/y}"] {
        assert_eq!(value(&format!("\"{text}\"")), text);
        assert_eq!(value(&format!("<<E\n{text} ${{1 + 1}}\nE")), format!("{text} 2\n"));
    }
}

#[test]
fn block_inside_an_object() {
    assert_eq!(
        value("{\ntype = \"bind\"\nbind_options {\npropagation = \"rshared\"\n}\n}"),
        json!({"type": "bind", "bind_options": [{"propagation": "rshared"}]}),
    );
    check_errors("{ a { b = 1 } a { b = 2 } } --> a block cannot be repeated inside an object");
}

#[test]
fn dotted_key() {
    assert_eq!(task("meta { a.b.c = 1 }")["Meta"], json!({"a.b.c": "1"}));
    assert_eq!(task("meta = { a.b.c = 1 }")["Meta"], json!({"a.b.c": "1"}));
}

#[test]
fn block_written_as_an_attribute() {
    assert_eq!(task("resources = { cpu = 20 }"), task("resources { cpu = 20 }"));
    assert_eq!(task(r#"config = { image = "a" }"#), task(r#"config { image = "a" }"#));
    assert_eq!(task(r#"service = [{ port = "a" }, {}]"#), task("service { port = \"a\" }\nservice {}"));
}

#[test]
fn attribute_set_twice() {
    let read = document(&task_file("user = \"a\"\nuser = \"b\""), &Options::default());
    assert_eq!(read.job["TaskGroups"][0]["Tasks"][0]["User"], "b");
    assert_contains(&read.warnings.to_string(), "test.hcl:4:1: warning: \"user\" is set again further down");
}

#[test]
fn opening_brace_on_the_next_line() {
    assert_eq!(
        job("group \"g\" # web\n{\nrestart\n{\nattempts = 1\n}\n}"),
        job("group \"g\" {\nrestart {\nattempts = 1\n}\n}")
    );
}

#[test]
fn task_directly_under_the_job() {
    assert_eq!(
        job("group \"g\" {}\ntask \"t\" { driver = \"exec\" }"),
        job("group \"t\" {\ntask \"t\" { driver = \"exec\" }\n}\ngroup \"g\" {}"),
    );
}

#[test]
fn positions_are_right_after_hcl1_syntax() {
    let text = task_file(r#"env { "é" = "${X:-2}", b = { a { c = "\n" } d.e = nope(1) } }"#);
    assert_contains(&error(&text), "test.hcl:4:51: there is no function `nope`");
}
