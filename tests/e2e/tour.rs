//! Runs the commands in `docs/start/tour.md`, exactly as they are written there.

use std::path::Path;
use std::process::Command;

use orch_harness::free_port;
use orch_tests::cluster::{Cluster, Output, orchd};

const TOUR: &str = include_str!("../../docs/start/tour.md");

#[test]
fn the_tour_works_as_written() {
    let cluster = Cluster::without_nats();
    let blocks = TOUR.split("```sh\n").skip(1).filter_map(|rest| rest.split_once("```"));
    let script = Vec::from_iter(blocks.map(|(block, _)| block)).join("echo NEXT\n");
    let orchd = orchd();
    let address = format!("127.0.0.1:{}", free_port());
    let programs = Path::new(orchd.get_program()).parent().expect("orchd lies in a directory");

    let mut shell = Command::new("bash");
    shell.args(["-exc", &script]).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).env_clear();
    shell.env("PATH", format!("{}:/usr/bin:/bin", programs.display())).env("USER", "tourist");
    shell.env("ORCH_HTTP", &address).env("ORCH_ADDR", &address).env("ORCH_DISABLE_DOCKER", "true");
    let printed = Output::of(shell.env("TMPDIR", cluster.dir()).env("MARKERS", cluster.markers())).ok();

    let [_, broken, what_if, audit, why, past, _, _] = Vec::from_iter(printed.split("NEXT\n"))[..] else {
        panic!("{printed}")
    };
    assert!(broken.contains("running"), "{broken}");
    assert!(what_if.contains("added-1"), "{what_if}");
    assert!(audit.contains(r#"Count: "2" => "3""#) && audit.contains("VariableRead"), "{audit}");
    assert!(why.contains("user:tourist"), "{why}");
    assert!(past.contains("running") && past.contains("JobCollected"), "{past}");
    assert_eq!(past.matches("AllocPlaced").count(), 3, "{past}");
    assert_eq!(cluster.tasks("hello"), []);
}
