//! The files that orchctl and orchd read, in the encodings that editors save and the formats that `nomad` writes.

use std::fs;
use std::path::Path;

use orch_tests::cluster::{Api, Cluster, Output, Role, example, orchctl, orchd};
use serde_json::json;

/// Returns the text in the encodings, line endings and paddings that editors and shells produce.
fn encodings_of(text: &str) -> Vec<Vec<u8>> {
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(unit).collect()
    };
    let texts = [
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        text.trim_end().into(),
        format!("\n{text} \n\n"),
        format!("# Größe\n// and\n/* more */\n{text}"),
    ];
    texts.map(String::into_bytes).into_iter().chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]).collect()
}

/// Writes `bytes` to the file `name` in `dir`, and runs orchctl there with the arguments in `line`.
fn run(api: &Api, dir: &Path, (name, bytes): (&str, impl AsRef<[u8]>), line: &str) -> Output {
    fs::write(dir.join(name), bytes).unwrap();
    Output::of(api.orchctl_command().args(line.split(' ')).current_dir(dir))
}

#[track_caller]
fn assert_fails(output: Output, expected: &str) {
    assert!(output.code == Some(1) && output.stderr.contains(expected), "{}", output.stderr);
}

#[test]
fn job_files_and_var_files_read_the_same_however_they_were_saved() {
    let dir = tempfile::tempdir().unwrap();
    let unreachable_api = Api::new(orch_harness::free_port());
    let read = |file: (&str, &[u8]), extra: &str| {
        run(&unreachable_api, dir.path(), file, &format!("job run --output {extra}"))
    };
    let hcl = include_str!("nomad/web.nomad.hcl");
    let job = read(("web.hcl", hcl.as_bytes()), "--var release=2 web.hcl").json();
    let json = format!("{job:#}\n");
    for (text, extra) in [
        (hcl, "--var release=2 file"),
        (&json, "file"),
        ("canary = 0\nrelease = \"2\"\n", "--var-file file web.hcl"),
        ("{\n  \"release\": \"2\"\n}\n", "--var-file file web.hcl"),
    ] {
        for bytes in encodings_of(text) {
            assert_eq!(read(("file", &bytes), extra).json(), job, "{}", String::from_utf8_lossy(&bytes));
        }
    }
    assert_fails(
        read(("file", b"{\n  // why\n  \"ID\": \"a\"\n}"), "file"),
        "file:2:3: invalid JSON: it cannot hold a comment",
    );
    assert_fails(read(("file", b"\nrelease = \"gr\xf6\xdfe\""), "--var-file file web.hcl"), "line 2 is not UTF-8");
    assert_fails(read(("vars", b"{\"canary\": 1,}"), "--var-file vars web.hcl"), "error: vars has 1 problem");
}

#[test]
fn validate_goes_through_every_file() {
    let dir = tempfile::tempdir().unwrap();
    let good = example("hello.nomad.hcl");
    let bad = dir.path().join("bad.hcl");
    fs::write(&bad, "job \"bad\" {\n  colour = 1\n}\n").unwrap();
    let output = Output::of(orchctl().args(["job", "validate"]).arg(&bad).args([&good, "none.hcl", &good]));
    assert_eq!(output.stdout.matches("Job \"hello\" in").count(), 2, "{}", output.stdout);
    assert!(
        output.stderr.contains("bad.hcl:2:3") && output.stderr.contains("cannot read none.hcl"),
        "{}",
        output.stderr
    );
    assert_fails(output, "2 of 4 files");
    Output::of(orchctl().args(["job", "validate", &good, &good])).ok();
}

#[test]
fn a_configuration_file_reads_the_same_however_it_was_saved() {
    let dir = tempfile::tempdir().unwrap();
    let start = |bytes: &[u8]| {
        fs::write(dir.path().join("orchd.conf"), bytes).unwrap();
        Output::of(orchd().args(["dev", "--config", "orchd.conf"]).current_dir(&dir)).stderr
    };
    // An invalid value on the last line proves that the whole file was read, and keeps orchd from starting.
    for text in ["acl = true\nkeep-jobs = \"lång\"\n", "{\n  \"acl\": true,\n  \"keep-jobs\": \"lång\"\n}\n"] {
        for printed in encodings_of(text).iter().map(|bytes| start(bytes)) {
            assert!(printed.contains("invalid value 'lång' for '--keep-jobs"), "{printed}");
        }
    }
    for (text, expected) in [
        ("acl = true\rkeep-job = \"1h\"\r", "orchd.conf:2:1: `orchd dev` has no setting `keep-job`"),
        ("{\n\"acl\": \"yes\"}", "orchd.conf:2:8: `acl` takes true or false"),
        ("\nname {\n}\n", "orchd.conf:2:1: `name` is a block"),
    ] {
        let printed = start(text.as_bytes());
        assert!(printed.contains(expected), "{printed}");
    }
}

