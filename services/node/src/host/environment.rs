//! A task's variables, and the `${...}` in its settings. All of it is pure.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;

use orch_events::NodeId;
use orch_events::job::Task;
use orch_events::node::NodeInfo;

use super::folders::TaskFolders;
use super::network::INTERFACE;
use crate::core::Start;

pub type Variables = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InterpolationError {
    #[error("${{{0}}} is neither a variable of the task nor a property of its node; write $${{ for a literal ${{")]
    Unknown(String),
    #[error("a ${{ is never closed; write $${{ for a literal ${{")]
    Unclosed,
    #[error("what was dispatched would put .. into the path {0:?}")]
    Climbs(String),
}

/// Everything that one task's settings can name.
#[derive(Debug)]
pub struct Environment<'a> {
    node: NodeId,
    info: &'a NodeInfo,
    region: &'a str,
    /// Whether a dispatcher has sent text with `.` or `..` as a part of a path.
    was_sent_dots: bool,
    pub variables: Variables,
}

impl<'a> Environment<'a> {
    /// Later layers win: the agent's variables, `NOMAD_*`, meta from job to task, and the task's `env`.
    pub fn new(start: &'a Start, info: &'a NodeInfo, folders: &TaskFolders, inherited: Variables) -> Self {
        Self::layered(start, info, folders, inherited, true)
    }

    /// For a service. One of a group sees nothing of any task's own.
    pub fn for_service(start: &'a Start, of_task: bool) -> Self {
        Self::layered(start, start.node(), &TaskFolders::as_mounted(), Variables::new(), of_task)
    }

    fn layered(
        start: &'a Start,
        info: &'a NodeInfo,
        folders: &TaskFolders,
        inherited: Variables,
        of_task: bool,
    ) -> Self {
        let (job, task) = (&start.job().spec, of_task.then(|| start.task()));
        let sent = job.meta.iter().filter(|(key, _)| job.is_dispatched_meta(key)).map(|(_, value)| value.as_str());
        let mut sent = sent.chain(job.dispatch().map(|_| start.placement().job.id()));
        let was_sent_dots = sent.any(|text| text.split('/').any(|part| part == "." || part == ".."));
        let (node, region) = (start.placement().node, &job.region);
        let mut this = Self { node, info, region, was_sent_dots, variables: inherited };
        this.variables.extend(standard(start, info, folders).into_iter().chain(ports(start, task)));
        if !of_task {
            this.variables.remove("NOMAD_TASK_NAME");
        }

        let of_job = job.meta.iter().map(|(key, value)| (key, (value, job.is_dispatched_meta(key))));
        let nearer = start.group().meta.iter().chain(task.iter().flat_map(|it| &it.meta));
        let meta: BTreeMap<_, _> = of_job.chain(nearer.map(|(key, value)| (key, (value, false)))).collect();
        let fill = |(value, is_sent): (&String, bool)| if is_sent { value.clone() } else { this.fill_known(value) };
        let meta: Vec<_> = meta.into_iter().map(|(key, value)| (clean(key), fill(value))).collect();
        let upper = meta.iter().map(|(key, value)| (key.to_uppercase(), value.clone())).collect::<Vec<_>>();
        this.variables.extend(upper.into_iter().chain(meta).map(|(key, value)| (format!("NOMAD_META_{key}"), value)));

        let env: Vec<_> = task
            .iter()
            .flat_map(|it| &it.env)
            .map(|(name, value)| (this.fill_known(name), this.fill_known(value)))
            .collect();
        this.variables.extend(env);
        this
    }

    /// For a driver's settings, where a name that is not known is an error.
    pub fn fill(&self, text: &str) -> Result<String, InterpolationError> {
        let (filled, error) = self.substitute(text);
        error.map_or(Ok(filled), Err)
    }

    /// As [`fill`](Self::fill), for a path. A dispatcher's text can name a file in it, and cannot lead it upwards.
    pub fn fill_path(&self, text: &str) -> Result<String, InterpolationError> {
        let climbs = |path: &str| path.split(['/', ':']).filter(|&part| part == "..").count();
        let filled = self.fill(text)?;
        if self.was_sent_dots && climbs(&filled) > climbs(text) {
            return Err(InterpolationError::Climbs(text.to_owned()));
        }
        Ok(filled)
    }

