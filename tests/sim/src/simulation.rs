//! One run of the simulator, from its script to its result.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use crate::check::after_rewind::AfterRewind;
use crate::check::{self, Truth};
use crate::script::{self, Backup, Line};
use crate::services::Services;
use crate::transcript::Transcript;
use crate::world::{Executor, Note, World};

/// Far more steps than any script needs. A run that gets here is in a livelock.
const MAX_STEPS: u64 = 3_000_000;

pub struct Simulation {
    pub world: Rc<World>,
    pub services: Services,
    pub truth: Truth,
    /// The options that each job was last run with.
    pub job_files: BTreeMap<String, Line>,
    pub has_faults: bool,
    /// The rarer things that the run has checked, so that a test can tell that the seeds still reach them.
    pub exercised: BTreeSet<&'static str>,
    /// What the last `snapshot` line has saved.
    pub backup: Option<Backup>,
    /// Set once the log has been rewound or restored. Its checks then replace the usual ones.
    pub after_rewind: Option<AfterRewind>,
    executor: Executor,
    transcript: Transcript,
    steps: u64,
}

pub struct Run {
    /// The first guarantee that was broken, if any was.
    pub result: Result<()>,
    pub transcript: Transcript,
    pub exercised: BTreeSet<&'static str>,
}

/// Plays a script, heals its faults, and waits for the cluster to settle. The same script and seed always give the same
/// run.
pub fn run(script: &str, seed: u64) -> Run {
    let mut lines = script.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut sim = match Simulation::new(lines.next().unwrap_or_default(), seed) {
        Ok(sim) => sim,
        Err(error) => return Run { result: Err(error), transcript: Transcript::default(), exercised: BTreeSet::new() },
    };
    let result = catch_unwind(AssertUnwindSafe(|| sim.play(lines))).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(anyhow!("a panic: {}", message.unwrap_or_default()))
    });
    Run { result, transcript: sim.transcript, exercised: sim.exercised }
}

impl Simulation {
    fn new(first: &str, seed: u64) -> Result<Self> {
        let world = World::new(seed);
        let line = Line::parse(first);
        ensure!(line.verb == "cluster", "a script opens with a cluster line");
        let services = Services::start(&world, &line).with_context(|| first.to_owned())?;
        let transcript = Transcript::new(
            services.machines.iter().map(|machine| (machine.id, machine.host.name().clone())).collect(),
        );
        let sim = Self {
            world,
            services,
            truth: Truth::default(),
            job_files: BTreeMap::new(),
            has_faults: false,
            exercised: BTreeSet::new(),
            backup: None,
            after_rewind: None,
            executor: Executor::default(),
            transcript,
            steps: 0,
        };
        sim.announce(first);
        Ok(sim)
    }

    fn play<'a>(&mut self, lines: impl Iterator<Item = &'a str>) -> Result<()> {
        self.run_for(Duration::from_millis(1))?;
        for text in lines {
            self.announce(text);
            let performed = script::perform(self, &Line::parse(text));
            self.check_notes()?;
            performed?;
        }
        self.transcript.end_script();
        script::finish(self)
    }

    /// Whether the clock of every scheduler has been right all along.
    pub fn scheduler_clocks_are_right(&self) -> bool {
        self.services.hosts.iter().all(|host| !host.name().starts_with("scheduler") || !host.faults().was_skewed)
    }

    /// Adds a line of the script, or of the final phase, to the transcript.
    pub fn announce(&self, text: &str) {
        self.world.journal.add(Note::Line(text.to_owned()));
    }

    pub fn run_for(&mut self, time: Duration) -> Result<()> {
        let limit = self.world.clock.now() + time;
        self.check_notes()?;
        while self.executor.step(&self.world, limit) {
            self.steps += 1;
            ensure!(self.steps < MAX_STEPS, "the run takes more than {MAX_STEPS} steps");
            self.check_notes()?;
        }
        Ok(())
    }

    /// Checks the notes that the last step has left in the journal. Every change to the log or to a process table
    /// leaves a note, so a step without such a note needs no check of the state.
    fn check_notes(&mut self) -> Result<()> {
        let mut has_changed = false;
        for note in self.world.journal.take() {
            has_changed |= matches!(note, Note::Logged(_) | Note::Process(..));
            let result = check::note(self, &note);
            self.transcript.add(self.world.clock.now(), note);
            result?;
        }
        if has_changed { check::state(self) } else { Ok(()) }
    }
}
