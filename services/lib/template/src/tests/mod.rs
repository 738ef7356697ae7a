//! Tests of what the comparison with Nomad in `tests/e2e/nomad/cases` cannot show: Consul's functions, errors and
//! limits.

mod limits;
mod submit;

use orch_model::query::{Check, Host, Instance};
use orch_model::record::Stamp;
use orch_model::secret::Secret;
use orch_model::service::CheckStatus;
use orch_model::variable::{Metadata, OpenedVariable, VariableKey};
use orch_model::{AllocId, Index, JobKey, NodeId};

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
            meta: [("zone".into(), "west".into())].into(),
        },
        address: "10.0.0.1".into(),
        port: Some(port),
        tags: vec![tag.into()],
        meta: [("rack".into(), tag.into())].into(),
        tagged_addresses: [("wan".into(), "10.9.9.9".into())].into(),
        weights: None,
        status,
        checks: vec![Check { name: "alive".into(), status, output: "said so".into() }],
    }
}

fn input_values() -> InputValues {
    let stamp = Stamp { index: Index::ZERO, time: Timestamp::from_nanos(0) };
    let metadata = Metadata { key: VariableKey::new("default", "nomad/jobs"), created: stamp, modified: stamp };
    let items = [("user".into(), Secret::new("ann")), ("pass".into(), Secret::new("x y"))].into();
    let web = vec![instance(1, "a", CheckStatus::Passing), instance(2, "b", CheckStatus::Critical)];
    let keys = [("app/a".into(), Secret::new("1")), ("app/b/c".into(), Secret::new("2"))].into();
    let answers = [
        (Query::Variables { prefix: "nomad".into() }, Answer::Variables(vec![metadata.clone()])),
        (Query::Variable { path: "nomad/jobs".into() }, Answer::Variable(Some(OpenedVariable { metadata, items }))),
        (Query::Variable { path: "none".into() }, Answer::Variable(None)),
        (Query::Nodes, Answer::Nodes(vec![web[0].node.clone()])),
        (Query::Service { name: "web".into() }, Answer::Service(web.clone())),
        (Query::ConsulServicesOn { node: web[0].node.id }, Answer::Service(web.clone())),
        (Query::ConsulService { name: "web".into() }, Answer::Service(web)),
        (Query::ConsulService { name: "none".into() }, Answer::Service(Vec::new())),
        (Query::ConsulServices, Answer::Services([("web".into(), ["a".into(), "b".into()].into())].into())),
        (Query::Service { name: "none".into() }, Answer::Service(Vec::new())),
        (Query::Services, Answer::Services(BTreeMap::new())),
        (Query::Key { key: "name".into() }, Answer::Key(Some(Secret::new("web")))),
        (Query::Key { key: "none".into() }, Answer::Key(None)),
        (Query::Tree { prefix: "app".into() }, Answer::Tree(keys)),
    ];
    answers
        .into_iter()
        .map(|(query, answer)| (TemplateInput::Cluster(query), Arc::new(InputValue::Answer(answer.into()))))
        .collect()
}

fn test_environment() -> RenderEnvironment {
    let env = [("NOMAD_DC", "dc1"), ("NOMAD_NAMESPACE", "default"), ("NOMAD_REGION", "global")];
    let env = env.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let time = Timestamp::from_nanos(1_798_220_205_446_000_000);
    RenderEnvironment {
        env: Arc::new(env.into()),
        input_values: input_values(),
        time,
        zone: TimeZone::UTC,
        seed: [1; 32],
        error_on_missing_key: false,
    }
}

fn render_in(environment: RenderEnvironment, text: &str) -> Outcome {
    source(text).render(environment, &RenderLimits::untimed(Effort::Full)).outcome
}

fn source(text: &str) -> Source<'_> {
    Source { text: text.as_bytes(), left: "{{", right: "}}" }
}

fn render_error(text: &str) -> String {
    match render_in(test_environment(), text) {
        Outcome::Failed(error) => error.to_string(),
        other => panic!("{text} gave {other:?}"),
    }
}

fn output(environment: RenderEnvironment, text: &str) -> String {
    match render_in(environment, text) {
        Outcome::Output(output) => String::from_utf8(output).unwrap(),
        other => panic!("{text} gave {other:?}"),
    }
}

