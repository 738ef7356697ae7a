//! Generates a random script from a seed.
//!
//! Each seed leaves out some kinds of request and fault altogether. A run that has every kind spends its time
//! recovering, and never gets deep into any one of them.

use orch_model::Entropy;

use crate::world::Rng;

/// How many requests and faults a script has. One of these is picked at random.
const LENGTHS: &[usize] = &[8, 12, 16, 24, 40];

/// One kind of request or fault: its weight in the random choice, and the function that generates its script lines.
type Row = (usize, fn(&Draw) -> String);

const REQUESTS: &[Row] = &[
    (4, |draw| draw.new_job(draw.job())),
    (2, |draw| format!("run {}", draw.job())),
    (3, |draw| format!("run {} count={}", draw.job(), draw.rng.below(5))),
    (3, |draw| format!("run {} release={}", draw.job(), draw.rng.below(100))),
    (2, |draw| format!("run {} kill-timeout={}s", draw.job(), 1 + draw.rng.below(8))),
    (1, |draw| format!("run {} groups={}", draw.job(), 1 + draw.rng.below(2))),
    (1, |draw| format!("run {} on={}", draw.job(), draw.one_of(&[&draw.node(), "any"]))),
    (3, |draw| format!("stop {}{}{}", draw.job(), draw.maybe(" purge"), draw.maybe(" now"))),
    (2, |draw| format!("stop {0}{1}\n{2}\nrun {0}", draw.job(), draw.maybe(" purge"), draw.wait())),
    (2, |draw| format!("stop-alloc {}{}", draw.job(), draw.maybe(" now"))),
    (2, |draw| format!("evaluate {}{}", draw.job(), draw.maybe(" force"))),
    (1, |draw| format!("eligibility {}{}", draw.node(), draw.maybe(" off"))),
    (2, |_| "gc".into()),
    (2, |draw| draw.read_secret()),
];

const OPERATIONS: &[Row] = &[
    (4, |draw| format!("{}\n{}\n{}", draw.release("ok"), draw.wait(), draw.deployment_action())),
    (2, |draw| draw.release(&draw.one_of(&["sick", "sick", "crash", "flaky", "missing"]))),
    (1, |draw| format!("run {} {}", draw.job(), draw.update())),
    (1, |draw| format!("run {} {}", draw.job(), draw.disconnect())),
    (2, |draw| format!("run {} {}", draw.job(), draw.placement())),
    (3, |draw| format!("promote {}{}", draw.job(), draw.one_of(&["", "", " group=g1"]))),
    (2, |draw| {
        format!("pause {0}\n{1}\n{2} {0}", draw.job(), draw.wait(), draw.one_of(&["resume", "resume", "evaluate"]))
    }),
    (1, |draw| format!("fail {}", draw.job())),
    (2, |draw| format!("{}\n{}\n{}", draw.drain(&draw.node()), draw.wait(), draw.release("ok"))),
    (1, |draw| format!("run {} disk={}", draw.job(), draw.disk())),
    (1, |draw| format!("judge {}{}", draw.job(), draw.one_of(&["", "", " unhealthy"]))),
    (2, |draw| format!("revert {} back={}", draw.job(), 1 + draw.rng.below(3))),
    (2, |draw| format!("tag {}{} back={}", draw.job(), draw.maybe(" name=other"), draw.rng.below(8))),
    (1, |draw| format!("untag {}", draw.job())),
    (1, |draw| format!("run {} preserve count={}", draw.job(), draw.rng.below(5))),
    (2, |draw| format!("scale {} count={}", draw.job(), draw.rng.below(5))),
    (2, |draw| format!("restart {}{}", draw.job(), draw.one_of(&["", " task=main", " all-tasks"]))),
    (2, |draw| draw.drain(&draw.node())),
    (2, |draw| format!("run {} {}", draw.job(), draw.hooks())),
    (2, |draw| format!("change-templates {}", draw.node())),
    (3, |draw| {
        let node = draw.node();
        format!("{}\n{}\n{}\nundrain {node}", draw.drain(&node), draw.wait(), draw.wait())
    }),
    (2, |draw| format!("undrain {}", draw.node())),
    (2, |draw| draw.rebalance()),
    (5, |draw| draw.rebalance_after_drain()),
    (1, |draw| format!("{}\n{}\ncancel-rebalance {}", draw.rebalance_after_drain(), draw.wait(), draw.job())),
    (2, |draw| format!("run {} after={}", draw.job(), draw.dependency())),
    (1, |draw| {
        format!(
            "preempt {}{}",
            draw.one_of(&["system", "service", "service,batch,system,sysbatch"]),
            draw.maybe(" spread")
        )
    }),
];

