//! The tree of a parsed template.

mod literal;
mod parser;
mod scanner;

use std::collections::{BTreeMap, BTreeSet};

pub use self::parser::{parse, split_pipeline};
use crate::library::Function;
use crate::value::{Text, Value};

/// How deep blocks, parentheses and calls of templates can nest.
pub const MAX_NESTING: usize = 200;

#[derive(Default)]
pub struct Program<'a> {
    pub main: Vec<Node<'a>>,
    /// The templates that `define` and `block` have named.
    pub templates: BTreeMap<Text, Vec<Node<'a>>>,
    /// The variables that are given a new value with `=` anywhere.
    pub reassigned: BTreeSet<&'a str>,
}

pub enum Node<'a> {
    Text(&'a [u8]),
    Action(Pipeline<'a>),
    /// An `if` or a `with`, with each `else if` and `else with` that follows it.
    Choice {
        arms: Vec<Arm<'a>>,
        otherwise: Vec<Node<'a>>,
    },
    Range {
        over: Pipeline<'a>,
        body: Vec<Node<'a>>,
        otherwise: Vec<Node<'a>>,
    },
    Template {
        line: usize,
        name: Text,
        dot: Option<Pipeline<'a>>,
    },
    Break,
    Continue,
}

pub struct Arm<'a> {
    pub condition: Pipeline<'a>,
    /// Whether the arm is a `with`, which sets `.` to the condition's value.
    pub sets_dot: bool,
    pub body: Vec<Node<'a>>,
}

pub struct Pipeline<'a> {
    /// The variables that the pipeline declares or assigns. Only a `range` can have two.
    pub variables: Vec<&'a str>,
    /// Whether the variables are assigned with `=`, instead of declared with `:=`.
    pub is_assignment: bool,
    pub commands: Vec<Command<'a>>,
}

pub struct Command<'a> {
    pub line: usize,
    pub head: Operand<'a>,
    pub args: Vec<Operand<'a>>,
}

/// A term, and the names in the `.A.B` that follows it.
pub struct Operand<'a> {
    pub term: Term<'a>,
    pub fields: Vec<&'a str>,
}

pub enum Term<'a> {
    Dot,
    Variable(&'a str),
    Literal(Value),
    Call(Callee),
    Parentheses(Pipeline<'a>),
}

#[derive(Clone, Copy)]
pub enum Callee {
    /// `or` stops at the first argument that is true, and `and` at the first that is false.
    Logic {
        stops_at: bool,
    },
    ExecuteTemplate,
    Function(&'static Function),
}
