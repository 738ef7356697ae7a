//! Finds, when a job is submitted, the errors that its template would have on a node.
//!
//! It is an abstract interpreter: it goes through a template once, and tracks how much it knows of each value: the
//! exact value, only the type, or nothing. An error is *certain* if the template reaches it whenever the cluster has
//! the data that it reads. An error behind a condition is only *possible*, because that condition may never hold.

use std::collections::BTreeSet;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::eval::{check_arguments, check_command_head, missing_key, range_items, undefined_template};
use crate::library::{self, Member};
use crate::syntax::{Arm, Callee, Command, MAX_NESTING, Node, Operand, Pipeline, Program, Term};
use crate::value::{Text, Value};
use crate::{CheckErrors, TemplateError, TemplateInput};

/// Returns the reason if the task could never read an input.
pub type ReadCheck<'a> = &'a (dyn Fn(&TemplateInput) -> Option<String> + Sync);

/// What is known about a value without running the template.
#[derive(Clone)]
pub enum StaticValue {
    Exactly(Value),
    /// The value has the same type as this example, and its fields and elements have the same types as the example's.
    SameTypeAs(Value),
    Unknown,
}

impl StaticValue {
    /// The result of a call with known arguments. Maps are mutable, so a value that holds one is treated as unknown.
    pub fn constant(value: Value) -> Self {
        fn can_change(value: &Value) -> bool {
            matches!(value, Value::Map(_)) || matches!(value, Value::List(list) if list.items.iter().any(can_change))
        }
        if can_change(&value) { Self::Unknown } else { Self::Exactly(value) }
    }

    /// A value of the same type as `example`. A nil example stands for any type.
    pub fn like(example: Value) -> Self {
        if matches!(example, Value::Nil) { Self::Unknown } else { Self::SameTypeAs(example) }
    }

    pub fn example(&self) -> Option<&Value> {
        if let Self::Exactly(value) | Self::SameTypeAs(value) = self { Some(value) } else { None }
    }

    /// What is known of each element of a list or a map.
    pub fn element(&self) -> Self {
        match self.example() {
            Some(Value::List(list)) if list.type_name != crate::value::ANY_LIST => {
                Self::like(list.items.first().cloned().unwrap_or_default())
            }
            Some(Value::Map(map)) => Self::like(map.zero.clone()),
            Some(number @ Value::Int(..)) => Self::SameTypeAs(number.clone()),
            _ => Self::Unknown,
        }
    }

    /// Whether `if` would treat the value as true, or `None` if that is not known.
    fn truth(&self) -> Option<bool> {
        if let Self::Exactly(value) = self { Some(value.is_true()) } else { None }
    }
}

struct Checker<'a> {
    program: &'a Program<'a>,
    context: Context,
    error_on_missing_key: bool,
    why_unreadable: ReadCheck<'a>,
    variables: Vec<(&'a str, StaticValue)>,
    /// The named templates that have been checked, each with the value of `is_certain` at the time.
    visited: BTreeSet<(&'a Text, bool)>,
    /// Whether the template is certain to reach the current node of its syntax tree.
    is_certain: bool,
    /// Whether the body of the innermost `range` has had a `break` or a `continue` before the current node.
    may_have_left_iteration: bool,
    line: usize,
    depth: usize,
    errors: CheckErrors,
}

pub fn check<'a>(
    program: &'a Program<'a>,
    context: Context,
    error_on_missing_key: bool,
    why_unreadable: ReadCheck<'a>,
) -> CheckErrors {
    let dot = StaticValue::Exactly(Value::Nil);
    let mut checker = Checker {
        program,
        context,
        error_on_missing_key,
        why_unreadable,
        variables: vec![("$", dot.clone())],
        visited: BTreeSet::new(),
        is_certain: true,
        may_have_left_iteration: false,
        line: 1,
        depth: 0,
        errors: CheckErrors::default(),
    };
    checker.block(&program.main, &dot);
    checker.errors
}

