//! Generates the part of a nats-server's configuration that confines each node, and lets the control services check the
//! server's settings.
//!
//! Permissions alone cannot confine a node, because NATS does not check reply subjects. A node could have the server's
//! reply, or one of its own records, published on `orch.intent` or into the archive. So each node has its own account,
//! into which only its own subjects are imported. Replies then stay in that account, whatever the reply subject says.
//! The node's permissions repeat the imports, so that a wrong subject gets an error instead of being ignored.

use orch_model::{NodeId, Subject};
use orch_rpc::Topic;
use serde_json::{Value, json};

use super::{Credential, STREAM};

/// The account of the control services, which holds the log and the archive.
const CONTROL: &str = "ORCH";

pub(super) const API: &str = "$JS.API";

/// The name under which a node's account imports [`API`]. The real name cannot be used, because NATS refuses JetStream
/// requests in an account that has no JetStream.
pub(super) const NODE_API: &str = "orch-js";

/// NATS's own name for its system account.
const SYSTEM: &str = "$SYS";

/// Every NATS server replies to a request on this subject with its settings. The subject is in the system account, and
/// the control services' account imports it as [`IMPORTED_VARZ`].
pub(super) const VARZ: &str = "$SYS.REQ.SERVER.PING.VARZ";
pub(super) const IMPORTED_VARZ: &str = "orch-sys.varz";

pub(super) const MONITOR_USER: &str = "orch-monitor";
pub(super) const MONITOR_INBOX: &str = "_INBOX_orch-monitor";

/// The configuration line that lets orch read the settings of a NATS that requires no credential. Clients of such a
/// NATS are in the global account, which cannot import [`VARZ`]. So the line adds a user to the system account who may
/// only request the settings. It changes nothing for other clients.
pub const MONITOR_ACCOUNT: &str = r#"accounts { "$SYS" { users: [{user: orch-monitor, permissions: {publish: "$SYS.REQ.SERVER.PING.VARZ", subscribe: "_INBOX_orch-monitor.>"}}] } }"#;

pub(super) fn inbox(node: NodeId) -> String {
    format!("_INBOX_{node}")
}

/// The text of a file for nats-server to `include`. It holds no secret.
///
/// `spares` are node ids that are not in use yet. Each gets an account with no user. A new account's imports work only
/// after NATS has reloaded its configuration twice. A node that is added later takes a spare id, whose
/// account exists already, so one reload is enough.
pub fn accounts(control: &Credential, nodes: &[Credential], spares: &[NodeId]) -> String {
    let nodes = nodes.iter().filter_map(|credential| Some((credential.node()?, Some(credential))));
    let nodes: Vec<_> = nodes.chain(spares.iter().map(|&spare| (spare, None))).collect();
    let served = nodes.iter().flat_map(|&(node, _)| {
        Topic::to_node(node)
            .map(move |topic| json!({"service": {"account": account_name(node), "subject": topic.to_string()}}))
    });
    let exported = nodes.iter().flat_map(|&(node, _)| {
        let services = imports(node)
            .into_iter()
            .map(move |(subject, _)| json!({"service": subject, "accounts": [account_name(node)]}));
        services.chain([json!({"stream": format!("{}.>", inbox(node)), "accounts": [account_name(node)]})])
    });
    let settings = json!({"service": {"account": SYSTEM, "subject": VARZ}, "to": IMPORTED_VARZ});
    let mut accounts = json!({
        CONTROL: {
            "jetstream": "enabled",
            "users": [{"nkey": control.public_key()}],
            "imports": served.chain([settings]).collect::<Value>(),
            "exports": exported.collect::<Value>(),
        },
        // The system account has no user, so this export is the only access to it.
        SYSTEM: {"exports": [{"service": VARZ, "response_type": "stream", "accounts": [CONTROL]}]},
    });
    for (node, credential) in nodes {
        accounts[account_name(node)] = node_account(node, credential);
    }
    format!("# Made by `orchd secrets`, which will replace it.\naccounts: {accounts:#}\n")
}

fn account_name(node: NodeId) -> String {
    format!("NODE-{node}")
}

/// The subjects that a node may publish to. Each pair is the subject in the control services' account, and its name in
/// the node's account.
fn imports(node: NodeId) -> Vec<(String, String)> {
    let orders = Subject::Assign(node);
    let reports = Subject::Report(node);
    let api_subjects = [
        format!("STREAM.INFO.{STREAM}"),
        format!("DIRECT.GET.{STREAM}.{reports}"),
        format!("CONSUMER.CREATE.{STREAM}.{node}.{orders}"),
        format!("CONSUMER.DELETE.{STREAM}.{node}"),
    ];
    // Flow control has an older and a newer form of subject.
    let others = [reports.to_string(), format!("$JS.FC.{STREAM}.{node}.*"), format!("$JS.FC.*.*.{STREAM}.{node}.*")];
    let others = others.into_iter().chain(Topic::from_node(node).map(|topic| topic.to_string()));
    let api_subjects = api_subjects.map(|route| (format!("{API}.{route}"), format!("{NODE_API}.{route}")));
    api_subjects.into_iter().chain(others.map(|subject| (subject.clone(), subject))).collect()
}

fn node_account(node: NodeId, credential: Option<&Credential>) -> Value {
    let imports = imports(node);
    let inboxes = format!("{}.>", inbox(node));
    let served: Vec<String> = Topic::to_node(node).map(|topic| topic.to_string()).collect();
    let import = |(subject, to): &(String, String)| {
        let mut import = json!({"service": {"account": CONTROL, "subject": subject}});
        if to != subject {
            import["to"] = json!(to);
        }
        import
    };
    let deliveries = json!({"stream": {"account": CONTROL, "subject": inboxes}});
    let user = |credential: &Credential| {
        json!({
            "nkey": credential.public_key(),
            "permissions": {
                "publish": {"allow": imports.iter().map(|(_, own)| own).collect::<Vec<_>>()},
                "subscribe": {"allow": served.iter().chain([&inboxes]).collect::<Vec<_>>()},
                "allow_responses": true,
            },
        })
    };
    json!({
        "users": credential.into_iter().map(user).collect::<Value>(),
        "imports": imports.iter().map(import).chain([deliveries]).collect::<Value>(),
        "exports": served.iter().map(|subject| json!({"service": subject, "accounts": [CONTROL]})).collect::<Value>(),
    })
}
