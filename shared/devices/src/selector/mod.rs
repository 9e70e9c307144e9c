//! A CEL selector, as Kubernetes evaluates it for a device.
//!
//! | Module | Job |
//! |---|---|
//! | `library` | The functions that Kubernetes adds to CEL |
//! | `rewrite` | Adapts a parsed expression to those, and to attributes whose values are not known |
//! | `cost` | The most work that an expression can take |

mod cost;
mod library;
mod rewrite;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cel::parser::Parser;
use cel::{Context, ExecutionError, IdedExpr, Value};
use tenon_api::k8s::{Device, DeviceAttribute};

pub(crate) use self::cost::MAX_COST;

/// Kubernetes' own limit.
const MAX_BYTES: usize = 10 * 1024;
/// The parser recurses, and the longest expression can be thousands of levels deep. Only the part in use takes memory.
const PARSER_STACK: usize = 256 << 20;
const MAX_CACHED: usize = 4096;
/// An error may quote a value of any length.
const MAX_MESSAGE_CHARS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Match,
    Mismatch,
    /// The answer turns on this attribute, whose value is not known.
    Unknown(Arc<str>),
    Error(Arc<str>),
}

#[derive(Debug)]
pub(crate) struct Selector {
    expression: IdedExpr,
    /// The most that it can take for one device.
    pub steps: u64,
}

type Compiled = Result<Arc<Selector>, Arc<str>>;

static CACHE: LazyLock<Mutex<HashMap<String, Compiled>>> = LazyLock::new(Mutex::default);

thread_local! {
    static LIBRARY: Context<'static, 'static> = library::context();
}

/// Drops only one entry of a full cache, or a plan with more selectors than that would never find any.
pub(crate) fn make_room<V, S>(cache: &mut HashMap<String, V, S>, limit: usize) {
    if cache.len() >= limit {
        cache.extract_if(|_, _| true).next();
    }
}

fn shortened(message: impl ToString) -> Arc<str> {
    message.to_string().chars().take(MAX_MESSAGE_CHARS).collect::<String>().into()
}

impl Selector {
    /// The error completes a sentence that begins with "the selector".
    pub fn compile(source: &str) -> Compiled {
        if source.len() > MAX_BYTES {
            return Err(format!("is longer than {MAX_BYTES} bytes").into());
        }
        let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = cache.get(source) {
            return known.clone();
        }
        make_room(&mut cache, MAX_CACHED);
        let parsed = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(PARSER_STACK);
            thread.spawn_scoped(scope, || Self::parse(source)).map(|thread| thread.join())
        });
        let parsed = parsed.map_err(|error| format!("could not be read: {error}"))?;
        let parsed = parsed.unwrap_or_else(|_| Err("is not valid CEL".to_owned()));
        cache.entry(source.to_owned()).or_insert(parsed.map(Arc::new).map_err(shortened)).clone()
    }

    fn parse(source: &str) -> Result<Self, String> {
        let mut expression = Parser::new().enable_optional_syntax(true).parse(source).map_err(|errors| {
            let first = errors.errors.first();
            let problem = first.map(|it| format!(" at line {}, column {}: {}", it.pos.0, it.pos.1, it.msg));
            format!("is not valid CEL{}", problem.unwrap_or_default())
        })?;
        rewrite::adapt(&mut expression)?;
        Ok(Self { steps: cost::check(&mut expression)?, expression })
    }

    pub fn evaluate(&self, driver: &str, devices: &[Device]) -> Vec<Verdict> {
        let of_run = |run: &[Device]| vec![LIBRARY.with(|root| self.verdict(root, driver, &run[0])); run.len()];
        devices.chunk_by(look_alike).flat_map(of_run).collect()
    }

    fn verdict(&self, root: &Context<'_, '_>, driver: &str, device: &Device) -> Verdict {
        let mut scope = root.new_inner_scope();
        scope.add_variable_from_value("device", variable(driver, device));
        match catch_unwind(AssertUnwindSafe(|| scope.resolve(&self.expression))) {
            Ok(Ok(Value::Bool(true))) => Verdict::Match,
            Ok(Ok(Value::Bool(false))) => Verdict::Mismatch,
            Ok(Ok(_)) => Verdict::Error("it gives neither true nor false".into()),
            Ok(Err(ExecutionError::FunctionError { function, message })) if function == library::KNOWN => {
                Verdict::Unknown(message.into())
            }
            Ok(Err(error)) => Verdict::Error(shortened(error)),
            Err(_) => Verdict::Error("it cannot be evaluated".into()),
        }
    }
}

/// Whether no selector can tell the two apart, as with the predicted devices of one node.
fn look_alike(one: &Device, other: &Device) -> bool {
    fn known<'d>((name, value): (&'d String, &'d DeviceAttribute)) -> (&'d String, Option<&'d DeviceAttribute>) {
        (name, (!matches!(value, DeviceAttribute::Unknown(_))).then_some(value))
    }
    (&one.capacity, one.allow_multiple_allocations) == (&other.capacity, other.allow_multiple_allocations)
        && one.attributes.iter().map(known).eq(other.attributes.iter().map(known))
}

/// The variable `device`. A name without a domain is in the driver's.
fn variable(driver: &str, device: &Device) -> Value {
    let by_domain = |all: &mut dyn Iterator<Item = (&String, Value)>| {
        let mut domains: HashMap<String, HashMap<String, Value>> = HashMap::new();
        for (name, value) in all {
            let (domain, id) = name.split_once('/').unwrap_or((driver, name));
            domains.entry(domain.to_owned()).or_default().insert(id.to_owned(), value);
        }
        Value::from(domains)
    };
    let value = |name: &str, attribute: &DeviceAttribute| match attribute {
        DeviceAttribute::Int(number) => Value::Int(*number),
        DeviceAttribute::Bool(flag) => Value::Bool(*flag),
        DeviceAttribute::String(text) => Value::from(text.clone()),
        DeviceAttribute::Version(text) => library::version(text).unwrap_or_else(|_| library::unknown(name)),
        _ => library::unknown(name),
    };
    let mut attributes = device.attributes.iter().map(|(name, attribute)| (name, value(name, attribute)));
    let known = device.capacity.iter().map(|(name, capacity)| (name, library::quantity(capacity.value)));
    // A prediction that lacks a device's memory has an unknown attribute of that name.
    let memory = device.attributes.get_key_value("memory").filter(|(_, it)| matches!(it, DeviceAttribute::Unknown(_)));
    let mut capacity = memory.map(|(name, _)| (name, library::unknown(name))).into_iter().chain(known);
    Value::from(HashMap::from([
        ("driver", Value::from(driver)),
        ("allowMultipleAllocations", Value::Bool(device.allow_multiple_allocations)),
        ("attributes", by_domain(&mut attributes)),
        ("capacity", by_domain(&mut capacity)),
    ]))
}