/// Requests for periodic and parameterized jobs. Each row is used only in a script that has the job which the row
/// names.
const LAUNCHES: &[(&str, Row)] = &[
    ("nightly", (3, |_| "force nightly".into())),
    ("nightly", (3, |draw| format!("run nightly every={}s overlap={}", draw.rng.of(&[5, 10, 20]), draw.rng.one_in(3)))),
    ("sweep", (2, |draw| format!("run sweep overlap={}\nforce sweep", draw.rng.one_in(3)))),
    ("task", (5, |draw| format!("dispatch task times={}", 1 + draw.rng.below(3)))),
    ("task", (6, |draw| format!("dispatch task times={} token={}", 1 + draw.rng.below(2), draw.rng.below(2)))),
];

const FAULTS: &[Row] = &[
    (4, |draw| {
        format!(
            "crash {}{} {}{}",
            draw.node(),
            draw.maybe(" wiped"),
            draw.duration_option(),
            draw.after_effects_option()
        )
    }),
    (3, |draw| {
        format!(
            "crash {}{} {}{}",
            draw.control(),
            draw.maybe(" wiped"),
            draw.duration_option(),
            draw.after_effects_option()
        )
    }),
    (1, |draw| format!("reboot {}{} {}", draw.node(), draw.maybe(" wiped"), draw.duration_option())),
    (2, |draw| format!("freeze {} {}{}", draw.node(), draw.duration_option(), draw.after_effects_option())),
    (3, |draw| format!("freeze {} {}{}", draw.control(), draw.duration_option(), draw.after_effects_option())),
    (3, |draw| format!("partition {} {}", draw.node(), draw.duration_option())),
    (2, |draw| format!("partition {} {}", draw.control(), draw.duration_option())),
    (2, |draw| format!("crash {0} for=500ms\npartition {0} {1}", draw.node(), draw.duration_option())),
    (4, |draw| format!("flaky {} {}", draw.host(), draw.duration_option())),
    (3, |draw| format!("lag {} {}", draw.host(), draw.duration_option())),
    (2, |draw| format!("skew {} seconds={}", draw.host(), draw.rng.of(&[-86_400, -60, -3, 0, 3, 60]))),
    (2, |draw| format!("skew {} seconds={}", draw.node(), draw.rng.of(&[-7_200, 7_200]))),
    (2, |draw| format!("crash {} for={}s\nwait 11s", draw.node(), draw.rng.of(&[12, 25, 60]))),
    (2, |draw| format!("starve {} {}", draw.node(), draw.duration_option())),
    (2, |draw| format!("sicken {} {}", draw.node(), draw.duration_option())),
    (2, |draw| format!("partition {} for=15s\nwait 11s", draw.node())),
    // An alloc of the old version fails with no reschedule left, and is collected while a canary awaits promotion.
    (2, |draw| {
        let (job, node) = (draw.job(), draw.node());
        let old = format!("run {job} tasks=main:ok parallel=0 canaries=0 restarts=0 reschedules=0");
        let new = format!("run {job} release={} parallel=1 canaries=1 auto-promote=false", draw.rng.below(100));
        format!("{old}\nwait 3s\n{new}\n{}\nkill {node}\nwait 3s\ngc\nwait 1s\nevaluate {job}", draw.wait())
    }),
    (3, |draw| format!("kill {}{}", draw.node(), draw.maybe(" keeper"))),
    (1, |draw| format!("stray {}{}", draw.node(), draw.maybe(" foreign"))),
    (4, |draw| format!("{}\n{}", draw.break_hooks(&draw.node()), draw.change_that_runs_hooks())),
    // The agent crashes in the middle of preparing or tearing down.
    (3, |draw| {
        let node = draw.node();
        let crash =
            format!("crash {node}{} {} after={}", draw.maybe(" wiped"), draw.duration_option(), draw.rng.below(12));
        format!("{}\n{crash}\n{}", draw.maybe(&draw.break_hooks(&node)), draw.change_that_runs_hooks())
    }),
    // A network hangs for longer than its deadline.
    (1, |draw| {
        let hang = format!("break-hooks {} hook=network how=hang for=400s", draw.node());
        let wait = if draw.rng.one_in(4) { "wait 380s".into() } else { draw.wait() };
        format!("{hang}\nrun {} network=none release={}\n{wait}", draw.job(), draw.rng.below(100))
    }),
    // An append of the audit trail is in doubt when its api service crashes.
    (2, |draw| {
        let flaky = draw.maybe(&format!("flaky api-1 {}", draw.duration_option()));
        let crash = format!("crash api-1 {} after={}", draw.duration_option(), draw.rng.below(4));
        format!("{flaky}\n{crash}\n{}\n{}\n{}", draw.read_secret(), draw.wait(), draw.maybe("compact"))
    }),
    (2, |_| "compact".into()),
    (1, |draw| {
        format!("{} gc-1 {} steps={}\ngc", draw.one_of(&["crash", "freeze"]), draw.duration_option(), draw.rng.below(7))
    }),
];

