//! gRPC health checks, against a real gRPC server.

use std::fs;

use orch_harness::python_grpc;
use orch_tests::cluster::{Cluster, Job, text};
use serde_json::{Value, json};

use crate::tasks::wait_for_check;

const SECOND: u64 = 1_000_000_000;

#[test]
fn a_grpc_check_follows_the_servers_health_service() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let generated = rcgen::generate_simple_self_signed(["shop.test".to_owned()]).unwrap();
    let files = [
        ("key", generated.signing_key.serialize_pem()),
        ("cert", generated.cert.pem()),
        ("server.py", include_str!("server.py").into()),
    ];
    for (name, content) in files {
        fs::write(cluster.markers().join(name), content).unwrap();
    }
    let check = |name: &str, port: &str, mut extra: Value| {
        let common =
            json!({"Name": name, "Type": "grpc", "PortLabel": port, "Interval": SECOND / 5, "Timeout": 30 * SECOND});
        extra.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        extra
    };
    let checks = [
        check("whole", "plain", json!({})),
        check("named", "plain", json!({"GRPCService": "${NOMAD_JOB_ID}"})),
        check("unknown", "plain", json!({"GRPCService": "x".repeat(200)})),
        check("secure", "secure", json!({"GRPCUseTLS": true, "TLSSkipVerify": true})),
        check("untrusted", "secure", json!({"GRPCUseTLS": true, "TLSServerName": "shop.test"})),
        check("mistaken", "secure", json!({})),
    ];
    let job = Job::service("shop", &format!("cd $MARKERS; exec {} server.py key cert", python_grpc().display()));
    let job = job.set_in_groups("Networks", json!([{"DynamicPorts": [{"Label": "plain"}, {"Label": "secure"}]}]));
    api.run(&job.set_in_groups("Services", json!([{"Name": "shop", "Checks": checks}])));
    let alloc = api.wait_for_allocs("shop", "running", 1)[0]["ID"].take();
    for (name, status, expected) in [
        ("whole", "success", "gRPC SERVING"),
        ("secure", "success", "gRPC SERVING"),
        ("named", "failure", ""),
        ("unknown", "failure", ""),
        ("untrusted", "failure", ""),
        ("mistaken", "failure", ""),
    ] {
        wait_for_check(&api, text(&alloc), name, status, expected);
    }
    cluster.set_marker("open");
    wait_for_check(&api, text(&alloc), "named", "success", "gRPC SERVING");
    fs::remove_file(cluster.markers().join("open")).unwrap();
    wait_for_check(&api, text(&alloc), "named", "failure", "gRPC NOT_SERVING");
    let passing = api.get(&format!("client/allocation/{}/checks", text(&alloc))).to_string().matches("success").count();
    assert_eq!(passing, 2);
    assert_eq!(api.get("job/shop")["TaskGroups"][0]["Services"][0]["Checks"][3]["GRPCUseTLS"], true);
}