impl<'a> Checker<'a> {
    /// Records the first certain and the first possible error. The result of a step that fails is unknown.
    fn record_error(&mut self, result: Result<StaticValue>) -> StaticValue {
        if let Err(Error::Type(message) | Error::Value(message)) = &result {
            let first = if self.is_certain { &mut self.errors.certain } else { &mut self.errors.possible };
            first.get_or_insert_with(|| TemplateError { line: self.line, message: message.clone() });
        }
        result.unwrap_or(StaticValue::Unknown)
    }

    fn block(&mut self, nodes: &'a [Node<'a>], dot: &StaticValue) {
        let scope_start = self.variables.len();
        let is_certain = self.is_certain;
        self.depth += 1;
        for node in nodes {
            match node {
                Node::Text(_) => {}
                Node::Action(pipeline) => drop(self.pipeline(pipeline, dot)),
                Node::Choice { arms, otherwise } => self.choice(arms, otherwise, dot),
                Node::Range { over, body, otherwise } => self.range(over, body, otherwise, dot),
                Node::Template { line, name, dot: argument } => {
                    let argument = argument
                        .as_ref()
                        .map_or(StaticValue::Exactly(Value::Nil), |pipeline| self.pipeline(pipeline, dot));
                    self.line = *line;
                    self.template(name, argument);
                }
                Node::Break | Node::Continue => {
                    self.may_have_left_iteration = true;
                    break;
                }
            }
            self.is_certain &= !self.may_have_left_iteration;
        }
        self.depth -= 1;
        self.is_certain = is_certain;
        self.variables.truncate(scope_start);
    }

    fn choice(&mut self, arms: &'a [Arm<'a>], otherwise: &'a [Node<'a>], dot: &StaticValue) {
        let scope_start = self.variables.len();
        let is_certain = self.is_certain;
        let mut is_decided = false;
        for arm in arms {
            let condition = self.pipeline(&arm.condition, dot);
            // A `with` on a look-up, such as `with nomadVar ...`, enters its body whenever the cluster has the data. So
            // an error in that body still counts as certain.
            let is_lookup = arm.sets_dot
                && matches!(condition, StaticValue::SameTypeAs(Value::Record(_) | Value::Map(_) | Value::List(_)));
            if condition.truth() != Some(false) {
                self.is_certain &= is_lookup || condition.truth().is_some();
                self.block(&arm.body, if arm.sets_dot { &condition } else { dot });
                self.is_certain = false;
            }
            if condition.truth() == Some(true) {
                is_decided = true;
                break;
            }
        }
        if !is_decided {
            self.block(otherwise, dot);
        }
        self.variables.truncate(scope_start);
        self.is_certain = is_certain;
    }

    fn range(&mut self, over: &'a Pipeline<'a>, body: &'a [Node<'a>], otherwise: &'a [Node<'a>], dot: &StaticValue) {
        let scope_start = self.variables.len();
        let is_certain = self.is_certain;
        let collection = self.pipeline(over, dot);
        if let Some(example) = collection.example() {
            self.record_error(range_items(example, over.variables.len()).map(|_| StaticValue::Unknown));
        }
        let element = collection.element();
        self.variables.truncate(scope_start);
        for (name, known) in over.variables.iter().rev().zip([element.clone(), StaticValue::Unknown]) {
            self.declare(name, known);
        }
        if collection.truth() != Some(false) {
            let outer = std::mem::take(&mut self.may_have_left_iteration);
            self.block(body, &element);
            self.may_have_left_iteration = outer;
        }
        self.variables.truncate(scope_start);
        if collection.truth() != Some(true) {
            self.is_certain &= collection.truth().is_some();
            self.block(otherwise, dot);
        }
        self.is_certain = is_certain;
    }

    fn template(&mut self, name: &Text, dot: StaticValue) {
        let Some((name, body)) = self.program.templates.get_key_value(name) else {
            self.record_error(Err(undefined_template()));
            return;
        };
        if self.depth < MAX_NESTING && self.visited.insert((name, self.is_certain)) {
            let outer = std::mem::take(&mut self.variables);
            self.declare("$", dot.clone());
            self.block(body, &dot);
            self.variables = outer;
        }
    }

    fn declare(&mut self, name: &'a str, known: StaticValue) {
        self.variables.push((name, if self.program.reassigned.contains(name) { StaticValue::Unknown } else { known }));
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline<'a>, dot: &StaticValue) -> StaticValue {
        let mut piped = None;
        self.depth += 1;
        for Command { line, head, args } in &pipeline.commands {
            self.line = *line;
            let result = check_command_head(head).and_then(|()| self.operand(head, args, piped.take(), dot));
            piped = Some(self.record_error(result));
        }
        self.depth -= 1;
        let known = piped.unwrap_or(StaticValue::Unknown);
        if !pipeline.is_assignment {
            for name in &pipeline.variables {
                self.declare(name, known.clone());
            }
        }
        known
    }

    fn operand(
        &mut self,
        operand: &'a Operand<'a>,
        args: &'a [Operand<'a>],
        piped: Option<StaticValue>,
        dot: &StaticValue,
    ) -> Result<StaticValue> {
        let Some((last, before)) = operand.fields.split_last() else {
            return self.term(&operand.term, args, piped, dot);
        };
        let mut known = self.term(&operand.term, &[], None, dot)?;
        for name in before {
            known = self.member(known, name, Vec::new())?;
        }
        let args = self.arguments(args, piped, dot);
        self.member(known, last, args)
    }

    fn argument(&mut self, arg: &'a Operand<'a>, dot: &StaticValue) -> StaticValue {
        let line = self.line;
        let result = self.operand(arg, &[], None, dot);
        self.line = line;
        self.record_error(result)
    }

    fn arguments(
        &mut self,
        args: &'a [Operand<'a>],
        piped: Option<StaticValue>,
        dot: &StaticValue,
    ) -> Vec<StaticValue> {
        args.iter().map(|arg| self.argument(arg, dot)).chain(piped).collect()
    }

    fn term(
        &mut self,
        term: &'a Term<'a>,
        args: &'a [Operand<'a>],
        piped: Option<StaticValue>,
        dot: &StaticValue,
    ) -> Result<StaticValue> {
        check_arguments(term, args.len() + usize::from(piped.is_some()))?;
        Ok(match term {
            Term::Dot => dot.clone(),
            Term::Variable(name) => {
                let found = self.variables.iter().rev().find(|(declared, _)| declared == name);
                found
                    .filter(|_| !self.program.reassigned.contains(name))
                    .map_or(StaticValue::Unknown, |(_, known)| known.clone())
            }
            Term::Literal(value) => StaticValue::Exactly(value.clone()),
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
                StaticValue::Unknown
            }
            Term::Call(Callee::ExecuteTemplate) => {
                if let [StaticValue::Exactly(Value::Text(name)), rest @ ..] = &self.arguments(args, piped, dot)[..] {
                    self.template(name, rest.first().cloned().unwrap_or(StaticValue::Exactly(Value::Nil)));
                }
                StaticValue::SameTypeAs("".into())
            }
            Term::Call(Callee::Function(function)) => {
                let args = self.arguments(args, piped, dot);
                let result = function.predict(&mut self.context, &args);
                // The call has recorded the inputs that it would read.
                for input in std::mem::take(&mut self.context.inputs) {
                    if let Some(reason) = (self.why_unreadable)(&input) {
                        return Err(Error::Value(format!("cannot read {input}: {reason}")));
                    }
                }
                result?
            }
        })
    }

    fn member(&mut self, owner: StaticValue, name: &str, mut args: Vec<StaticValue>) -> Result<StaticValue> {
        let Some(example) = owner.example() else { return Ok(StaticValue::Unknown) };
        match (library::member(example, name, args.len())?, &owner) {
            (Member::Method(method), _) => {
                args.insert(0, owner);
                method.predict(&mut self.context, &args)
            }
            (Member::Absent(_), StaticValue::Exactly(_)) if self.error_on_missing_key => Err(missing_key(name)),
            (Member::Field(value) | Member::Absent(value), StaticValue::Exactly(_)) => Ok(StaticValue::Exactly(value)),
            (Member::Field(value) | Member::Absent(value), _) => Ok(StaticValue::like(value)),
        }
    }
}
