//! Parses an ACL policy, in HCL or JSON, into rules. Short forms such as `policy = "read"` are expanded into
//! capabilities here, so a stored policy never changes its meaning.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use orch_model::acl::{Capability, Level, NamespaceRule, PoolCapability, Rules, VariableCapability, VolumeCapability};
use orch_model::{JobKey, Name};
use serde_json::{Map, Value};
use strum::VariantNames;

/// The contents of a block, or of the whole file.
type Body = Map<String, Value>;

/// Parses a policy. This blocks the thread, as parsing a job file does.
pub fn read(text: &str) -> Result<Rules, String> {
    let file =
        orch_jobspec::file::read_without_schema("Rules", text.as_bytes(), orch_jobspec::file::Strings::Templates)
            .map_err(|diagnostics| diagnostics.to_string())?;
    let file = Some(&file.members).filter(|members| !members.is_empty()).ok_or("it has no rules")?;
    check_keys(
        file,
        "a policy",
        &["namespace", "node_pool", "host_volume", "node", "agent", "operator", "audit", "plugin", "quota"],
    )?;
    // orch has neither plugins nor quotas, so these two blocks are accepted but grant nothing.
    for unused in ["plugin", "quota"] {
        for body in bodies(file, unused)? {
            check_keys(body, unused, &["policy"])?;
        }
    }
    let mut rules = Rules {
        node_pools: patterns(file, "node_pool", expand_pool_policy)?,
        host_volumes: patterns(file, "host_volume", expand_volume_policy)?,
        node: level(file, "node")?,
        agent: level(file, "agent")?,
        operator: level(file, "operator")?,
        audit: level(file, "audit")?,
        ..Rules::default()
    };
    if rules.audit == Some(Level::Write) {
        return Err("audit: nobody can write the audit trail; use \"read\" or \"deny\"".to_owned());
    }
    for (pattern, body) in labelled(file, "namespace", Some(JobKey::DEFAULT_NAMESPACE))? {
        let with_context = |problem| format!("namespace {pattern:?}: {problem}");
        add_namespace_block(rules.namespaces.entry(pattern.clone()).or_default(), body).map_err(with_context)?;
    }
    Ok(rules)
}

fn add_namespace_block(rule: &mut NamespaceRule, body: &Body) -> Result<(), String> {
    check_keys(body, "the block", &["policy", "capabilities", "variables"])?;
    rule.capabilities.extend(capabilities(body, expand_namespace_policy)?);
    for variables in bodies(body, "variables")? {
        check_keys(variables, "variables", &["path"])?;
        for (path, mut granted) in patterns(variables, "path", |_| None::<Vec<VariableCapability>>)? {
            if path.starts_with('/') {
                return Err(format!("no variable's path starts with a slash, as {path:?} does"));
            }
            if granted.contains(&VariableCapability::Read) {
                granted.insert(VariableCapability::List);
            }
            rule.variables.entry(path).or_default().extend(granted);
        }
    }
    Ok(())
}

fn expand_namespace_policy(policy: &str) -> Option<Vec<Capability>> {
    use Capability::*;
    const SCALING: &[Capability] = &[ListScalingPolicies, ReadScalingPolicy, ReadJobScaling];
    const READ: &[Capability] = &[ListJobs, ParseJob, ReadJob, CsiListVolume, CsiReadVolume, HostVolumeRead];
    const RUN: &[Capability] = &[SubmitJob, DispatchJob, ScaleJob, ReadLogs, ReadFs, AllocExec, AllocLifecycle];
    const PROVIDE: &[Capability] = &[CsiMountVolume, CsiWriteVolume, HostVolumeCreate, SubmitRecommendation];
    match policy {
        "deny" => Some(vec![Deny]),
        "read" => Some([SCALING, READ].concat()),
        "write" => Some([SCALING, READ, RUN, PROVIDE].concat()),
        "scale" => Some([SCALING, &[ScaleJob]].concat()),
        _ => None,
    }
}

fn expand_pool_policy(policy: &str) -> Option<Vec<PoolCapability>> {
    use PoolCapability::*;
    match policy {
        "deny" => Some(vec![Deny]),
        "read" => Some(vec![Read]),
        "write" => Some(vec![Read, Write, Delete]),
        _ => None,
    }
}

