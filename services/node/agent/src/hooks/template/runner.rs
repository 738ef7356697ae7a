//! The decisions about one task's templates, with no I/O.
//!
//! Watch what [`TemplateRunner::needs`] names, and give each result to [`TemplateRunner::observe`]. Then call
//! [`TemplateRunner::render_next`] for as long as there is a [`TemplateRunner::next_effort`], call
//! [`TemplateRunner::decide`], and take its steps in order. Do the same at [`TemplateRunner::deadline`].
//!
//! Only a complete rendering that differs from the last is written. So an unreachable server, a missing value or an
//! error in a template leaves a running task and its files as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use orch_model::job::{OnChange, Template, TemplateSource};
use orch_model::task::{TaskEventKind, TaskWait};
use orch_model::{Entropy, Name, Now, Timestamp};
use orch_node_core::environment::Variables;
use orch_node_core::hooks::{HookEvent, HookOutput};
use orch_node_core::{StartFailure, truncate_reason};
use orch_template::{
    Effort, InputValue, InputValues, Outcome, RenderEnvironment, RenderLimits, Source, TemplateError, TemplateInput,
    TimeZone, env_file,
};
use sha2::{Digest, Sha256};

use crate::host::prestart_record::{Content, PrestartRecord, Rendered};

/// How many missing values a message names.
const MAX_NAMED_NEEDS: usize = 5;
/// The most bytes that a task's templates have rendered and that wait to be written.
const MAX_UNWRITTEN_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Save(PrestartRecord),
    /// Write the file of the template at this index.
    Write(usize, Vec<u8>),
    Report(HookEvent),
}

pub struct TemplateRunner {
    slots: Vec<TemplateSlot>,
    record: PrestartRecord,
    env: Arc<Variables>,
    /// The host's time zone.
    zone: TimeZone,
    /// The latest value of each thing that the templates read.
    facts: InputValues,
    /// Why a value could not be read.
    errors: BTreeMap<TemplateInput, String>,
    /// When the `change_mode`s of rewritten files are carried out. The `splay` puts that off.
    announce_at: Option<Duration>,
    /// The last wait and the last task event that were reported, so that neither is repeated.
    last_wait: Option<Name>,
    last_message: Option<Name>,
    entropy: Entropy,
}

/// One template, and the state of its rendering.
struct TemplateSlot {
    spec: Template,
    needs: BTreeSet<TemplateInput>,
    /// Set if the template has to be rendered, to the effort that this takes.
    due: Option<Effort>,
    /// Whether the file is known to be what the record says.
    is_file_current: bool,
    state: State,
}

enum State {
    Current,
    Missing(BTreeSet<TemplateInput>),
    Failed(TemplateError),
    /// The output differs from the file. It is written at `due`, which further changes put off until `latest` at most.
    Changed {
        output: Vec<u8>,
        rendered: Rendered,
        due: Duration,
        latest: Duration,
    },
}

impl TemplateRunner {
    /// `record` has an entry for each template, with its seed, and with its text if it has a `source`.
    pub fn new(
        templates: &[Template],
        record: PrestartRecord,
        env: Variables,
        zone: TimeZone,
        entropy: Entropy,
    ) -> Self {
        let slot = |(spec, rendered): (&Template, &Rendered)| TemplateSlot {
            spec: spec.clone(),
            needs: BTreeSet::new(),
            due: (!(spec.once && record.is_complete)).then_some(Effort::Light),
            is_file_current: record.is_complete && !rendered.is_unannounced,
            state: State::Current,
        };
        let slots = templates.iter().zip(&record.templates).map(slot).collect();

        Self {
            slots,
            record,
            env: Arc::new(env),
            zone,
            facts: InputValues::new(),
            errors: BTreeMap::new(),
            announce_at: None,
            last_wait: None,
            last_message: None,
            entropy,
        }
    }

    pub fn needs(&self) -> BTreeSet<TemplateInput> {
        self.slots.iter().flat_map(|slot| &slot.needs).cloned().collect()
    }

    pub fn deadline(&self) -> Option<Duration> {
        let due = |slot: &TemplateSlot| if let State::Changed { due, .. } = slot.state { Some(due) } else { None };
        self.slots.iter().filter_map(due).filter(|_| self.record.is_complete).chain(self.announce_at).min()
    }