    /// For `env`, `meta` and services, where it stays as it is written: their values often hold other programs' templates.
    pub fn fill_known(&self, text: &str) -> String {
        self.substitute(text).0
    }

    /// For templates: the variables, and each property of the node under its name.
    pub fn with_properties(&self) -> Variables {
        let own =
            ["unique.id", "unique.name", "datacenter", "region", "pool", "class"].map(|key| format!("node.{key}"));
        let attributes = self.info.attributes.keys().map(|key| format!("attr.{key}"));
        let names = attributes.chain(self.info.meta.keys().map(|key| format!("meta.{key}"))).chain(own);
        let properties = names.filter_map(|name| self.value(&name).map(|value| (name, value.into_owned())));
        self.variables.clone().into_iter().chain(properties).collect()
    }

    /// What is filled in is not looked at again.
    fn substitute(&self, mut text: &str) -> (String, Option<InterpolationError>) {
        let (mut filled, mut error) = (String::with_capacity(text.len()), None);
        while let Some((before, after)) = text.split_once("${") {
            let escaped = before.strip_suffix('$');
            filled.push_str(escaped.unwrap_or(before));
            let reference = after.split_once('}').filter(|_| escaped.is_none());
            if let Some((value, rest)) = reference.and_then(|(name, rest)| Some((self.value(name.trim())?, rest))) {
                filled.push_str(&value);
                text = rest;
                continue;
            }
            if escaped.is_none() && error.is_none() {
                let unknown = reference.map(|(name, _)| InterpolationError::Unknown(name.to_owned()));
                error = unknown.or(Some(InterpolationError::Unclosed));
            }
            filled.push_str("${");
            text = after;
        }
        (filled + text, error)
    }

    fn value(&self, name: &str) -> Option<Cow<'_, str>> {
        let variable = |name: &str| self.variables.get(name).map(|value| Cow::from(value.as_str()));
        if let Some((table, key)) = name.strip_suffix("\"]").and_then(|indexed| indexed.split_once("[\"")) {
            return if table == "env" {
                variable(key)
            } else {
                self.info.property(self.node, &format!("{table}.{key}"))
            };
        }
        if name == "node.region" {
            return Some(self.region.into());
        }
        let cleaned = || name.starts_with("NOMAD_").then(|| variable(&clean(name))).flatten();
        self.info.property(self.node, name).or_else(|| variable(name)).or_else(cleaned)
    }
}

fn standard(start: &Start, info: &NodeInfo, folders: &TaskFolders) -> Variables {
    let (placement, job, task) = (start.placement(), &start.job().spec, start.task());
    let path = |path: &Path| path.to_string_lossy().into_owned();
    let variables = [
        ("ALLOC_ID", placement.alloc.to_string()),
        ("SHORT_ALLOC_ID", placement.alloc.short()),
        ("ALLOC_NAME", placement.name()),
        ("ALLOC_INDEX", placement.ordinal.to_string()),
        ("JOB_ID", placement.job.id().to_owned()),
        ("JOB_NAME", job.name.to_string()),
        ("GROUP_NAME", placement.group.to_string()),
        ("TASK_NAME", task.name.to_string()),
        ("NAMESPACE", placement.job.namespace().to_owned()),
        ("REGION", job.region.to_string()),
        ("DC", info.datacenter.to_string()),
        ("ALLOC_DIR", path(&folders.shared)),
        ("TASK_DIR", path(&folders.local)),
        ("SECRETS_DIR", path(&folders.secrets)),
        ("CPU_LIMIT", task.cpu_mhz.to_string()),
        ("CPU_CORES", start.cores().iter().map(u16::to_string).collect::<Vec<_>>().join(",")),
        ("MEMORY_LIMIT", task.memory_mb.to_string()),
        ("PARENT_CGROUP", format!("orch-{}", placement.node)),
    ];
    let most_memory = task.memory_max_mb.map(|most| ("MEMORY_MAX_LIMIT", most.to_string()));
    let parent = job.parent().map(|parent| ("JOB_PARENT_ID", parent.to_string()));
    variables
        .into_iter()
        .chain(most_memory)
        .chain(parent)
        .map(|(name, value)| (format!("NOMAD_{name}"), value))
        .collect()
}

