//! A task's environment variables, and the interpolation of `${...}` in its settings.

mod standard;

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use orch_jobspec::file::setting::{self, SettingError};
use orch_model::NodeId;
use orch_model::job::Task;
use orch_model::node::NodeInfo;

pub use self::standard::{cpu_list, spellings};
use crate::AttemptSpec;
use crate::TaskDirs;

/// The most bytes that interpolation inserts. The kernel would start no program with a larger environment.
const MAX_FILLED_BYTES: usize = 8 << 20;

/// The name of the interface that an alloc sees in its own network namespace.
pub const INTERFACE: &str = "eth0";

pub type Variables = BTreeMap<String, String>;

/// Text from the user who dispatched a parameterized job would lead a path out of its directory.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("what was dispatched would put .. into the path {0:?}")]
pub struct PathEscapeError(String);

/// What a task without a root file system of its own sees of its node.
#[derive(Debug, Clone, Default)]
pub struct HostView {
    /// The agent's variables that tasks may have.
    pub inherited: Variables,
    /// The directory that holds the allocs' directories.
    pub allocs: PathBuf,
}

/// Everything that one task's settings can refer to.
#[derive(Debug)]
pub struct Environment<'a> {
    node: NodeId,
    info: &'a NodeInfo,
    region: &'a str,
    /// Whether the job was dispatched with a meta value or an ID that has `.` or `..` as a path component.
    has_dispatched_dots: bool,
    pub variables: Variables,
}

impl<'a> Environment<'a> {
    /// Later layers win: the agent's variables, `NOMAD_*`, meta from job to task, and the task's `env`.
    pub fn new(
        attempt_spec: &'a AttemptSpec,
        info: &'a NodeInfo,
        directories: &TaskDirs,
        inherited: Variables,
    ) -> Self {
        let mut this = Self::of_alloc(attempt_spec, info, Some(attempt_spec.task()));
        let budget = Cell::new(MAX_FILLED_BYTES);
        this.variables.extend(standard::of_task(attempt_spec, directories));
        this.add_meta(attempt_spec, Some(attempt_spec.task()), &budget);
        for (name, value) in inherited {
            this.variables.entry(name).or_insert(value);
        }
        this.add_env(attempt_spec.task(), &budget);
        this
    }

    /// The environment for group-level blocks, such as a group's `service`. It has no variables of any task.
    pub fn of_group(attempt_spec: &'a AttemptSpec) -> Self {
        let mut this = Self::of_alloc(attempt_spec, attempt_spec.node(), None);
        this.add_meta(attempt_spec, None, &Cell::new(MAX_FILLED_BYTES));
        this
    }

    /// The task's variables as its driver sets them, without those of its templates.
    pub fn on(host: &HostView, attempt_spec: &'a AttemptSpec) -> Self {
        let on_host =
            TaskDirs::new(host.allocs.join(attempt_spec.attempt.alloc.to_string()), &attempt_spec.task().name);
        match on_host.filter(|_| !attempt_spec.task().driver.isolation().has_own_root()) {
            Some(directories) => Self::new(attempt_spec, attempt_spec.node(), &directories, host.inherited.clone()),
            None => Self::in_own_root(attempt_spec),
        }
    }

    /// The environment of a task that has its own root file system.
    pub fn in_own_root(attempt_spec: &'a AttemptSpec) -> Self {
        Self::new(attempt_spec, attempt_spec.node(), &TaskDirs::as_mounted(), Variables::new())
    }

    fn of_alloc(attempt_spec: &'a AttemptSpec, info: &'a NodeInfo, task: Option<&Task>) -> Self {
        let job = &attempt_spec.job().spec;
        let dispatched =
            job.meta.iter().filter(|(key, _)| job.is_dispatched_meta(key)).map(|(_, value)| value.as_str());
        let mut dispatched = dispatched.chain(job.dispatch().map(|_| attempt_spec.placement().job.id()));
        let has_dispatched_dots = dispatched.any(|text| text.split('/').any(|part| part == "." || part == ".."));
        let variables =
            standard::of_alloc(attempt_spec, info).into_iter().chain(standard::of_ports(attempt_spec, task)).collect();
        Self { node: attempt_spec.placement().node, info, region: &job.region, has_dispatched_dots, variables }
    }

    fn add_meta(&mut self, attempt_spec: &AttemptSpec, task: Option<&Task>, budget: &Cell<usize>) {
        let job = &attempt_spec.job().spec;
        // Each entry is `(key, (value, is_dispatched))`. A value that came with a dispatch is never interpolated.
        let optional =
            job.parameterized.iter().flat_map(|parameters| &parameters.meta_optional).map(|key| (key, ("", true)));
        let of_job = job.meta.iter().map(|(key, value)| (key, (value.as_str(), job.is_dispatched_meta(key))));
        let of_group_and_task = attempt_spec.group().meta.iter().chain(task.iter().flat_map(|task| &task.meta));
        let of_group_and_task = of_group_and_task.map(|(key, value)| (key, (value.as_str(), false)));
        let fill = |text: &str| replace(text, budget, |name| self.value(name));
        let meta: BTreeMap<_, _> = optional.chain(of_job).chain(of_group_and_task).collect();
        let meta = meta
            .into_iter()
            .map(|(key, (value, is_dispatched))| (fill(key), if is_dispatched { value.into() } else { fill(value) }));
        self.variables.extend(standard::of_meta(&meta.collect::<Vec<_>>()));
    }

