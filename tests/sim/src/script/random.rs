//! Draws a script from a seed.
//!
//! Each seed leaves out some kinds of request and fault altogether. A run that has every kind spends its time on
//! recovering, and never gets deep into any one of them.

use orch_model::Entropy;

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

const OPERATIONS: &[Row] = &[
    (4, |it| format!("{}\n{}\n{}", it.release("ok"), it.wait(), it.steer())),
    (2, |it| it.release(&it.one_of(&["sick", "sick", "crash", "flaky", "missing"]))),
    (1, |it| format!("run {} {}", it.job(), it.update())),
    (1, |it| format!("run {} {}", it.job(), it.disconnect())),
    (2, |it| format!("run {} {}", it.job(), it.placement())),
    (3, |it| format!("promote {}{}", it.job(), it.one_of(&["", "", " group=g1"]))),
    (2, |it| format!("pause {0}\n{1}\n{2} {0}", it.job(), it.wait(), it.one_of(&["resume", "resume", "evaluate"]))),
    (1, |it| format!("fail {}", it.job())),
    (2, |it| format!("{}\n{}\n{}", it.drain(&it.node()), it.wait(), it.release("ok"))),
    (1, |it| format!("run {} disk={}", it.job(), it.disk())),
    (1, |it| format!("judge {}{}", it.job(), it.one_of(&["", "", " unhealthy"]))),
    (2, |it| format!("revert {} back={}", it.job(), 1 + it.dice.below(3))),
    (2, |it| format!("tag {}{} back={}", it.job(), it.maybe(" name=other"), it.dice.below(8))),
    (1, |it| format!("untag {}", it.job())),
    (1, |it| format!("run {} preserve count={}", it.job(), it.dice.below(5))),
    (2, |it| format!("scale {} count={}", it.job(), it.dice.below(5))),
    (2, |it| format!("restart {}{}", it.job(), it.one_of(&["", " task=main", " all-tasks"]))),
    (2, |it| it.drain(&it.node())),
    (3, |it| {
        let node = it.node();
        format!("{}\n{}\n{}\nundrain {node}", it.drain(&node), it.wait(), it.wait())
    }),
    (2, |it| format!("undrain {}", it.node())),
    (2, |it| format!("run {} after={}", it.job(), it.dependency())),
    (1, |it| {
        format!("preempt {}{}", it.one_of(&["system", "service", "service,batch,system,sysbatch"]), it.maybe(" spread"))
    }),
];

/// For the seeds that have the job that each is about.
const LAUNCHES: &[(&str, Row)] = &[
    ("nightly", (3, |_| "force nightly".into())),
    ("nightly", (3, |it| format!("run nightly every={}s overlap={}", it.dice.of(&[5, 10, 20]), it.dice.one_in(3)))),
    ("sweep", (2, |it| format!("run sweep overlap={}\nforce sweep", it.dice.one_in(3)))),
    ("task", (5, |it| format!("dispatch task times={}", 1 + it.dice.below(3)))),
    ("task", (6, |it| format!("dispatch task times={} token={}", 1 + it.dice.below(2), it.dice.below(2)))),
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
    (2, |it| format!("skew {} seconds={}", it.node(), it.dice.of(&[-7_200, 7_200]))),
    (2, |it| format!("crash {} for={}s\nwait 11s", it.node(), it.dice.of(&[12, 25, 60]))),
    (2, |it| format!("starve {} {}", it.node(), it.span())),
    (2, |it| format!("sicken {} {}", it.node(), it.span())),
    (2, |it| format!("partition {} for=15s\nwait 11s", it.node())),
    // An old copy fails for good while a canary waits, and is collected.
    (2, |it| {
        let (job, node) = (it.job(), it.node());
        let old = format!("run {job} tasks=main:ok parallel=0 canaries=0 restarts=0 reschedules=0");
        let new = format!("run {job} release={} parallel=1 canaries=1 auto-promote=false", it.dice.below(100));
        format!("{old}\nwait 3s\n{new}\n{}\nkill {node}\nwait 3s\ngc\nwait 1s\nevaluate {job}", it.wait())
    }),
    (3, |it| format!("kill {}{}", it.node(), it.maybe(" keeper"))),
    (1, |it| format!("stray {}{}", it.node(), it.maybe(" foreign"))),
    (2, |_| "compact".into()),
    (1, |it| format!("{} gc-1 {} steps={}\ngc", it.one_of(&["crash", "freeze"]), it.span(), it.dice.below(7))),
];

