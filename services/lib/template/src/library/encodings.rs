//! Encodings, hashes and data formats.

use std::sync::LazyLock;

use data_encoding::{BASE32, BASE64, BASE64URL, Encoding, HEXLOWER};
use md5::{Digest, Md5};
use ring::{digest, hmac};

use super::Library;
use super::signature::Rest;
use crate::context::Context;
use crate::error::{Result, or_default};
use crate::formats::json::{self, Style};
use crate::formats::{spew, toml, yaml};
use crate::go::printf::printf;
use crate::value::{Key, Text, Value};

pub static STANDARD: LazyLock<Encoding> = LazyLock::new(|| lenient(&BASE64));
static URL_SAFE: LazyLock<Encoding> = LazyLock::new(|| lenient(&BASE64URL));
static LENIENT_BASE32: LazyLock<Encoding> = LazyLock::new(|| lenient(&BASE32));

/// Makes a decoder as lenient as Go's, which ignores line breaks and trailing bits.
fn lenient(encoding: &Encoding) -> Encoding {
    let mut specification = encoding.specification();
    specification.ignore = "\r\n".into();
    specification.check_trailing_bits = false;
    specification.encoding().unwrap_or_else(|_| encoding.clone())
}

pub fn register(library: &mut Library) {
    library.add_aliases("base64Encode sprig_b64enc", |text: Text| BASE64.encode(&text));
    library.add("base64URLEncode", |text: Text| BASE64URL.encode(&text));
    library.add("sprig_b32enc", |text: Text| BASE32.encode(&text));
    library.add("base64Decode", |text: Text| decode(&STANDARD, &text));
    library.add("base64URLDecode", |text: Text| decode(&URL_SAFE, &text));
    library.add("sprig_b64dec", |text: Text| decode_or_error_text(&STANDARD, "base64", &text));
    library.add("sprig_b32dec", |text: Text| decode_or_error_text(&LENIENT_BASE32, "base32", &text));

    for (names, algorithm) in [
        ("sprig_sha1sum", &digest::SHA1_FOR_LEGACY_USE_ONLY),
        ("sha256Hex sprig_sha256sum", &digest::SHA256),
        ("sprig_sha512sum", &digest::SHA512),
    ] {
        library.add_aliases(names, move |text: Text| HEXLOWER.encode(digest::digest(algorithm, &text).as_ref()));
    }
    library.add("md5sum", |text: Text| HEXLOWER.encode(&Md5::digest(text)));
    library.add("sprig_adler32sum", |text: Text| adler2::adler32_slice(&text).to_string());
    library.add("hmacSHA256Hex", |message: Text, key: Text| {
        HEXLOWER.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), &message).as_ref())
    });
    register_formats(library);
}

fn register_formats(library: &mut Library) {
    library.add("parseJSON", |context: &mut Context, text: String| parse(context, &text, json::parse));
    library.add("parseYAML", |context: &mut Context, text: String| parse(context, &text, yaml::parse));
    library.add("sprig_mustFromJson", |context: &mut Context, text: String| json::parse(context, &text));
    library.add("sprig_fromJson", |context: &mut Context, text: String| or_default(json::parse(context, &text)));
    for (names, is_indented, is_html_safe) in [
        ("toJSON sprig_mustToJson", false, true),
        ("toJSONPretty sprig_mustToPrettyJson", true, true),
        ("toUnescapedJSON sprig_toRawJson sprig_mustToRawJson", false, false),
        ("toUnescapedJSONPretty", true, false),
    ] {
        let style = Style { is_indented, is_html_safe };
        library.add_aliases(names, move |context: &mut Context, value: Value| json::write(context, &value, style));
    }
    for (name, is_indented) in [("sprig_toJson", false), ("sprig_toPrettyJson", true)] {
        let style = Style { is_indented, is_html_safe: true };
        library.add(name, move |context: &mut Context, value: Value| or_default(json::write(context, &value, style)));
    }
    library.add("toYAML", |context: &mut Context, value: Value| yaml::write(context, &value));
    library.add("toTOML", |context: &mut Context, value: Value| toml::write(context, &value));

    library.add("spew_sdump", |context: &mut Context, Rest(values): Rest<Value>| spew::dump(context, &values));
    library.add("spew_sprintf", |context: &mut Context, format: Text, Rest(values): Rest<Value>| {
        printf(context, &format, &values, spew::print)
    });
    // In Nomad these write to the agent's own output. Here they print nothing, because a value can be a secret.
    library.add_aliases("spew_dump spew_printf", |_: Rest<Value>| "");
}

pub fn decode(encoding: &Encoding, text: &[u8]) -> Result<Vec<u8>> {
    encoding.decode(text).map_err(|_| "the text is not Base64".into())
}

/// Sprig returns Go's error message instead of failing.
fn decode_or_error_text(encoding: &Encoding, name: &str, text: &[u8]) -> Vec<u8> {
    encoding.decode(text).unwrap_or_else(|error| {
        let first_invalid = text.iter().position(|&byte| encoding.interpret_byte(byte).is_invalid());
        format!("illegal {name} data at input byte {}", first_invalid.unwrap_or(error.position)).into()
    })
}

/// Empty text parses as an empty map, so that a key which is not set yet can be parsed.
fn parse(context: &mut Context, text: &str, parser: fn(&mut Context, &str) -> Result<Value>) -> Result<Value> {
    if text.is_empty() { Ok(Value::map::<Key>([])) } else { parser(context, text) }
}