#[test]
fn specifications_are_read_as_nomad_reads_them() {
    let cluster = Cluster::without_nats().with(Role::Dev, "n1", &[]).ready();
    let api = cluster.api();
    let apply = |text: &[u8], line: &str| run(&api, cluster.dir(), ("spec.txt", text), line);

    let hcl = "path = \"app\"\nitems {\n  user = \"größe\"\n  port = 5432\n}\n";
    let json = "{\n  \"Path\": \"app\",\n  \"Items\": {\"user\": \"größe\", \"port\": \"5432\"}\n}\n";
    for bytes in [encodings_of(hcl), encodings_of(json)].concat() {
        apply(&bytes, "var put @spec.txt").ok();
        assert_eq!(api.get("var/app")["Items"], json!({"user": "größe", "port": "5432"}));
        api.call("DELETE", "var/app", "");
    }
    apply(br#"{"Items": {"user": "app"}}"#, "var put db user=named @spec.txt").ok();
    for read_back in [&["var", "get", "-out=hcl", "db"], &["var", "get", "-out=json", "db"]] {
        apply(api.nomad(read_back).ok().as_bytes(), "var put @spec.txt more=1").ok();
    }
    let read_back = api.orchctl(&["var", "get", "--json", "db"]).ok();
    apply(read_back.as_bytes(), "var put copy @spec.txt").ok();
    assert_eq!(api.get("var/copy")["Items"], json!({"user": "named", "more": "1"}));
    apply(read_back.as_bytes(), "var put @spec.txt more=2").ok();
    assert_fails(apply(read_back.as_bytes(), "var put @spec.txt more=3"), "was last set at index");
    apply(b"items {\n  a = \"${x} %{y} $${z}\"\n}\n", "var put signs @spec.txt").ok();
    assert_eq!(api.get("var/signs")["Items"], json!({"a": "${x} %{y} $${z}"}));
    apply(br#"{"Path": "only an item"}"#, "var put flat @spec.txt").ok();
    assert_fails(apply(b"{\n\"a\": 1.10}", "var put x @spec.txt"), "spec.txt:2:6: the value of \"a\" must be text");
    assert_fails(apply(b"items {\n}\npth = \"a\"\n", "var put x @spec.txt"), "spec.txt:3:1: orch has no setting `pth`");

    let settings = "description = \"Größe\"\nmeta {\n  floor = \"3\"\n}\n";
    for (text, line, path) in [
        (format!("name = \"team\"\n{settings}"), "namespace apply spec.txt", "namespace/team"),
        (format!("node_pool \"team\" {{\n{settings}}}\n"), "node pool apply spec.txt", "node/pool/team"),
    ] {
        apply(text.as_bytes(), line).ok();
        let read_back = api.get(path).to_string();
        for bytes in encodings_of(&text).into_iter().chain([read_back.into()]) {
            api.delete(path);
            apply(&bytes, line).ok();
            let scope = api.get(path);
            assert_eq!(json!([scope["Description"], scope["Meta"]]), json!(["Größe", {"floor": "3"}]));
        }
    }
    assert_fails(
        apply(b"name = \"a\"\nquota = \"q\"\n", "namespace apply spec.txt"),
        "spec.txt:2:1: orch has no setting `quota`",
    );

    let since = |day| api.orchctl(&["events", "tail", "--no-follow", "--type=VariableSet", "--since", day]).ok();
    assert!(since("2020-01-31").contains("copy") && since("2200-01-31 12:00").is_empty());
}

#[test]
fn secrets_and_policies_read_the_same_however_they_were_saved() {
    const SECRET: &str = "11111111-1111-4111-8111-111111111111";
    let cluster = Cluster::without_nats().with(Role::Dev, "n1", &["--acl"]);
    let api = cluster.api();
    api.wait_for("status/leader", |leader| leader != "");
    run(&api, cluster.dir(), ("secret", encodings_of(&format!("{SECRET}\n")).pop().unwrap()), "acl bootstrap secret")
        .ok();
    let rules = "node {\n  policy = \"read\"\n}";
    for bytes in encodings_of(rules) {
        run(&api, cluster.dir(), ("rules", bytes), &format!("acl policy apply --token {SECRET} read rules")).ok();
        let policy = api.with_header("X-Nomad-Token", SECRET).get("acl/policy/read");
        assert!(policy["Rules"].as_str().unwrap().trim_end().ends_with(rules), "{policy}");
    }
}
