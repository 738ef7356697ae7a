//! Tests of the template runner's decisions.

use std::time::Duration;

use orch_model::job::{OnChange, Template, TemplateSource, TemplateWait};
use orch_model::query::{Answer, Query};
use orch_model::secret::Secret;
use orch_model::{Entropy, Now, Timestamp};
use orch_node_core::environment::Variables;
use orch_node_core::hooks::HookEvent;
use orch_template::{Effort, InputValue, RenderLimits, TemplateInput, TimeZone};

use super::runner::{Step, TemplateRunner};
use crate::host::prestart_record::{PrestartRecord, Rendered};

/// A runner with one template, which reads the key `k`.
struct Bench {
    spec: Template,
    runner: TemplateRunner,
    saved: PrestartRecord,
}

fn template(text: &str) -> Template {
    let (left_delimiter, right_delimiter) = ("{{".into(), "}}".into());
    Template { source: TemplateSource::Text(text.into()), left_delimiter, right_delimiter, ..Template::default() }
}

impl Bench {
    fn open(spec: Template, saved: PrestartRecord) -> Self {
        let runner = TemplateRunner::new(
            std::slice::from_ref(&spec),
            saved.clone(),
            Variables::new(),
            TimeZone::UTC,
            Entropy::from_os(),
        );
        let mut bench = Self { spec, runner, saved };
        bench.at(0);
        bench
    }

    fn new(spec: Template) -> Self {
        Self::open(spec, PrestartRecord { templates: vec![Rendered::default()], ..PrestartRecord::default() })
    }

    /// A runner that has completed its first rendering, with `k` set to 1.
    fn started(spec: Template) -> Self {
        let mut bench = Self::new(spec);
        assert_eq!(bench.set(0, Some("1")).last().unwrap(), "Ready");
        bench
    }

    fn under_a_new_agent(self) -> Self {
        Self::open(self.spec, self.saved)
    }

    /// Sets the key `k`, or removes it with `None`, and then continues as [`Self::at`].
    fn set(&mut self, second: u64, value: Option<&str>) -> Vec<String> {
        let value = InputValue::Answer(Answer::Key(value.map(Secret::new)).into());
        self.runner.observe(TemplateInput::Cluster(Query::Key { key: "k".into() }), Ok(value));
        self.at(second)
    }

    /// Renders and decides at this second, and returns what was written and reported.
    fn at(&mut self, second: u64) -> Vec<String> {
        let steady = Duration::from_secs(second);
        let mut seen = Vec::new();
        let now = Now { wall: Timestamp::default() + steady, steady };
        while let Some(effort) = self.runner.next_effort() {
            self.runner.render_next(now, &RenderLimits::untimed(effort));
        }
        for step in self.runner.decide(now).unwrap() {
            match step {
                Step::Save(record) => self.saved = record,
                Step::Write(_, output) => seen.push(String::from_utf8(output).unwrap()),
                Step::Report(HookEvent::Waiting(wait)) => seen.push(wait.to_string()),
                Step::Report(HookEvent::TaskEvent(event)) => seen.push(event.to_string()),
                Step::Report(HookEvent::Output(output)) => seen.push(format!("{output:?}")),
                Step::Report(event) => seen.push(format!("{event:?}")),
            }
        }
        seen
    }
}

#[test]
fn a_template_waits_for_a_missing_key_and_names_it() {
    let mut bench = Bench::new(Template { env: true, ..template("A={{ key `k` }}") });
    assert_eq!(bench.set(1, None), ["what its templates need: key \"k\"", "Missing: key \"k\""]);
    assert!(bench.at(2).is_empty());
    assert_eq!(bench.set(3, Some("1")), ["A=1", "Ready"]);
    assert_eq!(bench.saved.templates[0].variables["A"], "1");
}

