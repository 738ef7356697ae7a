//! Why one step of a template failed.

/// No variant holds a value from the template, because that can be a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The value has the wrong type, so any value of that type would fail.
    #[error("{0}")]
    Type(String),
    /// The value is wrong, but another of the same type might succeed.
    #[error("{0}")]
    Value(String),
    /// The rendering has exceeded one of its limits. No function may swallow this error.
    #[error("{0}")]
    Limit(String),
    /// The submit-time check has reached something that only a node knows.
    #[error("this is not known before the task runs")]
    UnknownAtSubmit,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Prefixes the message with `place`.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Type(message) => Self::Type(format!("{place}: {message}")),
            Self::Value(message) => Self::Value(format!("{place}: {message}")),
            Self::Limit(message) => Self::Limit(format!("{place}: {message}")),
            Self::UnknownAtSubmit => Self::UnknownAtSubmit,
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

/// Replaces a type or value error with the zero value. This is for the functions that ignore such errors in Go.
/// Exceeding a limit stays an error.
pub fn or_default<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Err(Error::Type(_) | Error::Value(_)) => Ok(T::default()),
        other => other,
    }
}