fn assert_each(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(source(text).check(false, &|_| None), CheckErrors::default(), "{text}");
        assert_eq!(output(test_environment(), text), *expected, "{text}");
    }
}

#[test]
fn it_reads_consuls_services() {
    assert_each(&[
        ("{{ range service `web` }}{{ .Address }}:{{ .Port }} {{ .Node }}{{ end }}", "10.0.0.1:1 n1"),
        ("{{ len (service `web|any`) }} {{ len (service `b.web` `critical`) }} {{ service `web@dc2` }}", "2 1 []"),
        ("{{ len (service `web?ns=default@dc1~_agent|passing,critical`) }} {{ service `web?ns=x` }}", "2 []"),
        (
            "{{ service }} {{ services `@dc2` }} {{ services `@dc1` | toJSON }}",
            r#"[] [] [{"Name":"web","Tags":["a","b"]}]"#,
        ),
        (
            "{{ range service `b.web|any` }}{{ range .Checks }}{{ .CheckID }}={{ .Status }} {{ end }}\
             {{ .Checks.AggregatedStatus }} {{ (index .Checks 1).Output }}{{ end }}",
            "serfHealth=passing web-2-check-0=critical critical said so",
        ),
        (
            "{{ range service `web` }}{{ .NodeMeta.zone }} [{{ .ServiceMeta.absent }}] \
             {{ .ServiceTaggedAddresses.wan }} {{ .Weights | toJSON }}{{ end }}",
            r#"west [] {10.9.9.9 1} {"Passing":1,"Warning":1}"#,
        ),
        ("{{ range $tag, $all := service `web|any` | byTag }}{{ $tag }}{{ len $all }}{{ end }}", "a1b1"),
        ("{{ range $rack, $_ := service `web` | byMeta `rack,slot|int,x` }}{{ $rack }}{{ end }}", "a_00000__no_x_"),
    ]);
}

