//! The functions that a job file can call.

use std::fs;

use serde_json::json;

use super::*;

#[test]
fn collections() {
    check_values(
        r#"
        [chunklist([1, 2, 3], 2), coalesce(null, "", "a"), coalescelist([], [1])] --> [[[1, 2], [3]], "", [1]]
        [compact(["", null, 1]), concat([1], ["a"]), contains([1], "1"), distinct([1, "1", 2])]
            --> [["1"], [1, "a"], false, ["1", "2"]]
        [element([1, 2], 3), flatten([[1, [2]], [], 3]), index(["a", "b"], 1), length([1])] --> [2, [1, 2, 3], "b", 1]
        [keys({ b = 1, a = 2 }), values({ b = 1, a = 2 }), lookup({}, "a", 3), zipmap(["a"], [1])]
            --> [["a", "b"], [2, 1], 3, {"a": 1}]
        [merge(null, { a = 1 }, { a = 2 }), slice([1, 2, 3], 1, 2), sort([9, 10])] --> [{"a": 2}, [2], ["10", "9"]]
        [range(2), range(3, 1), range(0, 1, 0.5), setproduct([1, 2], ["a"])]
            --> [[0, 1], [3, 2], [0, 0.5], [[1, "a"], [2, "a"]]]
        [setunion([10, 2], [2]), setintersection([1, 2], [2, 3])] --> [[2, 10], [2]]
        setintersection([1, 2], ["1"]) --> ["1"]
        [can([][0]), try({}.a, 3), convert(["b", "a", "b"], set(string))] --> [false, 3, ["a", "b"]]
        "#,
    );
}

#[test]
fn numbers() {
    check_values(
        r#"
        [abs(-1), ceil(1.2), floor(-1.2), log(16, 2), pow(2, 10), signum(-3)] --> [1, 2, -2, 4, 1024, -1]
        [max(1, "5"), min([3, 2]...), parseint("-ff", 16), parseint("aA", 62)] --> [5, 2, -255, 656]
        "#,
    );
}

#[test]
fn strings() {
    check_values(
        r#"
        [chomp("a\r\n"), indent(2, "a\nb"), join("-", ["a", 1]), lower("É"), upper("ßé")]
            --> ["a", "a\n  b", "a-1", "é", "ßÉ"]
        [replace("a.b", ".", "/"), regex_replace("a1b22", "(\\d+)", "<$1>"), split(",", "a,,b")]
            --> ["a/b", "a<1>b<22>", ["a", "", "b"]]
        [strlen("é👍🏽"), strrev("ab"), reverse("ab"), substr("hello", -3, 2), title("a b-c d_e")]
            --> [2, "ba", "ba", "ll", "A B-C D_e"]
        [trim("?a!", "!?"), trimprefix("ab", "a"), trimsuffix("ab", "b"), trimspace(" a\n")] --> ["a", "b", "a", "a"]
        format("%+d|%-3d|%04d|%#x|%b|%5.1f|%e|%%", 1, 2, -3, 255, 5, 1.26, 1500)
            --> "+1|2  |-003|0xff|101|  1.3|1.500000e+03|%"
        format("%.2s|%3s|%q|%t|%v|%v|%[1]v", "abc", "é", "a", true, [1], 1234567)
            --> "ab|  é|\"a\"|true|[1]|1.234567e+06|abc"
        formatlist("%s:%d", ["a", "b"], 80) --> ["a:80", "b:80"]
        "#,
    );
}