/// A task knows its own ports and its group's by their labels, and another task's by that task's name and the label.
fn ports(start: &Start, task: Option<&Task>) -> Variables {
    let mut variables = Variables::new();
    // The group's come first, so that a task's own port wins over one of the same label.
    for grant in &start.placement().ports {
        let (inner, host) = (grant.inner(), SocketAddr::new(start.host_address(grant), grant.port));
        let mut values = vec![
            ("PORT", inner.to_string()),
            ("ALLOC_PORT", inner.to_string()),
            ("HOST_PORT", host.port().to_string()),
            ("IP", host.ip().to_string()),
            ("HOST_IP", host.ip().to_string()),
            ("ADDR", host.to_string()),
            ("HOST_ADDR", host.to_string()),
        ];
        if let Some(address) = start.alloc_address() {
            let own = [address.to_string(), format!("{address}:{inner}"), INTERFACE.into()];
            values.extend(["ALLOC_IP", "ALLOC_ADDR", "ALLOC_INTERFACE"].into_iter().zip(own));
        }
        let other = grant.task.as_ref().filter(|owner| task.is_none_or(|task| task.name != **owner));
        let label = clean(&other.map_or_else(|| grant.label.to_string(), |owner| format!("{owner}_{}", grant.label)));
        variables.extend(values.into_iter().map(|(name, value)| (format!("NOMAD_{name}_{label}"), value)));
    }
    variables
}

/// A user's key as part of a variable's name.
pub fn clean(key: &str) -> String {
    key.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

/// Whether `name` fits `pattern`, in which `*` stands for any text.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.rsplit_once('*') else { return pattern == name };
    let mut pieces = head.split('*');
    let rest = name.strip_prefix(pieces.next().unwrap_or_default());
    let rest = pieces.fold(rest, |rest, piece| Some(rest?.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(tail))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::tests::{self, Bench};

    fn with_environment(check: impl FnOnce(Environment)) {
        let mut task = tests::task("web");
        task.meta.insert("my-key".into(), "task in ${node.datacenter}".into());
        task.env.insert("PATH".into(), "${NOMAD_TASK_DIR}:${PATH}:${OTHER}".into());
        task.env.insert("QUOTED".into(), "$${NOMAD_DC}".into());
        let mut job = tests::service(vec![task]);
        job.spec.meta.insert("my-key".into(), "job".into());
        let start = Bench::first_start(job, &[8080]);
        let folders = TaskFolders::new("/a".into(), "web").unwrap();
        let agent = [("PATH", "/bin"), ("NOMAD_DC", "outer")];
        let inherited = agent.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        check(Environment::new(&start, &tests::info(), &folders, inherited));
    }

    #[test]
    fn variables_come_in_layers() {
        with_environment(|Environment { variables, .. }| {
            for (name, value) in [
                ("NOMAD_DC", "dc1"),
                ("NOMAD_ALLOC_NAME", "job.group[0]"),
                ("NOMAD_ALLOC_DIR", "/a/alloc"),
                ("NOMAD_ADDR_port_8080", "127.0.0.1:8080"),
                ("NOMAD_META_my_key", "task in dc1"),
                ("NOMAD_META_MY_KEY", "task in dc1"),
                ("PATH", "/a/web/local:/bin:${OTHER}"),
            ] {
                assert_eq!(variables[name], value);
            }
        });
    }

    #[test]
    fn settings_are_filled_in_once_and_unknown_names_fail() {
        with_environment(|environment| {
            for (text, filled) in [
                ("${NOMAD_PORT_port-8080}/${ node.region }", "8080/global"),
                ("${attr.kernel.name} ${attr[\"kernel.name\"]} ${env[\"NOMAD_DC\"]}", "linux linux dc1"),
                ("$HOME $$ $${HOME} $${X:-${NOMAD_DC}}", "$HOME $$ ${HOME} ${X:-dc1}"),
                ("${QUOTED}", "${NOMAD_DC}"),
            ] {
                assert_eq!(environment.fill(text).as_deref(), Ok(filled));
            }
            assert_eq!(environment.fill("a ${meta.rack}"), Err(InterpolationError::Unknown("meta.rack".into())));
            assert_eq!(environment.fill("${NOMAD_DC"), Err(InterpolationError::Unclosed));
        });
    }

    #[test]
    fn patterns_match_whole_names() {
        assert!(matches("AWS_*", "AWS_KEY") && matches("*_KEY*", "A_KEY") && matches("*", "") && matches("A", "A"));
        assert!(!matches("AWS_*", "X_AWS_KEY") && !matches("A*A", "A") && !matches("A", "AB"));
    }
}
