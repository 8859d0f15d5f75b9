//! The CEL selectors of classes and claims. An expression that we cannot evaluate just as
//! Kubernetes would has no answer, and no device is ever swapped on the strength of it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use cel::extractors::This;
use cel::objects::Opaque;
use cel::{Context, Env, ExecutionError, RuntimeOptions, Value, extensions};
use dashmap::DashMap;
use parking_lot::Mutex;
use regex::Regex;
use serde::{Deserialize, Deserializer};

use crate::k8s::objects::Quantity;
use crate::model::{Attribute, Device, DeviceTest, Predicate, Selector};
use crate::text::pattern;

/// Kubernetes' own limit on an expression.
const MAX_BYTES: usize = 10 * 1024;
/// The parser and the evaluator recurse. The parser needs far more stack than a worker has.
const MAX_NESTING: u16 = 32;
const PARSER_STACK: usize = 64 << 20;
const MAX_ITERATIONS: u64 = 10_000;
/// Several times the devices of the largest cluster.
const MAX_ANSWERS: usize = 200_000;

/// Equal texts share one program, and so its answers.
#[derive(Clone, Debug)]
pub struct Expression(Arc<Program>);

#[derive(Debug, Default)]
struct Program {
    text: Arc<str>,
    /// Compiled at first use, since most claims of other drivers are never looked at.
    compiled: OnceLock<Option<Compiled>>,
    /// By [`Device::digest`].
    answers: DashMap<u64, Option<bool>, foldhash::fast::RandomState>,
}

#[derive(Debug)]
struct Compiled {
    tree: cel::IdedExpr,
    /// Kubernetes reads a domain that a device lacks as an empty map. We can do so only where the
    /// expression names each domain that it reads.
    domains: Vec<String>,
}

impl Expression {
    pub fn new(text: &str) -> Self {
        static KNOWN: LazyLock<Mutex<HashMap<Arc<str>, Weak<Program>>>> =
            LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock();
        Self(known.get(text).and_then(Weak::upgrade).unwrap_or_else(|| {
            if known.len() == known.capacity() {
                known.retain(|_, program| program.strong_count() > 0);
            }
            let program = Arc::new(Program { text: text.into(), ..Program::default() });
            known.insert(program.text.clone(), Arc::downgrade(&program));
            program
        }))
    }

    /// Whether all of the expressions select the device. `None` if we cannot be sure.
    pub fn all<'a>(all: impl IntoIterator<Item = &'a Self>, device: &Device) -> Option<bool> {
        let mut answer = Some(true);
        for expression in all {
            match expression.0.answer(device) {
                Some(false) => return Some(false),
                own => answer = answer.and(own),
            }
        }
        answer
    }

    pub fn names(&self, driver: &str) -> bool {
        self.0.text.split(['"', '\'']).any(|quoted| quoted == driver)
    }

    /// It passes a device of which we are not sure, since the scheduler judges that one.
    pub fn selector(&self) -> Selector {
        Selector::Device(Predicate(self.0.clone()))
    }
}

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self::new(&text))
    }
}

impl DeviceTest for Program {
    fn text(&self) -> &str {
        &self.text
    }

    fn admits(&self, device: &Device) -> bool {
        self.answer(device) != Some(false)
    }
}

impl Program {
    fn answer(&self, device: &Device) -> Option<bool> {
        if let Some(known) = self.answers.get(&device.digest) {
            return *known;
        }
        let compiled = self.compiled.get_or_init(|| compile(&self.text)).as_ref()?;
        let answer = compiled.evaluate(&self.text, device);
        if self.answers.len() >= MAX_ANSWERS {
            self.answers.clear();
        }
        self.answers.insert(device.digest, answer);
        answer
    }
}

fn compile(text: &str) -> Option<Compiled> {
    static DEVICE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"\bdevice\b(\.driver|\.allowMultipleAllocations|\.(?:attributes|capacity)\[["']([\w.-]+)["']\])?"#,
        )
    });
    let env = ENV.as_ref().filter(|_| text.len() <= MAX_BYTES)?;
    let parse = || env.parser().max_recursion_depth(MAX_NESTING).parse(text).ok();
    let parser = std::thread::Builder::new().stack_size(PARSER_STACK);
    let tree = std::thread::scope(|scope| parser.spawn_scoped(scope, parse).ok()?.join().ok()?)?;
    let is_plain = DEVICE.captures_iter(text).all(|read| read.get(1).is_some());
    let domains = DEVICE.captures_iter(text).filter_map(|read| Some(read.get(2)?.as_str().into()));
    Some(Compiled { tree, domains: domains.filter(|_| is_plain).collect() })
}

