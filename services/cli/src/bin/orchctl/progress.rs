//! A progress bar on standard error, which is drawn only if that is a terminal.

use std::io::Read;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use orch_runtime::{Meter, Reading};

use crate::output::printable;

const REDRAW: Duration = Duration::from_millis(100);

/// The bar is erased when this is dropped.
pub struct Bar(ProgressBar);

impl Bar {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{msg} [{bar:30}] {percent}% {elapsed}");
        let style = style.expect("the template is valid").progress_chars("=> ");
        Self(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
    }

    pub fn is_drawn(&self) -> bool {
        !self.0.is_hidden()
    }

    pub fn show(&self, stage: &str, done: u64, total: u64) {
        self.0.set_message(printable(stage));
        self.0.update(|state| {
            state.set_len(total.max(1));
            state.set_pos(done);
        });
    }

    /// Advances the bar by each byte that is read.
    pub fn count_bytes<R: Read>(&self, reader: R) -> impl Read + use<R> {
        self.0.wrap_read(reader)
    }
}

/// Runs `work` in this process, and shows what it reports to its meter.
pub fn with_bar<T>(work: impl FnOnce(&Meter) -> T) -> T {
    let meter = &Meter::default();
    let (running, finished) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let bar = Bar::new();
            while finished.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
                let Reading { stage, done, total } = meter.read();
                bar.show(stage, done, total);
            }
        });
        let _running = running;
        work(meter)
    })
}
