//! Finds at submit what would fail on a node.
//!
//! It goes through a template once, knowing of each value as much as can be known: the value, its type, or nothing.
//! A fault is certain if the template reaches it whenever the cluster has what it reads. One that lies behind a
//! condition is only possible, since that condition may never hold.

use std::collections::BTreeSet;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::eval::{check_arguments, check_head, members, missing_key, undefined_template};
use crate::library::{self, Member};
use crate::syntax::{Arm, Callee, Command, MAX_NESTING, Node, Operand, Pipeline, Program, Term};
use crate::value::{Text, Value};
use crate::{Fault, Findings, Need};

/// Says why the task could never read something, if that is so.
pub type Obstacle<'a> = &'a (dyn Fn(&Need) -> Option<String> + Sync);

#[derive(Clone)]
pub enum Known {
    Exactly(Value),
    /// It has this value's type, and so have its fields and elements.
    Like(Value),
    Nothing,
}

impl Known {
    /// A map can change later, so nothing is known of a value that holds one.
    pub fn constant(value: Value) -> Self {
        fn can_change(value: &Value) -> bool {
            matches!(value, Value::Map(_)) || matches!(value, Value::List(list) if list.items.iter().any(can_change))
        }
        if can_change(&value) { Self::Nothing } else { Self::Exactly(value) }
    }

    /// In an example, nil stands for a value of any type.
    pub fn like(example: Value) -> Self {
        if matches!(example, Value::Nil) { Self::Nothing } else { Self::Like(example) }
    }

    pub fn example(&self) -> Option<&Value> {
        if let Self::Exactly(value) | Self::Like(value) = self { Some(value) } else { None }
    }

    /// What is known of each element of a list or a map.
    pub fn element(&self) -> Self {
        match self.example() {
            Some(Value::List(list)) if list.type_name != crate::value::ANY_LIST => {
                Self::like(list.items.first().cloned().unwrap_or_default())
            }
            Some(Value::Map(map)) => Self::like(map.zero.clone()),
            Some(number @ Value::Int(..)) => Self::Like(number.clone()),
            _ => Self::Nothing,
        }
    }

    fn truth(&self) -> Option<bool> {
        if let Self::Exactly(value) = self { Some(value.is_true()) } else { None }
    }
}

struct Checker<'a> {
    program: &'a Program<'a>,
    context: Context,
    error_on_missing_key: bool,
    obstacle: Obstacle<'a>,
    variables: Vec<(&'a str, Known)>,
    /// The templates that have been gone through, each with whether that was certain to happen.
    visited: BTreeSet<(&'a Text, bool)>,
    is_certain: bool,
    /// Whether a `break` or a `continue` has come up in the body of the innermost `range`.
    may_have_left_turn: bool,
    line: usize,
    depth: usize,
    findings: Findings,
}

pub fn check<'a>(
    program: &'a Program<'a>,
    context: Context,
    error_on_missing_key: bool,
    obstacle: Obstacle<'a>,
) -> Findings {
    let dot = Known::Exactly(Value::Nil);
    let mut checker = Checker {
        program,
        context,
        error_on_missing_key,
        obstacle,
        variables: vec![("$", dot.clone())],
        visited: BTreeSet::new(),
        is_certain: true,
        may_have_left_turn: false,
        line: 1,
        depth: 0,
        findings: Findings::default(),
    };
    checker.block(&program.main, &dot);
    checker.findings
}

impl<'a> Checker<'a> {
    /// Keeps the first fault of each kind. Nothing is known of what a step that fails would have given.
    fn note(&mut self, result: Result<Known>) -> Known {
        if let Err(Error::Type(message) | Error::Value(message)) = &result {
            let first = if self.is_certain { &mut self.findings.certain } else { &mut self.findings.possible };
            first.get_or_insert_with(|| Fault { line: self.line, message: message.clone() });
        }
        result.unwrap_or(Known::Nothing)
    }

