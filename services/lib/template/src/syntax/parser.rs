//! Builds a template's tree, and refuses functions and variables that are not defined.

use super::scanner::{Scanner, Token};
use super::{Arm, Callee, Command, MAX_NESTING, Node, Operand, Pipeline, Program, Term};
use crate::value::{Text, Value};
use crate::{MAX_SOURCE_BYTES, Source, TemplateError, library};

/// Limits the variables in scope, because looking one up is a linear search.
const MAX_VARIABLES: usize = 1000;

type Result<T> = std::result::Result<T, TemplateError>;

/// What ended a list of nodes.
#[derive(PartialEq)]
enum Ending {
    EndOfSource,
    End,
    /// An `else`. The rest of its action has not been read yet.
    Else,
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    program: Program<'a>,
    variables: Vec<&'a str>,
    depth: usize,
    is_in_range: bool,
}

pub fn parse(source: Source<'_>) -> Result<Program<'_>> {
    let scanner = Scanner::new(source);
    if source.text.len() > MAX_SOURCE_BYTES {
        return Err(scanner.error(format!("a template may take {MAX_SOURCE_BYTES} bytes")));
    }
    let mut parser =
        Parser { scanner, program: Program::default(), variables: vec!["$"], depth: 0, is_in_range: false };
    match parser.nodes()? {
        (main, Ending::EndOfSource) => Ok(Program { main, ..parser.program }),
        _ => Err(parser.scanner.error("this `end` or `else` belongs to no block")),
    }
}

/// Splits a pipeline of names and literals, such as `sockaddr` takes, into each command's words.
pub fn split_pipeline(pipeline: &str) -> Option<Vec<Vec<String>>> {
    let action =
        if pipeline.trim_start().starts_with("{{") { pipeline.into() } else { format!("{{{{ {pipeline} }}}}") };
    let mut scanner = Scanner::new(Source { text: action.trim().as_bytes(), left: "{{", right: "}}" });
    scanner.open().ok()?;
    let mut commands = vec![Vec::new()];
    loop {
        match scanner.token().ok()? {
            Token::Word(name) => commands.last_mut()?.push(name.to_owned()),
            Token::Literal(value) => commands.last_mut()?.push(value.to_text().lossy().into()),
            Token::Punctuation("|") => commands.push(Vec::new()),
            Token::End => return scanner.is_done().then_some(commands),
            _ => return None,
        }
    }
}

impl<'a> Parser<'a> {
    /// Consumes the next token only if `pick` returns something for it.
    fn accept<T>(&mut self, pick: impl FnOnce(Token<'a>) -> Option<T>) -> Result<Option<T>> {
        let mut ahead = self.scanner.clone();
        Ok(pick(ahead.token()?).inspect(|_| self.scanner = ahead))
    }

    fn accept_word(&mut self, among: &[&str]) -> Result<Option<&'a str>> {
        self.accept(|token| if let Token::Word(word) = token { among.contains(&word).then_some(word) } else { None })
    }

    fn accept_punctuation(&mut self, wanted: &str) -> Result<bool> {
        Ok(self.accept(|token| matches!(token, Token::Punctuation(sign) if sign == wanted).then_some(()))?.is_some())
    }

    fn accept_end(&mut self) -> Result<bool> {
        Ok(self.accept(|token| matches!(token, Token::End).then_some(()))?.is_some())
    }

    fn expect_end(&mut self) -> Result<()> {
        if self.accept_end()? { Ok(()) } else { Err(self.scanner.error("the action should end here")) }
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(self.scanner.error(format!("blocks and parentheses may nest to a depth of {MAX_NESTING}")));
        }
        self.depth += 1;
        let read = read(self);
        self.depth -= 1;
        read
    }

    fn nodes(&mut self) -> Result<(Vec<Node<'a>>, Ending)> {
        const KEYWORDS: [&str; 10] =
            ["end", "else", "if", "with", "range", "template", "block", "define", "break", "continue"];
        let mut nodes = Vec::new();
        loop {
            let text = self.scanner.text();
            if !text.is_empty() {
                nodes.push(Node::Text(text));
            }
            if self.scanner.is_done() {
                return Ok((nodes, Ending::EndOfSource));
            }
            if !self.scanner.open()? {
                continue;
            }
            let line = self.scanner.line;
            let scope_start = self.variables.len();
            match self.accept_word(&KEYWORDS)? {
                None => nodes.push(Node::Action(self.action(1)?)),
                Some("end") => return self.expect_end().map(|()| (nodes, Ending::End)),
                Some("else") => return Ok((nodes, Ending::Else)),
                Some(keyword @ ("if" | "with" | "range")) => {
                    nodes.push(if keyword == "range" { self.range(line)? } else { self.choice(keyword, line)? });
                    self.variables.truncate(scope_start);
                }
                Some("define") if self.depth > 0 => return Err(self.scanner.error("`define` cannot be in a block")),
                Some("define") => {
                    let name = self.template_name()?;
                    self.expect_end()?;
                    self.define(name, line)?;
                }
                Some(keyword @ ("template" | "block")) => {
                    let name = self.template_name()?;
                    let dot = if keyword == "template" && self.accept_end()? { None } else { Some(self.action(1)?) };
                    if keyword == "block" {
                        self.define(name.clone(), line)?;
                    }
                    nodes.push(Node::Template { line, name, dot });
                }
                Some(keyword) if !self.is_in_range => {
                    return Err(self.scanner.error(format!("`{keyword}` can only be in a `range`")));
                }
                Some(keyword) => {
                    self.expect_end()?;
                    nodes.push(if keyword == "break" { Node::Break } else { Node::Continue });
                }
            }
        }
    }

    /// Reads up to an `else` or the `end` of the block that began at `line`. Also returns whether it was an `else`.
    fn body(&mut self, line: usize) -> Result<(Vec<Node<'a>>, bool)> {
        let scope_start = self.variables.len();
        let (nodes, ending) = self.nested(Self::nodes)?;
        self.variables.truncate(scope_start);
        match ending {
            Ending::EndOfSource => Err(TemplateError { line, message: "this block has no `end`".into() }),
            ending => Ok((nodes, ending == Ending::Else)),
        }
    }

    fn last_body(&mut self, line: usize) -> Result<Vec<Node<'a>>> {
        match self.body(line)? {
            (nodes, false) => Ok(nodes),
            (_, true) => Err(self.scanner.error("there can be no `else` here")),
        }
    }

    fn otherwise(&mut self, has_else: bool, line: usize) -> Result<Vec<Node<'a>>> {
        if has_else { self.expect_end().and_then(|()| self.last_body(line)) } else { Ok(Vec::new()) }
    }

    fn choice(&mut self, mut keyword: &'a str, line: usize) -> Result<Node<'a>> {
        let mut arms = Vec::new();
        loop {
            let condition = self.action(1)?;
            let (body, has_else) = self.body(line)?;
            arms.push(Arm { condition, sets_dot: keyword == "with", body });
            match if has_else { self.accept_word(&["if", "with"])? } else { None } {
                Some(next) => keyword = next,
                None => return Ok(Node::Choice { arms, otherwise: self.otherwise(has_else, line)? }),
            }
        }
    }

    fn range(&mut self, line: usize) -> Result<Node<'a>> {
        let over = self.action(2)?;
        let outer = std::mem::replace(&mut self.is_in_range, true);
        let (body, has_else) = self.body(line)?;
        self.is_in_range = outer;
        Ok(Node::Range { over, body, otherwise: self.otherwise(has_else, line)? })
    }

    fn template_name(&mut self) -> Result<Text> {
        match self.scanner.token()? {
            Token::Literal(Value::Text(name)) => Ok(name),
            _ => Err(self.scanner.error("a template's name must be a text in quotes")),
        }
    }

    /// Reads the body of a named template. As in Go, a name may be defined twice only if one of the two is blank.
    fn define(&mut self, name: Text, line: usize) -> Result<()> {
        let outer = (std::mem::replace(&mut self.variables, vec!["$"]), std::mem::take(&mut self.is_in_range));
        let body = self.last_body(line)?;
        (self.variables, self.is_in_range) = outer;
        let is_blank =
            |nodes: &[Node]| nodes.iter().all(|node| matches!(node, Node::Text(text) if text.trim_ascii().is_empty()));
        let known = self.program.templates.entry(name).or_default();
        if is_blank(known) {
            *known = body;
        } else if !is_blank(&body) {
            return Err(TemplateError { line, message: "a template of this name is defined already".into() });
        }
        Ok(())
    }

    /// Reads a pipeline and the right delimiter. It may declare up to `max_variables` variables: two in a `range`, and
    /// otherwise one.
    fn action(&mut self, max_variables: usize) -> Result<Pipeline<'a>> {
        let pipeline = self.pipeline(max_variables)?;
        self.expect_end().map(|()| pipeline)
    }

    fn pipeline(&mut self, max_variables: usize) -> Result<Pipeline<'a>> {
        let line = self.scanner.line;
        let (variables, is_assignment) = self.targets(max_variables)?;
        let mut commands = Vec::new();
        while let Some(head) = self.operand()? {
            let line = self.scanner.line;
            if !commands.is_empty() && head.fields.is_empty() && matches!(head.term, Term::Dot | Term::Literal(_)) {
                return Err(self.scanner.error("a function must follow |"));
            }
            let args = std::iter::from_fn(|| self.operand().transpose()).collect::<Result<_>>()?;
            commands.push(Command { line, head, args });
            if !self.accept_punctuation("|")? {
                break;
            }
        }
        if commands.is_empty() {
            return Err(self.scanner.error("a value is missing"));
        }
        if is_assignment {
            for name in &variables {
                self.require_variable(name)?;
            }
            self.program.reassigned.extend(&variables);
        } else {
            self.variables.extend(&variables);
        }
        if self.variables.len() > MAX_VARIABLES {
            let message =
                format!("a template may have {MAX_VARIABLES} variables in scope; assign with = in place of :=");
            return Err(TemplateError { line, message });
        }
        Ok(Pipeline { variables, is_assignment, commands })
    }

    /// Reads the variables before a `:=` or `=`, if there is one. Also returns whether it was `=`.
    fn targets(&mut self, max: usize) -> Result<(Vec<&'a str>, bool)> {
        let mut ahead = self.scanner.clone();
        let mut names = Vec::new();
        while names.len() < max
            && let Token::Variable(name) = ahead.token()?
        {
            names.push(name);
            match ahead.token()? {
                Token::Punctuation(",") => {}
                Token::Punctuation(sign @ ("=" | ":=")) => {
                    self.scanner = ahead;
                    return Ok((names, sign == "="));
                }
                _ => break,
            }
        }
        Ok((Vec::new(), false))
    }

    fn require_variable(&self, name: &str) -> Result<()> {
        if self.variables.iter().rev().any(|known| *known == name) {
            return Ok(());
        }
        Err(self.scanner.error(format!("the variable {name} is not defined")))
    }

    fn operand(&mut self) -> Result<Option<Operand<'a>>> {
        let ends = |token: &Token| matches!(token, Token::End | Token::Punctuation("|" | ")"));
        let Some(token) = self.accept(|token| Some(token).filter(|token| !ends(token)))? else { return Ok(None) };
        let takes_fields = !matches!(token, Token::Dot | Token::Literal(_));
        let mut fields = Vec::new();
        let term = match token {
            Token::Dot => Term::Dot,
            Token::Field(name) => {
                fields.push(name);
                Term::Dot
            }
            Token::Literal(value) => Term::Literal(value),
            Token::Variable(name) => self.require_variable(name).map(|()| Term::Variable(name))?,
            Token::Word(name @ ("and" | "or")) => Term::Call(Callee::Logic { stops_at: name == "or" }),
            Token::Word("executeTemplate") => Term::Call(Callee::ExecuteTemplate),
            Token::Word(name) => {
                Term::Call(Callee::Function(library::function(name).map_err(|reason| self.scanner.error(reason))?))
            }
            Token::Punctuation("(") => {
                let inner = self.nested(|parser| parser.pipeline(1))?;
                if !self.accept_punctuation(")")? {
                    return Err(self.scanner.error("a ( is never closed"));
                }
                Term::Parentheses(inner)
            }
            Token::Punctuation(_) | Token::End => return Err(self.scanner.error("a comma, = or := cannot be here")),
        };
        while takes_fields && let Some(field) = self.scanner.field() {
            fields.push(field);
        }
        if !self.scanner.is_at_boundary() {
            let message = "a space must follow a value; for a key with other characters than letters, use `index`";
            return Err(self.scanner.error(message));
        }
        Ok(Some(Operand { term, fields }))
    }
}
