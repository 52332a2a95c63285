//! Checks and rewrites the syntax tree of an expression, once, when `Expression::compile` has parsed
//! it.
//!
//! The pass reports unknown names and functions, and lists the expression's
//! [inputs](super::inputs). It also inserts [internal functions](super::functions) wherever CEL's
//! own would round a number, miss a field in another letter case, or parse a time differently from
//! the sinks. For example, `record.a + 1` becomes `@compute("+", @fields.@0, 1)`.

use std::sync::LazyLock;

use cel::common::ast::operators::{
    ADD, DIVIDE, EQUALS, GREATER, GREATER_EQUALS, IN, INDEX, LESS, LESS_EQUALS, MODULO, MULTIPLY,
    NEGATE, NOT_EQUALS, OPT_INDEX, OPT_SELECT, SUBSTRACT,
};
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, MapExpr, SelectExpr};
use cel::{ExecutionError, IdedExpr};
use regex::Regex;

use super::functions::{
    AS_DOUBLE, CANONICAL, COMPARE, COMPUTE, DOUBLE, FOR_STRING, FUNCTIONS, IN_ORDER, LITERAL,
    NEGATED, PLAIN, SORTABLE, TIMESTAMP, VISIBLE, WITH_NAME,
};
use super::inputs::{ExpressionInputs, FIELDS, FieldUse, KEY_BYTES, KEY_FIELDS, TIMES, field_key};
use super::integer_literals::LongIntegers;
use super::numbers::double_holds;
use super::origins::{Origins, PASSING, Tracer, Variable};
use super::timestamp::FIELD_SEPARATOR;
use super::values::MESSAGE;
use crate::records::json::FieldPath;

/// The deepest nesting of an expression. CEL recurses, with large stack frames.
pub(super) const MAX_DEPTH: u16 = 32;
/// The names of CEL's types, and `google` for those of Protobuf. They are valid identifiers in an
/// expression.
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
/// The prefixes of functions such as `math.round`.
const NAMESPACES: [&str; 4] = ["math", "lists", "strings", "optional"];

/// CEL's functions that take only doubles. Their arguments are converted, since one field may hold
/// both `3` and `3.5`.
const ON_DOUBLES: [&str; 8] =
    ["round", "ceil", "floor", "trunc", "sqrt", "isNaN", "isInf", "isFinite"];

/// The surroundings of the subexpression that is being visited.
#[derive(Clone, Copy)]
struct Scope<'a> {
    /// The variables of the enclosing macros.
    variables: &'a [Variable],
    /// How many more levels may be nested.
    depth: u16,
    /// The keys of the enclosing map literals.
    keys: &'a [String],
}

impl Scope<'_> {
    fn has_variable(self, name: &str) -> bool {
        self.variables.iter().any(|variable| variable.name == name)
    }

    /// Whether `expr` is the identifier `wanted`, and no macro's variable shadows it.
    fn is_global(self, expr: &Expr, wanted: &str) -> bool {
        matches!(expr, Expr::Ident(name) if name == wanted && !self.has_variable(name))
    }

    /// Returns the fields whose time format applies to the value of `expr`.
    fn time_origins(self, expr: &Expr) -> Origins {
        Tracer { variables: self.variables, follows_conversions: true }.origins(expr)
    }

    /// Whether `expr` is `message.key`.
    fn is_message_key(self, expr: &Expr) -> bool {
        matches!(expr, Expr::Select(select)
            if select.field == "key" && self.is_global(&select.operand.expr, "message"))
    }

    /// If `expr` is a field such as `record.a.b`, `record.?a.b` or `record['a'].b`, returns its
    /// names and whether any step is optional.
    fn field_path(self, expr: &Expr) -> Option<(Vec<String>, bool)> {
        let (operand, name, is_optional) = match expr {
            _ if self.is_global(expr, "record") => return Some((Vec::new(), false)),
            Expr::Select(select) if !select.test => (&select.operand.expr, &*select.field, false),
            Expr::Call(CallExpr { func_name, args, .. }) if let [operand, name] = &args[..] => {
                // Only a string in brackets directly after `record` counts as a name. A deeper
                // string may be a secret from the settings, which reports of paths must not show.
                let is_top_index = [INDEX, OPT_INDEX].contains(&&**func_name)
                    && self.is_global(&operand.expr, "record");
                let name =
                    text_of(&name.expr).filter(|_| func_name == OPT_SELECT || is_top_index)?;
                (&operand.expr, name, func_name != INDEX)
            }
            _ => return None,
        };
        let (mut names, was_optional) = self.field_path(operand)?;
        names.push(name.to_owned());
        Some((names, was_optional || is_optional))
    }
}