#[test]
fn encodings() {
    check_values(
        r#"
        [base64encode("é"), base64decode("YQ=="), urlencode("a b/~*")] --> ["w6k=", "a", "a+b%2F~%2A"]
        csvdecode("a,b\n1,\"x,y\"\n") --> [{"a": "1", "b": "x,y"}]
        [jsondecode("[1, null]"), jsonencode({ b = "<", a = 1.5 })] --> [[1, null], "{\"a\":1.5,\"b\":\"\\u003c\"}"]
        yamldecode("a: &x [1, '2', off, 0x10]\nb: *x\nc: 2001-02-03")
            --> {"a": [1, "2", false, 16], "b": [1, "2", false, 16], "c": "2001-02-03T00:00:00Z"}
        yamlencode({ a = [1, { b = "x\ny\n" }], c = { d = [] } })
            --> "\"a\":\n- 1\n- \"b\": |\n    x\n    y\n\"c\":\n  \"d\": []\n"
        [yamlencode("a"), yamlencode(1)] --> ["\"a\"\n", "1\n...\n"]
        "#,
    );
}

#[test]
fn hashes() {
    check_values(
        r#"
        [md5("a"), uuidv5("dns", "a")]
            --> ["0cc175b9c0f1b6a831c399e269772661", "4f3f2898-69e3-5a0d-820a-c4e87987dbce"]
        [sha1("a"), substr(sha256("a"), 0, 8), substr(sha512("a"), 0, 8)]
            --> ["86f7e437faa5a7fce15d1ddcb9eaeaea377667b8", "ca978112", "1f40fc92"]
        [strlen(uuidv4()), uuidv4() == uuidv4(), substr(bcrypt("a", 4), 0, 7)] --> [36, false, "$2a$04$"]
        "#,
    );
}

#[test]
fn times() {
    check_values(
        r#"
        formatdate("EEE D MMM YYYY H:mm aa 'at' Z", "2024-03-09T15:04:05-08:00")
            --> "Sat 9 Mar 2024 3:04 pm at -08:00"
        timeadd("2024-02-28T23:00:00Z", "25h") --> "2024-03-01T00:00:00Z"
        "#,
    );
}

#[test]
fn addresses() {
    check_values(
        r#"
        [cidrhost("10.1.2.3/16", 5), cidrhost("fd00::/120", -1), cidrnetmask("10.0.0.0/12")]
            --> ["10.1.0.5", "fd00::ff", "255.240.0.0"]
        cidrsubnet("10.0.0.0/8", 8, 2) --> "10.2.0.0/16"
        cidrsubnets("10.1.0.0/16", 4, 8, 4) --> ["10.1.0.0/20", "10.1.16.0/24", "10.1.32.0/20"]
        "#,
    );
}

#[test]
fn paths() {
    check_values(
        r#"
        [basename("a/b/"), dirname("a/b/c"), dirname("a"), pathexpand("a/~")] --> ["b", "a/b", ".", "a/~"]
        "#,
    );
}

#[test]
fn rsa_decryption() {
    // A 512-bit key that was made for this test and protects nothing.
    let key = "MIIBPAIBAAJBAMjEkKQ0LSVaP/R2ed8JJOYA0zR6yaorrTZtHU18pGKJEIJZTrzI\
        ZwJ7yy7QqtCAnGqrxyBGJkQ72f9g7KMkwocCAwEAAQJBAIDZzu7j4bmgU32E8DCZ\
        wMmw69w5leYWRAOzQeQyQ5pMtFXe3QT6szQDh732I7NatfGy/TFCchPO9rBF7vho\
        aNkCIQDqeUtJUhoMrJHXg1OLSLh+tDMOrxxNwqSo9Inb9HcwEwIhANszGTC8DUTm\
        qxY/8uvfQ9zm/iQdcPBbdYTCYkJ1/jo9AiEAsqPE61DFDgDwgHzKyuSVw9rwx3A8\
        pTX1k8/ztIP1xscCIQCINi+gJiuEtmZ4dBKrWlkca3pfzN/CrMLRVc2jiRkK7QIg\
        X+YNpc6aXtOcGEhQrG43bQCmmhHAIAYiaqNMVsolPTw=";
    let message = "ZfgMsZS0mbvPjLjjf9xoW3xrRSEoK+Thn5QxoiBP4q2RQeWbOvpjkijXfMIy+QSaDC5H+/6PhDmb2zsmGSih0w==";
    assert_eq!(value(&format!("rsadecrypt(\"{message}\", \"{key}\")")), "hello");
    check_errors(&format!("rsadecrypt(\"AAAA\", \"{key}\") --> not encrypted for this key"));
    check_errors("rsadecrypt(\"AAAA\", \"AAAA\") --> must be an RSA private key");
}

