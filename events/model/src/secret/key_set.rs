//! Several keys, and the file that holds them.
//!
//! A key file is the line `orch-key 1`, and then each key in hexadecimal on a line of its own. It may hold none.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Key, KeyFileError, KeyId, Secret, from_hex};

/// Keys, in the order in which they were added. A set serialises as the text of its key file, so it must never be put
/// in an event.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(into = "Secret", try_from = "Secret")]
pub struct KeySet(Vec<Arc<Key>>);

impl KeySet {
    pub fn get(&self, id: KeyId) -> Option<&Arc<Key>> {
        self.iter().find(|key| key.id() == id)
    }

    pub fn contains(&self, id: KeyId) -> bool {
        self.get(id).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Key>> {
        self.0.iter()
    }

    pub fn ids(&self) -> Vec<KeyId> {
        self.iter().map(|key| key.id()).collect()
    }

    /// The keys of both sets, with those of `self` first.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).cloned().collect()
    }

    #[must_use]
    pub fn filter(&self, wanted: impl Fn(KeyId) -> bool) -> Self {
        self.iter().filter(|key| wanted(key.id())).cloned().collect()
    }

    pub fn to_file(&self) -> Secret {
        let lines: String = self.iter().map(|key| hex::encode(key.material) + "\n").collect();
        Secret(format!("orch-key 1\n{lines}"))
    }

    pub fn from_file(text: &str) -> Result<Self, KeyFileError> {
        let mut words = text.split_whitespace();
        let key = |(word, number)| {
            from_hex(word).map(|material| Arc::new(Key::from_material(material))).ok_or(KeyFileError::Damaged(number))
        };
        match (words.next(), words.next().and_then(|format| format.parse().ok())) {
            (Some("orch-key"), Some(1)) => words.zip(1..).map(key).collect(),
            (Some("orch-key"), Some(format @ 2..)) => Err(KeyFileError::NewerFormat(format)),
            _ => Err(KeyFileError::Foreign),
        }
    }
}

impl PartialEq for KeySet {
    fn eq(&self, other: &Self) -> bool {
        self.ids() == other.ids()
    }
}

impl FromIterator<Arc<Key>> for KeySet {
    fn from_iter<I: IntoIterator<Item = Arc<Key>>>(keys: I) -> Self {
        let mut set = Self::default();
        for key in keys {
            if !set.contains(key.id()) {
                set.0.push(key);
            }
        }
        set
    }
}

impl From<Key> for KeySet {
    fn from(key: Key) -> Self {
        Self(vec![Arc::new(key)])
    }
}

impl From<KeySet> for Secret {
    fn from(keys: KeySet) -> Self {
        keys.to_file()
    }
}

impl TryFrom<Secret> for KeySet {
    type Error = KeyFileError;

    fn try_from(text: Secret) -> Result<Self, KeyFileError> {
        Self::from_file(text.expose())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_holds_any_number_of_keys_and_damage_is_never_skipped() {
        let (one, two) = ("07".repeat(32), "08".repeat(32));
        for text in ["orch-key 1\n".to_owned(), format!("orch-key 1\n{one}\n"), format!("orch-key 1\n{one}\n{two}\n")] {
            let keys = KeySet::from_file(&text).unwrap();
            assert_eq!((keys.to_file().expose(), keys.ids().len()), (&*text, text.lines().count() - 1));
            assert_eq!(keys.union(&keys), keys);
        }
        assert_eq!(KeySet::from_file(&format!("orch-key 1\n{one}\n{}\n", &two[1..])), Err(KeyFileError::Damaged(2)));
    }
}
