//! A test case: a few lines of YAML that describe a job with one task, `t`. `tests/e2e/nomad/cases/README.md` has the
//! format.

use std::collections::BTreeMap;
use std::fs;

use yaml_rust2::{Yaml, YamlLoader};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/e2e/nomad/cases");

/// Runs before each script. The output goes to a file, because Nomad can lose the log of a container that exits at
/// once. The function `vars` prints the environment variables that match a pattern. It reads them from `/proc`, because
/// a shell drops variables whose names are not valid identifiers.
const PRELUDE: &str = r#"exec >>"$NOMAD_ALLOC_DIR/data/printed"
vars() { tr '\0' '\n' </proc/$$/environ | grep -E "$1" | LC_ALL=C sort; }
"#;

pub type Items = BTreeMap<String, String>;

#[derive(Default)]
pub struct Case {
    pub name: String,
    pub file: String,
    /// Lines of HCL for the `job` block. `group`, `task` and `config` hold the same for their blocks.
    job: String,
    group: String,
    task: String,
    config: String,
    driver: Option<String>,
    sh: Option<String>,
    template: Option<String>,
    /// The variables to write first, keyed by path.
    pub variables: BTreeMap<String, Items>,
    /// The body of a request to dispatch the job.
    pub dispatch: Option<String>,
    /// Whether Nomad refuses the job, or fails its task.
    pub fails: bool,
    /// What orch prints, if it is meant to differ from Nomad.
    pub orch: Option<String>,
}

/// Returns the cases whose name or file name contains a word of `ORCH_CASES`, or all cases if that is not set.
pub fn chosen() -> Vec<Case> {
    let mut paths: Vec<_> = fs::read_dir(DIRECTORY).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    paths.sort();
    let wanted = std::env::var("ORCH_CASES").unwrap_or_default();
    let mut cases = Vec::new();
    for path in paths {
        let file = path.file_stem().unwrap().to_str().unwrap();
        let documents = YamlLoader::load_from_str(&fs::read_to_string(&path).unwrap());
        let documents = documents.unwrap_or_else(|error| panic!("{file}: {error}"));
        cases.extend(entries(&documents[0]).map(|(name, parts)| Case::read(file, name, parts)));
    }
    cases.retain(|case| wanted.split(',').any(|word| case.file.contains(word) || case.name.contains(word)));
    cases
}

impl Case {
    fn read(file: &str, name: String, parts: &Yaml) -> Self {
        let mut case = Self { file: file.into(), name, ..Self::default() };
        for (key, value) in entries(parts) {
            let items = |(path, items)| (path, entries(items).map(|(key, value)| (key, scalar(value))).collect());
            match key.as_str() {
                "job" => case.job = scalar(value),
                "group" => case.group = scalar(value),
                "task" => case.task = scalar(value),
                "config" => case.config = scalar(value),
                "driver" => case.driver = Some(scalar(value)),
                "sh" => case.sh = Some(scalar(value)),
                "template" => case.template = Some(scalar(value)),
                "variables" => case.variables = entries(value).map(items).collect(),
                "dispatch" => case.dispatch = Some(scalar(value)),
                "fails" => case.fails = scalar(value) == "true",
                "orch" => case.orch = Some(scalar(value)),
                _ => panic!("{}: a case has no part {key}", case.name),
            }
        }
        case
    }

    pub fn job_file(&self) -> String {
        let Self { job, group, task, config, .. } = self;
        let driver = self.driver.as_deref().unwrap_or("raw_exec");
        let template = self.template.iter().map(|text| {
            format!("template {{\ndata = {}\ndestination = \"local/out\"\n}}", quote(&text.replace("${", "$${")))
        });
        let template: String = template.collect();
        let command = self.script().map(|script| match (driver, quote(&format!("{PRELUDE}{script}"))) {
            ("raw_exec", script) => format!("command = \"/bin/sh\"\nargs = [\"-c\", {script}]"),
            (_, script) => format!("command = \"/bin/busybox\"\nargs = [\"sh\", \"-c\", {script}]"),
        });
        let command = command.unwrap_or_default();
        let has = |key: &str| config.lines().any(|line| line.split_whitespace().next() == Some(key));
        let defaults = [("image", "$IMAGE"), ("network_mode", "none")].into_iter();
        let defaults = defaults.filter(|(key, _)| driver == "docker" && !has(key));
        let defaults: String = defaults.map(|(key, value)| format!("{key} = \"{value}\"\n")).collect();
        format!(
            r#"job "$JOB" {{
type = "batch"
{job}
group "g" {{
restart {{ attempts = 0 }}
reschedule {{ attempts = 0 }}
{group}
task "t" {{
driver = "{driver}"
config {{
{defaults}{command}
{config}
}}
{template}
{task}
}}
}}
}}
"#
        )
    }

    fn script(&self) -> Option<&str> {
        self.sh.as_deref().or(self.template.as_ref().map(|_| "cat \"$NOMAD_TASK_DIR/out\""))
    }
}

/// Quotes text as an HCL string, in which `${...}` is still interpolated.
fn quote(text: &str) -> String {
    serde_json::to_string(&text.replace("%{", "%%{")).unwrap()
}

fn entries(map: &Yaml) -> impl Iterator<Item = (String, &Yaml)> {
    map.as_hash().unwrap_or_else(|| panic!("{map:?} is not a map")).iter().map(|(key, value)| (scalar(key), value))
}

fn scalar(value: &Yaml) -> String {
    match value {
        Yaml::String(text) | Yaml::Real(text) => text.clone(),
        Yaml::Integer(number) => number.to_string(),
        Yaml::Boolean(truth) => truth.to_string(),
        other => panic!("{other:?} is not a string; put it in quotes"),
    }
}
