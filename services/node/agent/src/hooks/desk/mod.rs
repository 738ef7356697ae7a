//! The decisions about one task's templates, with no I/O.
//!
//! Watch what [`Desk::needs`] names, and hand in each finding. Then call [`Desk::render_next`] for as long as there is
//! a [`Desk::next_effort`], call [`Desk::decide`], and take its steps in order. Do so also at [`Desk::deadline`].
//!
//! Only a complete rendering that differs from the last is written. So silence, a missing value or a fault leaves a
//! running task and its files as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use orch_model::job::{OnChange, Template, TemplateSource};
use orch_model::task::{TaskEventKind, TaskWait};
use orch_model::{Entropy, Name, Now, Timestamp};
use orch_node_core::environment::Variables;
use orch_node_core::{Progress, StartFailure, brief};
use orch_template::{Allowance, Effort, Fact, Facts, Fault, Need, Outcome, Source, Surroundings, TimeZone, env_file};
use sha2::{Digest, Sha256};

use crate::host::prestart_record::{Content, PrestartRecord, Rendered};

/// How many of the things that are missing are named.
const NAMED: usize = 5;
/// The most bytes that a task's templates have rendered and that wait to be written.
const MAX_UNWRITTEN_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Save(PrestartRecord),
    /// The file of the template at this place.
    Write(usize, Vec<u8>),
    Tell(Progress),
}

pub struct Desk {
    sheets: Vec<Sheet>,
    record: PrestartRecord,
    env: Arc<Variables>,
    /// The host's own.
    zone: TimeZone,
    facts: Facts,
    /// Why something is not known.
    troubles: BTreeMap<Need, String>,
    /// When the task is told of what is owed.
    announce_at: Option<Duration>,
    /// The last wait and the last note that were told.
    told: (Option<Name>, Option<Name>),
    entropy: Entropy,
}

struct Sheet {
    spec: Template,
    needs: BTreeSet<Need>,
    /// With what it has to be rendered, if it has to.
    due: Option<Effort>,
    /// Whether its file is known to be what the record says.
    is_sure: bool,
    state: State,
}

enum State {
    Current,
    Missing(BTreeSet<Need>),
    Failed(Fault),
    /// It differs from the file, and is written at `due`, which further changes put off until `latest`.
    Changed {
        output: Vec<u8>,
        rendered: Rendered,
        due: Duration,
        latest: Duration,
    },
}

impl Desk {
    /// `record` has an entry for each template, with its seed, and with its text if it has a `source`.
    pub fn new(
        templates: &[Template],
        record: PrestartRecord,
        env: Variables,
        zone: TimeZone,
        entropy: Entropy,
    ) -> Self {
        let sheet = |(spec, rendered): (&Template, &Rendered)| Sheet {
            spec: spec.clone(),
            needs: BTreeSet::new(),
            due: (!(spec.once && record.is_complete)).then_some(Effort::Light),
            is_sure: record.is_complete && !rendered.is_owed,
            state: State::Current,
        };
        let sheets = templates.iter().zip(&record.templates).map(sheet).collect();
        let (env, facts, troubles) = (Arc::new(env), Facts::new(), BTreeMap::new());
        Self { sheets, record, env, zone, facts, troubles, announce_at: None, told: (None, None), entropy }
    }

    pub fn needs(&self) -> BTreeSet<Need> {
        self.sheets.iter().flat_map(|sheet| &sheet.needs).cloned().collect()
    }

    pub fn deadline(&self) -> Option<Duration> {
        let due = |sheet: &Sheet| if let State::Changed { due, .. } = sheet.state { Some(due) } else { None };
        self.sheets.iter().filter_map(due).filter(|_| self.record.is_complete).chain(self.announce_at).min()
    }

    /// An error says why there is no answer for now. What was known before stays known.
    pub fn learn(&mut self, need: Need, finding: Result<Fact, String>) {
        match finding {
            Ok(fact) if self.facts.get(&need).is_none_or(|known| **known != fact) => {
                for sheet in self.sheets.iter_mut().filter(|sheet| sheet.needs.contains(&need)) {
                    sheet.due.get_or_insert(Effort::Light);
                }
                self.facts.insert(need, Arc::new(fact));
            }
            Ok(_) => {}
            Err(trouble) => drop(self.troubles.insert(need, trouble)),
        }
    }

