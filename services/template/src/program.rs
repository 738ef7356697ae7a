//! A template's text, its parsing, and one rendering of it.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use gotmpl::parse::{ListNode, Parser};
use gotmpl::{Template, TemplateError, Value};
use parking_lot::Mutex;

use crate::context::Context;
use crate::functions::{self, hooks};
use crate::{
    Allowance, Effort, Fault, MAX_OUTPUT_BYTES, MAX_SOURCE_BYTES, Outcome, Rendering, Surroundings, instrument,
};

/// The one function that runs the engine again.
pub const EXECUTE: &str = "executeTemplate";
const MAX_NESTED_EXECUTIONS: usize = 8;
/// Room for that many of the engine's deepest recursions, in a build that is not optimised.
const STACK_BYTES: usize = 64 << 20;
/// The parser recurses for each `else if`, and does not count that among its own levels.
const MAX_CHAINED: usize = 1000;
/// No `define` can be called this, since a job holds no NUL.
const MAIN: &str = "\0";

/// A template with its delimiters. It is parsed for each rendering, since its tree is hundreds of times its size.
#[derive(Debug, Clone, Copy)]
pub struct Source<'a> {
    pub text: &'a str,
    pub left: &'a str,
    pub right: &'a str,
}

impl Source<'_> {
    /// Besides bad syntax, it refuses functions and variables that are not defined.
    pub fn check(self) -> Result<(), Fault> {
        on_deep_stack(|| Program::parse(self).map(drop))
    }

    pub fn render(self, around: Surroundings, allowance: &Allowance) -> Rendering {
        let context = Arc::new(Mutex::new(Context::new(around, allowance.clone())));
        let is_light = allowance.effort == Effort::Light;
        let result = if is_light && self.text.len() > allowance.effort.limits().source_bytes {
            context.lock().is_exhausted = true;
            Ok(String::new())
        } else {
            on_deep_stack(|| {
                let program = Program::parse(self)?;
                let engine = Arc::new_cyclic(|itself| program.into_engine(itself.clone(), &context));
                let text = execute(&engine, MAIN, &Value::Nil).map_err(|error| fault(error, context.lock().line))?;
                // The caller hashes and writes what was put out, which is more than a light effort if it is long.
                context.lock().is_exhausted |= is_light && text.len() > MAX_SOURCE_BYTES;
                Ok(text)
            })
        };
        let mut context = context.lock();
        let outcome = match result {
            // A fault can come of what is missing.
            _ if !context.missing.is_empty() => Outcome::Missing(std::mem::take(&mut context.missing)),
            Ok(text) => Outcome::Text(text),
            Err(fault) => Outcome::Failed(fault),
        };
        Rendering {
            needs: std::mem::take(&mut context.needs),
            outcome,
            needs_more_effort: is_light && context.is_exhausted,
        }
    }
}

struct Program {
    /// By name.
    bodies: Vec<(String, ListNode)>,
}

impl Program {
    fn parse(Source { text, left, right }: Source) -> Result<Self, Fault> {
        if text.len() > MAX_SOURCE_BYTES {
            return Err(Fault { line: 1, message: format!("a template may take {MAX_SOURCE_BYTES} bytes") });
        }
        if text.split(left).filter(|action| continues_chain(action)).count() > MAX_CHAINED {
            let message = format!("a template may have {MAX_CHAINED} of `else if` and `else with`, for their depth");
            return Err(Fault { line: 1, message });
        }
        let parsed = Parser::new(text, left, right).and_then(Parser::parse);
        let (main, defines) = parsed.map_err(|error| fault(error, 1))?;
        let defines = defines.into_iter().map(|define| (define.name.to_string(), define.body));
        let mut bodies: Vec<_> = defines.chain([(MAIN.to_owned(), main)]).collect();
        bodies.iter_mut().try_for_each(|(_, body)| instrument::weave(body))?;
        Ok(Self { bodies })
    }

    fn into_engine(self, itself: Weak<Template>, context: &Arc<Mutex<Context>>) -> Template {
        let mut engine = Template::new("");
        for (name, body) in self.bodies {
            engine = engine.add_parse_tree(&name, body);
        }
        for function in functions::public().chain(hooks::FUNCTIONS) {
            let context = Arc::clone(context);
            let call = move |args: &[Value]| function.call(&mut context.lock(), args).map_err(TemplateError::Exec);
            engine = engine.func(function.name, call);
        }
        let (context, depth) = (Arc::clone(context), AtomicUsize::new(0));
        engine.func(EXECUTE, move |args| {
            let (Some(engine), Some(name), ..=2) = (itself.upgrade(), args.first().and_then(Value::as_str), args.len())
            else {
                return Err(TemplateError::Exec(format!("{EXECUTE} takes a name, and at most one value")));
            };
            if depth.fetch_add(1, Ordering::Relaxed) == MAX_NESTED_EXECUTIONS {
                return Err(TemplateError::RecursionLimit);
            }
            let text = execute(&engine, name, args.get(1).unwrap_or(&Value::Nil))?;
            depth.fetch_sub(1, Ordering::Relaxed);
            context.lock().spend(1, text.len()).map_err(TemplateError::Exec)?;
            Ok(functions::text(text))
        })
    }
}

/// `action` is what follows a left delimiter.
fn continues_chain(action: &str) -> bool {
    let rest = action.trim_start_matches('-').trim_start().strip_prefix("else").map(str::trim_start);
    rest.is_some_and(|rest| rest.starts_with("if") || rest.starts_with("with"))
}

fn execute(engine: &Template, name: &str, dot: &Value) -> Result<String, TemplateError> {
    let mut output = Bounded(String::new());
    engine.execute_template_fmt(&mut output, name, dot)?;
    Ok(output.0)
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_OUTPUT_BYTES { Err(fmt::Error) } else { self.0.write_str(text) }
    }
}

fn fault(error: TemplateError, line: usize) -> Fault {
    match error {
        TemplateError::Parse { line, message, .. } | TemplateError::Lex { line, message, .. } => {
            Fault { line, message }
        }
        TemplateError::Exec(message) => Fault { line, message },
        TemplateError::Write => Fault { line, message: format!("the output may take {MAX_OUTPUT_BYTES} bytes") },
        // A panic's words can hold a value.
        TemplateError::FuncPanic { name, .. } => Fault { line, message: format!("{name} cannot take these arguments") },
        other => Fault { line, message: other.to_string() },
    }
}

/// The engine recurses, and its caller's stack may be small.
fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T, Fault> + Send) -> Result<T, Fault> {
    let fault = |message| Fault { line: 1, message };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| fault(format!("no thread could be started for the template: {error}")))?;
        thread.join().map_err(|_| fault("the template engine cannot handle this text".into()))?
    })
}
