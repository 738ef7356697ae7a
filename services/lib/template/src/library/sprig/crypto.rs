//! Sprig's functions on passwords.

use aes::Aes256;
use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockDecryptMut, BlockEncryptMut, KeyIvInit};
use data_encoding::BASE64;
use ring::hmac;

use super::Library;
use crate::context::Context;
use crate::error::Result;
use crate::library::encodings::{STANDARD, decode};
use crate::value::Text;

/// What one slow hash is charged against the work limit. Hashing cannot be interrupted, so this exceeds the whole limit
/// of `Effort::Light`, and only a rendering with `Effort::Full` ever hashes.
const SLOW_HASH_WORK: usize = 3 << 20;
const BCRYPT_COST: u32 = 10;
/// The work of encrypting or decrypting one byte.
const CIPHER_WORK: usize = 16;

pub fn register(library: &mut Library) {
    library.add("sprig_bcrypt", bcrypt);
    library.add("sprig_htpasswd", |context: &mut Context, user: String, password: Text| {
        if user.contains(':') {
            return Err("a user's name cannot hold a colon".into());
        }
        bcrypt(context, password).map(|hash| format!("{user}:{hash}"))
    });
    library.add("sprig_encryptAES", encrypt);
    library.add("sprig_decryptAES", decrypt);
    library.add("sprig_derivePassword", derive_password);
}

/// A salt or an IV for these secrets.
fn nonce(context: &mut Context, secrets: &[&[u8]]) -> Result<[u8; 16]> {
    let random = context.random(&secrets.concat())?;
    Ok(std::array::from_fn(|index| random[index]))
}

fn bcrypt(context: &mut Context, password: Text) -> Result<String> {
    const TOO_LONG: &str = "a password may take 72 bytes";
    if password.len() > 72 {
        return Err(TOO_LONG.into());
    }
    let salt = nonce(context, &[&password])?;
    context.charge_work(1, SLOW_HASH_WORK)?;
    Ok(bcrypt::hash_with_salt(password, BCRYPT_COST, salt)
        .map_err(|_| TOO_LONG)?
        .format_for_version(bcrypt::Version::TwoA))
}

/// As in Sprig, the password itself is the key, truncated or padded with zeros.
fn key(password: &[u8]) -> [u8; 32] {
    std::array::from_fn(|index| password.get(index).copied().unwrap_or(0))
}

fn encrypt(context: &mut Context, password: Text, text: Text) -> Result<String> {
    if text.is_empty() {
        return Ok(String::new());
    }
    context.charge_work(text.len(), CIPHER_WORK)?;
    let (key, iv) = (key(&password), nonce(context, &[&key(&password), &text])?);
    let ciphertext = cbc::Encryptor::<Aes256>::new(&key.into(), &iv.into()).encrypt_padded_vec_mut::<Pkcs7>(&text);
    Ok(BASE64.encode(&[&iv[..], &ciphertext].concat()))
}

fn decrypt(context: &mut Context, password: Text, text: Text) -> Result<Vec<u8>> {
    const WRONG_PASSWORD: &str = "the text was not encrypted with this password";
    if text.is_empty() {
        return Ok(Vec::new());
    }
    context.charge_work(text.len(), CIPHER_WORK)?;
    let bytes = decode(&STANDARD, &text)?;
    let (iv, ciphertext) = bytes.split_first_chunk::<16>().ok_or(WRONG_PASSWORD)?;
    let cipher = cbc::Decryptor::<Aes256>::new(&key(&password).into(), iv.into());
    Ok(cipher.decrypt_padded_vec_mut::<Pkcs7>(ciphertext).map_err(|_| WRONG_PASSWORD)?)
}

/// The templates for each kind of password in the Master Password algorithm. Each letter stands for a class of
/// characters.
const TEMPLATES: [(&str, &str); 6] = [
    ("maximum", "anoxxxxxxxxxxxxxxxxx axxxxxxxxxxxxxxxxxno"),
    (
        "long",
        "CvcvnoCvcvCvcv CvcvCvcvnoCvcv CvcvCvcvCvcvno CvccnoCvcvCvcv CvccCvcvnoCvcv CvccCvcvCvcvno CvcvnoCvccCvcv \
         CvcvCvccnoCvcv CvcvCvccCvcvno CvcvnoCvcvCvcc CvcvCvcvnoCvcc CvcvCvcvCvccno CvccnoCvccCvcv CvccCvccnoCvcv \
         CvccCvccCvcvno CvcvnoCvccCvcc CvcvCvccnoCvcc CvcvCvccCvccno CvccnoCvcvCvcc CvccCvcvnoCvcc CvccCvcvCvccno",
    ),
    ("medium", "CvcnoCvc CvcCvcno"),
    ("short", "Cvcn"),
    ("basic", "aaanaaan aannaaan aaannaaa"),
    ("pin", "nnnn"),
];

fn characters(class: u8) -> &'static [u8] {
    const ALL: &[u8] = b"AEIOUaeiouBCDFGHJKLMNPQRSTVWXYZbcdfghjklmnpqrstvwxyz0123456789!@#$%^&*()";
    match class {
        b'v' => &ALL[5..10],
        b'C' => &ALL[10..31],
        b'c' => &ALL[31..52],
        b'a' => &ALL[..52],
        b'n' => &ALL[52..62],
        b'o' => b"@&%?,=[]_:-+*$#!'^~;()/.",
        _ => ALL,
    }
}

fn derive_password(
    context: &mut Context,
    counter: usize,
    kind: String,
    secret: Text,
    user: Text,
    site: Text,
) -> Result<Vec<u8>> {
    let templates = TEMPLATES.iter().find(|(name, _)| *name == kind);
    let templates: Vec<_> =
        templates.ok_or("the kinds are maximum, long, medium, short, basic and pin")?.1.split(' ').collect();
    let scoped = |name: &[u8]| [b"com.lyndir.masterpassword", &(name.len() as u32).to_be_bytes()[..], name].concat();
    context.charge_work(4, SLOW_HASH_WORK)?;
    let mut key = [0; 64];
    let derived = scrypt::Params::new(15, 8, 2, key.len())
        .map(|params| scrypt::scrypt(&secret, &scoped(&user), &params, &mut key));
    derived.ok().and_then(std::result::Result::ok).ok_or("no key could be derived")?;
    let message = [scoped(&site), (counter as u32).to_be_bytes().into()].concat();
    let seed = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), &message);
    let template = templates[usize::from(seed.as_ref()[0]) % templates.len()];
    let pick = |(class, &byte)| characters(class)[usize::from(byte) % characters(class).len()];
    Ok(template.bytes().zip(&seed.as_ref()[1..]).map(pick).collect())
}
