//! Finds the origins of a subexpression: the fields whose value it may return unchanged. The
//! origins of `has(record.a) ? record.a : record.b` are `a` and `b`. A copied value keeps its
//! field's time format and Avro type. `rewrite` calls this module while an expression is compiled.

use cel::common::ast::operators::{ADD, CONDITIONAL, INDEX, OPT_INDEX, OPT_SELECT};
use cel::common::ast::{CallExpr, Expr};

use super::rewrite::text_of;

/// Paths of fields. The items of an array have the array's path, and an empty path means the whole
/// record.
pub(super) type Origins = Vec<Vec<String>>;

/// The functions that return one of their operands, or items of an operand.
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
/// The functions that change a value's type, but not the time that it means.
const CONVERTING: [&str; 5] = ["int", "uint", "double", "string", "trim"];

/// A variable of a macro, such as the `item` in `record.items.map(item, ...)`.
#[derive(Clone)]
pub(super) struct Variable {
    pub name: String,
    pub origins: Origins,
}

/// Traces a subexpression back to its origins.
#[derive(Clone, Copy)]
pub(super) struct Tracer<'a> {
    /// The variables of the macros that enclose the traced expression, innermost last.
    pub variables: &'a [Variable],
    /// Whether the [`CONVERTING`] functions count as returning their operand.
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

    /// Returns the origins of `operand.name`.
    fn members(self, operand: &Expr, name: &str) -> Origins {
        let mut origins = self.origins(operand);
        origins.iter_mut().for_each(|path| path.push(name.to_owned()));
        origins
    }

    fn of_call(self, call: &CallExpr) -> Origins {
        let name = &*call.func_name;
        // The number of leading operands that cannot become the result, such as the condition of
        // `?:`.
        let skipped = match (name, &call.args[..]) {
            (INDEX | OPT_INDEX | OPT_SELECT, [operand, key]) => {
                return match text_of(&key.expr) {
                    Some(key) => self.members(&operand.expr, key),
                    None => self.origins(&operand.expr),
                };
            }
            (CONDITIONAL, _) => 1,
            // The macros `map` and `filter` collect their items by adding lists.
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
