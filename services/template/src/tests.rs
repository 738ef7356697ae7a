use std::cell::Cell;
use std::time::Duration;

use orch_events::job::Labels;
use orch_events::query::{Host, Instance};
use orch_events::record::Stamp;
use orch_events::secret::Secret;
use orch_events::service::CheckStatus;
use orch_events::variable::{Metadata, Opened, VariableKey};
use orch_events::{AllocId, Index, JobKey, NodeId};

use super::*;

fn instance(port: u16, tag: &str, status: CheckStatus) -> Instance {
    Instance {
        id: format!("web-{port}"),
        name: "web".into(),
        job: JobKey::new("default", "web").unwrap(),
        alloc: AllocId::from_u128(port.into()),
        node: Host {
            id: NodeId::from_u128(1),
            name: "n1".into(),
            datacenter: "dc1".into(),
            address: [10, 0, 0, 1].into(),
        },
        address: "10.0.0.1".into(),
        port: Some(port),
        tags: vec![tag.into()],
        meta: [("rack".into(), tag.into())].into(),
        tagged_addresses: Labels::new(),
        weights: None,
        status,
    }
}

fn facts() -> Facts {
    let stamp = Stamp { index: Index::ZERO, time: Timestamp::from_nanos(0) };
    let metadata = Metadata { key: VariableKey::new("default", "nomad/jobs"), created: stamp, modified: stamp };
    let items = [("user".into(), Secret::new("ann")), ("pass".into(), Secret::new("x y"))].into();
    let web = vec![instance(1, "a", CheckStatus::Passing), instance(2, "b", CheckStatus::Critical)];
    let keys = [("app/a".into(), Secret::new("1")), ("app/b/c".into(), Secret::new("2"))].into();
    let answers = [
        (Query::Variables { prefix: "nomad".into() }, Answer::Variables(vec![metadata.clone()])),
        (Query::Variable { path: "nomad/jobs".into() }, Answer::Variable(Some(Opened { metadata, items }))),
        (Query::Variable { path: "none".into() }, Answer::Variable(None)),
        (Query::Nodes, Answer::Nodes(vec![web[0].node.clone()])),
        (Query::Service { name: "web".into() }, Answer::Service(web.clone())),
        (Query::ConsulService { name: "web".into() }, Answer::Service(web)),
        (Query::ConsulService { name: "none".into() }, Answer::Service(Vec::new())),
        (Query::ConsulServices, Answer::Services(BTreeMap::new())),
        (Query::Service { name: "none".into() }, Answer::Service(Vec::new())),
        (Query::Services, Answer::Services(BTreeMap::new())),
        (Query::Key { key: "name".into() }, Answer::Key(Some(Secret::new("web")))),
        (Query::Key { key: "none".into() }, Answer::Key(None)),
        (Query::Tree { prefix: "app".into() }, Answer::Tree(keys)),
    ];
    answers.into_iter().map(|(query, answer)| (Need::Cluster(query), Arc::new(Fact::Answer(answer.into())))).collect()
}

fn surroundings() -> Surroundings {
    let env = [("WHO", "me"), ("node.datacenter", "dc1")].map(|(name, value)| (name.to_owned(), value.to_owned()));
    let time = Timestamp::from_nanos(1_798_220_205_446_000_000);
    Surroundings { env: Arc::new(env.into()), facts: facts(), time, error_on_missing_key: false }
}

fn render_in(around: Surroundings, text: &str) -> Outcome {
    source(text).render(around, &Allowance::untimed(Effort::Full)).outcome
}

fn source(text: &str) -> Source<'_> {
    Source { text, left: "{{", right: "}}" }
}

fn fault(text: &str) -> String {
    match render_in(surroundings(), text) {
        Outcome::Failed(fault) => fault.to_string(),
        other => panic!("{text} gave {other:?}"),
    }
}

/// Each line has a template, and what Nomad 1.11.3 made of it, or null where it failed.
#[test]
fn it_renders_as_nomad_does() {
    for line in include_str!("../testdata/nomad.jsonl").lines() {
        let (text, expected): (String, Option<String>) = serde_json::from_str(line).unwrap();
        match expected {
            Some(expected) => assert_eq!(render_in(surroundings(), &text), Outcome::Text(expected), "{text}"),
            None => drop(fault(&text)),
        }
    }
}

