//! Decides which of the agent's own environment variables its `raw_exec` tasks inherit.

use orch_node_core::environment::{Variables, matches};

/// A variable whose name contains one of these is taken for a credential.
const SECRET_PARTS: [&str; 9] =
    ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY", "LICENSE", "CONNECTION_STRING"];
/// These count only as whole words between underscores, since `KEYMAP` and `BYPASS` are harmless.
const SECRET_WORDS: [&str; 10] = ["KEY", "KEYS", "PASS", "PW", "PWD", "AUTH", "CREDS", "JWT", "PAT", "DSN"];
/// Variables that every process has. They are never withheld, and never masked in messages.
const COMMON: [&str; 13] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "OLDPWD", "LANG", "LC_*", "TERM", "TMPDIR", "HOSTNAME", "_"];

/// Returns the variables of `agent` that tasks inherit: those that do not look like credentials, and those that match
/// `passed`, the patterns of `--pass-env`. `ORCH_*` configures the agent, and is never passed on.
pub fn inheritable(agent: impl IntoIterator<Item = (String, String)>, passed: &[String]) -> Variables {
    let is_passed = |name: &str| passed.iter().any(|pattern| matches(pattern, name));
    let others = agent.into_iter().filter(|(name, _)| !name.starts_with("ORCH_"));
    others.filter(|(name, value)| is_passed(name) || !looks_secret(name, value)).collect()
}

pub fn is_common(name: &str) -> bool {
    COMMON.iter().any(|pattern| matches(pattern, name))
}

fn looks_secret(name: &str, value: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    let by_name = SECRET_PARTS.iter().any(|part| upper.contains(part))
        || upper.split('_').any(|word| SECRET_WORDS.contains(&word))
        || upper.starts_with("NOMAD_VAR_");
    let has_login = |after_scheme: &str| after_scheme.split('/').next().is_some_and(|server| server.contains('@'));
    !is_common(name) && (by_name || value.split("://").skip(1).any(has_login) || value.contains("PRIVATE KEY-----"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inherited(agent: &str, passed: &[&str]) -> Vec<String> {
        let pairs = agent.split_whitespace().map(|pair| pair.split_once('=').unwrap_or((pair, "value")));
        let passed: Vec<_> = passed.iter().map(|&pattern| pattern.to_owned()).collect();
        inheritable(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())), &passed).into_keys().collect()
    }

    #[test]
    fn credentials_are_withheld_unless_the_operator_names_them() {
        let secret = "NOMAD_TOKEN CONSUL_HTTP_TOKEN CONSUL_HTTP_AUTH VAULT_TOKEN NOMAD_LICENSE AWS_ACCESS_KEY_ID \
            AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN GOOGLE_APPLICATION_CREDENTIALS PGPASSWORD MYSQL_PWD npm_token \
            SSH_AUTH_SOCK NOMAD_VAR_db DATABASE_URL=postgres://me:pw@db/app ORCH_NATS";
        assert_eq!(inherited(secret, &[]), [""; 0]);
        let named = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PGPASSWORD"];
        assert_eq!(inherited(secret, &["AWS_*", "PGPASSWORD", "ORCH_*"]), named);
        assert_eq!(inherited("PWD PATH KEYMAP AWS_REGION HTTP_PROXY=http://proxy:3128/a@b", &[]).len(), 5);
    }
}
