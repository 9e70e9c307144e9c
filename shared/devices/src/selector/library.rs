//! The functions that Kubernetes adds to CEL and that selectors use: quantities, versions and strings.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use cel::extractors::This;
use cel::objects::{Key, Opaque};
use cel::{Context, ExecutionError, ResolveResult, Value};
use semver::Version;
use tenon_api::Quantity;

/// Gives its argument back, or fails if that is an unknown attribute. No expression can spell these two names.
pub(super) const KNOWN: &str = "@known";
/// Looks a domain up, and gives an empty map if the device has nothing in it.
pub(super) const DOMAIN: &str = "@domain";
pub(super) const MATCHES: &str = "matches";

/// The compiled size of a regular expression, in bytes.
const MAX_REGEX_SIZE: usize = 20_000;

/// The functions that an expression may call, besides operators: CEL's own, and those of [`context`].
pub(super) const FUNCTIONS: &str = "size contains startsWith endsWith int uint double string dyn \
    of none hasValue value or orValue \
    quantity isQuantity sign isInteger asInteger asApproximateFloat add sub semver isSemver major minor patch \
    compareTo isGreaterThan isLessThan matches lowerAscii upperAscii trim";

#[derive(Debug, PartialEq, Eq)]
enum Special {
    Quantity(Quantity),
    Version(Version),
    /// It has the attribute's name.
    Unknown(String),
}

impl Opaque for Special {
    fn runtime_type_name(&self) -> &str {
        match self {
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Version(_) => "kubernetes.Semver",
            Self::Unknown(_) => "unknown",
        }
    }
}

fn special(value: &Value) -> Option<&Special> {
    if let Value::Opaque(opaque) = value { opaque.downcast_ref() } else { None }
}

pub(super) fn quantity(amount: Quantity) -> Value {
    Value::Opaque(Arc::new(Special::Quantity(amount)))
}

pub(super) fn unknown(attribute: &str) -> Value {
    Value::Opaque(Arc::new(Special::Unknown(attribute.to_owned())))
}

/// Build metadata is dropped, since it plays no part in a comparison.
pub(super) fn version(text: &str) -> ResolveResult {
    let version = Version::parse(text).map_err(|error| ExecutionError::function_error("semver", error))?;
    Ok(Value::Opaque(Arc::new(Special::Version(Version { build: semver::BuildMetadata::EMPTY, ..version }))))
}

fn amount(function: &str, value: &Value) -> Result<Quantity, ExecutionError> {
    match (value, special(value)) {
        (Value::Int(units), _) => Ok(Quantity::from_units(*units)),
        (_, Some(Special::Quantity(amount))) => Ok(*amount),
        _ => Err(ExecutionError::function_error(function, "it needs a quantity")),
    }
}

fn compare(function: &str, one: &Value, other: &Value) -> Result<Ordering, ExecutionError> {
    match (special(one), special(other)) {
        (Some(Special::Quantity(one)), Some(Special::Quantity(other))) => Ok(one.cmp(other)),
        (Some(Special::Version(one)), Some(Special::Version(other))) => Ok(one.cmp(other)),
        _ => Err(ExecutionError::function_error(function, "it needs two quantities or two versions")),
    }
}

/// Registers a function. A name that the crate has taken keeps the crate's meaning.
macro_rules! define {
    ($context:ident, $($name:expr => $function:expr;)*) => { $(let _ = $context.add_function($name, $function);)* };
}

pub(super) fn context() -> Context<'static, 'static> {
    let mut context = Context::default();
    define!(context,
        KNOWN => |value: Value| match special(&value) {
            Some(Special::Unknown(attribute)) => Err(ExecutionError::function_error(KNOWN, attribute)),
            _ => Ok(value),
        };
        DOMAIN => |domains: Value, name: Arc<String>| {
            let found = if let Value::Map(map) = &domains { map.get(&Key::String(name)).cloned() } else { None };
            ResolveResult::Ok(found.unwrap_or_else(|| HashMap::<String, Value>::new().into()))
        };
    );
    add_quantities(&mut context);
    add_versions(&mut context);
    add_strings(&mut context);
    context
}

fn add_quantities(context: &mut Context<'_, '_>) {
    define!(context,
        "quantity" => |text: Arc<String>| {
            text.parse().map(quantity).map_err(|error| ExecutionError::function_error("quantity", error))
        };
        "isQuantity" => |text: Arc<String>| text.parse::<Quantity>().is_ok();
        "sign" => |This(own): This<Value>| amount("sign", &own).map(|it| it.milli().signum());
        "isInteger" => |This(own): This<Value>| amount("isInteger", &own).map(|it| it.milli() % 1000 == 0);
        "asInteger" => |This(own): This<Value>| match amount("asInteger", &own)?.milli() {
            milli if milli % 1000 == 0 => Ok(Value::Int(milli / 1000)),
            _ => Err(ExecutionError::function_error("asInteger", "the quantity is not whole")),
        };
        "asApproximateFloat" => |This(own): This<Value>| {
            amount("asApproximateFloat", &own).map(|it| it.milli() as f64 / 1000.0)
        };
        "add" => |This(own): This<Value>, other: Value| {
            ResolveResult::Ok(quantity(amount("add", &own)? + amount("add", &other)?))
        };
        "sub" => |This(own): This<Value>, other: Value| {
            ResolveResult::Ok(quantity(amount("sub", &own)? - amount("sub", &other)?))
        };
        "compareTo" => |This(own): This<Value>, other: Value| compare("compareTo", &own, &other).map(|it| it as i64);
        "isGreaterThan" => |This(own): This<Value>, other: Value| {
            compare("isGreaterThan", &own, &other).map(Ordering::is_gt)
        };
        "isLessThan" => |This(own): This<Value>, other: Value| compare("isLessThan", &own, &other).map(Ordering::is_lt);
    );
}

fn add_versions(context: &mut Context<'_, '_>) {
    let part = |function: &'static str, read: fn(&Version) -> u64| {
        move |This(own): This<Value>| match special(&own) {
            Some(Special::Version(version)) => Ok(Value::Int(read(version).try_into().unwrap_or(i64::MAX))),
            _ => Err(ExecutionError::function_error(function, "it needs a version")),
        }
    };
    define!(context,
        "semver" => |text: Arc<String>| version(&text);
        "isSemver" => |text: Arc<String>| version(&text).is_ok();
        "major" => part("major", |version| version.major);
        "minor" => part("minor", |version| version.minor);
        "patch" => part("patch", |version| version.patch);
    );
}

fn add_strings(context: &mut Context<'_, '_>) {
    define!(context,
        MATCHES => |This(text): This<Arc<String>>, pattern: Arc<String>| {
            let regex = regex_lite::RegexBuilder::new(&pattern).size_limit(MAX_REGEX_SIZE).build();
            regex.map(|regex| regex.is_match(&text)).map_err(|error| ExecutionError::function_error(MATCHES, error))
        };
        "lowerAscii" => |This(text): This<Arc<String>>| Arc::new(text.to_ascii_lowercase());
        "upperAscii" => |This(text): This<Arc<String>>| Arc::new(text.to_ascii_uppercase());
        "trim" => |This(text): This<Arc<String>>| Arc::new(text.trim().to_owned());
    );
}