#[test]
fn it_reads_consuls_keys_and_nodes() {
    assert_each(&[
        ("{{ key `/name?ns=default@dc1` }} {{ keyExists `none` }} {{ keyOrDefault `none` `d` }}", "web false d"),
        ("{{ range ls `app` }}{{ .Key }}{{ end }} {{ tree `app` | explode | toJSON }}", r#"a {"a":"1","b":{"c":"2"}}"#),
        ("{{ range $key, $it := (tree `app` | byKey).b }}{{ $key }} {{ .Key }}={{ .Value }}{{ end }}", "c c=2"),
        ("{{ with node `n1@dc1` }}{{ .Node.Meta.zone }} {{ range .Services }}{{ .Port }}{{ end }}{{ end }}", "west 12"),
        ("{{ range nodes `@dc1~n1` }}{{ .Node }}{{ end }} {{ nodes `@dc2` }} {{ datacenters true }}", "n1 [] [dc1]"),
        ("{{ with node `gone` }}there{{ else }}gone{{ end }}", "gone"),
    ]);
}

#[test]
fn a_region_that_is_not_the_clusters_is_an_error() {
    assert_each(&[("{{ len (nomadService `web@global`) }}", "2")]);
    for text in
        ["{{ nomadService `web@mars` }}", "{{ nomadServices `@mars` }}", "{{ nomadVar `nomad/jobs@default.mars` }}"]
    {
        assert!(render_error(text).contains("own region"), "{}", render_error(text));
    }
}

/// Nomad fails on each of these templates. orch 0.1 rendered them, so stored jobs can contain them.
#[test]
fn what_release_0_1_rendered_still_renders() {
    for (text, expected) in [
        ("{{ len (nomadService `web@dc1`) }} {{ len (service `a/b.web`) }}", "2 0"),
        ("{{ range service `web` }}{{ index . `Port` }} {{ range .Weights }}{{ . }}{{ end }}{{ end }}", "1 11"),
        (
            "{{ with nomadVar `nomad/jobs` }}{{ range .Values }}{{ .Value }}{{ end }} {{ slice .user 1 }}{{ end }}",
            "x yann nn",
        ),
        (r"{{ regexReplaceAll `(?x) (?<first> \u0061 )` `$first$first` `ab` }}", "aab"),
    ] {
        assert_eq!(output(test_environment(), text), expected, "{text}");
    }
}

#[test]
fn local_time_is_that_of_the_hosts_zone() {
    let environment =
        RenderEnvironment { zone: TimeZone::posix("PST8PDT,M3.2.0,M11.1.0").unwrap(), ..test_environment() };
    let text = "{{ sprig_toDate `2006-01` `2020-07` }}, {{ sprig_toDate `2006-01 MST` `2020-07 PST` }}, \
        {{ (nomadVar `nomad/jobs`).Metadata.CreateTime.Time }}, {{ timestamp }}";
    let expected = "2020-07-01 00:00:00 -0700 PDT, 2020-07-01 01:00:00 -0700 PDT, 1969-12-31 16:00:00 -0800 PST, \
        2026-12-25T17:36:45Z";
    assert_eq!(output(environment, text), expected);
}

#[test]
fn random_values_follow_the_seed_and_two_secrets_never_share_an_iv() {
    let with_seed = |seed, text: &str| output(RenderEnvironment { seed: [seed; 32], ..test_environment() }, text);
    for text in ["{{ sprig_randInt 0 999999999 }}", "{{ sprig_shuffle `abcdefghijkl` }}", "{{ sprig_bcrypt `a` }}"] {
        assert_eq!(with_seed(1, text), with_seed(1, text));
        assert_ne!(with_seed(1, text), with_seed(2, text));
    }
    assert_ne!(
        with_seed(1, "{{ sprig_encryptAES `k` `a` }}")[..20],
        with_seed(1, "{{ sprig_encryptAES `k` `b` }}")[..20]
    );
    let hash = with_seed(1, "{{ sprig_htpasswd `ann` `secret` }}");
    assert!(bcrypt::verify("secret", hash.strip_prefix("ann:").unwrap()).unwrap());
}

#[test]
fn one_pass_finds_all_that_is_missing() {
    let text = r#"[[ key "none" ]][[ service (key "name") ]][[ nomadVar "none" ]][[ index (service "new") 0 ]]"#;
    let source = Source { text: text.as_bytes(), left: "[[", right: "]]" };
    let Rendering { inputs, outcome, .. } = source.render(test_environment(), &RenderLimits::untimed(Effort::Full));
    let Outcome::Missing(missing) = outcome else { panic!("{outcome:?}") };
    let missing: Vec<_> = missing.iter().map(TemplateInput::to_string).collect();
    assert_eq!(missing, [r#"variable "none""#, r#"key "none""#, r#"service "new""#]);
    assert_eq!(inputs.len(), 5);
}

/// Calls each function with every combination of up to three arguments from `values`. These include a secret on its
/// own, in a list and in a map.
#[test]
fn no_function_panics_or_repeats_a_value_in_its_error() {
    let secret = "(printf `hunter%d[%%` 2)";
    let values =
        [secret, "(sprig_list $s nil)", "(sprig_dict $s $s)", "-1", "0", "9223372036854775807", "1.5", "nil", "`é`"];
    let mut lists = vec![String::new()];
    for count in 1..=3 {
        let shorter: Vec<_> = lists.iter().filter(|list| list.matches('\t').count() == count - 1).cloned().collect();
        lists.extend(shorter.iter().flat_map(|list| values.map(|value| format!("{list}\t{value}"))));
    }
    // `mustEnv` names the variable that it lacks, and the others are slow by design.
    let is_exempt = |name: &str| ["mustEnv", "sprig_bcrypt", "sprig_htpasswd"].contains(&name);
    for (name, arity) in library::all().filter(|(name, _)| !is_exempt(name)) {
        for list in lists.iter().filter(|list| arity.contains(&list.matches('\t').count())) {
            let text = format!("{{{{ $s := {secret} }}}}{{{{ {name}{list} }}}}");
            let program = syntax::parse(source(&text)).unwrap();
            let environment = RenderEnvironment { input_values: InputValues::new(), ..test_environment() };
            let mut context = context::Context::for_rendering(environment, RenderLimits::untimed(Effort::Light));
            let message = eval::run(&program, &mut context).err().map(|error| error.message).unwrap_or_default();
            assert!(!message.contains("hunter2"), "{text}: {message}");
        }
    }
}

#[test]
fn an_error_in_an_env_file_has_its_line_and_no_value() {
    assert_eq!(env_file::parse(b"A=1\nhunter2").unwrap_err().to_string(), "line 2: expected KEY=value");
    assert_eq!(env_file::parse(b"A=\xff").unwrap_err().to_string(), "line 1: a variable must be UTF-8 text");
}
