//! Starting tasks, and the environment, user, limits and logs that they get.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use orch_keeper::{AttemptState, Error, Label, Launch, Outcome, User};

use crate::node::{KILL_AT_ONCE, Node, parent, pid, proc, status, wait_for};

pub fn a_task_gets_what_its_launch_says(node: &mut Node) {
    fs::create_dir(node.dir.join("work")).unwrap();
    let script = r#"pwd; echo "$WORD/${HOME-none}"; cat /proc/self/oom_score_adj -; echo oops >&2; exit 7"#;
    let mut launch = node.shell_launch("a", script);
    launch.id.task = "../a b/größe.\n".into();
    launch.env.insert("WORD".into(), "x y".into());
    launch.env.extend((0..8).map(|n| (format!("BIG{n}"), "v".repeat(64 * 1024))));
    launch.work_dir = Some(node.dir.join("work"));
    launch.oom_score_adj = 1000;

    let exit = node.run(&launch);
    assert_eq!((&exit.outcome, exit.stopped, exit.out_of_memory), (&Outcome::Code(7), false, false));
    assert!(exit.started_at.is_some());
    assert_eq!(node.read("a.stdout.0"), format!("{}/work\nx y/none\n1000\n", node.dir.display()));
    assert_eq!(node.read("a.stderr.0"), "oops\n");

    let attempt = node.keepers().scan().unwrap().pop().unwrap();
    assert_eq!((attempt.id, attempt.state), (launch.id, AttemptState::Exited(exit)));
    assert_eq!(attempt.label, Some(Label { node: node.id(), epoch: "epoch".into() }));
    node.keepers().forget("a").unwrap();
    assert_eq!(node.keepers().scan().unwrap(), []);
    assert_eq!(fs::read_dir(node.dir.join("records")).unwrap().count(), 0);
}

pub fn a_task_runs_as_its_user(node: &mut Node) {
    let User { uid, gid, .. } = User::lookup("nobody").unwrap();
    let mut launch = node.shell_launch("a", "id -u > /dev/stdout; id -G");
    launch.user = Some("nobody".into());
    assert_eq!(node.run(&launch).outcome, Outcome::Code(0));
    assert_eq!(node.read("a.stdout.0"), format!("{uid}\n{gid}\n"));
}

pub fn commands_are_found_in_the_task_directory_first(node: &mut Node) {
    fs::create_dir(node.dir.join("local")).unwrap();
    for (file, code) in [("local/true", 11), ("true", 12), ("false", 13), ("local/run", 14), ("local/other", 15)] {
        fs::write(node.dir.join(file), format!("#!/bin/sh\nexit {code}")).unwrap();
    }
    let absolute = node.dir.join("local/other").display().to_string();
    for (command, code) in [("true", 11), ("false", 13), ("local/run", 14), (&absolute, 15), ("echo", 0)] {
        let launch = Launch { command: command.into(), ..node.shell_launch(&format!("a{code}"), "") };
        assert_eq!(node.run(&launch).outcome, Outcome::Code(code), "{command}");
    }
}

pub fn a_failed_start_names_its_cause(node: &mut Node) {
    let outside = tempfile::NamedTempFile::new().unwrap();
    std::os::unix::fs::symlink(outside.path(), node.dir.join("link")).unwrap();
    fs::write(node.dir.join("script"), "#!/no/such/shell\n").unwrap();
    type Change = fn(&mut Launch);
    let mistakes: [(Change, &str); 8] = [
        (
            |launch| launch.command = "no-such-command".into(),
            "\"no-such-command\" is not in the task's directory or on the PATH",
        ),
        (|launch| launch.command = "/no/such".into(), "\"/no/such\" is no file"),
        (|launch| launch.command = "script".into(), "find the interpreter of"),
        (|launch| launch.command = "link".into(), "Permission denied"),
        (|launch| launch.user = Some("no-such-user".into()), "no user \"no-such-user\""),
        (|launch| launch.work_dir = Some("/no/such".into()), "could not enter /no/such"),
        (|launch| launch.args.push("a\0b".into()), "an argument holds a NUL"),
        (|launch| launch.logs.as_mut().unwrap().stem = "../x".into(), "no slash"),
    ];
    for (number, (mistake, cause)) in mistakes.into_iter().enumerate() {
        let mut launch = node.shell_launch(&format!("a{number}"), "");
        mistake(&mut launch);
        let state = node.keepers().start(&launch).unwrap().state;
        let AttemptState::Exited(exit) = &state else { panic!("{state:?}") };
        assert!(matches!(&exit.outcome, Outcome::NotStarted(failure) if failure.message.contains(cause)), "{exit:?}");
    }
    assert_eq!(outside.path().metadata().unwrap().permissions().mode() & 0o111, 0);
    assert!(matches!(node.keepers().start(&node.shell_launch("../a", "")), Err(Error::Invalid(_))));
}