/// Rewrites the `tree` that was parsed from the text of `integers`, and returns its inputs. The
/// error is a phrase to put after the setting's name.
pub(super) fn rewrite(
    tree: &mut IdedExpr,
    integers: LongIntegers,
) -> Result<ExpressionInputs, String> {
    let long_literals = long_literals(&integers.text)?;
    let mut rewriter = Rewriter { inputs: ExpressionInputs::default(), long_literals, integers };
    let written = tree.expr.clone();
    rewriter.visit(&mut tree.expr, Scope { variables: &[], depth: MAX_DEPTH, keys: &[] })?;
    rewriter.inputs.copied =
        Tracer { variables: &[], follows_conversions: false }.origins(&written);
    Ok(rewriter.inputs)
}

/// Returns the numbers in `text` that CEL's parser has rounded, each as the rounded double and its
/// original digits.
fn long_literals(text: &str) -> Result<Vec<(f64, String)>, String> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d*\.\d+(?:[eE][+-]?\d+)?"#)
            .expect("it is valid")
    });
    let numbers = TOKEN
        .find_iter(text)
        .filter_map(|token| Some((token.as_str().parse::<f64>().ok()?, token.as_str())));
    let numbers = Vec::from_iter(numbers);
    let long = Vec::from_iter(numbers.iter().filter(|(double, text)| !double_holds(*double, text)));
    // The tree has only the double, so two numbers that round to the same double cannot be told
    // apart.
    let is_ambiguous = |(double, text): &&(f64, &str)| {
        numbers
            .iter()
            .any(|(other_double, other_text)| other_double == double && other_text != text)
    };
    if long.iter().any(is_ambiguous) {
        return Err(
            "has two numbers that differ only in their last digits; write them as double('...')"
                .to_owned(),
        );
    }
    Ok(long.into_iter().map(|&(double, text)| (double, text.to_owned())).collect())
}

/// The state of rewriting one expression.
struct Rewriter {
    inputs: ExpressionInputs,
    long_literals: Vec<(f64, String)>,
    integers: LongIntegers,
}

impl Rewriter {
    /// Rewrites `expr` and everything within it.
    fn visit(&mut self, expr: &mut Expr, scope: Scope<'_>) -> Result<(), String> {
        let too_deep =
            || format!("nests more than {MAX_DEPTH} deep; use a list and `in`, or parentheses");
        let scope = Scope { depth: scope.depth.checked_sub(1).ok_or_else(too_deep)?, ..scope };
        if let Some((names, is_optional)) = scope.field_path(expr) {
            // `false`, here and below, means that the field's value is read, and not only tested with
            // `has()`.
            let key = self.use_field(names, scope, false);
            *expr = match is_optional {
                true => call(OPT_SELECT, [Expr::Ident(FIELDS.to_owned()), text(&key)]),
                false => select_field(key, false),
            };
            return Ok(());
        }
        match expr {
            // A test such as `has(record.a)`. Other selections of fields were handled above.
            Expr::Select(select)
                if let Some((mut names, _)) = scope.field_path(&select.operand.expr) =>
            {
                names.push(select.field.clone());
                *expr = select_field(self.use_field(names, scope, true), true);
            }
            Expr::Select(select) => self.visit_select(select, scope)?,
            // A long integer gets the type that the same number has in a record.
            Expr::Ident(name) if let Some(digits) = self.integers.digits(name) => {
                *expr = match digits.parse::<u64>() {
                    Ok(unsigned) => Expr::Literal(LiteralValue::UInt(unsigned.into())),
                    Err(_) => call(LITERAL, [text(digits)]),
                };
            }
            Expr::Ident(name) => self.visit_name(name, scope)?,
            Expr::Call(function_call) => {
                check_function(function_call)?;
                *expr = self.visit_call(std::mem::take(function_call), scope)?;
            }
            Expr::List(list) => {
                list.elements.iter_mut().try_for_each(|item| self.visit(&mut item.expr, scope))?
            }
            Expr::Map(map) => self.visit_map(map, scope)?,
            Expr::Comprehension(each) => {
                let item = Variable {
                    name: each.iter_var.clone(),
                    origins: scope.time_origins(&each.iter_range.expr),
                };
                let result = Variable { name: each.accu_var.clone(), origins: Vec::new() };
                self.visit(&mut each.iter_range.expr, scope)?;
                wrap(IN_ORDER, &mut each.iter_range);
                let variables = [scope.variables, &[item, result]].concat();
                for part in [
                    &mut each.accu_init,
                    &mut each.loop_cond,
                    &mut each.loop_step,
                    &mut each.result,
                ] {
                    self.visit(&mut part.expr, Scope { variables: &variables, ..scope })?;
                }
            }
            Expr::Literal(LiteralValue::Double(double)) => {
                let double = *double.inner();
                if let Some((_, digits)) =
                    self.long_literals.iter().find(|(rounded, _)| *rounded == double.abs())
                {
                    let sign = if double < 0.0 { "-" } else { "" };
                    *expr = call(LITERAL, [text(&format!("{sign}{digits}"))]);
                }
            }
            Expr::Struct(_) => {
                return Err("builds a Protobuf message, which is not supported".to_owned());
            }
            Expr::Literal(_) | Expr::Unspecified => {}
        }
        Ok(())
    }

