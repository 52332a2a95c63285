//! Finds the fields from which a part of an expression may take its value unchanged. Such a value keeps the
//! field's time format and its Avro type.

use cel::common::ast::operators::{ADD, CONDITIONAL, INDEX, OPT_INDEX, OPT_SELECT};
use cel::common::ast::{CallExpr, Expr};

use super::rewrite::text_of;

/// Paths of fields. An array stands for its items, and an empty path for the whole record.
pub(super) type Origins = Vec<Vec<String>>;

/// Functions that give one of their operands, or items of it.
pub(super) const PASSING: [&str; 11] = [
    "orValue",
    "or",
    "value",
    "of",
    "ofNonZeroValue",
    "dyn",
    "slice",
    "flatten",
    "reverse",
    "first",
    "last",
];
/// Functions that change a value's type, but not the time that it stands for.
const CONVERTING: [&str; 5] = ["int", "uint", "double", "string", "trim"];

/// A variable of a macro, such as the `item` in `record.items.map(item, ...)`.
#[derive(Clone)]
pub(super) struct Variable {
    pub name: String,
    pub origins: Origins,
}

#[derive(Clone, Copy)]
pub(super) struct Tracer<'a> {
    /// The variables of the macros that enclose the traced expression, innermost last.
    pub variables: &'a [Variable],
    pub follows_conversions: bool,
}

impl Tracer<'_> {
    pub fn origins(self, expr: &Expr) -> Origins {
        match expr {
            Expr::Ident(name) => match self.variables.iter().rfind(|own| own.name == *name) {
                Some(variable) => variable.origins.clone(),
                None => Vec::from_iter((name == "record").then(Vec::new)),
            },
            Expr::Select(select) if !select.test => {
                self.members(&select.operand.expr, &select.field)
            }
            Expr::Call(call) => self.of_call(call),
            Expr::List(list) => {
                list.elements.iter().flat_map(|item| self.origins(&item.expr)).collect()
            }
            Expr::Comprehension(each) => {
                let item = Variable {
                    name: each.iter_var.clone(),
                    origins: self.origins(&each.iter_range.expr),
                };
                let variables = [self.variables, &[item]].concat();
                Tracer { variables: &variables, ..self }.origins(&each.loop_step.expr)
            }
            _ => Vec::new(),
        }
    }

    fn members(self, operand: &Expr, name: &str) -> Origins {
        let mut origins = self.origins(operand);
        origins.iter_mut().for_each(|path| path.push(name.to_owned()));
        origins
    }

    fn of_call(self, call: &CallExpr) -> Origins {
        let name = &*call.func_name;
        let skipped = match (name, &call.args[..]) {
            (INDEX | OPT_INDEX | OPT_SELECT, [operand, key]) => {
                return match text_of(&key.expr) {
                    Some(key) => self.members(&operand.expr, key),
                    None => self.origins(&operand.expr),
                };
            }
            (CONDITIONAL, _) => 1,
            // This is how `map` and `filter` collect their items.
            (ADD, [_, items]) if matches!(items.expr, Expr::List(_)) => 0,
            _ if PASSING.contains(&name)
                || (self.follows_conversions && CONVERTING.contains(&name)) =>
            {
                0
            }
            _ => return Vec::new(),
        };
        let operands = call.target.as_deref().into_iter().chain(&call.args).skip(skipped);
        operands.flat_map(|operand| self.origins(&operand.expr)).collect()
    }
}