#[test]
fn a_new_agent_acts_only_on_a_real_change() {
    let mut bench = Bench::started(template("{{ key `k` }} at {{ timestamp `unix` }}")).under_a_new_agent();
    assert!(bench.set(50, Some("1")).is_empty());
    assert_eq!(bench.under_a_new_agent().set(60, Some("2")), ["2 at 60", "Changed([Restart])"]);
}

#[test]
fn random_values_and_the_clock_alone_are_never_a_change() {
    let text = "{{ key `k` | len }} {{ sprig_randInt 0 999999999 }} {{ sprig_encryptAES `a` `b` }} {{ sprig_ago 0 }}";
    let seeded = Rendered { seed: Some([7; 32]), ..Rendered::default() };
    let mut bench =
        Bench::open(template(text), PrestartRecord { templates: vec![seeded], ..PrestartRecord::default() });
    assert_eq!(bench.set(0, Some("1")).last().unwrap(), "Ready");
    assert!(bench.set(10, Some("2")).is_empty());
    let mut bench = bench.under_a_new_agent();
    assert!(bench.set(20, Some("3")).is_empty());
    assert!(bench.set(30, Some("44"))[0].ends_with(" 30s"));
}

#[test]
fn a_change_that_the_task_was_not_told_of_outlasts_the_agent() {
    let mut bench = Bench::started(Template { splay: Duration::from_hours(24), ..template("{{ key `k` }}") });
    assert_eq!(bench.set(1, Some("2")), ["2"]);
    let mut bench = bench.under_a_new_agent();
    assert_eq!(bench.set(2, Some("2")), ["2"]);
    assert_eq!(bench.at(100_000), ["Changed([Restart])"]);
    assert!(bench.under_a_new_agent().set(3, Some("2")).is_empty());
}

#[test]
fn a_missing_key_or_a_template_error_leaves_the_file_alone() {
    let mut bench = Bench::started(template("{{ key `k` | parseInt }}"));
    assert_eq!(bench.set(1, None), ["A file is left as it was: key \"k\" is missing"]);
    assert!(bench.set(2, Some("x"))[0].ends_with("parseInt: the text is no such number"));
    assert!(bench.set(3, Some("01")).is_empty());
}

#[test]
fn wait_delays_a_write_while_changes_keep_coming_up_to_its_max() {
    let wait = Some(TemplateWait { min: Duration::from_secs(4), max: Duration::from_secs(8) });
    let mut bench = Bench::started(Template { wait, on_change: OnChange::Noop, ..template("{{ key `k` }}") });
    for second in [10, 13, 16] {
        assert!(bench.set(second, Some(&second.to_string())).is_empty());
    }
    assert_eq!(bench.runner.deadline(), Some(Duration::from_secs(18)));
    assert_eq!(bench.at(18), ["16"]);
}

#[test]
fn a_template_with_once_watches_nothing_after_its_first_rendering() {
    let bench = Bench::started(Template { once: true, ..template("{{ key `k` }}") });
    assert!(bench.runner.inputs().is_empty());
    assert!(bench.under_a_new_agent().runner.inputs().is_empty());
}

#[test]
fn the_templates_of_a_task_share_a_bound_on_their_output() {
    let large = template(&format!("{{{{ range 8 }}}}{}{{{{ end }}}}", "x".repeat(1_000_000)));
    let record = PrestartRecord { templates: vec![Rendered::default(); 128], ..PrestartRecord::default() };
    let (mut runner, now) = (
        TemplateRunner::new(&vec![large; 128], record, Variables::new(), TimeZone::UTC, Entropy::from_os()),
        Now::read(),
    );
    let mut efforts = Vec::new();
    while let Some(effort) = runner.next_effort() {
        efforts.push(effort);
        runner.render_next(now, &RenderLimits::untimed(effort));
    }
    assert_eq!(efforts, [Effort::Light, Effort::Full].repeat(9));
    assert!(runner.decide(now).unwrap_err().to_string().contains("bytes together"));
}