    fn block(&mut self, nodes: &'a [Node<'a>], dot: &Known) {
        let (scope, is_certain) = (self.variables.len(), self.is_certain);
        self.depth += 1;
        for node in nodes {
            match node {
                Node::Text(_) => {}
                Node::Action(pipeline) => drop(self.pipeline(pipeline, dot)),
                Node::Choice { arms, otherwise } => self.choice(arms, otherwise, dot),
                Node::Range { over, body, otherwise } => self.range(over, body, otherwise, dot),
                Node::Template { line, name, dot: argument } => {
                    let argument = argument.as_ref().map_or(Known::Exactly(Value::Nil), |it| self.pipeline(it, dot));
                    self.line = *line;
                    self.template(name, argument);
                }
                Node::Break | Node::Continue => {
                    self.may_have_left_turn = true;
                    break;
                }
            }
            self.is_certain &= !self.may_have_left_turn;
        }
        (self.depth, self.is_certain) = (self.depth - 1, is_certain);
        self.variables.truncate(scope);
    }

    fn choice(&mut self, arms: &'a [Arm<'a>], otherwise: &'a [Node<'a>], dot: &Known) {
        let (scope, is_certain) = (self.variables.len(), self.is_certain);
        let is_decided = arms.iter().any(|arm| {
            let condition = self.pipeline(&arm.condition, dot);
            let is_lookup =
                arm.sets_dot && matches!(condition, Known::Like(Value::Record(_) | Value::Map(_) | Value::List(_)));
            if condition.truth() != Some(false) {
                self.is_certain &= is_lookup || condition.truth().is_some();
                self.block(&arm.body, if arm.sets_dot { &condition } else { dot });
                self.is_certain = false;
            }
            condition.truth() == Some(true)
        });
        if !is_decided {
            self.block(otherwise, dot);
        }
        self.variables.truncate(scope);
        self.is_certain = is_certain;
    }

    fn range(&mut self, over: &'a Pipeline<'a>, body: &'a [Node<'a>], otherwise: &'a [Node<'a>], dot: &Known) {
        let (scope, is_certain) = (self.variables.len(), self.is_certain);
        let whole = self.pipeline(over, dot);
        if let Some(example) = whole.example() {
            self.note(members(example, over.variables.len()).map(|_| Known::Nothing));
        }
        let element = whole.element();
        self.variables.truncate(scope);
        for (name, known) in over.variables.iter().rev().zip([element.clone(), Known::Nothing]) {
            self.declare(name, known);
        }
        if whole.truth() != Some(false) {
            let outer = std::mem::take(&mut self.may_have_left_turn);
            self.block(body, &element);
            self.may_have_left_turn = outer;
        }
        self.variables.truncate(scope);
        if whole.truth() != Some(true) {
            self.is_certain &= whole.truth().is_some();
            self.block(otherwise, dot);
        }
        self.is_certain = is_certain;
    }

    fn template(&mut self, name: &Text, dot: Known) {
        let Some((name, body)) = self.program.templates.get_key_value(name) else {
            self.note(Err(undefined_template()));
            return;
        };
        if self.depth < MAX_NESTING && self.visited.insert((name, self.is_certain)) {
            let outer = std::mem::take(&mut self.variables);
            self.declare("$", dot.clone());
            self.block(body, &dot);
            self.variables = outer;
        }
    }

    fn declare(&mut self, name: &'a str, known: Known) {
        self.variables.push((name, if self.program.reassigned.contains(name) { Known::Nothing } else { known }));
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline<'a>, dot: &Known) -> Known {
        let mut piped = None;
        self.depth += 1;
        for Command { line, head, args } in &pipeline.commands {
            self.line = *line;
            let result = check_head(head).and_then(|()| self.operand(head, args, piped.take(), dot));
            piped = Some(self.note(result));
        }
        self.depth -= 1;
        let known = piped.unwrap_or(Known::Nothing);
        for name in pipeline.variables.iter().filter(|_| !pipeline.is_assignment) {
            self.declare(name, known.clone());
        }
        known
    }

    fn operand(
        &mut self,
        it: &'a Operand<'a>,
        args: &'a [Operand<'a>],
        piped: Option<Known>,
        dot: &Known,
    ) -> Result<Known> {
        let Some((last, before)) = it.fields.split_last() else { return self.term(&it.term, args, piped, dot) };
        let mut known = self.term(&it.term, &[], None, dot)?;
        for name in before {
            known = self.member(known, name, Vec::new())?;
        }
        let args = self.arguments(args, piped, dot);
        self.member(known, last, args)
    }

    fn argument(&mut self, arg: &'a Operand<'a>, dot: &Known) -> Known {
        let line = self.line;
        let result = self.operand(arg, &[], None, dot);
        self.line = line;
        self.note(result)
    }

    fn arguments(&mut self, args: &'a [Operand<'a>], piped: Option<Known>, dot: &Known) -> Vec<Known> {
        args.iter().map(|arg| self.argument(arg, dot)).chain(piped).collect()
    }

    fn term(
        &mut self,
        term: &'a Term<'a>,
        args: &'a [Operand<'a>],
        piped: Option<Known>,
        dot: &Known,
    ) -> Result<Known> {
        check_arguments(term, args.len() + usize::from(piped.is_some()))?;
        Ok(match term {
            Term::Dot => dot.clone(),
            Term::Variable(name) => {
                let found = self.variables.iter().rev().find(|(own, _)| own == name);
                found.filter(|_| !self.program.reassigned.contains(name)).map_or(Known::Nothing, |it| it.1.clone())
            }
            Term::Literal(value) => Known::Exactly(value.clone()),
            Term::Parentheses(pipeline) => self.pipeline(pipeline, dot),
            Term::Call(Callee::Logic { stops_at }) => {
                let is_certain = self.is_certain;
                for arg in args {
                    let truth = self.argument(arg, dot).truth();
                    if truth == Some(*stops_at) {
                        break;
                    }
                    self.is_certain &= truth.is_some();
                }
                self.is_certain = is_certain;
                Known::Nothing
            }
            Term::Call(Callee::ExecuteTemplate) => {
                if let [Known::Exactly(Value::Text(name)), rest @ ..] = &self.arguments(args, piped, dot)[..] {
                    self.template(name, rest.first().cloned().unwrap_or(Known::Exactly(Value::Nil)));
                }
                Known::Like("".into())
            }
            Term::Call(Callee::Function(function)) => {
                let args = self.arguments(args, piped, dot);
                let result = function.foresee(&mut self.context, &args);
                for need in std::mem::take(&mut self.context.needs) {
                    if let Some(reason) = (self.obstacle)(&need) {
                        return Err(Error::Value(format!("cannot read {need}: {reason}")));
                    }
                }
                result?
            }
        })
    }

    fn member(&mut self, owner: Known, name: &str, mut args: Vec<Known>) -> Result<Known> {
        let Some(example) = owner.example() else { return Ok(Known::Nothing) };
        match (library::member(example, name, args.len())?, &owner) {
            (Member::Method(method), _) => {
                args.insert(0, owner);
                method.foresee(&mut self.context, &args)
            }
            (Member::Absent(_), Known::Exactly(_)) if self.error_on_missing_key => Err(missing_key(name)),
            (Member::Field(value) | Member::Absent(value), Known::Exactly(_)) => Ok(Known::Exactly(value)),
            (Member::Field(value) | Member::Absent(value), _) => Ok(Known::like(value)),
        }
    }
}
