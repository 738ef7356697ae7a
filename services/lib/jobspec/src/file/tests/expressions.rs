//! Operators, collections, strings and heredocs.

use super::*;

#[test]
fn operators_convert_their_operands() {
    check_values(
        r#"
        2 + 3 * 4 - 1 - 1 --> 12
        "1" + 2 --> 3
        [10 / 4, -7 % 3, 1 / 3 * 3] --> [2.5, -1, 1]
        "${0.1 + 0.2} ${1.1 * 100} ${1 / 0}" --> "0.3 110 +Inf"
        !true || 1 < 2 && 2 >= 2 --> true
        [1 == "1", [1] == [1], null != null] --> [false, true, false]
        "true" ? 1 : 2 --> 1
        true ? 1 : "none" --> "1"
        true ? 1 : [][0] --> 1
        "#,
    );
}

#[test]
fn long_whole_numbers_keep_their_digits() {
    check_values(
        r#"
        9007199254740993 --> 9007199254740993
        "n${123456789012345678901234567 + 1}" --> "n123456789012345678901234568"
        jsondecode("-9007199254740993") --> -9007199254740993
        "#,
    );
}

#[test]
fn collections_can_be_built_and_looked_into() {
    check_values(
        r#"
        ["a", "b"]["1"] --> "b"
        [[7]].0.0 --> 7
        [{ a = [1] }, { a = [2] }][*].a[0] --> [1, 2]
        [{ a = [1] }, { a = [2] }].*.a[0] --> [1]
        [null[*], "a"[*]] --> [[], ["a"]]
        { a = 1, "a" = 2, ("b") : 3, 4 = 5 } --> {"a": 2, "b": 3, "4": 5}
        [for i, v in ["a", "b"] : "${i}${v}" if i > 0] --> ["1b"]
        [for k, v in { b = 1, a = 2 } : k] --> ["a", "b"]
        { for k, v in { b = 1, a = 1 } : v => k... } --> {"1": ["a", "b"]}
        [for x in [8] : "${x/2/2}"] --> [2]
        "#,
    );
}

#[test]
fn unknown_names_are_kept_for_run_time() {
    check_values(
        r#"
        "${attr.kernel.name}-${NOMAD_PORT_a-b}" --> "${attr.kernel.name}-${NOMAD_PORT_a-b}"
        "${ meta.rack }" --> "${ meta.rack }"
        NOMAD_ALLOC_DIR --> "${NOMAD_ALLOC_DIR}"
        "${meta["a.b"]}" --> "${meta[\"a.b\"]}"
        upper(meta.rack) --> "${META.RACK}"
        [for x in ["a"] : "${x}${y}"] --> ["a${y}"]
        "#,
    );
}

#[test]
fn strings_have_escapes_and_directives() {
    check_values(
        r#"
        "\t\"\\\u00e9 $${a} %%{b} $$${c} 100% $" --> "\t\"\\é ${a} %{b} $${c} 100% $"
        "${true}" --> true
        "%{ for x in [1, 2] }${x}\n\"%{ if x == 1 },%{ else }.%{ endif }%{ endfor }" --> "1\n\",2\n\"."
        "a ${~ "b" ~} c" --> "abc"
        "#,
    );
}

#[test]
fn heredocs_keep_their_text() {
    assert_eq!(value("<<E\n  a\\n \"b\"\n EE\n  E"), "  a\\n \"b\"\n EE\n");
    assert_eq!(value("<<E\nE"), "");
    assert_eq!(value("upper(<<E\na\nE\n)"), "A\n");
    assert_eq!(value("<<E\n%{ for x in [1, 2] ~}\n  a${x}\n%{ endfor ~}\n\nz\nE"), "  a1\n  a2\n\nz\n");
}

#[test]
fn indented_heredocs_lose_only_the_indent_that_all_lines_share() {
    assert_eq!(value("<<-E\n    a\n\n \n      ${\"b\"}\n    E"), "a\n\n \n  b\n");
    assert_eq!(value("<<-E\n#!/bin/env\n${\"x\"}\n  #!/bin/env\nE"), "#!/bin/env\nx\n  #!/bin/env\n");
    assert_eq!(value("<<-E\n  a\n${\"x\"}\nE"), "  a\nx\n");
}

#[test]
fn wrong_expressions_say_what_is_wrong() {
    check_errors(
        r#"
        "a${null}" --> expected a string, found null
        "a${[1]}" --> expected a string, found a list
        1 + "x" --> expected a number, found the string "x"
        1 / 0 --> expected a finite number
        0 / 0 --> not a number
        [1][1] --> there is no item 1 in a list of 1
        { port = 1 }.prot --> did you mean `port`?
        { for x in [1, 1] : x => x } --> the key "1" occurs twice
        meta[upper("a")] --> `meta` is not known while the file is read
        30s --> `30s` is not a number
        'a' --> strings go in plain double quotes
        "a\d" --> unknown escape sequence
        "%{http_code}" --> write `%%{`
        "#,
    );
}