/// For the seeds that start in the middle of an upgrade.
const UPGRADES: &[Row] = &[
    (3, |_| "raise".into()),
    (4, |it| format!("run {} level=2", it.job())),
    (1, |it| format!("upgrade {}", it.node())),
];

const SETBACKS: &[&str] = &["rewind", "rewind recovered", "restore"];

/// Each with the options that it keeps.
const JOBS: &[(&str, &str)] = &[
    ("web", "type=service"),
    ("db", "type=service"),
    ("report", "type=batch"),
    ("agent", "type=system"),
    ("patch", "type=sysbatch"),
    ("nightly", "type=batch every=10s"),
    ("sweep", "type=sysbatch every=15s"),
    ("task", "type=batch parameterized=true"),
];

/// Those that work come first.
const PROGRAMS: &[&str] = &["ok", "ok", "ok", "ok", "ok", "slow", "slow", "flaky", "flaky", "sick", "crash", "missing"];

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
    programs: &'static [&'static str],
}

/// The script of a seed. One in eight has no faults, one in six starts in the middle of an upgrade, and in one in six
/// the log goes back.
pub fn generate(seed: u64) -> String {
    let dice = Dice::new(Entropy::from_seed(!seed));
    let (nodes, [apis, schedulers, gcs]) = (1 + dice.below(3), [(); 3].map(|()| 1 + dice.below(2)));
    let roles = [("api", apis), ("scheduler", schedulers), ("scheduler", schedulers), ("gc", gcs)];
    let controls = roles.iter().flat_map(|&(role, count)| (1..=count).map(move |it| format!("{role}-{it}"))).collect();
    // Half of the seeds are mostly about one service that works, or no rollout or drain would get far.
    let is_focused = dice.one_in(2);
    let jobs = (0..3).map(|it| if is_focused && it < 2 { JOBS[0] } else { dice.of(JOBS) }).collect();
    let programs = if is_focused { &PROGRAMS[..7] } else { PROGRAMS };
    let draw = Draw { dice: dice.clone(), nodes, controls, jobs, programs };

    let old = if dice.one_in(6) { 1 + dice.below(nodes) } else { 0 };
    let mut lines = vec![format!(
        "cluster nodes={nodes} old={old} apis={apis} schedulers={schedulers} gcs={gcs} ports={} directories={} keep={} \
         keep-count={} compact={} retain={}",
        dice.of(&[2, 4, 100]),
        dice.of(&[0, 2, 50]),
        dice.of(&["2s", "10s", "30days"]),
        dice.of(&[2, 1_000]),
        dice.of(&["15s", "30days", "30days"]),
        dice.of(&["16s", "48s", "30days"]),
    )];
    lines.extend(dice.one_in(3).then(|| "preempt service,batch,system,sysbatch".to_owned()));
    lines.extend(draw.jobs.iter().map(|&(name, _)| draw.new_job(name)));

    let faults = if dice.one_in(8) { &[] } else { FAULTS };
    let kinds = REQUESTS.iter().chain(OPERATIONS).chain(faults).filter(|_| !dice.one_in(3)).chain(&REQUESTS[..1]);
    let launches = LAUNCHES.iter().filter(|(job, _)| draw.jobs.iter().any(|(name, _)| name == job));
    let kinds = kinds.chain(launches.map(|(_, row)| row)).chain(UPGRADES.iter().filter(|_| old > 0));
    let rows: Vec<_> = kinds.flat_map(|&(weight, row)| std::iter::repeat_n(row, weight)).collect();
    lines.extend((0..dice.of(LENGTHS)).flat_map(|_| [draw.wait(), dice.of(&rows)(&draw)]));
    if old == 0 && dice.one_in(5) {
        let back = 2 + dice.below(lines.len() - 1);
        lines.insert(back, dice.of(SETBACKS).to_owned());
        lines.insert(1 + dice.below(back), "snapshot".to_owned());
    }
    if old == 0 {
        lines.insert(1, "raise".to_owned());
    }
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

    fn release(&self, program: &str) -> String {
        format!("run {} release={} tasks=main:{program}", self.job(), self.dice.below(100))
    }

    fn steer(&self) -> String {
        format!("{} {}", self.one_of(&["promote", "promote", "judge", "fail", "pause", "restart"]), self.job())
    }

    fn dependency(&self) -> String {
        let (job, kind) = self.dice.of(&self.jobs);
        let condition = if kind.contains("batch") != self.dice.one_in(8) { "complete" } else { "healthy" };
        if self.dice.one_in(4) { "none".into() } else { format!("{job}:{condition}") }
    }

    fn drain(&self, node: &str) -> String {
        let deadline = self.one_of(&["", "", " deadline=0s", " deadline=4s", " deadline=30s"]);
        format!("drain {node}{}{deadline}", self.maybe(" ignore-system"))
    }

    fn update(&self) -> String {
        format!(
            "parallel={} canaries={} auto-promote={} auto-revert={} progress={} migrate={} health={} min-healthy={} check={}",
            self.dice.of(&[0, 1, 1, 1, 2]),
            self.dice.of(&[0, 0, 0, 0, 1, 1, 2, 3]),
            self.dice.one_in(2),
            self.dice.one_in(2),
            self.one_of(&["0s", "12s", "12s", "30s"]),
            self.dice.of(&[1, 1, 2]),
            self.one_of(&["checks", "checks", "checks", "checks", "task_states", "manual"]),
            self.one_of(&["100ms", "500ms", "2s"]),
            self.one_of(&["none", "none", "plain", "restart"]),
        )
    }

    fn disconnect(&self) -> String {
        format!(
            "lost-after={} stop-after={} replace={} reconcile={}",
            self.one_of(&["0s", "0s", "3s", "60s"]),
            self.one_of(&["0s", "0s", "0s", "3s"]),
            !self.dice.one_in(6),
            self.one_of(&["best_score", "keep_original", "keep_replacement", "longest_running"]),
        )
    }

    fn disk(&self) -> &'static str {
        self.dice.of(&["scratch", "scratch", "sticky", "migrate", "migrate"])
    }

    fn placement(&self) -> String {
        format!(
            "priority={} cores={} distinct={} spread={} prefer={} not-on={}",
            self.dice.of(&[20, 50, 55, 80]),
            self.dice.of(&[0, 0, 0, 1]),
            self.dice.one_in(6),
            self.dice.one_in(3),
            self.one_of(&[&self.node(), "any", "any"]),
            if self.nodes > 1 && self.dice.one_in(6) { self.node() } else { "any".into() },
        )
    }

    fn new_job(&self, name: &str) -> String {
        let kind = JOBS.iter().find(|(job, _)| *job == name).map_or("", |&(_, kind)| kind);
        let lineup = self.dice.of(LINEUPS).split(',');
        let tasks: Vec<_> = lineup.map(|task| task.replace('?', self.dice.of(self.programs))).collect();
        format!(
            "run {name} {kind} count={} tasks={} memory={} port={} restarts={} shutdown-delay={}{} max-run={} disk={} {} {} {}",
            1 + self.dice.below(3),
            tasks.join(","),
            self.dice.of(&[50, 50, 150, 300]),
            self.dice.of(&["none", "none", "dynamic", "8080"]),
            self.dice.below(3),
            self.dice.of(&["0s", "0s", "2s"]),
            self.dice.of(&["", "", " reschedules=0", " reschedules=2"]),
            self.dice.of(&["0s", "0s", "500ms", "3s"]),
            self.disk(),
            self.update(),
            self.disconnect(),
            self.placement(),
        )
    }
}
