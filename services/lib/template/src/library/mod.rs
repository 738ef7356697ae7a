//! The functions that templates can call, and the methods of what they return.
//!
//! Each is a plain Rust function, and its signature says how many arguments it takes and of which types.
//!
//! A call pays for its arguments and its result. One whose result can be far larger than its arguments, or whose time
//! grows faster than they do, pays beforehand.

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

/// The functions that orch lacks, by the reason.
const LEFT_OUT: [(&str, &str); 6] = [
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
        "nor does Nomad; see `timestamp`, `env` and `sprig_randInt`",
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
    /// By the name of the type, and then their own.
    methods: BTreeMap<&'static str, BTreeMap<&'static str, Function>>,
}

impl Library {
    fn add<Shape>(&mut self, name: &'static str, body: impl Body<Shape>) -> &mut Function {
        self.functions.entry(name).insert_entry(body.into_function(name)).into_mut()
    }

    /// For a function that has several names, with spaces between them.
    fn add_each<Shape>(&mut self, names: &'static str, body: impl Body<Shape> + Clone) {
        for name in names.split(' ') {
            self.add(name, body.clone());
        }
    }

    /// The value that it is called on is its first argument.
    fn method<Shape>(&mut self, owner: &'static str, name: &'static str, body: impl Body<Shape>) -> &mut Function {
        let method = Function { receivers: 1, ..body.into_function(name) };
        self.methods.entry(owner).or_default().entry(name).insert_entry(method).into_mut()
    }
}

/// The error says why there is none.
pub fn function(name: &str) -> std::result::Result<&'static Function, String> {
    LIBRARY.functions.get(name).ok_or_else(|| {
        match LEFT_OUT.iter().find(|(names, _)| names.split_whitespace().any(|known| known == name)) {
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

/// What `.Name` means.
pub enum Member {
    Method(&'static Function),
    Field(Value),
    /// A key that is not there, with the zero value that stands in for it.
    Absent(Value),
}

/// As in Go, a method hides a key of the same name.
pub fn member(owner: &Value, name: &str, arguments: usize) -> Result<Member> {
    let methods = LIBRARY.methods.get(owner.type_name());
    if let Some(method) = methods.and_then(|methods| methods.get(name)) {
        return Ok(Member::Method(method));
    }
    let member = match (owner, owner.field(name)) {
        (_, Some(field)) => Member::Field(field.clone()),
        (Value::Nil, _) => return Ok(Member::Absent(Value::Nil)),
        (Value::Map(map), _) => map.get(name).map_or_else(|| Member::Absent(map.zero.clone()), Member::Field),
        // Stored templates call this on what used to be an item, such as an element of `.Values`.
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
    if arguments == 0 { Ok(member) } else { Err(Error::Type(format!("{name} is no method, and takes no arguments"))) }
}