/// For the seeds that start in the middle of an upgrade.
const UPGRADES: &[Row] = &[
    (3, |_| "raise".into()),
    (4, |draw| format!("run {} level=2", draw.job())),
    (1, |draw| format!("upgrade {}", draw.node())),
];

const REWIND_VERBS: &[&str] = &["rewind", "rewind recovered", "restore"];

/// The jobs that a seed can have, each with the options that it always keeps.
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

/// The commands that a task can have, which `world::machine` describes. The first seven never fail. A repeated entry is
/// picked more often, here as in the other lists.
const PROGRAMS: &[&str] = &["ok", "ok", "ok", "ok", "ok", "slow", "slow", "flaky", "flaky", "sick", "crash", "missing"];

/// Values for the `tasks=` option. Each `?` is replaced with one of the `PROGRAMS`.
const TASK_LISTS: &[&str] = &[
    "main:?",
    "main:?",
    "main:?,other:?",
    "main:?:leader,other:?",
    "init:?:prestart,main:?",
    "proxy:?:prestart:sidecar,main:?,warm:?:poststart",
    "main:?,tidy:?:poststop",
];

/// Makes the random choices for one script. Its methods return pieces of script text.
struct Draw {
    rng: Rng,
    nodes: usize,
    /// The host names of the control services. Schedulers are listed twice, so that they get more faults.
    controls: Vec<String>,
    jobs: Vec<(&'static str, &'static str)>,
    programs: &'static [&'static str],
}

/// The script of a seed. One in eight has no faults, one in six starts in the middle of an upgrade, and in one in six
/// the log is rewound or restored. Over one in four ends with a forecast, which then has to come true.
pub fn generate(seed: u64) -> String {
    let rng = Rng::new(Entropy::from_seed(!seed));
    let (nodes, [apis, schedulers, gcs]) = (1 + rng.below(3), [(); 3].map(|()| 1 + rng.below(2)));
    let roles = [("api", apis), ("scheduler", schedulers), ("scheduler", schedulers), ("gc", gcs)];
    let controls =
        roles.iter().flat_map(|&(role, count)| (1..=count).map(move |number| format!("{role}-{number}"))).collect();
    // Half of the seeds are mostly about one service whose tasks work. Without those, few rollouts or drains would get
    // far.
    let is_focused = rng.one_in(2);
    let jobs = (0..3).map(|index| if is_focused && index < 2 { JOBS[0] } else { rng.of(JOBS) }).collect();
    let programs = if is_focused { &PROGRAMS[..7] } else { PROGRAMS };
    let draw = Draw { rng: rng.clone(), nodes, controls, jobs, programs };

    // How many nodes start with an agent of the first release.
    let old = if rng.one_in(6) { 1 + rng.below(nodes) } else { 0 };
    let mut lines = vec![format!(
        "cluster nodes={nodes} old={old} apis={apis} schedulers={schedulers} gcs={gcs} ports={} directories={} keep={} \
         keep-count={} compact={} retain={}",
        rng.of(&[2, 4, 100]),
        rng.of(&[0, 2, 50]),
        rng.of(&["2s", "10s", "30days"]),
        rng.of(&[2, 1_000]),
        rng.of(&["15s", "30days", "30days"]),
        rng.of(&["16s", "48s", "30days"]),
    )];
    lines.extend(rng.one_in(3).then(|| "preempt service,batch,system,sysbatch".to_owned()));
    lines.extend(draw.jobs.iter().map(|&(name, _)| draw.new_job(name)));

    let faults = if rng.one_in(8) { &[] } else { FAULTS };
    let kinds = REQUESTS.iter().chain(OPERATIONS).chain(faults).filter(|_| !rng.one_in(3)).chain(&REQUESTS[..1]);
    let launches = LAUNCHES.iter().filter(|(job, _)| draw.jobs.iter().any(|(name, _)| name == job));
    let kinds = kinds.chain(launches.map(|(_, row)| row)).chain(UPGRADES.iter().filter(|_| old > 0));
    let rows: Vec<_> = kinds.flat_map(|&(weight, row)| std::iter::repeat_n(row, weight)).collect();
    lines.extend((0..rng.of(LENGTHS)).flat_map(|_| [draw.wait(), rng.of(&rows)(&draw)]));
    if old == 0 && rng.one_in(5) {
        let back = 2 + rng.below(lines.len() - 1);
        lines.insert(back, rng.of(REWIND_VERBS).to_owned());
        lines.insert(1 + rng.below(back), "snapshot".to_owned());
    } else if nodes > 1 && rng.one_in(2) {
        lines.push(draw.forecast_that_comes_true());
    }
    if old == 0 {
        lines.insert(1, "raise".to_owned());
    }
    lines.join("\n")
}

