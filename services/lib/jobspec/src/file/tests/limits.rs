//! Hostile and damaged files end in an error, never in a panic or a long wait.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::file::MAX_FILE_BYTES;
use crate::file::limits::{MAX_DEPTH, MAX_TOKENS};

#[test]
fn an_oversized_file_is_refused() {
    assert_contains(&error(&" ".repeat(MAX_FILE_BYTES + 1)), "larger than the limit of 4 MiB");
    assert_contains(&error(&expression_file(&"1,".repeat(MAX_TOKENS), "")), "split the job");
    assert_contains(&error(&format!("{{\"ID\": [{}1]}}", "1,".repeat(MAX_TOKENS))), "split the job");
}

#[test]
fn deep_nesting_of_any_kind_is_refused() {
    for opener in ["[", "(", "{a=", "{a ", "\"${", "f(", "x[", "<<E\n${"] {
        assert_contains(&error(&expression_file(&opener.repeat(10_000), "")), "levels deep");
    }
    assert_contains(&error(&"a {".repeat(10_000)), "levels deep");
    assert_contains(&error(&format!("{{\"a\":{}", "[".repeat(10_000))), "invalid JSON");
    for (before, after) in [("!", ""), ("- ", ""), ("1+", ""), ("1?1:", ""), ("", "[*]"), ("", ".a")] {
        let chain = format!("{}x{}", before.repeat(10_000), after.repeat(10_000));
        assert_contains(&error(&expression_file(&chain, "")), "test.hcl:6:");
    }
    let directives = format!("\"{}{}\"", "%{if true}".repeat(1000), "%{endif}".repeat(1000));
    assert_contains(&error(&expression_file(&directives, "")), "test.hcl:6:");
    assert_contains(&error(&expression_file(&format!("yamldecode(\"{}\")", "- ".repeat(10_000)), "")), "levels deep");
}

#[test]
fn the_deepest_nesting_allowed_works_from_a_small_stack() {
    let depth = MAX_DEPTH - 6;
    let expression = format!("{}1{}", "abs(".repeat(depth), ")".repeat(depth));
    let reader = std::thread::Builder::new().stack_size(128 << 10).spawn(move || value(&expression));
    assert_eq!(reader.unwrap().join().unwrap(), 1);
}

/// A file with the locals `l0` to `l{count}`. Each is defined as `step`, in which `@` stands for the next local.
fn chain(count: usize, step: &str) -> String {
    let links: String =
        (0..count).map(|n| format!("l{n} = {}\n", step.replace('@', &format!("local.l{}", n + 1)))).collect();
    expression_file("local.l0", &format!("locals {{\n{links}l{count} = \"x\"\n}}"))
}

#[test]
fn chains_of_locals_may_be_long_but_cannot_grow_without_bound() {
    assert_eq!(
        document(&chain(5000, "@"), &Options::default()).job["TaskGroups"][0]["Tasks"][0]["Config"]["x"][0],
        "x"
    );
    assert_contains(&error(&chain(100, "[@]")), "levels deep");
    assert_contains(&error(&chain(100, "\"${@}${@}\"")), "computes more than");
}

#[test]
fn work_is_bounded_and_try_cannot_hide_that() {
    check_errors(
        r#"
        range(1e9) --> at most 1024 numbers
        indent(1e15, "a\nb") --> computes more than
        try(indent(1e15, "a\nb"), 1) --> computes more than
        can(indent(1e15, "a\nb")) --> computes more than
        replace(indent(1e5, "\n"), " ", indent(1e5, "\n")) --> computes more than
        regex_replace(indent(1e5, "\n"), " ", indent(1e5, "\n")) --> computes more than
        join(indent(1e6, "\n"), range(1000)) --> computes more than
        formatlist("%s%s", range(1000), indent(1e6, "\n")) --> computes more than
        setproduct([indent(1e5, "\n")], range(1000), range(1000)) --> computes more than
        [for a in range(1000) : [for b in range(1000) : indent(1e5, "\n")]] --> computes more than
        regex_replace(indent(1e6, "\n"), " {999}x", "") --> so long a text
        bcrypt("a", 31) --> the cost can be at most
        "#,
    );
    let aliases: String = (1..30).map(|n| format!("- &a{n} [*a{0}, *a{0}]\\n", n - 1)).collect();
    let bomb = format!("yamldecode(\"- &a0 {}\\n{aliases}\")", "x".repeat(10_000));
    assert_contains(&error(&expression_file(&bomb, "")), "computes more than");
    let blocks = "dynamic \"service\" { for_each = range(1000) content { \
        dynamic \"check\" { for_each = range(1000) content {} } } }";
    assert_contains(&error(&task_file(blocks)), "computes more than");
}

const SAMPLE: &str = r#"variable "n" { type = list(number) default = [1, 2] }
locals { m = { for i, v in var.n : "é${i}" => v * 2 if v > 0 } }
job "j" { task "t" {
  config { a = [{ b { c = format("%5.1f", 1) } }, local.m["é0"], try(var.n[*].x, meta.y)] }
  dynamic "template" { for_each = local.m content { splay = "1.5s" data = <<-E
    %{ for x in var.n ~} ${ attr.z } ${X:-1} %{ endfor }
    E
} } } }
"#;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_gives_a_job_or_an_error_with_a_position(
        edits in prop::collection::vec((0..SAMPLE.len(), 0..3_usize, r#"[\[\]{}()"$%~<=.,:?*\\\n#é0a-]{0,2}"#), 0..4),
    ) {
        let mut text = SAMPLE.to_owned();
        for (offset, length, insert) in &edits {
            text.replace_range(text.floor_char_boundary(*offset)..text.floor_char_boundary(offset + length), insert);
        }
        if let Err(errors) = read("test.hcl", text.as_bytes(), &Options::default()) {
            prop_assert!(!edits.is_empty(), "{errors}");
            prop_assert!(errors[0].location.line <= text.lines().count() + 1);
            prop_assert!(errors.render(false).contains("test.hcl"));
        }
    }
}
