//! Why a step of a template gave no value.

/// No variant holds a value of the template, since that can be a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// No value of this type would have done.
    #[error("{0}")]
    Type(String),
    /// Another value of the same type might have done.
    #[error("{0}")]
    Value(String),
    /// The rendering has run into one of its limits. No function may swallow this.
    #[error("{0}")]
    Limit(String),
    /// The check at submit has reached something that only a node knows.
    #[error("this is not known before the task runs")]
    Unknowable,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Puts `place` before the message.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Type(message) => Self::Type(format!("{place}: {message}")),
            Self::Value(message) => Self::Value(format!("{place}: {message}")),
            Self::Limit(message) => Self::Limit(format!("{place}: {message}")),
            Self::Unknowable => Self::Unknowable,
        }
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        Self::Value(message.into())
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::Value(message)
    }
}

/// For the functions that answer bad input with a zero value.
pub fn or_default<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Err(Error::Type(_) | Error::Value(_)) => Ok(T::default()),
        other => other,
    }
}