    /// Takes in the latest value of a need, or the reason why it could not be read. After an error, the last value
    /// stays.
    pub fn observe(&mut self, need: TemplateInput, result: Result<InputValue, String>) {
        match result {
            Ok(fact) if self.facts.get(&need).is_none_or(|known| **known != fact) => {
                for slot in self.slots.iter_mut().filter(|slot| slot.needs.contains(&need)) {
                    slot.due.get_or_insert(Effort::Light);
                }
                self.facts.insert(need, Arc::new(fact));
            }
            Ok(_) => {}
            Err(error) => drop(self.errors.insert(need, error)),
        }
    }

    /// The effort that the next rendering takes, if one is due. Before the first complete rendering, one template's
    /// error makes rendering the others pointless.
    pub fn next_effort(&self) -> Option<Effort> {
        self.slots.iter().find_map(|slot| slot.due).filter(|_| self.record.is_complete || self.fault().is_none())
    }

    /// Renders one template. If a light effort proves too little, the template stays due with a full one.
    pub fn render_next(&mut self, now: Now, allowance: &RenderLimits) {
        let Some(index) = self.slots.iter().position(|slot| slot.due.is_some()) else { return };
        let (slot, last) = (&mut self.slots[index], &self.record.templates[index]);
        let surroundings = RenderEnvironment {
            env: Arc::clone(&self.env),
            facts: self.facts.clone(),
            time: now.wall,
            zone: self.zone.clone(),
            seed: last.seed.unwrap_or_default(),
            error_on_missing_key: slot.spec.error_on_missing_key,
        };
        slot.refresh(last, &surroundings, now, allowance);
        let unwritten =
            |slot: &TemplateSlot| if let State::Changed { output, .. } = &slot.state { output.len() } else { 0 };
        if self.slots.iter().map(unwritten).sum::<usize>() > MAX_UNWRITTEN_BYTES {
            let message = format!("a task's templates may put out {MAX_UNWRITTEN_BYTES} bytes together");
            self.slots[index].state = State::Failed(TemplateError { line: 1, message });
        }
    }

    /// Returns what to do next. It can fail only before the first complete rendering.
    pub fn decide(&mut self, now: Now) -> Result<Vec<Step>, StartFailure> {
        let steps = if self.record.is_complete { self.follow_changes(now) } else { self.first_render()? };
        let needs = self.needs();
        self.facts.retain(|need, _| needs.contains(need));
        self.errors.retain(|need, _| needs.contains(need));
        Ok(steps)
    }

    fn first_render(&mut self) -> Result<Vec<Step>, StartFailure> {
        if let Some(fault) = self.fault() {
            return Err(StartFailure::permanent(&fault));
        }
        if let Some(wait) = self.missing(|_| true) {
            let is_new = self.last_wait.replace(wait.clone()).as_ref() != Some(&wait);
            let wait = is_new.then_some(Step::Report(HookEvent::Waiting(TaskWait::Template(wait))));
            let absent = self.missing(|need| self.facts.contains_key(need));
            return Ok(wait
                .into_iter()
                .chain(absent.and_then(|names| self.event_if_new(&format!("Missing: {names}"))))
                .collect());
        }
        let mut steps = self.take_changes(Duration::MAX);
        for slot in self.slots.iter_mut().filter(|slot| slot.spec.once) {
            slot.needs.clear();
        }
        self.record.is_complete = true;
        steps.extend([Step::Save(self.record.clone()), Step::Report(HookEvent::Ready)]);
        Ok(steps)
    }

    fn follow_changes(&mut self, now: Now) -> Vec<Step> {
        let mut steps = self.take_changes(now.steady);
        if !steps.is_empty() {
            steps.insert(0, Step::Save(self.record.clone()));
            let splay = self.unannounced().map(|spec| spec.splay).max().unwrap_or_default();
            let pause = self.entropy.below(u64::try_from(splay.as_nanos()).unwrap_or(u64::MAX));
            self.announce_at.get_or_insert(now.steady.saturating_add(Duration::from_nanos(pause)));
        }
        if self.announce_at.take_if(|due| *due <= now.steady).is_some() {
            let actions: Vec<_> = self.unannounced().map(|spec| spec.on_change.clone()).collect();
            if !actions.is_empty() {
                steps.push(Step::Report(HookEvent::Output(HookOutput::Changed(actions))));
            }
            for (slot, rendered) in self.slots.iter().zip(&mut self.record.templates) {
                rendered.is_unannounced &= !slot.is_file_current;
            }
            steps.push(Step::Save(self.record.clone()));
        }
        let absent = self.missing(|need| self.facts.contains_key(need)).map(|names| format!("{names} is missing"));
        match self.fault().or(absent) {
            Some(reason) => steps.extend(self.event_if_new(&format!("A file is left as it was: {reason}"))),
            None => self.last_message = None,
        }
        steps
    }

