//! `orchctl log recover`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use orch_model::recovery::{Hole, Loss};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::{Client, Route};
use crate::output::{self, Page};
use crate::shapes;

/// How long it waits for the api service to be back, and how often it asks.
const RETURN_TIME: Duration = Duration::from_secs(60);
const RETURN_POLL: Duration = Duration::from_millis(200);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Recovered {
    needed: bool,
    epoch: Option<String>,
    rewound_from: Option<u64>,
    holes: Vec<Hole>,
    missing: Vec<String>,
    repeated: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Extent {
    epoch: String,
}

pub fn recover(client: &Client, json: bool) -> Result<()> {
    let answer: Value = client.put(Route::new(["orch", "log", "recover"]), &json!({}))?;
    let recovered: Recovered = shapes::read(answer.clone())?;
    if json { output::json(&answer) } else { page(&recovered).print() }?;
    if recovered.epoch.is_some_and(|epoch| !is_back_in_time(client, &epoch)) {
        output::notice("The api service has not taken up the new epoch yet; its own log says what it is doing.");
    }
    Ok(())
}

fn is_back_in_time(client: &Client, epoch: &str) -> bool {
    let deadline = Instant::now() + RETURN_TIME;
    while !client.get::<Extent>(Route::new(["orch", "log"])).is_ok_and(|log| log.epoch == epoch) {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(RETURN_POLL);
    }
    true
}

fn page(Recovered { needed, epoch, rewound_from, holes, missing, repeated }: &Recovered) -> Page {
    let mut page = Page::default();
    let outcome = match epoch {
        Some(epoch) => format!("The cluster goes on under the new epoch {epoch}. No task was touched."),
        None if *needed => "The cluster's state is whole, so it keeps its epoch. gc now makes a new base.".to_owned(),
        None => "The log has lost nothing that this service knows of, so nothing was changed.".to_owned(),
    };
    page.lines("", [outcome]);
    let rewound = rewound_from.map(|index| format!("the end of the log, which had reached index {index}"));
    let holes = holes.iter().map(|hole| match hole.loss {
        Loss::History => format!("{hole}, of history alone"),
        Loss::State => hole.to_string(),
    });
    page.lines("Known to be missing", rewound.into_iter().chain(holes).chain(missing.iter().cloned()));
    page.lines("Missing, and done again", repeated.iter().cloned());
    let advice = [
        "More may be missing. A token that was revoked in the lost records is back, and a job that was stopped there runs",
        "again, unless it is listed above. Tasks that the log has forgotten run on: `orchctl orphans` lists them.",
    ];
    page.lines("", advice.into_iter().filter(|_| epoch.is_some()).map(str::to_owned));
    page
}