fn expand_volume_policy(policy: &str) -> Option<Vec<VolumeCapability>> {
    use VolumeCapability::*;
    match policy {
        "deny" => Some(vec![Deny]),
        "read" => Some(vec![MountReadonly]),
        "write" => Some(vec![MountReadonly, MountReadwrite]),
        _ => None,
    }
}

/// Reads the `node`, `agent`, `operator` or `audit` blocks, and returns the highest level among them.
fn level(file: &Body, block: &str) -> Result<Option<Level>, String> {
    bodies(file, block)?.into_iter().try_fold(None, |greatest, body| {
        check_keys(body, block, &["policy"])?;
        let level = parse_variant(body.get("policy").unwrap_or(&Value::Null))
            .map_err(|problem| format!("{block}: {problem}"))?;
        Ok(greatest.max(Some(level)))
    })
}

/// Reads blocks that are labelled with a name pattern. `expand` turns a short-form policy into capabilities.
fn patterns<C: Ord + FromStr + VariantNames>(
    parent: &Body,
    block: &str,
    expand: fn(&str) -> Option<Vec<C>>,
) -> Result<BTreeMap<Name, BTreeSet<C>>, String> {
    let mut rules: BTreeMap<Name, BTreeSet<C>> = BTreeMap::new();
    for (pattern, body) in labelled(parent, block, None)? {
        let granted =
            check_keys(body, "the block", &["policy", "capabilities"]).and_then(|()| capabilities(body, expand));
        let granted = granted.map_err(|problem| format!("{block} {pattern:?}: {problem}"))?;
        rules.entry(pattern).or_default().extend(granted);
    }
    Ok(rules)
}

fn capabilities<C: FromStr + VariantNames>(body: &Body, expand: fn(&str) -> Option<Vec<C>>) -> Result<Vec<C>, String> {
    let mut granted = match body.get("policy") {
        Some(policy) => {
            policy.as_str().and_then(expand).ok_or_else(|| format!("{policy} is no policy for this block"))?
        }
        None => Vec::new(),
    };
    if let Some(listed) = body.get("capabilities") {
        for capability in listed.as_array().ok_or("`capabilities` must be a list")? {
            granted.push(parse_variant(capability)?);
        }
    }
    Ok(granted)
}

fn parse_variant<W: FromStr + VariantNames>(value: &Value) -> Result<W, String> {
    let known = value.as_str().and_then(|text| text.parse().ok());
    known.ok_or_else(|| format!("{value} is not one of {}", W::VARIANTS.join(", ")))
}

fn check_keys(body: &Body, place: &str, known: &[&str]) -> Result<(), String> {
    match body.keys().find(|key| !known.contains(&key.as_str())) {
        Some(unknown) => Err(format!("{place} takes {}, and not {unknown:?}", known.join(", "))),
        None => Ok(()),
    }
}

/// Returns the bodies of the blocks with this name. JSON gives a block as an object, or as a list of objects.
fn bodies<'a>(parent: &'a Body, block: &str) -> Result<Vec<&'a Body>, String> {
    let found = match parent.get(block) {
        Some(Value::Array(each)) => each.as_slice(),
        found => found.map(std::slice::from_ref).unwrap_or_default(),
    };
    found.iter().map(|body| body.as_object().ok_or_else(|| format!("{block:?} must be a block"))).collect()
}

