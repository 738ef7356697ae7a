//! Every way in which a request can fail, with its HTTP status. Error bodies are plain text, which Nomad's clients
//! print.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use orch_api_core::{
    AccessRejection, AdmissionRejection, KeyRejection, LaunchRejection, OperationRejection, Rejection, ScopeRejection,
};
use orch_api_writer::audit::NotRecorded;
use orch_jobspec::file::Diagnostics;
use orch_jobspec::json::ValidationIssue;
use orch_jobspec::weight::JsonTooLargeError;
use orch_log::{CommitError, LogError};
use orch_model::forecast::ForecastError;
use orch_model::id::ScalingId;
use orch_model::live::NodeError;
use orch_model::secret::SealError;
use orch_model::variable::VariableKey;
use orch_model::{EvalId, NodeId, Timestamp};
use orch_replica::history::{CheckpointError, HistoryError};
use orch_rpc::BusError;
use orch_rpc::gc::GcError;

use crate::access::Denial;
use crate::audit::DenialReason;
use crate::filter::FilterError;
use crate::keyring::KeyError;
use crate::{limits, why};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the host name {0:?} is not one that this API answers to; use its IP address, or orchd --allow-host")]
    UnknownHost(String),
    #[error("this API can start processes, so it refuses requests that another site's page makes")]
    CrossSite,
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("ACL support disabled; start orchd with --acl to use tokens")]
    AclDisabled,
    #[error("the policy is not valid: {0}")]
    InvalidPolicy(String),
    #[error("the job's password cannot be used: {0}")]
    UnusableCredential(#[from] SealError),
    #[error(transparent)]
    KeyUnavailable(#[from] KeyError),
    #[error("there is no such route; docs/reference/api.md lists those that orch serves")]
    UnknownRoute,
    #[error("orch does not serve {route}, as it has no {feature}; docs/start/from-nomad.md lists what is missing")]
    UnservedRoute { route: &'static str, feature: &'static str },
    #[error("this route does not take that method")]
    WrongMethod,

    #[error("{name} must be {expected}")]
    Invalid { name: &'static str, expected: &'static str },
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("this route takes no `filter`; leave it out")]
    FilterNotSupported,
    #[error("orch does not support {0} yet; leave it out")]
    Unsupported(&'static str),
    #[error("the request gives the {what} as both {one:?} and {other:?}; make them the same")]
    Mismatch { what: &'static str, one: String, other: String },
    #[error("there is no event of type {0:?}; docs/reference/events.md lists the types")]
    UnknownEventType(String),
    #[error("the audit trail has no entries of kind {0:?}; docs/operate/audit.md lists the kinds")]
    UnknownAuditKind(String),
    #[error("the request's body is over the limit of {} bytes", limits::BODY_BYTES)]
    BodyTooLarge,
    /// The body is within the size limit, but would take too much memory once it is parsed.
    #[error(transparent)]
    BodyTooHeavy(#[from] JsonTooLargeError),
    #[error("the request's body did not arrive within {:?}; send it again", limits::BODY_TIME)]
    BodyTooSlow,
    #[error("the request's body broke off; send it again")]
    BodyBroken,
    #[error("the request's body is not the JSON that this route takes: {0}")]
    Json(String),
    #[error("{0}")]
    JobFile(Diagnostics),
    #[error("{}", bullets("the job is not valid:", .0))]
    InvalidJob(Vec<ValidationIssue>),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error("eval not found: there is no eval {0}; it may have been collected")]
    UnknownEval(EvalId),
    #[error(
        "stray not found: no stray, and no finding with one, has an ID that starts with {0:?}; see `orchctl orphans`"
    )]
    UnknownStray(String),
    #[error("several strays or findings have an ID that starts with {0:?}; give more of it")]
    SeveralStrays(String),
    #[error("variable not found: there is no variable {0}")]
    UnknownVariable(VariableKey),
    #[error("a variable's items may take {} bytes, with their names; split it", limits::VARIABLE_BYTES)]
    VariableTooLarge,
    #[error("job source not found: that version is not kept, or was submitted without its file")]
    JobSourceNotFound,
    #[error("job source not found: it holds a credential, so only a management token may read it")]
    SourceWithheld,
    #[error("policy not found: no job has the scaling policy {0}")]
    UnknownScalingPolicy(ScalingId),

    #[error("`at` shows the past, and {0}; leave it out")]
    PastNotSupported(&'static str),
    #[error("{0} is in the future")]
    FutureTime(Timestamp),
    #[error("history is kept from index {first}, or {since}; what came before is past the archive's retention")]
    Expired { first: orch_model::Index, since: Timestamp },
    #[error("the cluster did not exist yet at that moment; `orchctl events tail --limit 1` shows when it began")]
    BeforeTheCluster,
    #[error("there is no topic {0:?}; use *, Job, Evaluation, Allocation, Node, Deployment or Service")]
    UnknownTopic(String),
    #[error("reading that much history takes over {:?}; ask for less, or use `events tail`", limits::SEARCH_TIME)]
    SearchTooLong,
    #[error(transparent)]
    History(#[from] HistoryError),
    #[error(transparent)]
    Checkpoint(CheckpointError),
    /// The ID in a `why` request matches no object, or several.
    #[error(transparent)]
    SubjectError(#[from] why::SubjectError),
    #[error(transparent)]
    Forecast(#[from] ForecastError),
    #[error("working that out takes over {:?}; ask for less, or use `whatif --backup`", limits::FORECAST_TIME)]
    ForecastTooLong,
    #[error("there is no projection {0:?}; `orchctl projection list` shows them all")]
    UnknownProjection(String),
    #[error("a recovery needs format level 2, and these control processes do not read it: {0}; upgrade or stop them")]
    OlderServices(String),
    #[error("the control processes cannot be asked: {0}; try again")]
    ReplicasUnreachable(BusError),

    #[error("too many {0} at once; nothing was saved, so try again in a moment")]
    Overloaded(&'static str),
    #[error("{0}; try again")]
    Unavailable(CatchUpError),
    #[error("the write was not saved: {0}; try again")]
    NotSaved(CatchUpError),
    #[error("the write may or may not have been saved: {0}; read to find out, or send it again")]
    MaybeSaved(LogError),
    #[error("this read might be out of date: {0}; try again, or add `stale` to read what this api service knows")]
    NotCurrent(CatchUpError),
    #[error(
        "this read is refused, as it cannot be added to the audit trail: {0}; make room, or try another api service"
    )]
    NotRecorded(#[from] NotRecorded),
    #[error("this api service is shutting down; try again, or try another")]
    ShuttingDown,
    #[error("node {} cannot be asked: {cause}; check that its agent runs", .node.short())]
    NodeUnreachable { node: NodeId, cause: BusError },
    #[error(transparent)]
    NodeRefused(#[from] NodeError),
    #[error("no gc service is running; start one with `orchd gc` or `orchd server`, and try again")]
    NoGc,
    #[error("no scheduler is running; start one with `orchd scheduler` or `orchd server`, and try again")]
    NoScheduler,
    #[error("no scheduler has answered: {0}; try again")]
    SchedulerUnanswered(BusError),
    #[error("gc has not answered: {0}; it may still be at work, and asking again does no harm")]
    GcUnanswered(BusError),
    #[error(transparent)]
    GcFailed(#[from] GcError),
    #[error("orch failed, which is a bug: {0}")]
    Bug(String),
}

/// Why this service cannot be sure that its view is up to date.
#[derive(Debug, Clone, thiserror::Error)]
pub enum CatchUpError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("this api service has not caught up with the log")]
    Behind,
}

impl From<CommitError> for Error {
    fn from(error: CommitError) -> Self {
        match error {
            CommitError::NotSaved(cause) => Self::NotSaved(cause.into()),
            CommitError::MaybeSaved(cause) => Self::MaybeSaved(cause),
        }
    }
}

impl From<CheckpointError> for Error {
    fn from(error: CheckpointError) -> Self {
        match error {
            CheckpointError::History(error) => error.into(),
            error => Self::Checkpoint(error),
        }
    }
}

impl Error {
    pub fn bug(cause: impl ToString) -> Self {
        Self::Bug(cause.to_string())
    }

    pub fn status(&self) -> StatusCode {
        use Error::*;
        use Rejection::*;
        match self {
            Invalid { .. } | Unsupported(_) | Mismatch { .. } | UnknownEventType(_) => StatusCode::BAD_REQUEST,
            Filter(_) | FilterNotSupported | UnknownAuditKind(_) => StatusCode::BAD_REQUEST,
            BodyBroken | Json(_) | JobFile(_) | InvalidJob(_) => StatusCode::BAD_REQUEST,
            Rejected(Admission(AdmissionRejection::JobTooLarge { .. })) => StatusCode::PAYLOAD_TOO_LARGE,
            Rejected(Admission(_)) => StatusCode::BAD_REQUEST,
            NodeRefused(NodeError::UnknownTask | NodeError::LogsDisabled) | Rejected(UnknownTask) => {
                StatusCode::BAD_REQUEST
            }
            NodeRefused(NodeError::Inapplicable(_)) | Rejected(AllocEnded(_)) => StatusCode::CONFLICT,
            UnknownHost(_) | CrossSite | NodeRefused(NodeError::Forbidden(_)) => StatusCode::FORBIDDEN,
            NodeRefused(NodeError::NoSuchFile) => StatusCode::NOT_FOUND,
            UnservedRoute { .. } => StatusCode::NOT_FOUND,
            UnknownRoute | UnknownEval(_) | NodeRefused(NodeError::UnknownAlloc) => StatusCode::NOT_FOUND,
            Rejected(UnknownJob(_) | UnknownAlloc(_) | UnknownNode(_)) => StatusCode::NOT_FOUND,
            PastNotSupported(_) | FutureTime(_) | UnknownTopic(_) => StatusCode::BAD_REQUEST,
            Expired { .. } => StatusCode::GONE,
            BeforeTheCluster | History(HistoryError::Future { .. }) => StatusCode::BAD_REQUEST,
            History(HistoryError::Gap { .. } | HistoryError::Hole(_)) => StatusCode::GONE,
            History(HistoryError::Log(error)) if error.is_rewind() => StatusCode::SERVICE_UNAVAILABLE,
            History(error) if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
            History(_) => StatusCode::INTERNAL_SERVER_ERROR,
            SubjectError(why::SubjectError::Nothing(_)) | UnknownProjection(_) => StatusCode::NOT_FOUND,
            SubjectError(why::SubjectError::Several { .. }) => StatusCode::BAD_REQUEST,
            Checkpoint(error) => checkpoint_status(error),
            ReplicasUnreachable(_) | NotRecorded(_) => StatusCode::SERVICE_UNAVAILABLE,
            SearchTooLong | ForecastTooLong => StatusCode::GATEWAY_TIMEOUT,
            Forecast(ForecastError::UnknownNode(_)) => StatusCode::NOT_FOUND,
            Forecast(_) => StatusCode::BAD_REQUEST,
            Denied(_) => StatusCode::FORBIDDEN,
            Rejected(Access(AccessRejection::UnknownToken(_) | AccessRejection::UnknownPolicy(_))) => {
                StatusCode::NOT_FOUND
            }
            AclDisabled | UnusableCredential(_) | InvalidPolicy(_) | Rejected(Access(_)) => StatusCode::BAD_REQUEST,
            KeyUnavailable(error) if error.is_permanent() => StatusCode::GONE,
            Rejected(Keyring(KeyRejection::Unknown(_))) => StatusCode::NOT_FOUND,
            KeyUnavailable(KeyError::HeldElsewhere { .. }) | Rejected(Keyring(_)) => StatusCode::CONFLICT,
            KeyUnavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Rejected(Launch(LaunchRejection::PayloadTooLarge(_))) => StatusCode::PAYLOAD_TOO_LARGE,
            Rejected(Launch(LaunchRejection::Stopped(_) | LaunchRejection::ChildExists(_))) => StatusCode::CONFLICT,
            Rejected(Launch(_)) => StatusCode::BAD_REQUEST,
            Rejected(Operation(rejection)) => operation_status(rejection),
            Rejected(Scope(rejection)) => scope_status(rejection),
            UnknownScalingPolicy(_) | JobSourceNotFound | SourceWithheld => StatusCode::NOT_FOUND,
            UnknownVariable(_) | UnknownStray(_) => StatusCode::NOT_FOUND,
            SeveralStrays(_) => StatusCode::BAD_REQUEST,
            Rejected(NodeTooOld(_)) | OlderServices(_) => StatusCode::CONFLICT,
            VariableTooLarge => StatusCode::BAD_REQUEST,
            Rejected(VariableChanged { .. }) => StatusCode::CONFLICT,
            NoScheduler | SchedulerUnanswered(_) => StatusCode::SERVICE_UNAVAILABLE,
            WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            BodyTooSlow => StatusCode::REQUEST_TIMEOUT,
            Rejected(StaleIndex { .. } | NoJobToCheck { .. } | LevelTooLow { .. }) => StatusCode::CONFLICT,
            BodyTooLarge | BodyTooHeavy(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Overloaded(_) | NodeRefused(NodeError::Busy) => StatusCode::TOO_MANY_REQUESTS,
            GcFailed(GcError::Busy) => StatusCode::TOO_MANY_REQUESTS,
            NoGc | GcUnanswered(_) | GcFailed(GcError::Compaction(_)) => StatusCode::SERVICE_UNAVAILABLE,
            Bug(_) => StatusCode::INTERNAL_SERVER_ERROR,
            NodeUnreachable { .. } | NodeRefused(NodeError::Failed(_)) => StatusCode::BAD_GATEWAY,
            Unavailable(_) | NotSaved(_) | MaybeSaved(_) | NotCurrent(_) | ShuttingDown => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        }
    }
}

fn checkpoint_status(error: &CheckpointError) -> StatusCode {
    match error {
        CheckpointError::Level(_) => StatusCode::CONFLICT,
        CheckpointError::Future { .. } => StatusCode::BAD_REQUEST,
        CheckpointError::Expired { .. } | CheckpointError::Hole(_) => StatusCode::GONE,
        CheckpointError::History(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

fn operation_status(rejection: &OperationRejection) -> StatusCode {
    use OperationRejection::*;
    match rejection {
        UnknownDeployment(_) | UnknownVersion { .. } | UnknownTag { .. } => StatusCode::NOT_FOUND,
        NoCanaries(_) | NotInDeployment(_) | RevertToCurrent(_) => StatusCode::BAD_REQUEST,
        UnknownGroup { .. } | CountOutOfBounds { .. } => StatusCode::BAD_REQUEST,
        DeploymentOver(_) | CanariesUnhealthy { .. } | StaleVersion { .. } | ScalingBlocked(_) => StatusCode::CONFLICT,
        CannotRebalance { .. } | StaleMoves => StatusCode::CONFLICT,
        PointlessMove(_) => StatusCode::BAD_REQUEST,
        Draining(_) | NodeIsUp(_) | NodeHasAllocs(_) | StaleSettings(_) | TagTaken { .. } => StatusCode::CONFLICT,
    }
}

fn scope_status(rejection: &ScopeRejection) -> StatusCode {
    use ScopeRejection::*;
    match rejection {
        UnknownNamespace(_) | UnknownPool(_) => StatusCode::NOT_FOUND,
        DefaultNamespace | BuiltInPool(_) => StatusCode::BAD_REQUEST,
        InUse { .. } | TooMany => StatusCode::CONFLICT,
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = self.status();
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!("{self}");
        }
        let mut response = (status, self.to_string()).into_response();
        if status == StatusCode::FORBIDDEN {
            response.extensions_mut().insert(DenialReason(self.to_string()));
        }
        if status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

/// Formats a heading with a bulleted line for each item. Returns an empty string if there are no items.
pub fn bullets(heading: &str, items: &[impl ToString]) -> String {
    let lines: String = items.iter().map(|item| ["\n* ", &item.to_string()].concat()).collect();
    if lines.is_empty() { lines } else { [heading, &lines].concat() }
}
