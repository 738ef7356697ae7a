//! Encodings, hashes and JSON, and the way to YAML and TOML.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use gotmpl::Value;
use ring::hmac;
use serde_json::Value as Json;

use super::{Call, Function, Outcome, function, list, map, text, toml, yaml};
use crate::context::{MAP, STEP};

pub const FUNCTIONS: &[Function] = &[
    function("base64Encode", 1..=1, |call| Ok(text(STANDARD.encode(call.text(0)?)))),
    function("base64Decode", 1..=1, |call| decode(call, &STANDARD)),
    function("base64URLEncode", 1..=1, |call| Ok(text(URL_SAFE.encode(call.text(0)?)))),
    function("base64URLDecode", 1..=1, |call| decode(call, &URL_SAFE)),
    function("md5sum", 1..=1, |call| Ok(text(hex::encode(<md5::Md5 as md5::Digest>::digest(call.text(0)?))))),
    function("sha256Hex", 1..=1, sha256),
    function("hmacSHA256Hex", 2..=2, |call| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, call.text(1)?.as_bytes());
        Ok(text(hex::encode(hmac::sign(&key, call.text(0)?.as_bytes()))))
    }),
    function("parseJSON", 1..=1, |call| {
        call.context.spend(call.text(0)?.matches('{').count(), MAP)?;
        parse(call, parse_json)
    }),
    function("parseYAML", 1..=1, |call| {
        call.context.spend(call.text(0)?.matches(['{', ':', '?']).count(), MAP / 2)?;
        parse(call, yaml::parse)
    }),
    function("toJSON", 1..=1, |call| Ok(escaped(&to_json(&call.args[0]).to_string()))),
    function("toJSONPretty", 1..=1, |call| Ok(escaped(&format!("{:#}", to_json(&call.args[0]))))),
    function("toUnescapedJSON", 1..=1, |call| Ok(text(to_json(&call.args[0]).to_string()))),
    function("toUnescapedJSONPretty", 1..=1, |call| Ok(text(format!("{:#}", to_json(&call.args[0]))))),
    function("toYAML", 1..=1, yaml::write),
    function("toTOML", 1..=1, toml::write),
    function("sprig_b64enc", 1..=1, |call| Ok(text(STANDARD.encode(call.text(0)?)))),
    function("sprig_b64dec", 1..=1, |call| decode(call, &STANDARD)),
    function("sprig_sha256sum", 1..=1, sha256),
    function("sprig_toJson", 1..=1, |call| Ok(escaped(&to_json(&call.args[0]).to_string()))),
];

fn sha256(call: &mut Call) -> Outcome {
    Ok(text(hex::encode(<sha2::Sha256 as sha2::Digest>::digest(call.text(0)?))))
}

fn decode(call: &Call, alphabet: &impl Engine) -> Outcome {
    let bytes = alphabet.decode(call.text(0)?.replace(['\r', '\n'], "")).map_err(|_| "the text is not Base64")?;
    Ok(text(String::from_utf8(bytes).map_err(|_| "orch renders only UTF-8 text, and this is none")?))
}

/// Empty text is an empty map, so that a key which is not set yet can be parsed.
fn parse(call: &mut Call, parser: fn(&str) -> Outcome) -> Outcome {
    let source = call.text(0)?;
    call.context.spend(source.len(), STEP / 2)?;
    if source.is_empty() { Ok(map::<&str>([])) } else { parser(source) }
}

fn parse_json(source: &str) -> Outcome {
    let parsed = serde_json::from_str(source);
    parsed.map(from_json).map_err(|error| format!("invalid JSON at line {}, column {}", error.line(), error.column()))
}

/// A whole number stays one, where Go would print a large one with an exponent.
fn from_json(json: Json) -> Value {
    match json {
        Json::Null => Value::Nil,
        Json::Bool(flag) => Value::Bool(flag),
        Json::Number(it) => it.as_i64().map_or_else(|| Value::Float(it.as_f64().unwrap_or_default()), Value::Int),
        Json::String(it) => text(it),
        Json::Array(items) => list(items.into_iter().map(from_json)),
        Json::Object(fields) => map(fields.into_iter().map(|(key, value)| (key, from_json(value)))),
    }
}

pub fn to_json(value: &Value) -> Json {
    match value {
        Value::Bool(flag) => Json::from(*flag),
        Value::Int(number) => Json::from(*number),
        Value::Uint(number) => Json::from(*number),
        Value::Float(number) if *number == (*number as i64) as f64 => Json::from(*number as i64),
        Value::Float(number) => Json::from(*number),
        Value::String(it) => Json::from(&**it),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(fields) => fields.iter().map(|(key, value)| (key.to_string(), to_json(value))).collect(),
        _ => Json::Null,
    }
}

/// Go makes JSON safe to put in HTML.
fn escaped(json: &str) -> Value {
    text(json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026"))
}
