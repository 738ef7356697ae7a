//! The decisions about one task's templates, with no I/O.
//!
//! A template's *inputs* are the things that it reads, such as a key or a service. The caller watches those that
//! [`TemplateRunner::inputs`] lists, and passes each result to [`TemplateRunner::observe`]. After that, and also at
//! [`TemplateRunner::deadline`], it calls [`TemplateRunner::render_next`] until [`TemplateRunner::next_effort`] is
//! `None`. It then calls [`TemplateRunner::decide`], and takes the returned steps in order.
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
const MAX_NAMED_INPUTS: usize = 5;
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
    templates: Vec<TemplateState>,
    record: PrestartRecord,
    env: Arc<Variables>,
    /// The host's time zone.
    zone: TimeZone,
    /// The latest value of each thing that the templates read.
    values: InputValues,
    /// Why a value could not be read.
    errors: BTreeMap<TemplateInput, String>,
    /// When to *announce* the rewritten files, which means to have the core carry out their `change_mode`. The time is
    /// on the steady clock, and includes a random delay of up to `splay`.
    announce_at: Option<Duration>,
    /// The last wait and the last task event that were reported, so that neither is repeated.
    last_wait: Option<Name>,
    last_message: Option<Name>,
    entropy: Entropy,
}

/// One template, and the state of its rendering.
struct TemplateState {
    spec: Template,
    inputs: BTreeSet<TemplateInput>,
    /// `Some` if the template has to be rendered, with the effort to use.
    due: Option<Effort>,
    /// Whether the file is known to be what the record says.
    is_file_current: bool,
    status: Status,
}

enum Status {
    /// The file needs no change.
    Current,
    /// The template cannot be rendered until these inputs have values.
    Missing(BTreeSet<TemplateInput>),
    Failed(TemplateError),
    /// The output differs from the file, and is written at `due`. Each further change postpones that by the `min` of
    /// the template's `wait`, but never beyond `latest`.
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
        let template = |(spec, rendered): (&Template, &Rendered)| TemplateState {
            spec: spec.clone(),
            inputs: BTreeSet::new(),
            due: (!(spec.once && record.is_complete)).then_some(Effort::Light),
            is_file_current: record.is_complete && !rendered.is_unannounced,
            status: Status::Current,
        };
        let templates = templates.iter().zip(&record.templates).map(template).collect();

