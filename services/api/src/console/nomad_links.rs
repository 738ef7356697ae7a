//! Redirects the web UI links that the `nomad` command prints to the console's closest page.

/// The tabs of a job in Nomad's web UI. The console shows them all on one page.
const JOB_TABS: &[&str] = &[
    "/allocations",
    "/clients",
    "/definition",
    "/deployments",
    "/dispatch",
    "/evaluations",
    "/services",
    "/variables",
    "/versions",
];

/// Takes the path after `/ui/` and the query, both still percent-encoded. Returns `None` if the URL is already the
/// console's.
pub fn redirect(page: &str, query: &str) -> Option<String> {
    let (section, rest) = page.split_once('/').unwrap_or((page, ""));
    let id = rest.split('/').next().unwrap_or_default();
    let eval = query.split('&').find_map(|pair| pair.strip_prefix("currentEval="));
    Some(match (section, id, eval) {
        ("jobs", ..) => return job(rest, query),
        ("allocations", "", _) => "/ui/jobs".into(),
        ("allocations", ..) => format!("/ui/allocs/{id}"),
        ("clients", "", _) | ("topology", ..) => "/ui/nodes".into(),
        ("clients", ..) => format!("/ui/nodes/{id}"),
        ("servers", ..) => "/ui/health".into(),
        ("evaluations", _, None) => "/ui/events?type=EvalCreated".into(),
        ("evaluations", _, Some(eval)) => format!("/ui/events?type=EvalCreated&why={eval}&kind=eval"),
        ("variables", ..) => "/ui/events?type=VariableSet,VariableDeleted".into(),
        _ => return None,
    })
}

/// Nomad's links have the form `ID@NAMESPACE/TAB`. The console escapes every `@` and `/` in an id, so an unescaped one
/// marks a link from Nomad.
fn job(rest: &str, query: &str) -> Option<String> {
    let without_tab = JOB_TABS.iter().find_map(|tab| rest.strip_suffix(tab));
    let named = without_tab.unwrap_or(rest).trim_end_matches('/');
    let has_namespace = query.contains("namespace=");
    let is_namespace = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let escaped = |id: &str| id.replace('/', "%2F").replace('@', "%40").replace('&', "%26").replace('+', "%2B");
    let target = match named.rsplit_once('@').filter(|(_, name)| !has_namespace && is_namespace(name)) {
        Some((id, "default")) => format!("/ui/jobs/{}", escaped(id)),
        Some((id, namespace)) => format!("/ui/jobs/{}?namespace={namespace}", escaped(id)),
        // A link to a tab with no namespace, such as Nomad's link to a deployment, could mean a job in any namespace.
        // So it goes to the job list, which covers all of them.
        None if without_tab.is_some() && !has_namespace => format!("/ui/jobs?find={}", escaped(named)),
        None if query.is_empty() => format!("/ui/jobs/{}", escaped(named)),
        None => format!("/ui/jobs/{}?{query}", escaped(named)),
    };
    rest.contains(['@', '/']).then_some(target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jobs_link_keeps_its_id_and_its_namespace() {
        for (page, query, target) in [
            ("jobs/web@default", "", Some("/ui/jobs/web")),
            ("jobs/a@b@prod/versions", "", Some("/ui/jobs/a%40b?namespace=prod")),
            ("jobs/a@b", "namespace=prod", Some("/ui/jobs/a%40b?namespace=prod")),
            ("jobs/render/dispatch-1-ab@prod", "", Some("/ui/jobs/render%2Fdispatch-1-ab?namespace=prod")),
            ("jobs/a&b/deployments", "", Some("/ui/jobs?find=a%26b")),
            ("jobs/a%40b%2Fversions", "at=7", None),
            ("jobs", "", None),
        ] {
            assert_eq!(redirect(page, query).as_deref(), target, "{page}");
        }
    }
}
