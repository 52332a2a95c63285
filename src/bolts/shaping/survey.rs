//! Goes through an expression once, before any record does.

use std::collections::BTreeSet;

use cel::common::ast::operators::{INDEX, OPT_INDEX, OPT_SELECT};
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};
use cel::{ExecutionError, IdedExpr};

use super::functions::{FUNCTIONS, IN_ORDER};

/// CEL recurses, with large frames.
pub(super) const DEEPEST: u16 = 32;
pub(super) const MESSAGE: [&str; 6] =
    ["topic", "partition", "offset", "timestamp", "key", "headers"];
/// Names that CEL itself gives a meaning to.
const TYPES: [&str; 11] = [
    "bool",
    "bytes",
    "double",
    "int",
    "uint",
    "string",
    "list",
    "map",
    "null_type",
    "type",
    "google",
];
const NAMESPACES: [&str; 4] = ["math", "lists", "strings", "optional"];

/// Only what an expression names is converted for it.
#[derive(Clone, Default)]
pub(super) struct Uses {
    pub whole_record: bool,
    /// Those of the record.
    pub members: BTreeSet<String>,
    /// Every name that follows a dot.
    pub fields: BTreeSet<String>,
    pub message: bool,
}

impl Uses {
    /// Also has macros go through maps in the order of their keys, so that a replay gives the same.
    /// `local` are the variables of the macros around it. The error says what to write.
    pub fn find(&mut self, expr: &mut Expr, local: &[String], depth: u16) -> Result<(), String> {
        let depth = depth.checked_sub(1).ok_or(format!(
            "nests more than {DEEPEST} deep; use a list and `in`, or parentheses"
        ))?;
        let is_global = |expr: &Expr, wanted: &str| matches!(expr, Expr::Ident(name) if name == wanted && !local.contains(name));
        self.whole_record |= is_global(expr, "record");
        self.message |= is_global(expr, "message");
        match expr {
            Expr::Select(select) => {
                let (operand, field) = (&mut select.operand.expr, &select.field);
                self.fields.insert(field.clone());
                if is_global(operand, "record") {
                    self.members.insert(field.clone());
                } else if is_global(operand, "message") && !MESSAGE.contains(&&**field) {
                    return Err(format!(
                        "names `message.{field}`; a message has {}",
                        MESSAGE.join(", ")
                    ));
                } else {
                    self.find(operand, local, depth)?;
                }
            }
            Expr::Ident(name) => {
                let mut known = TYPES.iter().chain(&NAMESPACES).chain(&["record", "message"]);
                if !name.starts_with('@') && !local.contains(name) && !known.any(|own| own == name)
                {
                    return Err(format!(
                        "names `{name}`; write `record.{name}` for a field, or '{name}' for a text"
                    ));
                }
            }
            Expr::Call(call) => {
                if let [operand, name] = &call.args[..]
                    && [INDEX, OPT_INDEX, OPT_SELECT].contains(&&*call.func_name)
                    && let Expr::Literal(LiteralValue::String(name)) = &name.expr
                {
                    self.fields
                        .extend((call.func_name == OPT_SELECT).then(|| name.inner().to_owned()));
                    if is_global(&operand.expr, "record") {
                        self.members.insert(name.inner().to_owned());
                        return Ok(());
                    }
                }
                check_function(call)?;
                let mut parts = call.target.as_deref_mut().into_iter().chain(&mut call.args);
                parts.try_for_each(|part| self.find(&mut part.expr, local, depth))?;
            }
            Expr::List(list) => list
                .elements
                .iter_mut()
                .try_for_each(|part| self.find(&mut part.expr, local, depth))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.find(&mut entry.key.expr, local, depth)?;
                        self.find(&mut entry.value.expr, local, depth)?;
                    }
                }
            }
            Expr::Comprehension(each) => {
                self.find(&mut each.iter_range.expr, local, depth)?;
                let args = vec![std::mem::take(&mut each.iter_range)];
                each.iter_range.expr =
                    Expr::Call(CallExpr { func_name: IN_ORDER.to_owned(), target: None, args });
                let local = [local, &[each.iter_var.clone(), each.accu_var.clone()]].concat();
                for part in [
                    &mut each.accu_init,
                    &mut each.loop_cond,
                    &mut each.loop_step,
                    &mut each.result,
                ] {
                    self.find(&mut part.expr, &local, depth)?;
                }
            }
            Expr::Struct(_) => {
                return Err("builds a Protobuf message, which is not supported".to_owned());
            }
            Expr::Literal(_) | Expr::Unspecified => {}
        }
        Ok(())
    }
}

/// The crate tells that a function is unknown only when it is called, so it is called with nulls.
fn check_function(call: &CallExpr) -> Result<(), String> {
    if !call.func_name.starts_with(char::is_alphabetic) {
        return Ok(());
    }
    let null = IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::Null) };
    let target = call.target.clone().map(|target| match &target.expr {
        Expr::Ident(name) if NAMESPACES.contains(&&**name) => target,
        _ => null.clone().into(),
    });
    let trial =
        CallExpr { func_name: call.func_name.clone(), target, args: vec![null; call.args.len()] };
    match FUNCTIONS.resolve(&IdedExpr { id: 0, expr: Expr::Call(trial) }) {
        Err(ExecutionError::UndeclaredReference(_)) => {
            Err(format!("calls `{}`, which CEL does not have", call.func_name))
        }
        _ => Ok(()),
    }
}
