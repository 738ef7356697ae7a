//! Drives a task's [`Desk`]: watches what it needs, and writes what it decides.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use orch_model::job::{Template, TemplateSource};
use orch_model::query::Query;
use orch_model::secret::{Secret, unguessable};
use orch_model::task::TaskEventKind;
use orch_model::{Entropy, Now};
use orch_node_core::{Progress, StartFailure, brief, jittered};
use orch_rpc::lookup::{Lookup, LookupError, ReadCluster};
use orch_template::{Allowance, Fact, MAX_SOURCE_BYTES, Need, TimeZone};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::DropGuard;

use super::desk::{Desk, Step};
use super::lasting::Part;
use super::{Furnisher, Worker, owner};
use crate::host::confined::{Attributes, Confined};
use crate::host::masking;
use crate::host::network;
use crate::host::prestart_record::PrestartRecord;
use crate::host::task_layout::TaskLayout;

/// Findings that wait to be taken in. Their watches wait when there are more.
const FINDING_QUEUE: usize = 64;
/// The least time between two answers on one thing, and between two looks at a file.
const ANSWER_PAUSE: Duration = Duration::from_millis(200);
const FILE_PAUSE: Duration = Duration::from_secs(2);
/// A look at the host's addresses starts programs, and they seldom change.
const ADDRESS_PAUSE: Duration = Duration::from_secs(60);
/// The pause after a question that got no answer, and after one that was refused.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const REFUSAL_PAUSE: Duration = Duration::from_secs(30);
/// The pause before a running task's file is written again.
const WRITE_PAUSE: Duration = Duration::from_secs(5);

type Finding = (Need, Result<Fact, String>);

impl Worker {
    pub(super) async fn keep_templates(&self, record: PrestartRecord) -> Result<(), StartFailure> {
        let mut is_ready = record.is_complete;
        let mut desk = self.on_disk(move |layout| open(layout, record)).await?;
        if is_ready {
            self.tell(Progress::Ready).await;
        }
        let (found, mut findings) = mpsc::channel(FINDING_QUEUE);
        let mut watches = BTreeMap::new();
        while !self.dismissed.is_cancelled() {
            let Some(rendered) = self.dismissed.run_until_cancelled(self.render(desk)).await else { break };
            desk = rendered;
            for step in desk.decide(Now::read())? {
                if is_ready {
                    self.insist(&step).await?
                } else {
                    self.take(&step).await?
                }
                is_ready |= step == Step::Tell(Progress::Ready);
            }
            let needs = desk.needs();
            watches.retain(|need, _| needs.contains(need));
            for need in needs {
                watches.entry(need).or_insert_with_key(|need| self.watch(need.clone(), found.clone()));
            }
            let pause = desk.deadline().map(|due| due.saturating_sub(Now::read().steady));
            if watches.is_empty() && pause.is_none() {
                break;
            }
            tokio::select! {
                Some((need, finding)) = findings.recv() => desk.learn(need, finding),
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
                () = self.dismissed.cancelled() => {}
            }
            for (need, finding) in std::iter::from_fn(|| findings.try_recv().ok()).take(FINDING_QUEUE) {
                desk.learn(need, finding);
            }
        }
        Ok(())
    }

    /// Each template takes a turn of its own.
    async fn render(&self, mut desk: Box<Desk>) -> Box<Desk> {
        while let Some(effort) = desk.next_effort() {
            let dismissed = self.dismissed.clone();
            let allowance = Allowance { effort, thread_time, is_cancelled: Arc::new(move || dismissed.is_cancelled()) };
            let render = move || {
                desk.render_next(Now::read(), &allowance);
                desk
            };
            desk = self.shared.lanes.for_rendering(effort).run(owner(&self.layout.start), render).await;
        }
        desk
    }

    async fn take(&self, step: &Step) -> Result<(), StartFailure> {
        match step.clone() {
            Step::Save(record) => self.save(record).await?,
            Step::Write(place, output) => {
                self.on_disk(move |layout| write(layout, &templates(layout)[place], &output)).await?
            }
            Step::Tell(progress) => self.tell(progress).await,
        }
        Ok(())
    }

    /// A full disk is no reason to fail a task that runs. This fails only once the worker is dismissed.
    async fn insist(&self, step: &Step) -> Result<(), StartFailure> {
        let mut is_told = false;
        while let Err(failure) = self.take(step).await {
            if !std::mem::replace(&mut is_told, true) {
                let message = brief(&format!("A change is tried again every {WRITE_PAUSE:?}: {failure}"));
                self.tell(Progress::Noted(TaskEventKind::Template { message })).await;
            }
            self.dismissed.run_until_cancelled(sleep(WRITE_PAUSE)).await.ok_or(failure)?;
        }
        Ok(())
    }

    /// It ends when the guard is dropped.
    fn watch(&self, need: Need, found: mpsc::Sender<Finding>) -> DropGuard {
        let watch = Watch { shared: self.shared.clone(), layout: Arc::clone(&self.layout), need, found };
        let ended = self.dismissed.child_token();
        tokio::spawn(ended.clone().run_until_cancelled_owned(async move {
            match &watch.need {
                Need::Cluster(query) => watch.follow_cluster(query).await,
                Need::File(path) => watch.follow_file(path).await,
                Need::Addresses => watch.follow_addresses().await,
            }
        }));
        ended.drop_guard()
    }
}

struct Watch {
    shared: Furnisher,
    layout: Arc<TaskLayout>,
    need: Need,
    found: mpsc::Sender<Finding>,
}