    /// Registers the use of a field, and returns its key in [`FIELDS`].
    fn use_field(&mut self, names: Vec<String>, scope: Scope<'_>, is_test: bool) -> String {
        let path = (!names.is_empty()).then(|| FieldPath::of_names(names));
        self.inputs.fields.push(FieldUse { path, is_test, keys: scope.keys.to_vec() });
        field_key(self.inputs.fields.len() - 1)
    }

    /// Visits `operand.name`, where the operand is not a field of the record.
    fn visit_select(&mut self, select: &mut SelectExpr, scope: Scope<'_>) -> Result<(), String> {
        let field = &select.field;
        self.inputs.selected.push(field.clone());
        if scope.is_global(&select.operand.expr, "message") {
            self.inputs.message = true;
            self.inputs.key |= field == "key";
            let unknown =
                || format!("names `message.{field}`; a message has {}", MESSAGE.join(", "));
            return MESSAGE.contains(&&**field).then_some(()).ok_or_else(unknown);
        }
        let is_type_name = root_name(&select.operand.expr)
            .is_some_and(|name| TYPES.contains(&name) && !scope.has_variable(name));
        self.use_fields_if_key(&mut select.operand.expr, scope);
        self.visit(&mut select.operand.expr, scope)?;
        if !is_type_name {
            select.operand.expr =
                call(WITH_NAME, [std::mem::take(&mut select.operand.expr), text(&select.field)]);
        }
        Ok(())
    }

    /// Replaces the operand of a selection with [`KEY_FIELDS`], if it is `message.key`.
    fn use_fields_if_key(&mut self, operand: &mut Expr, scope: Scope<'_>) {
        if scope.is_message_key(operand) {
            self.inputs.key_fields = true;
            *operand = Expr::Ident(KEY_FIELDS.to_owned());
        }
    }

    /// Checks an identifier that stands alone. A bare `message` may be used in any way, so it needs
    /// its key too.
    fn visit_name(&mut self, name: &String, scope: Scope<'_>) -> Result<(), String> {
        if name.starts_with('@')
            || scope.has_variable(name)
            || TYPES.contains(&&**name)
            || NAMESPACES.contains(&&**name)
        {
            return Ok(());
        }
        self.inputs.message = true;
        self.inputs.key = true;
        let unknown =
            || format!("names `{name}`; write `record.{name}` for a field, or '{name}' for a text");
        (name == "message").then_some(()).ok_or_else(unknown)
    }

    fn visit_map(&mut self, map: &mut MapExpr, scope: Scope<'_>) -> Result<(), String> {
        for entry in &mut map.entries {
            let EntryExpr::MapEntry(entry) = &mut entry.expr else { continue };
            let mut keys = scope.keys.to_vec();
            keys.extend(text_of(&entry.key.expr).map(str::to_owned));
            self.visit(&mut entry.key.expr, scope)?;
            self.visit(&mut entry.value.expr, Scope { keys: &keys, ..scope })?;
        }
        Ok(())
    }

