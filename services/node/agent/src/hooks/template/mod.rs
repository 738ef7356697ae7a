//! Renders a task's templates, and keeps their files up to date for as long as the call lasts.
//!
//! [`TemplateRunner`] makes every decision. This module watches the values that the templates read, passes them to the
//! runner, and carries out the steps that it returns.

mod runner;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use orch_model::job::{Template, TemplateSource};
use orch_model::secret::secure_random_bytes;
use orch_model::task::TaskEventKind;
use orch_model::{Entropy, Now};
use orch_node_core::hooks::{HookError, HookEvent, HookOutput, PrepareArgs, needs_variables};
use orch_node_core::{StartFailure, truncate_reason};
use orch_template::{MAX_SOURCE_BYTES, RenderLimits, TimeZone};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::mpsc;
use tokio::time::sleep;

use self::runner::{Step, TemplateRunner};
use super::durable::DurablePart;
use super::pools::share_key;
use super::task_files::{FileWorkers, TaskFiles};
use super::{Hook, PrepareCall};
use crate::host::confined::{Attributes, Confined};
use crate::host::prestart_record::PrestartRecord;
use crate::host::task_layout::TaskLayout;

/// How many observations can wait for the runner. When the queue is full, watches wait to send more.
const OBSERVATION_QUEUE: usize = 64;
/// The pause before a failed write of a running task's file is tried again.
const WRITE_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct TemplateHook {
    workers: FileWorkers,
}

impl TemplateHook {
    pub fn new(workers: FileWorkers) -> Self {
        Self { workers }
    }
}

#[async_trait]
impl Hook for TemplateHook {
    async fn prepare(&self, call: PrepareCall) -> Result<Option<HookOutput>, HookError> {
        let must_render_again = call.args == PrepareArgs::Refresh;
        let (files, mut record) = self.workers.open(call).await?;
        report_variables(&files, &record).await;
        record.is_complete &= !must_render_again;
        match keep_rendered(&files, record).await {
            Ok(()) => Ok(None),
            Err(failure) => Err(files.masked(failure).await),
        }
    }
}

/// Returns when no template can change any more, or the call is cancelled.
async fn keep_rendered(files: &TaskFiles, record: PrestartRecord) -> Result<(), StartFailure> {
    let mut is_ready = record.is_complete;
    let mut runner = files.on_disk(move |layout| open(layout, record)).await?;
    if is_ready {
        files.report(HookEvent::Ready).await;
    }
    let (sender, mut observations) = mpsc::channel(OBSERVATION_QUEUE);
    let mut watches = BTreeMap::new();
    while !files.cancellation.is_cancelled() {
        let Some(rendered) = files.cancellation.run_until_cancelled(render(files, runner)).await else { break };
        runner = rendered;
        for step in runner.decide(Now::read())? {
            if is_ready {
                retry_step(files, &step).await?;
            } else {
                take_step(files, &step).await?;
            }
            is_ready |= step == Step::Report(HookEvent::Ready);
        }
        let inputs = runner.inputs();
        watches.retain(|input, _| inputs.contains(input));
        for input in inputs {
            watches.entry(input).or_insert_with_key(|input| watch::spawn(files.clone(), input.clone(), sender.clone()));
        }
        let pause = runner.deadline().map(|due| due.saturating_sub(Now::read().steady));
        if watches.is_empty() && pause.is_none() {
            break;
        }
        tokio::select! {
            Some((input, result)) = observations.recv() => runner.observe(input, result),
            () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            () = files.cancellation.cancelled() => {}
        }
        for (input, result) in std::iter::from_fn(|| observations.try_recv().ok()).take(OBSERVATION_QUEUE) {
            runner.observe(input, result);
        }
    }
    Ok(())
}

/// Renders the templates that are due. Each queues separately for a thread, so that other jobs get their turns.
async fn render(files: &TaskFiles, mut runner: Box<TemplateRunner>) -> Box<TemplateRunner> {
    while let Some(effort) = runner.next_effort() {
        let cancellation = files.cancellation.clone();
        let limits = RenderLimits { effort, thread_time, is_cancelled: Arc::new(move || cancellation.is_cancelled()) };
        let render = move || {
            runner.render_next(Now::read(), &limits);
            runner
        };
        runner = files.workers.pools.for_rendering(effort).run(share_key(&files.layout.attempt_spec), render).await;
    }
    runner
}