        Self {
            templates,
            record,
            env: Arc::new(env),
            zone,
            values: InputValues::new(),
            errors: BTreeMap::new(),
            announce_at: None,
            last_wait: None,
            last_message: None,
            entropy,
        }
    }

    pub fn inputs(&self) -> BTreeSet<TemplateInput> {
        self.templates.iter().flat_map(|template| &template.inputs).cloned().collect()
    }

    pub fn deadline(&self) -> Option<Duration> {
        let due =
            |template: &TemplateState| if let Status::Changed { due, .. } = template.status { Some(due) } else { None };
        self.templates.iter().filter_map(due).filter(|_| self.record.is_complete).chain(self.announce_at).min()
    }

    /// Takes in the latest value of an input, or the reason why it could not be read. After an error, the last value
    /// stays.
    pub fn observe(&mut self, input: TemplateInput, result: Result<InputValue, String>) {
        match result {
            Ok(value) if self.values.get(&input).is_none_or(|known| **known != value) => {
                for template in self.templates.iter_mut().filter(|template| template.inputs.contains(&input)) {
                    template.due.get_or_insert(Effort::Light);
                }
                self.values.insert(input, Arc::new(value));
            }
            Ok(_) => {}
            Err(error) => drop(self.errors.insert(input, error)),
        }
    }

    /// The effort that the next rendering takes, if one is due. Before the first complete rendering, one template's
    /// error makes rendering the others pointless.
    pub fn next_effort(&self) -> Option<Effort> {
        self.templates
            .iter()
            .find_map(|template| template.due)
            .filter(|_| self.record.is_complete || self.first_error().is_none())
    }

    /// Renders one template. If a light effort proves too little, the template stays due with a full one.
    pub fn render_next(&mut self, now: Now, limits: &RenderLimits) {
        let Some(index) = self.templates.iter().position(|template| template.due.is_some()) else { return };
        let (template, last) = (&mut self.templates[index], &self.record.templates[index]);
        let environment = RenderEnvironment {
            env: Arc::clone(&self.env),
            input_values: self.values.clone(),
            time: now.wall,
            zone: self.zone.clone(),
            seed: last.seed.unwrap_or_default(),
            error_on_missing_key: template.spec.error_on_missing_key,
        };
        template.refresh(last, &environment, now, limits);
        let unwritten = |template: &TemplateState| {
            if let Status::Changed { output, .. } = &template.status { output.len() } else { 0 }
        };
        if self.templates.iter().map(unwritten).sum::<usize>() > MAX_UNWRITTEN_BYTES {
            let message = format!("a task's templates may put out {MAX_UNWRITTEN_BYTES} bytes together");
            self.templates[index].status = Status::Failed(TemplateError { line: 1, message });
        }
    }

    /// Returns what to do next. It can fail only before the first complete rendering.
    pub fn decide(&mut self, now: Now) -> Result<Vec<Step>, StartFailure> {
        let steps = if self.record.is_complete { self.follow_changes(now) } else { self.first_render()? };
        let inputs = self.inputs();
        self.values.retain(|input, _| inputs.contains(input));
        self.errors.retain(|input, _| inputs.contains(input));
        Ok(steps)
    }

    fn first_render(&mut self) -> Result<Vec<Step>, StartFailure> {
        if let Some(error) = self.first_error() {
            return Err(StartFailure::permanent(&error));
        }
        if let Some(wait) = self.missing(|_| true) {
            let is_new = self.last_wait.replace(wait.clone()).as_ref() != Some(&wait);
            let wait = is_new.then_some(Step::Report(HookEvent::Waiting(TaskWait::Template(wait))));
            let absent = self.missing(|input| self.values.contains_key(input));
            return Ok(wait
                .into_iter()
                .chain(absent.and_then(|names| self.event_if_new(&format!("Missing: {names}"))))
                .collect());
        }
        let mut steps = self.take_changes(Duration::MAX);
        for template in self.templates.iter_mut().filter(|template| template.spec.once) {
            template.inputs.clear();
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
            for (template, rendered) in self.templates.iter().zip(&mut self.record.templates) {
                rendered.is_unannounced &= !template.is_file_current;
            }
            steps.push(Step::Save(self.record.clone()));
        }
        let absent = self.missing(|input| self.values.contains_key(input)).map(|names| format!("{names} is missing"));
        match self.first_error().or(absent) {
            Some(reason) => steps.extend(self.event_if_new(&format!("A file is left as it was: {reason}"))),
            None => self.last_message = None,
        }
        steps
    }

    /// The templates whose files have been rewritten, and whose `change_mode` has yet to be carried out.
    fn unannounced(&self) -> impl Iterator<Item = &Template> {
        let written = self
            .templates
            .iter()
            .zip(&self.record.templates)
            .filter(|(template, rendered)| rendered.is_unannounced && template.is_file_current);
        written.map(|(template, _)| &template.spec).filter(|spec| spec.on_change != OnChange::Noop)
    }

    /// Returns the writes that are due by the steady time `by`, and updates the record for them.
    fn take_changes(&mut self, by: Duration) -> Vec<Step> {
        let mut writes = Vec::new();
        for (index, (template, last)) in self.templates.iter_mut().zip(&mut self.record.templates).enumerate() {
            match std::mem::replace(&mut template.status, Status::Current) {
                Status::Changed { output, rendered, due, .. } if due <= by => {
                    *last = Rendered { is_unannounced: self.record.is_complete, ..rendered };
                    template.is_file_current = true;
                    writes.push(Step::Write(index, output));
                }
                other => template.status = other,
            }
        }
        writes
    }

    /// The error message of the first template that has failed to render, if any has.
    fn first_error(&self) -> Option<String> {
        self.templates.iter().find_map(|template| match &template.status {
            Status::Failed(error) => Some(describe_error(&template.spec, error)),
            _ => None,
        })
    }

    /// Names the inputs that templates are waiting for, among those that `is_included` accepts. `None` if there are
    /// none.
    fn missing(&self, is_included: impl Fn(&TemplateInput) -> bool) -> Option<Name> {
        let each = self
            .templates
            .iter()
            .filter_map(|template| if let Status::Missing(all) = &template.status { Some(all) } else { None });
        let missing: BTreeSet<_> = each.flatten().filter(|input| is_included(input)).collect();
        let describe = |input: &&TemplateInput| match self.errors.get(input) {
            _ if self.values.contains_key(input) => input.to_string(),
            Some(error) => format!("an answer on {input} ({error})"),
            None => format!("an answer on {input}"),
        };
        let named: Vec<_> = missing.iter().take(MAX_NAMED_INPUTS).map(describe).collect();
        let more = if missing.len() > MAX_NAMED_INPUTS {
            format!(" and {} more", missing.len() - MAX_NAMED_INPUTS)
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

impl TemplateState {
    /// Renders the template, and updates its state. It first uses the time at which the file was last rendered, so that
    /// a call to `timestamp` does not by itself count as a change. If the output still differs, it renders again with
    /// the current time.
    fn refresh(&mut self, last: &Rendered, environment: &RenderEnvironment, now: Now, limits: &RenderLimits) {
        let text = match &self.spec.source {
            TemplateSource::Text(text) => text.as_bytes(),
            TemplateSource::File(_) => last.source.as_ref().map(Content::bytes).unwrap_or_default(),
        };
        let source = Source { text, left: &self.spec.left_delimiter, right: &self.spec.right_delimiter };
        let render = |time: Timestamp| source.render(RenderEnvironment { time, ..environment.clone() }, limits);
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
        self.inputs = rendering.inputs;
        self.status = match rendering.outcome {
            _ if is_current => Status::Current,
            Outcome::Missing(missing) => Status::Missing(missing),
            Outcome::Failed(error) => Status::Failed(error),
            Outcome::Output(output) => self.changed(output, last, now).unwrap_or_else(Status::Failed),
        };
    }

    fn changed(&self, output: Vec<u8>, last: &Rendered, now: Now) -> Result<Status, TemplateError> {
        let in_output = |error: TemplateError| TemplateError {
            message: format!("{}, in what was rendered", error.message),
            ..error
        };
        let variables = if self.spec.env { env_file::parse(&output).map_err(in_output)? } else { Variables::new() };
        let rendered = Rendered { digest: digest(&output), time: now.wall, variables, ..last.clone() };
        let (min, max) = self.spec.wait.map(|wait| (wait.min, wait.max)).unwrap_or_default();
        let latest =
            if let Status::Changed { latest, .. } = self.status { latest } else { now.steady.saturating_add(max) };
        Ok(Status::Changed { output, rendered, due: now.steady.saturating_add(min).min(latest), latest })
    }
}

fn digest(output: &[u8]) -> String {
    hex::encode(Sha256::digest(output))
}

fn describe_error(spec: &Template, error: &TemplateError) -> String {
    format!("the template for {:?} fails at {error}", spec.destination)
}
