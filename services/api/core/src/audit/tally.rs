//! Counts acts in windows. The first occurrence of a key in a window is due at once, and its repeats are due when the
//! window ends. So a window appends at most two entries for each key, and the budgets limit the keys.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use orch_model::audit::{Act, ActKind, Occurrences};
use orch_model::id::AccessorId;
use orch_model::record::Sender;
use orch_model::{Actor, Name, Now};

use super::{Attempt, Backlog, Change, Key, Who};

pub const WINDOW: Duration = Duration::from_secs(30);

/// The most entries in one batch, which keeps it within the log's limit on records.
const BATCH_ENTRIES: usize = 512;

/// Denials have budgets of their own, so that clients without a token cannot crowd out the reads of secrets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Denial,
    Read,
}

/// How many keys a class may have.
struct Budget {
    /// For one client in a window. Its further acts are counted by kind.
    each: usize,
    /// For all clients in a window, and in the backlog. Further acts are counted by client and kind. At twice this
    /// number, they are counted only by kind.
    all: usize,
}

impl Class {
    fn of(act: &Act) -> Self {
        if act.kind() == ActKind::RequestDenied { Self::Denial } else { Self::Read }
    }

    fn budget(self) -> Budget {
        match self {
            Self::Denial => Budget { each: 16, all: 256 },
            Self::Read => Budget { each: 1_000, all: 50_000 },
        }
    }
}

/// What a budget is charged to. A user's name is not used, because without ACLs a client chooses it freely.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Client {
    Token(AccessorId),
    Address(IpAddr),
    Node(Name),
}

impl Client {
    fn of(who: &Who) -> Self {
        match who.sender {
            Some(Sender { accessor: Some(accessor), .. }) => Self::Token(accessor),
            Some(Sender { address, .. }) => Self::Address(address),
            None => Self::Node(who.actor.name.clone()),
        }
    }
}

/// A place in the queue of due entries. They are appended in this order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Debug, Default)]
struct Window {
    /// When the window ends, on the steady clock.
    end: Duration,
    /// The ticket of each key's first occurrence.
    seen: BTreeMap<Key, Ticket>,
    /// How many keys each client has.
    of_client: BTreeMap<(Class, Client), usize>,
    /// How many keys each class has, including those that earlier windows have left in the backlog.
    of_class: BTreeMap<Class, usize>,
}

#[derive(Debug)]
pub struct Tally {
    /// The actor of the entries that count the acts of too many clients to name.
    service: Actor,
    backlog: Backlog,
    /// A window opens with its first act, so an idle service has none.
    window: Option<Window>,
    /// The keys in the backlog that are due, in order and by key.
    queue: BTreeMap<Ticket, Key>,
    queued: BTreeMap<Key, Ticket>,
    last_issued: Ticket,
    /// The last ticket in the backlog's batch.
    last_batched: Ticket,
}

impl Tally {
    /// Starts from what an earlier run has left, all of which is due.
    pub fn new(service: Actor, backlog: Backlog) -> Self {
        let last_batched = Ticket(u64::from(!backlog.batch.is_empty()));
        let mut tally = Self {
            service,
            backlog,
            window: None,
            queue: BTreeMap::new(),
            queued: BTreeMap::new(),
            last_issued: last_batched,
            last_batched,
        };
        tally.flush();
        tally
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// Counts one occurrence. The act may be answered once the entry with the returned ticket is durable.
    pub fn count(&mut self, who: &Who, act: Act, now: Now) -> (Change, Ticket) {
        self.tick(now.steady);
        let mut window = self.window.take().unwrap_or_else(|| self.open_window(now.steady));
        let key = self.key_within_budget(&window, who, act);
        let ticket = match window.seen.get(&key) {
            Some(&ticket) => ticket,
            None => {
                let class = Class::of(&key.act);
                *window.of_client.entry((class, Client::of(who))).or_default() += 1;
                *window.of_class.entry(class).or_default() += 1;
                let ticket = self.enqueue(&key);
                window.seen.insert(key.clone(), ticket);
                ticket
            }
        };
        self.window = Some(window);
        (self.apply(Change::Counted(key, Occurrences::once(now.wall))), ticket)
    }

    fn open_window(&self, now: Duration) -> Window {
        let mut window = Window { end: now + WINDOW, ..Window::default() };
        for (key, _) in self.backlog.entries() {
            *window.of_class.entry(Class::of(&key.act)).or_default() += 1;
        }
        window
    }

    /// Returns the most detailed key that is in use already, or that the budgets allow.
    fn key_within_budget(&self, window: &Window, who: &Who, act: Act) -> Key {
        let class = Class::of(&act);
        let Budget { each, all } = class.budget();
        let of_client = window.of_client.get(&(class, Client::of(who))).copied().unwrap_or(0);
        let of_class = window.of_class.get(&class).copied().unwrap_or(0);
        let unlisted = Arc::new(Act::Unlisted(act.kind()));
        let detailed = (Key { who: who.clone(), act: Arc::new(act) }, of_client < each && of_class < all);
        // A client has one such key for each kind, name and address, so these keys need a limit too.
        let by_client =
            (Key { who: who.clone(), act: Arc::clone(&unlisted) }, of_client < 2 * each && of_class < 2 * all);
        let is_in_use = |key: &Key| window.seen.contains_key(key) || self.backlog.counted.contains_key(key);
        match [detailed, by_client].into_iter().find(|(key, is_allowed)| *is_allowed || is_in_use(key)) {
            Some((key, _)) => key,
            None => Key { who: Who { actor: self.service.clone(), sender: None }, act: unlisted },
        }
    }

    fn enqueue(&mut self, key: &Key) -> Ticket {
        *self.queued.entry(key.clone()).or_insert_with(|| {
            self.last_issued.0 += 1;
            self.queue.insert(self.last_issued, key.clone());
            self.last_issued
        })
    }

    fn apply(&mut self, change: Change) -> Change {
        self.backlog.apply(&change);
        change
    }

    /// Ends the window if its time is up. Returns when the open window ends, if there is one.
    pub fn tick(&mut self, now: Duration) -> Option<Duration> {
        if self.window.take_if(|window| window.end <= now).is_some() {
            self.flush();
        }
        self.window.as_ref().map(|window| window.end)
    }

    /// Makes every count due, and returns the last ticket. The window and its budgets go on.
    pub fn flush(&mut self) -> Ticket {
        for key in Vec::from_iter(self.backlog.counted.keys().cloned()) {
            self.enqueue(&key);
        }
        self.last_issued
    }

    /// The last ticket that was given out.
    pub fn last_issued(&self) -> Ticket {
        self.last_issued
    }

    /// Whether there is anything to append now.
    pub fn has_due_entries(&self) -> bool {
        !self.backlog.batch.is_empty() || !self.queue.is_empty()
    }

    /// Starts an attempt, with the batch of the last one if that was refused, and otherwise with the first due entries.
    pub fn begin(&mut self, attempt: Attempt) -> Vec<Change> {
        let mut keys = Vec::new();
        while self.backlog.batch.is_empty()
            && keys.len() < BATCH_ENTRIES
            && let Some((ticket, key)) = self.queue.pop_first()
        {
            self.queued.remove(&key);
            self.last_batched = ticket;
            keys.push(key);
        }
        vec![self.apply(Change::Batched(keys)), self.apply(Change::Attempted(attempt))]
    }

    /// Notes that the batch is in the log, and returns its last ticket.
    pub fn landed(&mut self) -> (Change, Ticket) {
        (self.apply(Change::Landed), self.last_batched)
    }
}
