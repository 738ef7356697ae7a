//! Draws a script from a seed.
//!
//! Each seed leaves out some kinds of request and fault altogether. A run that has every kind spends its time on
//! recovering, and never gets deep into any one of them.

use orch_events::Entropy;

use crate::world::Dice;

/// How many requests and faults a script has.
const LENGTHS: &[usize] = &[8, 12, 16, 24, 40];

/// How often it is drawn, and its lines.
type Row = (usize, fn(&Draw) -> String);

const REQUESTS: &[Row] = &[
    (4, |it| it.new_job(it.job())),
    (2, |it| format!("run {}", it.job())),
    (3, |it| format!("run {} count={}", it.job(), it.dice.below(5))),
    (3, |it| format!("run {} release={}", it.job(), it.dice.below(100))),
    (2, |it| format!("run {} kill-timeout={}s", it.job(), 1 + it.dice.below(8))),
    (1, |it| format!("run {} groups={}", it.job(), 1 + it.dice.below(2))),
    (1, |it| format!("run {} on={}", it.job(), it.one_of(&[&it.node(), "any"]))),
    (3, |it| format!("stop {}{}{}", it.job(), it.maybe(" purge"), it.maybe(" now"))),
    (2, |it| format!("stop {0}{1}\n{2}\nrun {0}", it.job(), it.maybe(" purge"), it.wait())),
    (2, |it| format!("stop-alloc {}{}", it.job(), it.maybe(" now"))),
    (2, |it| format!("evaluate {}{}", it.job(), it.maybe(" force"))),
    (1, |it| format!("eligibility {}{}", it.node(), it.maybe(" off"))),
    (2, |_| "gc".into()),
];

const FAULTS: &[Row] = &[
    (4, |it| format!("crash {}{} {}{}", it.node(), it.maybe(" wiped"), it.span(), it.fuse())),
    (3, |it| format!("crash {}{} {}{}", it.control(), it.maybe(" wiped"), it.span(), it.fuse())),
    (1, |it| format!("reboot {}{} {}", it.node(), it.maybe(" wiped"), it.span())),
    (2, |it| format!("freeze {} {}{}", it.node(), it.span(), it.fuse())),
    (3, |it| format!("freeze {} {}{}", it.control(), it.span(), it.fuse())),
    (3, |it| format!("partition {} {}", it.node(), it.span())),
    (2, |it| format!("partition {} {}", it.control(), it.span())),
    (2, |it| format!("crash {0} for=500ms\npartition {0} {1}", it.node(), it.span())),
    (4, |it| format!("flaky {} {}", it.host(), it.span())),
    (3, |it| format!("lag {} {}", it.host(), it.span())),
    (2, |it| format!("skew {} seconds={}", it.host(), it.dice.of(&[-86_400, -60, -3, 0, 3, 60]))),
    (2, |it| format!("starve {} {}", it.node(), it.span())),
    (3, |it| format!("kill {}{}", it.node(), it.maybe(" keeper"))),
    (1, |it| format!("stray {}{}", it.node(), it.maybe(" foreign"))),
    (2, |_| "compact".into()),
    (1, |it| format!("{} gc-1 {} steps={}\ngc", it.one_of(&["crash", "freeze"]), it.span(), it.dice.below(7))),
];

const JOBS: &[(&str, &str)] =
    &[("web", "service"), ("db", "service"), ("report", "batch"), ("agent", "system"), ("patch", "sysbatch")];

const LINEUPS: &[&str] = &[
    "main:?",
    "main:?",
    "main:?,other:?",
    "main:?:leader,other:?",
    "init:?:prestart,main:?",
    "proxy:?:prestart:sidecar,main:?,warm:?:poststart",
    "main:?,tidy:?:poststop",
];

struct Draw {
    dice: Dice,
    nodes: usize,
    controls: Vec<String>,
    jobs: Vec<(&'static str, &'static str)>,
}

