//! Hashes, UUIDs and RSA decryption.

use dashu_int::UBig;
use dashu_int::fast_div::ConstDivisor;
use dashu_int::ops::BitTest;
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use uuid::{Builder, Uuid};

use super::encoding::{from_base64, utf8};
use super::{Args, CallResult, Function, function};

pub(super) const FUNCTIONS: &[Function] = &[
    function("bcrypt", 1..=2, bcrypt),
    function("md5", 1..=1, hash::<Md5>),
    function("rsadecrypt", 2..=2, rsadecrypt),
    function("sha1", 1..=1, hash::<Sha1>),
    function("sha256", 1..=1, hash::<Sha256>),
    function("sha512", 1..=1, hash::<Sha512>),
    function("uuidv4", 0..=0, |_| Ok(Builder::from_random_bytes(rand::random()).into_uuid().to_string().into())),
    function("uuidv5", 2..=2, uuidv5),
];

fn hash<D: Digest>(args: &Args) -> CallResult {
    Ok(hex::encode(D::digest(args.text(0)?)).into())
}

fn uuidv5(args: &Args) -> CallResult {
    let namespace = match args.text(0)?.as_str() {
        "dns" => Uuid::NAMESPACE_DNS,
        "url" => Uuid::NAMESPACE_URL,
        "oid" => Uuid::NAMESPACE_OID,
        "x500" => Uuid::NAMESPACE_X500,
        other => other.parse().map_err(|_| "the namespace must be dns, url, oid, x500 or a UUID")?,
    };
    let digest = Sha1::new().chain_update(namespace).chain_update(args.text(1)?).finalize();
    Ok(Builder::from_sha1_bytes(std::array::from_fn(|index| digest[index])).into_uuid().to_string().into())
}

fn bcrypt(args: &Args) -> CallResult {
    const DEFAULT_COST: usize = 10;
    const MAX_COST: usize = 14;
    /// What one of bcrypt's 2^cost rounds is charged to the budget.
    const ROUND_WORK: usize = 4096;
    let requested = if args.values.len() == 2 { args.unsigned(1)? } else { DEFAULT_COST };
    // A cost below the minimum of 4 means the default, as in Go.
    let cost = if requested < 4 { DEFAULT_COST } else { requested };
    if cost > MAX_COST {
        return Err(format!("the cost can be at most {MAX_COST}"));
    }
    args.charge_budget(1 << cost, ROUND_WORK)?;
    let hash = bcrypt::non_truncating_hash_with_salt(args.text(0)?, cost as u32, rand::random());
    Ok(hash.map_err(|error| error.to_string())?.format_for_version(bcrypt::Version::TwoA).into())
}

/// Decrypts with PKCS #1 v1.5 padding. It need not run in constant time, because whoever can time it also supplied the
/// key.
fn rsadecrypt(args: &Args) -> CallResult {
    const MAX_KEY_BITS: usize = 8192;
    let message = from_base64(&args.text(0)?)?;
    let pem = args.text(1)?;
    let der = from_base64(&pem.lines().map(str::trim).filter(|line| !line.starts_with("-----")).collect::<String>());
    let (modulus, exponent) = der
        .ok()
        .and_then(|der| private_key(&der))
        .filter(|(modulus, exponent)| (512..=MAX_KEY_BITS).contains(&modulus.bit_len()) && exponent < modulus)
        .ok_or("the key must be an RSA private key of 512 to 8192 bits, in PEM form and without a passphrase")?;
    let size = modulus.bit_len().div_ceil(8);
    args.charge_budget(size * size, size / 16)?;
    let ring = ConstDivisor::new(modulus);
    let padded = (message.len() == size)
        .then(|| ring.reduce(UBig::from_be_bytes(&message)).pow(&exponent).residue().to_be_bytes());
    // The padding is the bytes 0 and 2, then non-zero bytes, then a 0. The leading 0 is missing here, because
    // `to_be_bytes` drops leading zeros.
    let padded = padded.filter(|padded| padded.len() == size - 1 && padded[0] == 2).unwrap_or_default();
    let end = padded.iter().position(|byte| *byte == 0).ok_or("the message was not encrypted for this key")?;
    utf8(padded[end + 1..].to_vec())
}

/// The modulus and private exponent of a PKCS #1 key, which may be wrapped in PKCS #8.
fn private_key(der: &[u8]) -> Option<(UBig, UBig)> {
    let fields = |der| der_items(der_items(der)?.first()?);
    let outer = fields(der)?;
    let key = if let [_version, _algorithm, wrapped] = outer[..] { fields(wrapped)? } else { outer };
    let [_version, modulus, _public_exponent, exponent, ..] = key[..] else { return None };
    Some((UBig::from_be_bytes(modulus), UBig::from_be_bytes(exponent)))
}

/// The contents of the consecutive DER items in `der`.
fn der_items(mut der: &[u8]) -> Option<Vec<&[u8]>> {
    let mut items = Vec::new();
    while !der.is_empty() {
        let (length, rest) = match der {
            [_tag, length @ ..=0x7f, rest @ ..] | [_tag, 0x81, length, rest @ ..] => (usize::from(*length), rest),
            [_tag, 0x82, high, low, rest @ ..] => (usize::from(u16::from_be_bytes([*high, *low])), rest),
            _ => return None,
        };
        let (item, rest) = rest.split_at_checked(length)?;
        items.push(item);
        der = rest;
    }
    Some(items)
}