#[test]
fn files_are_read_from_the_base_directory() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir_all(directory.path().join("conf/extra")).unwrap();
    for name in ["a.txt", "conf/b.txt", "conf/c.md", "conf/extra/d.txt"] {
        fs::write(directory.path().join(name), "${hi}\n").unwrap();
    }
    let options = Options { base_dir: Some(directory.path().into()), ..Options::default() };
    let value = |expression| value_with(expression, "", &options);
    assert_eq!(value(r#"[file("a.txt"), filebase64("a.txt")]"#), json!(["${hi}\n", "JHtoaX0K"]));
    assert_eq!(value(r#"[fileexists("a.txt"), fileexists("z")]"#), json!([true, false]));
    assert_eq!(value(r#"fileset("conf", "**/*.txt")"#), json!(["b.txt", "extra/d.txt"]));
    assert_eq!(value(r#"fileset(".", "conf/?.{md,txt}")"#), json!(["conf/b.txt", "conf/c.md"]));
    assert_eq!(value(r#"abspath("conf/../z")"#), json!(directory.path().join("z")));
    assert_contains(&error_with(&expression_file(r#"file("conf")"#, ""), &options), "not a regular file");
}

#[test]
fn without_a_base_directory_nothing_of_the_host_shows() {
    check_errors(
        r#"
        file("Cargo.toml") --> files cannot be used here
        filebase64("Cargo.toml") --> files cannot be used here
        fileexists("Cargo.toml") --> files cannot be used here
        fileset(".", "*") --> files cannot be used here
        abspath(".") --> files cannot be used here
        pathexpand("~") --> files cannot be used here
        "#,
    );
}

#[test]
fn wrong_calls_name_the_function_and_the_argument() {
    check_errors(
        r#"
        upper() --> `upper` takes 1 argument, not 0
        join(",", "a") --> `join`: argument 2: expected a list
        element([], 0) --> the list is empty
        slice([1], 1, 0) --> is not within a list of 1
        format("%d", 1, 2) --> uses 1 of the 2 values
        format("%[0]d", 1) --> there is no value for `%[0]d`
        cidrhost("10.0.0.0/24", 256) --> no host number 256
        cidrsubnets("10.0.0.0/24", 1, 1, 1) --> no addresses are left for subnet 3
        "#,
    );
}

#[test]
fn no_function_panics_on_odd_arguments() {
    use crate::file::limits::Budget;
    use crate::file::value::Value;

    let odd =
        json!([null, "", "é%", "::/0", "9999-12-31T23:59:59Z", 0, -1, 128, 0.5, i64::MIN, 1e300, [], [null, [1]], {}]);
    let odd = Value::from(odd);
    let odd = odd.as_list().unwrap();
    for name in crate::file::functions::names().filter(|name| *name != "bcrypt") {
        let function = crate::file::functions::find(name).unwrap();
        for count in 0..=3 {
            for number in 0..odd.len().pow(count) {
                let arguments: Vec<_> =
                    (0..count).map(|position| odd[number / odd.len().pow(position) % odd.len()].clone()).collect();
                if let Err(message) = function.call(&arguments, None, &Budget::default()) {
                    assert_contains(&message, name);
                }
            }
        }
    }
}

#[test]
fn the_manual_lists_every_function() {
    let manual = include_str!("../../../../../../docs/jobs/job-language.md");
    for name in crate::file::functions::names() {
        assert_contains(manual, &format!("`{name}`"));
    }
}
