//! A template's text, and the two things that are done with it: the check at submit, and a rendering.

use std::collections::BTreeSet;

use crate::context::Context;
use crate::{
    Allowance, Effort, Fault, Findings, MAX_SOURCE_BYTES, Outcome, Rendering, Surroundings, check, eval, syntax,
};

/// Room for the deepest recursion that the limits allow, in a build that is not optimised.
const STACK_BYTES: usize = 64 << 20;

/// A template with its delimiters. It is parsed for each rendering, since its tree is many times its size.
#[derive(Debug, Clone, Copy)]
pub struct Source<'a> {
    pub text: &'a [u8],
    pub left: &'a str,
    pub right: &'a str,
}

impl Source<'_> {
    /// A rendering makes none of these checks but that of the syntax, so a stricter check never stops a stored job.
    pub fn check(self, error_on_missing_key: bool, obstacle: check::Obstacle) -> Findings {
        let checked = on_deep_stack(|| {
            let context = Context::for_checking(self.text.len());
            Ok(check::check(&syntax::parse(self)?, context, error_on_missing_key, obstacle))
        });
        checked.unwrap_or_else(|fault| Findings { certain: Some(fault), possible: None })
    }

    pub fn render(self, around: Surroundings, allowance: &Allowance) -> Rendering {
        let is_light = allowance.effort == Effort::Light;
        if is_light && self.text.len() > allowance.effort.limits().source_bytes {
            return Rendering { needs: BTreeSet::new(), outcome: Outcome::Output(Vec::new()), needs_more_effort: true };
        }
        let rendered = on_deep_stack(|| {
            let (program, mut context) = (syntax::parse(self)?, Context::for_rendering(around, allowance.clone()));
            let result = eval::run(&program, &mut context);
            // The caller hashes and writes what was put out, which is more than a light effort if it is long.
            let is_long = result.as_ref().is_ok_and(|output| output.len() > MAX_SOURCE_BYTES);
            let outcome = match result {
                // A fault can come of what is missing.
                _ if !context.missing.is_empty() => Outcome::Missing(std::mem::take(&mut context.missing)),
                Ok(output) => Outcome::Output(output),
                Err(fault) => Outcome::Failed(fault),
            };
            let needs_more_effort = is_light && (is_long || context.is_exhausted);
            Ok(Rendering { needs: std::mem::take(&mut context.needs), outcome, needs_more_effort })
        });
        rendered.unwrap_or_else(|fault| Rendering {
            needs: BTreeSet::new(),
            outcome: Outcome::Failed(fault),
            needs_more_effort: false,
        })
    }
}

/// The parser and the evaluator recurse, and their caller's stack may be small.
fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T, Fault> + Send) -> Result<T, Fault> {
    let fault = |message| Fault { line: 1, message };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| fault(format!("no thread could be started for the template: {error}")))?;
        thread.join().map_err(|_| fault("the template engine cannot handle this text".into()))?
    })
}
