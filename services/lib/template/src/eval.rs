//! Runs a parsed template.

use crate::context::{Context, STEP_COST};
use crate::error::{Error, Result};
use crate::go::fmt;
use crate::library::{self, Member};
use crate::syntax::{Callee, Command, MAX_NESTING, Node, Operand, Pipeline, Program, Term};
use crate::value::{Text, Value};
use crate::{MAX_OUTPUT_BYTES, TemplateError};

/// How deeply calls of `executeTemplate` may nest.
const MAX_NESTED_EXECUTIONS: usize = 8;

/// How a list of nodes ended.
#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

struct Evaluator<'a> {
    program: &'a Program<'a>,
    context: &'a mut Context,
    output: Vec<u8>,
    /// The variables in scope in the template that is running, innermost last.
    variables: Vec<(&'a str, Value)>,
    line: usize,
    depth: usize,
    /// How many calls of `executeTemplate` are in progress.
    executions: usize,
}

pub fn run<'a>(program: &'a Program<'a>, context: &'a mut Context) -> std::result::Result<Vec<u8>, TemplateError> {
    let variables = vec![("$", Value::Nil)];
    let mut evaluator = Evaluator { program, context, output: Vec::new(), variables, line: 1, depth: 0, executions: 0 };
    match evaluator.block(&program.main, &Value::Nil) {
        Ok(_) => Ok(evaluator.output),
        Err(error) => Err(TemplateError { line: evaluator.line, message: error.to_string() }),
    }
}

impl<'a> Evaluator<'a> {
    fn block(&mut self, nodes: &'a [Node<'a>], dot: &Value) -> Result<Flow> {
        if self.depth > MAX_NESTING {
            return Err(too_much_recursion());
        }
        self.context.charge_work(1 + nodes.len(), STEP_COST)?;
        self.context.check_time()?;
        let scope_start = self.variables.len();
        let mut flow = Flow::Next;
        self.depth += 1;
        for node in nodes {
            flow = self.node(node, dot)?;
            if flow != Flow::Next {
                break;
            }
        }
        self.depth -= 1;
        self.variables.truncate(scope_start);
        Ok(flow)
    }

    fn node(&mut self, node: &'a Node<'a>, dot: &Value) -> Result<Flow> {
        let scope_start = self.variables.len();
        let flow = match node {
            Node::Text(text) => self.write(text).map(|()| Flow::Next),
            Node::Action(pipeline) => return self.action(pipeline, dot).map(|()| Flow::Next),
            Node::Template { line, name, dot: argument } => {
                let argument = argument.as_ref().map(|pipeline| self.pipeline(pipeline, dot)).transpose()?;
                self.line = *line;
                return self.template(name, argument.unwrap_or_default()).map(|()| Flow::Next);
            }
            Node::Choice { arms, otherwise } => 'chosen: {
                for arm in arms {
                    let value = self.pipeline(&arm.condition, dot)?;
                    if value.is_true() {
                        break 'chosen self.block(&arm.body, if arm.sets_dot { &value } else { dot });
                    }
                }
                self.block(otherwise, dot)
            }
            Node::Range { over, body, otherwise } => match self.range(over, body, dot)? {
                0 => self.block(otherwise, dot),
                _ => Ok(Flow::Next),
            },
            Node::Break => Ok(Flow::Break),
            Node::Continue => Ok(Flow::Continue),
        };
        self.variables.truncate(scope_start);
        flow
    }

    fn action(&mut self, pipeline: &'a Pipeline<'a>, dot: &Value) -> Result<()> {
        let value = self.pipeline(pipeline, dot)?;
        if pipeline.variables.is_empty() {
            self.context.charge_for_value(&value)?;
            self.write(&fmt::action_output(&value))?;
        }
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.output.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(Error::Limit(format!("the output may take {MAX_OUTPUT_BYTES} bytes")));
        }
        self.output.extend_from_slice(bytes);
        Ok(())
    }

    /// Runs a `range`, and returns the number of iterations.
    fn range(&mut self, over: &'a Pipeline<'a>, body: &'a [Node<'a>], dot: &Value) -> Result<usize> {
        let collection = self.pipeline(over, dot)?;
        if let Value::Map(map) = &collection {
            self.context.charge_work(map.entries().len(), STEP_COST)?;
        }
        let mut iterations = 0;
        for (key, element) in range_items(&collection, over.variables.len())? {
            iterations += 1;
            for (name, value) in over.variables.iter().rev().zip([element.clone(), key]) {
                *self.variable(name)? = value;
            }
            if self.block(body, &element)? == Flow::Break {
                break;
            }
        }
        Ok(iterations)
    }

    fn template(&mut self, name: &Text, dot: Value) -> Result<()> {
        self.context.charge_work(1, name.len())?;
        let body = self.program.templates.get(name).ok_or_else(undefined_template)?;
        let outer = std::mem::replace(&mut self.variables, vec![("$", dot.clone())]);
        self.block(body, &dot)?;
        self.variables = outer;
        Ok(())
    }

    fn execute_template(&mut self, args: &[Value]) -> Result<Value> {
        let (Some(name), ..=2) = (args.first().and_then(Value::as_text), args.len()) else {
            return Err("executeTemplate takes a name, and at most one value".into());
        };
        if self.executions == MAX_NESTED_EXECUTIONS {
            return Err(too_much_recursion());
        }
        let output = std::mem::take(&mut self.output);
        let depth = std::mem::take(&mut self.depth);
        self.executions += 1;
        self.template(name, args.get(1).cloned().unwrap_or_default())?;
        self.executions -= 1;
        self.depth = depth;
        let rendered = std::mem::replace(&mut self.output, output);
        self.context.charge_work(1, rendered.len()).map(|()| rendered.into())
    }

    fn variable(&mut self, name: &str) -> Result<&mut Value> {
        let found = self.variables.iter_mut().rev().find(|(declared, _)| *declared == name);
        found.map(|(_, value)| value).ok_or_else(|| format!("the variable {name} is not defined").into())
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline<'a>, dot: &Value) -> Result<Value> {
        let mut piped = None;
        for Command { line, head, args } in &pipeline.commands {
            self.line = *line;
            self.context.check_time()?;
            check_command_head(head)?;
            piped = Some(self.operand(head, args, piped, dot)?);
        }
        let value = piped.unwrap_or_default();
        for name in &pipeline.variables {
            if pipeline.is_assignment {
                *self.variable(name)? = value.clone();
            } else {
                self.variables.push((name, value.clone()));
            }
        }
        Ok(value)
    }

    /// Evaluates an operand. The arguments, followed by any piped value, are passed to its last field, or to its term
    /// if it has no fields.
    fn operand(
        &mut self,
        operand: &'a Operand<'a>,
        args: &'a [Operand<'a>],
        piped: Option<Value>,
        dot: &Value,
    ) -> Result<Value> {
        self.context.charge_work(1 + operand.fields.len(), STEP_COST)?;
        let Some((last, before)) = operand.fields.split_last() else {
            return self.term(&operand.term, args, piped, dot);
        };
        let mut value = self.term(&operand.term, &[], None, dot)?;
        for name in before {
            value = self.member(value, name, Vec::new())?;
        }
        let args = self.arguments(args, piped, dot)?;
        self.member(value, last, args)
    }

    fn arguments(&mut self, args: &'a [Operand<'a>], piped: Option<Value>, dot: &Value) -> Result<Vec<Value>> {
        let line = self.line;
        let values =
            args.iter().map(|arg| self.operand(arg, &[], None, dot)).chain(piped.map(Ok)).collect::<Result<_>>()?;
        self.line = line;
        Ok(values)
    }

    fn term(
        &mut self,
        term: &'a Term<'a>,
        args: &'a [Operand<'a>],
        piped: Option<Value>,
        dot: &Value,
    ) -> Result<Value> {
        check_arguments(term, args.len() + usize::from(piped.is_some()))?;
        match term {
            Term::Dot => Ok(dot.clone()),
            Term::Variable(name) => self.variable(name).cloned(),
            Term::Literal(value) => Ok(value.clone()),
            Term::Parentheses(pipeline) => self.pipeline(pipeline, dot),
            Term::Call(Callee::Logic { stops_at }) => {
                let mut last = Value::Nil;
                for arg in args {
                    last = self.operand(arg, &[], None, dot)?;
                    if last.is_true() == *stops_at {
                        return Ok(last);
                    }
                }
                Ok(piped.unwrap_or(last))
            }
            Term::Call(Callee::ExecuteTemplate) => {
                let args = self.arguments(args, piped, dot)?;
                self.execute_template(&args)
            }
            Term::Call(Callee::Function(function)) => {
                let args = self.arguments(args, piped, dot)?;
                function.call(self.context, &args)
            }
        }
    }

    fn member(&mut self, owner: Value, name: &str, mut args: Vec<Value>) -> Result<Value> {
        self.context.charge_work(1, name.len())?;
        match library::member(&owner, name, args.len())? {
            Member::Field(value) => Ok(value),
            Member::Absent(_) if self.context.environment()?.error_on_missing_key => Err(missing_key(name)),
            Member::Absent(zero) => Ok(zero),
            Member::Method(method) => {
                args.insert(0, owner);
                method.call(self.context, &args)
            }
        }
    }
}

