use serde_json::json;

use super::*;

fn accepts(text: &str) -> Result<bool> {
    let row = json!({
        "ID": "web", "ParentID": "", "Priority": 50, "Stop": false, "Periodic": null,
        "Time": 1_767_323_045_000_000_006_u64,
        "Tags": ["traefik.enable=true", "a"], "Ports": [80], "Meta": {"team": "blue", "a.b/c": "é\"x"},
        "TaskGroups": [{"Name": "g", "Tasks": [{"Name": "t"}]}, {"Name": "h", "Tasks": null}], "Many": vec![0; 100],
    });
    ParsedFilter::new(text)?.compile_within(generous_bounds())?.accepts(&row)
}

fn generous_bounds() -> Bounds {
    Bounds::from_now(Cost::Heavy, CancellationToken::new())
}

#[test]
fn a_long_search_is_refused_and_a_cancelled_filter_stops() {
    let parsed = ParsedFilter::new("ID matches `x{999}y`").unwrap();
    let bounds = generous_bounds();
    let cancelled = bounds.cancelled.clone();
    let filter = parsed.compile_within(bounds).unwrap();
    assert_eq!(filter.accepts(&json!({"ID": "x"})), Ok(false));
    assert_eq!(filter.accepts(&json!({"ID": "x".repeat(300_000)})), Err(FilterError::TooSlow));
    cancelled.cancel();
    assert_eq!(filter.accepts(&json!({"ID": "x"})), Err(FilterError::TooSlow));
}

#[test]
fn each_operator_picks_what_it_should() {
    let true_filters = r#"
        ID == web
        ID==`web`
        ID != "we"
        Priority == 50 and Priority == "50" and Priority == 50.0 and Priority != -50
        Time == 1767323045000000006 and Time != 1767323045000000007
        Stop == false
        ParentID == "" and ParentID is empty and Tags is not empty
        Periodic is nil and Periodic.Enabled != true and Meta is not nil
        Tags contains "traefik.enable=true" and Tags not contains "traefik"
        80 in Ports and "e" in ID and team in Meta and blue not in Meta
        ID matches "^w.b$" and ID not matches `\d`
        Meta["a.b/c"] == "\u00e9\"x" and "/Meta/a.b~1c" contains "é"
        Meta.nope != x and Meta.nope is empty and Meta.nope is nil and x not in Meta.nope
        TaskGroups.1.Name == h and TaskGroups.9.Name is nil
        ID == web or ID == x and ID == y
        not (ID == web and ID == x)
        any TaskGroups as g { any g.Tasks as t { t.Name == t and g.Name == g and ID == web } }
        all TaskGroups as i, g { i == 0 or g.Name == h }
        any Meta as key { key == team } and any Meta as _, v { v == blue }
        all Periodic as it { it == 1 }"#;
    for text in true_filters.trim().lines() {
        assert_eq!((accepts(text), accepts(&format!("not ({text})"))), (Ok(true), Ok(false)), "{text}");
    }
    for text in ["not ID == x and ID == x", "(ID == web or ID == x) and ID == y", "Meta.nope matches \"\""] {
        assert_eq!(accepts(text), Ok(false), "{text}");
    }
}

#[test]
fn an_invalid_filter_gets_an_error_that_says_why() {
    let nested = "all Many as a { all Many as b { all Many as c { c == 0 } } }";
    for (text, expected) in [
        ("Priority > 3", "at character 10, expected `==`"),
        ("ID ==", "at character 6, expected a value"),
        ("ID == \"é\" andy", "at character 11, expected `and`"),
        ("(ID == web", "`)`"),
        ("ID == \"web", "a text that ends"),
        ("\"ID\" == web", "a selector"),
        ("id == web", "names \"id\""),
        ("Priority == high", "Priority, which is a number"),
        ("Tags == a", "which is a list"),
        ("TaskGroups.Name == g", "no field \"Name\""),
        ("ID matches \"(\"", "regular expression"),
        ("ID matches \"(a{1000}){1000}\"", "more than 1000 times"),
        ("ID matches `\\pL{1000}`", "too large"),
        (nested, "too much work"),
        (&"(".repeat(4000), "32 levels"),
        (&"not ".repeat(2000), "32 levels"),
        (&"ID matches a or ".repeat(17), "16 regular"),
        (&"a".repeat(9000), "8 KiB"),
    ] {
        let error = accepts(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn the_full_object_is_used_when_the_stub_lacks_a_field() {
    let stub = json!({"ID": "a", "Periodic": false});
    let whole = json!({"Periodic": null, "Meta": {"k": "v"}});
    let filter = ParsedFilter::new("ID == a and Periodic is nil and Meta.k == v").unwrap();
    assert_eq!(filter.compile_within(generous_bounds()).unwrap().accepts_stub(&stub, || &whole), Ok(true));
    assert_eq!(
        ParsedFilter::new("ID == a")
            .unwrap()
            .compile_within(generous_bounds())
            .unwrap()
            .accepts_stub(&stub, || -> Value { unreachable!() }),
        Ok(true)
    );
}
