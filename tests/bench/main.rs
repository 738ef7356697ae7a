//! The benchmark. It runs release builds of the real programs, on real NATS servers that fsync every write.
//!
//! Run it with `cargo bench --bench workloads`. `docs/reference/performance.md` explains each figure. To add a
//! workload, write a function that returns figures, and add a variant to [`Workload`].

mod churn;
mod crush;
mod failover;
mod growth;
mod history;
mod load;
mod measure;
mod million;
mod neighbours;
mod placing;
mod rivals;
mod table;
mod tasks;
mod whatif;

use std::process::ExitCode;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, ValueEnum};

use crate::rivals::{compare, is_nomad_installed};
use crate::table::Figure;

/// Measures orch, and prints a table. It fails if a figure misses its target.
#[derive(Debug, Parser)]
#[command(name = "cargo bench --bench workloads --")]
struct Cli {
    /// [default: all of them]
    workloads: Vec<Workload>,
    #[command(flatten)]
    sizes: Sizes,
    /// Do not compare with Nomad, even if it is on PATH.
    #[arg(long)]
    alone: bool,
    /// Ignored. `cargo bench` passes this flag.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Workload {
    /// One small job at a time, on a real node.
    Latency,
    /// One job of many real processes.
    Crowd,
    /// The control plane alone, with nodes that never acknowledge an order.
    Placing,
    /// Allocs that are placed, acknowledged and reported running by simulated nodes.
    Million,
    /// The cost of ten times the work, in several scenarios.
    Growth,
    /// A thousand blocking queries, and more writers than can be served.
    Crush,
    /// Batch allocs that finish at once, with gc at work.
    Churn,
    /// Questions about one job and one alloc, behind a short history and a long one.
    History,
    /// The loss of the active scheduler, and of the leader of three NATS servers.
    Failover,
    /// A small job, first alone and then next to each of several noisy neighbours.
    Neighbours,
    /// Forecasts of losing and of draining a tenth of the nodes, and other requests meanwhile.
    Whatif,
}

/// The targets are meant for the default sizes.
#[derive(Debug, Args)]
struct Sizes {
    /// The number of jobs that `latency` times, and that `neighbours` and `whatif` time for each figure.
    #[arg(long, default_value_t = 20, value_parser = positive())]
    samples: usize,
    /// Processes in `crowd`.
    #[arg(long, default_value_t = 300, value_parser = positive())]
    tasks: usize,
    /// Jobs of 1,000 allocs. [default: 20 in `placing`, 1,000 in `million` and `history`, 500 in `churn`, 100 in
    /// `whatif`]
    #[arg(long, value_parser = positive())]
    jobs: Option<usize>,
    /// Simulated nodes, each with capacity for 200 allocs. [default: 1,000 in `placing` and `whatif`, 5,000 in
    /// `million`, 100 in `churn` and `history`]
    #[arg(long, value_parser = positive())]
    nodes: Option<usize>,
    /// How often `failover` inflicts each fault.
    #[arg(long, default_value_t = 3, value_parser = positive())]
    trials: usize,
    /// The noisy neighbours that `neighbours` runs, separated by commas. [default: all of them]
    #[arg(long, value_delimiter = ',')]
    beside: Vec<neighbours::Neighbour>,
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

impl Workload {
    fn run(self, sizes: &Sizes, with_nomad: bool) -> Vec<Figure> {
        let jobs = |default| sizes.jobs.unwrap_or(default);
        let nodes = |default| sizes.nodes.unwrap_or(default);
        match self {
            Self::Latency => compare(with_nomad, |system| tasks::latency(system, sizes.samples)),
            Self::Crowd => compare(with_nomad, |system| tasks::crowd(system, sizes.tasks)),
            Self::Placing => compare(with_nomad, |system| placing::run(system, jobs(20), nodes(1_000))),
            Self::Million => million::run(jobs(1_000), nodes(5_000)),
            Self::Growth => growth::run(),
            Self::Crush => crush::run(),
            Self::Churn => churn::run(jobs(500), nodes(100)),
            Self::History => history::run(jobs(1_000), nodes(100)),
            Self::Failover => failover::run(sizes.trials),
            Self::Neighbours => neighbours::run(&sizes.beside, sizes.samples),
            Self::Whatif => whatif::run(jobs(100), nodes(1_000), sizes.samples),
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if cfg!(debug_assertions) {
        eprintln!("These are debug builds, so the figures say nothing about orch's speed.");
    }
    let mut missed = false;
    for workload in if cli.workloads.is_empty() { Workload::value_variants() } else { &cli.workloads } {
        println!("{}", format!("{workload:?}").to_lowercase());
        for figure in workload.run(&cli.sizes, !cli.alone && is_nomad_installed()) {
            println!("  {figure}");
            missed |= figure.misses_target();
        }
    }
    if missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