impl Compiled {
    fn evaluate(&self, text: &str, device: &Device) -> Option<bool> {
        let mut scope = FUNCTIONS.as_ref()?.new_inner_scope();
        let attributes = device.attributes.iter().map(|(name, attribute)| {
            let value = match attribute {
                Attribute::Bool(value) => Value::Bool(*value),
                Attribute::Int(value) => Value::Int(*value),
                Attribute::Text(text) => text.as_str().into(),
                Attribute::Version(text) => version(text).unwrap_or(Value::Null),
                Attribute::Unknown => Value::Null,
            };
            (device.qualified(name), value)
        });
        // A comparison with a value that we cannot read would have an answer, and maybe a wrong one.
        if attributes.clone().any(|((_, name), value)| value == Value::Null && text.contains(name))
        {
            return None;
        }
        let capacity = device.capacity.iter().map(|(name, capacity)| {
            (device.qualified(name), Value::Opaque(Arc::new(Ordered::Quantity(capacity.value))))
        });
        let fields = HashMap::from([
            ("driver", device.driver.as_str().into()),
            ("allowMultipleAllocations", Value::Bool(device.is_shareable)),
            ("attributes", self.by_domain(attributes)),
            ("capacity", self.by_domain(capacity)),
        ]);
        scope.add_variable_from_value("device", fields);
        match scope.resolve(&self.tree) {
            Ok(Value::Bool(answer)) => Some(answer),
            _ => None,
        }
    }

    fn by_domain<'a>(&'a self, values: impl Iterator<Item = ((&'a str, &'a str), Value)>) -> Value {
        let mut domains: HashMap<&str, HashMap<&str, Value>> =
            self.domains.iter().map(|domain| (domain.as_str(), HashMap::new())).collect();
        for ((domain, name), value) in values {
            domains.entry(domain).or_default().insert(name, value);
        }
        domains.into()
    }
}

static ENV: LazyLock<Option<Arc<Env>>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    for extension in [extensions::strings, extensions::bindings, extensions::sets] {
        env.add_extension(extension).ok()?;
    }
    Some(Arc::new(env))
});

/// Kubernetes' additions to CEL, as far as selectors use them.
static FUNCTIONS: LazyLock<Option<Context<'static, 'static>>> = LazyLock::new(|| {
    type Outcome = Result<Value, ExecutionError>;
    fn sure(value: Option<Value>) -> Outcome {
        value.ok_or_else(|| ExecutionError::function_error("selector", "unsupported value"))
    }
    fn quantity(text: Arc<String>) -> Outcome {
        let amount = Quantity::from(text.to_string()).whole().ok();
        sure(amount.map(|amount| Value::Opaque(Arc::new(Ordered::Quantity(amount)))))
    }
    fn semver(text: Arc<String>) -> Outcome {
        sure(version(&text))
    }
    fn compare_to(This(this): This<Value>, other: Value) -> Outcome {
        sure(compare(&this, &other).map(|order| Value::Int(order as i64)))
    }
    fn is_greater_than(This(this): This<Value>, other: Value) -> Outcome {
        sure(compare(&this, &other).map(|order| Value::Bool(order.is_gt())))
    }
    fn is_less_than(This(this): This<Value>, other: Value) -> Outcome {
        sure(compare(&this, &other).map(|order| Value::Bool(order.is_lt())))
    }
    fn part<const AT: usize>(This(this): This<Value>) -> Outcome {
        sure(match Ordered::of(&this) {
            Some(Ordered::Version(parts)) => Some(Value::Int(parts[AT].into())),
            _ => None,
        })
    }
    let mut context = Context::with_env(ENV.clone()?);
    context.add_function("quantity", quantity).ok()?;
    context.add_function("semver", semver).ok()?;
    context.add_function("compareTo", compare_to).ok()?;
    context.add_function("isGreaterThan", is_greater_than).ok()?;
    context.add_function("isLessThan", is_less_than).ok()?;
    context.add_function("major", part::<0>).ok()?;
    context.add_function("minor", part::<1>).ok()?;
    context.add_function("patch", part::<2>).ok()?;
    Some(context)
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ordered {
    Quantity(u64),
    Version([u32; 3]),
}

impl Opaque for Ordered {
    fn runtime_type_name(&self) -> &str {
        "toposched.Ordered"
    }
}

impl Ordered {
    fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Opaque(opaque) => opaque.downcast_ref().copied(),
            _ => None,
        }
    }
}

fn compare(a: &Value, b: &Value) -> Option<std::cmp::Ordering> {
    match (Ordered::of(a)?, Ordered::of(b)?) {
        (Ordered::Quantity(a), Ordered::Quantity(b)) => Some(a.cmp(&b)),
        (Ordered::Version(a), Ordered::Version(b)) => Some(a.cmp(&b)),
        _ => None,
    }
}

/// Only a plain release, such as 8.0.0.
fn version(text: &str) -> Option<Value> {
    let parts: Vec<u32> = text.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    Some(Value::Opaque(Arc::new(Ordered::Version(parts.try_into().ok()?))))
}