    /// What the next rendering takes, if one is due. Before the files have been ready, one fault makes the rest
    /// needless.
    pub fn next_effort(&self) -> Option<Effort> {
        self.sheets.iter().find_map(|sheet| sheet.due).filter(|_| self.record.is_complete || self.fault().is_none())
    }

    /// Renders one template. If a light effort proves too little, the template stays due with a full one.
    pub fn render_next(&mut self, now: Now, allowance: &Allowance) {
        let Some(place) = self.sheets.iter().position(|sheet| sheet.due.is_some()) else { return };
        let (sheet, last) = (&mut self.sheets[place], &self.record.templates[place]);
        let around = Surroundings {
            env: Arc::clone(&self.env),
            facts: self.facts.clone(),
            time: now.wall,
            zone: self.zone.clone(),
            seed: last.seed.unwrap_or_default(),
            error_on_missing_key: sheet.spec.error_on_missing_key,
        };
        sheet.refresh(last, &around, now, allowance);
        let unwritten = |sheet: &Sheet| if let State::Changed { output, .. } = &sheet.state { output.len() } else { 0 };
        if self.sheets.iter().map(unwritten).sum::<usize>() > MAX_UNWRITTEN_BYTES {
            let message = format!("a task's templates may put out {MAX_UNWRITTEN_BYTES} bytes together");
            self.sheets[place].state = State::Failed(Fault { line: 1, message });
        }
    }

    /// It fails only before the files have been ready.
    pub fn decide(&mut self, now: Now) -> Result<Vec<Step>, StartFailure> {
        let steps = if self.record.is_complete { self.follow_changes(now) } else { self.first_writing()? };
        let needs = self.needs();
        self.facts.retain(|need, _| needs.contains(need));
        self.troubles.retain(|need, _| needs.contains(need));
        Ok(steps)
    }

    fn first_writing(&mut self) -> Result<Vec<Step>, StartFailure> {
        if let Some(fault) = self.fault() {
            return Err(StartFailure::permanent(&fault));
        }
        if let Some(wait) = self.missing(|_| true) {
            let is_news = self.told.0.replace(wait.clone()).as_ref() != Some(&wait);
            let wait = is_news.then_some(Step::Tell(Progress::Waiting(TaskWait::Template(wait))));
            let absent = self.missing(|need| self.facts.contains_key(need));
            return Ok(wait.into_iter().chain(absent.and_then(|it| self.note(&format!("Missing: {it}")))).collect());
        }
        let mut steps = self.take_changes(Duration::MAX);
        self.sheets.iter_mut().filter(|sheet| sheet.spec.once).for_each(|sheet| sheet.needs.clear());
        self.record.is_complete = true;
        steps.extend([Step::Save(self.record.clone()), Step::Tell(Progress::Ready)]);
        Ok(steps)
    }

    fn follow_changes(&mut self, now: Now) -> Vec<Step> {
        let mut steps = self.take_changes(now.steady);
        if !steps.is_empty() {
            steps.insert(0, Step::Save(self.record.clone()));
            let splay = self.owed().map(|spec| spec.splay).max().unwrap_or_default();
            let pause = self.entropy.below(u64::try_from(splay.as_nanos()).unwrap_or(u64::MAX));
            self.announce_at.get_or_insert(now.steady.saturating_add(Duration::from_nanos(pause)));
        }
        if self.announce_at.take_if(|due| *due <= now.steady).is_some() {
            let actions: Vec<_> = self.owed().map(|spec| spec.on_change.clone()).collect();
            steps.extend((!actions.is_empty()).then_some(Step::Tell(Progress::Changed(actions))));
            self.sheets.iter().zip(&mut self.record.templates).for_each(|(sheet, it)| it.is_owed &= !sheet.is_sure);
            steps.push(Step::Save(self.record.clone()));
        }
        let absent = self.missing(|need| self.facts.contains_key(need)).map(|it| format!("{it} is missing"));
        match self.fault().or(absent) {
            Some(reason) => steps.extend(self.note(&format!("A file is left as it was: {reason}"))),
            None => self.told.1 = None,
        }
        steps
    }

    /// The templates that have been written, and that ask for something which the task has not been told.
    fn owed(&self) -> impl Iterator<Item = &Template> {
        let written = self.sheets.iter().zip(&self.record.templates).filter(|(sheet, it)| it.is_owed && sheet.is_sure);
        written.map(|(sheet, _)| &sheet.spec).filter(|spec| spec.on_change != OnChange::Noop)
    }