#[test]
fn it_reads_the_catalog_and_the_keys_and_writes_other_formats() {
    for (text, expected) in [
        (r#"{{ range service "web" }}{{ .Address }}:{{ .Port }} {{ .Node }}{{ end }}"#, "10.0.0.1:1 n1"),
        (r#"{{ len (service "web|any") }} {{ len (service "b.web" "critical") }} {{ service "web@dc2" }}"#, "2 1 []"),
        (r#"{{ range nomadService "b.web" }}{{ .Port }}{{ end }} {{ len (nomadService 1 "k" "web") }}"#, "2 1"),
        (r#"{{ range $tag, $all := service "web|any" | byTag }}{{ $tag }}{{ len $all }}{{ end }}"#, "a1b1"),
        (r#"{{ range $rack, $_ := service "web" | byMeta "rack,slot|int" }}{{ $rack }}{{ end }}"#, "a_00000"),
        (r#"{{ key "/name" }} {{ keyExists "none" }} {{ keyOrDefault "none" "d" }}"#, "web false d"),
        (
            r#"{{ range ls "app" }}{{ .Key }}{{ end }} {{ tree "app" | explode | toJSON }}"#,
            r#"a {"a":"1","b":{"c":"2"}}"#,
        ),
        (r#"{{ range (tree "app" | byKey).b }}{{ .Key }}={{ .Value }}{{ end }}"#, "c=2"),
        (
            r#"{{ (node "n1").Node.Address }} {{ range nodes }}{{ .Node }}{{ end }} {{ datacenters }}"#,
            "10.0.0.1 n1 [dc1]",
        ),
        (r#"{{ (nomadVar "nomad/jobs").Metadata.Path }} {{ nomadVarExists "none" }}"#, "nomad/jobs false"),
        (
            r#"{{ define "t" }}<{{ . }}>{{ end }}{{ executeTemplate "t" "a" | toUpper }} {{ template "t" 1 }}"#,
            "<A> <1>",
        ),
        (r#"{{ $l := split "," "a,b" }}{{ contains "a" $l }} {{ containsAll (split "," "a,c") $l }}"#, "true false"),
        (r#"{{ timestamp }} {{ timestamp "Mon Jan 2 15:04:05.000" }}"#, "2026-12-25T17:36:45Z Fri Dec 25 17:36:45.446"),
        (
            r#"{{ parseYAML "{a: [1, {k: '1', n: x}], b: {c: []}}" | toYAML }}"#,
            "a:\n- 1\n- k: \"1\"\n  \"n\": x\nb:\n  c: []",
        ),
        (
            r#"{{ parseYAML "{b: {c: [1]}, l: [{k: v}], s: x}" | toTOML }}"#,
            "s = \"x\"\n\n[b]\n  c = [1]\n\n[[l]]\n  k = \"v\"",
        ),
    ] {
        assert_eq!(render_in(surroundings(), text), Outcome::Text(expected.into()), "{text}");
    }
}

#[test]
fn one_pass_finds_all_that_is_missing() {
    let text = r#"[[ key "none" ]][[ service (key "name") ]][[ nomadVar "none" ]][[ index (service "new") 0 ]]"#;
    let source = Source { text, left: "[[", right: "]]" };
    let Rendering { needs, outcome, .. } = source.render(surroundings(), &Allowance::untimed(Effort::Full));
    let Outcome::Missing(missing) = outcome else { panic!("{outcome:?}") };
    let missing: Vec<_> = missing.iter().map(Need::to_string).collect();
    assert_eq!(missing, [r#"variable "none""#, r#"key "none""#, r#"service "new""#]);
    assert_eq!(needs.len(), 5);
}

#[test]
fn a_fault_has_its_line_and_no_value() {
    assert_eq!(fault("a\n{{ if false }}\n{{ nope }}{{ end }}"), r#"line 3: unknown function "nope""#);
    assert!(fault(r#"{{ with secret "a" }}{{ end }}"#).ends_with("it needs Vault"));
    assert!(fault("{{ sockaddr `GetAllInterfaces | sort \"size\" | attr \"name\"` }}").contains("only the filters"));
    assert_eq!(fault("{{ if 1 }}{{ $a := 1 }}{{ end }}{{ $a }}"), "line 1: the variable $a is not defined");
    assert_eq!(fault("\n{{ key `name` | parseInt }}"), "line 2: parseInt: the text is no such number");
    assert_eq!(fault("{{ range service `web` }}{{ .Prot }}{{ end }}"), "line 1: there is no field Prot");
    assert!(
        !fault("{{ lt (key `name`) 1 }}").contains("web") && !fault("{{ range key `name` }}{{ end }}").contains("web")
    );
    let strict = Surroundings { error_on_missing_key: true, ..surroundings() };
    assert!(matches!(render_in(strict, "{{ (nomadVar `nomad/jobs`).absent }}"), Outcome::Failed(_)));
}

#[test]
fn work_depth_and_output_are_bounded() {
    let big = r#"{{ $s := sprig_repeat 1000000 "x" }}"#;
    for (text, reason) in [
        (format!("{big}{{{{ range 9 }}}}{{{{ $s }}}}{{{{ end }}}}"), "the output may take"),
        (format!("{big}{{{{ range 99 }}}}{{{{ $s = print $s $s }}}}{{{{ end }}}}"), "more work"),
        (format!("{big}{{{{ replaceAll `x` $s $s }}}}"), "more work"),
        (format!("{big}{{{{ printf (sprig_repeat 9999 `%[1]s`) $s }}}}"), "more work"),
        (format!("{big}{{{{ regexReplaceAll `x` `` $s }}}}"), "more work"),
        (format!("{big}{{{{ regexMatch `x{{999}}y` $s }}}}"), "so long a text"),
        (r"{{ regexMatch (sprig_repeat 9999 `\pL`) `` }}".into(), "too large"),
        ("{{ regexMatch (sprig_repeat 999 `(a)`) `` }}".into(), "too large"),
        ("{{ sprig_repeat 300000 `{},` | parseJSON }}".into(), "more work"),
        ("{{ sprig_repeat 9000000 `x` | timestamp }}".into(), "more work"),
        (
            "{{ $l := loop 200000 }}{{ range 3 }}{{ $l = sprig_list (sprig_list $l) }}{{ end }}{{ toYAML $l }}".into(),
            "more work",
        ),
        ("{{ $a := 1 }}".repeat(2000), "variables in scope"),
        ("{{ loop 9000000000 }}".into(), "more work"),
        (format!("{{{{ range 9000000 }}}}{{{{ if or 1{} }}}}{{{{ end }}}}{{{{ end }}}}", " 1".repeat(99)), "more work"),
        ("{{ $l := 1 }}{{ range 99 }}{{ $l = sprig_list $l }}{{ end }}".into(), "nested more than"),
        (r#"{{ define "t" }}{{ template "t" }}{{ end }}{{ template "t" }}"#.into(), "recursion"),
        (r#"{{ define "t" }}{{ executeTemplate "t" }}{{ end }}{{ template "t" }}"#.into(), "recursion"),
        (format!("{{{{ {}1{} }}}}", "(".repeat(5000), ")".repeat(5000)), "depth"),
        (format!("{{{{ if 0 }}}}{}{{{{ end }}}}", "{{ else if 0 }}".repeat(60_000)), "depth"),
        (format!("{{{{ if 0 }}}}{}{{{{ end }}}}", "{{ else if 0 }}".repeat(1000)), "recursion"),
        (r#"{{ block "t" 1 }}"#.repeat(50_000), "depth"),
        ("{{ if 1 }}".repeat(50_000), "depth"),
    ] {
        assert!(fault(&text).contains(reason), "{}", fault(&text));
    }
}

#[test]
fn a_rendering_ends_when_its_time_is_up_or_it_is_called_off() {
    thread_local!(static LOOKS: Cell<u64> = const { Cell::new(0) });
    let tenth_of_a_second_a_look = || Duration::from_millis(100 * LOOKS.replace(LOOKS.get() + 1));
    let timed = Allowance { thread_time: tenth_of_a_second_a_look, ..Allowance::untimed(Effort::Full) };
    let cancelled = Allowance { is_cancelled: Arc::new(|| true), ..Allowance::untimed(Effort::Full) };
    for text in ["{{ range 99 }}{{ end }}", "{{ regexReplaceAll `x` `` (sprig_repeat 99 `x`) }}"] {
        for (allowance, reason) in [(&timed, "5s of CPU time"), (&cancelled, "called off")] {
            let outcome = source(text).render(surroundings(), allowance).outcome;
            assert!(matches!(&outcome, Outcome::Failed(fault) if fault.message.contains(reason)), "{outcome:?}");
        }
    }
}

#[test]
fn a_light_effort_does_a_small_template_and_passes_on_any_other() {
    let render = |text: &str, effort| source(text).render(surroundings(), &Allowance::untimed(effort));
    assert!(!render("{{ range service `web` }}{{ .Port }}{{ end }}", Effort::Light).needs_more_effort);
    for text in [
        r#"{{ range loop 15000 }}{{ regexMatch "\\w{20}" "a" }}{{ end }}"#,
        "{{ regexMatch `x{99}y` (sprig_repeat 99999 `z`) }}",
        "{{ key `none` }}{{ len (loop 99999) }}",
        &"x".repeat(99_999),
    ] {
        let (light, full) = (render(text, Effort::Light), render(text, Effort::Full));
        assert!(light.needs_more_effort && !full.needs_more_effort, "{text}");
        assert!(!matches!(full.outcome, Outcome::Failed(_)), "{:?}", full.outcome);
    }
}

#[test]
fn env_files_are_read_as_nomad_reads_them() {
    let text =
        "# c\n\nexport B = \"x\\ny \\\"q\\\" \\u00e9\" # t\nC=a b # c\nD='a#\\n'\nE=a\"b c\"d\nF=\nG=a#b\nH.x=${A}\n";
    let expected =
        [("B", "x\ny \"q\" é"), ("C", "a b"), ("D", "a#\\n"), ("E", "ab cd"), ("F", ""), ("G", "a"), ("H.x", "${A}")];
    assert_eq!(env_file::parse(text).unwrap(), expected.map(|(name, value)| (name.into(), value.into())).into());
    assert_eq!(env_file::parse("A=1\nhunter2").unwrap_err().to_string(), "line 2: expected KEY=value");
}