    /// The templates whose files have been rewritten, and whose `change_mode` has yet to be carried out.
    fn unannounced(&self) -> impl Iterator<Item = &Template> {
        let written = self
            .slots
            .iter()
            .zip(&self.record.templates)
            .filter(|(slot, rendered)| rendered.is_unannounced && slot.is_file_current);
        written.map(|(slot, _)| &slot.spec).filter(|spec| spec.on_change != OnChange::Noop)
    }

    /// Returns the writes that are due by the steady time `by`, and updates the record for them.
    fn take_changes(&mut self, by: Duration) -> Vec<Step> {
        let mut writes = Vec::new();
        for (index, (slot, last)) in self.slots.iter_mut().zip(&mut self.record.templates).enumerate() {
            match std::mem::replace(&mut slot.state, State::Current) {
                State::Changed { output, rendered, due, .. } if due <= by => {
                    *last = Rendered { is_unannounced: self.record.is_complete, ..rendered };
                    slot.is_file_current = true;
                    writes.push(Step::Write(index, output));
                }
                other => slot.state = other,
            }
        }
        writes
    }

    fn fault(&self) -> Option<String> {
        self.slots.iter().find_map(|slot| match &slot.state {
            State::Failed(fault) => Some(describe_fault(&slot.spec, fault)),
            _ => None,
        })
    }

    /// Describes the selected needs that keep templates from rendering, if there are any.
    fn missing(&self, counts: impl Fn(&TemplateInput) -> bool) -> Option<Name> {
        let each =
            self.slots.iter().filter_map(|slot| if let State::Missing(all) = &slot.state { Some(all) } else { None });
        let missing: BTreeSet<_> = each.flatten().filter(|need| counts(need)).collect();
        let describe = |need: &&TemplateInput| match self.errors.get(need) {
            _ if self.facts.contains_key(need) => need.to_string(),
            Some(error) => format!("an answer on {need} ({error})"),
            None => format!("an answer on {need}"),
        };
        let named: Vec<_> = missing.iter().take(MAX_NAMED_NEEDS).map(describe).collect();
        let more = if missing.len() > MAX_NAMED_NEEDS {
            format!(" and {} more", missing.len() - MAX_NAMED_NEEDS)
        } else {
            String::new()
        };
        (!named.is_empty()).then(|| truncate_reason(&(named.join(", ") + &more)))
    }

    /// Returns a step that reports a task event, unless the last event had the same message.
    fn event_if_new(&mut self, message: &str) -> Option<Step> {
        let message = truncate_reason(message);
        let is_new = self.last_message.replace(message.clone()).as_ref() != Some(&message);
        is_new.then_some(Step::Report(HookEvent::TaskEvent(TaskEventKind::Template { message })))
    }
}

impl TemplateSlot {
    /// Renders the template. It is first rendered with the time of its file, so that `timestamp` alone never causes a
    /// change.
    fn refresh(&mut self, last: &Rendered, surroundings: &RenderEnvironment, now: Now, allowance: &RenderLimits) {
        let text = match &self.spec.source {
            TemplateSource::Text(text) => text.as_bytes(),
            TemplateSource::File(_) => last.source.as_ref().map(Content::bytes).unwrap_or_default(),
        };
        let source = Source { text, left: &self.spec.left_delimiter, right: &self.spec.right_delimiter };
        let render = |time: Timestamp| source.render(RenderEnvironment { time, ..surroundings.clone() }, allowance);
        let mut rendering = render(if self.is_file_current { last.time } else { now.wall });
        let is_same = |outcome: &Outcome| matches!(outcome, Outcome::Output(output) if digest(output) == last.digest);
        let is_current = self.is_file_current && is_same(&rendering.outcome);
        if self.is_file_current && !is_current && matches!(rendering.outcome, Outcome::Output(_)) {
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

    fn changed(&self, output: Vec<u8>, last: &Rendered, now: Now) -> Result<State, TemplateError> {
        let in_output = |fault: TemplateError| TemplateError {
            message: format!("{}, in what was rendered", fault.message),
            ..fault
        };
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

fn describe_fault(spec: &Template, fault: &TemplateError) -> String {
    format!("the template for {:?} fails at {fault}", spec.destination)
}