/// Returns the label and body of each block with this name. A block without a label gets `default_label`, if there is
/// one.
fn labelled<'a>(parent: &'a Body, block: &str, default_label: Option<&str>) -> Result<Vec<(Name, &'a Body)>, String> {
    let mut found = Vec::new();
    for labels in bodies(parent, block)? {
        // JSON shows a label as one more level of object. So a block has no label if its members are settings, such as
        // `policy`, and not further blocks.
        let is_setting = |(key, value): (&String, &Value)| match key.as_str() {
            "variables" => bodies(labels, key).is_ok_and(|inner| inner.iter().any(|block| block.contains_key("path"))),
            _ => value.is_string() || value.get(0).is_some_and(Value::is_string),
        };
        if labels.iter().any(is_setting) {
            found.push((
                default_label.ok_or_else(|| format!("write this block as {block} \"NAME\" {{ ... }}"))?.into(),
                labels,
            ));
            continue;
        }
        for label in labels.keys() {
            found.extend(bodies(labels, label)?.into_iter().map(|body| (label.into(), body)));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use Capability::*;

    use super::*;
    use crate::access::{Need, Rights};

    fn rights(policies: &[&str]) -> Rights {
        Rights::of(&policies.iter().map(|text| read(text).unwrap()).collect::<Vec<_>>())
    }

    #[test]
    fn hcl_and_json_say_the_same() {
        let hcl = r#"
            namespace {
              policy       = "read"
              capabilities = ["submit-job",]
              variables {
                path "app/*" { capabilities = ["read"] }
              }
            }
            node { policy = "write" }
            plugin { policy = "list" }
            node_pool "gpu-*" { policy = "read" }
            host_volume "*" { capabilities = ["mount-readonly"] }"#;
        let json = r#"{
            "namespace": {"default": {"policy": "read", "capabilities": ["submit-job"],
                                      "variables": {"path": {"app/*": {"capabilities": ["list", "read"]}}}}},
            "node": [{"policy": "write"}],
            "node_pool": [{"gpu-*": [{"policy": "read"}]}],
            "host_volume": {"*": {"policy": "read"}}}"#;
        assert_eq!(read(hcl).unwrap(), read(json).unwrap());
        let rights = rights(&[hcl]);
        assert!(rights.in_namespace(&[SubmitJob], "default") && !rights.in_namespace(&[ReadLogs], "default"));
        assert!(rights.satisfy(Need::READ_NODE, None) && !rights.satisfy(Need::Agent(Level::Read), None));
        assert!(rights.on_variable(VariableCapability::List, "default", "app/a/b"));
        assert!(!rights.on_variable(VariableCapability::Write, "default", "app/a"));
        assert!(!rights.on_variable(VariableCapability::Read, "default", "apple"));
        assert!(
            rights.on_node_pool(PoolCapability::Read, "gpu-1") && !rights.on_node_pool(PoolCapability::Read, "cpu")
        );
        assert!(rights.may_mount("data", true) && !rights.may_mount("data", false));
    }

    #[test]
    fn the_closest_pattern_counts_alone_and_deny_wins() {
        let rights = rights(&[
            "namespace \"*\" { policy = \"write\" }\nnode { policy = \"write\" }",
            "namespace \"prod-*\" { policy = \"read\" }\nnamespace \"prod-*-db\" { policy = \"deny\" }",
            "namespace \"prod-*\" { capabilities = [\"read-logs\"] }\nnode { policy = \"deny\" }",
        ]);
        let may = |capability, namespace| rights.in_namespace(&[capability], namespace);
        assert!(may(SubmitJob, "dev") && !may(SubmitJob, "prod-web"));
        assert!(may(ReadJob, "prod-web") && may(ReadLogs, "prod-web"));
        assert!(!may(ReadJob, "prod-eu-db") && may(ReadJob, "prod-db"));
        assert!(!rights.satisfy(Need::READ_NODE, None));
    }

    #[test]
    fn what_is_not_understood_is_refused_by_name() {
        for (text, expected) in [
            ("", "no rules"),
            ("nodes { policy = \"read\" }", "not \"nodes\""),
            ("node { policy = \"all\" }", "node: \"all\" is not one of read, write, deny"),
            ("namespace \"a\" { capabilities = [\"read-jobs\"] }", "namespace \"a\": \"read-jobs\" is not one of"),
            ("namespace \"a\" { policy = \"list\" }", "\"list\" is no policy"),
            ("namespace \"a\" { polcy = \"deny\" }", "not \"polcy\""),
            ("host_volume { policy = \"read\" }", "host_volume \"NAME\""),
            ("audit { policy = \"write\" }", "nobody can write the audit trail"),
            ("namespace \"a\" {", "Rules:1"),
            ("node { policy = file(\"/etc/hostname\") }", "Rules:1"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