impl Watch {
    async fn follow_cluster(&self, query: &Query) {
        let (node, attempt) = (self.layout.start.placement().node, &self.layout.start.attempt);
        let (mut after, mut entropy) = (None, Entropy::from_os());
        loop {
            let reading = match self.shared.bus.get() {
                Some(bus) => {
                    let question = ReadCluster { task: attempt.task.clone(), query: query.clone(), after };
                    Lookup { alloc: attempt.alloc, question }.ask(bus, node).await
                }
                None => Err(LookupError::Unavailable("the node has not reached the cluster yet".into())),
            };
            let (finding, pause) = match reading {
                // An api service that lags must not turn a file back.
                Ok(reading) if Some(reading.index) < after => (None, RETRY_PAUSE),
                Ok(reading) => {
                    after = Some(reading.index);
                    self.remember(query, reading.answer.iter().flat_map(masking::secrets_in).collect()).await;
                    (reading.answer.map(|answer| Ok(Fact::Answer(answer.into()))), ANSWER_PAUSE)
                }
                Err(refusal @ (LookupError::NotEntitled | LookupError::TooLarge { .. })) => {
                    after = None;
                    (Some(Ok(Fact::Refused(refusal.to_string()))), REFUSAL_PAUSE)
                }
                Err(refusal) => (Some(Err(refusal.to_string())), RETRY_PAUSE),
            };
            if let Some(finding) = finding {
                let _ = self.found.send((self.need.clone(), finding)).await;
            }
            sleep(jittered(pause, &mut entropy)).await;
        }
    }

    /// A full disk is no reason to keep an answer from a task that runs.
    async fn remember(&self, query: &Query, values: Vec<Secret>) {
        if values.is_empty() {
            return;
        }
        let query = query.clone();
        let remembering =
            self.shared.on_disk(&self.layout, move |layout| masking::remember(&layout.staging_dir, &query, &values));
        if let Err(error) = remembering.await {
            tracing::warn!(alloc = %self.layout.start.attempt.alloc, "a secret may show in the task's reports: {error}");
        }
    }

    async fn follow_file(&self, path: &str) {
        loop {
            let path = path.to_owned();
            let content = self.shared.on_disk(&self.layout, move |layout| read(layout, &path)).await;
            let fact = content.map_or_else(|failure| Fact::Refused(failure.to_string()), Fact::File);
            let _ = self.found.send((self.need.clone(), Ok(fact))).await;
            sleep(FILE_PAUSE).await;
        }
    }

    async fn follow_addresses(&self) {
        loop {
            let listed = self.shared.on_disk(&self.layout, |_| network::host_addresses()).await;
            let pause = if listed.is_ok() { ADDRESS_PAUSE } else { RETRY_PAUSE };
            let finding = listed.map(Fact::Addresses).map_err(|error| error.to_string());
            let _ = self.found.send((self.need.clone(), finding)).await;
            sleep(pause).await;
        }
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn templates(layout: &TaskLayout) -> &[Template] {
    &layout.start.task().templates
}

fn open(layout: &TaskLayout, mut record: PrestartRecord) -> Result<Box<Desk>, StartFailure> {
    let mut has_read = false;
    record.templates.resize_with(templates(layout).len(), Default::default);
    for (place, (spec, rendered)) in templates(layout).iter().zip(&mut record.templates).enumerate() {
        destination(layout, spec)?;
        rendered.seed.get_or_insert_with(unguessable);
        if let (TemplateSource::File(path), None) = (&spec.source, &rendered.source) {
            (rendered.source, has_read) = (Some(read_source(layout, place, path)?.into()), true);
        }
    }
    if has_read {
        record.save(&layout.staging_dir)?;
    }
    Ok(Box::new(Desk::new(
        templates(layout),
        record,
        layout.environment().with_properties(),
        TimeZone::system(),
        Entropy::from_os(),
    )))
}

fn read_source(layout: &TaskLayout, place: usize, written: &str) -> Result<Vec<u8>, StartFailure> {
    if let Some(text) = Part::Source(place).recall(layout)? {
        return Ok(text);
    }
    let absent = || StartFailure::permanent(&format!("the template's source {written:?} is not in the alloc"));
    let path = layout.fill(written)?;
    let text = read(layout, &path)?.ok_or_else(absent)?;
    Part::Source(place).keep(layout, &layout.locate(&path)?, &text).map(|()| text)
}

fn destination(layout: &TaskLayout, spec: &Template) -> Result<PathBuf, StartFailure> {
    let path = layout.locate(&layout.fill(&spec.destination)?)?;
    let misplaced =
        || StartFailure::permanent(&format!("{:?} is in none of the alloc's directories", spec.destination));
    Some(path).filter(|path| path.components().count() > 1).ok_or_else(misplaced)
}

fn read(layout: &TaskLayout, path: &str) -> Result<Option<Vec<u8>>, StartFailure> {
    let located = layout.locate(path)?;
    let text = Confined::open(&layout.root, None).and_then(|root| root.read_whole(&located, MAX_SOURCE_BYTES));
    text.map_err(|error| StartFailure::passing(&format!("could not read {path:?}: {error}")))
}

fn write(layout: &TaskLayout, spec: &Template, mut output: &[u8]) -> Result<(), StartFailure> {
    let path = destination(layout, spec)?;
    let attributes = Attributes { mode: spec.mode, uid: spec.uid, gid: spec.gid, modified: None, is_synced: true };
    let written = Confined::open(&layout.root, layout.owner).and_then(|it| it.write(&path, attributes, &mut output));
    written.map_err(|error| StartFailure::passing(&format!("could not write {:?}: {error}", spec.destination)))
}