type RangeItems<'a> = Box<dyn Iterator<Item = (Value, Value)> + 'a>;

/// The keys and elements that a `range` iterates over. `variables` is how many variables it declares.
pub fn range_items(collection: &Value, variables: usize) -> Result<RangeItems<'_>> {
    Ok(match collection {
        Value::Nil => Box::new(std::iter::empty()),
        Value::List(list) => Box::new(list.items.iter().enumerate().map(|(index, item)| (index.into(), item.clone()))),
        _ if let Some(map) = collection.as_map() => {
            Box::new(map.pairs().into_iter().map(|(key, item)| (key.value(), item)))
        }
        Value::Int(count, kind) if variables < 2 => {
            Box::new((0..*count).map(|index| (Value::Nil, Value::Int(index, *kind))))
        }
        Value::Uint(count) if variables < 2 => Box::new((0..*count).map(|index| (Value::Nil, Value::Uint(index)))),
        Value::Int(..) | Value::Uint(_) => return Err(Error::Type("a range over a number has one variable".into())),
        other => return Err(Error::Type(format!("range cannot iterate over a value of type {}", other.type_name()))),
    })
}

/// Fails if a command starts with `nil`.
pub fn check_command_head(head: &Operand) -> Result<()> {
    if matches!(head.term, Term::Literal(Value::Nil)) { Err("nil can only be an argument".into()) } else { Ok(()) }
}

pub fn check_arguments(term: &Term, count: usize) -> Result<()> {
    match term {
        Term::Call(Callee::Logic { .. }) if count == 0 => Err("`and` and `or` need an argument".into()),
        Term::Call(_) => Ok(()),
        _ if count > 0 => Err("only a function or a method takes arguments".into()),
        _ => Ok(()),
    }
}

pub fn undefined_template() -> Error {
    "no template of this name is defined".into()
}

pub fn missing_key(name: &str) -> Error {
    format!("there is no key {name:?}, and error_on_missing_key is set").into()
}

fn too_much_recursion() -> Error {
    Error::Limit("templates call each other too deeply; end their recursion sooner".into())
}
