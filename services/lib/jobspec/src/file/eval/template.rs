//! Strings with `${...}` and `%{...}` in them.

use hcl_edit::template::{Directive, Element, Template};

use super::{Evaluator, Loop};
use crate::file::source::{At, SourceError};
use crate::file::value::Value;

impl Evaluator<'_, '_> {
    pub(super) fn template(&mut self, template: &Template) -> Result<Value, SourceError> {
        // A string that is nothing but one interpolation keeps the type of its value.
        if let Some(Element::Interpolation(only)) = template.as_single_element() {
            return self.value(&only.expr);
        }
        let mut text = String::new();
        self.render(template, &mut text)?;
        Ok(Value::String(text))
    }

    fn render(&mut self, template: &Template, text: &mut String) -> Result<(), SourceError> {
        for element in template {
            match element {
                Element::Literal(literal) => {
                    self.scope.budget.spend(literal.len()).at(self.expr.locate(literal))?;
                    text.push_str(literal);
                }
                Element::Interpolation(inner) => text.push_str(&self.value_as(&inner.expr, Value::to_text)?),
                Element::Directive(directive) => self.directive(directive, text)?,
            }
        }
        Ok(())
    }

    fn directive(&mut self, directive: &Directive, text: &mut String) -> Result<(), SourceError> {
        match directive {
            Directive::If(choice) if self.value_as(&choice.if_expr.cond_expr, Value::to_bool)? => {
                self.render(&choice.if_expr.template, text)
            }
            Directive::If(choice) => match &choice.else_expr {
                Some(otherwise) => self.render(&otherwise.template, text),
                None => Ok(()),
            },
            Directive::For(each) => {
                let each = &each.for_expr;
                let head =
                    Loop { key: each.key_var.as_ref(), value: &each.value_var, collection: &each.collection_expr };
                self.for_each_item(head, |evaluator| evaluator.render(&each.template, text))
            }
        }
    }
}
