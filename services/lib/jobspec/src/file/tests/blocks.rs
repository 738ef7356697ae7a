//! How blocks and attributes become JSON.

use serde_json::json;

use super::*;
use crate::file::schema::{JOB, Schema};

#[test]
fn the_label_names_the_job_unless_attributes_do() {
    let named = |body| job(body).as_object().map(|job| json!([job["ID"], job["Name"]])).unwrap();
    assert_eq!(named(""), json!(["j", "j"]));
    assert_eq!(named("id = \"i\""), json!(["i", "j"]));
    assert_eq!(named("name = \"n\""), json!(["j", "n"]));
}

#[test]
fn attributes_are_converted_to_their_types() {
    let task = task("kill_timeout = \"1m30.5s\"\nshutdown_delay = 5\nleader = \"true\"\nuser = 1000\nkind = null");
    assert_eq!(task["KillTimeout"], 90_500_000_000_i64);
    assert_eq!(task["ShutdownDelay"], 5);
    assert_eq!(task["Leader"], true);
    assert_eq!(task["User"], "1000");
    assert_eq!(task["Kind"], "");
}

#[test]
fn constraints_have_shorthands() {
    let job = job(r#"
        constraint { attribute = "a" value = "b" }
        constraint { attribute = "a" version = ">= 1" }
        constraint { distinct_hosts = true }
        constraint { distinct_property = "p" value = 2 }
    "#);
    let expected =
        [("a", "=", "b"), ("a", "version", ">= 1"), ("", "distinct_hosts", "true"), ("p", "distinct_property", "2")];
    let expected =
        expected.map(|(left, operand, right)| json!({"LTarget": left, "Operand": operand, "RTarget": right}));
    assert_eq!(job["Constraints"], json!(expected));
}

#[test]
fn ports_are_sorted_into_static_and_dynamic() {
    let job = job(r#"group "g" { network { port "a" { to = 80 } port "b" { static = 22 } } }"#);
    let network = &job["TaskGroups"][0]["Networks"][0];
    let port = |label, value, to| {
        let port = json!({"Label": label, "Value": value, "To": to, "HostNetwork": "", "IgnoreCollision": false});
        json!([port])
    };
    assert_eq!(network["DynamicPorts"], port("a", 0, 80));
    assert_eq!(network["ReservedPorts"], port("b", 22, 0));
}

#[test]
fn tasks_inherit_the_nearest_vault_block() {
    let job = job(r#"
        vault { role = "job" }
        group "a" { task "t" {} task "u" { vault { role = "task" } } }
        group "b" { vault { role = "group" } task "t" {} }
    "#);
    let role = |group: usize, task: usize| job["TaskGroups"][group]["Tasks"][task]["Vault"]["Role"].clone();
    assert_eq!([role(0, 0), role(0, 1), role(1, 0)], ["job", "task", "group"]);
    assert_eq!((job.get("Vault"), job["TaskGroups"][1].get("Vault")), (None, None));
}

#[test]
fn tasks_get_the_secrets_of_their_group_and_their_job() {
    let outer = job(r#"secret "j" {} group "g" { secret "g" {} task "t" { secret "t" {} } task "u" {} }"#);
    let inner = r#"group "g" {
        task "t" { secret "t" {} secret "g" {} secret "j" {} }
        task "u" { secret "g" {} secret "j" {} }
    }"#;
    assert_eq!(outer, job(inner));
}

#[test]
fn some_blocks_get_defaults_or_derived_fields() {
    let task = task(r#"template {} identity { env = true } identity { name = "x" } scaling "mem" {}"#);
    assert_eq!(task["Templates"][0]["Perms"], "0644");
    assert_eq!(task["Templates"][0]["ChangeMode"], "restart");
    assert_eq!(task["Identity"]["Env"], true);
    assert_eq!(task["Identities"][0]["Name"], "x");
    assert_eq!(task["ScalingPolicies"][0]["Type"], "vertical_mem");
    assert_eq!(job(r#"periodic { crons = ["@daily"] }"#)["Periodic"]["SpecType"], "cron");
}

#[test]
fn free_form_blocks_wrap_what_looks_like_a_block() {
    let config = &task(
        r#"config { unset = null a = { b = { c = 1 } } d = merge({ e = 1 }) m { x = 1 } m { x = 2 } l "k" { y = 1 } }"#,
    )["Config"];
    let expected = json!({"a": [{"b": {"c": 1}}], "d": {"e": 1}, "m": [{"x": 1}, {"x": 2}], "l": [{"k": [{"y": 1}]}]});
    assert_eq!(*config, expected);
}

#[test]
fn dynamic_blocks_unroll_in_place() {
    let dynamic = job(r#"
        group "first" {}
        dynamic "group" {
          for_each = { b = 1, a = 2 }
          labels   = [group.key]
          content {
            count = group.value
            dynamic "task" {
              for_each = ["x"]
              iterator = each
              labels   = ["${group.key}${each.key}${each.value}"]
              content {}
            }
          }
        }
        group "last" {}
    "#);
    let plain = r#"
        group "first" {}
        group "a" { count = 2 task "a0x" {} }
        group "b" { count = 1 task "b0x" {} }
        group "last" {}
    "#;
    assert_eq!(dynamic, job(plain));
}

#[test]
fn a_replaced_block_gets_a_warning() {
    let text = "job \"j\" { group \"g\" {\nvolume \"v\" { source = \"a\" }\nvolume \"v\" { source = \"b\" }\n} }";
    let read = document(text, &Options::default());
    assert_eq!(read.job["TaskGroups"][0]["Volumes"]["v"]["Source"], "b");
    assert_contains(&read.warnings.to_string(), "test.hcl:2:1: warning: this is set again");
}

#[test]
fn no_table_has_a_name_twice() {
    fn check(schema: &Schema) {
        let mut seen = std::collections::BTreeSet::new();
        for field in schema.fields {
            assert!(field.hcl.is_empty() || seen.insert(field.hcl), "{}", field.hcl);
            if let Some(nested) = field.kind.schema() {
                check(nested);
            }
        }
    }
    check(&JOB);
}
