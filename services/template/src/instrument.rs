//! Checks a parsed template's names, and weaves calls of [`hooks`] into it.
//!
//! The engine alone would not bound a template's work, tell the line of a fault, or give values methods.

use gotmpl::parse::ActionNode;
use gotmpl::parse::{BranchNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, Pos, SmolStr};

use crate::Fault;
use crate::functions::{self, hooks, sockaddr};

/// The engine's own functions, whose cost does not grow with their arguments.
const CHEAP: [&str; 5] = ["and", "or", "not", "len", "index"];
/// Its others, whose arguments are paid for first.
const COSTLY: [&str; 12] = ["eq", "ne", "lt", "le", "gt", "ge", "slice", "print", "println", "html", "js", "urlquery"];

/// A variable is looked for among all that are in scope, both here and by the engine.
const MAX_VARIABLES: usize = 1000;

/// For a template's body, or that of one of its `define`s.
pub fn weave(body: &mut ListNode) -> Result<(), Fault> {
    Weaver { declared: vec!["$".into()], steps: 0 }.list(body)
}

struct Weaver {
    /// The variables that are in scope.
    declared: Vec<SmolStr>,
    /// How many terms the pipeline at hand has.
    steps: usize,
}

impl Weaver {
    fn list(&mut self, list: &mut ListNode) -> Result<(), Fault> {
        let scope = self.declared.len();
        let mut woven = vec![step(list.pos, list.nodes.len())];
        for mut node in list.nodes.drain(..) {
            let (pipe, is_printed) = match &mut node {
                Node::Action(action) => (Some(&mut action.pipe), true),
                Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                    woven.push(self.branch(branch)?);
                    (None, false)
                }
                Node::Template(template) => (template.pipe.as_mut(), false),
                Node::List(inner) => self.list(inner).map(|()| (None, false))?,
                Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => (None, false),
            };
            if let Some(pipe) = pipe {
                woven.push(self.metered(pipe)?);
                if is_printed && pipe.decl.is_empty() {
                    pipe.commands.push(command(pipe.pos, hooks::SHOW, []));
                }
            }
            woven.push(node);
        }
        list.nodes = woven;
        self.declared.truncate(scope);
        Ok(())
    }

    /// Returns the step that goes before it.
    fn branch(&mut self, branch: &mut BranchNode) -> Result<Node, Fault> {
        let scope = self.declared.len();
        let step = self.metered(&mut branch.pipe)?;
        self.list(&mut branch.body)?;
        branch.else_body.iter_mut().try_for_each(|body| self.list(body))?;
        self.declared.truncate(scope);
        Ok(step)
    }

    fn metered(&mut self, pipe: &mut PipeNode) -> Result<Node, Fault> {
        self.pipe(pipe)?;
        Ok(step(pipe.pos, std::mem::take(&mut self.steps)))
    }

    fn pipe(&mut self, pipe: &mut PipeNode) -> Result<(), Fault> {
        for mut next in std::mem::take(&mut pipe.commands) {
            check_sockaddr(&next)?;
            for (place, arg) in next.args.iter_mut().enumerate() {
                self.term(arg, place == 0)?;
            }
            if matches!(next.args.first(), Some(Expr::Identifier(_, name)) if COSTLY.contains(&name.as_str())) {
                next.args.iter_mut().skip(1).for_each(|arg| *arg = call(hooks::WEIGH, take(arg), &[]));
                if !pipe.commands.is_empty() {
                    pipe.commands.push(command(next.pos, hooks::WEIGH, []));
                }
            }
            pipe.commands.push(next);
        }
        if !pipe.is_assign {
            self.declared.extend(pipe.decl.iter().cloned());
        }
        if self.declared.len() > MAX_VARIABLES {
            let message =
                format!("a template may have {MAX_VARIABLES} variables in scope; assign with = in place of :=");
            return Err(Fault { line: pipe.pos.line, message });
        }
        pipe.decl.iter().try_for_each(|name| self.check_variable(name, pipe.pos))
    }

    fn term(&mut self, term: &mut Expr, is_head: bool) -> Result<(), Fault> {
        let pos = term.pos();
        self.steps += 1;
        let (base, fields) = match term {
            Expr::Identifier(_, name) => return check_function(name, pos),
            Expr::Pipe(_, pipe) => return self.pipe(pipe),
            Expr::Field(_, fields) => (Expr::Dot(pos), std::mem::take(fields)),
            Expr::Variable(_, name, fields) => {
                self.check_variable(name, pos)?;
                (Expr::Variable(pos, name.clone(), Vec::new()), std::mem::take(fields))
            }
            Expr::Chain(_, inner, fields)
                if is_head && matches!(&**inner, Expr::Identifier(_, it) if it == "scratch") =>
            {
                *term = Expr::Identifier(pos, format!("scratch.{}", fields.join(".")).into());
                return self.term(term, is_head);
            }
            Expr::Chain(_, inner, fields) => {
                self.term(inner, false)?;
                (take(inner), std::mem::take(fields))
            }
            Expr::Dot(_) | Expr::String(..) | Expr::Number(..) | Expr::Bool(..) | Expr::Nil(_) => return Ok(()),
        };
        self.steps += fields.len();
        *term = if fields.is_empty() { base } else { call(hooks::FIELD, base, &fields) };
        Ok(())
    }

    fn check_variable(&self, name: &SmolStr, pos: Pos) -> Result<(), Fault> {
        let undefined = || Fault { line: pos.line, message: format!("the variable {name} is not defined") };
        self.declared.iter().rev().any(|known| known == name).then_some(()).ok_or_else(undefined)
    }
}

fn check_function(name: &str, pos: Pos) -> Result<(), Fault> {
    let is_builtin = CHEAP.contains(&name) || COSTLY.contains(&name) || name == crate::program::EXECUTE;
    if is_builtin || functions::public().any(|function| function.name == name) {
        return Ok(());
    }
    Err(Fault { line: pos.line, message: functions::why_not(name) })
}

/// Only a pipeline that is written out can be checked ahead.
fn check_sockaddr(command: &CommandNode) -> Result<(), Fault> {
    match &command.args[..] {
        [Expr::Identifier(pos, name), Expr::String(_, source)] if name == sockaddr::NAME => {
            let fault = |reason| Fault { line: pos.line, message: format!("{name}: {reason}") };
            sockaddr::Pipeline::parse(source).map(drop).map_err(fault)
        }
        _ => Ok(()),
    }
}

fn take(term: &mut Expr) -> Expr {
    std::mem::replace(term, Expr::Nil(term.pos()))
}

fn command(pos: Pos, hook: &str, args: impl IntoIterator<Item = Expr>) -> CommandNode {
    CommandNode { pos, args: [Expr::Identifier(pos, hook.into())].into_iter().chain(args).collect() }
}

fn pipeline(command: CommandNode) -> PipeNode {
    PipeNode { pos: command.pos, decl: Vec::new(), commands: vec![command], is_assign: false }
}

fn call(hook: &str, subject: Expr, names: &[SmolStr]) -> Expr {
    let pos = subject.pos();
    let names = names.iter().map(|name| Expr::String(pos, name.as_str().into()));
    Expr::Pipe(pos, pipeline(command(pos, hook, [subject].into_iter().chain(names))))
}

/// An action that prints nothing, notes its line, and pays for itself and `more` steps.
fn step(pos: Pos, more: usize) -> Node {
    let numbers = [pos.line, more + 1].map(|number| Expr::Number(pos, Number::Int(number as i64)));
    Node::Action(ActionNode { pos, pipe: pipeline(command(pos, hooks::STEP, numbers)) })
}