    /// Adds the task's `env`. A value can refer to another variable of the block. A value that refers to its own
    /// variable, as in `PATH = "${PATH}:/x"`, gets what the variable held before the block was applied.
    fn add_env(&mut self, task: &Task, budget: &Cell<usize>) {
        let fill_without_env = |text: &str| replace(text, budget, |name| self.value(name));
        let first_pass: BTreeMap<_, _> =
            task.env.iter().map(|(name, value)| (name.as_str(), fill_without_env(value))).collect();
        let fill = |own: &str, text: &str| {
            let sibling =
                |name: &str| first_pass.get(name).filter(|_| name != own).map(|value| Cow::from(value.as_str()));
            replace(text, budget, |name| sibling(name).or_else(|| self.value(name)))
        };
        let env: Vec<_> = task.env.iter().map(|(name, value)| (fill_without_env(name), fill(name, value))).collect();
        self.variables.extend(env);
    }

    /// Interpolates one of a driver's settings, which can hold expressions and escapes. An unknown name is an error.
    pub fn fill_setting(&self, text: &str) -> Result<String, SettingError> {
        let env_attribute = |name: &str| self.variables.get(name.strip_prefix("env.")?).cloned();
        setting::fill(text, &|name| self.value(name).map(Cow::into_owned).or_else(|| env_attribute(name)))
    }

    /// Interpolates any other text. Only a known `${NAME}` is replaced, because such text often holds other programs'
    /// templates.
    pub fn fill_known(&self, text: &str) -> String {
        replace(text, &Cell::new(MAX_FILLED_BYTES), |name| self.value(name))
    }

    /// Checks a path setting. `written` is its text in the job, and `filled` is that text after interpolation. Whoever
    /// dispatches a job may choose a file name in the path, but must not add a `..` to it.
    pub fn as_path(&self, written: &str, filled: String) -> Result<String, PathEscapeError> {
        let count_dot_dots = |path: &str| path.split(['/', ':']).filter(|&part| part == "..").count();
        if self.has_dispatched_dots && count_dot_dots(&filled) > count_dot_dots(written) {
            Err(PathEscapeError(written.to_owned()))
        } else {
            Ok(filled)
        }
    }

    /// For templates: the variables, and each property of the node under a name such as `node.datacenter` or
    /// `attr.kernel.name`.
    pub fn with_properties(&self) -> Variables {
        let own =
            ["unique.id", "unique.name", "datacenter", "region", "pool", "class"].map(|key| format!("node.{key}"));
        let attributes = self.info.attributes.keys().map(|key| format!("attr.{key}"));
        let names = attributes.chain(self.info.meta.keys().map(|key| format!("meta.{key}"))).chain(own);
        let properties = names.filter_map(|name| self.value(&name).map(|value| (name, value.into_owned())));
        self.variables.clone().into_iter().chain(properties).collect()
    }

    fn value(&self, name: &str) -> Option<Cow<'_, str>> {
        if name == "node.region" {
            return Some(self.region.into());
        }
        let variable = |name: &str| self.variables.get(name).map(|value| Cow::from(value.as_str()));
        let by_sanitized_name =
            || spellings(name.starts_with("NOMAD_").then_some(name)?).iter().find_map(|spelling| variable(spelling));
        self.info.property(self.node, name).or_else(|| variable(name)).or_else(by_sanitized_name)
    }
}

/// Replaces each `${NAME}` that has a value, until `budget` bytes are used up. A value is not interpolated again.
fn replace<'v>(mut text: &str, budget: &Cell<usize>, value: impl Fn(&str) -> Option<Cow<'v, str>>) -> String {
    let mut filled = String::with_capacity(text.len());
    while let Some((before, after)) = text.split_once("${") {
        filled.push_str(before);
        let (name, rest) = after.split_at(after.find(|c| !is_in_name(c)).unwrap_or(after.len()));
        match rest.strip_prefix('}').zip(value(name).filter(|_| budget.get() > 0)) {
            Some((rest, value)) => {
                budget.set(budget.get().saturating_sub(value.len()));
                filled.push_str(&value);
                text = rest;
            }
            None => {
                filled.push_str("${");
                text = after;
            }
        }
    }
    filled + text
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "_-.".contains(c)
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
    use crate::testing::{self, Bench};

    fn with_environment(check: impl FnOnce(Environment)) {
        let mut task = testing::task("web");
        task.meta.insert("my-key".into(), "task in ${node.datacenter}".into());
        task.env.insert("PATH".into(), "${NOMAD_TASK_DIR}:${PATH}:${OTHER}".into());
        task.env.insert("PRICE".into(), "$${NOMAD_DC}".into());
        task.env.insert("LONGER".into(), "${PATH}:more".into());
        let mut job = testing::service(vec![task]);
        job.spec.meta.insert("my-key".into(), "job".into());
        let attempt_spec = Bench::first_start(job, &[8080]);
        let directories = TaskDirs::new("/a".into(), "web").unwrap();
        let agent = [("PATH", "/bin"), ("NOMAD_DC", "outer")];
        let inherited = agent.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        check(Environment::new(&attempt_spec, &testing::info(), &directories, inherited));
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
                ("LONGER", "/a/web/local:/bin:${OTHER}:more"),
                ("PRICE", "$dc1"),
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
                ("${LONGER}", "/a/web/local:/bin:${OTHER}:more"),
            ] {
                assert_eq!(environment.fill_setting(text).as_deref(), Ok(filled));
            }
            assert_eq!(environment.fill_setting("a ${meta.rack}"), Err(SettingError::Unknown("meta.rack".into())));
        });
    }

    #[test]
    fn patterns_match_whole_names() {
        assert!(matches("AWS_*", "AWS_KEY") && matches("*_KEY*", "A_KEY") && matches("*", "") && matches("A", "A"));
        assert!(!matches("AWS_*", "X_AWS_KEY") && !matches("A*A", "A") && !matches("A", "AB"));
    }
}