async fn take_step(files: &TaskFiles, step: &Step) -> Result<(), StartFailure> {
    match step {
        Step::Save(record) => {
            files.save(record.clone()).await?;
            report_variables(files, record).await;
        }
        &Step::Write(index, ref output) => {
            let output = output.clone();
            files.on_disk(move |layout| write(layout, &templates(layout)[index], &output)).await?;
        }
        Step::Report(event) => files.report(event.clone()).await,
    }
    Ok(())
}

/// Repeats a step until it works, because a full disk is no reason to fail a running task. It fails only if the call is
/// cancelled.
async fn retry_step(files: &TaskFiles, step: &Step) -> Result<(), StartFailure> {
    let mut is_reported = false;
    while let Err(failure) = take_step(files, step).await {
        if !std::mem::replace(&mut is_reported, true) {
            let message = truncate_reason(&format!("A change is tried again every {WRITE_PAUSE:?}: {failure}"));
            files.report(HookEvent::TaskEvent(TaskEventKind::Template { message })).await;
        }
        files.cancellation.run_until_cancelled(sleep(WRITE_PAUSE)).await.ok_or(failure)?;
    }
    Ok(())
}

async fn report_variables(files: &TaskFiles, record: &PrestartRecord) {
    if needs_variables(files.layout.attempt_spec.task()) {
        let variables = record.templates.iter().flat_map(|rendered| rendered.variables.clone());
        files.report(HookEvent::Output(HookOutput::Variables(variables.collect()))).await;
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn templates(layout: &TaskLayout) -> &[Template] {
    &layout.attempt_spec.task().templates
}

/// Checks the templates' destinations, and reads the sources that the record does not have yet.
fn open(layout: &TaskLayout, mut record: PrestartRecord) -> Result<Box<TemplateRunner>, StartFailure> {
    let mut has_read = false;
    record.templates.resize_with(templates(layout).len(), Default::default);
    for (index, (spec, rendered)) in templates(layout).iter().zip(&mut record.templates).enumerate() {
        destination(layout, spec)?;
        rendered.seed.get_or_insert_with(secure_random_bytes);
        if let (TemplateSource::File(path), None) = (&spec.source, &rendered.source) {
            rendered.source = Some(read_source(layout, index, path)?.into());
            has_read = true;
        }
    }
    if has_read {
        record.save(&layout.staging_dir)?;
    }
    Ok(Box::new(TemplateRunner::new(
        templates(layout),
        record,
        layout.environment().with_properties(),
        TimeZone::system(),
        Entropy::from_os(),
    )))
}

fn read_source(layout: &TaskLayout, index: usize, written: &str) -> Result<Vec<u8>, StartFailure> {
    if let Some(text) = DurablePart::Source(index).load(layout)? {
        return Ok(text);
    }
    let absent = || StartFailure::permanent(&format!("the template's source {written:?} is not in the alloc"));
    let path = layout.fill(written)?;
    let text = read(layout, &path)?.ok_or_else(absent)?;
    DurablePart::Source(index).save(layout, &layout.locate(&path)?, &text).map(|()| text)
}

fn destination(layout: &TaskLayout, spec: &Template) -> Result<PathBuf, StartFailure> {
    let path = layout.locate(&layout.fill(&spec.destination)?)?;
    let misplaced =
        || StartFailure::permanent(&format!("{:?} is in none of the alloc's directories", spec.destination));
    if path.components().count() > 1 { Ok(path) } else { Err(misplaced()) }
}

fn read(layout: &TaskLayout, path: &str) -> Result<Option<Vec<u8>>, StartFailure> {
    let located = layout.locate(path)?;
    let text = Confined::open(&layout.root, None).and_then(|root| root.read_whole(&located, MAX_SOURCE_BYTES));
    text.map_err(|error| StartFailure::transient(&format!("could not read {path:?}: {error}")))
}

fn write(layout: &TaskLayout, spec: &Template, mut output: &[u8]) -> Result<(), StartFailure> {
    let path = destination(layout, spec)?;
    let attributes = Attributes { mode: spec.mode, uid: spec.uid, gid: spec.gid, modified: None, is_synced: true };
    let written =
        Confined::open(&layout.root, layout.owner).and_then(|root| root.write(&path, attributes, &mut output));
    written.map_err(|error| StartFailure::transient(&format!("could not write {:?}: {error}", spec.destination)))
}