    fn take_changes(&mut self, by: Duration) -> Vec<Step> {
        let mut writes = Vec::new();
        for (place, (sheet, last)) in self.sheets.iter_mut().zip(&mut self.record.templates).enumerate() {
            match std::mem::replace(&mut sheet.state, State::Current) {
                State::Changed { output, rendered, due, .. } if due <= by => {
                    (*last, sheet.is_sure) = (Rendered { is_owed: self.record.is_complete, ..rendered }, true);
                    writes.push(Step::Write(place, output));
                }
                other => sheet.state = other,
            }
        }
        writes
    }

    fn fault(&self) -> Option<String> {
        self.sheets.iter().find_map(|sheet| match &sheet.state {
            State::Failed(fault) => Some(blame(&sheet.spec, fault)),
            _ => None,
        })
    }

    fn missing(&self, counts: impl Fn(&Need) -> bool) -> Option<Name> {
        let each =
            self.sheets.iter().filter_map(|it| if let State::Missing(all) = &it.state { Some(all) } else { None });
        let missing: BTreeSet<_> = each.flatten().filter(|need| counts(need)).collect();
        let describe = |need: &&Need| match self.troubles.get(need) {
            _ if self.facts.contains_key(need) => need.to_string(),
            Some(trouble) => format!("an answer on {need} ({trouble})"),
            None => format!("an answer on {need}"),
        };
        let named: Vec<_> = missing.iter().take(NAMED).map(describe).collect();
        let more = if missing.len() > NAMED { format!(" and {} more", missing.len() - NAMED) } else { String::new() };
        (!named.is_empty()).then(|| brief(&(named.join(", ") + &more)))
    }

    /// `None` if that was the last one too.
    fn note(&mut self, message: &str) -> Option<Step> {
        let message = brief(message);
        let is_news = self.told.1.replace(message.clone()).as_ref() != Some(&message);
        is_news.then_some(Step::Tell(Progress::Noted(TaskEventKind::Template { message })))
    }
}

impl Sheet {
    /// It is first rendered at the time of its file, so that `timestamp` alone is never a change.
    fn refresh(&mut self, last: &Rendered, around: &Surroundings, now: Now, allowance: &Allowance) {
        let text = match &self.spec.source {
            TemplateSource::Text(text) => text.as_bytes(),
            TemplateSource::File(_) => last.source.as_ref().map(Content::bytes).unwrap_or_default(),
        };
        let source = Source { text, left: &self.spec.left_delimiter, right: &self.spec.right_delimiter };
        let render = |time: Timestamp| source.render(Surroundings { time, ..around.clone() }, allowance);
        let mut rendering = render(if self.is_sure { last.time } else { now.wall });
        let is_same = |outcome: &Outcome| matches!(outcome, Outcome::Output(it) if digest(it) == last.digest);
        let is_current = self.is_sure && is_same(&rendering.outcome);
        if self.is_sure && !is_current && matches!(rendering.outcome, Outcome::Output(_)) {
            rendering = render(now.wall);
        }
        self.due = rendering.needs_more_effort.then_some(Effort::Full);
        if self.due.is_some() {
            return;
        }
        self.needs = rendering.needs;
        self.state = match rendering.outcome {
            _ if is_current => State::Current,
            Outcome::Missing(missing) => State::Missing(missing),
            Outcome::Failed(fault) => State::Failed(fault),
            Outcome::Output(output) => self.changed(output, last, now).unwrap_or_else(State::Failed),
        };
    }

    fn changed(&self, output: Vec<u8>, last: &Rendered, now: Now) -> Result<State, Fault> {
        let in_output = |fault: Fault| Fault { message: format!("{}, in what was rendered", fault.message), ..fault };
        let variables = if self.spec.env { env_file::parse(&output).map_err(in_output)? } else { Variables::new() };
        let rendered = Rendered { digest: digest(&output), time: now.wall, variables, ..last.clone() };
        let (min, max) = self.spec.wait.map(|wait| (wait.min, wait.max)).unwrap_or_default();
        let latest =
            if let State::Changed { latest, .. } = self.state { latest } else { now.steady.saturating_add(max) };
        Ok(State::Changed { output, rendered, due: now.steady.saturating_add(min).min(latest), latest })
    }
}

fn digest(output: &[u8]) -> String {
    hex::encode(Sha256::digest(output))
}

fn blame(spec: &Template, fault: &Fault) -> String {
    format!("the template for {:?} fails at {fault}", spec.destination)
}

#[cfg(test)]
mod tests;