impl Draw {
    fn one_of(&self, words: &[&str]) -> String {
        self.rng.of(words).to_owned()
    }

    /// Returns `words` half of the time, and otherwise nothing.
    fn maybe(&self, words: &str) -> String {
        self.one_of(&[words, ""])
    }

    fn job(&self) -> &'static str {
        self.rng.of(&self.jobs).0
    }

    fn node(&self) -> String {
        format!("node-{}", 1 + self.rng.below(self.nodes))
    }

    fn control(&self) -> String {
        self.controls[self.rng.below(self.controls.len())].clone()
    }

    fn host(&self) -> String {
        if self.rng.one_in(2) { self.node() } else { self.control() }
    }

    fn wait(&self) -> String {
        format!("wait {}ms", self.rng.millis(self.rng.of(&[10, 60, 1_000, 3_000, 8_000])).as_millis())
    }

    fn read_secret(&self) -> String {
        format!("read-secret path-{} times={}", self.rng.below(4), 1 + self.rng.below(5))
    }

    fn duration_option(&self) -> String {
        format!("for={}ms", self.rng.millis(self.rng.of(&[500, 5_000, 15_000, 30_000])).as_millis())
    }

    fn after_effects_option(&self) -> String {
        self.maybe(&format!(" after={}", self.rng.below(12)))
    }

    /// A `run` line for a new version of some job, which replaces its allocs with ones that run `program`.
    fn release(&self, program: &str) -> String {
        format!("run {} release={} tasks=main:{program}", self.job(), self.rng.below(100))
    }

    fn deployment_action(&self) -> String {
        format!("{} {}", self.one_of(&["promote", "promote", "judge", "fail", "pause", "restart"]), self.job())
    }

    fn dependency(&self) -> String {
        let (job, kind) = self.rng.of(&self.jobs);
        let condition = if kind.contains("batch") != self.rng.one_in(8) { "complete" } else { "healthy" };
        if self.rng.one_in(4) { "none".into() } else { format!("{job}:{condition}") }
    }

    fn drain(&self, node: &str) -> String {
        let deadline = self.one_of(&["", "", " deadline=0s", " deadline=4s", " deadline=30s"]);
        format!("drain {node}{}{deadline}", self.maybe(" ignore-system"))
    }

    fn rebalance(&self) -> String {
        let deadline = self.one_of(&["", "", " deadline=3s"]);
        format!("rebalance *{}{}{deadline}", self.maybe(" batch"), self.one_of(&[" disks", " disks", ""]))
    }

    /// A `run` line for a job with a spread, whose allocs fit on any node.
    fn spread_out(&self) -> String {
        let options = "spread=true on=any not-on=any distinct=false port=none cores=0 canaries=0 after=none";
        format!("run {} {options} count={} memory={}", self.job(), 2 + self.rng.below(3), self.rng.of(&[50, 100, 200]))
    }

    /// A drain crowds a job onto fewer nodes, and the job is rebalanced once the node is back.
    fn rebalance_after_drain(&self) -> String {
        let node = self.node();
        let run = format!("{} parallel={}", self.spread_out(), self.rng.of(&[0, 0, 2]));
        format!("drain {node} deadline=0s\n{run}\nwait 7s\nundrain {node}\nwait 100ms\n{}", self.rebalance())
    }

    /// Lines for the end of a script. The node that is drained or lost comes back, and the cluster is then rebalanced.
    fn forecast_that_comes_true(&self) -> String {
        let node = self.node();
        let mut lines: Vec<_> = (1..=self.nodes).map(|number| format!("undrain node-{number}")).collect();
        lines.push(self.spread_out());
        lines.extend(
            self.rng
                .one_in(3)
                .then(|| format!("preempt service\nrun filler priority=20 memory=400 count={}", self.nodes)),
        );
        let event = if self.rng.one_in(3) { format!("lose {node}") } else { self.drain(&node) };
        format!("{}\nsettle\nwhatif-{event}\nundrain {node}\nsettle\nrebalance-fully * disks", lines.join("\n"))
    }

    fn update(&self) -> String {
        format!(
            "parallel={} canaries={} auto-promote={} auto-revert={} progress={} migrate={} \
             health={} min-healthy={} check={}",
            self.rng.of(&[0, 1, 1, 1, 2]),
            self.rng.of(&[0, 0, 0, 0, 1, 1, 2, 3]),
            self.rng.one_in(2),
            self.rng.one_in(2),
            self.one_of(&["0s", "12s", "12s", "30s"]),
            self.rng.of(&[1, 1, 2]),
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
            !self.rng.one_in(6),
            self.one_of(&["best_score", "keep_original", "keep_replacement", "longest_running"]),
        )
    }

    fn hooks(&self) -> String {
        format!(
            "network={} artifact={} template={}",
            self.one_of(&["host", "none"]),
            self.rng.one_in(3),
            self.one_of(&["none", "none", "noop", "restart"])
        )
    }

    fn break_hooks(&self, node: &str) -> String {
        let hook = self.one_of(&["", "", " hook=disk", " hook=network", " hook=artifact", " hook=template"]);
        format!("break-hooks {node}{hook}{} {}", self.one_of(&["", "", " stage=teardown"]), self.duration_option())
    }

    /// A request that makes a node prepare or tear down hooks.
    fn change_that_runs_hooks(&self) -> String {
        let job = self.job();
        match self.rng.below(4) {
            0 => format!("stop-alloc {job}"),
            1 => format!("change-templates {}", self.node()),
            _ => format!("run {job} release={} {}", self.rng.below(100), self.hooks()),
        }
    }

    fn disk(&self) -> &'static str {
        self.rng.of(&["scratch", "scratch", "sticky", "migrate", "migrate"])
    }

    fn placement(&self) -> String {
        format!(
            "priority={} cores={} distinct={} spread={} prefer={} not-on={}",
            self.rng.of(&[20, 50, 55, 80]),
            self.rng.of(&[0, 0, 0, 1]),
            self.rng.one_in(6),
            self.rng.one_in(3),
            self.one_of(&[&self.node(), "any", "any"]),
            if self.nodes > 1 && self.rng.one_in(6) { self.node() } else { "any".into() },
        )
    }

    fn new_job(&self, name: &str) -> String {
        let kind = JOBS.iter().find(|(job, _)| *job == name).map_or("", |&(_, kind)| kind);
        let task_list = self.rng.of(TASK_LISTS).split(',');
        let tasks: Vec<_> = task_list.map(|task| task.replace('?', self.rng.of(self.programs))).collect();
        format!(
            "run {name} {kind} count={} tasks={} memory={} port={} restarts={} shutdown-delay={}{} \
             max-run={} disk={} {} {} {} {}",
            1 + self.rng.below(3),
            tasks.join(","),
            self.rng.of(&[50, 50, 150, 300]),
            self.rng.of(&["none", "none", "dynamic", "8080"]),
            self.rng.below(3),
            self.rng.of(&["0s", "0s", "2s"]),
            self.rng.of(&["", "", " reschedules=0", " reschedules=2"]),
            self.rng.of(&["0s", "0s", "500ms", "3s"]),
            self.disk(),
            self.hooks(),
            self.update(),
            self.disconnect(),
            self.placement(),
        )
    }
}
