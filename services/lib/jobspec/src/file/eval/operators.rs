//! Arithmetic, comparison, logic and `? :`.

use hcl_edit::expr::{BinaryOp, BinaryOperator, Conditional, UnaryOp, UnaryOperator};

use super::Evaluator;
use crate::file::number::Number;
use crate::file::source::{At, SourceError, Span};
use crate::file::value::Value;

impl Evaluator<'_, '_> {
    pub(super) fn conditional(&mut self, node: &Conditional) -> Result<Value, SourceError> {
        let (taken, other) = if self.value_as(&node.cond_expr, Value::to_bool)? {
            (&node.true_expr, &node.false_expr)
        } else {
            (&node.false_expr, &node.true_expr)
        };
        let value = self.value(taken)?;
        // HCL converts both branches to one type, so `true ? 1 : "none"` is a string.
        if matches!(value, Value::Number(_) | Value::Bool(_)) && matches!(self.try_value(other)?, Ok(Value::String(_)))
        {
            return value.to_text().map(Value::String).at(self.expr.locate(taken));
        }
        Ok(value)
    }

    pub(super) fn unary(&mut self, node: &UnaryOp) -> Result<Value, SourceError> {
        match node.operator.value() {
            UnaryOperator::Not => self.value_as(&node.expr, |value| Ok(Value::Bool(!value.to_bool()?))),
            UnaryOperator::Neg => self.value_as(&node.expr, |value| {
                Number::Whole(0).combine(value.to_number()?, i128::checked_sub, |_, b| -b).map(Value::Number)
            }),
        }
    }

    pub(super) fn binary(&mut self, node: &BinaryOp, span: Span) -> Result<Value, SourceError> {
        let left = self.value(&node.lhs_expr)?;
        let right = self.value(&node.rhs_expr)?;
        let left_span = self.expr.locate(&node.lhs_expr);
        let right_span = self.expr.locate(&node.rhs_expr);
        let logic = |apply: fn(bool, bool) -> bool| {
            Ok(Value::Bool(apply(left.to_bool().at(left_span)?, right.to_bool().at(right_span)?)))
        };
        let numbers = || Ok::<_, SourceError>((left.to_number().at(left_span)?, right.to_number().at(right_span)?));
        let compare = |apply: fn(&Number, &Number) -> bool| numbers().map(|(a, b)| Value::Bool(apply(&a, &b)));
        let compute = |exact, real| numbers().and_then(|(a, b)| a.combine(b, exact, real).map(Value::Number).at(span));
        match node.operator.value() {
            BinaryOperator::Eq => Ok(Value::Bool(left == right)),
            BinaryOperator::NotEq => Ok(Value::Bool(left != right)),
            BinaryOperator::And => logic(|a, b| a && b),
            BinaryOperator::Or => logic(|a, b| a || b),
            BinaryOperator::Less => compare(Number::lt),
            BinaryOperator::LessEq => compare(Number::le),
            BinaryOperator::Greater => compare(Number::gt),
            BinaryOperator::GreaterEq => compare(Number::ge),
            BinaryOperator::Plus => compute(i128::checked_add, |a, b| a + b),
            BinaryOperator::Minus => compute(i128::checked_sub, |a, b| a - b),
            BinaryOperator::Mul => compute(i128::checked_mul, |a, b| a * b),
            // A quotient is not rounded, so that `1 / 3 * 3` is 1.
            BinaryOperator::Div => numbers().and_then(|(a, b)| Value::number(a.to_float() / b.to_float()).at(span)),
            BinaryOperator::Mod => compute(i128::checked_rem, |a, b| if b == 0.0 { a } else { a % b }),
        }
    }
}
