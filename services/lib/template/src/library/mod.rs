//! The functions that templates can call, and the methods of the values that they return.
//!
//! Each is a plain Rust function, whose signature determines the number and the types of its arguments.
//!
//! A rendering has a limit on its work, and every call is charged against it for the size of its arguments and its
//! result. A function whose result can be much larger than its arguments, or whose time grows faster than they do, must
//! charge for that itself before it runs.

mod arithmetic;
mod builtins;
mod cluster;
mod collections;
mod encodings;
mod function;
mod patterns;
mod signature;
mod sockaddr;
mod sprig;
mod strings;
mod times;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use self::function::Function;
use self::signature::Body;
use crate::error::{Error, Result};
use crate::value::Value;

/// The functions that orch does not support, grouped by the reason.
const UNSUPPORTED: [(&str, &str); 6] = [
    ("secret secrets pkiCert", "it needs Vault"),
    ("connect caRoots caLeaf peerings partitions exportedServices importedServices", "it needs Consul Connect"),
    ("plugin writeToFile", "it would reach outside the alloc"),
    ("call", "no value of a template is a function"),
    (
        "sprig_genPrivateKey sprig_buildCustomCert sprig_genCA sprig_genCAWithKey sprig_genSelfSignedCert \
         sprig_genSelfSignedCertWithKey sprig_genSignedCert sprig_genSignedCertWithKey",
        "make keys and certificates in a prestart task, or keep them in a variable",
    ),
    (
        "sprig_now sprig_date sprig_dateInZone sprig_date_in_zone sprig_dateModify sprig_date_modify sprig_htmlDate \
         sprig_htmlDateInZone sprig_env sprig_expandenv sprig_getHostByName sprig_uuidv4 sprig_randAlpha \
         sprig_randAlphaNum sprig_randAscii sprig_randNumeric sprig_randBytes",
        "Nomad lacks it too; see `timestamp`, `env` and `sprig_randInt`",
    ),
];

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let mut library = Library::default();
    for register in [
        arithmetic::register,
        builtins::register,
        cluster::register,
        collections::register,
        encodings::register,
        patterns::register,
        sockaddr::register,
        sprig::register,
        strings::register,
        times::register,
    ] {
        register(&mut library);
    }
    library
});

#[derive(Default)]
struct Library {
    functions: BTreeMap<&'static str, Function>,
    /// By the name of the type, and then by the method's name.
    methods: BTreeMap<&'static str, BTreeMap<&'static str, Function>>,
}

/// The generic methods are compiled once for each template function, so to keep the build fast they do as little as
/// possible.
impl Library {
    fn add<Shape>(&mut self, name: &'static str, body: impl Body<Shape>) -> &mut Function {
        self.insert_function(body.into_function(name))
    }

    /// Adds a function under several names, which are separated by spaces.
    fn add_aliases<Shape>(&mut self, names: &'static str, body: impl Body<Shape>) {
        self.insert_under_each(names, &body.into_function(names));
    }

    /// Adds a method of the type `owner`. The value that it is called on is its first argument.
    fn add_method<Shape>(&mut self, owner: &'static str, name: &'static str, body: impl Body<Shape>) -> &mut Function {
        self.insert_method(owner, body.into_function(name))
    }

    fn insert_function(&mut self, function: Function) -> &mut Function {
        self.functions.entry(function.name).insert_entry(function).into_mut()
    }

    fn insert_under_each(&mut self, names: &'static str, function: &Function) {
        for name in names.split(' ') {
            self.insert_function(Function { name, ..function.clone() });
        }
    }

    fn insert_method(&mut self, owner: &'static str, function: Function) -> &mut Function {
        let method = Function { receivers: 1, ..function };
        self.methods.entry(owner).or_default().entry(method.name).insert_entry(method).into_mut()
    }
}

/// Looks a function up. The error says why there is none of that name.
pub fn function(name: &str) -> std::result::Result<&'static Function, String> {
    LIBRARY.functions.get(name).ok_or_else(|| {
        match UNSUPPORTED.iter().find(|(names, _)| names.split_whitespace().any(|known| known == name)) {
            Some((_, reason)) => format!("orch does not support the function {name:?}: {reason}"),
            None if LIBRARY.functions.contains_key(format!("sprig_{name}").as_str()) => {
                format!("unknown function {name:?}; Sprig's is called \"sprig_{name}\"")
            }
            None => format!("unknown function {name:?}"),
        }
    })
}

/// The name of each function, and how many arguments it takes.
#[cfg(test)]
pub fn all() -> impl Iterator<Item = (&'static str, std::ops::RangeInclusive<usize>)> {
    LIBRARY.functions.values().map(|function| (function.name, function.arity.clone()))
}

/// What `.Name` refers to.
pub enum Member {
    Method(&'static Function),
    Field(Value),
    /// A key that the map lacks. It holds the zero value that is used instead.
    Absent(Value),
}

/// Resolves `.name` on `owner`. As in Go, a method hides a key of the same name.
pub fn member(owner: &Value, name: &str, arguments: usize) -> Result<Member> {
    let methods = LIBRARY.methods.get(owner.type_name());
    if let Some(method) = methods.and_then(|methods| methods.get(name)) {
        return Ok(Member::Method(method));
    }
    let member = match (owner, owner.field(name)) {
        (_, Some(field)) => Member::Field(field.clone()),
        (Value::Nil, _) => return Ok(Member::Absent(Value::Nil)),
        (Value::Map(map), _) => map.get(name).map_or_else(|| Member::Absent(map.zero.clone()), Member::Field),
        // In orch 0.1, methods such as `.Values` returned variable items, which have a `.Value` field. They return
        // strings as in Nomad, so `.Value` on a string returns the string, to keep stored templates working.
        (Value::Text(_), _) if name == "Value" => Member::Field(owner.clone()),
        _ => {
            let fields = if let Value::Record(record) = owner { &record.fields[..] } else { &[] };
            let names =
                fields.iter().map(|(name, _)| *name).chain(methods.into_iter().flat_map(BTreeMap::keys).copied());
            let known = names.collect::<Vec<_>>().join(", ");
            let known = if known.is_empty() { known } else { format!("; it has {known}") };
            return Err(Error::Type(format!("a value of type {} has no field {name}{known}", owner.type_name())));
        }
    };
    if arguments == 0 {
        Ok(member)
    } else {
        Err(Error::Type(format!("{name} is not a method, and takes no arguments")))
    }
}