pub fn output_is_rotated_byte_for_byte(node: &mut Node) {
    let mut launch = node.shell_launch("a", "seq 100000");
    let logs = launch.logs.as_mut().unwrap();
    (logs.max_files, logs.max_file_bytes) = (8, 100_000);
    for number in 1..=2 {
        launch.id.number = number;
        assert_eq!(node.run(&launch).lost_output_bytes, 0);
    }
    let written = (1..=100_000).map(|n| format!("{n}\n")).collect::<String>().repeat(2);
    let kept: String = (0..20).map(|n| node.read(&format!("a.stdout.{n}"))).collect();
    assert!(kept == written[400_000..], "{} bytes were kept", kept.len());

    let silent = Launch { logs: None, ..node.shell_launch("b", "seq 100000") };
    assert_eq!(node.run(&silent).outcome, Outcome::Code(0));
    assert!(!node.dir.join("b.stdout.0").exists());
}

pub fn an_attempt_starts_once(node: &mut Node) {
    let launch = node.shell_launch("a", "echo ran >> marker; exec sleep $TOKEN");
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                node.keepers().start(&launch).unwrap();
                let state = node.state(&launch.id).unwrap();
                assert!(matches!(state, AttemptState::Starting | AttemptState::Running(_)), "{state:?}");
            });
        }
    });
    node.await_sleepers(1);
    assert!(matches!(node.keepers().forget("a"), Err(Error::NotEnded(_))));
    node.stop(&launch.id, None);
    let end = node.await_end(&launch.id);
    assert_eq!(node.keepers().start(&launch).unwrap().state, end);
    assert_eq!(node.read("marker"), "ran\n");
}

pub fn exceeding_the_memory_limit_is_reported(node: &mut Node) {
    if !node.keepers().limits_memory() {
        return eprintln!(" WARNING: these cgroups have no memory controller, so limits are not tested");
    }
    for (megabytes, outcome) in [(1, Outcome::Code(0)), (64, Outcome::Signal(9))] {
        let script = format!("exec dd if=/dev/zero of=/dev/null count=1 bs={megabytes}M");
        let launch =
            Launch { memory_limit_bytes: Some(16 << 20), ..node.shell_launch(&format!("a{megabytes}"), &script) };
        let exit = node.run(&launch);
        assert_eq!((exit.outcome, exit.out_of_memory), (outcome, megabytes > 16));
    }
}

pub fn a_keeper_inherits_no_descriptor_or_session_from_the_agent(node: &mut Node) {
    let inheritable = rustix::io::dup(fs::File::create(node.dir.join("of-the-agent")).unwrap()).unwrap();
    node.open();
    drop(inheritable);
    let launch = Launch { command: "sleep".into(), args: vec![node.token.clone()], ..node.shell_launch("a", "") };
    let task = node.start(&launch).pid;
    let keeper = parent(task);
    let open_files = |pid: u32| -> Vec<String> {
        let links = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().filter_map(|fd| fd.ok()?.path().read_link().ok());
        links.map(|link| link.display().to_string()).collect()
    };

    wait_for("the task to hold only its three streams", || open_files(task).len() == 3);
    assert!(!open_files(keeper).iter().any(|file| file.contains("socket") || file.contains("of-the-agent")));
    assert_eq!([status(task, "SigBlk"), status(task, "SigIgn")], ["0000000000000000"; 2]);
    assert_eq!(rustix::process::getsid(Some(pid(keeper))), Ok(pid(keeper)));
    assert!(!proc(keeper, "cmdline").contains(&node.token));
    assert!(proc(keeper, "environ").contains(&format!("PATH={}\0", std::env::var("PATH").unwrap())));
    assert_eq!(proc(task, "cgroup").contains(&node.id()), node.mode.starts_with("cgroup"));
    node.stop(&launch.id, Some(KILL_AT_ONCE));
    node.await_end(&launch.id);
}
