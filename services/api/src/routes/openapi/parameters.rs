//! The query parameters, in the groups that the route table names.

use serde_json::{Value, json};

pub struct Parameter {
    pub name: &'static str,
    json_type: &'static str,
    description: &'static str,
    is_required: bool,
}

impl Parameter {
    const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub fn to_openapi(&self) -> Value {
        json!({
            "name": self.name, "in": "query", "required": self.is_required, "description": self.description,
            "schema": {"type": self.json_type},
        })
    }
}

const fn text(name: &'static str, description: &'static str) -> Parameter {
    Parameter { name, json_type: "string", description, is_required: false }
}

const fn number(name: &'static str, description: &'static str) -> Parameter {
    Parameter { json_type: "integer", ..text(name, description) }
}

const fn flag(name: &'static str, description: &'static str) -> Parameter {
    Parameter { json_type: "boolean", ..text(name, description) }
}

type Group = &'static [Parameter];

/// Every route takes these.
pub const COMMON: Group = &[text("region", "It must be the cluster's region."), flag("pretty", "Indents JSON.")];

/// For a read of the state that is folded from the log.
pub const READ: Group = &[
    number("index", "Blocks until `X-Nomad-Index` would be above this index."),
    text("wait", "How long to block, such as `30s`. The default is 5 minutes, and the most is 10."),
    flag("stale", "Replies without first catching up with the log."),
    text("at", "An index or a time in RFC 3339, to read the cluster as it was then."),
];
pub const PAGING: Group = &[
    number("per_page", "The most rows to send. `X-Nomad-NextToken` names the next page."),
    text("next_token", "The page to start at."),
    flag("reverse", "Reverses the order."),
    text("filter", "An expression that a row must match."),
];
pub const NAMESPACE: Group = &[text("namespace", "The default is `default`. A list also takes `*` for all.")];
pub const PREFIX: Group = &[text("prefix", "Lists only the objects whose ID, name or path starts with this.")];
pub const CAS: Group = &[number("cas", "Writes only if the object's `ModifyIndex` is this. Otherwise gives a 409.")];

pub const JOB_LIST: Group = &[flag("meta", "Includes each job's `Meta`.")];
pub const JOB_STOP: Group = &[flag("purge", "Also removes the job.")];
pub const STOP: Group = &[flag("no_shutdown_delay", "Signals the tasks without waiting for their `shutdown_delay`.")];
pub const ALL: Group = &[flag("all", "Includes those of purged jobs that had the same ID.")];
pub const DIFFS: Group = &[
    flag("diffs", "Compares each version with the one before it."),
    number("diff_version", "Compares each version with this one."),
    text("diff_tag", "Compares each version with the one that has this tag."),
];
pub const VERSION: Group = &[number("version", "The job's version. The default is the latest.")];
pub const DISPATCH: Group = &[text("idempotency_token", "A request that repeats a token launches nothing.")];
pub const OF_JOB: Group = &[text("job", "Includes only what belongs to the job with this ID.")];
pub const POLICY_TYPE: Group = &[text("type", "A prefix of the policy's type, which is always `horizontal`.")];
pub const CHOOSE: Group = &[text("choose", "`COUNT|KEY` picks that many instances, always the same for one key.")];
pub const EVAL_STATUS: Group = &[text("status", "Lists only the evals with this status.")];
pub const RELATED: Group = &[flag("related", "Includes the evals before and after this one.")];

pub const ALLOC_STUB: Group = &[
    flag("resources", "Includes each alloc's `AllocatedResources`."),
    flag("task_states", "With false, leaves out each alloc's `TaskStates`."),
];
pub const NODE_STUB: Group =
    &[flag("resources", "Includes each node's resources."), flag("os", "Includes each node's `Attributes`.")];
pub const NODE_ID: Group = &[text("node_id", "The node's ID. The default is the node that has this service's name.")];
pub const NODE_NAME: Group = &[text("name", "Lists only the nodes whose name contains this.")];

