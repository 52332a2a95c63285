//! What expressions can call.

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, Value, extensions};

/// Gives a map's keys sorted, and any other value as it is. No expression can spell its name.
pub(super) const IN_ORDER: &str = "@in_order";

pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    let all: [fn(&mut Env) -> _; 3] = [extensions::strings, extensions::lists, extensions::math];
    // Only a name that is declared twice fails, which a test would show.
    all.into_iter().for_each(|extension| drop(env.add_extension(extension)));
    Arc::new(env)
});

pub(super) static FUNCTIONS: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut context = Context::with_env(ENV.clone());
    drop(context.add_function("sha256", sha256).and(context.add_function(IN_ORDER, in_order)));
    context
});

fn sha256(text: Arc<String>) -> String {
    openssl::sha::sha256(text.as_bytes()).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn in_order(range: Value) -> Result<Value, ExecutionError> {
    let Value::Map(map) = range else { return Ok(range) };
    let mut keys = Vec::from_iter(map.map.keys());
    keys.sort();
    Ok(Value::List(Vec::from_iter(keys.into_iter().map(Value::from)).into()))
}
