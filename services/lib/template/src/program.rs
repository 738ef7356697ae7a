//! A template's text, and the two things that are done with it: checking it at submit time, and rendering it.

use std::collections::BTreeSet;

use crate::context::Context;
use crate::{
    CheckErrors, Effort, MAX_SOURCE_BYTES, Outcome, RenderEnvironment, RenderLimits, Rendering, TemplateError, check,
    eval, syntax,
};

/// Enough stack for the deepest recursion that the limits allow, in an unoptimised build.
const STACK_BYTES: usize = 64 << 20;

/// A template with its delimiters. It is parsed again for each rendering, because its tree is many times its size.
#[derive(Debug, Clone, Copy)]
pub struct Source<'a> {
    pub text: &'a [u8],
    /// The left delimiter. If it is empty, `{{` is used.
    pub left: &'a str,
    /// The right delimiter. If it is empty, `}}` is used.
    pub right: &'a str,
}

impl Source<'_> {
    /// Looks for errors without running the template. This runs only when a job is submitted, and never before a
    /// rendering. So making it stricter cannot break a job that is already stored.
    pub fn check(self, error_on_missing_key: bool, why_unreadable: check::ReadCheck) -> CheckErrors {
        let checked = on_large_stack(|| {
            let context = Context::for_checking(self.text.len());
            Ok(check::check(&syntax::parse(self)?, context, error_on_missing_key, why_unreadable))
        });
        checked.unwrap_or_else(|error| CheckErrors { certain: Some(error), possible: None })
    }

    pub fn render(self, environment: RenderEnvironment, render_limits: &RenderLimits) -> Rendering {
        let is_light = render_limits.effort == Effort::Light;
        if is_light && self.text.len() > render_limits.effort.limits().source_bytes {
            // The outcome is a placeholder, which the caller ignores because of `needs_more_effort`.
            return Rendering {
                inputs: BTreeSet::new(),
                outcome: Outcome::Output(Vec::new()),
                needs_more_effort: true,
            };
        }
        let rendered = on_large_stack(|| {
            let program = syntax::parse(self)?;
            let mut context = Context::for_rendering(environment, render_limits.clone());
            let result = eval::run(&program, &mut context);
            // The caller goes on to hash and write the output. For a long output that takes more time than
            // `Effort::Light` is meant to allow, so it also needs the full effort.
            let is_long = result.as_ref().is_ok_and(|output| output.len() > MAX_SOURCE_BYTES);
            let outcome = match result {
                // An error can be caused by a missing input, so missing inputs take precedence.
                _ if !context.missing.is_empty() => Outcome::Missing(std::mem::take(&mut context.missing)),
                Ok(output) => Outcome::Output(output),
                Err(error) => Outcome::Failed(error),
            };
            let needs_more_effort = is_light && (is_long || context.is_exhausted);
            Ok(Rendering { inputs: std::mem::take(&mut context.inputs), outcome, needs_more_effort })
        });
        rendered.unwrap_or_else(|error| Rendering {
            inputs: BTreeSet::new(),
            outcome: Outcome::Failed(error),
            needs_more_effort: false,
        })
    }
}

/// Runs `work` on a new thread with a large stack. The parser and the evaluator recurse, and the caller's stack may be
/// small.
fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T, TemplateError> + Send) -> Result<T, TemplateError> {
    let failure = |message| TemplateError { line: 1, message };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread =
            thread.map_err(|error| failure(format!("no thread could be started for the template: {error}")))?;
        thread.join().map_err(|_| failure("the template engine cannot handle this text".into()))?
    })
}
