// The types that the scripts' JSDoc annotations use. `tsc -p` on this directory checks them, and compiles nothing.

type Child = VNode | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: any) => void)>;
interface VNode {
  tag: string;
  attributes: Attributes;
  children: (VNode | string)[];
}

type Query = Record<string, string | number | boolean | null | undefined>;
/** Milliseconds: a duration, or a time since 1970. */
type Millis = number;
type Kind = "job" | "alloc" | "eval" | "node";

interface Forecast {
  Summary: string[];
  Groups: GroupForecast[];
}
interface GroupForecast {
  Namespace: string;
  JobID: string;
  TaskGroup: string;
  Moved: number;
  Stopped: number;
  Unplaced: number;
  Notes: string[];
}

/** The parsed URL of a page. */
interface PageAddress {
  section: string;
  id: string;
  query: Record<string, string>;
}

/** The point in the log that a page shows. */
interface Moment {
  index: number;
  time: Millis;
  past: boolean;
}

/** What a page needs in order to load and draw itself. */
interface PageContext {
  address: PageAddress;
  moment: Moment;
  api: import("./api.js").Reader;
}

interface Page<Data> {
  title(address: PageAddress): string;
  /** The filter for the events that the time bar steps through. */
  scope?(address: PageAddress): Query;
  load(context: PageContext): Promise<Data>;
  view(data: Data, context: PageContext): Child;
  /** The kind of object that the page shows, so that `why` can be offered if the object does not exist. */
  kind?: Kind;
}

interface Paged<Row> {
  rows: Row[];
  next: string | null;
}
type Counts = Record<string, number>;

// The API's JSON, as far as the console uses it.

interface Wait {
  What: string;
  Until: string | null;
  TaskGroup?: string;
  Count?: number;
}
interface Amounts {
  CPU: number;
  MemoryMB: number;
  DiskMB: number;
}
interface Overview {
  Nodes: Counts;
  Jobs: Counts;
  Allocs: Counts;
  Orphans: number;
  Capacity: Amounts;
  Used: Amounts;
}
/** How full a node is. */
interface Packing {
  ID: string;
  Name: string;
  Status: string;
  Datacenter: string;
  NodePool: string;
  Allocs: number;
  Capacity: Amounts;
  Used: Amounts;
}
interface Summary {
  Summary: Record<string, Counts>;
  Children: Counts | null;
  Waiting: Wait[];
}
interface JobBasics {
  ID: string;
  Name: string;
  Namespace: string;
  Type: string;
  Status: string;
  Stop: boolean;
  Priority: number;
  SubmitTime: number;
  Datacenters: string[];
  ParentID: string;
}
interface JobStub extends JobBasics {
  JobSummary: Summary;
}
interface Job extends JobBasics {
  Version: number;
  Stable: boolean;
  VersionTag: { Name: string; Description: string } | null;
  JobModifyIndex: number;
  Periodic?: object | null;
  ParameterizedJob?: object | null;
  Meta: Record<string, string> | null;
  TaskGroups: { Name: string; Count: number; Tasks: { Name: string; Driver?: string }[] }[];
}
interface Diff {
  Type: string;
  Name: string;
  Objects: Diff[] | null;
  TaskGroups?: Diff[];
  Tasks?: Diff[];
  Fields: { Type: string; Name: string; Old: string; New: string }[] | null;
}
interface Plan {
  JobModifyIndex: number;
  Diff: Diff;
  Warnings: string;
  Waiting: Wait[];
  Annotations: { DesiredTGUpdates: Record<string, Counts> };
}
interface Deployment {
  ID: string;
  JobID: string;
  Namespace: string;
  JobVersion: number;
  Status: string;
  StatusDescription: string;
  TaskGroups: Record<
    string,
    {
      DesiredTotal: number;
      DesiredCanaries: number;
      Promoted: boolean;
      PlacedAllocs: number;
      HealthyAllocs: number;
      UnhealthyAllocs: number;
    }
  >;
}
interface TaskState {
  State: string;
  Failed: boolean;
  Restarts: number;
  StartedAt: string | null;
  Events: { Type: string; Time: number; DisplayMessage: string }[];
}
interface Alloc {
  ID: string;
  Name: string;
  Namespace: string;
  JobID: string;
  JobVersion: number;
  TaskGroup: string;
  NodeID: string;
  NodeName: string;
  ClientStatus: string;
  DesiredStatus: string;
  DesiredDescription: string;
  CreateTime: number;
  ModifyTime: number;
  Waiting: Wait[];
  TaskStates: Record<string, TaskState> | null;
  DeploymentStatus: { Healthy: boolean | null; Canary: boolean } | null;
}
interface WholeAlloc extends Alloc {
  Resources: Amounts;
  PreviousAllocation: string;
  NextAllocation: string;
  AllocatedResources: { Shared: { Ports: { Label: string; Value: number; HostIP: string }[] | null } };
}
interface ClusterNode {
  ID: string;
  Name: string;
  Address: string;
  Datacenter: string;
  NodePool: string;
  NodeClass: string;
  Drain: boolean;
  Drivers: Record<string, unknown>;
  Waiting: Wait[];
  Attributes: Record<string, string>;
  Meta: Record<string, string>;
}
interface Finding {
  ID: string;
  NodeID: string;
  NodeName: string;
  Status: string;
  DetectedAt: string;
  CreateIndex: number;
  Resolution: string;
  Orphans: { Kind: string; AllocID: string; JobID: string; Namespace: string; Evidence: string }[];
}
interface AuditEntry {
  Index: number | null;
  Time: string;
  Count: number;
  Actor: string;
  AccessorID: string | null;
  Address: string | null;
  Kind: string;
  Summary: string;
}
interface AuditPage {
  Entries: AuditEntry[];
  NextToken: string | null;
  Holes: { first: number; last: number }[];
  Waiting: { Count: number; Reason: string; Entries: AuditEntry[] } | null;
}
interface LogEvent {
  index: number;
  type: string;
  time: string;
  actor: string;
  summary: string;
  data: any;
}
/** How much history is kept, and where. */
interface Extent {
  FirstIndex: number;
  FirstTime: string | null;
  LastIndex: number;
  Hot: { Records: number; Bytes: number };
  Archive: { Segments: number; Bases: number; Bytes: number };
  LastCompaction: { Index: number; Time: string | null; Cut: number } | null;
}
interface Process {
  Name: string;
  Services: string[];
  Projections: { Name: string; Version: number; Cursor: number; Lag: number | null }[];
  /** The process's latest rebuild or verification of a projection. */
  Chore: { Action: string; State: string; Error: string | null } | null;
}
interface Launch {
  ID: string;
  Index: number;
  Launched: string;
  Actor: string;
  Status: string;
  Ended: string | null;
  Cause: string;
}
interface Explanation {
  Kind: Kind;
  ID: string;
  Status: string;
  Summary: string;
  Omitted: number;
  Launches: Launch[];
  Waiting: Wait[];
  Lines: { Index: number; Time: string; Actor: string; Text: string; Details: string[] }[];
}
