use cel::Value;
use serde::Serialize;

use super::expression::Expression;
use crate::component::{Bolt, Emitter, Record, Result, Tuple};
use crate::config::Section;

/// Passes the records for which an expression in [CEL](https://cel.dev) is true, and drops the
/// others. One on which it fails is rejected.
#[derive(Clone)]
#[must_use]
pub struct Condition {
    pub(super) expression: Expression,
    passes_if: bool,
}

impl Condition {
    /// From a setting such as `keep = "record.country == 'DE'"`, if it is there.
    pub fn read(settings: &Section, key: &str) -> Result<Option<Self>> {
        let compile = |text| Expression::compile(settings.full_name(key), text);
        let expression = settings.text(key)?.map(compile).transpose();
        let expression = expression.map_err(|why| settings.error(key, why))?;
        Ok(expression.map(|expression| Self { expression, passes_if: true }))
    }

    /// Passes those for which it is false instead.
    pub fn negated(self) -> Self {
        Self { passes_if: !self.passes_if, ..self }
    }
}

impl<T: Serialize + Clone + Record> Bolt<T> for Condition {
    type Out = T;

    fn process(&mut self, input: Tuple<'_, T>, out: &mut Emitter<T>) -> Result<()> {
        match self.expression.evaluate(input)? {
            Value::Bool(holds) if holds == self.passes_if => out.emit(input.record().clone()),
            Value::Bool(_) => {}
            other => {
                let kind = other.type_of();
                return Err(self
                    .expression
                    .reject(format!("it gives a {kind}, not true or false")));
            }
        }
        Ok(())
    }
}