pub const TASK: Group = &[text("task", "The task's name.").required()];
pub const ONE_TASK: Group = &[text("task", "Measures only this task.")];
pub const LOGS: Group = &[
    text("type", "`stdout` or `stderr`.").required(),
    flag("follow", "Keeps streaming until the task ends."),
    flag("plain", "Sends the raw bytes instead of frames."),
];
pub const ORIGIN: Group =
    &[text("origin", "`start` or `end`, from which `offset` counts."), number("offset", "In bytes.")];
pub const PATH: Group = &[text("path", "A path in the alloc's directory. The default is `/`.")];
pub const BYTE_RANGE: Group =
    &[number("offset", "The first byte to read."), number("limit", "The most bytes to read.")];
pub const FOLLOW_FILE: Group = &[flag("follow", "With false, stops at the file's current end.")];
pub const EXEC: Group = &[
    text("command", "The program and its arguments, as a JSON list. It is needed unless `action` is given."),
    text("action", "The name of one of the task's actions, to run instead of `command`."),
    flag("tty", "Gives the command a terminal."),
];
pub const ACTION: Group = &[
    text("action", "The action's name.").required(),
    text("allocID", "The alloc to run it in.").required(),
    flag("tty", "Gives the action a terminal."),
];
pub const DETACH: Group = &[flag("detach", "Replies without waiting for the tasks to start again.")];

pub const GLOBAL: Group = &[flag("global", "Lists only the global tokens.")];
pub const FORCE: Group = &[flag("force", "Continues without a key that is lost.")];
pub const METRICS: Group = &[text("format", "It must be `prometheus`, which is the default.")];
pub const PROJECTION: Group = &[text("name", "The projection. The default is all of them.")];
pub const OPEN: Group = &[flag("open", "Leaves out the findings that are resolved.")];
pub const PROGRESS: Group =
    &[flag("progress", "Sends lines of JSON: `Progress` while the work runs, and then `Result` or `Error`.")];
pub const KIND: Group =
    &[text("kind", "`job`, `alloc`, `eval`, `deployment`, `node`, `variable` or `token`, if the ID is ambiguous.")];
pub const LAUNCHES: Group = &[number("last", "How many launches to list, up to 1,000. The default is 20.")];
pub const OF_NEWEST: Group = &[flag("job", "Treats the ID as a job's, and finds that job's newest alloc.")];
pub const MOMENTS: Group = &[
    text("from", "An index or a time. It is required."),
    text("to", "A later index or time. The default is the present."),
];

pub const CHECKPOINT: Group = &[number("to", "The last index to cover. The default is the log's end.")];
pub const AUDIT: Group = &[
    text("actor", "A name, `ROLE:NAME`, a role, or at least 8 digits of a token's accessor."),
    text("since", "The earliest time, in RFC 3339."),
    text("until", "The latest time, in RFC 3339."),
    text("kind", "Kinds of entry, separated by commas."),
    text("at", "Leaves out the records after this index or time."),
    flag("arguments", "Opens the arguments of commands. This needs a management token, and is itself recorded."),
    number("per_page", "The most entries to list, up to 1,000. The default is 100."),
    text("next_token", "The `NextToken` of the previous page."),
];

pub const TOPICS: Group = &[
    text("topic", "`TOPIC` or `TOPIC:KEY`, where either may be `*`. It can be repeated."),
    number("index", "The first index to send. The default is the next new one."),
];
pub const INDEXES: Group =
    &[number("from", "The first index. The default is the oldest that is kept."), number("to", "The last index.")];
pub const EVENTS: Group = &[
    number("last", "Starts with this many of the latest matching events, up to 10,000."),
    number("limit", "Ends after this many events, at the end of a record."),
    flag("follow", "Keeps the stream open for new events."),
    text("alloc", "A prefix of an alloc's ID."),
    text("node", "A prefix of a node's ID."),
    text("type", "Event types, separated by commas."),
    text("actor", "`ROLE:NAME`, or only the role."),
    text("since", "The earliest time, in RFC 3339."),
    text("until", "The latest time, in RFC 3339."),
];