/// The script of a seed. One in eight has no faults.
pub fn generate(seed: u64) -> String {
    let dice = Dice::new(Entropy::from_seed(!seed));
    let (nodes, [apis, schedulers, gcs]) = (1 + dice.below(3), [(); 3].map(|()| 1 + dice.below(2)));
    let roles = [("api", apis), ("scheduler", schedulers), ("scheduler", schedulers), ("gc", gcs)];
    let controls = roles.iter().flat_map(|&(role, count)| (1..=count).map(move |it| format!("{role}-{it}"))).collect();
    let jobs = (0..3).map(|_| dice.of(JOBS)).collect();
    let draw = Draw { dice: dice.clone(), nodes, controls, jobs };

    let mut lines = vec![format!(
        "cluster nodes={nodes} apis={apis} schedulers={schedulers} gcs={gcs} ports={} folders={} keep={} \
         keep-count={} compact={} retain={}",
        dice.of(&[2, 4, 100]),
        dice.of(&[0, 2, 50]),
        dice.of(&["2s", "10s", "30days"]),
        dice.of(&[2, 1_000]),
        dice.of(&["15s", "30days", "30days"]),
        dice.of(&["16s", "48s", "30days"]),
    )];
    lines.extend(draw.jobs.iter().map(|&(name, _)| draw.new_job(name)));

    let faults = if dice.one_in(8) { &[] } else { FAULTS };
    let kinds = REQUESTS.iter().chain(faults).filter(|_| !dice.one_in(3)).chain(&REQUESTS[..1]);
    let rows: Vec<_> = kinds.flat_map(|&(weight, row)| std::iter::repeat_n(row, weight)).collect();
    lines.extend((0..dice.of(LENGTHS)).flat_map(|_| [draw.wait(), dice.of(&rows)(&draw)]));
    lines.join("\n")
}

impl Draw {
    fn one_of(&self, words: &[&str]) -> String {
        self.dice.of(words).to_owned()
    }

    fn maybe(&self, words: &str) -> String {
        self.one_of(&[words, ""])
    }

    fn job(&self) -> &'static str {
        self.dice.of(&self.jobs).0
    }

    fn node(&self) -> String {
        format!("node-{}", 1 + self.dice.below(self.nodes))
    }

    fn control(&self) -> String {
        self.controls[self.dice.below(self.controls.len())].clone()
    }

    fn host(&self) -> String {
        if self.dice.one_in(2) { self.node() } else { self.control() }
    }

    fn wait(&self) -> String {
        format!("wait {}ms", self.dice.millis(self.dice.of(&[10, 60, 1_000, 3_000, 8_000])).as_millis())
    }

    fn span(&self) -> String {
        format!("for={}ms", self.dice.millis(self.dice.of(&[500, 5_000, 15_000, 30_000])).as_millis())
    }

    fn fuse(&self) -> String {
        self.maybe(&format!(" after={}", self.dice.below(12)))
    }

    fn new_job(&self, name: &str) -> String {
        let kind = JOBS.iter().find(|(job, _)| *job == name).map_or("service", |&(_, kind)| kind);
        let program =
            || self.dice.of(&["ok", "ok", "ok", "ok", "ok", "slow", "slow", "flaky", "flaky", "crash", "missing"]);
        let tasks: Vec<_> = self.dice.of(LINEUPS).split(',').map(|task| task.replace('?', program())).collect();
        format!(
            "run {name} type={kind} count={} tasks={} memory={} port={} restarts={} shutdown-delay={}{}",
            1 + self.dice.below(3),
            tasks.join(","),
            self.dice.of(&[50, 150, 300]),
            self.dice.of(&["none", "none", "dynamic", "8080"]),
            self.dice.below(3),
            self.dice.of(&["0s", "0s", "2s"]),
            self.dice.of(&["", "", " reschedules=0", " reschedules=2"]),
        )
    }
}