    /// Visits a call or an operator, and returns the expression that replaces it.
    fn visit_call(
        &mut self,
        mut function_call: CallExpr,
        scope: Scope<'_>,
    ) -> Result<Expr, String> {
        let name = function_call.func_name.clone();
        let is_global = function_call.target.is_none() && function_call.args.len() == 1;
        let only_argument =
            function_call.args.first().map(|first| &first.expr).filter(|_| is_global);
        if name == "bytes" && only_argument.is_some_and(|expr| scope.is_message_key(expr)) {
            self.inputs.key_bytes = true;
            return Ok(Expr::Ident(KEY_BYTES.to_owned()));
        }
        let time_origins =
            only_argument.filter(|_| name == "timestamp").map(|time| scope.time_origins(time));
        if let (INDEX | OPT_INDEX | OPT_SELECT, [operand, _]) =
            (&*name, &mut function_call.args[..])
        {
            self.use_fields_if_key(&mut operand.expr, scope);
        }
        for part in function_call.target.as_deref_mut().into_iter().chain(&mut function_call.args) {
            self.visit(&mut part.expr, scope)?;
        }
        let arguments =
            |function_call: CallExpr| function_call.args.into_iter().map(|argument| argument.expr);
        match &*name {
            // Macros append to their results with `+` and a list, and CEL has a fast path for that.
            ADD if function_call.args.iter().any(|part| matches!(part.expr, Expr::List(_))) => {}
            ADD | SUBSTRACT | MULTIPLY | DIVIDE | MODULO => {
                return Ok(call(
                    COMPUTE,
                    [text(name.trim_matches('_'))].into_iter().chain(arguments(function_call)),
                ));
            }
            LESS | LESS_EQUALS | GREATER | GREATER_EQUALS => {
                return Ok(call(
                    &name,
                    [
                        call(COMPARE, arguments(function_call)),
                        Expr::Literal(LiteralValue::Int(0.into())),
                    ],
                ));
            }
            // A comparison with a string literal needs no conversion, since no number equals a
            // string.
            EQUALS | NOT_EQUALS
                if function_call.args.iter().any(|part| text_of(&part.expr).is_some()) => {}
            EQUALS | NOT_EQUALS | IN | "size" => {
                for part in
                    function_call.target.as_deref_mut().into_iter().chain(&mut function_call.args)
                {
                    wrap(CANONICAL, part);
                }
            }
            INDEX | OPT_INDEX | OPT_SELECT if let [operand, key] = &mut function_call.args[..] => {
                match text_of(&key.expr) {
                    Some(key) => {
                        operand.expr =
                            call(WITH_NAME, [std::mem::take(&mut operand.expr), text(key)])
                    }
                    None => wrap(CANONICAL, key),
                }
            }
            _ if let Some(origins) = time_origins => {
                self.inputs.times = true;
                let fields =
                    Vec::from_iter(origins.iter().map(|path| path.join("."))).join(FIELD_SEPARATOR);
                return Ok(call(
                    TIMESTAMP,
                    arguments(function_call).chain([text(&fields), Expr::Ident(TIMES.to_owned())]),
                ));
            }
            NEGATE => return Ok(call(NEGATED, arguments(function_call))),
            "double" if is_global => return Ok(call(DOUBLE, arguments(function_call))),
            "string" if is_global => wrap(FOR_STRING, &mut function_call.args[0]),
            "@sortByAssociatedKeys" => {
                function_call.args.iter_mut().for_each(|keys| wrap(SORTABLE, keys))
            }
            "sort" => function_call.target.iter_mut().for_each(|list| wrap(SORTABLE, list)),
            "format" => function_call.args.iter_mut().for_each(|values| wrap(VISIBLE, values)),
            _ if ON_DOUBLES.contains(&name.trim_start_matches("math.")) => {
                function_call.args.iter_mut().for_each(|number| wrap(AS_DOUBLE, number))
            }
            _ if name.starts_with(char::is_alphabetic)
                && name != "hasValue"
                && !PASSING.contains(&&*name) =>
            {
                // Any other function is CEL's own, and needs its arguments in CEL's own types.
                let is_namespace = |part: &IdedExpr| match &part.expr {
                    Expr::Ident(name) => NAMESPACES.contains(&&**name),
                    _ => false,
                };
                let parts =
                    function_call.target.as_deref_mut().into_iter().chain(&mut function_call.args);
                parts
                    .filter(|part| !is_namespace(part) && !matches!(part.expr, Expr::Literal(_)))
                    .for_each(|part| wrap(PLAIN, part));
            }
            _ => {}
        }
        Ok(Expr::Call(function_call))
    }
}

fn call(function: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|expr| IdedExpr { id: 0, expr }).collect();
    Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args })
}

/// Replaces `argument` with a call of `function` on it.
fn wrap(function: &str, argument: &mut IdedExpr) {
    argument.expr = call(function, [std::mem::take(&mut argument.expr)]);
}

/// Returns an expression for the value of a field, or with `test`, for whether the record has the
/// field.
fn select_field(key: String, test: bool) -> Expr {
    let operand = Box::new(IdedExpr { id: 0, expr: Expr::Ident(FIELDS.to_owned()) });
    Expr::Select(SelectExpr { operand, field: key, test })
}

fn text(text: &str) -> Expr {
    Expr::Literal(LiteralValue::String(text.to_owned().into()))
}

/// Returns the content of a string literal.
pub(super) fn text_of(expr: &Expr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = expr { Some(text.inner()) } else { None }
}

/// Returns the `a` of `a.b.c`.
fn root_name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Ident(name) => Some(name),
        Expr::Select(select) => root_name(&select.operand.expr),
        _ => None,
    }
}

/// Fails if the called function does not exist. The cel crate reports that only on evaluation, so
/// this makes a trial call with nulls.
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
