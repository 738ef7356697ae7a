//! The errors that the submit-time check finds.

use super::*;

#[test]
fn what_is_sure_to_fail_is_found_with_its_line() {
    for (text, reason) in [
        ("{{ if false }}{{ nope }}{{ end }}", r#"unknown function "nope""#),
        ("{{ with secret `a` }}{{ end }}", "it needs Vault"),
        ("{{ sprig_genCA `a` 1 }}", "in a prestart task"),
        ("{{ if 1 }}{{ $a := 1 }}{{ end }}{{ $a }}", "the variable $a is not defined"),
        ("{{ range service `web` }}{{ .Prot }}{{ end }}", "has no field Prot; it has Node, NodeID"),
        ("{{ range $s := service (env `S`) }}{{ range $s.Checks }}{{ .State }}{{ end }}{{ end }}", "no field State"),
        ("{{ (index (nomadService `db`) 0).NodeAddress }}", "no field NodeAddress"),
        ("{{ with nomadVar `a` }}{{ .Parent.Items.user.Text }}{{ end }}", "no field Text"),
        (
            "{{ with nomadVar `a` }}{{ .Metadata.ModifyTime.Time.Format }}{{ end }}",
            "Format takes 1 argument, and is given 0",
        ),
        ("{{ define `t` }}{{ .Nope }}{{ end }}{{ range tree `a` }}{{ template `t` . }}{{ end }}", "no field Nope"),
        ("{{ (service `web`).Address }}", "no field Address"),
        ("{{ scratch.Put `a` 1 }}", "no field Put"),
        ("{{ key `a` | split }}", "split takes 2 arguments, and is given 1"),
        ("{{ $p := print `[` `a` }}{{ key `a` | regexReplaceAll $p `` }}", "a [ is never closed"),
        ("{{ key `a` | add 1 }}", "argument 2: it must be a number"),
        ("{{ range service `web` }}{{ if eq .Port `80` }}{{ end }}{{ end }}", "int and string cannot be compared"),
        ("{{ service `web|healthy` }}", "a status must be"),
        ("{{ service `my web` }}", "a name can hold only"),
        ("{{ service `web?peer=other` }}", "no partitions, peers"),
        ("{{ nomadVar `a.b` }}", "a name can hold only"),
        ("{{ nodes `dc1` }}", "put @ before"),
        ("{{ sockaddr `GetAllInterfaces | attr \"nope\"` }}", "no such attribute"),
    ] {
        let error = source(&format!("a\n{text}"))
            .check(false, &|_| None)
            .certain
            .unwrap_or_else(|| panic!("{text} is accepted"));
        assert!(error.line == 2 && error.message.contains(reason), "{text}: {error}");
    }
    assert!(source("{{ .a }}").check(true, &|_| None).certain.unwrap().message.contains("error_on_missing_key"));
}

#[test]
fn an_error_behind_a_condition_is_only_possible() {
    for text in [
        "{{ if env `A` }}{{ len 1 }}{{ end }}",
        "{{ with key `a` }}{{ else }}{{ len 1 }}{{ end }}",
        "{{ range service `web` }}{{ else }}{{ len 1 }}{{ end }}",
        "{{ and (env `A`) (len 1) }}",
        "{{ range service `web` }}{{ if .Tags }}{{ continue }}{{ end }}{{ len 1 }}{{ end }}",
    ] {
        assert!(
            matches!(source(text).check(false, &|_| None), CheckErrors { certain: None, possible: Some(_) }),
            "{text}"
        );
    }
}

#[test]
fn what_may_work_is_accepted() {
    for text in [
        "{{ if false }}{{ len 1 }}{{ end }}{{ or 1 (len 1) }}{{ define `unused` }}{{ len 1 }}{{ end }}",
        "{{ $it := 0 }}{{ range service `web` }}{{ if $it }}{{ $it.Port }}{{ end }}{{ $it = . }}{{ end }}",
        "{{ $d := sprig_dict }}{{ $_ := sprig_set $d `a` `b` }}{{ $d.a | toUpper }}",
        "{{ range sprig_list 1 `a` }}{{ .Anything }}{{ end }}{{ (key `a` | parseJSON).Anything }}",
        "{{ with nomadVar `a` }}{{ .anything.Value | parseInt | add 1 }}{{ end }}",
        "{{ if not (env `A`) }}{{ sprig_fail `A is not set` }}{{ end }}",
        "{{ range service `web` }}{{ else }}{{ sprig_fail `no backend` }}{{ end }}",
        "{{ define `t` }}{{ template `t` . }}{{ end }}{{ template `t` }}{{ loop 9000000000 }}",
    ] {
        assert_eq!(source(text).check(true, &|_| None), CheckErrors::default(), "{text}");
    }
}
