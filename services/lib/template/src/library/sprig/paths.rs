//! Sprig's functions on paths and URLs. They follow Go's rules, which normalise less of a URL than a browser does.

use std::rc::Rc;

use percent_encoding::{AsciiSet, percent_decode_str, percent_encode};

use super::Library;
use crate::context::{Context, MAP_COST, STEP_COST};
use crate::error::Result;
use crate::library::builtins::RESERVED;
use crate::library::signature::Argument;
use crate::value::{Map, Text, Value};

/// The bytes that are percent-encoded in each part of a URL.
const ESCAPED_IN_USER: &AsciiSet =
    &RESERVED.remove(b'$').remove(b'&').remove(b'+').remove(b',').remove(b';').remove(b'=');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_USER.remove(b'/').remove(b':').remove(b'@');
const ESCAPED_IN_FRAGMENT: &AsciiSet =
    &ESCAPED_IN_PATH.remove(b'?').remove(b'!').remove(b'(').remove(b')').remove(b'*');
const ESCAPED_IN_HOST: &AsciiSet = &ESCAPED_IN_USER.remove(b':').remove(b'[').remove(b']');
const INVALID: &str = "the text is not a URL";

pub fn register(library: &mut Library) {
    library.add_aliases("sprig_isAbs sprig_osIsAbs", |path: Text| path.starts_with(b"/"));
    library.add_aliases("sprig_clean sprig_osClean", |context: &mut Context, path: String| clean(context, &path));
    library.add_aliases("sprig_dir sprig_osDir", |context: &mut Context, path: String| {
        clean(context, path.trim_end_matches(|ch| ch != '/'))
    });
    library.add_aliases("sprig_base sprig_osBase", |path: String| {
        let fallback = if path.is_empty() { "." } else { "/" };
        path.rsplit('/').find(|name| !name.is_empty()).unwrap_or(fallback).to_owned()
    });
    library.add_aliases("sprig_ext sprig_osExt", |path: String| {
        path.rfind(['.', '/'])
            .map(|index| &path[index..])
            .filter(|end| end.starts_with('.'))
            .unwrap_or_default()
            .to_owned()
    });
    library.add("sprig_urlParse", parse_url);
    library.add("sprig_urlJoin", join_url);
}

fn clean(context: &mut Context, path: &str) -> Result<String> {
    context.charge_work(path.matches('/').count(), STEP_COST / 2)?;
    let root = if path.starts_with('/') { "/" } else { "" };
    let mut names = Vec::new();
    for name in path.split('/') {
        match (name, names.last()) {
            ("..", Some(&last)) if last != ".." => drop(names.pop()),
            ("..", None) if !root.is_empty() => {}
            ("" | ".", _) => {}
            _ => names.push(name),
        }
    }
    Ok(Some(root.to_owned() + &names.join("/")).filter(|path| !path.is_empty()).unwrap_or_else(|| ".".into()))
}

fn unescape(text: &str) -> Result<Vec<u8>> {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if text.split('%').skip(1).all(is_escape) { Ok(percent_decode_str(text).collect()) } else { Err(INVALID.into()) }
}

/// Rewrites `USER[:PASSWORD]` with only the escapes that it needs.
fn normalize_user(user: &str) -> Result<String> {
    let parts = user.splitn(2, ':').map(|part| Ok(percent_encode(&unescape(part)?, ESCAPED_IN_USER).to_string()));
    Ok(parts.collect::<Result<Vec<_>>>()?.join(":"))
}

fn parse_url(context: &mut Context, url: String) -> Result<Value> {
    context.charge_work(1, 2 * MAP_COST + 3 * url.len())?;
    let (rest, fragment) = url.split_once('#').unwrap_or((&url, ""));
    let is_scheme = |text: &str| {
        text.starts_with(char::is_alphabetic) && text.chars().all(|ch| ch.is_ascii_alphanumeric() || "+-.".contains(ch))
    };
    let (scheme, rest) = rest.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", rest));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (opaque, authority, path) = match rest.strip_prefix("//") {
        Some(rest) if !scheme.is_empty() || !rest.starts_with('/') => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            ("", authority, path)
        }
        _ if !scheme.is_empty() && !rest.starts_with('/') => (rest, "", ""),
        _ => ("", "", rest),
    };
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (name, port) = host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""));
    let is_ambiguous = path.split('/').next().is_some_and(|first| first.contains(':'));
    if is_ambiguous
        || host.contains(' ')
        || !port.bytes().all(|byte| byte.is_ascii_digit())
        || url.contains(char::is_control)
    {
        return Err(INVALID.into());
    }
    Ok(Value::map([
        ("scheme", scheme.to_ascii_lowercase().into()),
        ("userinfo", normalize_user(user)?.into()),
        ("host", unescape(host)?.into()),
        ("hostname", unescape(name.trim_start_matches('[').trim_end_matches(']'))?.into()),
        ("path", unescape(path)?.into()),
        ("opaque", opaque.into()),
        ("query", query.into()),
        ("fragment", unescape(fragment)?.into()),
    ]))
}

fn join_url(context: &mut Context, parts: Rc<Map>) -> Result<String> {
    let mut part = |name: &str| -> Result<Text> {
        let text = parts
            .get(name)
            .map_or(Ok(Text::default()), |value| Text::read(&value, context))
            .map_err(|error| error.within(name))?;
        context.charge_work(3, text.len()).map(|()| text)
    };
    let wrap_unless_empty = |before: &str, text: &str, after: &str| {
        if text.is_empty() { String::new() } else { [before, text, after].concat() }
    };
    let scheme = wrap_unless_empty("", &part("scheme")?.lossy(), ":");
    let user = normalize_user(&part("userinfo")?.lossy())?;
    let authority = wrap_unless_empty("", &user, "@") + &percent_encode(&part("host")?, ESCAPED_IN_HOST).to_string();
    let path = percent_encode(&part("path")?, ESCAPED_IN_PATH).to_string();
    let middle = match part("opaque")?.lossy() {
        opaque if !opaque.is_empty() => opaque.into(),
        _ if authority.is_empty() && scheme.is_empty() => path,
        _ if authority.is_empty() => wrap_unless_empty("//", &path, ""),
        _ => format!("//{authority}{}", wrap_unless_empty(if path.starts_with('/') { "" } else { "/" }, &path, "")),
    };
    let fragment = percent_encode(&part("fragment")?, ESCAPED_IN_FRAGMENT).to_string();
    Ok([scheme, middle, wrap_unless_empty("?", &part("query")?.lossy(), ""), wrap_unless_empty("#", &fragment, "")]
        .concat())
}
